"""Starts a node's search, and keeps the best splits of its best few features."""

from typing import Any

import numpy as np

from exactree.backends.criteria import GainBound, NodeContext
from exactree.backends.gain_bounds import Point
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_search import SplitRules, get_parent
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.numba.local_state import WEIGHT_MASK, Search, get_offset, get_sizes
from exactree.backends.numba.pair_gain import compute_gain, compute_min_deviation
from exactree.backends.numba.simd import load
from exactree.backends.numba.split_common import ParentStats, compute_parent_stats
from exactree.backends.numba.split_multiclass import compute_multiclass_gain
from exactree.utils.arrays import Array

_ROUNDING_MARGIN = 1 - 2.0**-18  # as deviations are divided in float32


@jit_inline
def start_search(
    rules: SplitRules, node: NodeRecord, class_sums: Array | None, index: int, state: Any,
    candidates: Array,
) -> tuple[ParentStats, int, int]:  # fmt: skip
    """Return the first fields of `Search`. `class_sums` is None if there are two sums."""
    state.min_deviation, state.min_rows = 0.0, rules.min_rows
    for candidate in candidates:
        candidate.gain, candidate.feature, candidate.has_rows = -np.inf, -1, True
    if class_sums is None:
        has_classes = rules.criterion.has_classes
        node.pivot = 0 if has_classes else int(node.target_sum / node.weight)
        state.means[1] = (node.target_sum - node.pivot * node.weight) / node.weight
        return get_parent(rules, node), 3 - has_classes, 1
    criterion, weight, n_planes = rules.criterion, node.weight, 0
    context = NodeContext(criterion.compute_scale(weight), 0.0, rules.xlog2x_table)
    slope = weight * context.scale
    for label, class_weight in enumerate(class_sums[index]):
        state.class_planes[label] = n_planes
        if class_weight:
            class_slope = criterion.compute_class_slope(float(weight), float(class_weight), context)
            state.node_sums[n_planes], state.plane_indices[n_planes] = class_weight, n_planes
            state.means[n_planes] = class_weight / weight
            state.coefficients[n_planes], n_planes = class_slope / slope, n_planes + 1
    stats = compute_parent_stats(
        criterion, context, state.node_sums, state.plane_indices[:n_planes]
    )
    parent = ParentStats(
        criterion=criterion,
        context=context,
        weight=weight,
        node_score=stats.node_score,
        tolerance=stats.tolerance,
        target_sum=0,
        mean=1.0,  # the largest, for the margin of `compute_min_deviation`
        gain_bound=GainBound(intercept=0.0, slope=slope),
    )
    return parent, n_planes, 0


@jit_inline
def get_min_deviation(state: Any, lane: int) -> float:
    return max(state.min_deviation, load(state.min_deviations, 0, lane))


@jit_function
def offer_split(
    search: Search, batch: Any, slot: int, lane: int, n_missing: int, missing_left: int
) -> int:
    """Record the split whose left side is in `slot`, if it is valid and among the candidates.

    Return its index in them or -1. The caller then describes its condition.
    """
    node, state, candidates = search.node, search.state, search.candidates
    n_left, weight = get_sizes(search, slot, lane)
    if (
        min(n_left, node.stop - node.start - n_left) < state.min_rows
        or min(weight, node.weight - weight) < node.min_weight
    ):
        return -1
    target_sum = 0
    if search.first_plane:
        target_sum = load(state.slots, get_offset(search, slot, 1), lane)
        if search.parent.criterion.has_classes:
            target_sum &= WEIGHT_MASK
        else:
            target_sum += load(state.slots, get_offset(search, slot, 2), lane) + node.pivot * weight
        gain = compute_gain(search.parent, Point(weight=np.int64(weight), target_sum=target_sum))
    else:
        planes = state.plane_indices[: search.n_planes]
        for plane in planes:
            state.left_sums[plane] = load(state.slots, get_offset(search, slot, plane), lane)
            state.left_sums[plane] &= WEIGHT_MASK
        gain = compute_multiclass_gain(search.parent, state.node_sums, state.left_sums, planes, 1)

    feature, last = load(batch.features, 0, lane), len(candidates) - 1
    choice, rank = 2 * (n_left - n_missing * missing_left) + missing_left, 0
    while rank < last and candidates[rank].feature != feature:
        rank += 1
    if not _is_better(gain, feature, choice, candidates[rank]):
        return -1
    while rank and _is_better(gain, feature, choice, candidates[rank - 1]):
        candidates[rank] = candidates[rank - 1]
        rank -= 1
    new = candidates[rank]
    new.gain, new.feature, new.choice, new.n_missing = gain, feature, choice, n_missing
    new.weight, new.target_sum, new.row_count = weight, target_sum, n_left
    new.table_offset, new.is_inside_bin, new.has_rows = -1, False, True
    new.bin_offset = batch.bin_offset + lane
    for plane in range(0 if search.first_plane or rank else search.n_planes):
        state.best_sums[plane] = state.left_sums[plane]
    min_deviation = compute_min_deviation(search.parent, gain) * _ROUNDING_MARGIN
    state.min_deviations[lane] = min_deviation
    if rank < last:
        min_deviation = compute_min_deviation(search.parent, candidates[last].gain)
    state.min_deviation = min_deviation * _ROUNDING_MARGIN
    return rank


@jit_inline
def _is_better(gain: float, feature: int, choice: int, other: Any) -> bool:
    is_earlier = (feature < other.feature) | ((feature == other.feature) & (choice < other.choice))
    return (gain > other.gain) | ((gain == other.gain) & is_earlier)
