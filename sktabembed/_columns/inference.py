"""Tell whether a column of text holds numbers, measures, dates or durations."""

import re
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.cells import FEW_VALUES, Cells
from sktabembed._columns.date_formats import is_date, is_full_date, is_zero_date, read_dates
from sktabembed._columns.date_guessing import are_numbered_dates, find_format
from sktabembed._columns.decimals import decide_decimal
from sktabembed._columns.levels import are_versions
from sktabembed._columns.measures import (
    BARE,
    MAX_UNITS,
    MeasureColumn,
    common_units,
    split_unit,
)
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.strays import ANY, WORDS, ParsedColumn, has_digit, refuse_text
from sktabembed._warnings import warn

# The share of rows that are unique in an identifier, and of texts that parse in a parsed column.
MOSTLY = 0.9
# The fewest distinct values of a measure. Two, such as "36 months" and "60 months", are levels.
MIN_MEASURES = 3

Parsed = TypeVar("Parsed", bound=ParsedColumn)


def infer_reading(cells: Cells) -> NumberColumn | DateColumn | DurationColumn | None:
    """Return the column type that can parse these cells, or ``None`` if they are just labels."""
    for reading in (_as_numbered_dates, _as_numbers, _as_dates, _as_durations, _as_measures):
        if column := reading(cells):
            return column
    return None


def is_mostly_unique(cells: Cells) -> bool:
    counts = cells.written_counts
    return counts.size >= FEW_VALUES and (counts == 1).sum() > MOSTLY * counts.sum()


def mostly(texts: list[str], test: Callable[[str], bool]) -> bool:
    """Whether most texts pass ``test``. Only a sample is checked, for speed."""
    sample = [text[:200] for text in texts[:1000]]
    return sum(map(test, sample)) > len(sample) / 2


def _as_numbered_dates(cells: Cells) -> DateColumn | None:
    texts = [text for text in cells.written if has_digit(text) and not is_zero_date(text)]
    return _as_dates(cells, numbered=True) if are_numbered_dates(texts) else None


def _as_numbers(cells: Cells) -> NumberColumn | None:
    texts = [text for text in cells.written if text not in cells.numbers]
    padded = all(map(str.isdigit, texts)) and any(re.match(r"0\d", text) for text in texts)
    if (padded or are_versions(texts)) and not is_mostly_unique(cells):
        return None  # Leading zeros mark a code, such as a postcode.
    if not mostly(texts, notation.is_number) and not cells.numbers:
        return None
    unread = [text for text in texts if not notation.is_number(text)]
    if not _are_few(unread, cells):
        return None
    if any(map(_is_measure, unread)) and (measures := _as_measures(cells)):
        return measures
    texts = [text for text in texts if notation.is_number(text)] if unread else texts
    units = notation.units_of(texts)
    # Beside "50%", a bare 0.5 may mean either.
    bare = (text for text in texts if "%" not in text and notation.read_number(text, ".") != 0)
    if len(units) > 1 or (units == {"%"} and any(bare)):
        return None
    decimal, unsure = decide_decimal(cells.name, texts, list(cells.numbers))
    return _with_strays(NumberColumn(cells.name, decimal, sorted(units), unsure), unread, "numbers")


def _as_measures(cells: Cells) -> MeasureColumn | None:
    texts = cells.written
    if len(texts) < MIN_MEASURES or not mostly(texts, _is_measure):
        return None
    units = common_units(cells)
    if units in ([], [BARE]) or len(units) > (MAX_UNITS if len(texts) >= FEW_VALUES else 1):
        return None
    column = MeasureColumn(cells.name, units=units)
    digits = {text: part for text, (part, _) in column.split(cells).items()}
    parts = [part for text, part in digits.items() if text not in cells.numbers]
    if mostly(parts, lambda part: bool(re.match(r"0\d", part))) and not is_mostly_unique(cells):
        return None
    if not _are_few(unread := [text for text in texts if text not in digits], cells):
        return None
    if len(units) > 1:
        warn(
            f"Column {cells.name!r} has the units {units}, so the numbers in each are a feature "
            "of their own. If they can be converted to one unit, do that instead."
        )
    column.decimal, column.unsure_mark = decide_decimal(cells.name, parts, list(cells.numbers))
    column = _with_strays(column, unread, f"numbers in {units}")
    if column.mixed_bare(list(digits)):
        column.strays = ANY
    return column


def _is_measure(text: str) -> bool:
    return notation.is_number(split_unit(text)[0])


def _as_dates(cells: Cells, numbered: bool = False) -> DateColumn | None:
    texts = [text for text in cells.written if not is_zero_date(text)]
    if not mostly(texts, is_date) or (not numbered and mostly(texts, notation.is_plain_number)):
        return None
    unread = [text for text in texts if not is_date(text)]
    if not _are_few(typos := list(filter(has_digit, unread)), cells):
        if mostly(texts, is_full_date):
            refuse_text(cells.name, "dates", typos[0], " by pd.to_datetime(..., format=...)")
        return None
    known = set(unread)
    texts = [text for text in texts if text not in known]
    if (found := find_format(cells.name, texts)) is None:
        return None
    is_zoned = not np.isnan(read_dates(texts[:1], *found)[1]).all()
    return _with_strays(DateColumn(cells.name, is_zoned, *found), unread, "dates")


def _as_durations(cells: Cells) -> DurationColumn | None:
    readable = all(notation.read_duration(text) is not None for text in cells.written)
    return DurationColumn(cells.name) if readable else None


def _are_few(unread: list[str], cells: Cells) -> bool:
    """Whether the texts that are no values are strays, rather than levels of a category."""
    if len(cells.written) < FEW_VALUES:
        return not unread and not any(map(notation.is_bound, cells.written))
    return len(unread) <= (1 - MOSTLY) * len(cells.written)


def _with_strays(column: Parsed, unread: list[str], kind: str) -> Parsed:
    if unread:
        column.gap_words, column.strays = unread, ANY if any(map(has_digit, unread)) else WORDS
        warn(
            f"Column {column.name!r} is read as {kind}, and {sorted(unread)[:5]} as missing. "
            "Replace such text if it stands for a value, or list the column in "
            "categorical_features."
        )
    return column
