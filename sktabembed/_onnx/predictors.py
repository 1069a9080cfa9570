"""The predictors as ONNX operations: trees by hand, and networks through torch's exporter."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from sktabembed._model.pack import Pack
from sktabembed._model.trees import Forest, Trees
from sktabembed._nn.inputs import Batch
from sktabembed._onnx.graph import DOUBLE, OPSET, Graph
from sktabembed._runtime import default_modes

# The exporter would take a size that it meets twice, or a size of 1, for a constant.
N_EXAMPLE_ROWS = 251
LINKS = {"sigmoid": "Sigmoid", "softmax": "Softmax", "identity": "Identity"}


def write_predictor(graph: Graph, predictor: Pack | Trees, parts: dict[str, str]) -> str:
    """Return its standardised predictions as float64, from the non-empty parts of ``Encoded``."""
    if isinstance(predictor, Pack):
        mean = graph.include(_network_graph(predictor, list(parts)), list(parts.values()))
        return graph.cast(mean, DOUBLE)
    total = graph.op("Sum", *(_forest(graph, forest, parts) for forest in predictor.forests))
    return graph.op("Div", total, float(len(predictor.forests)))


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


def _forest(graph: Graph, forest: Forest, parts: dict[str, str]) -> str:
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
