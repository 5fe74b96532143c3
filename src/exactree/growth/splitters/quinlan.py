"""The splitters of ID3 and C4.5, which follow Weka's Id3 and J48."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from exactree.backends import score_math
from exactree.backends.base import MISSING_KEY, Ranges, SplitParams
from exactree.backends.criteria import ENTROPY
from exactree.backends.entropy_table import xlog2x
from exactree.backends.gain import compute_gains, compute_weighted_entropy
from exactree.growth.contingency import ContingencyTables
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import NodeBatch, SplitCandidates, Splits
from exactree.growth.splitters.best import find_threshold_splits, search_by_feature_type
from exactree.growth.splitters.gain_ratio import (
    BELOW_AVERAGE_PENALTY,
    STATISTIC_NAMES,
    attach_gain_ratios,
    compute_gain_ratio,
    compute_node_averages,
    to_bits,
)
from exactree.utils.arrays import find_first_true, sum_by_segment

WEKA_TOLERANCE = 1e-6
"""In Weka, one weight, gain or error exceeds another only if it does so by more than this."""

_AVERAGE_GAIN_TOLERANCE = 1e-3
_MIN_SIDE_WEIGHT_CAP = 25


class ID3Splitter:
    """The highest information gain, with a branch for each category and one for missing values."""

    statistic_names = ("gain",)

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        node_weight = frontier.stats.quantized_weight
        results = [SplitCandidates.create_empty(len(self.statistic_names))]
        for tables in partitioner.build_tables(params):
            gain = _compute_multiway_gains(tables, node_weight)
            gain_bits = to_bits(gain, node_weight[tables.node])
            selected = np.flatnonzero(gain_bits > WEKA_TOLERANCE)
            candidates = tables.create_candidates(gain, tables.categories.local_indices, selected)
            results.append(replace(candidates, statistics=gain_bits[selected, None]))
        candidates = SplitCandidates.concatenate(results)
        return Splits.from_best_candidates(candidates, candidates.gain, params.per_feature)


@dataclass(frozen=True)
class C45Splitter:
    """Weights count as rows, and must be integers or come from `Weights.quantize_globally`."""

    min_leaf_weight: float
    binary_splits: bool
    mdl_correction: bool
    n_classes: int
    is_in_average: np.ndarray  # by feature: false for one with very many categories

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return STATISTIC_NAMES

    @property
    def min_weight_to_split(self) -> float:
        return 2 * self.min_leaf_weight - WEKA_TOLERANCE

    def can_split(self, nodes: NodeBatch) -> np.ndarray:
        return nodes.stats.weight >= self.min_weight_to_split

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        record_competitors, node_weight = params.per_feature, frontier.stats.quantized_weight
        candidates = search_by_feature_type(
            replace(params, ignore_missing=True, per_feature=True),
            partitioner.is_categorical,
            partial(self._search_categorical, partitioner, node_weight),
            partial(self._search_ordered, partitioner, node_weight),
        )

        node, (gain, ratio) = candidates.node, candidates.statistics.T
        is_in_average = self.is_in_average[candidates.feature]
        average_gain = compute_node_averages(node, gain, len(frontier), is_in_average)
        is_eligible = gain >= average_gain - _AVERAGE_GAIN_TOLERANCE
        scores = np.where(is_eligible, ratio, ratio - BELOW_AVERAGE_PENALTY)
        best = np.zeros(len(frontier))
        np.maximum.at(best, node, scores)
        best = best[node]
        scores = np.where(scores >= best - WEKA_TOLERANCE, best, scores)  # near ties become ties
        mask = (best > WEKA_TOLERANCE) & ((scores == best) | record_competitors)
        return Splits.from_best_candidates(candidates[mask], scores[mask], record_competitors)

    def _search_ordered(
        self, partitioner: Partitioner, node_weight: np.ndarray, params: SplitParams
    ) -> SplitCandidates:
        scale = partitioner.target.weights.scale
        min_side_weight = self._compute_min_side_weight(partitioner, params, node_weight * scale)
        params = replace(params, min_weight=_quantize_min_weight(min_side_weight, scale))
        candidates = find_threshold_splits(partitioner, params)
        pair = candidates.node, np.searchsorted(params.features, candidates.feature)
        weight, sides = node_weight[candidates.node], candidates.present.items.ranges
        present = Ranges(start=sides.start[::2], stop=sides.stop[1::2])

        gain_bits = to_bits(candidates.gain, weight)
        if self.mdl_correction:
            row_weights = partitioner.target.row_stats.weights
            n_thresholds = partitioner.backend.count_thresholds(
                partitioner.sorted_entries, present, row_weights, params.min_weight[pair]
            )
            gain_bits -= score_math.log2(n_thresholds.astype(np.float64)) / (weight * scale)
        left, missing = map(partitioner.sum_weights, (sides[::2], candidates.missing))
        sum_xlog2x = xlog2x(left) + xlog2x(weight - left - missing) + xlog2x(missing)
        has_enough_rows = present.sizes >= 2 * min_side_weight[pair] - WEKA_TOLERANCE
        is_valid = (gain_bits > WEKA_TOLERANCE) & has_enough_rows
        return attach_gain_ratios(candidates, gain_bits, sum_xlog2x, weight)[is_valid]

    def _compute_min_side_weight(
        self, partitioner: Partitioner, params: SplitParams, node_weight: np.ndarray
    ) -> np.ndarray:
        """Return, by (node, feature), a tenth of the non-missing weight per class.

        It is clipped to the range from `min_leaf_weight` to `_MIN_SIDE_WEIGHT_CAP`.
        """
        n_features, min_leaf_weight = len(params.features), self.min_leaf_weight
        result = np.full((len(node_weight), n_features), float(min_leaf_weight))
        large_nodes = np.flatnonzero(0.1 * node_weight / self.n_classes > min_leaf_weight)
        ranges = partitioner.get_feature_ranges(params.segments[large_nodes, None], params.features)
        ranges = Ranges(start=ranges.start.ravel(), stop=ranges.stop.ravel())
        missing = Ranges(start=partitioner.find_lower_bound(ranges, MISSING_KEY), stop=ranges.stop)
        missing_weight = partitioner.sum_weights(missing) * partitioner.target.weights.scale
        present_weight = node_weight[large_nodes, None] - missing_weight.reshape(-1, n_features)
        tenth = 0.1 * present_weight / self.n_classes
        result[large_nodes] = np.where(
            tenth > min_leaf_weight + WEKA_TOLERANCE,
            np.minimum(tenth, _MIN_SIDE_WEIGHT_CAP),
            min_leaf_weight,
        )
        return result

    def _search_categorical(
        self, partitioner: Partitioner, node_weight: np.ndarray, params: SplitParams
    ) -> SplitCandidates:
        scale = partitioner.target.weights.scale
        min_weight = _quantize_min_weight(np.float64(self.min_leaf_weight), scale)
        results = [SplitCandidates.create_empty(len(STATISTIC_NAMES))]
        for batch in partitioner.build_tables(params):
            tables = batch.filter_tables(batch.categories.sizes > 1)
            if self.binary_splits:
                results.append(_find_one_vs_rest_splits(tables, params, node_weight, min_weight))
            else:
                results.append(_find_multiway_splits(tables, node_weight, min_weight))
        return SplitCandidates.concatenate(results)


def _find_multiway_splits(
    tables: ContingencyTables, node_weight: np.ndarray, min_weight: np.ndarray
) -> SplitCandidates:
    """Give each category a branch. A split is valid if two branches have `min_weight`."""
    categories, gain = tables.categories, _compute_multiway_gains(tables, node_weight)
    category_weight, weight = categories.items.sums.sum(axis=1), node_weight[tables.node]
    missing_weight = weight - sum_by_segment(category_weight, categories.sizes)
    sum_xlog2x = np.bincount(categories.segment_ids, xlog2x(category_weight), len(tables))
    sum_xlog2x = sum_xlog2x + xlog2x(missing_weight)
    valid = np.flatnonzero(sum_by_segment(category_weight >= min_weight, categories.sizes) >= 2)
    candidates = tables.create_candidates(gain, categories.local_indices, valid)
    gain_bits = to_bits(candidates.gain, weight[valid])
    return attach_gain_ratios(candidates, gain_bits, sum_xlog2x[valid], weight[valid])


def _find_one_vs_rest_splits(
    tables: ContingencyTables, params: SplitParams, node_weight: np.ndarray, min_weight: np.ndarray
) -> SplitCandidates:
    """Send the category with the highest gain ratio left, and all others right."""
    categories, table = tables.categories, tables.categories.segment_ids
    left_sums, node = categories.items.sums, tables.node[table]
    present_sums = sum_by_segment(left_sums, categories.sizes)[table]
    gain = compute_gains(left_sums, present_sums, params, node)
    weight, left, present = node_weight[node], left_sums.sum(axis=1), present_sums.sum(axis=1)
    gain_bits = to_bits(gain, weight)
    sum_xlog2x = xlog2x(left) + xlog2x(present - left) + xlog2x(weight - present)
    is_valid = np.minimum(left, present - left) >= min_weight
    ratio = np.where(is_valid, compute_gain_ratio(gain_bits, sum_xlog2x, weight), -1)

    best_ratio = np.maximum.reduceat(ratio, categories.segment_starts)
    best = find_first_true(ratio >= best_ratio[table] - WEKA_TOLERANCE, categories.offsets)
    valid, branch = np.flatnonzero(best_ratio > -1), (np.arange(len(table)) != best[table]) * 1
    candidates = tables.create_candidates(gain[best], branch, valid)
    candidates.unlisted_branch[:], best = 1, best[valid]
    return attach_gain_ratios(candidates, gain_bits[best], sum_xlog2x[best], weight[best])


def _compute_multiway_gains(tables: ContingencyTables, node_weight: np.ndarray) -> np.ndarray:
    """Return each table's quantized entropy gain from a branch for each category."""
    categories, scale = tables.categories, ENTROPY.compute_scale(node_weight)[tables.node]
    children = compute_weighted_entropy(categories.items.sums, scale[categories.segment_ids])
    parent_sums = sum_by_segment(categories.items.sums, categories.sizes)
    parent = compute_weighted_entropy(parent_sums, scale)
    return (parent - sum_by_segment(children, categories.sizes)).astype(np.float64)


def _quantize_min_weight(weight: np.ndarray | np.float64, scale: float) -> np.ndarray:
    """Return the smallest quantized weight that reaches `weight`, within `WEKA_TOLERANCE`."""
    with np.errstate(over="ignore"):
        return np.ceil((weight - WEKA_TOLERANCE) / scale).clip(1, 2**53).astype(np.int64)
