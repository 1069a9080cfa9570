"""Read a user's targets, weights and groups as checked arrays, and score predictions of them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score

from sktabembed._warnings import warn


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
    check_complete(~np.isfinite(values), argument, "missing or infinite")
    return values


def read_labels(y: Any, n_rows: int, argument: str) -> np.ndarray:
    """Return class labels of shape (n_rows,), or a 0/1 matrix."""
    labels = _read_target(y, n_rows, argument)
    if labels.ndim == 1 and getattr(y, "shape", ())[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Use np.ravel(y)."
        warn(message, DataConversionWarning)
    if labels.dtype == object:
        kind = pd.api.types.infer_dtype(labels.ravel())
        is_mixed = kind in ("mixed", "mixed-integer")
        if is_mixed and not all(isinstance(label, Real | np.bool_) for label in labels.flat):
            types = sorted({type(label).__name__ for label in labels.ravel()})
            others = " and ".join(name for name in types if name != "str")
            found = f"mixes text with {others}" if "str" in types else f"holds {others}"
            raise ValueError(
                f"Unknown label type: {argument} {found}. Make all labels "
                f"numbers, or all text, as with [str(label) for label in {argument}]."
            )
        if is_mixed or kind in ("boolean", "integer", "floating", "mixed-integer-float"):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        check_complete(np.isinf(labels), argument, "infinite")
        if (fractions := labels[labels != labels.round()]).size:
            raise ValueError(
                f"Unknown label type: {argument} is continuous (it has the value {fractions[0]}). "
                "Use a regressor, or turn the values into labels."
            )
    if labels.ndim == 2 and not np.isin(labels, (0, 1)).all():
        raise ValueError(
            f"{argument} has {labels.shape[1]} columns, so it must be a multilabel matrix of 0 and "
            "1. For several multiclass targets, use MultiOutputClassifier."
        )
    return labels


def is_plain(labels: np.ndarray) -> bool:
    """Whether the labels are numbers or text, the only kinds that scikit-learn's metrics take."""
    return labels.dtype.kind in "biufU" or isinstance(labels.flat[0], str)


def effective_rows(weights: np.ndarray) -> float:
    """Return how many rows of equal weight would give a mean as precise as these weights do."""
    total = np.sum(weights, dtype=np.float64)
    return float(total**2 / np.square(weights, dtype=np.float64).sum())


def read_weights(weights: Any, n_rows: int, argument: str) -> np.ndarray:
    if weights is None:
        return np.broadcast_to(1.0, n_rows)
    hint = " Pass a holdout by keyword: fit(X, y, X_val=..., y_val=...)."
    values = read_row_numbers(weights, n_rows, argument, matrix_hint=hint)
    check_complete(~(np.isfinite(values) & (values >= 0)), argument, "negative or not finite")
    return values


def read_row_numbers(numbers: Any, n_rows: int, argument: str, matrix_hint: str = "") -> np.ndarray:
    """Return one float for each row. A single number stands for all."""
    _refuse_name(numbers, argument)
    try:
        values = np.array(to_numpy(numbers), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold one number a row ({error}).") from error
    values = np.full(n_rows, values) if values.ndim == 0 else values
    if values.shape != (n_rows,):
        hint = matrix_hint * (values.ndim > 1)
        raise ValueError(f"{argument} must have shape ({n_rows},); got {values.shape}.{hint}")
    return values


def read_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Return the group labels as integers, in their sorted order."""
    labels = _read_target(groups, n_rows, "groups")
    if labels.ndim > 1:
        raise ValueError(f"groups must have one label a row; got shape {labels.shape}.")
    return pd.factorize(labels, sort=True)[0]


def check_target_count(y: np.ndarray, expected: int) -> None:
    if (count := y.size // len(y)) != expected:
        raise ValueError(
            f"y has {count} column(s), and had {expected} before. Pass the same targets each time."
        )


def _refuse_name(values: Any, argument: str) -> None:
    if isinstance(values, str):
        raise ValueError(
            f"{argument}={values!r} is a name, and for a table in memory it must be the values. "
            "Pass that column itself, and drop it from the table."
        )


def _read_target(y: Any, n_rows: int, argument: str) -> np.ndarray:
    _refuse_name(y, argument)
    target = to_numpy(y)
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
    check_complete(pd.isna(target), argument, "missing (NaN)")
    return target[:, 0] if target.shape[1:] == (1,) else target


def to_numpy(values: Any) -> np.ndarray:
    """Convert any container to an array that pandas can hash, keeping missing values."""
    array = _as_array(values)
    if array.dtype.kind in "ST":
        return array.astype(object)
    dtype = {"e": np.float32, "g": np.float64}.get(array.dtype.char)
    return array.astype(dtype or array.dtype.newbyteorder("="), copy=False)


def _as_array(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(object), np.nan)
    if sparse.issparse(values):
        return values.toarray()
    if isinstance(values, list | tuple) and not all(isinstance(v, str) for v in values):
        array = np.asarray(values)  # It would turn a NaN among strings into the label "nan".
        return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
    if nw.dependencies.is_pyarrow_table(values):
        return np.column_stack(list(map(_as_array, values.columns)))
    if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(values, pyarrow.Array):
        values = pyarrow.chunked_array([values])
    if nw.dependencies.is_pyarrow_chunked_array(values) and hasattr(values.type, "index_type"):
        values = values.cast(values.type.value_type)  # Or a missing value would get a label.
    if not isinstance(values, pd.Series | pd.DataFrame):
        values = nw.from_native(values, pass_through=True, allow_series=True)
    return np.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)


def check_complete(faulty: np.ndarray, argument: str, fault: str) -> None:
    if (rows := np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))).size:
        raise ValueError(
            f"{argument} is {fault} in {rows.size} of {len(faulty)} rows, first at position "
            f"{rows[0]}. Correct those rows, or drop them."
        )


def regression_score(
    y: Any, predicted: np.ndarray, weights: Any, quantiles: Sequence[float]
) -> float:
    """Return R² or, for several quantiles, their mean share of pinball loss explained."""
    y = read_values(y, len(predicted), "y")
    weights = read_weights(weights, len(y), "sample_weight")
    if len(quantiles) < 2:
        return float(r2_score(y, predicted, sample_weight=weights))
    levels = zip(quantiles, np.moveaxis(predicted, -1, 0), strict=True)
    shares = [d2_pinball_score(y, p, sample_weight=weights, alpha=q) for q, p in levels]
    return float(np.mean(shares))


def accuracy(y: Any, predicted: np.ndarray, weights: Any) -> float:
    """Return the share of rows that are right, for labels of any type."""
    labels = read_labels(y, len(predicted), "y")
    weights = read_weights(weights, len(labels), "sample_weight")
    if labels.ndim > 1 or predicted.ndim > 1 or (is_plain(labels) and is_plain(predicted)):
        return float(accuracy_score(labels, predicted, sample_weight=weights))
    codes, classes = pd.Index(predicted).factorize()
    found = classes.get_indexer(labels)
    if (found < 0).all() and not isinstance(labels[0], type(predicted[0])):
        raise ValueError(
            f"y has labels such as {labels[0]!r}, and the model's are such as {predicted[0]!r}. "
            "Give them the type that they had in fit."
        )
    return float(np.average(found == codes, weights=weights))
