"""Which columns of new rows differ from the training rows, and what that does to predictions."""

from calendar import day_name
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.changes import MAX_LEAP, Comparison, compare, level_bins
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import MAX_DATE_DISTANCE, DateColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.profiles import DAY, MAX_COUNTED_ROWS, sample_rows
from sktabembed._columns.roles import Column, IgnoredColumn
from sktabembed._columns.table import RawColumn, Table
from sktabembed._features.calendar import PERIODS, DateCycles, count_parts
from sktabembed._features.steps import TypedTable
from sktabembed._model.importances import mean_effects
from sktabembed._model.model import Model
from sktabembed._parameters import check_number
from sktabembed.inspection._fitted import check_ours

# The chance that any column of a table is marked, if its rows are like the training rows.
FALSE_ALARM_RATE = 0.001
# Rows have moved on if this share is past the time's end.
MOVING_SHARE = 0.1


def drift_report(estimator: Any, X: Any, *, min_distance: float = 0.1) -> pd.DataFrame:
    """Compare each column of new rows with the distribution that the model stored at ``fit``.

    It needs no training rows and no targets, so it works on a loaded model. The model's time column
    may move past the end of the training period. It is then compared only for missing values, for
    earlier times and, as every date is, for its hours and weekdays.

    After a weighted fit, ``effect`` goes by the weighted training rows.

    Parameters
    ----------
    estimator : fitted estimator or ensemble of sktabembed
    X : DataFrame or array-like of shape (n_rows, n_columns)
        Rows as for ``predict``, in memory.
    min_distance : float, default=0.1
        The smallest distance that counts as drift. A mean that moves by a quarter of a standard
        deviation gives about 0.1.

    Returns
    -------
    DataFrame
        A row for each column, in the order of ``X``. ``distance`` is the Jensen-Shannon distance
        between the binned distributions, from 0 to 1, and NaN for an ignored column. ``drifted``
        says that it is at least ``min_distance``, and more than chance gives for so many rows and
        columns. ``effect`` is the mean prediction minus what it would be if this column had its
        training distribution, and is measured only if it has drifted. It is in the target's units,
        or the second class's probability; of several outputs, it is that which moves most.
        ``change`` names the values whose share has grown most.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sktabembed import TanhEmbedMLPRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> model = TanhEmbedMLPRegressor(max_epochs=2, n_members=1).fit(X[::2], y[::2])
    >>> drift_report(model, X[1::2].assign(age=0)).query("drifted")["change"].to_dict()
    {'age': 'below 19: 0% to 100%'}
    """
    check_ours(estimator)
    check_number("min_distance", min_distance, below=1)
    model, table = estimator._fitted, estimator._read(X, is_chunk=True)
    columns, table = model.encoder.columns, table.take(sample_rows(len(table), MAX_COUNTED_ROWS))
    typed, moving = TypedTable(columns, table), _moving_columns(model, table)
    found = {}
    for j, column in ((j, c) for j, c in enumerate(columns) if c.role != "ignored"):
        if not getattr(column.profile, "n_rows", 0):
            raise ValueError(
                f"This model holds no distribution of column {column.name!r}, since an earlier "
                "version of sktabembed fitted it. Refit it, to have drift reports."
            )
        found[j] = {"": compare(column, table.columns[j], is_time=j in moving)}
    for step in (step for step in model.encoder.steps if isinstance(step, DateCycles)):
        found[step.column] |= _compare_cycles(step, typed)
    rate, distances, drifted = FALSE_ALARM_RATE / len(found), np.full(len(columns), np.nan), {}
    for j, comparisons in found.items():
        distances[j] = comparisons[""].distance
        sure = {cycle: one.distance for cycle, one in comparisons.items() if one.p_value < rate}
        if sure and sure[cycle := max(sure, key=sure.__getitem__)] >= min_distance:
            distances[j], drifted[j] = sure[cycle], cycle
    effects, changes = np.full(len(columns), np.nan), [""] * len(columns)
    measured = mean_effects(model, table, list(drifted)) if drifted else ()
    has_two_classes = np.shape(getattr(estimator, "classes_", ())) == (2,)
    for (j, cycle), effect in zip(drifted.items(), measured, strict=True):
        effects[j] = effect[-1] if has_two_classes else effect[np.abs(effect).argmax()]
        then, now = found[j][cycle].then, found[j][cycle].now
        place = int(np.argmax(now - then))
        label = _label(columns[j], table.columns[j], place, len(now), cycle)
        changes[j] = f"{label}: {then[place]:.0%} to {now[place]:.0%}"
    report = {
        "distance": distances,
        "drifted": np.isin(np.arange(len(columns)), list(drifted)),
        "effect": effects,
        "change": changes,
    }
    return pd.DataFrame(report, pd.Index([column.name for column in columns], name="column"))


def _moving_columns(model: Model, table: Table) -> list[int]:
    """Return the time column and its parts, such as the month, if these rows are later ones."""
    if (j := model.time_column) is None:
        return []
    column: Any = model.encoder.columns[j]
    if (profile := getattr(column, "profile", None)) is None:
        return []
    times, parts = column.read(table.columns[j]), getattr(column, "parts", {})
    end, reach = profile.high, MAX_LEAP * (profile.high - profile.low)
    if parts:  # The last year may go on.
        end, reach = end - 1, reach + MAX_LEAP
    elif model.later is not None and not isinstance(column, NumberedDate):
        end = min(end, model.later.end)
    if isinstance(column, DateColumn):
        reach = max(reach, MAX_DATE_DISTANCE)
    later = times[times > end]
    is_moving = len(later) > MOVING_SHARE * np.isfinite(times).sum() and later.min() < end + reach
    return [j, *(k for k, _ in parts.values())] * bool(is_moving)


def _compare_cycles(step: DateCycles, table: TypedTable) -> dict[str, Comparison]:
    """Compare the hours and the weekdays, over the whole days and weeks that the rows span."""
    seconds, found = step.local(table), {}
    seconds = seconds[~np.isnan(seconds)]
    for cycle, then in step.counts.items() if seconds.size else ():
        span = np.ptp(seconds) // PERIODS[cycle] * PERIODS[cycle]
        if (now := count_parts(cycle, seconds[seconds > seconds.max() - span])).any():
            shares = np.divide(then, sum(then)), now / now.sum()
            found[cycle] = Comparison(*shares, sum(then), now.sum())
    return found


def _label(column: Column, raw: RawColumn, place: int, n_bins: int, cycle: str) -> str:
    """Say which values a bin holds."""
    if cycle:
        return day_name[place] if cycle == "weekday" else f"hour {place}"
    if place == n_bins - 1:
        return "missing"
    is_new = place == n_bins - 2
    if isinstance(column, IgnoredColumn):
        return "unfamiliar words" if is_new else "common words"
    assert column.profile is not None
    if isinstance(column, CategoryColumn):
        bins, _, is_written = level_bins(column, column.profile, raw)
        if is_new or not (is_inside := is_written & (bins == place)).any():
            return "new levels"
        commonest = pd.Series(raw.values[is_inside]).astype(str).value_counts().index[0]
        return f"{commonest[:40]!r}" + " and others" * column.profile.is_hashed
    ends = [column.profile.low, *np.repeat(column.profile.edges, 2), column.profile.high]
    is_date = isinstance(column, DateColumn)
    texts = [str(np.datetime64(int(e // DAY), "D")) if is_date else f"{e:.4g}" for e in ends]
    if place == 0 or is_new:
        return f"above {texts[-1]}" if is_new else f"below {texts[0]}"
    low, high = texts[place - 1 : place + 1]
    return low if low == high else f"between {low} and {high}"
