"""Offers one random split of each feature in a batch, as `growth.splitters.random` does.

Here the table holds the values as floats, with NaN for missing.
"""

from typing import Any

import numpy as np

from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.local_bins import add_row
from exactree.backends.numba.local_candidates import offer_split
from exactree.backends.numba.local_search import may_be_candidate
from exactree.backends.numba.local_state import (
    NodeRows,
    RowScratch,
    Search,
    gather_keys,
    get_offset,
    get_table_row,
)
from exactree.backends.numba.random_split import draw_cut_point
from exactree.backends.numba.simd import (
    ALL_LANES,
    N_LANES,
    broadcast,
    convert,
    load,
    maximum,
    minimum,
    store,
    where,
)
from exactree.backends.random_numbers import SPLIT_STREAM, compute_splitmix64

# The float64 vectors of `draws`. A row is given by its position in the node.
_LOW, _HIGH, _CUT_POINT, _MISSING_LEFT, _N_MISSING, _LOW_ROW, _HIGH_ROW = range(
    0, 7 * N_LANES, N_LANES
)
DRAWS_SIZE = 7 * N_LANES


@jit_inline
def search_randomly(
    search: Search, batch: Any, rows: NodeRows, scratch: RowScratch, draws: Any
) -> None:
    """A row gets bin 1 if it goes left, and otherwise bin 2."""
    n_rows = len(rows.entries)
    gather_keys(rows, batch.features, 0, n_rows, 1, scratch.keys)
    _find_extremes(scratch.keys, n_rows, draws)
    stream = compute_splitmix64(SPLIT_STREAM, search.node.seed)
    for lane in range(batch.n_lanes):
        low, high = load(draws, _LOW, lane), load(draws, _HIGH, lane)
        cut_point, is_left = draw_cut_point(low, high, stream, np.uint64(batch.features[lane]))
        store(draws, _CUT_POINT, lane, cut_point)
        store(draws, _MISSING_LEFT, lane, is_left)
    _sum_left_sides(search, batch, n_rows, scratch, draws)
    for lane in range(batch.n_lanes):
        if not may_be_candidate(search, 0, lane):
            continue
        n_missing = int(load(draws, _N_MISSING, lane))
        missing_left = int(load(draws, _MISSING_LEFT, lane)) * (n_missing > 0)
        rank = offer_split(search, batch, 0, lane, n_missing, missing_left)
        if rank >= 0:
            candidate = search.candidates[rank]
            candidate.bin = 2
            candidate.low_row = get_table_row(rows, int(load(draws, _LOW_ROW, lane)))
            candidate.high_row = get_table_row(rows, int(load(draws, _HIGH_ROW, lane)))


@jit_inline
def _find_extremes(values: Any, n_rows: int, draws: Any) -> None:
    low, high = broadcast(np.inf, np.float64), broadcast(-np.inf, np.float64)
    for position in range(n_rows):
        row_values = convert(load(values, position * N_LANES, ALL_LANES), np.float64)
        low, high = minimum(row_values, low), maximum(row_values, high)
    store(draws, _LOW, ALL_LANES, low)
    store(draws, _HIGH, ALL_LANES, high)


@jit_inline
def _sum_left_sides(
    search: Search, batch: Any, n_rows: int, scratch: RowScratch, draws: Any
) -> None:
    """Sum the left sides in slot 0, and find the rows nearest to the cut points."""
    for plane in range(search.n_planes):
        store(search.state.slots, get_offset(search, 0, plane), ALL_LANES, 0)
    cut_point = load(draws, _CUT_POINT, ALL_LANES)
    missing_left = load(draws, _MISSING_LEFT, ALL_LANES) > 0
    low, high = broadcast(-np.inf, np.float64), broadcast(np.inf, np.float64)
    low_row = high_row = n_missing = broadcast(0, np.int32)
    for position in range(n_rows):
        values = convert(load(scratch.keys, position * N_LANES, ALL_LANES), np.float64)
        is_below, is_missing = values <= cut_point, values != values
        below, above = where(is_below, values, np.nan), where(is_below, np.nan, values)
        low_row = where(below >= low, position, low_row)
        high_row = where(above <= high, position, high_row)
        low, high = maximum(below, low), minimum(above, high)
        n_missing += convert(is_missing, np.int32)
        is_left = is_below | (is_missing & missing_left)
        store(
            scratch.bins,
            batch.bin_offset + position * N_LANES,
            ALL_LANES,
            2 - convert(is_left, np.uint8),
        )
        size = where(is_left, broadcast(scratch.sizes[position], np.int64), 0)
        target = where(is_left, broadcast(scratch.centered_targets[position], np.int64), 0)
        add_row(search, 0, np.int64(scratch.planes[position]), ALL_LANES, size, target)
    store(draws, _N_MISSING, ALL_LANES, n_missing)
    store(draws, _LOW_ROW, ALL_LANES, low_row)
    store(draws, _HIGH_ROW, ALL_LANES, high_row)
