"""Fit prediction intervals from a regressor's errors on the validation rows."""

import numpy as np

from sktabembed._data.data import Data
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend
from sktabembed._fitting.forests import Nodes, averaged_nodes, fit_extra_trees, join_trees
from sktabembed._model.intervals import Intervals, predictions_and_scales, with_predictions
from sktabembed._model.trees import tree_inputs
from sktabembed._targets.objective import add_offset
from sktabembed._targets.reading import effective_rows
from sktabembed._targets.transforms import ValueTransform

# Intervals are calibrated on a sample of the held-out rows, a smaller one for many outputs.
MIN_ROWS, MAX_CALIBRATION_ROWS, MAX_ERRORS = 9, 4000, 200_000
N_TREES, MAX_FEATURES = 32, 16
# The fewest rows in a leaf. It grows with the square root of the number of rows.
MIN_LEAF = 10
# This share of the mean error size is added to every predicted size.
FLOOR = 0.05
# The square roots of the errors are clipped at this many times their upper quartile.
MAX_ROOT = 10


def add_intervals(blend: Blend, context: FitContext) -> None:
    """Fit a regressor's intervals on its out-of-fold predictions, if there are enough."""
    rows, transform, out_of_fold = blend.rows, blend.model.target_transform, blend.out_of_fold
    power = rows.task.objective.power
    if not isinstance(transform, ValueTransform) or transform.n_quantiles > 1:
        return
    held = np.flatnonzero(np.isfinite(out_of_fold).all(axis=1))
    if len(held) < MIN_ROWS:
        return
    limit = int(np.clip(MAX_ERRORS // transform.n_outputs, MIN_ROWS, MAX_CALIBRATION_ROWS))
    held = np.random.default_rng(0).permutation(held)[:limit]
    source, origins = rows.raw.holdout or rows.raw.data, rows.origins[held]
    errors = scaled_errors(source, origins, standardized := out_of_fold[held], transform, power)
    levels = [np.arange(len(shares) + 1.0) for shares in rows.encoder.frequencies]
    X = tree_inputs(with_predictions(rows.encoded.take(held), standardized), levels)
    # Fit the errors' square roots, so that a few outliers cannot dominate.
    roots = np.sqrt(np.abs(errors))
    roots = roots.clip(max=MAX_ROOT * np.quantile(roots, 0.75, axis=0).clip(max=MAX_ROOT))
    weights = source.sample_weights[origins]
    nodes, sizes = _fit_trees(
        X, roots, weights, np.unique(rows.clusters[held], return_inverse=True)[1]
    )
    floor = np.maximum(FLOOR * np.mean(sizes**2, axis=0), np.finfo(np.float32).tiny)
    forest = join_trees(levels, "identity", np.zeros(roots.shape[1]), nodes, 1 / N_TREES)
    scores = weighted_quantiles(errors / (sizes**2 + floor), weights)
    y = add_offset(source.y, source.offset, transform.link)
    has_counts = bool(y.min() == 0 and np.allclose(y, y.round(), rtol=0, atol=1e-6))
    blend.model.intervals = Intervals(forest, floor, scores, power, has_counts)


def scaled_errors(
    source: Data,
    origins: np.ndarray,
    standardized: np.ndarray,
    transform: ValueTransform,
    power: float,
) -> np.ndarray:
    """Return the errors of these predictions for the ``source``'s rows at ``origins``."""
    offset = None if source.offset is None else source.offset[origins]
    predicted, scales = predictions_and_scales(standardized, transform, offset, power)
    truth = add_offset(source.y[origins], offset, transform.link).reshape(standardized.shape)
    errors = transform.logged(truth) - predicted
    return np.divide(errors, scales, out=np.zeros(scales.shape), where=scales > 0)


def weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return as many quantiles of each column as the weights are worth rows of equal weight."""
    count = round(effective_rows(weights))
    levels, order = (np.arange(count) + 0.5) / count, values.argsort(axis=0)
    places = [(weights[rows].cumsum() / weights.sum()).searchsorted(levels) for rows in order.T]
    return np.take_along_axis(np.sort(values, axis=0), np.transpose(places), axis=0)


def _fit_trees(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> tuple[list[Nodes], np.ndarray]:
    """Fit each tree on a random half of the ``clusters``, and predict rows by the other trees."""
    rng, totals = np.random.default_rng(0), np.zeros(y.shape)
    nodes: list[Nodes] = []
    clusters = clusters if clusters.any() else np.arange(len(y))
    leaf = max(MIN_LEAF, round(len(y) ** 0.5 / 2))
    leaf = round(leaf * len(y) / effective_rows(weights))  # Unequal weights are noisier.
    options = {"min_samples_leaf": leaf, "max_features": min(MAX_FEATURES, X.shape[1])}
    for _ in range(N_TREES // 2):
        half = (rng.permutation(clusters.max() + 1) % 2 == 0)[clusters]
        for side in (half, ~half):
            (tree,) = fit_extra_trees(X[side], y[side], weights[side], 1, rng, **options)
            totals[~side] += tree.predict(X[~side]).reshape(-1, y.shape[1])
            nodes.append(averaged_nodes(tree))
    return nodes, totals / (N_TREES / 2)
