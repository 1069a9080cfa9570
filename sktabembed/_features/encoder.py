"""Turn a table into the arrays that a network reads."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column, IgnoredColumn
from sktabembed._columns.table import RawColumn, Table
from sktabembed._features.background import Background
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.steps import Feature, FeatureStep, TypedTable
from sktabembed.preprocessing import FeatureScaler

# Scaled values are clipped here, so that an outlier cannot overflow float32 inside a network.
MAX_SCALED = 1e6
# The clip for a two-valued number, which is encoded as -1 or 1 but may take a third value later.
MAX_FLAG = 3.0
CHUNK_CELLS = 1 << 17
MIN_CHUNK_ROWS = 1024
# A longer column's scale comes from this many evenly spaced values.
MAX_SCALED_ROWS = 500_000
# An ignored column is constant or nearly all distinct, and this many rows show which.
MAX_COMPARED_ROWS = 1000

Item = TypeVar("Item")
Arrays = list[np.ndarray]
# A feature and a counter, since ``partial_fit`` may give a feature several inputs.
Identity = tuple[Feature, int]


class Encoded(NamedTuple):
    numbers: np.ndarray
    """Scaled and imputed values to embed, of shape (n_rows, n_numbers)."""
    skip: np.ndarray
    """The same features on a scale that preserves distances. They bypass the embedding."""
    flags: np.ndarray
    """Two-valued numbers as -1 or 1, then a 0/1 indicator for each column with missing values."""
    codes: np.ndarray
    """Level indices, with -1 for an unknown level: int32 of shape (n_rows, n_categories)."""

    @property
    def n_features(self) -> int:
        return self.numbers.shape[1] + self.flags.shape[1] + self.codes.shape[1]

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded._make(part[rows] for part in self)

    def as_float32(self) -> "Encoded":
        """Return the floats as float32, since long tables are stored in float16."""
        *floats, codes = self
        return Encoded._make([*(part.astype(np.float32, copy=False) for part in floats), codes])


@dataclass
class TableEncoder:
    """Turns a table into numerical and categorical features, by what it learned at fit.

    Features are in the order of their first source columns, with the derived ones last.
    ``embedded``, ``binary`` and ``with_missing`` are positions among the numerical features.
    After ``partial_fit``, a number may be both binary and embedded, or embedded more than once.
    """

    columns: list[Column]
    labelled: bool
    """Whether the columns' names came from a frame's labels."""
    steps: list[FeatureStep] = field(default_factory=list)
    frequencies: list[np.ndarray] = field(default_factory=list)
    """For each column of ``Encoded.codes``, the share of rows that each code has."""
    medians: np.ndarray = field(default_factory=lambda: np.empty(0))
    embedded: list[int] = field(default_factory=list)
    """The numbers with more than two distinct values."""
    binary: list[int] = field(default_factory=list)
    with_missing: list[int] = field(default_factory=list)
    """The numbers that get a missing-value indicator: one for each column with missing values."""
    scalers: dict[str, FeatureScaler] = field(default_factory=dict)
    signs: list[int] = field(default_factory=list)
    """For each column, its monotone constraint: -1, 0 or 1. It is empty if there is none."""
    background: Background | None = None
    """The background rows for explanations, if the model has them."""
    constants: dict[int, np.ndarray | None] = field(default_factory=dict)
    """For an ignored or text column, an array of its only value, or of none if it was empty.

    It is ``None`` if the column had many values, and absent if that is not known.
    """

    def fit_transform(
        self, table: TypedTable, scaling: str | None, dtype: DTypeLike, folds: np.ndarray | None
    ) -> Encoded:
        """Learn how to scale the features of the fitted ``steps``, and encode ``table``."""
        numbers, codes = self._read(table, folds)
        self.frequencies = [np.bincount(c[c != UNSEEN]) / len(c) for c in codes]
        self.medians = np.full(len(numbers), np.nan)
        self.add_missing_flags(numbers)
        self.add_numbers(dict(enumerate(numbers)), scaling, table.min_rows)
        for j, column in enumerate(self.columns):
            if isinstance(column, IgnoredColumn):
                self.note_constant(j, table.raw.columns[j], table.min_rows)
        return self.from_features(numbers, codes, len(table), dtype)

    def transform(
        self, table: Table, dtype: DTypeLike = np.float32, folds: np.ndarray | None = None
    ) -> Encoded:
        """Encode more rows. Those that will be trained on need ``folds``."""
        features = self._read(TypedTable(self.columns, table), folds)
        return self.from_features(*features, len(table), dtype)

    def read_features(self, table: TypedTable) -> dict[Feature, np.ndarray]:
        """Return each feature's values, before any scaling."""
        return dict(zip(self.numbers + self.categories, chain(*self._read(table)), strict=True))

    def add_missing_flags(self, numbers: list[np.ndarray]) -> None:
        """Give an indicator to each column that has none, if it has missing values."""
        features = self.numbers
        flagged = {features[i].sources[0] for i in self.with_missing}
        for i, (feature, values) in enumerate(zip(features, numbers, strict=True)):
            source = feature.sources[0]
            if source not in flagged and not feature.is_derived and np.isnan(values).any():
                self.with_missing.append(i)
                flagged.add(source)

    def add_numbers(self, added: dict[int, np.ndarray], scaling: str | None, min_rows: int) -> None:
        """Add an input for each number at these positions, scaled by these values."""
        # Ranks lose distances, so the skip gets a robust scaling. Other scalings serve both.
        for_skip = "robust" if scaling == "quantile" else None
        methods: dict[str, Any] = {"numbers": scaling, "skip": for_skip}
        if self.embedded:
            methods = {part: getattr(self.scalers.get(part), "method", None) for part in methods}
        methods["binary"] = "minmax"
        scales = {part: s._scales(range(s.n_features_in_)) for part, s in self.scalers.items()}
        for i, values in added.items():
            known = values[~np.isnan(values)]
            two_valued = ((known == known.min()) | (known == known.max())).all()
            positions = self.binary if two_valued else self.embedded
            positions.insert(place := bisect(positions, i), i)
            if len(known) > MAX_SCALED_ROWS:  # Keep evenly spaced ranks, both ends included.
                known.sort()
                known = known[np.linspace(0, len(known) - 1, MAX_SCALED_ROWS).round().astype(int)]
            known = known.astype(np.float64)
            if np.isnan(self.medians[i]):
                self.medians[i] = np.quantile(known, 0.5, method="lower")
            for part in ["binary"] if two_valued else ["numbers", "skip"]:
                if method := methods[part]:
                    scale = FeatureScaler(method)._measure(known)
                    if isinstance(scale, np.ndarray):
                        scale = _blurred(scale, known, min_rows)
                    scales.setdefault(part, []).insert(place, scale)
        for part, method in methods.items():
            if part in scales:
                self.scalers[part] = FeatureScaler(method)._adopt(scales[part])

    def note_constant(self, j: int, column: RawColumn, min_rows: int) -> None:
        """Record the entry of ``constants``, so that ``partial_fit`` can notice another value."""
        cells = read_cells(column.take(slice(MAX_COMPARED_ROWS)))
        if (written := cells.written) and len(cells.texts) > 1:
            self.constants[j] = None
        elif column.values.dtype != object:
            self.constants[j] = column.values[: len(written)].copy()
        elif not written or len(column.values) >= min_rows:
            self.constants[j] = np.array(written, dtype=object)

    def scale_features(
        self, made: dict[Feature, np.ndarray], positions: dict[int, Feature] | None = None
    ) -> Iterator[tuple[str, list[int], np.ndarray]]:
        """Encode these features alone. Yield a part of ``Encoded``, positions in it, and values.

        Pass their ``positions`` among the ``numbers`` to save looking them up.
        """
        if positions is None:
            positions = {i: feature for i, feature in enumerate(self.numbers) if feature in made}
        skip = "skip" if "skip" in self.scalers else "numbers"
        for part, scaler in (("numbers", "numbers"), ("skip", skip), ("flags", "binary")):
            numbers = self.binary if part == "flags" else self.embedded
            if where := [i for i, number in enumerate(numbers) if number in positions]:
                matrix = np.array([made[positions[numbers[i]]] for i in where], np.float64).T
                medians = self.medians[[numbers[i] for i in where]]
                filled = np.where(np.isnan(matrix), medians, matrix)
                yield part, where, self._scaled(scaler, filled, where)

    def blank(self, n_rows: int) -> Encoded:
        """Return rows of zeros, for finding shapes."""
        widths = len(self.embedded), len(self.embedded), self.n_flags
        floats = (np.zeros((n_rows, width), dtype=np.float32) for width in widths)
        return Encoded._make([*floats, np.zeros((n_rows, len(self.frequencies)), dtype=np.int32)])

    def unscaled(self, table: Table) -> np.ndarray:
        """Return all the numbers in their original units, with NaN for missing values."""
        return _stack(self._read(TypedTable(self.columns, table))[0], slice(0, len(table)))

    @property
    def direct_columns(self) -> list[int]:
        """The positions of the columns that are used directly as features."""
        replaced = {step.column for step in self.steps if isinstance(step, LevelStatistics)}
        replaced |= {j for j, c in enumerate(self.columns) if getattr(c, "levels", None) == []}
        used = (j for j, column in enumerate(self.columns) if not isinstance(column, IgnoredColumn))
        return [j for j in used if j not in replaced]

    @property
    def numbers(self) -> list[Feature]:
        """The numerical features, in their order."""
        return self.arrange(self._features())[0]

    @property
    def categories(self) -> list[Feature]:
        """The categorical features, in their order."""
        return self.arrange(self._features())[1]

    @property
    def identities(self) -> dict[str, list[Identity]]:
        """For each part of ``Encoded``, a key for each input that stays when inputs are added."""
        counters: dict[tuple[str, Feature], Iterator[int]] = defaultdict(count)
        parts = zip(Encoded._fields, self.described, strict=True)
        return {part: [(f, next(counters[part, f])) for f in features] for part, features in parts}

    @property
    def input_widths(self) -> list[int]:
        """How many inputs there are of each kind, and how many levels each category has."""
        kinds = self.embedded, self.binary, self.with_missing
        return [*map(len, kinds), *map(len, self.frequencies)]

    @property
    def described(self) -> list[list[Feature]]:
        """For each part of ``Encoded``, the feature that each of its columns is from."""
        numbers, categories = self.arrange(self._features())
        embedded = [numbers[i] for i in self.embedded]
        flags = [numbers[i] for i in self.binary + self.with_missing]
        return [embedded, embedded, flags, categories]

    @property
    def feature_signs(self) -> tuple[list[int], list[int]]:
        """The monotonic signs of the embedded numbers and the flags. Missing indicators get 0."""
        if not self.signs:
            return [0] * len(self.embedded), [0] * self.n_flags
        signs = [self.signs[feature.sources[0]] for feature in self.numbers]
        flags = [signs[i] for i in self.binary] + [0] * (self.n_flags - len(self.binary))
        return [signs[i] for i in self.embedded], flags

    @property
    def is_derived(self) -> np.ndarray:
        """A mask of the derived features, over the embedded numbers, flags and categories."""
        numbers, marks = self.numbers, [False] * (self.n_flags + len(self.frequencies))
        marks[: len(self.binary)] = [numbers[i].is_derived for i in self.binary]
        return np.array([numbers[i].is_derived for i in self.embedded] + marks, dtype=bool)

    @property
    def n_underived_embedded(self) -> int:
        """How many of the embedded numbers come before the derived ones."""
        return int((~self.is_derived[: len(self.embedded)]).sum())

    def arrange(self, items: list[Item]) -> tuple[list[Item], list[Item]]:
        """Split a list with one item for each feature into the numbers' and the categories'.

        The ``items`` are those of the ``direct_columns``, then those of each step in turn.
        """
        pairs = list(zip(self._features(), items, strict=True))
        pairs.sort(key=lambda pair: (pair[0].is_derived, pair[0].sources[0]))
        numbers = [item for feature, item in pairs if not feature.is_category]
        return numbers, [item for feature, item in pairs if feature.is_category]

    @property
    def n_flags(self) -> int:
        # A table of ignored columns gets one constant flag, so that a network has an input.
        has_no_other = not (self.embedded or self.frequencies)
        return len(self.binary) + len(self.with_missing) or int(has_no_other)

    def _features(self) -> list[Feature]:
        direct = [
            Feature(self.columns[j].name, (j,), isinstance(self.columns[j], CategoryColumn))
            for j in self.direct_columns
        ]
        return direct + [feature for step in self.steps for feature in step.features(self.columns)]

    def _read(self, table: TypedTable, folds: np.ndarray | None = None) -> tuple[Arrays, Arrays]:
        made = [values for step in self.steps for values in step.transform(table, folds)]
        return self.arrange([table[j] for j in self.direct_columns] + made)

    def from_features(
        self, features: Arrays, codes: Arrays, n_rows: int, dtype: DTypeLike = np.float32
    ) -> Encoded:
        """Encode the values of the ``numbers`` and the ``categories``."""
        n_binary = len(self.binary)
        numbers = np.empty((n_rows, len(self.embedded)), dtype)
        skip = np.empty_like(numbers) if "skip" in self.scalers else numbers
        flags = np.zeros((n_rows, self.n_flags), dtype)
        # In chunks, because scaling works in float64 and makes several copies.
        size = max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, len(features)))
        for rows in (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)):
            values = _stack(features, rows)
            missing = np.isnan(values)
            filled = np.where(missing, self.medians, values)
            for part, out in (("skip", skip), ("numbers", numbers)):
                out[rows] = self._scaled(part, filled[:, self.embedded])
            flags[rows, :n_binary] = self._scaled("binary", filled[:, self.binary])
            indicators = missing[:, self.with_missing]
            flags[rows, n_binary : n_binary + indicators.shape[1]] = indicators
        stacked = np.array(codes, dtype=np.int32).reshape(-1, n_rows).T.copy()
        return Encoded(numbers, skip, flags, stacked)

    def _scaled(self, part: str, values: np.ndarray, only: list[int] | None = None) -> np.ndarray:
        """Scale the values of one of the ``scalers``, or ``only`` those at some positions in it."""
        if scaler := self.scalers.get(part):
            values = (scaler if only is None else scaler._only(only))._scale(values)
        limit = MAX_FLAG if part == "binary" else MAX_SCALED
        return values.clip(-limit, limit)


def _blurred(knots: np.ndarray, values: np.ndarray, min_rows: int) -> np.ndarray:
    """Replace the knots at values that few rows have by means of their neighbours.

    Exact values of several columns, and of their ratio, would let a row be put together again.
    The two ends stay, since they give the range.
    """
    values = np.sort(values)
    counts = values.searchsorted(knots[0], "right") - values.searchsorted(knots[0])
    is_rare = (counts > 0) & (counts < min_rows)
    is_rare[[0, -1]] = False
    # A run of such knots is cut into sets of ``min_rows``, and those left over are dropped.
    index = np.arange(len(counts))
    place = index - np.maximum.accumulate(np.where(is_rare, 0, index))
    last = np.flatnonzero(is_rare & (place % min_rows == 0))
    means = sum(knots[:, last - i] / min_rows for i in range(min_rows))
    joined = np.hstack([knots[:, ~is_rare], means])
    return np.asarray(joined[:, np.unique(joined[0], return_index=True)[1]])


def _stack(features: list[np.ndarray], rows: slice) -> np.ndarray:
    stacked = np.array([values[rows] for values in features], dtype=np.float64)
    return stacked.reshape(len(features), rows.stop - rows.start).T
