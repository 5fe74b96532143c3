"""Routes an ensemble's members to a `GenericEnsemble`, if its base estimator is not a tree."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

from exactree.errors import ParameterError
from exactree.estimators.base import Estimator
from exactree.estimators.base_ensemble import BaseEnsemble, is_single_tree, list_role_parameters
from exactree.estimators.validation import check_parameters, resolve_seed
from exactree.model import Model, Predictor

_METHODS = (
    *("predict", "predict_proba", "decision_function", "score"),
    *("staged_predict", "staged_predict_proba", "staged_decision_function", "staged_score"),
)
_PROPERTIES = (
    *("classes_", "n_features_in_", "feature_names_in_", "oob_score_", "estimator_", "estimators_"),
    *("estimators_features_", "estimator_weights_", "estimator_errors_"),
)


class GenericDispatchMixin(BaseEnsemble):
    """An ensemble whose `estimator` may be of any kind."""

    if TYPE_CHECKING:
        estimator: Any
        _generic: Any = None
    else:
        _generic = None  # the last fit's `GenericEnsemble`, if its estimator was not a tree

    @wraps(Estimator.fit)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if self._has_tree_estimator():
            return super().fit(X, y, sample_weight)
        check_parameters(self)
        if names := list_role_parameters(self):
            raise ParameterError(f"{names[0]} requires a single tree as estimator.")
        self._generic = self._fit_generic(X, y, sample_weight)
        for name in ("_predictor", "backend_"):  # from an earlier fit
            self.__dict__.pop(name, None)
        return self

    def _has_tree_estimator(self) -> bool:
        return self.estimator is None or is_single_tree(self.estimator)

    def _fit_generic(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return the fitted `GenericEnsemble`."""
        raise NotImplementedError

    def _create_generic(self, generic_class: type, **extra_fields: Any) -> Any:
        params = Estimator._create_params(self, tree=None, **extra_fields)
        return generic_class(self.estimator, params, resolve_seed(self.random_state))

    def _create_params(self, **extra_fields: Any) -> Any:
        if not self._has_tree_estimator():
            raise ParameterError("Reading a table requires a single tree as estimator.")
        return super()._create_params(**extra_fields)

    def _set_model(self, model: Model) -> Self:
        self._generic = None
        return super()._set_model(model)

    def _get_predictor(self) -> Predictor:
        if self._generic is not None:
            raise AttributeError(
                f"This requires a single tree as estimator, not {type(self.estimator_).__name__}."
            )
        return super()._get_predictor()

    def __sklearn_is_fitted__(self) -> bool:
        return self._generic is not None or super().__sklearn_is_fitted__()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import get_tags

        tags = super().__sklearn_tags__()
        if not self._has_tree_estimator():
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def dispatch_to_generic[Class: type](cls: Class) -> Class:
    """Make the members that both have use the instance's `_generic`, whenever that is not None."""
    for name in _METHODS:
        if callable(getattr(cls, name, None)):
            setattr(cls, name, _dispatch_method(name, getattr(cls, name)))
    for name in _PROPERTIES:
        if hasattr(cls, name):
            setattr(cls, name, _dispatch_property(name, getattr(cls, name)))
    return cls


def _dispatch_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._generic is None:
            return method(self, *args, **kwargs)
        return getattr(self._generic, name)(*args, **kwargs)

    return call_method


def _dispatch_property(name: str, original: property) -> property:
    def get_value(self: Any) -> Any:
        return original.__get__(self) if self._generic is None else getattr(self._generic, name)

    return property(get_value, doc=original.__doc__)
