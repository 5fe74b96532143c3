"""Inputs in GPU memory: arrays of any library, and cuDF series. Their rows stay on the device."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import get_storage_type, is_integer_or_float
from exactree.errors import BackendError, DataError
from exactree.utils.arrays import Array, is_device_array

_DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


@dataclass(frozen=True, eq=False)
class DeviceValues:
    """A device column whose Arrow type or nulls a plain array cannot represent."""

    type: pa.DataType
    array: Array  # storage values, or with a dictionary int32 indices that are -1 where missing
    missing: Array | None = None  # bool; unused with a dictionary
    dictionary: pa.Array | None = None  # on the host

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> Self:
        missing = None if self.missing is None else self.missing[rows]
        return replace(self, array=self.array[rows], missing=missing)


def import_device_array(data: Any) -> Any:
    """Return a CuPy view of another library's device array, or `data` itself if it is not one.

    DLPack is preferred because it makes the current stream wait for the producer's, and PyTorch's
    `__cuda_array_interface__` names no stream. CuPy synchronizes a stream that is named there.
    """
    if isinstance(data, np.ndarray | pa.Array) or is_device_array(data) or hasattr(data, "iloc"):
        return data
    has_dlpack = hasattr(data, "__dlpack_device__")
    if has_dlpack and data.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICE_TYPES:
        import_array = _import_cupy().from_dlpack
    elif not has_dlpack and hasattr(data, "__cuda_array_interface__"):
        import_array = _import_cupy().asarray
    else:
        return data
    try:
        # DLPack rejects a PyTorch tensor with `requires_grad`, and a fit needs no gradients.
        return import_array(data.detach() if getattr(data, "requires_grad", False) else data)
    except (BufferError, TypeError, ValueError) as error:
        raise DataError(f"Cannot read the {type(data).__name__} on the GPU: {error}") from error


def import_cudf_series(series: Any) -> Array | DeviceValues | pa.ChunkedArray:
    """Return a cuDF series as a device column. Only its distinct text or decimals are copied."""
    empty = series.head(0).to_arrow()
    arrow_type = empty.type
    if pa.types.is_dictionary(arrow_type):
        indices = series.cat.codes.astype("int32").fillna(-1).values
        arrow_type = pa.dictionary(pa.int32(), arrow_type.value_type, arrow_type.ordered)
        return DeviceValues(type=arrow_type, array=indices, dictionary=empty.dictionary)
    if get_storage_type(arrow_type) == pa.string() or pa.types.is_decimal(arrow_type):
        indices, distinct = series.factorize()
        return DeviceValues(
            type=arrow_type, array=indices.astype(np.int32), dictionary=distinct.to_arrow()
        )
    missing = series.isna().values if series.null_count else None
    if pa.types.is_floating(arrow_type) and missing is not None:
        values = series.fillna(0).values  # `values` rejects the nulls of an extension dtype
        values[missing] = np.nan
        return values
    if pa.types.is_timestamp(arrow_type) or pa.types.is_duration(arrow_type):
        return DeviceValues(
            type=arrow_type, array=series.astype("int64").fillna(0).values, missing=missing
        )
    if is_integer_or_float(arrow_type) or pa.types.is_boolean(arrow_type):
        if missing is None:
            return series.values
        fill_value = False if pa.types.is_boolean(arrow_type) else 0
        return DeviceValues(
            type=arrow_type, array=series.fillna(fill_value).values, missing=missing
        )
    return pa.chunked_array([series.to_arrow()])  # a nested type, which the reader rejects by name


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(
            "The input is on a GPU, and reading it needs CuPy. Run pip install '.[cuda13]' "
            "(or '.[cuda12]') in a clone of exactree, or copy the input to the host."
        ) from error
    return cupy
