"""Helpers for selecting and aligning the rows of the user's own tables."""

from typing import Any

import pandas as pd
import sklearn

from sktabembed._warnings import warn


def as_indexable(values: Any) -> Any:
    """Convert pyarrow data to pandas for scikit-learn 1.6, which cannot index it."""
    is_arrow = type(values).__module__.startswith("pyarrow") and hasattr(values, "to_pandas")
    if is_arrow and sklearn.__version__.startswith("1.6."):
        return values.to_pandas(integer_object_nulls=True)
    return values


def warn_of_other_order(X: Any, suffix: str = "", **columns: Any) -> None:
    """Warn of each pandas object that has the index labels of ``X`` in another order."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in columns.items():
        if isinstance(values, pd.Series | pd.DataFrame) and _is_reordered(values.index, X.index):
            name, table = name + suffix, "X" + suffix
            cure = f"Pass {name}.loc[{table}.index] to pair them by label"
            if not values.index.is_unique:  # Then .loc would multiply the rows.
                cure = f"The labels repeat, so take {name} from the reordered table itself"
            warn(
                f"The index of {name} has the labels of {table} in another order, and rows are "
                f"paired by position. {cure}, or pass {name}.to_numpy() if the positions are right."
            )


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    if (len(index), index.nlevels) != (len(other), other.nlevels) or index.equals(other):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())
