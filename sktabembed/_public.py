"""How the public names look from outside."""

import inspect
import linecache
from collections.abc import Iterable
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make each name in a module's ``__all__`` report that module as its home.

    Pickle records ``__module__``, so this is what leaves the private files free to move. But
    ``inspect`` looks for a class's source in its home, so the text of each defining file is
    appended to the home's lines in ``linecache``.
    """
    home = namespace["__file__"]
    lines, offsets = list(linecache.getlines(home)), {}
    for name in namespace["__all__"]:
        item = namespace[name]
        if (file := inspect.getfile(item)) not in offsets:
            offsets[file] = len(lines)
            lines += linecache.getlines(file)
        first_line = vars(item).get("__firstlineno__")  # Of a class, from Python 3.13.
        item.__module__ = namespace["__name__"]
        if first_line:
            item.__firstlineno__ = first_line + offsets[file]
    linecache.cache[home] = (0, None, lines, home)  # With no time of change, it is never reread.


def hide_dataclasses(estimators: Iterable[type]) -> None:
    """Keep the constructors that ``dataclass`` wrote, but let no estimator pass for a dataclass.

    Dask takes a dataclass to be no more than its fields. It would lose the fitted state, and give
    one model's predictions for those of another with the same parameters.
    """
    public = set(estimators)
    for kind in {base for estimator in public for base in estimator.__mro__}:
        if "__replace__" in vars(kind):
            delattr(kind, "__replace__")
        if (fields := vars(kind).get("__dataclass_fields__")) is not None:
            owner = None if kind in public else kind
            kind.__dataclass_fields__ = _Uninherited(owner, fields)  # type: ignore[attr-defined]


class _Uninherited:
    """An attribute that its ``owner`` has, and its subclasses lack.

    ``@dataclass`` asks each base for its fields, so a user's subclass gets them from the private
    bases, which have no instances.
    """

    def __init__(self, owner: type | None, value: Any) -> None:
        self.owner, self.value = owner, value

    def __get__(self, instance: Any, owner: type) -> Any:
        if owner is not self.owner:
            raise AttributeError
        return self.value
