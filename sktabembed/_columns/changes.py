"""Compare a column's new rows with its profile, and warn if it has clearly changed since fit.

Drift reports use the same comparison. But a batch to predict may be any subset, such as one
customer's rows, so only rows that have moved to where ``fit`` had few get a warning.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, rel_entr

from sktabembed._columns import profiles
from sktabembed._columns.cells import is_missing, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.numbers import MAX_DATE_DISTANCE, DateColumn, NumberColumn
from sktabembed._columns.profiles import DAY, MIN_ROWS, LevelProfile, NumberProfile, TextProfile
from sktabembed._columns.roles import Column, IgnoredColumn, TextColumn
from sktabembed._columns.table import RawColumn, Table
from sktabembed._warnings import warn

# The last bin holds the missing values, and the one before it what ``fit`` did not see: larger
# numbers, new levels or unfamiliar words.
NEW_BIN, MISSING_BIN = -2, -1
# A profile without counts is taken to come from this many rows.
USUAL_ROWS = 1000
# A level is stored from three rows on, so rare levels make the counts this much noisier.
RARE_LEVEL_FACTOR = 3
# A text's common words were chosen and counted on the same rows, so trust that count less.
MAX_TEXT_ROWS = 100
# A time that is a number may move on by this many of its ranges. More is another unit.
MAX_LEAP = 12
MAX_LISTED = 5
NEARLY_ALL = 0.9
# The fewest distinct values that show a change of unit. Fewer may be one customer's rows.
MIN_DISTINCT = 5
# Any batch should have a level that had this share of the rows.
COMMON_SHARE = 0.2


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
        found = self.chance(*(total[ends] - total[starts] for total in totals))
        return float(min(1, found.min() * found.size))

    def chance(self, then: np.ndarray, now: np.ndarray) -> np.ndarray:
        """Return the p-value of the G-test that two shares of the rows differ only by chance."""
        pooled = (self.n_then * then + self.n_now * now) / (self.n_then + self.n_now)
        pooled, statistic = pooled.clip(1e-12, 1 - 1e-12), np.zeros(())
        for n_rows, share in ((self.n_then, then.clip(0, 1)), (self.n_now, now.clip(0, 1))):
            divergence = rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled)
            statistic = statistic + 2 * n_rows * divergence
        return np.asarray(chdtrc(1, statistic.clip(min=0)))


def compare(column: Any, raw: RawColumn, *, is_time: bool = False) -> Comparison:
    """Compare a column that has a profile. For a time, only earlier and missing values count."""
    if column.role == "category":
        return _compare_levels(column, column.profile, raw)
    if column.role == "text":
        return _compare_texts(column.profile, raw)
    found = _compare_numbers(column.profile, column.read(raw).astype(np.float64))
    then, now = (np.array([s[0], s[1:-1].sum(), 0, s[-1]]) for s in (found.then, found.now))
    return replace(found, then=then, now=now) if is_time else found


def _compare_numbers(profile: NumberProfile, values: np.ndarray) -> Comparison:
    known = values[~np.isnan(values)]
    then = _with_last_bin(_shares(np.array(profile.counts or [0, 1, 0])), profile.missing)
    now = _with_last_bin(_shares(profile.count_rounded(known)), 1 - known.size / values.size)
    return Comparison(then, now, profile.n_rows or USUAL_ROWS, values.size)


def _compare_levels(column: CategoryColumn, profile: LevelProfile, raw: RawColumn) -> Comparison:
    bins, is_new, is_written = level_bins(column, profile, raw)
    counted = is_written if profile.is_hashed else is_written & ~is_new
    counts = np.bincount(bins[counted], minlength=len(profile.counts) + 1)
    # Fewer new levels than expected are no change: a stream or partial_fit has learnt more.
    new = max(is_new[is_written].mean() if is_written.any() else 0, profile.singletons)
    fitted = np.array([*profile.counts, not any(profile.counts)])
    then = _with_last_bin(_with_last_bin(_shares(fitted), profile.singletons), profile.missing)
    now = _with_last_bin(_with_last_bin(_shares(counts), new), 1 - is_written.mean())
    n_then = (profile.n_rows or USUAL_ROWS) / (RARE_LEVEL_FACTOR if profile.singletons else 1)
    return Comparison(then, now, n_then, len(bins))


def level_bins(
    column: CategoryColumn, profile: LevelProfile, raw: RawColumn
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's bin, whether its level is new, and whether it is not missing."""
    cells, codes = read_cells(raw), column.codes(raw)
    bins = codes.clip(max=len(profile.counts))  # Levels that were added later share a bin.
    if profile.is_hashed:
        bins = profiles.hashed_bins(column.respelt(cells, codes))[cells.codes]
    return bins, codes == UNSEEN, cells.is_written


def _compare_texts(profile: TextProfile, raw: RawColumn) -> Comparison:
    cells = read_cells(raw)
    familiar = profile.familiar_share(cells.written) if cells.written else 0.0
    then = _with_last_bin(np.array([profile.familiar, 1 - profile.familiar]), profile.missing)
    now = _with_last_bin(np.array([familiar, 1 - familiar]), 1 - cells.is_written.mean())
    return Comparison(then, now, min(profile.n_rows or USUAL_ROWS, MAX_TEXT_ROWS), cells.codes.size)


def _shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / (counts.sum() or 1))


def _with_last_bin(shares: np.ndarray, last: float) -> np.ndarray:
    return np.append((1 - last) * shares, last)


def warn_of_changes(
    columns: Sequence[Column], table: Table, *, time_column: int | None = None, ranges: bool = True
) -> None:
    """Give one warning for all the changed columns.

    The ``time_column`` may move on. With ``ranges=False``, so may every number and date.
    """
    sample = table.take(profiles.sample_rows(len(table))) if len(table) >= MIN_ROWS else table
    changes = {
        column.name: change
        for j, (column, raw) in enumerate(zip(columns, sample.columns, strict=True))
        if (change := _change(column, raw, j == time_column, ranges))
    }
    if changes:
        listed = [f"Column {name!r} {change}" for name, change in changes.items()][:MAX_LISTED]
        if others := list(changes)[MAX_LISTED:]:
            listed.append(f"{len(others)} more columns changed too, such as {others[:20]}.")
        warn("\n".join(listed), about=("changed", *changes))


def _change(column: Column, raw: RawColumn, is_time: bool, ranges: bool) -> str | None:
    dtype, fit = raw.values.dtype, column.profile if isinstance(column, NumberColumn) else None
    is_narrow = fit and dtype.kind == "f" and dtype.itemsize < fit.itemsize
    # Reading refuses a dtype that is so narrow that it merges values.
    if fit and is_narrow and not (np.isnan(raw.values).all() or fit.is_merged_by(dtype)):
        rounds = f"rounds its values from {fit.low:.12g} to {fit.high:.12g}"
        return f"has the dtype {dtype}, which {rounds}. Keep it in float64."
    if len(raw.values) < MIN_ROWS:
        return None
    if isinstance(column, TextColumn) and column.profile:
        return _change_of_text(raw, column.profile)
    if isinstance(column, CategoryColumn):
        return _change_of_levels(column, raw)
    if isinstance(column, IgnoredColumn) or (profile := column.profile) is None:
        return None
    try:
        values = column.read(raw).astype(np.float64)
    except ValueError:  # This is only a sample. Reading all the rows will raise the error.
        return None
    known = values[~np.isnan(values)]
    found = _compare_numbers(profile, values)
    # Text that is present but in another unit or format is reported when it is parsed.
    if (emptied := _emptied(found)) and len(read_cells(raw).written) <= known.size:
        return emptied
    if not ranges or known.size < MIN_ROWS or profile.n_known < MIN_ROWS:
        return None
    if isinstance(column, DateColumn):
        return _change_of_dates(known, profile)
    leap = known.min() - profile.low
    has_moved_on = is_time and 0 <= leap < MAX_LEAP * (profile.high - profile.low)
    return None if has_moved_on else _change_of_scale(known, profile, found)


def _emptied(found: Comparison) -> str | None:
    if found.now[MISSING_BIN] < 0.95 or not _has_grown(found, MISSING_BIN):
        return None
    return (
        f"is missing in {found.now[MISSING_BIN]:.0%} of the rows, and was in "
        f"{found.then[MISSING_BIN]:.0%} at fit. Check the step that fills it, such as a join or a "
        "conversion."
    )


def _change_of_levels(column: CategoryColumn, raw: RawColumn) -> str | None:
    profile = column.profile or LevelProfile(missing=0.0, singletons=0.0)
    cells, found = read_cells(raw), _compare_levels(column, profile, raw)
    if column.profile and (emptied := _emptied(found)):
        return emptied
    if cells.written_counts.sum() < MIN_ROWS / 2 or len(cells.written) < 2:
        return None
    if (share := _share(found, NEW_BIN)) < 0.1 or not _has_grown(found, NEW_BIN):
        return None
    unseen = np.unique(cells.codes[column.codes(raw) == UNSEEN])
    new = [cells.texts[code] for code in unseen if not is_missing(cells.texts[code])]
    old = [level for level in column.levels[:1000] if not is_missing(level)]
    if len(column.levels) > profiles.FEW_LEVELS or profile.singletons > 0.1:
        forms = set(map(_form, old))  # As with customers, new levels like the old are ordinary.
        recoded = share > 0.5 and sum(_form(text) in forms for text in new) < len(new) / 2
    else:  # If only some levels are recoded, the old spelling of a common one has gone.
        has_gone = (found.then > COMMON_SHARE) & (found.now == 0)
        recoded = share > NEARLY_ALL or has_gone[:NEW_BIN].any()
    if not (recoded and new):
        return None
    now, then = ([text[:80] for text in texts[:3]] for texts in (new, old))
    return (
        f"has levels that fit did not see in {share:.0%} of the rows: it has {now}, and had "
        f"{then}. If they are the same things, write them as they were then."
    )


def _form(text: str) -> str:
    """Reduce a level to its kinds of characters, as ``"Shop 12"`` to ``"Aa 0"``."""
    kinds = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in text
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def _change_of_text(raw: RawColumn, profile: TextProfile) -> str | None:
    cells, found = read_cells(raw), _compare_texts(profile, raw)
    if emptied := _emptied(found):
        return emptied
    if len(cells.written) < MIN_ROWS or profile.familiar < 0.2:
        return None
    # Free text may change subject, but structured strings should keep their fixed set of parts.
    is_fixed = profile.has_structure and profile.familiar > 0.98
    if 1 - _share(found, NEW_BIN) > profile.familiar * (0.75 if is_fixed else 0.1):
        return None
    return (
        f"has text such as {cells.written[0][:80]!r}, and had text made of {profile.pieces[:5]} "
        "and the like at fit. If its language, spelling or coding has changed, write it as it was."
    )


def _change_of_dates(seconds: np.ndarray, profile: NumberProfile) -> str | None:
    if profile.distance(np.median(seconds)) > max(MAX_DATE_DISTANCE, profile.high - profile.low):
        days = np.array([np.median(seconds), profile.low, profile.high]) // DAY
        now, first, last = days.astype("datetime64[D]")
        return (
            f"has dates around {now}, and had {first} to {last} at fit. Check how they were "
            "converted, such as the unit= of pd.to_datetime."
        )
    if profile.has_times and not (seconds % DAY).any() and np.unique(seconds).size > 1:
        return "has only dates, and had times of day at fit. Keep the times, or fit without them."
    return None


def _change_of_scale(values: np.ndarray, profile: NumberProfile, found: Comparison) -> str | None:
    low, high, width = profile.low, profile.high, profile.high - profile.low
    outside = _share(found, 0) + _share(found, NEW_BIN)
    least, most = float(values.min()), float(values.max())
    if min(low, least) >= 1900 and max(high, most) <= 2100:  # Years are expected to keep rising.
        return None
    if profile.ascends and least >= low:  # So is a counter of rows or days.
        moved = outside > 0.5 and profile.distance(np.median(values)) > 2 * width
    else:
        moved = outside > NEARLY_ALL or (outside > 0.5 and most - least > 1.5 * width)
    sizes = profiles.magnitudes(values)  # A range from near 0 hides values that are far smaller.
    is_small = np.count_nonzero(sizes < profile.small) > 0.75 * sizes.size
    has_shrunk = is_small and np.median(sizes) < profile.size / 20
    if not (moved or (has_shrunk and np.unique(sizes).size >= MIN_DISTINCT)):
        return None
    return (
        f"runs from {least:.6g} to {most:.6g}, and ran from {low:.6g} to {high:.6g} at fit. If its "
        "unit, scaling or decimal mark has changed, convert it back; if not, the model has seen "
        "few such values."
    )


def _share(found: Comparison, place: int) -> float:
    """Return a bin's share of the new rows that have a value."""
    return float(found.now[place] / (1 - found.now[MISSING_BIN]))


def _has_grown(found: Comparison, place: int) -> bool:
    """Whether a bin surely has more rows. A batch's rows correlate, so each counts a quarter."""
    then, now = found.then[place], found.now[place]
    return bool(now > then and replace(found, n_now=found.n_now / 4).chance(then, now) < 1e-3)
