"""The ratio, difference or product of two numbers."""

from dataclasses import dataclass

import numpy as np

from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}


@dataclass
class Arithmetic(FeatureStep):
    """``left <operator> right``, kept within the range that it had at fit.

    So a division by zero, or an overflow, gives an end of that range. ``0 / 0`` is missing.
    """

    operator: str
    left: int
    right: int
    low: float = 0.0
    high: float = 0.0

    is_listed = True

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        values = calculate(self.operator, table[self.left], table[self.right])
        finite = values[np.isfinite(values)]
        self.low, self.high = float(finite.min()), float(finite.max())

    def features(self, columns: list[Column]) -> list[Feature]:
        name = f"{columns[self.left].name} {self.operator} {columns[self.right].name}"
        return [Feature(name, (self.left, self.right), is_derived=True)]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        values = calculate(self.operator, table[self.left], table[self.right])
        return [values.clip(self.low, self.high)]


def calculate(operator: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Apply the operator in float64. Adding 0 turns -0 into 0 before a division."""
    with np.errstate(all="ignore"):
        return np.asarray(OPERATIONS[operator](left, np.add(right, 0.0, dtype=np.float64)))
