"""Score coded predictions for the validation rows."""

from typing import Any

import numpy as np

from sktabembed._fitting.prepared import Prepared
from sktabembed._targets.transforms import MIN_PROBABILITY, TargetTransform, ValueTransform


class Scorer:
    """The user's ``scoring``, or else the negative RMSE or log loss, on the rows at ``index``."""

    def __init__(self, rows: Prepared, scoring: Any, index: np.ndarray) -> None:
        self.transform, self.weights = rows.target_transform, rows.weights[index]
        self.truth = truth_of(self.transform, rows.target[index])
        self.scoring = rows.scoring(scoring, [index])

    def __call__(self, coded: np.ndarray) -> float:
        transform = self.transform
        if self.scoring is not None:
            return float(self.scoring.scores([transform.decode(coded)], transform)[0])
        if not isinstance(transform, ValueTransform):
            losses = row_losses(coded, self.truth, transform.link)
            return -float(np.average(losses, 0, self.weights))
        errors = np.sqrt(np.average((coded - self.truth) ** 2, 0, self.weights))
        return -float(np.mean(errors * transform.scale))

    def or_nan(self, coded: np.ndarray) -> float:
        """Return the score, or NaN if the scorer rejects these rows or predictions."""
        try:
            return self(coded)
        except ValueError:
            return np.nan


def truth_of(transform: TargetTransform, target: np.ndarray) -> np.ndarray:
    """Return the coded ``target`` as a perfect model would predict it."""
    if transform.link == "softmax":
        return (target == np.arange(transform.n_outputs)).astype(np.float32)
    return target


def row_losses(coded: np.ndarray, truth: np.ndarray, link: str) -> np.ndarray:
    """Return the squared error or the log loss, summed over the last axis."""
    if link == "identity":
        return np.asarray(((coded - truth) ** 2).sum(-1))
    if link == "sigmoid":
        coded, truth = np.where(truth > 0, coded, 1 - coded), np.ones(1)
    return np.asarray(-(truth * np.log(coded.clip(min=MIN_PROBABILITY))).sum(-1))
