"""Records and functions shared by the two kinds of feature pass.

A feature pass finds the best split in one node's segment of one sorted column, with the missing
values on a fixed side. It may skip the candidates whose gain is below `gain_to_beat`.
"""

from typing import NamedTuple

import numpy as np

from exactree.backends.base import get_key
from exactree.backends.criteria import Criterion, GainBound, NodeContext, SideSums
from exactree.backends.gain_bounds import compute_tolerance
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.numba.jit import jit_inline
from exactree.utils.arrays import Array, Numeric

MAX_CACHED_ROWS = 4096  # in such a segment, the first feature's pass leaves the row data in cache


class Candidate(NamedTuple):
    gain: float  # -inf if there is no valid split
    position: int


class ParentStats(NamedTuple):
    """Both sides of a split together. The last three fields apply only if there are two sums."""

    criterion: Criterion
    context: NodeContext
    weight: int
    node_score: Numeric
    tolerance: float  # far more than rounding can add to a gain
    target_sum: int
    mean: float
    gain_bound: GainBound


class FeaturePass(NamedTuple):
    entries: Array
    min_position: int
    max_position: int  # inclusive
    initial_left_sums: Array  # the missing values' sums if they go left, otherwise zeros
    parent_sums: Array
    classes: Array  # the indices of the sums in use: both of two, otherwise the classes that occur
    min_weight: int
    parent: ParentStats
    constraints: MonotonicConstraints | None  # those of this node and feature


@jit_inline
def compute_parent_stats(
    criterion: Criterion, context: NodeContext, sums: Array, classes: Array
) -> ParentStats:
    weight, term_sum = sums[0], criterion.compute_term(sums[1], context)
    if criterion.has_classes:
        weight = term_sum = 0
        for k in classes:
            weight, term_sum = weight + sums[k], term_sum + criterion.compute_term(sums[k], context)
    node_score = criterion.compute_node_score(SideSums(term_sum=term_sum, weight=weight), context)
    target_sum = sums[1]
    return ParentStats(
        criterion=criterion,
        context=context,
        weight=weight,
        node_score=node_score,
        tolerance=compute_tolerance(criterion, weight, context.scale, node_score, len(classes)),
        target_sum=target_sum,
        mean=target_sum / weight,
        gain_bound=criterion.compute_gain_upper_bound(float(weight), float(target_sum), context),
    )


@jit_inline
def _is_candidate(entries: Array, position: int) -> bool:
    """Position 0 is a candidate because a pass reaches it only with missing values on the left."""
    previous_entry = entries[np.uint64(max(position - 1, 0))]
    return (position == 0) | (get_key(previous_entry) != get_key(entries[np.uint64(position)]))


@jit_inline
def is_valid_split(feature_pass: FeaturePass, position: int, left_weight: int) -> bool:
    right_weight = feature_pass.parent.weight - left_weight
    has_min_weight = min(left_weight, right_weight) >= feature_pass.min_weight
    return has_min_weight & _is_candidate(feature_pass.entries, position)
