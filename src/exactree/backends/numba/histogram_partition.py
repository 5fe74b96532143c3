"""Kernels that partition rows by their values, and sorted columns by their rows' slots."""

from typing import NamedTuple

import numpy as np

from exactree.backends import score_math
from exactree.backends.base import get_row_index
from exactree.backends.frontier import RawTargets
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.intrinsics import (
    fetch_and_add,
    get_prefetch_row,
    has_sparse_rows,
    prefetch,
)
from exactree.backends.numba.jit import jit_function, jit_inline, jit_kernel
from exactree.backends.numba.phases import get_share
from exactree.backends.numba.reduce import get_weight
from exactree.utils.arrays import Array, Integer

ROWS_PER_BLOCK = 2048  # which are divided in the L1 cache, and then appended to the children


class Partition(NamedTuple):
    row_keys: Array  # these four are as in `BinnedFeatures`
    row_bins: Array
    group_size: int
    first_bin: Array
    row_slot: Array


class Segments(NamedTuple):
    """The row indices before and after a partition."""

    source: Array
    out: Array


@jit_function
def partition_rows(
    nodes: Array, partition: Partition, branch_table: Array, segments: Segments, job: int,
    n_jobs: int, raw_targets: RawTargets | None, children: Array, buffer: Array,
) -> None:  # fmt: skip
    """Append one job's rows to their children's segments, as other jobs append theirs.

    With `raw_targets`, also add the moved rows to their child's weight and sum of squares.
    `buffer` is uint32 (2, ROWS_PER_BLOCK).
    """
    first, last = get_share(len(segments.out), job, n_jobs)
    for node in nodes:
        stop = min(node.stop, last) * node.is_split
        for start in range(max(node.start, first), stop, ROWS_PER_BLOCK):
            entries = segments.source[start:stop]  # those after the block are prefetched
            size = min(len(entries), ROWS_PER_BLOCK)
            n_right = _divide_block(partition, branch_table, entries, size, node, buffer)
            left, right = buffer[0][: size - n_right], buffer[1][:n_right]
            out = segments.out[node.start :]
            copy_entries(left, out[fetch_and_add(node, "n_placed_left", len(left)) :])
            copy_entries(
                right, out[node.n_left + fetch_and_add(node, "n_placed_right", len(right)) :]
            )
            moved, slot = right if node.moved_branch else left, node.new_slot
            for entry in moved:
                partition.row_slot[get_row_index(entry)] = slot
            if raw_targets is not None:
                sum_squares(moved, raw_targets, children[node.first_child + node.moved_branch])


@jit_inline
def copy_entries(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@jit_function
def _divide_block(
    partition: Partition, branch_table: Array, entries: Array, size: int, node: NodeRecord,
    buffer: Array,
) -> Integer:  # fmt: skip
    """Write the first `size` entries to `buffer`, and return the number that go right."""
    feature, row_offset, n_right = node.feature, np.uint64(node.row_offset), np.uint64(0)
    if node.table_offset < 0:
        keys = partition.row_keys[feature]
        # With missing values on the left, adding 1 wraps their key around to 0.
        shift = np.uint32(node.missing_branch == 0)
        threshold = np.uint32(keys[node.high_row] + shift)
        is_sparse = has_sparse_rows(entries[:size])
        for i in range(size):
            if is_sparse:
                prefetch(keys, get_prefetch_row(entries, i) - row_offset)
            key = np.uint32(keys[get_row_index(entries[i]) - row_offset] + shift)
            n_right = _move_entry(entries[i], i, key >= threshold, buffer, n_right)
    else:
        group, index = divmod(feature, partition.group_size)
        bins, first_bin = partition.row_bins[group, :, index], partition.first_bin
        offset = node.table_offset - first_bin[feature] + first_bin[feature - index]
        for i in range(size):
            prefetch(bins, get_prefetch_row(entries, i) - row_offset)
            bin_index = bins[get_row_index(entries[i]) - row_offset]
            branch = branch_table.flat[offset + bin_index]
            n_right = _move_entry(entries[i], i, branch > 0, buffer, n_right)
    return np.int64(n_right)


@jit_inline
def _move_entry(
    entry: np.uint32, index: int, goes_right: bool, buffer: Array, n_right: np.uint64
) -> np.uint64:
    """Write the entry to both sides and advance one, as a branch would be mispredicted."""
    buffer[0, np.uint64(index) - n_right] = buffer[1, n_right] = entry
    return n_right + np.uint64(goes_right)


@jit_inline
def sum_squares(entries: Array, targets: RawTargets, child: NodeRecord) -> None:
    center, unit, resolution = child.center, child.unit, child.resolution
    weight_sum = square_sum = np.int64(0)
    for i in range(len(entries)):
        prefetch(targets.values, get_prefetch_row(entries, i))
        z = (targets.values[get_row_index(entries[i])] - center) / unit
        weight = get_weight(entries[i], targets.weights)
        square = score_math.apply_weight(z * z * resolution, weight, targets.has_integer_weights)
        weight_sum, square_sum = weight_sum + weight, square_sum + np.int64(square)
    fetch_and_add(child, "sample_weight", weight_sum)
    fetch_and_add(child, "sum_of_squares", square_sum)


@jit_kernel
def partition_by_slot(entries: Array, row_slot: Array, cursor: Array, out: Array) -> None:
    """Scatter one sorted column. `cursor` holds each slot's next position in `out`, or -1."""
    for i in range(len(entries)):
        prefetch(row_slot, get_prefetch_row(entries, i))
        slot = row_slot[get_row_index(entries[i])]
        position = cursor[slot]
        if position >= 0:
            out[np.uint64(position)], cursor[slot] = entries[i], position + 1
