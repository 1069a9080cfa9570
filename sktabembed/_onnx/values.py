"""Run NumPy code on the values of a graph, so that the code writes itself as ONNX operations."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sktabembed._onnx.graph import DOUBLE, INT64, Graph

OPERATIONS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"absolute": "Abs", "exp": "Exp", "log": "Log", "floor": "Floor", "rint": "Round"},
    **{"maximum": "Max", "minimum": "Min", "greater": "Greater", "less": "Less", "equal": "Equal"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not", "matmul": "MatMul"},
    **{"remainder": "Mod", "sqrt": "Sqrt", "less_equal": "LessOrEqual"},
}
LOGICAL = ("Greater", "Less", "LessOrEqual", "Equal", "And", "Or", "Not")


@dataclass(eq=False)
class Value(NDArrayOperatorsMixin):
    """It stands for an array of float64, of int64 or of booleans."""

    graph: Graph
    name: str
    kind: str = "f"
    """As a NumPy dtype has it: ``"f"``, ``"i"`` or ``"b"``."""

    def op(self, operation: str, *arguments: Any) -> Any:
        """Add an operation. As in NumPy, arithmetic on integers alone is exact."""
        kinds = [a.kind if isinstance(a, Value) else np.asarray(a).dtype.kind for a in arguments]
        is_exact = "f" not in kinds and operation in ("Add", "Sub", "Mul", "Mod", "Where")
        if operation == "Mod" and not is_exact:  # On floats, ONNX keeps the dividend's sign.
            return arguments[0] - np.floor(np.divide(*arguments)) * arguments[1]
        dtypes = (bool if kind == "b" else np.int64 if is_exact else np.float64 for kind in kinds)
        pairs = zip(arguments, dtypes, strict=True)
        named = [a.astype(t).name if isinstance(a, Value) else np.asarray(a, t) for a, t in pairs]
        kind = "b" if operation in LOGICAL else "i" if is_exact else "f"
        return Value(self.graph, self.graph.op(operation, *named), kind)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **_: Any) -> Any:
        if ufunc is np.add and np.isscalar(arguments[1]) and arguments[1] == 0:
            # That turns -0 into 0, but a runtime may optimise it away.
            return self.op("Where", self == 0, 0, self)
        if ufunc in (np.expm1, np.sinh):  # Runtimes lack them for float64.
            rise = self.op("Exp", self)
            return rise - 1 if ufunc is np.expm1 else (rise - 1 / rise) / 2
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
                is_missing = Value(graph, graph.is_nan(self.name), "b")
                return self.op("Where", is_missing, options.get("nan", 0), self)
            case "isin":
                return reduce(np.bitwise_or, [self == one for one in rest[0]], self > np.inf)
            case "column_stack":
                return Value(graph, graph.stack([one.astype(float).name for one in first]))
            case "interp":
                return Value(graph, graph.interpolate(self[:, None].name, [np.array(rest)]))[:, 0]
            case "searchsorted" if rest[1:] == ["right"]:
                found = graph.search(self.astype(float)[:, None].name, [np.r_[-np.inf, first]])
                return Value(graph, found[0], "i")[:, 0]
        return NotImplemented

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        """The ``key`` has whole slices, and either positions or ``None``."""
        name = self.name
        if axes := [axis for axis, item in enumerate(key) if item is None]:
            name = self.graph.op("Unsqueeze", name, axes)
        for axis, item in reversed(list(enumerate(key))):
            if isinstance(item, int):
                name = self.graph.op("Gather", name, item, axis=axis)
        return Value(self.graph, name, self.kind)

    def pick(self, table: np.ndarray) -> Any:
        table = table if table.dtype.kind == "i" else table.astype(float)
        found = self.graph.op("Gather", table, self.astype(np.int64).name)
        return Value(self.graph, found, table.dtype.kind)

    def clip(self, low: float, high: float) -> Any:
        """Unlike the Min and Max of ``np.clip``, comparisons keep a NaN in every runtime."""
        return self.op("Where", self < low, low, self.op("Where", self > high, high, self))

    def astype(self, dtype: type) -> "Value":
        if (kind := np.dtype(dtype).kind) == self.kind:
            return self
        return Value(self.graph, self.graph.cast(self.name, INT64 if kind == "i" else DOUBLE), kind)
