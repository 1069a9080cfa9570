"""The derived features: arithmetic on two columns, and statistics of combinations of levels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from scipy.optimize import nnls

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import NumberColumn
from sktabembed._columns.roles import Column
from sktabembed._columns.table import pick
from sktabembed._features.level_statistics import LevelSums, find
from sktabembed._features.steps import N_FOLDS, Feature, FeatureStep, Supervision, TypedTable

OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}
# A level with fewer rows uses the overall mean, since its own mean would be too noisy.
MIN_ROWS = 10
LARGEST = np.finfo(np.float64).max
# Only the most frequent combinations are stored. Any other counts as unseen.
MAX_COMBINATIONS = 100_000
MAX_STATISTICS = 3
FIRST_YEAR, LAST_YEAR = 1900, 2100
# A polynomial hash modulo a prime, in which int64 never overflows and float64 holds every key.
MODULUS, MULTIPLIER = 2**40 - 87, 7_654_321
# Larger numbers, fractions and missing values all share the level OTHER.
MAX_WHOLE = 2.0**53
OTHER = -(2**39) - 1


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


@dataclass
class Combinations(FeatureStep):
    """The count and the target statistics of each row's combination of levels.

    The columns are categories or numbers that repeat, and one column alone is a combination too.
    """

    columns: list[int]
    uses_target: bool = True
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The sorted hashes of the most frequent combinations."""
    values: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    """For each key its count, then its statistics. A last row of zeros is for any other key."""
    parts: list["Combinations"] = field(default_factory=list)
    """The statistics of each column alone. Those of any other key are a weighted sum of these."""
    part_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value of each column that counts time, so next year is this year."""
    scales: dict[int, float] = field(default_factory=dict)
    """For each column of fractions, the factor by which it is rounded to whole numbers."""

    is_listed = True

    def __post_init__(self) -> None:
        self._by_fold: np.ndarray = np.empty(0)

    def fall_back(self, columns: list[Column]) -> None:
        """Before ``fit``, give it the ``parts`` and ``ranges`` that unseen keys fall back on."""
        for j in self.columns:
            seen = column.profile if isinstance(column := columns[j], NumberColumn) else None
            if seen and (seen.ascends or FIRST_YEAR <= seen.low <= seen.high <= LAST_YEAR):
                self.ranges[j] = seen.low, seen.high
        if len(self.columns) > 1:
            self.parts = [
                Combinations([j], ranges=self.ranges, scales=self.scales) for j in self.columns
            ]

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        keys, counts = np.unique(self._hashes(table), return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[:MAX_COMBINATIONS]
        self.keys = np.sort(keys[frequent[counts[frequent] >= table.min_rows]])
        self.keys = self.keys if self.keys.size else np.array([MODULUS])  # No row has this.
        for part in self.parts:
            part.fit(table, target)
        if self.parts:  # Columns that say the same thing must not count twice.
            known = [np.ravel(part.transform(table, target.folds)[1:]) for part in self.parts]
            signal = target.signal[:, :MAX_STATISTICS]
            weights = nnls(np.column_stack(known), (signal - signal.mean(0)).T.ravel())[0]
            self.part_weights = weights.clip(max=1)
        self._tabulate(table, target)

    def refitted(self, table: TypedTable, target: Supervision) -> "Combinations":
        twin = replace(self, parts=[part.refitted(table, target) for part in self.parts])
        twin._tabulate(table, target)
        # Counts of fewer rows would all be lower than those that new rows get. Where the levels are
        # about equally frequent, or one has most rows, the ranks would then be wholly different.
        twin._by_fold[..., 0] = self._by_fold[..., 0]
        return twin

    def features(self, columns: list[Column]) -> list[Feature]:
        cross = " & ".join(columns[j].name for j in self.columns)
        n_statistics = self.values.shape[1] - 1
        targets = ["target"] if n_statistics == 1 else [f"target{i}" for i in range(n_statistics)]
        names = [f"count by {cross}", *(f"mean {target} by {cross}" for target in targets)]
        return [Feature(name, tuple(self.columns), is_derived=True) for name in names]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        found = self._find(table)
        values = self._look_up(found, folds)
        features = [values[:, i] for i in range(self.values.shape[1])]
        if self.parts and np.any(is_unseen := found < 0):
            parts = [part.transform(table, folds) for part in self.parts]
            for i in range(1, len(features)):
                total = sum(w * part[i] for w, part in zip(self.part_weights, parts, strict=True))
                features[i] = np.where(is_unseen, total, features[i]).astype(np.float32)
        return features

    def _tabulate(self, table: TypedTable, target: Supervision) -> None:
        """Compute the ``values`` from all the rows, and again leaving out each fold in turn."""
        found = self._find(table)
        signal = target.signal[:, : MAX_STATISTICS * self.uses_target]
        sums = LevelSums(signal.shape[1])
        sums.add(len(self.keys), found, replace(target, signal=signal))
        examples = np.zeros(len(self.keys) + 1, dtype=int)  # A row that has each key.
        examples[found] = np.arange(len(found))
        in_parts = [part._find(table)[examples[:-1]] for part in self.parts]

        def statistics(fold: int | None) -> np.ndarray:
            prior = np.zeros((len(self.keys), signal.shape[1]))
            for weight, part, index in zip(self.part_weights, self.parts, in_parts, strict=True):
                prior += weight * part._look_up(index, fold)[:, 1:]
            return sums.statistics(fold, prior)

        by_fold = np.pad(sums.totals, [(0, 0), (0, 1)])
        self.values = np.column_stack([by_fold.sum(0), statistics(None)]).astype(np.float32)
        # Counts are out of fold too, so that training meets unseen combinations.
        self._by_fold = np.empty((N_FOLDS, *self.values.shape), dtype=np.float32)
        for fold, out in enumerate(self._by_fold):
            others = np.delete(by_fold, fold, axis=0).sum(0)
            out[:, 0] = others * by_fold.sum() / (others.sum() or 1)
            out[:, 1:] = statistics(fold)

    def _look_up(self, found: np.ndarray, folds: np.ndarray | int | None) -> np.ndarray:
        if folds is None or not self._by_fold.size:
            return pick(self.values, found)
        return self._by_fold[folds, found]

    def _find(self, table: TypedTable) -> np.ndarray:
        if (key := id(self.keys)) not in table.found:  # The entry keeps this id from being reused.
            table.found[key] = self.keys, find(self.keys, self._hashes(table)).astype(np.int32)
        return table.found[key][1]

    def _hashes(self, table: TypedTable) -> np.ndarray:
        def levels(j: int) -> np.ndarray:
            values = table[j].clip(*self.ranges[j]) if j in self.ranges else table[j]
            return rounded(values, self.scales[j]) if j in self.scales else values

        return hash_rows(map(levels, self.columns))


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Give each row a key that stands for its values in these columns."""
    keys = np.zeros(1, dtype=np.int64)
    for column in columns:
        values = column.astype(np.float64)
        whole = np.where(is_whole(values), values, OTHER).astype(np.int64)
        keys = (keys * MULTIPLIER + whole) % MODULUS
    return keys


def rounded(values: np.ndarray, scale: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.rint(np.multiply(values, scale, dtype=np.float64))


def is_whole(values: np.ndarray) -> np.ndarray:
    return (np.floor(values) == values) & (np.abs(values) <= MAX_WHOLE)
