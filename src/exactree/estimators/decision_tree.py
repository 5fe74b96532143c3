"""Decision trees with scikit-learn's parameters and defaults, and Morgan and Sonquist's AID."""

from typing import Any

from exactree.estimators.base import register_estimator
from exactree.estimators.base_tree import BaseBinaryTree, BaseTree
from exactree.estimators.check_input import accept_check_input
from exactree.estimators.parameters import (
    declare_class_weight,
    declare_classification_criterion,
    declare_max_depth,
    declare_min_samples_leaf,
    declare_splitter,
)
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.validation import NONE, allow_integers, allow_interval, declare_parameter
from exactree.training.params import AidParams, DecisionTreeParams


@register_estimator
@accept_check_input
class DecisionTreeClassifier(Classifier, BaseBinaryTree):
    """A binary classification tree with exact splits.

    A numeric split is the best of all midpoints between adjacent distinct values in its node.
    Categorical features and missing values need no preprocessing. The parameters have
    scikit-learn's names and defaults, except that `random_state` is 0.

    See Also
    --------
    CARTClassifier : Also selects the size of the tree, by cross-validation.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import DecisionTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DecisionTreeClassifier(max_depth=2).fit(X, y)
    >>> model.get_n_leaves(), round(model.score(X, y), 2)
    (3, 0.96)
    """

    criterion: str = declare_classification_criterion()
    splitter: str = declare_splitter("best")
    class_weight: Any = declare_class_weight()

    _params_type = DecisionTreeParams


@register_estimator
@accept_check_input
class DecisionTreeRegressor(Regressor, BaseBinaryTree):
    """A binary regression tree with exact splits.

    A numeric split is the best of all midpoints between adjacent distinct values in its node.
    Categorical features and missing values need no preprocessing. The parameters have
    scikit-learn's names and defaults, except that `random_state` is 0.

    See Also
    --------
    CARTRegressor : Also selects the size of the tree, by cross-validation.

    Examples
    --------
    >>> from exactree import DecisionTreeRegressor
    >>> table = {"rooms": [1, 2, 4, 5], "price": [100, 120, 300, 320]}
    >>> model = DecisionTreeRegressor(max_depth=1).fit(table, "price")
    >>> model.predict({"rooms": [2, 6]})
    array([110., 310.])
    """

    splitter: str = declare_splitter("best")

    _params_type = DecisionTreeParams


@register_estimator
class AIDRegressor(Regressor, BaseTree):
    """Morgan and Sonquist's Automatic Interaction Detection.

    AID repeatedly splits the group (leaf) with the largest sum of squares, by the split with the
    largest between-group sum of squares. Categorical features split into any two subsets, and
    numeric and ordinal features at a threshold.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from exactree import AIDRegressor
    >>> AIDRegressor(max_groups=4).fit(*load_diabetes(return_X_y=True)).get_n_leaves()
    4
    """

    min_group_share: float = declare_parameter(
        0.015,
        allow_interval(0, 1),
        doc="The minimum fraction of the total sum of squares in a group that is split.",
    )
    min_reduction: float = declare_parameter(
        0.006,
        allow_interval(0, 1),
        doc="The minimum fraction of the total sum of squares that a split must remove.",
    )
    min_group_size: float = declare_min_samples_leaf(25)
    max_groups: int | None = declare_parameter(
        50, allow_integers(2), NONE, doc="The maximum number of leaves. None sets no limit."
    )
    max_depth: int | None = declare_max_depth(None)

    _params_type = AidParams
