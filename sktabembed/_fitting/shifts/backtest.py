"""Fit a small copy of the plan on the past alone, and predict the latest rows."""

from dataclasses import replace

import numpy as np

from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.candidates.runners import NothingFitted, Queue
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Forecasts, fit_core
from sktabembed._fitting.plan.choice import MIN_MEMBERS, can_backtest
from sktabembed._fitting.plan.plan import SIDE_ROWS, Plan, make_plan
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.rows import Prepared
from sktabembed._warnings import silenced

TIME_SHARE, ENSEMBLE_FOLDS = 0.25, 2
# Longer tables are sampled: the past, and the rows to predict.
MAX_HELD_ROWS = 20_000


def run_backtest(plan: Plan, rows: Prepared, context: FitContext) -> Forecasts | None:
    """Return the backtest's forecasts, if the table allows one. A checkpoint keeps them."""
    state = {} if context.checkpoint is None else context.checkpoint.state
    if "training" not in state and can_backtest(plan.spec.cv, rows.raw):
        aside = context.aside(context.seeds.entropy + 1, context.deadline.share(TIME_SHARE))
        if (found := _forecast(_small(plan), rows, aside)) is not None:
            state["forecasts"] = vars(found)
    return Forecasts(**state["forecasts"]) if "forecasts" in state else None


def _small(plan: Plan) -> Spec:
    """Return the same candidates with the fewest members, and none of the spare ones."""
    if isinstance(plan.runner, Queue):
        wanted = [c for c in plan.candidates if c.name not in plan.runner.spare]
        few = [c.with_members(ENSEMBLE_FOLDS) if isinstance(c, Networks) else c for c in wanted]
        return plan.spec.aside(candidates=few, n_members=ENSEMBLE_FOLDS)
    count = 1 if len(plan.packs) > 2 else MIN_MEMBERS
    packs = [pack.with_members(min(count, pack.n_members)) for pack in plan.packs]
    return plan.spec.aside(candidates=packs, n_members=sum(pack.n_members for pack in packs))


def _forecast(spec: Spec, rows: Prepared, context: FitContext) -> Forecasts | None:
    timeline, data = rows.raw.timeline, rows.raw.data
    assert timeline is not None

    def sample(index: np.ndarray, limit: int) -> np.ndarray:
        return np.sort(context.seeds.sample.permutation(index)[:limit])

    of_X = rows.origins[: rows.n_trained if rows.raw.holdout else None]
    index = sample(np.flatnonzero(timeline.held[of_X]), MAX_HELD_ROWS)
    if not index.size:  # The user's splits leave them all out.
        return None
    kept = sample(np.flatnonzero(timeline.past), SIDE_ROWS)
    raw = replace(rows.raw, data=data.weighing_only(kept), holdout=None, stream=None)
    with silenced():
        plan = make_plan(spec, raw, context).without_growth()
        past = prepare(plan, raw, context, rows.target_transform)
        try:
            run = fit_core(plan, past, context).run
        except NothingFitted:  # A user's estimator may fail on the past alone.
            return None
        table = data.table.take(rows.origins[index])
        predictions = {
            name: one.predictor.predict(one.predictor.encoder.transform(table))
            for name, one in run.fitted.items()
        }
    return Forecasts(index, predictions)
