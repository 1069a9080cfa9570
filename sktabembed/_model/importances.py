"""Measure how much each column matters, by predicting rows in which only that column is changed.

Permutation importance is the rise in squared error when a column takes another row's value. For a
classifier, that is the error of the probabilities. The effect of drift is the change in the mean
prediction when a column gets its training distribution back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._features.background import N_BACKGROUND_ROWS
from sktabembed._model.explaining import RowMixer
from sktabembed._model.foreign import PooledValues, sort_keys
from sktabembed._model.model import Model, Predictor

# A wide table's columns are shuffled in this many blocks at a time. The quarter of the blocks that
# matter most are split again, and the other blocks share their importance evenly.
MAX_BLOCKS = 64
# The shuffled background has at most this many values, but at least this many rows.
MAX_VALUES, MIN_ROWS = 200_000, 128
# For drift, this many rows are predicted for each column, sampled from the table.
N_ROWS = 2048


class NoImportancesError(AttributeError, ValueError):
    """An AttributeError, so that ``hasattr`` is false, whose message gives the reason."""


@dataclass(frozen=True)
class Shuffles:
    """Pairs of rows for a ``RowMixer``. Each array starts with the axes (n_members, n_pairs)."""

    rows: np.ndarray
    donors: np.ndarray
    """The rows from which a shuffled column takes its values."""
    truth: np.ndarray
    weights: np.ndarray
    folds: np.ndarray | None = None


def loss_increases(mixer: RowMixer, shuffles: Shuffles) -> np.ndarray:
    """Return the weighted sum of the rises in the loss, for each of the user's columns.

    A column that the model uses rightly raises the loss by as much as it moves the predictions.
    One that was fitted to noise moves them for nothing, and its rise is then only chance. So
    whatever a column moves beyond its rise is taken off the rise.
    """
    used, totals = mixer.converter.columns, np.zeros(len(mixer.model.encoder.columns))

    def errors(blocks: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the numbers of some blocks and pairs, and the errors with those blocks shuffled."""
        masks = np.zeros((len(blocks), len(used)), dtype=bool)
        for mask, block in zip(masks, blocks, strict=True):
            mask[block] = True
        for number, pair in mixer.pieces(len(blocks), shuffles.rows.shape[1]):
            folds = None if shuffles.folds is None else shuffles.folds[:, pair]
            predicted = mixer.predict(
                masks[number], shuffles.donors[:, pair], shuffles.rows[:, pair], folds
            )
            yield number, pair, np.subtract(predicted, shuffles.truth[:, pair], dtype=np.float64)

    left, usual = np.arange(len(used)), np.hstack([part for *_, part in errors([np.arange(0)])])
    while left.size:
        blocks = np.array_split(left, min(len(left), MAX_BLOCKS))
        rises, moves = np.zeros((2, len(blocks)))
        for number, pair, shuffled in errors(blocks):
            weights, before = shuffles.weights[:, pair, None], usual[:, pair]
            np.add.at(rises, number, (weights * (shuffled**2 - before**2)).sum((0, 2)))
            np.add.at(moves, number, (weights * (shuffled - before) ** 2).sum((0, 2)))
        rises -= (moves - rises).clip(min=0)
        for block, rise in zip(blocks, rises, strict=True):
            totals[used[block]] = rise / len(block)
        best = np.argsort(-rises)[: MAX_BLOCKS // 4]
        left = np.concatenate([blocks[i] for i in best]) if len(left) > MAX_BLOCKS else left[:0]
    return totals


def feature_importances(model: Model) -> np.ndarray:
    if (totals := model.importances) is None:
        try:
            totals = np.sum([w * background_importances(p, w) for w, p in model.weighted], 0)
        except ValueError as error:
            raise NoImportancesError(*error.args) from None
    totals = totals.clip(min=0)
    return np.asarray(totals / (totals.sum() or 1))


def background_importances(model: Predictor, share: float) -> np.ndarray:
    """Return importances without validation rows, from background rows and their predictions.

    On a wide table, fewer rows are used, and a predictor with a small ``share`` gets fewer still.
    """
    mixer = RowMixer(model)
    n_rows = math.ceil(share * max(MIN_ROWS, MAX_VALUES // max(len(mixer.converter.columns), 1)))
    rows = mixer.background(min(max(n_rows, 2), N_BACKGROUND_ROWS))
    truth = mixer.predict(np.zeros(len(mixer.converter.columns), dtype=bool), rows, rows)
    weights = np.outer(model.member_weights, np.full(rows.shape[1], 1 / rows.shape[1]))
    return loss_increases(mixer, Shuffles(rows, np.roll(rows, (1, 1), axis=(0, 1)), truth, weights))


def mean_effects(model: Model, table: Table, columns: list[int]) -> np.ndarray:
    """Return the mean prediction minus that with each column restored: ``(n_columns, d_out)``.

    Each row keeps its rank in the column and gets the training value at that rank, so a column that
    has not changed stays as it is, and so do its relations to the others.
    """
    rng = np.random.default_rng(0)
    table = table.take(np.resize(rng.permutation(len(table)), N_ROWS))
    actual = model.predict_standardized(table)
    usual, restored = np.zeros(actual.shape), np.zeros((len(columns), *actual.shape))
    for weight, predictor in model.weighted:
        before, *after = _predictions(predictor, table, columns)
        usual += weight * before
        restored += weight * (np.array(after) - before)
    restored += actual
    if (fallback := model.fallback) and fallback.column in columns:
        new = model.new_groups(table)  # Restored, they need no fallback.
        restored[columns.index(fallback.column), new] += (usual - actual)[new]
    if model.time_column in columns:  # Restored, no row is later.
        later = model.horizons(table) > 0
        restored[columns.index(model.time_column), later] += (usual - actual)[later]
    decode = model.target_transform.decode
    return np.array([(decode(actual) - decode(rows)).mean(axis=0).ravel() for rows in restored])


def _predictions(predictor: Predictor, table: Table, columns: list[int]) -> list[np.ndarray]:
    """Predict the rows as they are, then with each column restored.

    Each row goes to one member, and its prediction is scaled by that member's relative weight.
    """
    mixer, rng = RowMixer(predictor), np.random.default_rng(0)
    background, m = predictor.encoder.background, mixer.n_members
    assert background is not None
    values, used = mixer.converter.of(table), mixer.converter.columns
    dealt = np.resize(np.arange(len(table)), (m, -(-len(table) // m)))
    factors = m * predictor.member_weights[:, None, None]

    def predict(mask: np.ndarray, donors: np.ndarray) -> np.ndarray:
        pieces = (dealt[:, places] for (places,) in mixer.pieces(dealt.shape[1]))
        parts = [mixer.predict(mask, donors[rows], values[rows]) for rows in pieces]
        return (factors * np.concatenate(parts, axis=1)).reshape(dealt.size, -1)[: len(table)]

    found = [predict(used < 0, values)]
    for j in columns:
        if j not in used:
            found.append(found[0])
            continue
        first = np.argmax(used[mixer.converter.owners] == j)  # The quantiles are sorted by it.
        is_raw = isinstance(mixer.converter, PooledValues)
        keys = sort_keys(table.columns[j]) if is_raw else values[:, first]
        ranks = np.lexsort((rng.random(len(keys)), keys)).argsort()
        places = ((ranks + 0.5) / len(ranks) * len(background.quantiles)).astype(int)
        found.append(predict(used == j, background.quantiles[places]))
    return found
