"""The heart of every fit, main or side: run a plan's candidates, and blend them into a model."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from sktabembed._clock import Deadline
from sktabembed._data.splits import out_of_fold_mean
from sktabembed._fitting.candidates.runners import Run, Together
from sktabembed._fitting.context import FitContext, Fitted
from sktabembed._fitting.plan.plan import Plan
from sktabembed._fitting.plan.stored import summary_of
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import MAX_VALUES, Scorer, blend_weights
from sktabembed._model.model import Model

# The validation rows are split into this many parts, each blended with weights from the others.
N_PARTS = 4
MAX_WEIGHED_ROWS = 50_000
# A weight becomes 0 if it is below MIN_WEIGHT and below half an equal share. That costs no
# accuracy, and spares about a third of the time to predict.
MIN_WEIGHT = 0.07
# A scorer adjusts the weights in up to N_STEPS steps. With TRUSTED_ROWS, a step is MAX_STEP / 2.
N_STEPS, MAX_STEP, TRUSTED_ROWS, MAX_SCORED_ROWS = 6, 0.3, 1000, 15_000
# The errors of one period move together, so a backtest counts as this many rows at most.
TRUSTED_LATER_ROWS = 400
# One period is a noisy guide, so the weights from the shuffled rows keep this share,
# unless the time is declared.
SHUFFLED_SHARE = 0.3


@dataclass(frozen=True)
class Forecasts:
    """What the predictors of a backtest, fitted on the past alone, made of the latest rows."""

    index: np.ndarray
    """Those rows, as positions among the main fit's prepared rows."""
    predictions: dict[str, np.ndarray]


@dataclass
class Blend:
    """A model with what it was made from. The finishing steps add to it."""

    plan: Plan
    rows: Prepared
    run: Run
    model: Model
    out_of_fold: np.ndarray
    """A standardised prediction for each prepared row, or NaN if it was never held out."""
    cross_fitted: np.ndarray
    """The same from epochs that other rows chose, which is what the user is shown."""
    forecasts: Forecasts | None
    later_weights: np.ndarray
    """The weights of the model's predictors for rows after the training period."""


def fit_core(
    plan: Plan,
    rows: Prepared,
    context: FitContext,
    forecasts: Forecasts | None = None,
    training_share: float = 1,
) -> Blend:
    """Fit the candidates in a share of the time left, and leave out those that get no weight."""
    deadline = context.deadline.share(training_share)
    run = plan.runner(plan.candidates, rows, replace(context, deadline=deadline))
    weights, blended = _blend(plan, rows, list(run.fitted.values()), context.deadline)
    out_of_fold, cross_fitted = np.hsplit(blended, 2)
    timeline, later = rows.raw.timeline, weights
    if forecasts is not None:
        later = _later_weights(rows, forecasts, list(run.fitted), weights)
    # Packs that trained together all stay, since they are also the model's ``transform``.
    is_kept = (weights + later > 0) | isinstance(plan.runner, Together)
    model = Model(
        rows.encoder,
        rows.target_transform,
        {name: one.predictor for name, one in compress(run.fitted.items(), is_kept)},
        (later if timeline and timeline.is_declared else weights)[is_kept],
        rows.raw.data.target_names,
        int(rows.n_trained + rows.raw.n_streamed),
        time_column=None if timeline is None else timeline.column,
        plan=summary_of(plan),
        effort=plan.spec.effort,
    )
    return Blend(plan, rows, run, model, out_of_fold, cross_fitted, forecasts, later[is_kept])


def _blend(
    plan: Plan, rows: Prepared, fitted: list[Fitted], deadline: Deadline
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, and both kinds of prediction side by side, with cross-fitted weights."""
    predictions = [one.out_of_fold for one in fitted]

    def both(one: Fitted, index: np.ndarray) -> np.ndarray:
        crossed = one.out_of_fold if one.cross_fitted is None else one.cross_fitted
        return np.hstack([one.out_of_fold[index], crossed[index]])

    is_held = np.isfinite(np.stack([one[:, 0] for one in predictions]))
    if len(fitted) == 1 or (is_held != is_held[0]).any():  # Then they cannot be compared.
        weights = np.array([len(one.splits) for one in fitted], dtype=np.float64)
        weights, holdouts = weights / weights.sum(), list(map(np.flatnonzero, is_held))
        known = list(map(both, fitted, holdouts))
        return weights, out_of_fold_mean(len(rows.target), holdouts, known, weights)
    parts = np.full(len(rows.target), -1)
    folds = list({split.held.tobytes(): split.held for split in rows.splits}.values())
    for number, held in enumerate(folds):
        parts[held] = (number if len(folds) > 1 else np.arange(len(held))) % N_PARTS
    index = np.flatnonzero(parts >= 0)
    blended = np.full((len(parts), 2 * predictions[0].shape[1]), np.nan)

    def choose(index: np.ndarray) -> np.ndarray:
        if not index.size:
            return np.full(len(fitted), 1 / len(fitted))
        most, sample = MAX_WEIGHED_ROWS if plan.spec.scoring is None else MAX_SCORED_ROWS, index
        if len(index) > (most := min(most, MAX_VALUES // rows.target_transform.n_outputs)):
            sample = np.sort(np.random.default_rng(0).choice(index, most, replace=False))
        stacked = np.stack([one[sample] for one in predictions])
        weights = blend_weights(rows, stacked, sample)
        if plan.spec.scoring is not None and deadline.seconds_left > 0:
            weights = _climb(weights, stacked, Scorer(rows, plan.spec.scoring, sample), deadline)
        return _pruned(weights)

    chosen = choose(index)
    for part in np.unique(parts[index]):
        is_part = parts == part
        weights = choose(index[~is_part[index]])
        blended[is_part] = sum(
            w * both(one, is_part) for w, one in zip(weights, fitted, strict=True)
        )
    return chosen, blended


def _later_weights(
    rows: Prepared, forecasts: Forecasts, names: list[str], weights: np.ndarray
) -> np.ndarray:
    """Weigh the predictors by the backtest. Those that it had no time for keep their weights."""
    tested, weights = np.isin(names, list(forecasts.predictions)), weights.copy()
    if tested.any():
        is_guessed = not (rows.raw.timeline and rows.raw.timeline.is_declared)
        stacked = np.stack([forecasts.predictions[name] for name in np.array(names)[tested]])
        shares = blend_weights(rows, stacked, forecasts.index, TRUSTED_LATER_ROWS)
        forward = shares * weights[tested].sum()
        weights[tested] = forward + SHUFFLED_SHARE * (weights[tested] - forward) * is_guessed
    return _pruned(weights)


def _pruned(weights: np.ndarray) -> np.ndarray:
    kept = weights * (weights >= min(MIN_WEIGHT, 0.5 / len(weights)))
    return np.asarray(kept / kept.sum())


def _climb(
    weights: np.ndarray, stacked: np.ndarray, score: Scorer, deadline: Deadline
) -> np.ndarray:
    """Hill-climb: shift weight to the predictor that raises the score most, until none does."""
    n_rows = stacked.shape[1]
    step = MAX_STEP * n_rows / (n_rows + TRUSTED_ROWS)
    best = score.or_nan(np.tensordot(weights, stacked, 1))
    for _ in range(N_STEPS):
        if deadline.seconds_left < 0:
            break
        moves = (1 - step) * weights + step * np.eye(len(weights))
        scores = np.array([score.or_nan(np.tensordot(move, stacked, 1)) for move in moves])
        if not (scores > best).any():
            break
        weights, best = moves[np.nanargmax(scores)], np.nanmax(scores)
    return weights
