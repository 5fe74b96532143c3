"""Accumulates the nodes and splits of growing trees, and builds a `Tree` for each root."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from exactree.data import TrainingData
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import HEAVIEST_BRANCH, NodeBatch, SplitCandidates, Splits
from exactree.growth.stopping import RootStats
from exactree.tree import BranchRules, Nodes, SplitConditions, Tree, find_heaviest_branch
from exactree.utils.arrays import compute_offsets
from exactree.utils.downloads import DeferredDownloads
from exactree.utils.records import Ragged, Records

# Category codes are looked up in batches, as a tree can have several rules per cell of the table.
_RULES_PER_BATCH = 1 << 16

ThresholdFunction = Callable[..., np.ndarray]
"""(data, feature, low_row, high_row, node_seed) -> thresholds between the two rows' values."""


def ignore_node_seed(compute_thresholds: Callable[..., np.ndarray]) -> ThresholdFunction:
    """Adapt a method of `TrainingData` that draws nothing at random."""
    return lambda data, feature, low, high, _: compute_thresholds(data, feature, low, high)


@dataclass(eq=False)
class _InnerNodes(Records):
    """Split nodes with unresolved conditions.

    An unresolved condition's gain is in its node's quantized units, and the value of each of its
    rules is a pair of rows: the last before the rule's range, and the first in it.
    """

    id: np.ndarray
    first_child: np.ndarray
    n_children: np.ndarray
    default_branch: np.ndarray
    conditions: Ragged[SplitConditions]
    competitors: Ragged[SplitConditions]


class TreeBuilder:
    """Records at each level only what partitioning destroys, and defers the rest to `build`."""

    def __init__(self, data: TrainingData, roots: RootStats, n_statistics: int) -> None:
        self._data, self._roots = data, roots
        self._node_batches: list[NodeBatch] = []
        self._inner_batches: list[_InnerNodes] = []
        self._downloads = DeferredDownloads()  # of the boundary rows
        self._empty_conditions = _to_unresolved_conditions(
            SplitCandidates.create_empty(n_statistics), np.empty((0, 2), np.int32)
        )
        self.n_nodes = self._n_trees = len(roots.stats)

    def add_nodes(self, nodes: NodeBatch) -> None:
        self._node_batches.append(nodes)

    def replace_nodes(self, nodes: NodeBatch) -> None:
        """`nodes` starts with all the nodes that were added before."""
        self._node_batches = [nodes]

    def add_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, splits: Splits
    ) -> np.ndarray:
        """Record `splits`, before their rows are partitioned, and return the children's ids."""
        child_offsets = self.n_nodes + compute_offsets(splits.n_children)
        self.n_nodes = int(child_offsets[-1])
        self._inner_batches.append(
            _InnerNodes(
                id=frontier.id[splits.node],
                first_child=child_offsets[:-1],
                n_children=splits.n_children,
                default_branch=splits.default_branch,
                conditions=self._record_boundary_rows(partitioner, splits.conditions),
                competitors=self._record_boundary_rows(partitioner, splits.competitors),
            )
        )
        return np.arange(child_offsets[0], self.n_nodes)

    def add_binary_splits(
        self,
        ids: np.ndarray,
        *,
        default_branch: np.ndarray,
        conditions: SplitConditions,
        competitors: Ragged[SplitConditions] | None,
    ) -> None:
        """Record one unresolved condition for each of `ids`, whose children are next in order."""
        ones = np.ones(len(ids), np.int64)
        self._inner_batches.append(
            _InnerNodes(
                id=ids,
                first_child=np.arange(self.n_nodes, self.n_nodes + 2 * len(ids), 2),
                n_children=2 * ones,
                default_branch=default_branch,
                conditions=Ragged(sizes=ones, items=conditions),
                competitors=competitors or Ragged(sizes=0 * ones, items=self._empty_conditions),
            )
        )
        self.n_nodes += 2 * len(ids)

    def build(self, compute_thresholds: ThresholdFunction) -> list[Tree]:
        batch, inner = self._take_batches()
        # Ids are out of breadth-first order only if some level was processed in several batches.
        is_breadth_first = _is_sorted(batch.id) and _is_sorted(inner.id)
        if not is_breadth_first:
            batch, inner = batch[np.argsort(batch.id)], inner[np.argsort(inner.id)]

        def scatter_to_nodes(inner_values: np.ndarray, dtype: type = np.int64) -> np.ndarray:
            values: np.ndarray = np.zeros(self.n_nodes, dtype)
            values[inner.id] = inner_values
            return values

        def resolve_conditions(by_node: Ragged[SplitConditions]) -> Ragged[SplitConditions]:
            conditions = by_node.items
            if not len(conditions):  # as the competitors of an ensemble's trees are
                empty = BranchRules(value=np.empty((0, 1)), branch=conditions.rules.items.branch)
                conditions = replace(conditions, rules=replace(conditions.rules, items=empty))
                return Ragged(sizes=np.zeros(self.n_nodes, np.int64), items=conditions)
            node = inner.id.repeat(by_node.sizes)
            gain = self._roots.normalize(conditions.gain, batch, node)
            rules = self._resolve_rules(conditions, batch.seed[node], compute_thresholds)
            resolved = replace(conditions, gain=gain, rules=rules)
            return Ragged(sizes=scatter_to_nodes(by_node.sizes), items=resolved)

        nodes = Nodes(
            n_rows=batch.segments.sizes,
            weight=batch.stats.weight,
            impurity=batch.stats.impurity,
            value=batch.stats.value,
            n_children=scatter_to_nodes(inner.n_children, np.int32),
            default_branch=scatter_to_nodes(inner.default_branch, np.int32),
            conditions=resolve_conditions(inner.conditions),
            competitors=resolve_conditions(inner.competitors),
        )
        if not is_breadth_first:
            nodes = Tree.from_unordered_nodes(nodes, scatter_to_nodes(inner.first_child)).nodes
        _resolve_default_branches(nodes, self._n_trees)
        if self._n_trees == 1:
            return [Tree(nodes)]
        order = np.argsort(batch.tree, kind="stable")
        return [*map(Tree, Ragged(sizes=np.bincount(batch.tree), items=nodes[order]))]

    def _take_batches(self) -> tuple[NodeBatch, _InnerNodes]:
        """Concatenate the recorded batches, and release them."""
        self._downloads.flush()
        node_batches, self._node_batches = self._node_batches, []
        inner_batches, self._inner_batches = self._inner_batches, []
        if not inner_batches:
            empty = np.empty(0, np.int64)
            no_conditions = Ragged(sizes=empty, items=self._empty_conditions)
            inner_batches.append(
                _InnerNodes(
                    id=empty,
                    first_child=empty,
                    n_children=empty,
                    default_branch=empty,
                    conditions=no_conditions,
                    competitors=no_conditions,
                )
            )
        return NodeBatch.concatenate(node_batches), _InnerNodes.concatenate(inner_batches)

    def _record_boundary_rows(
        self, partitioner: Partitioner, candidates: Ragged[SplitCandidates]
    ) -> Ragged[SplitConditions]:
        """Return unresolved conditions, with the rows on either side of each range's start."""
        if not len(candidates.items.node):
            return Ragged(sizes=candidates.sizes, items=self._empty_conditions)
        rows = partitioner.find_boundary_rows(candidates.items)
        conditions = _to_unresolved_conditions(candidates.items, self._downloads.defer_copy(rows))
        return Ragged(sizes=candidates.sizes, items=conditions)

    def _resolve_rules(
        self,
        conditions: SplitConditions,
        node_seed: np.ndarray,
        compute_thresholds: ThresholdFunction,
    ) -> Ragged[BranchRules]:
        """Look up each rule's category or threshold in the table, which has the exact values."""
        data, rules = self._data, conditions.rules
        (low_row, high_row), feature = rules.items.value.T, conditions.feature.repeat(rules.sizes)
        is_category = data.schema.is_categorical[feature]
        is_threshold = ~is_category
        is_threshold[rules.segment_starts] = False  # an ordered condition's first rule is -inf
        (indices,) = is_threshold.nonzero()
        thresholds = compute_thresholds(
            data,
            feature[indices],
            low_row[indices],
            high_row[indices],
            node_seed.repeat(rules.sizes)[indices],
        )
        value = np.zeros((len(feature), thresholds.shape[1]))
        value[:, 0], value[indices] = -np.inf, thresholds
        for start in range(0, len(feature), _RULES_PER_BATCH):
            if len(indices := start + is_category[start : start + _RULES_PER_BATCH].nonzero()[0]):
                value[indices, 0] = data.get_codes(feature[indices], high_row[indices])
        return Ragged(sizes=rules.sizes, items=BranchRules(value=value, branch=rules.items.branch))


def _to_unresolved_conditions(
    candidates: SplitCandidates, boundary_rows: np.ndarray
) -> SplitConditions:
    present = candidates.present
    rules = BranchRules(value=boundary_rows, branch=present.items.branch.astype(np.int32))
    return SplitConditions(
        feature=candidates.feature.astype(np.int32),
        gain=candidates.gain,
        is_heuristic=candidates.is_heuristic,
        statistics=candidates.statistics,
        unlisted_branch=candidates.unlisted_branch,
        rules=Ragged(sizes=present.sizes, items=rules),
    )


def _is_sorted(ids: np.ndarray) -> bool:
    return not np.count_nonzero(ids[1:] < ids[:-1])


def _resolve_default_branches(nodes: Nodes, n_roots: int) -> None:
    """Replace each `HEAVIEST_BRANCH` placeholder, in place."""
    (inner,) = (nodes.n_children > 0).nonzero()
    default = nodes.default_branch[inner]
    heaviest = find_heaviest_branch(nodes.weight[n_roots:], nodes.n_children[inner])
    nodes.default_branch[inner] = np.where(default == HEAVIEST_BRANCH, heaviest, default)
