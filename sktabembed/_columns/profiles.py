"""Summaries of the columns at fit, used to detect changes in later data."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.cells import MIN_STORED_ROWS, Cells, is_missing
from sktabembed._columns.table import Table, join_tables
from sktabembed._columns.text import UNSPACED, has_parts, sample_texts

DAY = 86_400.0
# The fewest rows from which a change in a column can be detected.
MIN_ROWS = 20
MAX_CHECKED_ROWS = 2000
# A number's bins are counted on this many rows at most.
MAX_COUNTED_ROWS = 20_000
# The bins' edges are the deciles, and up to MAX_SPIKES very common values, such as a placeholder.
MAX_SPIKES, MIN_SPIKE_SHARE, MIN_SPIKE_ROWS = 5, 0.01, 10
# A category of up to FEW_LEVELS has a bin for each. More levels share N_HASHED_BINS.
FEW_LEVELS, N_HASHED_BINS = 64, 32
# The shares of a column's range by which rounding may move a value: unnoticed, and without drift.
MAX_ROUNDING, MAX_LOST_SHARE = 1e-4, 0.01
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
    edges: list[float] = field(default_factory=list)
    """The bins' edges. Values that equal an edge get a separate bin."""
    counts: list[int] = field(default_factory=list)
    """The number of values in each bin. The first is below ``low``, and the last above ``high``."""
    n_rows: int = 0
    """How many rows were counted, those with a missing value included."""
    is_whole: bool = False

    @classmethod
    def fit(cls, values: np.ndarray) -> "NumberProfile":
        known = values[~np.isnan(values)]
        sample = known[sample_rows(known.size)].astype(np.float64)
        size, small = _quantiles(np.sort(magnitudes(sample)), [0.5, 0.02]) or (0, 0)
        counted = np.sort(known[sample_rows(known.size, MAX_COUNTED_ROWS)].astype(np.float64))
        profile = cls(
            n_known=known.size,
            missing=1 - known.size / values.size,
            low=float(known.min()),
            high=float(known.max()),
            size=float(size),
            small=float(small),
            ascends=bool((sample[1:] >= sample[:-1]).all()),
            has_times=bool(np.count_nonzero(sample % DAY) > sample.size / 2),
            itemsize=_narrowest_float(sample),
            edges=_edges(counted),
            n_rows=round(counted.size * values.size / known.size),
            is_whole=known.dtype.kind != "f" or bool((known == known.round()).all()),
        )
        profile.counts = profile.count(counted).tolist()
        return profile

    def count(self, known: np.ndarray) -> np.ndarray:
        """Count the values in each bin. Rounding to float32 moves no value to another bin."""
        points = np.array([self.low, *self.edges, self.high])
        most = MAX_ROUNDING * self.high - MAX_ROUNDING * self.low
        slack = np.minimum(np.finfo(np.float32).eps * np.abs(points), most)
        with np.errstate(over="ignore"):
            lower, upper = np.nextafter(points - slack, -np.inf), points + slack
        cuts = np.sort(np.r_[lower[:-1], upper[1:]])
        return np.bincount(cuts.searchsorted(known), minlength=len(cuts) + 1)

    def count_rounded(self, known: np.ndarray) -> np.ndarray:
        """Count later values, in which an edge or an end may have lost decimals, as in a file."""
        counts, points = self.count(known), {self.low, *self.edges, self.high}
        by_edge = zip(self.edges, self.counts[2::2], counts[2::2], strict=False)
        lost = [edge for edge, then, now in by_edge if then and not now]
        lost += [end for end, n in ((self.low, counts[0]), (self.high, counts[-1])) if n]
        present = set(known.tolist()) - points if lost else set()
        for point in lost:
            forms = (round(point, decimals) for decimals in range(15, 0, -1))
            rounded = next((form for form in forms if form in present), point)
            if abs(rounded - point) <= MAX_LOST_SHARE * (self.high - self.low):
                known = np.where(known == rounded, point, known)
        return self.count(known) if lost else counts

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    def distance(self, value: float) -> float:
        """Return how far a value lies outside the range."""
        return max(self.low - float(value), float(value) - self.high)

    def is_merged_by(self, dtype: np.dtype) -> bool:
        """Whether ``dtype`` is a float that would round clearly different values to one."""
        if dtype.kind != "f" or dtype.itemsize >= self.itemsize:
            return False
        step = float(np.finfo(dtype).eps) * self.largest
        return step > MAX_FLOAT_STEP * (self.high - self.low) > 0


@dataclass
class LevelProfile:
    missing: float
    """The share of rows with a missing value."""
    singletons: float
    """The share of rows whose level occurs once, which estimates the chance of an unseen level."""
    counts: list[int] = field(default_factory=list)
    """The number of rows of each stored level or, if ``is_hashed``, of each hashed bin."""
    is_hashed: bool = False
    n_rows: int = 0

    @classmethod
    def fit(cls, levels: list[str], counts: np.ndarray, min_rows: int) -> "LevelProfile":
        """Build the profile from each level's row count."""
        written = np.where(list(map(is_missing, levels)), 0, counts)
        binned = written[counts >= min_rows]
        if is_hashed := len(binned) > FEW_LEVELS:
            binned = np.bincount(hashed_bins(levels), written, N_HASHED_BINS).astype(int)
        return cls(
            missing=float(1 - written.sum() / counts.sum()),
            singletons=float(written[written <= min_rows].sum() / max(written.sum(), 1)),
            counts=binned.tolist(),
            is_hashed=is_hashed,
            n_rows=int(counts.sum()),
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
    n_rows: int = 0

    @classmethod
    def fit(cls, cells: Cells) -> "TextProfile":
        texts, missing = cells.written, float(1 - cells.is_written.mean())
        profile = cls(missing, bool(texts) and has_parts(texts), [], n_rows=cells.codes.size)
        if texts:
            counts = Counter(piece for found in profile._split(texts) for piece in sorted(found))
            profile.pieces = [p for p, n in counts.most_common(MAX_PIECES) if n >= MIN_PIECE_TEXTS]
            profile.familiar = profile.familiar_share(texts)
        return profile

    def familiar_share(self, texts: list[str]) -> float:
        """Return the mean share of a text's tokens that are among ``pieces``."""
        known = set(self.pieces)
        return float(np.mean([len(s & known) / (len(s) or 1) for s in self._split(texts)]))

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


def sample_rows(n_rows: int, most: int = MAX_CHECKED_ROWS) -> np.ndarray | slice:
    """Return sorted random row positions. Evenly spaced rows might all fall on the same hour."""
    if n_rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def magnitudes(values: np.ndarray) -> np.ndarray:
    return np.abs(values[values != 0])


def hashed_bins(levels: list[str]) -> np.ndarray:
    """Bin levels by a hash. Bins by rank would hold lucky counts, which new rows do not repeat."""
    hashes = [zlib.crc32(level.encode(errors="surrogatepass")) for level in levels]
    # A CRC is linear, so its low bits alone would put levels that are alike into few bins.
    return np.array(hashes, dtype=np.int64) % 65_521 % N_HASHED_BINS


def _quantiles(ordered: np.ndarray, levels: list[float]) -> list[float]:
    """Return quantiles that each average a few rows, so that none gives away one row's value."""
    sets = ordered[: ordered.size - ordered.size % MIN_STORED_ROWS].reshape(-1, MIN_STORED_ROWS)
    sets = sets[[int(level * len(sets)) for level in levels]] if sets.size else sets
    means = np.where(sets[:, 0] == sets[:, -1], sets[:, 0], (sets / MIN_STORED_ROWS).sum(axis=1))
    return [float(mean) for mean in means]


def _edges(ordered: np.ndarray) -> list[float]:
    deciles = _quantiles(ordered, [tenths / 10 for tenths in range(1, 10)])
    values, counts = np.unique(ordered, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:MAX_SPIKES]
    top = top[counts[top] >= max(MIN_SPIKE_ROWS, MIN_SPIKE_SHARE * ordered.size)]
    return [float(edge) for edge in np.union1d(deciles, values[top])]


def _narrowest_float(values: np.ndarray) -> int:
    """Return the byte size of the narrowest safe float. Repeated integers must stay exact."""
    are_codes = not (values % 1).any() and np.unique(values).size < 0.9 * values.size
    allowed = 0 if are_codes else np.ptp(MAX_ROUNDING * values)
    with np.errstate(over="ignore"):
        errors = {size: np.abs(values.astype(f"f{size}") - values).max() for size in (2, 4)}
    return next((size for size, error in errors.items() if error <= allowed), 8)
