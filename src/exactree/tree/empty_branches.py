"""Branches for the categories that no training row of a node has."""

from dataclasses import replace

import numpy as np

from exactree.tree.tree import NO_BRANCH, Nodes, Tree, replace_category_rules
from exactree.utils.arrays import compute_local_indices, compute_offsets, compute_segment_ids
from exactree.utils.records import Ragged

MAX_LISTED_CATEGORIES = 64
"""A feature with more categories gets one empty branch for all absent ones, to bound tree size."""


def add_empty_branches(tree: Tree, n_categories: np.ndarray) -> Tree:
    """Add leaves that have their parent's value. `n_categories` is by feature, and 0 adds none.

    A split to be extended must have a branch per rule, then optionally one for missing values.
    """
    nodes, inner, splits = tree.nodes, np.flatnonzero(~tree.is_leaf), tree.splits
    old_n_children, n_rules = nodes.n_children[inner], splits.rules.sizes
    n_categories = n_categories[splits.feature]
    n_absent = np.maximum(n_categories - n_rules, 0)
    if not n_absent.any():
        return tree
    lists_all = (n_absent > 0) & (n_categories <= MAX_LISTED_CATEGORIES)
    has_shared_branch = (n_absent > 0) & ~lists_all
    n_children = old_n_children + np.where(lists_all, n_absent, has_shared_branch)

    # The new branch of each existing child: its category code, if its parent lists all categories.
    split, branch = compute_segment_ids(old_n_children), compute_local_indices(old_n_children)
    is_category = branch < n_rules[split]
    code = splits.rules.items.value[splits.rules.segment_starts[split] + branch * is_category, 0]
    listed_branch = np.where(is_category, code, branch + n_absent[split])
    branch = np.where(lists_all[split], listed_branch, branch).astype(np.int64)

    # `source` is the old node that each new node copies. For an empty leaf it is the parent.
    source = np.concatenate([[0], inner.repeat(n_children)])
    first_child = 1 + compute_offsets(n_children)[:-1]
    new_index = np.concatenate([[0], first_child[split] + branch])
    source[new_index] = np.arange(len(tree))
    is_original = np.isin(np.arange(len(source)), new_index)

    def scatter_to_nodes(inner_values: np.ndarray) -> np.ndarray:
        values = np.zeros(len(source), np.int32)
        values[new_index[inner]] = inner_values
        return values

    n_listed = np.where(lists_all, n_categories, 0)
    unlisted_branch = np.select(
        [has_shared_branch, lists_all], [old_n_children, NO_BRANCH], splits.unlisted_branch
    )
    splits = replace(
        splits,
        rules=replace_category_rules(
            splits.rules, lists_all, compute_local_indices(n_listed), n_listed
        ),
        unlisted_branch=unlisted_branch.astype(np.int32),
    )
    # Empty leaves copy the conditions of the last node, which is a leaf and so has none.
    condition_source = np.where(is_original, source, len(tree) - 1)
    default_branch = branch[compute_offsets(old_n_children)[:-1] + nodes.default_branch[inner]]
    new_nodes = Nodes(
        n_rows=nodes.n_rows[source] * is_original,
        weight=nodes.weight[source] * is_original,
        impurity=nodes.impurity[source] * is_original,
        value=nodes.value[source],
        n_children=scatter_to_nodes(n_children),
        default_branch=scatter_to_nodes(default_branch),
        conditions=Ragged(sizes=nodes.conditions.sizes, items=splits)[condition_source],
        competitors=nodes.competitors[condition_source],
    )
    return Tree.from_unordered_nodes(new_nodes, scatter_to_nodes(first_child))
