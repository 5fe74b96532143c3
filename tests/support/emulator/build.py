"""Compiles C++ to shared libraries, which are cached on disk under a hash of their source."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path

EMULATOR_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = EMULATOR_DIRECTORY.parents[2] / "build" / "emulator"
COMPILER = os.environ.get("CXX", "g++")

_FLAGS = [
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-pragmas"),
    *shlex.split(os.environ.get("EXACTREE_EMULATOR_FLAGS", "")),
]


class CompileException(Exception):
    pass


@cache
def load_library(source: str, defines: tuple[str, ...] = ()) -> ctypes.CDLL:
    command = [COMPILER, *_FLAGS, *defines]
    cache_key = "\0".join([*command, source, (EMULATOR_DIRECTORY / "device.h").read_text()])
    path = CACHE_DIRECTORY / f"{hashlib.sha256(cache_key.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # only one test process compiles it
            if not path.exists():
                _compile_library(command, source, path)
    return ctypes.CDLL(str(path))


def _compile_library(command: list[str], source: str, path: Path) -> None:
    partial_path = path.with_suffix(".partial")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(
        [*command, "-I", str(EMULATOR_DIRECTORY), "-o", str(partial_path), "-x", "c++", "-"],
        input=source,
        capture_output=True,
        text=True,
        env=environment,
    )
    if result.returncode:
        raise CompileException(result.stderr)
    partial_path.replace(path)
