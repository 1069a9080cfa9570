"""Decide, from a backtest, how the rows after the training period are predicted.

Newer rows, ``partial_fit``'s or a user's holdout, move those forecasts on to their own end.
"""

import copy
from dataclasses import replace
from typing import cast

import numpy as np

from sktabembed._columns.periods import read_numbers
from sktabembed._data.data import Data
from sktabembed._data.timeline import time_columns
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import TRUSTED_LATER_ROWS, Blend, Forecasts
from sktabembed._fitting.finishing.intervals import scaled_errors, weighted_quantiles
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import Scorer, row_losses, truth_of
from sktabembed._fitting.shifts.series import fit_series
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.intervals import Intervals
from sktabembed._model.model import Model
from sktabembed._model.series import FADING, Rows
from sktabembed._model.shifts import N_ERAS, Backtest, Later, TimeRange
from sktabembed._targets.transforms import MIN_PROBABILITY, TargetTransform, ValueTransform

# Before the backtest is seen, the temperature's logarithm is taken to be normal with these.
USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 1.2, 0.25
TEMPERATURES = 1.05 ** np.arange(40)
# A trend is steady if it is seen from each of N_ERAS to the next, and is at least MIN_PACE of its
# mean pace each time. It goes on if that cuts the backtest's squared error by MIN_TREND_GAIN.
MIN_PACE, MIN_TREND_GAIN, N_PROBES = 0.25, 0.05, 400
# The intervals allow for a slope that is wrong by this share.
SLOPE_DOUBT = 0.3
MATCHED_COVERAGE, MIN_WIDENING = 0.9, 0.1
# A target has reached a bound if this many rows have its extreme, twice as many as the next value.
MIN_BOUND_ROWS = 5
# In no series is a class forecast to be rarer than this multiple of its share in the table.
MIN_SHARE = 0.01
# Without series, this many new rows move the level halfway from its forecast to their mean.
TRUSTED_ROWS = 20
# A history follows new rows at once, and the networks only slowly. So where they then differ by
# more than a series' usual noise, it is the networks that are out of date.
DISTRUST = 0.7
# One or two rows are strays beyond this horizon, which is about the history's length.
MAX_LONE_HORIZON = 5


def add_time_ranges(blend: Blend, context: FitContext) -> None:
    """Note the range of each column that may be a time, so that intervals widen beyond it."""
    rows, model = blend.rows, blend.model
    if model.intervals is None:
        return
    found = time_columns(rows.raw.data, rows.raw.roles)
    if (timeline := rows.raw.timeline) and timeline.column is not None:
        found[timeline.column] = timeline.times
    for j, times in found.items():
        if model.encoder.columns[j].role != "ignored":
            low, high = float(np.nanmin(times)), float(np.nanmax(times))
            places, moved = _moved_through(rows, model, j, times)
            paces = np.diff(moved, axis=0) / np.diff(places)[:, None, None]
            change = np.sqrt(np.mean(paces**2, axis=(0, 1))) * (high - low) / N_ERAS
            model.time_ranges.append(TimeRange(j, low, high, _placeholders(rows, j, times), change))


def add_later_rows(blend: Blend, context: FitContext) -> None:
    """Set the model's ``later`` and ``backtest``, if there was a backtest."""
    rows, model, forecasts, weights = blend.rows, blend.model, blend.forecasts, blend.later_weights
    if forecasts is None or (timeline := rows.raw.timeline) is None:
        return
    index, link = forecasts.index, rows.target_transform.link
    pairs = zip(model.predictors, weights, strict=True)
    tested = {name: w for name, w in pairs if w and name in forecasts.predictions}
    if not tested:
        return
    predicted = np.average(
        [forecasts.predictions[name] for name in tested], 0, list(tested.values())
    )
    times, end = timeline.times[rows.origins[index]], float(np.nanmax(timeline.times))
    cut = np.nanmax(timeline.times, where=timeline.times < times.min(), initial=-np.inf)
    span, truth = float(times.max() - cut), truth_of(rows.target_transform, rows.target)
    horizons, center = (times - cut) / span, np.average(truth, 0, rows.weights)
    later = Later(timeline.column, end, span, weights, np.zeros(predicted.shape[1]), center)
    is_constrained = False
    if timeline.column is not None:
        later.fading = FADING * (end - np.nanmin(timeline.times)) / span
        later.placeholders = _placeholders(rows, timeline.column, timeline.times)
        is_constrained = bool(model.encoder.signs and model.encoder.signs[timeline.column])
    if is_constrained:
        later.weights = model.weights  # Any change at the period's end could break the constraint.
    elif not isinstance(rows.target_transform, ValueTransform):
        later.temperature = _temperature(later, predicted, truth[index], rows.weights[index], link)
    elif timeline.column is not None and rows.task.objective.loss != "quantile":
        found = _error_slopes(predicted, truth[index], horizons, rows.weights[index], link)
        places, moved = _moved_through(rows, model, timeline.column, timeline.times)
        means = np.log(moved.mean(axis=1).clip(min=1e-30)) if link == "log" else moved.mean(axis=1)
        paces = np.diff(means, axis=0) * span / np.diff(places)[:, None]
        steady = paces.mean(axis=0)
        steady *= (paces * steady >= MIN_PACE * steady**2).all(axis=0) & (len(paces) > 1)
        later.slopes = np.sign(found) * np.minimum(abs(found), abs(steady)) * (found * steady > 0)
        if link == "identity":
            later.slope_spread = np.sqrt(np.mean((paces - later.slopes) ** 2, axis=0))
    if model.intervals is not None:
        cautious = replace(later, slopes=(1 - SLOPE_DOUBT) * later.slopes)
        later.widening = _widening(rows, model, index, cautious.adjust(predicted, horizons, link))
    targets, held = _standardized(rows.target_transform, rows.raw.data), rows.origins[index]
    panel = fit_series(blend, targets, held, predicted, context.deadline.seconds_left)
    predicted = later.adjust(predicted, horizons, link)
    # Without series, the naive forecast is the mean of the past's latest tenth.
    is_latest = timeline.past & (timeline.ranks >= np.quantile(timeline.ranks[timeline.past], 0.9))
    naive = np.tile(targets[is_latest].mean(axis=0), (1, len(index), 1))
    if panel is not None:
        later.forecasters, forecast, lasts = panel
        predicted = np.where(np.isnan(forecast), predicted, forecast)
        naive = np.where(np.isnan(lasts), naive, lasts)
        for i, one in enumerate(later.forecasters if link == "log" else ()):  # It was balanced.
            one.scale = float(cast(ValueTransform, model.target_transform).scale[i])
    if not is_constrained and not callable(rows.task.objective.loss):
        later.bounds = _bounds(rows, center, has_series=panel is not None)
    predicted, *naives = (later.bounded(one, rows.target_transform) for one in (predicted, *naive))
    score, *naive_scores = map(forward_scorer(blend, forecasts).or_nan, [predicted, *naives])
    period = float(times.min()), float(times.max()), len(index)
    model.later, model.backtest = later, Backtest(*period, score, max(naive_scores))
    if timeline.is_declared and rows.raw.holdout is None:  # Later rows are then what counts.
        blend.out_of_fold = blend.cross_fitted = np.full_like(blend.out_of_fold, np.nan)
        blend.out_of_fold[index] = predicted


def forward_scorer(blend: Blend, forecasts: Forecasts) -> Scorer:
    rows = replace(blend.rows, raw=replace(blend.rows.raw, holdout=None))
    return Scorer(rows, blend.plan.spec.scoring, forecasts.index)


def _temperature(
    later: Later, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: str
) -> float:
    softened = (
        replace(later, temperature=t).adjust(predicted, weights, link) for t in TEMPERATURES
    )
    losses = np.array([np.average(row_losses(one, truth, link), 0, weights) for one in softened])
    prior = (np.log(TEMPERATURES / USUAL_TEMPERATURE) / TEMPERATURE_SPREAD) ** 2 / 2
    return float(TEMPERATURES[np.argmin(min(len(predicted), TRUSTED_LATER_ROWS) * losses + prior)])


def _error_slopes(
    predicted: np.ndarray, truth: np.ndarray, horizons: np.ndarray, weights: np.ndarray, link: str
) -> np.ndarray:
    """Fit a line through the origin to each target's errors, and give 0 if it explains little."""
    errors, row_weights = truth - predicted, weights[:, None]
    levers = horizons[:, None] * (predicted if link == "log" else np.ones_like(predicted))
    products = (row_weights * levers * errors).sum(0)
    slopes = products / (row_weights * levers**2).sum(0).clip(min=1e-30)
    is_clear = slopes * products > MIN_TREND_GAIN * (row_weights * errors**2).sum(0)
    return np.asarray(slopes * is_clear)


def _moved_through(
    rows: Prepared, model: Model, j: int, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give some rows the times of each era in turn. Return its mean time, and the predictions."""
    rng, whole = np.random.default_rng(0), rows.raw.data.table
    table = whole.take(rows.origins[rng.integers(rows.n_trained, size=N_PROBES)])
    eras = np.digitize(times, np.linspace(np.nanmin(times), np.nanmax(times), N_ERAS + 1)[1:-1])
    parts = [k for k, _ in getattr(model.encoder.columns[j], "parts", {}).values()]
    ours = [(w, one) for w, one in model.weighted if not isinstance(one, ForeignModels)]
    places, found = [], []
    for era in np.unique(eras[~np.isnan(times)]):
        donors = rng.choice(np.flatnonzero((eras == era) & ~np.isnan(times)), N_PROBES)
        columns = list(table.columns)
        for k in (j, *parts):
            columns[k] = whole.columns[k].take(donors)
        moved = replace(table, columns=columns)
        terms = (w * one.predict(one.encoder.transform(moved)) for w, one in ours)
        found.append(sum(terms, np.zeros((N_PROBES, rows.target_transform.n_outputs))))
        places.append(times[donors].mean())
    return np.array(places), np.array(found)


def _placeholders(rows: Prepared, j: int, times: np.ndarray) -> list[float]:
    """Return the stray times that several rows have."""
    values = read_numbers(rows.raw.roles[j], rows.raw.data.table, j)
    is_stray = np.isnan(times) & ~np.isnan(values) & (rows.raw.data.weights > 0)
    strays, counts = np.unique(values[is_stray], return_counts=True)
    return [float(stray) for stray in strays[counts >= MIN_STORED_ROWS]]


def _standardized(transform: TargetTransform, data: Data) -> np.ndarray:
    """Return what each output of a perfect model would be, or 0 for a row without weight."""
    found, used = np.zeros((len(data.y), transform.n_outputs)), data.weights > 0
    truth = truth_of(transform, transform.encode(data.y[used]))
    found[used] = truth.repeat(transform.n_quantiles, axis=1)
    return found


def _bounds(rows: Prepared, means: np.ndarray, *, has_series: bool) -> np.ndarray | None:
    """Return the range of each output: that of its link, or where its values have piled up."""
    transform = rows.target_transform
    if not isinstance(transform, ValueTransform):
        return np.array([MIN_SHARE * means, 1 - MIN_SHARE * (1 - means)]) if has_series else None
    bounds = np.outer([-np.inf, np.inf], np.ones(len(means)))
    for i, target in enumerate(rows.target[: rows.n_trained].T):
        values, counts = np.unique(target, return_counts=True)
        for end, next_to_it in ((0, 1), (-1, -2)) if len(values) > 1 else ():
            if len(values) == 2 or counts[end] >= max(MIN_BOUND_ROWS, 2 * counts[next_to_it]):
                bounds[end, i] = np.nextafter(values[end], values[next_to_it])  # It was rounded.
    if transform.link == "log":
        bounds[0] = np.maximum(bounds[0], MIN_PROBABILITY)
    return bounds.repeat(transform.n_quantiles, axis=1)


def _widening(rows: Prepared, model: Model, index: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the variance to add, so that the intervals would have covered the backtest's rows."""
    intervals, transform, data = model.intervals, rows.target_transform, rows.raw.data
    assert intervals is not None
    assert isinstance(transform, ValueTransform)
    errors = scaled_errors(data, rows.origins[index], predicted, transform, intervals.power)
    scores = errors / intervals.sizes(rows.encoded.take(index).as_float32(), predicted)
    low, high = np.abs(intervals.tails(MATCHED_COVERAGE)).T
    reach = np.where(scores > 0, high, low).clip(min=(low + high) / 10 + 1e-12)
    factors = weighted_quantiles(np.abs(scores) / reach, data.sample_weights[rows.origins[index]])
    return np.maximum(np.quantile(factors, MATCHED_COVERAGE, axis=0) ** 2 - 1, MIN_WIDENING)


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
    if not np.allclose(new.weights, old.weights):  # A pack has lost its curve, and so its weight.
        later.weights = new.weights
    typed, truth = Rows(new.encoder.columns, table), _standardized(transform, chunk)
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
