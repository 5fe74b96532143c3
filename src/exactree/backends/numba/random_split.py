"""Random splits from a row-major matrix of values. `growth/splitters/random.py` is the reference.

A node takes two passes over its rows, each for all its sampled features: one for their extremes,
and one for the sums to the left of their cut points. A third lists the sides of the best split.
"""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import RowStats, get_row_index
from exactree.backends.criteria import Criterion, NodeContext
from exactree.backends.gain_bounds import Point
from exactree.backends.numba.intrinsics import prefetch
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.pair_gain import compute_gain, is_feasible
from exactree.backends.numba.reduce import get_weight, get_weighted_target
from exactree.backends.numba.split import (
    KernelParams,
    SplitJob,
    SplitResults,
    list_classes,
    list_enabled_features,
    select_constraints,
)
from exactree.backends.numba.split_common import ParentStats, compute_parent_stats
from exactree.backends.numba.split_multiclass import compute_multiclass_gain
from exactree.backends.random_numbers import compute_splitmix64, draw_between, to_boolean
from exactree.utils.arrays import Array, Integer

_PREFETCH_DISTANCE = 8  # rows
_WEIGHT, _TARGET_SUM = range(2)  # the rows of `Draws.left_sums`, unless there are labels


class Draws(NamedTuple):
    """One node's random splits. The last axis of all but `classes` is by sampled feature."""

    feature: Array
    low: Array
    high: Array
    cut_point: Array  # NaN if all present values go right
    missing_left: Array
    n_left: Array
    left_sums: Array
    classes: Array

    @classmethod
    def allocate(cls, n_features: int, n_sums: int, dtype: np.dtype) -> Self:
        return cls(
            feature=np.empty(n_features, np.uint64),
            low=np.empty(n_features, dtype),
            high=np.empty(n_features, dtype),
            cut_point=np.empty(n_features),
            missing_left=np.empty(n_features, np.int64),
            n_left=np.empty(n_features, np.int64),
            left_sums=np.empty((n_sums, n_features), np.int64),
            classes=np.empty(n_sums, np.int64),
        )


@jit_kernel
def evaluate_random_splits(
    matrix: Array, row_indices: Array, streams: Array, criterion: Criterion, params: KernelParams,
    stats: RowStats, job: SplitJob, draws: Draws, results: SplitResults, out: Array,
) -> None:  # fmt: skip
    for node in range(job.node_start, job.node_stop):
        count = np.int64(list_enabled_features(params, job, node, draws.feature))
        if count == 0:
            continue
        for k in range(count):
            draws.feature[k] = params.features[draws.feature[k]]
        start, stop, node_sums = params.start[node], params.stop[node], params.node_sums[node]
        entries = row_indices[start:stop]
        classes, weight = list_classes(node_sums, draws.classes)
        if count == matrix.shape[1]:  # the loops over a row are then vectorized
            _sum_random_splits(matrix, entries, None, count, streams[node], stats, classes, draws)
        else:
            features = draws.feature
            _sum_random_splits(
                matrix, entries, features, count, streams[node], stats, classes, draws
            )
        context = NodeContext(
            scale=criterion.compute_scale(weight),
            l2_regularization=params.l2_regularization[node],
            xlog2x_table=params.xlog2x_table,
        )
        parent = compute_parent_stats(criterion, context, node_sums, classes)
        best = -1
        for k in range(count):
            if min(draws.n_left[k], len(entries) - draws.n_left[k]) >= params.min_rows:
                gain = _compute_valid_gain(params, node, parent, stats.labels, classes, draws, k)
                if gain > results.gain[node]:
                    results.gain[node], best = gain, k
        if best >= 0:
            values, cut_point = matrix[:, draws.feature[best]], draws.cut_point[best]
            position, n_present = _list_sides(values, entries, cut_point, out[start:stop])
            results.feature[node], results.position[node] = draws.feature[best], position
            results.n_present[node] = n_present
            results.missing_left[node] = draws.missing_left[best] != 0 and n_present < len(entries)


@jit_inline
def _sum_random_splits(
    matrix: Array, entries: Array, features: Array | None, count: int, stream: np.uint64,
    stats: RowStats, classes: Array, draws: Draws,
) -> None:  # fmt: skip
    """Fill in the first `count` of `draws`. `features` is None if all are sampled."""
    _find_extremes(matrix, entries, features, count, draws.low, draws.high)
    for k in range(count):
        low, high = np.float64(draws.low[k]), np.float64(draws.high[k])
        draws.cut_point[k], missing_left = draw_cut_point(low, high, stream, draws.feature[k])
        draws.missing_left[k] = -np.int64(missing_left)
        draws.n_left[k] = 0
    for label in classes:
        for k in range(count):
            draws.left_sums[np.uint64(label), k] = 0
    labels, targets, weights = stats.labels, stats.weighted_targets, stats.weights
    _sum_left_sides(matrix, entries, features, count, labels, targets, weights, draws)


@jit_inline
def draw_cut_point(
    low: float, high: float, stream: np.uint64, feature: np.uint64
) -> tuple[float, bool]:
    """Return the cut point, or NaN if all present values go right, and the missing values' side."""
    bits = compute_splitmix64(stream, feature)
    cut_point = draw_between(low, high, bits)
    cut_point = cut_point if (low <= cut_point) & (cut_point < high) else low
    return cut_point if low < high else np.nan, to_boolean(bits) | (low >= high)


@jit_inline
def _get_value(values: Array, features: Array | None, k: int) -> float:
    if features is None:
        return values[k]
    return values[features[k]]


@jit_inline
def _prefetch_row(matrix: Array, entries: Array, index: int) -> None:
    next_entry = entries[np.uint64(min(index + _PREFETCH_DISTANCE, len(entries) - 1))]
    next_values, last = matrix[get_row_index(next_entry)], matrix.shape[1] - 1
    for column in (0, last >> 1, last):
        prefetch(next_values, column)


@jit_inline
def _find_extremes(
    matrix: Array, entries: Array, features: Array | None, count: int, low: Array, high: Array
) -> None:
    for k in range(count):
        low[k], high[k] = np.inf, -np.inf
    for index in range(len(entries)):
        _prefetch_row(matrix, entries, index)
        values = matrix[get_row_index(entries[index])]
        for k in range(count):
            value, old_low, old_high = _get_value(values, features, k), low[k], high[k]
            low[k] = value if value < old_low else old_low  # a comparison with NaN is false
            high[k] = value if value > old_high else old_high


@jit_inline
def _compute_left_mask(value: float, draws: Draws, k: int) -> np.int64:
    """Return all bits set if `value` goes left, and otherwise 0."""
    is_below, is_missing = value <= draws.cut_point[k], value != value
    return -np.int64(is_below) | (-np.int64(is_missing) & draws.missing_left[k])


@jit_inline
def _sum_left_sides(
    matrix: Array, entries: Array, features: Array | None, count: int, labels: Array | None,
    targets: Array | None, weights: Array | None, draws: Draws,
) -> None:  # fmt: skip
    n_left, left_weights = draws.n_left, draws.left_sums[_WEIGHT]
    for index in range(len(entries)):
        _prefetch_row(matrix, entries, index)
        entry, values = entries[index], matrix[get_row_index(entries[index])]
        weight = get_weight(entry, weights)
        term, sums = get_weighted_target(entry, weight, targets), draws.left_sums[_TARGET_SUM]
        if labels is not None:
            term, sums = weight, draws.left_sums[labels[get_row_index(entry)]]
        for k in range(count):
            mask = _compute_left_mask(_get_value(values, features, k), draws, k)
            n_left[k] -= mask
            sums[k] += term & mask
            if labels is None and weights is not None:
                left_weights[k] += weight & mask
    if labels is None and weights is None:
        for k in range(count):
            left_weights[k] = n_left[k]


@jit_inline
def _compute_valid_gain(
    params: KernelParams, node: int, parent: ParentStats, labels: Array | None, classes: Array,
    draws: Draws, k: int,
) -> float:  # fmt: skip
    min_weight, left_sums = params.min_weight[node, 0], draws.left_sums[:, k]
    if labels is not None:
        return compute_multiclass_gain(
            parent, params.node_sums[node], left_sums, classes, min_weight
        )
    left = Point(weight=left_sums[_WEIGHT], target_sum=left_sums[_TARGET_SUM])
    constraints = select_constraints(params.constraints, node, draws.feature[k])
    is_valid = min(left.weight, parent.weight - left.weight) >= min_weight
    is_valid &= is_feasible(constraints, parent, left, draws.low[k] < draws.high[k])
    return compute_gain(parent, left) if is_valid else -np.inf


@jit_inline
def _list_sides(
    values: Array, entries: Array, cut_point: float, out: Array
) -> tuple[Integer, Integer]:
    """Write the left, right and missing entries to `out`, with the two nearest the cut adjacent.

    Return the number of present values on the left, and in all.
    """
    n_left, right_start, n_missing = np.int64(0), np.int64(len(entries)), np.int64(0)
    low, high, low_position, high_position = np.nan, np.nan, n_left, n_left
    for entry in entries:
        value = np.float64(values[get_row_index(entry)])
        is_left, is_right = np.int64(value <= cut_point), np.int64(value > cut_point)
        position = n_left * is_left + (right_start - 1) * (1 - is_left)
        out[np.uint64(position)] = entry
        n_left, right_start = n_left + is_left, right_start - 1 + is_left
        # Unlike a test of the side alone, these are rarely true, and so well predicted.
        # They hold for a side's first value, as the comparison with NaN is false.
        if is_left > np.int64(value <= low):
            low, low_position = value, position
        if is_right > np.int64(value >= high):
            high, high_position = value, position
        n_missing += np.int64(np.isnan(value))
    if n_left:
        out[low_position], out[n_left - 1] = out[n_left - 1], out[low_position]
        out[high_position], out[n_left] = out[n_left], out[high_position]
    if n_missing:
        _move_missing_last(values, out[n_left:])
    return n_left, len(entries) - n_missing


@jit_inline
def _move_missing_last(values: Array, entries: Array) -> None:
    """Keeps the order of the present values."""
    n_present = np.uint64(0)
    for i in range(len(entries)):
        entry = entries[i]
        entries[i], entries[n_present] = entries[n_present], entry
        n_present += np.uint64(1 - np.isnan(values[get_row_index(entry)]))
