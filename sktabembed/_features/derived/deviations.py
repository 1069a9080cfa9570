"""A number minus its mean within the row's level of a category."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

# A level with fewer rows uses the overall mean, since its own mean would be too noisy.
MIN_ROWS = 10
LARGEST = np.finfo(np.float64).max


@dataclass
class Deviation(FeatureStep):
    number: int
    category: int
    means: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """One for each level, then the overall mean, for an unseen level."""

    is_listed = True

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        category = table.columns[self.category]
        assert isinstance(category, CategoryColumn)
        values, codes = table[self.number], table[self.category]
        self.means = level_means(values, codes, target.weights, len(category.levels))

    def features(self, columns: list[Column]) -> list[Feature]:
        number, category = columns[self.number].name, columns[self.category].name
        name = f"{number} - mean {number} by {category}"
        return [Feature(name, (self.number, self.category), is_derived=True)]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return [(table[self.number] - self.means[table[self.category]]).clip(-LARGEST, LARGEST)]


def level_means(values: np.ndarray, codes: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Return the weighted mean of each of ``n`` levels, then that of all the rows."""
    known = ~np.isnan(values) & (codes >= 0)
    values, codes, shares = values[known], codes[known], weights[known] / weights[known].sum()
    counts, totals, sums = (np.bincount(codes, w, n + 1) for w in (None, shares, shares * values))
    return np.divide(sums, totals, out=np.full(n + 1, sums.sum()), where=counts >= MIN_ROWS)
