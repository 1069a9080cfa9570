"""How a grown encoder describes rows of which only the old encoding is known."""

import numpy as np

from sktabembed._columns.levels import UNSEEN
from sktabembed._columns.table import Table
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.growth.columns import with_constant
from sktabembed._features.steps import Feature, TypedTable

# Scaled values that differ by less count as the same.
TOLERANCE = 0.05


def count_novel_rows(old: TableEncoder, new: TableEncoder, table: Table) -> int:
    """Count the rows about which ``new`` says something that ``old`` could not."""
    if new.input_widths == old.input_widths:
        return 0
    pairs = zip(reencoded(old.transform(table), old, new, table), new.transform(table), strict=True)
    return int(np.hstack([np.abs(a - b) > TOLERANCE for a, b in pairs]).any(axis=1).sum())


def reencoded(encoded: Encoded, old: TableEncoder, new: TableEncoder, table: Table) -> Encoded:
    """Turn rows that ``old`` encoded into those of ``new``. The ``table`` only shows the dtypes."""
    n_rows, numbers = len(encoded.codes), new.numbers
    values = {f: np.full(n_rows, np.nan) for f in numbers}
    values |= {f: np.full(n_rows, UNSEEN) for f in new.categories}
    values |= {f: value.repeat(n_rows) for f, value in _at_constants(old, new, table).items()}
    values |= _unscaled(encoded, old)
    result = new.blank(n_rows)
    for part, where, matrix in new.scale_features(values):
        getattr(result, part)[:, where] = matrix
    for place, i in enumerate(new.with_missing, len(new.binary)):
        result.flags[:, place] = np.isnan(values[numbers[i]])
    for place, feature in enumerate(new.categories):
        result.codes[:, place] = values[feature]
    for (part, before), after in zip(old.identities.items(), new.identities.values(), strict=True):
        positions = {key: i for i, key in enumerate(after)}
        where = [positions[key] for key in before]
        getattr(result, part)[:, where] = getattr(encoded, part)[:, : len(where)]
    return result


def _at_constants(old: TableEncoder, new: TableEncoder, table: Table) -> dict[Feature, np.ndarray]:
    """Return the one value that each feature of a once constant column had."""
    columns = table.take(slice(1)).columns
    constants = {j: constant for j, constant in old.constants.items() if constant is not None}
    for j, constant in constants.items():
        columns[j] = with_constant(columns[j], constant).take(slice(-1, None))
    values = new.read_features(TypedTable(new.columns, Table(columns, table.labels)))
    return {feature: value for feature, value in values.items() if feature.sources[0] in constants}


def _unscaled(encoded: Encoded, encoder: TableEncoder) -> dict[Feature, np.ndarray]:
    """Return the numbers in their own units. A number's last input has the widest range."""
    numbers = encoder.numbers
    values: dict[Feature, np.ndarray] = {}
    for name, positions, scaled in (
        ("binary", encoder.binary, np.sign(encoded.flags[:, : len(encoder.binary)])),
        ("numbers", encoder.embedded, encoded.numbers),
    ):
        if name in encoder.scalers:
            scaled = encoder.scalers[name].inverse_transform(scaled)
        values |= {numbers[i]: own for i, own in zip(positions, scaled.T, strict=True)}
    return values
