"""Where a date lies within the day, the week and the year, on the local clock."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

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
