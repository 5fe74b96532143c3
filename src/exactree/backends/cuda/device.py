"""Finds a usable GPU, or raises an error that gives the cause."""

import importlib
import os
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from exactree.errors import BackendError, format_install_hint

_INSTALL_HINT = f"{format_install_hint('cuda13')} ('.[cuda12]' for a CUDA 12 driver)"
_CPU_HINT = "or use backend='numba'."
_FORK_MESSAGE = (
    "CUDA cannot be used in a process that was forked after its parent used it. Start workers "
    f"with multiprocessing.get_context('spawn'), {_CPU_HINT}"
)
_NO_DEVICE_MESSAGE = (
    f"No NVIDIA GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, {_CPU_HINT}"
)
_MESSAGES_BY_STATUS = {  # keyed by cudaError_t
    3: f"CUDA initialization failed, most often because of a fork. {_FORK_MESSAGE}",
    35: f"The NVIDIA driver is missing, or too old for this CuPy. Install a newer one, {_CPU_HINT}",
    100: _NO_DEVICE_MESSAGE,
}

# The ID of the process in which each CuPy module initialized CUDA. A forked child inherits it.
_initializing_pids: dict[ModuleType, int] = {}


def load_cupy() -> ModuleType:
    """Return CuPy if it can compile and run kernels here, and otherwise raise `BackendError`."""
    try:
        cupy: Any = importlib.import_module("cupy")
    except (ImportError, OSError) as error:  # the import also creates a cache directory
        raise BackendError(
            f"CuPy cannot be imported ({_summarize_error(error)}). {_INSTALL_HINT}, {_CPU_HINT}"
        ) from error
    if _initializing_pids.get(cupy, os.getpid()) != os.getpid():
        raise BackendError(_FORK_MESSAGE)
    _check_device_available(cupy)
    _initializing_pids[cupy] = os.getpid()
    try:
        cupy.cuda.nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise make_compiler_error(error) from error
    return cupy


def describe_device() -> str:
    """Return the name and memory size of the current GPU."""
    runtime = load_cupy().cuda.runtime
    properties = runtime.getDeviceProperties(runtime.getDevice())
    return f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.1f} GiB"


class DeviceLimits(NamedTuple):
    n_multiprocessors: int
    shared_bytes_per_block: int


def get_device_limits(xp: ModuleType) -> DeviceLimits:
    return _query_device_limits(xp, xp.cuda.runtime.getDevice())


@cache
def _query_device_limits(xp: ModuleType, device: int) -> DeviceLimits:
    properties = xp.cuda.runtime.getDeviceProperties(device)
    return DeviceLimits(
        n_multiprocessors=properties["multiProcessorCount"],
        shared_bytes_per_block=properties["sharedMemPerBlockOptin"],
    )


def get_free_device_memory(xp: ModuleType) -> int:
    """Return the bytes that CuPy can allocate.

    The driver's figure excludes the memory pool's free blocks, and ignores the pool's limit.
    """
    pool = xp.get_default_memory_pool()
    free_bytes = xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    limit = pool.get_limit()
    return min(free_bytes, limit - pool.used_bytes()) if limit else free_bytes


def make_compiler_error(error: Exception) -> BackendError:
    return BackendError(
        f"NVRTC cannot build the CUDA kernels ({_summarize_error(error)}). "
        f"{_INSTALL_HINT}, {_CPU_HINT}"
    )


def _check_device_available(cupy: ModuleType) -> None:
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        default_message = (
            f"CUDA initialization failed ({_summarize_error(error)}). Check nvidia-smi, {_CPU_HINT}"
        )
        status = getattr(error, "status", 0)
        raise BackendError(_MESSAGES_BY_STATUS.get(status, default_message)) from error
    if n_devices == 0:
        raise BackendError(_NO_DEVICE_MESSAGE)


def _summarize_error(error: Exception) -> str:
    """Return the first line of the message that is not blank or a separator."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
    return lines[0] if lines else type(error).__name__
