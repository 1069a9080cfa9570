"""Permutation importances: the rise in squared error when a column takes another row's value.

For a classifier, that is the error of the probabilities.
"""

import math
from dataclasses import dataclass

import numpy as np

from sktabembed._features.background import N_BACKGROUND_ROWS
from sktabembed._model.explaining import Averaged, RowMixer

# A wide table's columns are shuffled in this many blocks at a time. The quarter of the blocks that
# matter most are split again, and the other blocks share their importance evenly.
MAX_BLOCKS = 64
# The background rows that are shuffled have this many cells at most, down to this many rows.
MAX_CELLS, MIN_ROWS = 200_000, 128


@dataclass(frozen=True)
class Shuffles:
    """Pairs of rows, as cells. Each array starts with the axes ``(n_members, n_pairs)``."""

    rows: np.ndarray
    donors: np.ndarray
    """The rows that give their values."""
    truth: np.ndarray
    weights: np.ndarray
    folds: np.ndarray | None = None


def loss_increases(mixer: RowMixer, shuffles: Shuffles) -> np.ndarray:
    """Return the weighted sum of the rises in the loss, for each of the user's columns."""
    used, totals = mixer.cells.columns, np.zeros(len(mixer.model.encoder.columns))

    def losses(blocks: list[np.ndarray]) -> np.ndarray:
        takes, found = np.zeros((len(blocks), len(used)), dtype=bool), np.zeros(len(blocks))
        for own, block in zip(takes, blocks, strict=True):
            own[block] = True
        for number, pair in mixer.pieces(len(blocks), shuffles.rows.shape[1]):
            folds = None if shuffles.folds is None else shuffles.folds[:, pair]
            predicted = mixer.predict(
                takes[number], shuffles.donors[:, pair], shuffles.rows[:, pair], folds
            )
            errors = np.square(predicted - shuffles.truth[:, pair], dtype=np.float64).sum(2)
            np.add.at(found, number, (errors * shuffles.weights[:, pair]).sum(0))
        return found

    left, before = np.arange(len(used)), losses([np.arange(0)])[0]
    while left.size:
        blocks = np.array_split(left, min(len(left), MAX_BLOCKS))
        rises = losses(blocks) - before
        for block, rise in zip(blocks, rises, strict=True):
            totals[used[block]] = rise / len(block)
        best = np.argsort(-rises)[: MAX_BLOCKS // 4]
        left = np.concatenate([blocks[i] for i in best]) if len(left) > MAX_BLOCKS else left[:0]
    return totals


def background_importances(model: Averaged, share: float = 1.0) -> np.ndarray:
    """Without validation rows, take background rows, and the model's own predictions for them.

    On a wide table, a predictor takes only its ``share`` of fewer rows.
    """
    mixer = RowMixer(model)
    n_rows = math.ceil(share * max(MIN_ROWS, MAX_CELLS // max(len(mixer.cells.columns), 1)))
    rows = mixer.background(min(max(n_rows, 2), N_BACKGROUND_ROWS))
    truth = mixer.predict(np.zeros(len(mixer.cells.columns), dtype=bool), rows, rows)
    weights = np.outer(model.member_weights, np.full(rows.shape[1], 1 / rows.shape[1]))
    return loss_increases(mixer, Shuffles(rows, np.roll(rows, (1, 1), axis=(0, 1)), truth, weights))
