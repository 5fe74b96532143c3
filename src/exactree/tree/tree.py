"""A tree of any fan-out. Nodes are numbered breadth first, so siblings are adjacent.

An inner node has one or more split conditions: its primary split, then any surrogates. The first
condition that assigns a row determines its branch. If none does, the row takes the default branch.

condition    rules (value -> branch)   meaning
ordered      -inf -> 0, 2.5 -> 1       x < 2.5, x >= 2.5; a rule applies up to the next one's value
ordered      -inf -> 1                 x is not missing
categorical  0 -> 1, 3 -> 0, 4 -> 1    x in {3}, x in {0, 4}; other codes take `unlisted_branch`
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from exactree.utils.arrays import (
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    find_segment_argmax,
)
from exactree.utils.records import Ragged, Records

NO_BRANCH = -1


@dataclass(frozen=True, eq=False)
class BranchRules(Records):
    """Each value is a category code, or a threshold as a floating-point expansion.

    An expansion is the exact sum of its components, which are in order of decreasing magnitude.
    """

    value: np.ndarray  # float64 (n_rules, n_components)
    branch: np.ndarray  # int32

    def get_exact_value(self, rule: int) -> Fraction | float:
        return sum_components(self.value[rule])


@dataclass(frozen=True, eq=False)
class SplitConditions(Records):
    feature: np.ndarray  # int32
    gain: np.ndarray  # float64: the fraction of the root's weight * impurity credited to it
    is_heuristic: np.ndarray  # bool: a grouping of categories that is not proven optimal
    statistics: np.ndarray  # float64 (n_conditions, n_statistics): for example the gain ratio
    unlisted_branch: np.ndarray  # int32: for the categories that have no rule, or NO_BRANCH
    rules: Ragged[BranchRules]


@dataclass(frozen=True, eq=False)
class Nodes(Records):
    n_rows: np.ndarray  # int64
    weight: np.ndarray  # float64
    impurity: np.ndarray  # float64
    value: np.ndarray  # float64 (n_nodes, n_outputs): class fractions, or the mean target
    n_children: np.ndarray  # int32, 0 at a leaf
    default_branch: np.ndarray  # int32
    conditions: Ragged[SplitConditions]
    competitors: Ragged[SplitConditions]  # the best splits on other features, if recorded


@dataclass(frozen=True, eq=False)
class Tree:
    nodes: Nodes

    @classmethod
    def from_unordered_nodes(cls, nodes: Nodes, first_child: np.ndarray) -> "Tree":
        """Renumber `nodes` breadth first. The root must be first, and siblings adjacent."""
        by_depth = [np.zeros(1, np.int64)]
        while len(parents := by_depth[-1]):
            by_depth.append(concatenate_ranges(first_child[parents], nodes.n_children[parents]))
        return cls(nodes[np.concatenate(by_depth)])

    def __len__(self) -> int:
        return len(self.nodes)

    def __reduce__(self) -> tuple[type["Tree"], tuple[Nodes]]:
        return Tree, (self.nodes,)  # omits the cached properties

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return self.nodes.n_children == 0

    @cached_property
    def first_child(self) -> np.ndarray:
        """At a leaf, the index that its first child would have."""
        return compute_offsets(self.nodes.n_children)[:-1] + 1

    @cached_property
    def parent(self) -> np.ndarray:
        """The root's parent is -1."""
        return np.concatenate([[-1], compute_segment_ids(self.nodes.n_children)])

    @cached_property
    def depth_slices(self) -> list[slice]:
        """The range of node indices at each depth."""
        slices = [slice(0, 1)]
        while (start := slices[-1].stop) < len(self):
            slices.append(slice(start, int(self.first_child[start])))
        return slices

    @property
    def depth(self) -> np.ndarray:
        sizes = np.array([level.stop - level.start for level in self.depth_slices])
        return compute_segment_ids(sizes)

    @property
    def splits(self) -> SplitConditions:
        """The primary split of each inner node."""
        conditions = self.nodes.conditions
        return conditions.items[conditions.segment_starts[~self.is_leaf]]

    def sum_children(self, values: np.ndarray) -> np.ndarray:
        """Return, for each node, the sum of its children's `values`."""
        return np.bincount(self.parent[1:], values[1:], len(self))

    def sum_subtrees(self, values: np.ndarray) -> np.ndarray:
        """Return, for each node, the sum of `values` over the node and its descendants."""
        sums = values.copy()
        for level in reversed(self.depth_slices[:-1]):
            inner = np.flatnonzero(~self.is_leaf[level]) + level.start
            children_stop = self.first_child[inner[-1]] + self.nodes.n_children[inner[-1]]
            sums[inner] += np.add.reduceat(sums[:children_stop], self.first_child[inner])
        return sums

    def replace_node_fields(self, **fields: Any) -> "Tree":
        return Tree(replace(self.nodes, **fields))

    def find_reachable(self, keep_split: np.ndarray) -> np.ndarray:
        """Return a mask of the nodes whose ancestors all have `keep_split`."""
        is_reachable = np.ones(len(self), bool)
        for level in self.depth_slices[1:]:
            parents = self.parent[level]
            is_reachable[level] = is_reachable[parents] & keep_split[parents]
        return is_reachable

    def prune(self, keep_split: np.ndarray) -> "Tree":
        """Return a new tree in which each node without `keep_split` is a leaf."""
        is_reachable = self.find_reachable(keep_split)
        nodes, keep_split = self.nodes[is_reachable], keep_split[is_reachable]
        conditions, competitors = nodes.conditions, nodes.competitors
        return Tree(
            replace(
                nodes,
                n_children=nodes.n_children * keep_split,
                default_branch=nodes.default_branch * keep_split,
                conditions=conditions.filter_items(keep_split[conditions.segment_ids]),
                competitors=competitors.filter_items(keep_split[competitors.segment_ids]),
            )
        )

    def compute_paths(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated paths from the root to each of `leaves`, and their offsets."""
        offsets = compute_offsets(self.depth[leaves] + 1)
        paths, positions, nodes = np.empty(offsets[-1], np.int64), offsets[1:] - 1, leaves
        while len(nodes):
            paths[positions] = nodes
            has_parent = nodes > 0
            positions, nodes = positions[has_parent] - 1, self.parent[nodes[has_parent]]
        return paths, offsets

    def sum_gain_by_feature(self, n_features: int) -> np.ndarray:
        conditions = self.nodes.conditions.items
        return np.bincount(conditions.feature, conditions.gain, n_features).astype(np.float64)


def sum_components(expansion: np.ndarray) -> Fraction | float:
    """Return the exact value of a floating-point expansion: a float if it has one component."""
    components = expansion.tolist()
    return sum(map(Fraction, components), Fraction()) if any(components[1:]) else components[0]


def find_heaviest_branch(child_weight: np.ndarray, n_children: np.ndarray) -> np.ndarray:
    """Return the branch of each inner node's heaviest child. Ties go to the last branch."""
    if not np.count_nonzero(n_children != 2):
        return (child_weight[1::2] >= child_weight[::2]).astype(np.int64)
    offsets = compute_offsets(n_children[::-1])
    return n_children - 1 - (find_segment_argmax(child_weight[::-1], offsets) - offsets[:-1])[::-1]


def replace_category_rules(
    rules: Ragged[BranchRules], mask: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> Ragged[BranchRules]:
    """Give each condition where `mask` is true one rule and one branch per category code.

    `codes` concatenates a list for every condition, with lengths `sizes`.
    """
    value = np.zeros((len(codes), rules.items.value.shape[1]))
    value[:, 0] = codes
    new_rules = BranchRules(value=value, branch=compute_local_indices(sizes).astype(np.int32))
    both = Ragged.concatenate([rules, Ragged(sizes=sizes, items=new_rules)])
    return both[np.arange(len(rules)) + len(rules) * mask]
