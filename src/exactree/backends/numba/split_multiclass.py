"""The feature pass for any number of classes.

A row changes only one class's terms, so the cost of scoring a split is independent of the number
of classes. In a long segment with few classes, most blocks of rows are only summed and bounded.
"""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import MISSING_KEY, get_key, get_row_index
from exactree.backends.criteria import SideSums
from exactree.backends.gain_bounds import subtract_tolerance
from exactree.backends.numba.intrinsics import VECTOR_SIZE, get_prefetch_row, prefetch
from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.reduce import accumulate_sums, get_weight
from exactree.backends.numba.split_common import (
    MAX_CACHED_ROWS,
    Candidate,
    FeaturePass,
    ParentStats,
    is_valid_split,
)
from exactree.utils.arrays import Array, Numeric

_MAX_BLOCK_SIZE = 32 * VECTOR_SIZE
_MIN_ROWS_PER_CLASS = 4  # in a block; with fewer, bounding it costs as much as scoring it


class ClassState(NamedTuple):
    """The state of a pass by class."""

    left_weights: Array
    left_terms: Array
    right_terms: Array
    block_weights: Array  # in the block that is being bounded

    @classmethod
    def allocate(cls, n_classes: int) -> Self:
        state = np.zeros((4, n_classes), np.int64)
        return cls(
            left_weights=state[0], left_terms=state[1], right_terms=state[2], block_weights=state[3]
        )


class TermSums(NamedTuple):
    """`ClassState`, summed over the classes."""

    left_weight: int
    left_terms: int
    right_terms: int


@jit_inline
def find_best_multiclass_split(
    feature_pass: FeaturePass, labels: Array, weights: Array | None, gain_to_beat: float,
    state: ClassState,
) -> Candidate:  # fmt: skip
    parent, pass_start = feature_pass.parent, feature_pass.min_position
    pass_stop = feature_pass.max_position + 1
    for k in feature_pass.classes:
        state.left_weights[k] = state.left_terms[k] = state.right_terms[k] = 0
        state.block_weights[k] = feature_pass.initial_left_sums[k]
    accumulate_sums(feature_pass.entries[:pass_start], labels, None, weights, state.block_weights)
    sums = TermSums(left_weight=0, left_terms=0, right_terms=0)
    sums = _move_block_left(feature_pass, state, sums)
    best, n_positions = Candidate(gain=-np.inf, position=0), pass_stop - pass_start
    block_size = min(int(np.sqrt(n_positions)) // 3, _MAX_BLOCK_SIZE)
    min_block_size = _MIN_ROWS_PER_CLASS * len(feature_pass.classes)
    if block_size < min_block_size or not parent.criterion.is_separable:
        block_size = n_positions
    for start in range(pass_start, pass_stop, block_size):
        stop = min(start + block_size, pass_stop)
        if stop < pass_stop:
            _sum_block(feature_pass, labels, weights, start, stop, state)
            upper_bound = _bound_block(feature_pass, state, sums)
            if upper_bound < subtract_tolerance(max(gain_to_beat, best.gain), parent.tolerance):
                sums = _move_block_left(feature_pass, state, sums)
                continue
        sums, best = _score_block(feature_pass, labels, weights, start, stop, state, sums, best)
    return best


@jit_inline
def compute_multiclass_gain(
    parent: ParentStats, parent_sums: Array, left_sums: Array, classes: Array, min_weight: int
) -> float:
    """Score one split from scratch. Return -inf if a side has less than `min_weight`."""
    criterion, context = parent.criterion, parent.context
    left_terms: Numeric = 0
    right_terms: Numeric = 0
    left_weight = 0
    for label in classes:
        left_weight += left_sums[label]
    right_weight = parent.weight - left_weight
    if min(left_weight, right_weight) < min_weight:
        return -np.inf
    for label in classes:
        left, right = left_sums[label], parent_sums[label] - left_sums[label]
        if criterion.is_separable:
            left_terms += criterion.compute_term(left, context)
            right_terms += criterion.compute_term(right, context)
        else:
            left_terms += criterion.compute_joint_term(left, left_weight, right, right_weight)
    left_side = SideSums(term_sum=left_terms, weight=left_weight)
    right_side = SideSums(term_sum=right_terms, weight=right_weight)
    return float(criterion.compute_gain(left_side, right_side, parent.node_score, context))


@jit_inline
def _score_block(
    feature_pass: FeaturePass, labels: Array, weights: Array | None, start: int, stop: int,
    state: ClassState, sums: TermSums, best: Candidate,
) -> tuple[TermSums, Candidate]:  # fmt: skip
    """Move the rows in [start, stop) left, scoring each candidate. Return new `sums` and `best`."""
    entries = feature_pass.entries
    previous_key = get_key(entries[start - 1]) if start else np.uint64(MISSING_KEY)
    for position in range(start, stop):
        entry = _load_entry(entries, position, labels, weights)
        if get_key(entry) != previous_key:
            gain = _compute_gain(feature_pass, state, sums)
            if gain > best.gain and is_valid_split(feature_pass, position, sums.left_weight):
                best = Candidate(gain=gain, position=position)
        label, weight = labels[get_row_index(entry)], get_weight(entry, weights)
        sums = _move_weight_left(feature_pass, state, sums, label, weight)
        previous_key = get_key(entry)
    return sums, best


@jit_inline
def _sum_block(
    feature_pass: FeaturePass, labels: Array, weights: Array | None, start: int, stop: int,
    state: ClassState,
) -> None:  # fmt: skip
    for k in feature_pass.classes:
        state.block_weights[k] = 0
    for position in range(start, stop):
        entry = _load_entry(feature_pass.entries, position, labels, weights)
        state.block_weights[labels[get_row_index(entry)]] += get_weight(entry, weights)


@jit_inline
def _bound_block(feature_pass: FeaturePass, state: ClassState, sums: TermSums) -> float:
    """Return an upper bound on the gains within the block in `state.block_weights`.

    Within the block, the left class weights stay in a simplex with one edge along each class's
    axis, provided that block_weights[k] / edge_length[k] sums to at most 1. The gain is convex, so
    its maximum is at a vertex.
    """
    criterion, context = feature_pass.parent.criterion, feature_pass.parent.context
    n_classes = block_weight = 0
    for k in feature_pass.classes:
        n_classes += state.block_weights[k] > 0
        block_weight += state.block_weights[k]
    upper_bound = _compute_gain(feature_pass, state, sums)
    for k in feature_pass.classes:
        if state.block_weights[k]:
            fraction = (state.block_weights[k] / block_weight + 1 / n_classes) * (0.5 - 2.0**-40)
            edge_length = int(state.block_weights[k] / fraction) + 1
            left = state.left_weights[k] + edge_length
            right = feature_pass.parent_sums[k] - left
            if right <= 0:
                return np.inf
            left_change = criterion.compute_term(left, context) - state.left_terms[k]
            right_change = criterion.compute_term(right, context) - state.right_terms[k]
            vertex = TermSums(
                left_weight=sums.left_weight + edge_length,
                left_terms=sums.left_terms + left_change,
                right_terms=sums.right_terms + right_change,
            )
            upper_bound = max(upper_bound, _compute_gain(feature_pass, state, vertex))
    return upper_bound


@jit_inline
def _move_block_left(feature_pass: FeaturePass, state: ClassState, sums: TermSums) -> TermSums:
    for k in feature_pass.classes:
        sums = _move_weight_left(feature_pass, state, sums, k, state.block_weights[k])
    return sums


@jit_inline
def _move_weight_left(
    feature_pass: FeaturePass, state: ClassState, sums: TermSums, label: int, weight: int
) -> TermSums:
    """Move `weight` of class `label` to the left side. Update `state`, and return the new sums."""
    criterion, context = feature_pass.parent.criterion, feature_pass.parent.context
    left = state.left_weights[label] + weight
    left_term = criterion.compute_term(left, context)
    right_term = criterion.compute_term(feature_pass.parent_sums[label] - left, context)
    left_change = left_term - state.left_terms[label]
    right_change = right_term - state.right_terms[label]
    state.left_weights[label] = left
    state.left_terms[label], state.right_terms[label] = left_term, right_term
    return TermSums(
        left_weight=sums.left_weight + weight,
        left_terms=sums.left_terms + left_change,
        right_terms=sums.right_terms + right_change,
    )


@jit_inline
def _compute_gain(feature_pass: FeaturePass, state: ClassState, sums: TermSums) -> float:
    parent = feature_pass.parent
    left_terms: Numeric = sums.left_terms
    left_weight, right_weight = sums.left_weight, parent.weight - sums.left_weight
    if not parent.criterion.is_separable:
        left_terms = 0
        for k in feature_pass.classes:
            left, right = state.left_weights[k], feature_pass.parent_sums[k] - state.left_weights[k]
            left_terms += parent.criterion.compute_joint_term(
                left, left_weight, right, right_weight
            )
    left_side = SideSums(term_sum=left_terms, weight=left_weight)
    right_side = SideSums(term_sum=sums.right_terms, weight=right_weight)
    return float(
        parent.criterion.compute_gain(left_side, right_side, parent.node_score, parent.context)
    )


@jit_inline
def _load_entry(entries: Array, position: int, labels: Array, weights: Array | None) -> np.uint64:
    """Return `entries[position]`, and prefetch the label and weight of a later entry."""
    if len(entries) > MAX_CACHED_ROWS:
        prefetch(labels, get_prefetch_row(entries, position))
        prefetch(weights, get_prefetch_row(entries, position))
    return entries[np.uint64(position)]
