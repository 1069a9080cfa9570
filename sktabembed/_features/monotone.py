"""Read ``monotonic_cst``: the columns with which a prediction may only rise, or only fall."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.numbers import MeasureColumn
from sktabembed._columns.roles import Column, column_position
from sktabembed._columns.table import Table
from sktabembed._parameters import is_sequence, refuse


def check_constraints(monotonic_cst: Any) -> bool:
    """Check the form of ``monotonic_cst``, and return whether anything is constrained."""
    if monotonic_cst is None:
        return False
    if not isinstance(monotonic_cst, Mapping | pd.Series) and not is_sequence(monotonic_cst):
        rule = "a dict by column name, or an array with a sign for each column"
        refuse("monotonic_cst", monotonic_cst, rule, [None])
    signs = list(_by_column(monotonic_cst).values())
    for sign in signs:
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            refuse("Each sign in monotonic_cst", sign, "-1, 0 or 1")
    return any(signs)


def read_signs(monotonic_cst: Any, table: Table) -> list[int]:
    """Return -1, 0 or 1 for each column."""
    signs = [0] * len(table.columns)
    if monotonic_cst is None:
        return signs
    if is_sequence(monotonic_cst):
        if len(monotonic_cst) != len(signs):
            raise ValueError(
                f"monotonic_cst has {len(monotonic_cst)} signs, but X has {len(signs)} columns. "
                "Give one for each column, or a dict by column name."
            )
        return list(map(int, monotonic_cst))
    for name, sign in _by_column(monotonic_cst).items():
        if isinstance(name, str) and table.labels is None:
            raise ValueError(
                f"monotonic_cst names {name!r}, but X is an array, which has no column names. "
                "Pass a frame, or an array with a sign for each column."
            )
        signs[column_position("monotonic_cst", name, table)] = int(sign)
    return signs


def check_ordered(columns: list[Column], signs: list[int]) -> None:
    """Refuse a constraint on a column whose values have no single order."""
    for column in (columns[j] for j in np.flatnonzero(signs)):
        if column.role in ("category", "text"):
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, which is read as {column.role}. "
                "Convert it to numbers in the order that you mean, and leave it out of "
                "categorical_features."
            )
        if isinstance(column, MeasureColumn) and len(column.units) > 1:
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, which mixes the units {column.units}. "
                "Convert it to numbers in one unit."
            )


def _by_column(monotonic_cst: Any) -> dict[Any, Any]:
    return dict(enumerate(monotonic_cst) if is_sequence(monotonic_cst) else monotonic_cst.items())
