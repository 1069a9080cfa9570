"""Decide, from a backtest, how the rows after the training period are predicted."""

from dataclasses import replace
from itertools import product

import numpy as np

from sktabembed._features.steps import TypedTable
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import TRUSTED_LATER_ROWS, Blend, Forecasts
from sktabembed._fitting.finishing.intervals import scaled_errors, weighted_quantiles
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import Scorer, row_losses, truth_of
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.model import Model
from sktabembed._model.shifts import Backtest, Later
from sktabembed._targets.transforms import ValueTransform

# Before the backtest is seen, the temperature's logarithm is taken to be normal with these.
USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 1.2, 0.25
TEMPERATURES = 1.05 ** np.arange(40)
# A trend is steady if it is seen from each of N_ERAS to the next, and is at least MIN_PACE of its
# mean pace each time. It goes on if that cuts the backtest's squared error by MIN_TREND_GAIN.
N_ERAS, MIN_PACE, MIN_TREND_GAIN, N_PROBES = 4, 0.25, 0.05, 400
# The intervals allow for a slope that is wrong by this share.
SLOPE_DOUBT = 0.3
MATCHED_COVERAGE, MIN_WIDENING = 0.9, 0.1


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
    if (
        timeline.column is not None
        and (model.encoder.signs or {timeline.column: 0})[timeline.column]
    ):
        later.weights = model.weights  # Any change at the period's end could break the constraint.
    elif not isinstance(rows.target_transform, ValueTransform):
        later.temperature = _temperature(later, predicted, truth[index], rows.weights[index], link)
    elif timeline.column is not None and rows.task.objective.loss != "quantile":
        found = _error_slopes(predicted, truth[index], horizons, rows.weights[index], link)
        paces = _paces(rows, model, later)
        steady = paces.mean(axis=0)
        steady *= (paces * steady >= MIN_PACE * steady**2).all(axis=0)
        later.slopes = np.sign(found) * np.minimum(abs(found), abs(steady)) * (found * steady > 0)
        if link == "identity":
            later.slope_spread = np.sqrt(np.mean((paces - later.slopes) ** 2, axis=0))
    if model.intervals is not None:
        cautious = replace(later, slopes=(1 - SLOPE_DOUBT) * later.slopes)
        later.widening = _widening(rows, model, index, cautious.adjust(predicted, horizons, link))
    predicted = later.adjust(predicted, horizons, link)
    score = forward_scorer(blend, forecasts).or_nan(predicted)
    model.later = later
    model.backtest = Backtest(float(times.min()), float(times.max()), len(index), score)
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


def _paces(rows: Prepared, model: Model, later: Later) -> np.ndarray:
    """Move some rows through the model's history, and return the slopes between its eras."""
    assert rows.raw.timeline is not None
    assert later.column is not None
    rng, start = np.random.default_rng(0), np.nanquantile(rows.raw.timeline.times, 0.01)
    table = rows.raw.data.table.take(rows.origins[rng.integers(rows.n_trained, size=N_PROBES)])
    pairs = zip(model.weights, model.predictors.values(), strict=True)
    ours = [(w, one) for w, one in pairs if w and not isinstance(one, ForeignModels)]
    length, means = (later.end - start) / N_ERAS, np.zeros((N_ERAS, len(later.slopes)))
    for era, (weight, predictor) in product(range(N_ERAS), ours):
        moved = {later.column: start + length * (era + (np.arange(N_PROBES) + 0.5) / N_PROBES)}
        encoded = predictor.encoder.encode(TypedTable(predictor.encoder.columns, table, moved))
        means[era] += weight * predictor.predict(encoded).mean(axis=0)
    if rows.target_transform.link == "log":
        means = np.log(means.clip(min=1e-30))
    return np.asarray(np.diff(means, axis=0) * later.span / length)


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
    return np.asarray(np.quantile(factors, MATCHED_COVERAGE, axis=0) ** 2 - 1).clip(
        min=MIN_WIDENING
    )
