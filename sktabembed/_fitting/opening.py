"""How every fit begins: read the arguments, split the rows, and encode them."""

from collections.abc import Callable
from typing import Any

from sktabembed._data.checks import warn_of_copies
from sktabembed._data.reading import FitData, read_fit_data
from sktabembed._data.splits import split_members
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.preparation import Prepared, prepare
from sktabembed._fitting.seeds import Seeds


def open_fit(
    config: FitConfig,
    seeds: Seeds,
    arguments: dict[str, Any],
    size_up: Callable[[FitConfig, FitData], FitConfig],
) -> tuple[FitConfig, Prepared]:
    """Return the config and the rows to fit with. ``arguments`` are those of ``fit``.

    ``size_up`` decides, once the data is read, how many members and holdouts there are.
    """
    given = read_fit_data(config.task, config.cv, seeds.sample, **arguments)
    config = size_up(config, given)
    splits = split_members(
        config.cv,
        given,
        seeds.splits,
        stratify=config.task.has_classes,
        n_members=resolve_auto(config.n_members, None),
        default_members=config.architecture.n_members or 1,
        default_holdouts=next(
            (int(n) for rows, n in config.holdouts if given.n_rows <= rows), None
        ),
    )
    rows = prepare(config, given, splits, seeds.splits)
    if rows.has_random_holdouts:
        warn_of_copies(given.data, rows.encoder.columns)
    return config, rows
