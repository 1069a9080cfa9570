"""Ridge regressions of the target on sparse vectors, each of which leaves out a fold."""

from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from sktabembed._features.steps import Supervision

N_RIDGES = 5
PENALTIES = (10.0, 3.0, 1.0, 0.3)
# A regression is kept if its out-of-fold covariance with the target is this many standard errors.
MIN_EVIDENCE = 2.0


class Ridges:
    """Regressions of the target's signals on ``vectors``. Ridge ``i`` leaves out some folds.

    Those are the folds ``i mod N_RIDGES``. ``positions`` says which vector each row has, or is -1
    for a row to leave out altogether.
    """

    def __init__(self, vectors: sparse.csr_matrix, positions: np.ndarray) -> None:
        self.vectors, self.positions = vectors, positions
        self.signals: list[int] = []
        """The signals that the vectors predict."""
        self.penalty = PENALTIES[-1]

    def choose(self, target: Supervision) -> tuple[np.ndarray, float]:
        """Choose the penalty and the signals.

        Returns
        -------
        coefficients : ndarray of shape (N_RIDGES, n_terms, n_signals)
        explained : float
            The highest share of a signal's variance that they explain, out of fold.
        """
        weights, folds = self._weights(target), target.folds % N_RIDGES
        if np.unique(folds[weights > 0]).size < 2:
            return self.fit(target), 0.0
        signals = target.signal - np.average(target.signal, axis=0, weights=weights)
        first = folds == folds[weights > 0].min()

        @cache
        def error(penalty: float) -> float:
            solution = self._solve(signals[:, 0], weights * ~first, penalty)
            return float(
                (weights * first) @ ((self.vectors @ solution)[self.positions] - signals[:, 0]) ** 2
            )

        # A weaker penalty takes longer to solve, so stop at the first that does not help.
        self.penalty = next(
            (a for a, b in pairwise(PENALTIES) if error(a) <= error(b)), self.penalty
        )
        self.signals = list(range(signals.shape[1]))
        coefficients, self.signals, explained = self.fit(target), [], 0.0
        for j, signal in enumerate(signals.T):
            predictions = (self.vectors @ coefficients[..., j].T)[self.positions, folds]
            products = weights * signal * predictions
            if products.sum() > MIN_EVIDENCE * np.linalg.norm(products):
                self.signals.append(j)
                unexplained = weights @ (signal - predictions) ** 2 / (weights @ signal**2)
                explained = max(explained, float(1 - unexplained))
        return coefficients[..., self.signals], explained

    def fit(self, target: Supervision) -> np.ndarray:
        """Return the coefficients for the chosen signals."""
        weights, folds = self._weights(target), target.folds % N_RIDGES
        coefficients = np.empty((N_RIDGES, self.vectors.shape[1], len(self.signals)), np.float32)
        for j, signal in enumerate(target.signal[:, self.signals].T):
            centred = signal - weights @ signal / (weights.sum() or 1)
            for fold in range(N_RIDGES):
                coefficients[fold, :, j] = self._solve(
                    centred, weights * (folds != fold), self.penalty
                )
        return coefficients

    def _weights(self, target: Supervision) -> np.ndarray:
        weights = np.where(self.positions >= 0, target.weights, 0)
        return np.asarray(weights * np.count_nonzero(weights) / (weights.sum() or 1))

    def _solve(self, signal: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
        """Rows with the same vector count as one, with their total weight and mean signal."""
        positions, count = self.positions.clip(min=0), self.vectors.shape[0]
        totals = np.bincount(positions, weights, count)
        means = np.bincount(positions, weights * signal, count) / np.maximum(totals, 1e-12)
        return _ridge(self.vectors, means, totals, penalty)


def _ridge(X: sparse.csr_matrix, y: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    """Solve a ridge by LSQR. scikit-learn's ``Ridge`` would copy ``X`` to float64 at each step."""
    roots = np.sqrt(weights)
    weighted = LinearOperator(
        X.shape,
        matvec=lambda w: roots * (X @ w.astype(X.dtype)),
        rmatvec=lambda r: X.T @ (roots * r).astype(X.dtype),
        dtype=np.float64,
    )
    solution = lsqr(weighted, roots * y, np.sqrt(penalty), atol=1e-3, btol=1e-3, iter_lim=50)[0]
    return np.asarray(solution, dtype=np.float32)
