"""Read the strings of a text or category column, for the text feature steps."""

import numpy as np

from sktabembed._columns.cells import MISSING, is_missing, read_cells
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._features.steps import TypedTable


def read_strings(table: TypedTable, j: int) -> tuple[list[str], np.ndarray]:
    """Return the strings of column ``j``, and each row's index among them.

    A missing value is "", and a known level is spelt as it was at fit.
    """
    column, cells = table.columns[j], read_cells(table.raw.columns[j])
    texts = cells.texts
    if isinstance(column, CategoryColumn):
        codes = np.full(len(texts), UNSEEN)
        codes[cells.codes] = table[j]
        pairs = zip(texts, codes.tolist(), strict=True)
        texts = [text if code == UNSEEN else column.levels[code] for text, code in pairs]
    return [MISSING if is_missing(text) else text for text in texts], cells.codes
