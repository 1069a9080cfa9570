"""Find a table's time column, its series, and the latest rows, which a backtest holds out."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import f_oneway, rankdata, variation
from sklearn.model_selection import TimeSeriesSplit

from sktabembed._columns.cells import read_cells
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.periods import YEARS, NumberedDate, is_whole, read_numbers
from sktabembed._columns.profiles import DAY
from sktabembed._columns.roles import Column, column_position
from sktabembed._columns.table import Table
from sktabembed._data.data import Data
from sktabembed._parameters import suggestion

# A backtest holds out about this share of the rows, and at most MAX_HELD_SHARE.
HELD_SHARE, MAX_HELD_SHARE = 0.2, 0.6
MIN_PAST_ROWS, MIN_HELD_ROWS = 16, 4
MONTH = 365.2425 * DAY / 12
# A counter has at least this many values. With fewer, it is more likely a sorted category.
MIN_COUNTER_VALUES, MAX_TIME_COLUMNS = 5, 8
# Times are in row order if their rank correlation with the rows' positions is at least this.
IN_ORDER = 0.9
# Times are strays if they lie beyond a gap that would have held this many times their rows.
STRAY_GAP = 5
# In a panel nearly every row is the only one of its series and period. Chance gives that only if
# far fewer than MIN_FILL of the periods between a series' first and last have a row.
NEARLY_ALL, MIN_FILL = 0.97, 0.2
MIN_PERIODS, MIN_SERIES_ROWS, MAX_SERIES_COLUMNS, SEARCHED_ROWS = 6, 4, 5, 20_000
# Years in no order are a time if the target differs between N_ERAS, and their rows vary little.
N_ERAS, SIGNIFICANT, MAX_VARIATION = 8, 0.001, 0.4


class Panel(NamedTuple):
    columns: list[int]
    """Those that tell the series apart. A table with one row a period has none."""
    step: float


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
    panel: Panel | None = None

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
    if isinstance(time_feature, str) and time_feature not in table.names and table.labels:
        raise ValueError(
            f"time_feature lists {time_feature!r}, which is no column of X."
            f"{suggestion(time_feature, table.names)} If it is the index, pass X.reset_index()."
        )
    return column_position("time_feature", time_feature, table)


def find_timeline(data: Data, roles: list[Column], time_feature: Any, cv: Any) -> Timeline | None:
    """Return the time that ``time_feature`` or a ``TimeSeriesSplit`` declares, or that is found."""
    usable, column = data.weights > 0, declared_time(data.table, time_feature)
    is_declared, panel = column is not None, None
    if column is None and time_feature is not None:
        column, panel = _choose_time(data, roles)
    if column is not None:
        times = _checked_times(data, roles, column)
        panel = _find_panel(data, roles, times) if is_declared else panel
    elif isinstance(cv, TimeSeriesSplit):
        times = np.where(usable, np.arange(len(usable)), np.nan)
    else:
        return None
    if not isinstance(cv, TimeSeriesSplit):
        cut = np.nanquantile(times, 1 - HELD_SHARE, method="lower")
        held = times > cut if cut < np.nanmax(times) else times == cut
        return Timeline(column, times, is_declared, usable & ~held, held, panel)
    if column is not None and _row_order(times) < IN_ORDER:
        name = roles[column].name
        raise ValueError(
            f"cv=TimeSeriesSplit takes the rows to be in time order, and column {name!r} is out of "
            f"order. Pass time_feature={name!r} in place of cv, which needs no sorting. If the "
            "rows are in order, and that column is not their time, pass time_feature=None."
        )
    (sides,) = deque(cv.split(times), maxlen=1)
    past, held = (np.isin(np.arange(len(times)), side) for side in sides)
    return Timeline(column, times, True, past & usable, held & ~np.isnan(times), panel)


def _checked_times(data: Data, roles: list[Column], j: int) -> np.ndarray:
    is_readable = isinstance(roles[j], DateColumn | NumberColumn | DurationColumn)
    if not (is_readable and _varies(times := _read_times(data, roles, j))):
        reason = "has fewer than two values" if is_readable else "holds neither dates nor numbers"
        raise ValueError(
            f"time_feature names the column {roles[j].name!r}, which {reason}. Name a column of "
            "dates or of numbers that grow with time, or convert this one with pd.to_datetime."
        )
    return times


def _read_times(data: Data, roles: list[Column], j: int) -> np.ndarray:
    """Return numbers or Unix seconds, with NaN for strays and for rows without weight."""
    times = np.where(data.weights > 0, read_numbers(roles[j], data.table, j), np.nan).astype(float)
    values, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(values) > 3:
        first, last = len(values) // 4, -1 - len(values) // 4
        density = counts[first:last].sum() / (values[last] - values[first])
        holds, before = np.diff(values) * density / STRAY_GAP, counts.cumsum()[:-1]
        low = values[1:][(holds > before) & (values[1:] <= values[first])]
        high = values[:-1][(holds > counts.sum() - before) & (values[:-1] >= values[last])]
        times[(times < low.max(initial=-np.inf)) | (times > high.min(initial=np.inf))] = np.nan
    return times


def time_columns(data: Data, roles: list[Column]) -> dict[int, np.ndarray]:
    """Return the times in the columns that may be one: dates, then years, then counters."""
    kinds = {j: _kind(role, data.table.columns[j].values) for j, role in enumerate(roles)}
    chosen = sorted(filter(kinds.get, kinds), key=lambda j: -kinds[j])[:MAX_TIME_COLUMNS]
    found = {j: _read_times(data, roles, j) for j in chosen}
    is_known = {j: ~np.isnan(times[data.weights > 0]) for j, times in found.items()}
    return {j: times for j, times in found.items() if _varies(times) and is_known[j].mean() > 0.5}


def _kind(role: Column, values: np.ndarray) -> int:
    """Return 4 for dates, 3 for years, 2 for a counter in row order, 1 for another, or else 0."""
    if isinstance(role, DateColumn | NumberedDate):
        return 4
    if not isinstance(role, NumberColumn) or values.dtype.kind not in "iuf":
        return 0
    if is_whole(values, YEARS.start - 200, YEARS.stop):
        return 3
    known = values[np.isfinite(values)]
    is_sorted, is_counted = not (known[1:] < known[:-1]).any(), is_whole(known)
    if not (is_sorted or is_counted):
        return 0
    distinct, counts = np.unique(known, return_counts=True)
    # Sorted measurements are not a counter, which is whole or else repeats.
    if len(counts) < MIN_COUNTER_VALUES or not (is_counted or 2 * len(counts) <= len(known)):
        return 0
    # One that starts again in each series has more even numbers of rows than chance gives.
    is_even = np.mean(np.diff(counts) ** 2) < np.median(counts) and _step(distinct.astype(float))
    return 2 if is_sorted else int(bool(is_even))


def _choose_time(data: Data, roles: list[Column]) -> tuple[int | None, Panel | None]:
    """Prefer a time that the series are regular in, then one along which the target moves."""
    y = data.y.reshape(len(data.y), -1)[:, 0]
    signal, found = rankdata(y if y.dtype.kind in "biuf" else pd.factorize(y)[0]), {}
    for j, times in time_columns(data, roles).items():
        kind, panel = _kind(roles[j], data.table.columns[j].values), _find_panel(data, roles, times)
        rows, order = np.flatnonzero(~np.isnan(times)), _row_order(times)
        counts = np.unique(times[rows], return_counts=True)[1]
        eras = rankdata(times[rows], "min") * N_ERAS // (len(rows) + 1)
        groups = [signal[rows[eras == era]] for era in np.unique(eras)]
        is_testable = np.ptp(signal[rows]) and 1 < len(groups) < len(rows) / 2
        is_exact = not any(map(np.ptp, groups))  # Each era has one value, which no test needs.
        moves = bool(is_testable and (is_exact or f_oneway(*groups).pvalue < SIGNIFICANT))
        smoothness = _smoothness(data, panel, rows[times[rows].argsort()], signal) if panel else 0
        panel = panel if kind > 2 or smoothness else None
        is_filled = moves and variation(counts) < MAX_VARIATION
        is_likely = kind == 2 or (kind > 2 and (abs(order) >= IN_ORDER or is_filled))
        if is_likely or panel or isinstance(roles[j], DateColumn):
            # Any row number is one series, so that alone is no evidence for a counter.
            is_regular = bool(panel and (kind > 2 or panel.columns))
            # Dates of birth and of expiry lie at varying distances from the time, so spread wider.
            last = -np.nanstd(times) if kind > 2 else len(counts)
            # In a table by year and age, the series are regular and smooth in both.
            is_evident = moves or smoothness > 0
            rank = is_regular, is_evident, kind > 2, is_regular * round(smoothness, 1), kind
            found[j] = (*rank, abs(order) >= IN_ORDER, last), panel
    best = max(found, key=lambda j: found[j][0], default=None)
    return best, None if best is None else found[best][1]


def _smoothness(data: Data, panel: Panel, rows: np.ndarray, signal: np.ndarray) -> float:
    """Return how well each row of a series foretells the next, or 0 if chance gives as much."""
    keys = [data.table.columns[j].values[rows] for j in panel.columns] or np.zeros(len(rows))
    series = pd.Series(signal[rows]).groupby(keys, dropna=False, sort=False)
    ratio = (np.mean(series.diff() ** 2) + 1e-9) / (2 * series.var().mean() + 1e-9)
    return float(-np.log(ratio)) if ratio < 1 - 3 / len(rows) ** 0.5 else 0.0


def _find_panel(data: Data, roles: list[Column], times: np.ndarray) -> Panel | None:
    """Find the fewest columns that, with a regular time, identify a row."""
    rows = np.flatnonzero(~np.isnan(times))
    if not (step := _step(distinct := np.unique(times[rows]))):
        return None
    start = min(distinct[-2 * MIN_PERIODS :][0], np.sort(times[rows])[-SEARCHED_ROWS:][0])
    rows = rows[times[rows] >= start]
    periods = ((times[rows] - start) / step).round().astype(np.int64)
    levels = {
        j: read_cells(raw.take(rows)).codes
        for j, (role, raw) in enumerate(zip(roles, data.table.columns, strict=True))
        if role.role == "category" or (type(role) is NumberColumn and is_whole(role.read(raw)))
    }

    def measure(columns: list[int]) -> tuple[float, float]:
        """Return the share of the rows that these columns tell apart, and how full series are."""
        series = np.zeros(len(rows), np.int64)
        for j in columns:
            series = pd.factorize(series * len(rows) + levels[j])[0]
        first, last = np.full((2, series.max() + 1), [[periods.max()], [0]])
        np.minimum.at(first, series, periods)
        np.maximum.at(last, series, periods)
        n_filled = len(pd.unique(series * (periods.max() + 1) + periods))
        is_long = n_filled >= MIN_SERIES_ROWS * len(first)
        return n_filled / len(rows), is_long * n_filled / (last - first + 1).sum()

    chosen: list[int] = []
    while (now := measure(chosen))[0] < NEARLY_ALL and len(chosen) < MAX_SERIES_COLUMNS:
        found = {j: measure([*chosen, j]) for j in levels}
        levels = {j: c for j, c in levels.items() if j in chosen or found[j][1] >= MIN_FILL}
        useful = [j for j in levels if found[j][0] > now[0]]
        if not useful:
            return None
        chosen.append(max(useful, key=lambda j: (*found[j], roles[j].role == "category")))
    for j in list(chosen):
        if measure(fewer := [k for k in chosen if k != j])[0] >= now[0]:
            chosen = fewer
    return Panel(sorted(chosen), step) if now[0] >= NEARLY_ALL and now[1] >= MIN_FILL else None


def _step(distinct: np.ndarray) -> float:
    """Return the length of a period, or 0 if these sorted times are not on a grid."""
    if len(distinct) < MIN_PERIODS:
        return 0.0
    step = float(np.quantile(np.diff(distinct), 0.25, method="lower"))
    months = round(step / MONTH) * MONTH
    if months and step % (7 * DAY) and abs(step - months) < 3 * DAY:
        step = months
    steps = (distinct - distinct[-1]) / step
    return step if np.mean(abs(steps - steps.round()) < 0.2) >= 0.9 else 0.0


def _varies(times: np.ndarray) -> bool:
    return bool(not np.isnan(times).all() and np.nanmin(times) < np.nanmax(times))


def _row_order(times: np.ndarray) -> float:
    """Return the rank correlation with the rows' positions. Equal times count as in order."""
    known = times[~np.isnan(times)]
    return float(np.corrcoef(known.argsort(kind="stable"), np.arange(known.size))[0, 1])
