"""Check that the validation data matches the training data, and does not leak into it."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from sktabembed._columns.names import check_same_columns
from sktabembed._columns.table import Table
from sktabembed._data.data import Data, check_target_names
from sktabembed._targets.task import Task
from sktabembed._targets.transforms import class_indices
from sktabembed._warnings import warn

HOLDOUT_CALL = "fit(X, y, X_val=X_val, y_val=y_val)"
PIPELINE_HINT = (
    "At the end of a Pipeline, it has to go through the earlier steps too: enable metadata routing "
    "and use Pipeline(..., transform_input=['X_val'])."
)


def check_holdout(holdout: Data, training: Data, task: Task) -> None:
    names = training.table.names
    try:
        check_same_columns(holdout.table, names, labelled=training.table.is_labelled, owner="fit")
    except ValueError as error:
        raise ValueError(f"X_val must have the columns of X. {PIPELINE_HINT}\n{error}") from None
    _check_prepared_alike(holdout.table, training.table)
    check_target_names(holdout.target_names, training.target_names, "y_val")
    if holdout.y.shape[1:] != training.y.shape[1:]:
        raise ValueError(
            f"y_val has shape {holdout.y.shape} and y has {training.y.shape}. Give both the same "
            "target columns."
        )
    if task.has_classes and training.y.ndim == 1:
        totals, labels = training.whole.class_totals, holdout.y[holdout.weights > 0]
        class_indices(pd.unique(training.y) if totals is None else totals.index.to_numpy(), labels)
        warn_of_one_class([labels], "y_val")
    elif (
        holdout.y.dtype.kind == training.y.dtype.kind == "f"
        and _far_share(holdout.y, training.y) > 0.5
        and not _goes_on(holdout.y, training.y)
    ):
        raise ValueError(
            "Most of y_val lies far outside the range of y. If y is transformed, as by "
            "TransformedTargetRegressor, transform y_val in the same way; if not, hold out rows "
            "that are more like those of X."
        )


def warn_of_one_class(holdouts: Iterable[np.ndarray], name: str) -> None:
    """Warn if each of the user's own holdouts has only one class."""
    if all((labels == labels[0]).all() for labels in holdouts):
        warn(
            f"{name} has only one class, so it favours the epoch that rules out the others. Hold "
            "out rows of each class, or leave out X_val and use cv='auto'."
        )


def _check_prepared_alike(holdout: Table, training: Table) -> None:
    """Raise or warn if ``X_val`` skipped the preprocessing of ``X``, allowing for drift in time."""
    beyond, far, goes_on = [], {}, {}
    for name, new, old in _fractions(holdout, training):
        goes_on[name] = _goes_on(new, old)
        is_growing = goes_on[name] and _has_trend(old)
        beyond.append(not is_growing and not old.min() <= np.median(new) <= old.max())
        if _looks_scaled(old):
            far[name] = not is_growing and _far_share(new, old) > 0.5
    raw = [name for name in far if far[name]]
    # Shuffled rows hide a trend. Treat it as drift if every suspect column continues its range.
    if all(goes_on[name] for name in raw):
        raw = []
    frame_beside_array = holdout.is_labelled and training.labels is None
    # A scaler is skipped for all its columns, so a few that lie far have only drifted.
    if len(raw) > len(far) / 2 or (raw and frame_beside_array):
        raise ValueError(
            f"X_val is not prepared as X is: the columns {raw[:5]} are scaled in X, and far "
            f"outside that range in X_val. {PIPELINE_HINT}"
        )
    if raw or frame_beside_array or sum(beyond) > max(1, len(beyond) / 2):
        warn(f"X_val does not look prepared as X is. {PIPELINE_HINT}")


def _fractions(holdout: Table, training: Table) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the columns with fractional values, which a transformer may have produced."""
    for columns in zip(holdout.columns, training.columns, strict=True):
        if all(column.values.dtype.kind in "iuf" for column in columns):
            new, old = (column.values[np.isfinite(column.values)] for column in columns)
            if new.size and (old % 1).any():
                yield columns[0].name, new, old


def _goes_on(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether ``new`` starts near one end of ``old`` and leads away, as a growing series does."""
    low, lower, upper, high = np.quantile(old, [0, 1 / 3, 2 / 3, 1])
    return bool(upper < new.min() < 2 * high - low or 2 * low - high < new.max() < lower)


def _has_trend(values: np.ndarray) -> bool:
    """Whether the first and the last quarter of the rows lie in ranges that do not overlap."""
    first, *_, last = np.array_split(values, 4)
    return bool(last.size and (first.max() < last.min() or last.max() < first.min()))


def _looks_scaled(values: np.ndarray) -> bool:
    """Whether the values are standardised, or span [0, 1] or [-1, 1]."""
    if np.abs(values).max() > values.size:  # Too large to be scaled; squaring might overflow.
        return False
    moments, ends = (values.mean(), values.std()), (values.min(), values.max())
    pairs = [(moments, (0, 1)), (ends, (0, 1)), (ends, (-1, 1))]
    return any(np.allclose(found, scaled, rtol=0, atol=1e-3) for found, scaled in pairs)


def _far_share(new: np.ndarray, old: np.ndarray) -> float:
    """Return the share of ``new`` that lies over one range's width outside the range of ``old``."""
    low, high = float(old.min()), float(old.max())
    return float(np.mean((new < low - (high - low)) | (new > high + (high - low))))
