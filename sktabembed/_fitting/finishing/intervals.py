"""Fit prediction intervals from a regressor's errors on the validation rows."""

import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from sktabembed._fitting.forests import averaged_nodes, join_trees
from sktabembed._fitting.preparation import Prepared
from sktabembed._model.intervals import Intervals, predictions_and_units, with_predictions
from sktabembed._model.trees import tree_inputs
from sktabembed._targets.offsets import add_offset
from sktabembed._targets.transforms import TargetTransform, ValueTransform

MIN_ROWS, MAX_CALIBRATION_ROWS, MAX_ERRORS = 9, 4000, 200_000
N_TREES, MAX_FEATURES = 32, 16
# The fewest rows in a leaf. It grows with the square root of the number of rows.
MIN_LEAF = 10
# This share of the mean error size is added to every predicted size.
FLOOR = 0.05
# The square roots of the errors are clipped at this many times their upper quartile.
MAX_ROOT = 10


def fit_intervals(
    rows: Prepared, transform: TargetTransform, out_of_fold: np.ndarray, power: float = 0
) -> Intervals | None:
    """Fit intervals on the coded ``out_of_fold`` predictions, or return ``None`` if impossible."""
    if not isinstance(transform, ValueTransform) or transform.n_quantiles > 1:
        return None
    held = np.flatnonzero(np.isfinite(out_of_fold).all(axis=1))
    if len(held) < MIN_ROWS:
        return None
    limit = int(np.clip(MAX_ERRORS // transform.n_outputs, MIN_ROWS, MAX_CALIBRATION_ROWS))
    held = np.random.default_rng(0).permutation(held)[:limit]
    source, origins, coded = (
        rows.given.holdout or rows.given.data,
        rows.origins[held],
        out_of_fold[held],
    )
    offset = None if source.offset is None else source.offset[origins]
    predicted, units = predictions_and_units(coded, transform, offset, power)
    truth = add_offset(source.y[origins], offset, transform.link).reshape(coded.shape)
    errors = np.divide(truth - predicted, units, out=np.zeros(units.shape), where=units > 0)
    levels = [np.arange(len(shares) + 1.0) for shares in rows.encoder.frequencies]
    X = tree_inputs(with_predictions(rows.encoded.take(held), coded), levels)
    # Fit the errors' square roots, so that a few outliers cannot dominate.
    roots = np.sqrt(np.abs(errors))
    roots = roots.clip(max=MAX_ROOT * np.quantile(roots, 0.75, axis=0).clip(max=MAX_ROOT))
    trees = ExtraTreesRegressor(
        N_TREES,
        min_samples_leaf=max(MIN_LEAF, round(len(held) ** 0.5 / 2)),
        max_features=min(MAX_FEATURES, X.shape[1]),
        bootstrap=True,
        oob_score=True,
        n_jobs=1,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
        trees.fit(X, roots if roots.shape[1] > 1 else roots[:, 0])
    # Each row is judged by the trees that did not see it.
    sizes = trees.oob_prediction_.reshape(roots.shape) ** 2
    floor = np.maximum(FLOOR * sizes.mean(axis=0), np.finfo(np.float32).tiny)
    nodes = [averaged_nodes(tree.tree_) for tree in trees.estimators_]
    forest = join_trees(levels, "identity", np.zeros(roots.shape[1]), nodes, 1 / N_TREES)
    return Intervals(forest, floor, np.sort(errors / (sizes + floor), axis=0), power)
