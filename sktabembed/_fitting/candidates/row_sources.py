"""Which rows a pack trains on: all of its splits', or made-up ones.

Made-up rows are labelled by extra trees. A pack *distilled* from those errs as trees do, which is
unlike the other packs. The trees are then thrown away.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np

from sktabembed._data.splits import Split
from sktabembed._features.encoder import Encoded
from sktabembed._fitting.forests import fit_extra_trees, level_values
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import truth_of
from sktabembed._model.trees import tree_inputs
from sktabembed._runtime import side_by_side

# This many rows are made up for each real one, up to a number of rows and of values.
COPIES, MAX_ROWS, MAX_VALUES = 25, 80_000, 2_000_000
# A made-up row takes up to this share of its values from another row, or about one if that is more.
MAX_SHARE = 0.12
# The trees are grown in full where they can be: a pack learns far less from smoother ones.
N_TREES, MAX_LEAVES = 24, 12_000

RowSource = Literal["all", "distilled"]
Labelled = tuple[Encoded, np.ndarray, np.ndarray]


def training_rows(
    sources: Sequence[RowSource], rows: Prepared, seed: int
) -> tuple[Prepared, list[np.ndarray]]:
    """Return the rows with any that are made up, and the positions that each member trains on."""
    members = [split.train for split in rows.splits]
    students = [i for i, source in enumerate(sources) if source == "distilled"]
    shown, made_up = with_made_up_rows(rows, [rows.splits[i] for i in students], seed)
    for i, index in zip(students, made_up, strict=True):
        members[i] = index
    return shown, members


def with_made_up_rows(
    rows: Prepared, splits: Sequence[Split], seed: int
) -> tuple[Prepared, list[np.ndarray]]:
    """Append rows labelled by trees that know only a split's training rows, for each split.

    Also return each split's positions of them.
    """
    if not splits:
        return rows, []
    distinct = {split.train.tobytes(): split for split in splits}
    rngs = np.random.default_rng(seed).spawn(len(distinct))
    pairs = zip(distinct.values(), rngs, strict=True)
    made = side_by_side([partial(_made_up_rows, rows, *pair) for pair in pairs])
    edges = np.cumsum([len(rows.target), *(len(target) for _, target, _ in made)])
    places = dict(zip(distinct, pairwise(edges), strict=True))
    parts, targets, weights = zip(*made, strict=True)
    encoded = Encoded._make(map(np.concatenate, zip(*parts, strict=True)))
    longer = rows.appended(encoded, np.concatenate(targets), np.concatenate(weights))
    return longer, [np.arange(*places[split.train.tobytes()]) for split in splits]


def _made_up_rows(rows: Prepared, split: Split, rng: np.random.Generator) -> Labelled:
    real, weights = rows.seen_by(split, split.train), rows.weights[split.train]
    count = min(COPIES * len(weights), MAX_ROWS, MAX_VALUES // real.n_features)
    sources = np.resize(rng.permutation(len(weights)), count)
    made_up = _with_swaps(real.take(sources), real.take(rng.permutation(sources)), rng)
    levels, transform = level_values(rows, split.train), rows.target_transform
    truth = truth_of(transform, rows.target[split.train])
    X, X_new = tree_inputs(real, levels), tree_inputs(made_up, levels)
    labels = _predict_by_trees(X, truth, weights, X_new, rng)
    if transform.link == "softmax":  # The loss takes classes, so draw one by its probability.
        totals = labels.cumsum(axis=1)
        labels = (totals < rng.random((count, 1)) * totals[:, -1:]).sum(axis=1, keepdims=True)
    return made_up, labels.astype(rows.target.dtype), weights[sources]


def _with_swaps(real: Encoded, others: Encoded, rng: np.random.Generator) -> Encoded:
    """Give each row some values of another, so that the rows surround the real ones."""
    shares = rng.uniform(0, max(MAX_SHARE, 1 / real.n_features), (len(real.codes), 1))
    numbers, flags, codes = (
        rng.random(part.shape, np.float32) < shares
        for part in (real.numbers, real.flags, real.codes)
    )
    return Encoded._make(map(np.where, (numbers, numbers, flags, codes), others, real))


def _predict_by_trees(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, X_new: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    leaf = max(1, len(y) // MAX_LEAVES)
    trees = fit_extra_trees(X, y, weights, N_TREES, rng, min_samples_leaf=leaf, max_features=0.5)
    return np.asarray(sum(tree.predict(X_new).reshape(len(X_new), -1) for tree in trees) / N_TREES)
