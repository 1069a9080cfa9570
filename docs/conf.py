"""Sphinx's settings; ``make docs`` builds the site in build/docs."""

from importlib.metadata import version as installed_version

project = "sktabembed"
release = installed_version("sktabembed")
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
templates_path = ["templates"]
exclude_patterns = ["templates"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
