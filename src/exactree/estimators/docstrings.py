"""Completes numpydoc docstrings at import time, so that shared entries are written only once."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from textwrap import indent
from typing import Any

from exactree.estimators.validation import get_declared_parameters
from exactree.utils import startup

_SECTION_HEADER = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^\**(\w+).*(?:\n+ .*)*", re.MULTILINE)  # a name line and its indented text
_SUMMARY = ""  # the key of the text before the first section

SHARED_METHOD_PARAMETERS = """
Parameters
----------
X : table-like
    The input rows, in any form that `fit` accepts. Named columns are matched to the training
    features by name, and the columns of an array by position.
y : str or array-like of shape (n_rows,), default=None
    The target values, or the name of their column in `X`. None uses the name of the training
    target.
sample_weight : str or array-like of shape (n_rows,), default=None
    The row weights, or the name of their column in `X`. None gives every row a weight of 1.
offset : str, float or array-like of shape (n_rows,), default=None
    The offsets of a model that was fitted with `offset`: the name of their column in `X`, one
    value for all rows, or one for each. None uses the name of the training column.
pos_label : class label or str, default=None
    The positive class of a classifier. None is 1 or True if that is one of two classes, and
    otherwise the rarest class in training.
tree : int, default=0
    The index of the tree in an ensemble.
max_depth : int, default=None
    The depth of the deepest nodes to show; the root has depth 0. None sets no limit.
max_leaves : int, default=32
    The maximum number of leaves to draw. Nodes are expanded in order of decreasing weight.
"""


def add_shared_parameters[Method: Callable[..., Any]](
    source: str | None = SHARED_METHOD_PARAMETERS,
) -> Callable[[Method], Method]:
    """Return a decorator that documents a method's remaining parameters from docstring `source`."""

    def complete_docstring(method: Method) -> Method:
        if method.__doc__ is not None and not startup.is_fit_only:  # `python -OO` strips docstrings
            entries = _parse_entries(source, "Parameters")
            entries = entries | _parse_entries(method.__doc__, "Parameters")
            names = [name for name in inspect.signature(method).parameters if name != "self"]
            parameters = "\n".join(entries[name] for name in names)
            method.__doc__ = _insert_sections(method.__doc__, {"Parameters": parameters})
        return method

    return complete_docstring


def build_class_docstring(estimator_class: Any, common_base: type) -> str:
    """Return the class's docstring with generated Parameters and Attributes sections.

    Positional parameters come first, and those of `common_base` last.
    """
    common_names = get_declared_parameters(common_base)
    declarations = sorted(
        fields(estimator_class), key=lambda item: (item.kw_only, item.name in common_names)
    )
    parameters = [_format_parameter(estimator_class, item.name) for item in declarations]
    attributes = _collect_attributes(estimator_class)
    sections = {"Parameters": "\n".join(parameters), "Attributes": "\n".join(attributes)}
    return _insert_sections(estimator_class.__doc__, sections)


def _format_parameter(estimator_class: type, name: str) -> str:
    """Combine the class's own constraints and default with the nearest declaration's text."""
    parameter = get_declared_parameters(estimator_class)[name]
    type_names = " or ".join(constraint.type_name for constraint in parameter.constraints)
    declarations = (
        vars(base).get("__dataclass_fields__", {}).get(name) for base in estimator_class.__mro__
    )
    docs = (item.metadata["parameter"].doc for item in declarations if item is not None)
    header = f"{name} : {type_names}, default={parameter.default!r}"
    return _format_entry(header, next(filter(None, docs)))


def _collect_attributes(estimator_class: type) -> list[str]:
    """Return the entries of the fitted properties, and of the bases' Attributes sections."""
    entries: dict[str, str] = {}
    for base in reversed(estimator_class.__mro__):
        if not base.__module__.startswith("exactree."):
            continue
        entries |= _parse_entries(base.__doc__, "Attributes")
        for name, member in vars(base).items():
            if isinstance(member, property) and name.endswith("_"):
                # A fitted property's docstring is "type: description".
                type_name, _, description = (member.__doc__ or "").partition(": ")
                entries[name] = _format_entry(f"{name} : {type_name}", description)
    return [entries[name] for name in sorted(entries)]


def _format_entry(header: str, description: str) -> str:
    return f"{header}\n{_indent_description(description)}"


@cache
def _indent_description(description: str) -> str:
    return indent(inspect.cleandoc(description), "    ")


def _parse_sections(docstring: str) -> dict[str, str]:
    summary, *parts = _SECTION_HEADER.split(inspect.cleandoc(docstring))
    return {_SUMMARY: summary, **dict(zip(parts[::2], parts[1::2], strict=True))}


@cache
def _parse_entries(docstring: str | None, section: str) -> dict[str, str]:
    text = _parse_sections(docstring or "").get(section, "")
    return {match[1]: match[0] for match in _ENTRY.finditer(text)}


def _insert_sections(docstring: str, new_sections: dict[str, str]) -> str:
    """Insert `new_sections` after the summary, replacing any that have the same titles."""
    sections = _parse_sections(docstring)
    blocks = [sections.pop(_SUMMARY).rstrip()]
    other_sections = {title: text for title, text in sections.items() if title not in new_sections}
    for title, text in (new_sections | other_sections).items():
        blocks.append(f"{title}\n{'-' * len(title)}\n{text.rstrip()}")
    return "\n\n".join(blocks) + "\n"
