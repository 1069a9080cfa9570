"""``fit`` for an estimator that is not an ensemble: prepare the rows, train a pack, and finish."""

from dataclasses import replace
from typing import Any

from sktabembed._data.reading import FitData
from sktabembed._features.monotone import check_constraints
from sktabembed._fitting.auto import MEMBERS, auto_holdouts, auto_members
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.finish import FitResult, finish
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.pack import fit_pack
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._members import first_members


def fit_model(config: FitConfig, identity: dict[str, Any], **arguments: Any) -> FitResult:
    """Fit on the ``arguments`` of an estimator's ``fit``.

    ``identity`` is the estimator's class and parameters, which a checkpoint has to match.
    """
    entropy, checkpoint = draw_entropy(config.random_state), None
    if config.checkpoint_dir is not None:
        checkpoint = Checkpoint(config.checkpoint_dir, identity, entropy)
        config, entropy = checkpoint.as_begun(config), checkpoint.seed
    seeds = Seeds(entropy)
    config, rows = open_fit(config, seeds, arguments, _size_up)
    if checkpoint is not None:
        checkpoint.claim(rows)
    fitted = fit_pack(config, rows, seeds, checkpoint)
    result = finish(config, rows, {"networks": fitted})
    return replace(result, report=fitted.report)


def _size_up(config: FitConfig, given: FitData) -> FitConfig:
    if config.n_neighbors and config.cv is None and given.holdout is None:
        raise ValueError(
            "n_neighbors chooses its weight on validation rows, and cv=None leaves none. Pass "
            "X_val and y_val, or use cv='auto' or n_neighbors=0."
        )
    architecture, n_columns = config.architecture, len(given.data.table.columns)
    if architecture.members:  # A checkpoint has decided.
        return config
    count = auto_members(architecture, given.n_rows, n_columns, config.time_limit)
    if check_constraints(config.monotonic_cst):  # Its step is not compiled, and so is slower.
        count = min(count, max(count // 2, MEMBERS[-1][1]))
    architecture = replace(architecture, members=first_members(count))
    return replace(config, architecture=architecture, holdouts=auto_holdouts(architecture, count))
