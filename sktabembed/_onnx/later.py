"""The work of ``Later``, as ONNX operations."""

import numpy as np
from scipy.special import logit

from sktabembed._columns.roles import Column
from sktabembed._model.shifts import MAX_TREND_HORIZON, Later
from sktabembed._onnx.columns import read_column
from sktabembed._onnx.graph import Graph
from sktabembed._targets.transforms import MIN_PROBABILITY


def horizons(graph: Graph, later: Later, columns: list[Column]) -> tuple[str, str]:
    """Return whether each row is later, and its horizon, both of shape ``(n_rows, 1)``."""
    if later.column is None:  # Then there is no trend either.
        return graph.op("Identity", np.array([[True]])), graph.op("Identity", np.zeros((1, 1)))
    times = graph.stack([read_column(graph, columns[later.column])])
    is_later, ahead = graph.op("Greater", times, later.end), graph.op("Sub", times, later.end)
    return is_later, graph.op("Where", is_later, graph.op("Div", ahead, later.span), 0.0)


def adjust(graph: Graph, later: Later, coded: str, is_later: str, horizon: str, link: str) -> str:
    if later.temperature != 1:
        return graph.op("Where", is_later, _softened(graph, later, coded, link), coded)
    rises = graph.op("Mul", graph.op("Min", horizon, MAX_TREND_HORIZON), later.slopes)
    if link == "log":
        return graph.op("Mul", coded, graph.op("Exp", rises))
    return graph.op("Add", coded, rises)


def _softened(graph: Graph, later: Later, coded: str, link: str) -> str:
    low, high, share = MIN_PROBABILITY, 1 - MIN_PROBABILITY, 1 / later.temperature
    own, center = graph.op("Min", graph.op("Max", coded, low), high), later.center.clip(low, high)
    if link == "sigmoid":
        own = graph.op("Div", own, graph.op("Sub", 1.0, own))
    pull = (1 - share) * (logit(center) if link == "sigmoid" else np.log(center))
    logits = graph.op("Add", graph.op("Mul", graph.op("Log", own), share), pull.astype(np.float64))
    return graph.op("Sigmoid", logits) if link == "sigmoid" else graph.op("Softmax", logits, axis=1)
