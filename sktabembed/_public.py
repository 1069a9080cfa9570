"""How the public names look from outside."""

from collections.abc import Iterable
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make each name in a module's ``__all__`` report that module as its home.

    Pickle records ``__module__``, so this is what leaves the private files free to move.
    """
    for name in namespace["__all__"]:
        namespace[name].__module__ = namespace["__name__"]


def hide_dataclasses(estimators: Iterable[type]) -> None:
    """Keep the constructors that ``dataclass`` wrote, but drop its marks, from the bases too.

    Dask takes a dataclass to be no more than its fields. It would lose the fitted state, and give
    one model's predictions for those of another with the same parameters.
    """
    for kind in {base for estimator in estimators for base in estimator.__mro__}:
        for mark in {"__dataclass_fields__", "__dataclass_params__", "__replace__"} & {*vars(kind)}:
            delattr(kind, mark)
