"""Prediction intervals, or the reason why a model has none."""

import numpy as np
from scipy.special import ndtri

from sktabembed._columns.table import Table
from sktabembed._features.encoder import Encoded
from sktabembed._model.intervals import predictions_and_scales
from sktabembed._model.model import Model
from sktabembed._parameters import check_number
from sktabembed._targets.transforms import ValueTransform


def predict_interval(
    model: Model, table: Table, coverage: float, offset: np.ndarray | None
) -> np.ndarray:
    check_number("coverage", coverage, positive=True, below=1)
    transform, intervals = model.target_transform, model.intervals
    assert isinstance(transform, ValueTransform)
    if transform.n_quantiles > 1:
        raise ValueError(
            "predict_interval needs a single prediction, and this model predicts several "
            "quantiles. Take those from predict, or fit with the default loss."
        )
    if intervals is None:
        raise ValueError(
            "predict_interval is calibrated on held-out rows, and this model has none: it had "
            "cv=None or too few rows, went through partial_fit, or is from an earlier version. "
            "Refit it with cv='auto', or with X_val and y_val."
        )
    if coverage > intervals.max_coverage + 1e-12:
        raise ValueError(
            f"coverage={coverage} takes about {round(2 / (1 - coverage)):,} validation rows of "
            f"equal weight, and this model had {len(intervals.scores):,}. Ask for "
            f"{np.floor(1e4 * intervals.max_coverage) / 1e4} at most, or hold out more rows."
        )
    parts = []
    for rows in model.pieces(table):
        encoded = model.encoder.transform(piece := table.take(rows))
        coded, own = (
            model.predict_standardized(piece, encoded),
            None if offset is None else offset[rows],
        )
        predicted, units = predictions_and_scales(coded, transform, own, intervals.power)
        reach = np.sqrt(_squared_reach(model, piece, encoded, coded, coverage)) * [-1, 1]
        parts.append(predicted[..., None] + units[..., None] * reach)
    bounds = np.concatenate(parts)
    bounds = transform.with_signs(bounds.clip(min=0) if transform.link == "log" else bounds)
    return bounds[:, 0] if transform.n_outputs == 1 else bounds


def _squared_reach(
    model: Model, table: Table, encoded: Encoded, coded: np.ndarray, coverage: float
) -> np.ndarray:
    """Return how far the bounds are from the prediction, squared: shape (n_rows, n_targets, 2).

    What an unknown level and a later time add is summed, as independent variances are.
    """
    assert model.intervals is not None
    usual = (
        model.intervals.sizes(encoded, coded)[..., None] * model.intervals.tails(coverage)
    ) ** 2
    squares = usual.copy()
    if model.fallback and model.fallback.model.intervals and (rows := model.new_groups(table)).size:
        own, part = model.fallback.model, table.take(rows)
        wider = _squared_reach(own, part, own.encoder.transform(part), coded[rows], coverage)
        squares[rows] = np.maximum(usual[rows], wider)
    z = ndtri((1 + coverage) / 2)
    for column, variance in model.level_variances.items():
        squares[model.is_unknown(table, column)] += variance * z**2
    if (later := model.later) is not None:
        horizons = model.horizons(table)
        drift = z * np.outer(horizons, later.slope_spread)[..., None]
        squares += np.maximum(usual * later.added_variance(horizons)[..., None], drift**2)
    return np.asarray(squares)
