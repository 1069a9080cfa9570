"""Numbers that describe each level of a category with too many levels for one-hot columns."""

import numpy as np


def level_statistics(
    codes: np.ndarray, n_levels: int, signal: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Tabulate how far each level's mean ``signal`` lies from the overall mean.

    A level's mean is shrunk by how little its rows can be trusted, as in a random-effects model,
    so a column that says nothing about the target gives values near 0.

    Returns
    -------
    ndarray of shape (n_levels + 1, signal.shape[1])
        The last row, which the code -1 selects, is the 0 of an unseen level.
    """
    totals = np.bincount(codes, weights, n_levels + 1)
    table = np.zeros((n_levels + 1, signal.shape[1]))
    if totals.sum() == 0:
        return table
    for j, values in enumerate(signal.T):
        centred = values - np.average(values, weights=weights)
        sums = np.bincount(codes, weights * centred, n_levels + 1)
        table[:, j] = sums / (totals + _prior_weight(centred, weights, sums, totals))
    return table


def _prior_weight(
    centred: np.ndarray, weights: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> float:
    """Estimate the ratio of the variance within levels to that between them, by their moments."""
    seen = totals > 0
    between = np.sum(sums[seen] ** 2 / totals[seen])
    n_rows, n_levels = totals.sum(), seen.sum()
    within = max(weights @ centred**2 - between, 0) / max(n_rows - n_levels, 1)
    spread = (between - (n_levels - 1) * within) / n_rows
    return float(np.clip(within / spread, 0.1, 1e3)) if spread > 0 else 1e3
