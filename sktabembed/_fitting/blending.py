"""Weigh the candidates of an ensemble by their out-of-fold predictions."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sktabembed._fitting.pack import scoring_of
from sktabembed._fitting.preparation import Prepared
from sktabembed._targets.transforms import MIN_PROBABILITY, TargetTransform, ValueTransform
from sktabembed._training.calibration import ridge_weights

# The out-of-fold blend gives each of so many parts of the rows the weights that the others choose.
N_PARTS = 4
# Weights are chosen on so many rows, and values of all the outputs, at most.
MAX_ROWS, MAX_VALUES = 50_000, 500_000
# For each candidate, the ridge is RIDGE + RIDGE_ROWS / rows of the best one's squared error.
RIDGE, RIDGE_ROWS, MIN_RIDGE = 0.0005, 10, 1e-12
# A candidate with less of an equal share than this is not worth its size and time.
MIN_SHARE = 0.1
# A scorer moves the weights in a few steps. On TRUSTED_ROWS they are half as long as they can be.
N_STEPS, MAX_STEP, TRUSTED_ROWS, MAX_SCORED_ROWS = 6, 0.3, 1000, 15_000


class HeldRows:
    """The rows that some fold holds out. A prediction has an entry for each prepared row.

    After the ``deadline``, by ``time.time``, the scorer no longer moves the weights.
    """

    def __init__(self, rows: Prepared, scoring: Any, deadline: float = math.inf) -> None:
        self.deadline = deadline
        self.rows, self.scoring, self.transform = rows, scoring, rows.target_transform
        self.parts = np.full(len(rows.target), -1)
        for fold, split in enumerate(rows.splits):
            several = len(rows.splits) > 1
            self.parts[split.held] = (fold if several else np.arange(len(split.held))) % N_PARTS
        self.index = np.flatnonzero(self.parts >= 0)
        self._score = self._scorer(self.index)
        # Now, so that a scorer that cannot score these rows fails before anything is fitted.
        if self.index.size:
            self._score(np.full((len(self.index), self.transform.n_outputs), 0.5))

    def score(self, predictions: np.ndarray | None) -> float:
        """Return the user's score, or else the negative RMSE or log loss."""
        if predictions is None or not self.index.size:
            return np.nan
        return _or_nan(self._score, predictions[self.index])

    def blend(self, predictions: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and a blend in which no row has had a say in its own weights."""
        chosen = self._choose(predictions, self.index)
        blended = np.full(predictions[0].shape, np.nan)
        for part in np.unique(self.parts[self.index]):
            own = self.parts == part
            weights = self._choose(predictions, self.index[~own[self.index]])
            blended[own] = sum(w * one[own] for w, one in zip(weights, predictions, strict=True))
        return chosen, blended

    def _choose(self, predictions: list[np.ndarray], index: np.ndarray) -> np.ndarray:
        count = len(predictions)
        if count == 1 or not index.size:
            return np.full(count, 1 / count)
        most = min(MAX_ROWS, MAX_VALUES // self.transform.n_outputs)
        index = _sample(index, most if self.scoring is None else min(most, MAX_SCORED_ROWS))
        stacked = np.stack([one[index] for one in predictions])
        errors = stacked - truth_of(self.transform, self.rows.target[index])
        weights = shrunken_weights(errors, self.rows.weights[index])
        if self.scoring is not None and time.time() < self.deadline:
            weights = _climb(weights, stacked, self._scorer(index), self.deadline)
        weights[weights < MIN_SHARE / count] = 0
        return np.asarray(weights / weights.sum())

    def _scorer(self, index: np.ndarray) -> Callable[[np.ndarray], float]:
        transform, weights = self.transform, self.rows.weights[index]
        if scoring := scoring_of(self.scoring, self.rows, [index]):
            return lambda pooled: float(scoring.scores([transform.decode(pooled)], transform)[0])
        truth = truth_of(transform, self.rows.target[index])

        def negative_loss(pooled: np.ndarray) -> float:
            if not isinstance(transform, ValueTransform):
                return -float(np.average(row_losses(pooled, truth, transform.link), 0, weights))
            errors = np.sqrt(np.average((pooled - truth) ** 2, 0, weights))
            return -float(np.mean(errors * transform.scale))

        return negative_loss


def shrunken_weights(errors: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return the weights of least squared error, pulled towards equal if the rows are few.

    ``errors`` are of shape ``(n_candidates, n_rows, n_outputs)``. The pull goes by the best
    candidate's error, so that it cannot save one that is far worse.
    """
    count, roots = len(errors), np.sqrt(row_weights, dtype=np.float64)
    flat = (errors * roots[:, None]).reshape(count, -1)
    products, n_rows = flat @ flat.T, np.sum(roots**2) ** 2 / np.sum(roots**4)
    ridge = count * (RIDGE + RIDGE_ROWS / n_rows) * products.diagonal().min()
    return ridge_weights(products, max(ridge, MIN_RIDGE * products.max()) or 1.0)


def _climb(
    weights: np.ndarray, stacked: np.ndarray, score: Callable[[np.ndarray], float], deadline: float
) -> np.ndarray:
    """Move towards whichever candidate raises the score most, for as long as one does."""
    n_rows = stacked.shape[1]
    step = MAX_STEP * n_rows / (n_rows + TRUSTED_ROWS)
    best = _or_nan(score, np.tensordot(weights, stacked, 1))
    for _ in range(N_STEPS):
        if time.time() > deadline:
            break
        moves = (1 - step) * weights + step * np.eye(len(weights))
        scores = np.array([_or_nan(score, np.tensordot(move, stacked, 1)) for move in moves])
        if not (scores > best).any():
            break
        weights, best = moves[np.nanargmax(scores)], np.nanmax(scores)
    return weights


def _or_nan(score: Callable[[np.ndarray], float], pooled: np.ndarray) -> float:
    """A part of the rows may lack a class, or a candidate's predictions suit no logarithm."""
    try:
        return score(pooled)
    except ValueError:
        return np.nan


def _sample(index: np.ndarray, size: int) -> np.ndarray:
    if len(index) <= size:
        return index
    return np.sort(np.random.default_rng(0).choice(index, size, replace=False))


def truth_of(transform: TargetTransform, target: np.ndarray) -> np.ndarray:
    """Return the coded ``target`` as a perfect model would predict it."""
    if transform.link == "softmax":
        return (target == np.arange(transform.n_outputs)).astype(np.float32)
    return target


def row_losses(pooled: np.ndarray, truth: np.ndarray, link: str) -> np.ndarray:
    """Return the squared error or the log loss, summed over the last axis."""
    if link == "identity":
        return np.asarray(((pooled - truth) ** 2).sum(-1))
    if link == "sigmoid":
        pooled, truth = np.where(truth > 0, pooled, 1 - pooled), np.ones(1)
    return np.asarray(-(truth * np.log(pooled.clip(min=MIN_PROBABILITY))).sum(-1))
