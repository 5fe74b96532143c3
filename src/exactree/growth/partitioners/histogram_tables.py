"""Contingency tables from histograms, in which each category is a bin."""

import numpy as np

from exactree.backends.base import Backend, Ranges, SplitParams
from exactree.backends.histograms import ROW_COUNT, TARGET_SUM, WEIGHT, BinLayout
from exactree.growth.contingency import CategorySums, ContingencyTables
from exactree.growth.records import SplitCandidates
from exactree.utils.arrays import Array, compute_offsets, concatenate_ranges, to_host
from exactree.utils.records import Ragged


class CategoryBins:
    """Builds one frontier's tables, and maps the ranges of their splits back to bins."""

    def __init__(self, layout: BinLayout, n_rows: int) -> None:
        self._first_bin, self._n_rows = layout.first_bin, n_rows
        self._keys: list[np.ndarray] = []  # from `_to_key`, for each category of each table
        self._bins: list[np.ndarray] = []

    def build_tables(
        self, backend: Backend, histograms: Array, slot: np.ndarray, params: SplitParams
    ) -> ContingencyTables:
        node, feature_index = params.enabled_pairs
        feature, first_bin = params.features[feature_index], self._first_bin
        n_bins = first_bin[feature + 1] - first_bin[feature]
        cells = concatenate_ranges(slot[node] * first_bin[-1] + first_bin[feature], n_bins)
        flat_histograms = histograms.reshape(-1, histograms.shape[2])
        prefix_sums = to_host(flat_histograms.take(backend.to_device(cells), axis=0))
        offsets = compute_offsets(n_bins)
        missing_sums = prefix_sums[offsets[:-1]]

        # Each pair's missing values move from its first bin to its last, as in a sorted column.
        sums = np.empty_like(prefix_sums)
        np.subtract(prefix_sums[1:], prefix_sums[:-1], out=sums[:-1])
        sums[offsets[1:] - 1] = missing_sums
        (occupied,) = sums[:, ROW_COUNT].nonzero()
        sums, n_categories = sums.take(occupied, axis=0), np.diff(occupied.searchsorted(offsets))

        pairs = params.segments[node].shift(feature * self._n_rows)
        stop = sums[:, ROW_COUNT].cumsum()
        stop += (pairs.start - compute_offsets(pairs.sizes)[:-1]).repeat(n_categories)
        ranges = Ranges(start=stop - sums[:, ROW_COUNT], stop=stop)
        self._keys.append(self._to_key(node.repeat(n_categories), ranges.start))
        self._bins.append(cells.take(occupied) + 1)
        sums = sums[:, WEIGHT : TARGET_SUM + 1].copy()
        if params.criterion.has_classes:
            sums[:, 0] -= sums[:, 1]
        return ContingencyTables(
            node=node,
            feature=feature,
            missing=Ranges(start=pairs.stop - missing_sums[:, ROW_COUNT], stop=pairs.stop),
            categories=Ragged(sizes=n_categories, items=CategorySums(ranges=ranges, sums=sums)),
        )

    def find_bins(self, candidates: SplitCandidates) -> np.ndarray:
        """Return the bin of each present range of `candidates`, which came from these tables."""
        if len(self._keys) > 1:
            keys = np.concatenate(self._keys)
            order = keys.argsort(kind="stable")
            self._keys, self._bins = [keys[order]], [np.concatenate(self._bins)[order]]
        present = candidates.present
        keys = self._to_key(candidates.node.repeat(present.sizes), present.items.ranges.start)
        return self._bins[0][self._keys[0].searchsorted(keys)] % self._first_bin[-1]

    def create_branch_table(
        self, candidates: SplitCandidates, missing_branch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `table_offset` and `branch_table` of `PartitionRules`."""
        first_bin, present = self._first_bin[candidates.feature], candidates.present
        offsets = compute_offsets(self._first_bin[candidates.feature + 1] - first_bin)
        table = np.zeros(offsets[-1], np.uint8)
        table[offsets[:-1]] = missing_branch
        shift = (offsets[:-1] - first_bin).repeat(present.sizes)
        table[self.find_bins(candidates) + shift] = present.items.branch
        return offsets[:-1], table

    def _to_key(self, node: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Order by node, then by position, as the tables are."""
        return node * (self._n_rows * len(self._first_bin)) + position
