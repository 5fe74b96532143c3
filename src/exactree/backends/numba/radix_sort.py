"""A stable radix sort of entries by key, which takes half the time of NumPy's sort."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from exactree.backends.base import get_key
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.utils.arrays import Array, Integer

MAX_DIGIT_BITS = 12  # so that the histogram and the cache lines being written stay in cache

_MAX_CACHED_ENTRIES = 1 << 15
_MIN_RADIX_ENTRIES = 32  # insertion sort is faster for fewer


@jit_function
def sort_entries(entries: Array, buffer: Array, histograms: Array) -> None:
    """Sort `entries` in place.

    `buffer` is as long as `entries`, and `histograms` is uint32 (2, 2^MAX_DIGIT_BITS).
    A long array is first bucketed by its leading digit, so that the other passes stay in cache.
    """
    source, scratch, bucket_stops = entries, buffer, histograms[1, :1]
    bucket_stops[0] = len(entries)
    if len(entries) > _MAX_CACHED_ENTRIES:
        min_key, n_bits = _compute_key_range(entries)
        digit_bits = min(n_bits, MAX_DIGIT_BITS, bit_length(len(entries)) - 8)
        source, scratch, bucket_stops = buffer, entries, histograms[1, : 1 << digit_bits]
        _scatter_by_digit(entries, buffer, min_key, n_bits - digit_bits, bucket_stops)
    start = 0
    for stop in bucket_stops:
        if stop - start < _MIN_RADIX_ENTRIES:
            sort_by_insertion(source[start:stop], entries[start:stop])
        else:
            _sort_by_digits(
                source[start:stop], scratch[start:stop], entries[start:stop], histograms[0]
            )
        start = stop


@jit_inline
def bit_length(value: Integer) -> np.int64:
    return 64 - np.int64(leading_zeros(np.uint64(value)))  # type: ignore[call-arg]


@jit_function
def _sort_by_digits(entries: Array, buffer: Array, out: Array, histogram: Array) -> None:
    """Sort from the least significant digit to the most. `out` is `entries` or `buffer`."""
    min_key, n_bits = _compute_key_range(entries)
    max_digit_bits = min(bit_length(len(entries)) + 1, MAX_DIGIT_BITS)
    n_passes = (n_bits + max_digit_bits - 1) // max_digit_bits
    digit_bits = (n_bits + n_passes - 1) // max(n_passes, 1)
    for index in range(n_passes):
        _scatter_by_digit(
            entries, buffer, min_key, index * digit_bits, histogram[: 1 << digit_bits]
        )
        entries, buffer = buffer, entries
    if entries.ctypes.data != out.ctypes.data:
        for i in range(len(entries)):
            out[i] = entries[i]


@jit_function
def _scatter_by_digit(
    entries: Array, out: Array, min_key: int, first_bit: int, histogram: Array
) -> None:
    """Sort by one digit of `key - min_key`, and leave each bucket's stop in `histogram`."""
    origin = np.uint64(min_key) << np.uint64(32)
    shift, mask = np.uint64(32 + first_bit), np.uint64(len(histogram) - 1)
    for bucket in range(len(histogram)):
        histogram[bucket] = 0
    for i in range(len(entries)):
        histogram[((entries[i] - origin) >> shift) & mask] += 1
    total = 0
    for bucket in range(len(histogram)):
        total, histogram[bucket] = total + histogram[bucket], total
    for i in range(len(entries)):
        entry = entries[i]
        digit = ((entry - origin) >> shift) & mask
        position = histogram[digit]
        out[position], histogram[digit] = entry, position + 1


@jit_function
def _compute_key_range(entries: Array) -> tuple[np.uint32, Integer]:
    """Return the minimum key, and the number of bits in `max_key - min_key`."""
    min_key = max_key = np.uint32(get_key(entries[0]))
    for i in range(len(entries)):
        key = np.uint32(get_key(entries[i]))
        min_key, max_key = min(min_key, key), max(max_key, key)
    return min_key, bit_length(max_key - min_key)


@jit_inline
def sort_by_insertion(entries: Array, out: Array) -> None:
    for i in range(len(entries)):
        entry, position = entries[i], i
        while position > 0 and out[np.uint64(position - 1)] > entry:
            out[np.uint64(position)] = out[np.uint64(position - 1)]
            position -= 1
        out[np.uint64(position)] = entry
