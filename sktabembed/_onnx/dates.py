"""Dates that a table holds as numbers, such as 20240831, as ONNX operations."""

import numpy as np
from onnx import TensorProto

from sktabembed._columns import notation
from sktabembed._columns.dates import MONTH_DOT_YEAR
from sktabembed._columns.numbers import DateColumn
from sktabembed._onnx.graph import Graph, padded

# The factor that takes a number to the 14 digits of YYYYMMDDhhmmss, from each size upwards.
FACTORS = {-np.inf: 0, 190_001: 1e8, 1e6: 0, 19e6: 1e6, 1e8: 0, 1e11: 100, 1e13: 1}
# The only later year is 9999, which takes the last twelve places.
MONTHS = np.r_[np.arange("1900", "2100", dtype="M8[M]"), np.datetime64("9999-01") + np.arange(12)]


def unix_seconds(graph: Graph, column: DateColumn) -> str:
    """Add the column's input. It takes Unix seconds, and also numbers as ``fit`` had them."""

    def digits(value: str, unit: float, size: float = 100.0) -> str:
        return graph.op("Mod", graph.op("Floor", graph.op("Div", value, unit)), size, fmod=1)

    given = graph.input(column.name, TensorProto.DOUBLE)
    if column.format not in (MONTH_DOT_YEAR, "%Y%m", "%Y%m%d"):
        return given
    number = given
    if column.format == MONTH_DOT_YEAR:
        whole = graph.op("Round", graph.op("Mul", given, 1e4))
        number = graph.op(
            "Add", graph.op("Mul", digits(whole, 1.0, 1e4), 100.0), digits(whole, 1e4)
        )
    position, size = graph.search(graph.stack([number]), [np.array(list(FACTORS))])
    factors = padded([np.array(list(FACTORS.values()))], size, 0)
    full = graph.op("Mul", number, graph.op("Squeeze", graph.op("Gather", factors, position), [1]))
    # Unix seconds in the 1970s have as many digits, but a midnight ends in 00, as no date does.
    is_date = graph.op("Greater", digits(given, 1.0), 0.0)
    is_date = graph.op("Or", is_date, graph.op("Greater", given, 1e11))
    is_date = graph.op("And", is_date, graph.op("Greater", full, 0.0))
    full = graph.op("Where", is_date, full, 1900_01e8)
    year = graph.op("Min", digits(full, 1e10, 1e4), 2100.0)
    months = graph.op("Add", graph.op("Mul", year, 12.0), digits(full, 1e8))
    index = graph.op("Cast", graph.op("Sub", months, 12.0 * 1900 + 1), to=TensorProto.INT64)
    parts = [
        graph.op("Gather", notation.unix_seconds(MONTHS), index),
        graph.op("Mul", graph.op("Max", graph.op("Sub", digits(full, 1e6), 1.0), 0.0), 86_400.0),
        *(graph.op("Mul", digits(full, 100.0**i), 60.0**i) for i in range(3)),
    ]
    return graph.op("Where", is_date, graph.op("Sum", *parts), given)
