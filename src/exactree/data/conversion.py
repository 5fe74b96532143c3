"""Converts a column between Python, NumPy and Arrow without rounding, and zero-copy if possible."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import (
    INTEGER_AND_FLOAT_TYPES,
    MAX_DECIMAL_DIGITS,
    get_storage_type,
    is_integer_or_float,
)
from exactree.data.columns import Column
from exactree.data.device import DeviceValues, import_cudf_series, import_device_array
from exactree.data.validation import DataTypeError, format_repr
from exactree.errors import DataError
from exactree.utils.arrays import (
    Array,
    compute_offsets,
    get_namespace,
    is_device_array,
    is_instance,
    move_like,
    to_host,
)

type ColumnValues = pa.ChunkedArray | DeviceValues | Array
"""One column. An `Array` is 1-D, and its dtype is a key of `ARROW_TYPE_BY_DTYPE`."""

type StorageValue = str | bool | int | float
"""One value as it is stored. Decimals and temporal values are integer ticks."""


def to_numpy_dtype(arrow_type: pa.DataType) -> np.dtype:
    if pa.types.is_floating(arrow_type):
        kind = "f"
    else:
        kind = "u" if pa.types.is_unsigned_integer(arrow_type) else "i"
    return np.dtype(f"{kind}{arrow_type.byte_width}")


ARROW_TYPE_BY_DTYPE = {
    np.dtype(bool): pa.bool_(),
    **{to_numpy_dtype(arrow_type): arrow_type for arrow_type in INTEGER_AND_FLOAT_TYPES},
}
"""The dtypes of the arrays that are valid `ColumnValues` without conversion."""


def is_arrow(values: ColumnValues) -> TypeGuard[pa.ChunkedArray]:
    return isinstance(values, pa.ChunkedArray)


def is_device_column(values: ColumnValues) -> bool:
    return is_device_array(values) or isinstance(values, DeviceValues)


def get_arrow_type(values: ColumnValues) -> pa.DataType:
    if isinstance(values, DeviceValues) or is_arrow(values):
        return values.type
    return ARROW_TYPE_BY_DTYPE[values.dtype]


def to_column_values(column: Any, name: str) -> ColumnValues:
    """Convert a 1-D array or series of any supported library. `name` is for error messages."""
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype in ARROW_TYPE_BY_DTYPE:
        return column
    if isinstance(column, pa.Array | pa.ChunkedArray | DeviceValues):
        return pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if is_instance(column, "cudf", "Series"):
        return import_cudf_series(column)
    if hasattr(column, "iloc"):
        return _convert_pandas_series(column, name)
    if hasattr(column, "__arrow_c_stream__"):
        return pa.chunked_array(column)
    array = to_native_array(column)
    if array.ndim != 1:
        raise DataError(
            f"{format_repr(name)} should be a 1d array, but its shape is {array.shape}."
        )
    if array.dtype in ARROW_TYPE_BY_DTYPE and not isinstance(array, np.ma.MaskedArray):
        return array
    return _convert_objects(array, name)


def to_native_array(data: Any) -> Array:
    """Return a NumPy or CuPy array in native byte order, without coercing Python values."""
    data = import_device_array(data)
    if is_device_array(data) and data.dtype not in ARROW_TYPE_BY_DTYPE:
        raise DataTypeError(f"Cannot read {data.dtype} values on the GPU. Convert them to float32.")
    array = (
        data if is_device_array(data) or isinstance(data, np.ma.MaskedArray) else _to_numpy(data)
    )
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported. Pass the real and imaginary parts as columns.")
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        raise DataError("Floats wider than 64 bits would be rounded. Convert them to float64.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _to_numpy(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError(
            "The rows differ in length. Each row must have one value per column."
        ) from error
    if isinstance(data, list | tuple):
        # NumPy coerces numbers to strings if any item is a string, and large integers to floats.
        kind = array.dtype.kind
        if kind == "U" or (kind == "f" and (np.abs(array) >= np.float64(2**53)).any()):
            return np.array(data, dtype=object)
    return array


def _convert_pandas_series(series: Any, name: str) -> ColumnValues:
    if isinstance(series.dtype, np.dtype) or hasattr(series, "sparse"):
        return to_column_values(series.to_numpy(), name)
    if hasattr(series, "cat") and hasattr(series.cat.categories, "closed"):
        series = series.cat.rename_categories(str)  # the intervals that pandas.cut returns
    return _convert_objects(series, name)


def _convert_objects(objects: Any, name: str) -> pa.ChunkedArray:
    if objects.dtype.kind == "T":
        objects = objects.astype(object)
    try:
        return to_column_values(pa.array(objects, from_pandas=True), name)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        present = [item for item in objects if item is not None]
        if all(type(item) is int and abs(item) < 10**MAX_DECIMAL_DIGITS for item in present):
            return pa.chunked_array([pa.array(objects, pa.decimal256(MAX_DECIMAL_DIGITS, 0))])
        type_names = " and ".join(sorted({type(item).__name__ for item in present}))
        raise DataTypeError(
            f"Column {format_repr(name)} contains {type_names} values, which no single type can "
            "store. In every row of a column, the argument must be a string, or a number, or a "
            "date. Convert the column to one type."
        ) from error


def to_arrow(values: ColumnValues) -> pa.ChunkedArray:
    if is_arrow(values):
        return values
    if isinstance(values, DeviceValues):
        return pa.chunked_array([_copy_to_arrow(values)])
    array = np.ascontiguousarray(to_host(values))
    data = np.packbits(array, bitorder="little") if array.dtype == bool else array
    return pa.chunked_array([_build_array_from_buffers(get_arrow_type(array), len(array), data)])


def to_nullable_arrow(numbers: np.ndarray) -> pa.ChunkedArray:
    """Convert float64 `numbers`, with null in place of NaN."""
    validity = pa.py_buffer(np.packbits(~np.isnan(numbers), bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.chunked_array([pa.Array.from_buffers(pa.float64(), len(numbers), buffers)])


def _copy_to_arrow(values: DeviceValues) -> pa.Array:
    stored = to_host(values.array)
    if values.dictionary is None:
        missing = None if values.missing is None else to_host(values.missing)
        return pa.array(stored, mask=missing).view(values.type)
    indices = pa.array(stored, mask=stored < 0)
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(
            indices, values.dictionary, ordered=values.type.ordered
        )
    return values.dictionary.take(indices).cast(values.type)


def build_arrow_table(columns: Mapping[str, ColumnValues]) -> pa.Table:
    return pa.Table.from_arrays([*map(to_arrow, columns.values())], [*columns])


def _build_array_from_buffers(arrow_type: pa.DataType, length: int, *buffers: Any) -> pa.Array:
    """Build an array without nulls. `pa.array` imports pandas, which is slower than most reads."""
    return pa.Array.from_buffers(arrow_type, length, [None, *map(pa.py_buffer, buffers)])


def filter_rows(values: ColumnValues, mask: Array) -> ColumnValues:
    if is_arrow(values):
        return _normalize_layout(values).filter(to_arrow(mask))
    return values[move_like(mask, values.array if isinstance(values, DeviceValues) else values)]


def _normalize_layout(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert layouts that Arrow's compute functions do not support to ones that they do."""
    arrow_type = values.type
    if pa.types.is_run_end_encoded(arrow_type):
        return _normalize_layout(pc.run_end_decode(values))
    if pa.types.is_string_view(arrow_type):
        return values.cast(pa.large_string())
    if pa.types.is_decimal(arrow_type):
        return values.cast(get_storage_type(arrow_type))
    return values


def decode_dictionary(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `values` without dictionary or run-end encoding."""
    if not pa.types.is_dictionary(values.type):
        return _normalize_layout(values)
    chunks = [
        decode_dictionary(pa.chunked_array([chunk.dictionary])).take(chunk.indices)
        for chunk in values.chunks
    ]
    arrow_type = chunks[0].type if chunks else get_storage_type(values.type)
    return pa.chunked_array(
        [decoded_chunk for chunk in chunks for decoded_chunk in chunk.chunks], arrow_type
    )


def to_numeric_column(values: ColumnValues) -> Column:
    """Return a column's numbers or ticks. Ticks that overflow int64 are Python integers."""
    if isinstance(values, DeviceValues):
        return _decode_on_device(values)
    if not is_arrow(values):
        return Column(values=values.view(np.uint8) if values.dtype.kind == "b" else values)
    values = decode_dictionary(values)
    if pa.types.is_null(values.type):
        return Column(values=np.full(len(values), np.nan, np.float32))
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    missing = _unpack_bitmap(array, 0) == 0 if array.null_count else None
    if pa.types.is_decimal(array.type):
        return Column(values=_read_unscaled_integers(array, missing), missing=missing)
    stored = (
        _unpack_bitmap(array, 1)
        if pa.types.is_boolean(array.type)
        else _view_data_buffer(array, to_numpy_dtype(array.type))
    )
    if missing is not None and stored.dtype.kind == "f":
        return Column(values=np.where(missing, np.nan, stored))
    return Column(values=stored, missing=missing)


def _decode_on_device(values: DeviceValues) -> Column:
    if values.dictionary is None:
        return Column(values=to_numeric_column(values.array).values, missing=values.missing)
    null = pa.nulls(1, values.dictionary.type)  # selected by index -1
    entries = to_numeric_column(pa.chunked_array([values.dictionary, null]))
    if entries.values.dtype == object:  # decimals wider than any device integer
        return to_numeric_column(to_arrow(values))
    missing = None if entries.missing is None else values.array < 0
    return Column(values=move_like(entries.values, values.array)[values.array], missing=missing)


def compute_missing_mask(values: ColumnValues) -> Array:
    """Return a mask of the null and NaN values, on the device if `values` is there."""
    if isinstance(values, DeviceValues):
        if values.dictionary is not None:
            return values.array < 0
        return compute_missing_mask(values.array) if values.missing is None else values.missing
    arrow_type = get_arrow_type(values)
    has_no_nulls = not is_arrow(values) or not values.null_count
    if has_no_nulls and (pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)):
        return get_namespace(values).zeros(len(values), bool)
    if not is_arrow(values) or pa.types.is_floating(get_storage_type(arrow_type)):
        return np.isnan(to_numeric_column(values).values)
    return to_numeric_column(pc.is_null(decode_dictionary(values))).values.view(bool)


def _view_data_buffer(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    if len(array) == 0:
        return np.empty(0, dtype)
    itemsize = array.type.byte_width
    n_words = len(array) * itemsize // dtype.itemsize
    words = np.frombuffer(array.buffers()[1], dtype, n_words, array.offset * itemsize)
    words.flags.writeable = False
    return words


def _unpack_bitmap(array: pa.Array, buffer_index: int) -> np.ndarray:
    if len(array) == 0:
        return np.empty(0, np.uint8)
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer_index], np.uint8, offset=first_byte)
    return np.unpackbits(packed, count=first_bit + len(array), bitorder="little")[first_bit:]


def _read_unscaled_integers(array: pa.Array, missing: np.ndarray | None) -> np.ndarray:
    limbs = _view_data_buffer(array, np.dtype(np.int64)).reshape(-1, array.type.byte_width // 8)
    if missing is not None:
        limbs = np.where(missing[:, None], 0, limbs)
    if (limbs[:, 1:] == limbs[:, :1] >> 63).all():  # the upper limbs are sign extension
        return limbs[:, 0]
    integers = limbs[:, -1].astype(object)
    for limb in limbs.view(np.uint64).T[-2::-1]:
        integers = (integers << 64) + limb.astype(object)
    return integers


def to_storage_values(array: pa.Array) -> list[Any]:
    """Return storage values, with None for null. Unlike `datetime`, ticks fit any unit or year."""
    arrow_type = get_storage_type(array.type)
    if not (
        pa.types.is_temporal(arrow_type)
        or pa.types.is_decimal(arrow_type)
        or pa.types.is_floating(arrow_type)
    ):
        return array.to_pylist()
    values = pa.chunked_array([array])
    stored = to_numeric_column(values).values.tolist()
    missing = compute_missing_mask(values).tolist()
    return [
        None if is_missing else value for value, is_missing in zip(stored, missing, strict=True)
    ]


def from_storage_values(values: Sequence[StorageValue], arrow_type: pa.DataType) -> pa.Array:
    """Build an array of `arrow_type` from storage values. The inverse of `to_storage_values`."""
    if pa.types.is_decimal(arrow_type):
        return pa.array([Decimal(f"{ticks}E{-arrow_type.scale}") for ticks in values], arrow_type)
    if pa.types.is_temporal(arrow_type) or is_integer_or_float(arrow_type):
        return _build_array_from_buffers(
            arrow_type, len(values), np.array(values, to_numpy_dtype(arrow_type))
        )
    if pa.types.is_boolean(arrow_type):
        return to_arrow(np.array(values, bool)).chunk(0)
    if pa.types.is_string(arrow_type):
        texts = [str(value).encode() for value in values]
        offsets = compute_offsets(np.array([len(text) for text in texts], np.int64))
        array = _build_array_from_buffers(pa.large_string(), len(texts), offsets, b"".join(texts))
        return array.cast(arrow_type)
    return pa.array(values, arrow_type)
