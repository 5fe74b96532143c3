"""Compiles the kernels for real GPUs with NVRTC alone, which needs neither a GPU nor CuPy."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

from exactree.backends.cuda.compiler import CompilationUnit, read_source

ARCHITECTURES = (75, 80, 90, 100, 120)

_CRITERION_BASES = dict(
    re.findall(r"struct (\w+) : ((?!Base)\w+Criterion)", read_source("split_pairs"))
)
_CLASS_CRITERIA = [name for name, base in _CRITERION_BASES.items() if base != "RegressionCriterion"]
_CRITERIA_BY_UNIT = {
    "children": list(_CRITERION_BASES),
    "histogram_build": [None],
    "histogram_partition": [None],
    "histogram_split": list(_CRITERION_BASES),
    "log_loss": [None],
    "partition": [None],
    "predict": [None],
    "reduce": [None],
    "sort": [None],
    "sorted_level": [*_CLASS_CRITERIA, "SquaredError"],
    "split_select": [None],
    "split_binary": _CLASS_CRITERIA,
    "split_multiclass": _CLASS_CRITERIA,
    "split_pairs": list(_CRITERION_BASES),
    "subtrees": [*_CLASS_CRITERIA, "SquaredError"],
}
COMPILATION_UNITS = tuple(
    CompilationUnit(name=name, criterion=criterion)
    for name, criteria in _CRITERIA_BY_UNIT.items()
    for criterion in criteria
)

_USAGE_PATTERN = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class ResourceUsage(NamedTuple):
    stack_bytes: int
    spill_bytes: int
    n_registers: int


class CompilerOutput(NamedTuple):
    log: str
    ptx: str

    @property
    def usage_by_kernel(self) -> dict[str, ResourceUsage]:
        return {
            name: ResourceUsage(
                stack_bytes=int(stack), spill_bytes=int(spill), n_registers=int(registers)
            )
            for name, stack, spill, registers in _USAGE_PATTERN.findall(self.log)
        }


def compile_for_architecture(unit: CompilationUnit, architecture: int) -> CompilerOutput:
    cupy_options = ("-ftz=true", f"-arch=sm_{architecture}")
    options = [option.encode() for option in (*unit.options, *cupy_options, "--ptxas-options=-v")]
    _, program = nvrtc.nvrtcCreateProgram(read_source(unit.name).encode(), b"unit.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _read_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(log)
        ptx = _read_output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return CompilerOutput(log=log, ptx=ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read_output(program, get_size, get_text) -> str:
    buffer = bytearray(get_size(program)[1])
    get_text(program, buffer)
    return buffer.decode().rstrip("\0")
