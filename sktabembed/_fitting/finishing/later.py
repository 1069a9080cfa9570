"""Decide, from a backtest, how the rows after the training period are predicted."""

from dataclasses import replace
from itertools import product

import numpy as np

from sktabembed._features.steps import TypedTable
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.intervals import scaled_errors, weighted_quantiles
from sktabembed._fitting.finishing.scores import Scorer, row_losses, truth_of
from sktabembed._fitting.finishing.weights import mean_weights
from sktabembed._fitting.fitted import Forecasts
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.model import Model
from sktabembed._model.shifts import Backtest, Later
from sktabembed._targets.transforms import ValueTransform

# The errors of one period move together, so a backtest counts as this many rows at most.
TRUSTED_ROWS = 400
# One period is a noisy guide, so the weights from the shuffled rows keep this share,
# unless the time is declared.
SHUFFLED_SHARE = 0.3
# Before the backtest is seen, the temperature's logarithm is taken to be normal with these.
USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 1.2, 0.25
TEMPERATURES = 1.05 ** np.arange(40)
# A trend is steady if it is seen from each of N_ERAS to the next, and is at least MIN_PACE of its
# mean pace each time. It goes on if that cuts the backtest's squared error by MIN_TREND_GAIN.
N_ERAS, MIN_PACE, MIN_TREND_GAIN, N_PROBES = 4, 0.25, 0.05, 400
# The intervals allow for a slope that is wrong by this share.
SLOPE_DOUBT = 0.3
MATCHED_COVERAGE, MIN_WIDENING = 0.9, 0.1


def later_weights(
    rows: Prepared, forecasts: Forecasts, names: list[str], weights: np.ndarray
) -> np.ndarray:
    """Weigh the predictors by the backtest. Those that it had no time for keep their weights."""
    tested, weights = np.isin(names, list(forecasts.predictions)), weights.copy()
    if tested.any():
        is_guessed = not (rows.given.timeline and rows.given.timeline.is_declared)
        stacked = np.stack([forecasts.predictions[name] for name in np.array(names)[tested]])
        errors = stacked - truth_of(rows.target_transform, rows.target[forecasts.index])
        shares = mean_weights(errors, rows.weights[forecasts.index], TRUSTED_ROWS)
        forward = shares * weights[tested].sum()
        weights[tested] = forward + SHUFFLED_SHARE * (weights[tested] - forward) * is_guessed
    return weights


def fit_later(
    config: FitConfig,
    rows: Prepared,
    model: Model,
    forecasts: Forecasts,
    weights: np.ndarray,
) -> np.ndarray | None:
    """Set the model's ``later`` and ``backtest``, and return the backtest's own predictions."""
    timeline, index, link = rows.given.timeline, forecasts.index, rows.target_transform.link
    assert timeline is not None
    pairs = zip(model.predictors, weights, strict=True)
    tested = {name: w for name, w in pairs if w and name in forecasts.predictions}
    if not tested:
        return None
    coded = np.average([forecasts.predictions[name] for name in tested], 0, list(tested.values()))
    times, end = timeline.times[rows.origins[index]], float(np.nanmax(timeline.times))
    cut = np.nanmax(timeline.times, where=timeline.times < times.min(), initial=-np.inf)
    span, truth = float(times.max() - cut), truth_of(rows.target_transform, rows.target)
    horizons, center = (times - cut) / span, np.average(truth, 0, rows.weights)
    later = Later(timeline.column, end, span, weights, np.zeros(coded.shape[1]), center)
    if (
        timeline.column is not None
        and (model.encoder.signs or {timeline.column: 0})[timeline.column]
    ):
        later.weights = model.weights  # Any change at the period's end could break the constraint.
    elif not isinstance(rows.target_transform, ValueTransform):
        later.temperature = _temperature(later, coded, truth[index], rows.weights[index], link)
    elif timeline.column is not None and config.task.objective.loss != "quantile":
        found = _error_slopes(coded, truth[index], horizons, rows.weights[index], link)
        paces = _paces(rows, model, later)
        steady = paces.mean(axis=0)
        steady *= (paces * steady >= MIN_PACE * steady**2).all(axis=0)
        later.slopes = np.sign(found) * np.minimum(abs(found), abs(steady)) * (found * steady > 0)
        if link == "identity":
            later.slope_spread = np.sqrt(np.mean((paces - later.slopes) ** 2, axis=0))
    if model.intervals is not None:
        cautious = replace(later, slopes=(1 - SLOPE_DOUBT) * later.slopes)
        later.widening = _widening(rows, model, index, cautious.adjust(coded, horizons, link))
    coded = later.adjust(coded, horizons, link)
    score = forward_scorer(config, rows, forecasts).or_nan(coded)
    model.later = later
    model.backtest = Backtest(float(times.min()), float(times.max()), len(index), score)
    return coded


def forward_scorer(config: FitConfig, rows: Prepared, forecasts: Forecasts) -> Scorer:
    rows = replace(rows, given=replace(rows.given, holdout=None))
    return Scorer(rows, config.scoring, forecasts.index)


def _temperature(
    later: Later, coded: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: str
) -> float:
    softened = (replace(later, temperature=t).adjust(coded, weights, link) for t in TEMPERATURES)
    losses = np.array([np.average(row_losses(own, truth, link), 0, weights) for own in softened])
    prior = (np.log(TEMPERATURES / USUAL_TEMPERATURE) / TEMPERATURE_SPREAD) ** 2 / 2
    return float(TEMPERATURES[np.argmin(min(len(coded), TRUSTED_ROWS) * losses + prior)])


def _error_slopes(
    coded: np.ndarray, truth: np.ndarray, horizons: np.ndarray, weights: np.ndarray, link: str
) -> np.ndarray:
    """Fit a line through the origin to each target's errors, and give 0 if it explains little."""
    errors, row_weights = truth - coded, weights[:, None]
    levers = horizons[:, None] * (coded if link == "log" else np.ones_like(coded))
    products = (row_weights * levers * errors).sum(0)
    slopes = products / (row_weights * levers**2).sum(0).clip(min=1e-30)
    is_clear = slopes * products > MIN_TREND_GAIN * (row_weights * errors**2).sum(0)
    return np.asarray(slopes * is_clear)


def _paces(rows: Prepared, model: Model, later: Later) -> np.ndarray:
    """Move some rows through the model's history, and return the slopes between its eras."""
    assert rows.given.timeline is not None
    assert later.column is not None
    rng, start = np.random.default_rng(0), np.nanquantile(rows.given.timeline.times, 0.01)
    table = rows.given.data.table.take(rows.origins[rng.integers(rows.n_trained, size=N_PROBES)])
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


def _widening(rows: Prepared, model: Model, index: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """Return the variance to add, so that the intervals would have covered the backtest's rows."""
    intervals, transform, data = model.intervals, rows.target_transform, rows.given.data
    assert intervals is not None
    assert isinstance(transform, ValueTransform)
    errors = scaled_errors(data, rows.origins[index], coded, transform, intervals.power)
    scores = errors / intervals.sizes(rows.encoded.take(index).as_float32(), coded)
    low, high = np.abs(intervals.tails(MATCHED_COVERAGE)).T
    reach = np.where(scores > 0, high, low).clip(min=(low + high) / 10 + 1e-12)
    factors = weighted_quantiles(np.abs(scores) / reach, data.sample_weights[rows.origins[index]])
    return np.asarray(np.quantile(factors, MATCHED_COVERAGE, axis=0) ** 2 - 1).clip(
        min=MIN_WIDENING
    )
