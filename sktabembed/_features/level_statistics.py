"""Columns of many levels: target statistics of wide categories, and codes for repeated numbers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._columns.table import pick
from sktabembed._features.steps import N_FOLDS, Feature, FeatureStep, Supervision, TypedTable

MAX_ONE_HOT = 64
# A level of a wide category gets a one-hot column only if it has this many rows.
MIN_ONE_HOT_ROWS = 50


@dataclass
class LevelStatistics(FeatureStep):
    """Replace a wide category by its levels' target statistics, and codes for the frequent ones."""

    column: int
    statistics: np.ndarray = field(default_factory=lambda: np.empty((1, 0)))
    """A row of features for each level, then one for an unseen level."""
    recodes: np.ndarray = field(default_factory=lambda: np.full(1, UNSEEN))
    """Each level's index among the frequent levels, or ``UNSEEN``."""
    max_codes: int = MAX_ONE_HOT
    """The most levels that may count as frequent."""

    def __post_init__(self) -> None:
        self._sums: LevelSums | None = None
        self._n_streamed = np.zeros(0, dtype=int)

    @property
    def has_frequent_levels(self) -> bool:
        return bool(self.recodes.max() != UNSEEN)

    def update(self, chunk: TypedTable, target: Supervision) -> None:
        """Learn from rows that are not in memory, since a sample would miss most of the levels."""
        category = self._category(chunk)
        category.add_levels(chunk.raw.columns[self.column])
        counts = _count_levels(chunk[self.column], len(category.levels))
        counts[: len(self._n_streamed)] += self._n_streamed
        self._n_streamed = counts
        self._add(chunk, target)

    def drop_rare_levels(self, sample: TypedTable) -> None:
        """Call it after the last ``update``, and before anything reads the ``sample``'s codes."""
        category = self._category(sample)
        codes = category.codes(sample.raw.columns[self.column])
        kept = _count_levels(codes, len(category.levels)) + self._n_streamed >= sample.min_rows
        category.keep_levels(kept)
        sums = cast(LevelSums, self._sums)
        sums.totals, sums.sums = sums.totals.compress(kept, -1), sums.sums.compress(kept, -1)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        size = len(self._category(table).levels) + 1
        counts = _count_levels(table[self.column], size)
        frequent = np.argsort(-counts, kind="stable")[: self.max_codes]
        frequent = np.sort(frequent[counts[frequent] >= MIN_ONE_HOT_ROWS])
        self.recodes = np.full(size, UNSEEN, dtype=np.int32)
        self.recodes[frequent] = np.arange(frequent.size)
        self.statistics = self._add(table, target).statistics()

    def with_codes_for(self, levels: np.ndarray, n_levels: int) -> "LevelStatistics":
        """Return a copy in which these ``levels`` are frequent. New levels' statistics are 0."""
        more, levels = n_levels + 1 - len(self.recodes), np.unique(levels[levels != UNSEEN])
        recodes = np.pad(self.recodes, (0, more), constant_values=UNSEEN)
        recodes[levels] = self.recodes.max() + 1 + np.arange(len(levels))
        statistics = np.pad(self.statistics, [(0, more), (0, 0)])
        return replace(self, statistics=statistics, recodes=recodes)

    def refitted(self, table: TypedTable, target: Supervision) -> "LevelStatistics":
        twin = replace(self)
        twin._add(table, target)
        return twin

    def features(self, columns: list[Column]) -> list[Feature]:
        name, sources = columns[self.column].name, (self.column,)
        numbers = [
            Feature(f"{name}_statistic{i}", sources) for i in range(self.statistics.shape[1])
        ]
        return numbers + [Feature(name, sources, is_category=True)] * self.has_frequent_levels

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        codes = table[self.column]
        if folds is None or self._sums is None:
            numbers = pick(self.statistics, codes)
        else:
            numbers = self._sums.out_of_fold(codes, folds)
        features = [numbers[:, i] for i in range(self.statistics.shape[1])]
        return [*features, pick(self.recodes, codes)] if self.has_frequent_levels else features

    def _category(self, table: TypedTable) -> CategoryColumn:
        return cast(CategoryColumn, table.columns[self.column])

    def _add(self, table: TypedTable, target: Supervision) -> "LevelSums":
        self._sums = self._sums or LevelSums(target.signal.shape[1])
        self._sums.add(len(self._category(table).levels), table[self.column], target)
        return self._sums


@dataclass
class ValueLevels(FeatureStep):
    """Read a whole number, or a date's day, as a category too: one level for each frequent value.

    One fold of the training rows is given no level, so that a network learns what to do with a
    value that it has not seen, such as tomorrow.
    """

    column: int
    width: float = 1.0
    """The span of values that make one level."""
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Sorted, in multiples of the ``width``."""

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        values = table[self.column][target.folds > 0] / np.float64(self.width)
        levels, counts = np.unique(np.floor(values[~np.isnan(values)]), return_counts=True)
        self.levels = levels[counts >= MIN_ONE_HOT_ROWS]

    def features(self, columns: list[Column]) -> list[Feature]:
        name = f"{columns[self.column].name}_level"
        return [Feature(name, (self.column,), is_category=True)] if self.levels.size else []

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        if not self.levels.size:
            return []
        codes = find(self.levels, np.floor(table[self.column] / np.float64(self.width)))
        return [codes if folds is None else np.where(folds > 0, codes, UNSEEN)]


class LevelSums:
    """Weighted sums of some target signals, for each level and fold; rows may come in chunks."""

    def __init__(self, n_signals: int) -> None:
        self.totals = np.zeros((N_FOLDS, 0))
        self.sums = np.zeros((n_signals, N_FOLDS, 0))
        self.squares = np.zeros((n_signals, N_FOLDS))

    def add(self, n_levels: int, codes: np.ndarray, target: Supervision) -> None:
        if more := n_levels - self.totals.shape[1]:
            self.totals = np.pad(self.totals, [(0, 0), (0, more)])
            self.sums = np.pad(self.sums, [(0, 0), (0, 0), (0, more)])
        weights, folds = np.where(codes >= 0, target.weights, 0), target.folds
        # ``add.at`` is quick only with one index, and values of the sums' own dtype.
        slots = folds.astype(np.int64) * n_levels + codes
        np.add.at(self.totals.reshape(-1), slots, weights.astype(np.float64))
        for sums, squares, values in zip(self.sums, self.squares, target.signal.T, strict=True):
            np.add.at(sums.reshape(-1), slots, (weights * values).astype(np.float64))
            squares += np.bincount(folds, weights * values**2, N_FOLDS)

    def statistics(self, without: int | None = None, prior: np.ndarray | None = None) -> np.ndarray:
        """Return each level's mean signal minus the overall mean, ignoring the fold ``without``.

        A level's mean is shrunk towards the overall mean, as in a random-effects model, so a column
        that says nothing about the target gives values near 0. With a ``prior``, of shape
        ``(n_levels, n_signals)``, it is shrunk towards that instead. The result has one more row,
        of zeros, which the code -1 of an unseen level selects.
        """
        folds = np.arange(N_FOLDS) != without
        totals = self.totals[folds].sum(0)
        table = np.zeros((len(totals) + 1, len(self.sums)))
        for j in range(len(self.sums) if totals.any() else 0):
            sums = self.sums[j, folds].sum(0)
            mean = sums.sum() / totals.sum()
            squares = self.squares[j, folds].sum() - mean * sums.sum()
            sums -= mean * totals
            expected = np.zeros(len(totals)) if prior is None else prior[:, j]
            squares += totals @ expected**2 - 2 * expected @ sums
            sums -= expected * totals
            table[:-1, j] = expected + sums / (totals + _prior_weight(squares, sums, totals))
        return table

    def out_of_fold(self, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return each row's statistics from the other folds, so that its target cannot leak."""
        return self._by_fold[folds, codes]

    @cached_property
    def _by_fold(self) -> np.ndarray:
        return np.stack([self.statistics(without=fold) for fold in range(N_FOLDS)])


def find(keys: np.ndarray, values: Any) -> Any:
    """Return the position of each value among the sorted ``keys``, or -1 if it is absent."""
    positions = np.searchsorted(keys[1:], values, "right")
    return np.where(pick(keys, positions) == values, positions, -1)


def _count_levels(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return np.bincount(codes[codes != UNSEEN], minlength=n_levels)


def _prior_weight(squares: float, sums: np.ndarray, totals: np.ndarray) -> float:
    """Estimate the ratio of the variance within levels to that between them, by their moments."""
    seen = totals > 0
    between = np.sum(sums[seen] ** 2 / totals[seen])
    n_rows, n_levels = totals.sum(), seen.sum()
    within = max(squares - between, 0) / max(n_rows - n_levels, 1)
    spread = (between - (n_levels - 1) * within) / n_rows
    return float(np.clip(within / spread, 0.1, 1e3)) if spread > 0 else 1e3
