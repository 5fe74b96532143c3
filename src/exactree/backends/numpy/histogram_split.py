"""Split evaluation from histograms: score the edges, then scan the bins that may beat them."""

from dataclasses import dataclass

import numpy as np

from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams, get_key, offset_rows
from exactree.backends.gain import check_constraints, compute_gains, compute_weight
from exactree.backends.gain_bounds import (
    Point,
    Polygon,
    compute_corners,
    compute_tolerance,
    subtract_tolerance,
)
from exactree.backends.histograms import (
    POSITIVE_SUM,
    ROW_COUNT,
    TARGET_SUM,
    WEIGHT,
    BinnedFeatures,
    HistogramNodes,
)
from exactree.backends.numpy.row_stats import gather_histogram_sums, get_rows
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    split_into_batches,
)
from exactree.utils.records import Records

_ENTRIES_PER_BATCH = 1 << 18


@dataclass(eq=False)
class _Splits(Records):
    """Candidate splits, each before one of its node's entries in a bin."""

    node: np.ndarray
    feature: np.ndarray
    bin: np.ndarray
    missing_left: np.ndarray
    position: np.ndarray
    left: np.ndarray  # (n, 4), as in a histogram


@dataclass(frozen=True)
class HistogramSearch:
    features: BinnedFeatures
    histograms: np.ndarray
    nodes: HistogramNodes
    row_slot: np.ndarray
    params: SplitParams
    stats: RowStats

    def find_best_splits(self, node: np.ndarray, feature: np.ndarray, out: BestSplits) -> None:
        """Search these pairs, which must include all of their nodes' enabled features."""
        edges, bin_sums = self._list_edges(node, feature)
        gain, best_gain = self._compute_valid_gains(edges), np.full(len(self.nodes), -np.inf)
        np.maximum.at(best_gain, edges.node, gain)
        layout = self.features.layout
        has_candidates = (bin_sums[:, ROW_COUNT] > 1) & ~layout.is_constant[edges.bin]
        scanned, bin_sums = edges[has_candidates], bin_sums[has_candidates]
        scanned = scanned[self._may_improve(scanned, bin_sums, best_gain)]

        finalists = [edges[(gain == best_gain[edges.node]) & (gain > -np.inf)]]
        sizes = layout.stop[scanned.bin] - layout.start[scanned.bin]
        for batch in split_into_batches(sizes, _ENTRIES_PER_BATCH) if len(sizes) else ():
            splits = self._scan_bins(scanned[batch])
            gain = self._compute_valid_gains(splits)
            np.maximum.at(best_gain, splits.node, gain)
            finalists.append(splits[(gain == best_gain[splits.node]) & (gain > -np.inf)])
        self._write_best(_Splits.concatenate(finalists), out)

    def find_boundary_rows(self, best: BestSplits) -> np.ndarray:
        """Return rows with the values of each node's entries at `position - 1` and `position`."""
        layout, rows = self.features.layout, np.zeros((len(best), 2), np.int64)
        for node in np.flatnonzero(best.gain > -np.inf):
            feature, slot = best.feature[node], self.nodes.slot[node]
            first_bin, stop_bin = layout.first_bin[feature : feature + 2]
            counts = self.histograms[slot, first_bin:stop_bin, ROW_COUNT]
            for side in range(2):
                rank = counts[0] + max(best.position[node] + side - 1, 0)
                index = counts.searchsorted(rank, "right")
                bin_index = first_bin + index
                rows[node, side] = layout.first_row[bin_index]
                if not layout.is_constant[bin_index]:
                    positions = slice(layout.start[bin_index], layout.stop[bin_index])
                    bin_rows = get_rows(self.features.sorted_entries[feature, positions])
                    bin_slots = self.row_slot[bin_rows + self.nodes.row_offset[node]]
                    node_rows = bin_rows[bin_slots == slot]
                    rows[node, side] = node_rows[rank - counts[index - 1]]
        return rows

    def _list_edges(self, node: np.ndarray, feature: np.ndarray) -> tuple[_Splits, np.ndarray]:
        """Return the edge before each occupied bin, for each missing side, and the bin's sums."""
        first_bin, sums = self.features.layout.first_bin, self.histograms.reshape(-1, 4)
        n_bins = first_bin[feature + 1] - first_bin[feature] - 1
        missing_cells = self.nodes.slot[node] * first_bin[-1] + first_bin[feature]
        cells, pair = concatenate_ranges(missing_cells + 1, n_bins), compute_segment_ids(n_bins)
        (occupied,) = (sums[cells, ROW_COUNT] > sums[cells - 1, ROW_COUNT]).nonzero()
        repeated = occupied[sums[missing_cells, ROW_COUNT][pair[occupied]] > 0]
        index = np.concatenate([occupied, repeated])
        cells, pair, missing_left = (
            cells[index],
            pair[index],
            np.arange(len(index)) >= len(occupied),
        )
        start, missing = sums.take(cells - 1, axis=0), sums.take(missing_cells[pair], axis=0)
        edges = _Splits(
            node=node[pair],
            feature=feature[pair],
            bin=cells % first_bin[-1],
            missing_left=missing_left,
            position=start[:, ROW_COUNT] - missing[:, ROW_COUNT],
            left=start - missing * ~missing_left[:, None],
        )
        return edges, sums.take(cells, axis=0) - start

    def _may_improve(
        self, edges: _Splits, bin_sums: np.ndarray, best_gain: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the bins whose upper bound reaches their node's `best_gain`."""
        params, node, start, stop = self.params, edges.node, edges.left, edges.left + bin_sums
        criterion, min_weight = params.criterion, params.min_weight[node]
        weight = compute_weight(params.node_sums, criterion)
        polygon = Polygon(
            start=Point(weight=start[:, WEIGHT], target_sum=start[:, TARGET_SUM]),
            stop=Point(weight=stop[:, WEIGHT], target_sum=stop[:, TARGET_SUM]),
            pivot=self.nodes.pivot[node],
            positive_sum=bin_sums[:, POSITIVE_SUM],
        )
        corners = compute_corners(criterion, polygon, min_weight, weight[node] - min_weight)
        upper_bound = np.full(len(node), 0.0 if criterion.has_classes else -np.inf)
        for corner in corners[: 2 if criterion.has_classes else 4]:
            is_split = (corner.weight > 0) & (corner.weight < weight[node])
            gain = self._compute_gains(node, corner)
            np.maximum(upper_bound, gain, out=upper_bound, where=is_split)
        score = params.node_sums[:, 1].astype(float) ** 2 / (weight + params.l2_regularization)
        tolerance = compute_tolerance(criterion, weight, criterion.compute_scale(weight), score, 2)
        max_rows = np.minimum(stop[:, ROW_COUNT], params.segments.sizes[node] - start[:, ROW_COUNT])
        reaches_best = upper_bound >= subtract_tolerance(best_gain, tolerance)[node]
        return reaches_best & (max_rows > params.min_rows)

    def _scan_bins(self, edges: _Splits) -> _Splits:
        """Return the candidate splits inside the bins that follow `edges`."""
        layout, sorted_entries = self.features.layout, self.features.sorted_entries
        bins = Ranges(start=layout.start[edges.bin], stop=layout.stop[edges.bin])
        starts = bins.start + edges.feature * sorted_entries.shape[1]
        entries = sorted_entries.take(concatenate_ranges(starts, bins.sizes))
        entries = offset_rows(entries, self.nodes.row_offset[edges.node].repeat(bins.sizes))
        slot = self.nodes.slot[edges.node].astype(self.row_slot.dtype)
        (members,) = (self.row_slot.take(get_rows(entries)) == slot.repeat(bins.sizes)).nonzero()
        offsets = members.searchsorted(compute_offsets(bins.sizes))
        entries, edge = entries[members], compute_segment_ids(np.diff(offsets))
        prefix_sums = np.zeros((len(entries) + 1, 4), np.int64)
        prefix_sums[1:, :POSITIVE_SUM] = gather_histogram_sums(entries, self.stats).cumsum(1).T
        keys = get_key(entries)
        index = 1 + ((keys[1:] != keys[:-1]) & (edge[1:] == edge[:-1])).nonzero()[0]
        splits, sums = edges[edge[index]], prefix_sums[index] - prefix_sums[offsets[edge[index]]]
        splits.position += sums[:, ROW_COUNT]
        splits.left += sums
        return splits

    def _write_best(self, splits: _Splits, out: BestSplits) -> None:
        gain = self._compute_valid_gains(splits)
        order = np.lexsort(
            (splits.missing_left, splits.position, splits.feature, -gain, splits.node)
        )
        winners = order[np.unique(splits.node[order], return_index=True)[1]]
        best, first_bin = splits[winners], self.features.layout.first_bin
        n_missing = self.histograms[self.nodes.slot[best.node], first_bin[best.feature], ROW_COUNT]
        out[best.node] = BestSplits(
            gain=gain[winners],
            feature=best.feature,
            position=best.position,
            n_present=self.params.segments.sizes[best.node] - n_missing,
            missing_left=best.missing_left,
        )

    def _compute_valid_gains(self, splits: _Splits) -> np.ndarray:
        params, node, left = self.params, splits.node, splits.left
        gain = self._compute_gains(node, Point(left[:, WEIGHT], left[:, TARGET_SUM]))
        n_right = params.segments.sizes[node] - left[:, ROW_COUNT]
        right_weight = compute_weight(params.node_sums, params.criterion)[node] - left[:, WEIGHT]
        gain[np.minimum(left[:, ROW_COUNT], n_right) < params.min_rows] = -np.inf
        gain[np.minimum(left[:, WEIGHT], right_weight) < params.min_weight[node]] = -np.inf
        if params.constraints is not None:
            sides = (
                Point(weight=left[:, WEIGHT], target_sum=left[:, TARGET_SUM]),
                Point(right_weight, target_sum=params.node_sums[node, 1] - left[:, TARGET_SUM]),
            )
            direction = params.constraints.direction[splits.feature] * (splits.position > 0)
            gain[~check_constraints(*sides, params, lambda array: array[node], direction)] = -np.inf
        return gain

    def _compute_gains(self, node: np.ndarray, left: Point) -> np.ndarray:
        params = self.params
        first_sum = left.weight - left.target_sum if params.criterion.has_classes else left.weight
        left_sums = np.stack([first_sum, left.target_sum]).T
        with np.errstate(divide="ignore", invalid="ignore"):  # a side may have no weight
            return compute_gains(left_sums, params.node_sums.take(node, axis=0), params, node)
