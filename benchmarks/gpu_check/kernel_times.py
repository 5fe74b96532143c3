"""Profiles a fit by backend call and by kernel, and measures its memory and the copy bandwidth."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.gpu_check.device import measure_seconds, measure_warm_seconds
from benchmarks.workloads import SyntheticWorkload
from exactree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from exactree.backends.cuda import CudaBackend
from exactree.backends.cuda.device import load_cupy
from exactree.backends.cuda.frontier import CudaFrontier
from exactree.backends.cuda.launch import KernelModule
from exactree.backends.cuda.sorted_frontier import SortedFrontier
from exactree.growth.builder import TreeBuilder
from exactree.growth.subtrees import Subtrees

_BACKEND_CALLS = (
    "presort",
    "evaluate_splits",
    "evaluate_and_sum_splits",
    "partition",
    "partition_columns",
    "assign_branches",
    "sum_segments",
    "compute_min_max",
    "quantize_targets",
    "compute_log_loss",
    "compute_row_keys",
    "compute_row_bins",
    "build_histograms",
    "evaluate_histograms",
    "partition_by_rules",
)

# The device is idle during most of the last two.
_GROWTH_CALLS = (
    (CudaFrontier, "split_levels"),
    (SortedFrontier, "split_levels"),
    (Subtrees, "record"),
    (TreeBuilder, "build"),
)

# Only the entries' bytes are counted, so a fraction of the copy bandwidth is never overestimated.
_KERNEL_BYTES_PER_ENTRY = {"summarize_tiles": 8, "gather_flags": 8, "partition": 16}


class EventTimer:
    """Times functions with events on the stream, which add no host synchronization."""

    def __init__(self) -> None:
        self._cuda = load_cupy().cuda
        self._intervals: list[tuple[str, Any, Any]] = []
        self.n_bytes: Counter[str] = Counter()

    def time_call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record()
        result = function(*arguments)
        end.record()
        self._intervals.append((name, start, end))
        return result

    def iter_totals(self) -> Iterator[tuple[str, int, float]]:
        """Yield (name, number of calls, total seconds), in descending order of time."""
        seconds: dict[str, list[float]] = {}
        for name, start, end in self._intervals:
            seconds.setdefault(name, []).append(self._cuda.get_elapsed_time(start, end) / 1e3)
        for name in sorted(seconds, key=lambda name: -sum(seconds[name])):
            yield name, len(seconds[name]), sum(seconds[name])


@contextmanager
def time_kernels(timer: EventTimer) -> Iterator[None]:
    launch = KernelModule.launch

    def time_launch(
        module: KernelModule, name: str, size: Any, *arguments: Any, **options: Any
    ) -> None:
        timer.time_call(name, partial(launch, **options), module, name, size, *arguments)
        if name in _KERNEL_BYTES_PER_ENTRY:
            n_entries = _count_kernel_entries(name, *arguments)
            timer.n_bytes[name] += _KERNEL_BYTES_PER_ENTRY[name] * n_entries

    with patch.object(KernelModule, "launch", time_launch):
        yield


@contextmanager
def time_backend_calls(timer: EventTimer) -> Iterator[None]:
    def wrap_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def time_method(*arguments: Any, **options: Any) -> Any:
            return timer.time_call(name, partial(method, *arguments, **options))

        return time_method

    with ExitStack() as stack:
        for name in _BACKEND_CALLS:
            replacement = wrap_method(name, getattr(CudaBackend, name))
            stack.enter_context(patch.object(CudaBackend, name, replacement))
        for owner, name in _GROWTH_CALLS:
            stack.enter_context(patch.object(owner, name, wrap_method(name, getattr(owner, name))))
        yield


def _count_kernel_entries(name: str, layout: Any, *arguments: Any) -> int:
    n_columns = arguments[1]["n_passes"] if name == "summarize_tiles" else arguments[0]["n_columns"]
    return layout["n_items"] * n_columns


def measure_copy_bandwidth(n_bytes: int) -> float:
    """Return the bytes read plus written per second, in device-to-device copies of `n_bytes`."""
    cupy, n_copies = load_cupy(), 10
    source, destination = cupy.zeros(n_bytes, np.uint8), cupy.empty(n_bytes, np.uint8)
    seconds = measure_warm_seconds(
        lambda: [cupy.copyto(destination, source) for _ in range(n_copies)]
    )
    return 2 * n_copies * n_bytes / seconds


def print_profile(fit: Callable[[], object], n_cells: int, bandwidth: float) -> None:
    pool = load_cupy().get_default_memory_pool()
    pool.free_all_blocks()
    initial_bytes = pool.total_bytes()
    seconds = measure_warm_seconds(fit)
    bytes_per_cell = (pool.total_bytes() - initial_bytes) / n_cells
    print(f"{1e3 * seconds:.1f} ms; the memory pool grew by {bytes_per_cell:.1f} bytes per cell")
    for title, instrument in (("Backend call", time_backend_calls), ("Kernel", time_kernels)):
        with instrument(timer := EventTimer()):
            other_seconds = total_seconds = measure_seconds(fit)
        print(f"  {title:24} count        ms  fraction of the copy bandwidth")
        for name, count, seconds in timer.iter_totals():
            fraction = timer.n_bytes[name] / seconds / bandwidth
            fraction_text = f"  {fraction:.0%}" if fraction > 0 else ""
            print(f"  {name:24} {count:5} {1e3 * seconds:9.2f}{fraction_text}")
            other_seconds -= seconds
        print(f"  {'(other)':30} {1e3 * other_seconds:9.2f}")
    # CuPy's own kernels, such as its sort, are not timed.
    print(f"  The device was busy for at least {1 - other_seconds / total_seconds:.0%} of the time")


def main(scale: float) -> None:
    cupy = load_cupy()
    bandwidth = measure_copy_bandwidth(round(2**30 * scale))
    print(f"Copy bandwidth: {bandwidth / 1e9:,.0f} GB/s, counting reads and writes")
    print("Targets, for two classes: 100 ms, 20 bytes per cell, and a device that is 85% busy")
    samples = SyntheticWorkload(11_000_000, n_classes=0)(scale).train
    X, signal = cupy.asarray(samples.X), cupy.asarray(samples.y)
    for n_classes in (2, 0, 26):
        edges = np.quantile(samples.y[:100_000], np.arange(1, n_classes) / max(n_classes, 1))
        y = cupy.searchsorted(cupy.asarray(edges), signal).astype(np.int32) if n_classes else signal
        tree = DecisionTreeClassifier(criterion="entropy") if n_classes else DecisionTreeRegressor()
        tree.set_params(max_depth=16, backend="cuda")
        task = f"{n_classes} classes, entropy" if n_classes else "regression"
        print(f"\n{len(X):,} x {X.shape[1]} on the device, depth 16, {task}: ", end="")
        print_profile(partial(tree.fit, X, y), X.size, bandwidth)
    for estimator in (
        DecisionTreeClassifier(backend="cuda"),
        GradientBoostingClassifier(n_estimators=10, max_depth=6, backend="cuda"),
        RandomForestClassifier(n_estimators=2, max_depth=16, backend="cuda"),
    ):
        print(f"\nThe same rows, two classes, {estimator}: ", end="")
        print_profile(partial(estimator.fit, X, signal > 0), X.size, bandwidth)


if __name__ == "__main__":
    main(float(sys.argv[1]))
