"""SHAP values as the shap package's `Explanation`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from exactree.data import Batch, Schema, open_batches
from exactree.data.arrow_types import is_integer_or_float
from exactree.errors import DataError, format_install_hint
from exactree.explain.rows import format_input_values
from exactree.utils.arrays import to_host

try:
    import shap
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"to_explanation requires the package {error.name}. {format_install_hint('shap')}."
    ) from error

if TYPE_CHECKING:
    from exactree.explain.shap import Contributions


def build_explanation(contributions: "Contributions", schema: Schema, X: Any) -> shap.Explanation:
    values, base = contributions.values, contributions.base
    data, display_data = (None, None) if X is None else _read_feature_values(schema, X)
    if data is not None and len(data) != len(values):
        raise DataError(
            f"X has {len(data):,} rows, but {len(values):,} were explained. Pass the rows that "
            "shap_values received."
        )
    return shap.Explanation(
        values,
        base_values=np.broadcast_to(base, (len(values), *base.shape)).copy(),
        data=data,
        display_data=display_data,
        feature_names=contributions.features,
        output_names=contributions.classes,
    )


def _read_feature_values(schema: Schema, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the features as numbers, for colors and axes, and as objects, for labels."""
    all_features = np.arange(len(schema.features))
    batches = [*open_batches(X, schema, all_features, {}, with_input_values=True)]
    scales = np.array([feature.scale for feature in schema.features])
    data = np.concatenate([to_host(batch.matrix) for batch in batches]) * scales
    data[:, [feature.is_redacted for feature in schema.features]] = 0  # plots warn of all NaN
    display_data = data.astype(object)
    for index, feature in enumerate(schema.features):
        if feature.categories or not is_integer_or_float(feature.type):
            display_data[:, index] = [name for each in batches for name in _get_labels(each, index)]
    return data, display_data


def _get_labels(batch: Batch, feature: int) -> list[str]:
    if feature not in batch.input_values:  # no split uses it, so it was not read
        return [""] * len(batch.matrix)
    return [name or "missing" for name in format_input_values(batch, feature)]
