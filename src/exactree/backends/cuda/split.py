"""Launches split evaluation: plans the feature passes, runs them in groups, reads the results.

The kernels that compute gains depend on the row statistics; `_create_evaluator` selects them.
"""

import math
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from exactree.backends.base import BestSplits, LeftSides, RowStats, SplitParams
from exactree.backends.cuda.compiler import BATCH_SIZE, TILES_PER_WARP, WARP_THREADS
from exactree.backends.cuda.launch import MAX_GRID_DIM_Y, KernelModule, Struct, ceil_div
from exactree.backends.cuda.reduce import sum_left_sides, sum_segments_on_device, to_stats_struct
from exactree.backends.cuda.segments import LayoutCache, TileLayout
from exactree.backends.cuda.transfer import PackedBuffer, from_ordered_bits, upload_together
from exactree.backends.frontier import RawTargets
from exactree.utils.arrays import (
    Array,
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    to_host,
)

# A pass group's scratch memory is limited to the larger of these two amounts.
SCRATCH_BYTES_PER_ENTRY = 2
MIN_SCRATCH_BYTES = 1 << 26

_MIN_ROWS_PER_CLASS = 8  # in a tile group
_CONSTRAINT_FIELDS = ("direction", "min_value", "max_value")


class MissingOrder(IntEnum):
    """Mirrors the enum in `kernels/split_common.cuh`."""

    NONE_MISSING = 0
    MISSING_LAST = 1
    MISSING_FIRST = 2


def evaluate_splits(
    layouts: LayoutCache,
    sorted_entries: Array,
    params: SplitParams,
    stats: RowStats,
    xlog2x_table: Struct,
) -> BestSplits:
    if not len(params.segments) or not len(params.features):
        return BestSplits.create_empty(*_get_result_shape(params, len(params.segments)))
    return create_search(layouts, sorted_entries, params, stats, xlog2x_table).find_splits()


def create_search(
    layouts: LayoutCache,
    sorted_entries: Array,
    params: SplitParams,
    stats: RowStats,
    xlog2x_table: Struct,
) -> "SplitSearch":
    """Upload the nodes that `params` describes."""
    xp, quantizers = layouts.xp, None
    if params.quantizer is not None:
        quantizers = KernelModule(xp, "reduce").pack_structs("Quantizer", **vars(params.quantizer))
    has_targets = stats.weighted_targets is not None
    arrays = {
        "column_offsets": _get_column_offsets(params, sorted_entries),
        "node_sums": params.node_sums,
        "l2_regularization": params.l2_regularization if has_targets else None,
        "feature_mask": params.feature_mask,
        "min_weight": params.min_weight,
        "quantizers": quantizers,
    }
    inputs = upload_together(xp, arrays | _get_constraint_arrays(params))
    layout = layouts.get_layout(params.segments)
    return SplitSearch(xp, layout, sorted_entries, params, stats, xlog2x_table, inputs)


def _get_result_shape(params: SplitParams, n_nodes: int) -> tuple[int, ...]:
    return (n_nodes, len(params.features)) if params.per_feature else (n_nodes,)


def _get_column_offsets(params: SplitParams, sorted_entries: Array) -> np.ndarray:
    return params.features.astype(np.int64) * sorted_entries.shape[1]


def _get_constraint_arrays(params: SplitParams) -> dict[str, np.ndarray]:
    if (constraints := params.constraints) is None:
        return {}
    direction = constraints.direction[params.features].astype(np.int32)
    arrays = (direction, constraints.min_value, constraints.max_value)
    return dict(zip(_CONSTRAINT_FIELDS, arrays, strict=True))


class FeaturePasses:
    """The passes of all searched features on the device, in feature order."""

    def __init__(
        self, xp: ModuleType, sorted_entries: Array, params: SplitParams, has_missing: np.ndarray
    ) -> None:
        self.has_missing = has_missing
        counts = 1 + (has_missing & (not params.ignore_missing))
        self._offsets, feature_index = compute_offsets(counts), compute_segment_ids(counts)
        order = np.where(has_missing, MissingOrder.MISSING_LAST, MissingOrder.NONE_MISSING)
        is_rotated = compute_local_indices(counts) > 0
        self._passes = KernelModule(xp, "split_select").upload(
            "FeaturePass",
            column_offset=_get_column_offsets(params, sorted_entries)[feature_index],
            feature_index=feature_index,
            missing_order=np.where(is_rotated, MissingOrder.MISSING_FIRST, order[feature_index]),
        )

    def get_passes(self, features: slice) -> Array:
        start, stop, _ = features.indices(len(self.has_missing))
        return self._passes[int(self._offsets[start]) : int(self._offsets[stop])]


class SplitSearch:
    """The device state of one search, of at least one node and one feature.

    The nodes are those of `layout`. `inputs` has their device arrays, under the names that
    `create_search` uses, in place of those in `params`. Given `params.has_missing`, a search
    synchronizes only to download its results.
    """

    def __init__(
        self,
        xp: ModuleType,
        layout: TileLayout,
        sorted_entries: Array,
        params: SplitParams,
        stats: RowStats,
        xlog2x_table: Struct,
        inputs: dict[str, Any],
    ) -> None:
        self._xp, self._layout, self._inputs = xp, layout, inputs
        self._entries, self._params, self._xlog2x_table = sorted_entries, params, xlog2x_table
        self._module = KernelModule(xp, "split_select")
        self._evaluator = _create_evaluator(xp, layout, params, stats)
        self._stats, self._stats_struct = stats, to_stats_struct(stats)
        self._n_nodes, self._n_features = layout.n_segments, len(params.features)
        self._n_candidates = layout.n_tiles + self._n_nodes  # per pass
        self._n_results = math.prod(_get_result_shape(params, self._n_nodes))
        self.packed_splits = xp.full(self._n_results, -1, np.int64).view(np.uint64)
        self.params_struct = self._create_params_struct()

    def find_splits(self) -> BestSplits:
        self.evaluate_features()
        records = self._module.allocate("BestSplit", self._n_results, zeroed=True)
        self._gather_splits(records, None)
        return self._decode_splits(records)

    def find_and_sum_splits(self, targets: RawTargets | None) -> tuple[BestSplits, LeftSides]:
        """Weighted targets require `targets` and `params.quantizer`."""
        self.evaluate_features()
        module, n_sums = self._module, self._stats.n_classes or 4
        results = PackedBuffer(
            {
                "splits": ((self._n_results, module.get_struct_size("BestSplit")), np.uint8),
                "sides": ((self._n_nodes, module.get_struct_size("LeftSide")), np.uint8),
                "sums": ((self._n_nodes, n_sums), np.int64),
            }
        )
        buffer = self._xp.zeros(results.n_bytes, np.uint8)
        splits, sides, sums = results.get_views(buffer).values()
        self._gather_splits(splits, sides)
        sum_left_sides(
            self._xp,
            self._entries,
            self._layout,
            sides,
            stats=self._stats,
            targets=targets,
            quantizers=self._inputs["quantizers"],
            out=sums,
        )
        splits, sides, sums = results.get_views(to_host(buffer)).values()
        sides = module.download("LeftSide", sides)
        return self._decode_splits(splits), LeftSides(
            start=sides["column_offset"] + self._params.segments.start,
            n_present=sides["n_present"].astype(np.int64),
            n_missing=sides["n_missing"].astype(np.int64),
            sums=sums,
        )

    def evaluate_features(self, passes: FeaturePasses | None = None) -> None:
        """Leave the results in `packed_splits` and `params_struct`. `passes` saves an upload."""
        has_missing = self._count_present()
        passes = passes or FeaturePasses(self._xp, self._entries, self._params, has_missing)
        group_size = self._compute_features_per_group(2 if has_missing.any() else 1)
        for start in reversed(range(0, self._n_features, group_size)):  # as `break_ties` requires
            self._evaluate_group(slice(start, start + group_size), passes)

    def _count_present(self) -> np.ndarray:
        """Count the non-missing values, and return a mask of the features that may lack some."""
        known, n_present = self._params.has_missing, self.params_struct["n_present"]
        found = self._xp.zeros(self._n_features, bool) if known is None else None
        if n_present is not None:
            inputs = (self._layout.struct, self.params_struct, self._inputs["column_offsets"])
            self._module.launch("count_present", n_present.size, *inputs, n_present, found)
        return to_host(cast(Array, found)) if known is None else known

    def _compute_features_per_group(self, passes_per_feature: int) -> int:
        candidate_bytes = self._n_candidates * self._module.get_struct_size("SplitCandidate")
        bytes_per_pass = self._evaluator.scratch_bytes_per_pass + candidate_bytes
        if self._params.ignore_missing:
            context_bytes = self._n_nodes * self._evaluator.module.get_struct_size("NodeContext")
            bytes_per_pass += self._params.node_sums.nbytes + context_bytes
        budget = max(SCRATCH_BYTES_PER_ENTRY * self._entries.size, MIN_SCRATCH_BYTES)
        return max(min(budget // bytes_per_pass, MAX_GRID_DIM_Y) // passes_per_feature, 1)

    def _evaluate_group(self, features: slice, passes: FeaturePasses) -> None:
        has_missing = bool(passes.has_missing[features].any())
        group = self._create_pass_group(passes.get_passes(features), has_missing)
        drops_missing = self._params.ignore_missing and has_missing
        column_offsets = self._inputs["column_offsets"][features] if drops_missing else None
        arguments = _KernelArguments(
            layout=self._layout.struct,
            params=self.params_struct,
            group=group,
            gain_inputs=self._create_gain_inputs(column_offsets),
            stats=self._stats_struct,
        )
        self._evaluator.evaluate_passes(arguments)
        size = (self._n_candidates, group["n_passes"])
        self._module.launch("break_ties", size, *arguments.common, self.packed_splits)

    def _gather_splits(self, records: Array, left_sides: Array | None) -> None:
        self._module.launch(
            "gather_best_splits",
            self._n_results,
            self._layout.struct,
            self.params_struct,
            self.packed_splits,
            self._inputs["column_offsets"],
            self._entries.shape[1],
            records,
            left_sides,
        )

    def _decode_splits(self, records: Array) -> BestSplits:
        splits = self._module.download("BestSplit", records)
        splits = splits.reshape(_get_result_shape(self._params, self._n_nodes))
        return BestSplits(
            gain=from_ordered_bits(splits["gain"]),
            feature=splits["feature"].astype(np.int64),
            position=splits["position"].astype(np.int64),
            n_present=splits["n_present"].astype(np.int64),
            missing_left=splits["missing_left"].copy(),
        )

    def _create_params_struct(self) -> Struct:
        xp, params, inputs = self._xp, self._params, self._inputs
        is_complete = params.has_missing is not None and not params.has_missing.any()
        shape = (self._n_features, self._n_nodes)
        return Struct(
            sorted_entries=self._entries,
            feature_mask=inputs["feature_mask"],
            min_weight=inputs["min_weight"],
            n_present=None if is_complete else xp.empty(shape, np.uint32),
            best_gains=xp.zeros(self._n_results, np.uint64),
            constraints=Struct({name: inputs.get(name) for name in _CONSTRAINT_FIELDS}),
            n_features=self._n_features,
            min_rows=min(params.min_rows, self._entries.shape[1]),
            min_weight_per_feature=params.min_weight.ndim == 2,
            ignore_missing=params.ignore_missing,
            per_feature=params.per_feature,
        )

    def _create_pass_group(self, passes: Array, has_missing: bool) -> Struct:
        shape = (len(passes), self._n_candidates)
        return Struct(
            passes=passes,
            candidates=self._module.allocate("SplitCandidate", *shape, zeroed=True),
            n_passes=len(passes),
            is_dense=self._inputs["feature_mask"] is None and not has_missing,
        )

    def _create_gain_inputs(self, column_offsets: Array | None) -> Struct:
        """With `column_offsets`, the parents are the nodes' non-missing rows in those columns."""
        module, node_sums, n_parent_sets = self._evaluator.module, self._inputs["node_sums"], 1
        if column_offsets is not None:
            node_sums = sum_segments_on_device(
                self._xp, self._entries, self._layout, self._stats_struct, column_offsets
            )
            n_parent_sets = len(column_offsets)
        gain_inputs = Struct(
            parents=module.allocate("NodeContext", n_parent_sets, self._n_nodes),
            node_sums=node_sums,
            l2_regularization=self._inputs["l2_regularization"],
            xlog2x_table=self._xlog2x_table,
            pass_stride=0 if column_offsets is None else self._n_nodes,
        )
        module.launch(
            "init_node_contexts",
            (self._n_nodes, n_parent_sets),
            gain_inputs,
            self._n_nodes,
            self._stats_struct["n_sums"],
            self._inputs["node_sums"],
            gain_inputs["parents"],
        )
        return gain_inputs


class _KernelArguments(NamedTuple):
    """The leading arguments of the `evaluate_splits` kernels, in order."""

    layout: Struct
    params: Struct
    group: Struct
    gain_inputs: Struct
    stats: Struct

    @property
    def common(self) -> tuple[Struct, Struct, Struct]:
        """The leading arguments of every kernel that takes a pass group."""
        return self.layout, self.params, self.group


class _Evaluator(Protocol):
    module: KernelModule
    scratch_bytes_per_pass: int

    def evaluate_passes(self, arguments: _KernelArguments) -> None:
        """Update the best gains with the group's passes, and record the split candidates."""


def _create_evaluator(
    xp: ModuleType, layout: TileLayout, params: SplitParams, stats: RowStats
) -> _Evaluator:
    criterion = type(params.criterion).__name__  # also the name of its struct in `criteria.cuh`
    if stats.labels is not None:
        module = KernelModule(xp, "split_multiclass", criterion)
        return _MulticlassEvaluator(module, layout, stats.n_classes)
    if stats.weighted_targets is None and stats.weights is None:
        module = KernelModule(xp, "split_binary", criterion)
        return _PairEvaluator(module, layout, carry_dtype=np.dtype(np.uint32), n_carries=1)
    module = KernelModule(xp, "split_pairs", criterion)
    return _PairEvaluator(module, layout, carry_dtype=np.dtype(np.uint64), n_carries=2)


class _PairEvaluator:
    """For nodes with two sums. A tile's carry-out is `n_carries` numbers of `carry_dtype`."""

    def __init__(
        self, module: KernelModule, layout: TileLayout, carry_dtype: np.dtype, n_carries: int
    ) -> None:
        self.module, self._layout = module, layout
        self._carry_dtype, self._n_carries = carry_dtype, n_carries
        carry_bytes = 2 * n_carries * carry_dtype.itemsize  # the carry-outs and their prefix sums
        bytes_per_tile = module.get_struct_size("TileSummary") + carry_bytes
        self.scratch_bytes_per_pass = layout.n_tiles * bytes_per_tile

    def evaluate_passes(self, arguments: _KernelArguments) -> None:
        module, xp, n_tiles = self.module, self.module.xp, self._layout.n_tiles
        n_passes, common = arguments.group["n_passes"], arguments.common
        summaries = module.allocate("TileSummary", n_passes, n_tiles)
        carry_outs = xp.zeros(self._n_carries * n_passes * n_tiles + 1, self._carry_dtype)
        size = (self._layout.n_tile_threads, ceil_div(n_passes, BATCH_SIZE))
        module.launch("summarize_tiles", size, *common, arguments.stats, summaries, carry_outs)
        prefix_sums = xp.cumsum(carry_outs, dtype=self._carry_dtype)
        sums = Struct(summaries=summaries, prefix_sums=prefix_sums)
        module.launch("init_lower_bound", (n_tiles, n_passes), *common, arguments.gain_inputs, sums)
        module.launch("evaluate_splits", (n_tiles, n_passes), *arguments, sums)


class _MulticlassEvaluator:
    """For three or more classes."""

    def __init__(self, module: KernelModule, layout: TileLayout, n_classes: int) -> None:
        self.module, self._layout = module, layout
        group_size = max(TILES_PER_WARP, ceil_div(n_classes * _MIN_ROWS_PER_CLASS, WARP_THREADS))
        n_groups = ceil_div(layout.n_tiles, group_size)
        self._tile_groups = Struct(size=group_size, count=n_groups)
        self._n_counters = n_groups * n_classes  # per pass
        carry_bytes = 2 * 8  # a uint64 carry-out and its prefix sum
        bytes_per_counter = module.get_struct_size("ClassCounter") + carry_bytes
        self.scratch_bytes_per_pass = self._n_counters * bytes_per_counter

    def evaluate_passes(self, arguments: _KernelArguments) -> None:
        module, xp, tile_groups = self.module, self.module.xp, self._tile_groups
        n_passes = arguments.group["n_passes"]
        carry_outs = xp.zeros(n_passes * self._n_counters + 1, np.uint64)
        size = (self._layout.n_tile_threads, n_passes)
        inputs = (*arguments.common, arguments.stats, tile_groups)
        module.launch("build_class_histograms", size, *inputs, carry_outs)
        counters = module.allocate("ClassCounter", n_passes, self._n_counters)
        prefix_sums = xp.cumsum(carry_outs)
        size = (tile_groups["count"] * WARP_THREADS, n_passes)
        module.launch("evaluate_splits", size, *arguments, tile_groups, prefix_sums, counters)
