"""The numeric input of the formats that take a matrix: codes, ticks and unscaled integers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from exactree.data import Batch, Schema, open_batches
from exactree.utils.arrays import to_host


def get_column_names(schema: Schema) -> list[str]:
    """Return the features' names; for a model fitted to an array, those of all its columns."""
    if schema.has_column_names:
        return [feature.name for feature in schema.features]
    return [*schema.array_column_names]


def get_feature_columns(schema: Schema) -> np.ndarray:
    """Return each feature's index in `get_column_names`."""
    return np.arange(len(schema.features)) if schema.has_column_names else schema.column_indices


def build_feature_matrix(schema: Schema, X: Any, n_columns: int) -> np.ndarray:
    """Return a float64 matrix with the features of `X` in their columns, and 0 elsewhere."""
    features = concatenate_batches(open_batches(X, schema, np.arange(len(schema.features)), {}))
    matrix, columns = np.zeros((len(features), n_columns)), get_feature_columns(schema)
    matrix[:, columns] = features
    # A redacted feature is unused, and some scikit-learn estimators would reject its NaN.
    matrix[:, columns[[feature.is_redacted for feature in schema.features]]] = 0
    return matrix


def concatenate_batches(batches: Iterator[Batch]) -> np.ndarray:
    return np.concatenate([to_host(batch.matrix) for batch in batches])
