"""Decide when further candidates no longer improve an ensemble."""

import numpy as np

from sktabembed._ensemble.running import Attempt
from sktabembed._fitting.finishing.blending import MAX_VALUES
from sktabembed._fitting.finishing.scores import truth_of
from sktabembed._fitting.finishing.weights import mean_weights
from sktabembed._fitting.prepared import Prepared

# The latest N_JUDGED spare candidates must together cut the blend's squared error by MIN_GAIN, and
# by what chance gives on this many rows.
N_JUDGED, MIN_GAIN, CHANCE_ROWS = 3, 0.001, 5


def has_enough(rows: Prepared, n_wanted: int, attempts: list[Attempt]) -> bool:
    """``attempts`` are in the order in which they ended, the ``n_wanted`` ones first."""
    fitted = [one.out_of_fold for one in attempts if one.out_of_fold is not None]
    if len(attempts) < n_wanted + N_JUDGED or len(fitted) <= N_JUDGED:
        return False
    index = np.flatnonzero(np.isfinite(fitted[0][:, 0]))
    index = index[:: 1 + index.size * fitted[0].shape[1] // MAX_VALUES]
    if not index.size:  # Without a holdout, no gain can be seen.
        return True
    truth, weights = truth_of(rows.target_transform, rows.target[index]), rows.weights[index]
    errors = np.stack([one[index] - truth for one in fitted])
    before, after = (
        weights @ np.square(np.tensordot(mean_weights(own, weights), own, 1)).sum(axis=1)
        for own in (errors[:-N_JUDGED], errors)
    )
    return bool(before - after <= (MIN_GAIN + CHANCE_ROWS / index.size) * before)
