"""Small feature steps that each describe one column: its ranks, further units or stray words."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.numbers import MeasureColumn, ParsedColumn
from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

# The fewest levels for which a rank adds information.
MIN_ORDERED_LEVELS = 3
MAX_WORDS = 16


@dataclass
class LevelRanks(FeatureStep):
    """Adds an ordered category's rank as a number. Declared but unseen levels have one too."""

    column: int
    scale: CategoryColumn
    """The declared levels in their order, so that a level's code is its rank."""

    @classmethod
    def of(cls, j: int, column: CategoryColumn) -> "LevelRanks":
        return cls(j, CategoryColumn(column.name, column.order, column.padded, column.is_text))

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        """Learn nothing: the dtype already gives the order."""

    def features(self, columns: list[Column]) -> list[Feature]:
        return [Feature(f"{self.scale.name}_rank", (self.column,))]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        codes = self.scale.codes(table.raw.columns[self.column])
        return [np.where(codes == UNSEEN, np.nan, codes)]


@dataclass
class OtherUnits(FeatureStep):
    """For each further unit, the numbers that are in it, and a flag for their rows."""

    column: int
    units: list[int] = field(default_factory=list)
    """The positions of these units in the column's ``units``."""
    names: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        column, present = self._measures(table), ~np.isnan(self._values(table)).all(axis=0)
        self.units = [i for i in range(1, len(column.units)) if present[i]]
        self.names = [f"{column.name} ({column.units[i] or 'no unit'})" for i in self.units]

    def features(self, columns: list[Column]) -> list[Feature]:
        names = self.names + [f"has {name}" for name in self.names]
        return [Feature(name, (self.column,)) for name in names]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        values = self._values(table)[:, self.units].T
        return [*values, *np.isfinite(values).astype(np.float64)]

    def _measures(self, table: TypedTable) -> MeasureColumn:
        column = table.columns[self.column]
        assert isinstance(column, MeasureColumn)
        return column

    def _values(self, table: TypedTable) -> np.ndarray:
        return self._measures(table).read_units(table.raw.columns[self.column])


@dataclass
class WordFlags(FeatureStep):
    """Tells apart the common words of a column, whose values are all missing."""

    column: int
    words: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        column = table.columns[self.column]
        assert isinstance(column, ParsedColumn)
        self.words = column.gap_words[:MAX_WORDS]
        # The flag of missing values is enough for a word that is the only kind of them.
        if (self.transform(table, None)[0] == np.isnan(table[self.column])).all():
            self.words = []
        self.names = [f"{column.name} is {word}" for word in self.words]

    def features(self, columns: list[Column]) -> list[Feature]:
        return [Feature(name, (self.column,)) for name in self.names]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        raw = table.raw.columns[self.column]
        if raw.values.dtype != object:
            return [np.zeros(len(table)) for _ in self.words]
        cells = read_cells(raw)
        texts = np.array([text.casefold() for text in cells.texts], dtype=object)
        return [(texts == word.casefold()).astype(np.float64)[cells.codes] for word in self.words]
