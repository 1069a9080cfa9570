"""Detect the format of dates written as text, and parse them with it.

Formats use ``strptime`` codes and cover only the date. Any text may add a time of day.
"""

import re
import warnings
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sktabembed._columns.notation import MAX_DATE_LENGTH, is_iso_date, read_dates

# Read as a number, this format loses zeros: 08.2020 becomes 8.202.
MONTH_DOT_YEAR = "%m.%Y"
# pandas guesses none of these.
MONTH_FORMATS = (MONTH_DOT_YEAR, "%m/%Y", "%m-%Y", "%Y/%m", "%b %Y", "%b-%Y")
N_GUESSES = 20
N_TRIED = 2000
YEAR = 366 * 86_400.0

_CLOCK = re.compile(
    r"(?:,? (?:at )?|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:\.\d+)?)?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d)?$",
    re.IGNORECASE,
)
# As C, Unix and Twitter write it: Sat Feb 10 11:06:49 +0000 2018.
_CTIME = re.compile(r"^[A-Z]\w\w ([A-Z]\w\w) (\d\d?) (\d\d:\d\d:\d\d)( \S+|) (\d{4})$")
_SHORT_YEAR = re.compile(r"(\d\d?[-/. ](?:\d\d?|[^\W\d]+)[-/. ]|[^\W\d]+ \d\d?, )(\d\d)")
_MONTH_AS_NUMBER = re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)\d{0,2}|2)")
_RESPELLINGS = {
    re.compile(r"(?<=\d)(?:st|nd|rd|th)\b", re.IGNORECASE): "",
    re.compile(
        r"(?<![a-z])(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)"
        r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)(?![a-z])",
        re.IGNORECASE,
    ): r"\1",
}


def read_by_format(texts: list[str], pattern: str | None) -> tuple[np.ndarray, set[bool]]:
    """Like ``read_dates``, but also parse dates in the format ``pattern``."""
    if pattern is None:
        return read_dates(texts)
    parts = [("", "") if is_iso_date(text) else _split(text) for text in texts]
    written = list(dict.fromkeys(day for day, _ in parts))
    padded = list(map(_month_in_full, written)) if pattern == MONTH_DOT_YEAR else written
    days = pd.to_datetime(padded, format=pattern, errors="coerce")
    iso = dict(zip(written, np.datetime_as_string(days.to_numpy(), "s"), strict=True))
    return read_dates(
        [
            text if not day else iso[day][:10] + clock if clock else iso[day]
            for text, (day, clock) in zip(texts, parts, strict=True)
        ]
    )


def find_formats(texts: list[str]) -> list[str]:
    """Return the formats that parse the most ``texts`` but disagree, the likeliest first."""
    texts = texts[:: len(texts) // N_TRIED + 1]
    days = [_split(text)[0] for text in texts[:: len(texts) // N_GUESSES + 1]]
    patterns = dict.fromkeys([*(p for day in days for p in _guesses(day)), *MONTH_FORMATS])
    readings = {pattern: read_by_format(texts, pattern)[0] for pattern in patterns}
    counts = {pattern: np.isfinite(seconds).sum() for pattern, seconds in readings.items()}
    if (most := max(counts.values())) <= sum(map(is_iso_date, texts)):
        return []
    best = {pattern: readings[pattern] for pattern in patterns if counts[pattern] == most}
    # Mistaking days for two-digit years spreads the dates over three decades.
    spans = {pattern: np.nanmax(seconds) - np.nanmin(seconds) for pattern, seconds in best.items()}
    distinct: dict[bytes, str] = {}
    for pattern in sorted(best, key=lambda pattern: not _are_month_starts(best[pattern])):
        if spans[pattern] <= 1.2 * min(spans.values()) + YEAR:
            distinct.setdefault(best[pattern].tobytes(), pattern)
    return list(distinct.values())


def are_months_as_numbers(texts: list[str]) -> bool:
    """Whether the texts look like 8.2024 (08.2024 after ``read_csv``), for 3 months or more."""
    matches = list(takewhile(bool, map(_MONTH_AS_NUMBER.fullmatch, texts)))
    years = {parts[2] for parts in matches if parts}
    months = {int(parts[1]) for parts in matches if parts}
    return len(matches) == len(texts) and len(months) >= 3 and any(len(year) == 4 for year in years)


def _split(text: str) -> tuple[str, str]:
    """Split a text into its date, with month names shortened, and its time, as in "T14:30"."""
    text = " ".join(text.split())
    if len(text) > MAX_DATE_LENGTH or not re.search(r"\d", text):  # pandas would read "today".
        return "", ""
    text, clock = _CTIME.sub(r"\2 \1 \5 \3\4", text), ""
    if parts := _CLOCK.search(text):
        hour, half, zone = int(parts["hour"]), parts["half"], (parts["zone"] or "").upper()
        if half and hour <= 12:
            hour = hour % 12 + 12 * (half.upper() == "PM")
        clock = f"T{hour:02}:{parts['minute']}{parts['second'] or ''}{zone.replace('GMT', 'Z')}"
        text = text[: parts.start()]
    if re.search(r"[a-zA-Z]", text):
        for old, new in _RESPELLINGS.items():
            text = old.sub(new, text)
    return text.title(), clock


def _guesses(day: str) -> Iterator[str]:
    """Yield pandas' format guesses: day first if dots separate the parts, else month first."""
    short = _SHORT_YEAR.fullmatch(day)
    in_full = f"{short[1]}20{short[2]}" if short else day
    for dayfirst in (True, False) if "." in day else (False, True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pandas warns if its guess contradicts dayfirst.
            pattern = guess_datetime_format(in_full, dayfirst=dayfirst) or ""
        pattern = pattern.replace("%B", "%b")
        has_month = "%m" in pattern or "%b" in pattern
        if has_month and "%Y" in pattern and not re.search(r"%Y.*%d.*%m|%[zZ]", pattern):
            yield pattern.replace("%Y", "%y") if short else pattern
    if year_first := re.fullmatch(r"\d\d([-/])\d\d\1\d\d", day):
        yield year_first[1].join(["%y", "%m", "%d"])


def _month_in_full(text: str) -> str:
    parts = _MONTH_AS_NUMBER.fullmatch(text)
    return f"{parts[1]}.{parts[2]:0<4}" if parts else text


def _are_month_starts(seconds: np.ndarray) -> bool:
    days = seconds[np.isfinite(seconds)].astype("datetime64[s]").astype("datetime64[D]")
    return bool((days == days.astype("datetime64[M]")).all())
