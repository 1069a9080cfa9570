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


def fit_ridges(
    vectors: sparse.csr_matrix, positions: np.ndarray, target: Supervision
) -> tuple[np.ndarray, float]:
    """Regress each signal on the vectors. Ridge ``i`` leaves out the folds ``i mod N_RIDGES``.

    ``positions`` says which vector each row has, or is -1 for a row to leave out altogether.

    Returns
    -------
    coefficients : ndarray of shape (N_RIDGES, n_terms, n_kept)
        For those signals that the vectors predict.
    explained : float
        The highest share of a signal's variance that they explain, out of fold.
    """
    kept, explained = [np.empty((N_RIDGES, vectors.shape[1], 0), dtype=np.float32)], 0.0
    rows = (positions >= 0) & (target.weights > 0)
    positions, folds = positions[rows], target.folds[rows] % N_RIDGES
    if np.unique(folds).size < 2:
        return kept[0], explained
    weights = target.weights[rows] / target.weights[rows].mean()
    signals = target.signal[rows] - np.average(target.signal[rows], axis=0, weights=weights)

    def solve(signal: np.ndarray, fold: int, penalty: float) -> np.ndarray:
        """Fit one ridge. Rows with the same vector are merged into one weighted row."""
        own = np.where(folds == fold, 0, weights)
        totals = np.bincount(positions, own, vectors.shape[0])
        means = np.bincount(positions, own * signal, len(totals)) / np.maximum(totals, 1e-12)
        return _ridge(vectors, means, totals, penalty)

    @cache
    def error(penalty: float) -> float:
        predictions = (vectors @ solve(signals[:, 0], folds.min(), penalty))[positions]
        return float((weights * (predictions - signals[:, 0]) ** 2)[folds == folds.min()].sum())

    # A weaker penalty takes longer to solve, so stop at the first that does not help.
    penalty = next((a for a, b in pairwise(PENALTIES) if error(a) <= error(b)), PENALTIES[-1])
    for signal in signals.T:
        coefficients = np.stack([solve(signal, fold, penalty) for fold in range(N_RIDGES)])
        predictions = (vectors @ coefficients.T)[positions, folds]
        products = weights * signal * predictions
        if products.sum() > MIN_EVIDENCE * np.linalg.norm(products):
            kept.append(coefficients[..., None])
            unexplained = weights @ (signal - predictions) ** 2 / (weights @ signal**2)
            explained = max(explained, float(1 - unexplained))
    return np.concatenate(kept, axis=2), explained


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
