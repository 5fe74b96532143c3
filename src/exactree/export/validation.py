"""Checks for the formats that aggregate the trees with their own arithmetic."""

import numpy as np

from exactree.errors import ExportError
from exactree.model import AggregationRule, Model


def check_aggregation(model: Model, format_name: str) -> None:
    if model.schema.offset is not None:
        raise ExportError(
            f"{format_name} has no per-row offset, which this model has from offset or init. "
            "Export SQL or ONNX."
        )
    _check_costs(model, format_name)
    _check_sum_overflow(model, format_name)


def _check_costs(model: Model, format_name: str) -> None:
    if model.costs is None:
        return
    values = np.concatenate([tree.nodes.value[tree.is_leaf] for tree in model.trees])
    is_averaged = model.aggregation.rule is AggregationRule.MEAN and len(model.trees) > 1
    if is_averaged or (model.loss.predict(values) != values.argmax(axis=1)).any():
        raise ExportError(
            f"This model predicts the class of least cost, but {format_name} predicts the most "
            "probable class. Fit with class_weight instead of costs, or export SQL or ONNX."
        )


def _check_sum_overflow(model: Model, format_name: str) -> None:
    if model.is_single_tree:
        return
    if (model.scaled_tree_weights < model.aggregation.tree_weights).any():
        raise ExportError(
            f"{format_name} sums the trees before it divides, which would overflow for these leaf "
            "values. Rescale the target, or export SQL or ONNX."
        )
