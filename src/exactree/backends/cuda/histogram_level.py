"""Launches the kernels of `kernels/histogram_*.cu` on one level's nodes. None synchronizes."""

from types import ModuleType

import numpy as np

from exactree.backends.base import RowStats
from exactree.backends.criteria import Criterion
from exactree.backends.cuda.compiler import BLOCK_THREADS, GROUP_SIZE
from exactree.backends.cuda.declarations import get_dtype
from exactree.backends.cuda.device import get_device_limits
from exactree.backends.cuda.launch import KernelModule, Struct, ceil_div
from exactree.backends.cuda.reduce import to_stats_struct, to_weights_struct
from exactree.backends.cuda.transfer import to_device
from exactree.backends.frontier import RawTargets
from exactree.backends.histograms import BinLayout, BinnedFeatures
from exactree.utils.arrays import (
    Array,
    compute_offsets,
    compute_segment_ids,
    split_ranges,
    to_host,
)

SHARED_BYTES_PER_BIN = 7 * 4  # `N_PLANES` words
BUILD_BLOCK_THREADS = 1024  # shared memory allows one or two blocks per multiprocessor
MIN_CHUNK_ROWS = 2048
BUILD_BLOCKS_PER_MULTIPROCESSOR = 2  # few, because each block clears and flushes a whole window
BLOCKS_PER_MULTIPROCESSOR = 8  # in the other kernels that loop

_NO_STATS = RowStats(n_classes=2)


class DeviceLayout:
    """A `BinLayout` on the device, and its division into windows that fit in shared memory."""

    def __init__(self, xp: ModuleType, layout: BinLayout) -> None:
        module, first_bin = KernelModule(xp, "histogram_build"), layout.first_bin
        self.host = layout
        self.first_bin = to_device(xp, first_bin.astype(np.int32))
        feature = compute_segment_ids(np.diff(first_bin))
        self.bins = module.upload("Bin", **layout._asdict(), feature=feature)
        group_bounds = np.append(first_bin[:-1:GROUP_SIZE], first_bin[-1])
        max_bins = get_device_limits(xp).shared_bytes_per_block // SHARED_BYTES_PER_BIN
        start, stop, counts = split_ranges(group_bounds[:-1], group_bounds[1:], max_bins)
        self.windows = module.upload(
            "BinWindow", group=compute_segment_ids(counts), first_bin=start, n_bins=stop - start
        )
        self.window_bytes = int((stop - start).max()) * SHARED_BYTES_PER_BIN

    def create_struct(
        self, sorted_entries: Array, row_keys: Array | None, row_bins: Array
    ) -> Struct:
        """Return a `BinnedFeatures` struct."""
        return Struct(
            sorted_entries=sorted_entries,
            row_keys=row_keys,
            row_bins=row_bins,
            bins=self.bins,
            first_bin=self.first_bin,
            n_rows=sorted_entries.shape[1],
            n_features=len(sorted_entries),
            n_bins=len(self.bins),
        )


def upload_nodes(xp: ModuleType, nodes: np.ndarray) -> Array:
    """Return a node table as `Node` structs, which have further fields."""
    records = np.zeros(len(nodes), get_dtype("histogram_build", "Node"))
    records[list(nodes.dtype.names or ())] = nodes
    built_sizes = (nodes["stop"] - nodes["start"]) * nodes["is_built"]
    records["built_offset"] = compute_offsets(built_sizes)[:-1]
    return xp.asarray(records.view(np.uint8).reshape(len(nodes), -1))


def download_nodes(nodes: Array) -> np.ndarray:
    return to_host(nodes).reshape(-1).view(get_dtype("histogram_build", "Node"))


def to_targets_struct(targets: RawTargets | None) -> Struct:
    if targets is None:
        weights = to_weights_struct(None)
        return Struct(values=None, weights=weights, has_integer_weights=True, is_centered=False)
    return Struct(targets._asdict(), weights=to_weights_struct(targets.weights))


class LevelLauncher:
    """The keyword arguments are the fields of the `Level` struct that the caller's kernels use."""

    def __init__(
        self,
        xp: ModuleType,
        layout: DeviceLayout,
        features: BinnedFeatures,
        nodes: Array,
        *,
        stats: RowStats = _NO_STATS,
        feature_mask: Array | None = None,
        histograms: Array | None = None,
        row_indices: Array | None = None,
        row_slot: Array | None = None,
    ) -> None:
        self._xp, self._layout, self._n_nodes = xp, layout, len(nodes)
        self._n_multiprocessors = get_device_limits(xp).n_multiprocessors
        self._n_features = len(features.row_keys)
        has_mask_by_node = feature_mask is not None and len(feature_mask) > 1
        self.struct = Struct(
            features=layout.create_struct(
                features.sorted_entries, features.row_keys, features.row_bins
            ),
            stats=to_stats_struct(stats),
            nodes=nodes,
            feature_mask=feature_mask,
            histograms=histograms,
            row_indices=row_indices,
            row_slot=row_slot,
            n_nodes=len(nodes),
            mask_stride=self._n_features * has_mask_by_node,
        )

    def build_histograms(self) -> None:
        module, layout = KernelModule(self._xp, "histogram_build"), self._layout
        n_windows, n_threads = len(layout.windows), self._n_nodes * self._n_features * BLOCK_THREADS
        # Rounded down, because one block too many would run after all the others.
        n_parts = max(self._n_multiprocessors * BUILD_BLOCKS_PER_MULTIPROCESSOR // n_windows, 1)
        n_parts = min(n_parts, ceil_div(self.struct["row_indices"].size, MIN_CHUNK_ROWS))
        module.launch("clear_histograms", n_threads, self.struct)
        module.launch(
            "sum_by_bin",
            n_parts * n_windows * BUILD_BLOCK_THREADS,
            *(self.struct, layout.windows, n_windows, MIN_CHUNK_ROWS),
            block_threads=BUILD_BLOCK_THREADS,
            shared_bytes=layout.window_bytes,
        )
        module.launch("finish_histograms", n_threads, self.struct)

    def search_histograms(
        self,
        criterion: Criterion,
        min_rows: int,
        *,
        is_categorical: Array | None = None,
        direction: Array | None = None,
    ) -> None:
        module = KernelModule(self._xp, "histogram_split", type(criterion).__name__)
        n_items = self._n_nodes * len(self._layout.bins)
        search = Struct(
            level=self.struct,
            is_categorical=is_categorical,
            direction=direction,
            candidates=module.allocate("BinCandidate", n_items),
            selected=self._xp.empty(n_items, np.uint32),
            n_selected=self._xp.empty(1, np.uint32),
            min_rows=min_rows,
        )
        n_blocks = self._n_multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        module.launch("score_edges", n_items, search)
        module.launch("select_bins", n_items, search)
        module.launch("scan_bins", n_blocks * BLOCK_THREADS, search)
        module.launch("select_splits", n_items, search)
        module.launch("report_splits", (self._n_nodes * BLOCK_THREADS, 2), search)

    def partition_rows(
        self, branch_table: Array | None, targets: Struct, children: Array | None
    ) -> Array:
        partitioned = self._xp.empty_like(self.struct["row_indices"])
        n_threads, rows_per_block = self.plan_row_blocks()
        KernelModule(self._xp, "histogram_partition").launch(
            "partition_by_rules",
            n_threads,
            *(self.struct, rows_per_block, branch_table, targets, children, partitioned),
        )
        return partitioned

    def plan_row_blocks(self) -> tuple[int, int]:
        """Return the thread count and the rows per block of a pass over all positions."""
        n_rows = self.struct["row_indices"].size
        n_blocks = self._n_multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        rows_per_block = ceil_div(n_rows, n_blocks * MIN_CHUNK_ROWS) * MIN_CHUNK_ROWS
        return ceil_div(n_rows, rows_per_block) * BLOCK_THREADS, rows_per_block
