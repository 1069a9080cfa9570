"""Prepare a model for values that it has never seen: a new clinic, store number or gap."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import NumberColumn
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._data.reading import FitData
from sktabembed._features.column_steps import reads_strings
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.steps import MIN_STORED_ROWS, TypedTable
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend, fit_core
from sktabembed._fitting.finishing.importances import balance_totals
from sktabembed._fitting.finishing.intervals import add_intervals
from sktabembed._fitting.plan.plan import SIDE_ROWS, make_plan
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.rows import Prepared
from sktabembed._model.model import Fallback, Model, is_unknown
from sktabembed._warnings import silenced

# Levels too rare to store are unknown in training too. With this share, it has seen enough of them.
ENOUGH_UNKNOWN = 0.1
# The intervals learn what a missing number costs from this many rows.
ENOUGH_MISSING_ROWS = 20
# It takes this many distinct numbers to tell whether they act as levels.
MIN_NUMBERS = 5
# A fallback is for a column of at least this many levels, and this share of the importance.
MIN_LEVELS, MIN_IMPORTANCE = 10, 0.02
N_MEMBERS = 4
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
    matters = chosen is not None and importances[chosen] > MIN_IMPORTANCE * importances.sum()
    has_other_columns = sum(column.role != "ignored" for column in columns) > 1
    # The fallback is made of networks, so it may not stand in for the estimators of a user.
    users_share = model.weights @ np.isin(list(model.predictors), model.foreign_names)
    is_ours = bool(blend.plan.packs) and users_share < 0.5
    is_possible = has_other_columns and is_ours and context.deadline.seconds_left > 0
    if chosen is not None and matters and is_possible:
        model.fallback = Fallback(chosen, _fit_without(blend, chosen, context))
        unprepared.remove(chosen)
    if model.intervals is None:
        return
    # Swapping a value for another adds twice the variance of the column's effect.
    variances = importances / (2 * rows.target_transform.n_outputs)
    model.level_variances = {j: float(variances[j]) for j in unprepared if variances[j]}
    table = TypedTable(columns, rows.raw.data.table.take(rows.origins[: rows.n_trained]))
    for j in np.flatnonzero(variances > MIN_IMPORTANCE * variances.sum()).tolist():
        if isinstance(columns[j], NumberColumn) and j != model.time_column:
            known, variance = _error_between_values(table[j], rows.target[: rows.n_trained])
            if variance > MIN_IMPORTANCE * variances[j]:
                model.known_numbers[j] = known, min(variance, 2 * float(variances[j]))


def _error_between_values(values: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a column's repeated numbers, and how badly each one's neighbours tell its mean target.

    That squared error is about 0 for a measurement, and large for a number such as a store's.
    """
    groups = pd.DataFrame(target).groupby(values.astype(np.float64))
    counts = groups.size()
    is_stored = counts.to_numpy() >= MIN_STORED_ROWS
    known, sizes = counts.index.to_numpy()[is_stored], counts.to_numpy()[is_stored]
    if len(known) < MIN_NUMBERS or sizes.sum() < (1 - ENOUGH_UNKNOWN) * counts.sum():
        return known, 0.0
    means, spread = (part.to_numpy()[is_stored] for part in (groups.mean(), groups.var()))
    after = ((known[1:-1] - known[:-2]) / (known[2:] - known[:-2]))[:, None]
    errors = means[1:-1] - (1 - after) * means[:-2] - after * means[2:]
    noise = spread / sizes[:, None]
    chance = noise[1:-1] + (1 - after) ** 2 * noise[:-2] + after**2 * noise[2:]
    return known, float(np.mean(errors**2 - chance))


def _may_fall_back(encoder: TableEncoder, j: int) -> bool:
    """Not if the column's words are read, since they tell about an unknown level too."""
    column, has_words = encoder.columns[j], any(reads_strings(step, j) for step in encoder.steps)
    return isinstance(column, CategoryColumn) and len(column.levels) >= MIN_LEVELS and not has_words


def _unprepared_columns(rows: Prepared) -> list[int]:
    """Return the columns with too few unknown or missing values for training to learn from."""
    columns, trained = rows.encoder.columns, rows.origins[: rows.n_trained]
    table, found = TypedTable(columns, rows.raw.data.table), []
    for j, column in enumerate(columns):
        is_category = isinstance(column, CategoryColumn)
        if not (isinstance(column, IgnoredColumn) or getattr(column, "order", None)):
            enough = ENOUGH_UNKNOWN * len(trained) if is_category else ENOUGH_MISSING_ROWS
            found += [j] * int(is_unknown(table[j][trained]).sum() < enough)
    return found


def _fit_without(blend: Blend, column: int, context: FitContext) -> Model:
    """Fit a small model that does not read the ``column``, holding out whole levels of it."""
    rows, roles = blend.rows, list(blend.rows.raw.roles)
    context = context.aside(context.seeds.entropy + 2, context.deadline.share(0.8))
    roles[column] = IgnoredColumn(roles[column].name)
    kept = context.seeds.sample.permutation(rows.origins[: rows.n_trained])[:SIDE_ROWS]
    groups = read_cells(rows.raw.data.table.columns[column]).codes
    raw = FitData(rows.raw.data.weighing_only(kept), groups=groups, roles=roles)
    spec = blend.plan.spec.aside(candidates=(), estimators=None, n_members=N_MEMBERS, n_neighbors=0)
    if spec.effort == "low":  # Two halves cost what one member does, and hold out every level.
        spec = replace(spec, cv=2, n_members=2)
    with silenced():
        plan = make_plan(spec, raw, context).without_growth()
        fallback = fit_core(plan, prepare(plan, raw, context, rows.target_transform), context)
        for finish in (balance_totals, add_intervals):
            finish(fallback, context)
    return fallback.model
