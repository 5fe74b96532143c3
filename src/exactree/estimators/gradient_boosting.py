"""The gradient boosting estimators."""

from copy import copy
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from exactree.data.offsets import OffsetInput
from exactree.errors import ParameterError
from exactree.estimators.base import Estimator, generate_init, read_for_fit, register_estimator
from exactree.estimators.base_ensemble import (
    BaseBoosting,
    BaseBoostingClassifier,
    declare_warm_start,
)
from exactree.estimators.base_tree import BaseTree, BinaryGrowthParameters
from exactree.estimators.decision_tree import DecisionTreeRegressor
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.offsets import (
    add_offset_parameter,
    declare_init,
    fit_init_estimator,
    predict_init_offsets,
)
from exactree.estimators.parameters import declare_class_weight, declare_max_depth
from exactree.estimators.persistence import label_model
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.tree_grid import TreeGrid
from exactree.estimators.validation import (
    NON_NEGATIVE,
    NONE,
    OPEN_UNIT_INTERVAL,
    POSITIVE,
    POSITIVE_UP_TO_ONE,
    SEQUENCE,
    allow_integers,
    allow_interval,
    allow_strings,
    check_parameters,
    declare_parameter,
)
from exactree.model import Model
from exactree.model.redaction import redact_model
from exactree.training.boosting_state import (
    OOB_IMPROVEMENT,
    OOB_LOSS,
    TRAINING_LOSS,
    VALIDATION_LOSS,
)
from exactree.training.constraints import MAX_INTERACTION_SIZES
from exactree.training.context import FitContext
from exactree.training.gradient_boosting import (
    LOG_LINK_LOSSES,
    Monitor,
    fit_gradient_boosting,
)
from exactree.training.params import GradientBoostingParams


@generate_init
class BaseGradientBoosting(BaseBoosting, BinaryGrowthParameters):
    """The base class of the gradient boosting estimators."""

    if TYPE_CHECKING:
        loss: str
        init: Any

    n_estimators: int = declare_parameter(
        100, allow_integers(1), doc="The maximum number of boosting iterations."
    )
    max_depth: int | None = declare_max_depth(3)
    learning_rate: float = declare_parameter(
        0.1, POSITIVE, doc="The multiplier of each tree's leaf values."
    )
    l2_regularization: float = declare_parameter(
        0.0,
        NON_NEGATIVE,
        doc="""The L2 penalty on leaf values, which is added to each node's sum of hessians. With
        non-integer sample weights, it is relative to the mean weight.""",
    )
    subsample: float = declare_parameter(
        1.0,
        POSITIVE_UP_TO_ONE,
        doc="The fraction of the rows to sample in each iteration, without replacement.",
    )
    colsample_bytree: float = declare_parameter(
        1.0, POSITIVE_UP_TO_ONE, doc="The fraction of the features to sample in each iteration."
    )
    interaction_cst: Any = declare_parameter(
        None,
        allow_strings(*MAX_INTERACTION_SIZES),
        SEQUENCE,
        NONE,
        doc="""Groups of columns, by name or position, as in `[["age", "income"], ["debt"]]`. The
        splits on a path from a tree's root all use columns of one group. The columns that are not
        listed form one more group. "pairwise" allows any two columns on a path, and
        "no_interactions" any one.""",
    )
    n_iter_no_change: int | None = declare_parameter(
        None,
        allow_integers(1),
        NONE,
        doc="""Stop after this many iterations without a new lowest validation loss, and keep the
        iterations up to the best one. None disables early stopping.""",
    )
    validation_fraction: float = declare_parameter(
        0.1,
        OPEN_UNIT_INTERVAL,
        doc="""The fraction of the rows to hold out for early stopping, unless `fit` is given
        `validation`.""",
    )
    tol: float = declare_parameter(
        1e-4,
        NON_NEGATIVE,
        doc="The relative decrease in validation loss that counts as an improvement.",
    )

    warm_start: bool = declare_warm_start()

    _params_type = GradientBoostingParams

    evaluate = add_offset_parameter(Estimator.evaluate)
    explain = add_offset_parameter(Estimator.explain)
    report = add_offset_parameter(Estimator.report)
    staged_predict = add_offset_parameter(BaseBoosting.staged_predict)
    staged_score = add_offset_parameter(BaseBoosting.staged_score)

    @add_shared_parameters(Estimator.fit.__doc__)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        validation: Any = None,
        monitor: Any = None,
    ) -> Self:
        """Fit the boosted trees to a table.

        Parameters
        ----------
        offset : str or array-like of shape (n_rows,) or (n_rows, n_classes), default=None
            A term that is added to each row's raw prediction, or the name of its column in `X`.
            Under a log link it is the logarithm of the exposure, and for a classifier log-odds.
            Prediction then requires it too. More than two classes need one column per class.
        validation : tuple, default=None
            A validation set, as `(X, y)`, `(X, y, sample_weight)` or
            `(X, y, sample_weight, offset)`, which is scored after each iteration. It replaces
            `validation_fraction`.
        monitor : callable, default=None
            Called after each iteration as `monitor(i, estimator, losses)`, with the iteration's
            index, a copy of the estimator as fitted so far, and a dict of its mean losses. If it
            returns True, the fit stops.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_parameters(self)
        init = None
        if hasattr(self.init, "fit"):
            init = getattr(self, "_init", None) if self._get_previous_model() else None
            if init is None:
                init = fit_init_estimator(self.init, X, y, sample_weight, offset)
            offset = self._predict_init(init, X)
        if isinstance(validation, tuple | list) and 2 <= len(validation) <= 4:
            X_val, y_val, weights_val, offset_val = (*validation, None, None)[:4]
            offset_val = offset_val if init is None else self._predict_init(init, X_val)
            validation = (OffsetInput(X_val, offset_val), y_val, weights_val)
        data = read_for_fit(self, X, y, sample_weight, offset=offset)
        self._fit_data(
            data, validation, monitor=monitor and partial(self._call_monitor, monitor, init)
        )
        self._init = init
        return self

    @wraps(BaseBoosting.apply)
    def apply(self, X: Any) -> np.ndarray:
        return super().apply(self._attach_zero_offset(X))

    @wraps(Estimator.shap_values)
    def shap_values(self, X: Any) -> Any:
        return super().shap_values(self._attach_zero_offset(X))

    @wraps(Estimator.save)
    def save(self, path: Any) -> None:
        if getattr(self, "_init", None) is not None:
            raise ParameterError(
                "A model file cannot hold the init estimator. Pickle the model, or fit it with "
                "the estimator's raw predictions as offset."
            )
        super().save(path)

    @property
    def estimators_(self) -> Any:
        """list of estimators: Each tree, as a fitted single-tree estimator, by iteration.

        `estimators_[i, k]` is the tree of iteration `i` for output `k`.
        """
        return super().estimators_

    @property
    def init_(self) -> Any:
        """estimator: The fitted copy of `init`. Defined only if that is an estimator."""
        if getattr(self, "_init", None) is None:
            raise AttributeError("init_ is defined only after a fit with an estimator as init.")
        return self._init

    @property
    def n_trees_per_iteration_(self) -> int:
        """int: The number of classes if there are more than two, and otherwise 1."""
        return self.model_.aggregation.trees_per_stage

    @property
    def oob_scores_(self) -> np.ndarray:
        """ndarray of shape (n_iterations,): The mean loss of each iteration's unsampled rows.

        Defined only if `subsample` is below 1.
        """
        return self._get_fit_attribute(OOB_LOSS)

    @property
    def oob_score_(self) -> float:
        """float: The last value of `oob_scores_`."""
        return float(self.oob_scores_[-1])

    @property
    def oob_improvement_(self) -> np.ndarray:
        """ndarray of shape (n_iterations,): How much each iteration lowers the loss of those rows.

        Defined only if `subsample` is below 1.
        """
        return self._get_fit_attribute(OOB_IMPROVEMENT)

    @property
    def n_estimators_(self) -> int:
        """int: The number of iterations kept. Early stopping keeps those up to the best one."""
        return len(self.model_.trees) // self.model_.aggregation.trees_per_stage

    @property
    def train_score_(self) -> np.ndarray:
        """ndarray of shape (n_iterations,): The mean training loss after each iteration run."""
        return self._get_fit_attribute(TRAINING_LOSS)

    @property
    def validation_score_(self) -> np.ndarray:
        """ndarray of shape (n_iterations,): The mean validation loss after each iteration run.

        Defined only with `n_iter_no_change` or `validation`.
        """
        return self._get_fit_attribute(VALIDATION_LOSS)

    def _get_base_estimator(self) -> BaseTree:
        return self._copy_tree_parameters(DecisionTreeRegressor())

    def _list_tree_estimators(self) -> TreeGrid:
        return TreeGrid(super()._list_tree_estimators(), self.n_trees_per_iteration_)

    def _fit_model(
        self, context: FitContext, params: GradientBoostingParams, monitor: Monitor | None = None
    ) -> Model:
        return fit_gradient_boosting(context, params, self._get_previous_model(), monitor)

    def _call_monitor(
        self, monitor: Any, init: Any, iteration: int, model: Model, losses: dict[str, float]
    ) -> Any:
        snapshot = copy(self)._set_model(redact_model(label_model(model, self)))
        snapshot._init = init
        return monitor(iteration, snapshot, losses)

    def _predict_init(self, init: Any, X: Any) -> np.ndarray:
        has_log_link = self.loss in LOG_LINK_LOSSES
        return predict_init_offsets(
            init, X, is_classifier=self._is_classifier, has_log_link=has_log_link
        )

    def _attach_offset(self, X: Any, offset: Any) -> Any:
        if isinstance(X, OffsetInput):  # one method calls another
            return X
        if offset is None and (init := getattr(self, "_init", None)) is not None:
            offset = self._predict_init(init, X)
        return X if offset is None else OffsetInput(X, offset)

    def _attach_zero_offset(self, X: Any) -> Any:
        """For a result that does not depend on the offsets, which `X` then need not have."""
        return X if self.model_.schema.offset is None else OffsetInput(X, 0.0)


@register_estimator
class GradientBoostingClassifier(Classifier, BaseBoostingClassifier, BaseGradientBoosting):
    """Gradient-boosted trees for classification, with exact splits.

    Each split is the best for a Newton step on the loss. An iteration fits one regression tree
    for two classes, and otherwise one per class. In `min_weight_fraction_leaf` and
    `min_impurity_decrease`, a node's weight is its sum of hessians.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import GradientBoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GradientBoostingClassifier(n_estimators=10).fit(X, y)
    >>> model.n_estimators_, len(model.estimators_), model.score(X, y) > 0.95
    (10, 30, True)
    """

    loss: str = declare_parameter(
        "log_loss",
        allow_strings("log_loss", "exponential"),
        doc="The binomial or multinomial log loss, or AdaBoost's exponential loss for two classes.",
    )
    l2_regularization: float = declare_parameter(1.0, NON_NEGATIVE)
    class_weight: Any = declare_class_weight()
    init: Any = declare_init("predict_proba")

    @add_shared_parameters()
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        Returns
        -------
        ndarray of shape (n_rows, n_estimators_, n_trees_per_iteration_)
            The node index of each leaf.
        """
        return super().apply(X).reshape(-1, self.n_estimators_, self.n_trees_per_iteration_)

    predict = add_offset_parameter(Classifier.predict)
    predict_proba = add_offset_parameter(Classifier.predict_proba)
    predict_log_proba = add_offset_parameter(Classifier.predict_log_proba)
    decision_function = add_offset_parameter(BaseBoostingClassifier.decision_function)
    staged_decision_function = add_offset_parameter(BaseBoostingClassifier.staged_decision_function)
    staged_predict_proba = add_offset_parameter(BaseBoostingClassifier.staged_predict_proba)
    score = add_offset_parameter(Classifier.score)


@register_estimator
class GradientBoostingRegressor(Regressor, BaseGradientBoosting):
    """Gradient-boosted trees for regression, with exact splits.

    Each tree is fitted to the negative gradient of the loss. For losses other than the squared
    error, a line search then sets its leaf values.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import GradientBoostingRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GradientBoostingRegressor(n_estimators=500, n_iter_no_change=5)
    >>> model.fit(X[:300], y[:300], validation=(X[300:], y[300:])).n_estimators_ < 500
    True
    """

    loss: str = declare_parameter(
        "squared_error",
        allow_strings("squared_error", "absolute_error", "huber", "quantile", *LOG_LINK_LOSSES),
        doc="""The loss function to minimize. "poisson" is for counts, "gamma" for positive amounts,
        and "tweedie" for amounts that can be 0. Those three have a log link: the trees add up to
        the logarithm of the prediction.""",
    )
    power: float = declare_parameter(
        1.5,
        allow_interval(1, 2, "()"),
        doc="""For "tweedie", the power of the mean to which the variance is proportional.""",
    )
    init: Any = declare_init("predict")
    alpha: float = declare_parameter(
        0.9,
        OPEN_UNIT_INTERVAL,
        doc="""For "quantile", the quantile to predict. For "huber", the quantile of the absolute
        residuals above which the loss is linear.""",
    )

    predict = add_offset_parameter(Regressor.predict)
    score = add_offset_parameter(Regressor.score)
