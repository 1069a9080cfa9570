"""Fit the forecasters of a table's series, and test them on the backtest's period."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.profiles import DAY
from sktabembed._data.timeline import IN_ORDER, MONTH
from sktabembed._features.calendar import CalendarEffects
from sktabembed._features.derived.steps import MODULUS, Combinations
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._fitting.core import TRUSTED_LATER_ROWS, Blend
from sktabembed._fitting.forests import boosted_nodes, join_trees
from sktabembed._fitting.scores import mean_weights
from sktabembed._model.series import COUNT, SIMPLE_FORECASTS, Forecaster, History, Rows
from sktabembed._targets.transforms import ValueTransform

MAX_OUTPUTS, MAX_PERIODS, MAX_INPUTS = 10, 20_000, 60
# An *example* is a row, seen from some periods before it. Each row gives up to DRAWS of them, and
# the latest rows RECENCY times as many as the first. Horizons go up to this share of the history.
DRAWS, USUAL_EXAMPLES, MAX_EXAMPLES, RECENCY, MAX_HORIZON = 12, 60_000, 200_000, 6.0, 0.3
# A season is used once it has been seen this often. A counter's must also show in the target.
MIN_TURNS, USUAL_SEASONS, MIN_CORRELATION = 1.25, (4, 7, 12, 24, 52), 0.2
# Weeks are counted 52 to the year, from the night that is Christmas Eve's in the mean leap cycle.
WEEK, CHRISTMAS = 12 * MONTH / 52, pd.Timestamp("2020-12-24 03:00").timestamp()
N_KNOTS, RIDGES = 4, (1e-3, 0.03, 1, 100)
# The forecaster and the other predictors are weighted by their errors to this power. The weights
# that fit one backtest best fit its luck, since all the errors of a period move together.
ERROR_POWER, BORROWED = -6, 0.05
# A series counts as larger by this share of the mean size.
FLOOR = 0.02
# The last rounds are left out if they gain less than MIN_GAIN, since the next period will differ.
MAX_ROUNDS, MIN_GAIN, EXAMPLES_A_SECOND = 200, 0.02, 1e6
# A leaf has the examples of MIN_STORED_ROWS rows or more, as no row gives over 3 * DRAWS.
BOOSTING: Any = {"min_samples_leaf": MIN_STORED_ROWS * 3 * DRAWS, "max_leaf_nodes": 63}
BOOSTING |= {"l2_regularization": 3, "max_features": 0.25, "early_stopping": False, "max_bins": 127}


def fit_series(
    blend: Blend, truth: np.ndarray, held: np.ndarray, usual: np.ndarray, seconds: float
) -> tuple[list[Forecaster], np.ndarray, np.ndarray] | None:
    """Return forecasters, and their and naive forecasts of the backtest's rows; NaN if new.

    ``truth`` has each row of ``X``. The backtest's are ``held``, and ``usual`` their predictions.
    """
    raw, encoder, objective = blend.rows.raw, blend.rows.encoder, blend.plan.task.objective
    timeline: Any = raw.timeline
    # The outputs of a user's loss may be on any scale.
    if not timeline.panel or len(truth.T) > MAX_OUTPUTS or callable(objective.loss):
        return None
    signs = np.array(encoder.signs or [0] * len(encoder.columns))
    keys, rows = [timeline.column, *timeline.panel.columns], Rows(encoder.columns, raw.data.table)
    if any(signs[j] or encoder.columns[j].role == "ignored" for j in keys):
        return None
    is_usable = timeline.times > np.nanmax(timeline.times) - MAX_PERIODS * timeline.panel.step
    quantiles: Any = objective.quantiles or [0.5 if objective.is_robust else None]
    forecasters, forecasts = [], np.full(usual.shape, np.nan)
    for i, values in enumerate(truth.T):
        forecasters.append(one := _new_forecaster(blend, rows, is_usable, values, i))
        examples = Examples(one, rows, raw.data.weights * is_usable, values, held)
        if not (examples.past.any() and examples.later.any() and examples.last.any()):
            return None
        affordable = seconds * EXAMPLES_A_SECOND / len(truth.T) / len(examples.target)
        n_rounds = max(1, int(min(MAX_ROUNDS, 2 * len(rows) ** 0.5, affordable)))
        known, quantile = examples.last[-len(held) :], quantiles[i % len(quantiles)]
        with threadpool_limits(1, "openmp"):
            forecasts[known, i] = _fit(one, examples, usual[known, i], quantile, signs, n_rounds)
    numbers, periods = one.locate(rows)
    past = np.flatnonzero(is_usable & (numbers > 0) & (periods < periods[held].min()))
    past, naive = past[periods[past].argsort()], []
    for length in (1, *one.history.lengths):  # The last value, and that of each last season.
        places = numbers * length + periods % length
        naive.append(pd.DataFrame(truth[past]).groupby(places[past]).last().reindex(places[held]))
    return forecasters, forecasts, np.where(np.isnan(naive), naive[0], naive)


@np.errstate(invalid="ignore", divide="ignore")  # A constant has no correlation.
def _new_forecaster(
    blend: Blend, rows: Rows, is_usable: np.ndarray, values: np.ndarray, i: int
) -> Forecaster:
    timeline: Any = blend.rows.raw.timeline
    (keys, step), times, transform = timeline.panel, timeline.times, blend.rows.target_transform
    center, scale = 0.0, 1.0
    if isinstance(transform, ValueTransform):
        i //= transform.n_quantiles
        center, scale = float(transform.center[i]), float(transform.scale[i] or 1)
    sizes = abs(signed := values[is_usable] * scale + center)
    # The size of a probability, or of a target on both sides of 0, says nothing of its changes.
    has_sizes = isinstance(transform, ValueTransform) and abs(signed.sum()) > 0.8 * sizes.sum()
    slack = 0.0 if has_sizes else float(sizes.max())
    ranked = pd.Series(blend.model.solo_scores).sort_values(ascending=False, kind="stable").index
    inputs = [j for j in ranked if rows.columns[j].role not in ("ignored", "text")][:MAX_INPUTS]
    # By a column that runs with the time, the trees would learn each past period by heart.
    correlations = pd.DataFrame({j: rows[j] for j in inputs}).corrwith(pd.Series(times))
    steps = [step for step in blend.rows.encoder.steps if isinstance(step, CalendarEffects)]
    n_periods, origin = float(np.ptp(times[is_usable]) / step + 1), float(np.nanmax(times))
    if isinstance(rows.columns[timeline.column], DateColumn | NumberedDate):
        step, origin = (WEEK, CHRISTMAS + WEEK / 2) if step == 7 * DAY else (step, origin)
        found = np.array([DAY, 7 * DAY, 12 * MONTH if step % DAY else 364 * DAY]) / step
        lengths = [round(n) for n in found[found > 1.5] if np.isclose(n, round(n))]
    else:  # A counter has no unit, so try the usual seasons on the changes from row to row.
        order = np.lexsort([times, *(rows[j] for j in keys)])
        changes = pd.Series(values[order][is_usable[order]]).diff()
        scores = pd.concat({n: changes.shift(n) for n in USUAL_SEASONS}, axis=1).corrwith(changes)
        lengths = scores.index[scores > max(MIN_CORRELATION, 0.8 * scores.max())][:1].tolist()
    return Forecaster(
        timeline.column,
        origin,
        step,
        Combinations(keys, False, np.array([MODULUS]), np.zeros((2, 1))),
        [j for j in inputs if not abs(correlations[j]) > IN_ORDER],
        [step for step in steps if step.clock.column == timeline.column and step.effects],
        center,
        scale,
        float(FLOOR * sizes.mean() + slack) or 1.0,
        slack,
        n_periods,
        np.linspace(0, np.log(MAX_HORIZON * n_periods), N_KNOTS),
        History.empty([n for n in lengths if MIN_TURNS * n < n_periods][:2], n_periods),
    )


class Examples:
    """Drawn rows, each with what was known at its horizon. Making them fills the history.

    They are ``past`` or ``later`` than the backtest's start. The ``last`` are its rows, seen then.
    """

    def __init__(
        self, one: Forecaster, rows: Rows, weights: np.ndarray, values: np.ndarray, held: np.ndarray
    ) -> None:
        one.enroll(rows, weights > 0)
        numbers, periods = one.locate(rows)
        usable = np.flatnonzero(weights * numbers)
        count = min(DRAWS * len(usable), np.clip(len(usable) // 3, USUAL_EXAMPLES, MAX_EXAMPLES))
        ranks = np.log1p((RECENCY - 1) * (np.arange(count) + 0.5) / count) / np.log(RECENCY)
        drawn = usable[periods[usable].argsort(kind="stable")][(ranks * len(usable)).astype(int)]
        # Short horizons are drawn most.
        ahead = 3 * (1 + np.exp(one.knots[-1]) / 3) ** np.random.default_rng(0).random(count) - 2
        chosen, start = np.r_[drawn, held], periods[held].min()
        origins = np.r_[periods[drawn] - ahead.astype(int), np.full(len(held), start - 1)]
        turns = np.unique(periods[usable]).searchsorted(origins, "right") - 1
        numbers, periods = numbers[chosen], periods[chosen]
        waiting = pd.Series(turns).groupby(turns).indices
        ends, means, places, *_ = self.recalled = one.history.recall(numbers, periods)
        for turn, _ in enumerate(one.update(rows, weights > 0, values)):
            if (i := waiting.get(turn)) is not None:
                found = one.history.recall(numbers[i], periods[i])
                for whole, part in zip(self.recalled, found, strict=True):
                    whole[i] = part
        places[:, :, 0, :COUNT] = one.history.blurred(numbers, periods, means, places)

        folds, inputs = np.zeros(len(rows), int), [rows[j][chosen] for j in one.inputs]
        effects = [e[chosen] for step in one.calendar for e in step.transform(rows, folds)]
        described = one.describe(periods, self.recalled, effects, inputs)
        self.horizons, self.level, self.scale, self.terms, self.inputs = described
        self.target = (values[chosen] * one.scale + one.center - self.level) / self.scale
        # Weights of the scale are halfway between errors in the target's units and in shares. A
        # history that is still short is unlike the one that will be forecast from.
        maturity = ends[:, 0] / one.history.ends[numbers, 0].clip(min=1)
        self.weights = weights[chosen] * self.scale / one.floor * maturity**2
        is_known = (numbers > 0) & (ends[:, 0] >= MIN_STORED_ROWS) & (self.weights > 0)
        self.past = is_known & (periods < start)
        self.last = is_known & (np.arange(len(chosen)) >= count)
        self.later = is_known & ~self.past & ~self.last


def _fit(
    one: Forecaster, ex: Examples, usual: Any, quantile: float | None, signs: Any, n_rounds: int
) -> np.ndarray:
    """Choose the settings by the backtest and refit. Return the backtest's blended forecasts."""

    def losses(errors: np.ndarray) -> np.ndarray:
        return errors**2 if quantile is None else errors * (quantile - (errors < 0))

    def boosted(train: np.ndarray, ridges: np.ndarray, n_rounds: int) -> Any:
        one.coefficients = np.tensordot(mixture, ridges, 1)
        linear, inputs = one.linear(ex.horizons, ex.terms, ex.inputs)
        trees = HistGradientBoostingRegressor(
            loss="squared_error" if quantile is None else "quantile",
            quantile=quantile,
            max_iter=n_rounds,
            monotonic_cst=np.pad(signs[one.inputs], (len(inputs.T) - len(one.inputs), 0)),
            random_state=0,
            **BOOSTING,
        )
        weights = ex.weights[train] / ex.weights[train].mean()
        return trees.fit(inputs[train], (ex.target - linear)[train], weights), linear, inputs

    later, last, ridges = ex.later, ex.last, _ridges(one, ex, ex.past)
    errors = (one.by_knot(ex.horizons[later]) @ ridges * ex.terms[later]).sum(2) - ex.target[later]
    mixture = mean_weights(errors[..., None], ex.weights[later], TRUSTED_LATER_ROWS)
    trees, linear, inputs = boosted(ex.past, ridges, n_rounds)
    errors, tested = ex.target - linear, later | last
    stages = errors[tested] - [np.zeros(tested.sum()), *trees.staged_predict(inputs[tested])]
    totals = losses(stages) @ (ex.weights * later)[tested]
    best = int(np.argmax(totals <= (1 + MIN_GAIN) * totals.min()))
    errors[tested] = stages[best]
    forecasts, errors = ex.level + ex.scale * (ex.target - errors), ex.scale * errors

    pulls = one.pull(ex.recalled[1][last], usual * one.scale + one.center - forecasts[last])
    # A knot's horizons are few periods, so the other horizons count a little too.
    by_knot = one.by_knot(ex.horizons[last])
    weights = (by_knot.T + BORROWED) * (ex.weights / ex.scale**2 / ex.horizons)[last]
    alone, other = (weights @ losses(errors[last] - share * pulls) + 1e-100 for share in (0, 1))
    one.shares = expit(ERROR_POWER * np.log(other / alone) / (2 if quantile is None else 1))
    pulls *= by_knot @ one.shares
    gain = np.sum(weights @ losses(errors[last] - pulls)) / alone.sum()
    # Errors from many origins say more about each horizon than those from the backtest's start.
    sizes, terms = abs(errors[later]), one.spread_terms(ex.horizons, ex.recalled)[later]
    spreads = terms[:, 0] + FLOOR * terms[:, 1]
    for _ in range(2):
        one.spreads = nnls(terms / spreads[:, None], sizes / spreads)[0]
        one.spreads[1] += 1e-3 * np.mean(sizes / terms[:, 1]) + 1e-9
        spreads = terms @ one.spreads
    # A short backtest has seen few of the surprises, and has also chosen the settings. The blend's
    # gain is from one origin, so only half of it is trusted.
    doubt = 1 + 2 / last.sum() ** 0.5 + 0.5 / ex.horizons[last].max() ** 0.5
    one.scores = doubt * min(gain, 1) ** 0.25 * np.quantile(sizes / spreads, np.linspace(0, 1, 201))

    trees = boosted(ex.past | later, _ridges(one, ex, ex.past | later), max(best, 1))[0]
    nodes = [boosted_nodes(tree.nodes) for (tree,) in trees._predictors]
    base = trees._baseline_prediction.ravel() * (best > 0)
    one.forest = join_trees([], "identity", base, nodes, float(best > 0))
    return np.asarray((forecasts[last] + pulls - one.center) / one.scale)


def _ridges(one: Forecaster, ex: Examples, train: np.ndarray) -> np.ndarray:
    """Return coefficients by ridge, knot and term. They shrink towards the simple forecasts."""
    terms, target, found = ex.terms[train], ex.target[train], []
    simple = np.array([np.isin(range(terms.shape[1]), chosen) for chosen in SIMPLE_FORECASTS])
    errors = (simple @ terms.T - target)[..., None]
    for weights in (one.by_knot(ex.horizons[train]).T + 1e-9) * ex.weights[train]:
        prior, weighted = mean_weights(errors, weights) @ simple, terms.T * weights
        products, moments = weighted @ terms, weighted @ (target - terms @ prior)
        penalty = np.diag(products.diagonal() + 1e-9 * weights.sum())
        found.append([prior + np.linalg.solve(products + r * penalty, moments) for r in RIDGES])
    return np.swapaxes(found, 0, 1)
