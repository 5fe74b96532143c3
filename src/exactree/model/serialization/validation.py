"""Validates a loaded model before kernels use its indices, thresholds and categories."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind, Schema
from exactree.data.arrow_types import SECONDS_PER_DAY, get_tick_size
from exactree.data.conversion import to_numeric_column, to_numpy_dtype
from exactree.model.model import CLASS_FRACTIONS, MONOTONIC_DIRECTIONS, AggregationRule, Model
from exactree.tree import NO_BRANCH, BranchRules, Nodes, SplitConditions
from exactree.tree.thresholds import is_below
from exactree.utils.arrays import compute_offsets
from exactree.utils.records import Ragged

_MAX_PARAMETER_DEPTH = 32  # nested lists and dicts; `repr` and `clone` recurse on them
_FIT_ATTRIBUTE_SIZES = {"candidates": 2, "oob_score": 1}
_PROBABILITY_SUM_TOLERANCE = 1e-6

_MAX_COMPONENTS = 8  # of a threshold's expansion; 76 digits plus a half need five
_MAX_FLOAT = float(np.finfo(np.float64).max)


class _FeatureBounds:
    """For each feature, the range of its valid thresholds or category codes."""

    def __init__(self, schema: Schema) -> None:
        features = schema.features
        self.exact_bounds = [*map(_compute_bounds, features)]
        self.low, self.high = np.array(self.exact_bounds, np.float64).T
        self.n_categories = schema.category_counts
        self.is_ranked = schema.is_ranked
        self.is_redacted = np.array([feature.is_redacted for feature in features])
        self.is_categorical = schema.is_categorical
        is_numeric = np.array([feature.kind is FeatureKind.NUMERIC for feature in features])
        self.is_float = is_numeric & [pa.types.is_floating(feature.type) for feature in features]
        self.is_integer = is_numeric & ~self.is_float


def _compute_bounds(feature: Feature) -> tuple[float, float]:
    arrow_type = feature.type
    if feature.kind is not FeatureKind.NUMERIC:
        return 0, len(feature.categories) - 1
    if pa.types.is_floating(arrow_type):
        max_value = float(np.finfo(to_numpy_dtype(arrow_type)).max)
        return -max_value, max_value
    if pa.types.is_decimal(arrow_type):
        return -(10**arrow_type.precision), 10**arrow_type.precision
    if pa.types.is_time(arrow_type):
        return 0, float(SECONDS_PER_DAY / get_tick_size(arrow_type))
    if arrow_type == pa.date64():  # display rounds the threshold up to a full day
        return -(2**63), float(2**63 - 2 * SECONDS_PER_DAY / get_tick_size(arrow_type))
    if pa.types.is_integer(arrow_type) or pa.types.is_temporal(arrow_type):
        return np.iinfo(to_numpy_dtype(arrow_type)).min, np.iinfo(to_numpy_dtype(arrow_type)).max
    return math.inf, -math.inf


def check_model(model: Model, forests: Iterable[Ragged[Nodes]]) -> None:
    """Raise ValueError unless `model` is valid.

    `forests` contains its trees concatenated, so that the cost depends on the number of nodes and
    not on the number of trees.
    """
    _check_header(model)
    n_outputs = int(model.schema.target.value_counts.sum())
    if model.schema.target.outputs:
        is_plain = model.costs is None and model.unpruned_tree is None
        is_plain &= not model.metadata.has_fractional_instances
        require_valid(is_plain and model.aggregation.rule is AggregationRule.MEAN, "outputs")
    _check_aggregation(model, n_outputs)
    if model.costs is not None:
        require_valid(
            model.is_classifier and _is_finite_float64(model.costs, (n_outputs, n_outputs)), "costs"
        )
        require_valid(
            (model.costs >= 0).all() and model.aggregation.rule is not AggregationRule.SUM, "costs"
        )
    bounds = _FeatureBounds(model.schema)
    for trees in forests:
        nodes = trees.items
        _check_topology(trees)
        _check_weights(nodes, trees.segment_starts)
        _check_values(nodes.value, model, n_outputs)
        conditions, competitors = nodes.conditions.items, nodes.competitors.items
        require_valid(conditions.rules.sizes.all(), "split conditions")
        for table in (conditions, competitors):
            _check_conditions(table, bounds, model.metadata.statistic_names)
        _check_branches(conditions, nodes.n_children.repeat(nodes.conditions.sizes))
        competitors = competitors[competitors.rules.sizes > 0]
        _check_branches(
            competitors,
            np.maximum(competitors.rules.sizes, bounds.n_categories[competitors.feature]) + 1,
        )
    _check_fit_attributes(model)


def _check_header(model: Model) -> None:
    require_valid(
        isinstance(model.estimator_name, str) and isinstance(model.parameters, dict), "header"
    )
    require_valid(_is_within_depth_limit(model.parameters), "parameters")
    metadata = model.metadata
    flags = (
        metadata.has_thresholds_at_values,
        metadata.has_fractional_instances,
        metadata.has_unequal_weights,
    )
    require_valid(all(type(name) is str for name in metadata.statistic_names), "statistic names")
    require_valid(all(type(flag) is bool for flag in flags), "metadata flags")
    for feature in model.schema.features:
        if pa.types.is_string(feature.type):
            feature.to_category_array()  # raises on a lone surrogate, which JSON allows


def _is_within_depth_limit(value: Any) -> bool:
    containers = [value]
    for _ in range(_MAX_PARAMETER_DEPTH):
        item_lists = (
            container.values() if isinstance(container, dict) else container
            for container in containers
        )
        containers = [
            item for items in item_lists for item in items if isinstance(item, list | dict)
        ]
    return not containers


def _check_aggregation(model: Model, n_outputs: int) -> None:
    aggregation = model.aggregation
    rule, weights, base_score = aggregation.rule, aggregation.tree_weights, aggregation.base_score
    require_valid(
        _is_finite_float64(weights, (len(model.trees),)) and (weights > 0).all(), "tree weights"
    )
    require_valid(np.isfinite(weights.sum()), "tree weights")
    n_base_scores = (1 if n_outputs == 2 else n_outputs) if rule is AggregationRule.SUM else 0
    require_valid(
        _is_finite_float64(base_score, (n_base_scores,))
        and len(weights) % max(n_base_scores, 1) == 0,
        "base scores",
    )
    require_valid(
        rule is not (AggregationRule.MEDIAN if model.is_classifier else AggregationRule.VOTE),
        "aggregation rule",
    )
    require_valid(
        rule is not AggregationRule.SUM or not model.is_classifier or n_outputs > 1,
        "aggregation rule",
    )
    require_valid(rule is AggregationRule.SUM or model.schema.offset is None, "offset")
    is_boosted_regressor = rule is AggregationRule.SUM and not model.is_classifier
    require_valid(is_boosted_regressor or not aggregation.has_log_link, "link")
    has_class_fractions = model.is_classifier and rule is not AggregationRule.SUM
    require_valid(
        has_class_fractions or not model.metadata.has_fractional_instances,
        "use of fractional instances",
    )


def _check_fit_attributes(model: Model) -> None:
    for name, attribute in model.fit_attributes.items():
        require_valid(
            isinstance(name, str) and attribute.ndim == 1 and attribute.dtype.itemsize >= 4,
            "fit attributes",
        )
        require_valid(
            len(attribute) == _FIT_ATTRIBUTE_SIZES.get(name, len(attribute)),
            f"fit attribute {name!r}",
        )
    if (fractions := model.fit_attributes.get(CLASS_FRACTIONS)) is not None:
        shape = (int(model.schema.target.value_counts.sum()) * model.is_classifier,)
        is_valid = (
            _is_finite_float64(fractions, shape) and ((fractions >= 0) & (fractions <= 1)).all()
        )
        require_valid(is_valid and fractions.any(), "class fractions")
    if (directions := model.fit_attributes.get(MONOTONIC_DIRECTIONS)) is not None:
        nodes = (model.unpruned_tree or model.trees[0]).nodes
        is_binary = nodes.value.shape[1] <= 2 and nodes.n_children.max() <= 2
        has_directions = directions.dtype == np.int32 and len(directions) == len(
            model.schema.features
        )
        require_valid(is_binary and has_directions, "monotonic directions")
    table = model.get_pruning_table()  # raises unless its columns have equal lengths
    require_valid((table is None) == (model.unpruned_tree is None), "pruning table")
    if table is not None and model.unpruned_tree is not None:
        cp, nodes = to_numeric_column(table["cp"]).values, model.unpruned_tree.nodes
        require_valid(
            len(cp) and is_in_range(cp, math.inf) and model.is_single_tree, "pruning table"
        )
        require_valid(np.isfinite(model.loss.compute_risks(nodes, nodes.weight[0])).all(), "risks")


def _check_topology(trees: Ragged[Nodes]) -> None:
    nodes = trees.items
    n_children, is_internal = nodes.n_children, nodes.n_children > 0
    require_valid(n_children.min() >= 0 and (n_children != 1).all(), "children")
    # n_pending counts the roots and children that are declared but not yet listed. It must be 0
    # exactly at the end of each tree, so that each node follows its parent in the same tree.
    n_pending = np.cumsum(n_children - 1, dtype=np.int64)
    n_pending += np.arange(1, len(trees) + 1).repeat(trees.sizes)
    require_valid(
        np.array_equal(np.flatnonzero(n_pending == 0) + 1, trees.offsets[1:]), "order of nodes"
    )
    require_valid(((nodes.conditions.sizes > 0) == is_internal).all(), "split conditions")
    require_valid(is_in_range(nodes.default_branch, np.maximum(n_children, 1)), "default branches")


def _check_weights(nodes: Nodes, roots: np.ndarray) -> None:
    require_valid(nodes.n_rows.min() >= 0 and is_in_range(nodes.weight, math.inf), "weights")
    has_weight = nodes.weight > 0
    require_valid(has_weight[roots].all(), "weights")
    if not has_weight.all():
        sibling_starts = compute_offsets(nodes.n_children[nodes.n_children > 0])[:-1]
        require_valid(
            np.logical_or.reduceat(np.delete(has_weight, roots), sibling_starts).all(), "weights"
        )


def _check_values(value: np.ndarray, model: Model, n_outputs: int) -> None:
    is_boosted = model.aggregation.rule is AggregationRule.SUM
    require_valid(_is_finite_float64(value, (len(value), 1 if is_boosted else n_outputs)), "values")
    if model.is_classifier and not is_boosted:
        sums = np.array(
            [np.einsum("ij->i", part) for part in model.schema.target.split_values(value)]
        )
        sums_to_one = np.abs(sums - 1) < _PROBABILITY_SUM_TOLERANCE
        require_valid(value.min() >= 0 and sums_to_one.all(), "class fractions")


def _check_conditions(
    conditions: SplitConditions, bounds: _FeatureBounds, statistic_names: tuple[str, ...]
) -> None:
    require_valid(is_in_range(conditions.feature, len(bounds.low)), "features")
    n_rules = conditions.rules.sizes
    require_valid(((n_rules == 0) == bounds.is_redacted[conditions.feature]).all(), "branch rules")
    require_valid((n_rules[bounds.is_ranked[conditions.feature]] <= 2).all(), "branch rules")
    require_valid(np.isfinite(np.abs(conditions.gain).sum()), "gains")
    require_valid(conditions.statistics.shape[1] == len(statistic_names), "split statistics")
    if "log_adjusted_p" in statistic_names:
        is_last = statistic_names[4:] == ("log_adjusted_p",)
        require_valid(is_last and not (conditions.statistics[:, 4] > 0).any(), "p-values")
    _check_rules(conditions if n_rules.all() else conditions[n_rules > 0], bounds)


def _check_branches(conditions: SplitConditions, n_children: np.ndarray) -> None:
    require_valid(
        is_in_range(conditions.rules.items.branch, n_children.repeat(conditions.rules.sizes)),
        "branches",
    )
    unlisted = conditions.unlisted_branch
    require_valid(((unlisted >= NO_BRANCH) & (unlisted < n_children)).all(), "branches")


def _check_rules(conditions: SplitConditions, bounds: _FeatureBounds) -> None:
    """The caller has checked that each condition has a rule, and a feature that exists."""
    rules, sizes = conditions.rules.items, conditions.rules.sizes
    components, feature = rules.value, conditions.feature.repeat(sizes)
    require_valid(0 < components.shape[1] <= _MAX_COMPONENTS, "thresholds")
    is_category, is_subsequent = bounds.is_categorical.take(feature), np.ones(len(rules), bool)
    is_subsequent[conditions.rules.segment_starts] = False
    require_valid(
        (is_below(components[:-1], components[1:]) | ~is_subsequent[1:]).all(),
        "order of branch rules",
    )
    require_valid(
        ((components[:, 0] == -np.inf) == ~(is_category | is_subsequent)).all(),
        "first branch rules",
    )
    require_valid((components[is_category, 0] % 1 == 0).all(), "category codes")
    _check_branch_order(rules.branch, is_subsequent & ~is_category)
    _check_threshold_bounds(rules, feature, bounds)
    if components.shape[1] > 1:
        _check_expansions(components, bounds.is_integer[feature] & is_subsequent)


def _check_branch_order(branch: np.ndarray, is_threshold: np.ndarray) -> None:
    """An ordered condition's branches must increase, but one threshold's two may be swapped."""
    is_only_threshold = is_threshold[1:] & ~is_threshold[:-1] & ~np.append(is_threshold, False)[2:]
    is_in_order = (branch[1:] > branch[:-1]) | is_only_threshold & (branch[1:] < branch[:-1])
    require_valid((is_in_order | ~is_threshold[1:]).all(), "order of branches")


def _check_threshold_bounds(
    rules: BranchRules, feature: np.ndarray, bounds: _FeatureBounds
) -> None:
    value = rules.value[:, 0]
    is_inside = (value > bounds.low.take(feature)) & (value < bounds.high.take(feature))
    boundary_rules = np.flatnonzero(~is_inside & (value != -np.inf))
    rules, feature, value = rules[boundary_rules], feature[boundary_rules], value[boundary_rules]
    is_at_bound = (value >= bounds.low[feature]) & (value <= bounds.high[feature])
    is_next_to_infinity = (np.abs(value) >= _MAX_FLOAT) | (
        np.nextafter(value, 0) == bounds.high[feature]
    )
    require_valid(
        (is_at_bound | is_next_to_infinity & bounds.is_float[feature]).all(), "thresholds"
    )
    # Check integers exactly, as rounding to float64 can hide a value just out of range.
    for rule in np.flatnonzero(bounds.is_integer[feature]).tolist():
        low, high = bounds.exact_bounds[feature[rule]]
        require_valid(low <= rules.get_exact_value(rule) <= high, "thresholds")


def _check_expansions(components: np.ndarray, allows_expansion: np.ndarray) -> None:
    rest = components[:, 1:]
    require_valid(
        np.isfinite(rest).all() and allows_expansion[rest.any(axis=1)].all(), "thresholds"
    )
    require_valid((components[:, :-1] + rest == components[:, :-1]).all(), "threshold components")


def require_valid(condition: object, subject: str) -> None:
    if not condition:
        raise ValueError(f"invalid {subject}")


def _is_finite_float64(array: np.ndarray, shape: tuple[int, ...]) -> bool:
    return array.dtype == np.float64 and array.shape == shape and bool(np.isfinite(array).all())


def is_in_range(values: np.ndarray, stop: np.ndarray | float) -> bool:
    """Return whether all `values` are in [0, stop). NaN is not."""
    return bool(values.min(initial=0) >= 0 and (values < stop).all())
