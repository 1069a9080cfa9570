"""Control how the public classes and functions appear to pickle and Dask."""

from collections.abc import Iterable
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make each name in a module's ``__all__`` report that module as its home.

    Pickle records ``__module__``, so private files can then move without breaking old pickles.
    """
    for name in namespace["__all__"]:
        if namespace[name].__module__ != namespace["__name__"]:
            namespace[name].__module__ = namespace["__name__"]


def hide_dataclasses(estimators: Iterable[type]) -> None:
    """Remove the estimators' dataclass markers, but keep their generated constructors.

    Dask identifies a dataclass by its fields alone. It would drop the fitted state, and confuse two
    models that have the same parameters.
    """
    public = set(estimators)
    for kind in {base for estimator in public for base in estimator.__mro__}:
        if "__replace__" in vars(kind):
            delattr(kind, "__replace__")
        if (fields := vars(kind).get("__dataclass_fields__")) is not None:
            owner = None if kind in public else kind
            kind.__dataclass_fields__ = _Uninherited(owner, fields)  # type: ignore[attr-defined]


class _Uninherited:
    """A class attribute that is visible on ``owner`` but not on its subclasses.

    ``@dataclass`` asks each base for its fields, so a user's subclass gets them from the private
    bases, which have no instances.
    """

    def __init__(self, owner: type | None, value: Any) -> None:
        self.owner, self.value = owner, value

    def __get__(self, instance: Any, owner: type) -> Any:
        if owner is not self.owner:
            raise AttributeError
        return self.value
