"""Summaries of the columns at fit, used to detect changes in later data."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.cells import Cells
from sktabembed._columns.table import Table, join_tables
from sktabembed._columns.text import UNSPACED, has_parts, sample_texts

DAY = 86_400.0
# The fewest rows from which a change in a column can be detected.
MIN_ROWS = 20
MAX_CHECKED_ROWS = 2000
COMMON_SHARE = 0.2
# Rounding matters if it moves a value by this share of the column's range.
MAX_ROUNDING = 1e-4
# A float is too narrow if its steps are more than this share of the range.
MAX_FLOAT_STEP = 0.005
# A text profile keeps up to MAX_PIECES tokens, each found in at least MIN_PIECE_TEXTS texts.
MAX_PIECES, MIN_PIECE_TEXTS = 200, 5
_WORD = re.compile(rf"{UNSPACED.pattern}|[^\W\d_]+")
_WORD_OR_SIGN = re.compile(rf"{_WORD.pattern}|[\W_]")


@dataclass
class NumberProfile:
    n_known: int
    missing: float
    """The share of rows with a missing value."""
    low: float
    high: float
    size: float
    """The median of the non-zero absolute values."""
    small: float
    """The second percentile of the non-zero absolute values."""
    ascends: bool
    """Whether the rows were sorted by this column."""
    has_times: bool
    """Whether most values, read as Unix seconds, were not at midnight."""
    itemsize: int
    """The bytes of the narrowest float that has enough digits for these values."""

    @classmethod
    def fit(cls, values: np.ndarray) -> "NumberProfile":
        known = values[~np.isnan(values)]
        sample = known[sample_rows(known.size)].astype(np.float64)
        sizes = magnitudes(sample)
        size, small = np.quantile(sizes, [0.5, 0.02], method="lower") if sizes.size else (0, 0)
        return cls(
            n_known=known.size,
            missing=1 - known.size / values.size,
            low=float(known.min()),
            high=float(known.max()),
            size=float(size),
            small=float(small),
            ascends=bool((sample[1:] >= sample[:-1]).all()),
            has_times=bool(np.count_nonzero(sample % DAY) > sample.size / 2),
            itemsize=_narrowest_float(sample),
        )

    def is_merged_by(self, dtype: np.dtype) -> bool:
        """Whether ``dtype`` is a float that would round clearly different values to one."""
        if dtype.kind != "f" or dtype.itemsize >= self.itemsize:
            return False
        step = float(np.finfo(dtype).eps) * max(-self.low, self.high)
        return step > MAX_FLOAT_STEP * (self.high - self.low) > 0


@dataclass
class LevelProfile:
    missing: float
    """The share of rows with a missing value."""
    singletons: float
    """The share of rows whose level occurs once, which estimates the chance of an unseen level."""
    common: list[int]
    """The codes of the levels that any batch should have."""

    @classmethod
    def fit(cls, counts: np.ndarray, is_missing: np.ndarray, min_rows: int) -> "LevelProfile":
        """Build the profile from each level's row count."""
        written = np.where(is_missing, 0, counts)
        return cls(
            missing=float(1 - written.sum() / counts.sum()),
            singletons=float(written[written <= min_rows].sum() / max(written.sum(), 1)),
            common=np.flatnonzero(
                written[counts >= min_rows] > COMMON_SHARE * written.sum()
            ).tolist(),
        )


@dataclass
class TextProfile:
    missing: float
    """The share of rows with a missing value."""
    has_structure: bool
    """Whether texts are split into runs of letters and separators, rather than into words."""
    pieces: list[str]
    """The commonest tokens."""
    familiar: float = 0.0
    """What ``familiar_share`` was at fit."""

    @classmethod
    def fit(cls, cells: Cells) -> "TextProfile":
        texts, missing = cells.written, float(1 - cells.written_counts.sum() / cells.codes.size)
        profile = cls(missing, bool(texts) and has_parts(texts), [])
        if texts:
            counts = Counter(piece for own in profile._split(texts) for piece in sorted(own))
            profile.pieces = [p for p, n in counts.most_common(MAX_PIECES) if n >= MIN_PIECE_TEXTS]
            profile.familiar = profile.familiar_share(texts)
        return profile

    def familiar_share(self, texts: list[str]) -> float:
        """Return the mean share of a text's tokens that are among ``pieces``."""
        known = set(self.pieces)
        return float(np.mean([len(own & known) / (len(own) or 1) for own in self._split(texts)]))

    def _split(self, texts: list[str]) -> list[set[str]]:
        if self.has_structure:
            return [set(_WORD_OR_SIGN.findall(text)) for text in sample_texts(texts)]
        return [set(_WORD.findall(text.casefold())) for text in sample_texts(texts)]


class RowSample:
    """A random sample across a table's chunks. In sorted files, no single chunk is typical."""

    table: Table

    def __init__(self) -> None:
        self._rng, self._keys = np.random.default_rng(0), np.empty(0)

    def add(self, chunk: Table) -> None:
        keys = self._rng.random(len(chunk))
        rows = np.argsort(keys)[:MAX_CHECKED_ROWS]
        table = join_tables([self.table, chunk.take(rows)]) if self._keys.size else chunk.take(rows)
        keys = np.r_[self._keys, keys[rows]]
        kept = np.argsort(keys)[:MAX_CHECKED_ROWS]
        self.table, self._keys = table.take(kept), keys[kept]


def sample_rows(n_rows: int) -> np.ndarray | slice:
    """Return sorted random row positions. Evenly spaced rows might all fall on the same hour."""
    if n_rows <= MAX_CHECKED_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, MAX_CHECKED_ROWS, replace=False))


def magnitudes(values: np.ndarray) -> np.ndarray:
    return np.abs(values[values != 0])


def _narrowest_float(values: np.ndarray) -> int:
    """Return the byte size of the narrowest safe float. Repeated integers must stay exact."""
    are_codes = not (values % 1).any() and np.unique(values).size < 0.9 * values.size
    allowed = 0 if are_codes else np.ptp(MAX_ROUNDING * values)
    with np.errstate(over="ignore"):
        errors = {size: np.abs(values.astype(f"f{size}") - values).max() for size in (2, 4)}
    return next((size for size, error in errors.items() if error <= allowed), 8)
