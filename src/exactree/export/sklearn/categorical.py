"""The input of an exported tree that has scikit-learn's own categorical splits: the raw columns.

scikit-learn encodes each categorical column, and a split holds a bitset of the codes that go left.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.tree import DecisionTreeRegressor, _utils

from exactree.data import Feature, FeatureKind
from exactree.data.arrow_types import is_integer_or_float
from exactree.data.midpoints import HALF_INTEGER_LIMIT
from exactree.errors import ExportError
from exactree.export.binary_tree import BinaryTree
from exactree.export.feature_matrix import get_column_names
from exactree.export.sklearn.features import NO_COLUMN, FeatureLayout
from exactree.model import AggregationRule, Model
from exactree.utils.arrays import compute_segment_ids

_MAX_CATEGORIES = 256  # the size of the bitset
_ENCODER_ATTRIBUTES = ("_preprocessor", "_categorical_encoder")


class CategoricalLayout(FeatureLayout):
    """Every feature that is not numeric is a categorical column, so no branch column is added."""

    def __init__(self, model: Model) -> None:
        _check_model(model)
        super().__init__(model)
        features = model.schema.features
        self.column_names = get_column_names(model.schema)
        self._is_encoded = np.array([each.kind is not FeatureKind.NUMERIC for each in features])
        self._encoder = DecisionTreeRegressor()
        self._encoder.is_categorical_ = np.zeros(len(self.column_names), bool)
        self._encoder.is_categorical_[self.feature_columns] = self._is_encoded
        encoded = self._encoder._preprocess_X(self._build_category_table(), reset=True)
        # A table of mixed types gives object arrays, which the encoder cannot compare with numbers.
        categories = self._encoder._categorical_encoder.categories_
        categories[:] = [
            each if isinstance(each[0], str) else each.astype(float) for each in categories
        ]
        # By feature and category code, scikit-learn's code.
        self._sklearn_codes = encoded.T[self.feature_columns].astype(np.intp)

    def _assign_branch_columns(self) -> None:
        for tree, columns in zip(self.model.trees, self.branch_columns, strict=True):
            features = tree.splits.feature
            columns[~tree.is_leaf] = np.where(
                self.is_categorical[features], self.feature_columns[features], NO_COLUMN
            )

    def build_matrix(self, X: Any) -> np.ndarray:
        matrix = super().build_matrix(X)
        for feature in np.flatnonzero(self._is_encoded):
            codes = matrix[:, self.feature_columns[feature]]
            is_present = ~np.isnan(codes)
            codes[is_present] = self._sklearn_codes[feature, codes[is_present].astype(np.intp)]
        return matrix

    def count_categories(self) -> np.ndarray:
        return self._encoder._categorical_counts

    def fill_categorical_fields(self, nodes: np.ndarray, binary: BinaryTree) -> None:
        mask = binary.is_split & self._is_encoded[binary.feature]
        features = binary.feature[mask]
        is_left = np.arange(_MAX_CATEGORIES) <= binary.threshold[mask, None]
        subset_rows = np.flatnonzero(self.is_categorical[features])
        lists = binary.list_categories(mask & self.is_categorical[binary.feature])
        is_left[subset_rows] = lists.is_right[:, None]
        is_left[subset_rows[compute_segment_ids(lists.sizes)], lists.codes] ^= True
        bits = np.zeros_like(is_left)
        for index in np.unique(features):
            rows = np.flatnonzero(features == index)
            n_categories = len(self.model.schema.features[index].categories)
            codes = self._sklearn_codes[index, :n_categories]
            bits[rows[:, None], codes] = is_left[rows, :n_categories]
        nodes["left_cat_bitset"][mask] = np.packbits(bits, axis=1, bitorder="little").view("<u4")
        nodes["split_kind"][mask] = _utils.SPLIT_CATEGORICAL_BITSET
        nodes["threshold"][mask] = np.nan

    def set_categorical_attributes(self, estimator: Any, has_encoder: bool) -> None:
        """A forest encodes its input once, so its trees have no encoder."""
        estimator.categorical_features = estimator.is_categorical_ = self._encoder.is_categorical_
        estimator._categorical_counts = self.count_categories()
        for name in _ENCODER_ATTRIBUTES:
            setattr(estimator, name, getattr(self._encoder, name) if has_encoder else None)

    def _build_category_table(self) -> pa.Table | np.ndarray:
        """Return an input whose row i has each feature's category i, or its last category."""
        columns = [pa.array(np.zeros(_MAX_CATEGORIES))] * len(self.column_names)
        for index in np.flatnonzero(self._is_encoded):
            feature = self.model.schema.features[index]
            categories = feature.to_category_array() or pa.array(["0"]).cast(feature.type)
            rows = np.arange(_MAX_CATEGORIES).clip(max=len(categories) - 1)
            columns[self.feature_columns[index]] = categories.take(rows)
        if self.model.schema.has_column_names:
            return pa.table(columns, names=self.column_names)
        return np.array([column.to_pylist() for column in columns], object).T


def _check_model(model: Model) -> None:
    reasons = [*filter(None, map(_find_unsupported_reason, model.schema.features))]
    if model.credits_surrogates or model.metadata.has_fractional_instances:
        reasons.append("scikit-learn has neither surrogate splits nor fractional instances")
    if model.aggregation.rule is not AggregationRule.MEAN:
        reasons.append("scikit-learn has categorical splits only in trees and forests")
    if reasons:
        raise ExportError(
            f"categorical_splits=True cannot represent this model: {reasons[-1]}. Omit that "
            "argument, and encode the input with to_sklearn_input."
        )


def _find_unsupported_reason(feature: Feature) -> str | None:
    if not is_integer_or_float(feature.type) and feature.type not in (pa.string(), pa.bool_()):
        return f"{feature.name!r} has the type {feature.type}, which scikit-learn does not read"
    if len(feature.categories) > _MAX_CATEGORIES:
        return f"{feature.name!r} has more than {_MAX_CATEGORIES} categories"
    if is_integer_or_float(feature.type) and any(
        abs(float(category)) >= HALF_INTEGER_LIMIT for category in feature.categories
    ):
        return f"{feature.name!r} has a category of magnitude 2^52 or more"
    return None
