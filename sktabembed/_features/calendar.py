"""Features of a date on the local clock: its place in each cycle, and the effects of its day."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.cells import read_cells
from sktabembed._columns.dates import clock_changes
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.profiles import DAY
from sktabembed._columns.roles import Column
from sktabembed._columns.table import pick
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

PERIODS = {"time_of_day": DAY, "weekday": 7 * DAY, "time_of_year": 365.2425 * DAY}
# Unix time starts on a Thursday. Weeks start on a Monday, which keeps the weekend in one piece.
WEEKDAY_OFFSET = 3
# Each cycle's number of parts (hours, days or months), used to measure how well dates cover it.
N_PARTS = {"time_of_day": 24, "weekday": 7, "time_of_year": 12}
MIN_REPEATED_SHARE = 0.8
SUMMER_TIME = 3600
# Other dates have no effect. A place among these days is a *day* below.
DAYS = np.arange("1950", "2100", dtype="datetime64[D]")
FIRST_DAY = int(DAYS[0].astype(np.int64))
# The feasts that move with Easter, from Carnival to Corpus Christi, are within this many days.
EASTER_REACH = 62
# An effect is kept if those of the other periods predict a day's by this many standard errors.
MIN_SCORE = 2.5
MIN_DAYS = 60
# Three Christmases cannot reach MIN_SCORE, which takes each for chance. So a score against the
# other days' noise counts too, at this share of its size.
LONE_SHARE = 0.4
# Weeks that begin on one of these days of December. A weekly row may be dated by its first day or
# by its last, so the way that predicts best is kept.
WEEKS = {f"week_from_december_{day}": day for day in (24, 25, 26)}


@dataclass
class DateCycles(FeatureStep):
    column: int
    cycles: list[str] = field(default_factory=list)
    offsets: list[float] = field(default_factory=list)
    """The seconds by which the local clock is ahead of UTC. There are none if it is UTC."""
    changes: list[float] = field(default_factory=list)
    """When each offset begins. Without a named zone there are none, and each row brings one."""
    offset_name: str = ""
    """The ONNX input for the rows' offsets."""
    seeks_local_clock: bool = True
    counts: dict[str, list[int]] = field(default_factory=dict)
    """The rows in each hour of the day and on each weekday, for drift reports."""

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        """Find the local clock, and keep the cycles that the dates cover about twice or more."""
        raw = table.raw.columns[self.column]
        self.offset_name = f"{raw.name} (UTC offset)"
        if raw.zone and self.seeks_local_clock:
            changes, offsets = clock_changes(raw.zone)
            self.changes, self.offsets = changes * (len(changes) > 1), offsets * any(offsets)
        elif self.seeks_local_clock and not np.isnan(written := self._written_offsets(table)).all():
            # "Z" is UTC, whereas +00:00 may be London in winter.
            texts = read_cells(raw).texts
            is_local = np.nan_to_num(written).any() or any("+00" in text for text in texts)
            self.offsets = np.unique(written[~np.isnan(written)]).tolist() * bool(is_local)
        seconds = _without_strays(self.local(table))
        self.cycles = [cycle for cycle in PERIODS if _is_repeated(cycle, seconds)]
        self.counts = {
            c: count_parts(c, seconds).tolist() for c in self.cycles if c != "time_of_year"
        }

    def features(self, columns: list[Column]) -> list[Feature]:
        name = columns[self.column].name
        return [Feature(f"{name}_{cycle}", (self.column,)) for cycle in self.cycles]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        seconds = self.local(table) if self.cycles else table[self.column]
        return [position_in(cycle, seconds) for cycle in self.cycles]

    def local(self, table: Any) -> np.ndarray:
        """Return what the local clock shows, as seconds since 1970."""
        seconds, known = table[self.column], np.array(self.offsets)
        if not known.size:
            return seconds
        if self.changes:
            return seconds + pick(known, np.searchsorted(self.changes[1:], seconds, "right"))
        if not isinstance(seconds, np.ndarray):  # A graph is fed the offsets.
            return seconds + table.input(self.offset_name)
        written = self._written_offsets(table)
        if known.size == 1:  # Any offset but that of summer or winter time is a conversion.
            is_local = (written != 0) & (np.abs(written - known) <= SUMMER_TIME)
            return seconds + np.where(is_local, written, known)
        if known.all() and (written == 0).any():
            raise ValueError(
                f"Column {table.columns[self.column].name!r} had local times with several UTC "
                "offsets at fit, and is in UTC now, which hides the local hour. Convert it back "
                "with Series.dt.tz_convert, or fit on dates that have a named zone."
            )
        return seconds + written

    def _written_offsets(self, table: TypedTable) -> np.ndarray:
        column = table.columns[self.column]
        if not isinstance(column, DateColumn):
            return np.full(len(table), np.nan)
        return column.utc_offsets(table.raw.columns[self.column])


def _without_strays(seconds: np.ndarray) -> np.ndarray:
    """Drop missing values, placeholder dates such as 1900-01-01, and the extreme 2% at each end."""
    seconds = seconds[~np.isnan(seconds)]
    if not seconds.size:
        return seconds
    first, third = np.quantile(np.unique(seconds), [0.25, 0.75])
    reach = 5 * (third - first)
    seconds = seconds[(seconds >= first - reach) & (seconds <= third + reach)]
    low, high = np.quantile(seconds, [0.02, 0.98], method="nearest")
    return seconds[(seconds >= low) & (seconds <= high)]


def _is_repeated(cycle: str, seconds: np.ndarray) -> bool:
    """Whether most parts of the cycle that have dates have them in at least two periods.

    Within one period, the position in the cycle duplicates the trend. A network may then learn the
    trend from it, and jump back when the next period begins.
    """
    n_parts = N_PARTS[cycle]
    parts = seconds / (PERIODS[cycle] / n_parts)
    # Months are rounded, as their first days fall on either side of a twelfth of the mean year.
    parts = np.unique(np.round(parts) if cycle == "time_of_year" else np.floor(parts))
    turns = np.unique(parts % n_parts, return_counts=True)[1]
    return bool(turns.size > 1 and np.mean(turns > 1) >= MIN_REPEATED_SHARE)


def count_parts(cycle: str, seconds: np.ndarray) -> np.ndarray:
    parts = position_in(cycle, seconds + 1) * (1 if cycle == "weekday" else N_PARTS[cycle])
    return np.bincount(parts.astype(int), minlength=N_PARTS[cycle])


def position_in(cycle: str, seconds: np.ndarray) -> np.ndarray:
    if cycle == "weekday":
        return (np.floor(seconds / DAY) + WEEKDAY_OFFSET) % 7
    return seconds % PERIODS[cycle] / PERIODS[cycle]


@cache
def calendar_keys() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each way of recurring: each day's key, and the period in which a key occurs once."""
    months, years = DAYS.astype("datetime64[M]"), DAYS.astype("datetime64[Y]").astype(int)
    ends = (months + np.timedelta64(1, "M")).astype(DAYS.dtype)
    years, month = years - years[0], (months - months[0]).astype(int)
    since, until = (DAYS - months).astype(int), (ends - DAYS).astype(int) - 1
    weekday = month % 12 * 7 + (DAYS.astype(int) + WEEKDAY_OFFSET) % 7
    easters = pd.date_range(DAYS[0], DAYS[-1], freq=pd.offsets.Easter()).to_numpy(DAYS.dtype)
    from_easter = (DAYS - easters[years]).astype(int).clip(-EASTER_REACH, EASTER_REACH)
    to_new_year = (DAYS.astype("M8[Y]") + np.timedelta64(1, "Y") - DAYS).astype(int)
    weeks = {name: ((to_new_year + day - 26) // 7 + 1, years) for name, day in WEEKS.items()}
    return {
        "day_of_month": (since, month),
        "day_of_year": (month % 12 * 31 + since, years),
        "nth_weekday": (weekday * 5 + since // 7, years),
        "last_weekday": (np.where(until < 7, 1 + weekday, 0), years),
        "easter": ((from_easter + EASTER_REACH) % (2 * EASTER_REACH), years),
        "month_end": (until.clip(max=7), month),
        "last_working_day": (np.is_busday(DAYS) * np.busday_count(DAYS, ends).clip(max=5), month),
    } | weeks


@dataclass
class CalendarEffects(FeatureStep):
    """The mean target on the days of each key, less that of their weekday and of their month.

    A row that is trained on gets the effect from the other periods, as a row of next year would.
    So does a new row of the same day, since a network learns to know the day by that value.
    """

    clock: DateCycles
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    seeks_lone_days: bool = True
    """Without it, only the first five ways of recurring are tried, and only by ``MIN_SCORE``."""
    known_days: dict[str, np.ndarray] = field(default_factory=dict)
    """For each kind, a row of training days that many rows share, and a row of their effects."""

    @cached_property
    def by_day(self) -> dict[str, np.ndarray]:
        """For each kind, the effect that a new row gets on each of the ``DAYS``."""
        tables = {kind: table[calendar_keys()[kind][0]] for kind, table in self.effects.items()}
        for kind in tables.keys() & self.known_days.keys():
            days, effects = self.known_days[kind]
            tables[kind][days.astype(np.int64)] = effects
        return tables

    def __post_init__(self) -> None:
        self._crossed: dict[str, np.ndarray] = {}

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        if target is not None and self.clock.cycles:
            kinds = list(calendar_keys())[: None if self.seeks_lone_days else 5]
            scores = self._measure(table, target, kinds)
            scores |= dict.fromkeys(sorted(WEEKS, key=lambda k: scores.get(k, 0))[:-1], 0)
            self.effects = {k: one for k, one in self.effects.items() if scores[k] > MIN_SCORE}

    def refitted(self, table: TypedTable, target: Supervision) -> "CalendarEffects | None":
        if not self.effects:
            return None
        twin = replace(self, effects=dict(self.effects), known_days={})
        twin._crossed = dict(self._crossed)
        twin._measure(table, target, list(self.effects))
        return twin

    def features(self, columns: list[Column]) -> list[Feature]:
        j = self.clock.column
        return [Feature(f"{columns[j].name}_{kind}_effect", (j,)) for kind in self.effects]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        days = self._days(table) if self.effects else np.empty(0, int)
        tables = self.by_day if folds is None else self._crossed
        return [np.where(days < 0, 0.0, pick(tables[kind], days)) for kind in self.effects]

    def _days(self, table: TypedTable) -> np.ndarray:
        """Return each row's place among the ``DAYS``, or -1."""
        days = np.floor(self.clock.local(table) / DAY) - FIRST_DAY
        return np.where((days > -1) & (days < len(DAYS)), days, -1).astype(np.int64)

    def _measure(
        self, table: TypedTable, target: Supervision, kinds: list[str]
    ) -> dict[str, float]:
        """Set the effects of these ``kinds``, and return how clearly each of them predicts."""
        used = ((days := self._days(table)) >= 0) & (target.weights > 0)
        days, of_row, n_rows = np.unique(days[used], return_inverse=True, return_counts=True)
        if len(days) < MIN_DAYS and not self.effects:
            return {}
        weights, signal = target.weights[used], target.signal[used, 0]
        surplus = np.bincount(of_row, weights * signal) / np.bincount(of_row, weights)
        months = calendar_keys()["day_of_month"][1][days]
        if self.seeks_lone_days:  # Month by month, a trend would pass for an effect of the day.
            means = pd.DataFrame([days, surplus]).T.groupby(months).mean()
            surplus -= np.interp(days, means[0], means[1])
        for blocks in (days % 7, months):
            surplus -= (np.bincount(blocks, surplus) / np.bincount(blocks).clip(min=1))[blocks]
        scores = {}
        for kind in kinds:
            keys, periods = calendar_keys()[kind]
            sums, counts = np.zeros((2, periods[-1] + 1, keys.max() + 1))
            np.add.at(sums, (periods[days], keys[days]), surplus)
            np.add.at(counts, (periods[days], keys[days]), 1)
            is_stored = np.bincount(keys[days], n_rows, keys.max() + 1) >= table.min_rows
            # One more day of no surplus pulls a rare key's effect towards 0.
            others = is_stored * (sums.sum(0) - sums) / (counts.sum(0) - counts + 1)
            # New rows get the mean of what the network is trained on, so 0 for a key seen once.
            self.effects[kind] = (others * counts).sum(0) / counts.sum(0).clip(min=1)
            self._crossed[kind] = others[periods, keys]
            is_shared = np.bincount(keys[days], n_rows < table.min_rows)[keys[days]] == 0
            self.known_days[kind] = np.stack([days, self._crossed[kind][days]])[:, is_shared]
            products = self._crossed[kind][days] * surplus
            error = np.linalg.norm(products)
            if self.seeks_lone_days:
                noise = 1.25 * np.abs(surplus).mean() * np.linalg.norm(self._crossed[kind][days])
                error = min(error, noise / LONE_SHARE)
            scores[kind] = products.sum() / (error + 1e-12)
        return scores
