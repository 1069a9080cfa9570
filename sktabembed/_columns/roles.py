"""Decide, at fit, whether each column holds numbers, dates, categories, text or identifiers."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.cells import FEW_VALUES, Cells, number_text, read_cells
from sktabembed._columns.dates import (
    are_numbered_dates,
    find_format,
    is_date,
    is_full_date,
    is_zero_date,
    read_dates,
)
from sktabembed._columns.levels import CategoryColumn, are_versions
from sktabembed._columns.notation import decide_decimal
from sktabembed._columns.numbers import (
    ANY,
    BARE,
    MAX_UNITS,
    WORDS,
    DateColumn,
    DurationColumn,
    MeasureColumn,
    NumberColumn,
    ParsedColumn,
    common_units,
    has_digit,
    refuse_text,
    split_unit,
)
from sktabembed._columns.profiles import NumberProfile, TextProfile
from sktabembed._columns.table import RawColumn, Table
from sktabembed._columns.text import are_sentences, has_parts, is_readable
from sktabembed._parameters import refuse, suggestion
from sktabembed._warnings import warn

_ROW_NUMBER_NAME = re.compile(
    r"(?i:row[\W_]?(number|num|no|id)|unnamed: ?\d+)|__index_level_\d+__|"
)
# A measure may have such a name too, as an inner diameter or a price index does.
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index)|.*[a-z](Id|ID)")
# Serial numbers fill one in this many places of their range, even after a random split.
MAX_SERIAL_STEP = 3
# Numbers that all have about the same length, and at least this many digits, are codes.
CODE_DIGITS = 6
# The share of rows that are unique in an identifier, and of texts that parse in a parsed column.
MOSTLY = 0.9
# The fewest distinct values of a measure. Two, such as "36 months" and "60 months", are levels.
MIN_MEASURES = 3

Parsed = TypeVar("Parsed", bound=ParsedColumn)


@dataclass
class IgnoredColumn:
    name: str

    role = "ignored"


@dataclass
class TextColumn(IgnoredColumn):
    """A text column. It is not a feature itself, but the text feature steps read it."""

    profile: TextProfile | None = None

    role = "text"


Column = NumberColumn | DurationColumn | DateColumn | CategoryColumn | IgnoredColumn


def infer_roles(
    table: Table,
    categorical_features: Any,
    text_features: Any = None,
    signs: Sequence[int] = (),
) -> list[Column]:
    """Infer each column's type. ``learn_columns`` then finds its levels and its profile.

    A numeric or boolean column with a monotonic constraint is always read as a number.
    """
    constrained = set(np.flatnonzero(signs).tolist())
    declared = _declared_categories(table, categorical_features)
    texts = declared_texts(table, text_features)
    separator = re.search(r"[;\t|]", table.names[0])
    if separator and len(table.columns) == 1 and not (declared or texts):
        raise ValueError(
            f"X has only the column {table.names[0][:80]!r}. If a file's columns were not split, "
            f"give read_csv sep={separator[0]!r}, and decimal=',' if it has decimal commas; if it "
            "is one column, rename it."
        )
    kinds: list[Column] = []
    for j, column in enumerate(table.columns):
        if j in declared:
            kinds.append(CategoryColumn(column.name, []))
        elif texts and j in texts:
            kinds.append(TextColumn(column.name))
        elif j in constrained and column.values.dtype.kind in "biuf" and not column.is_categorical:
            kinds.append(NumberColumn(column.name))
        else:
            # A column without a name is an index, and could be no input of an ONNX graph.
            kinds.append(_infer(column, reads_text=texts is None and bool(column.name)))
    if all(kind.role == "ignored" for kind in kinds):
        raise ValueError(
            f"Every column of X is an identifier or unread text, as {kinds[0].name!r} is, so "
            "there is nothing to learn from. If a file's columns were not split, give read_csv "
            "its sep=; to use such a column anyway, list it in categorical_features."
        )
    return kinds


def learn_columns(roles: list[Column], trained: Table, min_rows: Sequence[int]) -> list[Column]:
    """Return the fitted columns, each with the levels or words that have its ``min_rows`` rows."""
    return list(map(_learn, map(replace, roles), trained.columns, min_rows))


def _infer(column: RawColumn, reads_text: bool) -> Column:
    kind = column.values.dtype.kind
    if kind in "iuf" and not _may_be_dates(column.values):
        return IgnoredColumn(column.name) if _is_row_number(column) else NumberColumn(column.name)
    if kind == "m":
        return DurationColumn(column.name)
    if kind == "M":
        return DateColumn(column.name, column.zone is not None)
    cells = read_cells(column)
    # Trust a categorical dtype, unless nearly every value is unique.
    if cells.written and (not column.is_categorical or is_mostly_unique(cells)):
        if read := infer_reading(cells):
            is_day = isinstance(read, DateColumn) and len(cells.written[0]) <= len("YYYYMMDD")
            return IgnoredColumn(column.name) if not is_day and _is_row_number(column) else read
        role = _as_labels(cells, reads_text)
        _report_unread(cells, role)
        return role
    return _as_labels(cells, reads_text=False)


def _as_labels(cells: Cells, reads_text: bool) -> Column:
    if is_mostly_unique(cells):
        is_text = reads_text and is_readable(cells.written)
        return TextColumn(cells.name) if is_text else IgnoredColumn(cells.name)
    is_text = reads_text and len(cells.written) >= FEW_VALUES and are_sentences(cells)
    return TextColumn(cells.name) if is_text else CategoryColumn(cells.name, [])


def _learn(role: Column, column: RawColumn, min_rows: int) -> Column:
    """Find the levels and the profile. A column that turns out constant is ignored."""
    if isinstance(role, TextColumn):
        role.profile = TextProfile.fit(read_cells(column))
    if isinstance(role, IgnoredColumn):
        return role
    if isinstance(role, CategoryColumn):
        role = CategoryColumn.fit(column, min_rows)
        varies = len(read_cells(column).texts) > 1
    else:
        if isinstance(role, ParsedColumn):
            role.drop_rare_words(column, min_rows)
        values = role.read(column)
        varies = not (np.isnan(values).all() or (values == values[0]).all())
        role.profile = NumberProfile.fit(values) if varies else None
    return role if varies else IgnoredColumn(column.name)


def _may_be_dates(values: np.ndarray) -> bool:
    """Whether the first numbers are like 20240831, or 8.2024, which read_csv makes of 08.2024."""
    known = values[np.isfinite(values) & (values != 0)][:FEW_VALUES]
    if not known.size or (values.dtype.char in "ef" and float(known.max()) > 2**24):
        return False
    return all(is_date(number_text(float(str(value)))) for value in known)


def _is_row_number(column: RawColumn) -> bool:
    """Whether the column holds distinct integers that only number the rows, and is named so."""
    is_certain = bool(_ROW_NUMBER_NAME.fullmatch(name := column.name.strip()))
    if len(column.values) < FEW_VALUES or not (is_certain or _IDENTIFIER_NAME.fullmatch(name)):
        return False
    cells = read_cells(column)
    texts, counts = cells.written, cells.written_counts
    if counts.size < FEW_VALUES or counts.max() > 1 or not all(map(str.isdecimal, texts)):
        return False
    if is_certain or min(map(len, texts)) >= max(CODE_DIGITS, max(map(len, texts)) - 1):
        return True
    numbers = np.array(texts, dtype=np.float64)  # In the order of the rows.
    is_sorted = np.abs(np.sign(np.diff(numbers)).mean()) > 0.9
    return bool(is_sorted or np.ptp(numbers) < MAX_SERIAL_STEP * numbers.size)


def _report_unread(cells: Cells, role: Column) -> None:
    """Warn of labels that look like dates or numbers, and refuse lists, which no role suits."""
    texts = cells.written
    if is_mostly_unique(cells) and mostly(texts, notation.looks_like_list) and not has_parts(texts):
        raise ValueError(
            f"Column {cells.name!r} holds lists of numbers, such as {texts[0][:80]!r}. Give each "
            "number a column, as with Series.str.split(expand=True), or drop it."
        )
    if mostly(texts, notation.looks_like_date):
        kind, cure = "dates or times", "pd.to_datetime(..., format=...)"
        example = next(filter(notation.looks_like_date, texts))
    elif len(texts) >= FEW_VALUES and mostly(texts, notation.looks_like_number):
        # All digits, or different letters in each text, suggest a code rather than a number.
        n_suffixes = len({re.sub(r"\d", "", text) for text in texts[:100]})
        if all(text.isdigit() for text in texts) or n_suffixes > len(texts[:100]) / 2:
            return
        kind, cure = "numbers", "pd.to_numeric, once units and separators are removed"
        example = next(filter(notation.looks_like_number, texts))
    else:
        return
    outcome = {"category": "treated as a category", "text": "treated as text", "ignored": "ignored"}
    warn(
        f"Column {cells.name!r} looks like {kind} ({example!r}) but cannot be read safely, so it "
        f"is {outcome[role.role]}. Convert it with {cure}, or list it in categorical_features."
    )


def _declared_categories(table: Table, features: Any) -> set[int]:
    if features is None or (isinstance(features, str) and features == "auto"):
        return set()
    if isinstance(features, str) and features == "all":
        return set(range(len(table.columns)))
    return _listed(table, "categorical_features", features, ["auto", "all"])


def declared_texts(table: Table, features: Any) -> set[int] | None:
    """Return the positions that ``text_features`` lists, or ``None`` if it is ``"auto"``."""
    if isinstance(features, str) and features == "auto":
        return None
    return set() if features is None else _listed(table, "text_features", features, ["auto", None])


def _listed(table: Table, parameter: str, features: Any, choices: list[Any]) -> set[int]:
    if isinstance(features, str) or not np.iterable(features):
        refuse(parameter, features, "a list of column names, of positions or of booleans", choices)
    items, names = list(features), table.names
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise ValueError(
                f"{parameter} has {len(items)} booleans, but X has {len(names)} columns. "
                "Give one for each column."
            )
        return set(np.flatnonzero(items).tolist())
    named = [item for item in items if isinstance(item, str) and item not in names]
    if named and table.labels is None:
        raise ValueError(
            f"{parameter} lists {named[0]!r}, but X is an array, which has no column "
            "names. Pass a frame (after a transformer, by its set_output(transform='pandas')), or "
            "list positions. Where a selector drops columns, make that one a column of strings."
        )
    return {column_position(parameter, item, table) for item in items}


def column_position(parameter: str, item: Any, table: Table) -> int:
    names = table.names
    if isinstance(item, Integral) and str(item) in names and names.index(str(item)) != item:
        raise ValueError(
            f"{parameter} lists {item}, which is one column's label and may be another's "
            f"position. Write the label as {str(item)!r}, or give a list of booleans."
        )
    if isinstance(item, Integral) and -len(names) <= int(item) < len(names):
        return int(item) % len(names)
    if isinstance(item, str) and item in names:
        return names.index(item)
    if isinstance(item, Hashable) and table.labels and item in table.labels:  # Such as a tuple.
        return table.labels.index(item)
    raise ValueError(
        f"{parameter} lists {item!r}, which is neither the name nor the position of one "
        f"of the {len(names)} columns of X.{suggestion(item, names)}"
    )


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
