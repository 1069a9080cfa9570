"""Warnings that point at the user's line."""

import inspect
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Warnings skip the stack frames of these packages, to point at the user's code.
LIBRARIES = ("sktabembed", "sklearn", "joblib", "contextlib")

_issued: ContextVar[set[Hashable]] = ContextVar("warnings_issued")
_is_silent = ContextVar("is_silent", default=False)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Suppress repeated warnings in this context, such as one for each chunk of a table."""
    token = _issued.set(_issued.get(set()))
    try:
        yield
    finally:
        _issued.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    """Suppress our warnings, during work that repeats a fit on some of its rows."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def warn(message: str, category: type[Warning] = UserWarning, *, about: Hashable = None) -> None:
    """Warn at the user's line. Warnings with the same ``about`` key count as repeats."""
    issued = _issued.get(set())
    if _is_silent.get() or (about or message) in issued:
        return
    issued.add(about or message)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
