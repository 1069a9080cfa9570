"""Background rows and swappable cells for a user's estimator, which reads the raw columns."""

import numpy as np
import pandas as pd

from sktabembed._columns.cells import MIN_STORED_ROWS
from sktabembed._columns.table import RawColumn, Table, join_tables
from sktabembed._features.background import Background

MAX_SAMPLED_ROWS = 4096
# A column is drawn from its repeated values alone, if they fill this share of the rows.
REPEATED_NUMBERS, REPEATED_TEXTS = 0.9, 0.5


class RawCells:
    """Like a ``CellEncoder``, but a cell is a position in a pool of the rows that it was shown."""

    def __init__(self, typical: Table) -> None:
        self.columns = self.owners = np.arange(len(typical.columns))
        self.pool = typical

    def of(self, table: Table, folds: np.ndarray | None = None) -> np.ndarray:
        start, self.pool = len(self.pool), join_tables([self.pool, table])
        return np.tile(start + np.arange(len(table))[:, None], len(self.columns))

    def encode(self, cells: np.ndarray, folds: np.ndarray | None = None) -> Table:
        pairs = zip(self.pool.columns, cells.T, strict=True)
        return Table([column.take(rows) for column, rows in pairs], self.pool.labels)


def typical_values(table: Table, weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each column's quantiles in its own dtype, and the ranks of a ``Background``.

    A quantile is a value that several rows have, a mean of several, or else an empty text.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(weights))[:MAX_SAMPLED_ROWS]
    columns = table.take(rows).columns
    keys, levels = zip(*(_storable(column, rng) for column in columns), strict=True)
    is_code = np.array([own is not None for own in levels])
    owners = np.arange(len(columns))
    background = Background.fit(np.column_stack(keys), owners, is_code, weights[rows], rng)
    values = [
        _as_dtype(found, column.values.dtype) if own is None else own[found.astype(int)]
        for column, own, found in zip(columns, levels, background.quantiles.T, strict=True)
    ]
    return values, background.ranks


def sort_keys(column: RawColumn) -> np.ndarray:
    """Return floats that order the values as the quantiles are ordered, the missing ones last."""
    values = column.values
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "Mm":
        return np.where(np.isnat(values), np.nan, values.astype(np.int64))
    codes = pd.factorize(np.array(list(map(str, values)), dtype=object), sort=True)[0]
    return np.where(pd.isna(values), np.nan, codes)


def _storable(column: RawColumn, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    """Return codes and the values that they stand for, or numbers to average and ``None``."""
    keys, is_text = sort_keys(column), column.values.dtype.kind not in "biufMm"
    _, first, codes, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    is_repeated = counts[codes] >= MIN_STORED_ROWS
    least = REPEATED_TEXTS if is_text else REPEATED_NUMBERS
    if is_repeated.mean() >= least or (column.is_categorical and is_repeated.any()):
        codes = np.where(is_repeated, codes, rng.choice(codes[is_repeated], len(codes)))
        return codes.astype(np.float64), column.values[first]
    return (np.zeros(len(keys)), np.array([""], dtype=object)) if is_text else (keys, None)


def _as_dtype(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (numbers if dtype.kind == "f" else numbers.round()).astype(dtype)
