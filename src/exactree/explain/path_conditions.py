"""Each node's path from the root, merged into one condition per feature.

A branch's index is the index of the node that it leads to, minus 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from exactree.explain.conditions import BranchConditions, MissingRule
from exactree.model import Model
from exactree.tree import NO_BRANCH, Nodes, Tree
from exactree.utils.arrays import compute_offsets, concatenate_ranges


class LeafRules(NamedTuple):
    conditions: BranchConditions  # for each branch, its path's merged condition on its feature
    branches: np.ndarray  # the branches whose conditions form each leaf's rule, concatenated
    sizes: np.ndarray  # the number of those branches for each leaf


class _FeatureChains(NamedTuple):
    previous: np.ndarray  # each branch's nearest ancestor on the same feature, or else itself
    last_branches: np.ndarray  # for each leaf, the deepest branch on each feature, concatenated
    sizes: np.ndarray  # the number of those branches for each leaf


def compute_leaf_rules(model: Model, tree: Tree) -> LeafRules:
    conditions = _compute_branch_conditions(model, tree.nodes[~tree.is_leaf])
    chains = _find_feature_chains(tree, conditions.feature)
    return LeafRules(
        conditions=conditions.intersect_chains(chains.previous),
        branches=chains.last_branches,
        sizes=chains.sizes,
    )


def merge_path_conditions(model: Model, trees: Sequence[Tree], parents: Nodes) -> BranchConditions:
    """Return the `LeafRules.conditions` of `trees`, concatenated.

    `parents` holds the internal nodes of all the trees.
    """
    conditions = _compute_branch_conditions(model, parents)
    offsets = compute_offsets(np.array([len(tree) - 1 for tree in trees]))
    previous = [
        start + _find_feature_chains(tree, conditions.feature[start:stop]).previous
        for tree, (start, stop) in zip(trees, pairwise(offsets), strict=True)
    ]
    return conditions.intersect_chains(np.concatenate(previous))


def _compute_branch_conditions(model: Model, parents: Nodes) -> BranchConditions:
    """Return each branch's condition, including unlisted categories and missing values."""
    splits = parents.conditions.items[parents.conditions.segment_starts]
    default, n_children = parents.default_branch, parents.n_children
    node_rule = np.where(parents.conditions.sizes > 1, MissingRule.BY_SURROGATE, MissingRule.NEVER)
    if model.metadata.has_fractional_instances:
        node_rule[:] = MissingRule.IN_PART
    has_default = node_rule == MissingRule.NEVER
    is_defaulted = has_default & (splits.unlisted_branch == NO_BRANCH)
    unlisted_branch = np.where(is_defaulted, default, splits.unlisted_branch)
    missing_rule = node_rule.repeat(n_children)
    missing_rule[(compute_offsets(n_children)[:-1] + default)[has_default]] = MissingRule.ALWAYS
    conditions = BranchConditions.from_splits(
        replace(splits, unlisted_branch=unlisted_branch), model.schema.is_categorical, n_children
    )
    return replace(conditions, missing_rule=missing_rule)


def _find_feature_chains(tree: Tree, branch_feature: np.ndarray) -> _FeatureChains:
    previous = np.arange(len(branch_feature))
    # For each node of the current depth, the deepest branch on each feature of its path.
    last, sizes = np.empty(0, np.int64), np.zeros(1, np.int64)
    leaf_parts = [(last, sizes[tree.is_leaf[:1]])]
    for parent_level, level in pairwise(tree.depth_slices):
        parent = tree.parent[level] - parent_level.start
        last = last[concatenate_ranges(compute_offsets(sizes)[parent], sizes[parent])]
        sizes = sizes[parent]
        branches = np.arange(level.start, level.stop) - 1
        repeated = branches.repeat(sizes)
        is_replaced = branch_feature[last] == branch_feature[repeated]
        previous[repeated[is_replaced]] = last[is_replaced]
        last[is_replaced] = repeated[is_replaced]
        is_new = previous[branches] == branches
        last, sizes = np.insert(last, sizes.cumsum()[is_new], branches[is_new]), sizes + is_new
        is_leaf = tree.is_leaf[level]
        leaf_parts.append((last[is_leaf.repeat(sizes)], sizes[is_leaf]))
    last, sizes = map(np.concatenate, zip(*leaf_parts, strict=True))
    return _FeatureChains(previous=previous, last_branches=last, sizes=sizes)
