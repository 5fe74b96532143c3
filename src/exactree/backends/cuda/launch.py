"""Launches kernels. CuPy validates no argument, so each is checked against the kernel's source.

| Parameter type | Argument |
|---|---|
| a scalar | a number |
| a struct | a `Struct` with all of its fields |
| a pointer to scalars | a C-contiguous device array of that dtype, or None |
| a pointer to structs | the same as uint8, with a struct per row; see `KernelModule.allocate` |
| `void*` | any device array, whose strides are passed separately |
"""

import math
import operator
from types import ModuleType
from typing import Any

import numpy as np

from exactree.backends.cuda.compiler import (
    BLOCK_THREADS,
    CompilationUnit,
    compile_unit,
    load_kernel,
)
from exactree.backends.cuda.declarations import (
    SCALAR_DTYPES,
    Declaration,
    get_dtype,
    parse_kernel_parameters,
    parse_struct_fields,
)
from exactree.backends.cuda.device import get_device_limits
from exactree.errors import BackendError
from exactree.utils.arrays import Array, to_host

MAX_GRID_DIM_Y = 65535

type LaunchSize = int | tuple[int, int]
"""The minimum number of threads in x, or a tuple of that and `gridDim.y`."""


class Struct(dict[str, Any]):
    """A struct's fields. Do not modify them: the first launch caches their packed form."""

    packed: np.ndarray | None = None


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class KernelModule:
    """The kernels of one compilation unit, on the current device and stream."""

    def __init__(self, xp: ModuleType, unit_name: str, criterion: str | None = None) -> None:
        self.xp = xp
        self._unit_name = unit_name
        self._device = xp.cuda.runtime.getDevice()
        unit = CompilationUnit(name=unit_name, criterion=criterion)
        self._raw_module = compile_unit(xp, self._device, unit)

    def launch(
        self,
        kernel_name: str,
        size: LaunchSize,
        *arguments: Any,
        block_threads: int = BLOCK_THREADS,
        shared_bytes: int = 0,
    ) -> None:
        """Check `arguments` and launch the kernel, unless `size` is empty.

        `shared_bytes` is the size of the kernel's `extern __shared__` array.
        """
        n_threads, grid_dim_y = size if isinstance(size, tuple) else (size, 1)
        parameters = parse_kernel_parameters(self._unit_name, kernel_name)
        if len(arguments) != len(parameters):
            raise TypeError(
                f"{kernel_name} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        packed = tuple(map(self._pack_argument, parameters, arguments))
        if n_threads and grid_dim_y:
            shared_limit = shared_bytes and get_device_limits(self.xp).shared_bytes_per_block
            kernel = load_kernel(self._raw_module, kernel_name, shared_limit)
            grid = (ceil_div(int(n_threads), block_threads), int(grid_dim_y))
            kernel(grid, (block_threads,), packed, shared_mem=shared_bytes)

    def get_struct_size(self, struct_name: str) -> int:
        return get_dtype(self._unit_name, struct_name).itemsize

    def allocate(self, struct_name: str, *shape: int, zeroed: bool = False) -> Array:
        """Return a device array of structs."""
        byte_shape = (math.prod(shape), self.get_struct_size(struct_name))
        return (self.xp.zeros if zeroed else self.xp.empty)(byte_shape, np.uint8)

    def upload(self, struct_name: str, **field_arrays: np.ndarray) -> Array:
        """Return a device array of structs, given a host array for each field."""
        return self.xp.asarray(self.pack_structs(struct_name, **field_arrays))

    def pack_structs(self, struct_name: str, **field_arrays: np.ndarray) -> np.ndarray:
        """Return the bytes that `upload` copies."""
        dtype = get_dtype(self._unit_name, struct_name)
        fields = parse_struct_fields(self._unit_name, struct_name)
        records = np.empty(len(field_arrays[fields[0].name]), dtype)
        for field in fields:
            records[field.name] = field_arrays[field.name]
        return records.view(np.uint8).reshape(-1, dtype.itemsize)

    def download(self, struct_name: str, array: Array) -> np.ndarray:
        """Return a device array of structs as a structured host array."""
        return to_host(array).reshape(-1).view(get_dtype(self._unit_name, struct_name))

    def _pack_argument(self, parameter: Declaration, value: Any) -> Any:
        if parameter.is_pointer:
            return self._check_array(parameter, value)
        if parameter.type in SCALAR_DTYPES:
            return SCALAR_DTYPES[parameter.type].type(self._to_numbers(parameter, value))
        dtype = get_dtype(self._unit_name, parameter.type)
        if value.packed is None or value.packed.dtype.names != dtype.names:
            value.packed = np.array([self._to_numbers(parameter, value)], dtype)
        return value.packed  # CuPy passes a one-element NumPy array by value

    def _to_numbers(self, declaration: Declaration, value: Any) -> Any:
        """Convert a scalar or a pointer to a number, and a struct to nested tuples of numbers."""
        if declaration.is_pointer:
            return 0 if self._check_array(declaration, value) is None else value.data.ptr
        if declaration.type in SCALAR_DTYPES:
            # An out-of-range Python int raises OverflowError, whereas a NumPy int would wrap.
            is_integer = SCALAR_DTYPES[declaration.type].kind in "iu"
            return operator.index(value) if is_integer else value
        fields = parse_struct_fields(self._unit_name, declaration.type)
        if len(value) != len(fields):
            raise TypeError(f"{declaration.type} has {len(fields)} fields, not {len(value)}")
        return tuple(self._to_numbers(field, value[field.name]) for field in fields)

    def _check_array(self, pointer: Declaration, array: Array | None) -> Array | None:
        """Return `array` if it is a valid argument for `pointer`, and otherwise raise."""
        if array is None:
            return None
        name = pointer.name
        if not isinstance(array, self.xp.ndarray):
            raise TypeError(f"{name} must be on the device, but is a {type(array).__name__}")
        if array.size and array.data.device_id != self._device:
            raise BackendError(
                f"An array is on GPU {array.data.device_id}, but GPU {self._device} is current. "
                f"Run this inside `with cupy.cuda.Device({array.data.device_id}):`."
            )
        if pointer.type == "void":
            return array
        dtype = get_dtype(self._unit_name, pointer.type)
        if pointer.type in SCALAR_DTYPES:
            has_type = array.dtype == dtype
        else:
            has_type = array.dtype == np.uint8 and array.shape[1:] == (dtype.itemsize,)
        if not has_type:
            raise TypeError(f"{name} must contain {pointer.type}, not {array.dtype} {array.shape}")
        if not array.flags.c_contiguous:
            raise TypeError(f"{name} must be contiguous")
        return array
