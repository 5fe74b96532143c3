"""A tree of any fan-out as a binary tree, for the formats that have no multiway splits.

A split is a sequence of intervals, of a feature's values or of the split's own branch indices.
Bisecting that sequence gives splits of the form `x <= threshold`, which holds for the left child.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from exactree.tree import Tree
from exactree.tree.traversal import compute_preorder
from exactree.utils.arrays import (
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
)
from exactree.utils.records import Ragged, Records

NO_NODE = -1

# Maps the features and thresholds of `x < threshold` to the thresholds of `x <= threshold`.
type ConvertThresholds = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class _Intervals(Records):
    node: np.ndarray
    low: np.ndarray  # values above it, up to and including the next interval's, go to `child`
    child: np.ndarray


@dataclass(frozen=True, eq=False)
class _IntervalRanges(Records):
    """Each is a range of one source node's intervals, and becomes one binary node."""

    node: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        return (self.start + self.stop) // 2


class CategoryLists(NamedTuple):
    """For some binary nodes, the category codes that go to one child. Others go to its sibling."""

    is_right: np.ndarray  # bool (n_nodes,): whether the listed codes go to the right child
    sizes: np.ndarray  # (n_nodes,)
    codes: np.ndarray  # the concatenated lists, each in ascending order


class BinaryTree:
    """The binary form of `source`. Its arrays have an element for each node, in preorder.

    The nodes in the mask `is_direct` compare their feature. Other splits compare a branch index.
    """

    def __init__(
        self,
        source: Tree,
        is_direct: np.ndarray,
        is_categorical: np.ndarray,
        convert: ConvertThresholds,
    ) -> None:
        self._source = source
        self._intervals = _compute_intervals(source, is_direct, is_categorical, convert)
        ranges = _bisect_intervals(self._intervals)
        n_children = (ranges.stop > ranges.start) * np.int32(2)
        binary = Tree(nodes=replace(source.nodes[ranges.node], n_children=n_children))
        order = compute_preorder(binary)
        self._ranges, self.max_depth = ranges[order], len(binary.depth_slices) - 1
        self.source_nodes, self.is_split = self._ranges.node, ~binary.is_leaf[order]
        first_children, preorder_index = binary.first_child[order][self.is_split], np.argsort(order)
        self.left_child = self._scatter_to_splits(preorder_index[first_children], NO_NODE)
        self.right_child = self._scatter_to_splits(preorder_index[first_children + 1], NO_NODE)
        source_features = np.full(len(source), NO_NODE)
        source_features[~source.is_leaf] = source.splits.feature
        self.feature = source_features[self.source_nodes]
        splits, intervals = self._ranges[self.is_split], self._intervals.items
        self.threshold = self._scatter_to_splits(intervals.low[splits.middle], 0.0)
        default_child = source.first_child + source.nodes.default_branch
        n_defaults = compute_offsets(intervals.child == default_child[intervals.node])
        is_missing_left = n_defaults[splits.middle] > n_defaults[splits.start]
        self.is_missing_left = self._scatter_to_splits(is_missing_left, False)

    def __len__(self) -> int:
        return len(self._ranges)

    def gather_sums(self, source_values: np.ndarray) -> np.ndarray:
        """Return each node's value of an additive statistic of the source nodes."""
        values = source_values[self.source_nodes]
        for index, children in self._list_intermediate_nodes():
            values[index] = source_values[children].sum()
        return values

    def gather_means(self, source_values: np.ndarray) -> np.ndarray:
        """Return each node's value of a statistic that is a mean by training weight."""
        values = source_values[self.source_nodes]
        for index, children in self._list_intermediate_nodes():
            weights = self._source.nodes.weight[children]
            fractions = weights / weights.sum() if weights.any() else None
            values[index] = np.average(source_values[children], axis=0, weights=fractions)
        return values

    def list_categories(self, mask: np.ndarray) -> CategoryLists:
        """Describe the nodes in `mask`, which compare the branch index of a categorical split."""
        source, offsets, ranges = self._source, self._intervals.offsets, self._ranges[mask]
        nodes, node_index = np.unique(ranges.node, return_inverse=True)
        splits = source.nodes.conditions.items[source.nodes.conditions.segment_starts[nodes]]
        unlisted = splits.unlisted_branch
        unlisted = np.where(unlisted < 0, source.nodes.default_branch[nodes], unlisted)
        # The list is of the child that does not receive the categories without a rule.
        is_right = (offsets[nodes] + unlisted)[node_index] < ranges.middle
        bounds = np.where(is_right, [ranges.middle, ranges.stop], [ranges.start, ranges.middle])
        rule_interval = offsets[nodes][splits.rules.segment_ids] + splits.rules.items.branch
        order = np.argsort(rule_interval)
        start, stop = np.searchsorted(rule_interval[order], bounds)
        sizes = stop - start
        codes = splits.rules.items.value[order[concatenate_ranges(start, sizes)], 0].astype(np.intp)
        codes = codes[np.lexsort([codes, compute_segment_ids(sizes)])]
        return CategoryLists(is_right=is_right, sizes=sizes, codes=codes)

    def _scatter_to_splits(self, split_values: np.ndarray, leaf_value: float) -> np.ndarray:
        values = np.full(len(self), leaf_value, split_values.dtype)
        values[self.is_split] = split_values
        return values

    def _list_intermediate_nodes(self) -> list[tuple[int, np.ndarray]]:
        """Return each node that holds part of a multiway split, with its source children."""
        ranges, children = self._ranges, self._intervals.items.child
        is_intermediate = ranges.stop - ranges.start < self._intervals.sizes[ranges.node]
        return [
            (index, children[ranges.start[index] : ranges.stop[index]])
            for index in np.flatnonzero(is_intermediate).tolist()
        ]


def _compute_intervals(
    tree: Tree, is_direct: np.ndarray, is_categorical: np.ndarray, convert: ConvertThresholds
) -> Ragged[_Intervals]:
    """Return each node's intervals: of its feature if `is_direct`, else of its branch indices."""
    nodes, direct = tree.nodes, np.flatnonzero(is_direct)
    n_branches = nodes.n_children * ~is_direct
    node, branch = compute_segment_ids(n_branches), compute_local_indices(n_branches)
    from_branches = _Intervals(node=node, low=branch - 0.5, child=tree.first_child[node] + branch)

    splits = nodes.conditions.items[nodes.conditions.segment_starts[direct]]
    rules, feature = splits.rules.items, splits.feature[splits.rules.segment_ids]
    node, is_threshold = direct[splits.rules.segment_ids], splits.rules.local_indices > 0
    low = np.where(is_categorical[feature], rules.value[:, 0] - 0.5, rules.value[:, 0])
    low[is_threshold] = convert(feature[is_threshold], low[is_threshold])
    from_rules = _Intervals(node=node, low=low, child=tree.first_child[node] + rules.branch)

    # An empty last interval holds the branch of only missing values, or pads a single rule to two.
    has_default_rule = np.isin(direct, node[rules.branch == nodes.default_branch[node]])
    is_padded = ~has_default_rule | (splits.rules.sizes == 1)
    node = direct[is_padded]
    branch = (nodes.default_branch[node] + has_default_rule[is_padded]) % nodes.n_children[node]
    low = np.full(len(node), np.inf)
    padding = _Intervals(node=node, low=low, child=tree.first_child[node] + branch)

    intervals = _Intervals.concatenate([from_branches, from_rules, padding])
    sizes = np.bincount(intervals.node, minlength=len(tree))
    return Ragged(sizes=sizes, items=intervals[np.argsort(intervals.node, kind="stable")])


def _bisect_intervals(intervals: Ragged[_Intervals]) -> _IntervalRanges:
    """Return the ranges, breadth first. A range of one interval is replaced by its child's."""
    root, offsets = np.zeros(1, np.int64), intervals.offsets
    levels = [_IntervalRanges(node=root, start=offsets[root], stop=offsets[root + 1])]
    while len(ranges := levels[-1][levels[-1].stop > levels[-1].start]):
        start = np.column_stack([ranges.start, ranges.middle]).ravel()
        stop = np.column_stack([ranges.middle, ranges.stop]).ravel()
        node, is_single = ranges.node.repeat(2), stop - start == 1
        node[is_single] = child = intervals.items.child[start[is_single]]
        start[is_single], stop[is_single] = offsets[child], offsets[child + 1]
        levels.append(_IntervalRanges(node=node, start=start, stop=stop))
    return _IntervalRanges.concatenate(levels)
