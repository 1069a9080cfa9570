"""Made-up rows that are distributed like the training rows, for explanations to start from.

What is kept is each column's quantiles, and ranks that are correlated as the columns are (a
Gaussian copula). Each made-up rank mixes all the sampled rows, so no training row is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

N_QUANTILES, N_MADE_UP = 512, 512
# The correlations are measured on this many rows at most.
MAX_CORRELATED = 1024


@dataclass
class Background:
    """It describes a matrix of *cells*, each of whose columns belongs to one of the user's."""

    quantiles: np.ndarray
    """The cells at evenly spaced ranks. Those of one of the user's columns stay together."""
    ranks: np.ndarray
    """Each made-up row's rank in each of the user's columns that has cells."""

    @classmethod
    def fit(cls, cells: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> "Background":
        """Describe shuffled rows. ``owners`` numbers the user's columns from 0, for each cell."""
        n_rows, count = len(cells), min(N_QUANTILES, len(cells))
        keys = cells[:, np.unique(owners, return_index=True)[1]]
        # Ties are broken at random. By position, they would correlate all columns that have them.
        order = np.lexsort((rng.random(keys.shape), keys), axis=0)
        picked = order[(2 * np.arange(count) + 1) * n_rows // (2 * count)]
        scores = ndtri((order.argsort(axis=0)[:MAX_CORRELATED] + 0.5) / n_rows)
        mixed = rng.standard_normal((N_MADE_UP, len(scores))) @ scores
        ranks = mixed.argsort(axis=0).argsort(axis=0).astype(np.int16)
        return cls(np.take_along_axis(cells, picked[:, owners], axis=0), ranks)

    def draw(self, weights: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Return a row of cells for each weight. So weighted, each column has its distribution."""
        ranks = np.resize(self.ranks, (len(weights), self.ranks.shape[1]))
        order = ranks.argsort(axis=0, kind="stable")
        shares = (weights / weights.sum())[order]
        levels = np.take_along_axis(shares.cumsum(axis=0) - shares / 2, order.argsort(axis=0), 0)
        picked = (levels * len(self.quantiles)).astype(int).clip(max=len(self.quantiles) - 1)
        return np.take_along_axis(self.quantiles, picked[:, owners], axis=0)
