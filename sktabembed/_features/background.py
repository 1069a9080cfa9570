"""Synthetic background rows, distributed like the training rows, as a baseline for explanations.

Only each column's quantiles and a table of correlated ranks are stored (a Gaussian copula). Each
background rank mixes all the sampled rows, so no training row is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from sktabembed._features.steps import MIN_STORED_ROWS

N_QUANTILES, N_BACKGROUND_ROWS = 512, 512
# The correlations are measured on this many rows at most.
MAX_CORRELATED = 1024


@dataclass
class Background:
    """The distribution of a ``ColumnwiseEncoder``'s values, each of which is from one column."""

    quantiles: np.ndarray
    """The values at evenly spaced ranks. Values from one input column come from the same rows."""
    ranks: np.ndarray
    """Each background row's rank in each input column that has values."""

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        owners: np.ndarray,
        is_code: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> "Background":
        """Fit on shuffled rows. ``owners`` gives each value's input column, numbered from 0."""
        n_rows, shares = len(values), weights / weights.sum()
        keys = values[:, np.unique(owners, return_index=True)[1]]
        # Break ties at random. Breaking them by position would correlate all columns with ties.
        order = np.lexsort((rng.random(keys.shape), keys), axis=0)
        levels = shares[order].cumsum(axis=0) - shares[order] / 2
        # A quantile is the mean of a set of neighbouring rows, so that it is no one row's value.
        n_sets, count = max(1, n_rows // MIN_STORED_ROWS), min(N_QUANTILES, n_rows)
        wanted = (np.arange(count) + 0.5) / count
        places = np.array([c.searchsorted(wanted) for c in levels.T], int).reshape(-1, count).T
        firsts = (places // MIN_STORED_ROWS).clip(max=n_sets - 1) * MIN_STORED_ROWS
        rows = [np.take_along_axis(order, (firsts + i) % n_rows, 0) for i in range(MIN_STORED_ROWS)]
        sets = np.stack([np.take_along_axis(values, row[:, owners], 0) for row in rows])
        is_exact = is_code | (sets == sets[0]).all(axis=0)
        quantiles = np.where(
            is_exact, np.choose(places[:, owners] % len(sets), sets), (sets / len(sets)).sum(axis=0)
        )
        by_row = np.take_along_axis(levels, order.argsort(axis=0), 0)[:MAX_CORRELATED]
        scores = ndtri(by_row.clip(1e-9, 1 - 1e-9))
        scores *= np.sqrt(shares[:MAX_CORRELATED, None])
        mixed = rng.standard_normal((N_BACKGROUND_ROWS, len(scores))) @ scores
        ranks = mixed.argsort(axis=0).argsort(axis=0).astype(np.int16)
        return cls(quantiles, ranks)

    def draw(self, weights: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Return a background row for each weight. The weighted columns match the quantiles."""
        ranks = np.resize(self.ranks, (len(weights), self.ranks.shape[1]))
        order = ranks.argsort(axis=0, kind="stable")
        shares = (weights / weights.sum())[order]
        levels = np.take_along_axis(shares.cumsum(axis=0) - shares / 2, order.argsort(axis=0), 0)
        picked = (levels * len(self.quantiles)).astype(int).clip(max=len(self.quantiles) - 1)
        return np.take_along_axis(self.quantiles, picked[:, owners], axis=0)
