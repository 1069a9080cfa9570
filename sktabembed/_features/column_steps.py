"""Choose the feature steps that each column's role calls for, and define the three smallest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.numbers import DateColumn, MeasureColumn, ParsedColumn
from sktabembed._columns.roles import Column, TextColumn, declared_texts
from sktabembed._columns.text import has_parts, has_words, share_words
from sktabembed._features.calendar import CalendarEffects
from sktabembed._features.cycles import DateCycles
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable
from sktabembed._features.text.parts import StringParts
from sktabembed._features.text.words import TextNumbers

# The fewest levels for which a rank adds information.
MIN_ORDERED_LEVELS = 3
MAX_WORDS = 16
# The most topics for a text column and for a category. Each adds a number to embed.
TEXT_TOPICS, LEVEL_TOPICS = 16, 8
# The fewest levels for which a category's strings are also read as text.
MIN_LEVELS = 20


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
    """For each unit but the commonest, the numbers in that unit, and a flag for their rows."""

    column: int
    units: list[int] = field(default_factory=list)
    """The positions of these units in the column's ``units``."""
    names: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        column = cast(MeasureColumn, table.columns[self.column])
        present = ~np.isnan(column.read_units(table.raw.columns[self.column])).all(axis=0)
        self.units = [i for i in range(1, len(column.units)) if present[i]]
        self.names = [f"{column.name} ({column.units[i] or 'no unit'})" for i in self.units]

    def features(self, columns: list[Column]) -> list[Feature]:
        names = self.names + [f"has {name}" for name in self.names]
        return [Feature(name, (self.column,)) for name in names]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        column = cast(MeasureColumn, table.columns[self.column])
        values = column.read_units(table.raw.columns[self.column])[:, self.units].T
        return [*values, *np.isfinite(values).astype(np.float64)]


@dataclass
class WordFlags(FeatureStep):
    """A flag for each common word among numbers or dates, such as "free" or "on request"."""

    column: int
    words: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        column = cast(ParsedColumn, table.columns[self.column])
        self.words = column.gap_words[:MAX_WORDS]
        # If one word accounts for all the missing values, the missing indicator already flags it.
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


def choose_steps(
    columns: list[Column], category_encoding: str, constrained: Collection[int] = ()
) -> list[FeatureStep]:
    """Return the steps, not yet fitted, that the columns' roles call for."""
    steps: list[FeatureStep] = []
    for j, column in enumerate(columns):
        if isinstance(column, DateColumn) and j not in constrained:
            steps += [cycles := DateCycles(j), CalendarEffects(cycles)]
        if isinstance(column, MeasureColumn) and len(column.units) > 1:
            steps.append(OtherUnits(j))
        if isinstance(column, ParsedColumn) and column.gap_words:
            steps.append(WordFlags(j))
        if isinstance(column, CategoryColumn) and category_encoding == "auto":
            if len(column.order) >= MIN_ORDERED_LEVELS:
                steps.append(LevelRanks.of(j, column))
            if len(column.levels) > MAX_ONE_HOT:
                steps.append(LevelStatistics(j))
    return steps


def choose_text_steps(table: TypedTable, text_features: Any) -> list[FeatureStep]:
    """Return the steps, not yet fitted, that look inside text columns and categories."""
    steps: list[FeatureStep] = []
    listed = declared_texts(table.raw, text_features)
    for j, column in enumerate(table.columns):
        if isinstance(column, TextColumn):
            texts = read_cells(table.raw.columns[j]).written
            has_topics = bool(listed) or not texts or has_words(texts) or not has_parts(texts)
            steps.append(TextNumbers(j, TEXT_TOPICS * has_topics))
        elif isinstance(column, CategoryColumn) and column.is_text:
            texts = read_cells(table.raw.columns[j]).written
            if not (len(texts) >= MIN_LEVELS if listed is None else j in listed):
                continue
            if listed or (has_words(texts) and share_words(texts)):
                steps.append(TextNumbers(j, LEVEL_TOPICS))
        else:
            continue
        if texts and has_parts(texts):
            steps.append(StringParts(j))
    return steps
