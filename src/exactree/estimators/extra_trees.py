"""Extremely randomized trees, and forests of them."""

from typing import Any

from exactree.estimators.bagging import RandomForestClassifier, RandomForestRegressor
from exactree.estimators.base import register_estimator
from exactree.estimators.base_tree import BaseTree
from exactree.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from exactree.estimators.parameters import declare_max_features, declare_splitter
from exactree.estimators.validation import BOOLEAN, declare_parameter


@register_estimator
class ExtraTreeClassifier(DecisionTreeClassifier):
    """An extremely randomized classification tree, for use in an ensemble.

    It is a `DecisionTreeClassifier` with other defaults of `splitter` and `max_features`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import BaggingClassifier, ExtraTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> BaggingClassifier(ExtraTreeClassifier()).fit(X, y).score(X, y) > 0.95
    True
    """

    splitter: str = declare_splitter("random")
    max_features: Any = declare_max_features("sqrt")


@register_estimator
class ExtraTreeRegressor(DecisionTreeRegressor):
    """An extremely randomized regression tree, for use in an ensemble.

    It is a `DecisionTreeRegressor` with another default of `splitter`.

    Examples
    --------
    >>> from exactree import ExtraTreeRegressor
    >>> model = ExtraTreeRegressor().fit([[0.0], [1.0]], [10, 20])
    >>> model.predict([[0.0], [1.0]]).tolist(), bool(0 < model.tree_.threshold[0] <= 1)
    ([10.0, 20.0], True)
    """

    splitter: str = declare_splitter("random")
    max_features: Any = declare_max_features(1.0)


@register_estimator
class ExtraTreesClassifier(RandomForestClassifier):
    """A forest of extremely randomized classification trees (Geurts, Ernst and Wehenkel).

    Each node draws one random split of each of `max_features` features, and takes the best. By
    default each tree is fitted to all the rows. The class probabilities are averaged.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import ExtraTreesClassifier
    >>> model = ExtraTreesClassifier(20, bootstrap=True, oob_score=True)
    >>> model.fit(*load_iris(return_X_y=True)).oob_score_ > 0.9
    True
    """

    bootstrap: bool = declare_parameter(False, BOOLEAN)

    def _get_base_estimator(self) -> BaseTree:
        return self._copy_tree_parameters(ExtraTreeClassifier())


@register_estimator
class ExtraTreesRegressor(RandomForestRegressor):
    """A forest of extremely randomized regression trees (Geurts, Ernst and Wehenkel).

    Each node draws one random split of each of `max_features` features, and takes the best. By
    default each tree is fitted to all the rows. The predictions are averaged.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import ExtraTreesRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ExtraTreesRegressor(20, max_depth=5).fit(X, y).score(X, y) > 0.5
    True
    """

    bootstrap: bool = declare_parameter(False, BOOLEAN)

    def _get_base_estimator(self) -> BaseTree:
        return self._copy_tree_parameters(ExtraTreeRegressor())
