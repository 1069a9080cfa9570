"""Bins of numerical columns, and the piecewise-linear encoding on them."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, check_consistent_length

from sktabembed._parameters import MAX_BINS, check_choice, check_integer, check_number, check_size
from sktabembed.preprocessing._base import NumericalTransformer, present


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
        strategy: str = "quantile",
        *,
        min_samples_leaf: int | str = "auto",
        min_impurity_decrease: float = 1e-4,
        target_type: str = "auto",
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
        self._check_parameters()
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
        counts = zip(self._input_names(input_features), self.n_bins_, strict=True)
        return np.array([f"{name}_bin{t}" for name, n in counts for t in range(n)], dtype=object)

    def _check_parameters(self) -> None:
        check_size("n_bins", self.n_bins, MAX_BINS)
        check_choice("strategy", self.strategy, ("quantile", "target"))
        check_integer("min_samples_leaf", self.min_samples_leaf, also=["auto"])
        check_number("min_impurity_decrease", self.min_impurity_decrease)
        check_choice("target_type", self.target_type, ("auto", "continuous", "classes"))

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
