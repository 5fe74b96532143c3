"""The regression criteria whose gain is a sum over the columns of `Outputs`.

The formulas use + - * / in the order written. They work on NumPy and CuPy arrays, and Numba
compiles the same source for scalars, so every backend computes the same bits.

deviation  left sum * right weight - right sum * left weight. Swapping the sides only negates it,
           so two features that give the same partition tie.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from exactree.backends.criteria import Criterion
from exactree.backends.elementary import LN2
from exactree.backends.score_math import frexp
from exactree.utils.arrays import Array


class SummedSquaredError(Criterion):
    """The squared error of several outputs."""

    has_classes = False


class Poisson(Criterion):
    """Half the Poisson deviance. A split is invalid if it predicts 0 for one of its sides."""

    has_classes = False


class AbsoluteError(Criterion):
    """The absolute deviation from the weighted median.

    A side's median is its lowest target with a cumulative weight of at least half the total. Then
    error = target sum - score, and a split leaves the target sum unchanged, where

        score = 2 * (target sum below the median) + median * (weight - 2 * weight below it)
    """

    has_classes = False


SUMMED_SQUARED_ERROR, POISSON, ABSOLUTE_ERROR = SummedSquaredError(), Poisson(), AbsoluteError()


def compute_deviation(left_sum: Any, left_weight: Any, right_sum: Any, right_weight: Any) -> Any:
    """The weights are floats, here and below."""
    return left_sum * right_weight - right_sum * left_weight


def compute_squared_error_gain(deviation: Any, left_weight: Any, right_weight: Any) -> Any:
    return deviation * deviation / (left_weight * right_weight * (left_weight + right_weight))


def compute_poisson_gain(deviation: Any, left_weight: Any, right_weight: Any, total: Any) -> Any:
    """`total` is the uncentered target sum. The gain is at most deviation^2 / (total * weights)."""
    left = left_weight * compute_poisson_loss(deviation / (left_weight * total))
    right = right_weight * compute_poisson_loss(-deviation / (right_weight * total))
    return (left + right) * (total / (left_weight + right_weight))


def compute_poisson_loss(change: Any) -> Any:
    """Return r log(r) - r + 1 for r = 1 + `change`: half the deviance of r about a mean of 1.

    The terms that cancel near r = 1 are removed algebraically, so an offset hides no structure.
    """
    ratio = np.maximum(1.0 + change, 2.0**-80)
    mantissa, exponent = frexp(ratio)
    is_low = mantissa < 0.7071067811865476
    exponent = exponent - is_low
    is_near, is_far = exponent == 0, exponent != 0
    # log(1 + excess) = 2 atanh(z), and |z| < 0.172.
    excess = change * is_near + (mantissa + mantissa * is_low - 1.0) * is_far
    z = excess / (excess + 2.0)
    q = z * z
    series = (((q * (1 / 19) + 1 / 17) * q + 1 / 15) * q + 1 / 13) * q + 1 / 11
    series = (((series * q + 1 / 9) * q + 1 / 7) * q + 1 / 5) * q + 1 / 3
    leading = change * z * is_near + (ratio * (2.0 * z + exponent * LN2) - change) * is_far
    return leading + 2.0 * ratio * z * q * series


def compute_median(low: Any, high: Any) -> Any:
    """Return the midpoint of the lowest and the highest median, without overflow."""
    return np.minimum(np.maximum(low / 2 + high / 2, low), high)


def sum_column_gains(
    criterion: Criterion,
    left_weight: Array,
    right_weight: Array,
    columns: Iterable[tuple[Array, Array, Array, Array]],
) -> Array:
    """Return the gains of an array of splits, under `SUMMED_SQUARED_ERROR` or `POISSON`.

    `columns` has each column's left sums, right sums, scales and offsets.
    """
    left_weight, right_weight = left_weight.astype(np.float64), right_weight.astype(np.float64)
    gain = np.zeros_like(left_weight)
    for left_sum, right_sum, scale, offset in columns:
        deviation = compute_deviation(left_sum, left_weight, right_sum, right_weight)
        if criterion != POISSON:
            gain += compute_squared_error_gain(deviation, left_weight, right_weight) * scale
            continue
        total = (left_sum + right_sum) + offset * (left_weight + right_weight)
        with np.errstate(divide="ignore", invalid="ignore"):
            term = compute_poisson_gain(deviation, left_weight, right_weight, total) * scale
        term = np.where(np.minimum(left_sum, right_sum) > 0, term, -np.inf)
        gain += np.where(scale > 0, term, 0.0)
    return gain


def apply_weights(values: Array, weights: Array, has_integer_weights: bool) -> Array:
    """`score_math.apply_weight` for arrays that may be on a device."""
    if has_integer_weights:
        return np.rint(values).astype(np.int64) * weights
    return np.rint(values * weights).astype(np.int64)
