"""Arithmetic on two columns: a ratio, a difference, a product, or a number less a level's mean."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._columns.table import pick
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}
# A level with fewer rows uses the overall mean, since its own mean would be too noisy.
MIN_ROWS = 10
LARGEST = np.finfo(np.float64).max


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


@dataclass
class Deviation(FeatureStep):
    """A number minus its mean over the rows that have the same level of a category."""

    number: int
    category: int
    means: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """One for each level, then the overall mean, for an unseen level."""

    is_listed = True

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        n_levels = len(cast(CategoryColumn, table.columns[self.category]).levels)
        self.means = level_means(table[self.number], table[self.category], target.weights, n_levels)

    def features(self, columns: list[Column]) -> list[Feature]:
        number, category = columns[self.number].name, columns[self.category].name
        name = f"{number} - mean {number} by {category}"
        return [Feature(name, (self.number, self.category), is_derived=True)]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            deviations = table[self.number] - pick(self.means, table[self.category])
        return [deviations.clip(-LARGEST, LARGEST)]


def level_means(values: np.ndarray, codes: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Return the weighted mean of each of ``n`` levels, then that of all the rows."""
    known = ~np.isnan(values) & (codes >= 0)
    values, codes, shares = values[known], codes[known], weights[known] / weights[known].sum()
    counts, totals, sums = (np.bincount(codes, w, n + 1) for w in (None, shares, shares * values))
    return np.divide(sums, totals, out=np.full(n + 1, sums.sum()), where=counts >= MIN_ROWS)


def calculate(operator: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Apply the operator in float64. Adding 0 turns -0 into 0 before a division."""
    with np.errstate(all="ignore"):
        return OPERATIONS[operator](left, np.add(right, 0.0, dtype=np.float64))
