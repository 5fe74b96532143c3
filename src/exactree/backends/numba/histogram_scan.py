"""Finds the bins that may contain a better split than any edge, and scans their entries."""

from typing import Any

import numpy as np

from exactree.backends.base import get_key, get_row_index, offset_rows
from exactree.backends.gain_bounds import Point, Polygon
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_edges import find_at_least
from exactree.backends.numba.histogram_level import Level, Tile, get_bins, is_searched
from exactree.backends.numba.histogram_search import (
    Search,
    SplitRules,
    get_left_sums,
    get_parent,
    offer_split,
)
from exactree.backends.numba.intrinsics import ROW_PREFETCH_DISTANCE, get_prefetch_row, prefetch
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.numba.pair_gain import may_be_feasible, may_improve
from exactree.backends.numba.reduce import get_weight, get_weighted_target
from exactree.utils.arrays import Array


@jit_function
def scan_bins(
    rules: SplitRules, level: Level, search: Search, tile: Tile, targets: Array | None,
    weights: Array | None, buffer: Array,
) -> None:  # fmt: skip
    """`buffer` has room for the entries of any bin that has several values."""
    for node_index in range(*tile.nodes):
        for feature in range(*tile.features):
            if search.needs_scans[feature] and is_searched(level, node_index, feature):
                _scan_feature(rules, level, search, node_index, feature, targets, weights, buffer)


@jit_inline
def _scan_feature(
    rules: SplitRules, level: Level, search: Search, node_index: int, feature: int,
    targets: Array | None, weights: Array | None, buffer: Array,
) -> None:  # fmt: skip
    """Scan adjacent bins as one range, as far as `buffer` has room for them."""
    node, best = level.nodes[node_index], search.best[feature, node_index]
    bins = get_bins(level, feature)
    sums, bounds = level.histograms[node.slot, bins], search.max_deviation[node_index][bins]
    start, stop = search.layout.start[bins], search.layout.stop[bins]
    first = last = _find_bin_to_scan(rules, node, best, sums, bounds, 1)
    while first < len(sums):
        following = _find_bin_to_scan(rules, node, best, sums, bounds, last + 1)
        if following == last + 1 < len(sums) and stop[following] - start[first] <= len(buffer):
            last = following
            continue
        entries = search.sorted_entries[feature][start[first] : stop[last]]
        out = buffer[: sums[last].row_count - sums[first - 1].row_count]
        _filter_entries(entries, node, search.row_slot, out)
        _scan_entries(rules, node, best, sums, first, out, targets, weights)
        first = last = following


@jit_function
def _find_bin_to_scan(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, bounds: Array, start: int
) -> int:
    """Return the first bin from `start` on that may contain the best split, or the bin count."""
    min_deviation = np.float32(node.min_deviation)
    bin_index = find_at_least(bounds, start, min_deviation)
    while bin_index < len(bounds):
        if _may_contain_best(rules, node, best.direction, sums, bin_index):
            break
        bin_index = find_at_least(bounds, bin_index + 1, min_deviation)
    return bin_index


@jit_inline
def _may_contain_best(
    rules: SplitRules, node: NodeRecord, direction: float, sums: Array, bin_index: int
) -> bool:
    """Test the corners of the bin's polygon, which bound the gain tighter than its deviation."""
    positive_sum = sums[bin_index].positive_sum - sums[bin_index - 1].positive_sum
    parent = get_parent(rules, node)
    constraints = MonotonicConstraints(direction, node.min_value, node.max_value)
    for missing_left in range(1 + (sums[0].row_count > 0)):
        start, n_before = get_left_sums(sums, bin_index - 1, missing_left)
        stop, n_through = get_left_sums(sums, bin_index, missing_left)
        polygon = Polygon(start=start, stop=stop, pivot=node.pivot, positive_sum=positive_sum)
        if (
            min(n_through, node.stop - node.start - n_before) > rules.min_rows
            and may_improve(parent, polygon, node.min_weight, node.gain)
            and (not node.is_constrained or may_be_feasible(constraints, parent, polygon))
        ):
            return True
    return False


@jit_function
def _filter_entries(entries: Array, node: NodeRecord, row_slot: Array, out: Array) -> None:
    """Fill `out` with the node's entries, renumbered for its tree."""
    row_offset, slot, count = node.row_offset, np.uint16(node.slot), np.uint64(0)
    if len(out) == len(entries):
        for i in range(len(entries)):
            out[i] = offset_rows(entries[i], row_offset)
        return
    tree_slots = row_slot[row_offset:]
    for i in range(len(entries)):
        out[count] = offset_rows(entries[i], row_offset)
        count += np.uint64(tree_slots[get_row_index(entries[i])] == slot)
        if count == np.uint64(len(out)):
            return


@jit_function
def _scan_entries(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, bin_index: int, entries: Array,
    targets: Array | None, weights: Array | None,
) -> None:  # fmt: skip
    """Offer the splits between the node's `entries`, which are sorted and start at `bin_index`."""
    (weight, target_sum), n_before = get_left_sums(sums, bin_index - 1, 0)
    missing, n_missing = get_left_sums(sums, 0, 1)
    mean, node_weight = node.target_sum / node.weight, float(node.weight)
    min_deviation = node.min_deviation
    for i in range(min(len(entries), ROW_PREFETCH_DISTANCE)):
        prefetch(targets, get_row_index(entries[i]))
    for i in range(len(entries) - 1):
        prefetch(targets, get_prefetch_row(entries, i))
        row_weight = get_weight(entries[i], weights)
        weight += row_weight
        target_sum += get_weighted_target(entries[i], row_weight, targets)
        may_be_best = _reaches_deviation(weight, target_sum, mean, node_weight, min_deviation)
        if n_missing:
            may_be_best |= _reaches_deviation(
                weight + missing.weight, target_sum + missing.target_sum,
                mean, node_weight, min_deviation,
            )  # fmt: skip
        if may_be_best and get_key(entries[i]) != get_key(entries[i + 1]):
            present, position = Point(weight=weight, target_sum=target_sum), n_before + i + 1
            _offer_position(rules, node, best, present, position, sums[0])
            min_deviation = node.min_deviation


@jit_inline
def _reaches_deviation(
    weight: int, target_sum: int, mean: float, node_weight: float, min_deviation: float
) -> bool:
    centered_sum = target_sum - mean * weight
    return centered_sum * centered_sum >= min_deviation * (weight * (node_weight - weight))


@jit_inline
def _offer_position(
    rules: SplitRules, node: NodeRecord, best: Any, present: Point, position: int, missing: Any
) -> None:
    for missing_left in range(1 + (missing.row_count > 0)):
        left = Point(
            weight=present.weight + missing_left * missing.weight,
            target_sum=present.target_sum + missing_left * missing.target_sum,
        )
        n_left = position + missing_left * missing.row_count
        offer_split(rules, node, best, left, n_left, 2 * position + missing_left)
