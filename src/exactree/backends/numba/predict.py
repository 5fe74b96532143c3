"""Tree traversal kernels. `FlatForest` defines the rules.

The fast path applies where a tree has only binary threshold splits and the rows have no missing
values. `depths` holds the depth of each such tree, and 0 for the others.
"""

import numpy as np

from exactree.backends.base import LeafValues
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array

N_LANES = 32  # rows traversed in lockstep, so that their memory latencies overlap
_BLOCK_ROWS = 64 * N_LANES  # rows that stay in cache while every tree is applied to them


@jit_kernel
def compute_fast_path_depths(forest: FlatForest, roots: Array, depths: Array) -> None:
    for tree in range(len(roots)):
        start, stop, depth, has_only_thresholds = roots[tree], roots[tree] + 1, -1, True
        while start < stop and has_only_thresholds:
            level, start, depth = forest.nodes[start:stop], stop, depth + 1
            for record in level:
                has_only_thresholds &= not np.isnan(record.threshold)
                stop += 2 * (record.first_child > 0)
        depths[tree] = depth * has_only_thresholds


@jit_kernel
def predict_leaves(forest: FlatForest, depths: Array, X: Array, rows: Array, nodes: Array) -> None:
    """Replace each start node in `nodes` by its end node. If `rows` is None, i is for row i."""
    for start in range(0, len(nodes), N_LANES):
        lane_nodes = nodes[start : start + N_LANES]
        if rows is None and depths[0] and _has_no_missing(X[start : start + N_LANES]):
            _traverse_fast_path(forest, X[start : start + N_LANES], depths[0], lane_nodes)
        else:
            _traverse_tree(forest, X, rows, start, lane_nodes)


@jit_kernel
def accumulate_predictions(
    forest: FlatForest, depths: Array, leaf_values: LeafValues, X: Array, raw_predictions: Array,
    node_buffer: Array,
) -> None:  # fmt: skip
    has_fast_tree = False
    for depth in depths:
        has_fast_tree |= depth > 0
    for block_start in range(0, len(X), _BLOCK_ROWS):
        is_fast_block = has_fast_tree and _has_no_missing(
            X[block_start : block_start + _BLOCK_ROWS]
        )
        for tree in range(len(leaf_values.root)):
            first_output = leaf_values.first_output[tree]
            for start in range(block_start, min(block_start + _BLOCK_ROWS, len(X)), N_LANES):
                nodes = node_buffer[: len(X) - start]
                for lane in range(len(nodes)):
                    nodes[lane] = leaf_values.root[tree]
                if is_fast_block and depths[tree]:
                    _traverse_fast_path(forest, X[start:], depths[tree], nodes)
                else:
                    _traverse_tree(forest, X, None, start, nodes)
                for output in range(leaf_values.value.shape[1]):
                    out = raw_predictions[start:, first_output + output]
                    for lane in range(len(nodes)):
                        out[lane] += leaf_values.value[np.uint32(nodes[lane]), output]


@jit_inline
def _has_no_missing(X: Array) -> bool:
    n_missing = 0
    for row in range(X.shape[0]):
        for feature in range(X.shape[1]):
            n_missing += np.isnan(X[row, feature])
    return n_missing == 0


@jit_inline
def _traverse_fast_path(forest: FlatForest, X: Array, depth: int, nodes: Array) -> None:
    """`_traverse_tree` without missing values or conditions, in a third of the instructions."""
    for _ in range(depth):
        any_internal = 0
        for lane in range(len(nodes)):
            node = np.uint32(nodes[lane])
            record = forest.nodes[node]
            child = record.first_child + (X[lane, np.uint32(record.feature)] >= record.threshold)
            nodes[lane] = max(np.uint32(child), node)  # at a leaf, `child` is 0 or 1, so <= node
            any_internal |= record.first_child
        if not any_internal:
            break


@jit_inline
def _traverse_tree(forest: FlatForest, X: Array, rows: Array, start: int, nodes: Array) -> None:
    """Advance `nodes`, the traversals from index `start` on, in lockstep until none moves."""
    any_moved = 1
    while any_moved:
        any_moved = 0
        for lane in range(len(nodes)):
            node, index = nodes[lane], np.uint64(start + lane)
            row = index if rows is None else np.uint64(rows[index])
            record = forest.nodes[np.uint32(node)]
            x = X[row, np.uint32(record.feature)]
            child = record.first_child + np.int32(x >= record.threshold)
            if (np.isnan(x) | np.isnan(record.threshold)) and record.first_child:
                branch = evaluate_conditions(forest, X[row], node)
                child = record.first_child + branch if branch >= 0 else node
            nodes[lane] = child if record.first_child else node
            any_moved |= nodes[lane] ^ node


@jit_inline
def evaluate_conditions(forest: FlatForest, row_values: Array, node: int) -> int:
    """Return the branch from the first applicable condition of `node`, or else its default."""
    for condition in range(forest.condition_offsets[node], forest.condition_offsets[node + 1]):
        x = row_values[forest.condition_feature[condition]]
        if np.isnan(x):
            continue
        rule = forest.rule_offsets[condition]
        n_rules = forest.rule_offsets[condition + 1] - rule
        while n_rules > 1:
            half = n_rules >> 1
            rule += half * (forest.rule_value[rule + half] <= x)
            n_rules -= half
        if not forest.condition_is_categorical[condition] or forest.rule_value[rule] == x:
            return forest.rule_branch[rule]
        if forest.condition_unlisted_branch[condition] >= 0:
            return forest.condition_unlisted_branch[condition]
    return forest.default_branch[node]
