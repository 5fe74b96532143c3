"""Type checks and conversions of scalar parameter values."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, SupportsFloat


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def resolve_count(value: float, total: int, rounding: Callable[[float], int] = math.ceil) -> int:
    """Return the count that `value` specifies: itself if an integer, else a fraction of `total`."""
    return min(int(value), 2**31) if is_integer(value) else max(rounding(value * total), 1)


def round_down_to_power_of_two(number: SupportsFloat) -> float:
    """Return a divisor that brings `number` into [1, 2) without rounding. For 0 it is 0.5."""
    return math.ldexp(1.0, math.frexp(number)[1] - 1)
