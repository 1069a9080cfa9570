"""Where public names say they live."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make each name in a module's ``__all__`` report that module as its home.

    Pickle records ``__module__``, so this is what leaves the private files free to move.
    """
    for name in namespace["__all__"]:
        namespace[name].__module__ = namespace["__name__"]
