"""Scale each numerical column to a range that an embedding can cover."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_array, check_is_fitted

from sktabembed._parameters import check_choice
from sktabembed.preprocessing._base import NumericalTransformer, present

METHODS = ("minmax", "quantile", "normal", "robust")
MAX_KNOTS = 1000
CLIP = 3.0
# Ranks stay this far from 0 and 1, whose normal quantiles are infinite.
RANK_MARGIN = 1e-7
# Values count as roundings of one value if their relative difference is below ROUNDING, there are
# at most MAX_ROUNDINGS of them, and they are ISOLATION times closer together than to other values.
ROUNDING, MAX_ROUNDINGS, ISOLATION = 1e-6, 32, 1000


class FeatureScaler(OneToOneFeatureMixin, NumericalTransformer):
    """Scale each column alone. Missing values stay missing, and a constant column becomes 0.

    Parameters
    ----------
    method : {"quantile", "minmax", "normal", "robust"}, default="quantile"
        - ``"quantile"``: ranks in [-1, 1]. A distinct value gets room in proportion to the
          square root of its count, so a column of mostly zeros keeps room for its other values.
        - ``"minmax"``: the training range becomes [-1, 1], with no clipping.
        - ``"normal"``: ranks mapped to a standard normal; tied values take their middle rank.
        - ``"robust"``: ``z = (x - median) / IQR``, squeezed into (-3, 3) as
          ``z / sqrt(1 + (z / 3) ** 2)``. Half the range stands in for an IQR of zero.

        Values that differ only by rounding, as ``0.1 + 0.2`` and ``0.3`` do, share a rank.

    Attributes
    ----------
    center_, scale_ : ndarray of shape (n_features,)
        What ``"minmax"`` and ``"robust"`` subtract and divide by.
    knots_ : list of ndarray of shape (2, n_knots)
        For ``"quantile"`` and ``"normal"``, each column's values and their ranks in [0, 1].
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> FeatureScaler("minmax").fit_transform([[2], [4], [10]]).ravel().tolist()
    [-1.0, -0.5, 1.0]
    """

    def __init__(self, method: str = "quantile") -> None:
        self.method = method

    def fit(self, X: Any, y: Any = None) -> "FeatureScaler":
        """Learn each column's scale from its present values; ``y`` is ignored."""
        check_choice("method", self.method, METHODS)
        columns = map(present, self._read(X, reset=True).T)
        return self._adopt([self._measure(values) for values in columns])

    def transform(self, X: Any) -> np.ndarray:
        """Return the scaled columns, in float64."""
        return self._scale(self._read(X, reset=False))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Undo the scaling. The rank methods return values within the training range only."""
        check_is_fitted(self)
        scaled = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan")
        if scaled.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {scaled.shape[1]} features, but FeatureScaler is expecting "
                f"{self.n_features_in_} features as input."
            )
        if self.method in ("quantile", "normal"):
            ranks = (scaled + 1) / 2 if self.method == "quantile" else ndtr(scaled)
            return _interpolate(ranks, [knots[::-1] for knots in self.knots_])
        if self.method == "robust":
            scaled = scaled / np.sqrt(np.maximum(1 - (scaled / CLIP) ** 2, 1e-16))
        return scaled * self.scale_ + self.center_

    def _measure(self, values: np.ndarray) -> Any:
        """Return the scale of one column."""
        if self.method in ("quantile", "normal"):
            return (_damped_ranks if self.method == "quantile" else _middle_ranks)(values)
        return (_midrange if self.method == "minmax" else _median_and_spread)(values)

    def _adopt(self, scales: list[Any]) -> "FeatureScaler":
        self.n_features_in_ = len(scales)
        if self.method in ("quantile", "normal"):
            self.knots_ = scales
        else:
            self.center_, self.scale_ = np.array(scales).T
        return self

    def _only(self, columns: list[int]) -> "FeatureScaler":
        """Return the scaler of some of the columns."""
        ranked = self.method in ("quantile", "normal")
        scales = [self.knots_[j] if ranked else (self.center_[j], self.scale_[j]) for j in columns]
        return FeatureScaler(self.method)._adopt(scales)

    def _scale(self, values: np.ndarray) -> np.ndarray:
        """Transform an array that is already checked, which is far quicker for a single row."""
        if self.method == "quantile":
            return 2 * _interpolate(values, self.knots_) - 1
        if self.method == "normal":
            return ndtri(_interpolate(values, self.knots_).clip(RANK_MARGIN, 1 - RANK_MARGIN))
        with np.errstate(over="ignore"):
            z = (values - self.center_) / self.scale_
        if self.method == "minmax":
            return z
        z = z.clip(-1e100, 1e100)  # Its square must stay finite.
        return z / np.sqrt(1 + (z / CLIP) ** 2)


def _interpolate(values: np.ndarray, knots: list[np.ndarray]) -> np.ndarray:
    result = np.empty(values.shape, order="F")
    for j, (source, image) in enumerate(knots):
        result[:, j] = np.interp(values[:, j], source, image)
    result[np.isnan(values)] = np.nan  # np.interp loses NaN when there is a single knot.
    return result


def _count_distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values and their counts, merging those equal up to rounding.

    Otherwise their ranks would be far apart, and a cast to float32 would change a prediction.
    """
    distinct, counts = np.unique(values, return_counts=True)
    halves = distinct / 2  # Their differences cannot overflow.
    gaps, sizes = np.diff(halves), np.abs(halves)
    is_apart = gaps > ROUNDING * np.maximum(sizes[1:], np.median(sizes))
    if is_apart.all() or not is_apart.any() or not (distinct % 1).any():
        return distinct, counts
    starts = np.r_[True, is_apart]
    first, last = np.flatnonzero(starts), np.flatnonzero(np.r_[is_apart, True])
    around = np.r_[np.inf, gaps[is_apart], np.inf]
    is_isolated = halves[last] - halves[first] < np.minimum(around[:-1], around[1:]) / ISOLATION
    is_one_value = is_isolated & (last - first < MAX_ROUNDINGS)
    kept = np.flatnonzero(starts | ~np.repeat(is_one_value, last - first + 1))
    return distinct[kept], np.add.reduceat(counts, kept)


def _damped_ranks(values: np.ndarray) -> np.ndarray:
    distinct, counts = _count_distinct(values)
    if distinct.size == 1:
        return np.array([distinct, [0.5]])
    room = np.sqrt(counts)
    ranks = np.cumsum(room) - room / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    if distinct.size <= MAX_KNOTS:
        return np.array([distinct, ranks])
    # Keep both neighbours of each quantile, so that a frequent value keeps its own knots.
    above = np.searchsorted(ranks, np.linspace(0, 1, MAX_KNOTS // 2))
    kept = np.union1d(above, np.maximum(above - 1, 0))
    return np.array([distinct[kept], ranks[kept]])


def _middle_ranks(values: np.ndarray) -> np.ndarray:
    levels = np.linspace(0, 1, max(min(values.size // 30, MAX_KNOTS), 10))
    quantiles = np.quantile(np.repeat(*_count_distinct(values)), levels)
    distinct, position = np.unique(quantiles, return_inverse=True)
    return np.array([distinct, np.bincount(position, levels) / np.bincount(position)])


def _midrange(values: np.ndarray) -> tuple[float, float]:
    low, high = values.min() / 2, values.max() / 2
    return low + high, (high - low) or 1.0


def _median_and_spread(values: np.ndarray) -> tuple[float, float]:
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    return median, (upper - lower) or _midrange(values)[1]
