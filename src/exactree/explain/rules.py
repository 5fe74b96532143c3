"""A table with each leaf's rule."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.conversion import from_storage_values, to_arrow
from exactree.explain.conditions import MissingRule
from exactree.explain.formatting import format_by_feature, format_categories
from exactree.explain.labels import ConditionFormatter, LabelStyle
from exactree.explain.path_conditions import LeafRules, compute_leaf_rules
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import Model
from exactree.tree import Tree
from exactree.utils.arrays import compute_offsets

_STRING = pa.large_string()
_build_lists = pa.LargeListArray.from_arrays


def build_rules_table(model: Model, tree_index: int = 0) -> pa.Table:
    formatter = TreeFormatter(model, tree_index)
    nodes, leaves = formatter.tree.nodes, np.flatnonzero(formatter.tree.is_leaf)
    rules = compute_leaf_rules(formatter.model, formatter.tree)
    condition_formatter = ConditionFormatter(
        formatter.model, rules.conditions, lists_all_categories=True
    )
    texts = pa.array(condition_formatter.format_conditions(), _STRING)
    structs = _build_condition_structs(formatter.model, condition_formatter, texts)
    return pa.table(
        {
            "leaf": leaves,
            **_join_conditions(formatter.model, rules, condition_formatter, texts),
            **_build_predictions(formatter, leaves),
            "n_rows": nodes.n_rows[leaves],
            "support": nodes.weight[leaves] / nodes.weight[0],
            **_compute_dispersion(formatter, leaves),
            "conditions": _build_lists(compute_offsets(rules.sizes), structs.take(rules.branches)),
        }
    )


def _build_predictions(formatter: TreeFormatter, leaves: np.ndarray) -> dict[str, pa.Array]:
    if not formatter.outputs:
        return {"prediction": formatter.model.schema.target.to_arrow(formatter.predictions[leaves])}
    return {
        f"prediction_{target.name}": target.to_arrow(output.predictions[leaves])
        for target, output in zip(
            formatter.model.schema.target.outputs, formatter.outputs, strict=True
        )
    }


def _compute_dispersion(formatter: TreeFormatter, leaves: np.ndarray) -> dict[str, np.ndarray]:
    impurity = formatter.tree.nodes.impurity[leaves]
    if formatter.class_names:
        return {"purity": formatter.purity[leaves]}
    if formatter.model.loss.is_quadratic and not formatter.model.has_shared_impurity:
        return {"standard_deviation": np.sqrt(impurity)}
    return {"impurity": impurity}


def build_complete_rules(model: Model, tree: Tree) -> dict[str, pa.Array]:
    """Return the columns `rule` and `or_missing`, with every category named."""
    rules = compute_leaf_rules(model, tree)
    formatter = ConditionFormatter(
        model, rules.conditions, LabelStyle(max_categories=math.inf), lists_all_categories=True
    )
    return _join_conditions(model, rules, formatter, _to_strings(formatter.format_conditions()))


def _join_conditions(
    model: Model, rules: LeafRules, formatter: ConditionFormatter, texts: pa.Array
) -> dict[str, pa.Array]:
    """Return `rule` and `or_missing`, from the text of each branch."""
    conditions, offsets = formatter.conditions, compute_offsets(rules.sizes)
    can_be_missing = conditions.missing_rule != MissingRule.NEVER
    is_optional = (can_be_missing & conditions.has_values)[rules.branches]
    optional_features = conditions.feature[rules.branches[is_optional]]
    names = _to_strings([feature.name for feature in model.schema.features])

    def take_lists(strings: pa.Array, indices: np.ndarray, list_offsets: np.ndarray) -> pa.Array:
        return _build_lists(
            to_arrow(list_offsets).chunk(0), strings.take(to_arrow(indices).chunk(0))
        )

    return {
        "rule": pc.binary_join(
            take_lists(texts, rules.branches, offsets), _to_strings([" and "])[0]
        ),
        "or_missing": take_lists(names, optional_features, compute_offsets(is_optional)[offsets]),
    }


def _to_strings(texts: Any) -> pa.Array:
    """Unlike `pa.array`, this does not import pandas, which would slow `exactree segments`."""
    return from_storage_values(texts, pa.string()).cast(_STRING)


def _build_condition_structs(
    model: Model, formatter: ConditionFormatter, texts: pa.Array
) -> pa.StructArray:
    features, conditions = model.schema.features, formatter.conditions
    categories, is_negated = conditions.categories, conditions.is_negated
    category_feature = conditions.feature[categories.segment_ids]
    names = format_by_feature(format_categories, features, category_feature, categories.items.code)
    offsets, category_names = categories.offsets, pa.array(names, _STRING)
    has_no_list, (low, high) = is_negated | (categories.sizes == 0), formatter.exact_bounds
    feature_names = pa.array([feature.name for feature in features], _STRING)
    missing_labels = pa.array([rule.label for rule in MissingRule], _STRING)
    fields = {
        "column": feature_names.take(conditions.feature),
        "text": texts,
        "low": pa.array(low, _STRING, mask=~formatter.has_low),
        "high": pa.array(high, _STRING, mask=~formatter.has_high),
        "levels": _build_lists(offsets, category_names, mask=pa.array(has_no_list)),
        "except_levels": _build_lists(offsets, category_names, mask=pa.array(~is_negated)),
        "missing": missing_labels.take(conditions.missing_rule),
    }
    return pa.StructArray.from_arrays([*fields.values()], [*fields])
