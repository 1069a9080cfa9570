"""Decide, at fit, what each column is."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.cells import FEW_VALUES, Cells, number_text, read_cells
from sktabembed._columns.date_formats import is_date
from sktabembed._columns.inference import infer_reading, is_mostly_unique, mostly
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.profiles import NumberProfile, TextProfile
from sktabembed._columns.strays import ParsedColumn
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
