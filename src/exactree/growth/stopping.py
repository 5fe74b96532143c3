"""Stopping criteria, and the best-first order that enforces `max_leaf_nodes`."""

from dataclasses import dataclass

import numpy as np

from exactree.growth.node_stats import NodeStats
from exactree.growth.records import NodeBatch

# Multiplies a lower limit, so that a value that equals the limit in exact arithmetic passes.
_TOLERANCE_FACTOR = 1 - 2.0**-42

ANY_POSITIVE_GAIN = 1e-300  # as a `min_gain_fraction`


class RootStats:
    """The statistics of each tree's root, to which the stopping criteria are relative."""

    def __init__(self, stats: NodeStats) -> None:
        self.stats = stats
        self._weighted_impurity = np.maximum(stats.weighted_impurity, 1)
        self._gain_exponent = stats.gain_exponent

    def normalize(
        self, gain: np.ndarray, nodes: NodeBatch, index: np.ndarray | slice
    ) -> np.ndarray:
        """Convert gains of `nodes[index]` to fractions of their root's weight * impurity."""
        tree = nodes.tree[index]
        exponent = nodes.stats.gain_exponent[index] - self._gain_exponent[tree]
        return np.ldexp(np.maximum(gain, 0), exponent) / self._weighted_impurity[tree]

    def denormalize(self, fraction: np.ndarray | float, nodes: NodeBatch) -> np.ndarray:
        """The inverse of `normalize`. `fraction` is by tree, or the same for all."""
        exponent = self._gain_exponent[nodes.tree] - nodes.stats.gain_exponent
        with np.errstate(over="ignore"):
            return np.ldexp((fraction * self._weighted_impurity)[nodes.tree], exponent)


@dataclass(frozen=True)
class StoppingCriteria:
    """Fields that have scikit-learn's names have its meanings, with sizes given as row counts."""

    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    min_impurity_fraction: float = 0.0  # of the root's weight * impurity, that a node must have
    min_gain_fraction: float = 0.0  # of the root's weight * impurity, that a split must remove
    prioritize_by_impurity: bool = False  # best-first order by weight * impurity instead of gain

    @property
    def min_split_rows(self) -> int:
        return max(self.min_samples_split, 2 * self.min_samples_leaf)

    def can_split(self, nodes: NodeBatch, depth: int, roots: RootStats) -> np.ndarray:
        if depth == self.max_depth:
            return np.zeros(len(nodes), bool)
        mask = ~nodes.stats.is_pure & (nodes.segments.sizes >= self.min_split_rows)
        if self.min_impurity_fraction:
            fraction = roots.normalize(nodes.stats.weighted_impurity, nodes, slice(None))
            mask &= fraction >= self.min_impurity_fraction * _TOLERANCE_FACTOR
        return mask

    def compute_min_child_weight(self, nodes: NodeBatch, roots: RootStats) -> np.ndarray:
        """Return the minimum weight of each node's children, in the node's quantized units."""
        if not self.min_weight_fraction_leaf:
            return np.ones(len(nodes), np.int64)
        root = roots.stats[nodes.tree]
        min_weight = self.min_weight_fraction_leaf * root.quantized_weight
        with np.errstate(over="ignore"):
            min_weight = np.ldexp(min_weight, root.weight_exponent - nodes.stats.weight_exponent)
        return np.ceil(min_weight).clip(1, 2**53).astype(np.int64)

    @property
    def depends_on_gain(self) -> bool:
        return bool(self.min_gain_fraction or self.min_impurity_decrease or self.max_leaf_nodes)

    def compute_min_gain(self, nodes: NodeBatch, roots: RootStats) -> np.ndarray:
        """Return the minimum gain of each node's split, in the node's quantized units.

        A gain of 0 is enough unless a minimum is set, because XOR needs such a split.
        """
        fraction: np.ndarray | float = self.min_gain_fraction
        if self.min_impurity_decrease:
            with np.errstate(divide="ignore", over="ignore"):
                of_impurity = self.min_impurity_decrease / roots.stats.impurity
            fraction = np.maximum(of_impurity, max(self.min_gain_fraction, ANY_POSITIVE_GAIN))
        elif not fraction:
            return np.zeros(len(nodes))
        return roots.denormalize(fraction * _TOLERANCE_FACTOR, nodes)


class BestFirstOrder:
    """The first `max_leaf_nodes - 1` splits of best-first growth, among the levels seen so far.

    A deeper split never reorders these. It is inserted before the first split after its parent
    that has a lower priority, and permanently evicts the last split if the order is full. Equal
    priorities are ordered by node id.
    """

    def __init__(self, max_leaf_nodes: int) -> None:
        self.capacity = max_leaf_nodes - 1
        self.node_ids, self._priorities = np.empty(0, np.int64), np.empty(0)

    def insert_splits(
        self, node_ids: np.ndarray, parent_ids: np.ndarray, priorities: np.ndarray
    ) -> np.ndarray:
        """Insert one level's splits, given in id order. Return a mask of those not evicted."""
        size = len(self.node_ids)
        # By node id: the position after that node's split, or `capacity` if it was evicted.
        position_after = np.full(parent_ids.max(initial=0) + 2, self.capacity)
        earlier = np.flatnonzero(self.node_ids < len(position_after))
        position_after[self.node_ids[earlier]] = earlier + 1
        position_after[-1] = 0  # the root's parent id is -1
        start = position_after[parent_ids]
        positions = _find_first_below(self._priorities, np.minimum(start, size), priorities)
        positions[start >= self.capacity] = self.capacity

        all_priorities = np.concatenate([self._priorities, priorities])
        order = np.lexsort((-all_priorities, np.concatenate([np.arange(size), positions])))
        order = order[: self.capacity]
        self.node_ids = np.concatenate([self.node_ids, node_ids])[order]
        self._priorities = all_priorities[order]
        return np.isin(node_ids, self.node_ids)


def _find_first_below(values: np.ndarray, start: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Return the first index from each `start` whose value is below its `bound`, or len(values)."""
    # A sparse table: minima[k][i] is the minimum of the 2^k values from index i.
    minima = [np.append(values, -np.inf)]
    while (window := 1 << (len(minima) - 1)) <= len(values):
        shifted = np.append(minima[-1][window:], np.full(window, -np.inf))
        minima.append(np.minimum(minima[-1], shifted))
    for k in reversed(range(len(minima))):
        start = start + ((minima[k][start] >= bound) << k)
    return start
