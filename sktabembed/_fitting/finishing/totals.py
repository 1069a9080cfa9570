"""Make the predictions of a model with a log link add up to the targets."""

from dataclasses import replace
from functools import partial

import numpy as np

from sktabembed._fitting.finishing.sharing import run_predictions
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ValueTransform

# The mean prediction is measured on this many rows at most.
MAX_PREDICTED_ROWS = 50_000
# They are predicted in pieces, which threads can share: at most this many, of at least this size.
MAX_PIECES, MIN_PIECE_ROWS = 16, 500


def balanced(model: Model, rows: Prepared) -> ValueTransform:
    """Return the target transform, rescaled so that the training predictions sum to the targets.

    Dropout, early stopping and averaging each shift the level of ``exp(outputs)``.
    """
    transform, data, n_rows = rows.target_transform, rows.given.data, rows.n_trained
    assert isinstance(transform, ValueTransform)
    origins = rows.origins[:n_rows]
    exposure = data.sample_weights[origins]
    if data.offset is not None:
        exposure = exposure * np.exp(data.offset[origins])
    # The scale of a stream's target is its mean over all the rows.
    wanted = 1 if rows.given.n_streamed else np.average(rows.target[:n_rows], 0, exposure)
    predicted = mean_prediction(model, rows, exposure, MAX_PREDICTED_ROWS)
    return replace(transform, scale=transform.scale * wanted / predicted)


def mean_prediction(model: Model, rows: Prepared, weights: np.ndarray, limit: int) -> np.ndarray:
    """Return the weighted mean coded prediction for the training rows, from ``limit`` at most."""
    chosen = np.arange(rows.n_trained)
    counts: np.ndarray = weights[chosen].astype(np.float64)
    if rows.n_trained > limit:
        # Evenly spaced by the first target, which makes the sample's mean far more precise.
        order = np.argsort(rows.target[chosen, 0], kind="stable")
        places = (counts[order].cumsum() / counts.sum()).searchsorted(
            (np.arange(limit) + 0.5) / limit
        )
        chosen, counts = np.unique(order[places], return_counts=True)

    def predict(own: np.ndarray) -> np.ndarray:
        table = rows.given.data.table.take(rows.origins[own])
        return model.predict_standardized(table, rows.encoded.take(own).as_float32())

    pieces = np.array_split(chosen, np.clip(len(chosen) // MIN_PIECE_ROWS, 1, MAX_PIECES))
    jobs = [partial(predict, own) for own in pieces]
    predicted = np.concatenate(run_predictions(jobs, model.predictors.values()))
    return np.asarray(np.average(predicted, 0, counts))
