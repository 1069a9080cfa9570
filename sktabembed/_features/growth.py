"""Extend a fitted encoder with what a later chunk of ``partial_fit`` shows for the first time.

Growth only adds. An old input keeps its scaling, and a new level has the share 0, so the rows that
the old encoder could describe keep their values in its inputs.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktabembed._columns.cells import FEW_VALUES, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.roles import (
    Column,
    IgnoredColumn,
    check_ordered,
    infer_roles,
    learn_columns,
)
from sktabembed._columns.table import RawColumn, Table, join_columns
from sktabembed._features.background import N_BACKGROUND_ROWS, Background
from sktabembed._features.calendar import PERIODS, DateCycles
from sktabembed._features.column_steps import choose_steps, choose_text_steps, reads_strings
from sktabembed._features.columnwise import ColumnwiseEncoder
from sktabembed._features.derived.steps import Deviation
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.steps import MIN_STORED_ROWS, Feature, TypedTable

# The most rows of rare levels that are remembered for a column. The oldest are forgotten first.
MAX_PENDING_ROWS = 100_000
# A key's low bits are a hash of the row, and the others are a hash of its level.
ROW_BITS = np.uint64(16)
# Quantile scaling cannot tell apart values outside its range. If FAR_SHARE of a chunk lies outside
# by FAR_MARGIN times the range, the number gets one more input, with a wider range.
FAR_SHARE, FAR_MARGIN = 0.1, 0.5
# The fewest evenly spaced values that stand for the earlier rows in the wider range.
MIN_SPACED = 16
# A column is no identifier if this share of a chunk's rows have values that keep coming back.
RECURRING_SHARE = 0.1
# Scaled values that differ by less count as the same.
TOLERANCE = 0.05


class Reading(NamedTuple):
    """The estimator's parameters that say how a column is read."""

    categorical_features: Any
    text_features: Any
    category_encoding: str
    scaling: str | None


class PendingLevels:
    """Counts the rows of levels that are still too rare to store, by hashes of both.

    ``earlier`` are the last chunk's ``keys``. A row with the same values and ``y`` counts once.
    """

    def __init__(self, earlier: dict[int, np.ndarray], table: Table, y: np.ndarray) -> None:
        self.keys, self.table, self.y = dict(earlier), table, y

    def count(self, j: int, is_unknown: np.ndarray) -> np.ndarray:
        """Count the marked rows of column ``j``, and return those whose level now has enough."""
        rows = np.flatnonzero(is_unknown)
        if not rows.size:
            return rows
        levels = _text_hashes(self.table.columns[j].take(rows)) >> ROW_BITS
        new = (levels << ROW_BITS) | (self._row_hashes[rows] >> (np.uint64(64) - ROW_BITS))
        keys = pd.unique(np.r_[self.keys.get(j, new[:0]), new])
        distinct, counts = np.unique(keys >> ROW_BITS, return_counts=True)
        frequent = distinct[counts >= MIN_STORED_ROWS]
        self.keys[j] = keys[~np.isin(keys >> ROW_BITS, frequent)][-MAX_PENDING_ROWS:]
        return np.asarray(rows[np.isin(levels, frequent)])

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        """Equal rows within a chunk count separately, as in ``fit``, so they are numbered."""
        targets = [RawColumn("y", y) for y in self.y.reshape(len(self.y), -1).T]
        hashes = np.zeros(len(self.y), np.uint64)
        for column in self.table.columns + targets:
            if column.values.dtype.kind in "biuf":  # Integers are floats in a chunk that has gaps.
                values = pd.util.hash_array(column.values.astype(np.float64))
            else:
                values = _text_hashes(column)
            hashes = pd.util.hash_array(hashes ^ values)
        numbers = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
        return hashes + (numbers << (np.uint64(64) - ROW_BITS))


def _text_hashes(column: RawColumn) -> np.ndarray:
    cells = read_cells(column)
    return np.asarray(pd.util.hash_array(np.array(cells.texts, dtype=object))[cells.codes])


def grow_encoder(
    old: TableEncoder, pending: PendingLevels, reading: Reading, *, widens: bool = True
) -> TableEncoder:
    """Return a copy of ``old`` that also describes the chunk, which is ``pending.table``.

    It gains levels, columns that have begun to vary, missing-value indicators, and an embedded
    input for a two-valued number that has a third value. With ``widens``, it also gains wider
    ranges, and the cycles of dates.
    """
    table = pending.table
    new = replace(old, columns=[*old.columns], steps=[*old.steps], constants={**old.constants})
    values: dict[Feature, np.ndarray] = {}
    for j, column in enumerate(old.columns):
        if isinstance(column, CategoryColumn):
            _refuse_parsable_levels(j, column, table, reading)
            _add_levels(new, j, column, pending)
        elif isinstance(column, IgnoredColumn):
            values |= reread_column(new, j, pending, reading)
    typed = TypedTable(new.columns, table)
    for i, step in enumerate(new.steps):
        if widens and isinstance(step, DateCycles):
            (found := DateCycles(step.column)).fit(typed, None)
            cycles = [cycle for cycle in PERIODS if cycle in step.cycles + found.cycles]
            new.steps[i] = replace(step, cycles=cycles)
    values = new.read_features(typed) | values
    known, new.frequencies = dict(zip(old.categories, old.frequencies, strict=True)), []
    for feature in new.categories:
        shares = known.get(feature, np.zeros(0))
        new.frequencies.append(np.pad(shares, (0, max(0, values[feature].max() + 1 - len(shares)))))
    _grow_numbers(old, new, values, reading.scaling, widens)
    if new.input_widths != old.input_widths:
        new.background = grown_background(old, new, table)
    return new


def _add_levels(encoder: TableEncoder, j: int, old: CategoryColumn, pending: PendingLevels) -> None:
    """Give a code to each level that had none, once it has enough rows."""
    raw, steps = pending.table.columns[j], encoder.steps
    codes = level_codes = old.codes(raw)
    for step in steps:
        if isinstance(step, LevelStatistics) and step.column == j:
            codes = step.recodes[codes]
    if not (rows := pending.count(j, codes == UNSEEN)).size:
        return
    encoder.columns[j] = column = replace(old, levels=[*old.levels])
    if (unseen := rows[level_codes[rows] == UNSEEN]).size:
        column.add_levels(raw.take(unseen))
    for i, step in enumerate(steps):
        if isinstance(step, LevelStatistics) and step.column == j:
            steps[i] = step.with_codes_for(column.codes(raw)[rows], len(column.levels))
        elif isinstance(step, Deviation) and step.category == j:
            more = len(column.levels) - len(old.levels)
            steps[i] = replace(step, means=np.pad(step.means, (0, more), "edge"))


def _grow_numbers(
    old: TableEncoder,
    new: TableEncoder,
    values: dict[Feature, np.ndarray],
    scaling: str | None,
    widens: bool,
) -> None:
    numbers = new.numbers
    positions = {feature: i for i, feature in enumerate(numbers)}
    moved = [positions[feature] for feature in old.numbers]
    new.embedded, new.binary, new.with_missing = (
        [moved[i] for i in inputs] for inputs in (old.embedded, old.binary, old.with_missing)
    )
    new.medians, new.scalers = np.full(len(numbers), np.nan), {**old.scalers}
    new.medians[moved] = old.medians
    added = {i: values[numbers[i]] for i in np.flatnonzero(np.isnan(new.medians)).tolist()}
    for i, (low, high) in _outgrown(new, [values[f] for f in numbers], widens).items():
        seen = values[numbers[i]]
        low, high = min(low, np.nanmin(seen)), max(high, np.nanmax(seen))
        count = max(MIN_SPACED, np.unique(seen).size)
        added[i] = np.r_[seen, 2 * np.linspace(low / 2, high / 2, count)]
        # Values in the new range are no longer a sign that the column has changed.
        column: Any = new.columns[j := numbers[i].sources[0]]
        is_as_read = column.name == numbers[i].name and not isinstance(column, NumberedDate)
        if column.role in ("number", "date") and is_as_read and column.profile:
            profile = replace(column.profile, low=float(low), high=float(high))
            new.columns[j] = replace(column, profile=profile)
    new.add_missing_flags([values[feature] for feature in numbers])
    new.add_numbers(added, scaling, MIN_STORED_ROWS)


def _outgrown(
    encoder: TableEncoder, values: list[np.ndarray], widens: bool
) -> dict[int, tuple[float, float]]:
    """Find the numbers whose inputs cannot tell these values apart, and the ranges they have."""
    found, numbers = {}, encoder.numbers
    for place, i in enumerate(encoder.binary):
        center, scale = encoder.scalers["binary"].center_, encoder.scalers["binary"].scale_
        reach = abs(encoder.medians[i] - center[place])  # The median is one of the two values.
        gaps = np.abs(np.abs(values[i] - center[place]) - reach)
        if i not in encoder.embedded and (gaps > 1e-3 * scale[place]).any():
            found[i] = center[place] - reach, center[place] + reach
    knots = getattr(encoder.scalers.get("numbers"), "knots_", []) if widens else []
    for i, points in dict(zip(encoder.embedded, knots, strict=False)).items():
        low, high = points[0, 0], points[0, -1]
        distances = np.maximum(low / 2 - values[i] / 2, values[i] / 2 - high / 2)
        if np.mean(distances > FAR_MARGIN * (high / 2 - low / 2)) > FAR_SHARE:
            found[i] = low, high
    return {i: ends for i, ends in found.items() if not numbers[i].is_derived}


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
    recurring = pending.count(j, cells.is_written)
    # A few rows cannot tell an identifier from a column that has begun to vary.
    is_telling = j not in encoder.constants and len(cells.written) >= FEW_VALUES
    if constant is None and not is_telling and len(recurring) <= RECURRING_SHARE * len(table):
        return {}
    # Repeats of the recurring rows stand in for the earlier rows with their values.
    counted = join_columns(sample, raw.take(recurring.repeat(MIN_STORED_ROWS - 1)))
    declared = reading.categorical_features, reading.text_features, encoder.signs
    role = infer_roles(_alone(table, j, counted), *declared)[j]
    if is_undecided(role, counted):
        return {}
    (column,) = learn_columns([role], Table([counted], None), [MIN_STORED_ROWS])
    if constant is not None and not constant.size and (profile := getattr(column, "profile", None)):
        profile.missing = 1.0  # Whole chunks had no value, so another one is no surprise.
    made = _add_column(encoder, j, column, _alone(table, j, sample), reading)
    if made:
        encoder.constants[j] = None
    elif column.role == "ignored":
        encoder.note_constant(j, counted, MIN_STORED_ROWS)
    return made


def is_undecided(role: Column, column: RawColumn) -> bool:
    """Whether it is mostly empty, and a category only because its values are too few to parse."""
    if not isinstance(role, CategoryColumn) or column.is_categorical:
        return False
    cells = read_cells(column)
    return bool(
        cells.is_written.mean() < 0.5 and not (cells.written_counts >= MIN_STORED_ROWS).any()
    )


def _refuse_parsable_levels(j: int, old: CategoryColumn, table: Table, reading: Reading) -> None:
    """Raise if a category that began with a few values has turned out to be something else."""
    raw = table.columns[j]
    if len(old.levels) >= FEW_VALUES or len(read_cells(raw).written) < FEW_VALUES:
        return
    declared = reading.categorical_features, reading.text_features
    role = infer_roles(_alone(table, j, raw), *declared)[j].role
    if role not in ("category", "ignored") and np.mean(old.codes(raw) == UNSEEN) > RECURRING_SHARE:
        raise ValueError(
            f"Column {old.name!r} began with so few values that it became a category, and now it "
            f"reads as {role}. Start afresh with a chunk in which it has more values, or list it "
            "in categorical_features."
        )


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
    if not any(reads_strings(s, j) and s.features(columns) for s in encoder.steps):
        steps += choose_text_steps(typed, reading.text_features)
    for step in steps:
        step.fit(typed, None)
    made = TableEncoder(columns, encoder.labelled, steps).read_features(typed)
    if made:
        encoder.columns[j] = column
        encoder.steps += steps
    return made


def with_constant(column: RawColumn, constant: np.ndarray) -> RawColumn:
    """Append a few rows with the value that the column had so far."""
    if not constant.size:  # Missing values, in the column's dtype.
        constant = pd.api.extensions.take(column.values, [-1], allow_fill=True)
    return join_columns(column, RawColumn(column.name, constant.repeat(MIN_STORED_ROWS)))


def _alone(table: Table, j: int, column: RawColumn) -> Table:
    """Put the column at ``j`` in a table of zeros, so that declared positions still hold."""
    zeros = np.zeros(len(column.values), np.int8)
    columns = [column if i == j else RawColumn(name, zeros) for i, name in enumerate(table.names)]
    return Table(columns, table.labels)


def count_novel_rows(old: TableEncoder, new: TableEncoder, table: Table) -> int:
    """Count the rows for which the inputs that ``new`` adds carry any information."""
    if new.input_widths == old.input_widths:
        return 0
    pairs = zip(reencoded(old.transform(table), old, new, table), new.transform(table), strict=True)
    return int(np.hstack([np.abs(a - b) > TOLERANCE for a, b in pairs]).any(axis=1).sum())


def reencoded(encoded: Encoded, old: TableEncoder, new: TableEncoder, table: Table) -> Encoded:
    """Turn rows that ``old`` encoded into those of ``new``. The ``table`` only shows the dtypes."""
    n_rows, numbers = len(encoded.codes), new.numbers
    values = {f: np.full(n_rows, np.nan) for f in numbers}
    values |= {f: np.full(n_rows, UNSEEN) for f in new.categories}
    # Each feature of a column that was constant had one value.
    columns = table.take(slice(1)).columns
    constants = {j: constant for j, constant in old.constants.items() if constant is not None}
    for j, constant in constants.items():
        columns[j] = with_constant(columns[j], constant).take(slice(-1, None))
    once = new.read_features(TypedTable(new.columns, Table(columns, table.labels)))
    values |= {f: value.repeat(n_rows) for f, value in once.items() if f.sources[0] in constants}
    values |= _unscaled(encoded, old)
    codes = [values[f] for f in new.categories]
    result = new.from_features([values[f] for f in numbers], codes, n_rows)
    for (part, before), after in zip(old.identities.items(), new.identities.values(), strict=True):
        positions = {key: i for i, key in enumerate(after)}
        where = [positions[key] for key in before]
        getattr(result, part)[:, where] = getattr(encoded, part)[:, : len(where)]
    return result


def _unscaled(encoded: Encoded, encoder: TableEncoder) -> dict[Feature, np.ndarray]:
    """Undo the scaling of each number. One with several inputs is read from the last."""
    numbers = encoder.numbers
    values: dict[Feature, np.ndarray] = {}
    for name, positions, scaled in (
        ("binary", encoder.binary, np.sign(encoded.flags[:, : len(encoder.binary)])),
        ("numbers", encoder.embedded, encoded.numbers),
    ):
        if name in encoder.scalers:
            scaled = encoder.scalers[name].inverse_transform(scaled)
        values |= {numbers[i]: column for i, column in zip(positions, scaled.T, strict=True)}
    return values


def grown_background(old: TableEncoder, new: TableEncoder, table: Table) -> Background | None:
    """Fit a background on the old one's rows, and on at most as many rows of the chunk."""
    if old.background is None:
        return None
    before, after, rng = ColumnwiseEncoder(old), ColumnwiseEncoder(new), np.random.default_rng(0)
    drawn = old.background.draw(np.ones(N_BACKGROUND_ROWS), before.owners)
    earlier = reencoded(before.encode(drawn), old, new, table)
    parts = [getattr(earlier, part)[:, places] for part, places in after.underived.items()]
    earlier_rows = np.hstack([*parts, drawn[:, drawn.shape[1] - len(before.sources) :]])
    later_rows = after.of(table.take(rng.permutation(len(table))[:N_BACKGROUND_ROWS]))
    matrix = rng.permutation(np.vstack([earlier_rows, later_rows]))
    return Background.fit(matrix, after.owners, after.is_code, np.ones(len(matrix)), rng)
