"""The fake device array. It stores a NumPy array, but rejects NumPy operands as CuPy does."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from emulator.state import DEVICE_STATE

# The functions that `np.name(device_array)` dispatches to, by name. `fake_cupy` fills it.
DISPATCH_TABLE: dict[str, Any] = {}


class ndarray:
    __slots__ = ("__weakref__", "_host")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host: np.ndarray) -> None:
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self._host = host

    @property
    def data(self) -> SimpleNamespace:
        return SimpleNamespace(ptr=self._host.ctypes.data, device_id=0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._host.__array_interface__, "stream": None}

    def __dlpack__(self, **options: Any) -> np.ndarray:
        return self._host

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def set(self, arr: np.ndarray, stream: Any) -> None:
        stream.enqueue(lambda: np.copyto(self._host, arr, "no"))

    def get(
        self, stream: Any = None, order: str = "C", out: Any = None, blocking: bool = True
    ) -> np.ndarray:
        if not blocking:
            stream.enqueue(lambda: np.copyto(out, self._host, "no"))
            return out
        DEVICE_STATE.n_synchronizations += 1
        DEVICE_STATE.downloaded_bytes += self._host.nbytes
        return self._host.copy(order)

    def sort(self, axis: int = -1) -> None:
        if not self._host.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        self._host.sort(axis)

    def __len__(self) -> int:
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"emulated {self._host!r}"

    def __getitem__(self, index: Any) -> "ndarray":
        return wrap_result(self._host[_to_host_index(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._host[_to_host_index(index)] = _flush_if_widened(unwrap_operand(value), self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "ndarray":
        with np.errstate(all="ignore"):
            return ndarray(_flush_if_widened(self._host, dtype).astype(dtype, copy=copy))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ not in DISPATCH_TABLE:
            return NotImplemented
        return getattr(DISPATCH_TABLE[ufunc.__name__], method)(*inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in DISPATCH_TABLE:
            return NotImplemented
        return DISPATCH_TABLE[function.__name__](*args, **options)


def wrap_result(result: Any) -> Any:
    """Convert a NumPy result to device arrays. As in CuPy, a scalar becomes a 0-d array."""
    if isinstance(result, np.ndarray | np.generic):
        return ndarray(np.asarray(result))
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(wrap_result, result))
    return result


def unwrap_argument(value: Any) -> Any:
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}: the array is not on the device")
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(unwrap_argument, value))
    return value


def unwrap_operand(value: Any) -> Any:
    if isinstance(value, tuple | list):
        raise TypeError(f"Unsupported type {type(value)}")
    return unwrap_argument(value)


def wrap_function(function: Callable[..., Any], n_synchronizations: int = 0) -> Callable[..., Any]:
    """Adapt a NumPy function to device arrays. As on a GPU, it raises no floating-point warning."""

    def call(*args: Any, **options: Any) -> Any:
        DEVICE_STATE.n_synchronizations += n_synchronizations
        with np.errstate(all="ignore"):
            result = function(
                *unwrap_argument(args), **{k: unwrap_argument(v) for k, v in options.items()}
            )
        unchanged = [a for a in args if isinstance(a, ndarray) and a._host is result]
        return unchanged[0] if unchanged else wrap_result(result)

    return call


def _flush_if_widened(value: Any, dtype: Any) -> Any:
    """CuPy compiles with flush-to-zero, which applies to conversions from float32."""
    if getattr(value, "dtype", None) != np.float32 or np.dtype(dtype) != np.float64:
        return value
    return np.where(abs(value) < np.finfo(np.float32).tiny, np.copysign(0, value), value)


def _to_host_index(index: Any) -> Any:
    """CuPy uploads a NumPy array that is an index, and synchronizes to count a mask's values."""
    if isinstance(index, tuple):
        return tuple(map(_to_host_index, index))
    if isinstance(index, np.ndarray):
        DEVICE_STATE.record_upload(index.nbytes)
    index = index._host if isinstance(index, ndarray) else index
    DEVICE_STATE.n_synchronizations += isinstance(index, np.ndarray) and index.dtype == bool
    return index


def _wrap_operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    call = wrap_function(function)

    def apply(*operands: Any) -> Any:
        for value in operands:
            unwrap_operand(value)
        return call(*(operands[::-1] if is_reflected else operands))

    return apply


def _wrap_conversion(convert: Callable[[np.ndarray], Any]) -> Callable[[ndarray], Any]:
    return lambda self: convert(self.get())


ATTRIBUTES = "dtype flags itemsize nbytes ndim shape size strides T"
METHODS = """all any argmax argmin argsort clip copy cumsum fill flatten max mean min prod
    ravel reshape round searchsorted squeeze std sum swapaxes take transpose var view"""
SYNCHRONIZING_METHODS = "nonzero repeat"

for _name in ATTRIBUTES.split():
    setattr(
        ndarray, _name, property(lambda self, name=_name: wrap_result(getattr(self._host, name)))
    )
for _name in (METHODS + " " + SYNCHRONIZING_METHODS).split():
    setattr(
        ndarray,
        _name,
        wrap_function(getattr(np.ndarray, _name), _name in SYNCHRONIZING_METHODS.split()),
    )
for _name in ["item", "tolist", "tobytes", "__bool__", "__int__", "__float__"]:
    setattr(ndarray, _name, _wrap_conversion(getattr(np.ndarray, _name)))
for _name in ["lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", _wrap_operator(getattr(operator, _name)))
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul"
for _name in _ARITHMETIC.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _wrap_operator(_function))
    setattr(ndarray, f"__r{_name}__", _wrap_operator(_function, is_reflected=True))
    if _name != "matmul":
        setattr(ndarray, f"__i{_name}__", _wrap_operator(getattr(operator, f"__i{_name}__")))
