"""One tree as scikit-learn's `Tree`."""

import numpy as np
from sklearn.tree import _tree, _utils

from exactree.export.binary_tree import BinaryTree
from exactree.export.sklearn.features import NO_COLUMN, FeatureLayout
from exactree.export.sklearn.thresholds import ThresholdConverter


def binarize_tree(
    layout: FeatureLayout, tree_index: int, converter: ThresholdConverter
) -> BinaryTree:
    source = layout.model.trees[tree_index]
    is_direct = ~source.is_leaf & (layout.branch_columns[tree_index] == NO_COLUMN)
    return BinaryTree(source, is_direct, layout.is_categorical, converter.convert_thresholds)


def to_sklearn_tree(
    layout: FeatureLayout, tree_index: int, binary: BinaryTree, source_values: np.ndarray
) -> _tree.Tree:
    """`source_values` has a row for each node of the source tree."""
    source_nodes, is_split = layout.model.trees[tree_index].nodes, binary.is_split
    column = layout.branch_columns[tree_index][binary.source_nodes]
    column = np.where(column == NO_COLUMN, layout.feature_columns[binary.feature], column)
    nodes = np.zeros(len(binary), _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = binary.left_child, binary.right_child
    nodes["feature"] = np.where(is_split, column, _tree.TREE_UNDEFINED)
    nodes["threshold"] = np.where(is_split, binary.threshold, _tree.TREE_UNDEFINED)
    nodes["split_kind"] = np.where(is_split, _utils.SPLIT_NUMERIC, _utils.SPLIT_LEAF)
    nodes["missing_go_to_left"] = binary.is_missing_left
    nodes["impurity"] = binary.gather_means(source_nodes.impurity)
    nodes["n_node_samples"] = binary.gather_sums(source_nodes.n_rows)
    nodes["weighted_n_node_samples"] = binary.gather_sums(source_nodes.weight)
    layout.fill_categorical_fields(nodes, binary)
    values, n_categories = binary.gather_means(source_values), layout.count_categories()
    target = layout.model.schema.target
    n_classes = target.value_counts if target.outputs else np.array([values.shape[1]])
    tree = _tree.Tree(len(n_categories), n_classes.astype(np.intp), len(n_classes), n_categories)
    tree.__setstate__(
        {
            "max_depth": binary.max_depth,
            "node_count": len(nodes),
            "nodes": nodes,
            "values": target.stack_values(values),
        }
    )
    return tree
