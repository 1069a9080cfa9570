"""From an encoder and a chunk to an encoder with more inputs.

Growth only adds. An old input keeps its scaling, and a new level has the share 0, so the rows that
the old encoder could describe keep their values in its inputs.
"""

from dataclasses import replace

import numpy as np

from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._features.cycles import PERIODS, DateCycles
from sktabembed._features.derived.deviations import Deviation
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.growth.background import grown_background
from sktabembed._features.growth.columns import Reading, reread_column
from sktabembed._features.growth.pending import PendingLevels
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.steps import MIN_STORED_ROWS, Feature, TypedTable

# Ranks end at a number's range. It gets a further input, with a wider range, if this share of a
# chunk lies outside by this share of the range. So the inputs grow with the range's logarithm.
FAR_SHARE, FAR_MARGIN = 0.1, 0.5
# The fewest evenly spaced values that stand for the earlier rows in the wider range.
MIN_SPACED = 16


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
            _add_levels(new, j, column, pending)
        elif isinstance(column, IgnoredColumn):
            values |= reread_column(new, j, pending, reading)
    typed = TypedTable(new.columns, table)
    if widens:
        new.steps = [_with_cycles(s, typed) if isinstance(s, DateCycles) else s for s in new.steps]
    values = new.read_features(typed) | values
    _grow_categories(old, new, values)
    _grow_numbers(old, new, values, reading.scaling, widens)
    if new.input_widths != old.input_widths:
        new.background = grown_background(old, new, table)
    return new


def _add_levels(encoder: TableEncoder, j: int, old: CategoryColumn, pending: PendingLevels) -> None:
    """Give a code to each level that had none, once it has enough rows."""
    raw, steps = pending.table.columns[j], encoder.steps
    codes = own_codes = old.codes(raw)
    for step in steps:
        if isinstance(step, LevelStatistics) and step.column == j:
            codes = step.recodes[codes]
    if not (rows := pending.count(j, codes == UNSEEN)).size:
        return
    encoder.columns[j] = column = replace(old, levels=[*old.levels])
    if (unseen := rows[own_codes[rows] == UNSEEN]).size:
        column.add_levels(raw.take(unseen))
    for i, step in enumerate(steps):
        if isinstance(step, LevelStatistics) and step.column == j:
            steps[i] = step.with_codes_for(column.codes(raw)[rows], len(column.levels))
        elif isinstance(step, Deviation) and step.category == j:
            more = len(column.levels) - len(old.levels)
            steps[i] = replace(step, means=np.pad(step.means, (0, more), "edge"))


def _with_cycles(step: DateCycles, table: TypedTable) -> DateCycles:
    (found := DateCycles(step.column)).fit(table, None)
    return replace(step, cycles=[c for c in PERIODS if c in step.cycles + found.cycles])


def _grow_categories(
    old: TableEncoder, new: TableEncoder, values: dict[Feature, np.ndarray]
) -> None:
    known, new.frequencies = dict(zip(old.categories, old.frequencies, strict=True)), []
    for feature in new.categories:
        shares = known.get(feature, np.zeros(0))
        new.frequencies.append(np.pad(shares, (0, max(0, values[feature].max() + 1 - len(shares)))))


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
        [moved[i] for i in own] for own in (old.embedded, old.binary, old.with_missing)
    )
    new.medians, new.scalers = np.full(len(numbers), np.nan), {**old.scalers}
    new.medians[moved] = old.medians
    added = {i: values[numbers[i]] for i in np.flatnonzero(np.isnan(new.medians)).tolist()}
    for i, (low, high) in _outgrown(new, [values[f] for f in numbers], widens).items():
        own = values[numbers[i]]
        low, high = min(low, np.nanmin(own)), max(high, np.nanmax(own))
        count = max(MIN_SPACED, np.unique(own).size)
        added[i] = np.r_[own, 2 * np.linspace(low / 2, high / 2, count)]
        _widen_profile(new, numbers[i], low, high)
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
    for i, own in dict(zip(encoder.embedded, knots, strict=False)).items():
        low, high = own[0, 0], own[0, -1]
        distances = np.maximum(low / 2 - values[i] / 2, values[i] / 2 - high / 2)
        if np.mean(distances > FAR_MARGIN * (high / 2 - low / 2)) > FAR_SHARE:
            found[i] = low, high
    return {i: ends for i, ends in found.items() if not numbers[i].is_derived}


def _widen_profile(encoder: TableEncoder, feature: Feature, low: float, high: float) -> None:
    """Values in the new range are no longer a sign that the column has changed."""
    column = encoder.columns[j := feature.sources[0]]
    if isinstance(column, IgnoredColumn | CategoryColumn) or column.name != feature.name:
        return
    if column.profile is not None:
        profile = replace(column.profile, low=float(low), high=float(high))
        encoder.columns[j] = replace(column, profile=profile)
