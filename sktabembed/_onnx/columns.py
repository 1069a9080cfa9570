"""The work of a ``TableEncoder``, as ONNX operations."""

import numpy as np
from onnx import TensorProto
from scipy.special import ndtr, ndtri

from sktabembed._columns.cells import GAP, GAP_SPELLINGS, is_gap, number_text
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.notation import is_plain_number
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._columns.table import RawColumn
from sktabembed._features.encoder import MAX_FLAG, MAX_SCALED, TableEncoder
from sktabembed._onnx.graph import Graph, padded
from sktabembed._onnx.steps import WRITERS
from sktabembed.preprocessing._scaler import CLIP, RANK_MARGIN, FeatureScaler

BOOLEANS = {"False": 0.0, "True": 1.0}


def encode(graph: Graph, encoder: TableEncoder) -> dict[str, str]:
    """Add an input for each column, and return those parts of ``Encoded`` that have any width."""
    features, codes = _read(graph, encoder)
    parts = {"codes": graph.op("Cast", graph.stack(codes), to=TensorProto.INT32)} if codes else {}
    if not features:
        return parts
    matrix = graph.stack(features)
    gaps = graph.op("IsNaN", graph.op("Cast", matrix, to=TensorProto.FLOAT))
    filled = graph.op("Where", gaps, encoder.medians, matrix)

    def scaled(part: str, chosen: list[int], limit: float) -> str:
        values = graph.op("Gather", filled, chosen, axis=1)
        if part in encoder.scalers:
            values = _scale(graph, values, encoder.scalers[part])
        return graph.op("Cast", graph.clip(values, limit), to=TensorProto.FLOAT)

    if encoder.embedded:
        parts["numbers"] = parts["skip"] = scaled("numbers", encoder.embedded, MAX_SCALED)
    if "skip" in encoder.scalers:
        parts["skip"] = scaled("skip", encoder.embedded, MAX_SCALED)
    flags = [scaled("binary", encoder.binary, MAX_FLAG)] if encoder.binary else []
    if encoder.with_missing:
        flagged = graph.op("Gather", gaps, encoder.with_missing, axis=1)
        flags.append(graph.op("Cast", flagged, to=TensorProto.FLOAT))
    return parts | ({"flags": graph.stack(flags)} if flags else {})


def _read(graph: Graph, encoder: TableEncoder) -> tuple[list[str], list[str]]:
    """Return the numbers and the codes, in the encoder's order."""
    inputs = {}
    for j, column in enumerate(encoder.columns):
        if isinstance(column, IgnoredColumn):
            continue
        if not column.name:
            raise ValueError(
                "A column has an empty name, which ONNX forbids. Rename it, and refit."
            )
        if isinstance(column, CategoryColumn):
            inputs[j] = _codes(graph, column)
        else:
            inputs[j] = graph.input(column.name, TensorProto.DOUBLE)
    made = [value for step in encoder.steps for value in WRITERS[type(step)](graph, step, inputs)]
    return encoder.arrange([inputs[j] for j in encoder.direct_columns] + made)


def _codes(graph: Graph, column: CategoryColumn) -> str:
    def codes_of(texts: list[str]) -> np.ndarray:
        return column.codes(RawColumn(column.name, np.array(texts, dtype=object))).astype(np.int64)

    written = [level for level in column.levels if not is_gap(level)]
    numbers = None if column.is_text else _as_numbers(written)
    if numbers is None:
        spelt = [case(gap) for gap in GAP_SPELLINGS for case in (str.lower, str.upper, str.title)]
        keys = sorted({*column.levels, *column.padded, *spelt, "NaN", "NaT"})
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
    gaps = graph.op("IsNaN", graph.op("Cast", values, to=TensorProto.FLOAT))
    codes = graph.op("Where", found, graph.op("Gather", known, position), UNSEEN)
    codes = graph.op("Where", gaps, codes_of([GAP]), codes)
    return graph.op("Squeeze", codes, [1])


def _as_numbers(levels: list[str]) -> np.ndarray | None:
    """Return the levels as numbers, if that is what they are and float64 holds them."""
    if levels and set(levels) <= set(BOOLEANS):
        return np.array([BOOLEANS[level] for level in levels])
    exact = all(is_plain_number(level) and number_text(float(level)) == level for level in levels)
    return np.array(levels, dtype=np.float64) if levels and exact else None


def _with_float32_forms(numbers: np.ndarray) -> np.ndarray:
    """Sort them, and add what a fraction becomes in float32, widened or by its shortest digits."""
    narrow = numbers[numbers != numbers.round()].astype(np.float32)
    return np.unique(np.r_[numbers, narrow, narrow.astype(str).astype(np.float64)])


def _scale(graph: Graph, values: str, scaler: FeatureScaler) -> str:
    if scaler.method == "quantile":
        return graph.interpolate(values, [np.array([x, 2 * r - 1]) for x, r in scaler.knots_])
    if scaler.method == "normal":  # ONNX has no inverse of the normal distribution function.
        z = np.linspace(ndtri(RANK_MARGIN), -ndtri(RANK_MARGIN), 8192)
        ranks = graph.interpolate(values, scaler.knots_)
        return graph.interpolate(ranks, [np.array([ndtr(z), z])])
    z_scores = graph.op("Div", graph.op("Sub", values, scaler.center_), scaler.scale_)
    if scaler.method == "minmax":
        return z_scores
    z_scores = graph.clip(z_scores, 1e100)
    square = graph.op("Div", graph.op("Mul", z_scores, z_scores), CLIP**2)
    return graph.op("Div", z_scores, graph.op("Sqrt", graph.op("Add", square, 1.0)))
