"""The `ResidentFrontier` of `CudaBackend`. A level uploads nothing, and synchronizes once."""

from types import ModuleType

import numpy as np

from exactree.backends.cuda.compiler import BLOCK_THREADS
from exactree.backends.cuda.histogram_level import (
    DeviceLayout,
    LevelLauncher,
    download_nodes,
    to_targets_struct,
    upload_nodes,
)
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.cuda.transfer import to_device
from exactree.backends.frontier import HistogramFrontier, HistogramState, LevelStatus, SplitConfig
from exactree.utils.arrays import Array, to_host


class CudaFrontier(HistogramFrontier):
    def __init__(
        self,
        xp: ModuleType,
        layout: DeviceLayout,
        config: SplitConfig,
        state: HistogramState,
        row_indices: Array,
        nodes: np.ndarray,
    ) -> None:
        super().__init__(config, state, row_indices, len(nodes))
        self._xp, self._layout = xp, layout
        self._module = KernelModule(xp, "children", type(config.criterion).__name__)
        self._nodes = self._module.allocate("Node", self._capacity)
        self._nodes[self.level] = upload_nodes(xp, nodes)
        self._branch_table = xp.empty(self._branch_table_shape, np.uint8)
        self._status = self._module.allocate("LevelStatus", 1)
        self._targets = to_targets_struct(config.raw_targets)
        flags = to_device(xp, np.vstack([self._host_feature_mask, config.is_categorical]))
        self._feature_mask, self._is_categorical = flags[:1], flags[1]

    def split_levels(self, max_levels: int) -> LevelStatus:
        config, launch, targets = self.config, self._module.launch, self._targets
        level = LevelLauncher(
            *(self._xp, self._layout, self._state.features, self._nodes[self.level]),
            stats=config.stats,
            feature_mask=self._feature_mask,
            histograms=self._state.histograms,
            row_indices=self.row_indices,
            row_slot=self._state.row_slot,
        )
        next_level = Struct(
            nodes=self._nodes[self.level.stop :],
            status=self._status,
            first_slot=self._n_slots,
            min_split_rows=config.min_split_rows,
        )
        levels, branch_table = (level.struct, next_level), self._branch_table[self.level]
        level.build_histograms()
        level.search_histograms(
            config.criterion, config.min_leaf_rows, is_categorical=self._is_categorical
        )
        launch("add_children", BLOCK_THREADS, *levels, self._is_categorical, branch_table)
        self.row_indices = level.partition_rows(branch_table, targets, next_level["nodes"])
        if config.raw_targets is not None:
            n_threads, rows_per_block = level.plan_row_blocks()
            launch(
                "find_target_ranges", n_threads, *levels, rows_per_block, targets, self.row_indices
            )
        launch("select_frontier", BLOCK_THREADS, *levels, targets)
        status = LevelStatus(*self._module.download("LevelStatus", self._status).item())
        self._add_level(status.n_nodes)
        return status

    def get_tables(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, branch_table = self._nodes[: self.level.stop], self._branch_table[: self.level.stop]
        if not branch_table.size:
            return download_nodes(nodes), np.empty(branch_table.shape, np.uint8)
        return download_nodes(nodes), to_host(branch_table)
