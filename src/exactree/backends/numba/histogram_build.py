"""Kernels that assign cells to bins, and build histograms from them."""

from typing import NamedTuple

import numpy as np

from exactree.backends.base import get_row_index
from exactree.backends.histograms import NO_SLOT, BinLayout
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_level import (
    Level,
    get_bins,
    get_mask_row,
    is_enabled,
)
from exactree.backends.numba.intrinsics import (
    add_vector,
    create_vector,
    get_prefetch_row,
    load_vector,
    prefetch,
    subtract_vector,
)
from exactree.backends.numba.jit import jit_function, jit_inline, jit_kernel
from exactree.backends.numba.phases import get_share
from exactree.backends.numba.reduce import get_weight, get_weighted_target
from exactree.utils.arrays import Array

_TRANSPOSE_ROWS = 512  # so that the rows being written stay in the L1 cache
_PREFETCH_DISTANCE = 16  # in rows, each of which updates a bin of every feature


class Build(NamedTuple):
    """The built nodes' rows are divided into parts, and a job sums one part for some groups.

    A part that starts inside a node sums its rows of that node in a partial histogram.
    """

    row_bins: Array
    group_size: int
    n_group_parts: int
    partials: Array  # BIN_DTYPE (n_row_parts, n_bins)
    partial_node: Array  # by part: the index of its partial histogram's node, or -1


@jit_inline
def count_build_jobs(build: Build) -> int:
    return len(build.partials) * build.n_group_parts


@jit_kernel
def write_bins_by_row(
    entries: Array, layout: BinLayout, feature: int, group_first_bin: int, out: Array
) -> None:
    """Write one feature's bins to a contiguous `out`, whose random writes stay in cache."""
    for bin_index in range(layout.first_bin[feature], layout.first_bin[feature + 1]):
        for position in range(layout.start[bin_index], layout.stop[bin_index]):
            prefetch(out, get_prefetch_row(entries, position))
            out[get_row_index(entries[np.uint64(position)])] = bin_index - group_first_bin


@jit_kernel
def transpose_bins(columns: Array, start: int, stop: int, out: Array) -> None:
    for first_row in range(start, stop, _TRANSPOSE_ROWS):
        block = out[first_row : min(first_row + _TRANSPOSE_ROWS, stop)]
        for index in range(len(columns)):
            source = columns[index, first_row:]
            for row in range(len(block)):
                block[row, index] = source[row]


@jit_function
def sum_by_bin(
    level: Level, build: Build, job: int, row_indices: Array, targets: Array | None,
    weights: Array | None, enabled: Array,
) -> None:  # fmt: skip
    """Set the histograms of one job's rows and groups to their sums by bin, not yet accumulated.

    `enabled` is a buffer of `group_size` integers.
    """
    part, group_part = divmod(job, build.n_group_parts)
    groups = get_share(len(build.row_bins), group_part, build.n_group_parts)
    n_rows, partial_node = 0, -1
    for node in level.nodes:
        n_rows += (node.stop - node.start) * node.is_built
    start, stop = get_share(n_rows, part, len(build.partials))  # relative to the current node
    for node_index, node in enumerate(level.nodes):
        size = (node.stop - node.start) * node.is_built
        if max(start, 0) < min(stop, size):
            partial_node = node_index if start > 0 else partial_node
            histogram = build.partials[part] if start > 0 else level.histograms[node.slot]
            entries = row_indices[node.start + max(start, 0) : node.start + min(stop, size)]
            _sum_rows(
                level, build, node_index, groups, entries, targets, weights, enabled, histogram
            )
        start, stop = start - size, stop - size
    build.partial_node[part] = partial_node


@jit_inline
def _sum_rows(
    level: Level, build: Build, node_index: int, groups: tuple[int, int], entries: Array,
    targets: Array | None, weights: Array | None, enabled: Array, histogram: Array,
) -> None:  # fmt: skip
    first_bin, group_size = level.first_bin, build.group_size
    mask, node = level.feature_mask[get_mask_row(level, node_index)], level.nodes[node_index]
    for group in range(groups[0], groups[1]):
        n_enabled, group_mask = 0, mask[group * group_size : (group + 1) * group_size]
        for index in range(len(group_mask)):
            enabled[n_enabled] = index
            n_enabled += group_mask[index]
            if group_mask[index]:
                _clear_sums(histogram[get_bins(level, group * group_size + index)])
        row_bins, sums = build.row_bins[group], histogram[first_bin[group * group_size] :]
        if n_enabled == len(group_mask):
            _add_rows(node, entries, targets, weights, row_bins, None, n_enabled, sums)
        elif n_enabled:
            _add_rows(node, entries, targets, weights, row_bins, enabled, n_enabled, sums)


@jit_inline
def _clear_sums(histogram: Array) -> None:
    for index in range(len(histogram)):
        sums = histogram[index]
        sums.weight = sums.target_sum = sums.row_count = sums.positive_sum = 0


@jit_function
def _add_rows(
    node: NodeRecord, entries: Array, targets: Array | None, weights: Array | None,
    row_bins: Array, enabled: Array | None, n_enabled: int, histogram: Array,
) -> None:  # fmt: skip
    """Add the rows to the bins of a group's `enabled` features, or else of all its features."""
    first_bins, last = row_bins[:, 0], len(entries) - 1
    pivot, row_offset = node.pivot, np.uint64(node.row_offset)
    for i in range(len(entries)):
        later_row = get_row_index(entries[np.uint64(min(i + _PREFETCH_DISTANCE, last))])
        prefetch(first_bins, later_row - row_offset)
        prefetch(targets, later_row)
        prefetch(weights, later_row)
        bins, weight = (
            row_bins[get_row_index(entries[i]) - row_offset],
            get_weight(entries[i], weights),
        )
        target = get_weighted_target(entries[i], weight, targets)
        sums = create_vector((weight, target, np.int64(1), max(target - pivot * weight, 0)))
        for index in range(n_enabled):
            column = index if enabled is None else enabled[index]
            add_vector(histogram[np.uint64(bins[np.uint64(column)])], sums)


@jit_inline
def finish_histograms(level: Level, build: Build, nodes: tuple[int, int], feature: int) -> None:
    """Add one feature's partial histograms, accumulate over its bins, and subtract siblings."""
    bins = get_bins(level, feature)
    for node_index in range(*nodes):
        node = level.nodes[node_index]
        if not (node.is_built and is_enabled(level, node_index, feature)):
            continue
        sums, parent = level.histograms[node.slot, bins], level.histograms[node.parent_slot, bins]
        for part in range(len(build.partials)):
            partial = build.partials[part, bins]
            for index in range(len(sums) * (build.partial_node[part] == node_index)):
                add_vector(sums[index], load_vector(partial[index]))
        has_parent, prefix = node.parent_slot != NO_SLOT, load_vector(sums[0])
        for index in range(len(sums)):
            if index:
                prefix = add_vector(sums[index], prefix)
            if has_parent:
                subtract_vector(parent[index], prefix)
