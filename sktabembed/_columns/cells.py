"""Reduce a column of any dtype to its distinct values, each as text in a standard spelling."""

import datetime
import math
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool, is_hashable

from sktabembed._columns.table import RawColumn

MISSING = ""
MISSING_SPELLINGS = frozenset(
    {MISSING, "-", "--", ".", "?", "#n/a", "#na", "<na>", "\\n", "missing", "n/a", "n.a.", "na"}
    | {"nan", "-nan", "nat", "nil", "none", "null", "(null)", "\u2013", "\u2014"}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)
MAX_MISSING_LENGTH = max(map(len, MISSING_SPELLINGS))
# A duration's text is its seconds with this suffix, so that it is not taken for a plain number.
SECONDS = " seconds"
# A value found in fewer rows may identify a person, so a fitted model does not store it.
MIN_STORED_ROWS = 3
# Below this many distinct values, a category works well and all-unique values mean nothing.
FEW_VALUES = 20


@dataclass(frozen=True)
class Cells:
    """A column as its distinct texts, ``MISSING`` included. Row ``i`` holds ``texts[codes[i]]``."""

    name: str
    texts: list[str]
    codes: np.ndarray
    numbers: dict[str, float]
    """The value of each text whose cell was already a number, and so needs no parsing."""

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def written_counts(self) -> np.ndarray:
        """The number of rows for each text in ``written``."""
        return self.counts[[not is_missing(text) for text in self.texts]]

    @cached_property
    def written(self) -> list[str]:
        """The texts that do not spell a missing value."""
        return [text for text in self.texts if not is_missing(text)]

    @property
    def is_written(self) -> np.ndarray:
        """A mask of the rows whose value is not missing."""
        return ~np.array(list(map(is_missing, self.texts)))[self.codes]


def is_missing(text: str) -> bool:
    return len(text) <= MAX_MISSING_LENGTH and text.casefold() in MISSING_SPELLINGS


def read_cells(column: RawColumn) -> Cells:
    """Return the column as texts, in which ``3``, ``3.0`` and ``" 3"`` are equal."""
    if column.values.dtype != object and not column.is_categorical:
        return _parse_cells(column)  # Not cached: the texts would outweigh the numbers.
    if "cells" not in column.cache:
        column.cache["cells"] = _parse_cells(column)
    return column.cache["cells"]


def _parse_cells(column: RawColumn) -> Cells:
    if len(column.values) == 1 and type(text := column.values[0]) is str:  # One row, as in serving.
        return Cells(column.name, [tidy(text)], np.zeros(1, dtype=np.int64), {})
    try:
        codes, distinct = pd.factorize(column.values)
    except TypeError:
        _refuse(column.name, next(v for v in column.values if not is_hashable(v)))
    if infer_dtype(distinct) == "string":  # Far quicker than a check of each value.
        return _merged(column.name, list(map(tidy, distinct)), codes, {})
    if column.values.dtype == object and any(
        (_is_number(value) or is_bool(value)) and value in (0, 1) for value in distinct
    ):
        # Give equal values of different types separate codes, since True == 1 in Python.
        types, kinds = pd.factorize(np.fromiter(map(type, column.values), object, len(codes)))
        known = codes >= 0
        codes[known] = pd.factorize(codes[known] * len(kinds) + types[known])[0]
        distinct = column.values[known][np.unique(codes[known], return_index=True)[1]]
    texts = [_as_text(value, column.name) for value in distinct]
    pairs = zip(texts, distinct, strict=True)
    try:
        numbers = {text: float(value) for text, value in pairs if _is_number(value)}
    except OverflowError:
        raise ValueError(
            f"Column {column.name!r} has a number beyond 1e308. Correct it, or pass it as text."
        ) from None
    return _merged(column.name, texts, codes, numbers)


def _merged(name: str, texts: list[str], codes: np.ndarray, numbers: dict[str, float]) -> Cells:
    """Merge equal texts under one code. In ``codes``, -1 is a missing value."""
    texts = texts + [MISSING] * bool((codes < 0).any())
    numbering: dict[str, int] = {}
    merged = np.array([numbering.setdefault(text, len(numbering)) for text in texts])
    return Cells(name, list(numbering), merged[codes], numbers)


def tidy(text: str) -> str:
    """Strip outer spaces, and normalise Unicode accents to their composed form (NFC)."""
    return unicodedata.normalize("NFC", text.strip())


def number_text(number: float) -> str:
    if math.isnan(number):
        return MISSING
    return str(int(number)) if number.is_integer() else repr(number)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)


def _as_text(value: Any, name: str) -> str:
    if isinstance(value, str):
        return tidy(value)
    if is_bool(value):
        return str(bool(value))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return number_text(pd.Timedelta(value) / pd.Timedelta(seconds=1)) + SECONDS
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, np.float32):  # Shortest digits, to match the original float64.
        return number_text(float(str(value)))
    if isinstance(value, Real | Decimal):
        return number_text(float(value))
    if isinstance(value, datetime.date | np.datetime64):
        return str(pd.Timestamp(value).isoformat())
    if isinstance(value, datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return tidy(value.decode(errors="backslashreplace"))
    if isinstance(value, complex | np.complexfloating):
        raise ValueError(
            f"Complex data not supported: column {name!r} holds {value}. Split it into its real "
            "and imaginary parts."
        )
    if isinstance(value, tuple | frozenset):
        _refuse(name, value)
    return str(value)


def _refuse(name: str, value: Any) -> NoReturn:
    raise TypeError(
        f"Column {name!r} holds a {type(value).__name__}, but each cell of the table argument "
        "must be a string, a number, a boolean or a date. Expand the column into several, join "
        "its words into one string, or drop it."
    )
