"""Reads the CUDA source files and compiles them with NVRTC."""

import re
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from exactree.backends.cuda.device import make_compiler_error

WARP_THREADS = 32  # also the number of items in a warp tile
BLOCK_THREADS = 256
BATCH_SIZE = 4  # the sorted columns that a warp loads together, in kernels that read every column
TILES_PER_WARP = 16  # in the reduction kernels
GROUP_SIZE = 4  # the features whose bins are one 64-bit word

_INCLUDE_PATTERN = re.compile(r'#include "(.+)"')


class CompilationUnit(NamedTuple):
    """A `.cu` file and, if its kernels compute gains, the criterion that it is compiled for."""

    name: str
    criterion: str | None = None  # the name of a struct in `criteria.cuh`

    @property
    def options(self) -> tuple[str, ...]:
        options = (
            "--std=c++17",
            # A fused multiply-add rounds once where NumPy rounds twice, which can flip a near tie.
            "--fmad=false",
            f"-DBLOCK_THREADS={BLOCK_THREADS}",
            f"-DBATCH_SIZE={BATCH_SIZE}",
            f"-DTILES_PER_WARP={TILES_PER_WARP}",
            f"-DGROUP_SIZE={GROUP_SIZE}",
        )
        if self.criterion is None:
            return options
        return (*options, f"-DCRITERION={self.criterion}")


def get_kernel_directory() -> Path:
    package = Path(__file__).resolve().parents[2]
    wheel_directory = package / "kernels"
    return wheel_directory if wheel_directory.is_dir() else package.parents[1] / "kernels"


@cache
def read_source(unit_name: str) -> str:
    """Return a `.cu` file with its headers inlined, because CuPy's cache key omits headers."""
    return "\n".join(_inline_includes(f"{unit_name}.cu", set())) + "\n"


@cache
def compile_unit(cupy: ModuleType, device: int, unit: CompilationUnit) -> Any:
    """Return `unit` as a `RawModule` loaded on `device`, which must be the current device."""
    module = cupy.RawModule(code=read_source(unit.name), options=unit.options)
    try:
        module.compile()
    except (cupy.cuda.compiler.CompileException, OSError, RuntimeError) as error:
        raise make_compiler_error(error) from error
    return module


@cache
def load_kernel(module: Any, name: str, max_shared_bytes: int) -> Any:
    kernel = module.get_function(name)
    if max_shared_bytes:  # a kernel must opt in to more than 48 KiB of dynamic shared memory
        kernel.max_dynamic_shared_size_bytes = max_shared_bytes
    return kernel


def _inline_includes(file_name: str, included: set[str]) -> list[str]:
    if file_name in included:
        return []
    included.add(file_name)
    lines = [f'#line 1 "{file_name}"']
    text = (get_kernel_directory() / file_name).read_text(encoding="utf-8")
    for line_number, line in enumerate(text.splitlines(), 1):
        if match := _INCLUDE_PATTERN.fullmatch(line):
            lines += _inline_includes(match[1], included)
            lines.append(f'#line {line_number + 1} "{file_name}"')
        else:
            lines.append("" if line == "#pragma once" else line)
    return lines
