"""Join the graphs of the encoder, the predictors and the target transform into one file."""

from typing import Any

import numpy as np
from onnx import helper

from sktabembed._model.foreign import ForeignModels
from sktabembed._model.model import Model
from sktabembed._onnx.columns import declare_unread
from sktabembed._onnx.features import GraphRows, encode
from sktabembed._onnx.graph import DOUBLE, INT64, Graph, check_size
from sktabembed._onnx.predictors import write_predictor
from sktabembed._onnx.values import Value
from sktabembed._storage.file import Place, write_bytes
from sktabembed._targets.transforms import ClassTransform, Threshold, ValueTransform


def export(model: Model, path: Place) -> None:
    graph, packs = Graph(), model.packs
    # The weights are checked first, since exporting them takes long.
    check_size(sum(tensor.nbytes for pack in packs for tensor in pack.network.parameters()))
    declare_unread(graph, model.encoder)
    outputs = _predict_standardized(graph, model)
    if isinstance(model.target_transform, ClassTransform):
        _decode_classes(graph, outputs, model.target_transform, model.threshold)
    else:
        _decode_values(graph, outputs, model.target_transform)
    write_bytes(path, graph.finish().SerializeToString())


def _predict_standardized(graph: Graph, model: Model) -> Any:
    encodings, terms, later = {}, [], model.later
    rows = GraphRows(graph, model.encoder.columns)
    weights: list[Any] = list(model.weights if later is None else later.weights)
    horizons: Any = later and later.horizons(rows)
    if later is not None and later.column is not None:
        pairs = zip(weights, model.weights, strict=True)
        weights = [np.where(horizons[:, None] > 0, *two) for two in pairs]
    for predictor, weight in zip(model.predictors.values(), weights, strict=True):
        assert not isinstance(predictor, ForeignModels)
        if (key := id(predictor.encoder)) not in encodings:
            encodings[key] = encode(graph, predictor.encoder)
        if not encodings[key]:
            raise ValueError("Every column is ignored (see column_roles_). Refit with others.")
        terms.append(Value(graph, write_predictor(graph, predictor, encodings[key])) * weight)
    total: Any = Value(graph, graph.op("Sum", *(term.name for term in terms)))
    if fallback := model.fallback:
        is_new = rows[fallback.column][:, None] < 0
        total = np.where(is_new, _predict_standardized(graph, fallback.model), total)
    return total if later is None else later.predict(rows, total, horizons, model.target_transform)


def _decode_values(graph: Graph, values: Any, transform: ValueTransform) -> None:
    values = transform.unscaled(values)
    if transform.has_offset:
        offset = Value(graph, graph.input(graph.unused_name("offset")))[:, None]
        values = values * np.exp(offset) if transform.link == "log" else values + offset
    if any(transform.signs):
        signs = np.repeat(transform.signs, transform.n_quantiles)
        values = np.where(values * signs < 0, 0.0, values)
    shape = transform.decode(np.zeros((1, transform.n_outputs))).shape[1:]
    graph.output("prediction", graph.op("Reshape", values.name, [-1, *shape]), DOUBLE, shape)


def _decode_classes(
    graph: Graph, scores: Any, transform: ClassTransform, threshold: Threshold
) -> None:
    shape = (transform.classes.size,)
    scores = transform.decode(scores) if transform.link == "sigmoid" else scores
    if transform.multilabel:
        graph.output("label", (scores > 0.5).astype(np.int64).name, INT64, shape)
    else:
        if threshold is None:
            chosen = graph.op("ArgMax", scores.name, axis=1, keepdims=0)
        else:
            is_reached = np.atleast_1d(threshold) <= scores @ np.c_[transform.ranks]
            chosen = graph.op("ReduceSum", is_reached.astype(np.int64).name, [1], keepdims=0)
        classes = _exportable(transform.classes if threshold is None else transform.ranked)
        labels = graph.op("Gather", classes, chosen)
        kind = helper.np_dtype_to_tensor_dtype(classes.dtype)
        if classes.dtype.kind == "i":  # A constant is widened to int64.
            labels = graph.cast(labels, kind)
        graph.output("label", labels, kind, ())
    graph.output("probabilities", scores.name, DOUBLE, shape)


def _exportable(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes.astype(classes.dtype.newbyteorder("="))
    if not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"ONNX has no type for class labels such as {classes[0]!r}. Refit with labels that "
            "are strings or numbers."
        )
    return classes.astype(object)
