"""Bagging and random forests: the mean of trees fitted independently to samples of the rows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from exactree.errors import ParameterError
from exactree.estimators.base import generate_init, register_estimator
from exactree.estimators.base_ensemble import (
    BaseEnsemble,
    declare_base_estimator,
    declare_warm_start,
    resolve_base_estimator,
)
from exactree.estimators.base_tree import BaseTree, BinaryGrowthParameters
from exactree.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.generic.dispatch import GenericDispatchMixin, dispatch_to_generic
from exactree.estimators.parameters import (
    declare_categorical_search,
    declare_class_weight,
    declare_classification_criterion,
    declare_max_features,
    declare_regression_criterion,
)
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.tree_view import build_path_matrix
from exactree.estimators.validation import (
    BOOLEAN,
    FRACTION,
    NONE,
    POSITIVE,
    Constraint,
    allow_integers,
    declare_parameter,
)
from exactree.model import Model
from exactree.training.bagging import OOB_SCORE, fit_bagging
from exactree.training.context import FitContext
from exactree.training.params import BaggingParams
from exactree.training.tree_sampler import TreeSampler
from exactree.utils.arrays import compute_offsets

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_OOB_OUTPUT_NAMES = ("oob_decision_function_", "oob_prediction_")
_MIXED_WARM_START_MESSAGE = "warm_start=True cannot mix single trees with other estimators."


@generate_init
class BaseBootstrapEnsemble(BaseEnsemble):
    """The base class of bagging and random forests.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_rows, n_classes)
        Classifiers only: each training row's out-of-bag class probabilities, or NaN if the row is
        in every tree's sample. Requires `oob_score=True`, and is not saved. Several outputs add a
        last axis.
    oob_prediction_ : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        Regressors only: each training row's out-of-bag prediction, or NaN if the row is in every
        tree's sample. Requires `oob_score=True`, and is not saved.
    """

    bootstrap: bool = declare_parameter(
        True,
        BOOLEAN,
        doc="""Whether rows are sampled with replacement, in proportion to their weights. A row's
        weight in a tree is then its count in the sample, but size limits count the row once.""",
    )
    max_samples: float | None = declare_parameter(
        None,
        allow_integers(1),
        POSITIVE,
        NONE,
        doc="""The number of rows to draw for each tree. A float multiplies the total weight or,
        without `bootstrap`, the row count. None is the number of rows with a positive weight.""",
    )
    oob_score: Any = declare_parameter(
        False,
        BOOLEAN,
        Constraint(description="a function", type_name="callable", is_satisfied_by=callable),
        doc="""Whether to compute `oob_score_` and the out-of-bag predictions. A function
        `metric(y_true, y_pred)` replaces the accuracy or R².""",
    )
    warm_start: bool = declare_warm_start()

    _params_type = BaggingParams

    @property
    def oob_score_(self) -> float:
        """float: The accuracy or R² of the out-of-bag predictions. Requires `oob_score`."""
        return float(self._get_fit_attribute(OOB_SCORE)[0])

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """list of ndarray: Each tree's sample, as sorted row indices with their repetitions.

        It is drawn again on each access, and is not saved.
        """
        return [
            np.arange(sampler.n_rows, dtype=np.int32).repeat(sampler.draw_row_counts(np, index))
            for index, sampler in enumerate(self._get_samplers())
        ]

    def _get_samplers(self) -> list[TreeSampler]:
        self._check_is_fitted()
        if not hasattr(self, "_samplers"):
            raise AttributeError(
                "The trees' samples are not saved, nor pickled if the rows have weights. Fit again."
            )
        return self._samplers

    def _get_tree_seed(self, index: int, default: Any) -> Any:
        return self._samplers[index].get_tree_seed(index) if hasattr(self, "_samplers") else default

    def _fit_model(self, context: FitContext, params: BaggingParams) -> Model:
        previous = self._get_previous_model()
        samplers = [] if previous is None else getattr(self, "_samplers", None)
        result = fit_bagging(context, params, previous, samplers)
        for name in (*_OOB_OUTPUT_NAMES, "_samplers"):
            self.__dict__.pop(name, None)  # from an earlier fit
        if result.samplers is not None:
            self._samplers: list[TreeSampler] = result.samplers
        if result.oob_outputs is not None and self._is_classifier:
            target, outputs = result.model.schema.target, result.oob_outputs
            stacked = target.stack_values(outputs).transpose(0, 2, 1)
            self.oob_decision_function_ = stacked if target.outputs else outputs
        elif result.oob_outputs is not None:
            self.oob_prediction_ = result.model.to_predictions(result.oob_outputs)
        return result.model

    def __getstate__(self) -> dict[str, Any]:
        """Omit the rows' weights, which are training data."""
        state = dict(super().__getstate__())
        if any(sampler.weights is not None for sampler in state.get("_samplers", ())):
            del state["_samplers"]
        return state


class BaseForest(BaseBootstrapEnsemble):
    """The base class of the forests."""

    @property
    def estimator(self) -> BaseTree:
        """An unfitted tree with the forest's parameters."""
        return self._get_base_estimator()

    @add_shared_parameters()
    def decision_path(self, X: Any) -> tuple["csr_matrix", np.ndarray]:
        """Find the nodes on each row's path in each tree.

        Returns
        -------
        indicator : scipy.sparse.csr_matrix of shape (n_rows, n_nodes)
            An indicator matrix, with a 1 where a row passes through a node.
        n_nodes_ptr : ndarray of shape (n_trees + 1,)
            Tree i has the columns from `n_nodes_ptr[i]` up to `n_nodes_ptr[i + 1]`.
        """
        from scipy.sparse import hstack

        trees = self.model_.trees
        matrices = [*map(build_path_matrix, trees, self.apply(X).T)]
        return hstack(matrices, format="csr"), compute_offsets(np.array([*map(len, trees)]))


@generate_init
class BaseBagging(GenericDispatchMixin, BaseBootstrapEnsemble):
    """The base class of the bagging estimators."""

    n_estimators: int = declare_parameter(10, allow_integers(1))
    max_features: float = declare_parameter(
        1.0,
        allow_integers(1),
        FRACTION,
        doc="The count or fraction of the features to sample for each tree.",
    )
    bootstrap_features: bool = declare_parameter(
        False, BOOLEAN, doc="Whether each tree's features are sampled with replacement."
    )
    categorical_search: str = declare_categorical_search(has_base_estimator=True)

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """list of ndarray: The columns drawn for each tree, as indices into `feature_names_in_`.

        The trees in `estimators_` still take all columns of `X`. It is not saved.
        """
        columns, samplers = self.model_.schema.column_indices, self._get_samplers()
        return [columns[sampler.draw_features(index)] for index, sampler in enumerate(samplers)]

    def _fit_generic(self, X: Any, y: Any, sample_weight: Any) -> Any:
        from exactree.estimators.generic.bagging import GenericBagging

        if self.warm_start and self._generic is None and self.__sklearn_is_fitted__():
            raise ParameterError(_MIXED_WARM_START_MESSAGE)
        generic = self._create_generic(GenericBagging, max_features_per_tree=self.max_features)
        generic.fit(X, y, sample_weight, self._generic if self.warm_start else None)
        for name in _OOB_OUTPUT_NAMES:
            self.__dict__.pop(name, None)  # from an earlier fit
            if hasattr(generic, name):
                setattr(self, name, getattr(generic, name))
        self._samplers = generic.samplers
        return generic

    def _create_params(self, **extra_fields: Any) -> Any:
        return super()._create_params(max_features_per_tree=self.max_features, **extra_fields)

    def _get_previous_model(self) -> Model | None:
        if self.warm_start and self._generic is not None:
            raise ParameterError(_MIXED_WARM_START_MESSAGE)
        return super()._get_previous_model()


@register_estimator
@dispatch_to_generic
class BaggingClassifier(Classifier, BaseBagging):
    """Bagged classification trees of any kind.

    Each tree is fitted to a sample of the rows and features, and the class probabilities are
    averaged over the trees.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import BaggingClassifier, C45Classifier
    >>> X, y = load_iris(return_X_y=True)
    >>> BaggingClassifier(C45Classifier(), n_estimators=5).fit(X, y).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    estimator: Any = declare_base_estimator(
        is_classifier=True, default_text="DecisionTreeClassifier()"
    )

    @property
    def decision_function(self) -> Callable[[Any], np.ndarray]:
        """The mean of the estimators' `decision_function(X)`. Defined only if they have one."""
        if not hasattr(self.estimator, "decision_function"):
            raise AttributeError("decision_function requires an estimator that has one.")
        return self._compute_decision_scores

    def _compute_decision_scores(self, X: Any) -> np.ndarray:
        self._check_is_fitted()
        return self._generic.decision_function(X)

    def _get_base_estimator(self) -> BaseTree:
        return resolve_base_estimator(self.estimator, DecisionTreeClassifier())


@register_estimator
@dispatch_to_generic
class BaggingRegressor(Regressor, BaseBagging):
    """Bagged regression trees of any kind.

    Each tree is fitted to a sample of the rows and features, and the predictions are averaged
    over the trees.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import BaggingRegressor, CARTRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = BaggingRegressor(CARTRegressor(select="none"), n_estimators=5).fit(X, y)
    >>> len(model.estimators_), model.score(X, y) > 0.5
    (5, True)
    """

    estimator: Any = declare_base_estimator(
        is_classifier=False, default_text="DecisionTreeRegressor()"
    )

    def _get_base_estimator(self) -> BaseTree:
        return resolve_base_estimator(self.estimator, DecisionTreeRegressor())


@register_estimator
class RandomForestClassifier(Classifier, BaseForest, BinaryGrowthParameters):
    """A random forest of classification trees with exact splits.

    Each tree is fitted to a bootstrap sample, and samples `max_features` features in each node.
    The class probabilities are averaged over the trees.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import RandomForestClassifier
    >>> model = RandomForestClassifier(20, oob_score=True).fit(*load_iris(return_X_y=True))
    >>> model.oob_score_ > 0.9
    True
    """

    n_estimators: int = declare_parameter(100, allow_integers(1), kw_only=False)
    criterion: str = declare_classification_criterion()
    max_features: Any = declare_max_features("sqrt")
    class_weight: Any = declare_class_weight(allows_subsample=True)

    def _get_base_estimator(self) -> BaseTree:
        return self._copy_tree_parameters(DecisionTreeClassifier())


@register_estimator
class RandomForestRegressor(Regressor, BaseForest, BinaryGrowthParameters):
    """A random forest of regression trees with exact splits.

    Each tree is fitted to a bootstrap sample, and samples `max_features` features in each node.
    The predictions are averaged over the trees.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> RandomForestRegressor(20, max_depth=4).fit(X, y).score(X, y) > 0.5
    True
    """

    n_estimators: int = declare_parameter(100, allow_integers(1), kw_only=False)
    criterion: str = declare_regression_criterion()
    max_features: Any = declare_max_features(1.0)

    def _get_base_estimator(self) -> BaseTree:
        return self._copy_tree_parameters(DecisionTreeRegressor())
