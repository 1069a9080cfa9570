"""How every fit ends: weigh the predictors, and set the totals, intervals and threshold."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.decisions import check_two_classes, is_scorer, tuned_threshold
from sktabembed._fitting.finishing.blending import blend
from sktabembed._fitting.finishing.importances import measure_importances
from sktabembed._fitting.finishing.intervals import fit_intervals
from sktabembed._fitting.finishing.later import fit_later, later_weights
from sktabembed._fitting.finishing.solo import solo_scores
from sktabembed._fitting.finishing.totals import balanced, mean_prediction
from sktabembed._fitting.fitted import Fitted, Forecasts
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.model import Model
from sktabembed._storage.models import rebuilt

# The base of the explanations is measured on this many rows at most.
MAX_AVERAGED_ROWS = 2000


@dataclass(frozen=True)
class FitResult:
    model: Model
    table: Table
    """The columns as they were given."""
    out_of_fold: np.ndarray | None = None
    report: dict[str, Any] = field(default_factory=dict)
    """The fitted attributes that the model does not hold."""
    progress: dict[str, Any] | None = None
    """The training state that the next call of ``partial_fit`` resumes from."""


def finish(
    config: FitConfig,
    rows: Prepared,
    fitted: dict[str, Fitted],
    forecasts: Forecasts | None = None,
    *,
    explains: bool = True,
) -> FitResult:
    """Make a model of the predictors, leaving out those that get no weight.

    If it ``explains``, it also gets importances and a base for its explanations.
    """
    weights, out_of_fold = blend(config, rows, list(fitted.values()))
    timeline, later = rows.given.timeline, weights
    if timeline is not None and forecasts is not None:
        later = later_weights(rows, forecasts, list(fitted), weights)
    is_kept = weights + later > 0
    kept = dict(compress(fitted.items(), is_kept))
    model = Model(
        rows.encoder,
        rows.target_transform,
        {name: one.predictor for name, one in kept.items()},
        (later if timeline and timeline.is_declared else weights)[is_kept],
        rows.given.data.target_names,
        int(rows.n_all_trained),
        time_column=None if timeline is None else timeline.column,
        solo_scores=solo_scores(rows),
    )
    objective = config.task.objective
    if objective.link == "log":
        model.target_transform = balanced(model, rows)
    model.intervals = fit_intervals(rows, model.target_transform, out_of_fold, objective.power)
    if explains and config.deadline.seconds_left > 0:
        pairs = zip(model.weights, kept.values(), strict=True)
        ours: list[Any] = [(w, one.predictor, one.splits) for w, one in pairs if w]
        model.importances = measure_importances(rows, ours)
        model.mean_prediction = mean_prediction(model, rows, rows.weights, MAX_AVERAGED_ROWS)
    if timeline is not None and forecasts is not None:
        forward = fit_later(config, rows, model, forecasts, later[is_kept])
        if timeline.is_declared and forward is not None and rows.given.holdout is None:
            out_of_fold = np.full_like(out_of_fold, np.nan)
            out_of_fold[forecasts.index] = forward
    if config.decision_threshold is not None:
        model.threshold = _threshold(config.decision_threshold, rows, out_of_fold)
    return FitResult(rebuilt(model, config.device), rows.given.data.table, out_of_fold)


def _threshold(setting: Any, rows: Prepared, out_of_fold: np.ndarray) -> float:
    transform = check_two_classes(rows.target_transform)
    if not is_scorer(setting):
        return float(setting)
    held, source = np.isfinite(out_of_fold[:, 0]), rows.given.holdout or rows.given.data
    return tuned_threshold(setting, source, rows.origins[held], out_of_fold[held], transform)
