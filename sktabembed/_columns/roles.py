"""Decide each column's role at fit, from its values and from what the user declares about it."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from sktabembed._columns import dates, notation
from sktabembed._columns.cells import FEW_VALUES, Cells, number_text, read_cells
from sktabembed._columns.levels import CategoryColumn, are_versions
from sktabembed._columns.notation import has_digit, is_number, is_plain_number, read_duration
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
    refuse_text,
    split_unit,
)
from sktabembed._columns.profiles import NumberProfile, TextProfile, sample_rows
from sktabembed._columns.table import RawColumn, Table
from sktabembed._columns.text import are_sentences, has_parts, is_readable
from sktabembed._parameters import is_sequence, refuse, suggestion
from sktabembed._warnings import warn

_ROW_NUMBER_NAME = re.compile(
    r"(?i:row[\W_]?(number|num|no|id)|unnamed: ?\d+)|__index_level_\d+__|"
)
# These names prove nothing alone: ID may be an inner diameter, and index a price index.
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index)|.*[a-z](Id|ID)")
# Serial numbers are at most this far apart on average, even after a random split.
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
    is_string: bool | None = field(default=None, kw_only=True)
    """Whether an ONNX graph would take it as strings, if it were read. ``None`` if not known."""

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
    declared = _listed(table, "categorical_features", categorical_features, ["auto", "all"])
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
            # A column without a name is an index, and an ONNX input needs a name.
            kinds.append(_infer(column, reads_text=texts is None and bool(column.name)))
    if all(kind.role == "ignored" for kind in kinds):
        raise ValueError(
            f"Every column of X is an identifier or unread text, as {kinds[0].name!r} is, so "
            "there is nothing to learn from. If a file's columns were not split, give read_csv "
            "its sep=; to use such a column anyway, list it in categorical_features."
        )
    return kinds


def learn_columns(roles: list[Column], trained: Table, min_rows: Sequence[int]) -> list[Column]:
    """Fit the columns. Column ``j`` stores only levels and words seen in ``min_rows[j]`` rows."""
    return list(map(_learn, map(replace, roles), trained.columns, min_rows))


def _infer(column: RawColumn, reads_text: bool) -> Column:
    kind, row_number = column.values.dtype.kind, IgnoredColumn(column.name, is_string=False)
    if kind in "iuf" and not _may_be_dates(column.values):
        _refuse_thousands(column)
        return row_number if _is_row_number(column) else NumberColumn(column.name)
    if kind == "m":
        return DurationColumn(column.name)
    if kind == "M":
        return DateColumn(column.name, column.zone is not None, reads_years=True)
    cells = read_cells(column)
    # Trust a categorical dtype, unless nearly every value is unique.
    if cells.written and (not column.is_categorical or is_mostly_unique(cells)):
        if read := infer_reading(cells):
            is_day = isinstance(read, DateColumn) and len(cells.written[0]) <= len("YYYYMMDD")
            return row_number if not is_day and _is_row_number(column) else read
        role = _as_labels(cells, reads_text)
        _report_unread(cells, role)
        return role
    return _as_labels(cells, reads_text=False)


def _as_labels(cells: Cells, reads_text: bool) -> Column:
    if is_mostly_unique(cells):
        is_text = reads_text and is_readable(cells.written)
        return TextColumn(cells.name) if is_text else IgnoredColumn(cells.name, is_string=True)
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
        if role.gap_words:
            role.drop_rare_words(column, min_rows)
        values = role.read(column)
        varies = not (np.isnan(values).all() or (values == values[0]).all())
        # A date that is split into parts varies within a year too.
        varies |= bool(getattr(role, "parts", None)) and not np.isnan(values).all()
        role.profile = NumberProfile.fit(values) if varies else None
    if varies:
        return role
    numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    has_labels = pd.api.types.infer_dtype(column.values) not in numeric
    return IgnoredColumn(column.name, is_string=has_labels and isinstance(role, CategoryColumn))


def _may_be_dates(values: np.ndarray) -> bool:
    """Whether the first numbers are like 20240831, or 8.2024, which read_csv makes of 08.2024."""
    known = values[np.isfinite(values) & (values != 0)][:FEW_VALUES]
    if not known.size or (values.dtype.char in "ef" and float(known.max()) > 2**24):
        return False
    return all(dates.is_date(number_text(float(str(value)))) for value in known)


def _refuse_thousands(column: RawColumn) -> None:
    """Refuse a column such as 640, 7.253, 980, whose larger numbers have no decimals."""
    values = column.values[sample_rows(len(column.values))]
    if (whole := notation.in_thousands(values)).size and np.mean(whole % 10 > 0) > 0.7:
        larger = np.unique(values[values > max(100, np.quantile(whole, 0.9) / 1000)])
        if min(whole.size, larger.size) >= 5 and np.mean(larger % 1 == 0) > 0.5:
            notation.refuse_doubtful(column.name, f"{whole[0] / 1000:.3f}")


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


def declared_texts(table: Table, features: Any) -> set[int] | None:
    """Return the positions that ``text_features`` lists, or ``None`` if it is ``"auto"``."""
    if isinstance(features, str) and features == "auto":
        return None
    return _listed(table, "text_features", features, ["auto", None])


def _listed(table: Table, parameter: str, features: Any, choices: list[Any]) -> set[int]:
    if features is None or (isinstance(features, str) and features in choices):
        return set(range(len(table.columns))) if features == "all" else set()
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
    if isinstance(item, str) and table.labels is None:
        raise ValueError(
            f"{parameter} lists {item!r}, but X is an array, which has no column names. Pass a "
            "frame (after a transformer, by its set_output(transform='pandas')), or list "
            "positions. Where a selector drops columns, make a category a column of strings."
        )
    raise ValueError(
        f"{parameter} lists {item!r}, which is neither the name nor the position of one "
        f"of the {len(names)} columns of X.{suggestion(item, names)}"
    )


def infer_reading(cells: Cells) -> NumberColumn | DateColumn | DurationColumn | None:
    """Return the column type that can parse these cells, or ``None`` if they are just labels."""
    digits = [text for text in cells.written if has_digit(text) and not dates.is_zero_date(text)]
    if dates.are_numbered_dates(digits) and (column := _as_dates(cells, numbered=True)):
        return column
    return _as_dates(cells) or _as_numbers(cells) or _as_durations(cells) or _as_measures(cells)


def is_mostly_unique(cells: Cells) -> bool:
    counts = cells.written_counts
    return counts.size >= FEW_VALUES and (counts == 1).sum() > MOSTLY * counts.sum()


def mostly(texts: list[str], test: Callable[[str], bool]) -> bool:
    """Whether most texts pass ``test``. Only a sample is checked, for speed."""
    sample = [text[:200] for text in texts[:1000]]
    return sum(map(test, sample)) > len(sample) / 2


def _as_numbers(cells: Cells) -> NumberColumn | None:
    texts = [text for text in cells.written if text not in cells.numbers]
    padded = all(map(str.isdigit, texts)) and any(re.match(r"0\d", text) for text in texts)
    if (padded or are_versions(texts)) and not is_mostly_unique(cells):
        return None  # Leading zeros mark a code, such as a postcode.
    if not mostly(texts, is_number) and not cells.numbers:
        return None
    unread = [text for text in texts if not is_number(text)]
    if not _are_few(unread, cells):
        return None
    if any(map(_is_measure, unread)) and (measures := _as_measures(cells)):
        return measures
    texts = [text for text in texts if is_number(text)] if unread else texts
    units = notation.units_of(texts)
    # Beside "50%", a bare 0.5 may mean either.
    bare = (text for text in texts if "%" not in text and notation.read_number(text, ".") != 0)
    if len(units) > 1 or (units == {"%"} and any(bare)):
        return None
    decimal, unsure = notation.decide_decimal(cells, texts)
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
            f"Column {cells.name!r} has the units {units}, so each gets a separate feature. "
            "If they can be converted to one unit, do that instead."
        )
    column.decimal, column.unsure_mark = notation.decide_decimal(cells, parts)
    column = _with_strays(column, unread, f"numbers in {units}")
    if column.mixed_bare(list(digits)):
        column.strays = ANY
    return column


def _is_measure(text: str) -> bool:
    return is_number(split_unit(text)[0])


def _as_dates(cells: Cells, numbered: bool = False) -> DateColumn | None:
    texts = [t for t in cells.written if not (dates.is_zero_date(t) or dates.is_year(t))]
    if (not numbered and mostly(texts, is_plain_number)) or not mostly(texts, dates.is_date):
        return None
    unread = [text for text in texts if not dates.is_date(text)]
    if not _are_few(typos := list(filter(has_digit, unread)), cells):
        if mostly(texts, dates.is_full_date):
            refuse_text(cells.name, "dates", typos[0])
        return None
    texts = list(filter(dates.is_date, texts)) if unread else texts
    if (found := dates.find_format(cells.name, texts)) is None:
        return None
    is_zoned = not np.isnan(dates.read_dates(texts[:1], *found)[1]).all()
    column = DateColumn(cells.name, is_zoned, *found, reads_years=True)
    return _with_strays(column, unread, "dates")


def _as_durations(cells: Cells) -> DurationColumn | None:
    if not mostly(cells.written, lambda text: read_duration(text) is not None):
        return None
    unread = [text for text in cells.written if read_duration(text) is None]
    texts = set(cells.written).difference(unread)
    # Beside 1:02:03, 4:30 may be minutes and seconds. And "3 days" is a number with a unit.
    if {1, 2} <= {t.count(":") for t in texts} or all(t.endswith(("day", "days")) for t in texts):
        return None
    is_read = _are_few(unread, cells)
    return _with_strays(DurationColumn(cells.name), unread, "durations") if is_read else None


def _are_few(unread: list[str], cells: Cells) -> bool:
    """Whether the texts that cannot be parsed are strays, rather than levels of a category."""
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


def check_constraints(monotonic_cst: Any) -> bool:
    """Check the form of ``monotonic_cst``, and return whether anything is constrained."""
    if monotonic_cst is None:
        return False
    if not isinstance(monotonic_cst, Mapping | pd.Series) and not is_sequence(monotonic_cst):
        rule = "a dict by column name, or an array with a sign for each column"
        refuse("monotonic_cst", monotonic_cst, rule, [None])
    signs = list(monotonic_cst.values() if isinstance(monotonic_cst, Mapping) else monotonic_cst)
    for sign in signs:
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            refuse("Each sign in monotonic_cst", sign, "-1, 0 or 1")
    return any(signs)


def read_signs(monotonic_cst: Any, table: Table) -> list[int]:
    """Return -1, 0 or 1 for each column."""
    signs = [0] * len(table.columns)
    if monotonic_cst is None:
        return signs
    if is_sequence(monotonic_cst):
        if len(monotonic_cst) != len(signs):
            raise ValueError(
                f"monotonic_cst has {len(monotonic_cst)} signs, but X has {len(signs)} columns. "
                "Give one for each column, or a dict by column name."
            )
        return list(map(int, monotonic_cst))
    for name, sign in monotonic_cst.items():
        signs[column_position("monotonic_cst", name, table)] = int(sign)
    return signs


def check_ordered(columns: list[Column], signs: list[int]) -> None:
    """Refuse a constraint on a column whose values have no single order."""
    for column in (columns[j] for j in np.flatnonzero(signs)):
        if column.role in ("category", "text"):
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, which is read as {column.role}. "
                "Convert it to numbers in the order that you mean, and leave it out of "
                "categorical_features."
            )
        if isinstance(column, MeasureColumn) and len(column.units) > 1:
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, which mixes the units {column.units}. "
                "Convert it to numbers in one unit."
            )
