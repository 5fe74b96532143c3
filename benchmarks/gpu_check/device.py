"""Describes the GPU and its host, and times functions that use the GPU."""

import platform
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import joblib
import numpy as np

from exactree import BackendError
from exactree.backends.cuda.device import describe_device, load_cupy


def measure_seconds(function: Callable[[], object]) -> float:
    synchronize = load_cupy().cuda.runtime.deviceSynchronize
    synchronize()
    start_time = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start_time


def measure_warm_seconds(function: Callable[[], object], n_runs: int = 3) -> float:
    """Return the median time of `n_runs` calls, after one warm-up call."""
    function()
    return statistics.median(measure_seconds(function) for _ in range(n_runs))


def _get_driver_version() -> str:
    if not shutil.which("nvidia-smi"):
        return "of unknown version"
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]


def main() -> None:
    cupy = load_cupy()
    major, remainder = divmod(cupy.cuda.runtime.driverGetVersion(), 1000)
    print(describe_device())
    print(f"Driver {_get_driver_version()}, for CUDA {major}.{remainder // 10}")
    print(f"CuPy {cupy.__version__}, NVRTC {'.'.join(map(str, cupy.cuda.nvrtc.getVersion()))}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {joblib.cpu_count()} cores")


if __name__ == "__main__":
    try:
        main()
    except BackendError as error:
        sys.exit(str(error))
