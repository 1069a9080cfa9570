"""Transformers for numerical columns. The estimators use them, and they also stand alone."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Literal, get_args

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from sktabembed._parameters import MAX_BINS, Auto, check_choice, check_integer, check_number, refuse

__all__ = ["FeatureScaler", "PiecewiseLinearEncoder", "SpearmanKMeans"]


class NumericalTransformer(TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        try:
            values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
        except (TypeError, ValueError):
            _refuse_other_kinds(X, type(self).__name__)
            raise
        if (infinite := np.flatnonzero(np.isinf(values).any(axis=0))).size:
            names = getattr(self, "feature_names_in_", range(values.shape[1]))
            raise ValueError(
                f"Column {names[infinite[0]]!r} contains infinity. Replace it with NaN to treat "
                "it as missing, or clip the column to a finite range."
            )
        return values


def _refuse_other_kinds(X: Any, owner: str) -> None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    for name, dtype in frame.schema.items() if isinstance(frame, nw.DataFrame) else ():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)):
            raise ValueError(
                f"{owner} takes numbers, and column {name!r} is of type {dtype}. Select the "
                "numerical columns, as with a ColumnTransformer."
            )


def present(column: np.ndarray) -> np.ndarray:
    """Return the values that are not missing, or a single 0 if all are missing."""
    values = column[~np.isnan(column)]
    return values if values.size else np.zeros(1)


Scaling = Literal["minmax", "quantile", "normal", "robust"]
METHODS = get_args(Scaling)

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
        - ``"quantile"``: ranks in [-1, 1]. Each distinct value takes a share of that range in
          proportion to the square root of its count, so many zeros do not crowd out the rest.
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

    def __init__(self, method: Scaling = "quantile") -> None:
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
        """Return one column's knots, or its centre and scale."""
        if self.method in ("quantile", "normal"):
            return (_damped_ranks if self.method == "quantile" else _middle_ranks)(values)
        low, high = values.min() / 2, values.max() / 2
        if self.method == "minmax":
            return low + high, (high - low) or 1.0
        lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
        return median, (upper - lower) or (high - low) or 1.0

    def _adopt(self, scales: list[Any]) -> "FeatureScaler":
        """Set the fitted attributes from what ``_measure`` gave for each column."""
        self.n_features_in_ = len(scales)
        if self.method in ("quantile", "normal"):
            self.knots_ = scales
        else:
            self.center_, self.scale_ = np.array(scales).T
        return self

    def _scales(self, columns: Iterable[int]) -> list[Any]:
        """Return what ``_measure`` gave for these columns."""
        ranked = self.method in ("quantile", "normal")
        return [self.knots_[j] if ranked else (self.center_[j], self.scale_[j]) for j in columns]

    def _only(self, columns: list[int]) -> "FeatureScaler":
        return FeatureScaler(self.method)._adopt(self._scales(columns))

    def _scale(self, values: Any) -> Any:
        """Transform an array that is already checked, which is far quicker for a single row."""
        if self.method == "quantile":
            return 2 * _interpolate(values, self.knots_) - 1
        if self.method == "normal":
            return ndtri(_interpolate(values, self.knots_).clip(RANK_MARGIN, 1 - RANK_MARGIN))
        with np.errstate(over="ignore"):
            z = (values - self.center_) / self.scale_
        if self.method == "minmax":
            return z
        z = np.clip(z, -1e100, 1e100)  # Its square must stay finite.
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
    shares = np.sqrt(counts)
    ranks = np.cumsum(shares) - shares / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    if distinct.size <= MAX_KNOTS:
        return np.array([distinct, ranks])
    # Keep both neighbours of each quantile, so that a frequent value is itself a knot.
    above = np.searchsorted(ranks, np.linspace(0, 1, MAX_KNOTS // 2))
    kept = np.union1d(above, np.maximum(above - 1, 0))
    return np.array([distinct[kept], ranks[kept]])


def _middle_ranks(values: np.ndarray) -> np.ndarray:
    levels = np.linspace(0, 1, max(min(values.size // 30, MAX_KNOTS), 10))
    quantiles = np.quantile(np.repeat(*_count_distinct(values)), levels)
    distinct, position = np.unique(quantiles, return_inverse=True)
    return np.array([distinct, np.bincount(position, levels) / np.bincount(position)])


class PiecewiseLinearEncoder(NumericalTransformer):
    """Describe each value by how far it has got through each bin of its column.

    A bin gives 0 below its lower edge, 1 above its upper edge, and rises linearly in between. The
    first bin goes on below 0 and the last above 1. A missing value is NaN in all its bins.

    Parameters
    ----------
    n_bins : int, default=48
        Maximum number of bins for a column. Repeated edges are merged, so it may get fewer.
    strategy : {"quantile", "target"}, default="quantile"
        Put the edges at quantiles, or at the splits of a tree fitted to the one column and ``y``.
    min_samples_leaf : int or "auto", default="auto"
        Fewest rows in a target-aware bin. ``"auto"`` is 64, or a tenth of the rows if that is less.
    min_impurity_decrease : float, default=1e-4
        Least gain for which the tree splits. A continuous target is standardised first.
    target_type : {"auto", "continuous", "classes"}, default="auto"
        Which tree to fit. ``"auto"`` takes labels as classes, and whole numbers as classes
        if they have at most 20 distinct values.

    Attributes
    ----------
    bin_edges_ : list of ndarray
        Each column's increasing edges, from its minimum to its maximum. A constant column has
        two equal edges, and is encoded as 0.
    n_bins_ : ndarray of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> encoder = PiecewiseLinearEncoder(n_bins=2).fit([[0], [2], [6]])
    >>> encoder.transform([[1], [8]]).tolist()
    [[0.5, 0.0], [1.0, 1.5]]
    """

    def __init__(
        self,
        n_bins: int = 48,
        strategy: Literal["quantile", "target"] = "quantile",
        *,
        min_samples_leaf: int | Auto = "auto",
        min_impurity_decrease: float = 1e-4,
        target_type: Literal["auto", "continuous", "classes"] = "auto",
    ) -> None:
        self.n_bins = n_bins
        self.strategy = strategy
        self.min_samples_leaf = min_samples_leaf
        self.min_impurity_decrease = min_impurity_decrease
        self.target_type = target_type

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.strategy == "target"
        return tags

    def fit(self, X: Any, y: Any = None) -> "PiecewiseLinearEncoder":
        """Find each column's edges; ``y`` is needed for ``strategy="target"`` only."""
        check_integer("n_bins", self.n_bins, limit=MAX_BINS)
        check_choice("strategy", self.strategy, ("quantile", "target"))
        check_integer("min_samples_leaf", self.min_samples_leaf, also=["auto"])
        check_number("min_impurity_decrease", self.min_impurity_decrease)
        check_choice("target_type", self.target_type, ("auto", "continuous", "classes"))
        if self.strategy == "target" and y is None:
            raise ValueError(
                "strategy='target' requires y to be passed, but the target y is None. Call "
                "fit(X, y), or use strategy='quantile'."
            )
        values = self._read(X, reset=True)
        if self.strategy == "target" and self.n_bins > 1:
            tree, target = self._tree_and_target(values, y)
            edges = [_tree_edges(tree, column, target) for column in values.T]
        else:
            levels = np.linspace(0, 1, self.n_bins + 1)
            edges = [np.unique(np.quantile(present(column), levels)) for column in values.T]
        self.bin_edges_ = [found if found.size > 1 else found.repeat(2) for found in edges]
        self.n_bins_ = np.array([found.size - 1 for found in self.bin_edges_])
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return an array of shape ``(n_rows, n_bins_.sum())``, column after column."""
        columns = self._read(X, reset=False).T
        return np.hstack(list(map(_encode, columns, self.bin_edges_)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the outputs ``<column>_bin<index>``."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        counts = zip(names, self.n_bins_, strict=True)
        return np.array([f"{name}_bin{t}" for name, n in counts for t in range(n)], dtype=object)

    def _tree_and_target(self, values: np.ndarray, y: Any) -> tuple[Any, np.ndarray]:
        target = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(values, target)
        classes = self.target_type == "classes"
        if self.target_type == "auto":
            continuous = type_of_target(target, "y", raise_unknown=True).startswith("continuous")
            many = target.dtype.kind in "iuf" and np.unique(target).size > 20
            classes = not (continuous or many)
        if not classes:
            target = target.astype(np.float64)
            spread = target.std(axis=0)
            target = (target - target.mean(axis=0)) / np.where(spread > 0, spread, 1)
        leaf = self.min_samples_leaf
        tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(
            max_leaf_nodes=self.n_bins,
            min_samples_leaf=max(1, min(64, len(values) // 10)) if leaf == "auto" else leaf,
            min_impurity_decrease=self.min_impurity_decrease,
            random_state=0,
        )
        return tree, target


def _tree_edges(tree: Any, column: np.ndarray, target: np.ndarray) -> np.ndarray:
    known = ~np.isnan(column)
    distinct, ranks = np.unique(present(column), return_inverse=True)
    if distinct.size == 1:
        return distinct
    # Trees compare in float32, which merges close values, so this one sees their ranks instead.
    nodes = tree.fit(ranks[:, None], target[known]).tree_
    below = nodes.threshold[nodes.children_left >= 0].astype(int)
    return np.unique([distinct[0], *(distinct[below] / 2 + distinct[below + 1] / 2), distinct[-1]])


def _encode(column: np.ndarray, edges: np.ndarray) -> np.ndarray:
    widths = np.diff(edges)
    progress = (column[:, None] - edges[:-1]) / np.where(widths > 0, widths, np.inf)
    progress[:, 1:] = np.maximum(progress[:, 1:], 0)
    progress[:, :-1] = np.minimum(progress[:, :-1], 1)
    return progress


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
        ranks = pd.DataFrame(values).rank()
        self.correlation_ = cosine_similarity((ranks - ranks.mean()).fillna(0).to_numpy().T)
        np.fill_diagonal(self.correlation_, 1)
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
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # Only to check them.
        return np.array([f"spearmankmeans{g}" for g in range(self.n_groups_)], dtype=object)


def check_n_groups(n_groups: Any) -> None:
    is_count = isinstance(n_groups, Integral) and int(n_groups) >= 1
    is_share = isinstance(n_groups, Real) and 0 < float(n_groups) <= 1
    if isinstance(n_groups, bool) or not (is_count or is_share):
        refuse("n_groups", n_groups, "a positive integer or a share in (0, 1]")


def count_groups(n_groups: float, n_features: int) -> int:
    wanted = n_groups if isinstance(n_groups, Integral) else n_groups * n_features
    return max(1, min(int(wanted), n_features))
