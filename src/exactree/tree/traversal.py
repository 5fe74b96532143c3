"""Concatenation of several trees' nodes, and the depth-first order of one tree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from exactree.data.midpoints import pad_expansions
from exactree.tree.tree import Nodes, SplitConditions, Tree
from exactree.utils.arrays import compute_offsets
from exactree.utils.records import Ragged


def concatenate_trees(trees: Sequence[Tree]) -> Ragged[Nodes]:
    """Return the nodes of `trees`, with one segment for each tree."""
    conditions = _pad_expansions([tree.nodes.conditions for tree in trees])
    competitors = _pad_expansions([tree.nodes.competitors for tree in trees])
    by_tree = [
        replace(tree.nodes, conditions=conditions[index], competitors=competitors[index])
        for index, tree in enumerate(trees)
    ]
    return Ragged(sizes=np.array([*map(len, trees)]), items=Nodes.concatenate(by_tree))


def _pad_expansions(by_tree: list[Ragged[SplitConditions]]) -> list[Ragged[SplitConditions]]:
    """Give the thresholds of all the trees the same number of components."""
    n_components = max(conditions.items.rules.items.value.shape[1] for conditions in by_tree)

    def pad_conditions(conditions: Ragged[SplitConditions]) -> Ragged[SplitConditions]:
        rules = conditions.items.rules
        if rules.items.value.shape[1] == n_components:
            return conditions
        value = pad_expansions(rules.items.value, n_components)
        rules = Ragged(sizes=rules.sizes, items=replace(rules.items, value=value))
        return Ragged(sizes=conditions.sizes, items=replace(conditions.items, rules=rules))

    return [*map(pad_conditions, by_tree)]


def compute_preorder(tree: Tree) -> np.ndarray:
    """Return the node indices in depth-first preorder."""
    offsets = compute_offsets(tree.sum_subtrees(np.ones(len(tree), np.int64)))[:-1]
    # Relative to its parent, a node comes after the subtrees of its earlier siblings.
    position = np.append(0, 1 + offsets[1:] - offsets[tree.first_child[tree.parent[1:]]])
    for level in tree.depth_slices[1:]:
        position[level] += position[tree.parent[level]]
    order = np.empty_like(position)
    order[position] = np.arange(len(tree))
    return order
