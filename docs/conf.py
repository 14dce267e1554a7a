"""Sphinx's settings. The pages are Markdown, and the docstrings are numpydoc's."""

import inspect
import re

project = "isgd"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", project
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or coef_ is shown as coef


def _keep_equations(app, what, name, member, options, lines):
    """An indented paragraph is an equation, to be shown as typed."""
    text = re.sub(r"(?m)^(\S.*)\n\n(?=    \S)", r"\1\n\n::\n\n", "\n".join(lines))
    # In prose, |u| would be a substitution.
    prose = r'(?m)^[\w"].*'
    lines[:] = re.sub(prose, lambda line: line[0].replace("|", r"\|"), text).split("\n")


def _skip_foreign(app, what, name, member, skip, options):
    """Leave out scikit-learn's own metadata routing, which its manual describes."""
    return skip or name.endswith(("_request", "_metadata_routing")) or None


def _from_init(app, what, name, member, options, signature, returns):
    """Sphinx would take an estimator's parameters from its base's `__new__`."""
    if what == "class" and hasattr(member, "get_params"):
        found = inspect.signature(member).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in found]
        return str(inspect.Signature(bare)), None


def setup(app):
    app.connect("autodoc-process-signature", _from_init)
    app.connect("autodoc-process-docstring", _keep_equations, priority=400)
    app.connect("autodoc-skip-member", _skip_foreign)
