"""Parse dates written as text, in any locale and from year 1 to 9999.

A format gives the order of a date's fields in ``strptime`` codes, as ``%d/%m/%Y`` does. Any text
may add a weekday and a time of day.
"""

import re
import unicodedata
from calendar import monthrange
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sktabembed._columns.notation import MAX_DATE_LENGTH

FIRST_YEAR = 1969
# Read as a number, this format loses zeros: 08.2020 becomes 8.202.
MONTH_DOT_YEAR = "%m.%Y"
SHORT_MONTH, YEAR_PAIR = "%b %y", "%Y/next year"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4] if number == 9 else name)
}
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "cst": -6}
_ZONES |= {"cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_FIELD = r"(?:\d{1,4}(?:st|nd|rd|th)?|[a-z]{3,9})"
_BETWEEN = r"(?:[-/., 年月]{1,3}| of |(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(?P<day>\d{{8}}|{_FIELD}{_BETWEEN}{_FIELD}{_BETWEEN}{_FIELD})日?"
    r"(?:(?:,? (?:at |- )?|[t_:]|(?<=\d{8})(?=\d{4}(?:\d\d)?$))"
    r"(\d\d?)(?:[:.]?(\d\d)(?:[:.]?(\d\d)(?:[.,](\d+))?)?)? ?(?:([ap])\.?m\.?)?"
    rf" ?({'|'.join(_ZONES)})?(?:([-+])(\d\d?):?(\d\d)?)?)?"
)
# Each puts the date first, and drops what follows its time.
_REORDERINGS = {
    re.compile(r"\w{3} (\w{3} \d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})"): r"\1 \3 \2",  # ctime
    re.compile(r"(\d\d?:\d\d[\d:]*(?: [ap]m)?),? (.+)"): r"\2 \1",
    re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d"): r"\1",  # A week, as pandas prints it.
}
_YEAR = r"(?:19|20)\d\d|9999"
_UNIT = r"(?P<unit>q|qtr|quarter|h|s|w|wk|week|kw|(?<! )m)"
_PERIODS = [
    re.compile(form.replace("_", "[-/,._' ]{0,2}"))
    for form in (
        rf"(?:fy ?)?(?P<year>{_YEAR}|\d\d(?=_q))_{_UNIT} ?(?P<n>\d\d?)",
        rf"{_UNIT} ?(?P<n>\d\d?)_(?:fy ?)?(?P<year>{_YEAR})",
        r"(?P<unit>q)(?P<n>\d)(?!\d)_(?:fy ?)?(?P<year>\d\d)",
        rf"(?P<n>\d)(?:st|nd|rd|th|\.)? ?(?P<unit>q|quarter|h)_(?P<year>{_YEAR}|(?<=q)\d\d)",
        rf"fy ?(?P<year>{_YEAR}|\d\d)(?P<unit>)(?P<n>)",
    )
]
_PERIOD_MONTHS = {"": 12, "h": 6, "s": 6, "q": 3, "m": 1}
_EPOCH = date(1970, 1, 1).toordinal()


class Day(NamedTuple):
    year: int
    month: int
    day: int
    is_short: bool = False
    """Whether the year has two digits."""

    def number(self, first_year: int = FIRST_YEAR) -> int:
        """Return the days since 1970."""
        year = first_year + (self.year - first_year) % 100 if self.is_short else self.year
        return date(year, self.month, 1).toordinal() + self.day - 1 - _EPOCH


def read_dates(texts: list[str], pattern: str | None, first_year: int) -> np.ndarray:
    """Return the Unix seconds and the UTC offsets, with NaN where a text has none."""
    pattern, days, values = _canonical(pattern or ""), {}, []
    for written, microseconds, offset in map(split_clock, texts):
        if written not in days:
            day = by_format(written, pattern) or evident(written)
            days[written] = np.nan if day is None else day.number(first_year) * 86_400_000_000
        values.append(((days[written] + microseconds) / 1e6, offset))
    return np.array(values).reshape(-1, 2).T


def is_date(text: str) -> bool:
    """Whether some format reads ``text``."""
    return bool(readings(split_clock(text)[0]))


def is_full_date(text: str) -> bool:
    """Whether ``text`` has a day, a month and a year in a form that no code or version has."""
    return any("%d" in p and re.search("%[Yb]", p) for p in readings(split_clock(text)[0]))


def is_zero_date(text: str) -> bool:
    """Whether ``text`` is like 0000-00-00, which databases write for a missing date."""
    return text.startswith("0") and not text.strip("0-/.: ")


def by_format(text: str, pattern: str) -> Day | None:
    """Read a date without a time. A format with short years also reads full ones."""
    found = readings(text)
    return found.get(pattern) or found.get(pattern.replace("%y", "%Y"))


def evident(text: str) -> Day | None:
    """Read a date without a time, if its form allows only one reading."""
    found = readings(text)
    for pattern, day in found.items():
        is_sure = pattern.startswith("%Y") and pattern not in ("%Y%m", YEAR_PAIR)
        if is_sure or pattern in ("%d %b %Y", "%b %d %Y", "%b %Y", "%m/%Y", "%m-%Y"):
            return day
    days = [day for day in found.values() if day.day == day.month and not day.is_short]
    return days[0] if len(days) == 2 and not text.isdigit() else None


def split_clock(text: str) -> tuple[str, int, float]:
    """Return the date, the microseconds from its start in UTC, and the offset in seconds or NaN."""
    if len(text) > 2 * MAX_DATE_LENGTH:
        return "", 0, np.nan
    text = text.lower()
    if not (parts := _DATE.fullmatch(text)):
        text = " ".join(unicodedata.normalize("NFKC", text).split())
        for form, order in _REORDERINGS.items():
            text = found.expand(order) if (found := form.fullmatch(text)) else text
        if not (parts := _DATE.fullmatch(text)):
            return text, 0, np.nan
    day, hours, minutes, seconds, fraction, half, zone, sign, *ahead = parts.groups()
    if hours is None:
        return day, 0, np.nan
    hour, minute, second = int(hours), int(minutes or 0), int(seconds or 0)
    if hour > 24 or minute > 59 or second > 60:
        return "", 0, np.nan
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half == "p")
    offset = 3600 * _ZONES.get(zone, 0)
    if sign:
        offset += int(sign + "60") * (60 * int(ahead[0]) + int(ahead[1] or 0))
    second += 3600 * hour + 60 * minute - offset
    microseconds = second * 10**6 + int((fraction or "").ljust(6, "0")[:6])
    return day, microseconds, offset if zone or sign else np.nan


@lru_cache(maxsize=2**16)
def readings(text: str) -> dict[str, Day]:
    """Return what each format that suits ``text``, a date without a time, makes of it."""
    if period := next(filter(None, (form.fullmatch(text) for form in _PERIODS)), None):
        return _period(period["year"], period["unit"][:1], int(period["n"] or 1))
    found = {pattern: _day(pattern, fields) for pattern, fields in _layouts(text).items()}
    if pair := re.fullmatch(rf"(?:fy ?)?({_YEAR}) ?[-/\u2013] ?(\d\d|\d{{4}})", text):
        is_next = str(int(pair[1]) + 1).endswith(pair[2])
        found[YEAR_PAIR] = Day(int(pair[1]), 1, 1) if is_next else None
    return {pattern: day for pattern, day in found.items() if day}


def _layouts(text: str) -> dict[str, list[str]]:
    """Return the formats that have the shape of ``text``, each with the text's fields."""
    if text.isdecimal():
        full = text.zfill(8) if len(text) == 7 else text  # A number has lost its leading zero.
        forms = {"%Y%m%d": rf"({_YEAR})(..)(..)", "%Y%m": rf"({_YEAR})(..)"}
        forms |= dict.fromkeys(["%d%m%Y", "%m%d%Y"], rf"(..)(..)({_YEAR})")
        return {p: list(m.groups()) for p, form in forms.items() if (m := re.fullmatch(form, full))}
    if dotted := re.fullmatch(r"(\d\d?)\.((?:19|20)\d{0,2}|2)", text):
        return {MONTH_DOT_YEAR: [dotted[1], dotted[2].ljust(4, "0")]}
    if not re.fullmatch(rf"{_FIELD}(?:{_BETWEEN}{_FIELD}){{1,2}}", text):
        return {}
    fields = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b| of\b", "", text))
    between = [*re.findall(r"\W", text), "-"][0]
    month, between = ("%m", between) if all(map(str.isdecimal, fields)) else ("%b", " ")
    if len(fields) == 3:
        orders = [["%d", month, "%Y"], [month, "%d", "%Y"], ["%Y", month, "%d"]]
    elif month == "%b":
        fields = sorted(fields, key=str.isdecimal)
        return {"%b %Y" if re.fullmatch(_YEAR, fields[-1]) else SHORT_MONTH: fields}
    else:
        has_year = between in "-/" and any(re.fullmatch(_YEAR, field) for field in fields)
        orders = [["%m", "%Y"], ["%Y", "%m"]] * has_year
    patterns = map(between.join, orders)
    is_short = not re.search(r"\d{3}", text)
    return {pattern.replace("%Y", "%y") if is_short else pattern: fields for pattern in patterns}


def _day(pattern: str, fields: list[str]) -> Day | None:
    if len(codes := re.findall("%(.)", pattern)) != len(fields):
        return None
    parts = dict(zip(codes, fields, strict=True))
    year, day = parts.get("Y") or parts["y"], parts.get("d", "1")
    month = parts.get("m") or str(_MONTH_NUMBERS.get(parts["b"], 0))
    if len(year) != (4 if "Y" in parts else 2) or not (year + month + day).isdecimal():
        return None
    # Versions such as 10.4.2 and 1.13.10 are no dates.
    if pattern == "%m.%d.%y" or (pattern.startswith("%y") and len(day) < 2):
        return None
    found = Day(int(year), int(month), int(day), "y" in parts)
    full = found.year + 2000 * found.is_short
    is_valid = full and 1 <= found.month <= 12 and len(day) <= 2
    return found if is_valid and 1 <= found.day <= monthrange(full, found.month)[1] else None


def _period(year: str, unit: str, n: int) -> dict[str, Day]:
    """Return the start of a year's ``n``-th half, quarter, month or ISO week."""
    pattern = f"{'%y' if len(year) == 2 else '%Y'} {unit}"
    if unit in _PERIOD_MONTHS:
        month = (n - 1) * _PERIOD_MONTHS[unit] + 1
        return {pattern: Day(int(year), month, 1, len(year) == 2)} if 1 <= month <= 12 else {}
    if n > 53 or year == "9999":
        return {}
    start = date.fromisocalendar(int(year), 1, 1) + timedelta(weeks=n - 1)
    return {pattern: Day(start.year, start.month, start.day)}


def _canonical(pattern: str) -> str:
    """Reduce any ``strptime`` format to the form that ``readings`` gives."""
    if len(codes := re.findall("%[dmbyY]", pattern)) < 3:
        return pattern
    between = pattern[pattern.index(codes[0]) + 2]
    return (" " if "%b" in codes else between.replace("%", "")).join(codes)
