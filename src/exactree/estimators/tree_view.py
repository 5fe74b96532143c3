"""A fitted tree's arrays, under scikit-learn's names."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from exactree.data import Schema
from exactree.estimators.docstrings import add_shared_parameters
from exactree.model import Model, Predictor
from exactree.tree import Tree

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def build_path_matrix(tree: Tree, leaves: np.ndarray) -> "csr_matrix":
    """Return a (n_rows, n_nodes) matrix with a 1 at each node on the path to each of `leaves`."""
    from scipy.sparse import csr_matrix

    nodes, offsets = tree.compute_paths(leaves)
    ones = np.ones(len(nodes), np.int64)
    return csr_matrix((ones, nodes, offsets), shape=(len(leaves), len(tree)))


class TreeView:
    """The node arrays of a fitted tree, as the `tree_` attribute returns them.

    The names are scikit-learn's, but nodes are numbered breadth first, and a row goes left if
    `x < threshold`. Arrays have one entry per node unless another shape is given.

    Attributes
    ----------
    node_count : int
        The number of nodes.
    capacity : int
        The same as `node_count`.
    n_leaves : int
        The number of leaves.
    max_depth : int
        The depth of the deepest leaf; the root has depth 0.
    n_features : int
        The estimator's `n_features_in_`.
    n_outputs : int
        The number of targets.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes, or 1 for regression.
    children_left : ndarray of int
        The left child, or -1 at a leaf. Undefined if any node has more than two children.
    children_right : ndarray of int
        The right child, or -1 at a leaf. Undefined if any node has more than two children.
    first_child : ndarray of int
        The first child, or -1 at a leaf. A node's children have consecutive indices.
    n_children : ndarray of int
        The number of children.
    feature : ndarray of int
        The index of the split's column, as in `feature_names_in_`, or -2 at a leaf.
    threshold : ndarray of float
        The float64 nearest to the threshold. It is -2 at a leaf, NaN for a categorical or multiway
        split, and -inf for a split of missing values from present ones.
    split_kind : ndarray of int
        0 for a split at thresholds, 1 for a split by categories, and -1 at a leaf.
    default_branch : ndarray of int
        The position, among the node's children, of the branch for a row that neither the split nor
        a surrogate assigns.
    missing_go_to_left : ndarray of bool
        Whether the default branch is the first child.
    heuristic : ndarray of bool
        Whether the split's grouping of categories comes from a heuristic search.
    figures : dict of str to ndarray
        The method's split statistics by name, such as "gain_ratio". They are NaN at a leaf.
    impurity : ndarray of float
        The impurity.
    value : ndarray of shape (node_count, n_outputs, max(n_classes))
        The class fractions, or the predicted value for regression.
    n_node_samples : ndarray of int
        The number of training rows.
    weighted_n_node_samples : ndarray of float
        The total weight of the training rows.
    """

    def __init__(self, tree: Tree, schema: Schema, statistic_names: tuple[str, ...]) -> None:
        self._tree, self._schema, self._statistic_names = tree, schema, statistic_names
        nodes = tree.nodes
        self.node_count = self.capacity = len(nodes)
        self.n_features = len(schema.array_column_names)
        self.n_classes = schema.target.value_counts.copy()
        self.n_outputs = len(self.n_classes)
        self.impurity, self.value = nodes.impurity, schema.target.stack_values(nodes.value)
        self.n_node_samples, self.weighted_n_node_samples = nodes.n_rows, nodes.weight
        self.n_children, self.default_branch = nodes.n_children, nodes.default_branch

    @add_shared_parameters()
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches.

        Returns
        -------
        ndarray of shape (n_rows,)
            The node index of each row's leaf.
        """
        predictor = self._predictor
        pairs = predictor.map_batches(predictor.read_batches(X), predictor.predict_leaves)
        return np.concatenate([leaves for _, leaves in pairs], dtype=np.intp)

    @add_shared_parameters()
    def decision_path(self, X: Any) -> "csr_matrix":
        """Find the nodes on each row's path from the root to its leaf.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_rows, node_count)
            An indicator matrix, with a 1 where a row passes through a node.
        """
        return build_path_matrix(self._tree, self.apply(X))

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Compute each column's impurity decrease.

        Parameters
        ----------
        normalize : bool, default=True
            Whether to divide by the sum over the columns, instead of by the root's weight.

        Returns
        -------
        ndarray of shape (n_features,)
            The importance of each column.
        """
        schema = self._schema
        fractions = self._tree.sum_gain_by_feature(len(schema.features))
        fractions = np.bincount(schema.column_indices, fractions, self.n_features)
        return fractions / (fractions.sum() or 1) if normalize else fractions * self.impurity[0]

    @property
    def max_depth(self) -> int:
        return len(self._tree.depth_slices) - 1

    @property
    def n_leaves(self) -> int:
        return int(self._tree.is_leaf.sum())

    @cached_property
    def first_child(self) -> np.ndarray:
        return self._scatter_to_nodes(self._tree.first_child[~self._tree.is_leaf], -1)

    @cached_property
    def children_left(self) -> np.ndarray:
        if self.n_children.max() > 2:
            raise AttributeError("This tree is not binary. Use first_child and n_children.")
        return self.first_child

    @cached_property
    def children_right(self) -> np.ndarray:
        return self.children_left + ~self._tree.is_leaf

    @cached_property
    def feature(self) -> np.ndarray:
        return self._scatter_to_nodes(self._schema.column_indices[self._tree.splits.feature], -2)

    @cached_property
    def threshold(self) -> np.ndarray:
        splits, features = self._tree.splits, self._schema.features
        divisors = np.array([round(1 / feature.scale, 6) for feature in features])[splits.feature]
        last_values = splits.rules.items.value[splits.rules.offsets[1:] - 1, 0] / divisors
        has_threshold = ~self._is_subset_split & (splits.rules.sizes <= 2)
        return self._scatter_to_nodes(np.where(has_threshold, last_values, np.nan), -2.0)

    @cached_property
    def split_kind(self) -> np.ndarray:
        return self._scatter_to_nodes(self._is_subset_split.astype(np.int8), -1)

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        return (self.default_branch == 0) & ~self._tree.is_leaf

    @cached_property
    def heuristic(self) -> np.ndarray:
        return self._scatter_to_nodes(self._tree.splits.is_heuristic, False)

    @cached_property
    def figures(self) -> dict[str, np.ndarray]:
        columns = zip(self._statistic_names, self._tree.splits.statistics.T, strict=True)
        return {name: self._scatter_to_nodes(values, np.nan) for name, values in columns}

    @property
    def _is_subset_split(self) -> np.ndarray:
        return (self._schema.is_categorical | self._schema.is_ranked)[self._tree.splits.feature]

    @cached_property
    def _predictor(self) -> Predictor:
        # A new model: a reference to the estimator's would keep this view's cache entry alive.
        return Predictor(
            Model(schema=self._schema, trees=(self._tree,), estimator_name="", parameters={})
        )

    def _scatter_to_nodes(self, split_values: np.ndarray, leaf_value: float) -> np.ndarray:
        values = np.full(self.node_count, leaf_value, split_values.dtype)
        values[~self._tree.is_leaf] = split_values
        return values
