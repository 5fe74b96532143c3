"""Appends a level's children to the node table, and selects those to search next.

It matches `GrowthPolicy` and `TrainingTarget.compute_child_stats`.
"""

from typing import Any, NamedTuple

import numpy as np

from exactree.backends.base import get_row_index
from exactree.backends.criteria import Criterion
from exactree.backends.frontier import MAX_SHRINKAGE, RawTargets
from exactree.backends.histograms import NO_SLOT
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_level import Level, get_bins
from exactree.backends.numba.histogram_search import Search
from exactree.backends.numba.histogram_subsets import write_branches
from exactree.backends.numba.intrinsics import fetch_and_add
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.numba.phases import get_share
from exactree.utils.arrays import Array

STATUS_DTYPE = np.dtype(
    [(name, np.int64) for name in ("n_nodes", "n_searched_rows", "n_imprecise")]
)


class NextLevel(NamedTuple):
    nodes: Array  # the rest of the node table
    first_slot: int
    min_split_rows: int
    status: Array  # STATUS_DTYPE (1,), zeroed


@jit_function
def add_children(
    criterion: Criterion, level: Level, search: Search, next_level: NextLevel, branch_table: Array,
    means: Array,
) -> None:  # fmt: skip
    """Complete the rule of each split that gains enough, and write its two children."""
    n_children = 0
    for node_index, node in enumerate(level.nodes):
        if not gains_enough(node):
            continue
        best = search.best[node.feature, node_index]
        write_children(criterion, node, best, next_level.nodes, n_children)
        node.new_slot, n_children = next_level.first_slot + n_children // 2, n_children + 2
        next_level.nodes[node.first_child + node.moved_branch].slot = node.new_slot
        node.table_offset, node.missing_branch = -1, 1 - node.choice % 2
        if search.is_categorical[node.feature]:
            sums = level.histograms[node.slot, get_bins(level, node.feature)]
            write_branches(sums, node.choice, means, branch_table[node_index])
            node.table_offset = node_index * branch_table.shape[1]
            node.missing_branch = branch_table[node_index, 0]
    next_level.status[0].n_nodes = n_children


@jit_inline
def gains_enough(node: NodeRecord) -> bool:
    return node.gain > -np.inf and max(node.gain, 0.0) >= node.min_gain


@jit_inline
def write_children(
    criterion: Criterion, node: NodeRecord, left: Any, out: Array, first_child: int
) -> None:
    """Split `node` by the candidate `left`."""
    for branch in range(2):
        out[first_child + branch] = node
        child = out[first_child + branch]
        _describe_child(node, left, branch, child)
        scale = criterion.compute_scale(child.weight) / criterion.compute_scale(node.weight)
        child.min_gain *= scale
    node.is_split, node.first_child, node.n_left = True, first_child, left.row_count
    node.moved_branch = node.stop - node.start < 2 * node.n_left


@jit_inline
def _describe_child(node: NodeRecord, left: Any, branch: int, child: NodeRecord) -> None:
    """`child` is a copy of `node`, before its split."""
    if branch:
        child.start += left.row_count
        child.weight -= left.weight
        child.target_sum -= left.target_sum
    else:
        child.stop = node.start + left.row_count
        child.weight, child.target_sum = left.weight, left.target_sum
    child.sample_weight = child.sum_of_squares = 0
    child.is_built, child.parent_slot = False, NO_SLOT
    child.gain, child.min_deviation = -np.inf, 0.0


@jit_function
def select_frontier(
    nodes: Array, next_level: NextLevel, job: int, n_jobs: int, row_indices: Array,
    raw_targets: RawTargets | None,
) -> None:  # fmt: skip
    """Complete the children's statistics, and mark those to search and to build."""
    for node_index in range(*get_share(len(nodes), job, n_jobs)):
        node = nodes[node_index]
        if not node.is_split:
            continue
        subtract_sibling(node, next_level.nodes)
        for child in next_level.nodes[node.first_child : node.first_child + 2]:
            is_imprecise = check_targets(child, row_indices, raw_targets)
            is_imprecise |= has_imprecise_weights(child)
            n_rows = select_for_search(child, next_level.min_split_rows)
            fetch_and_add(next_level.status[0], "n_searched_rows", n_rows)
            fetch_and_add(next_level.status[0], "n_imprecise", np.int64(is_imprecise))
        smaller = next_level.nodes[node.first_child + node.moved_branch]
        larger = next_level.nodes[node.first_child + 1 - node.moved_branch]
        smaller.is_built = smaller.is_searched or larger.is_searched
        smaller.parent_slot = larger.slot if larger.is_searched else NO_SLOT


@jit_inline
def subtract_sibling(node: NodeRecord, children: Array) -> None:
    """Complete the larger child's sums."""
    smaller = children[node.first_child + node.moved_branch]
    larger = children[node.first_child + 1 - node.moved_branch]
    larger.sample_weight = node.sample_weight - smaller.sample_weight
    larger.sum_of_squares = node.sum_of_squares - smaller.sum_of_squares


@jit_inline
def select_for_search(node: NodeRecord, min_split_rows: int) -> int:
    """Set `is_searched`, and return the number of rows to search."""
    node.is_searched = not node.is_pure and node.stop - node.start >= min_split_rows
    return node.is_searched * (node.stop - node.start)


@jit_inline
def has_imprecise_weights(node: NodeRecord) -> bool:
    return min(node.weight, node.sample_weight) < node.weight_limit * (node.stop - node.start)


@jit_inline
def check_targets(node: NodeRecord, row_indices: Array, raw_targets: RawTargets | None) -> bool:
    """Set `is_pure`, and return whether the range of the targets has shrunk too far."""
    if raw_targets is None:
        node.sample_weight = node.weight
        node.is_pure = node.target_sum == 0 or node.target_sum == node.weight
        return False
    mean = node.target_sum / node.resolution / node.sample_weight
    mean_square = node.sum_of_squares / node.resolution / node.sample_weight
    if mean_square - mean * mean > 1 / MAX_SHRINKAGE**2:  # which proves a wide range
        return False
    low, high = np.inf, -np.inf
    for entry in row_indices[node.start : node.stop]:
        value = raw_targets.values[get_row_index(entry)] + 0.0
        low, high = min(low, value), max(high, value)
    node.min_target, node.max_target, node.is_pure = low, high, low == high
    center = low / 2 + high / 2 if raw_targets.is_centered else 0.0
    return low < high and max(high - center, center - low) < node.unit * (2 / MAX_SHRINKAGE)
