"""Prediction intervals, or the reason why a model has none."""

import numpy as np

from sktabembed._columns.table import Table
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
        coded = model.predict_coded(piece, encoded)
        own = None if offset is None else offset[rows]
        parts.append(intervals.bounds(encoded, coded, transform, own, coverage))
    bounds = np.concatenate(parts)
    return bounds[:, 0] if transform.n_outputs == 1 else bounds
