"""Run NumPy code on the values of a graph, so that the code writes itself as ONNX operations."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sktabembed._onnx.graph import INT64, Graph

OPERATIONS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"absolute": "Abs", "exp": "Exp", "log": "Log", "floor": "Floor", "rint": "Round"},
    **{"maximum": "Max", "minimum": "Min", "greater": "Greater", "less": "Less", "equal": "Equal"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not", "matmul": "MatMul"},
}


@dataclass(eq=False)
class Value(NDArrayOperatorsMixin):
    """It stands for an array of booleans or of float64, which also serves as positions."""

    graph: Graph
    name: str

    def op(self, kind: str, *arguments: Any) -> Any:
        named = (a.name if isinstance(a, Value) else np.asarray(a, float) for a in arguments)
        return Value(self.graph, self.graph.op(kind, *named))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any) -> Any:
        if ufunc is np.remainder:
            return arguments[0] - np.floor(np.divide(*arguments)) * arguments[1]
        return self.op(OPERATIONS[ufunc.__name__], *arguments)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        graph, (first, *rest) = self.graph, arguments
        match function.__name__:
            case "any":
                return True
            case "where":
                return self.op("Where", *arguments)
            case "clip":
                return np.minimum(np.maximum(first, rest[0]), rest[1])
            case "nan_to_num":
                is_missing = Value(graph, graph.is_nan(self.name))
                return self.op("Where", is_missing, options.get("nan", 0), self)
            case "isin":
                return reduce(np.bitwise_or, [self == one for one in rest[0]], self > np.inf)
            case "column_stack":
                return Value(graph, graph.stack([one.name for one in first]))
            case "interp":
                return Value(graph, graph.interpolate(self[:, None].name, [np.array(rest)]))[:, 0]
        return NotImplemented

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        """The ``key`` has whole slices, and either positions or ``None``."""
        name = self.name
        if axes := [axis for axis, item in enumerate(key) if item is None]:
            name = self.graph.op("Unsqueeze", name, axes)
        for axis, item in reversed(list(enumerate(key))):
            if isinstance(item, int):
                name = self.graph.op("Gather", name, item, axis=axis)
        return Value(self.graph, name)

    def pick(self, table: np.ndarray) -> Any:
        positions = self.graph.cast(self.name, INT64)
        return Value(self.graph, self.graph.op("Gather", table.astype(float), positions))

    def astype(self, dtype: type) -> "Value":
        return self
