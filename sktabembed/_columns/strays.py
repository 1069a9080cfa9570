"""Text that is no value in a column of numbers or dates, such as ``on request``."""

import re
from dataclasses import dataclass, field
from typing import NoReturn

from sktabembed._columns.cells import FEW_VALUES, Cells, read_cells
from sktabembed._columns.table import RawColumn
from sktabembed._warnings import warn

# The kinds of stray text: words alone, or also text with digits, such as ranges and typos.
WORDS, ANY = "words", "any"


@dataclass
class ParsedColumn:
    """A column whose text is parsed. Stray text is missing if ``fit`` saw some of its kind."""

    name: str
    gap_words: list[str] = field(default_factory=list, kw_only=True)
    """The stray texts that were common at fit, commonest first."""
    strays: str | None = field(default=None, kw_only=True)
    """``WORDS`` or ``ANY``, if ``fit`` saw stray text."""

    def drop_rare_words(self, column: RawColumn, min_rows: int) -> None:
        if self.gap_words:
            cells = read_cells(column)
            counts = dict(zip(cells.texts, cells.counts.tolist(), strict=True))
            common = [word for word in self.gap_words if counts.get(word, 0) >= min_rows]
            self.gap_words = sorted(common, key=lambda word: (-counts[word], word))

    def check_unread(
        self, texts: list[str], cells: Cells, kind: str, how: str = "", takes_words: bool = False
    ) -> None:
        """Raise unless ``texts``, which could not be parsed, may count as missing values.

        With ``takes_words``, words may even if ``fit`` saw none.
        """
        if not (new := sorted(set(texts).difference(self.gap_words))):
            return
        is_changed = len(new) >= max(FEW_VALUES, len(cells.written) / 2)
        takes_words = takes_words or bool(self.strays or self.gap_words)
        for text in new:
            if is_changed or not (self.strays == ANY if has_digit(text) else takes_words):
                refuse_text(self.name, kind, text, how)
        if not self.strays:  # Otherwise fit has said so.
            warn(
                f"Column {self.name!r} is read as {kind}, and {[text[:80] for text in new[:3]]} as "
                "missing. Replace such text if it stands for a value.",
                about=(self.name, "unread"),
            )


def has_digit(text: str) -> bool:
    return bool(re.search(r"\d", text))


def refuse_text(name: str, kind: str, text: str, how: str = "") -> NoReturn:
    raise ValueError(
        f"Column {name!r} is read as {kind}, but contains {text[:80]!r}. Convert the column to "
        f"{kind.partition(' by ')[0]}{how}, with a missing value wherever it has none."
    )
