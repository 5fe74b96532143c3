"""Converts numbers of any type and unit to floats that compare exactly with a model's thresholds.

A number that float64 cannot represent is rounded down, which preserves `x >= t` for any float t. If
one of a feature's thresholds is not a float64, x is replaced by its rank: the number of the
feature's thresholds that are <= x.

A float that is compared with a decimal is read as its shortest round-trip decimal, so 19.99 is the
same number in both types.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import get_tick_size
from exactree.data.columns import Column
from exactree.data.midpoints import HALF_INTEGER_LIMIT
from exactree.utils.arrays import Array, get_namespace, is_device_array, move_like, to_float64

type FeatureThresholds = Sequence[Fraction] | None
"""A feature's sorted thresholds if it is compared by rank, and otherwise None."""

type ExactThresholds = Mapping[int, Sequence[Fraction]]

_ROUND_TRIP_LIMIT = 10**15  # decimals of up to 15 digits round-trip through float64
_MAX_EXACT_POWER_OF_TEN = 10**22  # the largest that float64 represents exactly


def to_comparable_floats(column: Column, thresholds: FeatureThresholds = None) -> Array:
    """Convert a `column` that is already in the feature's storage units."""
    values = column.values
    if values.dtype.kind != "f":
        return _set_missing_to_nan(_convert_integers(values, None, thresholds), column)
    if thresholds is None:
        return values
    bounds = move_like(
        np.array([-_round_down_to_float(-threshold) for threshold in thresholds], np.float64),
        values,
    )
    return np.where(np.isnan(values), np.nan, bounds.searchsorted(to_float64(values), "right"))


def convert_to_feature_units(
    column: Column,
    input_type: pa.DataType,
    feature_type: pa.DataType,
    thresholds: FeatureThresholds,
) -> Array:
    """Convert a `column` of `input_type` for comparison with thresholds of `feature_type`."""
    ratio = get_tick_size(input_type) / get_tick_size(feature_type)
    if ratio == 1:
        return to_comparable_floats(column, thresholds)
    column = column.to_host()  # rescaling can need more than 64 bits
    if column.values.dtype.kind == "f":
        return _convert_floats_to_ticks(column.values, ratio, thresholds)
    if pa.types.is_floating(feature_type):
        return _set_missing_to_nan(_convert_decimals_to_floats(column.values, ratio), column)
    integers, has_half = _rescale_integers(column.values, ratio)
    return _set_missing_to_nan(_convert_integers(integers, has_half, thresholds), column)


def cast_to_float_matrix(array: Array) -> Array | None:
    """Return `array` as floats, or None if a cast could round its values."""
    dtype = array.dtype
    if dtype.kind == "f" and dtype.itemsize >= 4:
        return array
    if dtype.itemsize <= 2:
        return array.astype(np.float32)
    return array.astype(np.float64) if _compute_max_abs(array) <= 2**53 else None


def stack_columns(columns: Mapping[int, Array], n_rows: int, n_columns: int) -> Array:
    """Build a matrix, on the device if any column is there. Columns not in `columns` are zero."""
    dtype = np.result_type(np.float32, *{column.dtype for column in columns.values()})
    xp = get_namespace(next(filter(is_device_array, columns.values()), None))
    matrix = xp.zeros((n_rows, n_columns), dtype, order="F")
    for index, column in columns.items():
        if is_device_array(matrix):
            column = to_float64(xp.asarray(column)) if dtype == np.float64 else xp.asarray(column)
        matrix[:, index] = column
    return matrix


def _set_missing_to_nan(floats: np.ndarray, column: Column) -> np.ndarray:
    if column.missing is not None:
        floats[column.missing] = np.nan
    return floats


def _compute_max_abs(integers: Array) -> int:
    return max(-int(integers.min()), int(integers.max())) if integers.size else 0


def _rescale_integers(ticks: np.ndarray, ratio: Fraction) -> tuple[np.ndarray, np.ndarray]:
    """Return floor(ticks * ratio), and whether the fractional part is at least 1/2.

    That is enough for a comparison, because thresholds between integers are multiples of 1/2.
    """
    numerator, denominator = ratio.as_integer_ratio()
    fits_int64 = max(max(_compute_max_abs(ticks), 1) * numerator, 2 * denominator) < 2**63
    scaled = ticks.astype(np.int64 if fits_int64 else object) * numerator
    return scaled // denominator, 2 * (scaled % denominator) >= denominator


def _convert_integers(
    integers: np.ndarray, has_half: np.ndarray | None, thresholds: FeatureThresholds
) -> np.ndarray:
    """Return `integers + has_half / 2` as floats rounded down, or as ranks among `thresholds`."""
    if thresholds is not None:
        ranks = _count_at_most([math.ceil(threshold) for threshold in thresholds], integers)
        if has_half is not None:
            bounds = [math.ceil(threshold - Fraction(1, 2)) for threshold in thresholds]
            ranks[has_half] = _count_at_most(bounds, integers[has_half])
        return ranks.astype(np.float64)
    floats = _round_integers_down(integers)
    if has_half is None:
        return floats
    can_add_half = (floats >= -HALF_INTEGER_LIMIT) & (floats < HALF_INTEGER_LIMIT)
    return floats + 0.5 * (has_half & can_add_half)


def _count_at_most(bounds: list[int], integers: np.ndarray) -> np.ndarray:
    """Return, for each of `integers`, how many of the sorted `bounds` are <= it."""
    start, stop = 0, len(bounds)
    if integers.dtype != object:
        limits = np.iinfo(integers.dtype)
        start, stop = bisect_right(bounds, limits.min), bisect_right(bounds, limits.max)
    in_range = move_like(np.array(bounds[start:stop], integers.dtype), integers)
    return start + in_range.searchsorted(integers, "right")


def _round_integers_down(integers: np.ndarray) -> np.ndarray:
    floats: Array = integers.astype(np.float32 if integers.dtype.itemsize <= 2 else np.float64)
    if integers.dtype == object:
        is_rounded_up = floats.astype(object) > integers
    elif integers.dtype.itemsize == 8 and _compute_max_abs(integers) > 2**53:
        overflows = floats >= float(np.iinfo(integers.dtype).max)  # rounded past the maximum
        round_tripped = np.where(overflows, 0, floats).astype(integers.dtype)
        is_rounded_up = overflows | (round_tripped > integers)
    else:
        return floats
    floats[is_rounded_up] = np.nextafter(floats[is_rounded_up], -np.inf)
    return floats


def _round_down_to_float(number: Fraction) -> float:
    nearest = float(number)
    return nearest if nearest <= number else math.nextafter(nearest, -math.inf)


def _to_shortest_decimal(number: Any) -> Fraction:
    """Return the shortest decimal that round-trips to the float, or its exact value if integral."""
    return Fraction(int(number) if float(number).is_integer() else str(number))


def _convert_floats_to_ticks(
    floats: np.ndarray, ratio: Fraction, thresholds: FeatureThresholds
) -> np.ndarray:
    with np.errstate(over="ignore"):
        half_ticks = np.rint(floats.astype(np.float64) * float(2 * ratio))
        half_ticks -= (half_ticks / float(2 * ratio)).astype(floats.dtype) > floats
    result = to_comparable_floats(Column(values=half_ticks / 2), thresholds)
    precision_limit = 10.0 ** (np.finfo(floats.dtype).precision - 1)
    is_exact = (np.abs(half_ticks) < precision_limit) & (1 < ratio <= _MAX_EXACT_POWER_OF_TEN)

    def convert_exactly(number: Any) -> float:
        exact = _to_shortest_decimal(number) * ratio
        if thresholds is not None:
            return bisect_right(thresholds, exact)
        return _round_down_to_float(min(max(exact, Fraction(-(10**300))), Fraction(10**300)))

    return _recompute_exactly(result, floats, np.isfinite(floats) & ~is_exact, convert_exactly)


def _convert_decimals_to_floats(ticks: np.ndarray, ratio: Fraction) -> np.ndarray:
    floats = ticks.astype(np.float64)
    is_exact_divisor = 1 < ratio.denominator <= _MAX_EXACT_POWER_OF_TEN
    is_exact = (np.abs(floats) < _ROUND_TRIP_LIMIT) & is_exact_divisor

    def convert_exactly(value: Any) -> float:
        exact = int(value) * ratio
        nearest = float(exact)
        is_rounded_up = _to_shortest_decimal(nearest) > exact
        return math.nextafter(nearest, -math.inf) if is_rounded_up else nearest

    return _recompute_exactly(floats / float(ratio.denominator), ticks, ~is_exact, convert_exactly)


def _recompute_exactly(
    result: np.ndarray, values: np.ndarray, row_mask: np.ndarray, convert: Callable[[Any], float]
) -> np.ndarray:
    """Overwrite `result[row_mask]` with `convert(value)`, called once for each distinct value."""
    distinct, inverse = np.unique(values[row_mask], return_inverse=True)
    result[row_mask] = np.array([convert(value) for value in distinct], np.float64)[inverse]
    return result
