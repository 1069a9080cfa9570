"""The predictors as ONNX operations: trees and tanh MLPs by hand, and other networks by torch."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktabembed._features.encoder import TableEncoder
from sktabembed._model.pack import Pack
from sktabembed._model.trees import Forest, Trees
from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import MAX_LOG, TanhMLP, as_tanh_mlp
from sktabembed._onnx.graph import DOUBLE, INT64, OPSET, Graph
from sktabembed._runtime import default_modes

# The exporter would take a size that it meets twice, or a size of 1, for a constant.
N_EXAMPLE_ROWS = 251
LINKS = {"sigmoid": "Sigmoid", "softmax": "Softmax", "identity": "Identity", "log": "Exp"}
ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "silu": "Sigmoid"}


def write_predictor(graph: Graph, predictor: Pack | Trees, parts: dict[str, str]) -> str:
    """Return its standardised predictions as float64, from the non-empty parts of ``Encoded``."""
    if isinstance(predictor, Trees):
        total = graph.op(
            "Sum", *(write_forest(graph, forest, parts) for forest in predictor.forests)
        )
        return graph.op("Div", total, float(len(predictor.forests)))
    # torch's exporter takes over a second for each pack, and the default has many.
    if predictor.neighbors is None and (mlp := as_tanh_mlp(predictor.network)):
        return _mean_prediction(graph, predictor, _tanh_mlp(graph, mlp, predictor.encoder, parts))
    mean = graph.include(_network_graph(predictor, list(parts)), list(parts.values()))
    return graph.cast(mean, DOUBLE)


def _tanh_mlp(graph: Graph, network: TanhMLP, encoder: TableEncoder, parts: dict[str, str]) -> str:
    """Return the head's outputs ``(m, n, d_out)``. Each kind of input adds to the first layer."""
    mlp, shares = network.mlp, network.level_shares
    widths = [len(encoder.embedded) * network.has_skip, encoder.n_flags, *map(len, shares)]
    weight = mlp.input_weight()
    embedded, skip, flags, *by_category = weight.split([weight.shape[1] - sum(widths), *widths], 1)
    x = graph.op("Identity", mlp.get_parameter("layers.0.bias"))
    inputs = parts | {"numbers": _embedding(graph, network, parts)} if network.embedding else parts
    for part, block in {"numbers": embedded, "skip": skip, "flags": flags}.items():
        if block.numel():
            x = graph.op("Add", x, graph.op("MatMul", inputs[part], block))
    for j, (levels, share) in enumerate(zip(by_category, shares, strict=True)):
        table = F.pad(levels - share[None] @ levels, (0, 0, 0, 1))  # The last row is for code -1.
        codes = graph.op("Gather", parts["codes"], j, axis=1)
        x = graph.op("Add", x, graph.op("Gather", table, codes, axis=1))
    for layer in [*mlp.layers[1:], mlp.head]:
        active = graph.op(ACTIVATIONS[mlp.activation], x)
        active = graph.op("Mul", x, active) if mlp.activation == "silu" else active
        x = graph.op("Add", graph.op("MatMul", active, layer.weight), layer.bias)
    return x


def _embedding(graph: Graph, network: TanhMLP, parts: dict[str, str]) -> str:
    """Return the embedded numbers and components, of shape ``(m, n, k * d)``."""
    embedding: Any = network.embedding
    x, table = parts["numbers"], embedding.table
    m, _, n_knots, d = table.shape
    if network.projection:
        weight, bias = network.projection
        mixed = graph.op("Tanh", graph.op("Add", graph.op("MatMul", parts["skip"], weight), bias))
        x = graph.op("Concat", graph.op("Expand", x, [m, 1, 1]), mixed, axis=2)
    one, first_rows = np.float32(1), embedding.first_rows(table)
    x = graph.op("Add", graph.clip(x, -one, one), one)
    x = graph.op("Mul", x, np.float32((n_knots - 1) / 2))
    lower = graph.op("Min", graph.op("Floor", x), np.float32(n_knots - 2))
    knots = graph.op("Identity", table.flatten(0, 2))
    rows = graph.op("Add", graph.cast(lower, INT64), first_rows)
    below, above = (graph.op("Gather", knots, i) for i in (rows, graph.op("Add", rows, 1)))
    fraction = graph.op("Unsqueeze", graph.op("Sub", x, lower), [-1])
    x = graph.op("Add", below, graph.op("Mul", graph.op("Sub", above, below), fraction))
    return graph.op("Reshape", x, [0, 0, first_rows.shape[2] * d])


def _mean_prediction(graph: Graph, pack: Pack, outputs: str) -> str:
    """Apply the curve, the temperature and the link to the head's outputs, and average them."""
    x, transform = graph.cast(outputs, DOUBLE), pack.target_transform
    if pack.network.curve:
        depth, ceiling = map(float, pack.network.curve)
        x = graph.op("Exp", graph.op("Min", graph.op("Div", x, depth), ceiling))
        x = graph.op("Mul", graph.op("Sub", x, 1.0), depth)
    x = graph.op("Div", x, float(pack.temperature))
    if (link := transform.link) == "sorted":
        q = transform.n_quantiles
        by_target = graph.op("Reshape", x, [0, 0, transform.n_outputs // q, q])
        ordered = graph.op("TopK", by_target, [q], n_results=2, largest=0)
        x = graph.op("Reshape", ordered, graph.op("Shape", x))
    else:
        x = graph.op(LINKS[link], graph.clip(x, -MAX_LOG, MAX_LOG) if link == "log" else x)
    weighted = graph.op("Mul", x, pack.member_weights[:, None, None])
    return graph.op("ReduceSum", weighted, [0], keepdims=0)


class _Averaged(nn.Module):
    def __init__(self, pack: Pack, parts: list[str]) -> None:
        super().__init__()
        self.network, self.parts = copy.deepcopy(pack.network).cpu(), parts
        self.pack = replace(pack, network=self.network)
        if pack.neighbors is not None:  # The stored rows' keys become constants of the graph.
            self.pack.neighbors = replace(pack.neighbors)
            with torch.no_grad():
                self.pack.neighbors.index(self.network)

    def forward(self, tensors: list[Tensor]) -> Tensor:
        named, empty = dict(zip(self.parts, tensors, strict=True)), tensors[0][:, :0].float()
        parts = (named.get(part, empty) for part in Batch._fields)
        return self.pack.average(Batch.for_all(self.network.n_members, parts))


def _network_graph(pack: Pack, parts: list[str]) -> onnx.ModelProto:
    """Return a graph from the named parts of ``Encoded`` to the members' mean prediction."""
    blank = pack.encoder.blank(N_EXAMPLE_ROWS)
    example = [torch.from_numpy(getattr(blank, part)) for part in parts]
    rows = {0: torch.export.Dim.DYNAMIC}
    try:
        with _quiet(), default_modes():
            program = torch.onnx.export(
                _Averaged(pack, parts).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=([rows] * len(parts),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        custom = [repr(getattr(pack.architecture, part)) for part in pack.architecture.custom]
        raise ValueError(
            f"torch cannot export {' with '.join(custom) or 'this network'} to ONNX. Serve it from "
            "save() or a pickle, or rewrite the operation that the error above names."
        ) from error
    assert program is not None
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, which reports on its internals and on libraries that we do not use."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def write_forest(graph: Graph, forest: Forest, parts: dict[str, str]) -> str:
    columns = [parts[part] for part in ("numbers", "flags") if part in parts]
    for j, values in enumerate(forest.level_values):
        columns.append(graph.op("Gather", values, graph.op("Gather", parts["codes"], j, axis=1)))
    positions, n_outputs = np.arange(len(forest.features)), len(forest.base)
    trees = np.searchsorted(forest.roots, positions, side="right") - 1
    first, is_leaf = forest.roots[trees], forest.children[:, 0] == positions
    children = np.where(is_leaf[:, None], 0, forest.children - first[:, None])
    leaves, width = np.flatnonzero(is_leaf), forest.values.shape[1]
    outputs = (trees[leaves, None] * width + np.arange(width)) % n_outputs
    sums = graph.op(
        "TreeEnsembleRegressor",
        graph.stack(columns),
        domain="ai.onnx.ml",
        n_targets=n_outputs,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=(positions - first).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=forest.features.tolist(),
        nodes_values=forest.thresholds.tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        target_treeids=trees[leaves].repeat(width).tolist(),
        target_nodeids=(positions - first)[leaves].repeat(width).tolist(),
        target_ids=outputs.ravel().tolist(),
        target_weights=forest.values[leaves].ravel().tolist(),
    )
    based = graph.op("Add", graph.cast(sums, DOUBLE), forest.base)
    return graph.op(LINKS[forest.link], based)
