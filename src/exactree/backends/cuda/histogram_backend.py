"""The `HistogramBackend` and `FrontierBackend` methods of `CudaBackend`."""

from types import ModuleType

import numpy as np

from exactree.backends import node_table
from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.cuda.compiler import GROUP_SIZE
from exactree.backends.cuda.frontier import CudaFrontier
from exactree.backends.cuda.histogram_level import (
    DeviceLayout,
    LevelLauncher,
    download_nodes,
    to_targets_struct,
    upload_nodes,
)
from exactree.backends.cuda.launch import KernelModule, ceil_div
from exactree.backends.cuda.transfer import to_device
from exactree.backends.frontier import HistogramFrontier, HistogramState, SplitConfig
from exactree.backends.histograms import (
    BinLayout,
    BinnedFeatures,
    HistogramNodes,
    HistogramRequest,
    PartitionRules,
)
from exactree.backends.slot_partition import partition_by_slot
from exactree.utils.arrays import Array


class HistogramMixin:
    """Of these methods, only `evaluate_histograms` synchronizes."""

    xp: ModuleType
    _bin_layout: DeviceLayout | None

    row_index_dtype = np.uint64
    partition_by_slot = staticmethod(partition_by_slot)

    def choose_group_size(self, n_features: int, n_bins: int) -> int:
        return GROUP_SIZE

    def compute_row_keys(self, sorted_entries: Array) -> Array:
        row_keys = self.xp.empty(sorted_entries.shape, np.uint32)
        n_cells, n_rows = row_keys.size, row_keys.shape[1]
        module = KernelModule(self.xp, "histogram_build")
        module.launch("compute_row_keys", n_cells, sorted_entries, n_rows, n_cells, row_keys)
        return row_keys

    def compute_row_bins(self, sorted_entries: Array, layout: BinLayout, group_size: int) -> Array:
        n_features, n_rows = sorted_entries.shape
        row_bins = self.xp.zeros((ceil_div(n_features, GROUP_SIZE), n_rows, GROUP_SIZE), np.uint16)
        features = self._get_layout(layout).create_struct(sorted_entries, None, row_bins)
        module = KernelModule(self.xp, "histogram_build")
        module.launch("compute_row_bins", sorted_entries.size, features, row_bins)
        return row_bins

    def build_histograms(
        self,
        features: BinnedFeatures,
        row_indices: Array,
        request: HistogramRequest,
        stats: RowStats,
        histograms: Array,
    ) -> None:
        nodes = upload_nodes(self.xp, node_table.create_build_nodes(request))
        LevelLauncher(
            *(self.xp, self._get_layout(features.layout), features, nodes),
            stats=stats,
            feature_mask=to_device(self.xp, request.feature_mask),
            histograms=histograms,
            row_indices=row_indices,
        ).build_histograms()

    def evaluate_histograms(
        self,
        features: BinnedFeatures,
        histograms: Array,
        nodes: HistogramNodes,
        row_slot: Array,
        params: SplitParams,
        stats: RowStats,
    ) -> tuple[BestSplits, np.ndarray]:
        xp, direction = self.xp, None
        table = upload_nodes(xp, node_table.create_search_nodes(nodes, params))
        feature_mask = node_table.create_feature_mask(params, len(features.row_keys))
        if params.constraints is not None:
            direction = to_device(xp, params.constraints.direction.astype(np.int32))
        level = LevelLauncher(
            *(xp, self._get_layout(features.layout), features, table),
            stats=stats,
            feature_mask=to_device(xp, feature_mask),
            histograms=histograms,
            row_slot=row_slot,
        )
        min_rows = min(params.min_rows, len(row_slot))
        level.search_histograms(params.criterion, min_rows, direction=direction)
        return node_table.get_best_splits(download_nodes(table))

    def partition_by_rules(
        self,
        features: BinnedFeatures,
        row_indices: Array,
        segments: Ranges,
        rules: PartitionRules,
        row_slot: Array,
    ) -> Array:
        nodes = upload_nodes(self.xp, node_table.create_partition_nodes(segments, rules))
        level = LevelLauncher(
            *(self.xp, self._get_layout(features.layout), features, nodes),
            row_indices=row_indices,
            row_slot=row_slot,
        )
        branch_table = to_device(self.xp, rules.branch_table) if len(rules.branch_table) else None
        return level.partition_rows(branch_table, to_targets_struct(None), children=None)

    def create_frontier(
        self, config: SplitConfig, state: HistogramState, row_indices: Array, nodes: np.ndarray
    ) -> HistogramFrontier:
        layout = self._get_layout(state.features.layout)
        return CudaFrontier(self.xp, layout, config, state, row_indices, nodes)

    def _get_layout(self, layout: BinLayout) -> DeviceLayout:
        if self._bin_layout is None or self._bin_layout.host is not layout:
            self._bin_layout = DeviceLayout(self.xp, layout)
        return self._bin_layout
