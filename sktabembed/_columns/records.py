"""Read a dict, or a list of dicts, as rows of the table that a model was fitted on."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from sktabembed._columns.roles import Column
from sktabembed._columns.table import MAX_EXACT_INTEGER, Table, read_table
from sktabembed._parameters import suggestion

MAX_LISTED = 20
COLLECTIONS = (Mapping, list, tuple, set, np.ndarray, pd.Series)


def are_records(X: Any) -> bool:
    is_list = isinstance(X, list | tuple)
    return isinstance(X, Mapping) or (is_list and any(isinstance(row, Mapping) for row in X))


def read_records(X: Any, columns: Sequence[Column], *, labelled: bool) -> Table:
    """Match the keys to the fitted ``columns``, and leave out the other keys.

    A misspelt key cannot slip through as one of those, since its column is then missing.
    """
    names, rows = [column.name for column in columns], []
    for position, record in enumerate([X] if isinstance(X, Mapping) else X):
        where = "The record" if record is X else f"The record at position {position}"
        if not isinstance(record, Mapping):
            raise TypeError(f"{where} is a {type(record).__name__}. Make every row of X a dict.")
        values = {str(key): value for key, value in record.items()}
        try:
            rows.append([values[name] for name in names])
        except KeyError:
            _refuse_missing(where, list(values), names, labelled)
    pairs = zip(columns, zip(*rows, strict=True), strict=True)
    return read_table(pd.DataFrame({column.name: _series(column, own) for column, own in pairs}))


def _series(column: Column, values: tuple[Any, ...]) -> pd.Series:
    for kind in set(map(type, values)):
        if issubclass(kind, COLLECTIONS):
            raise TypeError(
                f"The key {column.name!r} holds a {kind.__name__}, but a dict is one row, with one "
                "value for each key. For several rows, pass a list of dicts or a DataFrame."
            )
    if any(
        isinstance(value, Integral) and abs(int(value)) >= MAX_EXACT_INTEGER for value in values
    ):
        return pd.Series(values, dtype=object)  # As floats, they would lose digits.
    if column.role == "number":
        return pd.Series([np.nan if value is None else value for value in values])
    return pd.Series(values)


def _refuse_missing(where: str, keys: list[str], names: list[str], labelled: bool) -> NoReturn:
    if not labelled:
        raise TypeError(
            "X holds dicts, but the model was fitted without column names to match their keys "
            "to. Pass rows of values in their order at fit, or fit on a DataFrame."
        ) from None
    given, known = set(keys), set(names)
    missing, extra = [n for n in names if n not in given], [k for k in keys if k not in known]
    hints = (
        f" It has the key {key!r}.{hint}"
        for key in extra[:MAX_LISTED]
        if (hint := suggestion(key, missing))
    )
    raise ValueError(
        f"{where} lacks the keys {missing[:MAX_LISTED]}, which fit had as columns. Add them, with "
        f"None for a missing value.{next(hints, '')}"
    ) from None
