"""The derived features, as ONNX operations. ``steps`` says what a writer takes and returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from sktabembed._features.derived.arithmetic import Arithmetic
from sktabembed._features.derived.combinations import (
    MAX_WHOLE,
    MODULUS,
    MULTIPLIER,
    OTHER,
    Combinations,
)
from sktabembed._features.derived.deviations import Deviation
from sktabembed._onnx.graph import Graph, padded

OPERATIONS = {"/": "Div", "-": "Sub", "*": "Mul"}


def _arithmetic(graph: Graph, step: Arithmetic, columns: dict[int, str]) -> list[str]:
    # As `calculate` does, divide by 0 in place of -0. A runtime may optimise away an added 0.
    right = graph.op("Where", graph.op("Equal", columns[step.right], 0.0), 0.0, columns[step.right])
    values = graph.op(OPERATIONS[step.operator], columns[step.left], right)
    return [_limited(graph, values, step.low, step.high)]


def _limited(graph: Graph, values: str, low: float, high: float) -> str:
    """Clip the values. Unlike Min and Max, comparisons keep a NaN in every runtime."""
    for beyond, end in (("Less", low), ("Greater", high)):
        values = graph.op("Where", graph.op(beyond, values, end), end, values)
    return values


def _deviation(graph: Graph, step: Deviation, columns: dict[int, str]) -> list[str]:
    means = graph.op("Gather", step.means, columns[step.category])
    return [graph.op("Sub", columns[step.number], means)]


def _combinations(graph: Graph, step: Combinations, columns: dict[int, str]) -> list[str]:
    hashes: Any = np.int64(0)
    for j in step.columns:
        values = graph.op("Cast", columns[j], to=TensorProto.DOUBLE)
        if j in step.ranges:
            values = _limited(graph, values, *step.ranges[j])
        is_whole = graph.op(
            "And",
            graph.op("Equal", graph.op("Floor", values), values),
            graph.op("LessOrEqual", graph.op("Abs", values), MAX_WHOLE),
        )
        whole = graph.op("Where", is_whole, values, float(OTHER))
        whole = graph.op("Cast", whole, to=TensorProto.INT64)
        shifted = graph.op("Mul", hashes, np.int64(MULTIPLIER))
        hashes = graph.op("Mod", graph.op("Add", shifted, whole), np.int64(MODULUS))
    hashes = graph.op("Flatten", graph.op("Cast", hashes, to=TensorProto.DOUBLE), axis=1)
    keys = step.keys.astype(np.float64)
    position, size = graph.search(hashes, [keys])
    found = graph.op("Equal", hashes, graph.op("Gather", padded([keys], size, np.nan), position))
    position = graph.op("Squeeze", graph.op("Where", found, position, -1), [1])
    count, *statistics = (graph.op("Gather", own, position) for own in step.values.T.astype(float))
    parts = [_combinations(graph, part, columns)[1:] for part in step.parts]
    for i, own in enumerate(zip(*parts, strict=True)):
        terms = (graph.op("Mul", *pair) for pair in zip(own, step.part_weights, strict=True))
        is_unseen = graph.op("Less", position, 0)
        statistics[i] = graph.op("Where", is_unseen, graph.op("Sum", *terms), statistics[i])
    return [count, *statistics]


WRITERS: dict[type, Callable[[Graph, Any, dict[int, str]], list[str]]] = {
    Arithmetic: _arithmetic,
    Combinations: _combinations,
    Deviation: _deviation,
}
