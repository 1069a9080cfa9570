"""Decision trees as plain arrays, so that a stored model needs no code of scikit-learn's."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, softmax

from sktabembed._features.encoder import Encoded, TableEncoder

# The most (row, tree) pairs traversed at a time, few enough to stay in the processor's cache.
MAX_PAIRS = 2**16
# The tree levels to descend between two checks for pairs that have reached a leaf.
STRIDE = 3


@dataclass
class Forest:
    """Trees whose leaves add up. The arrays from ``features`` on have an entry for each node."""

    level_values: list[np.ndarray]
    """For each category, the number that stands for each level; the last is for an unknown one."""
    link: str
    base: np.ndarray
    """What the leaves are added to, one value for each output."""
    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """Each node's children: for values up to the threshold, then above. A leaf points to itself."""
    values: np.ndarray
    """Leaf values: (n_nodes, n_outputs), or (n_nodes, 1) if each tree serves one output in turn."""

    def predict(self, encoded: Encoded) -> np.ndarray:
        """Return probabilities, or values on the scale of the standardised target."""
        X, size = tree_inputs(encoded, self.level_values), max(1, MAX_PAIRS // len(self.roots))
        sums = [self.terms(X[start : start + size]).sum(1) for start in range(0, len(X), size)]
        return self.linked(np.concatenate([np.empty((0, len(self.base))), *sums]))

    def terms(self, X: np.ndarray) -> np.ndarray:
        """Return what each round of trees adds, of shape (n_rows, n_rounds, n_outputs)."""
        leaves = np.tile(self.roots, len(X))
        pairs, nodes = np.arange(len(leaves)), leaves
        starts = np.repeat(np.arange(len(X)) * X.shape[1], len(self.roots))
        while pairs.size:
            for _ in range(STRIDE):
                is_above = X.take(starts + self.features.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + is_above)
            leaves[pairs] = nodes
            unfinished = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            pairs, nodes, starts = (part.take(unfinished) for part in (pairs, nodes, starts))
        return self.values[leaves].astype(np.float64).reshape(len(X), -1, len(self.base))

    def linked(self, sums: np.ndarray) -> np.ndarray:
        outputs = sums + self.base
        links = {"softmax": partial(softmax, axis=-1), "sigmoid": expit, "log": np.exp}
        return np.asarray(links[self.link](outputs) if self.link in links else outputs)


@dataclass
class Trees:
    """The mean of several forests, one for each cross-validation fold."""

    encoder: TableEncoder
    forests: list[Forest]

    def predict(self, encoded: Encoded) -> np.ndarray:
        return np.mean([forest.predict(encoded) for forest in self.forests], axis=0)

    @property
    def member_weights(self) -> np.ndarray:
        return np.full(len(self.forests), 1 / len(self.forests))

    def predict_by_member(self, encoded: Encoded) -> np.ndarray:
        """Split the rows evenly among the forests, and return ``(m, n, d_out)``."""
        runs = np.arange(len(encoded.codes)).reshape(len(self.forests), -1)
        pairs = zip(self.forests, runs, strict=True)
        return np.stack([forest.predict(encoded.take(run)) for forest, run in pairs])


def tree_inputs(encoded: Encoded, level_values: list[np.ndarray]) -> np.ndarray:
    """Return one matrix of the scaled numbers, the flags and a number for each category."""
    levels = [values[codes] for values, codes in zip(level_values, encoded.codes.T, strict=True)]
    columns = np.column_stack([encoded.numbers, encoded.flags, *levels])
    return np.ascontiguousarray(columns, dtype=np.float32)
