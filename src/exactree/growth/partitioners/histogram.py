"""The partitioner that searches histograms, and so never partitions a sorted column."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np

from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.frontier import (
    FrontierBackend,
    HistogramState,
    ResidentFrontier,
    SplitConfig,
    supports_categories,
)
from exactree.backends.histograms import (
    N_HISTOGRAM_SUMS,
    NO_SLOT,
    BinLayout,
    BinnedFeatures,
    HistogramBackend,
    HistogramNodes,
    HistogramRequest,
    PartitionRules,
)
from exactree.backends.node_table import create_nodes, set_build_fields
from exactree.growth.contingency import ContingencyTables
from exactree.growth.node_stats import NodeStats
from exactree.growth.partitioners.base import BinningFunction, ChildBatch, Partitioner
from exactree.growth.partitioners.binary import BinaryPartitioner, split_segments
from exactree.growth.partitioners.histogram_tables import CategoryBins
from exactree.growth.partitioners.left_sides import count_left_rows
from exactree.growth.partitioners.per_node_sort import PerNodeSortPartitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.partitioners.resident import ResidentPartitioner, SearchOptions
from exactree.growth.partitioners.tree_copies import concatenate_entries
from exactree.growth.records import SplitCandidates, Splits
from exactree.growth.targets import TrainingTarget, find_smaller_siblings
from exactree.utils.arrays import Array, compute_local_indices, move_like

_FIRST_SLOT = NO_SLOT + 1
_SUBTRACTION_COST = 0.4  # the fraction of the rows that are read with subtraction, typically


class HistogramPlan(NamedTuple):
    features: BinnedFeatures
    max_leaves: int  # that the tree may have while its splits are searched in histograms
    successor_type: type[BinaryPartitioner] | None  # None if the tree then splits no further
    max_trees: int = 1  # that grow together; 1 if there is a successor


class Leaves(NamedTuple):
    """Row r of the table is in the leaf `leaf_of_code[row_codes[r]]`."""

    row_codes: Array
    leaf_of_code: np.ndarray  # arbitrary, and possibly not a node, for a code that no row has

    def to_nodes(self) -> Array:
        return move_like(self.leaf_of_code, self.row_codes).take(self.row_codes)


class _Level(NamedTuple):
    """The root, or the children of the last partition in pairs of siblings."""

    segments: Ranges
    slot: np.ndarray  # the larger sibling has its parent's
    can_subtract: np.ndarray  # by pair: the parent's histogram is valid for both children


class HistogramPartitioner(ResidentPartitioner):
    """Partitions only the row indices. Requires `BestGainSplitter`, two sums and no shards.

    The splitter still describes a split by ranges of the partitioned sorted columns. Those are
    never materialized: their positions follow from the histograms' row counts.

    Each of `n_trees` trees has the same rows. They and `target` are numbered as in `tree_copies`.
    """

    layout: BinLayout

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        row_mask: Array | None,
        plan: HistogramPlan,
        n_trees: int = 1,
    ) -> None:
        super().__init__(
            presort,
            target,
            row_indices=_get_root_indices(presort, row_mask, n_trees, plan.max_trees),
            sorted_entries=plan.features.sorted_entries,
            owns_entries=False,
        )
        self._kernels, self._plan = cast(HistogramBackend, self.backend), plan
        self.layout, self._rows_per_tree = plan.features.layout, self.n_rows // n_trees
        # The same for a smaller batch, which then reuses the buffer.
        n_slots = _FIRST_SLOT + plan.max_trees * plan.max_leaves
        shape = (n_slots, len(self.layout.start), N_HISTOGRAM_SUMS)
        self._histograms = presort.get_thread_buffer("histograms", shape, np.int64)
        root_slot = np.arange(_FIRST_SLOT, _FIRST_SLOT + n_trees)
        row_slot = self.backend.xp.empty((n_trees, self.data.n_rows), np.uint16)
        for slot, tree_slots in zip(root_slot.tolist(), row_slot, strict=True):
            tree_slots.fill(slot)
        if row_mask is not None:
            row_slot *= row_mask
        self._row_slot, self._n_slots = row_slot.reshape(-1), _FIRST_SLOT + n_trees
        self._has_successor = False
        self._node_of_slot = np.zeros(2 * n_slots, np.int64)  # in breadth-first order
        self._pivot_of_slot = np.zeros_like(self._node_of_slot)
        self._node_of_slot[root_slot] = np.arange(n_trees)
        offsets = np.arange(n_trees + 1) * self._rows_per_tree
        self._roots = Ranges(start=offsets[:-1], stop=offsets[1:])
        self._n_nodes, self._node_starts = n_trees, [self._roots.start]
        self._level = _Level(segments=self._roots, slot=root_slot, can_subtract=np.zeros(0, bool))
        self.partition_columns(self._roots)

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
        return cls(presort, target, row_mask, **options)

    def get_root_segments(self) -> Ranges:
        return self._roots

    def partition_columns(self, segments: Ranges) -> None:
        """Start a frontier. `prepare_search` builds its histograms, once it knows the features."""
        self._frontier = self._level.segments.start.searchsorted(segments.start)
        self._frontier_slot = self._level.slot[self._frontier]
        self._has_all_features = False
        self._threshold_rows = np.zeros((len(segments), 2), np.int32)
        self._category_bins = CategoryBins(self.layout, self.n_rows)

    def prepare_search(self, params: SplitParams) -> None:
        if self._has_all_features:
            return
        request, is_built = self._plan_builds(params)
        if is_built.any():  # constraints may exclude every feature of a repeated sample
            self._kernels.build_histograms(
                self._plan.features,
                self.row_indices,
                request[is_built],
                self.target.row_stats,
                self._histograms,
            )

    def _plan_builds(self, params: SplitParams) -> tuple[HistogramRequest, np.ndarray]:
        """Return a request for every node of the level, and a mask of those to build."""
        mask, level = params.feature_mask, self._level
        self._has_all_features = mask is None or bool(mask.mean() >= _SUBTRACTION_COST)
        pivot, parent_slot = np.zeros((2, len(level.slot)), np.int64)
        if not params.criterion.has_classes:
            pivot[self._frontier] = params.node_sums[:, 1] / params.node_sums[:, 0]
        is_built = np.zeros(len(level.slot), bool)
        is_built[self._frontier] = True
        feature_mask = np.zeros((len(level.slot), self.n_features), bool)
        if self._has_all_features:
            feature_mask[:, params.features] = True
            if np.count_nonzero(level.can_subtract):
                smaller = find_smaller_siblings(level.segments)
                smaller = smaller[level.can_subtract & is_built[smaller ^ 1]]
                is_built[smaller], is_built[smaller ^ 1] = True, False
                parent_slot[smaller] = level.slot[smaller ^ 1]
                pivot[smaller] = pivot[smaller ^ 1] = self._pivot_of_slot[parent_slot[smaller]]
        else:
            feature_mask[self._frontier[:, None], params.features] = mask
            is_built = feature_mask.any(axis=1)
            level.can_subtract[:] = False  # this overwrites the parents, and nodes may sample again
        self._pivot_of_slot[level.slot[is_built]] = pivot[is_built]
        request = HistogramRequest(
            segments=level.segments,
            nodes=HistogramNodes(level.slot, pivot, self._get_row_offsets(level.segments)),
            parent_slot=parent_slot,
            feature_mask=feature_mask,
        )
        return request, is_built

    def _get_row_offsets(self, segments: Ranges) -> np.ndarray:
        return segments.start // self._rows_per_tree * self.data.n_rows

    def evaluate_splits(self, params: SplitParams, row_stats: RowStats) -> BestSplits:
        slot = self._frontier_slot
        nodes = HistogramNodes(
            slot, self._pivot_of_slot[slot], self._get_row_offsets(params.segments)
        )
        best, rows = self._kernels.evaluate_histograms(
            self._plan.features, self._histograms, nodes, self._row_slot, params, row_stats
        )
        np.copyto(self._threshold_rows, rows, where=best.gain[:, None] > -np.inf)
        return best

    def build_tables(
        self,
        params: SplitParams,
        row_stats: RowStats | None = None,
        split_into_bins: BinningFunction | None = None,
    ) -> Iterator[ContingencyTables]:
        if params.feature_mask is None or params.feature_mask.any():
            slot = self._frontier_slot
            yield self._category_bins.build_tables(self.backend, self._histograms, slot, params)

    def find_boundary_rows(self, candidates: SplitCandidates) -> np.ndarray:
        rows = self._threshold_rows[candidates.node].repeat(candidates.present.sizes, axis=0)
        if np.count_nonzero(is_categorical := self.is_categorical[candidates.feature]):
            bins = self._category_bins.find_bins(candidates[is_categorical])
            rows[is_categorical.repeat(candidates.present.sizes), 1] = self.layout.first_row[bins]
        return rows

    def partition_rows(self, segments: Ranges, splits: Splits) -> list[ChildBatch]:
        rules = self._create_rules(segments, splits)
        self.row_indices = self._kernels.partition_by_rules(
            self._plan.features, self.row_indices, segments, rules, self._row_slot
        )
        children = split_segments(segments, rules.n_left)
        slot = self._frontier_slot[splits.node].repeat(2)
        slot[np.arange(0, len(slot), 2) + rules.moved_branch] = rules.new_slot
        self._node_of_slot[slot] = np.arange(self._n_nodes, self._n_nodes + len(slot))
        owner = self._start_level(children, slot, new_starts=children.start)
        return [ChildBatch(children=slice(None), materialize=lambda: (owner, children))]

    def compute_child_stats(self, children: Ranges, parents: NodeStats) -> NodeStats:
        stats, requantized = self.target.compute_child_stats(
            self.backend, self.row_indices, children, parents
        )
        self._level.can_subtract[requantized >> 1] = False
        return stats

    def requantize_children(self, children: Ranges, stats: NodeStats) -> np.ndarray:
        requantized = super().requantize_children(children, stats)
        self._level.can_subtract[requantized >> 1] = False
        return requantized

    def can_create_frontier(self, options: SearchOptions) -> bool:
        return (
            not (options.samples_features or options.draws_thresholds)
            and isinstance(self.backend, FrontierBackend)
            and supports_categories(self.layout, self.is_categorical)
        )

    def create_frontier(
        self, nodes: np.ndarray, params: SplitParams, config: SplitConfig
    ) -> ResidentFrontier:
        request, is_built = self._plan_builds(params)
        level = create_nodes(request.segments)  # a sibling outside the frontier may be built too
        level["gain"], level[self._frontier] = -np.inf, nodes
        set_build_fields(level, request, is_built)
        state = HistogramState(self._plan.features, self._histograms, self._row_slot, self._n_slots)
        backend = cast(FrontierBackend, self.backend)
        return backend.create_frontier(config, state, self.row_indices, level)

    def finish_frontier(self, frontier: ResidentFrontier, nodes: np.ndarray) -> Partitioner:
        self.row_indices, new_nodes = frontier.row_indices, nodes[len(self._level.slot) :]
        (leaves,) = (new_nodes["is_split"] == 0).nonzero()
        self._node_of_slot[new_nodes["slot"][leaves]] = self._n_nodes + leaves
        level = nodes[frontier.level]
        children, slot = Ranges(start=level["start"], stop=level["stop"]), level["slot"]
        self._pivot_of_slot[slot] = level["pivot"]
        return self._start_level(children, slot, new_starts=new_nodes["start"])

    def _start_level(
        self, children: Ranges, slot: np.ndarray, new_starts: np.ndarray
    ) -> Partitioner:
        """Return the partitioner that continues with `children`, the last of the new nodes."""
        self._node_starts.append(new_starts)
        self._n_nodes += len(new_starts)
        self._n_slots += len(new_starts) // 2
        can_subtract = np.full(len(slot) // 2, self._has_all_features)
        self._level = _Level(segments=children, slot=slot, can_subtract=can_subtract)
        is_full = self._n_slots > len(self._histograms)
        self._has_successor = is_full and self._plan.successor_type is not None
        return self._create_successor() if self._has_successor else self

    def get_leaves(self, n_nodes: int) -> list[Leaves] | None:
        """Return each finished tree's leaves, if they are known. `n_nodes` counts all trees'."""
        has_all_rows = self._rows_per_tree == self.data.n_rows
        if not (has_all_rows and n_nodes == self._n_nodes) or self._has_successor:
            return None
        tree = np.concatenate(self._node_starts) // self._rows_per_tree
        index_in_tree = np.empty_like(tree)
        index_in_tree[tree.argsort(kind="stable")] = compute_local_indices(np.bincount(tree))
        leaf_of_slot = index_in_tree[self._node_of_slot[: self._n_slots]]
        return [Leaves(row, leaf_of_slot) for row in self._row_slot.reshape(-1, self.data.n_rows)]

    def _create_rules(self, segments: Ranges, splits: Splits) -> PartitionRules:
        split, missing_branch = splits.conditions.items, np.maximum(splits.default_branch, 0)
        n_left = count_left_rows(splits, split)
        assert n_left is not None  # these trees have no surrogates
        table_offset, branch_table = np.full(len(segments), -1), np.zeros(0, np.uint8)
        if np.count_nonzero(is_categorical := self.is_categorical[split.feature]):
            table_offset[is_categorical], branch_table = self._category_bins.create_branch_table(
                split[is_categorical], missing_branch[is_categorical]
            )
        return PartitionRules(
            row_offset=self._get_row_offsets(segments),
            feature=np.ascontiguousarray(split.feature),
            high_row=self._threshold_rows[splits.node, 1].astype(np.int64),
            table_offset=table_offset,
            missing_branch=missing_branch,
            n_left=n_left,
            moved_branch=(segments.sizes < 2 * n_left).astype(np.int64),
            new_slot=np.arange(self._n_slots, self._n_slots + len(segments)),
            branch_table=branch_table,
        )

    def _create_successor(self) -> Partitioner:
        self.row_indices = self.row_indices.astype(np.uint64, copy=False)
        if self._plan.successor_type is PerNodeSortPartitioner:
            return PerNodeSortPartitioner(self.presort, self.target, row_indices=self.row_indices)
        return _ResumedPartitioner(self, self._level)


def _get_root_indices(
    presort: Presort, row_mask: Array | None, n_trees: int, max_trees: int
) -> Array:
    """No histogram kernel overwrites its input, so trees that have all rows share the result."""

    def create_indices(n_copies: int) -> Array:
        entries = concatenate_entries(presort, [presort.create_row_indices(row_mask)] * n_copies)
        return entries.astype(cast(HistogramBackend, presort.backend).row_index_dtype, copy=False)

    if row_mask is not None:
        return create_indices(n_trees)
    shared = presort.get_or_compute(f"{max_trees} roots", lambda: create_indices(max_trees))
    return shared[:, : n_trees * presort.data.n_rows]


class _ResumedPartitioner(BinaryPartitioner):
    """Continues a `HistogramPartitioner`'s tree, by first sorting the frontier's segments."""

    def __init__(self, previous: HistogramPartitioner, level: _Level) -> None:
        super().__init__(
            previous.presort,
            previous.target,
            row_indices=previous.row_indices,
            sorted_entries=previous.sorted_entries,
            owns_entries=False,
        )
        self._row_slot, self._level = previous._row_slot, level

    def partition_columns(self, segments: Ranges) -> None:
        if self._owns_entries:
            return super().partition_columns(segments)
        slot_start = np.full(self._level.slot.max() + 1, -1)
        frontier = self._level.segments.start.searchsorted(segments.start)
        slot_start[self._level.slot[frontier]] = segments.start
        self.sorted_entries = cast(HistogramBackend, self.backend).partition_by_slot(
            cast(Array, self.sorted_entries), self._row_slot, slot_start, self.n_rows
        )
        self._owns_entries = True
