"""The partitioner of binary trees."""

from typing import TYPE_CHECKING, cast

import numpy as np

from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.frontier import ResidentFrontier, SplitConfig
from exactree.backends.sharded import ShardedEntries
from exactree.growth.node_stats import NodeStats
from exactree.growth.partitioners.base import ChildBatch, Partitioner
from exactree.growth.partitioners.left_sides import (
    SearchedSides,
    count_left_rows,
    get_primary_splits,
)
from exactree.growth.partitioners.presort import Presort
from exactree.growth.partitioners.resident import ResidentPartitioner, SearchOptions
from exactree.growth.records import MAX_COMPETITORS, SplitCandidates, Splits
from exactree.growth.targets import (
    ClassificationTarget,
    RegressionTarget,
    TrainingTarget,
    derive_child_stats,
)
from exactree.utils.arrays import Array, interleave

if TYPE_CHECKING:
    from exactree.backends.cuda import CudaBackend


def split_segments(segments: Ranges, n_left: np.ndarray) -> Ranges:
    """Return the segments of each node's left child and right child."""
    middle = segments.start + n_left
    return Ranges(start=interleave(segments.start, middle), stop=interleave(middle, segments.stop))


class BinaryPartitioner(ResidentPartitioner):
    """Partitions each node's segment in two, in place. Rows keep their indices."""

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        *,
        row_indices: Array,
        sorted_entries: Array | ShardedEntries,
        owns_entries: bool,
        n_trees: int = 1,
    ) -> None:
        """Row indices must be below `n_trees` times the table's row count."""
        super().__init__(
            presort,
            target,
            row_indices=row_indices,
            sorted_entries=sorted_entries,
            owns_entries=owns_entries,
        )
        self.row_branch = self.backend.xp.zeros(n_trees * self.data.n_rows, np.uint8)
        self._parent_segments: Ranges | None = None  # those of the last `partition_rows`
        self._searched: SearchedSides | None = None  # of the current frontier
        self._left_sums: np.ndarray | None = None  # by split of the last `partition_rows`

    def assign_branches(self, ranges: Ranges, branch: np.ndarray) -> None:
        """Set `row_branch` for the rows in each range of `sorted_entries`."""
        self.backend.assign_branches(
            self.sorted_entries, ranges, branch.astype(np.uint8), self.row_branch
        )

    def evaluate_splits(self, params: SplitParams, row_stats: RowStats) -> BestSplits:
        """On a GPU, the same synchronization also returns the sums of the children."""
        has_additive_sums = isinstance(self.target, ClassificationTarget | RegressionTarget)
        is_target_search = has_additive_sums and row_stats is self.target.row_stats
        if not (self._is_on_gpu and is_target_search and len(params.features)):
            return super().evaluate_splits(params, row_stats)
        best, sides = cast("CudaBackend", self.backend).evaluate_and_sum_splits(
            cast(Array, self.sorted_entries),
            self._describe_missing(params),
            row_stats,
            self.target.raw_targets,
        )
        if self._searched is not None and self._searched.segments is params.segments:
            self._searched.update(sides)
        else:
            self._searched = SearchedSides(params.segments, sides)
        return best

    def partition_rows(self, segments: Ranges, splits: Splits) -> list[ChildBatch]:
        backend, primary = self.backend, get_primary_splits(splits)
        self._apply_conditions(splits, primary)
        searched, self._searched, self._left_sums = self._searched, None, None
        n_left = count_left_rows(splits, primary) if self._is_on_gpu else None
        if n_left is None:
            self.row_indices, n_left = backend.partition(
                self.row_indices, segments, self.row_branch
            )
        else:
            self.row_indices = backend.partition_columns(
                self.row_indices, segments, self.row_branch
            )
            if searched is not None:
                self._left_sums = searched.find_sums(splits, primary, n_left)
        self._parent_segments = segments
        children = split_segments(segments, n_left)
        return [ChildBatch(children=slice(None), materialize=lambda: (self, children))]

    def compute_child_stats(self, children: Ranges, parents: NodeStats) -> NodeStats:
        target, backend = self.target, self.backend
        if self._left_sums is None:
            return target.compute_child_stats(backend, self.row_indices, children, parents)[0]
        stats = derive_child_stats(parents, np.arange(0, len(children), 2), self._left_sums)
        target.requantize_children(backend, self.row_indices, children, stats)
        return stats

    def partition_columns(self, segments: Ranges) -> None:
        """Skips the parents that have no child in `segments`."""
        if (parents := self._parent_segments) is None:
            return
        if len(segments) < 2 * len(parents) - 1:
            is_needed = np.zeros(len(parents), bool)
            is_needed[parents.start.searchsorted(segments.start, "right") - 1] = True
            parents = parents[is_needed]
        self.sorted_entries = self.backend.partition_columns(
            self.sorted_entries,
            parents,
            self.row_branch,
            preserve_input=not self._owns_entries,
        )
        self._owns_entries = True

    def can_create_frontier(self, options: SearchOptions) -> bool:
        target = self.target
        if not (self._is_on_gpu and isinstance(target, ClassificationTarget | RegressionTarget)):
            return False
        if options.draws_thresholds or self.is_categorical.any():
            return False
        # A node that samples again waits a level, and competitors need whole levels.
        if options.records_competitors and options.samples_features:
            return False
        # The frontier requantizes the sample weights, but nothing else that is in their units.
        is_newton_step = target.raw_targets is not None and not target.raw_targets.is_centered
        return target.weights.unquantized is None or not (is_newton_step or options.has_min_weight)

    def create_frontier(
        self, nodes: np.ndarray, params: SplitParams, config: SplitConfig
    ) -> ResidentFrontier:
        """The frontier takes the sorted columns, so that it can release them."""
        from exactree.backends.cuda.sorted_frontier import SortedFrontier, SortedRows

        rows = SortedRows(
            sorted_entries=cast(Array, self.sorted_entries),
            owns_entries=self._owns_entries,
            row_branch=self.row_branch,
            raw_weights=self.target.weights.unquantized,
            n_table_rows=self.data.n_rows,
        )
        self.sorted_entries = self.row_indices = self.backend.xp.empty((0, 0), np.uint64)
        backend = cast("CudaBackend", self.backend)
        params = self._describe_missing(params)
        return SortedFrontier(backend, config, params, rows, nodes, MAX_COMPETITORS)

    def finish_frontier(self, frontier: ResidentFrontier, nodes: np.ndarray) -> Partitioner:
        return self

    def _apply_conditions(self, splits: Splits, primary: SplitCandidates) -> None:
        """Apply the default branch, the surrogates from worst to best, then the primary split.

        Each step overwrites `row_branch` for the rows that have a value of its feature.
        """
        conditions = splits.conditions
        if np.count_nonzero(primary.missing.sizes):
            self.assign_branches(primary.missing, np.maximum(splits.default_branch, 0))
            for rank in range(conditions.sizes.max() - 1, 0, -1):
                is_needed = (conditions.sizes > rank) & (primary.missing.sizes > 0)
                present = conditions.items.present[conditions.segment_starts[is_needed] + rank]
                self.assign_branches(present.items.ranges, present.items.branch)
        self.assign_branches(primary.present.items.ranges, primary.present.items.branch)
