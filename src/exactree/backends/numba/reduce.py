"""Kernels that reduce, quantize or run-length encode ranges of entries."""

import numpy as np

from exactree.backends import score_math
from exactree.backends.base import (
    QuantizedTargets,
    Quantizer,
    get_class_bit,
    get_key,
    get_row_index,
)
from exactree.backends.numba.intrinsics import get_prefetch_row, has_sparse_rows, prefetch
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.utils.arrays import Array, Integer

_CENTER, _UNIT, _RESOLUTION = range(3)  # the columns of `to_quantizer_records`


def to_quantizer_records(quantizer: Quantizer) -> np.ndarray:
    """Return `quantizer` as the (n_nodes, 3) array that the kernels take."""
    return np.array([quantizer.center, quantizer.unit, quantizer.resolution]).T.copy()


@jit_inline
def get_weight(entry: np.uint64, weights: Array | None) -> Integer:
    if weights is None:
        return 1
    return np.int64(weights[get_row_index(entry)])


@jit_inline
def get_weighted_target(entry: np.uint64, weight: Integer, targets: Array | None) -> Integer:
    """`targets` is `RowStats.weighted_targets`. If it is None, the target is the class bit."""
    if targets is None:
        return weight & -np.int64(get_class_bit(entry))
    return targets[get_row_index(entry)]


@jit_inline
def accumulate_sums(
    entries: Array, labels: Array | None, targets: Array | None, weights: Array | None, sums: Array
) -> None:
    """Add `entries` to `sums`.

    The fields of `RowStats` are separate arguments, here and in split evaluation, because Numba
    removes the dead branch of an `is None` test only if it tests an argument.
    """
    if labels is not None:
        for i in range(len(entries)):
            prefetch(labels, get_prefetch_row(entries, i))
            prefetch(weights, get_prefetch_row(entries, i))
            sums[labels[get_row_index(entries[i])]] += get_weight(entries[i], weights)
        return
    weight = target_sum = 0
    for i in range(len(entries)):
        entry = entries[i]
        prefetch(targets, get_prefetch_row(entries, i))
        prefetch(weights, get_prefetch_row(entries, i))
        row_weight = get_weight(entry, weights)
        weight += row_weight
        target_sum += get_weighted_target(entry, row_weight, targets)
    sums[0] += weight - target_sum if targets is None else weight
    sums[1] += target_sum


@jit_kernel
def sum_segments(
    entries: Array, start: Array, stop: Array, labels: Array | None, targets: Array | None,
    weights: Array | None, out: Array,
) -> None:  # fmt: skip
    for index in range(len(start)):
        accumulate_sums(entries[start[index] : stop[index]], labels, targets, weights, out[index])


@jit_kernel
def compute_min_max(entries: Array, start: Array, stop: Array, values: Array, out: Array) -> None:
    for node in range(len(start)):
        minimum, maximum = np.inf, -np.inf
        for entry in entries[start[node] : stop[node]]:
            value = values[get_row_index(entry)]
            minimum, maximum = min(minimum, value), max(maximum, value)
        out[node, 0], out[node, 1] = minimum, maximum


@jit_kernel
def quantize_weights(
    entries: Array, start: Array, stop: Array, quantizer: Array, values: Array, out: Array
) -> None:
    for node in range(len(start)):
        center, unit = quantizer[node, _CENTER], quantizer[node, _UNIT]
        resolution = quantizer[node, _RESOLUTION]
        for entry in entries[start[node] : stop[node]]:
            row = get_row_index(entry)
            out[row] = max(np.int64(np.rint((values[row] - center) / unit * resolution)), 1)


@jit_kernel
def quantize_targets(
    entries: Array, start: Array, stop: Array, quantizer: Array, values: Array,
    out: QuantizedTargets, sums: Array,
) -> None:  # fmt: skip
    for node in range(len(start)):
        center, unit = quantizer[node, _CENTER], quantizer[node, _UNIT]
        resolution, segment = quantizer[node, _RESOLUTION], entries[start[node] : stop[node]]
        node_sums = quantize_segment(segment, center, unit, resolution, values, out)
        sums[node, 0], sums[node, 1], sums[node, 2], sums[node, 3] = node_sums


@jit_inline
def quantize_segment(
    entries: Array, center: float, unit: float, resolution: float, values: Array,
    out: QuantizedTargets,
) -> tuple[Integer, Integer, Integer, Integer]:  # fmt: skip
    targets, weights, is_integer = out.weighted_targets, out.weights, out.has_integer_weights
    hessian_sum = target_sum = weight_sum = square_sum = np.int64(0)
    is_sparse = has_sparse_rows(entries)
    for i in range(len(entries)):
        if is_sparse:
            later_row = get_prefetch_row(entries, i)
            prefetch(values, later_row)
            prefetch(targets, later_row)
        row, weight = get_row_index(entries[i]), get_weight(entries[i], weights)
        z = (values[row] - center) / unit
        targets[row] = target = np.int64(
            score_math.apply_weight(z * resolution, weight, is_integer)
        )
        hessian_sum += _get_hessian(row, weight, out.hessians)
        target_sum, weight_sum = target_sum + target, weight_sum + weight
        square_sum += np.int64(score_math.apply_weight(z * z * resolution, weight, is_integer))
    return hessian_sum, target_sum, weight_sum, square_sum


@jit_inline
def _get_hessian(row: np.uint64, weight: Integer, hessians: Array | None) -> Integer:
    if hessians is None:
        return weight
    return hessians[row]


@jit_kernel
def run_length_encode(
    entries: Array, start: Array, stop: Array, run_counts: Array, runs: Array
) -> int:
    """Write each run's (start, stop) to `runs`, which has a row per entry. Return the run count."""
    n_runs = 0
    for index in range(len(start)):
        first_run, run_start = n_runs, start[index]
        while run_start < stop[index]:
            run_stop = _find_run_stop(entries, run_start, stop[index])
            runs[n_runs, 0], runs[n_runs, 1] = run_start, run_stop
            n_runs, run_start = n_runs + 1, run_stop
        run_counts[index] = n_runs - first_run
    return n_runs


@jit_inline
def _find_run_stop(entries: Array, start: int, stop: int) -> int:
    """Use exponential search, which reads few entries of a long run."""
    key, last, step = get_key(entries[start]), start, 1
    while last + step < stop and get_key(entries[last + step]) == key:
        last, step = last + step, step * 2
    while step > 1:
        step >>= 1
        if last + step < stop and get_key(entries[last + step]) == key:
            last += step
    return last + 1


@jit_kernel
def count_thresholds(
    entries: Array, start: Array, stop: Array, weights: Array | None, min_weight: Array, out: Array
) -> None:
    for index in range(len(start)):
        low, high, left_weight, right_weight = start[index], stop[index], 0, 0
        while low < high and left_weight < min_weight[index]:
            left_weight, low = left_weight + get_weight(entries[low], weights), low + 1
        while low <= high and high > start[index] and right_weight < min_weight[index]:
            right_weight, high = right_weight + get_weight(entries[high - 1], weights), high - 1
        count = 0
        if min(left_weight, right_weight) >= min_weight[index] and low <= high:
            valid_entries = entries[low - 1 : high + 1]
            for i in range(len(valid_entries) - 1):
                count += get_key(valid_entries[i]) != get_key(valid_entries[i + 1])
        out[index] = count
