"""A table with its targets and weights."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import sklearn
from pandas.api.types import is_numeric_dtype

from sktabembed._columns.table import Table, read_table
from sktabembed._targets.objective import Objective, add_offset, read_offset
from sktabembed._targets.reading import read_weights
from sktabembed._targets.task import TargetSummary, Task, class_totals

# Two indexes describe the same rows if more than this share of the labels match. Integers need
# nearly all, since a reset index has most of the labels of a shuffled training split by chance.
SHARED_LABELS, SHARED_INTEGERS = 0.5, 0.96


@dataclass(frozen=True)
class Data:
    X: Any
    """The user's table, for a splitter or a scorer; ``None`` if these are only some of its rows."""
    table: Table
    y: np.ndarray
    weights: np.ndarray
    """The weights in the loss: sample weights times class weights."""
    sample_weights: np.ndarray
    """The user's sample weights alone, for a scorer."""
    is_weighted: bool
    target_names: list[Any]
    whole: TargetSummary = field(default_factory=TargetSummary)
    """For a sample or a chunk: what is known about the target of all the rows."""
    weight_scale: float = 1.0
    """What the user's weights were divided by."""
    origin: str = ""
    """The name of a chunk's file or partition, for messages."""
    offset: np.ndarray | None = None
    """If set, ``y`` and ``weights`` have been adjusted to an equivalent fit with offset 0."""
    y_order: np.ndarray | None = None
    """The levels of ``y`` from the lowest, if it is an ordered categorical."""

    def target_signs(self, link: str) -> list[int]:
        """Return 1 for each target that is never negative, -1 if it is never positive, else 0."""
        y = add_offset(self.y, self.offset, link)[self.weights > 0]
        y = y.reshape(len(y), -1) if self.whole.extremes is None else self.whole.extremes
        slack = 0 if self.offset is None else 1e-9 * np.abs(y).max(axis=0)  # For its rounding.
        return list(map(int, np.where(y.min(axis=0) >= -slack, 1, -1 * (y.max(axis=0) <= slack))))

    def weighing_only(self, rows: np.ndarray) -> "Data":
        """Return the same table, in which all the other rows have no weight."""
        weights = np.zeros_like(self.weights)
        weights[rows] = self.weights[rows]
        return replace(self, weights=weights)

    def take(self, rows: np.ndarray | slice) -> "Data":
        arrays = {name: getattr(self, name)[rows] for name in ("y", "weights", "sample_weights")}
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, X=None, table=self.table.take(rows), offset=offset, **arrays)


def read_data(X: Any, y: Any, sample_weight: Any, task: Task, suffix: str = "") -> Data:
    table = read_table(X, "X" + suffix)
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Call fit(X, y).")
    target = task.read(y, len(table), "y" + suffix)
    weights = read_weights(sample_weight, len(table), "sample_weight" + suffix)
    if not (scale := float(weights.max())):
        raise ValueError(f"Every weight in sample_weight{suffix} is zero. Make some positive.")
    weights = weights if sample_weight is None else weights / scale  # The sum must stay finite.
    check_same_order(X, suffix, y=y, sample_weight=sample_weight)
    is_weighted = sample_weight is not None
    data = Data(X, table, target, weights, weights, is_weighted, names_of(y), weight_scale=scale)
    return replace(data, y_order=_order_of(y)) if task.has_classes and target.ndim == 1 else data


def with_offset(data: Data, offset: Any, objective: Objective, suffix: str = "") -> Data:
    """Return the data with the offset moved into the targets and the weights."""
    if offset is None:
        return data
    if callable(objective.loss):
        raise ValueError(
            "offset needs a built-in loss, whose link says how it enters. With a custom loss, "
            "subtract it from y, or divide y by the exposure."
        )
    check_same_order(data.X, suffix, offset=offset)
    values = read_offset(offset, len(data.y), objective, "offset" + suffix)
    is_empty = np.isneginf(values)
    if (rows := np.flatnonzero(is_empty & data.y.reshape(len(values), -1).any(axis=1))).size:
        raise ValueError(
            f"offset{suffix} is -inf, which is no exposure, in {rows.size} rows whose y{suffix} is "
            f"positive, first at position {rows[0]}. Drop them, or give them some exposure."
        )
    if is_empty.all():
        raise ValueError(f"offset{suffix} is -inf in every row. Give some row an exposure.")
    y = add_offset(data.y, -np.where(is_empty, 0, values), objective.link)
    weights = data.weights * (np.exp((2 - objective.power) * values) if objective.power else 1.0)
    return replace(data, y=y, weights=weights, offset=values)


def names_of(y: Any) -> list[Any]:
    """Return the names of several targets, if they are a frame."""
    several = hasattr(y, "columns") and len(y.columns) > 1
    return (read_table(y).feature_names or []) if several else []


def _order_of(y: Any) -> np.ndarray | None:
    y = pd.Series(y) if isinstance(y, pd.Categorical) else y
    y = nw.from_native(y, pass_through=True, allow_series=True)
    y = y.to_frame() if isinstance(y, nw.Series) else y
    return read_table(y.to_native()).columns[0].order if isinstance(y, nw.DataFrame) else None


def check_target_names(names: list[Any], trained: list[Any], argument: str = "y") -> None:
    if names and trained not in ([], names):
        raise ValueError(
            f"{argument} has the columns {names}, but the model's targets are {trained}. Pass "
            "those, in the same order."
        )


def with_class_weights(data: Data, task: Task, training: Data | None = None) -> Data:
    """Multiply in ``class_weight``, balanced on the ``training`` rows or else on ``data``."""
    if task.class_weight is None:
        return data
    reference = training or data
    if reference.y.ndim > 1:
        raise ValueError("class_weight has no meaning for a multilabel y. Use sample_weight.")
    totals = reference.whole.class_totals
    if totals is None:
        totals = class_totals(reference.y, reference.weights)
    if isinstance(task.class_weight, str):
        by_class = dict((totals.mean() / totals).where(totals > 0, 1))
    else:
        by_class, labels = dict(task.class_weight), set(totals.index)
        # A fold may lack a rare class, so an unknown key is an error only if some class has no key.
        if (unknown := set(by_class) - labels) and labels - set(by_class):
            raise ValueError(
                f"class_weight has the labels {sorted(unknown, key=str)}, which y lacks. It has "
                f"{totals.index.tolist()}."
            )
    factors = pd.Series(data.y).map(by_class).fillna(1)
    weights = data.weights * factors.to_numpy(np.float64)
    if not weights.any() and not data.origin:  # One chunk of a stream may well have no weight.
        raise ValueError(
            f"class_weight leaves every row of {'y_val' if training else 'y'} a weight of zero. "
            "Give one of its classes a positive weight."
        )
    return replace(data, weights=weights)


def as_indexable(values: Any) -> Any:
    """Convert pyarrow data to pandas for scikit-learn 1.6, which cannot index it."""
    is_arrow = type(values).__module__.startswith("pyarrow") and hasattr(values, "to_pandas")
    if is_arrow and sklearn.__version__.startswith("1.6."):
        return values.to_pandas(integer_object_nulls=True)
    return values


def check_same_order(X: Any, suffix: str = "", **columns: Any) -> None:
    """Refuse pandas objects that have the same rows in different orders."""
    indexes = {
        name + suffix: values.index
        for name, values in ({"X": X} | columns).items()
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    for (first, wanted), (name, index) in combinations(indexes.items(), 2):
        if _is_reordered(index, wanted):
            cure = f"To pair them by label, pass {name}.loc[{first}.index]"
            if not (index.is_unique and wanted.isin(index).all()):
                cure = f"To pair them by label, take {name} and {first} from one joined frame"
            raise ValueError(
                f"The index of {name} has the labels of {first} in another order, so it is unclear "
                f"which rows belong together. {cure}; to pair them by position, pass "
                f"{name}.to_numpy()."
            )


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    if (len(index), index.nlevels) != (len(other), other.nlevels) or index.equals(other):
        return False
    ours, theirs = index[index.isin(other)], other[other.isin(index)]
    share = SHARED_INTEGERS if is_numeric_dtype(index.dtype) else SHARED_LABELS
    if min(len(ours), len(theirs)) <= share * len(index):
        return False
    if len(ours) != len(theirs):  # Labels repeat on one side, as after pd.concat.
        ours, theirs = ours.unique(), theirs.unique()
    return not ours.equals(theirs)
