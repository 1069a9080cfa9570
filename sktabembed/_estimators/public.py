"""Register the public estimators for ``load``, and assemble their docstrings."""

import inspect
import re
from typing import Any, TypeVar

Estimator = TypeVar("Estimator", bound=type)

PUBLIC_CLASSES: dict[str, Any] = {}
# The parameters that most people need, in the order in which ``help`` starts with them.
FIRST = [
    "embedding",
    "backbone",
    "random_state",
    "time_limit",
    "estimators",
    "categorical_features",
    "text_features",
    "loss",
    "quantile",
    "class_weight",
    "monotonic_cst",
    "cv",
    "scoring",
    "n_members",
    "max_epochs",
    "device",
    "verbose",
]


def public_estimator(estimator: Estimator) -> Estimator:
    """Register the class, and append the Parameters and Attributes of its bases to its docstring.

    Each parameter is thus described once: on a base, or on an embedding's or a backbone's class.
    """
    bases = [base for base in estimator.__mro__[1:] if base.__module__.startswith("sktabembed")]
    sources = [*getattr(estimator, "_descriptions", ()), *bases]
    text = inspect.cleandoc(estimator.__doc__ or "")
    for title in ("Parameters", "Attributes"):
        heading = f"{title}\n{'-' * len(title)}\n"
        sections = (re.search(f"{heading}(.*?)(\n\n|$)", _doc(s), re.DOTALL) for s in sources)
        entries = [e for found in sections if found for e in re.split(r"\n(?=\w)", found[1])]
        text += f"\n\n{heading}" + "\n".join(sorted(entries, key=_rank))
    estimator.__doc__ = text
    PUBLIC_CLASSES[estimator.__name__] = estimator
    return estimator


def _doc(source: type) -> str:
    return inspect.cleandoc(vars(source).get("__doc__") or "")


def _rank(entry: str) -> int:
    name = entry.split()[0]
    return FIRST.index(name) if name in FIRST else len(FIRST)
