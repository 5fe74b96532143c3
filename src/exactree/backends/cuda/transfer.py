"""Copies arrays to the device, and decodes the kernels' results."""

import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from exactree.backends.cuda.launch import Struct, ceil_div
from exactree.utils.arrays import Array, is_device_array

# CuPy stages an upload in a pinned buffer, whose size it rounds up to a power of two, and retains.
CHUNK_BYTES = 1 << 25

_ALIGNMENT = 16  # the largest that a struct of the kernels requires


def to_device(xp: ModuleType, array: Array) -> Array:
    """Return `array` as a C-contiguous device array, copying only if necessary."""
    if is_device_array(array):
        return xp.ascontiguousarray(array)
    if array.nbytes <= CHUNK_BYTES:
        return xp.asarray(np.ascontiguousarray(array))
    device_array = xp.empty(array.shape, array.dtype)
    for first_row, chunk in iter_device_chunks(xp, array):
        device_array[first_row : first_row + len(chunk)] = chunk
    return device_array


def upload_together(xp: ModuleType, arrays: dict[str, np.ndarray | None]) -> dict[str, Any]:
    """Upload `arrays` in one copy, and return a view of it for each. None stays None."""
    present = {name: array for name, array in arrays.items() if array is not None}
    if not present:
        return arrays
    buffer = PackedBuffer({name: (array.shape, array.dtype) for name, array in present.items()})
    host_bytes = np.zeros(buffer.n_bytes, np.uint8)
    for name, view in buffer.get_views(host_bytes).items():
        view[...] = present[name]
    return arrays | buffer.get_views(to_device(xp, host_bytes))


class PackedBuffer:
    """The layout of several arrays in one byte array, which a single copy transfers."""

    def __init__(self, arrays: dict[str, tuple[tuple[int, ...], DTypeLike]]) -> None:
        """`arrays` has the shape and dtype of each."""
        self._arrays, self._slices, self.n_bytes = arrays, {}, 0
        for name, (shape, dtype) in arrays.items():
            start = ceil_div(self.n_bytes, _ALIGNMENT) * _ALIGNMENT
            self.n_bytes = start + math.prod(shape) * np.dtype(dtype).itemsize
            self._slices[name] = slice(start, self.n_bytes)

    def get_views(self, buffer: Array) -> dict[str, Array]:
        """`buffer` is `n_bytes` of uint8, on the host or on the device."""
        return {
            name: buffer[self._slices[name]].view(dtype).reshape(shape)
            for name, (shape, dtype) in self._arrays.items()
        }


def iter_device_chunks(xp: ModuleType, array: Array) -> Iterator[tuple[int, Array]]:
    """Yield (first_row, chunk on the device). Staging a chunk overlaps work on the previous one."""
    if is_device_array(array):
        yield 0, array
        return
    chunk_size = max(CHUNK_BYTES // max(array[:1].nbytes, 1), 1)
    for first_row in range(0, len(array), chunk_size):
        yield first_row, xp.asarray(np.ascontiguousarray(array[first_row : first_row + chunk_size]))


def to_matrix_struct(array: Array, n_columns: int) -> Struct:
    """Return a `Matrix` struct. A 1-D `array` is the first of `n_columns` adjacent columns."""
    return Struct(
        data=array,
        n_rows=len(array),
        row_stride=array.strides[0],
        column_stride=array.strides[1] if array.ndim == 2 else array.itemsize,
        n_columns=n_columns,
        itemsize=array.itemsize,
    )


def from_ordered_bits(bits: np.ndarray) -> np.ndarray:
    """Invert the kernels' `to_ordered_bits`. The initial value 0 becomes -inf."""
    sign_bit = np.uint64(1 << 63)
    values = np.where(bits >= sign_bit, bits ^ sign_bit, ~bits).view(np.float64)
    values[bits == 0] = -np.inf
    return values
