"""Match a later table, or rows that come as dicts, to the columns that a model was fitted on."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from sktabembed._columns.roles import Column
from sktabembed._columns.table import MAX_EXACT_INTEGER, Table, read_table
from sktabembed._parameters import suggestion
from sktabembed._warnings import warn

# The most names in a message: one to a line, and within a sentence.
MAX_BULLETS, MAX_LISTED = 5, 20
COLLECTIONS = (Mapping, list, tuple, set, np.ndarray, pd.Series)


def check_same_columns(table: Table, fitted: list[str], *, labelled: bool, owner: str) -> None:
    """Raise if the columns differ from ``fitted``, which are a frame's labels if ``labelled``."""
    names, positions = table.names, list(map(str, range(len(fitted))))
    # Labels that are not strings can be changed or reordered too.
    unnamed_before = not labelled and fitted == positions and table.feature_names is None
    shifted = labelled and names == positions and all(name.isdigit() for name in fitted)
    if (table.is_labelled and (labelled or unnamed_before)) or shifted:
        _check_names(names, fitted, named=table.feature_names is not None)
    elif len(names) != len(fitted):
        raise ValueError(
            f"X has {len(names)} features, but {owner} is expecting {len(fitted)} features as "
            "input. Pass the columns it was fitted on, in the same order."
        )


def warn_of_missing_names(table: Table, *, fitted_with_names: bool, owner: str) -> None:
    """Give scikit-learn's warning when only one of the two tables had names."""
    if fitted_with_names and table.feature_names is None:
        warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
    elif not fitted_with_names and table.feature_names is not None:
        warn(f"X has feature names, but {owner} was fitted without feature names")


def _check_names(names: list[str], fitted: list[str], *, named: bool) -> None:
    if names == fitted:
        return
    unseen, missing = sorted(set(names) - set(fitted)), sorted(set(fitted) - set(names))
    message = "The feature names should match those that were passed during fit.\n"
    lists = {"unseen at fit time": unseen, "seen at fit time, yet now missing": missing}
    for title in filter(lists.get, lists):
        bullets = "".join(f"- {name}\n" for name in _shortened(lists[title], MAX_BULLETS))
        message += f"Feature names {title}:\n{bullets}"
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    for name in unseen[:MAX_BULLETS]:
        if hint := suggestion(name, missing):
            message += f"There was no column {name!r}.{hint}\n"
    if len(names) == 1 < len(fitted) and all(name in names[0] for name in fitted):
        raise ValueError(f"{message}The file's columns were not split. Give read_csv its sep=.")
    if len(missing) > len(fitted) / 2 and any(name.startswith("Unnamed: ") for name in unseen):
        raise ValueError(f"{message}The header may be on a later row. Give read_csv its skiprows=.")
    cure = "Add or rename the missing columns, then select" if missing else "Select"
    order = f"in their order at fit: {', '.join(_shortened(fitted, MAX_LISTED))}"
    how = "with X[list(model.feature_names_in_)], or select in pyarrow" if named else order
    raise ValueError(f"{message}{cure} the fitted ones {how}.")


def _shortened(names: list[str], limit: int) -> list[str]:
    return names[:limit] + ["..."] * (len(names) > limit)


def are_records(X: Any) -> bool:
    is_list = isinstance(X, list | tuple)
    return isinstance(X, Mapping) or (is_list and any(isinstance(row, Mapping) for row in X))


def read_records(X: Any, columns: Sequence[Column], *, labelled: bool) -> Table:
    """Match the keys to the fitted ``columns``, and leave out the other keys.

    A misspelt key is still noticed, since its column is then missing.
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
    return read_table(pd.DataFrame({c.name: _series(c, values) for c, values in pairs}))


def _series(column: Column, values: tuple[Any, ...]) -> pd.Series:
    for kind in set(map(type, values)):
        if issubclass(kind, COLLECTIONS):
            raise TypeError(
                f"The key {column.name!r} holds a {kind.__name__}, but a dict is one row, with one "
                "value for each key. For several rows, pass a list of dicts or a DataFrame."
            )
    if any(isinstance(v, Integral) and abs(int(v)) >= MAX_EXACT_INTEGER for v in values):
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
    present, known = set(keys), set(names)
    missing, extra = [n for n in names if n not in present], [k for k in keys if k not in known]
    hints = (
        f" It has the key {key!r}.{hint}"
        for key in extra[:MAX_LISTED]
        if (hint := suggestion(key, missing))
    )
    raise ValueError(
        f"{where} lacks the keys {missing[:MAX_LISTED]}, which fit had as columns. Add them, with "
        f"None for a missing value.{next(hints, '')}"
    ) from None
