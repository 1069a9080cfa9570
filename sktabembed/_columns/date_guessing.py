"""Decide, at fit, which format a column of dates is in. Refuse it if several are as likely."""

from calendar import monthrange

import numpy as np

from sktabembed._columns.date_formats import (
    FIRST_YEAR,
    MONTH_DOT_YEAR,
    SHORT_MONTH,
    YEAR_PAIR,
    Day,
    by_format,
    evident,
    readings,
    split_clock,
)
from sktabembed._columns.notation import is_iso_date, is_plain_number

# Two-digit years that end in this range may be births in the 1900s, or debts due in the 2000s.
DOUBTFUL_YEARS = range(40, 69)
# The fewest two-digit years that must be absent in a row, to show where the dates begin and end.
MIN_YEAR_GAP = 10


def are_numbered_dates(texts: list[str]) -> bool:
    """Whether all are numbers such as 20240831, 202408 or 8.2024, too many to be so by chance."""
    found = []
    for text in texts:
        if not (is_plain_number(text) and (own := readings(split_clock(text)[0]))):
            return False
        found.append(own)
    if all(MONTH_DOT_YEAR in own for own in found):
        months = {own[MONTH_DOT_YEAR].month for own in found}
        return len(months) >= 3 and any(len(text.partition(".")[2]) == 4 for text in texts)
    shared = set.intersection(*map(set, found))
    return bool(shared) and len(texts) >= (3 if "%Y%m%d" in shared else 13)


def find_format(name: str, texts: list[str]) -> tuple[str | None, int] | None:
    """Return the format and the first year for two digits, or ``None`` if the texts are labels."""
    split = [split_clock(text) for text in texts]
    written = list(dict.fromkeys(day for day, _, _ in split))
    if not (vague := [day for day in written if not evident(day)]):
        plain = (own for day in written if not is_iso_date(day) and len(own := readings(day)) == 1)
        return next(iter(next(plain, [None]))), FIRST_YEAR
    patterns = dict.fromkeys(pattern for day in vague for pattern in readings(day))
    days = {p: [day for text in vague if (day := by_format(text, p))] for p in patterns}
    most = max(map(len, days.values()))
    days = {pattern: own for pattern, own in days.items() if len(own) == most}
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
    if pattern == SHORT_MONTH and not _have_years(days[pattern]):
        return None
    return pattern, _first_year(name, vague[0], {day.year for day in days[pattern] if day.is_short})


def _likeliest(days: dict[str, list[Day]], has_times: bool) -> dict[str, list[Day]]:
    """Keep the formats that are as likely as any, of those that read all the dates."""
    if not has_times and (monthly := {p: own for p, own in days.items() if _are_monthly(own)}):
        return monthly
    # Mistaking days for two-digit years, or the reverse, spreads the dates over three decades.
    spans = {pattern: np.ptp([day.number() for day in own]) for pattern, own in days.items()}
    if first := next((pattern for pattern in days if pattern.startswith("%y")), None):
        if 1.2 * spans[first] + 366 >= min(span for p, span in spans.items() if p != first):
            days = {pattern: own for pattern, own in days.items() if pattern != first}
        elif len({day.day for day in days[first]}) > 12:
            return {first: days[first]}
    # No country writes the month first with dots.
    return {p: own for p, own in days.items() if not p.startswith("%m.")}


def _are_monthly(days: list[Day]) -> bool:
    """Whether all are the first or the last of a month, or one day of it for over a year."""
    if all(d.day == 1 for d in days) or all(d.day == monthrange(*d[:2])[1] for d in days):
        return True
    n_years, n_months, n_days = (len({day[i] for day in days}) for i in range(3))
    return n_days == 1 and n_months > 2 and n_years > 1 and not days[0].is_short


def _have_years(days: list[Day]) -> bool:
    """Whether the numbers in texts such as Nov-17 are years, rather than days of the month."""
    numbers = {day.year for day in days}
    if not numbers <= set(range(1, 32)):
        return True
    steps = np.diff(np.unique([12 * day.year + day.month for day in days]))
    is_regular = steps.size > 1 and np.mean(steps == steps.min()) > 0.8 and steps.min() < 12
    return bool(is_regular and len(numbers) < 28)


def _first_year(name: str, example: str, short: set[int]) -> int:
    """Return the start of the hundred years that have these two-digit years in their middle."""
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
