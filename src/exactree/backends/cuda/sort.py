"""Converts input columns to sorted columns of entries."""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np
from numpy.lib.stride_tricks import as_strided

from exactree.backends.cuda.launch import MAX_GRID_DIM_Y, KernelModule, Struct, ceil_div
from exactree.backends.cuda.transfer import iter_device_chunks, to_device, to_matrix_struct
from exactree.data.columns import Column
from exactree.utils.arrays import Array, is_device_array

_COLUMNS_PER_THREAD = 32  # one cache line of float32


def presort(xp: ModuleType, columns: Sequence[Column], class_bits: Array | None) -> Array:
    sorter = _Sorter(xp, columns, class_bits)
    for group in _group_adjacent_columns(columns):  # in order, as later ones may still be decoding
        is_wide = _has_wide_keys(columns[group.start])
        sorter.write_keys(group, is_wide=is_wide)
        for index in range(group.start, group.stop):
            if is_wide:
                sorter.sort_by_rank(index)
            else:
                sorter.entries[index].sort()  # CuPy uses its radix sort only for 1-D arrays
    for index in np.flatnonzero(sorter.has_collision.get()).tolist():
        sorter.write_keys(slice(index, index + 1), is_wide=True)
        sorter.sort_by_rank(index)
    return sorter.entries


class _Sorter:
    def __init__(self, xp: ModuleType, columns: Sequence[Column], class_bits: Array | None) -> None:
        self._xp = xp
        self._module = KernelModule(xp, "sort")
        self._columns = columns
        self._class_bits = self._to_device(class_bits)
        self._n_rows = len(columns[0].values)
        self.entries = xp.empty((len(columns), self._n_rows), np.uint64)
        self.has_collision = xp.zeros(len(columns), bool)  # a value's key equals the missing key

    def write_keys(self, group: slice, is_wide: bool) -> None:
        """Write the unsorted entries of adjacent columns or, if `is_wide`, their 64-bit keys."""
        column, n_columns = self._columns[group.start], group.stop - group.start
        values = column.values
        if n_columns > 1 and not is_device_array(values):
            strides = (values.strides[0], values.itemsize)
            values = as_strided(values, (len(values), n_columns), strides, writeable=False)
        missing = self._to_device(column.missing)
        for first_row, chunk in iter_device_chunks(self._xp, values):
            self._module.launch(
                "write_keys",
                (len(chunk), ceil_div(n_columns, _COLUMNS_PER_THREAD)),
                to_matrix_struct(chunk, n_columns),
                _to_format_struct(values.dtype),
                _COLUMNS_PER_THREAD,
                first_row,
                missing,
                self._class_bits,
                is_wide,
                self._n_rows,
                self.entries[group],
                self.has_collision[group],
            )

    def sort_by_rank(self, index: int) -> None:
        """Replace the 64-bit keys of column `index` with sorted entries whose keys are ranks."""
        xp, n_rows = self._xp, self._n_rows
        column, entries = self._columns[index], self.entries[index]
        rows = xp.argsort(entries)
        keys = entries[rows]
        flags = xp.empty(n_rows, np.uint32)
        self._module.launch("flag_discontinuities", n_rows, keys, n_rows, flags)
        self._module.launch(
            "write_ranks",
            n_rows,
            keys,
            rows,
            xp.cumsum(flags, dtype=np.uint32),
            _to_format_struct(column.values.dtype),
            self._to_device(column.missing),
            self._class_bits,
            n_rows,
            entries,
        )
        if column.missing is not None and column.values.dtype.kind != "f":
            entries.sort()  # the maximum integer has the same 64-bit key as a missing value

    def _to_device(self, array: Array | None) -> Array | None:
        return None if array is None else to_device(self._xp, array)


def _has_wide_keys(column: Column) -> bool:
    return bool(column.values.itemsize > 4)


def _to_format_struct(dtype: np.dtype) -> Struct:
    infinity_bits = np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if dtype.kind == "f" else 0
    sign_bit = 1 << (8 * dtype.itemsize - 1) if dtype.kind in "if" else 0
    return Struct(sign_bit=sign_bit, infinity_bits=int(infinity_bits))


def _group_adjacent_columns(columns: Sequence[Column]) -> Iterator[slice]:
    """Yield slices of the columns that are adjacent in a row-major matrix, to read in one pass."""
    start = 0
    for index in range(1, len(columns)):
        is_full = index - start == MAX_GRID_DIM_Y * _COLUMNS_PER_THREAD
        if is_full or not _is_adjacent(columns[index - 1], columns[index]):
            yield slice(start, index)
            start = index
    yield slice(start, len(columns))


def _is_adjacent(left: Column, right: Column) -> bool:
    a, b = left.values, right.values
    return (
        left.missing is None
        and right.missing is None
        and (is_device_array(a), a.dtype, a.strides) == (is_device_array(b), b.dtype, b.strides)
        and _get_address(b) - _get_address(a) == a.itemsize
    )


def _get_address(array: Array) -> int:
    if is_device_array(array):
        return array.data.ptr  # type: ignore[attr-defined]
    return array.ctypes.data
