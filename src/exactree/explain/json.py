"""A model as JSON. Each tree's nodes are a flat list, so that nesting depth is constant.

The keys are public, and some differ from the field names: `tests` are split conditions, `rivals`
competitor splits, `figures` split statistics, `levels` categories and `otherwise` the unlisted
branch.
"""

import json
from collections.abc import Iterable

import numpy as np

from exactree.data import Feature
from exactree.explain.formatting import (
    TextArray,
    format_by_feature,
    format_categories,
    format_rows,
    format_thresholds,
    join_segments,
    map_unique,
    to_text_array,
)
from exactree.explain.labels import EXACT_STYLE, format_branch_labels
from exactree.explain.ranked import merge_ranked_paths, to_subset_conditions
from exactree.model import Model
from exactree.tree import NO_BRANCH, SplitConditions
from exactree.tree.traversal import concatenate_trees
from exactree.utils.records import Ragged

_encode_string = json.encoder.encode_basestring_ascii


def to_json(model: Model) -> str:
    target, aggregation = model.schema.target, model.aggregation
    header = {
        "estimator": model.estimator_name,
        "parameters": model.parameters,
        **target.describe(),
        "costs": None if model.costs is None else model.costs.tolist(),
        "features": [
            {
                "name": feature.name,
                "kind": feature.input_kind.value,
                "type": str(feature.type),
                "levels": feature.get_category_names(),
            }
            for feature in model.schema.features
        ],
        "spreads_missing": model.metadata.has_fractional_instances,
        "combination": aggregation.rule.value,
        "base": aggregation.base_score.tolist(),
        **({"link": "log"} if aggregation.has_log_link else {}),
        **({} if model.schema.offset is None else {"offset": model.schema.offset.column}),
    }
    node_lists = _encode_node_lists(model)
    trees = format_rows('{{"weight": {}, "nodes": {}}}', aggregation.tree_weights, node_lists)
    return f'{json.dumps(header)[:-1]}, "trees": [{", ".join(trees)}]}}\n'


def _encode_node_lists(model: Model) -> TextArray:
    """Encode one field at a time across all trees, which is far faster than a dict per node."""
    trees, base_estimator = concatenate_trees(model.trees), model.get_base_estimator(0)
    nodes, ids = trees.items, trees.local_indices
    target = base_estimator.schema.target
    predictions = values = _encode_numbers(nodes.value.ravel())
    if target.has_classes:
        codes = base_estimator.to_predictions(nodes.value).reshape(len(nodes), -1)
        names = [name for output in target.all_outputs for name in output.get_class_names()]
        first_codes = [columns.start for columns in target.value_slices]
        predictions = _encode_strings(names)[(codes + first_codes).ravel()]
    if target.outputs:
        predictions = _encode_lists(predictions, np.full(len(nodes), len(target.outputs)))
    records = _encode_fields(
        id=ids,
        prediction=predictions,
        value=_encode_lists(values, np.full(len(nodes), nodes.value.shape[1])),
        n_rows=nodes.n_rows,
        weight=_encode_numbers(nodes.weight),
        impurity=_encode_numbers(nodes.impurity),
    )
    is_parent, is_child = nodes.n_children > 0, ids > 0
    parents = nodes[is_parent]
    merged = merge_ranked_paths(model)
    labels = format_branch_labels(model, parents, nodes.n_rows[is_child], merged, EXACT_STYLE)
    records[is_parent] += ", " + _encode_fields(
        children=_encode_lists(format_rows("{}", ids[is_child]), parents.n_children),
        labels=_encode_lists(_encode_strings(labels), parents.n_children),
        tests=_encode_condition_lists(model, parents.conditions),
        default_branch=parents.default_branch,
        rivals=_encode_condition_lists(model, parents.competitors),
    )
    return _encode_lists(format_rows("{{{}}}", records), trees.sizes)


def _encode_condition_lists(model: Model, by_node: Ragged[SplitConditions]) -> TextArray:
    conditions, features = by_node.items, model.schema.features
    is_ranked = model.schema.is_ranked[conditions.feature] & (conditions.rules.sizes > 0)
    is_subset = (model.schema.is_categorical | model.schema.is_ranked)[conditions.feature]
    is_listed = is_subset & ~is_ranked
    rules = np.empty(len(conditions), object)
    ranked = to_subset_conditions(conditions[is_ranked], model.schema)
    rules[is_ranked] = _encode_categories(features, ranked)
    rules[is_listed] = _encode_categories(features, conditions[is_listed])
    rules[~is_subset] = _encode_thresholds(features, conditions[~is_subset])
    keys = to_text_array(f"{_encode_string(name)}: " for name in model.metadata.statistic_names)
    statistics = np.tile(keys, len(conditions)) + _encode_numbers(conditions.statistics.ravel())
    records = format_rows(
        '{{"column": {}, {}, "gain": {}, "heuristic": {}, "figures": {{{}}}}}',
        map_unique(lambda index: _encode_string(features[index].name), conditions.feature),
        rules,
        _encode_numbers(conditions.gain),
        map_unique(json.dumps, conditions.is_heuristic),
        join_segments(statistics, np.full(len(conditions), len(keys))),
    )
    return _encode_lists(records, by_node.sizes)


def _encode_categories(features: tuple[Feature, ...], conditions: SplitConditions) -> TextArray:
    rules, unlisted_branch = conditions.rules, conditions.unlisted_branch
    feature, codes = conditions.feature[rules.segment_ids], rules.items.value[:, 0].astype(np.int64)
    names = format_by_feature(format_categories, features, feature, codes)
    return _encode_fields(
        branches=_encode_branches(conditions),
        levels=_encode_lists(_encode_strings(names), rules.sizes),
        otherwise=np.where(unlisted_branch == NO_BRANCH, "null", _encode_numbers(unlisted_branch)),
    )


def _encode_thresholds(features: tuple[Feature, ...], conditions: SplitConditions) -> TextArray:
    """Encode thresholds as strings: JSON numbers cannot hold dates, infinities or every integer."""
    rules = conditions.rules.filter_items(conditions.rules.local_indices > 0)
    feature = conditions.feature[rules.segment_ids]
    texts = format_by_feature(format_thresholds, features, feature, rules.items.value)
    return _encode_fields(
        branches=_encode_branches(conditions),
        thresholds=_encode_lists(_encode_strings(texts), rules.sizes),
    )


def _encode_branches(conditions: SplitConditions) -> TextArray:
    return _encode_lists(_encode_numbers(conditions.rules.items.branch), conditions.rules.sizes)


def _encode_strings(texts: Iterable[str]) -> TextArray:
    return to_text_array(map(_encode_string, texts))


def _encode_fields(**fields: np.ndarray) -> TextArray:
    return format_rows(", ".join(f'"{name}": {{}}' for name in fields), *fields.values())


def _encode_lists(items: TextArray, sizes: np.ndarray) -> TextArray:
    return "[" + join_segments(items, sizes) + "]"


def _encode_numbers(numbers: np.ndarray) -> TextArray:
    return np.where(np.isfinite(numbers), map_unique(repr, numbers), "null")
