"""Builds a node's own histograms for a batch of features, with bins that divide its range of keys.

    slot    0         1       2 ... last_bin    last_bin + 1
            missing   empty   present values    the left side during a scan

In a small node, each distinct key has its own bin. Otherwise the lowest key has, as it is often a
frequent one, and so do all keys of a feature that has few. Such a bin is called constant. A large
node's range is that of a sample of its rows, and the first and last bins take the keys beyond it.
"""

from typing import Any

import numpy as np

from exactree.backends.base import MISSING_KEY
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.local_state import (
    MAX_BUFFERED_ROWS,
    MAX_SLOTS,
    NodeRows,
    RowScratch,
    Search,
    add_to_slot,
    gather_keys,
)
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
from exactree.utils.arrays import Array

MISSING_BIN, FIRST_BIN = 0, 2

_MAX_RANKED_ROWS = 40
_BINS_PER_SQRT_ROW = 4  # more cost more to bound, and leave fewer rows to sort
_MAX_BINS = MAX_SLOTS - FIRST_BIN - 3  # apart from the first and the last
_SAMPLE_ROWS = 512
_BLOCK_ROWS = 128


@jit_inline
def assign_bins(state: Any, rows: NodeRows, batches: Array, scratch: RowScratch) -> None:
    """Write each row's bins. A block of rows stays in cache while all `batches` read it."""
    n_rows, keys = len(rows.entries), scratch.keys
    is_sampled, state.has_bounds = n_rows > MAX_BUFFERED_ROWS, n_rows > _MAX_RANKED_ROWS
    n_bins = min(int(_BINS_PER_SQRT_ROW * np.sqrt(n_rows)), _MAX_BINS)
    state.last_bin = FIRST_BIN + (n_bins + 1 if state.has_bounds else n_rows - 1)
    block_size, step = (_BLOCK_ROWS, n_rows // _SAMPLE_ROWS) if is_sampled else (n_rows, 1)
    for start in range(0, n_rows, block_size):
        stop = min(start + block_size, n_rows)
        for batch in batches:
            if start == 0:
                gather_keys(rows, batch.features, 0, n_rows, step, keys)
                if not state.has_bounds:
                    _rank_keys(batch, n_rows, keys, scratch.bins)
                    continue
                _choose_bins(batch, n_bins, n_rows // step, is_sampled, keys)
            if is_sampled:
                gather_keys(rows, batch.features, start, stop, 1, keys)
            _write_bins(batch, n_bins, start, stop, keys, scratch.bins)


@jit_inline
def is_constant_bin(batch: Any, bin_index: int, lane: int | None) -> Any:
    is_reached = load(batch.first_constant_bins, 0, lane) <= bin_index
    return is_reached & (load(batch.last_constant_bins, 0, lane) >= bin_index)


@jit_inline
def _rank_keys(batch: Any, n_rows: int, keys: Array, bins: Array) -> None:
    """Counting the lower keys of all lanes at once is faster than sorting so few."""
    store(batch.first_constant_bins, 0, ALL_LANES, FIRST_BIN)
    store(batch.last_constant_bins, 0, ALL_LANES, FIRST_BIN + n_rows)
    for i in range(n_rows):
        row_keys, row_bins = load(keys, i * N_LANES, ALL_LANES), broadcast(FIRST_BIN, np.int32)
        for other in range(n_rows):
            row_bins += convert(load(keys, other * N_LANES, ALL_LANES) < row_keys, np.int32)
        row_bins = where(row_keys == MISSING_KEY, MISSING_BIN, row_bins)
        store(bins, batch.bin_offset + i * N_LANES, ALL_LANES, row_bins)


@jit_inline
def _choose_bins(batch: Any, n_bins: int, n_keys: int, is_sample: bool, keys: Array) -> None:
    min_key, stop_key = broadcast(MISSING_KEY, np.uint32), broadcast(0, np.uint32)
    for i in range(n_keys):
        row_keys = load(keys, i * N_LANES, ALL_LANES)
        min_key = minimum(min_key, row_keys)
        stop_key = maximum(stop_key, row_keys + 1)  # MISSING_KEY wraps around to 0
    min_key = minimum(min_key, stop_key)
    has_lower_keys = (min_key > 0) & is_sample
    min_key -= convert(has_lower_keys, np.uint32)
    key_range = maximum(convert(stop_key - min_key, np.float32), 1)
    store(batch.min_keys, 0, ALL_LANES, min_key)
    store(batch.slopes, 0, ALL_LANES, minimum(n_bins / key_range, 1))
    n_constant = where(key_range <= n_bins, broadcast(n_bins, np.int32), 0)
    store(batch.first_constant_bins, 0, ALL_LANES, convert(has_lower_keys, np.int32) + FIRST_BIN)
    store(batch.last_constant_bins, 0, ALL_LANES, n_constant + FIRST_BIN)


@jit_inline
def _write_bins(batch: Any, n_bins: int, start: int, stop: int, keys: Array, bins: Array) -> None:
    """Each step is monotonic, whatever it rounds."""
    min_key, slope = load(batch.min_keys, 0, ALL_LANES), load(batch.slopes, 0, ALL_LANES)
    offset = batch.bin_offset + start * N_LANES
    for i in range(stop - start):
        row_keys = load(keys, i * N_LANES, ALL_LANES)
        distance = convert(maximum(row_keys, min_key) - min_key, np.int32)
        position = convert(minimum(convert(distance, np.float32) * slope, n_bins), np.int32)
        row_bins = position + minimum(distance, 1) + FIRST_BIN
        row_bins = where(row_keys == MISSING_KEY, MISSING_BIN, row_bins)
        store(bins, offset + i * N_LANES, ALL_LANES, row_bins)


@jit_inline
def build_histograms(search: Search, batch: Any, n_rows: int, scratch: RowScratch) -> None:
    for index in range((search.state.last_bin + 1) * search.n_planes):
        store(search.state.slots, index * N_LANES, ALL_LANES, 0)
    if batch.n_lanes == N_LANES:  # as a constant, it saves a third of the instructions
        _add_rows(search, batch.bin_offset, N_LANES, n_rows, scratch)
    else:
        _add_rows(search, batch.bin_offset, batch.n_lanes, n_rows, scratch)


@jit_inline
def _add_rows(
    search: Search, bin_offset: int, n_lanes: int, n_rows: int, scratch: RowScratch
) -> None:
    for position in range(n_rows):
        size, target = scratch.sizes[position], scratch.centered_targets[position]
        plane = np.int64(scratch.planes[position])
        for lane in range(N_LANES):
            if lane == n_lanes:
                break
            bin_index = np.int64(load(scratch.bins, bin_offset + position * N_LANES, lane))
            add_row(search, bin_index, plane, lane, size, target)


@jit_inline
def add_row(
    search: Search, slot: int, plane: int, lane: int | None, size: Any, target: Any
) -> None:
    if search.parent.criterion.has_classes:
        add_to_slot(search, slot, plane, lane, size)
    else:
        add_to_slot(search, slot, 0, lane, size)
        add_to_slot(search, slot, plane, lane, target)
