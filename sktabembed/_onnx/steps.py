"""Each feature step, as ONNX operations.

A writer takes the graph, the step and the typed columns by position: float64 numbers or int64
codes, of shape ``(n_rows,)``. It returns one such value for each of the step's features. A step
with ``string_columns`` gets their strings instead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sktabembed._columns.levels import UNSEEN
from sktabembed._features.calendar import CalendarEffects, day_numbers
from sktabembed._features.column_steps import LevelRanks, OtherUnits, StringParts, WordFlags
from sktabembed._features.cycles import DateCycles, position_in
from sktabembed._features.derived.arithmetic import Arithmetic, Deviation
from sktabembed._features.derived.combinations import (
    MAX_WHOLE,
    MODULUS,
    MULTIPLIER,
    OTHER,
    Combinations,
)
from sktabembed._features.level_statistics import LevelStatistics, ValueLevels
from sktabembed._features.text import TextNumbers
from sktabembed._onnx.graph import DOUBLE, INT64, Graph, padded
from sktabembed._onnx.levels import level_codes
from sktabembed._onnx.text import string_parts, text_numbers
from sktabembed._onnx.values import Value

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
        values = graph.cast(columns[j], DOUBLE)
        if j in step.ranges:
            values = _limited(graph, values, *step.ranges[j])
        if j in step.scales:
            values = graph.op("Round", graph.op("Mul", values, step.scales[j]))
        is_whole = graph.op(
            "And",
            graph.op("Equal", graph.op("Floor", values), values),
            graph.op("LessOrEqual", graph.op("Abs", values), MAX_WHOLE),
        )
        whole = graph.op("Where", is_whole, values, float(OTHER))
        whole = graph.cast(whole, INT64)
        shifted = graph.op("Mul", hashes, np.int64(MULTIPLIER))
        hashes = graph.op("Mod", graph.op("Add", shifted, whole), np.int64(MODULUS))
    position = graph.find(graph.cast(hashes, DOUBLE), step.keys.astype(np.float64))
    count, *statistics = (
        graph.op("Gather", table, position) for table in step.values.T.astype(float)
    )
    parts = [_combinations(graph, part, columns)[1:] for part in step.parts]
    for i, of_parts in enumerate(zip(*parts, strict=True)):
        terms = (graph.op("Mul", *pair) for pair in zip(of_parts, step.part_weights, strict=True))
        is_unseen = graph.op("Less", position, 0)
        statistics[i] = graph.op("Where", is_unseen, graph.op("Sum", *terms), statistics[i])
    return [count, *statistics]


def _date_cycles(graph: Graph, step: DateCycles, columns: dict[int, str]) -> list[str]:
    seconds: Any = Value(graph, _local_seconds(graph, step, columns))
    return [position_in(cycle, seconds).name for cycle in step.cycles]


def _calendar_effects(graph: Graph, step: CalendarEffects, columns: dict[int, str]) -> list[str]:
    if not step.effects:
        return []
    days = day_numbers(Value(graph, _local_seconds(graph, step.clock, columns)))
    return [days.pick(np.r_[table, 0]).name for table in step.by_day.values()]


def _local_seconds(graph: Graph, step: DateCycles, columns: dict[int, str]) -> str:
    seconds = columns[step.column]
    if step.cycles and step.changes:
        position, size = graph.search(graph.stack([seconds]), [np.array(step.changes)])
        offsets = graph.op("Gather", padded([np.array(step.offsets)], size, 0), position)
        seconds = graph.op("Add", seconds, graph.op("Squeeze", offsets, [1]))
    elif step.cycles and step.offsets:
        seconds = graph.op("Add", seconds, graph.input(step.offset_name))
    return seconds


def _level_statistics(graph: Graph, step: LevelStatistics, columns: dict[int, str]) -> list[str]:
    tables = [*step.statistics.T] + [step.recodes.astype(np.int64)] * step.has_frequent_levels
    return [graph.op("Gather", table, columns[step.column]) for table in tables]


def _value_levels(graph: Graph, step: ValueLevels, columns: dict[int, str]) -> list[str]:
    if not step.levels.size:
        return []
    values = graph.op("Floor", graph.op("Div", columns[step.column], step.width))
    return [graph.find(values, step.levels)]


def _level_ranks(graph: Graph, step: LevelRanks, columns: dict[int, str]) -> list[str]:
    codes = level_codes(graph, step.scale)
    ranks = graph.cast(codes, DOUBLE)
    return [graph.op("Where", graph.op("Equal", codes, UNSEEN), np.nan, ranks)]


def _other_units(graph: Graph, step: OtherUnits, columns: dict[int, str]) -> list[str]:
    values = [graph.input(name) for name in step.names]
    return values + [graph.cast(graph.op("Not", graph.is_nan(v)), DOUBLE) for v in values]


def _word_flags(graph: Graph, step: WordFlags, columns: dict[int, str]) -> list[str]:
    return [graph.input(name) for name in step.names]


WRITERS: dict[type, Callable[[Graph, Any, dict[int, str]], list[str]]] = {
    Arithmetic: _arithmetic,
    Combinations: _combinations,
    Deviation: _deviation,
    DateCycles: _date_cycles,
    CalendarEffects: _calendar_effects,
    LevelRanks: _level_ranks,
    OtherUnits: _other_units,
    WordFlags: _word_flags,
    LevelStatistics: _level_statistics,
    ValueLevels: _value_levels,
    StringParts: string_parts,
    TextNumbers: text_numbers,
}
