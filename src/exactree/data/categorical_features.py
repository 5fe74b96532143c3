"""Resolves scikit-learn's `categorical_features` parameter to column names."""

from typing import Any

import numpy as np

from exactree.data.io.base import Source
from exactree.data.validation import make_unknown_columns_error
from exactree.errors import DataError


def resolve_categorical_features(value: Any, source: Source, names: list[str]) -> list[str]:
    """`names` are the columns that a mask or an index refers to: the `feature_names_in_`."""
    if value is None or isinstance(value, str):  # "from_dtype" is what every fit does
        return []
    items = np.asarray(list(value))
    if not items.size:
        return []
    if items.ndim != 1 or items.dtype.kind not in "biuU":
        raise DataError(
            f"categorical_features must be an array-like of bool, int or str, not of {items.dtype}."
        )
    if items.dtype.kind == "U":
        if unknown := [name for name in items.tolist() if name not in source.names]:
            raise make_unknown_columns_error(unknown, source.names)
        return items.tolist()
    if items.dtype.kind == "b":
        if len(items) != len(names):
            raise DataError(
                f"categorical_features has {len(items)} values, but a boolean mask must have shape "
                f"({len(names)},): one value per column of X."
            )
        items = np.flatnonzero(items)
    elif items.min() < 0 or items.max() >= len(names):
        raise DataError(
            "Each index in categorical_features must be in [0, n_features - 1], and X has "
            f"{len(names)} features."
        )
    return [names[index] for index in items]
