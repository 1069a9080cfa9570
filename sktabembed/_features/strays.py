"""Flags for the words among numbers or dates, such as ``free`` and ``on request``."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.cells import read_cells
from sktabembed._columns.roles import Column
from sktabembed._columns.strays import ParsedColumn
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

MAX_WORDS = 16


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
