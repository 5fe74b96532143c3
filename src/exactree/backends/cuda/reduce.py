"""Launches the segmented reductions and the other kernels of `kernels/reduce.cu`."""

from types import ModuleType

import numpy as np

from exactree.backends.base import QuantizedTargets, Quantizer, Ranges, RowStats
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.cuda.segments import LayoutCache, SegmentLayout, TileLayout
from exactree.backends.cuda.transfer import from_ordered_bits, to_device
from exactree.backends.frontier import RawTargets
from exactree.utils.arrays import Array, to_host


def to_weights_struct(weights: Array | None) -> Struct:
    is_uint8 = weights is not None and weights.dtype == np.uint8
    return Struct(as_uint8=weights if is_uint8 else None, as_int64=None if is_uint8 else weights)


def to_stats_struct(stats: RowStats) -> Struct:
    return Struct(
        weights=to_weights_struct(stats.weights),
        labels=stats.labels,
        weighted_targets=stats.weighted_targets,
        n_sums=stats.n_classes or 2,
    )


def sum_segments_on_device(
    xp: ModuleType,
    entries: Array,
    layout: TileLayout,
    stats: Struct,
    column_offsets: Array | None = None,
) -> Array:
    """Return the sums of each segment, as a device array (n_columns, n_segments, n_sums).

    With `column_offsets`, sum only the non-missing entries of each of those sorted columns.
    """
    n_columns = 1 if column_offsets is None else len(column_offsets)
    sums = xp.zeros((n_columns, layout.n_segments, stats["n_sums"]), np.int64)
    size = (layout.n_tile_group_threads, n_columns)
    module = KernelModule(xp, "reduce")
    module.launch("sum_segments", size, layout.struct, entries, column_offsets, None, stats, sums)
    return sums


def sum_left_sides(
    xp: ModuleType,
    entries: Array,
    layout: TileLayout,
    left_sides: Array,
    *,
    stats: RowStats,
    targets: RawTargets | None,
    quantizers: Array | None,
    out: Array,
) -> None:
    """Add `LeftSides.sums` to `out`. Weighted targets require `targets` and `quantizers`."""
    module, size = KernelModule(xp, "reduce"), layout.n_tile_group_threads
    if targets is None:
        arguments = (layout.struct, entries, None, left_sides, to_stats_struct(stats))
        return module.launch("sum_segments", size, *arguments, out)
    hessians = None if stats.weights is targets.weights else stats.weights
    weights = (to_weights_struct(targets.weights), targets.has_integer_weights, hessians)
    inputs = (layout.struct, entries, left_sides, targets.values, quantizers)
    module.launch("quantize_targets", size, *inputs, *weights, None, out)


class ReductionMixin:
    """The methods of `CudaBackend` that `kernels/reduce.cu` implements."""

    xp: ModuleType
    _layouts: LayoutCache

    def compute_min_max(self, row_indices: Array, segments: Ranges, values: Array) -> np.ndarray:
        layout = self._layouts.get_layout(segments)
        maxima = self.xp.zeros((2, layout.n_segments), np.uint64)
        self._launch_per_tile_group("compute_min_max", layout, row_indices, values, maxima)
        min_max = from_ordered_bits(maxima.get())
        min_max[0] = -min_max[0]
        return layout.insert_empty_ranges(min_max.T).T

    def quantize_weights(
        self, row_indices: Array, segments: Ranges, values: Array, quantizer: Quantizer, out: Array
    ) -> None:
        layout = self._layouts.get_layout(segments)
        quantizers = self._upload_quantizers(quantizer[layout.non_empty])
        self._launch_per_tile("quantize_weights", layout, row_indices, values, quantizers, out)

    def quantize_targets(
        self,
        row_indices: Array,
        segments: Ranges,
        values: Array,
        quantizer: Quantizer,
        out: QuantizedTargets,
    ) -> np.ndarray:
        layout = self._layouts.get_layout(segments)
        quantizers = self._upload_quantizers(quantizer[layout.non_empty])
        sums = self.xp.zeros((layout.n_segments, 4), np.int64)
        self._launch_per_tile_group(
            "quantize_targets",
            layout,
            row_indices,
            None,
            values,
            quantizers,
            to_weights_struct(out.weights),
            out.has_integer_weights,
            out.hessians,
            out.weighted_targets,
            sums,
        )
        return layout.insert_empty_ranges(sums.get())

    def sum_segments(self, entries: Array, ranges: Ranges, stats: RowStats) -> np.ndarray:
        layout = self._layouts.get_layout(ranges)
        sums = sum_segments_on_device(self.xp, entries, layout, to_stats_struct(stats))
        return layout.insert_empty_ranges(to_host(sums)[0])

    def run_length_encode(self, sorted_entries: Array, ranges: Ranges) -> tuple[Ranges, np.ndarray]:
        layout = self._layouts.get_layout(ranges)
        flags = self.xp.empty(layout.n_items, bool)
        self._launch_per_tile("flag_run_heads", layout, sorted_entries, flags)
        head_items = self.xp.flatnonzero(flags).get()
        n_runs = np.diff(np.searchsorted(head_items, layout.item_offsets))
        start = head_items + np.repeat(layout.segment_starts - layout.item_offsets[:-1], n_runs)
        run_lengths = np.diff(head_items, append=layout.n_items)
        return Ranges(start=start, stop=start + run_lengths), layout.insert_empty_ranges(n_runs)

    def find_lower_bound(
        self, sorted_entries: Array, ranges: Ranges, keys: np.ndarray
    ) -> np.ndarray:
        """Return the first position in each range whose key is at least its element of `keys`."""
        module, count = KernelModule(self.xp, "reduce"), len(ranges)
        queries = module.upload("KeyQuery", start=ranges.start, stop=ranges.stop, key=keys)
        positions = self.xp.empty(count, np.int64)
        module.launch("find_lower_bound", count, sorted_entries, queries, count, positions)
        return positions.get()

    def count_thresholds(
        self, sorted_entries: Array, ranges: Ranges, weights: Array | None, min_weight: np.ndarray
    ) -> np.ndarray:
        xp, layout = self.xp, self._layouts.get_layout(ranges)
        stats = to_stats_struct(RowStats(n_classes=2, weights=weights))
        sums = sum_segments_on_device(xp, sorted_entries, layout, stats)
        inputs = (layout, sorted_entries, stats["weights"])
        carry_outs = xp.zeros(layout.n_tiles + 1, np.uint64)
        self._launch_per_tile("sum_tile_weights", *inputs, carry_outs)
        device_min_weight = to_device(xp, min_weight[layout.non_empty])
        counts = xp.zeros(layout.n_segments, np.int64)
        self._launch_per_tile_group(
            "count_thresholds", *inputs, xp.cumsum(carry_outs), sums, device_min_weight, counts
        )
        return layout.insert_empty_ranges(counts.get())

    def assign_branches(
        self, sorted_entries: Array, ranges: Ranges, branch: np.ndarray, row_branch: Array
    ) -> None:
        if np.array_equal(ranges.start, ranges.stop):  # common: the ranges of missing values
            return
        layout = self._layouts.get_layout(ranges)
        device_branch = to_device(self.xp, branch[layout.non_empty].astype(np.uint8))
        self._launch_per_tile("assign_branches", layout, sorted_entries, device_branch, row_branch)

    def _upload_quantizers(self, quantizer: Quantizer) -> Array:
        return KernelModule(self.xp, "reduce").upload("Quantizer", **vars(quantizer))

    def _launch_per_tile(self, kernel_name: str, layout: SegmentLayout, *arguments: object) -> None:
        module = KernelModule(self.xp, "reduce")
        module.launch(kernel_name, layout.n_tile_threads, layout.struct, *arguments)

    def _launch_per_tile_group(
        self, kernel_name: str, layout: SegmentLayout, *arguments: object
    ) -> None:
        module = KernelModule(self.xp, "reduce")
        module.launch(kernel_name, layout.n_tile_group_threads, layout.struct, *arguments)
