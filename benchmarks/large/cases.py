"""Each case writes its dataset to `directory` at a given `scale`, and returns metrics by name."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster

import exactree
from benchmarks.large.datasets import DEFAULT_N_FEATURES, WARM_UP_FILE, write_dataset
from benchmarks.large.measurement import (
    MAX_DEPTH,
    compute_model_digest,
    fit_in_subprocess,
    measure_scratch_bandwidth,
)
from benchmarks.large.sources import measure_delta, measure_object_store, measure_small_files
from benchmarks.spec import TARGET_COLUMN
from exactree import distributed

Metrics = dict[str, Any]

_VALUE_BYTES = 4  # a float32 feature value
_ENTRY_BYTES = 8  # an entry of a sorted column


def measure_memory_budget(directory: Path, scale: float) -> Metrics:
    """Fit with a `max_memory` of a quarter of the feature values' size, and without a limit."""
    n_rows, n_features = round(4_000_000 * scale), 112
    dataset, n_cells = write_dataset(directory / "dataset", n_rows, n_features), n_rows * n_features
    max_memory = n_cells * _VALUE_BYTES // 4
    in_memory = fit_in_subprocess(dataset, max_memory=None)
    out_of_core = fit_in_subprocess(dataset, max_memory=max_memory)
    # Values are written once and read once. Sorted columns are written once, read at the root,
    # and both read and written at each further level.
    io_bytes = n_cells * (2 * _VALUE_BYTES + 2 * MAX_DEPTH * _ENTRY_BYTES)
    bandwidth = measure_scratch_bandwidth(n_cells * _ENTRY_BYTES, n_rows * _ENTRY_BYTES)
    lower_bound_seconds = max(in_memory.seconds, io_bytes / bandwidth)
    return {
        "table": f"{n_rows:,} x {n_features}",
        "budget, MB": max_memory / 1e6,
        "peak, MB": out_of_core.peak_bytes / 1e6,
        "peak in memory, MB": in_memory.peak_bytes / 1e6,
        "seconds": out_of_core.seconds,
        "seconds in memory": in_memory.seconds,
        "moved, GB": io_bytes / 1e9,
        "counted by the disk, GB": out_of_core.disk_bytes / 1e9,
        "scratch speed, GB/s": bandwidth / 1e9,
        "over the larger of in memory and moving": out_of_core.seconds / lower_bound_seconds,
        "same model": out_of_core.model_digest == in_memory.model_digest,
    }


def measure_100m_rows(directory: Path, scale: float) -> Metrics:
    n_rows = round(100_000_000 * scale)
    measurement = fit_in_subprocess(write_dataset(directory / "dataset", n_rows), max_memory=None)
    return {
        "table": f"{n_rows:,} x {DEFAULT_N_FEATURES}",
        "seconds": measurement.seconds,
        "peak, GB": measurement.peak_bytes / 1e9,
        "counted by the disk, GB": measurement.disk_bytes / 1e9,
    }


def measure_worker_speedup(directory: Path, scale: float) -> Metrics:
    n_rows = round(5_000_000 * scale)
    dataset = write_dataset(directory / "dataset", n_rows)
    median_seconds, model_digests = {}, set()
    for n_workers in (1, 2):
        with _create_cluster(n_workers) as cluster, Client(cluster) as client:
            _fit_on_cluster(client, dataset / WARM_UP_FILE, MAX_DEPTH)
            fits = [_fit_on_cluster(client, dataset, MAX_DEPTH) for _ in range(3)]
        median_seconds[n_workers] = statistics.median(seconds for _, seconds in fits)
        model_digests.add(compute_model_digest(fits[0][0], directory))
    return {
        "table": f"{n_rows:,} x {DEFAULT_N_FEATURES}",
        "seconds, 1 worker": median_seconds[1],
        "seconds, 2 workers": median_seconds[2],
        "speed-up": median_seconds[1] / median_seconds[2],
        "same model": len(model_digests) == 1,
    }


def measure_network_traffic(directory: Path, scale: float) -> Metrics:
    """Subtract the traffic at two depths, to exclude one-time messages such as the schema."""
    n_rows, metrics = round(1_000_000 * scale), {}
    with _create_cluster(n_workers=2) as cluster, Client(cluster) as client:
        for n_features in (14, 28, 112):
            dataset = write_dataset(directory / str(n_features), n_rows, n_features)
            stump_bytes, tree_bytes = (
                max(_fit_on_cluster(client, dataset, max_depth)[0].bytes_sent_)
                for max_depth in (1, MAX_DEPTH)
            )
            bytes_per_level = (tree_bytes - stump_bytes) / (MAX_DEPTH - 1)
            metrics[f"{n_features} columns: kB a level, from each worker"] = bytes_per_level / 1e3
            metrics[f"{n_features} columns: bits a row"] = 8 * bytes_per_level / n_rows
    return {"rows": f"{n_rows:,}", **metrics}


def _create_cluster(n_workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
    )


def _fit_on_cluster(client: Client, dataset: Path, max_depth: int) -> tuple[Any, float]:
    """Return the fitted estimator, and the fit's duration in seconds."""
    estimator = exactree.DecisionTreeClassifier(max_depth=max_depth, backend="numba", verbose=0)
    start_time = time.perf_counter()
    distributed.fit(estimator, dataset, TARGET_COLUMN, client=client)
    return estimator, time.perf_counter() - start_time


CASES: dict[str, Callable[[Path, float], Metrics]] = {
    "budget": measure_memory_budget,
    "100m": measure_100m_rows,
    "workers": measure_worker_speedup,
    "traffic": measure_network_traffic,
    "small-files": measure_small_files,
    "delta": measure_delta,
    "object-store": measure_object_store,
}
