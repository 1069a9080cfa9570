"""Shapley values of the user's columns.

Each permutation turns a background row into the row to explain, one column at a time, and credits
each column with the change in the prediction. The mean over many permutations estimates the Shapley
values (Štrumbelj and Kononenko, 2014). A prediction is a sum over the members, so each member gets
its own permutations, and many members cost no more than one.
"""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._features.cells import CellEncoder
from sktabembed._features.encoder import TableEncoder
from sktabembed._model.foreign import OriginalColumns

N_PERMUTATIONS = 120
# The most rows and cells mixed at a time, and the most predictions kept in memory.
MAX_MIXED, MAX_CELLS, MAX_HELD = 6144, 1 << 21, 1 << 20


class Averaged(Protocol):
    """A model that is a weighted mean of members."""

    @property
    def encoder(self) -> TableEncoder | OriginalColumns: ...
    @property
    def member_weights(self) -> np.ndarray: ...
    def predict_by_member(self, encoded: Any, /) -> np.ndarray:
        """Split the rows evenly among the members, and return ``(m, n, d_out)``."""


class RowMixer:
    """Predicts rows that take some columns from one row and the rest from another."""

    def __init__(self, model: Averaged) -> None:
        self.model, encoder = model, model.encoder
        self.cells = CellEncoder(encoder) if isinstance(encoder, TableEncoder) else encoder.cells()
        self.n_members = len(model.member_weights)

    def background(self, n_rows: int) -> np.ndarray:
        """Draw about ``n_rows`` background rows, split evenly among the members."""
        if (background := self.model.encoder.background) is None:
            raise ValueError(
                "This model was fitted by an earlier version of sktabembed, which kept no summary "
                "of the columns. Refit it, to have explanations and importances."
            )
        count = -(-n_rows // self.n_members)
        drawn = background.draw(self.model.member_weights.repeat(count), self.cells.owners)
        return drawn.reshape(self.n_members, count, drawn.shape[1])

    def pieces(self, *shape: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield all the indices into ``shape``, in batches small enough to mix at once."""
        size = max(1, min(MAX_MIXED, MAX_CELLS // max(len(self.cells.owners), 1)) // self.n_members)
        total = math.prod(shape)
        for start in range(0, total, size):
            yield np.unravel_index(np.arange(start, min(start + size, total)), shape)

    def predict(
        self,
        takes: np.ndarray,
        taken: np.ndarray,
        others: np.ndarray,
        folds: np.ndarray | None = None,
    ) -> np.ndarray:
        """Predict rows with the columns in the mask ``takes`` from ``taken``, else ``others``."""
        mixed = np.where(takes[..., self.cells.owners], taken, others)
        m, n, width = mixed.shape
        encoded = self.cells.encode(
            mixed.reshape(m * n, width), None if folds is None else folds.ravel()
        )
        return self.model.predict_by_member(encoded)


def shapley_values(model: Averaged, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return values ``(n, n_columns, d_out)`` and bases ``(n, d_out)``, on the coded scale."""
    mixer = RowMixer(model)
    background, used = mixer.background(N_PERMUTATIONS), mixer.cells.columns
    (m, count, _), weights = background.shape, model.member_weights
    turns = _turns(m * count, len(used)).reshape(m, count, len(used))
    d_out = mixer.predict(turns < 0, background, background).shape[2]
    values = np.zeros((len(table), len(table.columns), d_out))
    bases, size = np.empty((len(table), d_out)), max(1, MAX_HELD // (turns.size * d_out + 1))
    for rows in (slice(start, start + size) for start in range(0, len(table), size)):
        cells = mixer.cells.of(table.take(rows))
        shape = (len(cells), count, len(used) + 1)
        parts = [
            mixer.predict(turns[:, order] < step[:, None], cells[row], background[:, order])
            for row, order, step in mixer.pieces(*shape)
        ]
        outputs = np.concatenate(parts, axis=1, dtype=np.float64).reshape(m, *shape, d_out)
        changes = np.take_along_axis(np.diff(outputs, axis=3), turns[:, None, :, :, None], axis=3)
        values[rows, used] = np.tensordot(weights, changes.mean(2), 1)
        bases[rows] = np.tensordot(weights, outputs[:, :, :, 0].mean(2), 1)
    return values, bases


def _turns(n_permutations: int, n_columns: int) -> np.ndarray:
    """Return each column's position in each permutation. All rows use the same permutations."""
    rng = np.random.default_rng(0)
    return rng.permuted(np.tile(np.arange(n_columns), (n_permutations, 1)), axis=1)
