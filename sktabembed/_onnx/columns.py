"""A graph's inputs: one for each of the user's columns."""

from typing import Any

import numpy as np
from onnx import helper

from sktabembed._columns import notation
from sktabembed._columns.dates import MONTH_DOT_YEAR
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.periods import NumberedDate, PeriodColumn
from sktabembed._columns.roles import Column, IgnoredColumn, TextColumn
from sktabembed._columns.table import pick
from sktabembed._features.encoder import TableEncoder
from sktabembed._onnx.graph import DOUBLE, STRING, Graph
from sktabembed._onnx.levels import level_codes
from sktabembed._onnx.values import Value

# The factor that takes a number to the 14 digits of YYYYMMDDhhmmss, from each size upwards.
FACTORS = {-np.inf: 0, 190_001: 1e8, 1e6: 0, 19e6: 1e6, 1e8: 0, 1e11: 100, 1e13: 1}
# The only later year is 9999, which takes the last twelve places.
MONTHS = np.r_[np.arange("1900", "2100", dtype="M8[M]"), np.datetime64("9999-01") + np.arange(12)]


def declare_unread(graph: Graph, encoder: TableEncoder) -> None:
    """Add an input for each column that the model does not read, so that a refit has the same.

    A constant or empty column is likely to be read after a refit. An identifier is not, so a
    request may leave it out.
    """
    for j, column in enumerate(encoder.columns):
        if isinstance(column, TextColumn) and column.name:
            graph.input(column.name, STRING)
        elif isinstance(column, IgnoredColumn) and column.name and column.is_string is not None:
            graph.input(column.name, kind := STRING if column.is_string else DOUBLE)
            if encoder.constants.get(j) is None:  # An input with a default value is optional.
                graph.constants.append(helper.make_tensor(column.name, kind, [0], []))


def read_column(graph: Graph, column: Column) -> Any:
    """Declare the column's input, and return its level codes, numbers or Unix seconds."""
    if not column.name:
        raise ValueError("A column has an empty name, which ONNX forbids. Rename it, and refit.")
    if isinstance(column, CategoryColumn):
        return Value(graph, level_codes(graph, column), "i")
    fed = Value(graph, graph.input(column.name))
    if isinstance(column, NumberedDate):
        return column.joined(fed, [Value(graph, graph.input(n)) for _, n in column.parts.values()])
    if isinstance(column, DateColumn) and column.format in (MONTH_DOT_YEAR, "%Y%m", "%Y%m%d"):
        fed = _from_digits(fed, column.format)
    return column.stamped(fed) if isinstance(column, PeriodColumn) else fed


def _from_digits(fed: Any, pattern: str | None) -> Any:
    """Return Unix seconds, from those or from numbers as ``fit`` had them, such as 20240831."""

    def digits(value: Any, place: float, size: float = 100) -> Any:
        return np.floor(value / place) % size

    number = fed
    if pattern == MONTH_DOT_YEAR:
        whole = np.rint(fed * 1e4)
        number = digits(whole, 1, 1e4) * 100 + digits(whole, 1e4)
    sizes, factors = np.transpose(list(FACTORS.items()))
    full = number * pick(factors, np.searchsorted(sizes[1:], number, "right"))
    # Unix seconds in the 1970s have as many digits, but a midnight ends in 00, as no date does.
    is_date = ((digits(fed, 1) > 0) | (fed > 1e11)) & (full > 0)
    full = np.where(is_date, full, 1900_01e8)
    months = 12 * (np.minimum(digits(full, 1e10, 1e4), 2100) - 1900) + digits(full, 1e8) - 1
    seconds = months.pick(notation.unix_seconds(MONTHS))
    seconds = seconds + 86_400 * np.maximum(digits(full, 1e6) - 1, 0)
    return np.where(is_date, seconds + sum(digits(full, 100**i) * 60**i for i in range(3)), fed)
