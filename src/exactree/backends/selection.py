"""Selects and opens a backend."""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

from exactree.backends.base import Backend
from exactree.errors import BackendError

BACKEND_NAMES = ("cuda", "numba", "numpy")  # fastest first

_NUMPY_SECONDS_PER_CELL = 1e-6
_NUMBA_LOAD_SECONDS = 0.5  # to import Numba and load kernels from its cache
_NUMBA_COMPILE_SECONDS = 8.0  # below the real time, because later processes benefit too
_MIN_CELLS_FOR_GPU = 1_000_000  # where an H200 overtakes Numba on 16 cores

_seconds_in_numpy = 0.0  # the time this process has spent in an automatically selected NumPy


@contextmanager
def open_backend(name: str, n_threads: int, n_cells: int | None = None) -> Iterator[Backend]:
    """Open the backend `name`. "auto" is the fastest available, and "cpu" the fastest on the CPU.

    Given `n_cells`, the amount of work, those two select NumPy until its cumulative cost in this
    process would exceed the startup cost of a faster backend.
    """
    global _seconds_in_numpy
    is_explicit = name in BACKEND_NAMES
    if is_explicit:
        backend = create_backend(name, n_threads)
    else:
        backend = _create_fastest_backend(name, n_threads, n_cells)
    start_time = time.perf_counter()
    with closing(backend):
        yield backend
    if not is_explicit and backend.name == "numpy":
        _seconds_in_numpy += time.perf_counter() - start_time


def create_backend(name: str, n_threads: int) -> Backend:
    """Return the backend `name`, or raise a `BackendError` that says why it cannot run."""
    if name == "cuda":
        from exactree.backends.cuda import CudaBackend

        return CudaBackend()
    if name == "numba":
        try:
            from exactree.backends.numba import NumbaBackend
        except ImportError as error:
            raise BackendError(
                f"Numba cannot be imported ({error}). Reinstall it, or use backend='numpy'."
            ) from error
        return NumbaBackend(n_threads)
    from exactree.backends.numpy import NumpyBackend

    return NumpyBackend(n_threads)


def prefers_gpu(name: str, n_cells: int) -> bool:
    """Return whether a fit of `n_cells` on the backend `name` would try the GPU."""
    return name == "cuda" or (name == "auto" and _is_gpu_worthwhile(n_cells))


def may_have_gpu() -> bool:
    return "cupy" in sys.modules or _has_nvidia_driver()


def _create_fastest_backend(name: str, n_threads: int, n_cells: int | None) -> Backend:
    gpu_candidates = [("cuda", _is_gpu_worthwhile)] if name == "auto" else []
    for candidate, is_worthwhile in [*gpu_candidates, ("numba", _is_numba_worthwhile)]:
        if n_cells is None or is_worthwhile(n_cells):
            with suppress(BackendError):
                return create_backend(candidate, n_threads)
    return create_backend("numpy", n_threads)


def _is_gpu_worthwhile(n_cells: int) -> bool:
    return n_cells >= _MIN_CELLS_FOR_GPU and may_have_gpu()


def _is_numba_worthwhile(n_cells: int) -> bool:
    if "exactree.backends.numba" in sys.modules:
        return True
    numpy_seconds = _seconds_in_numpy + n_cells * _NUMPY_SECONDS_PER_CELL
    if numpy_seconds >= _NUMBA_COMPILE_SECONDS:
        return True
    return numpy_seconds >= _NUMBA_LOAD_SECONDS and _has_numba_cache()


@cache
def _has_nvidia_driver() -> bool:
    """Load the driver library directly, because importing CuPy takes half a second."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def _has_numba_cache() -> bool:
    try:
        from exactree.backends.numba_cache import has_cached_kernels
    except ImportError:
        return False
    return has_cached_kernels()
