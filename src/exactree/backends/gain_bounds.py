"""Upper bounds on the gains among consecutive entries, for nodes with two sums.

point            The left side's (weight, target sum). With two classes, the second class's weight
                 serves as the target sum.
centered target  A row's weighted target minus its weight times a pivot. The pivot is an integer
                 near the node's mean, so that the sums are exact.
positive sum     The sum of the positive centered targets of some consecutive entries, which bounds
                 how much the centered sum increases among them.

Among those entries the point therefore stays inside a polygon. The gain is convex, so its maximum
is at one of the corners. The functions work on NumPy arrays, and Numba compiles them for scalars.
`kernels/histogram_split.cu` has them in CUDA.
"""

from typing import Any, NamedTuple

import numpy as np

from exactree.backends.criteria import Criterion
from exactree.utils.arrays import Numeric


class Point(NamedTuple):
    weight: Any  # int64, a scalar or an array
    target_sum: Any


class Polygon(NamedTuple):
    """The points between two splits. With classes, `pivot` and `positive_sum` are unused."""

    start: Point
    stop: Point
    pivot: Any
    positive_sum: Any


def compute_corners(
    criterion: Criterion, polygon: Polygon, min_weight: Any, max_weight: Any
) -> tuple[Point, ...]:
    """Return four points. With classes, the last two repeat the first two."""
    start, stop, pivot = polygon.start, polygon.stop, polygon.pivot
    if criterion.has_classes:  # the points where only one class's rows have moved left
        second_weight = stop.target_sum - start.target_sum
        first_only = Point(weight=stop.weight - second_weight, target_sum=start.target_sum)
        second_only = Point(weight=start.weight + second_weight, target_sum=stop.target_sum)
        return first_only, second_only, first_only, second_only
    min_centered_sum = stop.target_sum - pivot * stop.weight - polygon.positive_sum
    max_centered_sum = start.target_sum - pivot * start.weight + polygon.positive_sum
    low, high = np.maximum(start.weight, min_weight), np.minimum(stop.weight, max_weight)
    return (
        Point(weight=low, target_sum=pivot * low + min_centered_sum),
        Point(weight=low, target_sum=pivot * low + max_centered_sum),
        Point(weight=high, target_sum=pivot * high + min_centered_sum),
        Point(weight=high, target_sum=pivot * high + max_centered_sum),
    )


def compute_tolerance(
    criterion: Criterion, weight: Numeric, scale: Numeric, node_score: Numeric, n_classes: int
) -> Any:
    """Return far more than rounding can add to a gain of the node."""
    if not criterion.has_classes:  # the error comes from subtracting scores of about this size
        return 2.0**-44 * node_score
    # The error comes from truncating the terms to integers.
    return 2.0**-28 * weight * scale + 4.0 * n_classes * np.sqrt(scale) * criterion.is_separable


def subtract_tolerance(gain_to_beat: Any, tolerance: Numeric) -> Any:
    """Return the value that an upper bound must reach, so that rounding cannot hide a tie."""
    return gain_to_beat - np.abs(gain_to_beat) * 2.0**-44 - tolerance
