"""Trees flattened into the arrays that the prediction kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from exactree.tree.tree import Tree
from exactree.utils.arrays import compute_offsets

NODE_DTYPE = np.dtype([("threshold", np.float64), ("feature", np.int32), ("first_child", np.int32)])


class FlatForest(NamedTuple):
    """A 16-byte record for each node, which is enough for most rows, and the full conditions.

    From a root, a row repeats these steps until it reaches a leaf, whose `first_child` is 0:

    1. With x its value of the node's `feature`, `x < threshold` takes branch 0 and `x >= threshold`
       takes branch 1. Neither holds if x is missing, or if `threshold` is NaN, as it is at every
       node whose primary split is not such a comparison.
    2. Otherwise the node's conditions are tried in order; see `Tree`. A condition is skipped if
       its x is missing. An ordered condition takes its last rule with `value <= x` (the first is
       -inf). A categorical one takes the rule with `value == x`, or else its unlisted branch unless
       that is negative. Rule values increase within a condition.
    3. Otherwise the row takes the node's default branch, or stops at the node if that is negative.
    """

    nodes: np.ndarray  # NODE_DTYPE (n_nodes,)
    default_branch: np.ndarray  # int32 (n_nodes,)
    condition_offsets: np.ndarray  # int64 (n_nodes + 1,)
    condition_feature: np.ndarray  # int32 (n_conditions,)
    condition_is_categorical: np.ndarray  # bool (n_conditions,)
    rule_offsets: np.ndarray  # int64 (n_conditions + 1,)
    rule_value: np.ndarray  # float64 (n_rules,)
    rule_branch: np.ndarray  # int32 (n_rules,)
    condition_unlisted_branch: np.ndarray  # int32 (n_conditions,)


def flatten_trees(
    trees: Sequence[Tree], is_categorical: np.ndarray, rule_value: np.ndarray
) -> FlatForest:
    """`is_categorical` is by feature, and `rule_value` is from `compute_comparable_values`."""
    by_tree = [tree.nodes.conditions.items for tree in trees]
    condition_offsets = compute_offsets(np.concatenate([t.nodes.conditions.sizes for t in trees]))
    rule_offsets = compute_offsets(np.concatenate([each.rules.sizes for each in by_tree]))
    feature = np.concatenate([each.feature for each in by_tree])
    branch = np.concatenate([each.rules.items.branch for each in by_tree])

    nodes = np.zeros(len(condition_offsets) - 1, NODE_DTYPE)
    roots = compute_offsets(np.array([len(tree) for tree in trees]))[:-1]
    nodes["first_child"] = np.concatenate(
        [(tree.first_child + root) * ~tree.is_leaf for tree, root in zip(trees, roots, strict=True)]
    )
    inner = np.flatnonzero(nodes["first_child"])
    primary = condition_offsets[inner]
    first_rule, last_rule = rule_offsets[primary], rule_offsets[primary + 1] - 1
    is_threshold = ~is_categorical[feature[primary]] & (last_rule == first_rule + 1)
    is_threshold &= (branch[first_rule] == 0) & (branch[last_rule] == 1)
    nodes["feature"][inner] = feature[primary]
    nodes["threshold"][inner] = np.where(is_threshold, rule_value[last_rule], np.nan)

    return FlatForest(
        nodes=nodes,
        default_branch=np.concatenate([tree.nodes.default_branch for tree in trees]),
        condition_offsets=condition_offsets,
        condition_feature=feature,
        condition_is_categorical=is_categorical[feature],
        rule_offsets=rule_offsets,
        rule_value=rule_value,
        rule_branch=branch,
        condition_unlisted_branch=np.concatenate([each.unlisted_branch for each in by_tree]),
    )
