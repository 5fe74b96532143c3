"""The input matrix of an exported scikit-learn tree.

It has a column for each feature, then a branch column for each distinct categorical split, which
holds the branch that each row would take there.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.backends import open_backend
from exactree.backends.base import TraversalStarts
from exactree.data import Feature, FeatureKind
from exactree.export.binary_tree import BinaryTree
from exactree.export.feature_matrix import (
    build_feature_matrix,
    concatenate_batches,
    get_feature_columns,
)
from exactree.export.splits import SplitCondition, to_condition_lists
from exactree.model import Model, Predictor
from exactree.model.fractional_instances import disable_default_branches

NO_COLUMN = -1
NOT_CATEGORICAL = -1  # scikit-learn's n_categories for a numeric column
_MAX_NAMED_CATEGORIES = 5  # in the name of a branch column


class FeatureLayout:
    def __init__(self, model: Model) -> None:
        self.model, schema = model, model.schema
        self.is_categorical = schema.is_categorical
        self.feature_columns = get_feature_columns(schema)
        self.column_names = (
            [*map(_format_column_name, schema.features)]
            if schema.has_column_names
            else [*schema.array_column_names]
        )
        # For each tree, each node's branch column.
        self.branch_columns = [np.full(len(tree), NO_COLUMN) for tree in model.trees]
        # For each branch column, the index in the flat forest of one node with that split.
        self._column_nodes: dict[int, int] = {}
        self._assign_branch_columns()

    def _assign_branch_columns(self) -> None:
        model, roots = self.model, self.model.root_indices
        columns: dict[str, int] = {}
        for tree_index, node, conditions in self._iter_categorical_splits():
            key = repr((conditions, model.trees[tree_index].nodes.default_branch[node]))
            if key not in columns:
                columns[key] = len(self.column_names)
                self._column_nodes[columns[key]] = roots[tree_index] + node
                self.column_names.append(self._format_split_name(conditions[0], len(columns)))
            self.branch_columns[tree_index][node] = columns[key]

    def build_matrix(self, X: Any) -> np.ndarray:
        matrix = build_feature_matrix(self.model.schema, X, len(self.column_names))
        if self._column_nodes:
            predictor = Predictor(self.model)
            features = matrix[:, self.feature_columns]
            if predictor.exact_thresholds:
                features = concatenate_batches(predictor.read_batches(X))
            self._fill_branch_columns(predictor, features, matrix)
        return matrix

    def count_categories(self) -> np.ndarray:
        """Return scikit-learn's `n_categories` of each column."""
        return np.full(len(self.column_names), NOT_CATEGORICAL, np.intp)

    def fill_categorical_fields(self, nodes: np.ndarray, binary: BinaryTree) -> None:
        """Complete scikit-learn's `nodes`. A split on a branch column needs no other fields."""

    def set_categorical_attributes(self, estimator: Any, has_encoder: bool) -> None:
        estimator.is_categorical_ = None

    def _iter_categorical_splits(self) -> Iterator[tuple[int, int, list[SplitCondition]]]:
        """Yield (tree index, node, conditions) for each node that needs a branch column."""
        is_own_code = np.array([*map(_is_own_code, self.model.schema.features)])
        for index, tree in enumerate(self.model.trees):
            splits = tree.splits
            is_direct = is_own_code[splits.feature] & (splits.rules.sizes == 2)
            nodes = np.flatnonzero(~tree.is_leaf)[self.is_categorical[splits.feature] & ~is_direct]
            condition_lists = to_condition_lists(tree.nodes.conditions[nodes])
            for node, conditions in zip(nodes, condition_lists, strict=True):
                yield index, node, conditions

    def _format_split_name(self, split: SplitCondition, number: int) -> str:
        feature = self.model.schema.features[split.feature]
        rules = zip(split.values, split.branches, strict=True)
        codes = [int(code) for code, branch in rules if branch == 1]
        if max(split.branches) > 1 or not 0 < len(codes) <= _MAX_NAMED_CATEGORIES:
            return f"branch by {feature.name} (split {number})"
        names = feature.get_category_names()
        return f"{feature.name} in {{{', '.join(names[code] for code in codes)}}} (split {number})"

    def _fill_branch_columns(self, predictor: Predictor, X: np.ndarray, matrix: np.ndarray) -> None:
        """Traverse one level, in a forest in which all nodes have the same leaves as children."""
        forest = predictor.flat_forest
        if self.model.metadata.has_fractional_instances:
            forest = disable_default_branches(forest)
        first_leaf = len(forest.nodes)
        max_children = max(tree.nodes.n_children.max() for tree in self.model.trees)
        nodes = np.concatenate([forest.nodes, np.zeros(max_children, forest.nodes.dtype)])
        nodes["first_child"][nodes["first_child"] > 0] = first_leaf
        forest = forest._replace(nodes=nodes)
        with open_backend("numpy", 1, 0) as backend:
            for column, node in self._column_nodes.items():
                starts = TraversalStarts(
                    row=np.arange(len(X)), node=np.full(len(X), node, np.int32)
                )
                branch = backend.predict_leaves(forest, X, starts) - first_leaf
                matrix[:, column] = np.where(branch < 0, np.nan, branch)


def to_sklearn_input(model: Model, X: Any) -> pa.Table | np.ndarray:
    layout = FeatureLayout(model)
    matrix = layout.build_matrix(X)
    if not model.schema.has_column_names:
        return matrix
    return pa.table([*matrix.T], names=layout.column_names)


def _is_own_code(feature: Feature) -> bool:
    """Return True for a boolean feature whose raw values equal their category codes."""
    return pa.types.is_boolean(feature.type) and feature.categories == (False, True)


def _format_column_name(feature: Feature) -> str:
    """An encoded column gets a suffix, so that scikit-learn rejects a table of raw values."""
    if feature.kind is not FeatureKind.NUMERIC:
        return feature.name if _is_own_code(feature) else f"{feature.name} (code)"
    is_raw = pa.types.is_floating(feature.type) or pa.types.is_integer(feature.type)
    return feature.name if is_raw else f"{feature.name} (count)"
