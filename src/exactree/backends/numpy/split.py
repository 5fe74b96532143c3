"""Split evaluation: scores the candidate splits of a batch of ranges from prefix sums.

With two classes, a bound on each block of candidates skips most of them without scoring.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from exactree.backends.base import MISSING_KEY, BestSplits, RowStats, SplitParams, get_key
from exactree.backends.criteria import SideSums
from exactree.backends.gain import check_constraints, compute_gains, create_node_context
from exactree.backends.gain_bounds import Point
from exactree.backends.numpy.row_stats import PrefixSums, gather_ranges
from exactree.utils.arrays import (
    Numeric,
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    find_segment_argmax,
)

MIN_CANDIDATES_TO_PRUNE = 4096  # with fewer, the bounds cost more than they save
_BLOCK_SIZE = 24  # candidates that share one bound


class _SplitSums(NamedTuple):
    """One quantity, summed over each side of the candidates."""

    left: np.ndarray  # by candidate
    right: np.ndarray  # by candidate
    parent: np.ndarray  # by range


@dataclass(frozen=True)
class _Candidates:
    """The candidate splits of concatenated ranges, listed range by range.

    keys          1  1  4  7  ?  ? | 2  5      ? is missing, | ends a range
    start         0                | 6
    present_stop  4                | 8         the end of the present values
    left_stop     2  3             | 7         the end of the left side's present values
    """

    start: np.ndarray
    present_stop: np.ndarray
    stop: np.ndarray  # the end of the range, or `present_stop` with `ignore_missing`
    counts: np.ndarray  # the number of candidates in each range
    left_stop: np.ndarray
    missing_left: bool

    def repeat_by_candidate(self, range_values: np.ndarray) -> np.ndarray:
        """Return each candidate's value from `range_values`, or one value that broadcasts."""
        return range_values if len(range_values) == 1 else np.repeat(range_values, self.counts)

    def take(self, indices: np.ndarray, counts: np.ndarray) -> "_Candidates":
        return replace(self, counts=counts, left_stop=self.left_stop[indices])

    def sum_sides(self, prefix_sums: np.ndarray) -> _SplitSums:
        origin = prefix_sums[self.start]
        parent = prefix_sums[self.stop] - origin
        if self.missing_left:
            origin = origin - (prefix_sums[self.stop] - prefix_sums[self.present_stop])
        left = prefix_sums[self.left_stop] - self.repeat_by_candidate(origin)
        return _SplitSums(left=left, right=self.repeat_by_candidate(parent) - left, parent=parent)


def evaluate_pairs(
    sorted_entries: np.ndarray,
    params: SplitParams,
    stats: RowStats,
    node: np.ndarray,
    feature_index: np.ndarray,
) -> BestSplits:
    """Return the best split of each pair of a `node` and an index in `params.features`."""
    feature = params.features[feature_index]
    min_weight = params.min_weight_matrix[node, feature_index]
    ranges = params.segments[node].shift(feature * sorted_entries.shape[1])
    entries, offsets = gather_ranges(sorted_entries, ranges), compute_offsets(ranges.sizes)
    prefix_sums, best = PrefixSums(entries, stats), BestSplits.create_empty(len(node))
    score_candidates = partial(_compute_valid_gains, prefix_sums, params, node, feature, min_weight)
    for candidates in _find_candidates(get_key(entries), offsets, params.ignore_missing):
        if stats.n_classes == 2 and len(candidates.left_stop) >= MIN_CANDIDATES_TO_PRUNE:
            candidates = _prune_candidates(candidates, prefix_sums, params, node, score_candidates)
        gain = score_candidates(candidates)
        nonempty = np.flatnonzero(candidates.counts)
        argmax = find_segment_argmax(gain, compute_offsets(candidates.counts[nonempty]))
        start = candidates.start[nonempty]
        splits = BestSplits(
            gain=gain[argmax],
            feature=feature[nonempty],
            position=candidates.left_stop[argmax] - start,
            n_present=candidates.present_stop[nonempty] - start,
            missing_left=np.full(len(nonempty), candidates.missing_left),
        )
        previous = best[nonempty]
        wins_tie = (splits.gain == previous.gain) & (splits.position < previous.position)
        is_better = (splits.gain > previous.gain) | wins_tie
        best[nonempty[is_better]] = splits[is_better]
    return best


def _find_candidates(
    keys: np.ndarray, offsets: np.ndarray, ignore_missing: bool
) -> Iterator[_Candidates]:
    """Yield the candidates with missing values on the right, then those with them on the left."""
    start, range_stop = offsets[:-1], offsets[1:]
    is_missing = keys == MISSING_KEY
    present_stop = range_stop - np.diff(np.searchsorted(np.flatnonzero(is_missing), offsets))
    stop = present_stop if ignore_missing else range_stop

    def create_candidates(is_boundary: np.ndarray, missing_left: bool) -> _Candidates:
        left_stop = np.flatnonzero(is_boundary)
        return _Candidates(
            start=start,
            present_stop=present_stop,
            stop=stop,
            counts=np.diff(np.searchsorted(left_stop, offsets)),
            left_stop=left_stop,
            missing_left=missing_left,
        )

    is_boundary = ~is_missing
    is_boundary[1:] &= keys[1:] != keys[:-1]
    is_boundary[start] = False
    yield create_candidates(is_boundary, missing_left=False)
    if (has_missing := stop > present_stop).any():
        is_boundary[start] = present_stop > start
        is_boundary &= np.repeat(has_missing, range_stop - start)
        yield create_candidates(is_boundary, missing_left=True)


def _compute_valid_gains(
    prefix_sums: PrefixSums,
    params: SplitParams,
    node: np.ndarray,
    feature: np.ndarray,
    min_weight: np.ndarray,
    candidates: _Candidates,
) -> np.ndarray:
    """Return each candidate's gain, or -inf if it violates a limit or constraint of `params`."""
    n_rows = weight = candidates.sum_sides(prefix_sums.row_count)
    if prefix_sums.weight is not prefix_sums.row_count:
        weight = candidates.sum_sides(prefix_sums.weight)
    with np.errstate(divide="ignore", invalid="ignore"):  # a side may have no weight
        gain = _compute_candidate_gains(prefix_sums, candidates, weight, params, node)
    gain[np.minimum(n_rows.left, n_rows.right) < params.min_rows] = -np.inf
    min_weight = candidates.repeat_by_candidate(min_weight)
    gain[np.minimum(weight.left, weight.right) < min_weight] = -np.inf
    if (
        params.constraints is not None
        and (direction := params.constraints.direction[feature]).any()
    ):
        gain[
            ~_check_constraints(prefix_sums, candidates, weight, params, node, direction)
        ] = -np.inf
    return gain


def _check_constraints(
    prefix_sums: PrefixSums,
    candidates: _Candidates,
    weight: _SplitSums,
    params: SplitParams,
    node: np.ndarray,
    direction: np.ndarray,
) -> np.ndarray:
    """Return a mask of the candidates that satisfy them. `node` and `direction` are by range."""
    if params.criterion.has_classes:
        target_sum = candidates.sum_sides(prefix_sums.compute_class_weights(1))
    else:
        target_sum = candidates.sum_sides(prefix_sums.compute_target_sums())
    repeat = candidates.repeat_by_candidate
    has_threshold = candidates.left_stop > repeat(candidates.start)
    return check_constraints(
        Point(weight=weight.left, target_sum=target_sum.left),
        Point(weight=weight.right, target_sum=target_sum.right),
        params,
        lambda array: repeat(array[node]),
        repeat(direction) * has_threshold,
    )


def _compute_candidate_gains(
    prefix_sums: PrefixSums,
    candidates: _Candidates,
    weight: _SplitSums,
    params: SplitParams,
    node: np.ndarray,
) -> np.ndarray:
    criterion = params.criterion
    range_context = create_node_context(params, lambda array: array[node])
    context = create_node_context(params, lambda array: candidates.repeat_by_candidate(array[node]))

    def compute_terms(sums: _SplitSums) -> _SplitSums:
        right: Numeric = sums.right
        if criterion.is_separable:
            left = criterion.compute_term(sums.left, context)
            right = criterion.compute_term(sums.right, context)
        else:
            left = criterion.compute_joint_term(sums.left, weight.left, sums.right, weight.right)
        parent = criterion.compute_term(sums.parent, range_context)
        return _SplitSums(left=np.asarray(left), right=np.asarray(right), parent=np.asarray(parent))

    if criterion.has_classes:
        classes = _iter_class_weights(prefix_sums, candidates, weight, params.node_sums[node])
        terms = reduce(_add_sums, map(compute_terms, classes))
    else:
        terms = compute_terms(candidates.sum_sides(prefix_sums.compute_target_sums()))
    parent = SideSums(term_sum=terms.parent, weight=weight.parent)
    parent_score = np.asarray(criterion.compute_node_score(parent, range_context))
    gain = criterion.compute_gain(
        SideSums(term_sum=terms.left, weight=weight.left),
        SideSums(term_sum=terms.right, weight=weight.right),
        candidates.repeat_by_candidate(parent_score),
        context,
    )
    return np.asarray(gain)


def _add_sums(a: _SplitSums, b: _SplitSums) -> _SplitSums:
    return _SplitSums(left=a.left + b.left, right=a.right + b.right, parent=a.parent + b.parent)


def _subtract_sums(a: _SplitSums, b: _SplitSums) -> _SplitSums:
    return _SplitSums(left=a.left - b.left, right=a.right - b.right, parent=a.parent - b.parent)


def _iter_class_weights(
    prefix_sums: PrefixSums, candidates: _Candidates, weight: _SplitSums, node_sums: np.ndarray
) -> Iterator[_SplitSums]:
    """Yield the weights of each class that occurs. The first class comes last, by subtraction."""
    for label in np.flatnonzero(node_sums.any(axis=0))[1:]:
        class_weight = candidates.sum_sides(prefix_sums.compute_class_weights(label))
        yield class_weight
        weight = _subtract_sums(weight, class_weight)
    yield weight


def _prune_candidates(
    candidates: _Candidates,
    prefix_sums: PrefixSums,
    params: SplitParams,
    node: np.ndarray,
    score_candidates: Callable[[_Candidates], np.ndarray],
) -> _Candidates:
    """Drop the blocks whose upper bound is below the best gain among the blocks' first candidates.

    Within a block, the two left class weights stay in a rectangle, and the gain is highest at one
    of its off-diagonal corners. `node` is indexed by range.
    """
    offsets, n_blocks = compute_offsets(candidates.counts), -(-candidates.counts // _BLOCK_SIZE)
    block_range = compute_segment_ids(n_blocks)
    start = offsets[block_range] + compute_local_indices(n_blocks) * _BLOCK_SIZE
    sizes = np.minimum(offsets[block_range + 1] - start, _BLOCK_SIZE)
    first, last = candidates.take(start, n_blocks), candidates.take(start + sizes - 1, n_blocks)

    result_index = block_range if params.per_feature else node[block_range] - node[0]
    best_gain = np.full(result_index[-1] + 1, -np.inf)
    np.maximum.at(best_gain, result_index, score_candidates(first))
    weight = params.node_sums[node].sum(axis=1)
    tolerance = weight * params.criterion.compute_scale(weight) * 2.0**-28  # far above any rounding

    low, parent_sums = _compute_class_sums(first, prefix_sums)
    high, _ = _compute_class_sums(last, prefix_sums)
    corners = np.array([[low[0], high[1]], [high[0], low[1]]]).transpose(0, 2, 1)
    with np.errstate(divide="ignore", invalid="ignore"):  # a corner with an empty side gains 0
        corner_gains = compute_gains(corners, parent_sums.T[block_range], params, node[block_range])
        upper_bound = np.fmax(np.fmax(*corner_gains), 0)
    may_improve = upper_bound + tolerance[block_range] >= best_gain[result_index]
    counts = np.diff(compute_offsets(sizes * may_improve)[compute_offsets(n_blocks)])
    return candidates.take(concatenate_ranges(start[may_improve], sizes[may_improve]), counts)


def _compute_class_sums(
    candidates: _Candidates, prefix_sums: PrefixSums
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two classes' weights to the left of each candidate, and in each range."""
    weight = candidates.sum_sides(prefix_sums.weight)
    second_class = candidates.sum_sides(prefix_sums.compute_class_weights(1))
    return (
        np.array([weight.left - second_class.left, second_class.left]),
        np.array([weight.parent - second_class.parent, second_class.parent]),
    )
