"""One tree as the arrays of Treelite's serialization format, version 4."""

import numpy as np

from exactree.data import Schema
from exactree.export.binary_tree import NO_NODE, BinaryTree
from exactree.export.feature_matrix import get_feature_columns
from exactree.tree import Tree
from exactree.utils.arrays import compute_offsets

_LEAF, _NUMERIC_TEST, _CATEGORICAL_TEST = 0, 1, 2
_NO_OPERATOR, _LESS, _LESS_OR_EQUAL = 0, 2, 3

type Fields = dict[str, np.ndarray]


def build_tree_fields(schema: Schema, source: Tree, outputs: np.ndarray) -> Fields:
    """`outputs` has a row for each node of `source`."""
    is_direct = ~source.is_leaf
    is_direct[is_direct] = ~schema.is_categorical[source.splits.feature]
    binary = BinaryTree(source, is_direct, schema.is_categorical, _to_inclusive_thresholds)
    is_categorical = binary.is_split & schema.is_categorical[binary.feature]
    node_type = np.select(
        [is_categorical, binary.is_split], [_CATEGORICAL_TEST, _NUMERIC_TEST], _LEAF
    )
    column = np.where(binary.is_split, get_feature_columns(schema)[binary.feature], NO_NODE)
    return {
        "num_nodes": np.array([len(binary)]),
        "node_type": node_type,
        "cleft": binary.left_child,
        "cright": binary.right_child,
        "split_index": column,
        "default_left": binary.is_missing_left,
        "data_count": binary.gather_sums(source.nodes.n_rows),
        "data_count_present": np.ones(len(binary), bool),
        "sum_hess": binary.gather_sums(source.nodes.weight),
        "sum_hess_present": np.ones(len(binary), bool),
        **_build_threshold_fields(binary, node_type == _NUMERIC_TEST),
        **_build_category_fields(binary, is_categorical),
        **_build_leaf_fields(~binary.is_split, outputs[binary.source_nodes]),
    }


@np.errstate(over="ignore", under="ignore")
def _to_inclusive_thresholds(_: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.nextafter(thresholds, -np.inf)


@np.errstate(over="ignore", under="ignore")
def _build_threshold_fields(binary: BinaryTree, is_numeric: np.ndarray) -> Fields:
    """Restore `x < t`. A split of only the missing values has no such form, and is `x <= inf`."""
    operator = np.where(binary.threshold == np.inf, _LESS_OR_EQUAL, _LESS)
    return {
        "threshold": np.where(is_numeric, np.nextafter(binary.threshold, np.inf), 0),
        "cmp": np.where(is_numeric, operator, _NO_OPERATOR),
    }


def _build_category_fields(binary: BinaryTree, is_categorical: np.ndarray) -> Fields:
    lists = binary.list_categories(is_categorical)
    sizes, is_right = np.zeros(len(binary), np.int64), np.zeros(len(binary), bool)
    sizes[is_categorical], is_right[is_categorical] = lists.sizes, lists.is_right
    return {
        "has_categorical_split": is_categorical.any(keepdims=True),
        "category_list_right_child": is_right,
        **_build_list_fields("category_list", sizes, lists.codes),
    }


def _build_leaf_fields(is_leaf: np.ndarray, outputs: np.ndarray) -> Fields:
    is_scalar = outputs.shape[1] == 1
    has_vector = is_leaf & (not is_scalar)
    return {
        "leaf_value": np.where(is_leaf & is_scalar, outputs[:, 0], 0),
        **_build_list_fields("leaf_vector", has_vector * outputs.shape[1], outputs[has_vector]),
    }


def _build_list_fields(name: str, sizes: np.ndarray, items: np.ndarray) -> Fields:
    offsets = compute_offsets(sizes)
    return {name: items.ravel(), f"{name}_begin": offsets[:-1], f"{name}_end": offsets[1:]}
