"""Residuals of small boosted trees, and tests of whether a candidate feature explains them."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from sktabembed._features.steps import FeatureStep, Supervision
from sktabembed._pools import one_blas_thread

# The chance that one useless candidate passes for a useful one.
FALSE_ALARM = 2e-4
# The least share of the remaining variance that a feature has to explain. With more rows than
# USUAL_ROWS to confirm it, levels need a smaller share: a network can't learn those of few rows.
MIN_GAIN, USUAL_ROWS = 0.002, 12_000
# But with less than this share of the target's variance left, they need more. There a network
# trains for long, and learns to undo an out-of-fold mean of few rows, which tells it their targets.
LOW_NOISE, MAX_GAIN = 0.2, 0.1
# Errors are measured against at least this share of the target's variance.
MIN_NOISE = 0.01
# A bin's mean residual is shrunk towards 0 as if it had this many more rows of residual 0.
PRIOR_ROWS = 10
MAX_TREES, MAX_TREE_ROWS = 60, 25_000
MAX_RESIDUAL, MAX_LOGIT, MAX_STEP = 4.0, 7.0, 3.0


@dataclass(frozen=True, eq=False)
class Proposal:
    """A candidate feature. It is useful if its bins' mean residuals agree across folds."""

    step: FeatureStep | None
    """``None`` for an original column, which competes so that mere copies of it are not kept."""
    bins: np.ndarray
    """For each row the index of its bin, or of its combination of levels."""
    by_target: bool = False
    """Whether to test the bins' mean targets, not their mean residuals. Residuals hide the signal
    if the baseline already uses the targets of the same bin."""


class Residuals:
    """Tests whether a proposed feature explains what a baseline model gets wrong.

    The rows are sorted by fold. The first ``n_choosing`` select among the proposals, and the others
    confirm them. Rows with the same number in ``groups`` count as one piece of evidence.
    """

    def __init__(self, target: Supervision, n_choosing: int, groups: np.ndarray | None) -> None:
        self.signal, self.folds = target.signal.T.astype(np.float64), target.folds
        self.weights = target.weights / target.weights.mean()
        self.target, self.n_choosing, self.groups = target, n_choosing, groups
        self.is_binary = bool(np.isin(self.signal, (0, 1)).all())
        mean = np.average(self.signal, axis=1, weights=self.weights)[:, None]
        start = special.logit(mean.clip(1e-6, 1 - 1e-6)) if self.is_binary else mean
        self.raw = np.repeat(start, len(self.folds), axis=1)
        """The baseline's values or logits, of shape (n_signals, n_rows)."""
        self._refresh()

    def fit_baseline(self, bins: np.ndarray, numbers: np.ndarray) -> None:
        """Predict each half by trees fitted on the other, then add a linear fit on ``numbers``."""
        halves = slice(self.n_choosing), slice(self.n_choosing, None)
        # One thread: OpenMP's pool is unsafe after a fork, and slow beside a busy process.
        with one_blas_thread():
            for k in range(len(self.raw)):
                for train, test in (halves, halves[::-1]):
                    self._boost(k, bins, train, test)
            self._refresh()
            for k, raw in enumerate(self.raw):
                design = np.column_stack([np.ones(len(raw)), raw - raw.mean(), numbers])
                curvature = design.T * self.hessian[k] @ design
                curvature += PRIOR_ROWS * self.hessian[k].mean() * np.eye(len(curvature))
                self._move(k, design @ np.linalg.solve(curvature, self.gradient[k] @ design))
        self._refresh()

    def rough_scores(self, values: np.ndarray) -> np.ndarray:
        """Score many candidates, of shape ``(n_candidates, n_rows)``, on the first rows."""
        order = np.argsort(values, axis=1)
        starts = np.linspace(0, order.shape[1], count_bins(order.shape[1]), False).astype(int)
        scores = np.zeros(len(values))
        for gradient, hessian in zip(self.gradient, self.hessian, strict=True):
            # Complex numbers carry both sums through one lookup.
            sums = np.add.reduceat((gradient + 1j * hessian).astype("c8")[order], starts, axis=1)
            scores += (sums.real**2 / (sums.imag + PRIOR_ROWS * hessian.mean())).sum(1)
        return scores

    def score(self, candidate: Proposal) -> float:
        """Return a z-score for how well the bins explain the selection rows' residuals."""
        rows = slice(self.n_choosing)
        steps = self._steps(candidate, self.n_choosing, earlier_only=False)
        return _z_score(self.gradient[:, rows], self.hessian[:, rows], steps)

    def needed_score(self, of_levels: bool) -> float:
        """Return the z-score that confirms a feature, or one ``of_levels`` on a large table."""
        n_rows, gain = len(self.folds) - self.n_choosing, MIN_GAIN
        if of_levels:
            left = np.var(self.signal - self.mean) / (self.signal.var(1).mean() or 1)
            factor = max(min(USUAL_ROWS / n_rows, 1), (LOW_NOISE / max(left, MIN_NOISE)) ** 4)
            gain = min(factor * gain, MAX_GAIN)
        return float(max(stats.norm.isf(FALSE_ALARM), np.sqrt(gain * n_rows)))

    def confirms(self, candidate: Proposal, needed_score: float) -> bool:
        """Whether the candidate significantly helps on the rows not used to select it."""
        rows = slice(self.n_choosing, None)
        # Using only earlier folds keeps the rows' gains uncorrelated, as the t-test needs.
        steps = self._steps(candidate, len(self.folds), earlier_only=True)[:, rows]
        if _z_score(self.gradient[:, rows], self.hessian[:, rows], steps) < needed_score:
            return False
        gains = (self.gradient[:, rows] * steps).sum(0)
        if self.groups is not None:
            gains = np.bincount(pd.factorize(self.groups[rows])[0], gains)
        margin = stats.t.isf(FALSE_ALARM, len(gains) - 1) * gains.std()
        return bool(gains.mean() * np.sqrt(len(gains) - 1) > margin)

    def absorb(self, candidate: Proposal) -> None:
        """Update the baseline with this feature's mean residual in each bin."""
        for k, step in enumerate(self._steps(candidate, len(self.folds), earlier_only=False)):
            size = (self.gradient[k] * step).sum() / ((self.hessian[k] * step**2).sum() or 1)
            self._move(k, np.clip(size, 0, 1) * step)
        self._refresh()

    def _steps(self, candidate: Proposal, n_rows: int, *, earlier_only: bool) -> np.ndarray:
        """Return the out-of-fold Newton step of each row's bin, for the first ``n_rows``."""
        bins = candidate.bins[:n_rows]
        n_bins, n_folds = bins.max() + 1, self.folds[n_rows - 1] + 1
        slots = self.folds[:n_rows] * n_bins + bins

        def other_folds(values: np.ndarray) -> np.ndarray:
            sums = np.bincount(slots, values[:n_rows], n_folds * n_bins).reshape(n_folds, -1)
            totals = sums.cumsum(0) if earlier_only else sums.sum(0)
            return np.asarray((totals - sums).take(slots))

        if candidate.by_target:
            weights = other_folds(self.weights)
            sums = np.array([other_folds(self.weights * y) for y in self.signal])
            errors = sums - weights * self.mean[:, :n_rows]
            prior = PRIOR_ROWS * self.variance.mean(1, keepdims=True)
            steps = errors / (weights * self.variance[:, :n_rows] + prior)
            steps /= 1 + weights / PRIOR_ROWS
        else:
            pairs = zip(self.gradient, self.hessian, strict=True)
            steps = [other_folds(g) / (other_folds(h) + PRIOR_ROWS * h.mean()) for g, h in pairs]
        return np.asarray(np.clip(steps, -MAX_STEP, MAX_STEP))

    def _boost(self, k: int, bins: np.ndarray, train: slice, test: slice) -> None:
        train = self._thinned(train)
        y = self.signal[k, train]
        if y.min() == y.max():
            return
        kind = HistGradientBoostingClassifier if self.is_binary else HistGradientBoostingRegressor
        trees = kind(
            learning_rate=0.2,
            max_iter=min(MAX_TREES, 1 + len(y) // 16),
            max_leaf_nodes=16,
            min_samples_leaf=10,
            l2_regularization=3.0,
            early_stopping=False,
            random_state=0,
        ).fit(bins[train], y, self.weights[train])
        staged = trees.staged_decision_function if self.is_binary else trees.staged_predict
        stages = chain([self.raw[k, test]], (raw.copy() for raw in staged(bins[test])))
        self.raw[k, test] = min(stages, key=lambda raw: self._loss(k, raw, test))

    def _move(self, k: int, step: np.ndarray) -> None:
        """Apply the best of a few fractions of the step, since Newton's method may overshoot."""
        moved = (self.raw[k] + share * step for share in (0, 0.25, 0.5, 1))
        self.raw[k] = min(moved, key=lambda raw: self._loss(k, raw, slice(None)))

    def _loss(self, k: int, raw: np.ndarray, rows: slice) -> float:
        rows = self._thinned(rows)
        y, raw = self.signal[k, rows], raw[:: rows.step]
        losses = np.logaddexp(0, raw) - y * raw if self.is_binary else (y - raw) ** 2
        return float((losses * self.weights[rows]).sum())

    def _thinned(self, rows: slice) -> slice:
        return slice(rows.start, rows.stop, -(-len(self.folds[rows]) // MAX_TREE_ROWS))

    def _refresh(self) -> None:
        """Recompute the derivatives, scaled so that the hessian is the gradient's variance."""
        if self.is_binary:
            self.raw = self.raw.clip(-MAX_LOGIT, MAX_LOGIT)
            self.mean = special.expit(self.raw)
            errors, self.variance = self.signal - self.mean, self.mean * (1 - self.mean)
        else:
            self.mean, self.variance = self.raw, np.ones_like(self.raw)
            limit = MAX_RESIDUAL * (self.signal - self.mean).std(1, keepdims=True)
            errors = (self.signal - self.mean).clip(-limit, limit)
        gradient, hessian = self.weights * errors, self.weights * self.variance
        # Without a floor, the tiny errors of near-perfect predictions would look large.
        floor = 1 if self.is_binary else MIN_NOISE * self.signal.var(1) + 1e-12
        squares = np.maximum((gradient**2).sum(1), floor * (self.weights * hessian).sum(1))
        dispersion = (squares / hessian.sum(1))[:, None]
        self.gradient, self.hessian = gradient / dispersion, hessian / dispersion


def count_bins(n_rows: int) -> int:
    return int(np.clip(np.sqrt(n_rows) / 2, 4, 32))


def _z_score(gradient: np.ndarray, hessian: np.ndarray, steps: np.ndarray) -> float:
    return float((gradient * steps).sum() / (np.sqrt((hessian * steps**2).sum()) or 1))
