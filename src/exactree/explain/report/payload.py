"""The JSON that the report's script reads: the summary, the charts and the trees."""

from typing import Any

import numpy as np

from exactree.explain.conditions import MissingRule
from exactree.explain.palette import SERIES_COLORS
from exactree.explain.pruning_curve import compute_pruning_curve, get_no_curve_reason
from exactree.explain.report.evaluation_payload import build_evaluation_payload
from exactree.explain.report.numbers import JsonObject, round_numbers
from exactree.explain.report.tree_payload import build_tree_payloads
from exactree.explain.rows import LabeledData
from exactree.explain.validation import check_index
from exactree.model import Model, Predictor
from exactree.utils.strings import escape_unprintable, format_percent, pluralize

_MAX_NODES = 200_000  # over an ensemble's trees; the first tree is always included
_MAX_IMPORTANCES = 25
_MAX_CURVE_POINTS = 400


def build_payload(
    predictor: Predictor, data: LabeledData | None, first_tree: int, pos_label: Any
) -> JsonObject:
    model = predictor.model
    check_index("tree", first_tree, len(model.trees), "model")
    evaluation = None if data is None else build_evaluation_payload(predictor, data, pos_label)
    cumulative_n_nodes = np.cumsum([len(tree) for tree in model.trees[first_tree:]])
    n_included = max(int(np.count_nonzero(cumulative_n_nodes <= _MAX_NODES)), 1)
    tree_indices = range(first_tree, first_tree + n_included)
    return {
        "summary": _format_summary(model),
        "parameters": [
            [name, escape_unprintable(value)] for name, value in model.parameters.items()
        ],
        "nTrees": len(model.trees),
        "omittedTreesNote": _format_omitted_trees(tree_indices, len(model.trees)),
        **build_tree_payloads(model, tree_indices),
        "missingRuleLabels": [rule.label for rule in MissingRule],
        "colors": SERIES_COLORS,
        "importances": _build_importances(model),
        "pruning": None if get_no_curve_reason(model) else _build_pruning_curve(model, data),
        "evaluation": evaluation,
    }


def _format_summary(model: Model) -> list[str]:
    n_leaves = sum(int(tree.is_leaf.sum()) for tree in model.trees)
    return [
        escape_unprintable(model.estimator_name),
        *([] if model.is_single_tree else [pluralize(len(model.trees), "tree")]),
        pluralize(n_leaves, "leaf", "leaves"),
        f"depth {max(len(tree.depth_slices) for tree in model.trees) - 1:,}",
        pluralize(len(model.schema.features), "feature"),
    ]


def _format_omitted_trees(included: range, n_trees: int) -> str:
    if len(included) == n_trees:
        return ""
    span = (
        f"trees {included[0]:,} to {included[-1]:,}"
        if len(included) > 1
        else f"tree {included[0]:,}"
    )
    limit = f", because a page holds up to {_MAX_NODES:,} nodes" * (included.stop < n_trees)
    return (
        f"This page draws only {span} of the {n_trees:,}{limit}. For the others, write a report "
        f"with --tree {included.stop % n_trees}. The importances and metrics cover all the trees."
    )


def _build_importances(model: Model) -> JsonObject | None:
    features, importances = model.schema.features, model.compute_importances()
    order = np.argsort(-importances, kind="stable")[:_MAX_IMPORTANCES]
    if not len(order := order[importances[order] > 0]):
        return None
    notes = []
    if model.credits_surrogates:
        notes.append(
            "Surrogate splits are credited too, in proportion to their agreement, so a feature can "
            "be important though no node splits on it."
        )
    if n_omitted := len(importances) - len(order):
        total = format_percent(np.delete(importances, order).sum())
        notes.append(f"Not shown: {n_omitted:,} more, totaling {total}.")
    return {
        "rows": [
            [
                escape_unprintable(features[i].name),
                importances.item(i),
                format_percent(importances[i]),
            ]
            for i in order
        ],
        "note": " ".join(notes),
    }


def _build_pruning_curve(model: Model, data: LabeledData | None) -> JsonObject | None:
    curve = compute_pruning_curve(model, data)
    n_points, threshold = len(curve.n_leaves), curve.one_se_threshold
    if n_points == 1:
        return None
    points = np.arange(n_points)
    if n_points > _MAX_CURVE_POINTS:
        log_spaced = np.geomspace(1, n_points, _MAX_CURVE_POINTS).round().astype(int) - 1
        points = np.union1d(log_spaced, [series.error.argmin() for series in curve.series])

    def select_points(values: np.ndarray | None) -> list[float | None] | None:
        return None if values is None else round_numbers(values[points])

    return {
        "nLeaves": curve.n_leaves[points].tolist(),
        "currentNLeaves": curve.current_n_leaves,
        "metricName": curve.metric_name,
        "oneSeThreshold": None if threshold is None else round_numbers(np.array([threshold]))[0],
        "series": [
            {"name": name, "error": select_points(error), "standardError": select_points(margin)}
            for name, error, margin in curve.series
        ],
    }
