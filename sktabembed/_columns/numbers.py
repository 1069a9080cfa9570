"""Columns that are read as numbers: numbers proper, durations and dates."""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from sktabembed._columns.cells import Cells, is_missing, read_cells
from sktabembed._columns.date_formats import read_by_format
from sktabembed._columns.notation import (
    is_plain_number,
    read_both_ways,
    read_duration,
    read_number,
    units_of,
    unix_seconds,
)
from sktabembed._columns.profiles import NumberProfile
from sktabembed._columns.table import RawColumn
from sktabembed._warnings import warn


@dataclass
class NumberColumn:
    name: str
    decimal: str | None = None
    """The decimal mark that text had at fit; ``None`` if no text showed it."""
    gap_words: list[str] = field(default_factory=list)
    """Words that appeared among the numbers at fit, and count as missing values."""
    units: list[str] = field(default_factory=list)
    """The currency or per cent sign that text had at fit, if any."""
    profile: NumberProfile | None = None

    role = "number"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return the values, with NaN if missing. Numeric arrays are returned without a copy."""
        if column.values.dtype.kind in "biuf":
            values = column.values
            if self.units == ["%"] and not np.isnan(values).all():
                self._warn_of_lost_per_cents()
        else:
            cells = read_cells(column)
            values = self._read_texts(cells)[cells.codes]
        if (rows := np.flatnonzero(np.isinf(values))).size:
            raise ValueError(
                f"Column {self.name!r} contains {values[rows[0]]} (infinite values: {rows.size}). "
                "Replace them with NaN to treat them as missing, or clip the column to a finite "
                "range."
            )
        return values

    def _read_texts(self, cells: Cells) -> np.ndarray:
        known = dict.fromkeys(self.gap_words, np.nan) | {"True": 1.0, "False": 0.0} | cells.numbers
        texts = [text for text in cells.written if text not in known]
        if len(units := units_of(texts) | set(self.units)) > 1:
            raise ValueError(
                f"Column {self.name!r} mixes the units {sorted(units)}, within this table or "
                "between fit and now. Convert it to numbers in one unit."
            )
        if units == {"%"} and not self.units:
            raise ValueError(
                f"Column {self.name!r} has per cent signs, and had none at fit, where 12% may have "
                "been 12 or 0.12. Convert it to numbers on the scale that it had then."
            )
        decimal = self.decimal
        if decimal is None:  # Other rows must not change how a plain number is read.
            plain = {text: float(text) for text in texts if is_plain_number(text)}
            decimal = self._find_decimal(texts, plain)
            known, texts = known | plain, [text for text in texts if text not in plain]
        for text in texts:
            if (number := read_number(text, decimal)) is None:
                number = self._as_missing(text, decimal)
            known[text] = number
        bare = (text for text in cells.written if "%" not in text and abs(known[text]) > 0)
        if self.units == ["%"] and any(bare):
            self._warn_of_lost_per_cents()
        return np.array([known.get(text, np.nan) for text in cells.texts])

    def _as_missing(self, text: str, decimal: str) -> float:
        """Return NaN for unparsable text if ``fit`` saw such words too, and otherwise raise."""
        if read_number(text, "." if decimal == "," else ",") is None:
            if not self.gap_words:
                _refuse(self.name, "numbers", text)
            warn_of_unread(self.name, "numbers", [text])
            return np.nan
        raise ValueError(
            f"Column {self.name!r} is read as numbers with the decimal mark {decimal!r}, but "
            f"contains {text!r}. Convert it to numbers, as with read_csv's decimal= and thousands=."
        )

    def _warn_of_lost_per_cents(self) -> None:
        warn(
            f"Column {self.name!r} had per cent signs at fit, and now has bare numbers. 12 is read "
            "as 12%; if they are fractions, multiply them by 100."
        )

    def _find_decimal(self, texts: list[str], plain: dict[str, float]) -> str:
        if len(plain) == len(texts):
            return "."
        decimal, point, comma = read_both_ways(texts)
        if None not in point and None not in comma and point != comma:
            example = next(text for text in texts if not is_plain_number(text))
            raise ValueError(
                f"Column {self.name!r} holds text such as {example!r}, where a comma may mark "
                "decimals or thousands. Convert it to numbers, as with read_csv's decimal= or "
                "thousands=."
            )
        if decimal == "," and (example := next((text for text in plain if "." in text), "")):
            warn(
                f"Column {self.name!r} has decimal commas, which it lacked at fit, beside text "
                f"such as {example!r}, which is read as {plain[example]}. Convert it to numbers, "
                "as with read_csv's decimal= and thousands=.",
                about=(self.name, "decimal"),
            )
        return decimal


@dataclass
class DurationColumn:
    name: str
    profile: NumberProfile | None = None

    role = "number"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return seconds."""
        if column.values.dtype.kind == "m":
            return column.values / np.timedelta64(1, "s")
        cells = read_cells(column)
        seconds = [np.nan if is_missing(text) else read_duration(text) for text in cells.texts]
        if None in seconds:
            _refuse(self.name, "durations", cells.texts[seconds.index(None)])
        return np.array(seconds)[cells.codes]


@dataclass
class DateColumn:
    name: str
    is_zoned: bool
    gap_words: list[str] = field(default_factory=list)
    format: str | None = None
    """The date format of the text at fit, or ``None`` for ISO 8601, which is always accepted."""
    profile: NumberProfile | None = None

    role = "date"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return Unix seconds."""
        if column.values.dtype.kind == "M":
            seconds = unix_seconds(column.values)
            zoned = set() if np.isnan(seconds).all() else {column.is_zoned}
        else:
            cells = read_cells(column)
            distinct, zoned = read_by_format(cells.texts, self.format)
            failed, known = np.flatnonzero(np.isnan(distinct)), set(self.gap_words)
            unread = [t for i in failed if not is_missing(t := cells.texts[i]) and t not in known]
            if unread and self.format is None and not known:
                _refuse(self.name, "dates", unread[0], " by pd.to_datetime(..., format=...)")
            if unread:
                warn_of_unread(self.name, f"dates by {self.format or 'ISO 8601'!r}", unread)
            seconds = distinct[cells.codes]
        if zoned - {self.is_zoned}:
            raise ValueError(
                f"Column {self.name!r} has dates with a time zone and dates without one, within "
                "this table or between fit and now. Give all or none a zone, as with "
                "Series.dt.tz_localize."
            )
        return seconds


def warn_of_unread(name: str, kind: str, texts: list[str]) -> None:
    warn(
        f"Column {name!r} was read as {kind} at fit, and now has {[t[:80] for t in texts[:3]]}, "
        "which is read as missing. Write all its values as they were written then.",
        about=(name, "unread"),
    )


def _refuse(name: str, kind: str, text: str, how: str = "") -> NoReturn:
    raise ValueError(
        f"Column {name!r} is read as {kind}, but contains {text[:80]!r}. Convert the column to "
        f"{kind}{how}, with a missing value wherever it has none."
    )
