"""Turns a float32 table into nearly uniform keys, without the sort that ranks would need.

A value's leading bits select an interval of consecutive floats. Each interval that occurs gets its
own range of keys, stretched in proportion to its row count. The keys therefore order and tie
exactly as the values do, but they do not reveal that a feature has few values.
"""

import numpy as np

from exactree.backends.base import MISSING_KEY
from exactree.backends.cpu import HostBackend
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.sort import BitLayout, compute_key
from exactree.backends.numba.tiling import split_evenly
from exactree.data.columns import ArrayColumns
from exactree.utils.arrays import Array, to_host

MIN_ROWS = 10_000  # with fewer, the intervals cost more than sorting

_LOW_BITS = np.uint64(20)
_INTERVAL_SIZE = 1 << 20
_N_INTERVALS = 1 << 12  # the last is above infinity, and has the key of NaN
_MAX_STRETCH_SUM = (1 << 31) // _INTERVAL_SIZE  # so that keys fit in int32, as ranks do
_MAX_FEATURES_PER_JOB = 32
_SAMPLE_ROWS, _MAX_TIED_FRACTION = 256, 0.1

# `stretch` first holds the interval's row count.
_INTERVAL_DTYPE = np.dtype([("first_key", np.uint32), ("stretch", np.uint32)], align=True)


def has_continuous_floats(columns: object) -> bool:
    """Return whether `columns` is a large float32 matrix without frequent values."""
    if not isinstance(columns, ArrayColumns):
        return False
    values = columns.array
    if values.dtype != np.float32 or len(values) < MIN_ROWS:
        return False
    sample = np.sort(to_host(values[:: max(len(values) // _SAMPLE_ROWS, 1)]), axis=0)
    return bool((sample[1:] == sample[:-1]).mean(axis=0).max() <= _MAX_TIED_FRACTION)


def compute_equalized_keys(backend: HostBackend, values: np.ndarray) -> np.ndarray | None:
    """Return the row-major keys, or None if a feature spans too many orders of magnitude."""
    out, n_features = np.empty(values.shape, np.uint32), values.shape[1]
    bits, layout = values.view(np.uint32), BitLayout.from_dtype(values.dtype)

    def equalize_part(features: slice) -> bool:
        intervals = np.zeros((features.stop - features.start, _N_INTERVALS), _INTERVAL_DTYPE)
        return bool(_equalize(bits, layout, features.start, intervals, out))

    n_jobs = max(backend.choose_thread_count(out.size), -(-n_features // _MAX_FEATURES_PER_JOB))
    jobs = zip(split_evenly(n_features, n_jobs))
    return out if all(backend.run_jobs(equalize_part, jobs, out.size)) else None


@jit_kernel
def _equalize(bits: Array, layout: BitLayout, first: int, intervals: Array, out: Array) -> bool:
    """Write the keys of the features from `first` on, each of which has a row of `intervals`."""
    for row in range(len(bits)):
        row_bits, keys = bits[row, first:], out[row, first:]
        for index in range(len(intervals)):
            keys[index] = compute_key(np.uint64(row_bits[index]), layout)
        for index in range(len(intervals)):
            intervals[index, _get_interval(keys[index])].stretch += 1
    for index in range(len(intervals)):
        if not _assign_ranges(intervals[index], len(bits)):
            return False
    for row in range(len(bits)):
        keys = out[row, first:]
        for index in range(len(intervals)):
            interval = intervals[index, _get_interval(keys[index])]
            keys[index] = interval.first_key + keys[index] % _INTERVAL_SIZE * interval.stretch
    return True


@jit_inline
def _get_interval(key: np.uint32) -> np.uint64:
    return np.uint64(key) >> _LOW_BITS


@jit_inline
def _assign_ranges(intervals: Array, n_rows: int) -> bool:
    n_occupied = first_key = 0
    for interval in intervals:
        n_occupied += interval.stretch > 0
    if 2 * n_occupied > _MAX_STRETCH_SUM:
        return False
    stretch_per_row = (_MAX_STRETCH_SUM - 1 - n_occupied) / n_rows
    for interval in intervals:
        stretch = (interval.stretch > 0) + int(interval.stretch * stretch_per_row)
        interval.first_key, interval.stretch = first_key, stretch
        first_key += stretch * _INTERVAL_SIZE
    intervals[-1].first_key, intervals[-1].stretch = MISSING_KEY, 0
    return True
