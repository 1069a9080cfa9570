"""Columns that are read as categories."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from sktabembed._columns.cells import GAP, is_gap, read_cells, tidy
from sktabembed._columns.notation import is_plain_number
from sktabembed._columns.table import RawColumn
from sktabembed._warnings import warn

UNSEEN = -1
MANY_ROWS = 20
MAX_LEVELS = 1_000_000
# Below this, fractions that are equal in float32 are one level; above, it would lose decimals.
MAX_FRACTION = 10_000


@dataclass
class CategoryColumn:
    name: str
    levels: list[str]
    """In sorted order (numbers by value, then words, then gaps), then any that were added."""
    padded: list[str] = field(default_factory=list)
    """Levels as they were written at fit if that was not tidy, for a graph to match exactly."""
    is_text: bool = False
    """Whether they came as strings, even if those spell numbers."""

    role = "category"

    @classmethod
    def fit(cls, column: RawColumn) -> "CategoryColumn":
        name, texts = column.name, read_cells(column).texts
        if len(texts) > MAX_LEVELS:
            raise ValueError(
                f"Column {name!r} has {len(texts):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Merge its rare levels, or drop it."
            )
        strings = [value for value in pd.unique(column.values) if isinstance(value, str)]
        padded = [string for string in strings if string != tidy(string)]
        return cls(name, sorted(texts, key=_sort_key), padded, bool(strings))

    def add_levels(self, column: RawColumn) -> None:
        """Append those of more rows, as far as the limit allows."""
        more = CategoryColumn.fit(column)
        new = [level for level in more.levels if level not in self._exact]
        for level in new[: MAX_LEVELS - len(self.levels)]:
            self._exact[level] = len(self.levels)
            self.levels.append(level)
        self.padded = list(dict.fromkeys(self.padded + more.padded))[:MAX_LEVELS]
        self.__dict__.pop("_loose", None)

    def codes(self, column: RawColumn) -> np.ndarray:
        """Return each row's index among the levels, or ``UNSEEN``."""
        cells = read_cells(column)
        found = [
            self._exact[text] if text in self._exact else self._loose.get(loose_key(text), UNSEEN)
            for text in cells.texts
        ]
        if len(cells.codes) >= MANY_ROWS and max(found) == UNSEEN and len(cells.written) > 1:
            self._warn_of_recoding(cells.written)
        return np.array(found, dtype=np.int32)[cells.codes]

    def _warn_of_recoding(self, texts: list[str]) -> None:
        """Among few levels, none being known suggests another coding rather than new levels."""
        if len(self.levels) <= MANY_ROWS:
            warn(
                f"No level of column {self.name!r} was seen at fit: it has {texts[:3]}, and had "
                f"{self.levels[:3]}. If they are the same things, write them as they were then."
            )

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        """Keys that stand for exactly one level; any spelling of a gap stands for a true gap."""
        codes: dict[str, int] = {}
        for code, key in enumerate(map(loose_key, self.levels)):
            codes[key] = UNSEEN if key in codes else code
        if GAP in self._exact:
            codes[GAP] = self._exact[GAP]
        return codes


def loose_key(text: str) -> str:
    """Drop what saving and reading a file can change: case, spaces and the form of a number."""
    if is_gap(text):
        return GAP
    key = "".join(text.casefold().split())
    if is_plain_number(key) and not re.search(r"e(?!-\d{1,3}$)", key):  # "12e3" may be a code.
        number = float(key)
        is_fraction = abs(number) < MAX_FRACTION and not number.is_integer()
        return str(np.float32(number) if is_fraction else Decimal(key).normalize())
    return {"true": "1", "false": "0", "yes": "1", "no": "0"}.get(key, key)


def _sort_key(text: str) -> tuple[bool, float, str, str]:
    return is_gap(text), float(text) if is_plain_number(text) else np.inf, text.casefold(), text
