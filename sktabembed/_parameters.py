"""Checks of constructor parameters, which name the parameter, the value and what is allowed."""

import difflib
import math
from collections.abc import Collection, Sequence
from dataclasses import Field, fields
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

import numpy as np

MAX_BINS, MAX_BLOCKS, MAX_WIDTH = 1_000_000, 1000, 100_000


def check_integer(
    name: str, value: Any, minimum: int = 1, *, limit: float = math.inf, also: Collection[Any] = ()
) -> None:
    """Require an integer. A ``limit`` refuses a huge network before it is slowly built."""
    if _is_among(value, also):
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        refuse(name, value, f"an integer of at least {minimum}", also)
    if int(value) > limit:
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


def check_choice(name: str, value: Any, choices: Collection[Any], other: str = "") -> None:
    """Require one of the ``choices``. ``other`` describes what else the caller has allowed."""
    if not _is_among(value, choices):
        refuse(name, value, other, choices)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")


# Types of parameters. `check_fields` runs the check in one, and a docstring shows the words in one.
Auto = Literal["auto"]
RandomSeed = Annotated[Any, "int, RandomState, Generator or None"]
Splits = Annotated[Any, '"auto", int, splitter, list of index pairs or None']
Count = Annotated[int, check_integer]
BlockCount = Annotated[int, partial(check_integer, limit=MAX_BLOCKS)]
Positive = Annotated[float, partial(check_number, positive=True)]
NonNegative = Annotated[float, check_number]
DropoutRate = Annotated[float, partial(check_number, below=1)]


def built_in_fields(description: Any) -> tuple[Field[Any], ...]:
    """Return the fields of one of our embeddings or backbones, without a user's subclass's."""
    bases = type(description).__mro__
    return fields(next(base for base in bases if base.__module__.startswith("sktabembed.")))


def check_fields(description: Any) -> None:
    """Check an embedding's or a backbone's parameters against their types."""
    for field in built_in_fields(description):
        name, value = field.name, getattr(description, field.name)
        if field.type is bool:
            check_flag(name, value)
        elif get_origin(field.type) is Literal:
            check_choice(name, value, get_args(field.type))
        options = [field.type, *get_args(field.type)]
        also = ["auto"] * (Auto in options) + [None] * (type(None) in options)
        for option in options:
            if get_origin(option) is Annotated and callable(check := get_args(option)[1]):
                check(name, value, also=also)


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, Sequence) and not isinstance(value, str)


def is_scorer(setting: Any) -> bool:
    return isinstance(setting, str) or callable(setting)


def as_list(value: Any) -> list[Any]:
    """Return the items of a sequence, or a single value as the only item."""
    return list(value) if is_sequence(value) else [value]


def refuse(name: str, value: Any, rule: str, also: Collection[Any] = ()) -> NoReturn:
    """Say that the parameter must follow the ``rule``, or be one of the values in ``also``."""
    *others, last = [rule] * bool(rule) + [repr(choice) for choice in also]
    allowed = f"{', '.join(others)} or {last}" if others else last
    words = [choice for choice in also if isinstance(choice, str)]
    raise ValueError(f"{name} must be {allowed}; got {value!r}.{suggestion(value, words)}")


def suggestion(word: Any, known: Collection[str]) -> str:
    """Return a "Did you mean" hint with the closest ``known`` word, or "" if none is close."""
    by_lower_case = {choice.strip().casefold(): choice for choice in known}
    near = difflib.get_close_matches(str(word).strip().casefold(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def _is_among(value: Any, choices: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in choices
