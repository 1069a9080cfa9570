"""Where a date lies within the day, the week and the year."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

DAY = 86_400.0
PERIODS = {"time_of_day": DAY, "weekday": 7 * DAY, "time_of_year": 365.2425 * DAY}
# Unix time starts on a Thursday. Weeks start on a Monday, which keeps the weekend in one piece.
WEEKDAY_OFFSET = 3
# Each cycle's number of parts (hours, days or months), used to measure how well dates cover it.
N_PARTS = {"time_of_day": 24, "weekday": 7, "time_of_year": 12}
MIN_REPEATED_SHARE = 0.8


@dataclass
class DateCycles(FeatureStep):
    column: int
    cycles: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        """Keep the cycles that the dates cover about twice or more."""
        seconds = _without_strays(table[self.column])
        self.cycles = [cycle for cycle in PERIODS if _is_repeated(cycle, seconds)]

    def features(self, columns: list[Column]) -> list[Feature]:
        name = columns[self.column].name
        return [Feature(f"{name}_{cycle}", (self.column,)) for cycle in self.cycles]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        return [position_in(cycle, table[self.column]) for cycle in self.cycles]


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


def position_in(cycle: str, seconds: np.ndarray) -> np.ndarray:
    if cycle == "weekday":
        return (np.floor(seconds / DAY) + WEEKDAY_OFFSET) % 7
    return seconds % PERIODS[cycle] / PERIODS[cycle]
