"""Checks of constructor parameters, which name the parameter, the value and what is allowed."""

import difflib
import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NoReturn

import numpy as np

Auto = Literal["auto"]
RandomSeed = Annotated[Any, "int, RandomState, Generator or None"]
Splits = Annotated[Any, '"auto", int, splitter, list of index pairs or None']

MAX_BINS, MAX_BLOCKS, MAX_WIDTH = 1_000_000, 1000, 100_000


def check_integer(name: str, value: Any, minimum: int = 1, *, also: Collection[Any] = ()) -> None:
    if _is_among(value, also):
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        refuse(name, value, f"an integer of at least {minimum}", also)


def check_size(name: str, value: Any, limit: int, *, also: Collection[Any] = ()) -> None:
    """Require a positive integer up to ``limit``, before a huge network is slowly built."""
    check_integer(name, value, also=also)
    if isinstance(value, Integral) and int(value) > limit:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {limit:,}. Lower it.")


def check_number(
    name: str,
    value: Any,
    *,
    positive: bool = False,
    below: float = math.inf,
    also: Collection[Any] = (),
) -> None:
    """Require a number in [0, ``below``), or in (0, ``below``) if ``positive``."""
    if _is_among(value, also):
        return
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= float(value) < below or (positive and value == 0):
        lower = "above 0" if positive else "of at least 0"
        upper = f" and below {below:g}" if below < math.inf else ""
        refuse(name, value, f"a number {lower}{upper}", also)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not _is_among(value, choices):
        refuse(name, value, "", choices)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, Sequence) and not isinstance(value, str)


def as_list(value: Any) -> list[Any]:
    """Return the items of a sequence, or a single value as the only item."""
    return list(value) if is_sequence(value) else [value]


def refuse(name: str, value: Any, rule: str, also: Collection[Any] = ()) -> NoReturn:
    *others, last = [rule] * bool(rule) + [repr(choice) for choice in also]
    allowed = f"{', '.join(others)} or {last}" if others else last
    words = [choice for choice in also if isinstance(choice, str)]
    raise ValueError(f"{name} must be {allowed}; got {value!r}.{suggestion(value, words)}")


def suggestion(word: Any, known: Collection[str]) -> str:
    """Return a "Did you mean" hint with the closest ``known`` word, or "" if none is close."""
    folded = {choice.strip().casefold(): choice for choice in known}
    near = difflib.get_close_matches(str(word).strip().casefold(), folded, n=1, cutoff=0.7)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def _is_among(value: Any, choices: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in choices
