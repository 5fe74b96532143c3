"""Converts scikit-learn's own tree estimators to exactree's, for use as a base estimator."""

from collections.abc import Mapping
from typing import Any

from exactree.errors import ParameterError
from exactree.estimators.validation import get_declared_parameters

_CLASS_NAMES = {
    "DecisionTreeClassifier": "DecisionTreeClassifier",
    "DecisionTreeRegressor": "DecisionTreeRegressor",
    # These differ only in their defaults, which `get_params` includes.
    "ExtraTreeClassifier": "DecisionTreeClassifier",
    "ExtraTreeRegressor": "DecisionTreeRegressor",
}


def is_sklearn_tree(value: Any) -> bool:
    """A subclass does not count, because the conversion would drop the methods it overrides."""
    return type(value).__module__.startswith("sklearn.") and type(value).__name__ in _CLASS_NAMES


def convert_sklearn_tree(value: Any, public_classes: Mapping[str, type]) -> Any:
    """Return an exactree tree with the parameters of scikit-learn's, or any other `value` as is."""
    if not is_sklearn_tree(value):
        return value
    import sklearn.tree

    name = _CLASS_NAMES[type(value).__name__]
    parameters, defaults = value.get_params(), getattr(sklearn.tree, name)().get_params()
    changed = {key: item for key, item in parameters.items() if item is not defaults[key]}
    changed.pop("random_state", None)  # the ensemble seeds its trees
    if unknown := sorted(changed.keys() - get_declared_parameters(public_classes[name]).keys()):
        raise ParameterError(f"estimator sets {unknown[0]}, which exactree's {name} does not have.")
    return public_classes[name](**changed)
