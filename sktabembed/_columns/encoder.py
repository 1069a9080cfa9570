"""Turn a table into the arrays that a network reads."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sktabembed._columns.level_statistics import Tally
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column, IgnoredColumn
from sktabembed._columns.table import Table
from sktabembed.preprocessing import FeatureScaler

MAX_ONE_HOT = 64
# A level of a wide category gets a one-hot column only if it has this many rows.
MIN_ONE_HOT_ROWS = 50
# Unbounded scalings stop here, so that an outlier cannot overflow float32 inside a network.
MAX_SCALED = 1e6
# A two-valued number, coded -1 and 1, may take a third value later.
MAX_FLAG = 3.0
CHUNK_CELLS = 1 << 17
MIN_CHUNK_ROWS = 1024
MAX_SCALED_ROWS = 500_000


class Encoded(NamedTuple):
    numbers: np.ndarray
    """Scaled values to embed, gaps filled, of shape (n_rows, n_numbers)."""
    skip: np.ndarray
    """The same features on a scale that keeps distances, to go round the embedding."""
    flags: np.ndarray
    """Two-valued numbers as -1 or 1, then 0 or 1 for each column's gaps."""
    codes: np.ndarray
    """Level indices, with -1 for an unknown level: int32 of shape (n_rows, n_categories)."""


class OutOfFold(NamedTuple):
    """Where training rows get the features of their wide categories."""

    folds: np.ndarray
    """A training row's level statistics come from the rows of the other folds."""
    tallies: dict[str, Tally]
    """One for each wide category."""


class Supervision(NamedTuple):
    """The targets of the rows that an encoder is fitted on."""

    signal: np.ndarray
    weights: np.ndarray
    out_of_fold: OutOfFold
    """Its tallies may hold other rows already, and get these added."""


@dataclass
class TableEncoder:
    """Everything learned about the columns at fit.

    Each number, date and wide category yields one or more *features*. Those with more than two
    distinct values are ``embedded``, and the others are ``binary``.
    """

    columns: list[Column]
    labelled: bool
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    """For each wide category, a row of features for each level."""
    recodes: dict[str, np.ndarray] = field(default_factory=dict)
    """For each wide category, each level's index among the frequent ones."""
    frequencies: list[np.ndarray] = field(default_factory=list)
    """For each column of ``Encoded.codes``, the share of rows that each code has."""
    medians: np.ndarray = field(default_factory=lambda: np.empty(0))
    embedded: list[int] = field(default_factory=list)
    binary: list[int] = field(default_factory=list)
    gapped: list[int] = field(default_factory=list)
    scalers: dict[str, FeatureScaler] = field(default_factory=dict)

    def fit_transform(
        self, table: Table, scaling: str | None, supervision: Supervision | None, dtype: DTypeLike
    ) -> Encoded:
        """Learn from ``table`` and encode it; without ``supervision`` no category is wide."""
        for column, raw in zip(self.columns, table.columns, strict=True):
            if isinstance(column, CategoryColumn):
                codes = column.codes(raw)
                if supervision is not None and column.name in supervision.out_of_fold.tallies:
                    self._fit_wide(column, codes, supervision)
                    codes = self.recodes[column.name][codes]
                if codes.max() != UNSEEN:
                    self.frequencies.append(np.bincount(codes[codes != UNSEEN]) / len(codes))
        features, codes = self._read(table, supervision.out_of_fold if supervision else None)
        self._fit_features(features, scaling)
        return self._encode(features, codes, dtype)

    def transform(
        self, table: Table, dtype: DTypeLike = np.float32, out_of_fold: OutOfFold | None = None
    ) -> Encoded:
        return self._encode(*self._read(table, out_of_fold), dtype)

    def blank(self, n_rows: int) -> Encoded:
        """Return rows of zeros, for finding shapes."""
        widths = len(self.embedded), len(self.embedded), self.n_flags
        floats = (np.zeros((n_rows, width), dtype=np.float32) for width in widths)
        return Encoded._make([*floats, np.zeros((n_rows, len(self.frequencies)), dtype=np.int32)])

    def features(self, table: Table) -> np.ndarray:
        """Return all the features in their own units, with NaN for gaps."""
        return _stack(self._read(table, None)[0], slice(0, len(table)))

    @property
    def feature_sources(self) -> list[tuple[int, str]]:
        """For each feature, the position of its column and its own name."""
        sources: list[tuple[int, str]] = []
        for j, column in enumerate(self.columns):
            if column.name in self.statistics:
                width = self.statistics[column.name].shape[1]
                sources += [(j, f"{column.name}_statistic{i}") for i in range(width)]
            elif not isinstance(column, CategoryColumn | IgnoredColumn):
                sources += [(j, name) for name in column.feature_names]
        return sources

    @property
    def wide_categories(self) -> dict[int, CategoryColumn]:
        """Those with too many levels for one-hot inputs, by their columns' positions."""
        columns = enumerate(self.columns)
        return {
            j: c
            for j, c in columns
            if isinstance(c, CategoryColumn) and len(c.levels) > MAX_ONE_HOT
        }

    @property
    def n_flags(self) -> int:
        # A table of ignored columns gets one constant flag, so that a network has an input.
        return len(self.binary) + len(self.gapped) or int(not (self.embedded or self.frequencies))

    def _fit_wide(
        self, column: CategoryColumn, codes: np.ndarray, supervision: Supervision
    ) -> None:
        signal, weights, (folds, tallies) = supervision
        n_levels = len(column.levels)
        counts = np.bincount(codes, minlength=n_levels + 1)
        frequent = np.argsort(-counts, kind="stable")[:MAX_ONE_HOT]
        frequent = np.sort(frequent[counts[frequent] >= MIN_ONE_HOT_ROWS])
        self.recodes[column.name] = np.full(n_levels + 1, UNSEEN, dtype=np.int32)
        self.recodes[column.name][frequent] = np.arange(frequent.size)
        tally = tallies[column.name]
        tally.add(n_levels, codes, signal, weights, folds)
        self.statistics[column.name] = tally.statistics()

    def _fit_features(self, features: list[np.ndarray], scaling: str | None) -> None:
        self.medians = np.zeros(len(features))
        sources, flagged = self.feature_sources, set()
        # Ranks lose distances, so they get a robustly scaled copy. Other scalings serve twice.
        skip = "robust" if scaling == "quantile" else None
        methods = {"numbers": scaling, "skip": skip, "binary": "minmax"}
        scales: dict[str, list[Any]] = {part: [] for part in methods}
        for i, values in enumerate(features):
            known = values[~np.isnan(values)]
            if known.size < values.size and sources[i][0] not in flagged:
                self.gapped.append(i)
                flagged.add(sources[i][0])
            two_valued = ((known == known.min()) | (known == known.max())).all()
            (self.binary if two_valued else self.embedded).append(i)
            known = _thinned(known).astype(np.float64)
            self.medians[i] = np.quantile(known, 0.5, method="lower")
            for part in ["binary"] if two_valued else ["numbers", "skip"]:
                if method := methods[part]:
                    scales[part].append(FeatureScaler(method)._measure(known))
        for part, method in methods.items():
            if scales[part] and method:
                self.scalers[part] = FeatureScaler(method)._adopt(scales[part])

    def _read(
        self, table: Table, out_of_fold: OutOfFold | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        features: list[np.ndarray] = []
        all_codes = []
        for column, raw in zip(self.columns, table.columns, strict=True):
            if isinstance(column, CategoryColumn):
                codes = column.codes(raw)
                if column.name in self.statistics:
                    features += list(self._level_features(column.name, codes, out_of_fold).T)
                    if self.recodes[column.name].max() == UNSEEN:
                        continue
                    codes = self.recodes[column.name][codes]
                all_codes.append(codes)
            elif not isinstance(column, IgnoredColumn):
                features += column.features(raw)
        return features, np.array(all_codes, dtype=np.int32).reshape(-1, len(table)).T.copy()

    def _level_features(
        self, name: str, codes: np.ndarray, out_of_fold: OutOfFold | None
    ) -> np.ndarray:
        if out_of_fold is None:
            return self.statistics[name][codes]
        return out_of_fold.tallies[name].out_of_fold(codes, out_of_fold.folds)

    def _encode(self, features: list[np.ndarray], codes: np.ndarray, dtype: DTypeLike) -> Encoded:
        n_rows, n_binary = len(codes), len(self.binary)
        numbers = np.empty((n_rows, len(self.embedded)), dtype)
        skip = np.empty_like(numbers) if "skip" in self.scalers else numbers
        flags = np.zeros((n_rows, self.n_flags), dtype)
        # In chunks, because scaling works in float64 and makes several copies.
        size = max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, len(features)))
        for rows in (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)):
            values = _stack(features, rows)
            gaps = np.isnan(values)
            filled = np.where(gaps, self.medians, values)
            for part, out in (("skip", skip), ("numbers", numbers)):
                out[rows] = self._scaled(part, filled[:, self.embedded], MAX_SCALED)
            flags[rows, :n_binary] = self._scaled("binary", filled[:, self.binary], MAX_FLAG)
            flags[rows, n_binary : n_binary + len(self.gapped)] = gaps[:, self.gapped]
        return Encoded(numbers, skip, flags, codes)

    def _scaled(self, part: str, values: np.ndarray, limit: float) -> np.ndarray:
        scaled = self.scalers[part]._scale(values) if part in self.scalers else values
        return scaled.clip(-limit, limit)


def _thinned(values: np.ndarray) -> np.ndarray:
    """Keep evenly spaced ranks of a long column, both ends included."""
    if len(values) <= MAX_SCALED_ROWS:
        return values
    values.sort()
    return values[np.linspace(0, len(values) - 1, MAX_SCALED_ROWS).round().astype(np.int64)]


def _stack(features: list[np.ndarray], rows: slice) -> np.ndarray:
    stacked = np.array([values[rows] for values in features], dtype=np.float64)
    return stacked.reshape(len(features), rows.stop - rows.start).T
