"""The histogram methods of `NumpyBackend`."""

import numpy as np

from exactree.backends.base import MISSING_KEY, BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.cpu import HostBackend
from exactree.backends.histograms import (
    NO_SLOT,
    TARGET_SUM,
    WEIGHT,
    BinLayout,
    BinnedFeatures,
    HistogramNodes,
    HistogramRequest,
    PartitionRules,
)
from exactree.backends.numpy.histogram_split import HistogramSearch
from exactree.backends.numpy.row_stats import gather_histogram_sums, gather_ranges, get_rows
from exactree.backends.slot_partition import partition_by_slot
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    split_into_batches,
)

_BINS_PER_BATCH = 1 << 16  # over all nodes, so that the temporaries fit in cache


class HistogramMixin(HostBackend):
    row_index_dtype = np.uint64
    partition_by_slot = staticmethod(partition_by_slot)

    def choose_group_size(self, n_features: int, n_bins: int) -> int:
        return 1

    def compute_row_bins(
        self, sorted_entries: np.ndarray, layout: BinLayout, group_size: int
    ) -> np.ndarray:
        row_bins = np.empty((*sorted_entries.shape, 1), np.uint16)
        for feature, entries in enumerate(sorted_entries):
            bins = slice(*layout.first_bin[feature : feature + 2])
            sizes = layout.stop[bins] - layout.start[bins]
            in_key_order = np.roll(np.arange(len(sizes), dtype=np.uint16), -1)
            row_bins[feature, get_rows(entries), 0] = in_key_order.repeat(sizes[in_key_order])
        return row_bins

    def build_histograms(
        self,
        features: BinnedFeatures,
        row_indices: np.ndarray,
        request: HistogramRequest,
        stats: RowStats,
        histograms: np.ndarray,
    ) -> None:
        entries, sizes = gather_ranges(row_indices, request.segments), request.segments.sizes
        row_sums, offsets = gather_histogram_sums(entries, stats), compute_offsets(sizes)
        centered = row_sums[TARGET_SUM] - request.nodes.pivot.repeat(sizes) * row_sums[WEIGHT]
        table_rows = get_rows(entries) - request.nodes.row_offset.repeat(sizes)
        all_columns = [table_rows, *row_sums, np.maximum(centered, 0)]

        def build_feature(feature: int) -> None:
            (nodes,), columns = request.feature_mask[:, feature].nonzero(), all_columns
            if len(nodes) < len(sizes):
                selected = concatenate_ranges(offsets[nodes], sizes[nodes])
                columns = [column.take(selected) for column in columns]
            start, stop = features.layout.first_bin[feature : feature + 2]
            cells = (np.arange(len(nodes)) * (stop - start)).repeat(sizes[nodes])
            cells += features.row_bins[feature, :, 0].take(columns[0])
            sums = np.zeros((len(columns) - 1, len(nodes), stop - start), np.int64)
            for out, values in zip(sums, columns[1:], strict=True):
                np.add.at(out.reshape(-1), cells, values)
            sums, parent_slot = sums.cumsum(axis=2).transpose(1, 2, 0), request.parent_slot[nodes]
            histograms[request.nodes.slot[nodes], start:stop] = sums
            has_parent = parent_slot != NO_SLOT
            histograms[parent_slot[has_parent], start:stop] -= sums[has_parent]

        (enabled,) = request.feature_mask.any(axis=0).nonzero()
        self.run_jobs(build_feature, zip(enabled), len(entries) * len(enabled))

    def evaluate_histograms(
        self,
        features: BinnedFeatures,
        histograms: np.ndarray,
        nodes: HistogramNodes,
        row_slot: np.ndarray,
        params: SplitParams,
        stats: RowStats,
    ) -> tuple[BestSplits, np.ndarray]:
        search = HistogramSearch(features, histograms, nodes, row_slot, params, stats)
        best, (node, index) = BestSplits.create_empty(len(nodes)), params.enabled_pairs
        feature, offsets = params.features[index], node.searchsorted(np.arange(len(nodes) + 1))
        n_bins = np.diff(compute_offsets(np.diff(features.layout.first_bin)[feature])[offsets])
        batches = [
            slice(offsets[batch.start], offsets[batch.stop])
            for batch in split_into_batches(n_bins, _BINS_PER_BATCH)
        ]
        jobs = [(node[pairs], feature[pairs], best) for pairs in batches]
        self.run_jobs(search.find_best_splits, jobs, int(n_bins.sum()))
        return best, search.find_boundary_rows(best)

    def partition_by_rules(
        self,
        features: BinnedFeatures,
        row_indices: np.ndarray,
        segments: Ranges,
        rules: PartitionRules,
        row_slot: np.ndarray,
    ) -> np.ndarray:
        entries, node = gather_ranges(row_indices, segments), compute_segment_ids(segments.sizes)
        rows = get_rows(entries)
        cells = (rules.feature * features.row_keys.shape[1] - rules.row_offset)[node] + rows
        keys, thresholds = (
            features.row_keys.take(cells),
            features.row_keys[rules.feature, rules.high_row],
        )
        branch = np.where(keys == MISSING_KEY, rules.missing_branch[node], keys >= thresholds[node])
        if len(by_table := (rules.table_offset >= 0)[node].nonzero()[0]):
            indices = rules.table_offset[node[by_table]] + features.row_bins.take(cells[by_table])
            branch[by_table] = rules.branch_table[indices]
        is_moved = branch == rules.moved_branch[node]
        row_slot[rows[is_moved]] = rules.new_slot[node[is_moved]]
        left, right = entries[branch == 0], entries[branch == 1]
        out = np.empty_like(row_indices)
        out[0, concatenate_ranges(segments.start, rules.n_left)] = left
        right_sizes = segments.sizes - rules.n_left
        out[0, concatenate_ranges(segments.start + rules.n_left, right_sizes)] = right
        return out
