"""The buffers of the histogram kernels. A fit's trees reuse them, which saves their page faults."""

import math

import numpy as np

from exactree.backends.criteria import Criterion
from exactree.backends.entropy_table import get_xlog2x_table
from exactree.backends.histograms import BinnedFeatures
from exactree.backends.numba import histogram_partition
from exactree.backends.numba.histogram_build import Build
from exactree.backends.numba.histogram_edges import EdgeScratch
from exactree.backends.numba.histogram_kernels import Scratch
from exactree.backends.numba.histogram_level import BIN_DTYPE, Level
from exactree.backends.numba.histogram_partition import Partition
from exactree.backends.numba.histogram_search import CANDIDATE_DTYPE, Search
from exactree.utils.arrays import allocate_aligned

_JOBS_PER_THREAD = 4
_BUILD_JOBS_PER_THREAD = 2
_MIN_CELLS_PER_PARTIAL_BIN = 16  # a partial histogram must be cleared, and added to its node's
_MIN_SCAN_SIZE = 2048  # entries, up to which adjacent bins are scanned together


def count_parts(n_threads: int) -> int:
    return 1 if n_threads == 1 else n_threads * _JOBS_PER_THREAD


class Workspace:
    """Creates the kernels' arguments for one table and its histograms."""

    def __init__(self, features: BinnedFeatures, histograms: np.ndarray) -> None:
        self.features, self.histograms = features, histograms
        self._records = histograms.view(BIN_DTYPE)[..., 0]
        self._n_slots, self.n_bins = self._records.shape
        self._best = np.empty((len(features.row_keys), self._n_slots), CANDIDATE_DTYPE)
        self._max_deviation = np.empty(self._records.shape, np.float32)
        self._partials = np.empty((0, self.n_bins), BIN_DTYPE)
        self._scratches: list[Scratch] = []
        self._row_buffers = np.empty(0), np.empty(0)
        layout = features.layout
        scanned_sizes = (layout.stop - layout.start) * ~layout.is_constant
        self._needs_scans = np.maximum.reduceat(scanned_sizes, layout.first_bin[:-1]) > 1
        self._scan_size = max(int(scanned_sizes.max()), _MIN_SCAN_SIZE)
        self._max_feature_bins = int(np.diff(layout.first_bin).max())

    def get_scratches(self, n_threads: int) -> list[Scratch]:
        while len(self._scratches) < n_threads:
            self._scratches.append(self._allocate_scratch())
        return self._scratches[:n_threads]

    def create_level(self, nodes: np.ndarray, feature_mask: np.ndarray, n_threads: int) -> Level:
        first_bin = self.features.layout.first_bin
        return Level(nodes, feature_mask, self._records, first_bin, count_parts(n_threads))

    def create_build(self, n_threads: int, n_cells: int) -> Build:
        n_groups = len(self.features.row_bins)
        n_jobs = 1 if n_threads == 1 else _BUILD_JOBS_PER_THREAD * n_threads
        n_group_parts = math.gcd(n_groups, n_jobs) if n_groups < 4 * n_jobs else n_jobs
        max_row_parts = n_cells // (_MIN_CELLS_PER_PARTIAL_BIN * self.n_bins) + 1
        n_row_parts = min(n_jobs // n_group_parts, max_row_parts)
        if len(self._partials) < n_row_parts:
            self._partials = allocate_aligned((n_row_parts, self.n_bins), BIN_DTYPE)
        return Build(
            row_bins=self.features.row_bins,
            group_size=self.features.group_size,
            n_group_parts=n_group_parts,
            partials=self._partials[:n_row_parts],
            partial_node=np.empty(n_row_parts, np.int64),
        )

    def create_search(
        self, criterion: Criterion, min_rows: int, nodes: np.ndarray, row_slot: np.ndarray
    ) -> Search:
        """Return an unconstrained search for thresholds, in `nodes` or their descendants."""
        max_weight = nodes["weight"].max() if criterion.uses_xlog2x_table else 0
        n_features = len(self._best)
        return Search(
            min_rows=int(min_rows),
            xlog2x_table=get_xlog2x_table(max_weight),
            layout=self.features.layout,
            is_categorical=np.zeros(n_features, bool),
            direction=np.zeros(n_features, np.int8),
            needs_scans=self._needs_scans,
            sorted_entries=self.features.sorted_entries,
            row_slot=row_slot,
            best=self._best,
            max_deviation=self._max_deviation,
        )

    def create_partition(self, row_slot: np.ndarray) -> Partition:
        return Partition(
            row_keys=self.features.row_keys,
            row_bins=self.features.row_bins,
            group_size=self.features.group_size,
            first_bin=self.features.layout.first_bin,
            row_slot=row_slot,
        )

    def get_row_buffers(self, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays of the size of `row_indices`, which may be the second of them."""
        if len(self._row_buffers[0]) != row_indices.size:
            self._row_buffers = np.empty_like(row_indices[0]), np.empty_like(row_indices[0])
        first, second = self._row_buffers
        return (second, first) if np.may_share_memory(first, row_indices) else (first, second)

    def _allocate_scratch(self) -> Scratch:
        return Scratch(
            enabled=np.empty(self.features.group_size, np.int64),
            edges=EdgeScratch.allocate(self._max_feature_bins),
            entries=np.empty(self._scan_size, np.uint64),
            rows=np.empty((2, histogram_partition.ROWS_PER_BLOCK), np.uint32),
        )
