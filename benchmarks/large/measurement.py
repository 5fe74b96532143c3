"""Measure a fit under a memory limit, and the bandwidth of the scratch file."""

import hashlib
import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import exactree
from benchmarks.large.datasets import WARM_UP_FILE
from benchmarks.spec import TARGET_COLUMN
from benchmarks.timer import Timer
from exactree.data.spill import ScratchFile

MAX_DEPTH = 8
_POLL_INTERVAL_SECONDS = 0.005


class FitMeasurement(NamedTuple):
    seconds: float
    peak_bytes: int  # peak RSS, including mapped scratch pages, minus the RSS at the start
    disk_bytes: int  # read from and written to the disk; page cache hits do not count
    model_digest: str


def fit_in_subprocess(dataset_directory: Path, max_memory: int | None) -> FitMeasurement:
    """Fit in a new process. Kill it and raise MemoryError if its RSS grows by over `max_memory`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_measure_fit, args=(sender, dataset_directory, max_memory))
    with sender:
        process.start()
    try:
        start_rss, monitored_process = receiver.recv(), psutil.Process(process.pid)
        while not receiver.poll(_POLL_INTERVAL_SECONDS):
            if max_memory is None:
                continue
            if (rss_growth := monitored_process.memory_info().rss - start_rss) > max_memory:
                raise MemoryError(
                    f"The fit was killed: its RSS grew by {rss_growth:,} bytes, which exceeds "
                    f"max_memory={max_memory:,}."
                )
        return receiver.recv()
    finally:
        process.kill()
        process.join()


def compute_model_digest(estimator: Any, directory: Path) -> str:
    """Save `estimator` in `directory`, and return the file's SHA-256."""
    estimator.save(path := directory / "_model.tree")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def measure_scratch_bandwidth(total_bytes: int, shard_bytes: int) -> float:
    """Return the bytes per second of a pass that only reads each shard and writes it back."""
    scratch_file, shard = ScratchFile(), np.ones(shard_bytes // 8, np.uint64)
    handles = [scratch_file.append(shard) for _ in range(max(total_bytes // shard_bytes, 1))]
    start_time = time.perf_counter()
    for handle in handles:
        handle.open()[:] += np.uint64(1)
    seconds = time.perf_counter() - start_time
    scratch_file.close()
    return 2 * len(handles) * shard.nbytes / seconds


def _measure_fit(sender: Connection, dataset_directory: Path, max_memory: int | None) -> None:
    """Send the RSS after a warm-up fit, and then the `FitMeasurement`."""
    estimator = exactree.DecisionTreeClassifier(max_depth=MAX_DEPTH, backend="numba", verbose=0)
    estimator.fit(dataset_directory / WARM_UP_FILE, TARGET_COLUMN)
    timer, process = Timer(), psutil.Process()
    sender.send(process.memory_info().rss)
    start_disk_bytes = _count_disk_bytes(process)
    timer.start()
    estimator.set_params(max_memory=max_memory).fit(dataset_directory, TARGET_COLUMN)
    timer.stop()
    sender.send(
        FitMeasurement(
            seconds=timer.seconds,
            peak_bytes=int(timer.peak_bytes),
            disk_bytes=_count_disk_bytes(process) - start_disk_bytes,
            model_digest=compute_model_digest(estimator, dataset_directory),
        )
    )


def _count_disk_bytes(process: psutil.Process) -> int:
    counters = process.io_counters()
    return counters.read_bytes + counters.write_bytes
