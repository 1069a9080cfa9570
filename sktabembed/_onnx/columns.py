"""The work of a ``TableEncoder``, as ONNX operations."""

import numpy as np
from onnx import helper
from scipy.special import ndtr, ndtri

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.roles import Column, IgnoredColumn, TextColumn
from sktabembed._features.encoder import MAX_FLAG, MAX_SCALED, TableEncoder
from sktabembed._onnx.dates import unix_seconds
from sktabembed._onnx.graph import DOUBLE, FLOAT, INT32, INT64, STRING, Graph
from sktabembed._onnx.levels import level_codes
from sktabembed._onnx.steps import WRITERS
from sktabembed._onnx.text import read_strings
from sktabembed.preprocessing import CLIP, RANK_MARGIN, FeatureScaler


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


def encode(graph: Graph, encoder: TableEncoder) -> dict[str, str]:
    """Add an input for each column, and return the non-empty parts of ``Encoded``."""
    features, codes = _read(graph, encoder)
    parts = {"codes": graph.cast(graph.stack(codes), INT32)} if codes else {}
    if not features:
        return parts
    matrix = _finite(graph, graph.stack(features), encoder)
    missing = graph.is_nan(matrix)
    filled = graph.op("Where", missing, encoder.medians, matrix)

    def scaled(part: str, chosen: list[int], limit: float) -> str:
        values = graph.op("Gather", filled, chosen, axis=1)
        if part in encoder.scalers:
            values = _scale(graph, values, encoder.scalers[part])
        return graph.cast(graph.clip(values, -float(limit), float(limit)), FLOAT)

    if encoder.embedded:
        parts["numbers"] = parts["skip"] = scaled("numbers", encoder.embedded, MAX_SCALED)
    if "skip" in encoder.scalers:
        parts["skip"] = scaled("skip", encoder.embedded, MAX_SCALED)
    flags = [scaled("binary", encoder.binary, MAX_FLAG)] if encoder.binary else []
    if encoder.with_missing:
        flagged = graph.op("Gather", missing, encoder.with_missing, axis=1)
        flags.append(graph.cast(flagged, FLOAT))
    return parts | ({"flags": graph.stack(flags)} if flags else {})


def _finite(graph: Graph, matrix: str, encoder: TableEncoder) -> str:
    """Fail on an infinite input. ONNX cannot raise, so an index is put out of range."""
    is_input = np.array([not feature.is_derived for feature in encoder.numbers])
    is_infinite = graph.op("And", graph.op("IsInf", matrix), is_input)
    index = graph.cast(is_infinite, INT64)
    name = f"{graph.prefix}{len(graph.nodes)}: an input is infinite. Feed NaN for a missing value"
    return graph.op("Add", matrix, graph.op("Gather", [0.0], index, name=name))


def read_column(graph: Graph, column: Column) -> str:
    """Declare the column's input, and return its level codes, numbers or Unix seconds."""
    if not column.name:
        raise ValueError("A column has an empty name, which ONNX forbids. Rename it, and refit.")
    if isinstance(column, CategoryColumn):
        return level_codes(graph, column)
    if isinstance(column, DateColumn | NumberedDate):
        return unix_seconds(graph, column)
    return graph.input(column.name)


def _read(graph: Graph, encoder: TableEncoder) -> tuple[list[str], list[str]]:
    """Return the numbers and the codes, in the encoder's order."""
    used = (j for j, column in enumerate(encoder.columns) if not isinstance(column, IgnoredColumn))
    inputs = {j: read_column(graph, encoder.columns[j]) for j in used}
    texts = dict.fromkeys(j for step in encoder.steps for j in step.string_columns)
    strings = {j: read_strings(graph, encoder.columns[j], inputs.get(j)) for j in texts}
    made = []
    for step in encoder.steps:
        made += WRITERS[type(step)](graph, step, strings if step.string_columns else inputs)
    return encoder.arrange([inputs[j] for j in encoder.direct_columns] + made)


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
    z_scores = graph.clip(z_scores, -1e100, 1e100)
    square = graph.op("Div", graph.op("Mul", z_scores, z_scores), CLIP**2)
    return graph.op("Div", z_scores, graph.op("Sqrt", graph.op("Add", square, 1.0)))
