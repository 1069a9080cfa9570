"""The background rows of a grown encoder."""

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._features.background import N_BACKGROUND_ROWS, Background
from sktabembed._features.cells import PARTS, CellEncoder
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.growth.earlier import reencoded


def grown_background(old: TableEncoder, new: TableEncoder, table: Table) -> Background | None:
    """Fit a background on the old one's rows, and on at most as many rows of the chunk."""
    if old.background is None:
        return None
    before, after, rng = CellEncoder(old), CellEncoder(new), np.random.default_rng(0)
    drawn = old.background.draw(np.ones(N_BACKGROUND_ROWS), before.owners)
    earlier = reencoded(before.encode(drawn), old, new, table)
    parts = [getattr(earlier, part)[:, own] for part, own in after.own.items()]
    earlier_cells = np.hstack([*parts, drawn[:, drawn.shape[1] - len(before.sources) :]])
    later_cells = after.of(table.take(rng.permutation(len(table))[:N_BACKGROUND_ROWS]))
    cells = rng.permutation(np.vstack([earlier_cells, later_cells]))
    is_code = [part == "codes" for part in PARTS for _ in after.own[part]]
    is_code += [new.columns[j].role == "category" for j in after.sources]
    return Background.fit(cells, after.owners, np.array(is_code, bool), np.ones(len(cells)), rng)
