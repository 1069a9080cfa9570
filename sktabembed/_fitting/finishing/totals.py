"""Make the predictions of a model with a log link add up to the targets."""

from dataclasses import replace

import numpy as np

from sktabembed._fitting.preparation import Prepared
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ValueTransform

# The mean prediction is measured on this many rows at most.
MAX_PREDICTED_ROWS = 50_000


def balanced(model: Model, rows: Prepared) -> ValueTransform:
    """Return the target transform, rescaled so that the training predictions sum to the targets.

    Dropout, early stopping and averaging each shift the level of ``exp(outputs)``.
    """
    transform, data, n_rows = rows.target_transform, rows.given.data, rows.n_trained
    assert isinstance(transform, ValueTransform)
    origins = rows.origins[:n_rows]
    exposure = data.given_weights[origins]
    if data.offset is not None:
        exposure = exposure * np.exp(data.offset[origins])
    # The scale of a stream's target is its mean over all the rows.
    wanted = 1 if rows.given.n_streamed else np.average(rows.target[:n_rows], 0, exposure)
    chosen, counts = np.arange(n_rows), exposure
    if n_rows > MAX_PREDICTED_ROWS:
        draws = np.random.default_rng(0).choice(
            n_rows, MAX_PREDICTED_ROWS, p=exposure / exposure.sum()
        )
        chosen, counts = np.unique(draws, return_counts=True)
    predicted = model.predict_coded(
        data.table.take(origins[chosen]), rows.encoded.take(chosen).as_float32()
    )
    return replace(transform, scale=transform.scale * wanted / np.average(predicted, 0, counts))
