"""The rank of each level of an ordered category."""

from dataclasses import dataclass

import numpy as np

from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

# The fewest levels for which a rank adds information.
MIN_ORDERED_LEVELS = 3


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
