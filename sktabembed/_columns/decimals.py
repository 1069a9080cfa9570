"""Tell whether the mark in text such as ``1,234`` is for decimals or for thousands."""

import re
from typing import NoReturn

from sktabembed._columns.notation import is_plain_number, read_number

_DOUBTFUL = re.compile(r"[^\d,]*(?<![.,])[1-9]\d{0,2}([.,])\d\d(\d)(?:[eE][-+]?\d+)?[^\d.,]*")
# Money as English writes it. With a comma, it is never given to three decimals.
_MONEY = re.compile(r"[-+(]?(?:[A-Z]{0,2}\$|[€£¥₹₩₪]|USD|EUR|GBP|JPY)|.*(?:\$|USD|GBP|JPY)")


def is_doubtful(text: str) -> bool:
    """Whether this number has different values with the two decimal marks."""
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
    if 100 <= largest < 1000:  # The mark begins where thousands do.
        return None if is_plain_number(example) and not has_zeros else ".,".replace(mark, "")
    return "." if largest and mark == "." and not has_zeros else None


def decide_decimal(
    name: str, texts: list[str], numbers: list[str]
) -> tuple[str | None, str | None]:
    """Return a column's decimal mark, and the mark that is left unsure. Raise if it matters.

    ``numbers`` are the texts of the cells that were numbers already.
    """
    texts = texts + [text for text in numbers if "." not in text]
    decimal = find_decimal(texts)
    if decimal or not (doubtful := list(filter(is_doubtful, texts))):
        return decimal, None
    marks = {mark for mark in ".," for text in doubtful if mark in text}
    if len(marks) > 1 or any(read_number(t, ".") != 0 for t in texts if not is_doubtful(t)):
        refuse_doubtful(name, doubtful[0])
    return ".", marks.pop()


def refuse_doubtful(name: str, text: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds text such as {text!r}, whose mark may be for decimals or for "
        "thousands. Convert it to numbers, as with read_csv's decimal= and thousands=."
    )
