"""Complete the docstrings of public dataclasses from their fields and fitted attributes.

Each of those is described once, by the string below it in the source, where editors show it too.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

# A parameter that is in no group here, nor in a preset's embedding or backbone, is in "Training".
GROUPS = {
    "Start here": "embedding backbone effort random_state time_limit estimators loss time_feature",
    "Target": (
        "quantile tweedie_power loss_units class_weight calibrate decision_threshold target_type"
    ),
    "Columns": (
        "categorical_features text_features derived_features monotonic_cst category_encoding "
        "scaling"
    ),
    "Validation": "cv scoring patience",
    "Training": "",
    "Embedding": "type_embedding positional_embedding d_pos",
    "Backbone": "",
    "Running": "device precision n_jobs verbose callbacks checkpoint_dir representation",
}


def complete_docstrings(classes: Iterable[Any]) -> None:
    for kind in classes:
        kind.__doc__ = _FullDocstring(kind.__doc__)


class _FullDocstring:
    """A class's ``__doc__``, made when it is first read, since that parses the source."""

    def __init__(self, written: str | None) -> None:
        self.written = inspect.cleandoc(written or "")

    def __get__(self, instance: Any, kind: type) -> str:
        try:
            return _full_docstring(kind, self.written)
        except OSError:  # A frozen application has no source.
            return self.written


def parameter_groups(estimator: type) -> dict[str, list[str]]:
    """Return the names of the estimator's parameters, under the title of their group."""
    groups = {title: names.split() for title, names in GROUPS.items()}
    parts = getattr(estimator, "_descriptions", ())  # A preset's embedding and backbone.
    for title, part in zip(("Embedding", "Backbone"), parts, strict=False):
        groups[title] = list(inspect.signature(part).parameters)
    parameters = inspect.signature(estimator).parameters
    groups["Training"] = [p for p in parameters if not any(p in g for g in groups.values())]
    groups = {title: [n for n in names if n in parameters] for title, names in groups.items()}
    return {title: names for title, names in groups.items() if names}


@cache
def _full_docstring(kind: type, written: str) -> str:
    hints, texts = get_type_hints(kind, include_extras=True), dict[str, str]()
    parts = [*getattr(kind, "_descriptions", ()), kind]
    for source in (base for part in parts for base in reversed(part.__mro__)):
        if source.__module__.startswith("sktabembed"):
            texts |= _attribute_docstrings(source)
    for name in dir(kind):
        if not name.startswith("_") and isinstance(member := getattr(kind, name), property):
            hints[name] = get_type_hints(member.fget)["return"]
            texts[name] = inspect.getdoc(member) or ""

    signature = inspect.signature(kind).parameters

    def entry(name: str) -> str:
        heading = f"{name} : {_in_words(hints[name])}"
        if name in signature and signature[name].default is not inspect.Parameter.empty:
            heading += f", default={_as_code(signature[name].default)}"
        return f"{heading}\n{textwrap.indent(texts.get(name, ''), '    ')}".rstrip()

    groups = parameter_groups(kind)
    prose, prompt, example = written.partition("\n\n>>>")
    sections = {
        "Parameters": [entry(name) for names in groups.values() for name in names],
        "Attributes": [entry(name) for name in sorted(texts) if name.endswith("_")],
        "Examples": [prompt.lstrip() + example] if example else [],
    }
    headed = ([title, "-" * len(title), *lines] for title, lines in sections.items() if lines)
    return "\n\n".join([prose, *_index(groups), *map("\n".join, headed)])


def _index(groups: dict[str, list[str]]) -> list[str]:
    """List each group's parameters, if there are groups. numpydoc allows no subheadings."""
    items = (f"- {title}: ``{'``, ``'.join(names)}``." for title, names in groups.items())
    return [textwrap.fill(item, 96, subsequent_indent="  ") for item in items if len(groups) > 1]


def _attribute_docstrings(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): inspect.cleandoc(ast.literal_eval(text.value))
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _in_words(hint: Any) -> str:
    """Write a type as numpydoc does. ``Annotated[Any, words]`` supplies its own words."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return arguments[1] if isinstance(arguments[1], str) else _in_words(arguments[0])
    if origin is Literal:
        choices = ", ".join(map(_as_code, arguments))
        return f"{{{choices}}}" if len(arguments) > 1 else choices
    if origin in (Sequence, list):
        return f"{origin.__name__.lower()} of {_in_words(arguments[0])}"
    if origin in (Union, UnionType):
        *others, last = map(_in_words, arguments)
        return f"{', '.join(others)} or {last}"
    return "None" if hint is type(None) else str(hint.__name__).replace("Callable", "callable")


def _as_code(value: Any) -> str:
    return repr(value).replace("'", '"')
