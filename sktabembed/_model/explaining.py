"""Shapley values and importances of the user's columns.

A *walk* turns a made-up row into the row to explain, one column at a time in a random order, and
credits each column with the change that it makes. The mean over many walks estimates the Shapley
values (Štrumbelj and Kononenko, 2014). A prediction is a sum of the members' shares, so each member
takes walks of its own, and a model of many members costs no more than one.
"""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._features.background import N_MADE_UP
from sktabembed._features.cells import CellEncoder
from sktabembed._features.encoder import Encoded, TableEncoder

N_WALKS = 120
# Bounds on the rows and the cells that are mixed at a time, and on the predictions that are held.
MAX_MIXED, MAX_CELLS, MAX_HELD = 6144, 1 << 21, 1 << 20


class Averaged(Protocol):
    """A model that is a weighted mean of members."""

    @property
    def encoder(self) -> TableEncoder: ...
    @property
    def member_weights(self) -> np.ndarray: ...
    def member_shares(self, encoded: Encoded) -> np.ndarray:
        """Give each member an equal run of the rows, and return ``(m, n, d_out)``."""


class RowMixer:
    """Predicts rows that take some columns from one row and the rest from another."""

    def __init__(self, model: Averaged, n_rows: int) -> None:
        """Deal about ``n_rows`` made-up rows to the members."""
        if (background := model.encoder.background) is None:
            raise ValueError(
                "This model was fitted by an earlier version of sktabembed, which kept no summary "
                "of the columns. Refit it, to have explanations and importances."
            )
        self.model, self.cells, m = model, CellEncoder(model.encoder), len(model.member_weights)
        self.count = -(-n_rows // m)
        drawn = background.draw(model.member_weights.repeat(self.count), self.cells.owners)
        self.made_up = drawn.reshape(m, self.count, drawn.shape[1])

    def pieces(self, *shape: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield all the indices into ``shape``, as many at a time as each member may mix."""
        m, _, width = self.made_up.shape
        size, total = max(1, min(MAX_MIXED, MAX_CELLS // max(width, 1)) // m), math.prod(shape)
        for start in range(0, total, size):
            yield np.unravel_index(np.arange(start, min(start + size, total)), shape)

    def predict(self, takes: np.ndarray, taken: np.ndarray, others: np.ndarray) -> np.ndarray:
        """``takes`` marks the columns to take from the first rows; they broadcast to (m, n, *)."""
        mixed = np.where(takes[..., self.cells.owners], taken, others)
        m, n, width = mixed.shape
        return self.model.member_shares(self.cells.encode(mixed.reshape(m * n, width)))


def shapley_values(model: Averaged, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return values ``(n, n_columns, d_out)`` and bases ``(n, d_out)``, on the coded scale."""
    mixer = RowMixer(model, N_WALKS)
    (m, count, _), used = mixer.made_up.shape, mixer.cells.columns
    turns = _turns(m * count, len(used)).reshape(m, count, len(used))
    d_out = mixer.predict(turns < 0, mixer.made_up, mixer.made_up).shape[2]
    values = np.zeros((len(table), len(table.columns), d_out))
    bases, size = np.empty((len(table), d_out)), max(1, MAX_HELD // (turns.size * d_out + 1))
    for rows in (slice(start, start + size) for start in range(0, len(table), size)):
        cells = mixer.cells.of(table.take(rows))
        shape = (len(cells), count, len(used) + 1)
        parts = [
            mixer.predict(turns[:, walk] < step[:, None], cells[row], mixer.made_up[:, walk])
            for row, walk, step in mixer.pieces(*shape)
        ]
        walks = np.concatenate(parts, axis=1, dtype=np.float64).reshape(m, *shape, d_out)
        changes = np.take_along_axis(np.diff(walks, axis=3), turns[:, None, :, :, None], axis=3)
        values[rows, used] = changes.mean(2).sum(0)
        bases[rows] = walks[:, :, :, 0].mean(2).sum(0)
    return values, bases


def importances(model: Averaged) -> np.ndarray:
    """Return how far a made-up row's prediction moves, on average, if a column takes another's."""
    mixer = RowMixer(model, N_MADE_UP)
    rows, used = mixer.made_up, mixer.cells.columns
    others = np.roll(rows, (1, 1), axis=(0, 1))
    before = mixer.predict(np.zeros(len(used), dtype=bool), others, rows)
    totals = np.zeros(len(model.encoder.columns))
    for column, row in mixer.pieces(len(used), mixer.count):
        after = mixer.predict(column[:, None] == np.arange(len(used)), others[:, row], rows[:, row])
        np.add.at(totals, used[column], np.abs(after - before[:, row]).sum((0, 2)))
    return totals / mixer.count


def _turns(n_walks: int, n_columns: int) -> np.ndarray:
    """Return when each walk takes each column. Every row has the same walks."""
    rng = np.random.default_rng(0)
    return rng.permuted(np.tile(np.arange(n_columns), (n_walks, 1)), axis=1)
