"""Sphinx's settings; ``make docs`` builds the site in build/docs."""

from importlib.metadata import version as installed_version
from typing import Any

from docutils import nodes

from sktabembed._docstrings import parameter_groups
from sktabembed._estimators.public import PUBLIC_CLASSES

project = "sktabembed"
release = installed_version("sktabembed")
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
templates_path = ["templates"]
exclude_patterns = ["templates"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False


def link_to_scikit_learn(app: Any, environment: Any, node: Any, text: Any) -> Any:
    """Methods that scikit-learn gives us cite its guide, and the build must work offline."""
    if node["reftarget"] == "metadata_routing":
        address = "https://scikit-learn.org/stable/metadata_routing.html"
        return nodes.reference("", "", text, refuri=address)
    return None


def group_parameters(app: Any, kind: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
    """Split the one list that numpydoc has made of an estimator's parameters into its groups."""
    if kind == "class" and value in PUBLIC_CLASSES.values():
        lines.remove(":Parameters:")
        for title, (first, *_) in parameter_groups(value).items():
            start = next(i for i, line in enumerate(lines) if line.startswith(f"    **{first}**"))
            lines[start:start] = [f":{title}:", ""]


def skip_fields(app: Any, kind: str, name: str, value: Any, skip: bool, _: Any) -> bool:
    """Leave out the parameters and plain attributes, which their class's docstring describes."""
    return skip or not (callable(value) or isinstance(value, property))


def setup(app: Any) -> None:
    app.connect("missing-reference", link_to_scikit_learn)
    app.connect("autodoc-process-docstring", group_parameters, priority=600)  # After numpydoc.
    app.connect("autodoc-skip-member", skip_fields)
