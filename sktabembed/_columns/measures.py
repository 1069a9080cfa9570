"""Columns of numbers that are written with a unit, such as ``74 bhp``."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sktabembed._columns.cells import Cells, read_cells
from sktabembed._columns.notation import MAX_NUMBER_LENGTH, read_number, units_of
from sktabembed._columns.numbers import NumberColumn, warn_of_unread
from sktabembed._columns.table import RawColumn
from sktabembed._warnings import warn

MAX_UNITS = 4
BARE = ""
# Other letters before a number, as in "PC 17599", make a code.
_CURRENCY = re.compile(
    r"(AED|AUD|BRL|CAD|CNY|CZK|DKK|HKD|HUF|INR|KRW|MXN|NOK|NZD|PLN|RMB|RUB|SEK|SGD|ZAR|Rs|Rp|kr)"
    r"\.? ?(?=-?\d)"
)
# The only digits in a unit are those of m2, cm3 and l/100km.
_UNIT = re.compile(r"(?<=[\d)]) ?((?:[^\W\d_]|[°/\"'])(?:\D|(?<=[mt])[23]|(?<=/)100){0,15})$")


@dataclass
class MeasureColumn(NumberColumn):
    """Numbers with units. ``units`` lists them, commonest first, and may include ``BARE``."""

    def read(self, column: RawColumn) -> np.ndarray:
        """Return the values that are in the first unit, with NaN in the other rows."""
        return self.read_units(column)[:, 0]

    def read_units(self, column: RawColumn) -> np.ndarray:
        """Return one column for each unit: a row's value under its unit, and NaN elsewhere."""
        cells = read_cells(column)
        positions = {unit_key(unit): i for i, unit in enumerate(self.units)}
        read, unread, bare = {}, [], []
        for text in cells.written:
            digits, unit = split_unit(text)
            number = cells.numbers.get(text, read_number(digits, self.decimal or "."))
            position = positions.get(unit_key(unit), None if unit else 0)
            if number is None or position is None or np.isinf(number):
                unread += [text] * (text not in self.gap_words)
                continue
            read[text] = position, number
            bare += [text] * bool(number and not unit and BARE not in positions)
        if unread:
            warn_of_unread(self.name, f"numbers in {self.units}", unread)
        # If the column has one unit and no value carries it, assume the user stripped it.
        if bare and (len(self.units) > 1 or len(bare) < sum(n != 0 for _, n in read.values())):
            warn(
                f"Column {self.name!r} has numbers without a unit, such as {bare[0]}, which are "
                f"read as {self.units[0]!r}. If they are in another, write it after them.",
                about=(self.name, "bare"),
            )
        values = np.full((len(cells.texts), len(self.units)), np.nan)
        for row, text in enumerate(cells.texts):
            if text in read:
                values[row, read[text][0]] = read[text][1]
        return values[cells.codes]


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
    """Return the usual spelling of each unit that has two values or more, commonest first."""
    spellings: dict[str, Counter[str]] = {}
    n_values: Counter[str] = Counter()
    for text, count in zip(cells.written, cells.written_counts.tolist(), strict=True):
        digits, unit = split_unit(text)
        numbers = {read_number(digits, mark) for mark in ".,"} - {None}
        if numbers and (unit or numbers != {0}):  # Zero is zero in any unit.
            spellings.setdefault(unit_key(unit), Counter())[unit] += count
            n_values[unit_key(unit)] += 1
    ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
    return [spellings[key].most_common(1)[0][0] for key in ranked if n_values[key] > 1]
