"""Measure how well each column predicts the target alone, to find leaks.

The rows are sorted by a feature, and each is predicted by the next, never by itself. Half the mean
squared error of that is the variance which the feature leaves, whatever the shape of its effect.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.steps import TypedTable
from sktabembed._fitting.rows import Prepared
from sktabembed._targets.transforms import ClassTransform

# The sample has MAX_ROWS rows, or down to MIN_ROWS if it would have more than MAX_VALUES.
MIN_ROWS, MAX_ROWS, MAX_VALUES = 200, 2000, 200_000
# A rare class is looked for among this many rows.
POOL_ROWS = 50_000
MAX_TARGETS, MAX_CLASSES = 4, 10
# A feature is judged if it has this many pairs of rows, and this share of those it could have.
MIN_PAIRS, MIN_PAIR_SHARE = 20, 0.25


def solo_scores(rows: Prepared) -> np.ndarray:
    """Return the share of the target's variance that each column's best feature explains, or NaN.

    Classes count about equally, and a numerical target is replaced by its ranks.
    """
    transform, encoder = rows.target_transform, rows.encoder
    has_classes = isinstance(transform, ClassTransform) and not transform.multilabel
    size = int(np.clip(MAX_VALUES // rows.encoded.n_features, MIN_ROWS, MAX_ROWS))
    index = _sample(rows, size, has_classes)
    target = rows.target[index, :MAX_TARGETS]
    targets = (target if has_classes else rankdata(target, axis=0)).T
    clusters = index if rows.raw.clusters is None else rows.raw.clusters[rows.origins[index]]
    encoded, scores = rows.encoded.take(index).as_float32(), np.full(len(encoder.columns), np.nan)
    numbers, _, flags, categories = encoder.described
    inputs = encoded.numbers, encoded.flags, encoded.codes
    # The network gets only the frequent levels of a wide category, so read them all again.
    table = TypedTable(encoder.columns, rows.raw.data.table.take(rows.origins[index]))
    wide = [step.column for step in encoder.steps if isinstance(step, LevelStatistics)]
    parts = [(table[j][None], [j]) for j in wide]
    for values, features in zip(inputs, (numbers, flags, categories), strict=True):
        plain = [i for i, feature in enumerate(features) if not feature.is_derived]
        parts.append((values.T[plain], [features[i].sources[0] for i in plain]))
    for values, columns in parts:
        found = explained_shares(values, targets, clusters, has_classes=has_classes)
        np.fmax.at(scores, np.array(columns, dtype=int), found)
    return scores


def explained_shares(
    features: np.ndarray, targets: np.ndarray, clusters: np.ndarray, *, has_classes: bool
) -> np.ndarray:
    """Return each feature's share of its best target. Both have the rows as their last axis.

    Integer features are levels. A row is never predicted by one of the same cluster.
    """
    order = features.argsort(axis=1, kind="stable")
    is_pair = np.diff(clusters[order]) != 0
    if features.dtype.kind == "i":
        is_pair &= np.diff(np.take_along_axis(features, order, 1)) == 0
    n_pairs, shares = is_pair.sum(1), np.full(len(features), np.nan)
    for target in targets[np.ptp(targets, axis=1) > 0]:
        steps = np.diff(target[order])
        if has_classes:
            errors, by_chance = steps != 0, 1 - np.sum(pd.Series(target).value_counts(True) ** 2)
        else:
            errors, by_chance = steps**2, 2 * target.var()
        shares = np.fmax(shares, 1 - (errors * is_pair).sum(1) / n_pairs.clip(min=1) / by_chance)
    is_judged = n_pairs >= max(MIN_PAIRS, MIN_PAIR_SHARE * len(clusters))
    return np.where(is_judged, shares.clip(min=0), np.nan)


def _sample(rows: Prepared, size: int, has_classes: bool) -> np.ndarray:
    """Return training rows in a random order, taken evenly from the most frequent classes."""
    rng = np.random.default_rng(0)
    pool = rng.choice(rows.n_trained, min(rows.n_trained, POOL_ROWS), replace=False)
    if not has_classes:
        return pool[:size]
    labels = rows.target[pool, 0].astype(int)
    frequent = np.argsort(-np.bincount(labels), kind="stable")[:MAX_CLASSES]
    members = [pool[labels == label][:size] for label in frequent]
    turns = np.concatenate([np.arange(len(plain)) for plain in members])
    return rng.permutation(np.concatenate(members)[turns.argsort(kind="stable")[:size]])
