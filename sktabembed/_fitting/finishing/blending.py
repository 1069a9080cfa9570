"""Weigh a model's predictors by their out-of-fold predictions."""

import numpy as np

from sktabembed._clock import Deadline
from sktabembed._data.splits import out_of_fold_mean
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.scores import Scorer, truth_of
from sktabembed._fitting.finishing.weights import mean_weights
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.prepared import Prepared

# The validation rows are split into this many parts, each blended with weights from the others.
N_PARTS = 4
# The most rows, and the most output values, on which the weights are chosen.
MAX_WEIGHED_ROWS, MAX_VALUES = 50_000, 500_000
# A predictor is dropped if its weight is below this fraction of an equal share.
MIN_SHARE = 0.1
# A scorer adjusts the weights in up to N_STEPS steps. With TRUSTED_ROWS, a step is MAX_STEP / 2.
N_STEPS, MAX_STEP, TRUSTED_ROWS, MAX_SCORED_ROWS = 6, 0.3, 1000, 15_000


def blend(config: FitConfig, rows: Prepared, fitted: list[Fitted]) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, and out-of-fold predictions blended with cross-fitted weights."""
    predictions = [one.out_of_fold for one in fitted]
    is_held = np.isfinite(np.stack([one[:, 0] for one in predictions]))
    if len(fitted) == 1 or (is_held != is_held[0]).any():  # Then they cannot be compared.
        weights = np.array([len(one.splits) for one in fitted], dtype=np.float64)
        weights, holdouts = weights / weights.sum(), list(map(np.flatnonzero, is_held))
        known = [one[own] for one, own in zip(predictions, holdouts, strict=True)]
        return weights, out_of_fold_mean(len(rows.target), holdouts, known, weights)
    parts = np.full(len(rows.target), -1)
    folds = list({split.held.tobytes(): split.held for split in rows.splits}.values())
    for number, held in enumerate(folds):
        parts[held] = (number if len(folds) > 1 else np.arange(len(held))) % N_PARTS
    index, blended = np.flatnonzero(parts >= 0), np.full(predictions[0].shape, np.nan)
    chosen = _choose(config, rows, predictions, index)
    for part in np.unique(parts[index]):
        own = parts == part
        weights = _choose(config, rows, predictions, index[~own[index]])
        blended[own] = sum(w * one[own] for w, one in zip(weights, predictions, strict=True))
    return chosen, blended


def _choose(
    config: FitConfig, rows: Prepared, predictions: list[np.ndarray], index: np.ndarray
) -> np.ndarray:
    count, transform = len(predictions), rows.target_transform
    if not index.size:
        return np.full(count, 1 / count)
    most = MAX_WEIGHED_ROWS if config.scoring is None else MAX_SCORED_ROWS
    if len(index) > (most := min(most, MAX_VALUES // transform.n_outputs)):
        index = np.sort(np.random.default_rng(0).choice(index, most, replace=False))
    stacked = np.stack([one[index] for one in predictions])
    weights = mean_weights(stacked - truth_of(transform, rows.target[index]), rows.weights[index])
    if config.scoring is not None and config.deadline.seconds_left > 0:
        weights = _climb(weights, stacked, Scorer(rows, config.scoring, index), config.deadline)
    # Packs that trained together all stay, since they are also the model's ``transform``.
    weights[weights < MIN_SHARE / count] = MIN_SHARE / count if config.packs else 0
    return np.asarray(weights / weights.sum())


def _climb(
    weights: np.ndarray, stacked: np.ndarray, score: Scorer, deadline: Deadline
) -> np.ndarray:
    """Hill-climb: shift weight to the predictor that raises the score most, until none does."""
    n_rows = stacked.shape[1]
    step = MAX_STEP * n_rows / (n_rows + TRUSTED_ROWS)
    best = score.or_nan(np.tensordot(weights, stacked, 1))
    for _ in range(N_STEPS):
        if deadline.seconds_left < 0:
            break
        moves = (1 - step) * weights + step * np.eye(len(weights))
        scores = np.array([score.or_nan(np.tensordot(move, stacked, 1)) for move in moves])
        if not (scores > best).any():
            break
        weights, best = moves[np.nanargmax(scores)], np.nanmax(scores)
    return weights
