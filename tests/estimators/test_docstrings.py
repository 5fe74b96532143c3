"""The public API has complete numpydoc docstrings, and their examples run."""

import dataclasses
import doctest
import inspect
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator, clone

import exactree
import exactree.distributed
from exactree.estimators.tree_view import TreeView
from exactree.evaluation import Evaluation
from exactree.explain.segments import Segments
from exactree.explain.shap import Contributions
from exactree.explain.split_profile import SplitProfile

RESULT_TYPES = [Contributions, Evaluation, Segments, SplitProfile, TreeView]
EXPORTS = [
    getattr(module, name) for module in (exactree, exactree.distributed) for name in module.__all__
]
CLASSES = [*filter(inspect.isclass, EXPORTS), *RESULT_TYPES]
ESTIMATOR_CLASSES = [cls for cls in CLASSES if issubclass(cls, BaseEstimator)]
# Inherited methods are listed once, and scikit-learn's own are omitted.
FUNCTIONS = list(
    dict.fromkeys(
        [*filter(inspect.isfunction, EXPORTS)]
        + [
            method
            for cls in CLASSES
            for name, method in inspect.getmembers(cls, inspect.isfunction)
            if not name.startswith("_") and method.__module__.startswith("exactree.")
        ]
    )
)


def parametrize_objects(name, objects):
    return pytest.mark.parametrize(name, objects, ids=lambda item: item.__qualname__)


def parse_docstring(documented):
    assert documented.__doc__, "the docstring is missing"
    docstring = NumpyDocString(inspect.cleandoc(documented.__doc__))
    assert any(docstring["Summary"]), "the summary is missing"
    return docstring


def get_entries(documented, section):
    """Return the type of each name in a docstring section. Every entry must have a description."""
    types = {}
    for entry in parse_docstring(documented)[section]:
        assert entry.desc, f"{entry.name or entry.type} has no description"
        names = (entry.name or entry.type).split(",")
        types |= {name.strip(" *"): entry.type for name in names}
    return types


@parametrize_objects("cls", CLASSES)
def test_every_class_has_a_summary(cls):
    parse_docstring(cls)


@parametrize_objects("cls", ESTIMATOR_CLASSES)
def test_every_estimator_parameter_is_documented_with_its_default(cls):
    entries, defaults = get_entries(cls, "Parameters"), cls().get_params()
    assert entries.keys() == defaults.keys()
    for name, default in defaults.items():
        assert entries[name].endswith(f", default={default!r}"), name
    assert parse_docstring(cls)["Examples"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_fitted_attribute_is_documented(name):
    model = clone(ESTIMATORS[name]).set_params(backend="numpy")
    if "oob_score" in model.get_params():
        model.set_params(oob_score=True)
    model.fit(*make_dataset_for(name))
    attributes = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    assert attributes <= get_entries(type(model), "Attributes").keys()


@parametrize_objects("cls", RESULT_TYPES)
def test_every_attribute_of_a_result_is_documented(cls):
    members = inspect.getmembers(cls, lambda member: isinstance(member, property | cached_property))
    names = [name for name, _ in members] + list(getattr(cls, "_fields", ()))
    if dataclasses.is_dataclass(cls):
        names += [field.name for field in dataclasses.fields(cls)]
    attributes = {name for name in names if not name.startswith("_")}
    assert attributes <= get_entries(cls, "Attributes").keys()


def test_the_tree_view_has_exactly_its_documented_attributes():
    tree = exactree.DecisionTreeClassifier().fit([[0], [1]], [0, 1]).tree_
    attributes = {name for name in dir(tree) if not name.startswith("_")}
    attributes -= {name for name, _ in inspect.getmembers(tree, inspect.ismethod)}
    assert attributes == get_entries(TreeView, "Attributes").keys()


@parametrize_objects("function", FUNCTIONS)
def test_every_function_documents_its_parameters_and_result(function):
    signature = inspect.signature(function)
    parameters = [name for name in signature.parameters if name != "self"]
    assert list(get_entries(function, "Parameters")) == parameters
    if signature.return_annotation is not None:
        assert get_entries(function, "Returns") or get_entries(function, "Yields")


@parametrize_objects(
    "documented", [item for item in CLASSES + FUNCTIONS if ">>>" in (item.__doc__ or "")]
)
def test_the_examples_print_their_documented_output(documented, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(
        documented.__doc__, {}, documented.__qualname__, filename=None, lineno=0
    )
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(examples, out=report.append).failed, "".join(report)


def test_the_reference_lists_every_public_name():
    lines = (Path(__file__).parents[2] / "docs/reference.rst").read_text().splitlines()
    listed_names = {line.rpartition(".")[2] for line in lines if line.startswith("   ")}
    assert {item.__name__ for item in EXPORTS + RESULT_TYPES} <= listed_names


def test_estimators_work_when_docstrings_are_stripped():
    code = "import exactree; exactree.CARTClassifier().fit([[0], [1]], [0, 1])"
    subprocess.run([sys.executable, "-OO", "-c", code], check=True)
