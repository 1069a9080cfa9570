"""Counts and target statistics for the combinations of some columns' levels."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.roles import Column
from sktabembed._features.level_statistics import LevelSums
from sktabembed._features.steps import N_FOLDS, Feature, FeatureStep, Supervision, TypedTable

MAX_COMBINATIONS = 100_000
MAX_STATISTICS = 3
# A polynomial hash modulo a prime, in which int64 never overflows and float64 holds every key.
MODULUS, MULTIPLIER = 2**40 - 87, 7_654_321
# Larger numbers, fractions and missing values all share the level OTHER.
MAX_WHOLE = 2.0**53
OTHER = -(2**39) - 1


@dataclass
class Combinations(FeatureStep):
    """The count and the target statistics of each row's combination of levels.

    The columns are categories or whole numbers, and one column alone is a combination too.
    """

    columns: list[int]
    uses_target: bool = True
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The sorted hashes of the most frequent combinations."""
    values: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    """For each key its count, then its statistics. A last row of zeros is for any other key."""

    is_listed = True

    def __post_init__(self) -> None:
        self._by_fold: np.ndarray | None = None

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        assert target is not None
        hashes = hash_rows(table[j] for j in self.columns)
        keys, counts = np.unique(hashes, return_counts=True)
        self.keys = np.sort(keys[np.argsort(-counts, kind="stable")[:MAX_COMBINATIONS]])
        signal = target.signal[:, : MAX_STATISTICS * self.uses_target]
        sums = LevelSums(signal.shape[1])
        sums.add(len(self.keys), self._find(hashes), signal, target.weights, target.folds)
        by_fold = np.pad(sums.totals, [(0, 0), (0, 1)])
        self.values = np.column_stack([by_fold.sum(0), sums.statistics()]).astype(np.float32)
        # Counts are out of fold too, so that training meets unseen combinations.
        self._by_fold = np.empty((N_FOLDS, *self.values.shape), dtype=np.float32)
        for fold, out in enumerate(self._by_fold):
            others = np.delete(by_fold, fold, axis=0).sum(0)
            out[:, 0] = others * by_fold.sum() / (others.sum() or 1)
            out[:, 1:] = sums.statistics(without=fold)

    def features(self, columns: list[Column]) -> list[Feature]:
        cross = " & ".join(columns[j].name for j in self.columns)
        n_statistics = self.values.shape[1] - 1
        targets = ["target"] if n_statistics == 1 else [f"target{i}" for i in range(n_statistics)]
        names = [f"count by {cross}", *(f"mean {target} by {cross}" for target in targets)]
        return [Feature(name, tuple(self.columns), is_derived=True) for name in names]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        found = self._find(hash_rows(table[j] for j in self.columns))
        if folds is None or self._by_fold is None:
            return list(self.values[found].T)
        return list(self._by_fold[folds, found].T)

    def _find(self, hashes: np.ndarray) -> np.ndarray:
        positions = np.searchsorted(self.keys, hashes).clip(max=len(self.keys) - 1)
        return np.where(self.keys[positions] == hashes, positions, -1)


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Give each row a key that stands for its values in these columns."""
    keys = np.zeros(1, dtype=np.int64)
    for column in columns:
        values = column.astype(np.float64)
        whole = np.where(is_whole(values), values, OTHER).astype(np.int64)
        keys = (keys * MULTIPLIER + whole) % MODULUS
    return keys


def is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray((np.floor(values) == values) & (np.abs(values) <= MAX_WHOLE))
