"""Find a table's time column, and the latest rows, which a backtest holds out."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import TimeSeriesSplit

from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.roles import Column, column_position
from sktabembed._columns.table import Table
from sktabembed._data.data import Data

# A backtest holds out about this share of the rows, and at most MAX_HELD_SHARE.
HELD_SHARE, MAX_HELD_SHARE = 0.2, 0.6
MIN_PAST_ROWS, MIN_HELD_ROWS = 60, 15
# A counter has at least this many values. With fewer, it is more likely a sorted category.
MIN_COUNTER_VALUES = 5
# Times are in row order if their rank correlation with the rows' positions is at least this.
IN_ORDER = 0.9
# A time this many interquartile ranges past the upper quartile is a placeholder, as 9999-12-31 is.
STRAY_REACH = 10


@dataclass(frozen=True)
class Timeline:
    column: int | None
    """``None`` if the order of the rows is the only time."""
    times: np.ndarray
    """Numbers or Unix seconds for the rows of ``X``, with NaN where unknown or without weight."""
    is_declared: bool
    past: np.ndarray
    held: np.ndarray
    """Masks of the rows that a backtest trains on, and of the later ones that it predicts."""

    @property
    def allows_backtest(self) -> bool:
        n_past, n_held = self.past.sum(), self.held.sum()
        return bool(
            n_past >= MIN_PAST_ROWS
            and MIN_HELD_ROWS <= n_held <= MAX_HELD_SHARE * (n_past + n_held)
        )

    @property
    def ranks(self) -> np.ndarray:
        """Each row's place in time, from 0 to 1. An unknown time is in the middle."""
        is_known, ranks = ~np.isnan(self.times), np.full(len(self.times), 0.5)
        ranks[is_known] = (rankdata(self.times[is_known]) - 0.5) / is_known.sum()
        return ranks


def declared_time(table: Table, time_feature: Any) -> int | None:
    """Return the position of the column that ``time_feature`` names, if it names one."""
    if time_feature is None or (isinstance(time_feature, str) and time_feature == "auto"):
        return None
    return column_position("time_feature", time_feature, table)


def find_timeline(data: Data, roles: list[Column], time_feature: Any, cv: Any) -> Timeline | None:
    """Return the time that ``time_feature`` or a ``TimeSeriesSplit`` declares, or that is found."""
    usable, column = data.weights > 0, declared_time(data.table, time_feature)
    is_declared = column is not None
    if column is None and time_feature is not None:
        column = _guess_column(data, roles)
    if column is not None:
        times = _checked_times(data, roles, column)
    elif isinstance(cv, TimeSeriesSplit):
        times = np.where(usable, np.arange(len(usable)), np.nan)
    else:
        return None
    if not isinstance(cv, TimeSeriesSplit):
        cut = np.nanquantile(times, 1 - HELD_SHARE, method="lower")
        held = times > cut if cut < np.nanmax(times) else times == cut
        return Timeline(column, times, is_declared, usable & ~held, held)
    if column is not None and _order(times) < IN_ORDER:
        name = roles[column].name
        raise ValueError(
            f"cv=TimeSeriesSplit takes the rows to be in time order, and column {name!r} is out of "
            f"order. Pass time_feature={name!r} in place of cv, which needs no sorting. If the "
            "rows are in order, and that column is not their time, pass time_feature=None."
        )
    (sides,) = deque(cv.split(times), maxlen=1)
    past, held = (np.isin(np.arange(len(times)), side) for side in sides)
    return Timeline(column, times, True, past & usable, held & ~np.isnan(times))


def _guess_column(data: Data, roles: list[Column]) -> int | None:
    """Prefer a date in row order, then the latest date, then a counter that never falls."""
    dates = {
        j: _times(data, roles, j) for j, own in enumerate(roles) if isinstance(own, DateColumn)
    }
    dates = {j: own for j, own in dates.items() if _varies(own) and np.isnan(own).mean() < 0.5}
    if dates:
        return max(dates, key=lambda j: (abs(_order(dates[j])) >= IN_ORDER, np.nanmedian(dates[j])))
    counts = {}
    for j, raw in enumerate(data.table.columns):
        if isinstance(roles[j], NumberColumn) and raw.values.dtype.kind in "iuf":
            known = raw.values[np.isfinite(raw.values) & (data.weights > 0)]
            if 2 * known.size > raw.values.size and not (known[1:] < known[:-1]).any():
                count = np.unique(known).size
                # Sorted measurements are not a counter, which is whole or else repeats.
                is_counter = 2 * count <= known.size or not (known % 1).any()
                counts[j] = count * (is_counter and count >= MIN_COUNTER_VALUES)
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _checked_times(data: Data, roles: list[Column], j: int) -> np.ndarray:
    is_readable = isinstance(roles[j], DateColumn | NumberColumn | DurationColumn)
    if not (is_readable and _varies(times := _times(data, roles, j))):
        reason = "has fewer than two values" if is_readable else "holds neither dates nor numbers"
        raise ValueError(
            f"time_feature names the column {roles[j].name!r}, which {reason}. Name a column of "
            "dates or of numbers that grow with time, or convert this one with pd.to_datetime."
        )
    return times


def _times(data: Data, roles: list[Any], j: int) -> np.ndarray:
    times = np.where(data.weights > 0, roles[j].read(data.table.columns[j]), np.nan).astype(float)
    if _varies(times):
        low, high = np.quantile(np.unique(times[~np.isnan(times)]), [0.25, 0.75])
        times[times > high + STRAY_REACH * (high - low)] = np.nan
    return times


def _varies(times: np.ndarray) -> bool:
    return bool(not np.isnan(times).all() and np.nanmin(times) < np.nanmax(times))


def _order(times: np.ndarray) -> float:
    """Return the rank correlation with the rows' positions. Equal times count as in order."""
    known = times[~np.isnan(times)]
    return float(np.corrcoef(known.argsort(kind="stable"), np.arange(known.size))[0, 1])
