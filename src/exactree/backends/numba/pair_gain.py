"""Gains and their bounds for a pair of sums. `backends.gain_bounds` defines the terms."""

import numpy as np

from exactree.backends.criteria import SideSums
from exactree.backends.gain_bounds import Point, Polygon, compute_corners, subtract_tolerance
from exactree.backends.monotonic import MonotonicConstraints, satisfies_constraints
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.split_common import ParentStats


@jit_inline
def may_improve(
    parent: ParentStats, polygon: Polygon, min_weight: int, gain_to_beat: float
) -> bool:
    """Return whether the gain at any corner of `polygon` reaches `gain_to_beat`."""
    corners = compute_corners(parent.criterion, polygon, min_weight, parent.weight - min_weight)
    has_classes = parent.criterion.has_classes
    upper_bound = 0.0 if has_classes else -np.inf  # of a corner with an empty side
    for k in range(2 if has_classes else 4):
        if 0 < corners[k].weight < parent.weight:
            upper_bound = max(upper_bound, compute_gain(parent, corners[k]))
    return upper_bound >= subtract_tolerance(gain_to_beat, parent.tolerance)


@jit_inline
def is_feasible(
    constraints: MonotonicConstraints | None, parent: ParentStats, left: Point, has_threshold: bool
) -> bool:
    """Return whether a split satisfies `constraints`, which are those of its node and feature."""
    if constraints is None:
        return True
    if constraints.direction == 0 or not has_threshold:
        return True
    right = Point(
        weight=parent.weight - left.weight, target_sum=parent.target_sum - left.target_sum
    )
    return satisfies_constraints(constraints, left, right, parent.context.l2_regularization)


@jit_inline
def may_be_feasible(
    constraints: MonotonicConstraints | None, parent: ParentStats, polygon: Polygon
) -> bool:
    """Return False only if no threshold within `polygon` satisfies `constraints`.

    Each of their conditions is linear in the point, so one that every corner violates excludes all.
    """
    if constraints is None:
        return True
    if constraints.direction == 0:
        return True
    a, b, c, d = compute_corners(parent.criterion, polygon, 0, parent.weight)
    common_violations = -1
    for point in (a, b, c, d, polygon.start, polygon.stop):
        common_violations &= _find_violations(constraints, parent, point)
    return common_violations == 0


@jit_inline
def _find_violations(constraints: MonotonicConstraints, parent: ParentStats, left: Point) -> int:
    """Return a bit for each condition of `satisfies_constraints` that fails beyond rounding."""
    direction, min_value, max_value = constraints
    l2 = parent.context.l2_regularization
    left_weight, right_weight = left.weight + l2, parent.weight - left.weight + l2
    left_sum = float(left.target_sum)
    right_sum = parent.target_sum - left_sum
    margin = 2.0**-40 * (abs(left_sum) + abs(right_sum))
    inversion = direction * (left_sum * right_weight - right_sum * left_weight)
    return (
        1 * (inversion > margin * (left_weight + right_weight))
        + 2 * (min_value * left_weight > left_sum + margin)
        + 4 * (max_value * left_weight < left_sum - margin)
        + 8 * (min_value * right_weight > right_sum + margin)
        + 16 * (max_value * right_weight < right_sum - margin)
    )


@jit_inline
def multiply_side_weights(parent: ParentStats, left_weight: float) -> float:
    return float(left_weight) * (float(parent.weight) - float(left_weight))


@jit_inline
def compute_min_deviation(parent: ParentStats, gain_to_beat: float) -> float:
    """Return a deviation below which no split can reach `gain_to_beat`.

    A centered sum's rounding error is under 2^-50 of `magnitude` per unit of weight. The margins
    cover the square of that error.
    """
    bound, magnitude = parent.gain_bound, abs(parent.mean) + 1.0
    margin = 2.0**-78 * magnitude * magnitude * parent.weight
    min_gain = subtract_tolerance(gain_to_beat, parent.tolerance)
    # Never -inf, which callers would multiply by an empty side's weight.
    return max((min_gain - bound.intercept) * ((1 - 2.0**-20) / bound.slope) - margin, 0.0)


@jit_inline
def compute_gain(parent: ParentStats, left: Point) -> float:
    criterion, context = parent.criterion, parent.context
    left_weight, left_sum = left.weight, left.target_sum
    right_weight, right_sum = parent.weight - left_weight, parent.target_sum - left_sum
    left_terms = criterion.compute_term(left_sum, context)
    right_terms = criterion.compute_term(right_sum, context)
    if criterion.has_classes:
        left_terms += criterion.compute_term(left_weight - left_sum, context)
        right_terms += criterion.compute_term(right_weight - right_sum, context)
    if not criterion.is_separable:
        left_terms = criterion.compute_joint_term(left_sum, left_weight, right_sum, right_weight)
        left_terms += criterion.compute_joint_term(
            left_weight - left_sum, left_weight, right_weight - right_sum, right_weight
        )
    left_side = SideSums(term_sum=left_terms, weight=left_weight)
    right_side = SideSums(term_sum=right_terms, weight=right_weight)
    return float(criterion.compute_gain(left_side, right_side, parent.node_score, context))
