"""Lets a fit with `warm_start=True` keep the trees of the previous fit."""

import warnings
from dataclasses import replace

import numpy as np

from exactree.data import Feature, FeatureKind, Schema
from exactree.data.arrow_types import is_integer_or_float
from exactree.errors import DataError, FitWarning, ParameterError
from exactree.model import Model
from exactree.model.redaction import collect_rule_values
from exactree.tree import Tree
from exactree.utils.records import Ragged

_HINT = "Fit on the same columns and categories, or set warm_start=False."


def check_estimator_count(n_estimators: int, n_fitted: int, *, warns: bool = False) -> None:
    """`warns` reports a warm start that has nothing to add."""
    if n_estimators < n_fitted:
        raise ParameterError(
            f"n_estimators is {n_estimators}, but with warm_start=True it must be at least the "
            f"{n_fitted} that are already fitted."
        )
    if warns and n_estimators == n_fitted:
        message = f"warm_start=True adds no trees, because n_estimators is still {n_fitted}."
        warnings.warn(message, FitWarning, stacklevel=2)


def adopt_trees(previous: Model, schema: Schema) -> list[Tree]:
    """Return the trees of `previous`, with their category codes translated to `schema`.

    A fitted model stores only the categories that it needs, so its codes are not the table's.
    """
    _check_same_columns(previous.schema, schema)
    trees = list(previous.trees)
    used = np.unique(np.concatenate([tree.nodes.conditions.items.feature for tree in trees]))
    for index in used.tolist():
        old, new = previous.schema.features[index], schema.features[index]
        if not _is_compatible(old, new, trees, index):
            raise DataError(
                f"Column {new.name!r} differs from the previous fit in its type, its categories or "
                f"their ranks, so warm_start cannot keep the trees. {_HINT}"
            )
        if old.kind is FeatureKind.CATEGORICAL and old.categories != new.categories:
            code_by_category = {category: code for code, category in enumerate(new.categories)}
            new_codes = np.array([code_by_category[category] for category in old.categories])
            trees = [_translate_codes(tree, index, new_codes) for tree in trees]
    return trees


def _check_same_columns(old: Schema, new: Schema) -> None:
    if [feature.name for feature in old.features] != [feature.name for feature in new.features]:
        raise DataError(f"warm_start requires the features of the previous fit. {_HINT}")
    old_classes, new_classes = (
        [(output.categories, output.declared_order) for output in schema.target.all_outputs]
        for schema in (old, new)
    )
    if old_classes != new_classes:
        raise DataError(f"warm_start requires y to have the classes of the previous fit. {_HINT}")


def _is_compatible(old: Feature, new: Feature, trees: list[Tree], index: int) -> bool:
    if (old.kind, old.is_ranked) != (new.kind, new.is_ranked):
        return False
    if old.kind is FeatureKind.NUMERIC:
        return old.type == new.type or all(map(is_integer_or_float, (old.type, new.type)))
    if old.is_ranked:  # each threshold must still separate the same categories
        stops = np.ceil(collect_rule_values(trees, index).clip(0)).astype(np.int64)
        return len(old.categories) == len(new.categories) and all(
            set(old.categories[start:stop]) == set(new.categories[start:stop])
            for start, stop in zip(stops, [*stops[1:], None], strict=True)
        )
    if old.kind is FeatureKind.CATEGORICAL and old.n_omitted_categories:
        return set(old.categories) <= set(new.categories)
    return old.categories == new.categories


def _translate_codes(tree: Tree, feature: int, new_codes: np.ndarray) -> Tree:
    by_node = tree.nodes.conditions
    rules = by_node.items.rules
    is_selected, value = (by_node.items.feature == feature).repeat(rules.sizes), rules.items.value
    value = value.copy()
    value[is_selected, 0] = new_codes[value[is_selected, 0].astype(np.intp)]
    rules = Ragged(sizes=rules.sizes, items=replace(rules.items, value=value))
    conditions = Ragged(sizes=by_node.sizes, items=replace(by_node.items, rules=rules))
    return tree.replace_node_fields(conditions=conditions)
