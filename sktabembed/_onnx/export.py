"""Join the columns' graph, the network's and the target's."""

import os

import numpy as np
from onnx import TensorProto, helper

from sktabembed._columns.targets import MAX_SQUEEZED, ClassCoding, ValueCoding
from sktabembed._model.model import Model
from sktabembed._onnx.columns import encode
from sktabembed._onnx.graph import Graph
from sktabembed._onnx.network import network_graph
from sktabembed._storage.file import write_atomically


def export(model: Model, path: str | os.PathLike[str]) -> None:
    if model.neighbors is not None:
        raise ValueError(
            "A model with n_neighbors cannot be exported to ONNX. Refit it with n_neighbors=0, or "
            "serve it from save()."
        )
    graph = Graph()
    parts = encode(graph, model.encoder)
    if not parts:
        raise ValueError("Every column is ignored (see column_roles_), so a graph has no input.")
    pooled = graph.include(network_graph(model, list(parts)), list(parts.values()))
    pooled = graph.op("Cast", pooled, to=TensorProto.DOUBLE)
    if isinstance(model.coding, ClassCoding):
        _decode_classes(graph, pooled, model.coding)
    else:
        _decode_values(graph, pooled, model.coding)
    write_atomically(path, graph.finish().SerializeToString())


def _decode_values(graph: Graph, pooled: str, coding: ValueCoding) -> None:
    if coding.squeezed:
        clipped = graph.clip(pooled, MAX_SQUEEZED)
        rise, fall = graph.op("Exp", clipped), graph.op("Exp", graph.op("Neg", clipped))
        chosen = np.isin(np.arange(coding.n_outputs) // coding.n_quantiles, coding.squeezed)
        sinh = graph.op("Div", graph.op("Sub", rise, fall), 2.0)
        pooled = graph.op("Where", chosen, sinh, pooled)
    scale, center = (np.repeat(v, coding.n_quantiles) for v in (coding.scale, coding.center))
    values = graph.op("Add", graph.op("Mul", pooled, scale), center)
    shape = coding.decode(np.zeros((1, coding.n_outputs))).shape[1:]
    graph.output("prediction", graph.op("Reshape", values, [-1, *shape]), TensorProto.DOUBLE, shape)


def _decode_classes(graph: Graph, pooled: str, coding: ClassCoding) -> None:
    shape = (coding.classes.size,)
    if coding.multilabel:
        labels = graph.op("Cast", graph.op("Greater", pooled, 0.5), to=TensorProto.INT64)
        graph.output("label", labels, TensorProto.INT64, shape)
    else:
        if coding.link == "sigmoid":
            pooled = graph.stack([graph.op("Sub", 1.0, pooled), pooled])
        classes = _exportable(coding.classes)
        labels = graph.op("Gather", classes, graph.op("ArgMax", pooled, axis=1, keepdims=0))
        graph.output("label", labels, helper.np_dtype_to_tensor_dtype(classes.dtype), ())
    graph.output("probabilities", pooled, TensorProto.DOUBLE, shape)


def _exportable(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"ONNX has no type for class labels such as {classes[0]!r}. Refit with labels that "
            "are strings or numbers."
        )
    return classes.astype(object)
