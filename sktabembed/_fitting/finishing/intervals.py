"""Fit prediction intervals from a regressor's errors on the validation rows."""

import numpy as np

from sktabembed._data.data import Data
from sktabembed._fitting.forests import Nodes, averaged_nodes, fit_extra_trees, join_trees
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.intervals import Intervals, predictions_and_scales, with_predictions
from sktabembed._model.trees import tree_inputs
from sktabembed._targets.objective import add_offset
from sktabembed._targets.reading import effective_rows
from sktabembed._targets.transforms import TargetTransform, ValueTransform

# Intervals are calibrated on a sample of the held-out rows, a smaller one for many outputs.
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
    source, origins = rows.given.holdout or rows.given.data, rows.origins[held]
    errors = scaled_errors(source, origins, coded := out_of_fold[held], transform, power)
    levels = [np.arange(len(shares) + 1.0) for shares in rows.encoder.frequencies]
    X = tree_inputs(with_predictions(rows.encoded.take(held), coded), levels)
    # Fit the errors' square roots, so that a few outliers cannot dominate.
    roots = np.sqrt(np.abs(errors))
    roots = roots.clip(max=MAX_ROOT * np.quantile(roots, 0.75, axis=0).clip(max=MAX_ROOT))
    weights = source.sample_weights[origins]
    nodes, sizes = _fit_trees(
        X, roots, weights, np.unique(rows.units[held], return_inverse=True)[1]
    )
    floor = np.maximum(FLOOR * np.mean(sizes**2, axis=0), np.finfo(np.float32).tiny)
    forest = join_trees(levels, "identity", np.zeros(roots.shape[1]), nodes, 1 / N_TREES)
    return Intervals(forest, floor, weighted_quantiles(errors / (sizes**2 + floor), weights), power)


def scaled_errors(
    source: Data, origins: np.ndarray, coded: np.ndarray, transform: ValueTransform, power: float
) -> np.ndarray:
    """Return the errors of the ``coded`` predictions for the ``source``'s rows at ``origins``."""
    offset = None if source.offset is None else source.offset[origins]
    predicted, units = predictions_and_scales(coded, transform, offset, power)
    truth = add_offset(source.y[origins], offset, transform.link).reshape(coded.shape)
    return np.divide(truth - predicted, units, out=np.zeros(units.shape), where=units > 0)


def weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return as many quantiles of each column as the weights are worth rows of equal weight."""
    count = round(effective_rows(weights))
    levels, order = (np.arange(count) + 0.5) / count, values.argsort(axis=0)
    places = [(weights[own].cumsum() / weights.sum()).searchsorted(levels) for own in order.T]
    return np.take_along_axis(np.sort(values, axis=0), np.transpose(places), axis=0)


def _fit_trees(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> tuple[list[Nodes], np.ndarray]:
    """Fit each tree on a random half of the ``units``, and predict each row by the other trees."""
    rng, totals = np.random.default_rng(0), np.zeros(y.shape)
    nodes: list[Nodes] = []
    units = units if units.any() else np.arange(len(y))
    leaf, features = max(MIN_LEAF, round(len(y) ** 0.5 / 2)), min(MAX_FEATURES, X.shape[1])
    leaf = round(leaf * len(y) / effective_rows(weights))  # Unequal weights are noisier.
    for _ in range(N_TREES // 2):
        half = (rng.permutation(units.max() + 1) % 2 == 0)[units]
        for own in (half, ~half):
            (tree,) = fit_extra_trees(
                X[own], y[own], weights[own], 1, rng, min_samples_leaf=leaf, max_features=features
            )
            totals[~own] += tree.predict(X[~own]).reshape(-1, y.shape[1])
            nodes.append(averaged_nodes(tree))
    return nodes, totals / (N_TREES / 2)
