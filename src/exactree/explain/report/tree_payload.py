"""The trees in the report's JSON. Each has one list, or one sparse map, per node field."""

from collections.abc import Iterable
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from exactree.explain.conditions import BranchConditions
from exactree.explain.formatting import (
    HEURISTIC_NOTE,
    TextArray,
    format_by_feature,
    format_statistics,
    join_segments,
    map_unique,
    select_text,
)
from exactree.explain.labels import (
    EXACT_STYLE,
    MAX_NAMED_CATEGORIES,
    ConditionFormatter,
    format_branch_labels,
    format_feature_names,
    format_quoted_categories,
)
from exactree.explain.path_conditions import merge_path_conditions
from exactree.explain.report.numbers import JsonObject, format_numbers, round_numbers
from exactree.explain.report.outcome_payload import build_outcome_fields
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import Model
from exactree.tree import Nodes, SplitConditions
from exactree.tree.traversal import concatenate_trees
from exactree.utils.arrays import compute_local_indices
from exactree.utils.records import Ragged
from exactree.utils.strings import format_percent

_MAX_BRANCHES = 4  # named for one split, as in details.js


def build_tree_payloads(model: Model, tree_indices: range) -> JsonObject:
    """Format all trees at once, as NumPy's overhead per call would dominate for small trees."""
    formatters = [TreeFormatter(model, index) for index in tree_indices]
    trees = concatenate_trees([formatter.tree for formatter in formatters])
    parents = trees.items[trees.items.n_children > 0]
    merged = merge_path_conditions(model, [formatter.tree for formatter in formatters], parents)
    path_formatter = ConditionFormatter(model, merged, lists_all_categories=model.is_single_tree)
    dense = _build_dense_fields(model, trees, parents, merged, path_formatter)
    category_names, category_lists = _build_category_lists(model, trees, path_formatter.conditions)
    sparse = _build_sparse_fields(model, trees) | {"categories": category_lists}
    payloads = [
        build_outcome_fields(model, tree_indices[i], formatters[i])
        | {name: values[start:stop] for name, values in dense.items()}
        | {name: by_tree[i] for name, by_tree in sparse.items()}
        for i, (start, stop) in enumerate(pairwise(trees.offsets.tolist()))
    ]
    used_features = np.unique(merged.feature)
    feature_names = zip(
        used_features.tolist(), format_feature_names(model, used_features), strict=True
    )
    return {
        "trees": payloads,
        "featureNames": {-1: formatters[0].target_name, **dict(feature_names)},
        "classNames": formatters[0].class_names,
        "categoryNames": category_names,
    }


def _build_dense_fields(
    model: Model,
    trees: Ragged[Nodes],
    parents: Nodes,
    merged: BranchConditions,
    path_formatter: ConditionFormatter,
) -> dict[str, list[Any]]:
    """Return the fields that every node has, concatenated over the trees.

    A node's label is its feature's name, then its `predicate`. The script forms a node's rule from
    the deepest `mergedLabel` on each feature of its path, which is empty where it equals the label.
    """
    nodes, roots, conditions = trees.items, trees.segment_starts, path_formatter.conditions
    format_predicates = partial(
        format_branch_labels,
        model,
        parents,
        np.delete(nodes.n_rows, roots),
        merged,
        with_names=False,
    )
    predicates, exact_predicates = format_predicates(), format_predicates(EXACT_STYLE)
    labels = format_feature_names(model, conditions.feature) + " " + predicates
    merged_labels = path_formatter.format_conditions()

    def insert_roots(root_value: Any, branch_values: np.ndarray) -> list[Any]:
        return np.insert(branch_values, roots - np.arange(len(roots)), root_value).tolist()

    support = nodes.weight / nodes.weight[roots].repeat(trees.sizes)
    return {
        "nChildren": nodes.n_children.tolist(),
        "feature": insert_roots(-1, conditions.feature),
        "predicate": insert_roots("", predicates),
        "exactPredicate": insert_roots(
            "", select_text(exact_predicates != predicates, exact_predicates)
        ),
        "nRows": nodes.n_rows.tolist(),
        "support": map_unique(format_percent, support).tolist(),
        "impurity": format_numbers(nodes.impurity),
        "missingRule": insert_roots(0, conditions.missing_rule * conditions.has_values),
        "mergedLabel": insert_roots("", select_text(merged_labels != labels, merged_labels)),
    }


def _build_category_lists(
    model: Model, trees: Ragged[Nodes], conditions: BranchConditions
) -> tuple[list[str], list[dict[int, Any]]]:
    """Return the category names, and the lists that are too long for their `mergedLabel`.

    A list holds the differences between consecutive indices of the names, which are short in JSON.
    """
    is_long = conditions.categories.sizes > MAX_NAMED_CATEGORIES
    lists, features = conditions.categories[is_long], model.schema.features
    keys = conditions.feature[is_long].astype(np.int64).repeat(lists.sizes) << 32 | lists.items.code
    distinct, indices = np.unique(keys, return_inverse=True)
    names = format_by_feature(format_quoted_categories, features, *np.divmod(distinct, 1 << 32))
    differences = np.diff(indices, prepend=0)
    differences[lists.segment_starts] = indices[lists.segment_starts]
    by_node = (differences[start:stop].tolist() for start, stop in pairwise(lists.offsets))
    return names.tolist(), _group_by_tree(
        trees, np.flatnonzero(trees.local_indices)[is_long], by_node
    )


def _group_by_tree(
    trees: Ragged[Nodes], nodes: np.ndarray, values: Iterable[Any]
) -> list[dict[int, Any]]:
    pairs = zip(trees.local_indices[nodes].tolist(), values, strict=True)
    sizes = np.bincount(trees.segment_ids[nodes], minlength=len(trees))
    return [dict(islice(pairs, size)) for size in sizes.tolist()]


def _build_sparse_fields(model: Model, trees: Ragged[Nodes]) -> dict[str, list[dict[int, Any]]]:
    """Return the fields that only some nodes have: for each tree, a map from the node index."""
    conditions, parents = trees.items.conditions, np.flatnonzero(trees.items.n_children)
    splits = conditions.items[conditions.segment_starts[parents]]
    surrogates = conditions.filter_items(conditions.local_indices > 0)
    has_statistics = splits.is_heuristic | ~np.isnan(splits.statistics).all(axis=1)
    statistics = _format_split_statistics(model, splits[has_statistics])
    group_by_tree = partial(_group_by_tree, trees)
    return {
        "gain": group_by_tree(parents, round_numbers(splits.gain)),
        "statistics": group_by_tree(parents[has_statistics], statistics),
        "surrogates": group_by_tree(*_build_split_lists(model, surrogates)),
        "competitors": group_by_tree(*_build_split_lists(model, trees.items.competitors)),
    }


def _build_split_lists(
    model: Model, by_node: Ragged[SplitConditions]
) -> tuple[np.ndarray, list[Any]]:
    """Return the nodes with a nonempty list, and each list as (text, gain, statistics) rows."""
    splits, nodes = by_node.items, np.flatnonzero(by_node.sizes)
    if not len(splits):
        return nodes, []
    texts = format_feature_names(model, splits.feature) + " (categories not stored)"
    has_rules, statistics = splits.rules.sizes > 0, _format_split_statistics(model, splits)
    if has_rules.any():
        texts[has_rules] = _format_splits(model, splits[has_rules])
    rows = [*zip(texts, round_numbers(splits.gain, 4), statistics, strict=True)]
    offsets = by_node.offsets.tolist()
    return nodes, [rows[offsets[node] : offsets[node + 1]] for node in nodes.tolist()]


def _format_splits(model: Model, splits: SplitConditions) -> TextArray:
    """Format a binary split as its first branch, and any other as up to `_MAX_BRANCHES` lines."""
    last_listed = np.maximum.reduceat(splits.rules.items.branch, splits.rules.segment_starts)
    n_branches = np.maximum(last_listed, splits.unlisted_branch) + 1
    n_visible = np.where(n_branches == 2, 1, np.minimum(n_branches, _MAX_BRANCHES))
    conditions = BranchConditions.from_splits(splits, model.schema.is_categorical, n_branches)
    visible = conditions[compute_local_indices(n_branches) < n_visible.repeat(n_branches)]
    texts = join_segments(ConditionFormatter(model, visible).format_conditions(), n_visible, "\n")
    n_omitted = n_branches - _MAX_BRANCHES
    return texts + select_text(n_omitted > 0, map_unique("\nand {:,} more".format, n_omitted))


def _format_split_statistics(model: Model, splits: SplitConditions) -> TextArray:
    texts = format_statistics(splits.statistics, model.metadata.statistic_names)
    return texts + select_text(splits.is_heuristic, select_text(texts != "", ", ") + HEURISTIC_NOTE)
