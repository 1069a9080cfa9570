"""Columns that are read as numbers: plain ones, those with a unit, durations and dates."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from sktabembed._columns import dates, notation
from sktabembed._columns.cells import FEW_VALUES, MIN_STORED_ROWS, Cells, is_missing, read_cells
from sktabembed._columns.notation import is_number, is_plain_number, read_number, refuse_doubtful
from sktabembed._columns.profiles import DAY, NumberProfile
from sktabembed._columns.table import RawColumn
from sktabembed._warnings import warn

# The kinds of stray text: words alone, or also text with digits, such as ranges and typos.
WORDS, ANY = "words", "any"
# Where the values at fit decide how later ones are read, these may be so many times as large.
HEADROOM = 3
# Dates may lie this far from the training dates, in seconds.
MAX_DATE_DISTANCE = 25 * 365 * DAY
# With more units a column is a category or a text, whose parts give the numbers.
MAX_UNITS = 4
BARE = ""
# Other letters before a number, as in "PC 17599", make a code.
_CURRENCY = re.compile(
    r"(AED|AUD|BRL|CAD|CNY|CZK|DKK|HKD|HUF|INR|KRW|MXN|NOK|NZD|PLN|RMB|RUB|SEK|SGD|ZAR|Rs|Rp|kr)"
    r"\.? ?(?=-?\d)"
)
# The only digits in a unit are those of m2, cm3 and l/100km.
_UNIT = re.compile(r"(?<=[\d)+]) ?((?:[^\W\d_]|[°/\"'])(?:\D|(?<=[mt])[23]|(?<=/)100){0,15})$")


@dataclass
class ParsedColumn:
    """A column of numbers or dates. Other text in it, such as "on request", is called stray."""

    name: str
    gap_words: list[str] = field(default_factory=list, kw_only=True)
    """The stray texts that were common at fit, commonest first."""
    strays: str | None = field(default=None, kw_only=True)
    """The kind of stray text that ``fit`` saw, if any. More of that kind counts as missing."""
    profile: NumberProfile | None = field(default=None, kw_only=True)

    def drop_rare_words(self, column: RawColumn, min_rows: int) -> None:
        cells = read_cells(column)
        counts = dict(zip(cells.texts, cells.counts.tolist(), strict=True))
        common = [word for word in self.gap_words if counts.get(word, 0) >= min_rows]
        self.gap_words = sorted(common, key=lambda word: (-counts[word], word))

    def check_unread(self, texts: list[str], cells: Cells, kind: str, words: bool = False) -> None:
        """Raise unless ``texts``, which could not be parsed, may count as missing values.

        With ``words``, texts without digits may do so even if ``fit`` saw none.
        """
        if not (new := sorted(set(texts).difference(self.gap_words))):
            return
        is_changed = len(new) >= max(FEW_VALUES, len(cells.written) / 2)
        takes_words = words or bool(self.strays or self.gap_words)
        for text in new:
            if is_changed or not (self.strays == ANY if notation.has_digit(text) else takes_words):
                refuse_text(self.name, kind, text)
        if not self.strays:  # Otherwise fit has said so.
            warn(
                f"Column {self.name!r} is read as {kind}, and {[text[:80] for text in new[:3]]} as "
                "missing. Replace such text if it stands for a value.",
                about=(self.name, "unread"),
            )


def refuse_text(name: str, kind: str, text: str) -> NoReturn:
    cure = "dates by pd.to_datetime(..., format=...)" if kind.startswith("dates") else kind
    raise ValueError(
        f"Column {name!r} is read as {kind}, but contains {text[:80]!r}. Convert the column to "
        f"{cure}, with a missing value wherever it has none."
    )


@dataclass
class NumberColumn(ParsedColumn):
    decimal: str | None = None
    """The decimal mark that text had at fit; ``None`` if no text showed it."""
    units: list[str] = field(default_factory=list)
    """The currency or per cent sign that text had at fit, if any."""
    unsure_mark: str | None = None
    """The mark, if every text at fit was like 1,234. Its two readings differ only by a factor,
    which a model ignores. Later values are refused if they show that the other one was meant."""

    role = "number"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return the values, with NaN if missing. Numeric arrays are returned without a copy."""
        if column.values.dtype.kind in "biuf":
            values, fit = column.values, self.profile
            if fit and fit.is_merged_by(values.dtype) and not np.isnan(values).all():
                raise ValueError(
                    f"Column {self.name!r} has the dtype {values.dtype}, which cannot tell apart "
                    f"its values from {fit.low:.12g} to {fit.high:.12g}. Keep it in float64."
                )
            self._check_per_cents(values)
            self._check_numbers(values)
        else:
            cells = read_cells(column)
            values = self._read_texts(cells)[cells.codes]
        if values.dtype.kind == "f":
            self._check_values(values)
        return values

    def _read_texts(self, cells: Cells) -> np.ndarray:
        known = dict.fromkeys(self.gap_words, np.nan) | {"True": 1.0, "False": 0.0} | cells.numbers
        unread = [text for text in cells.written if text not in known and not is_number(text)]
        self.check_unread(unread, cells, "numbers")
        known |= dict.fromkeys(unread, np.nan)
        texts = [text for text in cells.written if text not in known]
        if len(units := notation.units_of(texts) | set(self.units)) > 1:
            raise ValueError(
                f"Column {self.name!r} mixes the units {sorted(units)}, within this table or "
                "between fit and now. Convert it to numbers in one unit."
            )
        if units == {"%"} and not self.units:
            raise ValueError(
                f"Column {self.name!r} has per cent signs, and had none at fit, where 12% may have "
                "been 12 or 0.12. Convert it to numbers on the scale that it had then."
            )
        known |= self._parse(texts)
        self._check_per_cents(np.array([known[t] for t in cells.written if "%" not in t]))
        self._check_numbers(np.array(list(cells.numbers.values())))
        return np.array([known.get(text, np.nan) for text in cells.texts])

    def _parse(self, texts: list[str]) -> dict[str, float]:
        """Read texts that are all numbers, with one decimal mark or the other."""
        decimal, numbers = self.decimal or self._find_decimal(texts), {}
        for text in texts:
            number = read_number(text, decimal or ".")
            if number is None and self.decimal is None:
                number = read_number(text, "." if decimal == "," else ",")
            if number is None:
                raise ValueError(
                    f"Column {self.name!r} is read as numbers with the decimal mark {decimal!r}, "
                    f"but contains {text!r}. Convert it to numbers, as with read_csv's decimal= "
                    "and thousands=."
                )
            if self.unsure_mark == "," and "." in text and 0 < abs(number) < 1000:
                self._refuse_scale(text)
            if self.unsure_mark == "." and "." not in text and abs(number) >= 100:
                self._refuse_scale(text)
            numbers[text] = number
        return numbers

    def _find_decimal(self, texts: list[str]) -> str | None:
        """Find the mark in new rows. A plain 1.234 is over a thousand only after whole numbers."""
        if not (doubtful := list(filter(notation.is_doubtful, texts))):
            return None
        found = {mark: np.array([read_number(t, mark) for t in texts], float) for mark in ".,"}
        fits = {mark: (n % 1 == 0) & (np.abs(n) <= self._whole_limit) for mark, n in found.items()}
        if marks := [mark for mark in fits if fits[mark].all()]:
            return marks[0] if len(marks) == 1 else refuse_doubtful(self.name, doubtful[0])
        decimal = notation.find_decimal(texts)
        for text in doubtful:
            if decimal == ("," if is_plain_number(text) else None):
                refuse_doubtful(self.name, text)
        return decimal

    @property
    def _whole_limit(self) -> float:
        """Up to this value ``1.234`` is read as thousands. It is -1 if ``fit`` saw fractions."""
        return HEADROOM * self.profile.largest if self.profile and self.profile.is_whole else -1

    def _check_numbers(self, values: np.ndarray) -> None:
        """Check that values which came as numbers suit the reading of the ``unsure_mark``."""
        if self.unsure_mark:
            sizes = np.abs(values[values != 0].astype(np.float64))
            if (others := sizes[sizes < 1000 if self.unsure_mark == "," else sizes >= 1000]).size:
                self._refuse_scale(f"{others[0]:g}")

    def _refuse_scale(self, text: str) -> NoReturn:
        raise ValueError(
            f"Column {self.name!r} has {text}, and had only text such as '1{self.unsure_mark}234' "
            "at fit, which may be 1234 or 1.234. Write it as it was then, or refit on numbers, as "
            "from read_csv's decimal= and thousands=."
        )

    def _check_per_cents(self, bare: np.ndarray) -> None:
        """Refuse numbers without the per cent sign of ``fit``, if all may be fractions."""
        if self.units != ["%"]:
            return
        fitted = self.profile.largest if self.profile else 0
        if 0 < np.nanmax(np.abs(bare), initial=0) <= max(1, 2 * fitted / 100):
            raise ValueError(
                f"Column {self.name!r} had per cent signs at fit, and now has bare numbers that "
                "may be fractions. Write them with the sign, as in '12%' for 0.12."
            )

    def _check_values(self, values: np.ndarray) -> None:
        """Refuse infinity, and fractions that were likely whole numbers with a thousands point."""
        if (infinite := values[np.isinf(values)]).size:
            raise ValueError(
                f"Column {self.name!r} contains {infinite[0]} (infinite values: {infinite.size}). "
                "Replace them with NaN to treat them as missing, or clip the column."
            )
        limit = self._whole_limit
        if self.profile and limit >= 1000 and (whole := notation.in_thousands(values)).size:
            # A value of the usual size with fewer decimals may be an average that fills a gap.
            is_odd = (whole % 10 > 0) | (whole / 1000 < self.profile.small / 2)
            if is_odd.any() and np.median(whole) <= limit:
                refuse_doubtful(self.name, f"{whole[0] / 1000:.3f}")


@dataclass
class DurationColumn(ParsedColumn):
    role = "number"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return seconds, which for a time of day are since midnight."""
        if column.values.dtype.kind == "m":
            return column.values / np.timedelta64(1, "s")
        cells = read_cells(column)
        seconds = {text: notation.read_duration(text) for text in cells.written}
        # pandas writes milliseconds in JSON. Smaller numbers might be in any other unit.
        limit = HEADROOM * self.profile.largest if self.profile else 0
        largest = max(map(abs, cells.numbers.values()), default=0)
        if not largest or limit < largest <= 1000 * limit:
            seconds |= {text: number / 1000 for text, number in cells.numbers.items()}
        unread = [text for text, value in seconds.items() if value is None]
        self.check_unread(unread, cells, "durations or times of day")
        return np.array(list(map(seconds.get, cells.texts)), dtype=np.float64)[cells.codes]


@dataclass
class DateColumn(ParsedColumn):
    is_zoned: bool
    format: str | None = None
    """The format of the text at fit. Unambiguous dates are accepted in any format."""
    first_year: int = dates.FIRST_YEAR
    """The start of the hundred years in which a year of two digits lies."""
    reads_years: bool = False
    """If not, bare years and periods outside 1900 to 2099 were stray text at fit, and stay so."""

    role = "date"

    def read(self, column: RawColumn) -> np.ndarray:
        """Return Unix seconds."""
        if column.values.dtype.kind == "M":
            seconds, has_zone = notation.unix_seconds(column.values), np.array(bool(column.zone))
        else:
            seconds, offsets = self._read_texts(column)
            has_zone = ~np.isnan(offsets)
        if (~np.isnan(seconds) & (has_zone != self.is_zoned)).any():
            raise ValueError(
                f"Column {self.name!r} has dates with a time zone and dates without one, within "
                "this table or between fit and now. Give all or none a zone, as with "
                "Series.dt.tz_localize."
            )
        return seconds

    def utc_offsets(self, column: RawColumn) -> np.ndarray:
        """Return the seconds by which each date's local time is ahead of UTC, or NaN."""
        if column.values.dtype.kind != "M":
            return self._read_texts(column)[1]
        if column.zone is None:
            return np.full(len(column.values), np.nan)
        return dates.utc_offsets(notation.unix_seconds(column.values), column.zone)

    def _read_texts(self, column: RawColumn) -> np.ndarray:
        if column.values.dtype == np.float32 and (column.values > 2**24).any():
            raise ValueError(
                f"Column {self.name!r} is read as dates, and its dtype float32 has too few digits "
                "for them. Keep it in int64 or float64."
            )
        cells, key = read_cells(column), f"dates by {self.format} from {self.first_year}"
        if key not in column.cache:
            column.cache[key] = dates.read_dates(cells.texts, self.format, self.first_year)
        parsed, known = column.cache[key].copy(), set(self.gap_words)
        if self.strays == ANY and not self.reads_years:
            far = [t for t in cells.texts if re.search(r"(?<!\d)(1[5-8]|21)\d\d|^\d{4}$", t)]
            known.update(text for text in far if not dates.is_full_date(text))
        parsed[:, [text in known for text in cells.texts]] = np.nan
        failed = (cells.texts[i] for i in np.flatnonzero(np.isnan(parsed[0])))
        unread = [text for text in failed if not (is_missing(text) or dates.is_zero_date(text))]
        if ticks := self._unix_ticks([cells.numbers[t] for t in unread if t in cells.numbers]):
            for i, text in enumerate(cells.texts):
                if text in cells.numbers:
                    parsed[:, i] = cells.numbers[text] / ticks, 0 if self.is_zoned else np.nan
            unread = [text for text in unread if text not in cells.numbers]
        kind = f"dates by {self.format!r}" if self.format else "dates"
        for text in unread:  # If one is in another format, others may be misread.
            if text not in known and dates.is_date(text):
                refuse_text(self.name, kind, text)
        self.check_unread(unread, cells, kind, words=self.format is not None)
        return np.asarray(parsed[:, cells.codes])

    def _unix_ticks(self, numbers: list[float]) -> float | None:
        """Return the ticks in a second, if these Unix times lie near those of fit in one unit."""
        middle, profile = sorted(numbers or [0], key=abs)[len(numbers) // 2], self.profile
        # Any small number is a time near 1970, in every unit. So seconds need dates well after it.
        if not profile or abs(middle) < (1e8 if profile.low > 1e8 else 1e10):
            return None
        near = (n for n in (1, 1e3, 1e6, 1e9) if profile.distance(middle / n) < MAX_DATE_DISTANCE)
        return next(near, None)


@dataclass
class MeasureColumn(NumberColumn):
    """Numbers with units. ``units`` lists them, commonest first, and may include ``BARE``."""

    def read(self, column: RawColumn) -> np.ndarray:
        """Return the values that are in the first unit, with NaN in the other rows."""
        return self.read_units(column)[:, 0]

    def read_units(self, column: RawColumn) -> np.ndarray:
        """Return one column for each unit: a row's value under its unit, and NaN elsewhere."""
        cells = read_cells(column)
        found = self.split(cells)
        unread = [text for text in cells.written if text not in found]
        self.check_unread(unread, cells, f"numbers in {self.units}", words=True)
        if self.strays != ANY and (bare := self.mixed_bare(list(found))):
            raise ValueError(
                f"Column {self.name!r} has numbers in {self.units[0]!r} beside numbers without a "
                f"unit, such as {bare[0]}. Write the unit after all of them, or after none."
            )
        self._check_numbers(np.array(list(cells.numbers.values())))
        parsed = self._parse([part for t, (part, _) in found.items() if t not in cells.numbers])
        values = np.full((len(cells.texts), len(self.units)), np.nan)
        for row, text in enumerate(cells.texts):
            if text in found:
                part, place = found[text]
                values[row, place] = cells.numbers[text] if text in cells.numbers else parsed[part]
        self._check_values(values)
        return values[cells.codes]

    def split(self, cells: Cells) -> dict[str, tuple[str, int]]:
        """Return the number and the unit's position of each text that is in one of the units."""
        places = {unit_key(unit): i for i, unit in enumerate(self.units)}
        if len(self.units) == 1:
            places[BARE] = 0  # The user may have stripped the unit.
        found, known = {}, set(self.gap_words)
        for text in cells.written:
            part, unit = (text, BARE) if text in cells.numbers else split_unit(text)
            place = places.get(unit_key(unit), 0 if read_number(text, ".") == 0 else None)
            if place is not None and text not in known and is_number(part):
                found[text] = part, place
        return found

    def mixed_bare(self, texts: list[str]) -> list[str]:
        """Return the numbers that lack the unit which others of ``texts`` have."""
        bare = [] if BARE in self.units else list(filter(is_plain_number, texts))
        return [text for text in bare if float(text)] if len(bare) < len(texts) else []

    def _find_decimal(self, texts: list[str]) -> str | None:
        """Fit saw no mark. If its numbers were small, one is read as in English."""
        is_open = self._whole_limit >= 1000 or notation.find_decimal(texts) == ","
        return super()._find_decimal(texts) if is_open else None


def split_unit(text: str) -> tuple[str, str]:
    """Return the part of ``text`` that may be a number, and its unit."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if len(text) > notation.MAX_NUMBER_LENGTH:
        return text, BARE
    names = []
    if before := _CURRENCY.match(text):
        text = text[before.end() :]
        names.append(before[1])
    if after := _UNIT.search(text):
        text = text[: after.start()]
        names.append(after[1])
    return text, " ".join([*notation.units_of([text]), *names])


def unit_key(unit: str) -> str:
    """Return a key shared by a unit's spellings: Kg and kg, year and years, 1st and 2nd."""
    key = "".join(unit.casefold().split()).removesuffix(".")
    key = key.removesuffix("s") if len(key) > 2 else key
    if key in ("st", "nd", "rd"):
        return "th"
    return key.capitalize() if unit.startswith("M") and len(unit) <= 3 else key  # Mega, not milli.


def common_units(cells: Cells) -> list[str]:
    """Return the usual spelling of each unit that is not rare, commonest first."""
    spellings: dict[str, Counter[str]] = {}
    n_values: Counter[str] = Counter()
    for text, count in zip(cells.written, cells.written_counts.tolist(), strict=True):
        digits, unit = split_unit(text)
        numbers = {read_number(digits, mark) for mark in ".,"} - {None}
        if numbers and (unit or numbers != {0}):  # Zero is zero in any unit.
            spellings.setdefault(unit_key(unit), Counter())[unit] += count
            n_values[unit_key(unit)] += 1
    ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
    common = (k for k in ranked if n_values[k] > 1 and spellings[k].total() >= MIN_STORED_ROWS)
    return [spellings[key].most_common(1)[0][0] for key in common]
