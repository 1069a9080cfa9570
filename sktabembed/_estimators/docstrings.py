"""Let ``help`` list every parameter of an estimator, though each is described only once."""

import inspect
import re
from typing import TypeVar

Estimator = TypeVar("Estimator", bound=type)


def with_shared_docs(estimator: Estimator) -> Estimator:
    """Append the Parameters and Attributes of a class's descriptions and of its own bases."""
    bases = [base for base in estimator.__mro__[1:] if base.__module__.startswith("sktabembed")]
    sources = [*getattr(estimator, "_descriptions", ()), *bases]
    text = inspect.cleandoc(estimator.__doc__ or "")
    for title in ("Parameters", "Attributes"):
        heading = f"{title}\n{'-' * len(title)}\n"
        sections = (re.search(f"{heading}(.*?)(\n\n|$)", _doc(s), re.DOTALL) for s in sources)
        text += f"\n\n{heading}" + "\n".join(found[1] for found in sections if found)
    estimator.__doc__ = text
    return estimator


def _doc(source: type) -> str:
    return inspect.cleandoc(vars(source).get("__doc__") or "")
