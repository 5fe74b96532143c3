"""Partitioners for multiway splits, and for C4.5's rows that are in several nodes at once."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from exactree.backends.base import (
    Ranges,
    RowMapping,
    create_row_entries,
    get_class_bit,
    get_row_index,
)
from exactree.backends.sharded import ShardedEntries
from exactree.growth.partitioners.base import ChildBatch, Partitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.records import SplitCandidates, Splits
from exactree.growth.targets import TrainingTarget
from exactree.growth.weights import Weights
from exactree.tree.fractional_instances import compute_branch_fractions, scale_quantized_weights
from exactree.utils.arrays import (
    Array,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    expand_ranges,
    move_like,
    split_into_batches,
    sum_by_segment,
)
from exactree.utils.records import Ragged, Records

MIN_CELLS_PER_BATCH = 1 << 22
"""A level's children are processed in batches, because fractional instances multiply its size."""


@dataclass(frozen=True, eq=False)
class _WeightedRanges(Records):
    """Ranges of a parent's entries, each of which goes to one child."""

    ranges: Ranges
    fraction: np.ndarray  # of each row's weight


class _PendingPartition(NamedTuple):
    """How a child partitioner derives its sorted columns from its parent's."""

    parent_segments: Ranges
    mapping: RowMapping


class MultiwayPartitioner(Partitioner):
    """Each batch of children gets a new partitioner, with copies of rows indexed child by child."""

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        *,
        row_indices: Array,
        sorted_entries: Array | ShardedEntries,
        owns_entries: bool,
        table_rows: Array | None = None,
        pending: _PendingPartition | None = None,
    ) -> None:
        """`table_rows` maps the rows of `sorted_entries` to the table's; None is the identity.

        With `pending`, both are the parent's until `partition_columns` is called.
        """
        super().__init__(
            presort,
            target,
            row_indices=row_indices,
            sorted_entries=sorted_entries,
            owns_entries=owns_entries,
        )
        self._table_rows, self._pending = table_rows, pending

    def partition_rows(self, segments: Ranges, splits: Splits) -> list[ChildBatch]:
        by_child, child_groups = self._assign_ranges(splits.conditions.items)
        parent, child_sizes = compute_segment_ids(splits.n_children), _count_rows(by_child)
        # Each batch reads all of its parents' entries, so it must not be much smaller.
        rows_per_batch = max(MIN_CELLS_PER_BATCH // self.n_features, self.n_rows // 2)

        def materialize(children: np.ndarray) -> tuple[Partitioner, Ranges]:
            return self._copy_rows(segments[np.unique(parent[children])], by_child[children])

        return [
            ChildBatch(children=children, materialize=partial(materialize, children))
            for group in child_groups
            for batch in split_into_batches(child_sizes[group], rows_per_batch)
            if len(children := group[batch])
        ]

    def partition_columns(self, segments: Ranges) -> None:
        if (pending := self._pending) is not None:
            self.sorted_entries = self.backend.partition_multiway(
                self.sorted_entries, pending.parent_segments, pending.mapping
            )
            self._table_rows = self._map_to_table(pending.mapping.source_row)
            self._pending, self._owns_entries = None, True

    def _assign_ranges(
        self, splits: SplitCandidates
    ) -> tuple[Ragged[_WeightedRanges], list[np.ndarray]]:
        """Return each child's ranges, and groups of children that must not share a batch."""
        child_offsets, present = compute_offsets(splits.n_children), splits.present
        present_child = child_offsets[present.segment_ids] + present.items.branch
        missing_child = child_offsets[:-1] + np.maximum(splits.missing_branch, 0)
        ranges = Ranges.concatenate([present.items.ranges, splits.missing])
        weighted = _WeightedRanges(ranges=ranges, fraction=np.ones(len(ranges)))
        child = np.concatenate([present_child, missing_child])
        return _group_by_child(weighted, child), [np.arange(child_offsets[-1])]

    def _copy_rows(
        self, parent_segments: Ranges, by_child: Ragged[_WeightedRanges]
    ) -> tuple[Partitioner, Ranges]:
        """Return a partitioner for copies of the rows of `by_child`, and each child's segment."""
        backend, ranges, child_sizes = self.backend, by_child.items.ranges, _count_rows(by_child)
        entries = self._gather_ranges(ranges)
        mapping = RowMapping(
            source_row=get_row_index(entries).view(np.int64),
            n_source_rows=self.data.n_rows if self._table_rows is None else self.n_rows,
            child_sizes=child_sizes,
        )
        weights = self._compute_child_weights(mapping.source_row, by_child.items)
        child = self._create_child(
            self.target.take_rows(backend, mapping.source_row, weights),
            row_indices=create_row_entries(backend.xp, len(entries), get_class_bit(entries))[None],
            sorted_entries=self.sorted_entries,
            owns_entries=False,
            table_rows=self._table_rows,
            pending=_PendingPartition(parent_segments=parent_segments, mapping=mapping),
        )
        offsets = compute_offsets(child_sizes)
        return child, Ranges(start=offsets[:-1], stop=offsets[1:])

    def _gather_ranges(self, ranges: Ranges) -> Array:
        """Return the entries of `ranges`, concatenated in the backend's memory."""
        if isinstance(self.sorted_entries, ShardedEntries):
            positions = concatenate_ranges(ranges.start, ranges.sizes)
            return self.backend.to_device(self.gather_entries(positions))
        positions = expand_ranges(self.backend.xp, ranges.start, ranges.sizes)
        return self.sorted_entries.reshape(-1)[positions]

    def _create_child(self, target: TrainingTarget, **arguments: Any) -> Partitioner:
        return MultiwayPartitioner(self.presort, target, **arguments)

    def _compute_child_weights(self, source_rows: Array, ranges: _WeightedRanges) -> Weights:
        return self.target.weights.take_rows(source_rows)

    def _map_to_table(self, rows: Array) -> Array:
        if self._table_rows is None:
            return rows
        return self._table_rows[move_like(rows, self._table_rows)]


class FractionalPartitioner(MultiwayPartitioner):
    """Sends a row whose split value is missing down every branch, with a fraction of its weight.

    Requires a classification target whose weights come from `Weights.quantize_globally`.
    """

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        *,
        min_weight_to_split: float = 0.0,
        **arguments: Any,
    ) -> None:
        """Children below `min_weight_to_split` get their own batches, whose columns stay unsorted.

        Each child has a copy of all its parent's missing rows. So after a split on a feature with
        many categories, these children hold most of the copies.
        """
        super().__init__(presort, target, **arguments)
        self._min_weight_to_split = min_weight_to_split

    def _assign_ranges(
        self, splits: SplitCandidates
    ) -> tuple[Ragged[_WeightedRanges], list[np.ndarray]]:
        present, parent = splits.present.items, compute_segment_ids(splits.n_children)
        first_child = compute_offsets(splits.n_children)[splits.present.segment_ids]
        present_child = first_child + present.branch
        present_weight = np.bincount(present_child, self.sum_weights(present.ranges))
        fraction = compute_branch_fractions(present_weight, parent)
        weighted = _WeightedRanges(
            ranges=Ranges.concatenate([present.ranges, splits.missing[parent]]),
            fraction=np.concatenate([np.ones(len(present)), fraction]),
        )
        child = np.concatenate([present_child, np.arange(len(parent))])
        child_weight = present_weight + fraction * self.sum_weights(splits.missing)[parent]
        is_leaf = child_weight * self.target.weights.scale < self._min_weight_to_split
        return _group_by_child(weighted, child), [is_leaf.nonzero()[0], (~is_leaf).nonzero()[0]]

    def _create_child(self, target: TrainingTarget, **arguments: Any) -> Partitioner:
        return FractionalPartitioner(
            self.presort, target, min_weight_to_split=self._min_weight_to_split, **arguments
        )

    def _compute_child_weights(self, source_rows: Array, ranges: _WeightedRanges) -> Weights:
        weights = self.target.weights
        assert weights.quantized is not None
        quantized = scale_quantized_weights(
            weights.quantized[source_rows], ranges.fraction, ranges.ranges.sizes
        ).astype(np.int64)
        return Weights(quantized=quantized, scale=weights.scale)


def _group_by_child(ranges: _WeightedRanges, child: np.ndarray) -> Ragged[_WeightedRanges]:
    return Ragged(sizes=np.bincount(child), items=ranges[np.argsort(child, kind="stable")])


def _count_rows(by_child: Ragged[_WeightedRanges]) -> np.ndarray:
    return sum_by_segment(by_child.items.ranges.sizes, by_child.sizes)
