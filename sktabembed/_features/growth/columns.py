"""Look again at a column that seemed to be constant, empty or an identifier."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktabembed._columns.cells import is_missing, read_cells
from sktabembed._columns.inference import FEW_VALUES
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.roles import Column, IgnoredColumn, infer_roles, learn_columns
from sktabembed._columns.table import RawColumn, Table, join_tables
from sktabembed._features.choice import choose_steps, choose_text_steps
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.growth.pending import PendingLevels
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.monotone import check_ordered
from sktabembed._features.steps import MIN_STORED_ROWS, Feature, TypedTable, features_of

# A column is no identifier if this share of a chunk's rows have values that keep coming back.
RECURRING_SHARE = 0.1


class Reading(NamedTuple):
    """The estimator's parameters that say how a column is read."""

    categorical_features: Any
    text_features: Any
    category_encoding: str
    scaling: str | None


def reread_column(
    encoder: TableEncoder, j: int, pending: PendingLevels, reading: Reading
) -> dict[Feature, np.ndarray]:
    """Give the ignored or text column ``j`` a new role in ``encoder``, if the chunk calls for one.

    Return the values of the features that this adds, to fit their scaling on.
    """
    table, constant = pending.table, encoder.constants.get(j)
    raw = table.columns[j]
    sample = raw if constant is None else with_constant(raw, constant)
    if constant is not None and len(read_cells(sample).texts) == 1:
        return {}
    cells = read_cells(raw)
    recurring = pending.count(j, ~np.array(list(map(is_missing, cells.texts)))[cells.codes])
    # A few rows cannot tell an identifier from a column that has begun to vary.
    is_telling = j not in encoder.constants and len(cells.written) >= FEW_VALUES
    if constant is None and not is_telling and len(recurring) <= RECURRING_SHARE * len(table):
        return {}
    # Repeats of the recurring rows stand in for the earlier rows with their values.
    counted = _joined(sample, raw.take(recurring.repeat(MIN_STORED_ROWS - 1)))
    declared = reading.categorical_features, reading.text_features, encoder.signs
    role = infer_roles(_alone(table, j, counted), *declared)[j]
    (column,) = learn_columns([role], Table([counted], None), [MIN_STORED_ROWS])
    if constant is not None and not constant.size and (profile := getattr(column, "profile", None)):
        profile.missing = 1.0  # Whole chunks had no value, so another one is no surprise.
    made = _add_column(encoder, j, column, _alone(table, j, sample), reading)
    if made:
        encoder.constants[j] = None
    elif column.role == "ignored":
        encoder.note_constant(j, counted, MIN_STORED_ROWS)
    return made


def _add_column(
    encoder: TableEncoder, j: int, column: Column, sample: Table, reading: Reading
) -> dict[Feature, np.ndarray]:
    """Put the column and its feature steps into ``encoder``, unless they give no feature yet."""
    columns = [column if i == j else IgnoredColumn(name) for i, name in enumerate(sample.names)]
    check_ordered(columns, encoder.signs)
    typed = TypedTable(columns, sample)
    is_constrained = bool(encoder.signs and encoder.signs[j])
    steps = [] if is_constrained else choose_steps(columns, reading.category_encoding)
    steps = [step for step in steps if not isinstance(step, LevelStatistics)]
    if not any(j in s.string_columns and s.features(columns) for s in encoder.steps):
        steps += choose_text_steps(typed, reading.text_features)
    for step in steps:
        step.fit(typed, None)
    made = features_of(steps, typed, None)
    if not isinstance(column, IgnoredColumn) and getattr(column, "levels", None) != []:
        made[Feature(column.name, (j,), isinstance(column, CategoryColumn))] = typed[j]
    if made:
        encoder.columns[j] = column
        encoder.steps += steps
    return made


def with_constant(column: RawColumn, constant: np.ndarray) -> RawColumn:
    """Append a few rows with the value that the column had so far."""
    if not constant.size:  # Missing values, in the column's own dtype.
        constant = pd.api.extensions.take(column.values, [-1], allow_fill=True)
    return _joined(column, RawColumn(column.name, constant.repeat(MIN_STORED_ROWS)))


def _joined(*parts: RawColumn) -> RawColumn:
    return join_tables([Table([part], None) for part in parts]).columns[0]


def _alone(table: Table, j: int, column: RawColumn) -> Table:
    """Return a table with this column at ``j`` and zeros elsewhere, for parameters to refer to."""
    zeros = np.zeros(len(column.values), np.int8)
    columns = [column if i == j else RawColumn(name, zeros) for i, name in enumerate(table.names)]
    return Table(columns, table.labels)
