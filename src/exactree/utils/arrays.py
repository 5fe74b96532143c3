"""Host and device array conversion, and operations on segmented arrays.

A segmented array is a concatenation of consecutive segments, described by their sizes or offsets.
"""

import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
"""A NumPy or a CuPy array. Plain `np.ndarray` annotates an array that is always on the host.

CuPy arrays are typed as NumPy's, whose interface they implement, because CuPy is optional.
"""

type Integer = int | np.integer
"""A Python or NumPy integer scalar."""

type Numeric = Array | np.number | float
"""An operand of a formula that NumPy evaluates on arrays and Numba compiles for scalars."""

_BLOCK_ROWS = 1 << 15


def is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Test for a class without importing its module: no instance exists before that import."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_device_array(array: object) -> bool:
    return is_instance(array, "cupy", "ndarray")


def get_namespace(array: Array | None) -> ModuleType:
    """Return the module, NumPy or CuPy, whose functions accept `array`. None gives NumPy."""
    return sys.modules["cupy"] if is_device_array(array) else np


def to_host(array: Array) -> np.ndarray:
    if type(array) is np.ndarray:
        return array
    return array.get() if is_device_array(array) else np.asarray(array)  # type: ignore[attr-defined]


def move_like(array: Array, reference: Array) -> Array:
    """Return `array` on the device if `reference` is there, and otherwise on the host."""
    return get_namespace(reference).asarray(array) if is_device_array(reference) else to_host(array)


def to_float64(values: Array) -> Array:
    """Convert to float64, keeping the float32 subnormals that CuPy's `astype` flushes to zero."""
    converted = values.astype(np.float64, copy=False)
    if not is_device_array(values) or values.dtype != np.float32:
        return converted
    xp, magnitude_bits = get_namespace(values), values.view(np.uint32) & np.uint32(0x7FFFFFFF)
    subnormals = xp.copysign(magnitude_bits.astype(np.float64) * 2.0**-149, converted)
    return xp.where(magnitude_bits < 0x00800000, subnormals, converted)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike, xp: ModuleType = np) -> Array:
    """Return an uninitialized array that starts at a cache line, which NumPy's do not."""
    if xp is not np:
        return xp.empty(shape, dtype)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def iter_row_blocks(array: Array) -> Iterator[slice]:
    """Yield slices of `array` whose temporaries fit in a CPU cache, or one for a device array."""
    size = max(len(array), 1) if is_device_array(array) else _BLOCK_ROWS
    return (slice(start, start + size) for start in range(0, len(array), size))


def compute_offsets(segment_sizes: np.ndarray) -> np.ndarray:
    """Return each segment's start, followed by the total size: [2 3] -> [0 2 5]."""
    offsets = np.zeros(len(segment_sizes) + 1, np.int64)
    np.add.accumulate(segment_sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def compute_prefix_sums(values: Array) -> Array:
    """`compute_offsets` for host or device integers. If sums wrap, their differences stay exact."""
    sums = get_namespace(values).zeros(len(values) + 1, np.int64)
    values.cumsum(dtype=np.int64, out=sums[1:])
    return sums


def repeat_like(values: np.ndarray, counts: np.ndarray, reference: Array) -> Array:
    """Return `values.repeat(counts)`, computed on the device if `reference` is there."""
    return move_like(values, reference).repeat(move_like(counts, reference))


def compute_segment_ids(segment_sizes: np.ndarray) -> np.ndarray:
    """Return the index of each element's segment: [2 3] -> [0 0 1 1 1]."""
    return np.arange(len(segment_sizes)).repeat(segment_sizes)


def concatenate_ranges(starts: np.ndarray | int, sizes: np.ndarray) -> np.ndarray:
    """Return the indices in each range, in order: starts [7 20], sizes [2 3] -> [7 8 20 21 22]."""
    indices = (starts + sizes - np.add.accumulate(sizes, dtype=np.int64)).repeat(sizes)
    indices += np.arange(len(indices))
    return indices


def expand_segment_ids(xp: ModuleType, segment_sizes: np.ndarray) -> Array:
    """`compute_segment_ids` in the memory of `xp`. CuPy's `repeat` would wait for the device."""
    if xp is np:
        return compute_segment_ids(segment_sizes)
    offsets = compute_offsets(segment_sizes)
    return xp.searchsorted(xp.asarray(offsets[1:]), xp.arange(int(offsets[-1])), side="right")


def expand_ranges(xp: ModuleType, starts: np.ndarray, sizes: np.ndarray) -> Array:
    """`concatenate_ranges` in the memory of `xp`."""
    if xp is np:
        return concatenate_ranges(starts, sizes)
    indices = xp.asarray(starts - compute_offsets(sizes)[:-1])[expand_segment_ids(xp, sizes)]
    indices += xp.arange(len(indices))
    return indices


def interleave(even: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Return [a0 b0 a1 b1 ...] for two arrays of one length and dtype."""
    values = np.empty(2 * len(even), even.dtype)
    values[::2], values[1::2] = even, odd
    return values


def compute_local_indices(segment_sizes: np.ndarray) -> np.ndarray:
    """Return each element's index within its segment: [2 3] -> [0 1 0 1 2]."""
    return concatenate_ranges(0, segment_sizes)


def split_ranges(
    start: np.ndarray, stop: np.ndarray, max_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the starts and stops of parts of at most `max_size`, and each range's part count."""
    counts = np.maximum(-((start - stop) // max_size), 1)
    start = start.repeat(counts) + compute_local_indices(counts) * max_size
    return start, np.minimum(start + max_size, stop.repeat(counts)), counts


def find_segment_argmax(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the index in `values` of each segment's first maximum. No segment may be empty."""
    maxima = np.maximum.reduceat(values, offsets[:-1])
    return find_first_true(values == maxima.repeat(offsets[1:] - offsets[:-1]), offsets)


def find_first_true(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the index in `mask` of each segment's first True. Every segment must have one."""
    (true_indices,) = mask.nonzero()
    return true_indices[true_indices.searchsorted(offsets[:-1])]


def sum_by_segment(values: np.ndarray, segment_sizes: np.ndarray) -> np.ndarray:
    """Sum integer `values` by segment. The prefix sums may wrap; their differences stay exact."""
    prefix_sums = np.zeros((len(values) + 1, *values.shape[1:]), np.int64)
    np.add.accumulate(values, dtype=np.int64, out=prefix_sums[1:])
    at_offsets = prefix_sums.take(compute_offsets(segment_sizes), axis=0)
    return at_offsets[1:] - at_offsets[:-1]


def split_into_batches(segment_sizes: np.ndarray, batch_size: int) -> list[slice]:
    """Return slices of the segments, each of about `batch_size` elements or one larger segment."""
    offsets = compute_offsets(segment_sizes)
    if offsets[-1] <= batch_size:
        return [slice(0, len(segment_sizes))]
    batch_starts = np.searchsorted(offsets, np.arange(batch_size, offsets[-1], batch_size))
    boundaries = np.unique([0, *batch_starts, len(segment_sizes)]).tolist()
    return list(map(slice, boundaries[:-1], boundaries[1:]))
