"""The configuration that defines a growth method, and the policy that applies it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from exactree.backends.base import SplitParams
from exactree.data import TrainingData
from exactree.growth.builder import ThresholdFunction, ignore_node_seed
from exactree.growth.constraints import (
    InteractionGroups,
    InteractionMask,
    MonotonicBounds,
    PathConstraint,
)
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import NodeBatch, Splits
from exactree.growth.splitters.best import BestGainSplitter, search_exhaustively
from exactree.growth.stopping import BestFirstOrder, RootStats, StoppingCriteria
from exactree.tree import Tree

MAX_COMPETITOR_PAIRS = 1 << 12
"""Competitors are recorded until a frontier has more than this many (node, feature) pairs."""

MIDPOINT_THRESHOLDS = ignore_node_seed(TrainingData.compute_thresholds)


def count_competitor_nodes(n_features: int) -> int:
    """Return the size of the largest frontier that records competitors."""
    return MAX_COMPETITOR_PAIRS // n_features


class Splitter(Protocol):
    @property
    def statistic_names(self) -> tuple[str, ...]:
        """The names of the columns of its candidates' `statistics`."""

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        """Return the splits of `frontier`, with competitors if `params.per_feature` is set.

        `params` has the tree's features and leaf-size limits.
        """


@dataclass(frozen=True)
class GrowthConfig:
    splitter: Splitter
    stopping: StoppingCriteria
    seeds: Sequence[int] = (0,)  # one for each root
    record_competitors: bool = False
    features: np.ndarray | None = None  # the indices of the features to use; None uses all
    spare_bytes: int = 0  # as in `FitContext`
    can_split: Callable[[NodeBatch], np.ndarray] | None = None  # an extra predicate on nodes
    compute_thresholds: ThresholdFunction = MIDPOINT_THRESHOLDS
    # int8 by feature: 1, -1 or 0. The grown tree still needs `enforce_monotonicity`.
    monotonic_directions: np.ndarray | None = None
    interaction_groups: InteractionGroups | None = None

    @property
    def allows_resident_frontier(self) -> bool:
        """Whether each node takes its best split, subject only to size, depth and gain limits."""
        splitter, stopping = self.splitter, self.stopping
        return (
            isinstance(splitter, BestGainSplitter)
            and splitter.search_strategy is search_exhaustively
            and not (stopping.max_leaf_nodes or stopping.min_impurity_fraction or self.can_split)
            and self.monotonic_directions is None
            and self.interaction_groups is None
        )


class GrowthPolicy:
    """Applies a `GrowthConfig` to growing trees. `max_leaf_nodes` requires a single root."""

    def __init__(self, config: GrowthConfig, roots: RootStats) -> None:
        self.config, self.stopping, self.roots = config, config.stopping, roots
        max_leaf_nodes = config.stopping.max_leaf_nodes
        self._best_first = None if max_leaf_nodes is None else BestFirstOrder(max_leaf_nodes)
        self._records_competitors = config.record_competitors
        self._constraints: list[PathConstraint] = []
        if config.monotonic_directions is not None:
            self._constraints.append(MonotonicBounds(config.monotonic_directions))
        if config.interaction_groups is not None:
            self._constraints.append(InteractionMask(config.interaction_groups))

    def select_splittable(self, nodes: NodeBatch, depth: int) -> NodeBatch:
        for constraint in self._constraints:
            constraint.add_nodes(nodes)
        mask = self.stopping.can_split(nodes, depth, self.roots)
        if self.config.can_split is not None:
            mask &= self.config.can_split(nodes)
        return nodes if np.count_nonzero(mask) == len(mask) else nodes[mask]

    def create_split_params(self, partitioner: Partitioner, frontier: NodeBatch) -> SplitParams:
        config, n_features = self.config, partitioner.n_features
        self._records_competitors &= len(frontier) <= count_competitor_nodes(n_features)
        params = SplitParams(
            criterion=partitioner.target.criterion,
            segments=frontier.segments,
            node_sums=frontier.stats.sums,
            features=np.arange(n_features) if config.features is None else config.features,
            min_rows=self.stopping.min_samples_leaf,
            min_weight=self.stopping.compute_min_child_weight(frontier, self.roots),
            l2_regularization=frontier.stats.l2_regularization,
            per_feature=self._records_competitors,
            quantizer=getattr(frontier.stats, "quantizer", None),
        )
        for constraint in self._constraints:
            params = constraint.restrict_params(params, frontier)
        return params

    def filter_by_min_gain(self, frontier: NodeBatch, splits: Splits) -> Splits:
        """Keep the splits that gain enough, and that `max_leaf_nodes` does not yet exclude."""
        if not self.stopping.depends_on_gain:
            return splits
        min_gain = self.stopping.compute_min_gain(frontier, self.roots)
        mask = np.maximum(splits.gain, 0) >= min_gain[splits.node]
        if self._best_first is not None:
            priority = splits.gain
            if self.stopping.prioritize_by_impurity:
                priority = frontier.stats.weighted_impurity[splits.node]
            priority = self.roots.normalize(priority, frontier, splits.node)
            node = splits.node[mask]
            mask[mask] = self._best_first.insert_splits(
                frontier.id[node], frontier.parent[node], priority[mask]
            )
        return splits if mask.all() else splits[mask]

    def add_splits(self, splits: Splits) -> None:
        for constraint in self._constraints:
            constraint.add_splits(splits)

    def apply_leaf_limit(self, tree: Tree) -> Tree:
        """Remove the splits that deeper splits later evicted from the best-first order."""
        if self._best_first is None:
            return tree
        return tree.prune(np.isin(np.arange(len(tree)), self._best_first.node_ids))
