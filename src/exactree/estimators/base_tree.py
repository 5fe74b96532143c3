"""Base classes of the single-tree estimators and of the methods that grow binary trees."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from exactree.data import TrainingData
from exactree.estimators.base import Estimator, generate_init
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.parameters import (
    declare_categorical_search,
    declare_max_depth,
    declare_max_features,
    declare_min_samples_leaf,
    declare_min_samples_split,
    declare_regression_criterion,
)
from exactree.estimators.sklearn_api import clone
from exactree.estimators.tree_view import TreeView, build_path_matrix
from exactree.estimators.validation import (
    FRACTION,
    MAPPING,
    NON_NEGATIVE,
    NONE,
    SEQUENCE,
    allow_integers,
    allow_interval,
    allow_strings,
    declare_parameter,
)
from exactree.model import Model
from exactree.pruning.cost_complexity import compute_effective_alphas, compute_subtree_sequence
from exactree.training.constraints import prepare_monotonic_data
from exactree.training.context import FitContext
from exactree.training.params import MethodParams
from exactree.training.single_tree import fit_single_tree
from exactree.training.tree import CANDIDATE_COUNTS, compute_impurity_risk, count_node_features

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from exactree.explain.segments import Segments

# Cached per model, so that a loop over `tree_.feature[node]` does not rebuild the arrays.
_TREE_VIEWS: WeakKeyDictionary[Model, TreeView] = WeakKeyDictionary()


class BaseTree(Estimator):
    """The base class of the estimators that fit a single tree."""

    @property
    def tree_(self) -> TreeView:
        """TreeView: The tree's node arrays, under scikit-learn's names."""
        model = self.model_
        if model not in _TREE_VIEWS:
            statistic_names = model.metadata.statistic_names
            _TREE_VIEWS[model] = TreeView(model.trees[0], model.schema, statistic_names)
        return _TREE_VIEWS[model]

    @add_shared_parameters()
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches.

        In a C4.5 tree, a row with a missing value follows the branch of highest weight.

        Returns
        -------
        ndarray of shape (n_rows,)
            The node index of each row's leaf in `tree_`.
        """
        return self._map_batches(X, self._get_predictor().predict_leaves).astype(np.intp)

    @add_shared_parameters()
    def decision_path(self, X: Any) -> "csr_matrix":
        """Find the nodes on each row's path from the root to its leaf.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_rows, n_nodes)
            An indicator matrix, with a 1 where a row passes through a node.
        """
        return build_path_matrix(self.model_.trees[0], self.apply(X))

    @add_shared_parameters()
    def segments(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        pos_label: Any = None,
        confidence_level: float = 0.95,
    ) -> "Segments":
        """Compute each leaf's target rate or mean on labeled rows, beside its training figures.

        Parameters
        ----------
        confidence_level : float, default=0.95
            The coverage of the confidence intervals.

        Returns
        -------
        Segments
            A `table` with each leaf's rule, row count, rate, confidence interval, lift and
            cumulative gain, and the population stability index `psi`.

        Examples
        --------
        >>> from exactree import DecisionTreeClassifier
        >>> loans = {"debt": [1, 1, 1, 1, 3, 3, 3, 3], "default": [0, 0, 0, 0, 0, 0, 0, 1]}
        >>> segments = DecisionTreeClassifier().fit(loans, "default").segments(loans)
        >>> segments.table.select(["rule", "rate", "lift"]).to_pydict(), segments.psi
        ({'rule': ['debt >= 2', 'debt < 2'], 'rate': [0.25, 0.0], 'lift': [2.0, 0.0]}, 0.0)
        """
        from exactree.explain.segments import compute_segments

        predictor = self._get_predictor()
        batches = predictor.read_labeled_batches(X, y, sample_weight)
        return compute_segments(
            predictor, batches, pos_label, confidence_level, self.backend, self.n_jobs
        )

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        int
            The maximum number of splits between the root and a leaf.
        """
        return len(self.model_.trees[0].depth_slices) - 1

    def get_n_leaves(self) -> int:
        """Return the number of leaves of the tree.

        Returns
        -------
        int
            The leaf count.
        """
        return int(self.model_.trees[0].is_leaf.sum())

    def _fit_model(self, context: FitContext, params: MethodParams) -> Model:
        return fit_single_tree(context, params)


@generate_init
class BinaryGrowthParameters(Estimator):
    """The parameters that control the growth of a binary tree, alone or in an ensemble."""

    max_depth: int | None = declare_max_depth(None)
    min_samples_split: float = declare_min_samples_split(2)
    min_samples_leaf: float = declare_min_samples_leaf(1)
    min_weight_fraction_leaf: float = declare_parameter(
        0.0, allow_interval(0, 0.5), doc="The minimum fraction of the total weight in a leaf."
    )
    min_impurity_decrease: float = declare_parameter(
        0.0,
        NON_NEGATIVE,
        doc="""The minimum impurity decrease of a split, multiplied by its node's fraction of the
        total weight.""",
    )
    max_leaf_nodes: int | None = declare_parameter(
        None,
        allow_integers(2),
        NONE,
        doc="""The maximum number of leaves. The result is the tree that best-first growth gives.
        None sets no limit.""",
    )
    max_features: Any = declare_max_features(None)
    ccp_alpha: float = declare_parameter(
        0.0,
        NON_NEGATIVE,
        doc="""The cost of a leaf in minimal cost-complexity pruning, in units of impurity. 0
        disables this pruning.""",
    )
    categorical_search: str = declare_categorical_search()
    monotonic_cst: Any = declare_parameter(
        None,
        SEQUENCE,
        MAPPING,
        NONE,
        doc="""1 if the prediction must never decrease as a column increases, -1 if it must never
        increase, and 0 for no constraint: one value for each column, or a dict by column name, as
        in `{"debt": 1}`. A classifier must have two classes, and the constraint is on the
        probability of `classes_[1]`.""",
    )

    @property
    def max_features_(self) -> int:
        """int: The number of features that the fit's `max_features` samples in each node."""
        n_features = len(self.model_.schema.features)
        max_features = self.model_.get_tree_parameter("max_features")
        return count_node_features(max_features, n_features, n_features)


@generate_init
class BaseBinaryTree(BinaryGrowthParameters, BaseTree):
    """The base class of the decision trees and CART."""

    criterion: str = declare_regression_criterion()
    split_search: str = declare_parameter(
        "exhaustive",
        allow_strings("exhaustive", "two_stage", "fast"),
        doc="""How a node's features are searched. "two_stage" and "fast" first rank them by the
        impurity decrease of a split on all distinct values. "two_stage" then searches only the top
        `two_stage_features`, so it can miss the best split. "fast" searches until no remaining
        feature can win, so it gives the same tree as "exhaustive".""",
    )
    two_stage_features: float = declare_parameter(
        1,
        allow_integers(1),
        FRACTION,
        doc="""The count or fraction of features that `split_search="two_stage"` searches.
        Features tied with the last of them are searched too.""",
    )

    @add_shared_parameters(Estimator.fit.__doc__)
    def cost_complexity_pruning_path(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit a copy with `ccp_alpha=0`, and compute its minimal cost-complexity pruning path.

        Returns
        -------
        sklearn.utils.Bunch
            Three arrays with one entry per subtree: `ccp_alphas`, the increasing effective
            alphas; `impurities`, the total weighted impurity of the leaves; and `n_leaves`.

        Examples
        --------
        >>> from exactree import DecisionTreeRegressor
        >>> X, y = [[0], [1], [2], [3]], [0, 2, 10, 10]
        >>> path = DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
        >>> path.ccp_alphas.tolist(), path.n_leaves.tolist()
        ([0.0, 0.5, 20.25], [3, 2, 1])
        """
        from sklearn.utils import Bunch

        model = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight).model_
        tree = model.unpruned_tree or model.trees[0]
        risk = compute_impurity_risk(tree)
        path = compute_subtree_sequence(tree, risk, compute_effective_alphas(tree, risk))
        path.n_leaves[0] = tree.is_leaf.sum()  # ccp_alpha=0 keeps even the splits of zero gain
        return Bunch(ccp_alphas=path.alpha, impurities=path.risk, n_leaves=path.n_leaves)

    @property
    def n_candidates_(self) -> int:
        """int: The number of candidate thresholds, summed over nodes and features.

        Defined only if `split_search` is "two_stage" or "fast".
        """
        return int(self._get_fit_attribute(CANDIDATE_COUNTS)[0])

    @property
    def n_candidates_skipped_(self) -> int:
        """int: How many of `n_candidates_` were in features that the search skipped."""
        return int(self._get_fit_attribute(CANDIDATE_COUNTS)[1])

    def _prepare_data(self, data: TrainingData) -> TrainingData:
        return prepare_monotonic_data(data, self.monotonic_cst)
