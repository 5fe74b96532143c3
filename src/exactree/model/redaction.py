"""Removes from a fitted model the training categories that it does not need."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind
from exactree.model.model import Model
from exactree.tree import NO_BRANCH, SplitConditions, Tree
from exactree.utils.records import Ragged

# A feature in use keeps up to this many categories even if no split lists them, because a rule
# is displayed by its complement, and the warning about unseen categories needs the full list.
_MAX_UNLISTED_CATEGORIES = 32


def redact_model(model: Model) -> Model:
    """Return a model with the same predictions, and only the categories that its splits need.

    A competitor split on a feature whose categories are removed keeps its gain, but no rules.
    """
    features = model.schema.features
    has_categories = np.array([*map(_has_training_categories, features)])
    if not has_categories.any():
        return model
    trees = [*model.trees, *filter(None, [model.unpruned_tree])]
    is_used = np.zeros(len(features), bool)
    for tree in trees:
        is_used[tree.nodes.conditions.items.feature] = True
    is_removed = has_categories & ~is_used

    redacted, kept_codes = list(features), {}
    for index in np.flatnonzero(is_removed).tolist():
        redacted[index] = _select_categories(features[index], [])
    for index in np.flatnonzero(has_categories & is_used).tolist():
        feature = features[index]
        if feature.is_ranked:
            redacted[index] = _sort_between_thresholds(feature, collect_rule_values(trees, index))
        elif (codes := _find_listed_codes(trees, index, feature)) is not None:
            redacted[index], kept_codes[index] = _select_categories(feature, codes.tolist()), codes

    if kept_codes or any(is_removed[tree.nodes.competitors.items.feature].any() for tree in trees):
        trees = [_redact_tree(tree, is_removed, kept_codes) for tree in trees]
    return replace(
        model,
        schema=replace(model.schema, features=tuple(redacted)),
        trees=tuple(trees[: len(model.trees)]),
        unpruned_tree=None if model.unpruned_tree is None else trees[-1],
    )


def _has_training_categories(feature: Feature) -> bool:
    return bool(feature.categories) and not pa.types.is_boolean(feature.type)


def _select_categories(feature: Feature, codes: Sequence[int]) -> Feature:
    return replace(
        feature,
        categories=tuple(feature.categories[code] for code in codes),
        n_omitted_categories=feature.n_training_categories - len(codes),
    )


def _list_condition_tables(trees: Sequence[Tree]) -> list[SplitConditions]:
    return [
        by_node.items
        for tree in trees
        for by_node in (tree.nodes.conditions, tree.nodes.competitors)
        if len(by_node.items)
    ]


def collect_rule_values(trees: Sequence[Tree], index: int) -> np.ndarray:
    """Return the distinct category codes or thresholds in the rules on feature `index`."""
    values = [
        table.rules.items.value[(table.feature == index).repeat(table.rules.sizes), 0]
        for table in _list_condition_tables(trees)
    ]
    return np.unique(np.concatenate(values))


def _find_listed_codes(trees: Sequence[Tree], index: int, feature: Feature) -> np.ndarray | None:
    """Return the codes that some rule lists, or None if the feature needs all its categories."""
    if feature.kind is FeatureKind.ORDINAL or len(feature.categories) <= _MAX_UNLISTED_CATEGORIES:
        return None
    for table in _list_condition_tables(trees):
        # Such a condition sends an unlisted category elsewhere than an unseen one.
        if (table.unlisted_branch[table.feature == index] != NO_BRANCH).any():
            return None
    codes = collect_rule_values(trees, index).astype(np.int64)
    return codes if len(codes) < len(feature.categories) else None


def _sort_between_thresholds(feature: Feature, thresholds: np.ndarray) -> Feature:
    """The ranks would reveal the order of mean targets that no split separates."""
    starts, categories = np.ceil(thresholds.clip(0)).astype(np.int64).tolist(), feature.categories
    groups = (categories[start:stop] for start, stop in pairwise([*starts, len(categories)]))
    return replace(feature, categories=tuple(item for group in groups for item in sorted(group)))


def _redact_tree(tree: Tree, is_removed: np.ndarray, kept_codes: dict[int, np.ndarray]) -> Tree:
    def redact_conditions(by_node: Ragged[SplitConditions]) -> Ragged[SplitConditions]:
        conditions = by_node.items
        rules = conditions.rules
        feature, value = conditions.feature.repeat(rules.sizes), rules.items.value.copy()
        for index, codes in kept_codes.items():
            is_selected = feature == index
            value[is_selected, 0] = codes.searchsorted(value[is_selected, 0])
        rules = Ragged(sizes=rules.sizes, items=replace(rules.items, value=value))
        items = replace(conditions, rules=rules.filter_items(~is_removed[feature]))
        return Ragged(sizes=by_node.sizes, items=items)

    return tree.replace_node_fields(
        conditions=redact_conditions(tree.nodes.conditions),
        competitors=redact_conditions(tree.nodes.competitors),
    )
