"""The passes over one sequence of entries, for `SplitParams.outputs`; see `backends.output_split`.

Each returns the best gain and the number of rows on its left. It may skip the candidates whose
gain is below `gain_to_beat`.
"""

from typing import Any, NamedTuple

import numpy as np

from exactree.backends import output_criteria
from exactree.backends.base import MISSING_KEY, get_key, get_row_index
from exactree.backends.criteria import Criterion, NodeContext, SideSums
from exactree.backends.gain_bounds import Point
from exactree.backends.monotonic import MonotonicConstraints, satisfies_constraints
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.split_common import Candidate
from exactree.backends.output_criteria import (
    compute_deviation,
    compute_poisson_gain,
    compute_squared_error_gain,
)
from exactree.backends.score_math import apply_weight
from exactree.utils.arrays import Array

for _formula in (compute_deviation, compute_squared_error_gain, compute_poisson_gain):
    jit_inline(_formula)
jit_inline(output_criteria.compute_poisson_loss)
jit_inline(output_criteria.compute_median)

MAX_STEPS_PER_ROW = 256  # of the median; the array code, which is O(n log n), costs about as much

_BOUND_FACTOR = 1 + 2.0**-20  # far more than rounding can add to a gain
_ONE = np.uint64(1)  # indices are unsigned, which spares them Numba's test for a negative index

BLOCK_SIZE = 64  # entries whose sums are computed one column at a time

CLASS_DTYPE = np.dtype([(name, "i8") for name in ("left", "right", "left_term", "right_term")])
ROW_DTYPE = np.dtype([("rank", "u8"), ("weight", "i8"), ("sum", "i8"), ("score", "i8")])
BUCKET_DTYPE = np.dtype(
    [("weight", "i8"), ("sum", "i8"), ("value", "f8"), ("previous", "u4"), ("next", "u4")]
)


class Sequence(NamedTuple):
    entries: Array
    ignored: Array  # the node's other entries
    node: int
    node_sums: Array
    min_rows: int
    min_weight: int
    gain_to_beat: float
    is_constrained: bool
    constraints: MonotonicConstraints  # on this node and feature


class SumData(NamedTuple):
    is_poisson: bool
    targets: Array  # (n_rows, n_columns)
    scale: Array
    offset: Array
    left_weights: Array  # scratch, int64 (BLOCK_SIZE,)
    bounds: Array  # scratch, float64 (BLOCK_SIZE,): on each gain, times both sides' weights
    left_sums: Array  # scratch, int64 (n_columns, BLOCK_SIZE)
    parent_sums: Array  # scratch, int64 (n_columns,)
    factors: Array  # scratch, float64 (n_columns,)


class ClassData(NamedTuple):
    criterion: Criterion
    is_gini: bool
    labels: Array  # (n_rows, n_outputs)
    scale: Array  # by node
    xlog2x_table: Array
    classes: Array  # scratch, CLASS_DTYPE (n_classes,)


class MedianData(NamedTuple):
    targets: Array
    scale: Array
    ranks: Array
    rank_values: Array
    rank_targets: Array
    first_rank: Array
    n_ranks: Array
    has_integer_weights: bool
    max_steps_per_row: int
    rows: Array  # scratch, ROW_DTYPE (max_rows,)
    buckets: Array  # scratch, BUCKET_DTYPE (max_rows + 2,): a linked list of the ranks
    gains: Array  # scratch, float64 (max_rows,)
    medians: Array  # scratch, float64 (max_rows, 2): of each candidate's sides, if constrained


@jit_inline
def _get_weight(weights: Array | None, row: int) -> int:
    return 1 if weights is None else np.int64(weights[row])  # type: ignore[return-value]


@jit_inline
def _is_valid(sequence: Sequence, n_left: int, left_weight: int, right_weight: int) -> bool:
    key = get_key(sequence.entries[np.uint64(n_left)])
    is_boundary = (key != get_key(sequence.entries[np.uint64(n_left - 1)])) & (key != MISSING_KEY)
    has_min_weight = min(left_weight, right_weight) >= sequence.min_weight
    return is_boundary & has_min_weight & (n_left >= sequence.min_rows)


@jit_inline
def _is_monotonic(sequence: Sequence, n_left: int, left: Point, right: Point) -> bool:
    direction, min_value, max_value = sequence.constraints
    direction *= get_key(sequence.entries[n_left - 1]) != MISSING_KEY
    constraints = MonotonicConstraints(direction, min_value, max_value)
    return satisfies_constraints(constraints, left, right, 0.0)


@jit_inline
def search_sums(sequence: Sequence, weights: Array | None, data: SumData) -> Candidate:
    """A bound without divisions spares most candidates the formula of their gain."""
    weight, stop = _prepare_sums(sequence, weights, data), len(sequence.entries) - sequence.min_rows
    best_gain, best_count, gain_to_beat, prefix_weight = -np.inf, 0, sequence.gain_to_beat, 0
    for start in range(0, stop, BLOCK_SIZE):
        entries = sequence.entries[start : min(start + BLOCK_SIZE, stop)]
        for index in range(len(entries)):
            prefix_weight += _get_weight(weights, get_row_index(entries[index]))
            data.left_weights[index], data.bounds[index] = prefix_weight, 0.0
        for k in range(data.targets.shape[1]):
            _add_column_bounds(data, entries, k, weight, start > 0)
        n_open = 0
        for index in range(len(entries)):  # this loop is vectorized, and the next is not
            n_open += _may_beat(data, index, weight, gain_to_beat)
        for index in range(len(entries) if n_open else 0):
            n_left, left_weight = start + index + 1, data.left_weights[index]
            if not _may_beat(data, index, weight, gain_to_beat):
                continue
            if not _is_valid(sequence, n_left, left_weight, weight - left_weight):
                continue
            left = Point(float(left_weight), data.left_sums[0, index])
            right = Point(float(weight - left_weight), data.parent_sums[0] - left.target_sum)
            if sequence.is_constrained and not _is_monotonic(sequence, n_left, left, right):
                continue
            gain = _sum_column_gains(data, sequence.node, index, left.weight, right.weight)
            if gain > best_gain:
                best_gain, best_count, gain_to_beat = gain, n_left, max(gain, gain_to_beat)
    return Candidate(gain=best_gain, position=best_count)


@jit_inline
def _prepare_sums(sequence: Sequence, weights: Array | None, data: SumData) -> int:
    """Write the parent's sums and the factors of the bound, and return the parent's weight."""
    weight, node = sequence.node_sums[0], np.uint64(sequence.node)
    for entry in sequence.ignored:
        weight -= _get_weight(weights, get_row_index(entry))
    for k in range(data.targets.shape[1]):
        parent = sequence.node_sums[k + 1]
        for entry in sequence.ignored:
            parent -= data.targets[get_row_index(entry), k]
        total = parent + data.offset[node, k] * weight if data.is_poisson else weight
        data.parent_sums[k] = parent
        data.factors[k] = data.scale[node, k] * _BOUND_FACTOR / max(total, 1.0)
    return weight


@jit_inline
def _add_column_bounds(
    data: SumData, entries: Array, k: int, weight: int, has_previous: bool
) -> None:
    sums, parent, factor = data.left_sums[k], data.parent_sums[k], data.factors[k]
    left = sums[BLOCK_SIZE - 1] if has_previous else 0
    for index in range(len(entries)):
        left += data.targets[get_row_index(entries[index]), k]
        sums[index] = left
    for index in range(len(entries)):  # a loop of its own, so that it is vectorized
        a, b = float(data.left_weights[index]), float(weight - data.left_weights[index])
        deviation = compute_deviation(sums[index], a, parent - sums[index], b)
        data.bounds[index] += deviation * deviation * factor


@jit_inline
def _may_beat(data: SumData, index: int, weight: int, gain: float) -> bool:
    left_weight = data.left_weights[index]
    return data.bounds[index] >= gain * (float(left_weight) * float(weight - left_weight))


@jit_inline
def _sum_column_gains(
    data: SumData, node: int, index: int, left_weight: float, right_weight: float
) -> float:
    """`output_criteria.sum_column_gains` for the split after the block's entry `index`."""
    gain = 0.0
    for k in range(data.targets.shape[1]):
        left, scale = data.left_sums[k, index], data.scale[node, k]
        right = data.parent_sums[k] - left
        deviation = compute_deviation(left, left_weight, right, right_weight)
        if not data.is_poisson:
            gain += compute_squared_error_gain(deviation, left_weight, right_weight) * scale
        elif scale > 0:
            if min(left, right) <= 0:
                return -np.inf
            total = (left + right) + data.offset[node, k] * (left_weight + right_weight)
            gain += compute_poisson_gain(deviation, left_weight, right_weight, total) * scale
    return gain


@jit_inline
def search_classes(sequence: Sequence, weights: Array | None, data: ClassData) -> Candidate:
    """Each output adds a row's weight to one class. `sequence.ignored` must be empty."""
    criterion, classes, n_outputs = data.criterion, data.classes, data.labels.shape[1]
    context = NodeContext(data.scale[sequence.node], 0.0, data.xlog2x_table)
    weight = left_weight = 0
    left_terms: Any = 0
    right_terms: Any = 0
    for label in range(len(classes)):
        item, class_weight = classes[label], sequence.node_sums[label]
        term = criterion.compute_term(class_weight, context)
        item["left"], item["right"], item["left_term"], item["right_term"] = (
            0,
            class_weight,
            0,
            term,
        )
        weight, right_terms = weight + class_weight, right_terms + term
    parent_score = criterion.compute_node_score(SideSums(right_terms, weight), context)
    # Below this weight, Gini's terms are exact squares, so integer arithmetic can update them.
    square_factor = np.int64(context.scale) if data.is_gini and weight < 1 << 26 else 0

    best_gain, best_count = -np.inf, 0
    for index in range(len(sequence.entries) - sequence.min_rows):
        row = get_row_index(sequence.entries[index])
        row_weight = _get_weight(weights, row)
        left_weight += row_weight * n_outputs
        for k in range(n_outputs):
            item = classes[data.labels[row, k]]
            class_left, class_right = item["left"] + row_weight, item["right"] - row_weight
            item["left"], item["right"] = class_left, class_right
            if square_factor:
                left_terms += (2 * class_left - row_weight) * (row_weight * square_factor)
                right_terms -= (2 * class_right + row_weight) * (row_weight * square_factor)
                continue
            left_term = criterion.compute_term(class_left, context)
            right_term = criterion.compute_term(class_right, context)
            left_terms += left_term - item["left_term"]
            right_terms += right_term - item["right_term"]
            item["left_term"], item["right_term"] = left_term, right_term
        left, right = SideSums(left_terms, left_weight), SideSums(right_terms, weight - left_weight)
        gain = criterion.compute_gain(left, right, parent_score, context)
        may_win = gain >= max(best_gain, sequence.gain_to_beat)
        if (
            may_win
            and gain > best_gain
            and _is_valid(sequence, index + 1, left.weight, right.weight)
        ):
            best_gain, best_count = float(gain), index + 1
    return Candidate(gain=best_gain, position=best_count)


@jit_inline
def search_medians(sequence: Sequence, weights: Array | None, data: MedianData) -> Candidate:
    """Return a gain of NaN if very unequal weights make the median take too many steps."""
    node, n_rows, weight = np.uint64(sequence.node), len(sequence.entries), 0
    rows, gains = data.rows[:n_rows], data.gains
    for index in range(n_rows):
        rows[index]["weight"] = _get_weight(weights, get_row_index(sequence.entries[index]))
        weight, gains[index] = weight + rows[index]["weight"], 0.0
    for k in range(len(data.targets)):
        scale = data.scale[node, k]
        if scale == 0:
            continue
        first_rank, n_ranks = data.first_rank[node, k], data.n_ranks[node, k]
        for index in range(n_rows):
            item, row = rows[index], get_row_index(sequence.entries[index])
            item["sum"], item["score"] = data.targets[k, row], 0
            item["rank"] = data.ranks[k, row] - first_rank + 1
        for rank in range(n_ranks):
            data.buckets[rank + 1]["value"] = data.rank_values[k, np.uint64(first_rank + rank)]
        first_target = first_rank if sequence.is_constrained else -1
        if not (
            _add_side_scores(data, rows, n_ranks, first_target, weight, 1)
            and _add_side_scores(data, rows, n_ranks, first_target, weight, -1)
        ):
            return Candidate(gain=np.nan, position=0)
        parent_score = rows[0]["score"]
        for index in range(n_rows):
            gains[index] += (rows[index]["score"] - parent_score) * scale
    return _select_median_split(sequence, data, weight)


@jit_inline
def _select_median_split(sequence: Sequence, data: MedianData, weight: int) -> Candidate:
    best_gain, best_count, left_weight = -np.inf, 0, 0
    for index in range(len(sequence.entries) - sequence.min_rows):
        left_weight, gain = left_weight + data.rows[index]["weight"], data.gains[index + 1]
        if gain < max(best_gain, sequence.gain_to_beat) or gain == best_gain:
            continue
        if _is_valid(sequence, index + 1, left_weight, weight - left_weight):
            left, right = (
                Point(1.0, data.medians[index + 1, 0]),
                Point(1.0, data.medians[index + 1, 1]),
            )
            if not sequence.is_constrained or _is_monotonic(sequence, index + 1, left, right):
                best_gain, best_count = gain, index + 1
    return Candidate(gain=best_gain, position=best_count)


@jit_inline
def _add_side_scores(
    data: MedianData, rows: Array, n_ranks: int, first_target: int, weight: int, step: int
) -> bool:
    """Add to each row's score that of the rows from it on, or for a `step` of -1 those before it.

    The side starts with all rows. Removing one is O(1) in a linked list, and moves the median by
    a few ranks. Return False if the moves exceed the limit. If `first_target`, the node's index in
    `rank_targets`, is not negative, also write each side's median.
    """
    buckets, n_rows = data.buckets, len(rows)
    _link_buckets(rows, buckets, n_ranks)
    median, below_weight, below_sum = _ONE, 0, 0
    remaining_steps, index = data.max_steps_per_row * n_rows, 0 if step > 0 else n_rows
    for _ in range(n_rows):
        while 2 * below_weight >= weight:
            median, remaining_steps = np.uint64(buckets[median]["previous"]), remaining_steps - 1
            below_weight -= buckets[median]["weight"]
            below_sum -= buckets[median]["sum"]
        while 2 * (below_weight + buckets[median]["weight"]) < weight:
            below_weight += buckets[median]["weight"]
            below_sum += buckets[median]["sum"]
            median, remaining_steps = np.uint64(buckets[median]["next"]), remaining_steps - 1
        if remaining_steps < 0:
            return False
        if index < n_rows:
            value, surplus = buckets[median]["value"], weight - 2 * below_weight
            score = 2 * below_sum + apply_weight(value, surplus, data.has_integer_weights)
            rows[np.uint64(index)]["score"] += score
            if first_target >= 0:
                midpoint = _compute_midpoint(data, first_target, np.int64(median), surplus)
                data.medians[index, max(step, 0)] = midpoint
        item, index = rows[np.uint64(index + min(step, 0))], index + step
        rank, row_weight, target = item["rank"], item["weight"], item["sum"]
        weight -= row_weight
        below_weight -= row_weight * (rank < median)
        below_sum -= target * (rank < median)
        _remove_row(buckets, rank, row_weight, target)
    return True


@jit_inline
def _remove_row(buckets: Array, rank: np.uint64, weight: int, target: int) -> None:
    """An empty bucket leaves the list, but keeps its own links, in case it is the median."""
    bucket = buckets[rank]
    bucket["weight"] -= weight
    bucket["sum"] -= target
    if bucket["weight"] == 0:
        previous, following = bucket["previous"], bucket["next"]
        buckets[previous]["next"], buckets[following]["previous"] = following, previous


@jit_inline
def _compute_midpoint(data: MedianData, first_target: int, low: np.int64, surplus: int) -> float:
    """Return the midpoint of the medians, of which the bucket `low` is the lowest."""
    buckets, high = data.buckets, low
    if 2 * buckets[low]["weight"] == surplus:
        high = np.int64(buckets[low]["next"])
        while buckets[high]["weight"] == 0:  # a rank of ignored rows only
            high = np.int64(buckets[high]["next"])
    targets = data.rank_targets[first_target:]
    return output_criteria.compute_median(targets[low - 1], targets[high - 1])


@jit_inline
def _link_buckets(rows: Array, buckets: Array, n_ranks: int) -> None:
    """Sum `rows` by rank, from 1 to `n_ranks`, and link the ranks between two sentinels."""
    for rank in range(n_ranks + 2):
        bucket = buckets[rank]
        bucket["weight"], bucket["sum"] = 0, 0
        bucket["previous"], bucket["next"] = max(rank - 1, 0), rank + 1
    for index in range(len(rows)):
        item = rows[index]
        buckets[item["rank"]]["weight"] += item["weight"]
        buckets[item["rank"]]["sum"] += item["sum"]
