"""Decide which feature steps a table gets."""

from collections.abc import Collection
from typing import Any

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, MeasureColumn, ParsedColumn
from sktabembed._columns.roles import Column, TextColumn, declared_texts
from sktabembed._columns.text import has_parts, has_words, share_words
from sktabembed._features.calendar import CalendarEffects
from sktabembed._features.column_steps import MIN_ORDERED_LEVELS, LevelRanks, OtherUnits, WordFlags
from sktabembed._features.cycles import DateCycles
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.steps import FeatureStep, TypedTable
from sktabembed._features.text.parts import StringParts
from sktabembed._features.text.words import TextNumbers

# The most topics for a text column and for a category. Each adds a number to embed.
TEXT_TOPICS, LEVEL_TOPICS = 16, 8
# The fewest levels for which a category's strings are also read as text.
MIN_LEVELS = 20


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
