"""The `offset` argument of gradient boosting's methods, and the offsets of an `init` estimator."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from exactree.backends.elementary import log
from exactree.data import TrainingData
from exactree.errors import ParameterError
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.sklearn_api import clone
from exactree.estimators.validation import NONE, Constraint, allow_strings, declare_parameter

_EPSILON = float(np.finfo(np.float64).eps)


def add_offset_parameter(method: Callable[..., Any]) -> Any:
    """Return `method`, which takes the input as `X` or `rows`, with a keyword argument `offset`."""
    signature = inspect.signature(method)
    input_name = "X" if "X" in signature.parameters else "rows"

    @wraps(method)
    def call_with_offset(*args: Any, offset: Any = None, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        if (X := bound.arguments.get(input_name)) is not None:
            bound.arguments[input_name] = bound.arguments["self"]._attach_offset(X, offset)
        return method(*bound.args, **bound.kwargs)

    offset = inspect.Parameter("offset", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = [*signature.parameters.values(), offset]
    vars(call_with_offset)["__signature__"] = signature.replace(parameters=parameters)
    return add_shared_parameters()(call_with_offset)


def declare_init(prediction_method: str) -> Any:
    estimator = Constraint(
        description=f"an estimator with fit and {prediction_method}",
        type_name="estimator",
        is_satisfied_by=lambda value: (
            not isinstance(value, type)
            and all(hasattr(value, n) for n in ("fit", prediction_method))
        ),
    )
    doc = f"""What boosting starts from. None is the best constant, and "zero" a raw prediction of
    0. An estimator is fitted to all rows, and its `{prediction_method}` gives each row's start; the
    model then cannot be saved, unlike one that has an `offset`."""
    return declare_parameter(None, allow_strings("zero"), estimator, NONE, doc=doc)


def fit_init_estimator(init: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> Any:
    from sklearn.utils.validation import has_fit_parameter

    if offset is not None or isinstance(X, TrainingData):
        raise ParameterError(
            "An estimator as init cannot be combined with offset, or with the result of read. Set "
            "init=None, and add its raw predictions to offset."
        )
    if sample_weight is None:
        return clone(init).fit(X, y)
    if not has_fit_parameter(init, "sample_weight"):
        raise ParameterError(
            f"The initial estimator {type(init).__name__} does not support sample weights. Use "
            "another init, or do not pass sample_weight."
        )
    return clone(init).fit(X, y, sample_weight=sample_weight)


def predict_init_offsets(init: Any, X: Any, *, is_classifier: bool, has_log_link: bool) -> Any:
    """Return the fitted `init` estimator's predictions, on the scale of the raw predictions."""
    if is_classifier:
        logs = log(np.asarray(init.predict_proba(X), np.float64).clip(_EPSILON, 1))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs
    predictions = np.asarray(init.predict(X), np.float64)
    if has_log_link and not (predictions > 0).all():
        raise ParameterError("Under this loss, init must predict a positive value for every row.")
    return log(predictions) if has_log_link else predictions
