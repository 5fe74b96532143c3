"""Constraints on a node's split that depend on the splits above it, in a binary tree."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from exactree.backends.base import SplitParams
from exactree.backends.monotonic import MonotonicConstraints
from exactree.growth.node_stats import NodeStats, OutputStats, RegressionStats
from exactree.growth.records import NodeBatch, Splits

# A value that equals its bound in exact arithmetic must pass. These cover the rounding of the
# bound, relative to its magnitude, and that of quantization, relative to the node's range.
_BOUND_TOLERANCE, _QUANTIZATION_TOLERANCE = 2.0**-51, 2.0**-44


class PathConstraint(Protocol):
    """The state of one constraint. The methods are called in this order, once for each level."""

    def add_nodes(self, nodes: NodeBatch) -> None:
        """Start a level: the roots, or both children of each split from `add_splits`."""

    def restrict_params(self, params: SplitParams, frontier: NodeBatch) -> SplitParams: ...

    def add_splits(self, splits: Splits) -> None: ...


class MonotonicBounds:
    """Bounds on each node's value, which its descendants inherit.

    A threshold on a constrained feature adds one, midway between the values of its two children.
    They restrict only the thresholds on constrained features. `enforce_monotonicity` later clips
    the other nodes' values to them.
    """

    def __init__(self, directions: np.ndarray) -> None:
        """`directions` is as in `MonotonicConstraints`."""
        self._directions = directions
        self._split_directions: np.ndarray | None = None

    def add_nodes(self, nodes: NodeBatch) -> None:
        self._first_id = nodes.id[0]
        if self._split_directions is None:
            self._bounds = np.tile([-np.inf, np.inf], (len(nodes), 1))
            return
        (constrained,) = self._split_directions.nonzero()
        halves = nodes.stats.value[:, -1] / 2
        midpoint = (halves[::2] + halves[1::2]).clip(*self._bounds.T)[constrained]
        low_child = 2 * constrained + (self._split_directions[constrained] < 0)
        self._bounds = self._bounds.repeat(2, axis=0)
        self._bounds[low_child, 1] = self._bounds[low_child ^ 1, 0] = midpoint

    def restrict_params(self, params: SplitParams, frontier: NodeBatch) -> SplitParams:
        self._bounds = self._bounds.take(frontier.id - self._first_id, axis=0)
        min_value, max_value = quantize_bounds(self._bounds.T, frontier.stats)
        constraints = MonotonicConstraints(
            direction=self._directions, min_value=min_value, max_value=max_value
        )
        return replace(params, constraints=constraints)

    def add_splits(self, splits: Splits) -> None:
        conditions, primary = splits.conditions.items, splits.conditions.segment_starts
        has_threshold = conditions.present.sizes[primary] > 1
        self._split_directions = self._directions[conditions.feature[primary]] * has_threshold
        self._bounds = self._bounds.take(splits.node, axis=0)


def quantize_bounds(bounds: np.ndarray, stats: NodeStats) -> np.ndarray:
    """Widen (2, n_nodes) bounds on `stats.value`, and convert them to the units of `stats.sums`."""
    outward = np.array([[-1.0], [1.0]])
    with np.errstate(over="ignore"):
        bounds = np.ascontiguousarray(bounds + outward * np.abs(bounds) * _BOUND_TOLERANCE)
        if isinstance(stats, OutputStats):  # its target converts them
            return bounds
        if not isinstance(stats, RegressionStats):
            return bounds + outward * _QUANTIZATION_TOLERANCE
        quantizer, exponent = stats.quantizer, stats.weight_exponent - stats.sample_weight_exponent
        normalized = (bounds - quantizer.center) / quantizer.unit
        normalized += outward * _QUANTIZATION_TOLERANCE
        return np.ldexp(normalized * quantizer.resolution, exponent)


class InteractionGroups(NamedTuple):
    """The features on a path from the root must all be in one group."""

    membership: np.ndarray  # bool (n_groups, n_features)
    max_size: int = 0  # any set of up to this many features is a group too


class InteractionMask:
    """The features on each node's path, and so those that the node may split on."""

    def __init__(self, groups: InteractionGroups) -> None:
        self._max_size = groups.max_size
        self._membership = groups.membership.astype(np.float32)  # for a fast matrix product
        self._is_used: np.ndarray | None = None  # bool (n_nodes, n_features)

    def add_nodes(self, nodes: NodeBatch) -> None:
        self._first_id = nodes.id[0]
        if self._is_used is None:
            self._is_used = np.zeros((len(nodes), self._membership.shape[1]), bool)

    def restrict_params(self, params: SplitParams, frontier: NodeBatch) -> SplitParams:
        assert self._is_used is not None
        is_used = self._is_used = self._is_used[frontier.id - self._first_id]
        n_used = is_used.sum(axis=1, keepdims=True)
        contains_path = is_used @ self._membership.T == n_used
        is_allowed = is_used | (n_used < self._max_size) | (contains_path @ self._membership > 0)
        if is_allowed.all():
            return params
        return replace(params, feature_mask=is_allowed.take(params.features, axis=1))

    def add_splits(self, splits: Splits) -> None:
        assert self._is_used is not None
        is_used = self._is_used[splits.node]
        is_used[np.arange(len(splits)), splits.conditions.items.feature] = True
        self._is_used = is_used.repeat(2, axis=0)
