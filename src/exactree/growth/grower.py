"""The growth loop, which all methods share. A method is a `GrowthConfig` and a partitioner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from exactree.backends.random_numbers import derive_child_seeds
from exactree.growth.builder import TreeBuilder
from exactree.growth.node_stats import NodeStats
from exactree.growth.partitioners.base import ChildBatch, Partitioner
from exactree.growth.policy import GrowthConfig, GrowthPolicy
from exactree.growth.records import NodeBatch, Splits
from exactree.growth.stopping import RootStats
from exactree.growth.subtrees import Subtrees
from exactree.tree import Tree
from exactree.utils.arrays import compute_local_indices

ProgressCallback = Callable[[int, int, int], None]
"""Called for each frontier with its depth, the node count so far, and the frontier's row count."""


def grow_breadth_first(
    partitioner: Partitioner, config: GrowthConfig, report_progress: ProgressCallback
) -> list[Tree]:
    """Grow a tree from each root of `partitioner`, one level (or one batch of it) per pass."""
    roots = _create_roots(partitioner, config.seeds)
    policy = GrowthPolicy(config, RootStats(roots.stats))
    builder = TreeBuilder(partitioner.data, policy.roots, len(config.splitter.statistic_names))
    work = _WorkStack(_WorkItem(depth=0, partitioner=partitioner, nodes=roots))
    while work:
        depth, partitioner, nodes = work.pop()
        builder.add_nodes(nodes)
        if not (frontier := policy.select_splittable(nodes, depth)):
            continue
        report_progress(depth, builder.n_nodes, int(frontier.segments.sizes.sum()))
        partitioner.partition_columns(frontier.segments)
        params = policy.create_split_params(partitioner, frontier)
        params = partitioner.target.complete_split_params(params)
        if subtrees := Subtrees.create(partitioner, policy, frontier, params):
            frontiers = subtrees.iter_frontiers(depth, config.stopping.max_depth)
            for depth, n_new_nodes, n_rows in frontiers:
                report_progress(depth, builder.n_nodes + n_new_nodes, n_rows)
            if last_level := subtrees.record(builder):
                work.push_item(_WorkItem(depth, *last_level))
            continue
        splits = config.splitter.select_splits(partitioner, frontier, params)
        if splits := policy.filter_by_min_gain(frontier, splits):
            policy.add_splits(splits)
            child_ids = builder.add_splits(partitioner, frontier, splits)
            children = _describe_children(frontier, splits, child_ids, depth + 1)
            work.push(children, partitioner.partition_rows(frontier.segments[splits.node], splits))
    return [policy.apply_leaf_limit(tree) for tree in builder.build(config.compute_thresholds)]


def _create_roots(partitioner: Partitioner, seeds: Sequence[int]) -> NodeBatch:
    segments, ids = partitioner.get_root_segments(), np.arange(len(seeds))
    return NodeBatch(
        id=ids,
        parent=np.full(len(ids), -1),
        tree=ids,
        seed=np.array(seeds, np.uint64),
        segments=segments,
        stats=partitioner.compute_node_stats(segments),
    )


class _Children(NamedTuple):
    """A frontier's children: the fields of `NodeBatch` that do not depend on their rows."""

    depth: int
    id: np.ndarray
    parent: np.ndarray
    tree: np.ndarray
    seed: np.ndarray
    parent_stats: NodeStats  # by split


def _describe_children(
    frontier: NodeBatch, splits: Splits, child_ids: np.ndarray, depth: int
) -> _Children:
    parent, branch = splits.node.repeat(splits.n_children), compute_local_indices(splits.n_children)
    return _Children(
        depth=depth,
        id=child_ids,
        parent=frontier.id[parent],
        tree=frontier.tree[parent],
        seed=derive_child_seeds(frontier.seed[parent], branch),
        parent_stats=frontier.stats
        if len(splits) == len(frontier)
        else frontier.stats[splits.node],
    )


class _WorkItem(NamedTuple):
    depth: int
    partitioner: Partitioner  # holds the rows of `nodes`
    nodes: NodeBatch


class _WorkStack:
    """The node batches that remain to be processed.

    A batch's rows are materialized only when it is popped, and its descendants come before the
    next batch of its level. That bounds the memory of fractional instances, which multiply.
    """

    def __init__(self, roots: _WorkItem) -> None:
        self._factories: list[Callable[[], _WorkItem]] = []
        self.push_item(roots)

    def __len__(self) -> int:
        return len(self._factories)

    def pop(self) -> _WorkItem:
        return self._factories.pop()()

    def push_item(self, item: _WorkItem) -> None:
        self._factories.append(lambda: item)

    def push(self, children: _Children, batches: list[ChildBatch]) -> None:
        self._factories += [partial(_materialize, children, batch) for batch in reversed(batches)]


def _materialize(children: _Children, batch: ChildBatch) -> _WorkItem:
    partitioner, segments = batch.materialize()
    nodes = NodeBatch(
        id=children.id[batch.children],
        parent=children.parent[batch.children],
        tree=children.tree[batch.children],
        seed=children.seed[batch.children],
        segments=segments,
        stats=partitioner.compute_child_stats(segments, children.parent_stats),
    )
    return _WorkItem(depth=children.depth, partitioner=partitioner, nodes=nodes)
