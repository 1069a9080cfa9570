"""The base class of feature steps, and the types that they work with."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.cells import MIN_STORED_ROWS, MISSING, is_missing, read_cells
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.periods import read_numbers
from sktabembed._columns.roles import Column
from sktabembed._columns.table import Table

N_FOLDS = 10


class TypedTable:
    """A table read by its columns' roles. Each column is parsed once, when it is first needed."""

    def __init__(
        self,
        columns: list[Column],
        raw: Table,
        parsed: dict[int, np.ndarray] | None = None,
        min_rows: int = MIN_STORED_ROWS,
    ) -> None:
        self.columns, self.raw, self._values = columns, raw, parsed or {}
        self.found: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        """Keys that a step has looked the rows up in, and their positions, for its next call."""
        self.min_rows = min_rows
        """Steps fitted on this table store no level or word that is found in fewer rows."""

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, j: int) -> np.ndarray:
        """Return column ``j``: level codes, or numbers or Unix seconds with NaN if missing."""
        if j not in self._values:
            if isinstance(column := self.columns[j], CategoryColumn):
                self._values[j] = column.codes(self.raw.columns[j])
            else:
                self._values[j] = read_numbers(column, self.raw, j)
        return self._values[j]

    def strings(self, j: int) -> tuple[list[str], np.ndarray]:
        """Return the strings of column ``j``, and each row's index among them.

        A missing value is "", and a known level is spelt as it was at fit.
        """
        column, cells = self.columns[j], read_cells(self.raw.columns[j])
        texts = cells.texts
        if isinstance(column, CategoryColumn):
            texts = column.respelt(cells, self[j])
        return [MISSING if is_missing(text) else text for text in texts], cells.codes


@dataclass(frozen=True)
class Feature:
    """One input of the network: a column of numbers, or of level codes with -1 for unknown."""

    name: str
    sources: tuple[int, ...]
    """The positions of the user's columns that it is made from."""
    is_category: bool = False
    is_derived: bool = False
    """Whether screening chose it. Such features are optional, and come last."""


@dataclass(frozen=True)
class Supervision:
    """The targets of the rows that a step learns from."""

    signal: np.ndarray
    """A few standardised targets or class indicators, of shape (n_rows, n_signals)."""
    weights: np.ndarray
    folds: np.ndarray
    """Each row's fold, below ``N_FOLDS``. A row's features may use only other folds' targets."""


class FeatureStep:
    """Makes features from columns. What it learns at fit is fixed from then on.

    A step is stored by its entry in ``_storage.records.RECORDS``. It is exported by running
    ``transform`` on a graph's values, unless it reads raw columns: see ``_onnx.features``.
    """

    is_listed = False
    """Whether ``derived_features_`` lists its features. A column's usual encoding is not listed."""

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        """Learn from the rows in memory, and fix the features. ``partial_fit`` gives no target."""

    def refitted(self, table: TypedTable, target: Supervision) -> "FeatureStep | None":
        """Return a copy with the same features, learnt from other weights on the same rows.

        A step whose features do not depend on the target returns ``None``.
        """
        return None

    def features(self, columns: list[Column]) -> list[Feature]:
        """Describe the arrays that ``transform`` returns."""
        raise NotImplementedError

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        """Return one array for each feature. Only rows that are trained on have ``folds``."""
        raise NotImplementedError


def features_of(
    steps: Iterable[FeatureStep], table: TypedTable, folds: np.ndarray | None
) -> dict[Feature, np.ndarray]:
    made: dict[Feature, np.ndarray] = {}
    for step in steps:
        made.update(zip(step.features(table.columns), step.transform(table, folds), strict=True))
    return made
