"""The histogram methods of `NumbaBackend`, which divide each call into phases of jobs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactree.backends import node_table
from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.frontier import HistogramFrontier, HistogramState, LevelStatus, SplitConfig
from exactree.backends.histograms import (
    BinLayout,
    BinnedFeatures,
    HistogramNodes,
    HistogramRequest,
    PartitionRules,
)
from exactree.backends.numba import histogram_build, histogram_kernels, histogram_partition
from exactree.backends.numba.children import STATUS_DTYPE
from exactree.backends.numba.histogram_kernels import PHASES_PER_LEVEL, Subtrees
from exactree.backends.numba.histogram_partition import Segments
from exactree.backends.numba.histogram_workspace import Workspace, count_parts
from exactree.backends.numba.jobs import JobPlanner
from exactree.backends.numba.phases import PHASE_DTYPE
from exactree.backends.numba.tiling import split_evenly
from exactree.utils.arrays import allocate_aligned

_CELLS_PER_BIN = 4  # the cost of the passes over a histogram's bin
_CELLS_PER_ROW = 4  # the cost of partitioning a row
_MAX_GROUP_SIZE = 32  # a cache line of bins
_MAX_GROUP_BINS = 24_000  # 750 KiB of histogram, which fits in an L2 cache
_MAX_LEVELS_PER_CALL = 16
_MAX_CELLS_PER_CALL = 1 << 29  # about a second, after which the host can report or be interrupted


class HistogramMixin(JobPlanner):
    row_index_dtype = np.uint32  # the partition is bound by memory bandwidth
    _workspace: Workspace | None = None

    def choose_group_size(self, n_features: int, n_bins: int) -> int:
        max_size = min(max(_MAX_GROUP_BINS // n_bins, 1), _MAX_GROUP_SIZE)
        return -(-n_features // -(-n_features // max_size))

    def compute_row_bins(
        self, sorted_entries: np.ndarray, layout: BinLayout, group_size: int
    ) -> np.ndarray:
        n_features, n_rows = sorted_entries.shape
        stride = 1 << (group_size - 1).bit_length()  # so that no row straddles two cache lines
        row_bins = allocate_aligned((-(-n_features // group_size), n_rows, stride), np.uint16)
        buffer = np.empty((group_size, n_rows), np.uint16)
        for first, out in zip(range(0, n_features, group_size), row_bins, strict=True):
            columns = buffer[: n_features - first]
            by_feature = [
                (sorted_entries[feature], layout, feature, layout.first_bin[first], column)
                for feature, column in enumerate(columns, first)
            ]
            self.run_jobs(histogram_build.write_bins_by_row, by_feature, columns.size)
            by_rows = [
                (columns, p.start, p.stop, out) for p in split_evenly(n_rows, self.n_threads)
            ]
            self.run_jobs(histogram_build.transpose_bins, by_rows, columns.size)
        return row_bins

    def build_histograms(
        self,
        features: BinnedFeatures,
        row_indices: np.ndarray,
        request: HistogramRequest,
        stats: RowStats,
        histograms: np.ndarray,
    ) -> None:
        workspace, mask = self.get_workspace(features, histograms), request.feature_mask
        n_cells = int(request.segments.sizes.sum() * np.count_nonzero(mask)) // len(mask)
        n_threads = self.choose_thread_count(n_cells + workspace.n_bins * len(mask))
        level = workspace.create_level(node_table.create_build_nodes(request), mask, n_threads)
        build = workspace.create_build(n_threads, n_cells)
        self.run_phases(
            histogram_kernels.build_histograms,
            workspace.get_scratches(n_threads),
            *(level, build, row_indices[0], stats.weighted_targets, stats.weights),
        )

    def evaluate_histograms(
        self,
        features: BinnedFeatures,
        histograms: np.ndarray,
        nodes: HistogramNodes,
        row_slot: np.ndarray,
        params: SplitParams,
        stats: RowStats,
    ) -> tuple[BestSplits, np.ndarray]:
        workspace, n_features = self.get_workspace(features, histograms), len(features.row_keys)
        table = node_table.create_search_nodes(nodes, params)
        mask = node_table.create_feature_mask(params, n_features)
        n_threads = self.choose_thread_count(_count_search_cells(workspace, len(table)))
        search = workspace.create_search(params.criterion, params.min_rows, table, row_slot)
        if params.constraints is not None:
            search = search._replace(direction=params.constraints.direction)
        self.run_phases(
            histogram_kernels.search_histograms,
            workspace.get_scratches(n_threads),
            workspace.create_level(table, mask, n_threads),
            *(params.criterion, search, stats.weighted_targets, stats.weights),
        )
        return node_table.get_best_splits(table)

    def partition_by_rules(
        self,
        features: BinnedFeatures,
        row_indices: np.ndarray,
        segments: Ranges,
        rules: PartitionRules,
        row_slot: np.ndarray,
    ) -> np.ndarray:
        assert self._workspace is not None  # a search precedes every partition
        workspace = self._workspace
        n_threads = self.choose_thread_count(int(segments.sizes.sum()) * _CELLS_PER_ROW)
        partition, out = (
            workspace.create_partition(row_slot),
            workspace.get_row_buffers(row_indices)[0],
        )
        self.run_phases(
            histogram_kernels.partition_by_rules,
            [scratch.rows for scratch in workspace.get_scratches(n_threads)],
            *(node_table.create_partition_nodes(segments, rules), partition, rules.branch_table),
            *(Segments(row_indices[0], out), count_parts(n_threads)),
        )
        return out[None]

    def partition_by_slot(
        self, sorted_entries: np.ndarray, row_slot: np.ndarray, slot_start: np.ndarray, n_rows: int
    ) -> np.ndarray:
        out = np.empty((len(sorted_entries), n_rows), np.uint64)

        def partition_column(source: np.ndarray, target: np.ndarray) -> None:
            histogram_partition.partition_by_slot(source, row_slot, slot_start.copy(), target)

        self.run_jobs(partition_column, zip(sorted_entries, out, strict=True), sorted_entries.size)
        return out

    def create_frontier(
        self, config: SplitConfig, state: HistogramState, row_indices: np.ndarray, nodes: np.ndarray
    ) -> HistogramFrontier:
        return _Frontier(self, config, state, row_indices, nodes)

    def get_workspace(self, features: BinnedFeatures, histograms: np.ndarray) -> Workspace:
        if self._workspace is None or self._workspace.histograms is not histograms:
            self._workspace = Workspace(features, histograms)
        return self._workspace

    def run_phases[Result](
        self,
        kernel: Callable[..., Result],
        scratches: Sequence[Any],
        *arguments: Any,
        n_levels: int = 1,
    ) -> Result:
        """Call `kernel(phases, scratch, *arguments)` on a thread for each of `scratches`."""
        phases = np.zeros(n_levels * PHASES_PER_LEVEL, PHASE_DTYPE)
        calls = [(phases, scratch, *arguments) for scratch in scratches]
        return self.run_jobs(kernel, calls, len(calls) * self.min_cells_per_thread)[0]


def _count_search_cells(workspace: Workspace, n_nodes: int) -> int:
    n_scanned = workspace.features.sorted_entries.size  # a guess, as a scan costs several cells
    return n_nodes * workspace.n_bins * _CELLS_PER_BIN + n_scanned


class _Frontier(HistogramFrontier):
    def __init__(
        self,
        backend: HistogramMixin,
        config: SplitConfig,
        state: HistogramState,
        row_indices: np.ndarray,
        nodes: np.ndarray,
    ) -> None:
        super().__init__(config, state, row_indices, len(nodes))
        self._backend = backend
        self._workspace = backend.get_workspace(self._state.features, self._state.histograms)
        self._nodes = np.empty(self._capacity, nodes.dtype)
        self._nodes[self.level] = nodes
        self._branch_table = np.empty(self._branch_table_shape, np.uint8)
        search = self._workspace.create_search(
            config.criterion, config.min_leaf_rows, nodes, self._state.row_slot
        )
        self._search = search._replace(is_categorical=config.is_categorical)

    def split_levels(self, max_levels: int) -> LevelStatus:
        config, workspace, nodes = self.config, self._workspace, self._nodes[self.level]
        n_cells = self.row_indices.size * self._host_feature_mask.size
        n_levels = max(min(max_levels, _MAX_LEVELS_PER_CALL, _MAX_CELLS_PER_CALL // n_cells), 1)
        n_threads = self._backend.choose_thread_count(
            n_levels * (n_cells + _count_search_cells(workspace, len(nodes)))
        )
        subtrees = Subtrees(
            nodes=self._nodes[self.level.start :],
            branch_table=self._branch_table[self.level.start :],
            row_indices=self.row_indices[0],
            row_buffers=workspace.get_row_buffers(self.row_indices),
            n_slots=self._n_slots,
            min_split_rows=config.min_split_rows,
            statuses=np.zeros(n_levels, STATUS_DTYPE),
        )
        n_levels = self._backend.run_phases(
            histogram_kernels.split_levels,
            workspace.get_scratches(n_threads),
            workspace.create_level(nodes, self._host_feature_mask, n_threads),
            *(workspace.create_build(n_threads, n_cells // 3), config.criterion, self._search),
            *(workspace.create_partition(self._state.row_slot), subtrees),
            *(config.stats.weighted_targets, config.stats.weights, config.raw_targets),
            n_levels=n_levels,
        )
        self.row_indices = subtrees.row_buffers[(n_levels - 1) % 2][None]
        for n_nodes in subtrees.statuses["n_nodes"][:n_levels].tolist():
            self._add_level(n_nodes)
        return LevelStatus(*subtrees.statuses[n_levels - 1].item())._replace(
            n_split_levels=n_levels
        )

    def get_tables(self) -> tuple[np.ndarray, np.ndarray]:
        return self._nodes[: self.level.stop], self._branch_table
