"""``fit``, for the default model and for the ensemble, stage by stage."""

from dataclasses import dataclass
from typing import Any

from sktabembed._clock import Deadline
from sktabembed._columns.table import Table
from sktabembed._data.reading import FitData, read_fit_data
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.context import FitContext, Seeds, draw_entropy
from sktabembed._fitting.core import fit_core
from sktabembed._fitting.finishing.importances import add_importances, balance_totals
from sktabembed._fitting.finishing.intervals import add_intervals
from sktabembed._fitting.finishing.reports import check_scoring, report_on
from sktabembed._fitting.finishing.threshold import add_threshold, rehearse
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.plan.stored import as_planned, write_plan
from sktabembed._fitting.preparation import prepare, with_roles
from sktabembed._fitting.shifts.backtest import run_backtest
from sktabembed._fitting.shifts.later import add_holdout_history, add_later_rows, add_time_ranges
from sktabembed._fitting.shifts.new_groups import add_new_groups, training_share
from sktabembed._model.devices import choose_device
from sktabembed._model.model import Model
from sktabembed._storage.models import rebuilt
from sktabembed._storage.state import stored_plan
from sktabembed._training.observers import check_callbacks, progress_bar
from sktabembed._warnings import each_warning_once


@dataclass(frozen=True)
class FitResult:
    model: Model
    table: Table
    """The columns as the user passed them."""
    attributes: dict[str, Any]
    """What the estimator keeps besides the model."""


@each_warning_once()
def fit_model(spec: Spec, identity: dict[str, Any], **arguments: Any) -> FitResult:
    """Fit on the ``arguments`` of an estimator's ``fit``.

    ``identity`` is the estimator's class and parameters, which a checkpoint has to match.
    """
    with progress_bar(spec.verbose, spec.time_limit):
        context = start(spec, identity)
        spec, raw = read(spec, context, **arguments)
        if spec.decision_threshold is not None:
            rehearse(spec.decision_threshold, spec.cv, raw)

        plan = make_plan(spec, raw, context)
        rows = prepare(plan, raw, context)
        check_scoring(plan, rows)
        if context.checkpoint is not None:
            context.checkpoint.claim(rows, write_plan(plan))

        forecasts = run_backtest(plan, rows, context)
        if forecasts and raw.timeline and raw.timeline.panel:  # More epochs would learn the past.
            plan = plan.without_growth()
        blend = fit_core(plan, rows, context, forecasts, training_share(rows, context))

        for finish in FINISHERS:
            finish(blend, context)
        report = report_on(blend)
        return FitResult(rebuilt(blend.model, context.device), raw.data.table, report)


def start(spec: Spec, identity: dict[str, Any] | None = None) -> FitContext:
    """Start the clock and draw the seeds. With an ``identity``, open the checkpoint if any."""
    deadline, checkpoint = Deadline.after(spec.time_limit), None
    entropy = draw_entropy(spec.random_state)
    if identity is not None and spec.checkpoint_dir is not None:
        checkpoint = Checkpoint(spec.checkpoint_dir, identity, entropy)
    return FitContext(
        Seeds(entropy if checkpoint is None else checkpoint.seed),
        choose_device(spec.device),
        spec.precision,
        deadline,
        spec.time_limit,
        spec.verbose,
        check_callbacks(spec.callbacks),
        checkpoint,
    )


def read(spec: Spec, context: FitContext, **arguments: Any) -> tuple[Spec, FitData]:
    """Return the ``spec`` with what a checkpoint has decided, and the rows with their roles."""
    raw = read_fit_data(spec.task, spec.cv, context.seeds.sample, **arguments)
    if context.checkpoint is not None and "training" in context.checkpoint.state:
        spec = as_planned(spec, stored_plan(context.checkpoint.state, raw.n_rows))
    # Whoever asks for neighbours expects new rows to repeat old ones.
    return spec, with_roles(raw, spec.features, spec.cv, finds_copies=not spec.n_neighbors)


# Each adds to the blend's model, and may read what those before it have added.
FINISHERS = [
    balance_totals,
    add_intervals,
    add_importances,
    add_time_ranges,
    add_later_rows,
    add_threshold,
    add_new_groups,
    add_holdout_history,
]
