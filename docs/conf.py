"""Sphinx configuration for `make docs`.

The source directory is the repository root, so that the relative links in the Markdown files work
both in the built site and in a repository view.
"""

import inspect
from pathlib import Path
from typing import Any

import exactree

project = "exactree"
release = exactree.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["*.md", "docs/**", "benchmarks/README.md"]
exclude_patterns = [".*", "build", "docs/templates"]
templates_path = [str(Path(__file__).parent / "templates")]

default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_use_ivar = True
strip_signature_backslash = True  # otherwise `classes_` loses its trailing underscore
napoleon_use_param = False
napoleon_use_rtype = False
myst_heading_anchors = 4

html_theme = "furo"
html_title = f"exactree {release}"
html_show_copyright = False

# Appended to the README at build time, because a repository view would show it as raw text.
_NAVIGATION = """
```{toctree}
:hidden:

docs/tutorial
docs/data
docs/sources
docs/trees
docs/cart
docs/multiway
docs/ensembles
docs/migrating
docs/constraints
docs/evaluating
docs/explaining
docs/exporting
docs/cli
docs/gpu
docs/large-tables
docs/model-file
docs/reference
docs/benchmarks
benchmarks/README
docs/architecture
CONTRIBUTING
CHANGELOG
```
"""


def append_navigation(app: Any, document_name: str, source: list[str]) -> None:
    if document_name == root_doc:
        source[0] += _NAVIGATION


def should_skip_member(
    app: Any, member_type: str, name: str, member: Any, skip: bool, options: Any
) -> bool:
    """Keep only exactree's own methods. Attributes are listed in their class's docstring."""
    return skip or not (inspect.isfunction(member) and member.__module__.startswith("exactree"))


def setup(app: Any) -> None:
    app.connect("source-read", append_navigation)
    app.connect("autodoc-skip-member", should_skip_member)
