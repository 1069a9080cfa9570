"""Score standardised predictions for the validation rows, and weigh them for an average."""

from typing import Any

import numpy as np
from scipy.optimize import nnls

from sktabembed._fitting.rows import Prepared
from sktabembed._targets.reading import effective_rows
from sktabembed._targets.transforms import MIN_PROBABILITY, TargetTransform, ValueTransform

# The ridge for each model is (RIDGE + RIDGE_ROWS / n_rows) times the best model's squared error.
RIDGE, RIDGE_ROWS, MIN_RIDGE = 0.0005, 8, 1e-12
# The most output values on which weights are chosen.
MAX_VALUES = 500_000
# The rounds of reweighted least squares that fit weights for another loss.
N_ROUNDS = 16


class Scorer:
    """The user's ``scoring``, or else the negative loss in the target's units, on some rows."""

    def __init__(self, rows: Prepared, scoring: Any, index: np.ndarray) -> None:
        self.transform, self.weights = rows.target_transform, rows.weights[index]
        self.objective, self.truth = rows.task.objective, truth_by_output(rows, index)
        self.scoring = rows.scoring(scoring, [index])

    def __call__(self, predicted: np.ndarray, ranks: np.ndarray | None = None) -> float:
        transform, objective = self.transform, self.objective
        if self.scoring is not None:
            return float(self.scoring.scores([transform.decode(predicted)], ranks)[0])
        if not isinstance(transform, ValueTransform):
            losses = row_losses(predicted, self.truth, transform.link)
        elif objective.power or objective.is_robust:
            pair = (transform.decode(one).reshape(one.shape) for one in (predicted, self.truth))
            losses = objective.losses(*pair).mean(axis=1)
        else:
            errors = transform.encode(transform.decode(predicted)) - self.truth
            return -float(np.mean(np.average(errors**2, 0, self.weights) ** 0.5 * transform.scale))
        return -float(np.average(losses, 0, self.weights))

    def or_nan(self, predicted: np.ndarray, ranks: np.ndarray | None = None) -> float:
        """Return the score, or NaN if the scorer rejects these rows or predictions."""
        try:
            return self(predicted, ranks)
        except ValueError:
            return np.nan


def out_of_fold_score(
    rows: Prepared, scoring: Any, predicted: np.ndarray, ranks: np.ndarray | None = None
) -> float:
    """Score the rows that have an out-of-fold prediction, or return NaN if there are none."""
    known = np.flatnonzero(np.isfinite(predicted[:, 0]))
    return Scorer(rows, scoring, known).or_nan(predicted[known], ranks) if known.size else np.nan


def truth_of(transform: TargetTransform, target: np.ndarray) -> np.ndarray:
    """Return the standardised ``target`` as a perfect model would predict it."""
    if transform.link == "softmax":
        return (target == np.arange(transform.n_outputs)).astype(np.float32)
    return target


def truth_by_output(rows: Prepared, index: np.ndarray) -> np.ndarray:
    transform = rows.target_transform
    return truth_of(transform, rows.target[index]).repeat(transform.n_quantiles, axis=-1)


def row_losses(predicted: np.ndarray, truth: np.ndarray, link: str) -> np.ndarray:
    """Return the squared error or the log loss, summed over the last axis."""
    if link == "identity":
        return np.asarray(((predicted - truth) ** 2).sum(-1))
    if link == "sigmoid":
        predicted, truth = np.where(truth > 0, predicted, 1 - predicted), np.ones(1)
    return np.asarray(-(truth * np.log(predicted.clip(min=MIN_PROBABILITY))).sum(-1))


def blend_weights(
    rows: Prepared, stacked: np.ndarray, index: np.ndarray, max_rows: float = np.inf
) -> np.ndarray:
    """Return the weights whose mean of the ``stacked`` predictions has the least loss.

    Probabilities, and the outputs of a callable loss, go by their squared error.
    """
    objective, truth = rows.task.objective, truth_by_output(rows, index)
    weights = mean_weights(errors := stacked - truth, rows.weights[index], max_rows)
    for _ in range(N_ROUNDS if objective.power or objective.is_robust else 0):
        roots = np.sqrt(objective.error_weights(np.tensordot(weights, stacked, 1), truth))
        weights = mean_weights(errors * roots, rows.weights[index], max_rows)
    return weights


def mean_weights(
    errors: np.ndarray, row_weights: np.ndarray, max_rows: float = np.inf
) -> np.ndarray:
    """Return the non-negative weights, with a sum of 1, whose mean has the least squared error.

    ``errors`` are of shape ``(n_models, n_rows, n_outputs)``. A ridge pulls the weights towards
    equal, more strongly on fewer rows. It is scaled by the best model's error, so that it cannot
    give weight to a model that is far worse. The rows count as ``max_rows`` at most.
    """
    count, roots = len(errors), np.sqrt(row_weights, dtype=np.float64)
    flat = (errors * roots[:, None]).reshape(count, -1)
    products, n_rows = flat @ flat.T, effective_rows(row_weights)
    if not np.isfinite(products).all():
        return np.full(count, 1 / count)
    ridge = count * (RIDGE + RIDGE_ROWS / min(n_rows, max_rows)) * products.diagonal().min()
    products += (max(ridge, MIN_RIDGE * products.max()) or 1.0) * np.eye(count)
    # Least squares with an extra equation for the sum gives the constrained optimum, up to scale.
    system = np.vstack([np.linalg.cholesky(products / products.max()).T, np.ones(count)])
    weights = nnls(system, np.r_[np.zeros(count), 1])[0]
    return np.asarray(weights / weights.sum())
