"""The base class of the partitioners, through which splitters read a tree's rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from exactree.backends.base import (
    MISSING_KEY,
    BestSplits,
    Ranges,
    RowStats,
    SplitParams,
    get_key,
    get_row_index,
)
from exactree.backends.sharded import ShardedEntries, gather_entries
from exactree.growth.contingency import CategorySums, ContingencyTables, drop_last_items
from exactree.growth.node_stats import NodeStats
from exactree.growth.partitioners.presort import Presort
from exactree.growth.records import SplitCandidates, Splits
from exactree.growth.targets import TrainingTarget
from exactree.utils.arrays import Array, compute_offsets, split_into_batches, to_host
from exactree.utils.records import Ragged

if TYPE_CHECKING:
    from exactree.backends.cuda import CudaBackend

_ROWS_PER_BATCH = 1 << 24
_SUMS_PER_BATCH = 1 << 19

BinningFunction = Callable[[Ranges, np.ndarray], tuple[Ranges, np.ndarray]]
"""(ranges, feature) -> the bins and each range's bin count, like `Backend.run_length_encode`."""


class ChildBatch(NamedTuple):
    """Children of one frontier that are processed together."""

    children: slice | np.ndarray  # indexes all the frontier's children
    materialize: Callable[[], tuple["Partitioner", Ranges]]  # their partitioner and segments


class Partitioner(ABC):
    """Holds a tree's rows, contiguous by node and sorted by every feature within each node.

    A split is applied in two steps. `partition_rows` updates `row_indices`, which is enough to
    compute the children's statistics. `partition_columns` then updates `sorted_entries`, which is
    stale until then, only for the children that may be split again.
    """

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        *,
        row_indices: Array,
        sorted_entries: Array | ShardedEntries,
        owns_entries: bool,
    ) -> None:
        """Unless `owns_entries`, `sorted_entries` is shared and must not be overwritten."""
        self.presort, self.target = presort, target
        self.backend, self.data = presort.backend, presort.data
        self.is_categorical = presort.is_categorical
        self.n_features, self.n_rows = len(presort.is_categorical), row_indices.shape[1]
        self.row_indices, self.sorted_entries = row_indices, sorted_entries
        self._owns_entries = owns_entries
        self._is_on_gpu = self.backend.is_gpu and not presort.is_sharded  # with all its columns

    @classmethod
    def from_presort(
        cls,
        presort: Presort,
        target: TrainingTarget,
        *,
        row_mask: Array | None,
        owns_presort: bool,
        **options: Any,
    ) -> Self:
        """Return a partitioner whose root has the rows of `row_mask`, or all rows.

        With `owns_presort` it takes the sorted columns, so that no other tree can use `presort`.
        `options` are passed to the subclass's constructor.
        """
        row_indices = presort.create_row_indices(row_mask)
        entries = presort.take_entries() if owns_presort else presort.borrow_entries()
        if row_mask is not None:
            entries = presort.backend.compact(entries, row_mask)
        return cls(
            presort,
            target,
            row_indices=row_indices,
            sorted_entries=entries,
            owns_entries=owns_presort or row_mask is not None,
            **options,
        )

    @abstractmethod
    def partition_rows(self, segments: Ranges, splits: Splits) -> list[ChildBatch]:
        """Assign the rows of each of `segments` to the children of its split."""

    @abstractmethod
    def partition_columns(self, segments: Ranges) -> None:
        """Update `sorted_entries` for `segments`: roots, or children from `partition_rows`."""

    def prepare_search(self, params: SplitParams) -> None:  # noqa: B027
        """Make `sorted_entries` valid for the pairs that `params` enables. By default it is."""

    def get_root_segments(self) -> Ranges:
        return Ranges(start=np.array([0]), stop=np.array([self.n_rows]))

    def get_feature_ranges(self, segments: Ranges, feature: np.ndarray) -> Ranges:
        """Return the range of `sorted_entries` that each segment has in its feature's column."""
        return segments.shift(feature * self.n_rows)

    def compute_node_stats(self, segments: Ranges) -> NodeStats:
        return self.target.compute_node_stats(self.backend, self.row_indices, segments)

    def compute_child_stats(self, children: Ranges, parents: NodeStats) -> NodeStats:
        """Return the statistics of `children`. `parents` has those of every node that was split."""
        return self.compute_node_stats(children)

    def evaluate_splits(self, params: SplitParams, row_stats: RowStats) -> BestSplits:
        if self.backend.is_gpu and params.outputs is None:
            params = self._describe_missing(params)
        return self.backend.evaluate_splits(self.sorted_entries, params, row_stats)

    def _describe_missing(self, params: SplitParams) -> SplitParams:
        return replace(params, has_missing=self.presort.feature_has_missing[params.features])

    def build_tables(
        self,
        params: SplitParams,
        row_stats: RowStats | None = None,
        split_into_bins: BinningFunction | None = None,
    ) -> Iterator[ContingencyTables]:
        """Yield the table of each pair that `params` enables, in batches that bound the memory."""
        node, feature_index = params.enabled_pairs
        feature, n_sums = params.features[feature_index], params.node_sums.shape[1]
        ranges = self.get_feature_ranges(params.segments[node], feature)
        for batch in split_into_batches(ranges.sizes, _ROWS_PER_BATCH) if len(ranges) else ():
            if split_into_bins is None:
                runs, counts = self.backend.run_length_encode(self.sorted_entries, ranges[batch])
            else:
                runs, counts = split_into_bins(ranges[batch], feature[batch])
            last = runs[compute_offsets(counts)[1:] - 1]
            has_missing = get_key(self.gather_entries(last.start)) == MISSING_KEY
            missing = Ranges(start=np.where(has_missing, last.start, last.stop), stop=last.stop)
            by_table = Ragged(sizes=counts, items=runs)
            if params.ignore_missing:
                by_table = drop_last_items(by_table, has_missing)
            for block in split_into_batches(by_table.sizes * n_sums, _SUMS_PER_BATCH):
                block_runs = by_table[block]
                sums = self.sum_ranges(block_runs.items, row_stats)
                categories = CategorySums(ranges=block_runs.items, sums=sums)
                yield ContingencyTables(
                    node=node[batch][block],
                    feature=feature[batch][block],
                    missing=missing[block],
                    categories=Ragged(sizes=block_runs.sizes, items=categories),
                )

    def find_boundary_rows(self, candidates: SplitCandidates) -> Array:
        """Return (n_ranges, 2) table rows with the values before and at each present range's start.

        Only those that make a rule are defined: both for a threshold, the second for a category.
        The result may be on the device, because it is not needed until the tree is complete.
        """
        ranges = candidates.present.items.ranges
        positions = np.empty((len(ranges.start), 2), np.int64)
        positions[0, 0], positions[1:, 0] = ranges.start[0], ranges.stop[:-1] - 1
        positions[:, 1] = ranges.start
        rows = self._map_to_table(self._gather_rows(positions.reshape(-1)))
        return rows.astype(np.int32).reshape(-1, 2)

    def sum_ranges(self, ranges: Ranges, row_stats: RowStats | None = None) -> np.ndarray:
        """Sum `row_stats`, by default the target's, over each range of `sorted_entries`."""
        if row_stats is None:
            return self.target.sum_ranges(self.backend, self.sorted_entries, ranges)
        return self.backend.sum_segments(self.sorted_entries, ranges, row_stats)

    def sum_weights(self, ranges: Ranges) -> np.ndarray:
        """Return the quantized weight of each range. Requires a classification target."""
        if self.target.row_stats.weights is None:
            return ranges.sizes
        return self.sum_ranges(ranges).sum(axis=1)

    def gather_entries(self, positions: np.ndarray) -> np.ndarray:
        return gather_entries(self.backend, self.sorted_entries, positions)

    def gather_table_rows(self, positions: np.ndarray) -> np.ndarray:
        """Return the row of the training table that each entry at `positions` comes from."""
        return to_host(self._map_to_table(self._gather_rows(positions)))

    def _gather_rows(self, positions: np.ndarray) -> Array:
        """Return the row index of each entry at `positions`, in the memory that holds the entry."""
        if isinstance(self.sorted_entries, ShardedEntries):
            entries = self.gather_entries(positions)
        else:
            entries = self.sorted_entries.reshape(-1)[self.backend.to_device(positions)]
        return get_row_index(entries).view(np.int64)

    def _map_to_table(self, rows: Array) -> Array:
        """Return the row of the training table for each of this partitioner's `rows`."""
        return rows

    def find_lower_bound(self, ranges: Ranges, keys: np.ndarray | int) -> np.ndarray:
        """Return the first position in each range whose key is at least `keys`, by bisection."""
        bounds = np.broadcast_to(keys, len(ranges))
        if self._is_on_gpu:
            backend = cast("CudaBackend", self.backend)
            return backend.find_lower_bound(cast(Array, self.sorted_entries), ranges, bounds)
        return ranges.bisect(
            lambda index, at: get_key(self.gather_entries(at)).view(np.int64) >= bounds[index]
        )
