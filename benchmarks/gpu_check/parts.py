"""The parts of the check. Each has its own process, as a kernel error corrupts the CUDA context."""

import shutil
import sys
from importlib.util import find_spec
from typing import NamedTuple

_SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck")


class Part(NamedTuple):
    name: str
    command: list[str]


class Stage(NamedTuple):
    """Parts that run concurrently. A part that measures time is alone in its stage."""

    time_weight: float  # stages share the time limit in proportion to this
    parts: list[Part]


def _make_script_part(name: str, module: str, *arguments: object) -> Part:
    command = [sys.executable, "-m", f"benchmarks.gpu_check.{module}", *map(str, arguments)]
    return Part(name=name, command=command)


DEVICE_PART = _make_script_part("card", "device")


def create_stages(scale: float, is_rehearsal: bool) -> list[Stage]:
    """Return the stages in order of value. The last gets all the remaining time."""

    def make_stage(time_weight: float, name: str, module: str, *arguments: str) -> Stage:
        part = _make_script_part(name, module, *arguments, scale)
        return Stage(time_weight=time_weight, parts=[part])

    workers = ["-n", "4"] if find_spec("xdist") else []
    correctness_parts = [
        _make_pytest_part("tests", "-m", "not gpu", *workers),
        _make_pytest_part("huge", "-m", "gpu", *["--collect-only"] * is_rehearsal),
        _make_script_part("methods", "determinism", "methods", scale),
        _make_script_part("many-blocks", "determinism", "many-blocks", scale),
        *(_make_sanitizer_part(tool, is_rehearsal) for tool in _SANITIZER_TOOLS),
    ]
    return [
        make_stage(40, "smoke", "determinism", "smoke"),
        make_stage(100, "targets", "comparisons", "targets"),
        make_stage(45, "profile", "kernel_times"),
        Stage(time_weight=120, parts=correctness_parts),
        make_stage(60, "sweep", "sweep"),
        make_stage(25, "first-call", "first_call"),
        make_stage(45, "huge-repeats", "determinism", "huge"),  # it needs most of the GPU's memory
        make_stage(75, "shapes", "comparisons", "shapes"),
        make_stage(25, "streaming", "comparisons", "streaming"),
        make_stage(35, "crossover", "crossover"),
        make_stage(165, "scikit-learn", "comparisons", "scikit-learn"),
    ]


def _make_pytest_part(name: str, *options: str) -> Part:
    plugins = ["-p", "benchmarks.gpu_check.pytest_plugin", "-p", "no:cacheprovider"]
    reporting = ["-q", "--tb=short", "--continue-on-collection-errors"]
    return Part(name=name, command=[sys.executable, "-m", "pytest", *plugins, *reporting, *options])


def _make_sanitizer_part(tool: str, is_rehearsal: bool) -> Part:
    part = _make_script_part(tool, "determinism", "unpooled", 1)
    if is_rehearsal:
        return part
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "10"]
    if tool == "memcheck":  # CuPy expects some API calls to fail, and raises for the others
        options += ["--report-api-errors", "no"]
    return Part(name=tool, command=[program, *options, *part.command])
