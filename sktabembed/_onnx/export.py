"""Join the graphs of the encoder, the predictors and the target transform into one file."""

from typing import Any

import numpy as np
from onnx import helper

from sktabembed._model.foreign import ForeignModels
from sktabembed._model.model import Model
from sktabembed._onnx.columns import declare_unread, encode, read_column
from sktabembed._onnx.graph import DOUBLE, INT64, Graph, check_size
from sktabembed._onnx.later import GraphRows
from sktabembed._onnx.predictors import write_predictor
from sktabembed._onnx.values import Value
from sktabembed._storage.file import Place, write_bytes
from sktabembed._targets.transforms import (
    LOG1P_RANGE,
    MAX_ASINH,
    MIN_PROBABILITY,
    ClassTransform,
    Threshold,
    ValueTransform,
)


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


def _predict_standardized(graph: Graph, model: Model) -> str:
    encodings, terms, columns, later = {}, [], model.encoder.columns, model.later
    weights: list[Any] = list(model.weights)
    if later is not None:
        rows = GraphRows(graph, columns)
        horizons = later.horizons(rows)
        weights = list(later.weights)
        if later.column is not None:
            pairs = zip(weights, model.weights, strict=True)
            weights = [graph.op("Where", (horizons > 0)[:, None].name, *two) for two in pairs]
    for predictor, weight in zip(model.predictors.values(), weights, strict=True):
        assert not isinstance(predictor, ForeignModels)
        if (key := id(predictor.encoder)) not in encodings:
            encodings[key] = encode(graph, predictor.encoder)
        if not encodings[key]:
            raise ValueError("Every column is ignored (see column_roles_). Refit with others.")
        terms.append(graph.op("Mul", write_predictor(graph, predictor, encodings[key]), weight))
    total = graph.op("Sum", *terms)
    if fallback := model.fallback:
        is_new = graph.op("Less", graph.stack([read_column(graph, columns[fallback.column])]), 0)
        total = graph.op("Where", is_new, _predict_standardized(graph, fallback.model), total)
    if later is None:
        return total
    return str(later.predict(rows, Value(graph, total), horizons, model.target_transform).name)


def _decode_values(graph: Graph, values: str, transform: ValueTransform) -> None:
    if transform.asinh_targets:
        clipped = graph.clip(values, -MAX_ASINH, MAX_ASINH)
        rise, fall = graph.op("Exp", clipped), graph.op("Exp", graph.op("Neg", clipped))
        targets = np.arange(transform.n_outputs) // transform.n_quantiles
        sinh = graph.op("Div", graph.op("Sub", rise, fall), 2.0)
        values = graph.op("Where", np.isin(targets, transform.asinh_targets), sinh, values)
    scale, center = np.repeat([transform.scale, transform.center], transform.n_quantiles, axis=1)
    values = graph.op("Add", graph.op("Mul", values, scale), center)
    if transform.log1p:
        values = graph.op("Sub", graph.op("Exp", graph.clip(values, *LOG1P_RANGE)), 1.0)
    if transform.has_offset:
        offset = graph.stack([graph.input(graph.unused_name("offset"))])
        if transform.link == "log":
            values = graph.op("Mul", values, graph.op("Exp", offset))
        else:
            values = graph.op("Add", values, offset)
    if any(transform.signs):
        signs = np.repeat(transform.signs, transform.n_quantiles).astype(np.float64)
        has_wrong_sign = graph.op("Less", graph.op("Mul", values, signs), 0.0)
        values = graph.op("Where", has_wrong_sign, 0.0, values)
    shape = transform.decode(np.zeros((1, transform.n_outputs))).shape[1:]
    graph.output("prediction", graph.op("Reshape", values, [-1, *shape]), DOUBLE, shape)


def _decode_classes(
    graph: Graph, scores: str, transform: ClassTransform, threshold: Threshold
) -> None:
    shape = (transform.classes.size,)
    if transform.multilabel:
        labels = graph.cast(graph.op("Greater", scores, 0.5), INT64)
        graph.output("label", labels, INT64, shape)
    else:
        if transform.link == "sigmoid":
            # Clipped as in predict, or a certain answer would reach a threshold of 1.
            scores = graph.clip(scores, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            scores = graph.stack([graph.op("Sub", 1.0, scores), scores])
        if threshold is None:
            chosen = graph.op("ArgMax", scores, axis=1, keepdims=0)
        else:
            means = graph.op("MatMul", scores, np.c_[transform.ranks].astype(np.float64))
            reached = graph.cast(graph.op("GreaterOrEqual", means, np.atleast_1d(threshold)), INT64)
            chosen = graph.op("ReduceSum", reached, [1], keepdims=0)
        classes = _exportable(transform.classes if threshold is None else transform.ranked)
        labels = graph.op("Gather", classes, chosen)
        kind = helper.np_dtype_to_tensor_dtype(classes.dtype)
        if classes.dtype.kind == "i":  # A constant is widened to int64.
            labels = graph.cast(labels, kind)
        graph.output("label", labels, kind, ())
    graph.output("probabilities", scores, DOUBLE, shape)


def _exportable(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes.astype(classes.dtype.newbyteorder("="))
    if not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"ONNX has no type for class labels such as {classes[0]!r}. Refit with labels that "
            "are strings or numbers."
        )
    return classes.astype(object)
