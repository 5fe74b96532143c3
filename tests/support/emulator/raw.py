"""The fake `RawModule`, which compiles CUDA source for the CPU and launches its kernels."""

import ctypes
import re
import threading
from functools import cache

import numpy as np

from emulator.array import ndarray
from emulator.build import EMULATOR_DIRECTORY, load_library
from emulator.state import DEVICE_STATE

MAX_SHARED_BYTES = 64 << 10  # that a block can opt in to, on compute capability 7.5
KERNEL_NAME_PATTERN = re.compile(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)")

_launch_lock = threading.Lock()


class _KernelEntry(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("n_parameters", ctypes.c_int),
        ("parameter_sizes", ctypes.c_int * 32),
    )


class RawModule:
    def __init__(self, code: str, *, options: tuple[str, ...] = ()) -> None:
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        names = KERNEL_NAME_PATTERN.findall(code)
        code = re.sub(r"extern __shared__ (\w+) (\w+)\[]", r"DYNAMIC_SHARED(\1, \2)", code)
        self._source = "\n".join(['#include "device.h"', code, *(f"EMULATE({n})" for n in names)])
        self._defines = tuple(option for option in options if option.startswith("-D"))
        self._kernels: dict[str, RawKernel] = {}

    def compile(self) -> None:
        load_library(self._source, self._defines)

    def get_function(self, name: str) -> "RawKernel":
        if name not in self._kernels:
            entry = _KernelEntry.in_dll(
                load_library(self._source, self._defines), f"emulated_{name}"
            )
            self._kernels[name] = RawKernel(name, entry)
        return self._kernels[name]


class RawKernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, name: str, entry: _KernelEntry) -> None:
        self._name, self._entry = name, entry
        self._parameter_sizes = entry.parameter_sizes[: entry.n_parameters]

    def __call__(
        self, grid: tuple[int, ...], block: tuple[int], args: tuple, shared_mem: int = 0
    ) -> None:
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= MAX_SHARED_BYTES:
            raise RuntimeError(f"{self._name}: cannot have {shared_mem} bytes of shared memory")
        (grid_x, grid_y), (block_x,) = (*grid, 1)[:2], block
        if not (0 < grid_x < 2**31 and 0 < grid_y < 2**16 and block_x in range(32, 1025, 32)):
            raise RuntimeError(f"{self._name}: cannot launch {grid} blocks of {block} threads")
        values = [_to_bytes(argument) for argument in args]
        if (sizes := list(map(len, values))) != self._parameter_sizes:
            raise TypeError(
                f"{self._name} takes arguments of {self._parameter_sizes} bytes, not {sizes}"
            )
        pointers = (ctypes.c_char_p * len(values))(*values)
        with _launch_lock:
            DEVICE_STATE.launch_counts[self._name] += 1
            seed = hash((DEVICE_STATE.seed, DEVICE_STATE.launch_counts.total())) % 2**64
            error = _load_launch_function()(
                ctypes.byref(self._entry), pointers, grid_x, grid_y, block_x, shared_mem, seed
            )
        if error:
            raise RuntimeError(f"{self._name}: {error.decode()}")


@cache
def _load_launch_function():
    launch = load_library((EMULATOR_DIRECTORY / "scheduler.cpp").read_text()).launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 4 + [ctypes.c_uint64]
    launch.restype = ctypes.c_char_p
    return launch


def _to_bytes(argument: object) -> bytes:
    if argument is None or isinstance(argument, ndarray):
        return np.uint64(0 if argument is None else argument.data.ptr).tobytes()
    if isinstance(argument, np.generic | np.ndarray) and argument.size == 1:
        return argument.tobytes()
    raise TypeError(f"cannot pass a {type(argument).__name__} to a kernel")
