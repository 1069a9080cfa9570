"""Prepare a model for levels that it has never seen, such as a new clinic or customer."""

import numpy as np

from sktabembed._clock import Deadline
from sktabembed._columns.cells import read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._data.reading import FitData
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.steps import TypedTable
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.finish import finish
from sktabembed._fitting.mix import with_members, with_mix
from sktabembed._fitting.opening import split_and_prepare
from sktabembed._fitting.pack import fit_named_packs
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds
from sktabembed._model.model import Fallback, Model
from sktabembed._warnings import silenced

# Levels too rare to store are unknown in training too. With this share, it has seen enough of them.
ENOUGH_UNKNOWN = 0.1
# A fallback is for a column of at least this many levels, and this share of the importance.
MIN_LEVELS, MIN_IMPORTANCE = 10, 0.05
N_MEMBERS, MAX_ROWS = 4, 40_000
# What the main training leaves of a time limit, for finishing and for a fallback.
FINISHING_SHARE, FALLBACK_SHARE = 0.04, 0.15


def training_deadline(config: FitConfig, rows: Prepared) -> Deadline:
    """Return when the main training must end, to leave time for what follows it."""
    if not config.deadline.is_set:
        return config.deadline
    may_fall_back = any(_may_fall_back(rows.encoder, j) for j in _unprepared_columns(rows))
    return config.deadline.share(1 - FINISHING_SHARE - FALLBACK_SHARE * may_fall_back)


def prepare_for_new_groups(config: FitConfig, rows: Prepared, model: Model, seeds: Seeds) -> None:
    """Fit a fallback for the category that matters most, and widen the intervals for the others."""
    if not (config.expects_shifts and rows.has_holdout) or model.importances is None:
        return
    importances, columns = model.importances.clip(min=0), rows.encoder.columns
    unprepared = sorted(_unprepared_columns(rows), key=lambda j: -importances[j])
    chosen = next((j for j in unprepared if _may_fall_back(rows.encoder, j)), None)
    has_other_columns = sum(column.role != "ignored" for column in columns) > 1
    matters = chosen is not None and importances[chosen] > MIN_IMPORTANCE * importances.sum()
    if chosen is not None and matters and has_other_columns and config.deadline.seconds_left > 0:
        model.fallback = Fallback(chosen, _fit_without(config, rows, chosen, seeds))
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
    table = TypedTable(columns, rows.given.data.table)
    found = (
        j for j, own in enumerate(columns) if isinstance(own, CategoryColumn) and not own.order
    )
    return [j for j in found if np.mean(table[j][trained] == UNSEEN) < ENOUGH_UNKNOWN]


def _fit_without(config: FitConfig, rows: Prepared, column: int, seeds: Seeds) -> Model:
    """Fit a small model that does not read the ``column``, holding out whole levels of it."""
    given, seeds = rows.given, Seeds(seeds.entropy + 2)
    roles = list(given.roles)
    roles[column] = IgnoredColumn(roles[column].name)
    kept = seeds.sample.permutation(rows.origins[: rows.n_trained])[:MAX_ROWS]
    groups = read_cells(given.data.table.columns[column]).codes
    given = FitData(given.data.weighing_only(kept), groups=groups, roles=roles)
    config = config.aside(0.8, n_members=N_MEMBERS, n_neighbors=0, schedule_factor=1)
    config = with_members(with_mix(config, given), N_MEMBERS)
    with silenced():
        own = split_and_prepare(config, given, seeds, rows.target_transform)
        fitted, _ = fit_named_packs(config, own, seeds)
        return finish(config, own, fitted, explains=False).model
