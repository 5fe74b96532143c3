"""The decorators that compile the kernels, and their options."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.extending import register_jitable

from exactree.backends.numba.helper_compiler import HelperCompiler
from exactree.backends.numba_cache import SOURCE_HASH, KernelCache

# Kernels allocate nothing, so they need no reference counts, which are atomic and slow.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS: Any = {"pipeline_class": HelperCompiler, "no_cfunc_wrapper": True, **_OPTIONS}
INLINE_OPTIONS: Any = {"forceinline": True, **_HELPER_OPTIONS}


def jit_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and cache the machine code on disk if possible."""
    function.__qualname__ += f"_{SOURCE_HASH}"  # Numba names the cache files after it
    kernel: Any = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # no cache directory is writable
        kernel._cache = KernelCache(function)  # `cache=True` would assign Numba's own class
    return kernel


def jit_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that is too long to inline callable from kernels."""
    return register_jitable(**_HELPER_OPTIONS)(function)


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function callable from kernels, and inline it there."""
    return register_jitable(**INLINE_OPTIONS)(function)
