"""How every fit begins: read the arguments, split the rows, and encode them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.model_selection import TimeSeriesSplit

from sktabembed._columns.numbers import NumberColumn
from sktabembed._columns.roles import infer_roles, read_signs
from sktabembed._data.reading import FitData, read_fit_data
from sktabembed._data.splits import find_copies, split_members
from sktabembed._data.timeline import declared_time, find_timeline
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.decisions import rehearse
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds
from sktabembed._targets.transforms import TargetTransform


def open_fit(
    config: FitConfig,
    seeds: Seeds,
    arguments: dict[str, Any],
    size_up: Callable[[FitConfig, FitData], FitConfig],
) -> tuple[FitConfig, Prepared]:
    """Return the config and the rows to fit with. ``arguments`` are those of ``fit``.

    ``size_up`` decides, once the data is read, how many members and holdouts there are.
    """
    given = with_roles(config, read_fit_data(config.task, config.cv, seeds.sample, **arguments))
    if config.decision_threshold is not None:
        rehearse(config.decision_threshold, config.cv, given)
    if config.expects_shifts:
        timeline = find_timeline(given.data, given.roles, config.time_feature, config.cv)
        given = replace(given, timeline=timeline)
        if isinstance(config.cv, TimeSeriesSplit):  # Its last split is the backtest's.
            config = replace(config, cv="auto")
    config = size_up(config, given)
    return config, split_and_prepare(config, given, seeds)


def split_and_prepare(
    config: FitConfig, given: FitData, seeds: Seeds, transform: TargetTransform | None = None
) -> Prepared:
    splits = split_members(
        config.cv,
        given,
        seeds.splits,
        stratify=config.task.has_classes,
        n_members=resolve_auto(config.n_members, None),
        min_folds=config.min_folds,
        default_members=sum(pack.n_members for pack in config.packs) or 1,
        default_holdouts=next(
            (int(n) for rows, n in config.holdouts if given.n_rows <= rows), None
        ),
    )
    return prepare(config, given, splits, seeds.splits, transform=transform)


def with_roles(config: FitConfig, given: FitData) -> FitData:
    """Infer the kind of each column, and find the copies among the rows."""
    table, copies = given.data.table, None
    signs = read_signs(config.monotonic_cst, table)
    roles = infer_roles(table, config.categorical_features, config.text_features, signs)
    time = declared_time(table, config.time_feature)
    is_number = time is not None and table.columns[time].values.dtype.kind in "iuf"
    if time is not None and is_number and roles[time].role == "ignored":  # Such as a row number.
        roles[time] = NumberColumn(roles[time].name)
    # Whoever asks for neighbours expects new rows to repeat old ones.
    if config.isolates_holdouts and given.groups is None and not config.n_neighbors:
        pairs = zip(table.columns, roles, strict=True)
        copies = find_copies([raw.values for raw, c in pairs if c.role != "ignored"], given.data.y)
    return replace(given, roles=roles, copies=copies)
