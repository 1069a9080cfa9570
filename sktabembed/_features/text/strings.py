"""The strings of a text column or of a category, as the steps that look inside them read them."""

import numpy as np

from sktabembed._columns.cells import GAP, is_gap, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._features.steps import TypedTable


def read_strings(table: TypedTable, j: int) -> tuple[list[str], np.ndarray]:
    """Return the strings of column ``j``, and each row's index among them.

    A gap is empty, and a known level is spelt as it was at fit.
    """
    column, cells = table.columns[j], read_cells(table.raw.columns[j])
    texts = cells.texts
    if isinstance(column, CategoryColumn):
        codes = np.full(len(texts), UNSEEN)
        codes[cells.codes] = table[j]
        pairs = zip(texts, codes.tolist(), strict=True)
        texts = [text if code == UNSEEN else column.levels[code] for text, code in pairs]
    return [GAP if is_gap(text) else text for text in texts], cells.codes
