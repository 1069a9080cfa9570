"""An ensemble's trees, as ONNX operations."""

import numpy as np
from onnx import TensorProto

from sktabembed._model.trees import Forest
from sktabembed._onnx.graph import Graph

LINKS = {"sigmoid": "Sigmoid", "softmax": "Softmax", "identity": "Identity"}


def mean_of_forests(graph: Graph, forests: list[Forest], parts: dict[str, str]) -> str:
    """Return what ``Trees.predict`` does, from the parts of ``Encoded`` that have any width."""
    total = graph.op("Sum", *(_forest(graph, forest, parts) for forest in forests))
    return graph.op("Div", total, float(len(forests)))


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
    based = graph.op("Add", graph.op("Cast", sums, to=TensorProto.DOUBLE), forest.base)
    return graph.op(LINKS[forest.link], based)
