"""The presort, and the per-node sort of the sampled features.

The presort writes every cell's 64-bit key, then sorts each feature's keys into a sorted column.
"""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import KEY_SHIFT, MISSING_KEY, PAYLOAD_MASK, get_key, get_row_index
from exactree.backends.numba.intrinsics import get_prefetch_row, prefetch
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.radix_sort import MAX_DIGIT_BITS, bit_length, sort_entries
from exactree.backends.numba.split import KernelParams, SplitJob, list_enabled_features
from exactree.utils.arrays import Array, Integer

# A block of a row-major matrix that stays in cache while each of its columns is read.
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 32

_NAN_KEY = np.uint64(2**64 - 1)


class BitLayout(NamedTuple):
    """The bit patterns that are needed to order a dtype's values as unsigned integers."""

    sign_bit: np.uint64  # 0 for unsigned integers
    infinity_bits: np.uint64  # 0 for integers

    @classmethod
    def from_dtype(cls, dtype: np.dtype) -> Self:
        sign_bit = (dtype.kind in "if") << (8 * dtype.itemsize - 1)
        infinity_bits = dtype.type(np.inf).view(f"u{dtype.itemsize}") if dtype.kind == "f" else 0
        return cls(sign_bit=np.uint64(sign_bit), infinity_bits=np.uint64(infinity_bits))


class SortScratch(NamedTuple):
    buffer: Array
    low_bits: Array  # by row: the bits of its 64-bit key that do not fit in its entry
    histograms: Array  # for `sort_entries`

    @classmethod
    def from_buffer(cls, buffer: np.ndarray) -> Self:
        return cls(
            buffer=buffer,
            low_bits=np.empty(len(buffer), np.uint32),
            histograms=np.empty((2, 1 << MAX_DIGIT_BITS), np.uint32),
        )


@jit_kernel
def write_keys(bits: Array, layout: BitLayout, row_start: int, row_stop: int, keys: Array) -> None:
    """Write a range of rows to `keys` (n_features, n_rows), ordered and tied as the values are.

    `bits` is the (n_rows, n_features) matrix of values, viewed as unsigned integers.
    """
    for first_feature in range(0, len(keys), _BLOCK_COLUMNS):
        for start in range(row_start, row_stop, _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, row_stop)
            for feature in range(first_feature, min(first_feature + _BLOCK_COLUMNS, len(keys))):
                values, out = bits[start:stop, feature], keys[feature, start:stop]
                for i in range(len(out)):
                    out[i] = values[i]
                for i in range(len(out)):
                    out[i] = compute_key(out[i], layout)


@jit_inline
def compute_key(bits: np.uint64, layout: BitLayout) -> np.uint64:
    sign_bit, infinity_bits = layout.sign_bit, layout.infinity_bits
    if not infinity_bits:
        return bits ^ sign_bit
    magnitude = bits & ~sign_bit
    key = sign_bit - magnitude if bits & sign_bit else sign_bit + magnitude  # -0.0 ties with 0.0
    return _NAN_KEY if magnitude > infinity_bits else key


@jit_kernel
def sort_keys(
    keys: Array, layout: BitLayout, missing_mask: Array, payloads: Array, scratch: SortScratch
) -> None:
    """Convert `keys` to sorted columns in place. `missing_mask` adds to the NaNs, or is empty.

    Entries are sorted by the leading key bits that fit in them. If low bits remain, each run of
    ties whose low bits are out of order is sorted again, and the ranks become the entries' keys.
    """
    for feature in range(len(keys)):
        n_present, n_low_bits = _pack_entries(
            keys[feature], layout, missing_mask, payloads, scratch
        )
        entries, low_entries = keys[feature, :n_present], scratch.buffer[:n_present]
        sort_entries(entries, low_entries, scratch.histograms)
        if not n_low_bits:
            continue
        _gather_low_bits(entries, scratch.low_bits, low_entries)
        start, stop = _find_unsorted_run(entries, low_entries, 0)
        while start < stop:
            # The run is the sort's buffer. Only its common key must be restored afterward.
            run_key = get_key(entries[start]) << KEY_SHIFT
            sort_entries(low_entries[start:stop], entries[start:stop], scratch.histograms)
            for i in range(start, stop):
                entries[np.uint64(i)] = run_key
            start, stop = _find_unsorted_run(entries, low_entries, stop)
        _assign_ranks(entries, low_entries)


@jit_inline
def _pack_entries(
    keys: Array, layout: BitLayout, missing_mask: Array, payloads: Array, scratch: SortScratch
) -> tuple[int, np.uint64]:
    """Replace `keys` by entries that hold the leading key bits, with the missing rows last.

    Return the number of present values, and the number of bits moved to `scratch.low_bits`.
    """
    min_key, max_key = _compute_min_max(keys)
    has_nan = layout.infinity_bits > 0 and max_key == _NAN_KEY
    if has_nan or len(missing_mask):
        keys = keys[: _move_missing_last(keys, has_nan, missing_mask, payloads, scratch.buffer)]
        payloads, (min_key, max_key) = scratch.buffer, _compute_min_max(keys)
    key_range = max_key - min_key
    n_low_bits = np.uint64(0 if key_range < MISSING_KEY else max(bit_length(key_range) - 32, 1))
    if n_low_bits:
        low_mask = (np.uint64(1) << n_low_bits) - np.uint64(1)
        for i in range(len(keys)):
            scratch.low_bits[get_row_index(payloads[i])] = (keys[i] - min_key) & low_mask
    for i in range(len(keys)):
        keys[i] = (keys[i] - min_key) >> n_low_bits << KEY_SHIFT | payloads[i]
    return len(keys), n_low_bits


@jit_inline
def _compute_min_max(keys: Array) -> tuple[np.uint64, np.uint64]:
    min_key, max_key = _NAN_KEY, np.uint64(0)
    for i in range(len(keys)):
        min_key, max_key = min(min_key, keys[i]), max(max_key, keys[i])
    return min_key, max_key


@jit_inline
def _move_missing_last(
    keys: Array, has_nan: bool, missing_mask: Array, payloads: Array, buffer: Array
) -> int:
    """Move the present rows' keys to the front, followed by the missing rows' entries.

    Write the present rows' payloads to the front of `buffer`, and return their number.
    """
    n_present, last = 0, len(keys) - 1
    for i in range(len(keys)):
        is_missing = has_nan & (keys[i] == _NAN_KEY) | (len(missing_mask) > 0 and missing_mask[i])
        keys[np.uint64(n_present)] = keys[i]
        buffer[np.uint64(n_present)] = buffer[np.uint64(last - (i - n_present))] = payloads[i]
        n_present += not is_missing
    for i in range(len(keys) - n_present):
        keys[n_present + i] = np.uint64(MISSING_KEY) << KEY_SHIFT | buffer[last - i]
    return n_present


@jit_inline
def _gather_low_bits(entries: Array, low_bits: Array, low_entries: Array) -> None:
    """Copy `entries` to `low_entries`, with each row's `low_bits` as its key."""
    for i in range(len(entries)):
        prefetch(low_bits, get_prefetch_row(entries, i))
        low_entries[i] = _replace_key(entries[i], low_bits[get_row_index(entries[i])])


@jit_inline
def _find_unsorted_run(entries: Array, low_entries: Array, search_start: int) -> tuple[int, int]:
    """Return the next run of equal keys whose low bits are out of order, or an empty range."""
    for i in range(search_start, len(entries) - 1):
        index, next_index = np.uint64(i), np.uint64(i + 1)
        key = get_key(entries[index])
        if (key == get_key(entries[next_index])) & (low_entries[next_index] < low_entries[index]):
            start, stop = i, i + 2
            while start > 0 and get_key(entries[start - 1]) == key:
                start -= 1
            while stop < len(entries) and get_key(entries[stop]) == key:
                stop += 1
            return start, stop
    return 0, 0


@jit_inline
def _assign_ranks(entries: Array, low_entries: Array) -> None:
    rank, previous_key = np.uint64(0), get_key(entries[0]) << KEY_SHIFT | get_key(low_entries[0])
    for i in range(len(entries)):
        key = get_key(entries[i]) << KEY_SHIFT | get_key(low_entries[i])
        rank, previous_key = rank + np.uint64(key != previous_key), key
        entries[i] = _replace_key(low_entries[i], rank)


@jit_inline
def _replace_key(entry: np.uint64, key: Integer) -> np.uint64:
    return np.uint64(key) << KEY_SHIFT | entry & PAYLOAD_MASK


@jit_kernel
def compute_row_keys(sorted_entries: Array, row_keys: Array) -> None:
    """Use ranks as keys, because they have fewer bits and so sort in fewer passes."""
    for feature in range(len(sorted_entries)):
        entries = sorted_entries[feature]
        rank, previous_key = 0, get_key(entries[0])
        for i in range(len(entries)):
            key = get_key(entries[i])
            rank, previous_key = rank + (key != previous_key), key
            prefetch(row_keys[feature], get_prefetch_row(entries, i))
            row = get_row_index(entries[i])
            row_keys[feature, row] = MISSING_KEY if key == MISSING_KEY else rank


@jit_kernel
def sort_sampled_features(
    row_indices: Array, row_keys: Array, params: KernelParams, job: SplitJob, scratch: SortScratch,
    feature_buffer: Array, out: Array,
) -> None:  # fmt: skip
    for node in range(job.node_start, job.node_stop):
        start, stop = params.start[node], params.stop[node]
        payloads = row_indices[start:stop]
        enabled = feature_buffer[: list_enabled_features(params, job, node, feature_buffer)]
        for k, feature_index in enumerate(enabled):
            feature = params.features[feature_index]
            next_feature = params.features[enabled[min(k + 1, len(enabled) - 1)]]
            entries = out[feature, start:stop]
            for i in range(len(payloads)):
                prefetch(row_keys[next_feature], get_row_index(payloads[i]))
                prefetch(out[next_feature], start + i)
                key = row_keys[feature, get_row_index(payloads[i])]
                entries[i] = np.uint64(key) << KEY_SHIFT | payloads[i]
            sort_entries(entries, scratch.buffer[: len(payloads)], scratch.histograms)
