"""Compare a column's new rows with its profile: by how much they differ, and how surely.

Both are reduced to shares of a few bins. The last bin holds the missing values, and the one before
it what ``fit`` did not see: larger numbers, new levels or unfamiliar words.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, rel_entr

from sktabembed._columns.cells import is_missing, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.profiles import LevelProfile, NumberProfile, TextProfile, hashed_bins
from sktabembed._columns.table import RawColumn

NEW_BIN, MISSING_BIN = -2, -1
# A profile without counts is taken to come from this many rows.
USUAL_ROWS = 1000
# Rows with rare levels come and go in threes, so where there are any, a row tells this much less.
RARE_LEVEL_FACTOR = 3
# A text's common words were chosen on the rows that measured them, so these count as few.
MAX_TEXT_ROWS = 100


@dataclass(frozen=True)
class Comparison:
    then: np.ndarray
    now: np.ndarray
    """The share of the rows in each bin, at fit and in the new rows."""
    n_then: float
    n_now: float

    @property
    def distance(self) -> float:
        """The Jensen-Shannon distance in bits: 0 for the same shares, 1 if no bin is shared."""
        middle = (self.then + self.now) / 2
        divergence = (rel_entr(self.then, middle) + rel_entr(self.now, middle)).sum() / 2
        return float(np.sqrt(np.clip(divergence / np.log(2), 0, 1)))

    @property
    def p_value(self) -> float:
        """Test the share of each run of neighbouring bins, with Bonferroni's correction.

        A run catches a shift or a narrowing that no single bin would show.
        """
        is_used = self.then + self.now > 0
        starts, ends = np.triu_indices(is_used.sum() + 1, 1)
        totals = (np.r_[0, shares[is_used].cumsum()] for shares in (self.then, self.now))
        found = self.chance(*(own[ends] - own[starts] for own in totals))
        return float(min(1, found.min() * found.size))

    def chance(self, then: np.ndarray, now: np.ndarray) -> np.ndarray:
        """Return the p-value of the G-test that two shares of the rows differ only by chance."""
        pooled = (self.n_then * then + self.n_now * now) / (self.n_then + self.n_now)
        pooled, statistic = pooled.clip(1e-12, 1 - 1e-12), np.zeros(())
        for n_rows, share in ((self.n_then, then.clip(0, 1)), (self.n_now, now.clip(0, 1))):
            divergence = rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled)
            statistic = statistic + 2 * n_rows * divergence
        return np.asarray(chdtrc(1, statistic.clip(min=0)))


def compare_numbers(profile: NumberProfile, values: np.ndarray) -> Comparison:
    known = values[~np.isnan(values)]
    then = _with_missing(_shares(np.array(profile.counts or [0, 1, 0])), profile.missing)
    now = _with_missing(_shares(profile.count(known)), 1 - known.size / values.size)
    return Comparison(then, now, profile.n_rows or USUAL_ROWS, values.size)


def compare_times(profile: NumberProfile, values: np.ndarray) -> Comparison:
    """Any stretch of time from the start of the training period on is as good as another."""
    found = compare_numbers(profile, values)
    then, now = (np.array([s[0], s[1:-1].sum(), 0, s[-1]]) for s in (found.then, found.now))
    return replace(found, then=then, now=now)


def compare_levels(column: CategoryColumn, profile: LevelProfile, raw: RawColumn) -> Comparison:
    bins, is_new, is_written = level_bins(column, profile, raw)
    counted = is_written if profile.is_hashed else is_written & ~is_new
    counts = np.bincount(bins[counted], minlength=len(profile.counts) + 1)
    # Fewer new levels than expected are no change: a stream or partial_fit has learnt more.
    new = max(is_new[is_written].mean() if is_written.any() else 0, profile.singletons)
    fitted = np.array([*profile.counts, not any(profile.counts)])
    then, now = (
        _with_missing(np.r_[(1 - share) * _shares(own), share], missing)
        for own, share, missing in (
            (fitted, profile.singletons, profile.missing),
            (counts, new, 1 - is_written.mean()),
        )
    )
    n_then = (profile.n_rows or USUAL_ROWS) / (RARE_LEVEL_FACTOR if profile.singletons else 1)
    return Comparison(then, now, n_then, len(bins))


def level_bins(
    column: CategoryColumn, profile: LevelProfile, raw: RawColumn
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's bin, whether its level is new, and whether it has one."""
    cells, codes = read_cells(raw), column.codes(raw)
    is_written = ~np.array(list(map(is_missing, cells.texts)))[cells.codes]
    bins = codes.clip(max=len(profile.counts))  # Levels that were added later share a bin.
    if profile.is_hashed:
        by_text = np.empty(len(cells.texts), int)
        by_text[cells.codes] = codes
        pairs = zip(cells.texts, by_text.tolist(), strict=True)
        bins = hashed_bins([t if c == UNSEEN else column.levels[c] for t, c in pairs])[cells.codes]
    return bins, codes == UNSEEN, is_written


def compare_texts(profile: TextProfile, raw: RawColumn) -> Comparison:
    cells = read_cells(raw)
    familiar = profile.familiar_share(cells.written) if cells.written else 0.0
    missing = 1 - cells.written_counts.sum() / cells.codes.size
    then = _with_missing(np.array([profile.familiar, 1 - profile.familiar]), profile.missing)
    now = _with_missing(np.array([familiar, 1 - familiar]), missing)
    return Comparison(then, now, min(profile.n_rows or USUAL_ROWS, MAX_TEXT_ROWS), cells.codes.size)


def _shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / (counts.sum() or 1))


def _with_missing(shares: np.ndarray, missing: float) -> np.ndarray:
    return np.append((1 - missing) * shares, missing)
