"""A graph's inputs: one for each of the user's columns, read as its role says."""

import re
import unicodedata
from typing import Any

import numpy as np
from onnx import helper

from sktabembed._columns import notation
from sktabembed._columns.cells import MISSING, MISSING_SPELLINGS, is_missing, number_text
from sktabembed._columns.dates import MONTH_DOT_YEAR
from sktabembed._columns.levels import SPACING, UNSEEN, CategoryColumn
from sktabembed._columns.notation import is_plain_number
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.periods import NumberedDate, PeriodColumn
from sktabembed._columns.roles import Column, IgnoredColumn, TextColumn
from sktabembed._columns.table import RawColumn, pick
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import find
from sktabembed._onnx.graph import DOUBLE, STRING, Graph
from sktabembed._onnx.values import Value

WIDE_OFFSET = 0xFEE0  # From an ASCII character to its full-width form.
NO_TEXT = np.array([MISSING], dtype=object)
BOOLEANS = {"False": 0.0, "True": 1.0}
MISSING_PATTERN = (
    rf"(?i){SPACING}*({'|'.join(map(re.escape, sorted(MISSING_SPELLINGS)))}){SPACING}*"
)
# Other spellings are found by regular expressions, whose cost grows with the levels' characters.
# They cover this many of a column's, shortest levels first, in expressions short enough for RE2.
MAX_MATCHED_CHARACTERS, PATTERN_CHARACTERS = 50_000, 2000
# The factor that takes a number to the 14 digits of YYYYMMDDhhmmss, from each size upwards.
FACTORS = {-np.inf: 0, 190_001: 1e8, 1e6: 0, 19e6: 1e6, 1e8: 0, 1e11: 100, 1e13: 1}
# The only later year is 9999, which takes the last twelve places.
MONTHS = np.r_[np.arange("1900", "2100", dtype="M8[M]"), np.datetime64("9999-01") + np.arange(12)]


def level_codes(graph: Graph, column: CategoryColumn) -> str:
    """Add the column's input, and return each row's index among the levels, or ``UNSEEN``."""

    def codes_of(texts: list[str]) -> np.ndarray:
        return column.codes(RawColumn(column.name, np.array(texts, dtype=object))).astype(np.int64)

    written = [level for level in column.levels if not is_missing(level)]
    numbers = None if column.is_text else _as_numbers(written)
    if numbers is None:
        strings = graph.input(column.name, STRING)
        floats = (f"{level}.0" for level in written if level.isdecimal())
        keys = sorted({*column.levels, *column.padded, *floats, MISSING})
        codes = look_up(graph, strings, dict(zip(keys, codes_of(keys).tolist(), strict=True)))
        is_new = graph.op("Equal", codes, UNSEEN)
        new = graph.op("Where", is_new, strings, NO_TEXT)
        spellings = sorted([*written, "true", "false", "yes", "no", "1", "0"], key=len)
        respelt = _match(graph, new, {text: column.loose_code(text) for text in spellings})
        missing = graph.op("RegexFullMatch", new, pattern=MISSING_PATTERN)
        respelt = graph.op("Where", missing, codes_of([MISSING]), respelt)
        return graph.op("Where", is_new, respelt, codes)
    values, numbers = graph.input(column.name), _with_float32_forms(numbers)
    *known, missing_code = codes_of([*map(number_text, numbers.tolist()), MISSING])
    positions = find(np.r_[numbers, np.nan], Value(graph, values))  # There may be no numbers.
    codes = graph.op("Gather", [*known, UNSEEN], positions.name)
    return graph.op("Where", graph.is_nan(values), missing_code, codes)


def look_up(graph: Graph, strings: str, codes: dict[str, int]) -> str:
    keys = sorted(codes)
    return graph.op(
        "LabelEncoder",
        strings,
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=[codes[key] for key in keys],
        default_int64=UNSEEN,
    )


def _match(graph: Graph, strings: str, codes: dict[str, int]) -> str:
    """Return the code of the text that each string spells, in any case, width and spacing.

    A match gives only true or false, so a text's position in its group is found bit by bit: one
    expression matches all the texts whose position has that bit set.
    """
    texts = [t for t, code in codes.items() if code != UNSEEN and len(t) < PATTERN_CHARACTERS]
    sizes = np.cumsum(list(map(len, texts)))
    groups = sizes[sizes <= MAX_MATCHED_CHARACTERS] // PATTERN_CHARACTERS
    found = graph.op("Expand", UNSEEN, graph.op("Shape", strings))
    for group in np.unique(groups):
        grouped = [texts[i] for i in np.flatnonzero(groups == group)]
        forms, position = list(map(_spellings, grouped)), graph.op("Identity", 0)
        for bit in (2**i for i in range(len(grouped).bit_length())):
            chosen = "|".join(form for i, form in enumerate(forms, 1) if i & bit)
            matches = graph.op("RegexFullMatch", strings, pattern=f"(?i){SPACING}*(?:{chosen})")
            position = graph.op("Add", position, graph.op("Where", matches, bit, 0))
        table = [UNSEEN, *(codes[text] for text in grouped)] + [UNSEEN] * len(grouped)
        found = graph.op("Max", found, graph.op("Gather", table, position))
    return found


def _spellings(text: str) -> str:
    """Return a regular expression for the text, with any spaces after each character."""
    pattern = ""
    for character in re.sub(SPACING, "", unicodedata.normalize("NFKC", text)):
        wide = chr(ord(character) + WIDE_OFFSET) if "!" <= character <= "~" else character
        forms = {character, wide, character.casefold(), unicodedata.normalize("NFD", character)}
        pattern += f"(?:{'|'.join(map(re.escape, sorted(forms)))}){SPACING}*"
    return pattern


def _as_numbers(levels: list[str]) -> np.ndarray | None:
    """Return the levels as numbers, if that is what they are and float64 holds them exactly."""
    if levels and set(levels) <= set(BOOLEANS):
        return np.array([BOOLEANS[level] for level in levels])
    exact = all(is_plain_number(level) and number_text(float(level)) == level for level in levels)
    return np.array(levels, dtype=np.float64) if exact else None


def _with_float32_forms(numbers: np.ndarray) -> np.ndarray:
    """Return the sorted numbers, plus the values that each fraction can take after float32."""
    narrow = numbers[numbers != numbers.round()].astype(np.float32)
    return np.unique(np.r_[numbers, narrow, narrow.astype(str).astype(np.float64)])


def declare_unread(graph: Graph, encoder: TableEncoder) -> None:
    """Add an input for each column that the model does not read, so that a refit has the same.

    A constant or empty column is likely to be read after a refit. An identifier is not, so a
    request may leave it out.
    """
    for j, column in enumerate(encoder.columns):
        if isinstance(column, TextColumn) and column.name:
            graph.input(column.name, STRING)
        elif isinstance(column, IgnoredColumn) and column.name and column.is_string is not None:
            graph.input(column.name, kind := STRING if column.is_string else DOUBLE)
            if encoder.constants.get(j) is None:  # An input with a default value is optional.
                graph.constants.append(helper.make_tensor(column.name, kind, [0], []))


def read_column(graph: Graph, column: Column) -> Any:
    """Declare the column's input, and return its level codes, numbers or Unix seconds."""
    if not column.name:
        raise ValueError("A column has an empty name, which ONNX forbids. Rename it, and refit.")
    if isinstance(column, CategoryColumn):
        return Value(graph, level_codes(graph, column), "i")
    fed = Value(graph, graph.input(column.name))
    if isinstance(column, NumberedDate):
        return column.joined(fed, [Value(graph, graph.input(n)) for _, n in column.parts.values()])
    if isinstance(column, DateColumn) and column.format in (MONTH_DOT_YEAR, "%Y%m", "%Y%m%d"):
        fed = _from_digits(fed, column.format)
    return column.stamped(fed) if isinstance(column, PeriodColumn) else fed


def _from_digits(fed: Any, pattern: str | None) -> Any:
    """Return Unix seconds, from those or from numbers as ``fit`` had them, such as 20240831."""

    def digits(value: Any, place: float, size: float = 100) -> Any:
        return np.floor(value / place) % size

    number = fed
    if pattern == MONTH_DOT_YEAR:
        whole = np.rint(fed * 1e4)
        number = digits(whole, 1, 1e4) * 100 + digits(whole, 1e4)
    sizes, factors = np.transpose(list(FACTORS.items()))
    full = number * pick(factors, np.searchsorted(sizes[1:], number, "right"))
    # Unix seconds in the 1970s have as many digits, but a midnight ends in 00, as no date does.
    is_date = ((digits(fed, 1) > 0) | (fed > 1e11)) & (full > 0)
    full = np.where(is_date, full, 1900_01e8)
    months = 12 * (np.minimum(digits(full, 1e10, 1e4), 2100) - 1900) + digits(full, 1e8) - 1
    seconds = months.pick(notation.unix_seconds(MONTHS))
    seconds = seconds + 86_400 * np.maximum(digits(full, 1e6) - 1, 0)
    return np.where(is_date, seconds + sum(digits(full, 100**i) * 60**i for i in range(3)), fed)
