"""The AdaBoost estimators: SAMME for classification, and Drucker's AdaBoost.R2 for regression."""

from typing import Any

import numpy as np

from exactree.estimators.base import generate_init, register_estimator
from exactree.estimators.base_ensemble import (
    BaseBoosting,
    BaseBoostingClassifier,
    declare_base_estimator,
    resolve_base_estimator,
)
from exactree.estimators.base_tree import BaseTree
from exactree.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from exactree.estimators.generic.dispatch import GenericDispatchMixin, dispatch_to_generic
from exactree.estimators.parameters import declare_categorical_search
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.validation import (
    BOOLEAN,
    POSITIVE,
    allow_integers,
    allow_strings,
    declare_parameter,
)
from exactree.model import Model
from exactree.training.adaboost import ESTIMATOR_ERRORS, derive_tree_seed, fit_adaboost
from exactree.training.context import FitContext
from exactree.training.params import AdaBoostParams


@generate_init
class BaseAdaBoost(GenericDispatchMixin, BaseBoosting):
    """The base class of the AdaBoost estimators."""

    n_estimators: int = declare_parameter(
        50,
        allow_integers(1),
        doc="""The maximum number of trees. Boosting stops early at a tree whose weighted error is
        0, or no better than chance.""",
    )
    learning_rate: float = declare_parameter(
        1.0, POSITIVE, doc="The multiplier of each tree's weight."
    )
    resample: bool = declare_parameter(
        False,
        BOOLEAN,
        doc="Whether to fit each tree to a weighted bootstrap sample, not to the weighted rows.",
    )
    categorical_search: str = declare_categorical_search(has_base_estimator=True)

    _params_type = AdaBoostParams

    @property
    def estimator_weights_(self) -> np.ndarray:
        """ndarray of shape (n_trees,): The weight of each tree in `estimators_`."""
        return self.model_.aggregation.tree_weights

    @property
    def estimator_errors_(self) -> np.ndarray:
        """ndarray of shape (n_trees,): The weighted training error of each tree."""
        return self._get_fit_attribute(ESTIMATOR_ERRORS)

    def _fit_model(self, context: FitContext, params: AdaBoostParams) -> Model:
        model, self._seed = fit_adaboost(context, params), context.seed
        return model

    def _fit_generic(self, X: Any, y: Any, sample_weight: Any) -> Any:
        from exactree.estimators.generic.adaboost import GenericAdaBoost

        return self._create_generic(GenericAdaBoost).fit(X, y, sample_weight)

    def _get_tree_seed(self, index: int, default: Any) -> Any:
        return derive_tree_seed(self._seed, index) if hasattr(self, "_seed") else default


@register_estimator
@dispatch_to_generic
class AdaBoostClassifier(Classifier, BaseAdaBoost, BaseBoostingClassifier):
    """AdaBoost for two or more classes, by the SAMME algorithm.

    Each iteration increases the weights of the rows that the previous tree misclassified. The
    prediction is the weighted vote of the trees.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import AdaBoostClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> [int((predicted != y).sum()) for predicted in model.staged_predict(X)]
    [50, 51, 6]
    """

    estimator: Any = declare_base_estimator(
        is_classifier=True, default_text="DecisionTreeClassifier(max_depth=1)"
    )

    def _get_base_estimator(self) -> BaseTree:
        return resolve_base_estimator(self.estimator, DecisionTreeClassifier(max_depth=1))


@register_estimator
@dispatch_to_generic
class AdaBoostRegressor(Regressor, BaseAdaBoost):
    """AdaBoost for regression, by Drucker's AdaBoost.R2 algorithm.

    Each iteration increases the weights of the rows on which the previous tree had a high loss.
    The prediction is the weighted median of the trees' predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import AdaBoostRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> AdaBoostRegressor(n_estimators=10).fit(X, y).score(X, y) > 0.5
    True
    """

    estimator: Any = declare_base_estimator(
        is_classifier=False, default_text="DecisionTreeRegressor(max_depth=3)"
    )
    loss: str = declare_parameter(
        "linear",
        allow_strings("linear", "square", "exponential"),
        doc="""The loss that reweights a row: `e`, `e**2` or `1 - exp(-e)`, where `e` is the row's
        absolute error divided by the largest absolute error.""",
    )
    resample: bool = declare_parameter(True, BOOLEAN)

    def _get_base_estimator(self) -> BaseTree:
        return resolve_base_estimator(self.estimator, DecisionTreeRegressor(max_depth=3))
