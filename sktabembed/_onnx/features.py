"""The work of a ``TableEncoder``, as ONNX operations."""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column, IgnoredColumn
from sktabembed._features.column_steps import LevelRanks, OtherUnits, StringParts, WordFlags
from sktabembed._features.encoder import MAX_FLAG, MAX_SCALED, TableEncoder
from sktabembed._features.steps import FeatureStep
from sktabembed._features.text import TextNumbers
from sktabembed._model.trees import Forest
from sktabembed._onnx.columns import MISSING_PATTERN, NO_TEXT, level_codes, read_column
from sktabembed._onnx.graph import DOUBLE, FLOAT, INT32, INT64, STRING, Graph
from sktabembed._onnx.predictors import write_forest
from sktabembed._onnx.text import string_parts, text_numbers
from sktabembed._onnx.values import Value
from sktabembed.preprocessing import RANK_MARGIN, FeatureScaler


class GraphRows:
    """A graph's inputs in the place of a table, so that feature steps and ``Later`` run on them."""

    def __init__(self, graph: Graph, columns: list[Column]) -> None:
        self.graph, self.found = graph, dict[int, Any]()
        self._column = cache(lambda j: read_column(graph, columns[j]))
        self._strings = cache(lambda j: self._read_strings(columns[j], j))

    def __len__(self) -> int:
        return 1  # Such an array broadcasts to any number of rows.

    def __getitem__(self, j: int) -> Any:
        return self._column(j)

    def input(self, name: str) -> Value:
        return Value(self.graph, self.graph.input(name))

    def features(self: Any, step: FeatureStep) -> list[Any]:
        """Run the step. Only those that read raw columns have to be written a second time."""
        graph = self.graph
        match step:
            case LevelRanks():
                codes: Any = Value(graph, level_codes(graph, step.scale), "i")
                return [np.where(codes == UNSEEN, np.nan, codes)]
            case OtherUnits():
                values = list(map(self.input, step.names))
                flags = (graph.cast(graph.op("Not", graph.is_nan(v.name)), DOUBLE) for v in values)
                return values + [Value(graph, name) for name in flags]
            case WordFlags():
                return list(map(self.input, step.names))
            case StringParts():
                return string_parts(graph, step, self._strings(step.column))
            case TextNumbers():
                return text_numbers(graph, step, self._strings(step.column))
        return step.transform(self, None)

    def _read_strings(self, column: Column, j: int) -> str:
        """Return its strings: "" if missing, and known levels spelt as they were at fit."""
        graph, strings = self.graph, self.graph.input(column.name, STRING)
        if isinstance(column, CategoryColumn):
            table = np.array([*column.levels, ""], dtype=object)  # It may have stored no level.
            levels = graph.op("Gather", table, self[j].name)
            strings = graph.op("Where", graph.op("Equal", self[j].name, UNSEEN), strings, levels)
        is_missing = graph.op("RegexFullMatch", strings, pattern=MISSING_PATTERN)
        strings = graph.op("Where", is_missing, NO_TEXT, strings)
        # A spare row, since onnxruntime's operations on text fail on zero rows.
        return graph.op("Concat", strings, NO_TEXT, axis=0)

    def trees(self, forest: Forest, inputs: Value) -> Any:
        parts = {"numbers": self.graph.cast(inputs.name, FLOAT)}
        return Value(self.graph, write_forest(self.graph, forest, parts))[:, 0]


def encode(graph: Graph, encoder: TableEncoder) -> dict[str, str]:
    """Add an input for each column, and return the non-empty parts of ``Encoded``."""
    rows, columns = GraphRows(graph, encoder.columns), enumerate(encoder.columns)
    inputs = {j: rows[j] for j, column in columns if not isinstance(column, IgnoredColumn)}
    made = [value for step in encoder.steps for value in rows.features(step)]
    values = [inputs[j] for j in encoder.direct_columns] + made
    features, codes = encoder.arrange([value.name for value in values])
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


def _scale(graph: Graph, values: str, scaler: FeatureScaler) -> str:
    if scaler.method == "quantile":
        return graph.interpolate(values, [np.array([x, 2 * r - 1]) for x, r in scaler.knots_])
    if scaler.method == "normal":  # ONNX has no inverse of the normal distribution function.
        z = np.linspace(ndtri(RANK_MARGIN), -ndtri(RANK_MARGIN), 8192)
        ranks = graph.interpolate(values, scaler.knots_)
        return graph.interpolate(ranks, [np.array([ndtr(z), z])])
    return scaler._scale(Value(graph, values)).name
