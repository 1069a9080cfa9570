"""Helpers for selecting and aligning the rows of the user's own tables."""

from itertools import combinations
from typing import Any

import pandas as pd
import sklearn
from pandas.api.types import is_numeric_dtype

# Two indexes are of the same rows if they share more than this part of their labels. Integers need
# nearly all, since a reset index has most of the labels of a shuffled training split by chance.
SHARED_LABELS, SHARED_INTEGERS = 0.5, 0.96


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
