"""Columns of numbers that are written with a unit, such as ``74 bhp``."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.cells import MIN_STORED_ROWS, Cells, read_cells
from sktabembed._columns.decimals import find_decimal, is_doubtful, refuse_doubtful
from sktabembed._columns.notation import (
    MAX_NUMBER_LENGTH,
    is_number,
    is_plain_number,
    read_number,
    units_of,
)
from sktabembed._columns.numbers import NumberColumn
from sktabembed._columns.strays import ANY
from sktabembed._columns.table import RawColumn

# With more units a column is a category or a text, whose parts give the numbers.
MAX_UNITS = 4
BARE = ""
# Other letters before a number, as in "PC 17599", make a code.
_CURRENCY = re.compile(
    r"(AED|AUD|BRL|CAD|CNY|CZK|DKK|HKD|HUF|INR|KRW|MXN|NOK|NZD|PLN|RMB|RUB|SEK|SGD|ZAR|Rs|Rp|kr)"
    r"\.? ?(?=-?\d)"
)
# The only digits in a unit are those of m2, cm3 and l/100km.
_UNIT = re.compile(r"(?<=[\d)+]) ?((?:[^\W\d_]|[°/\"'])(?:\D|(?<=[mt])[23]|(?<=/)100){0,15})$")


@dataclass
class MeasureColumn(NumberColumn):
    """Numbers with units. ``units`` lists them, commonest first, and may include ``BARE``."""

    def read(self, column: RawColumn) -> np.ndarray:
        """Return the values that are in the first unit, with NaN in the other rows."""
        return self.read_units(column)[:, 0]

    def read_units(self, column: RawColumn) -> np.ndarray:
        """Return one column for each unit: a row's value under its unit, and NaN elsewhere."""
        cells = read_cells(column)
        found = self.split(cells)
        unread = [text for text in cells.written if text not in found]
        self.check_unread(unread, cells, f"numbers in {self.units}", takes_words=True)
        if self.strays != ANY and (bare := self.mixed_bare(list(found))):
            raise ValueError(
                f"Column {self.name!r} has numbers in {self.units[0]!r} beside numbers without a "
                f"unit, such as {bare[0]}. Write the unit after all of them, or after none."
            )
        self._check_numbers(np.array(list(cells.numbers.values())))
        parsed = self._parse([part for t, (part, _) in found.items() if t not in cells.numbers])
        values = np.full((len(cells.texts), len(self.units)), np.nan)
        for row, text in enumerate(cells.texts):
            if text in found:
                part, place = found[text]
                values[row, place] = cells.numbers[text] if text in cells.numbers else parsed[part]
        self._check_finite(values.ravel())
        return values[cells.codes]

    def split(self, cells: Cells) -> dict[str, tuple[str, int]]:
        """Return the number and the unit's position of each text that is in one of the units."""
        places = {unit_key(unit): i for i, unit in enumerate(self.units)}
        if len(self.units) == 1:
            places[BARE] = 0  # The user may have stripped the unit.
        found, known = {}, set(self.gap_words)
        for text in cells.written:
            part, unit = (text, BARE) if text in cells.numbers else split_unit(text)
            place = places.get(unit_key(unit), 0 if read_number(text, ".") == 0 else None)
            if place is not None and text not in known and is_number(part):
                found[text] = part, place
        return found

    def mixed_bare(self, texts: list[str]) -> list[str]:
        """Return the numbers that lack the unit which others of ``texts`` have."""
        bare = [] if BARE in self.units else list(filter(is_plain_number, texts))
        return [text for text in bare if float(text)] if len(bare) < len(texts) else []

    def _find_decimal(self, texts: list[str]) -> str | None:
        """Fit saw only whole numbers, so a mark before three digits is read as in English."""
        if (doubtful := next(filter(is_doubtful, texts), "")) and find_decimal(texts) == ",":
            refuse_doubtful(self.name, doubtful)
        return None


def split_unit(text: str) -> tuple[str, str]:
    """Return the part of ``text`` that may be a number, and its unit."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if len(text) > MAX_NUMBER_LENGTH:
        return text, BARE
    names = []
    if before := _CURRENCY.match(text):
        text = text[before.end() :]
        names.append(before[1])
    if after := _UNIT.search(text):
        text = text[: after.start()]
        names.append(after[1])
    return text, " ".join([*units_of([text]), *names])


def unit_key(unit: str) -> str:
    """Return a key shared by a unit's spellings: Kg and kg, year and years, 1st and 2nd."""
    key = "".join(unit.casefold().split()).removesuffix(".")
    key = key.removesuffix("s") if len(key) > 2 else key
    if key in ("st", "nd", "rd"):
        return "th"
    return key.capitalize() if unit.startswith("M") and len(unit) <= 3 else key  # Mega, not milli.


def common_units(cells: Cells) -> list[str]:
    """Return the usual spelling of each unit that is not rare, commonest first."""
    spellings: dict[str, Counter[str]] = {}
    n_values: Counter[str] = Counter()
    for text, count in zip(cells.written, cells.written_counts.tolist(), strict=True):
        digits, unit = split_unit(text)
        numbers = {read_number(digits, mark) for mark in ".,"} - {None}
        if numbers and (unit or numbers != {0}):  # Zero is zero in any unit.
            spellings.setdefault(unit_key(unit), Counter())[unit] += count
            n_values[unit_key(unit)] += 1
    ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
    common = (k for k in ranked if n_values[k] > 1 and spellings[k].total() >= MIN_STORED_ROWS)
    return [spellings[key].most_common(1)[0][0] for key in common]
