"""Where a date lies within the day, the week and the year."""

from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

DAY = 86_400.0
PERIODS = {"time_of_day": DAY, "weekday": 7 * DAY, "time_of_year": 365.2425 * DAY}
# Unix time starts on a Thursday. Weeks start on a Monday, which keeps the weekend in one piece.
WEEKDAY_OFFSET = 3


@dataclass
class DateCycles(FeatureStep):
    column: int
    cycles: list[str] = field(default_factory=list)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        """Keep the cycles that the dates go round nearly once or more, and vary within."""
        seconds = table[self.column]
        seconds = seconds[~np.isnan(seconds)]
        self.cycles = [
            cycle
            for cycle, period in PERIODS.items()
            if seconds.size and np.ptp(seconds) > 0.8 * period
            if np.ptp(position_in(cycle, seconds)) > 0
        ]

    def features(self, columns: list[Column]) -> list[Feature]:
        name = columns[self.column].name
        return [Feature(f"{name}_{cycle}", (self.column,)) for cycle in self.cycles]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        return [position_in(cycle, table[self.column]) for cycle in self.cycles]


def position_in(cycle: str, seconds: np.ndarray) -> np.ndarray:
    if cycle == "weekday":
        return (np.floor(seconds / DAY) + WEEKDAY_OFFSET) % 7
    return seconds % PERIODS[cycle] / PERIODS[cycle]
