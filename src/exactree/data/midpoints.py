"""Computes thresholds between adjacent values, as floating-point expansions.

An expansion is a row of float64 components whose exact sum is the number.
"""

from fractions import Fraction

import numpy as np

HALF_INTEGER_LIMIT = 2.0**52  # from here up, float64 cannot represent n + 1/2


def compute_float_midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return float64 t with low < t <= high: the midpoint, or `high` where none lies between."""
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        midpoint = (low + high) / 2
        if not np.isfinite(midpoint).all():
            midpoint = np.where(np.isfinite(midpoint), midpoint, low / 2 + high / 2)
    return np.where(low < midpoint, midpoint, high) + 0.0  # adding zero turns -0.0 into 0.0


def compute_integer_midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return (low + high) / 2 as (n, k) expansions, for 64-bit or Python integers."""
    if low.dtype == object:
        return _to_expansions([Fraction(total, 2) for total in low + high])
    upper = ((low >> 32) + (high >> 32)).astype(np.float64) * 2.0**31
    lower = ((low & 0xFFFFFFFF) + (high & 0xFFFFFFFF)).astype(np.float64) / 2
    # Both halves are exact, and so is the rounding error of their sum (Knuth's two-sum).
    nearest = upper + lower
    from_lower = nearest - upper
    error = (upper - (nearest - from_lower)) + (lower - from_lower)
    return np.column_stack([nearest, error] if error.any() else [nearest])


def compute_thresholds_above_values(
    sorted_values: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return expansions just above the largest of `sorted_values` that is <= the midpoint.

    That value is always in [low, high).
    """
    is_float = sorted_values.dtype.kind == "f"
    if is_float:
        sorted_values, low, high = (
            values.astype(np.float64) for values in (sorted_values, low, high)
        )
        midpoint = compute_float_midpoints(low, high)
        midpoint = np.where(midpoint < high, midpoint, low)
    else:
        midpoint = (low >> 1) + (high >> 1) + (low & high & 1)
    value = sorted_values[np.searchsorted(sorted_values, midpoint, "right") - 1]
    with np.errstate(over="ignore", under="ignore"):
        result = np.nextafter(value.astype(np.float64), np.inf)[:, None] + 0.0
    large_integers = np.flatnonzero((np.abs(result[:, 0]) >= HALF_INTEGER_LIMIT) & (not is_float))
    if len(large_integers):
        result = replace_expansions(
            result,
            large_integers,
            compute_integer_midpoints(value[large_integers], value[large_integers] + 1),
        )
    return result


def pad_expansions(expansions: np.ndarray, n_components: int) -> np.ndarray:
    """Pad `expansions` with zeros to at least `n_components` components."""
    n_padding = n_components - expansions.shape[1]
    return np.pad(expansions, [(0, 0), (0, n_padding)]) if n_padding > 0 else expansions


def replace_expansions(
    expansions: np.ndarray, rows: np.ndarray, components: np.ndarray
) -> np.ndarray:
    """Set `expansions[rows]` to `components`: in place, or in a padded copy if they are wider."""
    result = pad_expansions(expansions, components.shape[1])
    result[rows, : components.shape[1]] = components
    return result


def _to_expansions(numbers: list[Fraction]) -> np.ndarray:
    components: list[list[float]] = []
    while any(numbers) or not components:
        components.append([float(number) for number in numbers])
        numbers = [
            number - Fraction(component)
            for number, component in zip(numbers, components[-1], strict=True)
        ]
    return np.column_stack(components)
