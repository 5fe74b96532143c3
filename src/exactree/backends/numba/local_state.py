"""The state of one node's search, for `local_growth`. Each feature of a batch has a SIMD lane.

A slot holds the integer sums of some rows, such as a bin's, as one vector for each plane:

    two classes     0, 1: the size of each class
    more classes    the size of each class that occurs in the node
    regression      0: the size; 1, 2: the sums of the negative and of the positive centered targets

A size is `row count << 32 | weight`, so that one addition updates both.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from exactree.backends.base import get_class_bit, get_row_index
from exactree.backends.frontier import MAX_CATEGORY_BINS, MAX_CLASSES
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.intrinsics import get_prefetch_row, prefetch
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.radix_sort import MAX_DIGIT_BITS
from exactree.backends.numba.reduce import get_weight
from exactree.backends.numba.simd import ALL_LANES, N_LANES, convert, load, store
from exactree.backends.numba.split_common import ParentStats
from exactree.utils.arrays import Array, allocate_aligned

MAX_SLOTS = 256  # so that a bin is one byte
MAX_BUFFERED_ROWS = 2048  # whose keys stay in cache from finding their range to binning them
PREFETCH_DISTANCE = 16  # rows
WEIGHT_MASK = (1 << 32) - 1  # of a size

_KEYS_PER_LINE = 16

# As one record, all of these are at constant offsets from one register.
STATE_DTYPE = np.dtype(
    [
        ("slots", np.int64, MAX_SLOTS * MAX_CLASSES * N_LANES),
        ("edge_deviations", np.float32, MAX_SLOTS * N_LANES),  # by bin, of the edge before it
        ("bounds", np.float32, MAX_SLOTS * N_LANES),  # of the deviations inside each bin
        # By lane.
        ("min_deviations", np.float64, N_LANES),  # below which the feature's best split is better
        ("max_edge_deviations", np.float32, N_LANES),
        ("max_bounds", np.float32, N_LANES),
        ("best_bins", np.int32, N_LANES),
        # By plane.
        ("node_sums", np.int64, MAX_CLASSES),
        ("left_sums", np.int64, MAX_CLASSES),
        ("best_sums", np.int64, MAX_CLASSES),  # of the best split's left side
        ("means", np.float64, MAX_CLASSES),
        ("coefficients", np.float64, MAX_CLASSES),  # of the plane's deviation in the total
        ("plane_indices", np.int64, MAX_CLASSES),
        ("class_planes", np.uint8, MAX_CLASSES),  # by class
        ("digit_counts", np.uint32, (2, 1 << MAX_DIGIT_BITS)),  # for `sort_entries`
        ("is_selected", np.uint8, MAX_SLOTS),  # by bin
        ("min_deviation", np.float64),  # below which no split is among the node's candidates
        *[(name, np.int64) for name in ("has_bounds", "last_bin", "min_rows")],
    ],
    align=True,
)

# The features that are searched together, and how their keys map to bins.
BATCH_DTYPE = np.dtype(
    [
        ("n_lanes", np.int64),
        ("bin_offset", np.int64),  # of its vectors in `RowScratch.bins`
        ("features", np.int64, N_LANES),  # ascending; spare lanes repeat the last
        ("min_keys", np.uint32, N_LANES),  # the highest key of the first bin
        ("slopes", np.float32, N_LANES),  # bins per key
        ("first_constant_bins", np.int32, N_LANES),
        ("last_constant_bins", np.int32, N_LANES),
    ],
    align=True,
)

# One feature's best split. The first fields are as in the node table.
CANDIDATE_DTYPE = np.dtype(
    [
        ("gain", np.float64),
        *[(name, np.int64) for name in ("feature", "choice", "n_missing", "table_offset")],
        *[(name, np.int64) for name in ("low_row", "high_row", "has_rows")],
        *[(name, np.int64) for name in ("weight", "target_sum", "row_count")],  # of the left side
        ("bin_offset", np.int64),  # of the first row's bin in `RowScratch.bins`
        ("bin", np.int64),  # the first that has rows of the right side
        ("is_inside_bin", np.int64),
        ("branches", np.uint8, MAX_CATEGORY_BINS),
    ],
    align=True,
)

# A copy of what a scan reads about a row, which would otherwise cost a cache miss for each field.
_SELECTED_ROW_DTYPE = np.dtype(
    [
        *[(name, np.int64) for name in ("size", "centered_target")],
        *[("table_row", np.int32), ("plane", np.uint8), ("bin", np.uint8)],
    ],
    align=True,
)


class Search(NamedTuple):
    """With two sums, `n_planes` and `first_plane` are constants of the compiled code."""

    parent: ParentStats
    n_planes: int
    first_plane: int  # that has a deviation: 1 for two sums, otherwise 0
    node: NodeRecord
    state: Any  # STATE_DTYPE
    candidates: Array  # CANDIDATE_DTYPE: those of the best few features, in descending order


class RowScratch(NamedTuple):
    """By position in the node. Only the pages that are written are committed."""

    sizes: Array
    planes: Array
    centered_targets: Array
    keys: Array  # a vector by position
    bins: Array  # a vector by batch and position
    entries: Array  # uint64 (2, max_rows + 1)
    selected_rows: Array

    @classmethod
    def allocate(cls, max_rows: int, max_batches: int, key_type: np.dtype) -> Self:
        n_buffered = max_rows if key_type.kind == "f" else min(max_rows, MAX_BUFFERED_ROWS)
        return cls(
            sizes=np.empty(max_rows, np.int64),
            planes=np.empty(max_rows, np.uint8),
            centered_targets=np.empty(max_rows, np.int64),
            keys=allocate_aligned((n_buffered * N_LANES,), key_type),
            bins=np.empty(max_batches * max_rows * N_LANES, np.uint8),
            entries=np.empty((2, max_rows + 1), np.uint64),
            selected_rows=np.empty(max_rows, _SELECTED_ROW_DTYPE),
        )


class NodeRows(NamedTuple):
    entries: Array  # the node's segment of the row indices
    table: Array  # flat and row-major
    n_features: int
    first_row: int  # the index that the table's first row has in the node's tree


@jit_inline
def get_table_row(rows: NodeRows, position: int) -> Any:
    return (np.int64(load(rows.entries, position, 0)) >> 1) - rows.first_row  # its key is 0


@jit_inline
def load_rows(
    entries: Array, pivot: int, state: Any, labels: Array | None, targets: Array | None,
    weights: Array | None, out: RowScratch,
) -> None:  # fmt: skip
    """Gather what each row adds to a slot."""
    for i in range(len(entries)):
        later_row, row = get_prefetch_row(entries, i), get_row_index(entries[i])
        prefetch(targets, later_row)
        prefetch(weights, later_row)
        weight, plane = get_weight(entries[i], weights), np.uint8(get_class_bit(entries[i]))
        if labels is not None:
            prefetch(labels, later_row)
            plane = state.class_planes[labels[row]]
        if targets is not None:
            out.centered_targets[i] = centered_target = targets[row] - pivot * weight
            plane = np.uint8(1 + (centered_target > 0))
        out.sizes[i], out.planes[i] = 1 << 32 | weight, plane


@jit_inline
def gather_keys(
    rows: NodeRows, features: Array, start: int, stop: int, step: int, out: Array
) -> None:
    """Write a vector of the keys of the ascending `features`, for each position in a range."""
    table, first, last = rows.table, features[0], features[N_LANES - 1]
    is_contiguous = features[N_LANES - 2] < last == first + N_LANES - 1
    is_wide, offset, final = last - first > 2 * _KEYS_PER_LINE, 0, len(rows.entries) - 1
    while start < stop:
        row_start = get_table_row(rows, start) * rows.n_features
        later = get_table_row(rows, min(start + PREFETCH_DISTANCE * step, final)) * rows.n_features
        prefetch(table, np.uint64(later + first))
        prefetch(table, np.uint64(later + last))
        if is_contiguous:
            store(out, offset, ALL_LANES, load(table, row_start + first, ALL_LANES))
        else:
            prefetch(table, np.uint64(later + ((first + last) >> 1)))
            for lane in range(N_LANES):
                if is_wide:
                    prefetch(table, np.uint64(later + features[lane]))
                store(out, offset, lane, load(table, row_start, features[lane]))
        start, offset = start + step, offset + N_LANES


@jit_inline
def get_offset(search: Search, slot: int, plane: int) -> int:
    return (slot * search.n_planes + plane) * N_LANES


@jit_inline
def add_to_slot(search: Search, slot: int, plane: int, lane: int | None, value: Any) -> None:
    slots, offset = search.state.slots, (slot * search.n_planes + plane) * N_LANES
    store(slots, offset, lane, load(slots, offset, lane) + value)


@jit_inline
def get_sizes(search: Search, slot: int, lane: int | None) -> tuple[Any, Any]:
    """Return a slot's row count and weight, as int32."""
    slots, offset = search.state.slots, slot * search.n_planes * N_LANES
    size = load(slots, offset, lane)
    for plane in range(1, search.n_planes * search.parent.criterion.has_classes):
        size += load(slots, offset + plane * N_LANES, lane)
    return convert(size >> 32, np.int32), convert(size, np.int32)


@jit_inline
def get_plane_sum(search: Search, slot: int, plane: int, lane: int | None) -> Any:
    """Return a class's weight or the sum of the centered targets, as float64."""
    slots, offset = search.state.slots, (slot * search.n_planes + plane) * N_LANES
    if search.parent.criterion.has_classes:
        return convert(convert(load(slots, offset, lane), np.int32), np.float64)
    return convert(load(slots, offset, lane) + load(slots, offset + N_LANES, lane), np.float64)


@jit_inline
def count_deviations(search: Search) -> int:
    return 1 if search.first_plane else search.n_planes


@jit_inline
def sum_centered_squares(search: Search, slot: int, lane: int | None, weight: Any) -> Any:
    """Return the numerator of the deviation of a left side, whose `weight` is float64."""
    state, first = search.state, search.first_plane
    centered_sum = get_plane_sum(search, slot, first, lane) - weight * state.means[first]
    total = centered_sum * centered_sum * (1.0 if first else state.coefficients[0])
    for plane in range(1, count_deviations(search)):
        centered_sum = get_plane_sum(search, slot, plane, lane) - weight * state.means[plane]
        total += centered_sum * centered_sum * state.coefficients[plane]
    return total
