"""Read the arguments of ``fit``, and check that the validation rows suit the training rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.matching import check_same_columns
from sktabembed._columns.roles import Column, column_position
from sktabembed._columns.table import Table
from sktabembed._data.data import (
    Data,
    check_same_order,
    check_target_names,
    read_data,
    with_class_weights,
    with_offset,
)
from sktabembed._data.sources import MemmapSource, open_source
from sktabembed._data.streaming import SLACK, Stream, sample_size
from sktabembed._data.timeline import Timeline
from sktabembed._targets.reading import read_groups
from sktabembed._targets.task import Task
from sktabembed._targets.transforms import class_indices
from sktabembed._warnings import warn

HOLDOUT_CALL = "fit(X, y, X_val=X_val, y_val=y_val)"
PIPELINE_HINT = (
    "At the end of a Pipeline, it has to go through the earlier steps too: enable metadata routing "
    "and use Pipeline(..., transform_input=['X_val'])."
)


@dataclass(frozen=True)
class FitData:
    """Everything that one call of ``fit`` learns from, with the class weights applied."""

    data: Data
    """All the rows of ``X`` or, if they are streamed, a sample."""
    holdout: Data | None = None
    """The rows of ``X_val``."""
    groups: np.ndarray | None = None
    stream: Stream | None = None
    roles: list[Column] = field(default_factory=list)
    """The kind of each column of ``X``, before it is fitted."""
    copies: np.ndarray | None = None
    """A number that each row shares with its copies; ``None`` with no copies, or with groups."""
    timeline: Timeline | None = None

    @property
    def clusters(self) -> np.ndarray | None:
        """A number for each row. Rows with the same one stay on one side of every split."""
        return self.copies if self.groups is None else self.groups

    @property
    def n_rows(self) -> int:
        """The number of rows of ``X`` that have any weight, the streamed ones included."""
        return int(np.count_nonzero(self.data.weights)) + self.n_streamed

    @property
    def n_streamed(self) -> int:
        """The number of rows of ``X`` that are not in memory."""
        return 0 if self.stream is None else self.stream.n_left


def read_fit_data(
    task: Task,
    cv: Any,
    rng: np.random.Generator,
    *,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    offset: Any = None,
    offset_val: Any = None,
    in_memory: bool = False,
) -> FitData:
    """Read and check the data of ``fit``. With ``in_memory``, even a large memmap is loaded."""
    has_holdout = any(part is not None for part in (X_val, y_val, sample_weight_val, offset_val))
    if has_holdout and (X_val is None or y_val is None):
        raise ValueError(f"A holdout needs both X_val and y_val: call {HOLDOUT_CALL}.")
    if has_holdout and (offset is None) != (offset_val is None):
        raise ValueError("With X_val, pass both offset and offset_val, or neither.")
    sources = map(open_source, (X, X_val))
    if offset is not None and not all(isinstance(s, MemmapSource | None) for s in sources):
        raise ValueError(
            "offset needs X in memory. For the Poisson loss, the same fit has the column of "
            "y / exposure as y, and that of the exposure as sample_weight."
        )
    has_splitter = not (isinstance(cv, str | Integral | None) or has_holdout)
    whole = in_memory or has_splitter or groups is not None or offset is not None
    data, stream = _read(task, X, y, sample_weight, rng, whole=whole)
    data = with_offset(data, offset, task.objective)
    holdout = None
    if has_holdout:
        skip = sample_weight if np.isscalar(sample_weight) and stream is not None else None
        parts, whole = (X_val, y_val, sample_weight_val), offset is not None
        holdout = _read(task, *parts, rng, suffix="_val", whole=whole, skip=skip)[0]
        holdout = with_offset(holdout, offset_val, task.objective, "_val")
        check_holdout(holdout, data, task)
        holdout = with_class_weights(holdout, task, data)
    check_same_order(X, y=y, groups=groups, offset=offset)
    data = with_class_weights(data, task)
    if isinstance(groups, str | Integral):
        groups = data.table.columns[column_position("groups", groups, data.table)].values
    groups = None if groups is None else read_groups(groups, len(data.y))
    return FitData(data, holdout, groups, stream)


def _read(
    task: Task,
    X: Any,
    y: Any,
    weights: Any,
    rng: np.random.Generator,
    *,
    suffix: str = "",
    whole: bool = False,
    skip: Any = None,
) -> tuple[Data, Stream | None]:
    """Read one table. ``whole`` requires all its rows in memory.

    ``skip`` names a dataset column to exclude from the features, even if it is not ``weights``.
    """
    source = open_source(X)
    if isinstance(source, MemmapSource):
        fits = all(np.shape(v)[:1] == X.shape[:1] for v in (y, weights) if v is not None)
        if whole or len(X) <= SLACK * sample_size(X.shape[1]) or y is None or not fits:
            source = None
    if source is None:
        return read_data(X, y, weights, task, suffix), None
    if whole:
        raise ValueError(
            "groups, and a splitter as cv, need all the rows in memory, and X is read in chunks. "
            f"Keep the rows to hold out in a separate table, and call {HOLDOUT_CALL}."
        )
    stream = Stream(source, y, weights, task, suffix, skip)
    return stream.sample(rng), stream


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
        and not _continues(holdout.y, training.y)
    ):
        raise ValueError(
            "Most of y_val lies far outside the range of y. If y is transformed, as by "
            "TransformedTargetRegressor, transform y_val in the same way; if not, hold out rows "
            "that are more like those of X."
        )


def warn_of_one_class(holdouts: Iterable[np.ndarray], name: str) -> None:
    """Warn if each of the holdouts that the user chose has only one class."""
    if all((labels == labels[0]).all() for labels in holdouts):
        warn(
            f"{name} has only one class, so it favours the epoch that rules out the others. Hold "
            "out rows of each class, or leave out X_val and use cv='auto'."
        )


def _check_prepared_alike(holdout: Table, training: Table) -> None:
    """Raise or warn if ``X_val`` skipped the preprocessing of ``X``, allowing for drift in time."""
    beyond, far, continues = [], {}, {}
    for name, *columns in zip(holdout.names, holdout.columns, training.columns, strict=True):
        if not all(column.values.dtype.kind in "iuf" for column in columns):
            continue
        new, old = (column.values[np.isfinite(column.values)] for column in columns)
        if not (new.size and (old % 1).any()):  # A transformer would have produced fractions.
            continue
        continues[name] = _continues(new, old)
        first, *_, last = np.array_split(old, 4)
        has_trend = last.size and (first.max() < last.min() or last.max() < first.min())
        is_growing = continues[name] and has_trend
        beyond.append(not is_growing and not old.min() <= np.median(new) <= old.max())
        if _looks_scaled(old):
            far[name] = not is_growing and _far_share(new, old) > 0.5
    raw = [name for name in far if far[name]]
    # Shuffled rows hide a trend. Treat it as drift if every suspect column continues its range.
    if all(continues[name] for name in raw):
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


def _continues(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether ``new`` starts near one end of ``old`` and leads away, as a growing series does."""
    low, lower, upper, high = np.quantile(old, [0, 1 / 3, 2 / 3, 1])
    return bool(upper < new.min() < 2 * high - low or 2 * low - high < new.max() < lower)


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
