"""The backend interface, implemented on the current CUDA device and stream."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from exactree.backends.base import (
    BestSplits,
    LeafValues,
    LeftSides,
    LogLossTerms,
    Ranges,
    RowMapping,
    RowStats,
    SplitParams,
    TraversalStarts,
)
from exactree.backends.cuda.device import load_cupy
from exactree.backends.cuda.histogram_backend import HistogramMixin
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.cuda.partition import compact, count_left_rows, partition
from exactree.backends.cuda.predict import DevicePredictor
from exactree.backends.cuda.reduce import ReductionMixin
from exactree.backends.cuda.segments import LayoutCache, TileLayout
from exactree.backends.cuda.sort import presort
from exactree.backends.cuda.split import create_search, evaluate_splits
from exactree.backends.cuda.transfer import to_device
from exactree.backends.entropy_table import get_xlog2x_table
from exactree.backends.frontier import RawTargets
from exactree.backends.multiway_partition import MultiwayPartition
from exactree.backends.output_split import evaluate_output_splits
from exactree.data.columns import Column
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array

_MAX_TABLE_WEIGHT = (1 << 16) - 1  # the xlog2x table is then 512 KiB, which fits in any L2 cache


class CudaBackend(ReductionMixin, HistogramMixin):
    name = "cuda"
    is_gpu = True

    def __init__(self) -> None:
        self.xp: ModuleType = load_cupy()
        KernelModule(self.xp, "reduce")  # raises now, not during a fit, if NVRTC cannot compile
        self._reset_caches()

    def _reset_caches(self) -> None:
        self._layouts = LayoutCache(self.xp)
        self._predictor = DevicePredictor(self.xp)
        self._xlog2x_table: Struct | None = None
        self._bin_layout = None
        # The largest input that a partition invalidated. CuPy's pool would split that block for
        # small arrays, and the next partition would then allocate a third block of its size.
        self._scratch_buffer: Array | None = None

    def close(self) -> None:
        self._reset_caches()

    def to_device(self, array: Array) -> Array:
        return to_device(self.xp, array)

    def presort(self, columns: Sequence[Column], class_bits: Array | None) -> Array:
        return presort(self.xp, columns, class_bits)

    def compact(self, entries: Array, row_mask: Array) -> Array:
        self._scratch_buffer = None
        return compact(self.xp, entries, row_mask)

    def evaluate_splits(
        self, sorted_entries: Array, params: SplitParams, stats: RowStats
    ) -> BestSplits:
        if params.outputs is not None:
            return evaluate_output_splits(self, sorted_entries, params, stats)
        table = self.get_xlog2x_struct()
        return evaluate_splits(self._layouts, sorted_entries, params, stats, table)

    def evaluate_and_sum_splits(
        self,
        sorted_entries: Array,
        params: SplitParams,
        stats: RowStats,
        targets: RawTargets | None,
    ) -> tuple[BestSplits, LeftSides]:
        """Return `evaluate_splits` and each node's best left side, in one synchronization.

        `params` must have a node and a feature, and no `outputs`. If `stats` has weighted targets,
        `targets` and `params.quantizer` are those that they were computed from.
        """
        search = create_search(
            self._layouts, sorted_entries, params, stats, self.get_xlog2x_struct()
        )
        return search.find_and_sum_splits(targets)

    def partition(
        self, entries: Array, segments: Ranges, row_branch: Array, preserve_input: bool = False
    ) -> tuple[Array, np.ndarray]:
        layout = self._layouts.get_layout(segments)
        output, segment_prefixes = self.partition_tiles(entries, layout, row_branch, preserve_input)
        return output, count_left_rows(layout, segment_prefixes)

    def partition_columns(
        self,
        sorted_entries: Array,
        segments: Ranges,
        row_branch: Array,
        preserve_input: bool = False,
    ) -> Array:
        layout = self._layouts.get_layout(segments)
        return self.partition_tiles(sorted_entries, layout, row_branch, preserve_input)[0]

    def partition_multiway(
        self, sorted_entries: Array, segments: Ranges, mapping: RowMapping
    ) -> Array:
        self._scratch_buffer = None
        output = self.xp.empty((len(sorted_entries), len(mapping.source_row)), np.uint64)
        multiway_partition = MultiwayPartition(self.xp, segments, mapping)
        for column, output_column in zip(sorted_entries, output, strict=True):
            multiway_partition.apply(column, output_column)
        return output

    def compute_log_loss(self, raw_predictions: Array, labels: Array, out: LogLossTerms) -> None:
        arguments = (raw_predictions, labels, *raw_predictions.shape, *out)
        KernelModule(self.xp, "log_loss").launch("compute_log_loss", len(labels), *arguments)

    def predict_leaves(
        self, forest: FlatForest, X: Array, starts: TraversalStarts | None = None
    ) -> Array:
        return self._predictor.predict_leaves(forest, X, starts)

    def accumulate_predictions(
        self, forest: FlatForest, leaf_values: LeafValues, X: Array, raw_predictions: Array
    ) -> None:
        self._predictor.accumulate_predictions(forest, leaf_values, X, raw_predictions)

    def get_xlog2x_struct(self) -> Struct:
        if self._xlog2x_table is None:
            values = self.to_device(get_xlog2x_table(_MAX_TABLE_WEIGHT))
            self._xlog2x_table = Struct(values=values, size=len(values))
        return self._xlog2x_table

    def get_scratch_memory(self, n_bytes: int) -> Array:
        """Return uint8 memory that is valid until the next partition."""
        if self._scratch_buffer is None or self._scratch_buffer.nbytes < n_bytes:
            return self.xp.empty(n_bytes, np.uint8)
        return self._scratch_buffer.reshape(-1).view(np.uint8)[:n_bytes]

    def partition_tiles(
        self, entries: Array, layout: TileLayout, row_branch: Array, preserve_input: bool
    ) -> tuple[Array, Array]:
        """Return the partitioned entries, and the input of `count_left_rows`."""
        output = self._allocate_output(entries)
        segment_prefixes = partition(self.xp, entries, layout, row_branch, output)
        if self._scratch_buffer is None and not preserve_input:
            self._scratch_buffer = entries
        return output, segment_prefixes

    def _allocate_output(self, entries: Array) -> Array:
        """Reuse the scratch buffer if it has the shape of `entries`. Retain it only if larger."""
        if self._scratch_buffer is not None and self._scratch_buffer.size <= entries.size:
            buffer, self._scratch_buffer = self._scratch_buffer, None
            if buffer.shape == entries.shape:
                return buffer
        return self.xp.empty(entries.shape, np.uint64)
