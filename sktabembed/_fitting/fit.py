"""One call of ``fit``, stage by stage: read, split, prepare, train."""

from typing import Any

import numpy as np

from sktabembed._data.checks import warn_of_copies
from sktabembed._data.reading import FitData, read_fit_data
from sktabembed._data.splits import Split, split_members
from sktabembed._features.monotone import check_constraints
from sktabembed._fitting.auto import MEMBERS, auto_holdouts, auto_members
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.format1_defaults import format1_config
from sktabembed._fitting.pack import FitResult, fit_pack
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.seeds import Seeds, draw_entropy


def fit_model(config: FitConfig, identity: dict[str, Any], **arguments: Any) -> FitResult:
    """Fit on the ``arguments`` of an estimator's ``fit``.

    ``identity`` is the estimator's class and parameters, which a checkpoint has to match.
    """
    entropy, checkpoint = draw_entropy(config.random_state), None
    if config.checkpoint_dir is not None:
        checkpoint = Checkpoint(config.checkpoint_dir, identity)
        entropy = checkpoint.stored.get("seed", entropy)
    seeds = Seeds(entropy)
    given = read_fit_data(config.task, config.cv, seeds.sample, **arguments)
    is_format1 = checkpoint is not None and checkpoint.recipe == 1
    config = format1_config(config) if is_format1 else config
    rows = prepare(config, given, _split(config, given, seeds, is_format1), seeds.splits)
    if rows.has_random_holdouts:
        warn_of_copies(given.data, rows.encoder.columns)
    if checkpoint is not None:
        checkpoint.claim(rows, entropy)
    return fit_pack(config, rows, seeds, checkpoint)


def _split(config: FitConfig, given: FitData, seeds: Seeds, is_format1: bool) -> list[Split]:
    if config.n_neighbors and config.cv is None and given.holdout is None:
        raise ValueError(
            "n_neighbors chooses its weight on held-out rows, and cv=None leaves none. Pass "
            "X_val and y_val, or use cv='auto' or n_neighbors=0."
        )
    n_rows = int(np.count_nonzero(given.data.weights)) + given.n_streamed
    architecture, n_columns = config.architecture, len(given.data.table.columns)
    n_members = architecture.defaults.n_members
    if not is_format1:
        n_members = auto_members(architecture, n_rows, n_columns, config.time_limit)
        if check_constraints(config.monotonic_cst):  # Its step is not compiled, and so is slower.
            n_members = min(n_members, max(n_members // 2, MEMBERS[-1][1]))
    return split_members(
        config.cv if given.holdout is None else None,
        given.data,
        seeds.splits,
        groups=given.groups,
        stratify=config.task.has_classes and given.data.y.ndim == 1,
        n_members=resolve_auto(config.n_members, None),
        default_members=n_members,
        default_holdouts=auto_holdouts(architecture, n_members, n_rows),
    )
