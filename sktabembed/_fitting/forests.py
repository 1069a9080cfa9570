"""Fit scikit-learn's trees on encoded rows, and turn them into a ``Forest`` of plain arrays."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from sktabembed._features.level_statistics import LevelSums
from sktabembed._features.steps import Supervision
from sktabembed._fitting.rows import Prepared
from sktabembed._model.trees import Forest


class Nodes(NamedTuple):
    """One of scikit-learn's trees."""

    is_leaf: np.ndarray
    left: np.ndarray
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray


def averaged_nodes(tree: Any) -> Nodes:
    left, right = tree.children_left, tree.children_right
    return Nodes(left < 0, left, right, tree.feature, tree.threshold, tree.value[:, :, 0])


def boosted_nodes(nodes: Any) -> Nodes:
    parts = (nodes[name] for name in ("left", "right", "feature_idx", "num_threshold"))
    return Nodes._make([nodes["is_leaf"] > 0, *parts, nodes["value"][:, None]])


def join_trees(
    level_values: list[np.ndarray], link: str, base: np.ndarray, trees: list[Nodes], share: float
) -> Forest:
    """Join the trees, and multiply their values by ``share``."""
    sizes = [len(tree.is_leaf) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    nodes = Nodes._make(map(np.concatenate, zip(*trees, strict=True)))
    children = np.column_stack([nodes.left, nodes.right]) + np.repeat(roots, sizes)[:, None]
    children[nodes.is_leaf] = np.flatnonzero(nodes.is_leaf)[:, None]
    # Round thresholds down, so that they split float32 values exactly as before.
    rounded = nodes.thresholds.astype(np.float32)
    lower = np.nextafter(rounded, np.float32(-np.inf))
    return Forest(
        level_values,
        link,
        base,
        roots,
        np.where(nodes.is_leaf, 0, nodes.features).astype(np.int32),
        np.where(rounded > nodes.thresholds, lower, rounded),
        children.astype(np.int32),
        (share * nodes.values).astype(np.float32),
    )


def fit_extra_trees(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    count: int,
    rng: np.random.Generator,
    **options: Any,
) -> list[Any]:
    """Return the ``tree_`` of each of ``count`` extra trees. ``y`` has a column for each output.

    ``ExtraTreesRegressor`` spends longer on cloning and joblib than on growing a small tree.
    """
    tree = ExtraTreeRegressor(random_state=np.random.RandomState(rng.integers(2**31)), **options)
    X = np.asfortranarray(X, dtype=np.float32)
    with config_context(skip_parameter_validation=True):
        return [tree.fit(X, y, weights, check_input=False).tree_ for _ in range(count)]


def level_values(rows: Prepared, train: np.ndarray, n_slopes: int = 0) -> list[np.ndarray]:
    """Rank each category's levels by their effect on the target in the training rows.

    That is on its mean, and on its slope along the first ``n_slopes`` numbers.
    """
    target, weights, lines = rows.target[train], rows.weights[train], []
    signal, one_fold = rows.target_transform.signal(target, target), np.zeros(len(train), int)
    signal = np.hstack([signal, signal[:, :1] * rows.encoded.numbers[train, :n_slopes]])
    for codes, shares in zip(rows.encoded.codes.T, rows.encoder.frequencies, strict=True):
        sums = LevelSums(signal.shape[1])
        sums.add(len(shares), codes[train], Supervision(signal, weights, one_fold))
        effects = sums.statistics()
        direction = np.linalg.svd(effects, full_matrices=False)[2][0]
        line = effects @ (direction * np.sign(direction[np.abs(direction).argmax()]))
        # Ranks, since the effects of a weak category are too small for a tree to tell apart.
        lines.append(np.argsort(np.argsort(line, kind="stable")).astype(np.float32))
    return lines
