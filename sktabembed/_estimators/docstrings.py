"""Complete the estimators' docstrings from their fields and fitted attributes.

Each of those is described once, by the string below it in the source, where editors show it too.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

# A parameter that is in no group here, nor in a preset's embedding or backbone, is in "Training".
GROUPS = {
    "Start here": (
        "embedding backbone random_state time_limit estimators loss categorical_features "
        "time_feature"
    ),
    "Target": (
        "quantile tweedie_power loss_units class_weight calibrate decision_threshold target_type"
    ),
    "Columns": "text_features derived_features monotonic_cst category_encoding scaling",
    "Validation": "cv scoring patience",
    "Training": "",
    "Embedding": "type_embedding positional_embedding d_pos",
    "Backbone": "",
    "Running": "device precision n_jobs verbose callbacks checkpoint_dir representation",
}


class FullDocstring:
    """A class's ``__doc__``, made when it is first read, since that parses the source."""

    def __init__(self, written: str | None) -> None:
        self.written = inspect.cleandoc(written or "")

    def __get__(self, instance: Any, estimator: type) -> str:
        try:
            return _full_docstring(estimator, self.written)
        except OSError:  # A frozen application has no source.
            return self.written


def parameter_groups(estimator: type) -> dict[str, list[str]]:
    """Return the names of the estimator's parameters, under the title of their group."""
    groups = {title: names.split() for title, names in GROUPS.items()}
    for title, part in zip(("Embedding", "Backbone"), _parts(estimator), strict=False):
        groups[title] = list(_numpydoc_entries(part))
    parameters = inspect.signature(estimator).parameters
    groups["Training"] = [p for p in parameters if not any(p in g for g in groups.values())]
    groups = {title: [n for n in names if n in parameters] for title, names in groups.items()}
    return {title: names for title, names in groups.items() if names}


@cache
def _full_docstring(estimator: type, written: str) -> str:
    texts = {k: v for part in _parts(estimator) for k, v in _numpydoc_entries(part).items()}
    hints = get_type_hints(estimator, include_extras=True)
    for base in reversed(estimator.__mro__[1:]):
        if base.__module__.startswith("sktabembed"):
            texts |= _attribute_docstrings(base)
    for name in dir(estimator):
        if not name.startswith("_") and isinstance(member := getattr(estimator, name), property):
            hints[name] = get_type_hints(member.fget)["return"]
            texts[name] = inspect.getdoc(member) or ""

    def entry(name: str, suffix: str = "") -> str:
        text = textwrap.indent(texts[name], "    ")
        return f"{name} : {_in_words(hints[name])}{suffix}\n{text}".rstrip()

    groups, signature = parameter_groups(estimator), inspect.signature(estimator).parameters
    index, parameters = [], []
    for title, names in groups.items():
        listed = ", ".join(f"``{name}``" for name in names)
        index.append(textwrap.fill(f"- {title}: {listed}.", 96, subsequent_indent="  "))
        parameters += [entry(n, f", default={_as_code(signature[n].default)}") for n in names]
    prose, prompt, example = written.partition("\n\n>>>")
    sections = {
        "Parameters": parameters,
        "Attributes": [entry(name) for name in sorted(texts) if name.endswith("_")],
        "Examples": [prompt.lstrip() + example],
    }
    headed = ([title, "-" * len(title), *lines] for title, lines in sections.items())
    return "\n\n".join([prose, "\n".join(index), *map("\n".join, headed)])


def _parts(estimator: type) -> tuple[type, ...]:
    """Return the embedding and the backbone whose parameters a preset takes as its own."""
    return getattr(estimator, "_descriptions", ())


def _attribute_docstrings(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): inspect.cleandoc(ast.literal_eval(text.value))
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _numpydoc_entries(kind: type) -> dict[str, str]:
    entries = re.findall(r"^(\w+) : .*((?:\n {4}.*)*)", inspect.getdoc(kind) or "", re.MULTILINE)
    return {name: textwrap.dedent(text).strip() for name, text in entries}


def _in_words(hint: Any) -> str:
    """Write a type as numpydoc does. ``Annotated[Any, words]`` supplies its own words."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return str(arguments[1])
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
