"""Numba's cache of compiled kernels, made tolerant of corrupt files and failed writes.

This module is outside `backends.numba`, so that it can be imported without defining the kernels.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any
from zlib import crc32

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_KERNEL_DIRECTORY = Path(__file__).with_name("numba")

# Numba's cache checks only a kernel's own file, and would miss a change in the functions it calls.
_SOURCES = sorted([*_KERNEL_DIRECTORY.glob("*.py"), *Path(__file__).parent.glob("*.py")])
SOURCE_HASH = f"{crc32(b''.join(file.read_bytes() for file in _SOURCES)):08x}"


class KernelCache(FunctionCache):
    """The cache of one kernel. Raises RuntimeError if no cache directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(self._cache_file)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # a full disk, or a corrupt index that could not be replaced
            super().save_overload(sig, data)


class _VerifiedCacheFile:
    """Stores each entry with its key and a checksum, as invalid machine code would crash."""

    def __init__(self, file: Any) -> None:
        self._file, self.flush = file, file.flush

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((key, data))
        self._file.save(key, (payload, crc32(payload)))

    def load(self, key: Any) -> Any:
        """Return the entry, or None if it is absent or invalid. Numba then compiles it again."""
        try:
            payload, checksum = self._file.load(key) or (None, None)
            if payload is None or crc32(payload) != checksum:
                return None
            saved_key, data = pickle.loads(payload)
        except Exception:  # unpickling corrupt bytes can raise any exception
            with suppress(OSError):
                self.flush()
            return None
        return data if saved_key == key else None


def has_cached_kernels() -> bool:
    """Return whether the cache has kernels of these sources and this version of Python."""
    # Numba selects the cache directory from a function's source file.
    function = FunctionType(compile("", _KERNEL_DIRECTORY / "jit.py", "exec"), {})
    try:
        directory = Path(FunctionCache(function).cache_path)
    except RuntimeError:
        return False
    pattern = f"*_{SOURCE_HASH}-*.py{sys.version_info.major}{sys.version_info.minor}*.nbc"
    return any(file.stat().st_size for file in directory.glob(pattern))
