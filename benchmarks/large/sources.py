"""Cases that compare reading a source with that source's own library."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import csv, fs

import exactree
from benchmarks.large.datasets import DEFAULT_N_FEATURES, write_dataset
from benchmarks.large.measurement import MAX_DEPTH
from benchmarks.large.s3_server import BUCKET, run_s3_server
from benchmarks.spec import TARGET_COLUMN

_N_REPEATS = 5


def measure_small_files(directory: Path, scale: float) -> dict[str, Any]:
    """Read 1,000 CSV files as a fit does, with type inference and encoding, at two file sizes."""
    rng, n_files = np.random.default_rng(0), max(round(1000 * scale), 2)
    metrics: dict[str, Any] = {}
    for n_rows in (100, 1000):
        (dataset := directory / str(n_rows)).mkdir()
        for index in range(n_files):
            columns: dict[str, np.ndarray] = {
                f"x{feature}": rng.normal(size=n_rows).round(4) for feature in range(6)
            }
            columns |= {
                "count": rng.integers(500, size=n_rows),
                "age": rng.integers(90, size=n_rows),
            }
            columns |= {"city": rng.choice(["Oslo", "Rome", "Lima"], n_rows)}
            columns |= {TARGET_COLUMN: rng.choice(["yes", "no"], n_rows)}
            csv.write_csv(pa.table(columns), dataset / f"part-{index}.csv")
        metrics |= _compare_times(
            f"{n_files:,} files of {n_rows:,} rows",
            lambda path=dataset: exactree.DecisionTreeClassifier().read(path, TARGET_COLUMN),
            lambda path=dataset: ds.dataset(path, format="csv").to_table(),
        )
    return metrics


def measure_delta(directory: Path, scale: float) -> dict[str, Any]:
    from deltalake import DeltaTable, write_deltalake

    metrics: dict[str, Any] = {}
    for n_rows in (round(20_000 * scale), round(2_000_000 * scale)):
        rows = ds.dataset(write_dataset(directory / str(n_rows), n_rows)).to_table()
        write_deltalake(table := directory / f"delta-{n_rows}", rows)
        metrics |= _compare_fits(
            n_rows, table, lambda path=table: DeltaTable(path).to_pyarrow_table()
        )
    return metrics


def measure_object_store(directory: Path, scale: float) -> dict[str, Any]:
    """Fit from Parquet on an S3 server on loopback, which shares the machine's cores."""
    if (program := shutil.which("weed")) is None:
        raise SystemExit("This case requires SeaweedFS's `weed` on the PATH.")
    metrics: dict[str, Any] = {}
    (directory / "server").mkdir()
    with (
        run_s3_server(Path(program), directory / "server") as server,
        patch.dict(os.environ, server.environment),
    ):
        for n_rows in (round(20_000 * scale), round(2_000_000 * scale)):
            dataset, path = write_dataset(directory / str(n_rows), n_rows), f"{BUCKET}/{n_rows}"
            fs.copy_files(str(dataset), path, destination_filesystem=server.filesystem)
            uri = f"s3://{path}"
            metrics |= _compare_fits(n_rows, uri, lambda uri=uri: ds.dataset(uri).to_table())
    return metrics


def _compare_fits(
    n_rows: int, source: Any, read_table: Callable[..., pa.Table]
) -> dict[str, float]:
    tree = exactree.DecisionTreeClassifier(max_depth=MAX_DEPTH, backend="numba", verbose=0)
    return _compare_times(
        f"{n_rows:,} x {DEFAULT_N_FEATURES}",
        lambda: tree.fit(source, TARGET_COLUMN),
        lambda: tree.fit(read_table(), TARGET_COLUMN),
    )


def _compare_times(name: str, *functions: Callable[..., object]) -> dict[str, float]:
    """Time exactree's function and the library's alternately, after one call of each."""
    seconds: list[list[float]] = [[], []]
    for _ in range(_N_REPEATS + 1):
        for function, times in zip(functions, seconds, strict=True):
            start_time = time.perf_counter()
            function()
            times.append(time.perf_counter() - start_time)
    own_seconds, library_seconds = (statistics.median(times[1:]) for times in seconds)
    return {
        f"{name}: seconds": own_seconds,
        f"{name}: seconds with the library": library_seconds,
        f"{name}: ratio": own_seconds / library_seconds,
    }
