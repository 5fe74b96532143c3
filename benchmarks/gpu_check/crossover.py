"""Finds the table size below which the CPU fits a tree faster, after warm-up, from host rows."""

import sys
from functools import partial

from benchmarks.gpu_check.device import measure_warm_seconds
from benchmarks.workloads import SyntheticWorkload
from exactree import DecisionTreeClassifier

_ROW_COUNTS = (1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)


def main(scale: float) -> None:
    print("28 float32 columns, two classes, depth 12\n     cells    cuda ms   numba ms")
    cpu_faster_sizes = []
    for X, y in _make_datasets(scale):
        gpu_seconds, cpu_seconds = (
            measure_warm_seconds(
                partial(DecisionTreeClassifier(max_depth=12, backend=name).fit, X, y)
            )
            for name in ("cuda", "numba")
        )
        print(f"{X.size:10,} {1e3 * gpu_seconds:10.1f} {1e3 * cpu_seconds:10.1f}")
        if cpu_seconds < gpu_seconds:
            cpu_faster_sizes.append(X.size)
    if cpu_faster_sizes:
        print(f"The largest size at which the CPU is faster is {cpu_faster_sizes[-1]:,} cells.")
    else:
        print("The GPU is faster at every size.")


def _make_datasets(scale: float) -> list[tuple]:
    samples = SyntheticWorkload(_ROW_COUNTS[-1])(scale).train
    row_counts = sorted({min(count, len(samples.y)) for count in _ROW_COUNTS})
    return [(samples.X[:count], samples.y[:count]) for count in row_counts]


if __name__ == "__main__":
    main(float(sys.argv[1]))
