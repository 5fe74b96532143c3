"""Kernels that assign rows to branches, and partition or compact entries."""

import numpy as np

from exactree.backends.base import get_row_index
from exactree.backends.numba.intrinsics import get_prefetch_row, prefetch
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.utils.arrays import Array

_CACHE_BYTES = 1 << 18  # about the size of a core's private cache
_LINE_SIZE = 8  # entries in a cache line
_MAX_SHORT_SEGMENT = 4096

_NEW_ROW, _CHILD = range(2)  # the columns of `destinations`


@jit_kernel
def invert_row_mapping(
    source_row: Array, child_sizes: Array, offsets: Array, destinations: Array
) -> None:
    """Fill `destinations` with (new row, child) pairs, grouped by source row.

    `offsets` holds each group's stop on entry, and its start on return.
    """
    new_row = len(source_row)
    for child in range(len(child_sizes) - 1, -1, -1):
        for _ in range(child_sizes[child]):
            new_row -= 1
            offsets[source_row[new_row]] -= 1
            index = offsets[source_row[new_row]]
            destinations[index, _NEW_ROW], destinations[index, _CHILD] = new_row, child


@jit_kernel
def partition_multiway(
    entries: Array, start: Array, stop: Array, offsets: Array, destinations: Array, cursor: Array,
    out: Array,
) -> None:  # fmt: skip
    """Scatter one column to `out`. `cursor` holds each child's next position there."""
    for node in range(len(start)):
        segment = entries[start[node] : stop[node]]
        for i in range(len(segment)):
            prefetch(offsets, get_prefetch_row(segment, i + 32))
            prefetch(destinations[:, 0], np.uint64(offsets[get_prefetch_row(segment, i - 16)]))
            entry, row = segment[i], get_row_index(segment[i])
            key_and_class = entry ^ (row << np.uint64(1))
            for index in range(offsets[row], offsets[row + np.uint64(1)]):
                new_row = destinations[np.uint64(index), _NEW_ROW]
                child = destinations[np.uint64(index), _CHILD]
                out[np.uint64(cursor[child])] = key_and_class | (np.uint64(new_row) << np.uint64(1))
                cursor[child] += 1


@jit_kernel
def assign_branches(
    entries: Array, start: Array, stop: Array, branch: Array, row_branch: Array
) -> None:
    for index in range(len(start)):
        range_branch = branch[index]
        range_entries = entries[start[index] : stop[index]]
        for i in range(len(range_entries)):
            prefetch(row_branch, get_prefetch_row(range_entries, i))
            row_branch[get_row_index(range_entries[i])] = range_branch


@jit_inline
def _get_row_bit(row_bits: Array, entry: np.uint64) -> np.uint64:
    row = get_row_index(entry)
    return (np.uint64(row_bits[row >> np.uint64(3)]) >> (row & np.uint64(7))) & np.uint64(1)


@jit_kernel
def compact(entries: Array, row_bits: Array, out: Array) -> None:
    n_written = n_read = np.uint64(0)
    while n_written < np.uint64(len(out)):
        out[n_written] = entries[n_read]  # branchless: the next entry overwrites a dropped one
        n_written += _get_row_bit(row_bits, entries[n_read])
        n_read += np.uint64(1)


@jit_kernel
def partition(
    entries: Array, out: Array, start: Array, stop: Array, right_bits: Array, buffer: Array,
    n_left: Array,
) -> None:  # fmt: skip
    """Partition node by node, so that a node's `right_bits` stay in cache across its columns."""
    for node in range(len(start)):
        size = stop[node] - start[node]
        # Prefetch a short segment's entries in the next column, and a long one's in this column.
        distance = entries.shape[1] if size <= _MAX_SHORT_SEGMENT else 32 * _LINE_SIZE
        for feature in range(len(entries)):
            source = entries[feature, start[node] : stop[node]]
            target = out[feature, start[node] : stop[node]]
            n_right = np.uint64(0)
            for line in range(0, size - _LINE_SIZE + 1, _LINE_SIZE):
                prefetch(source, line + distance)
                for i in range(_LINE_SIZE if len(right_bits) > _CACHE_BYTES else 0):
                    prefetch(right_bits, get_prefetch_row(source, line + i) >> np.uint64(3))
                for i in range(_LINE_SIZE):
                    index = np.uint64(line + i)
                    n_right = _move_entry(source, index, right_bits, target, buffer, n_right)
            for i in range(size & -_LINE_SIZE, size):
                n_right = _move_entry(source, np.uint64(i), right_bits, target, buffer, n_right)
            n_left[node] = size - np.int64(n_right)
            right = target[n_left[node] :]
            for i in range(len(right)):
                right[i] = buffer[i]


@jit_inline
def _move_entry(
    source: Array, index: int, right_bits: Array, left: Array, right: Array, n_right: int
) -> int:
    """Write `source[index]` to both sides and advance one, as a branch would be mispredicted."""
    entry = source[index]
    goes_right = _get_row_bit(right_bits, entry)
    left[index - n_right] = right[n_right] = entry
    return n_right + goes_right
