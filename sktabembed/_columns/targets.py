"""Check a user's targets and weights, and code them for training."""

from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from sktabembed._warnings import warn

MAX_CLASSES = 10_000
# Level statistics describe this many classes or targets at most: the most frequent, or the first.
MAX_SIGNALS = 8
MIN_PROBABILITY = 1e-7
# A robust scale is at most this many times the distance from the median that 90% of the rows keep.
MAX_SPREAD = 4
# Up to here sinh is finite.
MAX_SQUEEZED = 700.0


@dataclass
class ValueCoding:
    """Regression targets, each standardised alone so that none drowns another."""

    center: np.ndarray
    scale: np.ndarray
    link: str
    """``"identity"``, ``"log"``, or ``"sorted"`` for several quantiles of each target."""
    n_quantiles: int = 1
    squeezed: list[int] = field(default_factory=list)
    """The targets whose scaled values go through asinh, which keeps their quantiles in place."""

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray, link: str, n_quantiles: int) -> "ValueCoding":
        y = y.reshape(len(y), -1)
        size = np.abs(y).max(axis=0)
        size[size == 0] = 1
        y = y / size  # Its square must neither overflow nor vanish.
        mean = np.average(y, axis=0, weights=weights)
        if link == "log":
            return cls(np.zeros_like(mean), mean * size, link)
        spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
        return cls(mean * size, spread * size, link, n_quantiles)

    def robust(self, y: np.ndarray) -> "ValueCoding":
        """Narrow a scale that a few outliers have set: the other rows would all look alike."""
        center, scale, squeezed = self.center.copy(), self.scale.copy(), []
        for j, values in enumerate(y.reshape(len(y), -1).T):
            median = np.median(values)
            distances = np.abs(values[values != median] - median)
            if distances.size and (bound := MAX_SPREAD * np.quantile(distances, 0.9)) < scale[j]:
                center[j], scale[j] = median, bound
                squeezed.append(j)
        return replace(self, center=center, scale=scale, squeezed=squeezed)

    @property
    def n_outputs(self) -> int:
        return self.center.size * self.n_quantiles

    def encode(self, y: np.ndarray) -> np.ndarray:
        # A constant target has the scale 0, which makes `decode` return it exactly.
        scale = np.where(self.scale > 0, self.scale, 1)
        coded = (y.reshape(len(y), -1) - self.center) / scale
        coded[:, self.squeezed] = np.arcsinh(coded[:, self.squeezed])
        return coded.astype(np.float32)

    def decode(self, pooled: np.ndarray) -> np.ndarray:
        """Return shape (n_rows, n_targets, n_quantiles), less the axes of length 1."""
        values = pooled.astype(np.float64).reshape(len(pooled), -1, self.n_quantiles)
        squeezed = values[:, self.squeezed].clip(-MAX_SQUEEZED, MAX_SQUEEZED)
        values[:, self.squeezed] = np.sinh(squeezed)
        values = values * self.scale[:, None] + self.center[:, None]
        return values.reshape(len(values), *(size for size in values.shape[1:] if size > 1))

    def signal(self, encoded: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return encoded[:, :MAX_SIGNALS]


@dataclass
class ClassCoding:
    """Class labels as indices, or the 0/1 matrix of a multilabel target."""

    classes: np.ndarray
    multilabel: bool = False

    n_quantiles = 1

    @classmethod
    def fit(cls, y: np.ndarray, declared: np.ndarray | None = None) -> "ClassCoding":
        """Find the classes of ``y``, unless it is part of a target whose are ``declared``."""
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), multilabel=True)
        classes = np.unique(y if declared is None else declared)
        if classes.size == 1:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs rows of two."
            )
        cls.check_count(classes.size, len(y) if declared is None else None)
        return cls(classes)

    @staticmethod
    def check_count(n_classes: int, n_rows: int | None = None) -> None:
        if n_classes > MAX_CLASSES or (n_rows and n_classes > max(100, n_rows // 2)):
            raise ValueError(
                f"y has {n_classes:,} classes (the limit is {MAX_CLASSES:,} classes, of two rows "
                "on average). If it is a continuous target, use a regressor."
            )

    @property
    def public_classes(self) -> np.ndarray:
        return label_classes(self.classes.size) if self.multilabel else self.classes

    @property
    def link(self) -> str:
        return "sigmoid" if self.multilabel or self.classes.size == 2 else "softmax"

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes.size == 2 and not self.multilabel else self.classes.size

    def encode(self, y: np.ndarray) -> np.ndarray:
        if self.multilabel:
            return y.astype(np.float32)
        codes = pd.Index(self.classes).get_indexer(y)
        if (codes < 0).any():
            raise ValueError(
                f"y_val has the label {y[codes < 0].tolist()[0]!r}, which y lacks. Drop those "
                "rows, or move some of them to the training rows."
            )
        return codes[:, None].astype(np.float32 if self.link == "sigmoid" else np.int64)

    def decode(self, pooled: np.ndarray) -> np.ndarray:
        """Return probabilities, a column for each class."""
        probabilities = pooled.astype(np.float64)
        if self.link == "sigmoid":  # float32 rounds a confident answer up to certainty.
            probabilities = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        if self.multilabel:
            return probabilities
        if self.link == "sigmoid":
            return np.hstack([1 - probabilities, probabilities])
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        if self.multilabel:
            return (probabilities > 0.5).astype(np.int64)
        return self.classes[probabilities.argmax(axis=1)]

    def signal(self, encoded: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return indicators of the classes that are most frequent in ``reference``."""
        if self.link == "sigmoid":
            return encoded[:, :MAX_SIGNALS]
        frequent = np.argsort(-np.bincount(reference[:, 0]), kind="stable")[:MAX_SIGNALS]
        return (encoded == frequent).astype(np.float32)


Coding = ValueCoding | ClassCoding


def label_classes(n_labels: int) -> np.ndarray:
    """A multilabel ``classes_``. From ``[0, 1]``, scorers would take two labels for two classes."""
    return np.tile([0, 1], (n_labels, 1))


def read_values(y: Any, n_rows: int, argument: str) -> np.ndarray:
    """Return a regression target as float64, of shape (n_rows,) or (n_rows, n_targets)."""
    target = _read_target(y, n_rows, argument)
    try:
        if target.dtype.kind in "mM":
            raise TypeError(f"its dtype is {target.dtype}")
        values = target.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{argument} must hold real numbers for a regressor ({error}). Convert it, or use a "
            "classifier if it holds class labels."
        ) from error
    _check_complete(~np.isfinite(values), argument, "missing or infinite")
    return values


def read_labels(y: Any, n_rows: int, argument: str) -> np.ndarray:
    """Return class labels of shape (n_rows,), or a 0/1 matrix."""
    labels = _read_target(y, n_rows, argument)
    if labels.ndim == 1 and getattr(y, "shape", ())[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warn(message, DataConversionWarning)
    if labels.dtype == object:
        kind = pd.api.types.infer_dtype(labels.ravel())
        if kind in ("mixed", "mixed-integer"):
            raise ValueError(
                f"Unknown label type: {argument} mixes text with other values. Give all labels "
                f"one type, as with {argument}.astype(str)."
            )
        if kind in ("boolean", "integer", "floating", "mixed-integer-float"):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        _check_complete(np.isinf(labels), argument, "infinite")
        if (fractions := labels[labels != labels.round()]).size:
            raise ValueError(
                f"Unknown label type: {argument} is continuous (it has the value {fractions[0]}). "
                "Use a regressor, or turn the values into labels."
            )
    if labels.ndim == 2 and not np.isin(labels, (0, 1)).all():
        raise ValueError(
            f"{argument} has {labels.shape[1]} columns, so it must be a multilabel matrix of 0 and "
            "1. For several targets with classes of their own, use MultiOutputClassifier."
        )
    return labels


def read_weights(weights: Any, n_rows: int, argument: str) -> tuple[np.ndarray, float]:
    """Return them as shares of the largest, since their sum must stay finite, and that one."""
    values = read_raw_weights(weights, n_rows, argument)
    if not values.any():
        raise ValueError(f"Every weight in {argument} is zero. Give some row a positive one.")
    return values if weights is None else values / values.max(), float(values.max())


def read_raw_weights(weights: Any, n_rows: int, argument: str) -> np.ndarray:
    if weights is None:
        return np.broadcast_to(1.0, n_rows)
    try:
        values = np.array(_to_numpy(weights), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold one number a row ({error}).") from error
    values = np.full(n_rows, values) if values.ndim == 0 else values
    if values.shape != (n_rows,):
        hint = " A holdout goes by keyword: fit(X, y, X_val=..., y_val=...)." * (values.ndim > 1)
        raise ValueError(f"{argument} must have shape ({n_rows},); got {values.shape}.{hint}")
    _check_complete(~(np.isfinite(values) & (values >= 0)), argument, "negative or not finite")
    return values


def read_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Return the group labels as integers, in their sorted order."""
    labels = _read_target(groups, n_rows, "groups")
    if labels.ndim > 1:
        raise ValueError(f"groups must have one label a row; got shape {labels.shape}.")
    return pd.factorize(labels, sort=True)[0]


def _read_target(y: Any, n_rows: int, argument: str) -> np.ndarray:
    if isinstance(y, str):
        raise ValueError(
            f"{argument}={y!r} is a name, and for a table in memory it must be the values. Pass "
            "that column itself, and drop it from the table."
        )
    target = _to_numpy(y)
    if target.ndim not in (1, 2) or target.size == 0:
        raise ValueError(
            f"{argument} must be a column or a matrix of values; got {type(y).__name__} of shape "
            f"{target.shape}."
        )
    if target.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass the real part of {argument}.")
    if len(target) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {argument} has "
            f"{len(target)} rows, and its table has {n_rows}. Filter both alike."
        )
    _check_complete(pd.isna(target), argument, "missing (NaN)")
    return target[:, 0] if target.shape[1:] == (1,) else target


def _to_numpy(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(object), np.nan)
    if sparse.issparse(values):
        return values.toarray()
    if isinstance(values, list | tuple) and not all(isinstance(v, str) for v in values):
        array = np.asarray(values)  # It would turn a NaN among strings into the label "nan".
        return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
    if not isinstance(values, pd.Series | pd.DataFrame):
        values = nw.from_native(values, pass_through=True, allow_series=True)
    return np.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)


def _check_complete(faulty: np.ndarray, argument: str, fault: str) -> None:
    if (rows := np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))).size:
        raise ValueError(
            f"{argument} is {fault} in {rows.size} of {len(faulty)} rows, first at position "
            f"{rows[0]}. Correct those rows, or drop them."
        )
