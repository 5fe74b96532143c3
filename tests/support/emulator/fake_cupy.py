"""A fake CuPy module. It defines only names that CuPy has, which a test checks."""

import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from emulator.array import DISPATCH_TABLE, ndarray, unwrap_operand, wrap_function
from emulator.build import CompileException
from emulator.raw import MAX_SHARED_BYTES, RawModule
from emulator.state import DEVICE_STATE
from emulator.streams import PinnedMemoryPool, Stream

SHARED_WITH_NUMPY = """bool_ dtype finfo float16 float32 float64 floating iinfo inf int8 int16
    int32 int64 integer intp issubdtype nan newaxis pi uint8 uint16 uint32 uint64"""
CREATION_FUNCTIONS = "arange eye full linspace ones zeros"
FUNCTIONS = """all amax amin any append argmax argmin argpartition argsort around array_equal
    ascontiguousarray asfortranarray atleast_1d atleast_2d broadcast_to clip column_stack
    concatenate copy copyto count_nonzero cumprod cumsum diff dot expand_dims flip full_like hstack
    isin lexsort max mean min moveaxis nan_to_num nanmax nanmin nansum ones_like outer partition
    prod ravel reshape roll round searchsorted sort squeeze stack std sum swapaxes take
    take_along_axis tile transpose var vstack where zeros_like packbits unpackbits"""
SYNCHRONIZING_FUNCTIONS = "argwhere bincount compress flatnonzero nonzero repeat unique"
UFUNCS = """abs absolute add bitwise_and bitwise_or bitwise_xor ceil copysign divide divmod equal
    exp expm1 fabs floor floor_divide fmax fmin frexp greater greater_equal invert isfinite isinf
    isnan ldexp left_shift less less_equal log log1p log2 logical_and logical_not logical_or
    logical_xor maximum minimum mod multiply negative nextafter not_equal power reciprocal
    remainder right_shift rint sign signbit sqrt square subtract true_divide trunc"""
UFUNC_METHODS = {
    "add": ("accumulate", "at", "reduce", "reduceat"),
    "multiply": ("accumulate", "reduce"),
    "maximum": ("at",),
    "minimum": ("at",),
}
_MAX_SHARED_BINS = 256  # the largest histogram that CuPy builds in shared memory


class _Ufunc:
    def __init__(self, name: str) -> None:
        self._call = wrap_function(getattr(np, name))
        for method in UFUNC_METHODS.get(name, ()):
            setattr(self, method, wrap_function(getattr(getattr(np, name), method)))

    def __call__(self, *operands: Any, **options: Any) -> Any:
        if "where" in options:
            raise TypeError("Wrong arguments {'where'}")
        for value in operands:
            unwrap_operand(value)
        return self._call(*operands, **options)


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    """Fill with large integers, so that an uninitialized index is far out of bounds."""
    host = np.empty(shape, dtype, order)
    host.reshape(-1, order="A").view(np.uint8).fill(1 if host.dtype == bool else 0x7B)
    return ndarray(host)


def empty_like(prototype: ndarray, dtype: Any = None) -> ndarray:
    return empty(unwrap_operand(prototype).shape, dtype or prototype.dtype)


def array(source: Any, dtype: Any = None, copy: bool | None = True, order: Any = "K") -> ndarray:
    if not isinstance(source, ndarray) and hasattr(source, "__cuda_array_interface__"):
        view = SimpleNamespace(__array_interface__=source.__cuda_array_interface__, owner=source)
        source = ndarray(np.asarray(view))
    if not isinstance(source, ndarray):
        uploaded = ndarray(np.array(source, dtype, order=order))
        DEVICE_STATE.record_upload(uploaded.nbytes)
        return uploaded
    return wrap_function(np.array)(source, dtype, copy=copy, order=order)


def asarray(source: Any, dtype: Any = None, order: Any = None) -> ndarray:
    return array(source, dtype, None, order or "K")


def from_dlpack(source: Any) -> ndarray:
    return ndarray(source.__dlpack__(stream=1))


def asnumpy(source: Any) -> np.ndarray:
    return source.get() if isinstance(source, ndarray) else np.asarray(source)


def _create_checked_function(name: str, n_synchronizations: int = 0) -> Callable[..., Any]:
    call = wrap_function(getattr(np, name), n_synchronizations)

    def check_and_call(*args: Any, **options: Any) -> Any:
        first = args[0][0] if isinstance(args[0], tuple | list) else args[0]
        if not isinstance(first, ndarray):
            raise TypeError(f"{name} needs a device array, not a {type(first).__name__}")
        if "mode" in options or "stable" in options or options.get("kind") not in (None, "stable"):
            raise TypeError(f"CuPy's {name} does not take {options}")
        if name == "bincount" and len(args) == 1 and options.get("minlength", 0) > _MAX_SHARED_BINS:
            raise MemoryError("CuPy's bincount gives each block its own copy of all the bins")
        if name == "argsort":
            options["kind"] = "stable"
        return call(*args, **options)

    return check_and_call


class Event:
    def record(self) -> None:
        self._seconds = time.perf_counter()


def get_default_memory_pool() -> SimpleNamespace:
    """Return a pool that is always empty, because the emulator does not pool memory."""
    sizes = dict.fromkeys(("free_bytes", "get_limit", "total_bytes", "used_bytes"), lambda: 0)
    return SimpleNamespace(free_all_blocks=lambda: None, **sizes)


def _create_cuda_namespace() -> SimpleNamespace:
    properties = {
        "name": b"Emulated GPU",
        "totalGlobalMem": 1 << 30,
        "multiProcessorCount": 1,
        "sharedMemPerBlockOptin": MAX_SHARED_BYTES,
    }
    return SimpleNamespace(
        Event=Event,
        PinnedMemoryPool=PinnedMemoryPool,
        Stream=Stream,
        get_current_stream=Stream,
        get_elapsed_time=lambda start, end: 1e3 * (end._seconds - start._seconds),
        set_allocator=lambda allocator: None,
        compiler=SimpleNamespace(CompileException=CompileException),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=SimpleNamespace(
            deviceSynchronize=lambda: None,
            driverGetVersion=lambda: 0,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: properties,
            memGetInfo=lambda: (properties["totalGlobalMem"],) * 2,
        ),
    )


DISPATCH_TABLE.update({name: _create_checked_function(name) for name in FUNCTIONS.split()})
DISPATCH_TABLE.update(
    {
        name: _create_checked_function(name, n_synchronizations=1)
        for name in SYNCHRONIZING_FUNCTIONS.split()
    }
)
DISPATCH_TABLE.update({name: _Ufunc(name) for name in UFUNCS.split()}, empty_like=empty_like)

cupy = ModuleType("cupy", __doc__)
cupy.__spec__ = ModuleSpec("cupy", None)
vars(cupy).update(
    DISPATCH_TABLE,
    **{name: getattr(np, name) for name in SHARED_WITH_NUMPY.split()},
    **{name: wrap_function(getattr(np, name)) for name in CREATION_FUNCTIONS.split()},
    **{item.__name__: item for item in (RawModule, array, asarray, asnumpy, empty, ndarray)},
    cuda=_create_cuda_namespace(),
    from_dlpack=from_dlpack,
    get_default_memory_pool=get_default_memory_pool,
    __version__="emulated",
)
