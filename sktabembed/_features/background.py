"""Synthetic background rows, distributed like the training rows, as a baseline for explanations.

Only each column's quantiles and a table of correlated ranks are stored (a Gaussian copula). Each
background rank mixes all the sampled rows, so no training row is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

N_QUANTILES, N_BACKGROUND_ROWS = 512, 512
# The correlations are measured on this many rows at most.
MAX_CORRELATED = 1024


@dataclass
class Background:
    """The distribution of a ``CellEncoder``'s cells. Each cell comes from one input column."""

    quantiles: np.ndarray
    """The cells at evenly spaced ranks. Cells from one input column are taken from the same row."""
    ranks: np.ndarray
    """Each background row's rank in each input column that has cells."""

    @classmethod
    def fit(cls, cells: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> "Background":
        """Fit on shuffled rows. ``owners`` gives each cell's input column, numbered from 0."""
        n_rows, count = len(cells), min(N_QUANTILES, len(cells))
        keys = cells[:, np.unique(owners, return_index=True)[1]]
        # Break ties at random. Breaking them by position would correlate all columns with ties.
        order = np.lexsort((rng.random(keys.shape), keys), axis=0)
        picked = order[(2 * np.arange(count) + 1) * n_rows // (2 * count)]
        scores = ndtri((order.argsort(axis=0)[:MAX_CORRELATED] + 0.5) / n_rows)
        mixed = rng.standard_normal((N_BACKGROUND_ROWS, len(scores))) @ scores
        ranks = mixed.argsort(axis=0).argsort(axis=0).astype(np.int16)
        return cls(np.take_along_axis(cells, picked[:, owners], axis=0), ranks)

    def draw(self, weights: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Return a background row for each weight. The weighted columns match the quantiles."""
        ranks = np.resize(self.ranks, (len(weights), self.ranks.shape[1]))
        order = ranks.argsort(axis=0, kind="stable")
        shares = (weights / weights.sum())[order]
        levels = np.take_along_axis(shares.cumsum(axis=0) - shares / 2, order.argsort(axis=0), 0)
        picked = (levels * len(self.quantiles)).astype(int).clip(max=len(self.quantiles) - 1)
        return np.take_along_axis(self.quantiles, picked[:, owners], axis=0)
