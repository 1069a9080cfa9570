"""Tell whether a column of text holds numbers, measures, dates or durations."""

import re
from collections.abc import Callable

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.cells import Cells
from sktabembed._columns.date_formats import (
    MONTH_DOT_YEAR,
    are_months_as_numbers,
    find_formats,
    read_by_format,
)
from sktabembed._columns.levels import are_versions
from sktabembed._columns.measures import (
    BARE,
    MAX_UNITS,
    MeasureColumn,
    common_units,
    split_unit,
    unit_key,
)
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._warnings import warn

# Below this many distinct values, a category works well and all-unique values mean nothing.
FEW_VALUES = 20
MOSTLY = 0.9
# The fewest distinct values of a measure. Two, such as "36 months" and "60 months", are levels.
MIN_MEASURES = 3


def infer_reading(cells: Cells) -> NumberColumn | DateColumn | DurationColumn | None:
    """Return the column type that can parse these cells, or ``None`` if they are just labels."""
    for reading in (_as_months, _as_numbers, _as_dates, _as_durations, _as_measures):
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


def _as_months(cells: Cells) -> DateColumn | None:
    if not are_months_as_numbers(cells.written):
        return None
    return DateColumn(cells.name, False, format=MONTH_DOT_YEAR)


def _as_numbers(cells: Cells) -> NumberColumn | None:
    texts = [text for text in cells.written if text not in cells.numbers]
    padded = all(map(str.isdigit, texts)) and any(re.match(r"0\d", text) for text in texts)
    if (padded or are_versions(texts)) and not is_mostly_unique(cells):
        return None  # Leading zeros mark a code, such as a postcode.
    if all(map(notation.is_plain_number, texts)):
        return NumberColumn(cells.name)
    if not mostly(texts, _is_number_somehow) and not cells.numbers:
        return None
    decimal, point, comma = notation.read_both_ways(texts)
    numbers = point if decimal == "." else comma
    words = [text for text, number in zip(texts, numbers, strict=True) if number is None]
    units = notation.units_of(texts)
    # Beside "50%", a bare 0.5 may mean either.
    mixed = len(units) > 1 or (
        units == {"%"} and any(n and "%" not in t for t, n in zip(texts, numbers, strict=True))
    )
    if mixed or not _accept_as_missing(words, cells, "numbers"):
        return None
    mark = _decimal_mark(cells.name, texts, bool(units - {"%"}))
    return NumberColumn(cells.name, mark, words, sorted(units))


def _as_measures(cells: Cells) -> MeasureColumn | None:
    texts = cells.written
    if len(texts) < MIN_MEASURES or not mostly(texts, _is_measure):
        return None
    units = common_units(cells)
    if units in ([], [BARE]) or len(units) > (MAX_UNITS if len(texts) >= FEW_VALUES else 1):
        return None
    keys = {BARE, *map(unit_key, units)}
    splits = {text: split_unit(text) for text in texts if text not in cells.numbers}
    digits = {text: part for text, (part, unit) in splits.items() if unit_key(unit) in keys}
    if mostly(list(digits.values()), lambda part: bool(re.match(r"0\d", part))):
        return None
    decimal = notation.read_both_ways(list(digits.values()))[0]
    words = [t for t in splits if notation.read_number(digits.get(t, ""), decimal) is None]
    if not _accept_as_missing(words, cells, f"numbers in {units}"):
        return None
    if len(units) > 1:
        warn(
            f"Column {cells.name!r} has the units {units}, so the numbers in each are a feature "
            "of their own. If they can be converted to one unit, do that instead."
        )
    mark = _decimal_mark(cells.name, list(digits.values()), False)
    return MeasureColumn(cells.name, mark, words, units)


def _is_number_somehow(text: str) -> bool:
    return any(notation.read_number(text, mark) is not None for mark in ".,")


def _is_measure(text: str) -> bool:
    return _is_number_somehow(split_unit(text)[0])


def _decimal_mark(name: str, texts: list[str], is_money: bool) -> str | None:
    """Infer the decimal mark of ``texts``, or ``None`` if they have none. Warn if ambiguous."""
    decimal, point, comma = notation.read_both_ways(texts)
    if point == comma:
        return None
    if point.count(None) != comma.count(None):
        return decimal
    readings = list(zip(texts, point, comma, strict=True))
    doubtful = [text for text, a, b in readings if a != b]
    marks = {mark for mark in ".," for text in doubtful if mark in text}
    others = max((abs(a or 0) for _, a, b in readings if a == b), default=0)
    # A mark that appears only from 1,000 upwards separates thousands, as in $1,200.
    if len(marks) == 1 and (100 <= others < 1000 or (is_money and marks == {","})):
        return "." if marks == {","} else ","
    warn(
        f"Column {name!r} holds text such as {doubtful[0]!r}, whose decimal mark is ambiguous; it "
        "is read with a decimal point. If that is wrong, convert the column, as with read_csv's "
        "decimal= and thousands=."
    )
    return decimal


def _as_dates(cells: Cells) -> DateColumn | None:
    texts = cells.written
    if not mostly(texts, notation.looks_like_date):
        return None
    patterns = [] if all(map(notation.is_iso_date, texts)) else find_formats(texts)
    pattern = patterns[0] if patterns else None
    seconds, zoned = read_by_format(texts, pattern)
    words = [texts[i] for i in np.flatnonzero(np.isnan(seconds))]
    if not _accept_as_missing(words, cells, f"dates by {pattern!r}" if pattern else "dates"):
        return None
    example = next(text for text in texts if not pattern or not notation.is_iso_date(text))
    if len(patterns) > 1:
        warn(
            f"Column {cells.name!r} holds dates such as {example!r}, whose day, month and year "
            f"cannot be told apart: they are read by {pattern!r}, and may be {patterns[1]!r}. "
            "Convert them with pd.to_datetime(..., format=...), at fit and at predict."
        )
    elif pattern and "%y" in pattern and np.nanmax(seconds) > notation.YEAR_2050:
        warn(
            f"Column {cells.name!r} holds dates such as {example!r}, whose century is ambiguous: "
            "years up to 68 are read as 20xx. If that is wrong, write the years in full."
        )
    return DateColumn(cells.name, any(zoned), gap_words=words, format=pattern)


def _as_durations(cells: Cells) -> DurationColumn | None:
    readable = all(notation.read_duration(text) is not None for text in cells.written)
    return DurationColumn(cells.name) if readable else None


def _accept_as_missing(words: list[str], cells: Cells, kind: str) -> bool:
    """Whether the unparsed ``words`` are few enough to treat as missing. If so, warn."""
    n_texts = len(cells.written)
    if words and (n_texts < FEW_VALUES or len(words) > (1 - MOSTLY) * n_texts):
        return False
    if words:
        warn(
            f"Column {cells.name!r} is read as {kind}, and {sorted(words)[:5]} as missing. Replace "
            "such text if it means something else, or list the column in categorical_features."
        )
    return True
