"""The base class of the Numba backend: divides a kernel call into jobs, and owns their buffers."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactree.backends.base import Ranges
from exactree.backends.cpu import HostBackend, iter_block_arguments
from exactree.backends.numba import row_passes
from exactree.backends.numba.tiling import Chunks, Tile, count_jobs, create_tiles, split_evenly

_CELLS_PER_ROW = 4  # the cost of a pass that gathers per-row arrays


class JobPlanner(HostBackend):
    min_cells_per_thread = 1 << 18

    def __init__(self, n_threads: int) -> None:
        super().__init__(n_threads)
        self._thread_local = threading.local()

    def run_row_pass[Result](
        self, function: Callable[..., Result], by_row: Sequence[Any], *shared: Any
    ) -> list[Result]:
        n_rows = len(by_row[0])
        n_cells = n_rows * _CELLS_PER_ROW
        blocks = split_evenly(n_rows, self.choose_thread_count(n_cells))
        jobs = iter_block_arguments(blocks, by_row, shared)
        return self.run_jobs(getattr(row_passes, function.__name__), jobs, n_cells)

    def _count_jobs(self, n_cells: int) -> int:
        return count_jobs(n_cells, self.choose_thread_count(n_cells))

    def _plan_tiles(
        self, entries: np.ndarray, ranges: Ranges, n_features: int
    ) -> tuple[list[Tile], int]:
        """Return the tiles and the number of cells that they cover, or one tile and 0."""
        if entries.size >= self.min_cells_per_thread:
            n_cells = int((sizes := ranges.sizes).sum()) * n_features
            if (n_jobs := self._count_jobs(n_cells)) > 1:
                return create_tiles(sizes, n_features, n_jobs), n_cells
        return [Tile(nodes=slice(0, len(ranges.start)), features=slice(0, n_features))], 0

    def _split_ranges(self, entries: np.ndarray, ranges: Ranges) -> Chunks:
        """Divide a pass over `ranges` into jobs, splitting the ranges too large for one job."""
        is_small = entries.size * _CELLS_PER_ROW < self.min_cells_per_thread
        n_cells = 0 if is_small else int(ranges.sizes.sum()) * _CELLS_PER_ROW
        return Chunks.from_ranges(entries, ranges, n_cells, self._count_jobs(n_cells))

    def _run_over_chunks(
        self,
        kernel: Callable[..., None],
        chunks: Chunks,
        get_arguments: Callable[[slice], tuple[Any, ...]],
    ) -> None:
        """Call `kernel(entries, start, stop, *get_arguments(part))` for each job of `chunks`."""
        jobs = [
            (chunks.entries, chunks.start[part], chunks.stop[part], *get_arguments(part))
            for part in chunks.jobs
        ]
        self.run_jobs(kernel, jobs, chunks.n_cells)

    def _get_scratch_buffer(self, min_size: int) -> np.ndarray:
        """Return this thread's buffer. Reusing it saves a page fault for every 512 entries."""
        if len(getattr(self._thread_local, "buffer", ())) < min_size:
            self._thread_local.buffer = np.empty(min_size, np.uint64)
        return self._thread_local.buffer
