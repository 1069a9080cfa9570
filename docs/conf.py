"""Sphinx's settings; ``make docs`` builds the site in build/docs."""

from importlib.metadata import version as installed_version
from typing import Any

from docutils import nodes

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


def setup(app: Any) -> None:
    app.connect("missing-reference", link_to_scikit_learn)
