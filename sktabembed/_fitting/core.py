"""The heart of every fit, main or side: run a plan's candidates, and blend them into a model."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from sktabembed._fitting.candidates.runners import Run, Together
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.finishing.blending import Forecasts, blend, later_weights
from sktabembed._fitting.plan.plan import Plan
from sktabembed._fitting.plan.stored import summary_of
from sktabembed._fitting.rows import Prepared
from sktabembed._model.model import Model


@dataclass
class Blend:
    """A model with what it was made from. The finishing steps add to it."""

    plan: Plan
    rows: Prepared
    run: Run
    model: Model
    out_of_fold: np.ndarray
    """A standardised prediction for each prepared row, or NaN if it was never held out."""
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
    run = plan.runner(plan.candidates, rows, context.with_share(training_share))
    # Packs that trained together all stay, since they are also the model's ``transform``.
    keeps_all, fitted = isinstance(plan.runner, Together), list(run.fitted.values())
    weights, out_of_fold = blend(rows, fitted, plan.spec.scoring, context.deadline, keeps_all)
    timeline, later = rows.raw.timeline, weights
    if forecasts is not None:
        later = later_weights(rows, forecasts, list(run.fitted), weights)
    is_kept = weights + later > 0
    model = Model(
        rows.encoder,
        rows.target_transform,
        {name: one.predictor for name, one in compress(run.fitted.items(), is_kept)},
        (later if timeline and timeline.is_declared else weights)[is_kept],
        rows.raw.data.target_names,
        int(rows.n_all_trained),
        time_column=None if timeline is None else timeline.column,
        plan=summary_of(plan),
    )
    return Blend(plan, rows, run, model, out_of_fold, forecasts, later[is_kept])
