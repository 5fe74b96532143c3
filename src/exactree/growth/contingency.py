"""Sums by (node, feature, distinct value), for the searches that work on categories, not rows."""

from dataclasses import dataclass

import numpy as np

from exactree.backends.base import Ranges
from exactree.growth.records import BranchRanges, SplitCandidates
from exactree.utils.arrays import concatenate_ranges, split_into_batches
from exactree.utils.records import Ragged, Records

_SUMS_PER_CACHE_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False)
class CategorySums(Records):
    """The rows of a node that have one value. Missing values are a table's last category."""

    ranges: Ranges
    sums: np.ndarray  # int64 (n_categories, n_sums)


@dataclass(frozen=True, eq=False)
class ContingencyTables(Records):
    """One table for each (node, feature) pair, with the categories that occur in the node."""

    node: np.ndarray
    feature: np.ndarray
    missing: Ranges
    categories: Ragged[CategorySums]

    def split_into_cache_blocks(self, costs: np.ndarray | None = None) -> list["ContingencyTables"]:
        """Return blocks whose temporaries fit in cache. `costs` defaults to the category counts."""
        costs = self.categories.sizes if costs is None else costs
        n_sums = self.categories.items.sums.shape[1]
        blocks = split_into_batches(costs * n_sums, _SUMS_PER_CACHE_BLOCK)
        return [self] if len(blocks) == 1 else [self[block] for block in blocks]

    def filter_tables(self, mask: np.ndarray) -> "ContingencyTables":
        return self if mask.all() else self[mask]

    def create_candidates(
        self, gain: np.ndarray, branch: np.ndarray, selected: np.ndarray
    ) -> SplitCandidates:
        """Return the `selected` tables' splits. `gain` is by table, and `branch` by category."""
        sizes, missing = self.categories.sizes[selected], self.missing[selected]
        categories = concatenate_ranges(self.categories.segment_starts[selected], sizes)
        ranges = self.categories.items.ranges[categories]
        branch = branch[categories].astype(np.int64, copy=False)
        by_table = Ragged(sizes=sizes, items=BranchRanges(ranges=ranges, branch=branch))
        last = by_table.offsets[1:] - 1
        has_missing = ranges.start[last] == missing.start
        candidates = SplitCandidates.from_ranges(
            node=self.node[selected],
            feature=self.feature[selected],
            gain=gain[selected],
            present=drop_last_items(by_table, has_missing),
            missing=missing,
        )
        candidates.missing_branch[has_missing] = branch[last[has_missing]]
        candidates.n_children[:] = np.maximum.reduceat(branch, by_table.segment_starts) + 1
        return candidates


def drop_last_items(ragged: Ragged, mask: np.ndarray) -> Ragged:
    """Drop the last item of each segment where `mask` is true."""
    if not mask.any():
        return ragged
    sizes = ragged.sizes - mask
    return Ragged(sizes=sizes, items=ragged.items[concatenate_ranges(ragged.segment_starts, sizes)])
