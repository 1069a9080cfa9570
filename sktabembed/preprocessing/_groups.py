"""Group numerical columns that have similar correlations."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from sktabembed._parameters import refuse
from sktabembed.preprocessing._base import NumericalTransformer, present


class SpearmanKMeans(NumericalTransformer):
    """Group columns by k-means on the rows of their Spearman correlation matrix.

    Pass it as an embedding's ``sharing``, or use it alone to average each group into one column.

    Parameters
    ----------
    n_groups : int or float, default=0.5
        Number of groups or, as a float in (0, 1], their share of the number of columns. There are
        never more groups than distinct rows in the matrix.
    random_state : int, RandomState or None, default=None
        Seed of k-means. As ``sharing``, ``None`` takes a seed from the estimator.

    Attributes
    ----------
    labels_ : ndarray of shape (n_features,)
        Each column's group. Groups are numbered in the order of their first members.
    n_groups_ : int
    correlation_ : ndarray of shape (n_features, n_features)
        A missing value takes its column's middle rank. A constant column is uncorrelated.
    mean_, scale_ : ndarray of shape (n_features,)
        What ``transform`` standardises with.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> SpearmanKMeans(2).fit([[1, 9, 1], [2, 7, 4], [3, 4, 9]]).labels_.tolist()
    [0, 1, 0]
    """

    def __init__(self, n_groups: float = 0.5, *, random_state: Any = None) -> None:
        self.n_groups = n_groups
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> "SpearmanKMeans":
        """Group the columns; ``y`` is ignored."""
        check_n_groups(self.n_groups)
        values = self._read(X, reset=True)
        self.correlation_ = _spearman(values)
        n_distinct = len(np.unique(self.correlation_.round(9), axis=0))
        n_groups = min(count_groups(self.n_groups, values.shape[1]), n_distinct)
        seed = np.random.RandomState() if self.random_state is None else self.random_state
        clusters = KMeans(n_groups, n_init=10, random_state=seed).fit_predict(self.correlation_)
        self.labels_ = pd.factorize(clusters)[0]
        self.n_groups_ = int(self.labels_.max()) + 1
        self.mean_ = np.array([present(column).mean() for column in values.T])
        self.scale_ = np.array([present(column).std() or 1.0 for column in values.T])
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Average each group's present, standardised values; NaN where all are missing."""
        standardised = (self._read(X, reset=False) - self.mean_) / self.scale_
        membership = np.eye(self.n_groups_)[self.labels_]
        counts = ~np.isnan(standardised) @ membership
        return np.nan_to_num(standardised) @ membership / np.where(counts > 0, counts, np.nan)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the outputs ``spearmankmeans<group>``."""
        self._input_names(input_features)
        return np.array([f"spearmankmeans{g}" for g in range(self.n_groups_)], dtype=object)


def check_n_groups(n_groups: Any) -> None:
    is_count = isinstance(n_groups, Integral) and int(n_groups) >= 1
    is_share = isinstance(n_groups, Real) and 0 < float(n_groups) <= 1
    if isinstance(n_groups, bool) or not (is_count or is_share):
        refuse("n_groups", n_groups, "a positive integer or a share in (0, 1]")


def count_groups(n_groups: float, n_features: int) -> int:
    wanted = n_groups if isinstance(n_groups, Integral) else n_groups * n_features
    return max(1, min(int(wanted), n_features))


def _spearman(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(norms > 0, norms, 1)
    correlation = unit.T @ unit
    np.fill_diagonal(correlation, 1)
    return correlation
