"""The kernels that grow subtrees node by node. Several threads may run them on one tree.

The order is depth first, so that a small node's rows stay in the core's cache until its subtree
is complete. No split depends on that order.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from exactree.backends.base import QuantizedTargets
from exactree.backends.criteria import Criterion
from exactree.backends.frontier import RawTargets, SplitConfig
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.children import (
    check_targets,
    gains_enough,
    select_for_search,
    subtract_sibling,
    write_children,
)
from exactree.backends.numba.feature_sampling import FeatureSampler, draw_features
from exactree.backends.numba.histogram_partition import copy_entries, sum_squares
from exactree.backends.numba.histogram_search import SplitRules
from exactree.backends.numba.intrinsics import fetch_and_add, prefetch
from exactree.backends.numba.jit import jit_function, jit_inline, jit_kernel
from exactree.backends.numba.local_bins import assign_bins
from exactree.backends.numba.local_candidates import start_search
from exactree.backends.numba.local_random import search_randomly
from exactree.backends.numba.local_search import search_thresholds
from exactree.backends.numba.local_state import (
    BATCH_DTYPE,
    CANDIDATE_DTYPE,
    PREFETCH_DISTANCE,
    STATE_DTYPE,
    NodeRows,
    RowScratch,
    Search,
    get_table_row,
    load_rows,
)
from exactree.backends.numba.local_subsets import SubsetScratch, search_subsets
from exactree.backends.numba.reduce import quantize_segment
from exactree.backends.numba.simd import ALL_LANES, N_LANES, load, store
from exactree.backends.random_numbers import compute_feature_hashes, derive_child_seeds
from exactree.backends.score_math import TARGET_BITS
from exactree.utils.arrays import Array, allocate_aligned

_WORDS_PER_LINE = 8

COUNTERS_DTYPE = np.dtype([("n_nodes", np.int64), ("n_taken_roots", np.int64)])


class LocalTree(NamedTuple):
    """What the threads share."""

    nodes: Array  # the whole node table
    branch_table: Array
    counters: Array  # COUNTERS_DTYPE (1,)
    row_indices: Array  # flat
    table: Array  # flat and row-major
    n_features: int
    first_rows: Array  # by origin, as in `NodeRows`
    min_leaf_rows: int
    min_split_rows: int
    xlog2x_table: Array


class Workspace(NamedTuple):
    """What each thread has its own of."""

    stack: Array  # int64 (capacity, 2): the nodes to search, and their depths
    state: Array  # STATE_DTYPE (1,)
    candidates: Array  # CANDIDATE_DTYPE (1,)
    batches: Array  # BATCH_DTYPE
    sampler: FeatureSampler
    rows: RowScratch

    @classmethod
    def allocate(
        cls, config: SplitConfig, max_nodes: int, max_rows: int, key_type: np.dtype
    ) -> Self:
        n_features = len(config.features)
        max_batches = n_features // N_LANES + 2  # categorical features have their own
        return cls(
            stack=np.empty((max_nodes, 2), np.int64),
            state=allocate_aligned((1,), STATE_DTYPE),
            candidates=np.empty(1, CANDIDATE_DTYPE),
            batches=np.empty(max_batches, BATCH_DTYPE),
            sampler=FeatureSampler(
                features=np.ascontiguousarray(config.features),
                hashes=compute_feature_hashes(n_features),
                max_features=config.max_features,
                keys=np.empty(n_features, np.uint32),
                sample=np.empty(n_features + 1, np.int64),
            ),
            rows=RowScratch.allocate(max_rows, max_batches, key_type),
        )


@jit_kernel
def grow_subtrees(
    criterion: Criterion, tree: LocalTree, roots: Array, candidates: Array, max_depth: int,
    max_cells: int, labels: Array | None, class_sums: Array | None, targets: Array | None,
    weights: Array | None, raw_targets: RawTargets | None, workspace: Workspace,
    subsets: SubsetScratch | None, draws: Array | None, is_exhaustive: bool | None,
) -> int:  # fmt: skip
    """Split each of `roots` that no other thread takes, and descendants for about `max_cells`.

    `roots` is like `workspace.stack`, and `candidates` receives the best splits of the first
    nodes. Return how many nodes are left on the stack.
    An argument that is None keeps its code from compiling.
    """
    rules, n_stacked = SplitRules(criterion, tree.min_leaf_rows, tree.xlog2x_table), 0
    stack, sampler, scratch = workspace.stack, workspace.sampler, workspace.rows
    while True:
        if n_stacked and max_cells > 0:
            n_stacked -= 1
            index, depth = stack[n_stacked, 0], stack[n_stacked, 1]
        else:
            root = fetch_and_add(tree.counters[0], "n_taken_roots", 1)
            if root >= len(roots):
                return n_stacked
            index, depth = roots[root, 0], roots[root, 1]
        best = candidates[index] if index < len(candidates) else workspace.candidates
        node, state = tree.nodes[index], workspace.state[0]
        entries = tree.row_indices[node.start : node.stop]
        rows = NodeRows(entries, tree.table, tree.n_features, tree.first_rows[node.origin])
        max_cells -= len(entries) * sampler.max_features
        parent, n_planes, first_plane = start_search(rules, node, class_sums, index, state, best)
        search = Search(parent, n_planes, first_plane, node, state, best)
        load_rows(entries, node.pivot, state, labels, targets, weights, scratch)

        # A node without a valid split doubles its sample of features, until it has tried all.
        n_tried, batches = 0, workspace.batches
        while best[0].gain == -np.inf and n_tried < len(sampler.features):
            n_sampled = max(2 * n_tried, sampler.max_features)
            features = sampler.sample[: draw_features(sampler, node.seed, n_tried, n_sampled)]
            n_tried, n_categorical = n_sampled, _move_categorical_first(features, subsets)
            first = _add_batches(features[:n_categorical], len(entries), batches, 0)
            stop = _add_batches(features[n_categorical:], len(entries), batches, first)
            if subsets is not None:
                for batch in batches[:first]:
                    for lane in range(batch.n_lanes):
                        search_subsets(rules, search, batch, lane, rows, scratch, subsets)
            if is_exhaustive is not None:
                assign_bins(state, rows, batches[first:stop], scratch)
            for batch in batches[first:stop]:
                store(state.min_deviations, 0, ALL_LANES, 0)
                if draws is not None:
                    search_randomly(search, batch, rows, scratch, draws)
                if is_exhaustive is not None:
                    search_thresholds(search, batch, rows, scratch)

        node.gain = best[0].gain
        if not gains_enough(node):
            continue
        first_child = fetch_and_add(tree.counters[0], "n_nodes", 2)
        write_children(criterion, node, best[0], tree.nodes, first_child)
        _record_split(node, best[0], tree.branch_table[index])
        _partition_rows(rows, best[0], scratch.bins, scratch.entries[0])
        _divide_classes(search, tree.nodes, class_sums, index)
        _complete_children(node, tree.nodes, tree.row_indices, targets, raw_targets)
        for child in range(first_child, first_child + 2):
            stack[n_stacked, 0], stack[n_stacked, 1] = child, depth + 1
            n_rows = select_for_search(tree.nodes[child], tree.min_split_rows)
            n_stacked += n_rows > 0 and depth + 1 < max_depth


@jit_kernel
def copy_breadth_first(
    nodes: Array, n_roots: int, words: Array, fields: Array, order: Array, out: Array
) -> None:
    """Write the nodes' `order`, and a row of `out` for each of `fields`, a column of `words`."""
    count = n_roots
    for position in range(n_roots):
        order[position] = position
    for position in range(len(order)):
        later = order[min(position + PREFETCH_DISTANCE, count - 1)]
        for word in range(0, words.shape[1], _WORDS_PER_LINE):
            prefetch(words[later], word)
        node, node_words = nodes[order[position]], words[order[position]]
        if node.is_split:
            order[count], order[count + 1] = node.first_child, node.first_child + 1
            count += 2
        for row in range(len(fields)):
            out[row, position] = load(node_words, fields[row], 0)


@jit_inline
def _move_categorical_first(features: Array, subsets: SubsetScratch | None) -> int:
    """Return their count. The others stay in order."""
    if subsets is None:
        return 0
    count = len(features)
    for index in range(len(features) - 1, -1, -1):
        if not subsets.n_bins[features[index]]:
            count -= 1
            features[index], features[count] = features[count], features[index]
    return count


@jit_inline
def _add_batches(features: Array, n_rows: int, batches: Array, count: int) -> int:
    """Assign `features` to the lanes of the `batches` from `count` on. Return the new count."""
    for first in range(0, len(features), N_LANES):
        batch, n_lanes = batches[count], min(len(features) - first, N_LANES)
        batch.n_lanes, batch.bin_offset, count = n_lanes, count * n_rows * N_LANES, count + 1
        for lane in range(N_LANES):
            batch.features[lane] = load(features, first, min(lane, n_lanes - 1))
    return count


@jit_inline
def _record_split(node: NodeRecord, best: Any, branches: Array) -> None:
    node.feature, node.choice, node.n_missing = best.feature, best.choice, best.n_missing
    node.low_row, node.high_row = best.low_row, best.high_row
    node.table_offset, node.missing_branch = best.table_offset, 1 - best.choice % 2
    if best.table_offset >= 0:
        node.missing_branch = best.branches[0]
        for bin_index in range(len(branches)):
            branches[bin_index] = best.branches[bin_index]


@jit_inline
def _partition_rows(rows: NodeRows, best: Any, bins: Array, buffer: Array) -> None:
    """Move the left rows to the front, stably. Only a divided bin's rows need their keys."""
    entries, table, n_features, feature = rows.entries, rows.table, rows.n_features, best.feature
    bin_offset, is_subset, n_right = best.bin_offset, best.table_offset >= 0, 0
    divided_bin, high_row = (best.bin, best.high_row) if best.is_inside_bin else (-1, 0)
    threshold = load(table, high_row * n_features, feature)
    shift = 1 - best.choice % 2  # with missing values on the right, their bin wraps around
    first_right_bin = np.uint64(best.bin - shift)
    for i in range(len(entries)):
        entry, bin_index = entries[i], np.int64(load(bins, bin_offset, i * N_LANES))
        goes_right = np.uint64(bin_index - shift) >= first_right_bin
        if is_subset:
            goes_right = load(best.branches, bin_index, 0) > 0
        elif bin_index == divided_bin:
            goes_right = load(table, get_table_row(rows, i) * n_features, feature) >= threshold
        entries[np.uint64(i - n_right)] = buffer[np.uint64(n_right)] = entry
        n_right += int(goes_right)
    copy_entries(buffer[:n_right], entries[len(entries) - n_right :])


@jit_inline
def _divide_classes(search: Search, nodes: Array, class_sums: Array | None, index: int) -> None:
    """Write the children's `class_sums`. Their largest is the target sum, which shows purity."""
    if class_sums is None:
        return
    state, first_child = search.state, search.node.first_child
    max_left = max_right = 0
    for label, total in enumerate(class_sums[index]):
        left = state.best_sums[state.class_planes[label]] if total else 0
        class_sums[first_child, label], class_sums[first_child + 1, label] = left, total - left
        max_left, max_right = max(max_left, left), max(max_right, total - left)
    nodes[first_child].target_sum, nodes[first_child + 1].target_sum = max_left, max_right


@jit_inline
def _complete_children(
    node: NodeRecord, nodes: Array, row_indices: Array, targets: Array | None,
    raw_targets: RawTargets | None,
) -> None:  # fmt: skip
    if raw_targets is not None:
        smaller = nodes[node.first_child + node.moved_branch]
        sum_squares(row_indices[smaller.start : smaller.stop], raw_targets, smaller)
    subtract_sibling(node, nodes)
    for branch in range(2):
        child = nodes[node.first_child + branch]
        child.seed = derive_child_seeds(node.seed, branch)
        if check_targets(child, row_indices, raw_targets):
            _requantize(child, row_indices[child.start : child.stop], targets, raw_targets)


@jit_function
def _requantize(
    node: NodeRecord, entries: Array, targets: Array | None, raw_targets: RawTargets | None
) -> None:
    """Match `RegressionTarget.compute_node_stats`, for integer weights and no hessians."""
    if raw_targets is None:
        return
    if targets is None:  # Numba removes a dead branch only for a test of one argument
        return
    low, high = node.min_target, node.max_target
    center = low / 2 + high / 2
    unit = math.ldexp(0.5, math.frexp(max(high - center, center - low))[1])
    resolution = math.ldexp(2.0, TARGET_BITS - math.frexp(float(node.sample_weight))[1])
    if node.min_gain > 0:
        factor = node.unit / unit * (resolution / node.resolution)
        node.min_gain = node.min_gain * factor * factor
    node.center, node.unit, node.resolution = center, unit, resolution
    out = QuantizedTargets(targets, raw_targets.weights, True, None)
    sums = quantize_segment(entries, center, unit, resolution, raw_targets.values, out)
    node.weight, node.target_sum, node.sample_weight, node.sum_of_squares = sums
