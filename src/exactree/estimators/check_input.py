"""scikit-learn's `check_input` argument of a decision tree's methods, which has no effect here."""

from collections.abc import Callable
from functools import wraps
from typing import Any

_METHODS = ("fit", "predict", "predict_proba", "apply", "decision_path")


def accept_check_input[Class: type](cls: Class) -> Class:
    """Let the methods of `cls` take the keyword. The input is validated whatever its value."""
    for name in _METHODS:
        if hasattr(cls, name):
            setattr(cls, name, _drop_check_input(getattr(cls, name)))
    return cls


def _drop_check_input(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(*args: Any, check_input: bool = True, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return call_method
