"""The estimator class registry, the parameters' JSON encoding, and `load`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exactree.errors import ModelFileError
from exactree.estimators.sklearn_trees import convert_sklearn_tree
from exactree.estimators.validation import check_parameters, get_declared_parameters
from exactree.model import Model, read_model

PUBLIC_CLASSES: dict[str, type] = {}

# These do not affect the model. They are not saved, so that the file is the same on any machine.
_RUNTIME_PARAMETERS = ("backend", "max_memory", "n_jobs", "verbose")
_JSON_SCALARS = (type(None), float, int, str, bool)
_PLACEHOLDER_SUFFIX = ", which was not saved>"  # model files contain this text


def load(path: str | os.PathLike[str]) -> Any:
    """Load an estimator from a file that its `save` method wrote.

    Parameters
    ----------
    path : str or path-like
        The model file, or its URI in an object store.

    Returns
    -------
    estimator
        A fitted estimator of the class that saved the file. Its `backend_` is None, and
        `backend`, `n_jobs`, `max_memory` and `verbose` have their default values.

    Raises
    ------
    ModelFileError
        If the file is not a valid model file, or requires a later version of exactree.

    Examples
    --------
    >>> import exactree
    >>> exactree.DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]).save("model.tree")
    >>> exactree.load("model.tree").predict([[1]]).tolist()
    ['yes']
    """
    model = read_model(path)
    try:
        estimator = _decode_value(
            {"estimator": model.estimator_name, "parameters": model.parameters}
        )
        is_valid = estimator._is_classifier == model.is_classifier
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise ModelFileError(
            f"{path} was saved by {model.estimator_name!r} with parameters that this version of "
            "exactree does not support. Upgrade exactree."
        )
    estimator.backend_ = None
    return estimator._set_model(model)


def get_public_name(estimator: Any) -> str:
    """Return the class name that model files store. A user's subclass has its parent's name."""
    return estimator._public_name


def label_model(model: Model, estimator: Any) -> Model:
    """Return `model` with the class name and the parameters of `estimator`."""
    name, parameters = get_public_name(estimator), _encode_parameters(estimator)
    return replace(model, estimator_name=name, parameters=parameters)


def update_model_parameters(estimator: Any) -> None:
    """Record the estimator's own parameters in its model, which a clone of it has fitted."""
    estimator._set_model(label_model(estimator.model_, estimator))


def _encode_parameters(estimator: Any) -> dict[str, Any]:
    return {
        name: _encode_value(getattr(estimator, name))
        for name in get_declared_parameters(estimator)
        if name not in _RUNTIME_PARAMETERS
    }


def _encode_value(value: Any) -> Any:
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, _JSON_SCALARS):  # includes subclasses, such as enum members
        return value
    if isinstance(value, Mapping):
        return {"items": [[_encode_value(key), _encode_value(item)] for key, item in value.items()]}
    value = convert_sklearn_tree(value, PUBLIC_CLASSES)
    if hasattr(value, "_public_name"):
        return {"estimator": get_public_name(value), "parameters": _encode_parameters(value)}
    if isinstance(value, set | frozenset):
        return sorted(map(_encode_value, value), key=repr)
    if hasattr(value, "__len__") and hasattr(value, "__iter__") and not hasattr(value, "fit"):
        return [_encode_value(item) for item in value]
    # A splitter or a random generator, for example. Refitting a loaded estimator fails on this
    # placeholder, with an error that names the parameter.
    return f"<a {type(value).__name__}{_PLACEHOLDER_SUFFIX}"


def _decode_value(value: Any) -> Any:
    """Invert `_encode_value`. Raise LookupError, TypeError or ValueError for invalid input."""
    match value:
        case list():
            return [_decode_value(item) for item in value]
        case {"items": items}:
            return {key: _decode_value(item) for key, item in items}
        case {"estimator": name, "parameters": dict() as parameters}:
            decoded = {key: _decode_value(item) for key, item in parameters.items()}
            return _create_estimator(PUBLIC_CLASSES[name], decoded)
    return value


def _create_estimator(estimator_class: type, parameters: dict[str, Any]) -> Any:
    if parameters.keys() & _RUNTIME_PARAMETERS:
        raise ValueError(f"a model file must not set any of {_RUNTIME_PARAMETERS}")
    if "categorical_search" in get_declared_parameters(estimator_class):
        parameters = {"categorical_search": "exact"} | parameters  # as in every file that lacks it
    saved = {name: value for name, value in parameters.items() if not _is_placeholder(value)}
    try:
        check_parameters(estimator_class(**saved))
    except OverflowError as error:
        raise ValueError("a parameter is too large for a float") from error
    return estimator_class(**parameters)


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(_PLACEHOLDER_SUFFIX)
