"""The numbers of a column that are not in its commonest unit."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.measures import MeasureColumn
from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable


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
