"""Count the rows of levels that are still too rare to be stored, without storing the levels."""

from functools import cached_property

import numpy as np
import pandas as pd

from sktabembed._columns.cells import read_cells
from sktabembed._columns.table import RawColumn, Table
from sktabembed._features.steps import MIN_STORED_ROWS

# The most rows that are remembered for a column. The oldest are forgotten first.
MAX_PENDING_ROWS = 100_000
# A key's low bits are a hash of the row, and the others are a hash of its level.
ROW_BITS = np.uint64(16)


class PendingLevels:
    """Adds one chunk to the counts. A row that comes round again is not counted again.

    Parameters
    ----------
    earlier : dict of int to ndarray
        The ``keys`` that the last chunk left.
    table : Table
    y : ndarray
        The chunk's targets, which help to tell rows apart.
    """

    def __init__(self, earlier: dict[int, np.ndarray], table: Table, y: np.ndarray) -> None:
        self.keys, self.table, self.y = dict(earlier), table, y

    def count(self, j: int, is_unknown: np.ndarray) -> np.ndarray:
        """Count the marked rows of column ``j``, and return those whose level now has enough."""
        rows = np.flatnonzero(is_unknown)
        if not rows.size:
            return rows
        levels = _text_hashes(self.table.columns[j].take(rows)) >> ROW_BITS
        new = (levels << ROW_BITS) | (self._row_hashes[rows] >> (np.uint64(64) - ROW_BITS))
        keys = pd.unique(np.r_[self.keys.get(j, new[:0]), new])
        distinct, counts = np.unique(keys >> ROW_BITS, return_counts=True)
        frequent = distinct[counts >= MIN_STORED_ROWS]
        self.keys[j] = keys[~np.isin(keys >> ROW_BITS, frequent)][-MAX_PENDING_ROWS:]
        return np.asarray(rows[np.isin(levels, frequent)])

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        """Equal rows within a chunk count separately, as in ``fit``, so they are numbered."""
        targets = [RawColumn("y", own) for own in self.y.reshape(len(self.y), -1).T]
        hashes = np.zeros(len(self.y), np.uint64)
        for column in self.table.columns + targets:
            hashes = pd.util.hash_array(hashes ^ _value_hashes(column))
        numbers = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
        return hashes + (numbers << (np.uint64(64) - ROW_BITS))


def _value_hashes(column: RawColumn) -> np.ndarray:
    if column.values.dtype.kind in "biuf":  # Whole numbers are floats in a chunk that has gaps.
        return np.asarray(pd.util.hash_array(column.values.astype(np.float64)))
    return _text_hashes(column)


def _text_hashes(column: RawColumn) -> np.ndarray:
    cells = read_cells(column)
    return np.asarray(pd.util.hash_array(np.array(cells.texts, dtype=object))[cells.codes])
