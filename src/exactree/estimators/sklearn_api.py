"""What the estimators use from scikit-learn, which `exactree fit` never imports.

No other module that a fit loads may import scikit-learn at its top level.
"""

from copy import deepcopy
from dataclasses import fields
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

from exactree.utils import startup

__all__ = ["BaseEstimator", "ClassifierMixin", "RegressorMixin", "clone"]

if TYPE_CHECKING or not startup.is_fit_only:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
else:

    class BaseEstimator:
        """The part of scikit-learn's class that creating and fitting an estimator needs."""

        def get_params(self) -> dict[str, Any]:
            parameters = {}
            for name in sorted(field.name for field in fields(self)):
                if isinstance(value := getattr(self, name), BaseEstimator):
                    parameters |= {
                        f"{name}__{key}": item for key, item in value.get_params().items()
                    }
                parameters[name] = value
            return parameters

        def set_params(self, **parameters: Any) -> Self:
            for name, value in parameters.items():
                *path, last = name.split("__")
                setattr(reduce(getattr, path, self), last, value)
            return self

    class ClassifierMixin:
        pass

    class RegressorMixin:
        pass

    clone = deepcopy  # a fit clones only unfitted estimators
