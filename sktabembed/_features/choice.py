"""Decide which feature steps a table gets."""

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.measures import MeasureColumn
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.roles import Column
from sktabembed._features.cycles import DateCycles
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.ranks import MIN_ORDERED_LEVELS, LevelRanks
from sktabembed._features.steps import FeatureStep
from sktabembed._features.units import OtherUnits


def choose_steps(columns: list[Column], category_encoding: str) -> list[FeatureStep]:
    """Return the steps, not yet fitted, that the columns' roles call for."""
    steps: list[FeatureStep] = []
    for j, column in enumerate(columns):
        if isinstance(column, DateColumn):
            steps.append(DateCycles(j))
        if isinstance(column, MeasureColumn) and len(column.units) > 1:
            steps.append(OtherUnits(j))
        if isinstance(column, CategoryColumn) and len(column.order) >= MIN_ORDERED_LEVELS:
            steps.append(LevelRanks.of(j, column))
        is_wide = isinstance(column, CategoryColumn) and len(column.levels) > MAX_ONE_HOT
        if is_wide and category_encoding == "auto":
            steps.append(LevelStatistics(j))
    return steps
