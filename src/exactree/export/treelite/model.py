"""Assembles converted trees into a Treelite model with the same aggregation."""

from typing import Any

import numpy as np
import pyarrow as pa
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from exactree.data.midpoints import HALF_INTEGER_LIMIT
from exactree.errors import ExportError
from exactree.export.feature_matrix import get_column_names
from exactree.export.splits import collect_thresholds
from exactree.export.treelite.tree import build_tree_fields
from exactree.export.validation import check_aggregation
from exactree.model import AggregationRule, Model, Predictor

_ALL = -1  # the class or target index of a tree whose leaves have a value for each


def to_treelite(model: Model) -> treelite.Model:
    _check_trees(model)
    _check_thresholds(model)
    check_aggregation(model, "Treelite")
    result = _build_single_leaf_trees(model)
    # The builder takes several calls per node, so each tree's arrays are replaced instead.
    for index, tree in enumerate(model.trees):
        accessor = result.get_tree_accessor(index)
        fields = build_tree_fields(model.schema, tree, _compute_node_outputs(model, index))
        for name, values in fields.items():
            accessor.set_field(name, np.ascontiguousarray(values, accessor.get_field(name).dtype))
    return result


def _check_trees(model: Model) -> None:
    if model.aggregation.rule is AggregationRule.MEDIAN:
        raise ExportError(
            f"{model.estimator_name} predicts a weighted median of its trees, but Treelite only "
            "sums or averages them. Export SQL or ONNX."
        )
    if model.metadata.has_fractional_instances:
        raise ExportError(
            "C4.5 divides a row with a missing value among the branches, but Treelite sends it to "
            "one child. Export SQL or ONNX."
        )
    if model.credits_surrogates:
        raise ExportError(
            "Treelite has no surrogate splits. Fit with max_surrogates=0, or export SQL or ONNX."
        )


def _check_thresholds(model: Model) -> None:
    predictor = Predictor(model)
    for index, thresholds in collect_thresholds(predictor).items():
        feature = model.schema.features[index]
        ends = [] if pa.types.is_floating(feature.type) else [*thresholds[:1], *thresholds[-1:]]
        is_large = any(abs(float(end)) >= HALF_INTEGER_LIMIT for end in ends)
        if is_large or index in predictor.exact_thresholds:
            raise ExportError(
                f"Treelite compares float64 values, which cannot hold the {feature.type} values "
                f"near a threshold of {feature.name!r}. Fit to a coarser unit, or export SQL or "
                "ONNX."
            )


def _compute_node_outputs(model: Model, tree_index: int) -> np.ndarray:
    outputs, aggregation = model.compute_weighted_outputs(tree_index), model.aggregation
    if aggregation.rule is AggregationRule.VOTE:
        return outputs / (model.compute_divisor() * max(outputs.shape[1] - 1, 1))
    if tree_index < len(aggregation.base_score):
        # Treelite adds its own base score last, which would round differently.
        return aggregation.base_score[tree_index] + outputs
    return model.schema.target.stack_values(outputs).reshape(len(outputs), -1)


def _build_single_leaf_trees(model: Model) -> treelite.Model:
    """Return a model with the final header, and a placeholder for each tree."""
    aggregation, n_trees, target = model.aggregation, len(model.trees), model.schema.target
    _, n_targets, n_leaf_classes = target.stack_values(model.trees[0].nodes.value[:1]).shape
    n_classes, leaf_size = n_leaf_classes * aggregation.trees_per_stage, n_targets * n_leaf_classes
    task_type, postprocessor = _select_task(model, n_classes)
    class_ids = [index % n_classes if n_leaf_classes == 1 else _ALL for index in range(n_trees)]
    target_ids = [0 if n_targets == 1 else _ALL] * n_trees
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            num_feature=len(get_column_names(model.schema)),
            task_type=task_type,
            average_tree_output=aggregation.rule is AggregationRule.MEAN,
            num_target=n_targets,
            num_class=target.value_counts.tolist() if target.outputs else [n_classes],
            leaf_vector_shape=(n_targets, n_leaf_classes),
        ),
        tree_annotation=TreeAnnotation(num_tree=n_trees, target_id=target_ids, class_id=class_ids),
        postprocessor=PostProcessorFunc(postprocessor),
        base_scores=[0.0] * (n_targets * n_classes),
        attributes=_build_attributes(model),
    )
    for _ in model.trees:
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * leaf_size if leaf_size > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _select_task(model: Model, n_classes: int) -> tuple[str, str]:
    """Return Treelite's task type and postprocessor."""
    rule = model.aggregation.rule
    if not model.is_classifier:
        return "kRegressor", "exponential" if model.aggregation.has_log_link else "identity"
    if n_classes == 1:
        return "kBinaryClf", "sigmoid" if rule is AggregationRule.SUM else "identity"
    return "kMultiClf", "identity_multiclass" if rule is AggregationRule.MEAN else "softmax"


def _build_attributes(model: Model) -> dict[str, Any]:
    """Return what a server needs to encode the input and to name the outputs."""
    schema = model.schema
    return {
        "columns": get_column_names(schema),
        "categories": {
            feature.name: feature.get_category_names()
            for feature in schema.features
            if feature.categories
        },
        **schema.target.describe(),
    }
