"""Chooses a fit's shard size and storage before any allocation, and configures the backend."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from exactree.backends.base import Backend
from exactree.backends.memory.budget import (
    MemoryBudget,
    MemoryEstimate,
    apply_limit,
    check_memory_available,
)
from exactree.backends.memory.resources import get_free_memory
from exactree.backends.sharded import ShardedBackend
from exactree.backends.sharded.stores import ResidentStore, ScratchStore, ShardStore
from exactree.data import TrainingData
from exactree.data.spill import SpilledColumns, check_disk_space

_ENTRY_BYTES = 8

# Temporary bytes per row for each thread that processes a column: in the kernels, and in sorting
# values that are wider than a key. A GPU counts as one thread.
_KERNEL_BYTES_PER_ROW = {"numba": 12, "numpy": 130, "cuda": 16}
_WIDE_SORT_BYTES_PER_ROW = 48

# Bytes per cell of the shard that is being processed.
_HOST_SHARD_BYTES = 3 * _ENTRY_BYTES  # its entries, an operation's output, and its feature values
_DEVICE_SHARD_BYTES = 2 * _ENTRY_BYTES + 2  # the first two, and split evaluation's scratch memory
_STREAMING_BYTES = 2 * _ENTRY_BYTES  # in addition, the shards being uploaded and downloaded

_HISTOGRAM_BYTES_PER_CELL = 110
_HISTOGRAM_BATCH_CELLS = 1 << 24  # in addition to one column

# Reading holds the file's pages, Arrow's chunks and the concatenated column.
_READ_COPIES, _READ_BYTES_PER_CELL = 3, 8

_NEGLIGIBLE_BYTES = 1 << 26  # a smaller fit without a budget does not query the free memory
_MAX_SHARD_CELLS = 1 << 26  # a larger shard is no faster, and leaves less for the page cache


class StorageLocation(Enum):
    """Where shards are stored between kernel calls. The values appear in progress messages."""

    RESIDENT = "in memory"
    PINNED = "in pinned memory"
    SCRATCH = "in scratch files"


@dataclass(frozen=True)
class ShardPlan:
    storage: StorageLocation
    features_per_shard: int
    n_threads: int = 1


@dataclass(frozen=True)
class MemoryPlanner:
    """Plans one fit. Its methods raise `OutOfMemoryError` or `ScratchError` if no plan fits."""

    budget: MemoryBudget
    estimate: MemoryEstimate
    backend_name: str
    n_threads: int
    n_rows: int
    itemsizes: np.ndarray  # of the columns that this process holds

    def plan_columns_per_read(self) -> int | None:
        """Return how many columns to read at once, or None if the table and the fit both fit."""
        table_bytes = self.n_rows * int(self.itemsizes.sum())
        fit_bytes = self._estimate_unsharded_bytes(self.n_threads)
        peak_bytes = table_bytes + max(table_bytes * (_READ_COPIES - 1), fit_bytes)
        if _is_negligible(peak_bytes, self.budget.host):
            return None
        if peak_bytes <= (available := self.budget.get_available_host_bytes()):
            return None
        column_bytes = self.n_rows * (_READ_COPIES * self._max_itemsize + _READ_BYTES_PER_CELL)
        fixed_bytes = self._estimate_fixed_bytes(1)
        min_fit_bytes = fixed_bytes + self.n_rows * _HOST_SHARD_BYTES
        required = max(min_fit_bytes, self._row_bytes + column_bytes)
        check_memory_available(required, available, "host")
        spills_entries = self.backend_name != "cuda" and fixed_bytes + self._entry_bytes > available
        check_disk_space(table_bytes + (self._entry_bytes if spills_entries else 0))
        return self._choose_shard_size(available - self._row_bytes, column_bytes, self.n_threads)

    def plan_host_shards(self, can_be_unsharded: bool) -> ShardPlan | None:
        """Plan for a CPU backend. Return None if the sorted columns can be one array."""
        unsharded_bytes = self._estimate_unsharded_bytes(self.n_threads)
        if can_be_unsharded and _is_negligible(unsharded_bytes, self.budget.host):
            return None
        available = self.budget.get_available_host_bytes()
        if can_be_unsharded and unsharded_bytes <= available:
            return None
        column_bytes = self.n_rows * _HOST_SHARD_BYTES
        check_memory_available(self._estimate_fixed_bytes(1) + column_bytes, available, "host")
        # Each thread needs its own temporaries, and a column to process.
        shared_bytes = self._estimate_fixed_bytes(0)
        thread_bytes = self._estimate_fixed_bytes(1) - shared_bytes + column_bytes
        n_threads = min(self.n_threads, (available - shared_bytes) // thread_bytes)
        available -= self._estimate_fixed_bytes(n_threads)
        if available - self._entry_bytes >= column_bytes * min(n_threads, len(self.itemsizes)):
            storage, available = StorageLocation.RESIDENT, available - self._entry_bytes
        else:
            check_disk_space(self._entry_bytes)
            storage = StorageLocation.SCRATCH
        shard_size = self._choose_shard_size(available, column_bytes, n_threads)
        return ShardPlan(storage=storage, features_per_shard=shard_size, n_threads=n_threads)

    def plan_device_shards(
        self, can_be_unsharded: bool, get_free_bytes: Callable[[], int]
    ) -> ShardPlan | None:
        """Plan for a GPU backend. Return None if the sorted columns can be one array."""
        unsharded_bytes = self._estimate_unsharded_device_bytes()
        has_no_budget = self.budget == MemoryBudget()
        if can_be_unsharded and has_no_budget and _is_negligible(unsharded_bytes, None):
            return None
        available = apply_limit(self.budget.device, get_free_bytes())
        check_memory_available(self._cell_bytes, self.budget.get_available_host_bytes(), "host")
        if can_be_unsharded and unsharded_bytes <= available:
            return None
        column_bytes = self.n_rows * _DEVICE_SHARD_BYTES
        streaming_bytes = column_bytes + self.n_rows * _STREAMING_BYTES
        check_memory_available(self._estimate_fixed_bytes(1) + streaming_bytes, available, "GPU")
        available -= self._estimate_fixed_bytes(1)
        if available - self._entry_bytes >= column_bytes:
            shard_size = self._choose_shard_size(available - self._entry_bytes, column_bytes, 1)
            return ShardPlan(storage=StorageLocation.RESIDENT, features_per_shard=shard_size)
        return self._plan_streaming(self._choose_shard_size(available, streaming_bytes, 1))

    def compute_spare_bytes(self, get_free_bytes: Callable[[], int]) -> int:
        """Return the backend's memory that an unsharded fit leaves for faster strategies."""
        used_bytes, limit = self._estimate_unsharded_bytes(self.n_threads), self.budget.host
        if self.backend_name == "cuda":
            used_bytes, limit = self._estimate_unsharded_device_bytes(), self.budget.device
        # An ensemble's concurrent trees can use far more than one tree's estimate.
        if _is_negligible(used_bytes, limit) and not self.estimate.predicts_training_rows:
            return 4 * _NEGLIGIBLE_BYTES
        return apply_limit(limit, get_free_bytes()) - used_bytes

    def _plan_streaming(self, max_shard_size: int) -> ShardPlan:
        """Choose the host storage for shards that do not all fit on the GPU."""
        available = self.budget.get_available_host_bytes()
        column_bytes = self.n_rows * _HOST_SHARD_BYTES
        check_memory_available(self._row_bytes + column_bytes, available, "host")
        available -= self._row_bytes
        shard_size = min(max_shard_size, available // column_bytes)
        # CuPy rounds a pinned allocation up to a power of two.
        pinned_bytes = 1 << (self.n_rows * shard_size * _ENTRY_BYTES - 1).bit_length()
        n_shards = -(-len(self.itemsizes) // shard_size) * self.estimate.n_sorted_copies
        if n_shards * pinned_bytes + shard_size * column_bytes <= available:
            return ShardPlan(storage=StorageLocation.PINNED, features_per_shard=shard_size)
        check_disk_space(self._entry_bytes)
        return ShardPlan(storage=StorageLocation.SCRATCH, features_per_shard=shard_size)

    def _choose_shard_size(self, available_bytes: int, column_bytes: int, n_threads: int) -> int:
        max_columns = max(_MAX_SHARD_CELLS // self.n_rows, n_threads)
        size = max(min(available_bytes // column_bytes, max_columns), 1)
        # Each thread sorts or decodes whole columns, so a remainder would leave threads idle.
        return size - size % n_threads if n_threads < size < len(self.itemsizes) else size

    def _estimate_unsharded_bytes(self, n_threads: int) -> int:
        fixed_bytes = self._estimate_fixed_bytes(min(n_threads, len(self.itemsizes)))
        matrix_bytes = self._n_cells * max(self._max_itemsize, 4)
        return fixed_bytes + self._entry_bytes + matrix_bytes * self.estimate.predicts_training_rows

    def _estimate_unsharded_device_bytes(self) -> int:
        """A GPU also holds a partition's output, and split evaluation's scratch memory."""
        return self._estimate_unsharded_bytes(1) + self._n_cells * (_ENTRY_BYTES + 2)

    def _estimate_fixed_bytes(self, n_threads: int) -> int:
        """Return the bytes that do not depend on where the sorted columns are stored."""
        sort_bytes_per_row = _WIDE_SORT_BYTES_PER_ROW * (self._max_itemsize > 4)
        bytes_per_row = max(_KERNEL_BYTES_PER_ROW[self.backend_name], sort_bytes_per_row)
        return self._row_bytes + self.n_rows * bytes_per_row * n_threads + self._cell_bytes

    @property
    def _row_bytes(self) -> int:
        """The total size of the method's per-row arrays."""
        return self.n_rows * self.estimate.bytes_per_row

    @property
    def _cell_bytes(self) -> int:
        """The total size of the method's per-cell arrays on the host."""
        n_histogram_cells = min(self._n_cells, self.n_rows + _HISTOGRAM_BATCH_CELLS)
        histogram_bytes = n_histogram_cells * _HISTOGRAM_BYTES_PER_CELL
        other_bytes = self._n_cells * self.estimate.host_bytes_per_cell
        return other_bytes + histogram_bytes * self.estimate.builds_value_histograms

    @property
    def _entry_bytes(self) -> int:
        """The total size of all copies of the sorted columns."""
        return self._n_cells * _ENTRY_BYTES * self.estimate.n_sorted_copies

    @property
    def _n_cells(self) -> int:
        return self.n_rows * len(self.itemsizes)

    @property
    def _max_itemsize(self) -> int:
        return int(self.itemsizes.max(initial=1))


def _is_negligible(n_bytes: int, limit: int | None) -> bool:
    return limit is None and n_bytes < _NEGLIGIBLE_BYTES


@contextmanager
def configure_backend(
    backend: Any, data: TrainingData, planner: MemoryPlanner
) -> Iterator[tuple[Backend, ShardPlan | None]]:
    """Yield `backend` if the sorted columns fit in one array, else a sharded one and its plan."""
    if (plan := _plan_shards(backend, data, planner)) is None:
        yield backend, None
        return
    if not backend.is_gpu:
        backend.n_threads = plan.n_threads
    features, size = data.local_features, plan.features_per_shard
    shard_features = [features[start : start + size] for start in range(0, len(features), size)]
    with closing(_create_store(backend, plan.storage)) as store:
        yield ShardedBackend(backend, store, shard_features, data.communicator), plan


def create_planner(
    backend: Any, data: TrainingData, budget: MemoryBudget, estimate: MemoryEstimate
) -> MemoryPlanner:
    return MemoryPlanner(
        budget=budget,
        estimate=estimate,
        backend_name=backend.name,
        n_threads=1 if backend.is_gpu else backend.n_threads,
        n_rows=data.n_rows,
        itemsizes=data.itemsizes,
    )


def get_free_backend_memory(backend: Backend) -> int:
    if not backend.is_gpu:
        return get_free_memory()
    from exactree.backends.cuda.device import get_free_device_memory

    return get_free_device_memory(backend.xp)


def _plan_shards(backend: Backend, data: TrainingData, planner: MemoryPlanner) -> ShardPlan | None:
    can_be_unsharded = data.communicator.size == 1 and not isinstance(data.columns, SpilledColumns)
    if not backend.is_gpu:
        return planner.plan_host_shards(can_be_unsharded)
    return planner.plan_device_shards(can_be_unsharded, lambda: get_free_backend_memory(backend))


def _create_store(backend: Backend, storage: StorageLocation) -> ShardStore:
    if storage is StorageLocation.RESIDENT:
        return ResidentStore()
    if not backend.is_gpu:
        return ScratchStore()
    from exactree.backends.cuda.streaming import StreamingStore

    scratch_store = ScratchStore() if storage is StorageLocation.SCRATCH else None
    return StreamingStore(backend.xp, scratch_store)
