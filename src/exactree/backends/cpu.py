"""The base class of the CPU backends: a thread pool, and a kernel that a GPU does not need."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from exactree.backends.base import Ranges, SplitParams
from exactree.utils.arrays import Array, iter_row_blocks, to_host

_CELLS_PER_ROW = 4  # the cost of a few array operations


class HostBackend:
    is_gpu = False
    xp: ModuleType = np
    min_cells_per_thread = 1 << 16  # with less work, waking a thread costs more than it saves

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        # One pool per fit, because a global pool would lose its threads in a forked process.
        self._pool: ThreadPoolExecutor | None = None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def to_device(self, array: Array) -> np.ndarray:
        return np.ascontiguousarray(to_host(array))

    def partition(
        self,
        entries: np.ndarray,
        segments: Ranges,
        row_branch: np.ndarray,
        preserve_input: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def partition_columns(
        self,
        sorted_entries: np.ndarray,
        segments: Ranges,
        row_branch: np.ndarray,
        preserve_input: bool = False,
    ) -> np.ndarray:
        return self.partition(sorted_entries, segments, row_branch, preserve_input)[0]

    def sort_sampled_features(
        self, row_indices: np.ndarray, row_keys: np.ndarray, params: SplitParams, out: np.ndarray
    ) -> None:
        """Write to `out` the sorted segment of each (node, feature) pair that `params` enables.

        `row_keys` is the result of `compute_row_keys`.
        """
        raise NotImplementedError

    def run_jobs[Result](
        self, function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], n_cells: int
    ) -> list[Result]:
        """Return `function(*job)` for each of `jobs`, using threads if `n_cells` is large enough.

        The calling thread runs jobs too, so it never waits for a thread that is slow to start.
        """
        n_threads = self.choose_thread_count(n_cells)
        if n_threads == 1:
            return [function(*job) for job in jobs]
        # A thread that starts late still references `run_pending`, which by then holds no array.
        pending, results = deque(enumerate(partial(function, *job) for job in jobs)), {}

        def run_pending() -> None:
            try:
                while item := _pop_or_none(pending):
                    index, call = item
                    results[index] = call()
            finally:
                pending.clear()  # after an error or Ctrl-C, the other threads stop too

        self._pool = self._pool or ThreadPoolExecutor(self.n_threads - 1, "exactree")
        try:
            n_workers = min(n_threads, len(pending)) - 1
            futures = [self._pool.submit(run_pending) for _ in range(n_workers)]
            run_pending()
        finally:
            pending.clear()
        for future in futures:
            if not future.cancel():
                future.result()
        return [results.pop(index) for index in range(len(results))]

    def choose_thread_count(self, n_cells: int) -> int:
        return max(1, min(self.n_threads, n_cells // self.min_cells_per_thread))

    def run_row_pass[Result](
        self, function: Callable[..., Result], by_row: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """Implement `row_passes.run_row_pass`."""
        jobs = iter_block_arguments(iter_row_blocks(by_row[0]), by_row, shared)
        return self.run_jobs(function, jobs, len(by_row[0]) * _CELLS_PER_ROW)


def iter_block_arguments(
    blocks: Iterable[slice], by_row: Sequence[Any], shared: Sequence[Any]
) -> Iterator[tuple[Any, ...]]:
    for rows in blocks:
        yield *[None if array is None else array[rows] for array in by_row], *shared


def _pop_or_none[Item](queue: deque[Item]) -> Item | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
