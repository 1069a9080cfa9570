"""Parse dates that are written as text, from year 1 to 9999, and find a column's date format.

A format gives the order of a date's fields in ``strptime`` codes, as ``%d/%m/%Y`` does. Any text
may add a weekday and a time of day. The locale plays no part.
"""

import re
import unicodedata
from calendar import monthrange
from datetime import date, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from sktabembed._columns.notation import (
    MAX_DATE_LENGTH,
    MONTH_NUMBERS,
    is_iso_date,
    is_plain_number,
)

FIRST_YEAR = 1969
# Read as a number, this format loses zeros: 08.2020 becomes 8.202.
MONTH_DOT_YEAR = "%m.%Y"
SHORT_MONTH, YEAR_PAIR = "%b %y", "%Y/next year"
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
# Four digits are more likely a code than a year outside these. Among bare digits, fewer are safe.
_YEAR, _RECENT_YEAR = r"(?:1[5-9]|2[01])\d\d|9999", r"(?:19|20)\d\d|9999"
_PERIOD = r"(?P<kind>q|qtr|quarter|h|s|w|wk|week|kw|(?<! )m)"
_PERIODS = [
    re.compile(form.replace("_", "[-/,._' ]{0,2}"))
    for form in (
        rf"(?:fy ?)?(?P<year>{_YEAR}|\d\d(?=_q))_{_PERIOD} ?(?P<n>\d\d?)",
        rf"{_PERIOD} ?(?P<n>\d\d?)_(?:fy ?)?(?P<year>{_YEAR})",
        r"(?P<kind>q)(?P<n>\d)(?!\d)_(?:fy ?)?(?P<year>\d\d)",
        rf"(?P<n>\d)(?:st|nd|rd|th|\.)? ?(?P<kind>q|quarter|h)_(?P<year>{_YEAR}|(?<=q)\d\d)",
        rf"fy ?(?P<year>{_YEAR}|\d\d)(?P<kind>)(?P<n>)",
    )
]
_PERIOD_MONTHS = {"": 12, "h": 6, "s": 6, "q": 3, "m": 1}
_EPOCH = date(1970, 1, 1).toordinal()
# Two-digit years that end in this range may be births in the 1900s, or debts due in the 2000s.
DOUBTFUL_YEARS = range(40, 69)
# Two-digit years show where the dates begin and end only if so many in a row never occur.
MIN_YEAR_GAP = 10
# The years 1900 and 2100 in Unix seconds. Clocks are taken not to change outside them.
EARLIEST, LATEST = -2_208_988_800, 4_102_444_800
# Clocks change at most once in this many seconds, which is about six days.
CHANGE_STEP = 2**19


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


def is_year(text: str) -> bool:
    return bool(re.fullmatch(_YEAR, text))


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
    found = {"%Y": Day(int(text), 1, 1)} if is_year(text) else readings(text)
    for pattern, day in found.items():
        is_sure = pattern.startswith("%Y") and pattern not in ("%Y%m", YEAR_PAIR)
        if is_sure or pattern in ("%d %b %Y", "%b %d %Y", "%b %Y", "%m/%Y", "%m-%Y"):
            return day
    days = [day for day in found.values() if day.day == day.month and not day.is_short]
    return days[0] if len(days) == 2 and not text.isdigit() else None


def split_clock(text: str) -> tuple[str, int, float]:
    """Split off the time: return the date, the microseconds since 0:00 UTC, and the UTC offset."""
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
    """Return each format that can read ``text``, a date without a time, with the day it gives."""
    if period := next(filter(None, (form.fullmatch(text) for form in _PERIODS)), None):
        return _period(period["year"], period["kind"][:1], int(period["n"] or 1))
    found = {pattern: _day(pattern, fields) for pattern, fields in _layouts(text).items()}
    if pair := re.fullmatch(rf"(?:fy ?)?({_YEAR}) ?[-/\u2013] ?(\d\d|\d{{4}})", text):
        is_next = str(int(pair[1]) + 1).endswith(pair[2])
        found[YEAR_PAIR] = Day(int(pair[1]), 1, 1) if is_next else None
    return {pattern: day for pattern, day in found.items() if day}


def _layouts(text: str) -> dict[str, list[str]]:
    """Return the formats that have the shape of ``text``, each with the text's fields."""
    if text.isdecimal():
        full = text.zfill(8) if len(text) == 7 else text  # A number has lost its leading zero.
        forms = {"%Y%m%d": rf"({_RECENT_YEAR})(..)(..)", "%Y%m": rf"({_RECENT_YEAR})(..)"}
        forms |= dict.fromkeys(["%d%m%Y", "%m%d%Y"], rf"(..)(..)({_RECENT_YEAR})")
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
    month = parts.get("m") or str(MONTH_NUMBERS.get(parts["b"], 0))
    if len(year) != (4 if "Y" in parts else 2) or not (year + month + day).isdecimal():
        return None
    # Versions such as 10.4.2 and 1.13.10 are no dates.
    if pattern == "%m.%d.%y" or (pattern.startswith("%y") and len(day) < 2):
        return None
    found = Day(int(year), int(month), int(day), "y" in parts)
    full = found.year + 2000 * found.is_short
    is_valid = full and 1 <= found.month <= 12 and len(day) <= 2
    return found if is_valid and 1 <= found.day <= monthrange(full, found.month)[1] else None


def _period(year: str, kind: str, n: int) -> dict[str, Day]:
    """Return the start of a year's ``n``-th half, quarter, month or ISO week."""
    pattern = f"{'%y' if len(year) == 2 else '%Y'} {kind}"
    if kind in _PERIOD_MONTHS:
        month = (n - 1) * _PERIOD_MONTHS[kind] + 1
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


def are_numbered_dates(texts: list[str]) -> bool:
    """Whether all are dates such as 20240831, 202408 or 8.2024, and too many for a coincidence."""
    found = []
    for text in texts:
        if not (is_plain_number(text) and (days := readings(split_clock(text)[0]))):
            return False
        found.append(days)
    if all(MONTH_DOT_YEAR in days for days in found):
        months = {days[MONTH_DOT_YEAR].month for days in found}
        return len(months) >= 3 and any(len(text.partition(".")[2]) == 4 for text in texts)
    shared = set.intersection(*map(set, found))
    return bool(shared) and len(texts) >= (3 if "%Y%m%d" in shared else 13)


def find_format(name: str, texts: list[str]) -> tuple[str | None, int] | None:
    """Return the format and the first year for two digits, or ``None`` if the texts are labels."""
    split = [split_clock(text) for text in texts]
    written = list(dict.fromkeys(day for day, _, _ in split))
    if not (vague := [day for day in written if not evident(day)]):
        found = (readings(day) for day in written if not is_iso_date(day))
        return next((p for fits in found if len(fits) == 1 for p in fits), None), FIRST_YEAR
    patterns = dict.fromkeys(pattern for day in vague for pattern in readings(day))
    days = {p: [day for text in vague if (day := by_format(text, p))] for p in patterns}
    most = max(map(len, days.values()))
    days = {pattern: dates for pattern, dates in days.items() if len(dates) == most}
    if len(days) > 1 and len(texts) > 1:
        days = _likeliest(days, has_times=len({clock for _, clock, _ in split}) > 2)
    pattern, *others = days
    if len(texts) > 1 and (other := next((p for p in others if days[p] != days[pattern]), "")):
        raise ValueError(
            f"Column {name!r} holds dates such as {vague[0]!r}, whose day, month and year cannot "
            f"be told apart: they may be {pattern!r} or {other!r}. Convert them with "
            "pd.to_datetime(..., format=...), at fit and at predict."
        )
    if pattern == YEAR_PAIR and not all(by_format(day, pattern) for day in written):
        return None
    # In Nov-17, the number is more likely a day than a year, unless the months are evenly spaced.
    if pattern == SHORT_MONTH and (years := {d.year for d in days[pattern]}) <= set(range(1, 32)):
        steps = np.diff(np.unique([12 * day.year + day.month for day in days[pattern]]))
        is_regular = steps.size > 1 and np.mean(steps == steps.min()) > 0.8 and steps.min() < 12
        if not is_regular or len(years) >= 28:
            return None
    return pattern, _first_year(name, vague[0], {day.year for day in days[pattern] if day.is_short})


def _likeliest(days: dict[str, list[Day]], has_times: bool) -> dict[str, list[Day]]:
    """Drop the formats whose reading of the dates is less plausible than another's."""
    if not has_times and (monthly := {p: days[p] for p in days if _are_monthly(days[p])}):
        return monthly
    # Mistaking days for two-digit years, or the reverse, spreads the dates over three decades.
    spans = {pattern: np.ptp([day.number() for day in days[pattern]]) for pattern in days}
    if first := next((pattern for pattern in days if pattern.startswith("%y")), None):
        if 1.2 * spans[first] + 366 >= min(span for p, span in spans.items() if p != first):
            days = {pattern: dates for pattern, dates in days.items() if pattern != first}
        elif len({day.day for day in days[first]}) > 12:
            return {first: days[first]}
    # No country writes the month first with dots.
    return {p: dates for p, dates in days.items() if not p.startswith("%m.")}


def _are_monthly(days: list[Day]) -> bool:
    """Whether all are the first or the last of a month, or one day of it for over a year."""
    if all(d.day == 1 for d in days) or all(d.day == monthrange(*d[:2])[1] for d in days):
        return True
    n_years, n_months, n_days = (len({day[i] for day in days}) for i in range(3))
    return n_days == 1 and n_months > 2 and n_years > 1 and not days[0].is_short


def _first_year(name: str, example: str, short: set[int]) -> int:
    """Choose the hundred years in which these two-digit years lie, and return the first."""
    if not short:
        return FIRST_YEAR
    years = np.array(sorted(short))
    gaps = np.diff(years, append=years[0] + 100)
    last, gap = int(years[gaps.argmax()]), int(gaps.max())
    if last in DOUBTFUL_YEARS or gap < MIN_YEAR_GAP:
        raise ValueError(
            f"Column {name!r} holds dates such as {example!r}, whose century is ambiguous. Write "
            "the years in full."
        )
    return FIRST_YEAR + (last - FIRST_YEAR) % 100 + gap // 2 - 99


def utc_offsets(seconds: np.ndarray, zone: tzinfo | str) -> np.ndarray:
    """Return the seconds by which the zone's clock is ahead of UTC at these Unix times."""
    instants = pd.DatetimeIndex(np.floor(seconds).clip(EARLIEST, LATEST).astype("datetime64[s]"))
    local = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.asarray((local - instants).total_seconds())


def clock_changes(zone: tzinfo | str) -> tuple[list[float], list[float]]:
    """Return the Unix times at which the zone's offsets begin, and those offsets."""
    times = np.arange(EARLIEST, LATEST, CHANGE_STEP, dtype=np.float64)
    offsets = utc_offsets(times, zone)
    changed = np.flatnonzero(np.diff(offsets))
    before = times[changed]
    for step in 2 ** np.arange(CHANGE_STEP.bit_length() - 1)[::-1]:
        before += step * (utc_offsets(before + step, zone) == offsets[changed])
    return np.r_[EARLIEST, before + 1].tolist(), offsets[np.r_[0, changed + 1]].tolist()
