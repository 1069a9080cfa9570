"""The levels of a category, as ONNX operations."""

import numpy as np
from onnx import TensorProto

from sktabembed._columns.cells import MISSING, MISSING_SPELLINGS, is_missing, number_text
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.notation import is_plain_number
from sktabembed._columns.table import RawColumn
from sktabembed._onnx.graph import Graph, padded

BOOLEANS = {"False": 0.0, "True": 1.0}
MISSING_STRINGS = {"NaN", "NaT"} | {
    case(missing) for missing in MISSING_SPELLINGS for case in (str.lower, str.upper, str.title)
}


def level_codes(graph: Graph, column: CategoryColumn) -> str:
    """Add the column's input, and return each row's index among the levels, or ``UNSEEN``."""

    def codes_of(texts: list[str]) -> np.ndarray:
        return column.codes(RawColumn(column.name, np.array(texts, dtype=object))).astype(np.int64)

    written = [level for level in column.levels if not is_missing(level)]
    numbers = None if column.is_text else _as_numbers(written)
    if numbers is None:
        keys = sorted({*column.levels, *column.padded, *MISSING_STRINGS})
        return graph.op(
            "LabelEncoder",
            graph.input(column.name, TensorProto.STRING),
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=codes_of(keys).tolist(),
            default_int64=UNSEEN,
        )
    values = graph.op("Flatten", graph.input(column.name, TensorProto.DOUBLE), axis=1)
    numbers = _with_float32_forms(numbers)
    position, size = graph.search(values, [numbers])
    known = padded([codes_of(list(map(number_text, numbers.tolist())))], size, UNSEEN)
    found = graph.op("Equal", values, graph.op("Gather", padded([numbers], size, np.nan), position))
    missing = graph.op("IsNaN", graph.op("Cast", values, to=TensorProto.FLOAT))
    codes = graph.op("Where", found, graph.op("Gather", known, position), UNSEEN)
    codes = graph.op("Where", missing, codes_of([MISSING]), codes)
    return graph.op("Squeeze", codes, [1])


def _as_numbers(levels: list[str]) -> np.ndarray | None:
    """Return the levels as numbers, if that is what they are and float64 holds them."""
    if levels and set(levels) <= set(BOOLEANS):
        return np.array([BOOLEANS[level] for level in levels])
    exact = all(is_plain_number(level) and number_text(float(level)) == level for level in levels)
    return np.array(levels, dtype=np.float64) if levels and exact else None


def _with_float32_forms(numbers: np.ndarray) -> np.ndarray:
    """Return the sorted numbers, plus the values that each fraction can take after float32."""
    narrow = numbers[numbers != numbers.round()].astype(np.float32)
    return np.unique(np.r_[numbers, narrow, narrow.astype(str).astype(np.float64)])
