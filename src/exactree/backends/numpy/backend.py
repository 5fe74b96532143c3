"""The NumPy backend class, which holds the short kernels and delegates the others."""

from collections.abc import Sequence

import numpy as np

from exactree.backends import log_loss, score_math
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
    get_key,
)
from exactree.backends.elementary import softmax
from exactree.backends.multiway_partition import MultiwayPartition
from exactree.backends.numpy import predict, sort, split
from exactree.backends.numpy.histogram_backend import HistogramMixin
from exactree.backends.numpy.row_stats import gather_labels, gather_ranges, gather_weights, get_rows
from exactree.backends.output_split import evaluate_output_splits
from exactree.data.columns import Column
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    find_segment_argmax,
    split_into_batches,
    sum_by_segment,
)

_BATCH_SIZE = 1 << 18  # entries: enough to amortize NumPy's call overhead, and still fit in cache
_LOSS_BLOCK_CELLS = 1 << 14  # rows * outputs whose temporaries fit in cache


class NumpyBackend(HistogramMixin):
    name = "numpy"

    def presort(self, columns: Sequence[Column], class_bits: np.ndarray | None) -> np.ndarray:
        payloads = create_row_entries(np, len(columns[0].values), class_bits)
        return sort.presort(self, [column.to_host() for column in columns], payloads)

    def compact(self, entries: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
        compacted = np.empty((len(entries), np.count_nonzero(row_mask)), np.uint64)

        def compact_column(column: np.ndarray, out: np.ndarray) -> None:
            np.compress(row_mask[get_rows(column)], column, out=out)

        self.run_jobs(compact_column, zip(entries, compacted, strict=True), entries.size)
        return compacted

    def compute_min_max(
        self, row_indices: np.ndarray, segments: Ranges, values: np.ndarray
    ) -> np.ndarray:
        values = values[get_rows(gather_ranges(row_indices, segments))]
        starts = compute_offsets(segments.sizes)[:-1]
        return np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])

    def quantize_weights(
        self,
        row_indices: np.ndarray,
        segments: Ranges,
        values: np.ndarray,
        quantizer: Quantizer,
        out: np.ndarray,
    ) -> None:
        rows, z, resolution = _normalize_values(row_indices, segments, values, quantizer)
        out[rows] = np.maximum(np.rint(z * resolution), 1)

    def quantize_targets(
        self,
        entries: np.ndarray,
        segments: Ranges,
        values: np.ndarray,
        quantizer: Quantizer,
        out: QuantizedTargets,
    ) -> np.ndarray:
        rows, z, resolution = _normalize_values(entries, segments, values, quantizer)
        terms = np.empty((4, len(rows)), np.int64)
        terms[2] = weights = 1 if out.weights is None else out.weights[rows]
        terms[0] = weights if out.hessians is None else out.hessians[rows]
        terms[1] = score_math.apply_weight(z * resolution, weights, out.has_integer_weights)
        terms[3] = score_math.apply_weight(z * z * resolution, weights, out.has_integer_weights)
        out.weighted_targets[rows] = terms[1]
        return sum_by_segment(terms.T, segments.sizes)

    def sum_segments(self, entries: np.ndarray, ranges: Ranges, stats: RowStats) -> np.ndarray:
        entries = gather_ranges(entries, ranges)
        weights = gather_weights(entries, stats.weights)
        if stats.weighted_targets is not None:
            weighted_targets = stats.weighted_targets[get_rows(entries)]
            return sum_by_segment(np.stack([weights, weighted_targets], axis=1), ranges.sizes)
        bins = compute_segment_ids(ranges.sizes) * stats.n_classes + gather_labels(entries, stats)
        # bincount adds in float64, which is exact for weights that sum to less than 2^53.
        sums = np.bincount(bins, weights, len(ranges) * stats.n_classes)
        return sums.astype(np.int64).reshape(len(ranges), stats.n_classes)

    def run_length_encode(
        self, sorted_entries: np.ndarray, ranges: Ranges
    ) -> tuple[Ranges, np.ndarray]:
        positions = concatenate_ranges(ranges.start, ranges.sizes)
        keys = get_key(sorted_entries.reshape(-1)[positions])
        is_boundary = np.ones(len(keys) + 1, bool)
        is_boundary[1:-1] = keys[1:] != keys[:-1]
        range_offsets = compute_offsets(ranges.sizes)
        is_boundary[range_offsets] = True
        run_offsets = np.flatnonzero(is_boundary)
        start = positions[run_offsets[:-1]]
        runs = Ranges(start=start, stop=start + np.diff(run_offsets))
        return runs, np.diff(np.searchsorted(run_offsets, range_offsets))

    def evaluate_splits(
        self, sorted_entries: np.ndarray, params: SplitParams, stats: RowStats
    ) -> BestSplits:
        if params.outputs is not None:
            return evaluate_output_splits(self, sorted_entries, params, stats)
        n_nodes, n_features = len(params.segments), len(params.features)
        splits = BestSplits.create_empty(n_nodes, n_features)
        node, feature_index = params.enabled_pairs
        if len(node):
            sizes = params.segments.sizes[node]
            jobs = [
                (sorted_entries, params, stats, node[batch], feature_index[batch])
                for batch in split_into_batches(sizes, _BATCH_SIZE)
            ]
            results = self.run_jobs(split.evaluate_pairs, jobs, int(sizes.sum()))
            splits[node, feature_index] = BestSplits.concatenate(results)
        if params.per_feature:
            return splits
        best = find_segment_argmax(splits.gain.reshape(-1), np.arange(n_nodes + 1) * n_features)
        return splits[np.divmod(best, n_features)]

    def count_thresholds(
        self,
        sorted_entries: np.ndarray,
        ranges: Ranges,
        weights: np.ndarray | None,
        min_weight: np.ndarray,
    ) -> np.ndarray:
        runs, run_counts = self.run_length_encode(sorted_entries, ranges)
        entry_weights = gather_weights(gather_ranges(sorted_entries, runs), weights)
        prefix_sums = compute_offsets(sum_by_segment(entry_weights, runs.sizes))
        offsets = compute_offsets(run_counts)
        left_weight = prefix_sums[1:] - prefix_sums[offsets[:-1]].repeat(run_counts)
        right_weight = prefix_sums[offsets[1:]].repeat(run_counts) - prefix_sums[1:]
        is_valid = np.minimum(left_weight, right_weight) >= min_weight.repeat(run_counts)
        return sum_by_segment(is_valid, run_counts)

    def assign_branches(
        self, sorted_entries: np.ndarray, ranges: Ranges, branch: np.ndarray, row_branch: np.ndarray
    ) -> None:
        rows = get_rows(gather_ranges(sorted_entries, ranges))
        row_branch[rows] = np.repeat(branch, ranges.sizes)

    def partition(
        self,
        entries: np.ndarray,
        segments: Ranges,
        row_branch: np.ndarray,
        preserve_input: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        partitioned = np.empty_like(entries) if preserve_input else entries
        positions = concatenate_ranges(segments.start, segments.sizes)
        n_right = sum_by_segment(row_branch[get_rows(entries[0, positions])], segments.sizes)
        n_left = segments.sizes - n_right
        left_positions = concatenate_ranges(segments.start, n_left)
        right_positions = concatenate_ranges(segments.start + n_left, n_right)
        row_goes_right = row_branch.view(bool)

        def partition_column(column: np.ndarray, out: np.ndarray) -> None:
            segment_entries = column.take(positions)
            goes_right = row_goes_right.take(get_rows(segment_entries))
            out[left_positions] = segment_entries.compress(~goes_right)
            out[right_positions] = segment_entries.compress(goes_right)

        jobs = zip(entries, partitioned, strict=True)
        self.run_jobs(partition_column, jobs, len(entries) * len(positions))
        return partitioned, n_left

    def compute_row_keys(self, sorted_entries: np.ndarray) -> np.ndarray:
        row_keys = np.empty(sorted_entries.shape, np.uint32)
        for column, out in zip(sorted_entries, row_keys, strict=True):
            out[get_rows(column)] = get_key(column)
        return row_keys

    def sort_sampled_features(
        self, row_indices: np.ndarray, row_keys: np.ndarray, params: SplitParams, out: np.ndarray
    ) -> None:
        sort.sort_sampled_features(row_indices, row_keys, params, out)

    def partition_multiway(
        self, sorted_entries: np.ndarray, segments: Ranges, mapping: RowMapping
    ) -> np.ndarray:
        out = np.empty((len(sorted_entries), len(mapping.source_row)), np.uint64)
        partition = MultiwayPartition(np, segments, mapping)
        self.run_jobs(partition.apply, zip(sorted_entries, out, strict=True), out.size)
        return out

    def compute_log_loss(
        self, raw_predictions: np.ndarray, labels: np.ndarray, out: LogLossTerms
    ) -> None:
        n_rows, n_outputs = raw_predictions.shape
        n_classes, block_rows = max(n_outputs, 2), max(_LOSS_BLOCK_CELLS // n_outputs, 256)
        output_classes = np.arange(n_classes - n_outputs, n_classes)[:, None]
        for start in range(0, n_rows, block_rows):
            rows = slice(start, start + block_rows)
            proba = softmax(raw_predictions[rows]).T
            label_proba = proba[np.minimum(labels[rows], n_classes - 1), np.arange(proba.shape[1])]
            out.losses[rows] = log_loss.compute_loss(label_proba)
            out.negative_gradients[:, rows] = (labels[rows] == output_classes) - proba[-n_outputs:]
            out.hessians[:, rows] = log_loss.compute_hessian(proba[-n_outputs:])

    def predict_leaves(
        self, forest: FlatForest, X: np.ndarray, starts: TraversalStarts | None = None
    ) -> np.ndarray:
        starts = starts or TraversalStarts(row=np.arange(len(X)), node=np.zeros(len(X), np.int32))
        n_starts = len(starts.row)
        batches = [slice(first, first + _BATCH_SIZE) for first in range(0, n_starts, _BATCH_SIZE)]
        jobs = [(forest, X, starts.row[batch], starts.node[batch]) for batch in batches]
        end_nodes = self.run_jobs(predict.predict_leaves, jobs, n_starts)
        return np.concatenate([np.empty(0, np.int32), *end_nodes])

    def accumulate_predictions(
        self,
        forest: FlatForest,
        leaf_values: LeafValues,
        X: np.ndarray,
        raw_predictions: np.ndarray,
    ) -> None:
        rows, n_outputs = np.arange(len(X)), leaf_values.value.shape[1]
        for root, first_output in zip(leaf_values.root, leaf_values.first_output, strict=True):
            starts = TraversalStarts(row=rows, node=np.full(len(rows), root))
            leaves = self.predict_leaves(forest, X, starts)
            raw_predictions[:, first_output : first_output + n_outputs] += leaf_values.value[leaves]


def _normalize_values(
    entries: np.ndarray, segments: Ranges, values: np.ndarray, quantizer: Quantizer
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the segments' rows, with each row's `(value - center) / unit` and resolution."""
    rows = get_rows(gather_ranges(entries, segments))
    quantizer = quantizer[compute_segment_ids(segments.sizes)]
    return rows, (values[rows] - quantizer.center) / quantizer.unit, quantizer.resolution
