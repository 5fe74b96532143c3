"""The test that a split satisfies the monotonic constraints. CUDA has it in `monotonic.cuh`.

A side's value is its target sum over its weight plus the L2 regularization. With two classes, that
is the second class's fraction. The test works on NumPy arrays, and Numba compiles it for scalars.

The constraints only remove candidates. An upper bound on the gain therefore stays valid, but a
lower bound must come from a candidate that passes this test.
"""

from typing import Any, NamedTuple

from exactree.backends.gain_bounds import Point
from exactree.utils.arrays import Numeric


class MonotonicConstraints(NamedTuple):
    """The constraints on the splits of a frontier, or on one split."""

    # int8 by sorted column: 1 if the right side's value must be at least the left side's, -1 if it
    # must be at most that, and 0 for no constraint, as on a split of missing from present values.
    direction: Any
    min_value: Any  # float64 by node: the inclusive bounds on both values, if there is a direction
    max_value: Any

    def select(self, direction: Any, index: Any) -> "MonotonicConstraints":
        """Return the bounds at `index`, with another `direction`."""
        return MonotonicConstraints(direction, self.min_value[index], self.max_value[index])


def satisfies_constraints(
    constraints: MonotonicConstraints, left: Point, right: Point, l2_regularization: Numeric
) -> Any:
    """Compare cross products, which are cheaper than the values' divisions."""
    direction, min_value, max_value = constraints
    left_weight, right_weight = left.weight + l2_regularization, right.weight + l2_regularization
    left_sum, right_sum = left.target_sum * 1.0, right.target_sum * 1.0
    return (direction == 0) | (
        (direction * left_sum * right_weight <= direction * right_sum * left_weight)
        & (min_value * left_weight <= left_sum)
        & (left_sum <= max_value * left_weight)
        & (min_value * right_weight <= right_sum)
        & (right_sum <= max_value * right_weight)
    )
