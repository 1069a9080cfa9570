"""Dates that stand for whole months, and dates that a table holds as plain numbers."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sktabembed._columns.notation import unix_seconds
from sktabembed._columns.numbers import DateColumn, NumberColumn
from sktabembed._columns.profiles import DAY
from sktabembed._columns.roles import Column
from sktabembed._columns.table import RawColumn, Table, pick

YEARS = range(1900, 2100)
MONTH_STARTS = unix_seconds(np.arange(str(YEARS.start), str(YEARS.stop + 2), dtype="M8[M]"))
# The fewest distinct dates that show a column to hold whole months, quarters or years.
MIN_PERIODS = 6
# Each part of a date: its names, its highest value, and the months and seconds that 1 more adds.
PARTS = {
    "month": ("month|mnth|mon|mo", 12, 1, 0),
    "quarter": ("quarter|qtr|q", 4, 3, 0),
    "week": ("week|wk|weekofyear", 53, 0, 7 * DAY),
    "day": ("day|dayofmonth", 31, 0, DAY),
}
_UNIX_NAME = re.compile(r"(?i)(?<![a-z])(ts|at|time)$|timestamp|date|epoch|unix")
# Unix seconds from 1980 to 2099.
UNIX_RANGE = 3.15e8, 4.1e9


@dataclass
class PeriodColumn(DateColumn):
    """Months, quarters or years. Any day of one is read as the day that stood for it at fit."""

    n_months: int = 1
    first_month: int = 0
    stamp: float = 0.0
    """The seconds from a period's start to that day or, if negative, from its end."""

    def read(self, column: RawColumn) -> np.ndarray:
        return self.stamped(super().read(column))

    def stamped(self, seconds: Any) -> Any:
        """Return the date that stands for each time's period. Times outside all periods stay."""
        starts = MONTH_STARTS[self.first_month :: self.n_months]
        stamps = (starts[1:] if self.stamp < 0 else starts[:-1]) + self.stamp
        found = pick(np.r_[np.nan, stamps, np.nan], np.searchsorted(starts, seconds, "right"))
        return np.where(found > -np.inf, found, seconds)


@dataclass
class NumberedDate(NumberColumn):
    """Unix time, or a year whose month or day other columns hold. Features see Unix seconds."""

    parts: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each of the ``PARTS`` that go with a year, its column's position and name."""
    ticks: int = 1
    """For Unix time, how many make a second."""

    def joined(self, values: Any, parts: list[Any]) -> Any:
        """Return Unix seconds, from this column's numbers and those of its ``parts``."""
        if not parts:
            return values / self.ticks
        months, seconds = 12 * (np.nan_to_num(values) - YEARS.start), 0 * values
        for name, part in zip(self.parts, parts, strict=True):
            passed = np.nan_to_num(part - 1)
            months, seconds = months + PARTS[name][2] * passed, seconds + PARTS[name][3] * passed
        months = np.clip(months, 0, len(MONTH_STARTS) - 1).astype(np.int64)
        return pick(MONTH_STARTS, months) + seconds


def read_numbers(column: Any, table: Table, j: int) -> Any:
    """Return what the ``column`` at position ``j`` holds: numbers, or else Unix seconds."""
    values = column.read(table.columns[j])
    if not isinstance(column, NumberedDate):
        return values
    parts = [NumberColumn(name).read(table.columns[k]) for k, name in column.parts.values()]
    return column.joined(values.astype(float), [part.astype(float) for part in parts])


def with_periods(roles: list[Column], table: Table, constrained: Collection[int]) -> list[Column]:
    """Return the roles, with a ``PeriodColumn`` or a ``NumberedDate`` wherever one fits."""
    roles, numbers = list(roles), {}
    for j, (role, raw) in enumerate(zip(roles, table.columns, strict=True)):
        if isinstance(role, DateColumn) and not role.is_zoned:
            roles[j] = _as_periods(role, raw)
        elif raw.values.dtype.kind in "iuf" and j not in constrained:
            numbers[j] = re.sub(r"[\W_]", "", raw.name).casefold()
    for j, name in numbers.items():
        if not isinstance(roles[j], NumberColumn):
            continue
        raw, parts = table.columns[j], {}
        if (year := re.search("year|yr", name)) and is_whole(raw.values, YEARS[0], YEARS[-1]):
            for part, (words, highest, _, _) in PARTS.items():
                pattern = re.compile(f"{name[: year.start()]}({words}){name[year.end() :]}")
                for k in (k for k in numbers if pattern.fullmatch(numbers[k])):
                    if is_whole(table.columns[k].values, 1, highest):
                        parts[part] = k, table.names[k]
        for chosen in (["month", "day"], ["week"], ["month"], ["quarter"]):
            if parts.keys() >= set(chosen):
                roles[j] = NumberedDate(raw.name, parts={part: parts[part] for part in chosen})
                break
        for ticks in (1, 1000) if _UNIX_NAME.search(raw.name) else ():
            if is_whole(np.floor(raw.values / ticks), *UNIX_RANGE):
                roles[j] = NumberedDate(raw.name, ticks=ticks)
    return roles


def is_whole(values: np.ndarray, low: float = -np.inf, high: float = np.inf) -> bool:
    """Whether there are known values, and all of them are whole numbers in this range."""
    known = values[np.isfinite(values)]
    return bool(known.size and low <= known.min() <= known.max() <= high and not (known % 1).any())


def _as_periods(column: DateColumn, raw: RawColumn) -> DateColumn:
    seconds = np.unique(column.read(raw))
    seconds = seconds[(seconds >= MONTH_STARTS[0]) & (seconds < MONTH_STARTS[-1])]
    months = MONTH_STARTS.searchsorted(seconds, "right") - 1
    for ends in (1, 0) if len(seconds) >= MIN_PERIODS else ():
        if not np.ptp(stamps := seconds - MONTH_STARTS[months + ends]) and stamps[0] >= -DAY:
            n_months = int(np.gcd.reduce([12, *np.diff(months)]))
            first = int(months[0] + ends) % n_months
            return PeriodColumn(
                **vars(column), n_months=n_months, first_month=first, stamp=float(stamps[0])
            )
    return column
