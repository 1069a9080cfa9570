"""Recognise numbers, dates and durations that are written as text, and find the decimal mark."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NoReturn

import numpy as np

from sktabembed._columns.cells import SECONDS, Cells

_UNIT = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫%]|USD|EUR|GBP|CHF|JPY)"
_FORMATTED = re.compile(
    rf"(?P<sign>[-+(]?)\s*(?P<before>{_UNIT})?\s*(?P<inner>-?)"
    rf"(?P<digits>[\d.,][\d.,'\s]*?(?:[eE][-+]?\d+)?)\s*(?P<after>{_UNIT})?(?P<close>\)?)"
)
_PLAIN = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_DIGITS = {
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{group}'\s])(?:\d{{2,3}}\1)*\d{{3}})"
        rf"(?:[{decimal}]\d*)?(?<=\d)(?:[eE][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_BOUND = re.compile(
    r"(?:(?P<below><|under|below|less than)|(?P<above>>|over|above|more than)|[<>]=|[≤≥~≈])"
    r" ?(?!=)|(?<=[\d%])(?P<plus>\+)$",
    re.IGNORECASE,
)
# "<5" is read as this share less than 5, so that the two have different ranks.
BOUND_MARGIN = 1e-6
_ISO_DATE = re.compile(
    r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])|\d{4}-\d\d-\d\d"
    r"(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?\s?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4] if number == 9 else name)
}
_MONTH = rf"(?<![a-z])(?:{'|'.join(MONTH_NUMBERS)})(?![a-z])"
# Matches, in a short text: three numbers, a month's name beside a number, or a time.
_DATE_LIKE = re.compile(
    rf"^\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}(?![\d.-])|\d\W?{_MONTH}|{_MONTH}\W{{0,2}}\d"
    r"|(?<![\w:])\d{1,2}:\d\d(?::\d\d)?(?![\w:])|^\d{8}T\d{4}|^\d{1,2}/\d{4}$"
    r"|^(?:0?[1-9]|1[0-2])[-.](?:19|20)\d\d$|^(?:19|20)\d\d/(?:0[1-9]|1[0-2])$",
    re.IGNORECASE,
)
# The longest texts parsed as dates and as formatted numbers, which bounds the matching time.
MAX_DATE_LENGTH = 48
MAX_NUMBER_LENGTH = 64
# Durations without their spaces: as pandas and Python print them, and in ISO 8601.
_PRINTED_DURATION = re.compile(
    r"((?P<d>-?\d+)days?,?\+?|(?P<sign>-))?((?P<h>\d+):(?P<m>[0-5]\d)(:(?P<s>\d\d(\.\d+)?))?)?"
)
_ISO_DURATION = re.compile(
    r"(?P<sign>-?)p((?P<y>\d+)y)?((?P<w>\d+)w)?((?P<d>-?\d+)d)?"
    r"(t((?P<h>\d+)h)?((?P<m>\d+)m)?((?P<s>\d+(\.\d+)?)s)?)?"
)
_IN_SECONDS = {"y": 365 * 86_400, "w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1}
# A number with a unit after it, or a decimal number with a short word before it.
_MEASURE = re.compile(
    r"\W{0,3}\d(?:[\d.'\s]|,(?! ))*[^\d]{0,16}|[^\W\d]{1,4}\.?\s?\d[\d.,'\s]*[.,]\d+"
)
_DOUBTFUL = re.compile(r"[^\d,]*(?<![.,])[1-9]\d{0,2}([.,])\d\d(\d)(?:[eE][-+]?\d+)?[^\d.,]*")
# Currencies as English writes them. Money has no three decimals, so $1,234 is over a thousand.
_MONEY = re.compile(r"[-+(]?(?:[A-Z]{0,2}\$|[€£¥₹₩₪]|USD|EUR|GBP|JPY)|.*(?:\$|USD|GBP|JPY)")


def read_number(text: str, decimal: str) -> float | None:
    """Read ``text`` with this decimal mark; ``None`` if it is not a number that way."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if len(text) <= MAX_NUMBER_LENGTH and (bound := _BOUND.search(text)):
        number = _read_exact(text.removeprefix(bound[0]).removesuffix("+"), decimal)
        side = -1 if bound["below"] else 1 if bound["above"] or bound["plus"] else 0
        return None if number is None else number + side * BOUND_MARGIN * (abs(number) or 1)
    return _read_exact(text, decimal)


def _read_exact(text: str, decimal: str) -> float | None:
    if text.endswith("-") and not text.startswith("-"):  # As accounting systems write it.
        text = "-" + text[:-1]
    if _PLAIN.fullmatch(text) and (decimal == "." or "." not in text):
        return float(text)
    parts = _formatted(text)
    if not parts or not _DIGITS[decimal].fullmatch(parts["digits"]):
        return None
    if (parts["sign"] == "(") != bool(parts["close"]):
        return None
    digits = re.sub(rf"[^\deE+\-{decimal}]", "", parts["digits"]).replace(",", ".")
    return -float(digits) if parts["inner"] or parts["sign"] in ("-", "(") else float(digits)


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark."""
    return is_plain_number(text) or any(read_number(text, mark) is not None for mark in ".,")


def is_bound(text: str) -> bool:
    return bool(_BOUND.search(text[:MAX_NUMBER_LENGTH]))


def is_plain_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))


def units_of(texts: Iterable[str]) -> set[str]:
    """Return the currency and per cent signs that the numbers among ``texts`` carry."""
    matches = filter(None, (_formatted(_BOUND.sub("", text)) for text in texts))
    return {unit for parts in matches if (unit := parts["before"] or parts["after"])}


def is_iso_date(text: str) -> bool:
    return bool(_ISO_DATE.fullmatch(text))


def read_duration(text: str) -> float | None:
    """Read a duration in seconds. A time of day is the duration since midnight."""
    if len(text) > MAX_NUMBER_LENGTH or not has_digit(text):
        return None
    if text.endswith(SECONDS):
        return read_number(text.removesuffix(SECONDS), ".")
    text = "".join(text.lower().split())
    if clock := re.fullmatch(r"(0?\d|1[0-2])(:[\d:]+)?([ap])\.?m\.?", text):
        text = f"{int(clock[1]) % 12 + 12 * (clock[3] == 'p')}{clock[2] or ':00'}"
    if not (parts := _PRINTED_DURATION.fullmatch(text) or _ISO_DURATION.fullmatch(text)):
        return None
    seconds = sum(float(parts.groupdict().get(k) or 0) * size for k, size in _IN_SECONDS.items())
    return -seconds if parts["sign"] else seconds


def has_digit(text: str) -> bool:
    return bool(re.search(r"\d", text))


def unix_seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def looks_like_date(text: str) -> bool:
    return len(text) <= MAX_DATE_LENGTH and (is_iso_date(text) or bool(_DATE_LIKE.search(text)))


def looks_like_number(text: str) -> bool:
    return len(text) <= MAX_NUMBER_LENGTH and bool(_MEASURE.fullmatch(text))


def looks_like_list(text: str) -> bool:
    """Whether the text starts with many numbers, some of them with decimals."""
    items = re.split(r"[\s,;]+", text[:200].strip("[](){} "))[:-1]
    return len(items) > 3 and all(map(is_plain_number, items)) and "." in text


def _formatted(text: str) -> re.Match[str] | None:
    text = " ".join(text.split())
    return _FORMATTED.fullmatch(text) if len(text) <= MAX_NUMBER_LENGTH else None


def is_doubtful(text: str) -> bool:
    """Whether the number's value depends on the decimal mark, as that of ``1,234`` does."""
    return bool(_DOUBTFUL.fullmatch(text))


def find_decimal(texts: list[str]) -> str | None:
    """Return the decimal mark that these numbers show, or ``None`` if they show neither or both."""
    doubtful = [parts for parts in map(_DOUBTFUL.fullmatch, texts) if parts]
    marked = [text for text in texts if "." in text or "," in text]
    shown = [a for a, b in (".,", ",.") if any(read_number(text, b) is None for text in marked)]
    if shown:
        return shown[0] if len(shown) == 1 else None
    if len(marks := {parts[1] for parts in doubtful}) != 1:
        return None
    mark, example = marks.pop(), doubtful[0][0]
    if mark == "," and _MONEY.match(example):
        return "."
    largest = max((abs(read_number(t, ".") or 0) for t in texts if not is_doubtful(t)), default=0)
    # Whoever writes 7 for 7.000 also writes 1.25 for 1.250, unless the point is for thousands.
    has_zeros = any(parts[2] == "0" for parts in doubtful)
    if 100 <= largest < 1000:  # Every number without the mark is below a thousand.
        return None if is_plain_number(example) and not has_zeros else ".,".replace(mark, "")
    return "." if largest and mark == "." and not has_zeros else None


def decide_decimal(cells: Cells, texts: list[str]) -> tuple[str | None, str | None]:
    """Return a column's ``decimal`` and ``unsure_mark``. Raise if a guess could misorder it."""
    texts = texts + [text for text in cells.numbers if "." not in text]
    decimal = find_decimal(texts)
    if decimal or not (doubtful := list(filter(is_doubtful, texts))):
        return decimal, None
    marks = {mark for mark in ".," for text in doubtful if mark in text}
    if len(marks) > 1 or any(read_number(t, ".") != 0 for t in texts if not is_doubtful(t)):
        refuse_doubtful(cells.name, doubtful[0])
    return ".", marks.pop()


def in_thousands(values: np.ndarray) -> np.ndarray:
    """Return 1000 times each fraction, if ``read_csv`` may have made them of text like 7.253."""
    sizes = np.abs(values[~np.isnan(values)].astype(np.float64))
    whole = 1000 * sizes[sizes % 1 > 0] if (sizes < 1000).all() else sizes[:0]
    is_exact = np.abs(whole.round() - whole) < 1e-7 * whole
    return whole.round() if (is_exact & (whole > 1000)).all() else whole[:0]


def refuse_doubtful(name: str, text: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds values such as {text!r}, whose mark may be for decimals or "
        "for thousands. Convert it to numbers, as with read_csv's decimal= and thousands=."
    )
