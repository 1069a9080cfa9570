"""Summaries of the columns at fit, for later rows to be compared with."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.cells import Cells
from sktabembed._columns.table import Table, join_tables
from sktabembed._columns.text import UNSPACED, has_parts, judged

DAY = 86_400.0
# Fewer rows say nothing about a column as a whole.
MIN_ROWS = 20
MAX_CHECKED_ROWS = 2000
COMMON_SHARE = 0.2
# Rounding matters if it moves a value by this share of the column's range.
MAX_ROUNDING = 1e-4
# A text column is known by its commonest pieces, each from several texts.
MAX_PIECES, MIN_PIECE_TEXTS = 200, 5
_WORD = re.compile(rf"{UNSPACED.pattern}|[^\W\d_]+")
_WORD_OR_SIGN = re.compile(rf"{_WORD.pattern}|[\W_]")


@dataclass
class NumberProfile:
    n_known: int
    missing: float
    """The share of rows with a gap."""
    low: float
    high: float
    size: float
    """The median absolute value, zeros aside."""
    small: float
    """Likewise, the second percentile."""
    ascends: bool
    """Whether the rows were in the order of this column."""
    has_times: bool
    """Read as Unix seconds, whether most values were not at midnight."""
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


@dataclass
class LevelProfile:
    missing: float
    """The share of rows with a gap."""
    singletons: float
    """The share of rows that are alone in their level: about the chance that a new row's is new."""
    common: list[int]
    """The codes of the levels that any batch should have."""

    @classmethod
    def fit(cls, counts: np.ndarray, is_gap: np.ndarray) -> "LevelProfile":
        """Summarise the number of rows of each level."""
        written = np.where(is_gap, 0, counts)
        return cls(
            missing=float(1 - written.sum() / counts.sum()),
            singletons=float(np.count_nonzero(written == 1) / max(written.sum(), 1)),
            common=np.flatnonzero(written > COMMON_SHARE * written.sum()).tolist(),
        )


@dataclass
class TextProfile:
    missing: float
    """The share of rows with a gap."""
    has_structure: bool
    """If so, a text's pieces are its letters and separators as written; if not, its words."""
    pieces: list[str]
    """The commonest ones."""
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
        """Return the mean share of a text's pieces that are among the ``pieces``."""
        known = set(self.pieces)
        return float(np.mean([len(own & known) / (len(own) or 1) for own in self._split(texts)]))

    def _split(self, texts: list[str]) -> list[set[str]]:
        if self.has_structure:
            return [set(_WORD_OR_SIGN.findall(text)) for text in judged(texts)]
        return [set(_WORD.findall(text.casefold())) for text in judged(texts)]


class RowSample:
    """Random rows of a table that comes in chunks. In sorted files, no one chunk is typical."""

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
    """Pick rows at random, in order. Evenly spaced ones might all fall on the same hour."""
    if n_rows <= MAX_CHECKED_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, MAX_CHECKED_ROWS, replace=False))


def magnitudes(values: np.ndarray) -> np.ndarray:
    return np.abs(values[values != 0])


def _narrowest_float(values: np.ndarray) -> int:
    """Whole numbers that repeat may be codes, which need every digit."""
    are_codes = not (values % 1).any() and np.unique(values).size < 0.9 * values.size
    allowed = 0 if are_codes else np.ptp(MAX_ROUNDING * values)
    with np.errstate(over="ignore"):
        errors = {size: np.abs(values.astype(f"f{size}") - values).max() for size in (2, 4)}
    return next((size for size, error in errors.items() if error <= allowed), 8)
