"""The feature pass for a pair of sums: two classes, or weight and target sum.

Few splits can reach `gain_to_beat`, so each block, then each split, is first checked against a
minimum deviation (see `criteria`), which is much cheaper than computing a gain. `_sum_blocks`
computes the inputs of that check. `pair_gain` defines the terms.
"""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import get_key, get_row_index
from exactree.backends.gain_bounds import Point, Polygon
from exactree.backends.numba.intrinsics import VECTOR_SIZE, count_class_bits, prefetch
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.pair_gain import (
    compute_gain,
    compute_min_deviation,
    is_feasible,
    may_be_feasible,
    may_improve,
    multiply_side_weights,
)
from exactree.backends.numba.reduce import get_weight, get_weighted_target
from exactree.backends.numba.split_common import (
    MAX_CACHED_ROWS,
    Candidate,
    FeaturePass,
    ParentStats,
    is_valid_split,
)
from exactree.utils.arrays import Array, Integer

PREFETCH_DISTANCE = 16 * VECTOR_SIZE  # entries

_WEIGHT, _TARGET_SUM, _POSITIVE_SUM = range(3)  # the rows of `Blocks.sums`
_MAX_BLOCK_SIZE = 8 * VECTOR_SIZE
_MIN_POSITIONS_FOR_BLOCKS = 64


class PrefixSums(NamedTuple):
    weight: int
    centered_sum: int
    positive_sum: int  # within the current block only


class Blocks(NamedTuple):
    """Column i of `sums` has the point at the start of block i, and block i - 1's positive sum."""

    sums: Array  # int64
    float_sums: Array  # the same as float64, for which the bound's loop is vectorized
    max_deviation: Array  # by block: no valid split in it has a larger deviation

    @classmethod
    def allocate(cls, max_segment_size: int) -> Self:
        max_blocks = max(max_segment_size // _MAX_BLOCK_SIZE, 32 * _MAX_BLOCK_SIZE)
        capacity = min(max_segment_size // VECTOR_SIZE, max_blocks) + 2
        return cls(
            sums=np.empty((3, capacity), np.int64),
            float_sums=np.empty((3, capacity)),
            max_deviation=np.empty(capacity),
        )


@jit_inline
def find_best_pair_split(
    feature_pass: FeaturePass, targets: Array | None, weights: Array | None, gain_to_beat: float,
    blocks: Blocks,
) -> Candidate:  # fmt: skip
    parent, initial_sums = feature_pass.parent, feature_pass.initial_left_sums
    pass_start, pass_stop = feature_pass.min_position, feature_pass.max_position + 1
    initial_weight = initial_sums[0] + initial_sums[1] * parent.criterion.has_classes
    left = Point(weight=initial_weight, target_sum=initial_sums[1])
    for position in range(pass_start):
        left = _move_entry_left(left, feature_pass.entries[position], targets, weights)
    if pass_stop - pass_start < _MIN_POSITIONS_FOR_BLOCKS:
        return _score_block(
            feature_pass, targets, weights, pass_start, pass_stop, left, gain_to_beat
        )

    block_size, best = (
        _choose_block_size(pass_stop - pass_start),
        Candidate(gain=-np.inf, position=0),
    )
    min_deviation = compute_min_deviation(parent, gain_to_beat)
    n_blocks = _sum_blocks(feature_pass, targets, weights, left, block_size, blocks)
    max_deviation = blocks.max_deviation[:n_blocks]
    block = _find_next_block(max_deviation, 0, min_deviation)
    while block < n_blocks:
        start = pass_start + block * block_size
        stop = min(start + block_size, pass_stop)
        left = _get_block_start(blocks, block)
        polygon = Polygon(
            start=left,
            stop=_get_block_start(blocks, block + 1),
            pivot=_truncate_mean(parent, targets),
            positive_sum=blocks.sums[_POSITIVE_SUM, block + 1],
        )
        if (
            _has_candidate(feature_pass.entries, start, stop)
            and may_improve(parent, polygon, feature_pass.min_weight, gain_to_beat)
            and (start == 0 or may_be_feasible(feature_pass.constraints, parent, polygon))
        ):
            result = _score_block(feature_pass, targets, weights, start, stop, left, gain_to_beat)
            if result.gain > best.gain:
                if best.gain == -np.inf:  # this feature may win, so estimate its best gain early
                    estimate = _estimate_gain(feature_pass, blocks, block + 1, n_blocks, block_size)
                    gain_to_beat = max(gain_to_beat, estimate)
                best, gain_to_beat = result, max(gain_to_beat, result.gain)
                min_deviation = compute_min_deviation(parent, gain_to_beat)
        block = _find_next_block(max_deviation, block + 1, min_deviation)
    return best


@jit_inline
def _choose_block_size(n_positions: int) -> int:
    """A noise feature's centered sum varies by about sqrt(n); a block's must vary far less."""
    size = VECTOR_SIZE
    while size < _MAX_BLOCK_SIZE and 64 * size * size < n_positions:
        size *= 2
    return size


@jit_inline
def _sum_blocks(
    feature_pass: FeaturePass, targets: Array | None, weights: Array | None, left: Point,
    block_size: int, blocks: Blocks,
) -> Integer:  # fmt: skip
    """Fill in `blocks`, starting from the point `left`. Return the number of blocks."""
    entries = feature_pass.entries[feature_pass.min_position : feature_pass.max_position]
    mean = _truncate_mean(feature_pass.parent, targets)
    n_full_blocks, start = np.uint32(len(entries)) // np.uint32(block_size), 0
    centered_sum = left.target_sum - mean * left.weight
    sums = PrefixSums(weight=left.weight, centered_sum=centered_sum, positive_sum=0)
    sums = _start_block(sums, targets, mean, blocks, 0)
    for block in range(n_full_blocks):
        while True:
            sums = _add_vector(sums, entries, start, targets, weights, mean)
            start += VECTOR_SIZE
            if not start & (block_size - 1):
                break
        sums = _start_block(sums, targets, mean, blocks, block + 1)
    for position in range(start, len(entries)):
        sums = _add_entry(sums, entries[np.uint64(position)], targets, weights, mean)
    _start_block(sums, targets, mean, blocks, n_full_blocks + 1)
    _compute_max_deviations(feature_pass, targets, blocks, n_full_blocks + 1)
    return n_full_blocks + 1


@jit_inline
def _add_vector(
    sums: PrefixSums, entries: Array, start: int, targets: Array | None, weights: Array | None,
    mean: int,
) -> PrefixSums:  # fmt: skip
    """Return `sums` plus `entries[start : start + VECTOR_SIZE]`."""
    prefetch(entries, start + PREFETCH_DISTANCE)
    prefetch(entries, start + PREFETCH_DISTANCE + VECTOR_SIZE // 2)
    if targets is None and weights is None:
        n_second_class: int = count_class_bits(entries, start)  # type: ignore[call-arg]
        weight, centered_sum = sums.weight + VECTOR_SIZE, sums.centered_sum + n_second_class
        return PrefixSums(weight=weight, centered_sum=centered_sum, positive_sum=0)
    if len(entries) > MAX_CACHED_ROWS:
        prefetch_start = min(start + 3 * VECTOR_SIZE, len(entries) - VECTOR_SIZE)
        for i in range(VECTOR_SIZE):
            prefetch(targets, get_row_index(entries[np.uint64(prefetch_start + i)]))
            prefetch(weights, get_row_index(entries[np.uint64(prefetch_start + i)]))
    for i in range(VECTOR_SIZE):
        sums = _add_entry(sums, entries[np.uint64(start + i)], targets, weights, mean)
    return sums


@jit_inline
def _add_entry(
    sums: PrefixSums, entry: np.uint64, targets: Array | None, weights: Array | None, mean: int
) -> PrefixSums:
    weight = get_weight(entry, weights)
    centered_target = get_weighted_target(entry, weight, targets) - mean * weight
    return PrefixSums(
        weight=sums.weight + weight,
        centered_sum=sums.centered_sum + centered_target,
        positive_sum=sums.positive_sum + max(centered_target, 0),
    )


@jit_inline
def _start_block(
    sums: PrefixSums, targets: Array | None, mean: int, blocks: Blocks, block: int
) -> PrefixSums:
    """Store `sums` in column `block`, and return them with the positive sum reset."""
    values = sums.weight, sums.centered_sum + mean * sums.weight, sums.positive_sum
    for row in range(2 if targets is None else 3):
        blocks.sums[row, np.uint64(block)] = blocks.float_sums[row, np.uint64(block)] = values[row]
    return PrefixSums(weight=sums.weight, centered_sum=sums.centered_sum, positive_sum=0)


@jit_inline
def _get_block_start(blocks: Blocks, block: int) -> Point:
    column = np.uint64(block)
    return Point(weight=blocks.sums[_WEIGHT, column], target_sum=blocks.sums[_TARGET_SUM, column])


@jit_inline
def _compute_max_deviations(
    feature_pass: FeaturePass, targets: Array | None, blocks: Blocks, n_blocks: int
) -> None:
    parent, sums, mean = feature_pass.parent, blocks.float_sums, feature_pass.parent.mean
    truncation_error = abs(mean - _truncate_mean(parent, targets))
    min_valid_product = multiply_side_weights(parent, feature_pass.min_weight)
    for block in range(n_blocks):
        start_weight, stop_weight = sums[_WEIGHT, block], sums[_WEIGHT, block + 1]
        start_sum, stop_sum = sums[_TARGET_SUM, block], sums[_TARGET_SUM, block + 1]
        if targets is None:
            positive_sum = (stop_sum - start_sum) * (1.0 - mean)
        else:
            correction = truncation_error * (stop_weight - start_weight)
            positive_sum = sums[_POSITIVE_SUM, block + 1] + correction
        max_centered_sum = positive_sum + max(
            start_sum - mean * start_weight, mean * stop_weight - stop_sum
        )
        start_product = multiply_side_weights(parent, start_weight)
        stop_product = multiply_side_weights(parent, stop_weight)
        min_product = max(min(start_product, stop_product), min_valid_product)
        blocks.max_deviation[block] = max_centered_sum * max_centered_sum / min_product


@jit_inline
def _truncate_mean(parent: ParentStats, targets: Array | None) -> Integer:
    return 0 if targets is None else np.int64(parent.mean)


@jit_inline
def _find_next_block(max_deviation: Array, block: int, min_deviation: float) -> int:
    """Return the first block from `block` on that may reach `min_deviation`, or the block count."""
    while block < len(max_deviation) and max_deviation[np.uint64(block)] < min_deviation:
        block += 1
    return block


@jit_inline
def _has_candidate(entries: Array, start: int, stop: int) -> bool:
    return start == 0 or get_key(entries[start - 1]) != get_key(entries[stop - 1])


@jit_inline
def _score_block(
    feature_pass: FeaturePass, targets: Array | None, weights: Array | None, start: int, stop: int,
    left: Point, gain_to_beat: float,
) -> Candidate:  # fmt: skip
    """Return the best split at the positions [start, stop), if it reaches `gain_to_beat`."""
    parent, best = feature_pass.parent, Candidate(gain=-np.inf, position=0)
    min_deviation = compute_min_deviation(parent, gain_to_beat)
    for position in range(start, stop):
        centered_sum = left.target_sum - parent.mean * left.weight
        weight_product = multiply_side_weights(parent, left.weight)
        is_pruned = centered_sum * centered_sum < min_deviation * weight_product
        if not is_pruned and _is_allowed(feature_pass, position, left):
            gain = compute_gain(parent, left)
            if gain > best.gain and gain >= gain_to_beat:
                best = Candidate(gain=gain, position=position)
                min_deviation = compute_min_deviation(parent, gain)
        left = _move_entry_left(left, feature_pass.entries[np.uint64(position)], targets, weights)
    return best


@jit_inline
def _is_allowed(feature_pass: FeaturePass, position: int, left: Point) -> bool:
    is_valid = is_valid_split(feature_pass, position, left.weight)
    return is_valid & is_feasible(feature_pass.constraints, feature_pass.parent, left, position > 0)


@jit_inline
def _estimate_gain(
    feature_pass: FeaturePass, blocks: Blocks, first_block: int, n_blocks: int, block_size: int
) -> float:
    """Return a lower bound on the best gain, from the block start with the largest deviation."""
    parent, max_deviation, best_point = feature_pass.parent, 0.0, Point(weight=0, target_sum=0)
    for block in range(first_block, n_blocks, 1 + n_blocks // 256):
        left = _get_block_start(blocks, block)
        centered_sum = left.target_sum - parent.mean * left.weight
        deviation = centered_sum**2 / multiply_side_weights(parent, left.weight)
        position = feature_pass.min_position + block * block_size
        if deviation > max_deviation and _is_allowed(feature_pass, position, left):
            max_deviation, best_point = deviation, left
    return compute_gain(parent, best_point) if max_deviation else -np.inf


@jit_inline
def _move_entry_left(
    left: Point, entry: np.uint64, targets: Array | None, weights: Array | None
) -> Point:
    weight = get_weight(entry, weights)
    target = get_weighted_target(entry, weight, targets)
    return Point(weight=left.weight + weight, target_sum=left.target_sum + target)
