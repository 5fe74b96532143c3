"""The Numba backend class, which divides each call into jobs and runs them on threads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exactree.backends.base import (
    BestSplits,
    LeafValues,
    LogLossTerms,
    QuantizedTargets,
    Quantizer,
    Ranges,
    RowMapping,
    RowStats,
    SplitParams,
    TraversalStarts,
    create_row_entries,
)
from exactree.backends.numba import log_loss, partition, predict, random_split, reduce, sort, split
from exactree.backends.numba.histogram_backend import HistogramMixin
from exactree.backends.numba.output_split import evaluate_output_splits
from exactree.backends.numba.tiling import create_tiles, split_evenly
from exactree.data.columns import ArrayColumns, Column
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import compute_offsets, to_host

# Rough costs in cells, which decide the number of threads and jobs.
_STEPS_PER_TREE = 16
_PASSES_PER_SORT = 4
_STEPS_PER_LOSS = 8

_MIN_ROWS_TO_INTERLEAVE = 1 << 16  # the targets and weights of fewer rows stay in a core's cache
_MIN_READS_TO_INTERLEAVE = 8  # per row, to amortize the copy


class NumbaBackend(HistogramMixin):
    name = "numba"

    def presort(self, columns: Sequence[Column], class_bits: np.ndarray | None) -> np.ndarray:
        n_rows = len(columns[0].values)
        payloads = create_row_entries(np, n_rows, class_bits)
        entries = np.empty((len(columns), n_rows), np.uint64)
        n_jobs = self._count_jobs(entries.size * _PASSES_PER_SORT)
        write_jobs, sort_jobs, first_feature = [], [], 0
        for values, missing_mask in _to_matrices(columns):
            keys = entries[first_feature : first_feature + values.shape[1]]
            layout, bits = (
                sort.BitLayout.from_dtype(values.dtype),
                values.view(f"u{values.itemsize}"),
            )
            n_parts = -(-n_jobs * len(keys) // len(entries))
            for rows in split_evenly(n_rows, n_parts):
                write_jobs.append((bits, layout, rows.start, rows.stop, keys))
            for features in split_evenly(len(keys), n_parts):
                sort_jobs.append((keys[features], layout, missing_mask))
            first_feature += len(keys)

        def sort_keys(keys: np.ndarray, layout: sort.BitLayout, missing_mask: np.ndarray) -> None:
            scratch = sort.SortScratch.from_buffer(self._get_scratch_buffer(n_rows)[:n_rows])
            sort.sort_keys(keys, layout, missing_mask, payloads, scratch)

        self.run_jobs(sort.write_keys, write_jobs, entries.size)
        self.run_jobs(sort_keys, sort_jobs, entries.size * _PASSES_PER_SORT)
        return entries

    def compact(self, entries: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
        compacted = np.empty((len(entries), np.count_nonzero(row_mask)), np.uint64)
        row_bits = _pack_bits(row_mask)
        jobs = [(column, row_bits, out) for column, out in zip(entries, compacted, strict=True)]
        self.run_jobs(partition.compact, jobs, entries.size)
        return compacted

    def compute_min_max(
        self, row_indices: np.ndarray, segments: Ranges, values: np.ndarray
    ) -> np.ndarray:
        chunks = self._split_ranges(row_indices, segments)
        out = np.empty((len(chunks.start), 2))
        self._run_over_chunks(reduce.compute_min_max, chunks, lambda part: (values, out[part]))
        return np.array(
            [chunks.reduce(np.minimum, out[:, 0]), chunks.reduce(np.maximum, out[:, 1])]
        )

    def quantize_weights(
        self,
        row_indices: np.ndarray,
        segments: Ranges,
        values: np.ndarray,
        quantizer: Quantizer,
        out: np.ndarray,
    ) -> None:
        chunks = self._split_ranges(row_indices, segments)
        records = chunks.repeat(reduce.to_quantizer_records(quantizer))
        self._run_over_chunks(
            reduce.quantize_weights, chunks, lambda part: (records[part], values, out)
        )

    def quantize_targets(
        self,
        entries: np.ndarray,
        segments: Ranges,
        values: np.ndarray,
        quantizer: Quantizer,
        out: QuantizedTargets,
    ) -> np.ndarray:
        chunks = self._split_ranges(entries, segments)
        records = chunks.repeat(reduce.to_quantizer_records(quantizer))
        sums = np.empty((len(records), 4), np.int64)
        self._run_over_chunks(
            reduce.quantize_targets, chunks, lambda part: (records[part], values, out, sums[part])
        )
        return chunks.reduce(np.add, sums)

    def sum_segments(self, entries: np.ndarray, ranges: Ranges, stats: RowStats) -> np.ndarray:
        chunks = self._split_ranges(entries, ranges)
        out = np.zeros((len(chunks.start), max(stats.n_classes, 2)), np.int64)
        self._run_over_chunks(
            reduce.sum_segments,
            chunks,
            lambda part: (stats.labels, stats.weighted_targets, stats.weights, out[part]),
        )
        return chunks.reduce(np.add, out)

    def run_length_encode(
        self, sorted_entries: np.ndarray, ranges: Ranges
    ) -> tuple[Ranges, np.ndarray]:
        (start, stop), run_counts = _to_contiguous(ranges), np.empty(len(ranges), np.int64)
        runs = np.empty((ranges.sizes.sum(), 2), np.int64)  # only written pages are committed
        n_runs = reduce.run_length_encode(sorted_entries.reshape(-1), start, stop, run_counts, runs)
        return Ranges(start=runs[:n_runs, 0].copy(), stop=runs[:n_runs, 1].copy()), run_counts

    def evaluate_splits(
        self, sorted_entries: np.ndarray, params: SplitParams, stats: RowStats
    ) -> BestSplits:
        (n_nodes, n_sums), n_features = params.node_sums.shape, len(params.features)
        tiles, n_cells = self._plan_tiles(sorted_entries, params.segments, n_features)
        if params.outputs is not None:
            return evaluate_output_splits(self, sorted_entries, params, stats, tiles, n_cells)
        stats = _interleave_stats(stats, n_cells) if params.feature_mask is None else stats
        # Tiles that share a node each write their own result, and the best is selected below.
        first_features = sorted({tile.features.start for tile in tiles})
        n_results = n_features if params.per_feature else len(first_features)
        splits = BestSplits.create_empty(n_nodes, n_results)
        kernel_params, results = (
            split.KernelParams.from_params(params),
            split.SplitResults(**vars(splits)),
        )

        def evaluate_tile(nodes: slice, features: slice) -> None:
            scratch = split.SplitScratch.allocate(n_sums, sorted_entries.shape)
            index = (
                split.PER_FEATURE if params.per_feature else first_features.index(features.start)
            )
            job = split.SplitJob.from_slices(nodes, features, result_index=index)
            split.evaluate_splits(
                sorted_entries, params.criterion, kernel_params, stats, job, scratch, results
            )

        self.run_jobs(evaluate_tile, tiles, n_cells)
        if params.per_feature:
            return splits
        return splits[:, 0] if n_results == 1 else splits[np.arange(n_nodes), splits.gain.argmax(1)]

    def evaluate_random_splits(
        self,
        matrix: np.ndarray,
        row_indices: np.ndarray,
        streams: np.ndarray,
        params: SplitParams,
        stats: RowStats,
        out: np.ndarray,
    ) -> BestSplits:
        """Return each node's best random split, and list its sides in its segment of `out`."""
        (n_nodes, n_sums), features = params.node_sums.shape, slice(0, len(params.features))
        splits, sizes = BestSplits.create_empty(n_nodes), params.segments.sizes
        inputs = (matrix, row_indices[0], streams, params.criterion)
        kernel_params, results = (
            split.KernelParams.from_params(params),
            split.SplitResults(**vars(splits)),
        )

        def evaluate_tile(nodes: slice, _: slice) -> None:
            draws = random_split.Draws.allocate(features.stop, n_sums, matrix.dtype)
            job = split.SplitJob.from_slices(nodes, features, result_index=0)
            random_split.evaluate_random_splits(
                *inputs, kernel_params, stats, job, draws, results, out[0]
            )

        n_cells = int(sizes.sum()) * features.stop
        self.run_jobs(evaluate_tile, create_tiles(sizes, 1, self._count_jobs(n_cells)), n_cells)
        return splits

    def count_thresholds(
        self,
        sorted_entries: np.ndarray,
        ranges: Ranges,
        weights: np.ndarray | None,
        min_weight: np.ndarray,
    ) -> np.ndarray:
        out, min_weight = np.empty(len(ranges), np.int64), np.ascontiguousarray(min_weight)
        (start, stop), entries = _to_contiguous(ranges), sorted_entries.reshape(-1)
        tiles, n_cells = self._plan_tiles(sorted_entries, ranges, 1)
        jobs = [(entries, start[p], stop[p], weights, min_weight[p], out[p]) for p, _ in tiles]
        self.run_jobs(reduce.count_thresholds, jobs, n_cells)
        return out

    def assign_branches(
        self, sorted_entries: np.ndarray, ranges: Ranges, branch: np.ndarray, row_branch: np.ndarray
    ) -> None:
        # Single-threaded, because rows of different ranges share cache lines of `row_branch`.
        (start, stop), branch = _to_contiguous(ranges), np.ascontiguousarray(branch, np.uint8)
        partition.assign_branches(sorted_entries.reshape(-1), start, stop, branch, row_branch)

    def partition(
        self,
        entries: np.ndarray,
        segments: Ranges,
        row_branch: np.ndarray,
        preserve_input: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty_like(entries) if preserve_input else entries
        start, stop = _to_contiguous(segments)
        right_bits, n_left = _pack_bits(row_branch), np.empty(len(start), np.int64)

        def partition_tile(nodes: slice, features: slice) -> None:
            buffer = self._get_scratch_buffer(entries.shape[1])
            counts = n_left[nodes] if features.start == 0 else np.empty_like(n_left[nodes])
            source, target = entries[features], out[features]
            partition.partition(
                source, target, start[nodes], stop[nodes], right_bits, buffer, counts
            )

        self.run_jobs(partition_tile, *self._plan_tiles(entries, segments, len(entries)))
        return out, n_left

    def compute_row_keys(self, sorted_entries: np.ndarray) -> np.ndarray:
        row_keys = np.empty(sorted_entries.shape, np.uint32)
        parts = split_evenly(len(sorted_entries), self._count_jobs(sorted_entries.size))
        jobs = [(sorted_entries[part], row_keys[part]) for part in parts]
        self.run_jobs(sort.compute_row_keys, jobs, sorted_entries.size)
        return row_keys

    def sort_sampled_features(
        self, row_indices: np.ndarray, row_keys: np.ndarray, params: SplitParams, out: np.ndarray
    ) -> None:
        kernel_params = split.KernelParams.from_params(params)

        def sort_tile(nodes: slice, features: slice) -> None:
            job = split.SplitJob.from_slices(nodes, features, result_index=0)
            scratch = sort.SortScratch.from_buffer(self._get_scratch_buffer(out.shape[1]))
            feature_buffer = np.empty(len(out), np.int64)
            sort.sort_sampled_features(
                row_indices[0], row_keys, kernel_params, job, scratch, feature_buffer, out
            )

        self.run_jobs(sort_tile, *self._plan_tiles(out, params.segments, len(params.features)))

    def partition_multiway(
        self, sorted_entries: np.ndarray, segments: Ranges, mapping: RowMapping
    ) -> np.ndarray:
        out = np.empty((len(sorted_entries), len(mapping.source_row)), np.uint64)
        offsets = np.bincount(mapping.source_row, minlength=mapping.n_source_rows + 1).cumsum()
        offsets, destinations = offsets.astype(np.uint32), np.empty((out.shape[1], 2), np.uint32)
        partition.invert_row_mapping(mapping.source_row, mapping.child_sizes, offsets, destinations)
        start, stop = _to_contiguous(segments)

        def partition_column(source: np.ndarray, target: np.ndarray) -> None:
            cursor = compute_offsets(mapping.child_sizes)
            partition.partition_multiway(source, start, stop, offsets, destinations, cursor, target)

        self.run_jobs(partition_column, zip(sorted_entries, out, strict=True), out.size)
        return out

    def compute_log_loss(
        self, raw_predictions: np.ndarray, labels: np.ndarray, out: LogLossTerms
    ) -> None:
        is_binary, n_steps = raw_predictions.shape[1] == 1, raw_predictions.size * _STEPS_PER_LOSS
        kernel = log_loss.compute_binary if is_binary else log_loss.compute_multiclass
        parts = split_evenly(len(labels), self._count_jobs(n_steps))
        jobs = [(raw_predictions, labels, part.start, part.stop, out) for part in parts]
        self.run_jobs(kernel, jobs, n_steps)

    def predict_leaves(
        self, forest: FlatForest, X: np.ndarray, starts: TraversalStarts | None = None
    ) -> np.ndarray:
        nodes = np.zeros(len(X), np.int32) if starts is None else starts.node.copy()
        parts, n_steps = self._split_rows(len(nodes), n_trees=1)
        depths = _compute_fast_path_depths(forest, np.zeros(1, np.int32), X)
        jobs: list[tuple[Any, ...]]
        if starts is None:
            jobs = [(forest, depths, X[part], None, nodes[part]) for part in parts]
        else:
            jobs = [(forest, depths, X, starts.row[part], nodes[part]) for part in parts]
        self.run_jobs(predict.predict_leaves, jobs, n_steps)
        return nodes

    def accumulate_predictions(
        self,
        forest: FlatForest,
        leaf_values: LeafValues,
        X: np.ndarray,
        raw_predictions: np.ndarray,
    ) -> None:
        parts, n_steps = self._split_rows(len(X), n_trees=len(leaf_values.root))
        depths = _compute_fast_path_depths(forest, leaf_values.root, X)

        def accumulate_rows(rows: slice) -> None:
            node_buffer = np.empty(predict.N_LANES, np.int32)
            predict.accumulate_predictions(
                forest, depths, leaf_values, X[rows], raw_predictions[rows], node_buffer
            )

        self.run_jobs(accumulate_rows, [(rows,) for rows in parts], n_steps)

    def _split_rows(self, n_rows: int, n_trees: int) -> tuple[list[slice], int]:
        """Return the rows of each prediction job, and the estimated cost of all of them."""
        n_steps = n_rows * n_trees * _STEPS_PER_TREE
        return split_evenly(n_rows, self._count_jobs(n_steps)), n_steps


def _to_matrices(columns: Sequence[Column]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `columns` as few 2-D arrays, each with its mask of missing rows or an empty mask."""
    no_mask = np.empty(0, bool)
    if isinstance(columns, ArrayColumns):
        return [(to_host(columns.array), no_mask)]
    return [
        (column.values[:, None], no_mask if column.missing is None else np.array(column.missing))
        for column in map(Column.to_host, columns)
    ]


def _interleave_stats(stats: RowStats, n_cells: int) -> RowStats:
    """Store each row's weighted target next to its weight, which halves the cache misses."""
    if stats.weighted_targets is None or stats.weights is None:
        return stats
    if not stats.weights.flags.c_contiguous:  # they are interleaved already
        return stats
    n_rows = len(stats.weighted_targets)
    if n_rows < _MIN_ROWS_TO_INTERLEAVE or n_cells < _MIN_READS_TO_INTERLEAVE * n_rows:
        return stats
    weighted_targets, weights = np.stack([stats.weighted_targets, stats.weights], axis=1).T
    return stats._replace(weighted_targets=weighted_targets, weights=weights)


def _compute_fast_path_depths(forest: FlatForest, roots: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Enable the fast path only if it saves more than checking the trees and `X` costs."""
    depths, n_steps = np.zeros(len(roots), np.int64), len(roots) * _STEPS_PER_TREE
    if len(forest.nodes) < len(X) * n_steps and X.shape[1] < 4 * n_steps:
        predict.compute_fast_path_depths(forest, roots, depths)
    return depths


def _to_contiguous(ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """Return contiguous `start` and `stop`, as Numba would compile again for strided arrays."""
    return np.ascontiguousarray(ranges.start), np.ascontiguousarray(ranges.stop)


def _pack_bits(row_flags: np.ndarray) -> np.ndarray:
    """Return one bit per row, which stays in cache at sizes where one byte per row would not."""
    return np.packbits(row_flags, bitorder="little")
