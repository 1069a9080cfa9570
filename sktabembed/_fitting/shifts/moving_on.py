"""Move a model's forecasts on to the end of newer rows: ``partial_fit``'s, or a user's holdout."""

import copy
from dataclasses import replace

import numpy as np

from sktabembed._data.data import Data
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend
from sktabembed._fitting.shifts.later import standardized
from sktabembed._model.intervals import Intervals
from sktabembed._model.model import Model
from sktabembed._model.series import Rows
from sktabembed._targets.transforms import MIN_PROBABILITY, ValueTransform

# Without series, this many new rows move the level halfway from its forecast to their mean.
TRUSTED_ROWS = 20
# A history follows new rows at once, and the networks only slowly. So where they then differ by
# more than a series' usual noise, it is the networks that are out of date.
DISTRUST = 0.7
# One or two rows are strays beyond this horizon, which is about the history's length.
MAX_LONE_HORIZON = 5


def add_holdout_history(blend: Blend, context: FitContext) -> None:
    """Once validation is over, the rows of ``X_val`` may join their series' histories."""
    model, holdout = blend.model, blend.rows.raw.holdout
    if holdout is not None and model.later is not None and model.later.forecasters:
        usable = holdout.take(np.flatnonzero(holdout.weights))
        if model.horizons(usable.table).any():
            blend.model = moved_on(model, replace(model, later=None), usable)


def moved_on(old: Model, new: Model, chunk: Data) -> Model:
    """Return the ``new`` model with what the ``old`` one knew of later rows, brought up to date."""
    before, after = (getattr(model.target_transform, "scale", 1) for model in (old, new))
    if old.later is None or old.later.column is None or not np.array_equal(before, after):
        return new
    later, transform, table = copy.deepcopy(old.later), new.target_transform, chunk.table
    typed, truth = Rows(new.encoder.columns, table), standardized(transform, chunk)
    horizons = old.horizons(table)
    # A stray date would end the forecast.
    is_usable = horizons <= np.quantile(horizons, 0.9, method="lower") + 1
    is_usable &= (horizons <= MAX_LONE_HORIZON) | (np.sum(horizons > 0) >= MIN_STORED_ROWS)
    is_usable &= np.isfinite(times := typed[old.later.column]) & ~np.isin(times, later.placeholders)
    for one, values in zip(later.forecasters, truth.T, strict=False):
        if list(one.update(typed, is_usable, values)):
            one.distrust = DISTRUST
    if later.bounds is not None and isinstance(transform, ValueTransform):
        lowest = MIN_PROBABILITY if transform.link == "log" else -np.inf
        later.bounds[0, truth.min(axis=0) < later.bounds[0] - 1e-5] = lowest
        later.bounds[1, truth.max(axis=0) > later.bounds[1] + 1e-5] = np.inf
    if (rows := np.flatnonzero(is_usable & (horizons > 0))).size:
        later.end = float(times[rows].max())
    if rows.size and later.slopes.any():
        # One pass teaches the networks only a part of the rise, so the lift makes up the rest.
        part, trend = table.take(rows), replace(old.later, forecasters=[])
        parts = replace(old, later=trend).predict_standardized(part), truth[rows]
        means = np.mean([*parts, new.predict_standardized(part)], axis=1)
        foreseen, seen, learnt = np.log(means.clip(min=1e-7)) if transform.link == "log" else means
        level = foreseen + (seen - foreseen) * len(rows) / (len(rows) + TRUSTED_ROWS)
        later.lift = level - learnt + later.slopes * (horizons[rows].max() - horizons[rows].mean())
    ranges = [
        replace(one, high=float(np.nanmax(typed[one.column][rows], initial=one.high)))
        for one in old.time_ranges
    ]
    intervals = old.intervals and _with_grown_inputs(old.intervals, old.encoder, new.encoder)
    new.fallback, new.level_variances = old.fallback, old.level_variances
    new.known_numbers, new.backtest = old.known_numbers, old.backtest
    return replace(new, later=later, time_ranges=ranges, intervals=intervals)


def _with_grown_inputs(intervals: Intervals, old: TableEncoder, new: TableEncoder) -> Intervals:
    """Point the intervals' trees to their inputs' new places. A new level counts as unknown."""
    forest, outputs = intervals.forest, list(range(len(intervals.floor)))
    parts = ("numbers", "flags", "predictions", "codes")
    before, after = (
        [(part, key) for part in parts for key in keys.get(part, outputs)]
        for keys in (old.identities, new.identities)
    )
    known = dict(zip(old.identities["codes"], forest.level_values, strict=True))
    values = [
        known.get(key, np.zeros(1)).take(range(len(shares) + 1), mode="clip")
        for key, shares in zip(new.identities["codes"], new.frequencies, strict=True)
    ]
    features = np.array(list(map(after.index, before)), np.int32)[forest.features]
    return replace(intervals, forest=replace(forest, features=features, level_values=values))
