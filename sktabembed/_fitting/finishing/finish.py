"""How every fit ends: weigh the predictors, set the totals, and calibrate the intervals."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.blending import blend
from sktabembed._fitting.finishing.importances import measure_importances
from sktabembed._fitting.finishing.intervals import fit_intervals
from sktabembed._fitting.finishing.totals import balanced, mean_prediction
from sktabembed._fitting.fitted import Fitted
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


def finish(config: FitConfig, rows: Prepared, fitted: dict[str, Fitted]) -> FitResult:
    """Make a model of the predictors, leaving out those that get no weight."""
    weights, out_of_fold = blend(config, rows, list(fitted.values()))
    kept = {
        name: one.predictor for (name, one), w in zip(fitted.items(), weights, strict=True) if w
    }
    model = Model(
        rows.encoder,
        rows.target_transform,
        kept,
        weights[weights > 0],
        rows.given.data.target_names,
        int(rows.n_all_trained),
    )
    objective = config.task.objective
    if objective.link == "log":
        model.target_transform = balanced(model, rows)
    model.intervals = fit_intervals(rows, model.target_transform, out_of_fold, objective.power)
    ours: list[Any] = [
        (w, one.predictor, one.splits) for w, one in zip(weights, fitted.values(), strict=True) if w
    ]
    if not model.foreign_names and config.deadline.seconds_left > 0:
        model.importances = measure_importances(rows, ours)
        model.mean_prediction = mean_prediction(model, rows, rows.weights, MAX_AVERAGED_ROWS)
    return FitResult(rebuilt(model, config.device), rows.given.data.table, out_of_fold)
