"""Decide, at fit, what each column is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from sktabembed._columns import notation
from sktabembed._columns.cells import Cells, read_cells
from sktabembed._columns.inference import FEW_VALUES, infer_reading, is_mostly_unique, mostly
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.profiles import NumberProfile, TextProfile
from sktabembed._columns.table import RawColumn, Table
from sktabembed._columns.text import are_sentences, is_readable
from sktabembed._parameters import refuse, suggestion
from sktabembed._warnings import warn

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index|row[\W_]?(number|num|no)|unnamed: ?\d+)"
    r"|.*[a-z](Id|ID)|__index_level_\d+__|"
)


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
    # The lines of a file whose columns were not split would pass for text.
    separator = re.search(r"[;\t|]", table.names[0]) if len(table.columns) == 1 else None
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
            reads_text = texts is None and not separator and bool(column.name)
            kinds.append(_infer(column, reads_text))
    if all(kind.role == "ignored" for kind in kinds):
        raise ValueError(
            f"Every column of X is an identifier or unread text, as {kinds[0].name!r} is, so "
            "there is nothing to learn from. If a file's columns were not split, give read_csv "
            "its sep=; to use such a column anyway, list it in categorical_features."
        )
    if separator:
        warn(
            f"X has only the column {kinds[0].name[:80]!r}. If a file's columns were not split, "
            f"give read_csv sep={separator[0]!r}, and decimal=',' if it has decimal commas."
        )
    return kinds


def learn_columns(roles: list[Column], trained: Table, min_rows: Sequence[int]) -> list[Column]:
    """Return the fitted columns, each with the levels that have its ``min_rows`` rows."""
    return list(map(_learn, map(replace, roles), trained.columns, min_rows))


def _infer(column: RawColumn, reads_text: bool) -> Column:
    kind = column.values.dtype.kind
    if kind in "iuf" and not _may_be_months(column.values):
        return IgnoredColumn(column.name) if _is_row_number(column) else NumberColumn(column.name)
    if kind == "m":
        return DurationColumn(column.name)
    if kind == "M":
        return DateColumn(column.name, column.is_zoned)
    cells = read_cells(column)
    # Trust a categorical dtype, unless nearly every value is unique.
    if cells.written and (not column.is_categorical or is_mostly_unique(cells)):
        if read := infer_reading(cells):
            return IgnoredColumn(column.name) if _is_row_number(column) else read
        role = _as_labels(cells, reads_text)
        _warn_if_unread(cells, role)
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
        values = role.read(column)
        varies = not (np.isnan(values).all() or (values == values[0]).all())
        role.profile = NumberProfile.fit(values) if varies else None
    return role if varies else IgnoredColumn(column.name)


def _may_be_months(values: np.ndarray) -> bool:
    """Whether the floats may be months, since ``read_csv`` turns 08.2024 into 8.2024."""
    known = values[np.isfinite(values)][:1000] if values.dtype.kind == "f" else values[:0]
    return bool(known.size and (np.abs(known % 1 - 0.2) < 0.01).all())


def _is_row_number(column: RawColumn) -> bool:
    """Whether the column holds distinct integers under a name such as ``id``."""
    if len(column.values) < FEW_VALUES or not _IDENTIFIER_NAME.fullmatch(column.name.strip()):
        return False
    cells = read_cells(column)
    counts = cells.written_counts
    return counts.size >= FEW_VALUES and counts.max() == 1 and all(map(str.isdigit, cells.written))


def _warn_if_unread(cells: Cells, role: Column) -> None:
    texts = cells.written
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
    elif is_mostly_unique(cells) and mostly(texts, notation.looks_like_list):
        kind, cure = "lists of numbers", "Series.str.split(expand=True)"
        example = next(filter(notation.looks_like_list, texts))[:80]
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
    return {column_position(parameter, item, names) for item in items}


def column_position(parameter: str, item: Any, names: list[str]) -> int:
    if isinstance(item, Integral) and str(item) in names and names.index(str(item)) != item:
        raise ValueError(
            f"{parameter} lists {item}, which is one column's label and may be another's "
            f"position. Write the label as {str(item)!r}, or give a list of booleans."
        )
    if isinstance(item, Integral) and -len(names) <= int(item) < len(names):
        return int(item) % len(names)
    if isinstance(item, str) and item in names:
        return names.index(item)
    raise ValueError(
        f"{parameter} lists {item!r}, which is neither the name nor the position of one "
        f"of the {len(names)} columns of X.{suggestion(item, names)}"
    )
