"""The first step of a histogram search: score the edges, and bound the deviations in each bin."""

from typing import Any, NamedTuple, Self

import numpy as np

from exactree.backends.histograms import N_HISTOGRAM_SUMS
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_level import Level, get_bins, is_searched
from exactree.backends.numba.histogram_search import Search, SplitRules, get_left_sums, offer_split
from exactree.backends.numba.histogram_subsets import score_subsets
from exactree.backends.numba.intrinsics import VECTOR_SIZE, reaches_limit, transpose_records
from exactree.backends.numba.jit import jit_inline
from exactree.utils.arrays import Array


class Columns(NamedTuple):
    """The fields of a histogram as arrays, over which loops vectorize."""

    weight: Array
    target_sum: Array
    row_count: Array
    positive_sum: Array


class EdgeScratch(NamedTuple):
    """Arrays by bin of one feature. The last three are for the edge after the bin."""

    columns: Columns
    centered_sum: Array
    inverse_product: Array  # of the sides' weights
    deviation: Array  # float32; the rounding keeps their order

    @classmethod
    def allocate(cls, max_bins: int) -> Self:
        columns = Columns(*np.empty((N_HISTOGRAM_SUMS, max_bins), np.int64))
        return cls(columns, np.empty(max_bins), np.empty(max_bins), np.empty(max_bins, np.float32))


@jit_inline
def score_edges(
    rules: SplitRules, level: Level, search: Search, nodes: tuple[int, int], feature: int,
    scratch: EdgeScratch,
) -> None:  # fmt: skip
    bins = get_bins(level, feature)
    is_constant = search.layout.is_constant[bins]
    for node_index in range(*nodes):
        node, best = level.nodes[node_index], search.best[feature, node_index]
        best.gain, best.direction = -np.inf, search.direction[feature]
        if not is_searched(level, node_index, feature):
            continue
        sums = level.histograms[node.slot, bins]
        if search.is_categorical[feature]:
            score_subsets(rules, node, best, sums, scratch.centered_sum)
            continue
        bounds = search.max_deviation[node_index, bins][: len(sums) * search.needs_scans[feature]]
        _score_thresholds(rules, node, best, sums, is_constant, scratch, bounds)


@jit_inline
def _score_thresholds(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, is_constant: Array,
    scratch: EdgeScratch, bounds: Array,
) -> None:  # fmt: skip
    """Offer the edges of one histogram, and write the `bounds` of its bins unless that is empty."""
    _load_columns(sums, scratch.columns)
    for missing_left in range(1 + (sums[0].row_count > 0)):
        max_deviation = _compute_deviations(node, len(sums), missing_left, scratch)
        if max_deviation >= np.float32(node.min_deviation):
            _offer_edges(rules, node, best, sums, missing_left, scratch.deviation, max_deviation)
        _bound_bins(rules, node, is_constant, missing_left, scratch, bounds)


@jit_inline
def _load_columns(sums: Array, columns: Columns) -> None:
    n_transposed = len(sums) - len(sums) % N_HISTOGRAM_SUMS
    for index in range(0, n_transposed, N_HISTOGRAM_SUMS):
        transpose_records(sums, index, columns)
    for index in range(n_transposed, len(sums)):
        record = sums[index]
        columns.weight[index], columns.target_sum[index] = record.weight, record.target_sum
        columns.row_count[index] = record.row_count
        columns.positive_sum[index] = record.positive_sum


@jit_inline
def _compute_deviations(
    node: NodeRecord, n_bins: int, missing_left: int, scratch: EdgeScratch
) -> np.float32:
    """Fill `scratch`, and return the largest deviation."""
    mean, node_weight, sums = node.target_sum / node.weight, float(node.weight), scratch.columns
    excluded_weight = (1 - missing_left) * sums.weight[0]
    excluded_sum = (1 - missing_left) * sums.target_sum[0]
    max_bits = np.int32(0)  # a maximum of floats would not be vectorized
    for bin_index in range(n_bins):
        weight = float(sums.weight[bin_index] - excluded_weight)
        centered_sum = float(sums.target_sum[bin_index] - excluded_sum) - mean * weight
        # Each side of a valid split has a weight of at least 1.
        inverse_product = 1.0 / max(weight * (node_weight - weight), 0.5 * node_weight)
        scratch.centered_sum[bin_index] = centered_sum
        scratch.inverse_product[bin_index] = inverse_product
        scratch.deviation[bin_index] = deviation = np.float32(centered_sum**2 * inverse_product)
        max_bits = max(max_bits, np.float32(deviation).view(np.int32))
    return np.int32(max_bits).view(np.float32)


@jit_inline
def _offer_edges(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, missing_left: int,
    deviations: Array, max_deviation: np.float32,
) -> None:  # fmt: skip
    """Offer the edge with the largest deviation first, so that few others need a gain."""
    deviations = deviations[: len(sums) - 1]
    _offer_edge(rules, node, best, sums, find_at_least(deviations, 0, max_deviation), missing_left)
    bin_index = find_at_least(deviations, 0, np.float32(node.min_deviation))
    while bin_index < len(deviations):
        _offer_edge(rules, node, best, sums, bin_index, missing_left)
        bin_index = find_at_least(deviations, bin_index + 1, np.float32(node.min_deviation))


@jit_inline
def _offer_edge(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, last_bin: int, missing_left: int
) -> None:
    """Offer the edge after `last_bin`, unless the next bin is empty or there is none."""
    if last_bin + 1 < len(sums) and sums[last_bin + 1].row_count > sums[last_bin].row_count:
        left, n_left = get_left_sums(sums, last_bin, missing_left)
        position = sums[last_bin].row_count - sums[0].row_count
        offer_split(rules, node, best, left, n_left, 2 * position + missing_left)


@jit_inline
def find_at_least(values: Array, start: int, limit: np.float32) -> int:
    """Return the first index from `start` on whose value reaches `limit`, or else the length."""
    while start < len(values) and not values[np.uint64(start)] >= limit:
        start += 1
        while start % VECTOR_SIZE == 0 and start + VECTOR_SIZE <= len(values):
            if reaches_limit(values, start, limit):
                break
            start += VECTOR_SIZE
    return start


@jit_inline
def _bound_bins(
    rules: SplitRules, node: NodeRecord, is_constant: Array, missing_left: int,
    scratch: EdgeScratch, bounds: Array,
) -> None:  # fmt: skip
    """Set `bounds`, or with `missing_left` raise them. Rounding to float32 keeps their order."""
    mean = node.target_sum / node.weight
    # Centering on the mean instead of the pivot raises a row's target by this much per weight.
    shift = max(node.pivot - mean, 0.0)
    sums, centered_sum, inverse_product, _ = scratch
    for start in range(len(bounds) - 1):
        stop = start + 1
        if rules.criterion.has_classes:
            positive_sum = (sums.target_sum[stop] - sums.target_sum[start]) * (1.0 - mean)
        else:
            positive_sum = float(sums.positive_sum[stop] - sums.positive_sum[start])
            positive_sum += shift * (sums.weight[stop] - sums.weight[start])
        max_sum = positive_sum + max(centered_sum[start], -centered_sum[stop])
        bound = max_sum * max_sum * max(inverse_product[start], inverse_product[stop])
        has_candidates = (sums.row_count[stop] - sums.row_count[start] > 1) & ~is_constant[stop]
        previous = bounds[stop] if missing_left else np.float32(-1)
        bounds[stop] = max(np.float32(bound if has_candidates else -1.0), previous)
