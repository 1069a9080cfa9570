"""Each feature step, as ONNX operations.

A writer takes the graph, the step and the typed columns by position: float64 numbers or int64
codes, of shape ``(n_rows,)``. It returns one such value for each of the step's features.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sktabembed._features.cycles import DAY, PERIODS, WEEKDAY_OFFSET, DateCycles
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._onnx.graph import Graph


def _date_cycles(graph: Graph, step: DateCycles, columns: dict[int, str]) -> list[str]:
    return [_position_in(graph, cycle, columns[step.column]) for cycle in step.cycles]


def _position_in(graph: Graph, cycle: str, seconds: str) -> str:
    def remainder(value: str, period: float) -> str:
        turns = graph.op("Floor", graph.op("Div", value, period))
        return graph.op("Sub", value, graph.op("Mul", turns, period))

    if cycle == "weekday":
        days = graph.op("Floor", graph.op("Div", seconds, DAY))
        return remainder(graph.op("Add", days, float(WEEKDAY_OFFSET)), 7.0)
    return graph.op("Div", remainder(seconds, PERIODS[cycle]), PERIODS[cycle])


def _level_statistics(graph: Graph, step: LevelStatistics, columns: dict[int, str]) -> list[str]:
    tables = [*step.statistics.T] + [step.recodes.astype(np.int64)] * step.has_frequent_levels
    return [graph.op("Gather", table, columns[step.column]) for table in tables]


WRITERS: dict[type, Callable[[Graph, Any, dict[int, str]], list[str]]] = {
    DateCycles: _date_cycles,
    LevelStatistics: _level_statistics,
}
