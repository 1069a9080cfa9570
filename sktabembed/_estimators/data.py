"""Read and check everything that is passed to ``fit``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.table import Table, read_table
from sktabembed._columns.targets import read_weights

TargetReader = Callable[[Any, int, str], np.ndarray]


@dataclass(frozen=True)
class Data:
    X: Any
    """The table as it was given, for a splitter or a scorer; ``None`` if these are part of it."""
    table: Table
    y: np.ndarray
    weights: np.ndarray
    """Those of the loss, which include the class weights."""
    given_weights: np.ndarray
    """The user's sample weights alone, for a scorer."""
    is_weighted: bool
    target_names: list[Any]
    class_totals: pd.Series | None = None
    """If these rows are part of more, the total weight of each class among them all."""
    moments: tuple[np.ndarray, np.ndarray] | None = None
    """Likewise, a few values and their weights that have the mean and variance of all of y."""
    weight_unit: float = 1.0
    """What the user's weights were divided by."""
    origin: str = ""
    """The file or partition of a chunk, in words."""

    def take(self, rows: np.ndarray | slice) -> "Data":
        arrays = {name: getattr(self, name)[rows] for name in ("y", "weights", "given_weights")}
        return replace(self, X=None, table=self.table.take(rows), **arrays)


def read_data(
    X: Any, y: Any, sample_weight: Any, read_target: TargetReader, suffix: str = ""
) -> Data:
    table = read_table(X, "X" + suffix)
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Call fit(X, y).")
    target = read_target(y, len(table), "y" + suffix)
    weights, unit = read_weights(sample_weight, len(table), "sample_weight" + suffix)
    is_weighted = sample_weight is not None
    return Data(X, table, target, weights, weights, is_weighted, names_of(y), weight_unit=unit)


def names_of(y: Any) -> list[Any]:
    """Return the names of several targets, if they are a frame."""
    several = hasattr(y, "columns") and len(y.columns) > 1
    return (read_table(y).feature_names or []) if several else []


def check_target_names(names: list[Any], trained: list[Any], argument: str = "y") -> None:
    if names and trained not in ([], names):
        raise ValueError(
            f"{argument} has the columns {names}, but the model's targets are {trained}. Pass "
            "those, in the same order."
        )


def with_some_weight(data: Data, argument: str = "y") -> Data:
    """Sample weights are checked as they are read, so only class weights can be at fault here."""
    if not data.weights.any():
        raise ValueError(
            f"class_weight leaves every row of {argument} a weight of zero. Give one of its "
            "classes a positive weight."
        )
    return data


def check_target_count(y: np.ndarray, expected: int) -> None:
    if (count := y.size // len(y)) != expected:
        raise ValueError(
            f"y has {count} column(s), and had {expected} before. Pass the same targets each time."
        )
