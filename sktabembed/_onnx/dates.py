"""Dates that a table holds as numbers, such as 20240831, or as periods, as ONNX operations."""

from typing import Any

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.dates import MONTH_DOT_YEAR
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.periods import NumberedDate, PeriodColumn
from sktabembed._onnx.graph import Graph, padded
from sktabembed._onnx.values import Value

# The factor that takes a number to the 14 digits of YYYYMMDDhhmmss, from each size upwards.
FACTORS = {-np.inf: 0, 190_001: 1e8, 1e6: 0, 19e6: 1e6, 1e8: 0, 1e11: 100, 1e13: 1}
# The only later year is 9999, which takes the last twelve places.
MONTHS = np.r_[np.arange("1900", "2100", dtype="M8[M]"), np.datetime64("9999-01") + np.arange(12)]


def unix_seconds(graph: Graph, column: DateColumn | NumberedDate) -> str:
    """Add the column's input. It takes Unix seconds, and also numbers as ``fit`` had them."""
    fed: Any = Value(graph, graph.input(column.name))
    if isinstance(column, NumberedDate):
        fed = column.joined(fed, [Value(graph, graph.input(n)) for _, n in column.parts.values()])
    elif column.format in (MONTH_DOT_YEAR, "%Y%m", "%Y%m%d"):
        fed = _from_digits(fed, column.format)
    if isinstance(column, PeriodColumn):
        starts, stamps = column.stamps
        is_inside = (fed > starts[0] - 1) & (fed < starts[-1])
        fed = np.where(is_inside, _look_up(fed, starts, stamps), fed)
    return str(fed.name)


def _from_digits(fed: Any, pattern: str | None) -> Any:
    def digits(value: Any, place: float, size: float = 100) -> Any:
        return np.floor(value / place) % size

    number = fed
    if pattern == MONTH_DOT_YEAR:
        whole = np.rint(fed * 1e4)
        number = digits(whole, 1, 1e4) * 100 + digits(whole, 1e4)
    full = number * _look_up(number, *np.transpose(list(FACTORS.items())))
    # Unix seconds in the 1970s have as many digits, but a midnight ends in 00, as no date does.
    is_date = ((digits(fed, 1) > 0) | (fed > 1e11)) & (full > 0)
    full = np.where(is_date, full, 1900_01e8)
    months = 12 * (np.minimum(digits(full, 1e10, 1e4), 2100) - 1900) + digits(full, 1e8) - 1
    seconds = months.pick(notation.unix_seconds(MONTHS))
    seconds = seconds + 86_400 * np.maximum(digits(full, 1e6) - 1, 0)
    return np.where(is_date, seconds + sum(digits(full, 100**i) * 60**i for i in range(3)), fed)


def _look_up(values: Value, starts: np.ndarray, results: np.ndarray) -> Any:
    """Return the result for the last of the ``starts`` that each value has reached."""
    position, size = values.graph.search(values[:, None].name, [starts])
    return Value(values.graph, position)[:, 0].pick(padded([results], size, 0))
