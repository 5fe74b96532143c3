"""Divides a kernel call into jobs for threads."""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import Ranges
from exactree.utils.arrays import compute_offsets, split_into_batches, split_ranges

_JOBS_PER_THREAD = 3  # balances the load when jobs have unequal costs
_MAX_CELLS_PER_JOB = 1 << 21  # so that the last job is short, and Ctrl-C is handled promptly


class Tile(NamedTuple):
    """The nodes and features of one job."""

    nodes: slice
    features: slice


class Chunks(NamedTuple):
    """Ranges of entries, of which each that is too large for one job is split into several."""

    entries: np.ndarray  # flat
    start: np.ndarray
    stop: np.ndarray
    counts: np.ndarray | None  # the number of chunks in each range, or None if it is always 1
    jobs: list[slice]
    n_cells: int

    @classmethod
    def from_ranges(cls, entries: np.ndarray, ranges: Ranges, n_cells: int, n_jobs: int) -> Self:
        start, stop = np.ascontiguousarray(ranges.start), np.ascontiguousarray(ranges.stop)
        counts, jobs = None, [slice(None)]
        if n_jobs > 1:
            job_size = -(-int(ranges.sizes.sum()) // n_jobs)
            start, stop, counts = split_ranges(start, stop, job_size)
            jobs = split_into_batches(stop - start, job_size)
        return cls(entries.reshape(-1), start, stop, counts, jobs, n_cells)

    def repeat(self, by_range: np.ndarray) -> np.ndarray:
        return by_range if self.counts is None else by_range.repeat(self.counts, axis=0)

    def reduce(self, operation: np.ufunc, by_chunk: np.ndarray) -> np.ndarray:
        if self.counts is None or len(self.counts) == len(by_chunk):
            return by_chunk
        return operation.reduceat(by_chunk, compute_offsets(self.counts)[:-1])


def count_jobs(n_cells: int, n_threads: int) -> int:
    return max(n_threads * _JOBS_PER_THREAD if n_threads > 1 else 1, n_cells // _MAX_CELLS_PER_JOB)


def split_evenly(n_items: int, n_parts: int) -> list[slice]:
    """Return at most `n_parts` nonempty slices of nearly equal size that cover `n_items`."""
    n_parts = min(n_parts, n_items)
    return [slice(n_items * k // n_parts, n_items * (k + 1) // n_parts) for k in range(n_parts)]


def create_tiles(node_sizes: np.ndarray, n_features: int, n_jobs: int) -> list[Tile]:
    """Divide the nodes evenly, and the features too if one node is too large for a job."""
    n_rows = int(node_sizes.sum())
    feature_slices = split_evenly(n_features, -(-int(node_sizes.max()) * n_jobs // n_rows))
    node_slices = split_into_batches(node_sizes, -(-n_rows * len(feature_slices) // n_jobs))
    return [
        Tile(nodes=nodes, features=features) for nodes in node_slices for features in feature_slices
    ]
