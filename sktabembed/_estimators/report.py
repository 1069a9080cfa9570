"""``column_report``: what a fitted model did with each column."""

import numpy as np
import pandas as pd

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.roles import Column, TextColumn
from sktabembed._features.encoder import TableEncoder
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ClassTransform

# The solo scores that mark a leak. For two classes, 0.9 is about 97% of each class right.
CLASS_LEAK, VALUE_LEAK = 0.9, 0.95


def column_report(model: Model, importances: np.ndarray | None) -> pd.DataFrame:
    encoder, columns = model.encoder, model.encoder.columns
    unknown = np.full(len(columns), np.nan)
    solo = unknown if model.solo_scores is None else model.solo_scores
    limit = CLASS_LEAK if isinstance(model.target_transform, ClassTransform) else VALUE_LEAK
    return pd.DataFrame(
        {
            "role": [column.role for column in columns],
            "read_as": [_reading(column, encoder, j) for j, column in enumerate(columns)],
            "features": _features(encoder),
            "importance": unknown if importances is None else importances,
            "solo_score": solo,
            "possible_leak": solo >= limit,
            "is_time": [j == model.time_column for j in range(len(columns))],
        },
        index=pd.Index([column.name for column in columns], name="column"),
    )


def _features(encoder: TableEncoder) -> list[list[str]]:
    """Name each column's features. One that is made of two columns is listed under both."""
    numbers = encoder.numbers
    features = [(feature, feature.name) for feature in [*encoder.categories, *numbers]]
    features += [(numbers[i], f"{numbers[i].name} (is missing)") for i in encoder.with_missing]
    names: list[list[str]] = [[] for _ in encoder.columns]
    for feature, name in sorted(features, key=lambda pair: pair[0].is_derived):
        for source in set(feature.sources):
            names[source].append(name)
    return names


def _reading(column: Column, encoder: TableEncoder, j: int) -> str:
    if isinstance(column, CategoryColumn):
        count = len(column.levels)
        return f"{count:,} {'ordered ' * bool(column.order)}level{'s' * (count != 1)}"
    if isinstance(column, DateColumn):
        written = f" written as {column.format}" if column.format else ""
        return f"dates{written}{', with a time zone' * column.is_zoned}"
    if isinstance(column, DurationColumn):
        return "durations, in seconds"
    if isinstance(column, NumberColumn):
        units = " or ".join(unit or "no unit" for unit in column.units)
        mark = ", with a decimal comma" * (column.decimal == ",")
        return f"numbers{' in ' * bool(units)}{units}{mark}"
    if isinstance(column, TextColumn):
        return "text"
    if j not in encoder.constants:
        return "not read"
    if (value := encoder.constants[j]) is None:
        return "an identifier or unread text"
    return "a constant" if len(value) else "empty"
