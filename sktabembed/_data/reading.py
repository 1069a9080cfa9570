"""Read the arguments of ``fit``, whether the table is in memory or comes in chunks."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from sktabembed._columns.roles import Column, column_position
from sktabembed._data.checks import HOLDOUT_CALL, check_holdout
from sktabembed._data.data import Data, read_data, with_class_weights, with_offset
from sktabembed._data.indexing import check_same_order
from sktabembed._data.sources.memmap import MemmapSource
from sktabembed._data.sources.opening import open_source
from sktabembed._data.streaming import SLACK, Stream, sample_size
from sktabembed._data.timeline import Timeline
from sktabembed._targets.reading import read_groups
from sktabembed._targets.task import Task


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
    """What kind of column each of those of ``X`` is."""
    copies: np.ndarray | None = None
    """A number that each row shares with its copies, if there are any, and no ``groups``."""
    timeline: Timeline | None = None

    @property
    def units(self) -> np.ndarray | None:
        """A number for the rows that must stay on one side of every split."""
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
    sample_weight: Any,
    X_val: Any,
    y_val: Any,
    sample_weight_val: Any,
    groups: Any,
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
    if offset is not None and any(map(_comes_in_chunks, (X, X_val))):
        raise ValueError(
            "offset needs X in memory. For the Poisson loss, the same fit has the column of "
            "y / exposure as y, and that of the exposure as sample_weight."
        )
    in_memory = in_memory or offset is not None
    has_splitter = not (isinstance(cv, str | Integral | None) or has_holdout)
    whole = in_memory or has_splitter or groups is not None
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
    return FitData(
        data, holdout, None if groups is None else read_groups(groups, len(data.y)), stream
    )


def _comes_in_chunks(X: Any) -> bool:
    return not isinstance(open_source(X), MemmapSource | None)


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
            f"Keep the rows to hold out in a table of their own, and call {HOLDOUT_CALL}."
        )
    stream = Stream(source, y, weights, task, suffix, skip)
    return stream.sample(rng), stream
