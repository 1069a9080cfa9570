"""Write an ONNX graph one operation at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSET = 20
ML_OPSET = 2
RUNTIME_DOMAIN = "com.microsoft"
IR_VERSION = 10
MAX_BYTES = 2**31 - 2**24
DOUBLE, FLOAT, STRING = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.STRING
INT32, INT64 = TensorProto.INT32, TensorProto.INT64


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"The graph would take {n_bytes / 2**30:.1f} GiB, and an ONNX file holds 2 GiB. Fit "
            "fewer or smaller members, or serve the model from save()."
        )


class Graph:
    """Values are referred to by name; a number, an array or a tensor stands for a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[tuple[str, int], onnx.ValueInfoProto] = {}
        self._domains: set[str] = set()
        self.outputs: list[onnx.ValueInfoProto] = []
        # Inputs are named by the user, so every other name has an unlikely prefix.
        self.prefix = "bdbc1f6b/"

    def input(self, name: str, kind: int = DOUBLE) -> str:
        """Declare an input, unless it is declared already."""
        self.inputs[name, kind] = helper.make_tensor_value_info(name, kind, ["n_rows"])
        return name

    def unused_name(self, name: str) -> str:
        """Return the name, with underscores appended if an input has it."""
        while any(name == taken for taken, _ in self.inputs):
            name += "_"
        return name

    def output(self, name: str, value: str, kind: int, shape: tuple[int, ...]) -> None:
        name = self.unused_name(name)
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["n_rows", *shape]))

    def op(self, kind: str, *arguments: Any, n_results: int = 1, **attributes: Any) -> str:
        """Add an operation, and return the name of its first result."""
        names = [a if isinstance(a, str) else self._constant(a) for a in arguments]
        self._domains.add(attributes.get("domain", ""))
        result = f"{self.prefix}{kind}{len(self.nodes)}"
        results = [result, *(f"{result}_{i}" for i in range(1, n_results))]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return result

    def stack(self, columns: list[str]) -> str:
        """Turn values of shape ``(n,)`` or ``(n, width)`` into one matrix."""
        return self.op("Concat", *(self.op("Flatten", c, axis=1) for c in columns), axis=1)

    def cast(self, value: str, kind: int) -> str:
        return self.op("Cast", value, to=kind)

    def is_nan(self, value: str) -> str:
        return self.op("IsNaN", self.cast(value, FLOAT))

    def clip(self, value: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", value, low), high)

    def search(self, values: str, tables: list[np.ndarray]) -> tuple[str, int]:
        """Binary-search each column of ``values`` in the sorted table for that column.

        Returns the position of the last entry that is not larger (or of the first entry), in the
        tables as ``_padded`` lays them out, and the length that they are padded to.
        """
        size = 2 ** max(1, (max(map(len, tables)) - 1).bit_length())
        entries = self._constant(_padded(tables, size, np.nan))
        position = self.op("Expand", size * np.arange(len(tables)), self.op("Shape", values))
        for step in 2 ** np.arange(size.bit_length() - 1)[::-1]:
            further = self.op("Add", position, step)
            reached = self.op("GreaterOrEqual", values, self.op("Gather", entries, further))
            position = self.op("Where", reached, further, position)
        return position, size

    def interpolate(self, values: str, knots: list[np.ndarray]) -> str:
        """Apply ``numpy.interp`` to each column, with the knots for that column."""
        sources, images = [k[0] for k in knots], [k[1] for k in knots]
        lowest, highest = (np.array([source[end] for source in sources]) for end in (0, -1))
        values = self.clip(values, lowest, highest)
        position, size = self.search(values, sources)
        slopes = [np.diff(image) / np.diff(source) for source, image in knots]
        source, image, slope = (
            self.op("Gather", _padded(tables, size, 0), position)
            for tables in (sources, images, slopes)
        )
        return self.op("Add", image, self.op("Mul", slope, self.op("Sub", values, source)))

    def for_each_string(self, strings: str, body: Callable[["Graph", str], str]) -> str:
        """Map strings to a float64 matrix, by a ``body`` that turns one of them into a row."""
        inner = Graph()
        inner.prefix = f"{self.prefix}body{len(self.nodes)}/"
        string = helper.make_tensor_value_info(inner.prefix + "string", STRING, [])
        row = helper.make_tensor_value_info(body(inner, string.name), DOUBLE, None)
        graph = helper.make_graph(inner.nodes, inner.prefix, [string], [row], inner.constants)
        self._domains |= inner._domains
        return self.op("Scan", strings, body=graph, num_scan_inputs=1)

    def include(self, model: onnx.ModelProto, arguments: list[str]) -> str:
        """Run another graph on ``arguments``, and return its only output."""
        inner = onnx.compose.add_prefix(model, f"{self.prefix}network{len(self.nodes)}/").graph
        for argument, declared in zip(arguments, inner.input, strict=True):
            self.nodes.append(helper.make_node("Identity", [argument], [declared.name]))
        self.nodes += inner.node
        self.constants += inner.initializer
        return str(inner.output[0].name)

    def finish(self) -> onnx.ModelProto:
        for node in self.nodes:
            del node.metadata_props[:]  # torch's exporter leaves stack traces, with local paths.
        check_size(sum(part.ByteSize() for parts in (self.nodes, self.constants) for part in parts))
        inputs = list(self.inputs.values())
        graph = helper.make_graph(self.nodes, "model", inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        if RUNTIME_DOMAIN in self._domains:
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sktabembed"
        )
        onnx.checker.check_model(model)
        return model

    def _constant(self, value: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        array = np.asarray(value.cpu() if isinstance(value, Tensor) else value)
        # ONNX's shapes are int64, and NumPy 1 on Windows gives integers 32 bits.
        array = array.astype(np.int64) if array.dtype.kind == "i" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _padded(tables: list[np.ndarray], size: int, filler: float) -> np.ndarray:
    """Pad each table to ``size``, and join them end to end."""
    return np.concatenate([np.r_[table, np.full(size - len(table), filler)] for table in tables])
