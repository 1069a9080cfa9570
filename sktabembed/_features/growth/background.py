"""The background rows of a grown encoder."""

import numpy as np

from sktabembed._columns.levels import UNSEEN
from sktabembed._columns.table import Table
from sktabembed._features.background import N_BACKGROUND_ROWS, Background
from sktabembed._features.cells import PARTS, CellEncoder
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import Feature


def grown_background(old: TableEncoder, new: TableEncoder, table: Table) -> Background | None:
    """Fit a background on the old one's rows, and on at most as many rows of the chunk."""
    if old.background is None:
        return None
    before, after, rng = CellEncoder(old), CellEncoder(new), np.random.default_rng(0)
    drawn = old.background.draw(np.ones(N_BACKGROUND_ROWS), before.owners)
    earlier = _reencoded(before.encode(drawn), old, new)
    parts = [getattr(earlier, part)[:, own] for part, own in after.own.items()]
    earlier_cells = np.hstack([*parts, drawn[:, drawn.shape[1] - len(before.sources) :]])
    later_cells = after.of(table.take(rng.permutation(len(table))[:N_BACKGROUND_ROWS]))
    cells = rng.permutation(np.vstack([earlier_cells, later_cells]))
    is_code = [part == "codes" for part in PARTS for _ in after.own[part]]
    is_code += [new.columns[j].role == "category" for j in after.sources]
    return Background.fit(cells, after.owners, np.array(is_code, bool), np.ones(len(cells)), rng)


def _reencoded(encoded: Encoded, old: TableEncoder, new: TableEncoder) -> Encoded:
    """Turn the old encoder's rows into the new one's. A new number is at its median."""
    n_rows = len(encoded.codes)
    values = {feature: np.full(n_rows, np.nan) for feature in new.numbers} | _unscaled(encoded, old)
    result = new.blank(n_rows)
    result.codes[:] = UNSEEN
    for part, where, matrix in new.scale_features(values):
        getattr(result, part)[:, where] = matrix
    for (part, before), after in zip(old.identities.items(), new.identities.values(), strict=True):
        positions = {key: i for i, key in enumerate(after)}
        where = [positions[key] for key in before]
        getattr(result, part)[:, where] = getattr(encoded, part)[:, : len(where)]
    return result


def _unscaled(encoded: Encoded, encoder: TableEncoder) -> dict[Feature, np.ndarray]:
    """Return the numbers in their own units. A number's last input has the widest range."""
    numbers = encoder.numbers
    values: dict[Feature, np.ndarray] = {}
    for name, positions, scaled in (
        ("binary", encoder.binary, encoded.flags[:, : len(encoder.binary)]),
        ("numbers", encoder.embedded, encoded.numbers),
    ):
        if name in encoder.scalers:
            scaled = encoder.scalers[name].inverse_transform(scaled)
        values |= {numbers[i]: own for i, own in zip(positions, scaled.T, strict=True)}
    return values
