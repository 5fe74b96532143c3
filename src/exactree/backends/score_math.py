"""The arithmetic that the criteria use. `kernels/score_math.cuh` has it in CUDA.

It works on NumPy arrays, and Numba compiles the same source for scalars.
"""

from typing import Any

import numpy as np

from exactree.utils.arrays import Array, Numeric

# Targets lie within 2 units of their node's center, so even their squares sum to under 2^62.
TARGET_BITS = 59


def frexp[Values: (Array, float)](x: Values) -> tuple[Values, Values]:
    """Return (m, e) with x = m * 2^e and 0.5 <= m < 1."""
    return np.frexp(x)


def exp2(exponent: Any) -> Any:
    """Return 2^exponent, for a float `exponent` that is an integer in [-1022, 1023]."""
    return ((exponent.astype(np.int64) + 1023) << 52).view(np.float64)


def log2[Values: (Array, float)](x: Values) -> Values:
    """Return log2(x) for x > 0, rounded to a multiple of 2^-44.

    With that rounding, log2(2 x) is exactly log2(x) + 1 and small multiples are exact, so gains of
    small nodes that are equal in exact arithmetic also tie here.
    """
    mantissa, exponent = frexp(x)
    is_low = mantissa < 0.7071067811865476
    mantissa = mantissa + mantissa * is_low
    # log(m) = 2 atanh(z), and |z| < 0.172, so nine terms of the series are enough.
    z = (mantissa - 1.0) / (mantissa + 1.0)
    q = z * z
    series = (((q * (1 / 17) + 1 / 15) * q + 1 / 13) * q + 1 / 11) * q + 1 / 9
    series = (((series * q + 1 / 7) * q + 1 / 5) * q + 1 / 3) * q + 1.0
    fraction = z * series * 2.8853900817779268  # 2 / log(2)
    return (fraction + 384.0) - 384.0 + (exponent - is_low)


def xlog2x[Values: (Array, float)](weight: Values) -> Values:
    """Return weight * log2(weight), and 0 for 0. Backends may tabulate it for small weights."""
    return weight * log2(np.float64(weight + (weight == 0)))


def next_power_of_two[Values: (Array, float)](weight: Values) -> Values:
    """Return the smallest power of two that is strictly greater than a positive `weight`."""
    return weight / frexp(np.float64(weight))[0]


def add_ratios(
    left: Numeric, left_weight: Numeric, right: Numeric, right_weight: Numeric
) -> Numeric:
    """Return left / left_weight + right / right_weight, for floats.

    A single division rounds once, so sums that are equal in exact arithmetic tie whenever the
    products are exact.
    """
    return (left * right_weight + right * left_weight) / (left_weight * right_weight)


def apply_weight(value: Numeric, weight: Numeric, has_integer_weights: bool) -> Numeric:
    """Return value * weight as an integer. Integer weights give exactly what repeated rows do."""
    if has_integer_weights:
        return np.int64(np.rint(value)) * np.int64(weight)
    return np.int64(np.rint(value * weight))
