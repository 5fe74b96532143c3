"""Finds a node's best thresholds in a batch of features, from the histograms of `local_bins`.

As in `backends.histograms`, the edges give a lower bound, and only the bins that may reach it are
sorted and scanned. With more than two classes, a deviation is a weighted sum of each class's.
"""

from typing import Any

import numpy as np

from exactree.backends.base import KEY_SHIFT, PAYLOAD_MASK, get_key
from exactree.backends.numba.intrinsics import prefetch
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.local_bins import (
    FIRST_BIN,
    MISSING_BIN,
    add_row,
    build_histograms,
    is_constant_bin,
)
from exactree.backends.numba.local_candidates import get_min_deviation, offer_split
from exactree.backends.numba.local_state import (
    PREFETCH_DISTANCE,
    NodeRows,
    RowScratch,
    Search,
    add_to_slot,
    count_deviations,
    get_offset,
    get_plane_sum,
    get_sizes,
    get_table_row,
    sum_centered_squares,
)
from exactree.backends.numba.radix_sort import sort_entries
from exactree.backends.numba.simd import (
    ALL_LANES,
    N_LANES,
    broadcast,
    convert,
    load,
    maximum,
    store,
    to_bits,
    where,
)
from exactree.utils.arrays import Array


@jit_inline
def search_thresholds(search: Search, batch: Any, rows: NodeRows, scratch: RowScratch) -> None:
    """Offer the best thresholds of `batch`, whose rows have their bins."""
    state = search.state
    build_histograms(search, batch, len(rows.entries), scratch)
    has_missing = to_bits(get_sizes(search, MISSING_BIN, ALL_LANES)[0] > 0) > 0
    for missing_left in range(1 + has_missing):
        _score_bins(search, batch, missing_left)
        _offer_edges(search, batch, missing_left)
        for lane in range(batch.n_lanes * state.has_bounds):
            is_repeated = missing_left and not _count_missing(search, lane)
            if state.max_bounds[lane] >= get_min_deviation(state, lane) and not is_repeated:
                count = _sort_selected_bins(state, batch, rows, lane, scratch)
                _scan_entries(search, batch, count, lane, missing_left, scratch)
    for candidate in search.candidates:
        if not candidate.has_rows:
            _find_boundary_rows(search, batch, rows, candidate, scratch.bins)


@jit_inline
def _count_missing(search: Search, lane: int) -> Any:
    return np.int64(get_sizes(search, MISSING_BIN, lane)[0])


@jit_inline
def _score_bins(search: Search, batch: Any, missing_left: int) -> None:
    """Make each bin's slot the left side of the edge after it, and compute the deviations.

    An invalid edge, and a bin without a valid split, get -1.
    """
    node, state = search.node, search.state
    min_rows, max_rows = state.min_rows, node.stop - node.start - state.min_rows
    min_weight = min(node.min_weight, node.weight)  # which fits in int32
    max_weight, has_bounds = node.weight - min_weight, state.has_bounds
    best_bins = broadcast(FIRST_BIN, np.int32)
    max_deviations = max_bounds = broadcast(-1, np.float32)
    if missing_left:
        _add_slot(search, MISSING_BIN, FIRST_BIN - 1)
    n_before, weight_before = get_sizes(search, FIRST_BIN - 1, ALL_LANES)
    for bin_index in range(FIRST_BIN, state.last_bin + 1):
        _add_slot(search, MISSING_BIN if missing_left else bin_index - 1, bin_index)
        n_through, weight_through = get_sizes(search, bin_index, ALL_LANES)
        start_weight = convert(weight_before, np.float64)
        squares = sum_centered_squares(search, bin_index - 1, ALL_LANES, start_weight)
        is_valid = (n_through > n_before) & (n_before >= min_rows) & (n_before <= max_rows)
        is_valid &= (weight_before >= min_weight) & (weight_before <= max_weight)
        deviations = where(is_valid, _divide(search, squares, start_weight), -1)
        store(state.edge_deviations, bin_index * N_LANES, ALL_LANES, deviations)
        best_bins = where(deviations > max_deviations, bin_index, best_bins)
        max_deviations = maximum(deviations, max_deviations)
        if has_bounds:
            bounds = _bound_bin(
                search, bin_index, start_weight, convert(weight_through, np.float64)
            )
            has_split = (n_through - n_before > 1) & (n_through > min_rows) & (n_before < max_rows)
            bounds = where(has_split, bounds, -1)
            bounds = where(is_constant_bin(batch, bin_index, ALL_LANES), -1, bounds)
            store(state.bounds, bin_index * N_LANES, ALL_LANES, bounds)
            max_bounds = maximum(bounds, max_bounds)
        n_before, weight_before = n_through, weight_through
    store(state.max_edge_deviations, 0, ALL_LANES, max_deviations)
    store(state.max_bounds, 0, ALL_LANES, max_bounds)
    store(state.best_bins, 0, ALL_LANES, best_bins)


@jit_inline
def _add_slot(search: Search, source: int, target: int) -> None:
    for plane in range(search.n_planes):
        sums = load(search.state.slots, get_offset(search, source, plane), ALL_LANES)
        add_to_slot(search, target, plane, ALL_LANES, sums)


@jit_inline
def _divide(search: Search, squares: Any, left_weight: Any) -> Any:
    """Return a deviation in float32, whose division is several times faster."""
    weight = float(search.parent.weight)
    # Each side of a valid split has a weight of at least 1.
    product = maximum(left_weight * (weight - left_weight), 0.5 * weight)
    return convert(squares, np.float32) / convert(product, np.float32)


@jit_inline
def _bound_bin(search: Search, bin_index: int, start_weight: Any, stop_weight: Any) -> Any:
    """Bound the deviations in a bin by the corners of the polygons of `gain_bounds`."""
    state, total = search.state, broadcast(0, np.float32)
    for plane in range(search.first_plane, search.first_plane + count_deviations(search)):
        start_sum = get_plane_sum(search, bin_index - 1, plane, ALL_LANES)
        stop_sum, mean = get_plane_sum(search, bin_index, plane, ALL_LANES), state.means[plane]
        if search.parent.criterion.has_classes:
            first = start_weight + (stop_sum - start_sum)  # only this class's rows have moved left
            second = stop_weight - (stop_sum - start_sum)  # only the others have
            first_sum, second_sum = stop_sum - first * mean, start_sum - second * mean
        else:
            positive_sum = load(state.slots, get_offset(search, bin_index, 2), ALL_LANES)
            positive_sum -= load(state.slots, get_offset(search, bin_index - 1, 2), ALL_LANES)
            rise = convert(positive_sum, np.float64) + (stop_weight - start_weight) * max(-mean, 0)
            first, second = start_weight, stop_weight
            first_sum = rise + maximum(start_sum - first * mean, second * mean - stop_sum)
            second_sum = first_sum
        bounds = maximum(
            _divide(search, first_sum * first_sum, first),
            _divide(search, second_sum * second_sum, second),
        )
        total = bounds if search.first_plane else total + bounds * state.coefficients[plane]
    return total


@jit_inline
def _offer_edges(search: Search, batch: Any, missing_left: int) -> None:
    """Start with the largest deviations, so that few other edges need a gain."""
    state, max_deviations = search.state, search.state.max_edge_deviations
    while True:
        lane = 0
        for other in range(1, N_LANES):
            lane = other if max_deviations[other] > load(max_deviations, 0, lane) else lane
        if max_deviations[lane] < state.min_deviation:
            return
        max_deviations[lane], n_missing = -1, _count_missing(search, lane)
        for step in range(FIRST_BIN - 1, state.last_bin + 1):
            bin_index = step if step >= FIRST_BIN else state.best_bins[lane]
            offset = bin_index * N_LANES
            if load(state.edge_deviations, offset, lane) >= get_min_deviation(state, lane):
                store(state.edge_deviations, offset, lane, -1)
                rank = offer_split(search, batch, bin_index - 1, lane, n_missing, missing_left)
                if rank >= 0:
                    search.candidates[rank].bin, search.candidates[rank].has_rows = bin_index, False


@jit_inline
def _sort_selected_bins(
    state: Any, batch: Any, rows: NodeRows, lane: int, scratch: RowScratch
) -> int:
    """Sort the rows of the bins that may have a better split, and return their count.

    The payload of these entries is an index in `scratch.selected_rows`.
    """
    min_deviation, is_selected = get_min_deviation(state, lane), state.is_selected
    for bin_index in range(FIRST_BIN, state.last_bin + 1):
        is_selected[bin_index] = load(state.bounds, bin_index * N_LANES, lane) >= min_deviation
    is_selected[MISSING_BIN] = False
    entries, positions, count = scratch.entries[0], scratch.entries[1], 0
    feature, bin_offset = batch.features[lane], batch.bin_offset + lane
    for position in range(len(rows.entries)):
        store(positions, count, 0, position)
        count += load(is_selected, load(scratch.bins, bin_offset, position * N_LANES), 0)
    for i in range(count):
        later = get_table_row(rows, load(positions, min(i + PREFETCH_DISTANCE, count - 1), 0))
        prefetch(rows.table, np.uint64(later * rows.n_features + feature))
        row, index = scratch.selected_rows[i], positions[i]
        row.size, row.centered_target = scratch.sizes[index], scratch.centered_targets[index]
        row.plane, row.table_row = scratch.planes[index], get_table_row(rows, index)
        row.bin = load(scratch.bins, bin_offset, np.int64(index) * N_LANES)
        key = load(rows.table, row.table_row * rows.n_features, feature)
        entries[i] = np.uint64(key) << KEY_SHIFT | np.uint64(i)
    sort_entries(entries[:count], positions[:count], state.digit_counts)
    return count


@jit_inline
def _scan_entries(
    search: Search, batch: Any, count: int, lane: int, missing_left: int, scratch: RowScratch
) -> None:
    """Offer the thresholds inside the bins that `_sort_selected_bins` listed."""
    state, entries, n_missing = search.state, scratch.entries[0], _count_missing(search, lane)
    slot, last_bin, last_key, last_row = state.last_bin + 1, 0, np.uint64(0), 0
    for i in range(count):
        later = load(entries, min(i + PREFETCH_DISTANCE, count - 1), 0)
        prefetch(scratch.selected_rows, later & PAYLOAD_MASK)
        key, row = get_key(entries[i]), scratch.selected_rows[entries[i] & PAYLOAD_MASK]
        if row.bin != last_bin:
            for plane in range(search.n_planes):
                sums = load(state.slots, get_offset(search, np.int64(row.bin) - 1, plane), lane)
                store(state.slots, get_offset(search, slot, plane), lane, sums)
        elif may_be_candidate(search, slot, lane) and key > last_key:
            rank = offer_split(search, batch, slot, lane, n_missing, missing_left)
            if rank >= 0:
                candidate = search.candidates[rank]
                candidate.bin, candidate.is_inside_bin = row.bin, True
                candidate.low_row, candidate.high_row = last_row, row.table_row
        add_row(search, slot, np.int64(row.plane), lane, row.size, row.centered_target)
        last_bin, last_key, last_row = row.bin, key, row.table_row


@jit_inline
def may_be_candidate(search: Search, slot: int, lane: int) -> bool:
    """Test the deviation of the split whose left side is in `slot`."""
    weight = float(get_sizes(search, slot, lane)[1])
    min_squares = get_min_deviation(search.state, lane) * weight * (search.parent.weight - weight)
    return sum_centered_squares(search, slot, lane, weight) >= min_squares


@jit_inline
def _find_boundary_rows(
    search: Search, batch: Any, rows: NodeRows, candidate: Any, bins: Array
) -> None:
    """Find the rows on either side of an edge. If no present value is below it, both are above."""
    lane, low_bin = candidate.bin_offset - batch.bin_offset, candidate.bin - 1
    n_before = get_sizes(search, low_bin, lane)[0]
    while low_bin >= FIRST_BIN and get_sizes(search, low_bin - 1, lane)[0] == n_before:
        low_bin -= 1
    for is_low in range(1 + (low_bin >= FIRST_BIN)):
        bin_index, min_key = low_bin if is_low else candidate.bin, np.int64(1 << 32)
        is_constant = is_constant_bin(batch, bin_index, lane)
        for position in range(len(rows.entries)):
            if load(bins, candidate.bin_offset, position * N_LANES) == bin_index:
                row = get_table_row(rows, position)
                key = np.int64(load(rows.table, row * rows.n_features, candidate.feature))
                key = -key if is_low else key
                if key < min_key:
                    min_key, candidate.low_row = key, row
                if is_constant:
                    break
        if not is_low:
            candidate.high_row = candidate.low_row
    candidate.has_rows = True
