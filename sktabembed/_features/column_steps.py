"""Choose the feature steps that each column's role calls for, and define the smaller ones."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from sktabembed._columns.cells import MISSING, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.numbers import DateColumn, MeasureColumn, ParsedColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.roles import Column, TextColumn, declared_texts
from sktabembed._columns.text import (
    DIGITS,
    LETTERS,
    has_parts,
    has_words,
    number_pattern,
    share_words,
)
from sktabembed._features.calendar import CalendarEffects, DateCycles
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable
from sktabembed._features.text import TextNumbers

MAX_OF_A_KIND = 4
MIN_LEVEL_ROWS = 5
# A part is kept if this share of the non-missing rows has it.
MIN_SHARE = 0.25
# The fewest levels for which a rank adds information.
MIN_ORDERED_LEVELS = 3
MAX_WORDS = 16
# The most topics for a text column and for a category. Each adds a number to embed.
TEXT_TOPICS, LEVEL_TOPICS = 16, 8
# The fewest levels for which a category's strings are also read as text.
MIN_LEVELS = 20


@dataclass
class StringParts(FeatureStep):
    """The first few numbers in a string such as ``B/45/S``, and its letters as categories."""

    column: int
    pattern: str = DIGITS
    """What a number looks like in this column."""
    numbers: list[int] = field(default_factory=list)
    """The positions, among a string's numbers, of those that vary."""
    labels: list[int] = field(default_factory=list)
    """The positions, among a string's runs of letters, of those that vary."""
    levels: list[list[str]] = field(default_factory=list)
    """For each of the ``labels``, its frequent values."""

    is_listed = True

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        texts, codes = table.strings(self.column)
        self.pattern, n_rows = number_pattern(texts), np.bincount(codes)
        enough = MIN_SHARE * n_rows[[text != MISSING for text in texts]].sum()
        for i, values in enumerate(map(_as_numbers, _find(self.pattern, texts))):
            known = ~np.isnan(values)
            if n_rows[known].sum() > enough and np.ptp(values[known]) > 0:
                self.numbers.append(i)
        for i, runs in enumerate(_find(LETTERS, texts)):
            counts = Counter(runs[code] for code in codes.tolist())
            common = {run: n for run, n in counts.most_common(MAX_ONE_HOT) if n >= MIN_LEVEL_ROWS}
            written = [n for run, n in common.items() if run != MISSING]
            if len(written) > 1 and sum(written) > enough:
                self.labels.append(i)
                self.levels.append(sorted(common))

    def features(self, columns: list[Column]) -> list[Feature]:
        name, sources = columns[self.column].name, (self.column,)
        numbers = [Feature(f"{name} (number {i + 1})", sources) for i in self.numbers]
        return numbers + [Feature(f"{name} (letters {i + 1})", sources, True) for i in self.labels]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        texts, codes = table.strings(self.column)
        numbers, runs = _find(self.pattern, texts), _find(LETTERS, texts)
        parts = [_as_numbers(numbers[i]) for i in self.numbers]
        for i, levels in zip(self.labels, self.levels, strict=True):
            known = {level: code for code, level in enumerate(levels)}
            parts.append(np.array([known.get(run, UNSEEN) for run in runs[i]], dtype=np.int32))
        return [part[codes] for part in parts]


def reads_strings(step: FeatureStep, j: int) -> bool:
    """Whether the step looks inside the strings of column ``j``."""
    return isinstance(step, StringParts | TextNumbers) and step.column == j


def _find(pattern: str, texts: list[str]) -> list[list[str]]:
    """Return every text's first match, then its second, and so on, with "" if it has none."""
    # Tuples of strings, unlike lists, do not keep the garbage collector busy.
    found = [tuple(runs[:MAX_OF_A_KIND]) for runs in map(re.compile(pattern).findall, texts)]
    return [[runs[i] if i < len(runs) else MISSING for runs in found] for i in range(MAX_OF_A_KIND)]


def _as_numbers(texts: list[str]) -> np.ndarray:
    return np.array([float(text or "nan") for text in texts])


@dataclass
class LevelRanks(FeatureStep):
    """Adds an ordered category's rank as a number. Declared but unseen levels have one too."""

    column: int
    scale: CategoryColumn
    """The declared levels in their order, so that a level's code is its rank."""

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
    columns: list[Column],
    category_encoding: str,
    constrained: Collection[int] = (),
    max_levels: int = 0,
) -> list[FeatureStep]:
    """Return the steps, not yet fitted, that the columns' roles call for.

    A category of up to ``max_levels`` levels has a code for each level that is not rare.
    """
    steps: list[FeatureStep] = []
    for j, column in enumerate(columns):
        if isinstance(column, DateColumn | NumberedDate) and j not in constrained:
            steps += [cycles := DateCycles(j), CalendarEffects(cycles)]
        if isinstance(column, MeasureColumn) and len(column.units) > 1:
            steps.append(OtherUnits(j))
        if isinstance(column, ParsedColumn) and column.gap_words:
            steps.append(WordFlags(j))
        if isinstance(column, CategoryColumn) and category_encoding == "auto":
            if len(column.order) >= MIN_ORDERED_LEVELS:
                scale = CategoryColumn(column.name, column.order, column.padded, column.is_text)
                steps.append(LevelRanks(j, scale))
            if (count := len(column.levels)) > MAX_ONE_HOT:
                max_codes = count if count <= max_levels else MAX_ONE_HOT
                steps.append(LevelStatistics(j, max_codes=max_codes))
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
