"""The presort and the per-node sort. Both sort packed entries, as NumPy's `sort` is vectorized."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from exactree.backends.base import KEY_SHIFT, MISSING_KEY, SplitParams
from exactree.backends.cpu import HostBackend
from exactree.backends.numpy.row_stats import get_rows
from exactree.data.columns import Column
from exactree.utils.arrays import concatenate_ranges, split_into_batches

# A block of a row-major matrix that stays in cache while each of its columns is read.
_BLOCK_ROWS, _BLOCK_COLUMNS = 1 << 15, 32

_BATCH_SIZE = 1 << 16  # entries in one call to `sort`, in the per-node sort


def presort(backend: HostBackend, columns: Sequence[Column], payloads: np.ndarray) -> np.ndarray:
    entries = np.empty((len(columns), len(payloads)), np.uint64)

    def write_block(first_column: int, first_row: int) -> None:
        rows = slice(first_row, first_row + _BLOCK_ROWS)
        for index in range(first_column, min(first_column + _BLOCK_COLUMNS, len(columns))):
            _write_keys(columns[index], rows, payloads, entries[index])

    blocks = product(range(0, len(columns), _BLOCK_COLUMNS), range(0, len(payloads), _BLOCK_ROWS))
    backend.run_jobs(write_block, blocks, entries.size)
    jobs = ((column, payloads, out) for column, out in zip(columns, entries, strict=True))
    backend.run_jobs(_sort_keys, jobs, entries.size)
    return entries


def _write_keys(column: Column, rows: slice, payloads: np.ndarray, out: np.ndarray) -> None:
    """Write entries to `out[rows]` if the keys fit in 32 bits, and otherwise 64-bit keys."""
    values = np.ascontiguousarray(column.values[rows])  # reads a strided column only once
    keys = _compute_keys(values)
    if not _has_32_bit_keys(column):
        out[rows] = keys
        return
    keys = keys.astype(np.uint32, copy=False)
    block = Column(values=values, missing=None if column.missing is None else column.missing[rows])
    if (is_missing := _find_missing(block)) is not None:
        keys[is_missing] = MISSING_KEY
    np.left_shift(keys, KEY_SHIFT, out=out[rows])
    out[rows] |= payloads[rows]


def _sort_keys(column: Column, payloads: np.ndarray, out: np.ndarray) -> None:
    """Convert the output of `_write_keys` to a sorted column, in place."""
    if _has_32_bit_keys(column):
        out.sort()
        return
    is_missing = _find_missing(column)
    if is_missing is None:
        _sort_64_bit_keys(out, payloads)
        return
    is_present = ~is_missing
    keys = out[is_present]
    if len(keys):
        _sort_64_bit_keys(keys, payloads[is_present])
    out[: len(keys)] = keys
    out[len(keys) :] = payloads[is_missing] | np.uint64(MISSING_KEY << 32)


def _has_32_bit_keys(column: Column) -> bool:
    """32-bit integers do not qualify, because the key of their maximum would be `MISSING_KEY`."""
    dtype = column.values.dtype
    return dtype.itemsize <= (4 if dtype.kind == "f" else 2)


def _find_missing(column: Column) -> np.ndarray | None:
    if column.missing is not None:
        return column.missing
    if column.values.dtype.kind != "f":
        return None
    is_missing = np.isnan(column.values)
    return is_missing if is_missing.any() else None


def _compute_keys(values: np.ndarray) -> np.ndarray:
    """Return new unsigned integers of the same width that order and tie as `values` do."""
    size = values.dtype.itemsize
    unsigned = np.dtype(f"u{size}")
    sign_bit = unsigned.type(1 << (8 * size - 1))
    if values.dtype.kind in "ub":
        return values.astype(unsigned)
    if values.dtype.kind == "i":
        return values.view(unsigned) ^ sign_bit
    with np.errstate(invalid="ignore"):
        bits = (values + 0).view(f"i{size}")  # adding 0 converts -0.0 to 0.0
    return bits.view(unsigned) ^ ((bits >> (8 * size - 1)).view(unsigned) | sign_bit)


def _sort_64_bit_keys(keys: np.ndarray, payloads: np.ndarray) -> None:
    """Replace `keys` by sorted entries, keyed by `key - min(keys)` if that fits, else by rank."""
    keys -= keys.min()
    max_key = int(keys.max())
    if max_key < MISSING_KEY:
        keys <<= KEY_SHIFT
        keys |= payloads
        keys.sort()
        return

    # Sort by the leading bits that fit beside the payload, then sort the few misordered ties.
    payload_bits = max(int(payloads[-1]).bit_length(), 1)
    payload_mask = np.uint64((1 << payload_bits) - 1)
    packed = keys >> np.uint64(max(max_key.bit_length() + payload_bits - 64, 0))
    packed <<= np.uint64(payload_bits)
    packed |= payloads
    packed.sort()
    row_keys = _index_keys_by_row(keys, payloads)
    full_keys = row_keys[((packed & payload_mask) >> np.uint64(1)).view(np.int64)]
    del row_keys  # may be a copy as large as the column
    unsorted_runs = packed[np.flatnonzero(full_keys[1:] < full_keys[:-1])] & ~payload_mask
    prefixes = np.unique(unsorted_runs)
    run_starts = np.searchsorted(packed, prefixes)
    run_stops = np.searchsorted(packed, prefixes | payload_mask, "right")
    positions = concatenate_ranges(run_starts, run_stops - run_starts)
    sources = positions[np.argsort(full_keys[positions])]
    packed[positions], full_keys[positions] = packed[sources], full_keys[sources]

    keys[0] = 0
    np.not_equal(full_keys[1:], full_keys[:-1], out=keys[1:], casting="unsafe")
    np.cumsum(keys, out=keys)
    keys <<= KEY_SHIFT
    packed &= payload_mask
    keys |= packed


def _index_keys_by_row(keys: np.ndarray, payloads: np.ndarray) -> np.ndarray:
    """Return `keys` indexed by row, which they already are unless missing rows were removed."""
    n_rows = (int(payloads[-1]) >> 1) + 1
    if n_rows == len(keys):
        return keys
    row_keys = np.empty(n_rows, np.uint64)
    row_keys[payloads >> np.uint64(1)] = keys
    return row_keys


def sort_sampled_features(
    row_indices: np.ndarray, row_keys: np.ndarray, params: SplitParams, out: np.ndarray
) -> None:
    """Sort each batch of (node, feature) pairs in one call, packed as (pair, key, payload)."""
    node, feature_index = params.enabled_pairs
    segments, pair_feature = params.segments[node], params.features[feature_index]
    payload_bits = (2 * row_keys.shape[1] - 1).bit_length()
    payload_shift, payload_mask = np.uint64(payload_bits), np.uint64((1 << payload_bits) - 1)
    # A minimum size limits the pairs in a batch, so that their indices fit in the remaining bits.
    padded_sizes = np.maximum(segments.sizes, _BATCH_SIZE >> (32 - payload_bits))
    for batch in split_into_batches(padded_sizes, _BATCH_SIZE):
        sizes = segments[batch].sizes
        positions = concatenate_ranges(segments.start[batch], sizes)
        features, payloads = pair_feature[batch].repeat(sizes), row_indices[0].take(positions)
        keys = row_keys.take(features * row_keys.shape[1] + get_rows(payloads))
        pair_bits = (np.arange(len(sizes), dtype=np.uint64) << np.uint64(32)).repeat(sizes)
        packed = (pair_bits | keys) << payload_shift | payloads
        packed.sort()
        entries = packed >> payload_shift << KEY_SHIFT | packed & payload_mask
        out.put(features * out.shape[1] + positions, entries)
