"""Vectorized formatting of categories, thresholds and split statistics, in the input's units.

Results are object arrays of Python strings, which `+` concatenates element by element.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from decimal import MIN_EMIN, Context, Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind
from exactree.data.conversion import to_numpy_dtype
from exactree.data.formatting import format_storage_threshold, format_storage_values
from exactree.tree.thresholds import to_exact_values
from exactree.utils.arrays import compute_offsets

type TextArray = np.ndarray
type ValueFormatter = Callable[[Feature, np.ndarray], Iterable[str]]

HEURISTIC_NOTE = "categories grouped by heuristic"

MAX_DISPLAY_DIGITS = 12  # significant; the rounding noise of float64 arithmetic lies beyond them

_MAX_DIGITS = 17
_MIN_COMPACT_DIGITS = 4
_FLOAT32_DIGITS, _FLOAT32_NOISE = 6, 2.0**-21  # the latter is relative: a few ULPs
_EXACT_REPR_LIMIT = 1e14  # below it, `repr` prints every digit of a half-integer
_FLOAT64 = pa.float64()
_P_VALUE_CONTEXT = Context(prec=2, Emin=MIN_EMIN)  # p-values can underflow float64


def to_text_array(strings: Iterable[str]) -> TextArray:
    return np.array([*strings], object)


def format_rows(template: str, *columns: np.ndarray) -> TextArray:
    """Return `template.format` of each row of `columns`."""
    return to_text_array(map(template.format, *(column.tolist() for column in columns)))


def map_unique(function: Callable[[Any], Any], numbers: np.ndarray) -> np.ndarray:
    """Return `function` of each number, calling it once per distinct bit pattern."""
    bits, inverse = np.unique(numbers.view(f"i{numbers.itemsize}"), return_inverse=True)
    return to_text_array(map(function, bits.view(numbers.dtype).tolist()))[inverse]


def select_text(mask: np.ndarray, texts: TextArray | str) -> TextArray:
    """Return `texts` where `mask` is true, and the empty string elsewhere."""
    return np.where(mask, np.asarray(texts, object), "")


def scatter_texts(mask: np.ndarray, texts: TextArray) -> TextArray:
    """Return `texts` in order at the true indices of `mask`, and the empty string elsewhere."""
    result = np.full(len(mask), "", object)
    result[mask] = texts
    return result


def join_segments(texts: TextArray, sizes: np.ndarray, separator: str = ", ") -> TextArray:
    """Join each segment of `texts`: [a b c], sizes [2 0 1] -> ["a, b" "" "c"]."""
    items, offsets = texts.tolist(), compute_offsets(sizes).tolist()
    return to_text_array([separator.join(items[start:stop]) for start, stop in pairwise(offsets)])


def format_by_feature(
    formatter: ValueFormatter, features: Sequence[Feature], feature: np.ndarray, values: np.ndarray
) -> TextArray:
    """Format `values[i]` as a value of `features[feature[i]]`.

    `formatter` is called with the unique values, once per numeric type or category list.
    """
    groups: dict[object, list[int]] = {}
    for index in np.unique(feature).tolist():
        group_key = index if features[index].categories else features[index].type
        groups.setdefault(group_key, []).append(index)
    texts = np.empty(len(feature), object)
    for indices in groups.values():
        rows = np.flatnonzero(np.isin(feature, indices))
        is_flat = values[rows].size == len(rows)  # np.unique is far slower along an axis
        unique, inverse = np.unique(values[rows], return_inverse=True, axis=None if is_flat else 0)
        unique = unique.reshape(-1, *values.shape[1:])
        texts[rows] = to_text_array(formatter(features[indices[0]], unique))[inverse.ravel()]
    return texts


def format_categories(feature: Feature, codes: np.ndarray) -> list[str]:
    categories = [feature.categories[code] for code in codes.tolist()]
    return format_storage_values(categories, feature.type)


def format_thresholds(feature: Feature, expansions: np.ndarray) -> Iterable[str]:
    """Format each threshold t so that `x >= text` is equivalent to `x >= t`."""
    leading, arrow_type = expansions[:, 0], feature.type
    if feature.kind is not FeatureKind.NUMERIC:
        return format_categories(feature, np.ceil(np.maximum(leading, 0)).astype(np.int64))
    if pa.types.is_floating(arrow_type):
        if arrow_type != _FLOAT64:
            leading = _round_to_min_digits(leading, to_numpy_dtype(arrow_type))
        return _format_floats(leading)
    is_integer = pa.types.is_integer(arrow_type)
    if is_integer and np.abs(leading).max() < _EXACT_REPR_LIMIT and not (expansions % 0.5).any():
        return _format_floats(leading)
    return (format_storage_threshold(exact, arrow_type) for exact in to_exact_values(expansions))


def format_values_below(feature: Feature, expansions: np.ndarray) -> Iterable[str]:
    """Format the largest value below each threshold t, so that `x <= text` means `x < t`."""
    if feature.kind is not FeatureKind.NUMERIC:
        return format_categories(feature, np.ceil(expansions[:, 0]).astype(np.int64) - 1)
    if pa.types.is_floating(feature.type):
        below = [math.nextafter(number, -math.inf) for number in expansions[:, 0].tolist()]
        return format_storage_values(below, feature.type)
    integers = [math.ceil(exact) - 1 for exact in to_exact_values(expansions)]
    return format_storage_values(integers, feature.type)


def remove_float_noise(text: str, arrow_type: pa.DataType) -> str:
    """Round a float threshold's text, and mark it with `~`, if its last digits may be noise.

    The midpoint of 0.3228 and 0.32285 is 0.32282500000000003, which becomes ~0.322825.
    """
    is_double = arrow_type == _FLOAT64
    n_digits = MAX_DISPLAY_DIGITS if is_double else _FLOAT32_DIGITS
    if len(text) <= n_digits + 1 or (2 * (number := float(text))).is_integer():
        return text
    error = abs(float(rounded := f"{number:.{n_digits}g}") - number)
    is_noise = error and (is_double or error <= abs(number) * _FLOAT32_NOISE)
    return f"~{rounded}" if is_noise else text


def count_distinguishing_digits(low: float, high: float) -> int:
    """Return enough significant digits for values from `low` to `high`, whatever their offset."""
    ratio = max(-low, high) / (high - low) if low < high else 1
    return min(_MIN_COMPACT_DIGITS + math.ceil(math.log10(max(ratio, 1))), MAX_DISPLAY_DIGITS)


def _format_floats(numbers: np.ndarray) -> Iterable[str]:
    return (text.removesuffix(".0") for text in map(repr, (numbers + 0.0).tolist()))


@np.errstate(all="ignore")
def _round_to_min_digits(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round each threshold as far as keeps it between the same two adjacent `dtype` values."""
    above = thresholds.astype(dtype)
    above = np.where(above < thresholds, np.nextafter(above, dtype.type(np.inf)), above)
    below = np.nextafter(above, dtype.type(-np.inf))
    result, pending = thresholds.copy(), np.flatnonzero(np.isfinite(thresholds))
    magnitude = 10 ** np.floor(np.log10(np.abs(thresholds)))
    tolerance = 1.01 * (above - below.astype(float))
    for n_decimals in range(_MAX_DIGITS):
        if not len(pending):
            break
        # Only string formatting rounds to decimal exactly. It is slow, so arithmetic filters first.
        step, values = magnitude[pending] / 10.0**n_decimals, thresholds[pending]
        error = np.abs(np.rint(values / step) * step - values)
        candidates = np.flatnonzero(~(error > tolerance[pending]))
        rounded = format_rows(f"{{:.{n_decimals}e}}", values[candidates]).astype(float)
        rows = pending[candidates]
        is_valid = (below[rows] < rounded) & (rounded <= above[rows])
        result[rows[is_valid]] = rounded[is_valid]
        pending = np.delete(pending, candidates[is_valid])
    return result


def has_p_values(statistic_names: tuple[str, ...]) -> bool:
    return "log_adjusted_p" in statistic_names


def format_statistics(statistics: np.ndarray, names: tuple[str, ...]) -> TextArray:
    if has_p_values(names):
        return to_text_array(map(_format_test_result, *statistics.T.tolist()))
    return to_text_array(_format_named_values(row, names) for row in statistics.tolist())


def _format_named_values(values: list[float], names: tuple[str, ...]) -> str:
    pairs = zip(names, values, strict=True)
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.3g}" for name, value in pairs if not math.isnan(value)
    )


def _format_test_result(
    statistic: float, dof: float, residual_dof: float, _log_p: float, log_adjusted_p: float
) -> str:
    test = f"F {statistic:.4g}, df {dof:g} and {residual_dof:g}"
    if math.isnan(residual_dof):
        test = f"chi-square {statistic:.4g}, df {dof:g}"
    return f"{test}, adjusted p {Decimal(log_adjusted_p).exp(_P_VALUE_CONTEXT):g}"
