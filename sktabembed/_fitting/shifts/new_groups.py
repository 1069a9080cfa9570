"""Prepare a model for levels that it has never seen, such as a new clinic or customer."""

import numpy as np

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._data.reading import FitData
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.steps import TypedTable
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend, fit_core
from sktabembed._fitting.finishing.importances import balance_totals
from sktabembed._fitting.finishing.intervals import add_intervals
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.rows import Prepared
from sktabembed._model.model import Fallback, Model
from sktabembed._warnings import silenced

# Levels too rare to store are unknown in training too. With this share, it has seen enough of them.
ENOUGH_UNKNOWN = 0.1
# A fallback is for a column of at least this many levels, and this share of the importance.
MIN_LEVELS, MIN_IMPORTANCE = 10, 0.05
N_MEMBERS, MAX_ROWS = 4, 40_000
# What the main training leaves of a time limit, for finishing and for a fallback.
FINISHING_SHARE, FALLBACK_SHARE = 0.04, 0.15


def training_share(rows: Prepared, context: FitContext) -> float:
    """Return the share of the time left that the main training may take."""
    if not context.deadline.is_set:
        return 1
    may_fall_back = any(_may_fall_back(rows.encoder, j) for j in _unprepared_columns(rows))
    return 1 - FINISHING_SHARE - FALLBACK_SHARE * may_fall_back


def add_new_groups(blend: Blend, context: FitContext) -> None:
    """Fit a fallback for the category that matters most, and widen the intervals for the others."""
    rows, model = blend.rows, blend.model
    if not (rows.features.expects_shifts and rows.has_holdout) or model.importances is None:
        return
    importances, columns = model.importances.clip(min=0), rows.encoder.columns
    unprepared = sorted(_unprepared_columns(rows), key=lambda j: -importances[j])
    chosen = next((j for j in unprepared if _may_fall_back(rows.encoder, j)), None)
    has_other_columns = sum(column.role != "ignored" for column in columns) > 1
    matters = chosen is not None and importances[chosen] > MIN_IMPORTANCE * importances.sum()
    if chosen is not None and matters and has_other_columns and context.deadline.seconds_left > 0:
        model.fallback = Fallback(chosen, _fit_without(blend, chosen, context))
        unprepared.remove(chosen)
    # Swapping a level for another adds twice the variance of the levels' effects.
    share = 1 / (2 * rows.target_transform.n_outputs)
    model.level_variances = {j: float(share * importances[j]) for j in unprepared if importances[j]}


def _may_fall_back(encoder: TableEncoder, j: int) -> bool:
    """Not if the column's words are read, since they tell about an unknown level too."""
    column, has_words = encoder.columns[j], any(j in step.string_columns for step in encoder.steps)
    return isinstance(column, CategoryColumn) and len(column.levels) >= MIN_LEVELS and not has_words


def _unprepared_columns(rows: Prepared) -> list[int]:
    """Return the categories whose unknown level hardly occurs in training. A scale has none."""
    columns, trained = rows.encoder.columns, rows.origins[: rows.n_trained]
    table = TypedTable(columns, rows.raw.data.table)
    found = (j for j, c in enumerate(columns) if isinstance(c, CategoryColumn) and not c.order)
    return [j for j in found if np.mean(table[j][trained] == UNSEEN) < ENOUGH_UNKNOWN]


def _fit_without(blend: Blend, column: int, context: FitContext) -> Model:
    """Fit a small model that does not read the ``column``, holding out whole levels of it."""
    rows, roles = blend.rows, list(blend.rows.raw.roles)
    context = context.aside(context.seeds.entropy + 2, context.deadline.share(0.8))
    roles[column] = IgnoredColumn(roles[column].name)
    kept = context.seeds.sample.permutation(rows.origins[: rows.n_trained])[:MAX_ROWS]
    groups = read_cells(rows.raw.data.table.columns[column]).codes
    raw = FitData(rows.raw.data.weighing_only(kept), groups=groups, roles=roles)
    spec = blend.plan.spec.aside(candidates=(), estimators=None, n_members=N_MEMBERS, n_neighbors=0)
    with silenced():
        plan = make_plan(spec, raw, context).with_schedules({}, may_shorten=False)
        fallback = fit_core(plan, prepare(plan, raw, context, rows.target_transform), context)
        for finish in (balance_totals, add_intervals):
            finish(fallback, context)
    return fallback.model
