"""CART's splitter: scores splits on non-missing values, and assigns other rows by surrogates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from exactree.backends.base import Ranges, RowStats, SplitParams
from exactree.backends.criteria import AGREEMENT
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.records import NodeBatch, SplitCandidates, Splits
from exactree.growth.splitters.best import (
    BestGainSplitter,
    find_threshold_splits,
    search_by_feature_type,
)
from exactree.growth.weights import Weights
from exactree.utils.arrays import sum_by_segment
from exactree.utils.records import Ragged

STATISTIC_NAMES = ("agreement", "adjusted_agreement")

_MIN_RELATIVE_GAIN = 1e-10  # relative to the node's weight * impurity
_MIN_SURROGATE_ROWS = 2  # on each side, as in rpart
_UNASSIGNED = 2  # in `row_branch`, for a row whose primary split value is missing


@dataclass(frozen=True)
class SurrogateSplitter:
    """Requires a `BinaryPartitioner`.

    Surrogates are scored on agreement sums: (weight, right weight - left weight) of the rows that
    the primary split assigns.
    """

    base_splitter: BestGainSplitter
    max_surrogates: int
    weights: Weights  # the sample weights, as priors and costs do not affect agreement

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return STATISTIC_NAMES

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        assert isinstance(partitioner, BinaryPartitioner)
        splits = self._select_primary_splits(partitioner, frontier, params)
        if not len(splits):
            return splits
        primary, segments = splits.conditions.items, frontier.segments[splits.node]
        row_stats = None
        if self.weights.quantized is None:
            node_sums = _count_agreement(primary)
        else:
            row_stats = self._create_agreement_stats(partitioner, segments, primary)
            backend = partitioner.backend
            node_sums = backend.sum_segments(partitioner.row_indices, segments, row_stats)
        splits = replace(splits, default_branch=(node_sums[:, 1] >= 0).astype(np.int64))
        if not self.max_surrogates or len(params.features) == 1:
            return splits
        feature_mask = params.features != primary.feature[:, None]
        if params.constraints is not None:  # no bound orders the two sides of a surrogate
            feature_mask &= params.constraints.direction[params.features] == 0
        agreement_params = SplitParams(
            criterion=AGREEMENT,
            segments=segments,
            node_sums=node_sums,
            features=params.features,
            min_rows=_MIN_SURROGATE_ROWS,
            # For equal weights this counts only assigned rows, whereas `min_rows` counts all rows.
            min_weight=np.full(len(segments), _MIN_SURROGATE_ROWS),
            l2_regularization=np.zeros(len(segments)),
            feature_mask=feature_mask,
            ignore_missing=True,
            per_feature=True,
            top_k=self.max_surrogates,
        )
        row_stats = row_stats or self._create_agreement_stats(partitioner, segments, primary)
        surrogates = self._find_surrogates(partitioner, agreement_params, row_stats)
        return _attach_surrogates(splits, surrogates, node_sums)

    def _select_primary_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        params = replace(params, ignore_missing=True)
        candidates = self.base_splitter.find_top_candidates(partitioner, frontier, params)
        min_gain = frontier.stats.weighted_impurity[candidates.node] * _MIN_RELATIVE_GAIN
        candidates = candidates[candidates.gain > min_gain]
        statistics = np.full((len(candidates), len(STATISTIC_NAMES)), np.nan)
        candidates = replace(candidates, statistics=statistics)
        return Splits.from_best_candidates(candidates, candidates.gain, params.per_feature)

    def _create_agreement_stats(
        self, partitioner: BinaryPartitioner, segments: Ranges, primary: SplitCandidates
    ) -> RowStats:
        """A row's weighted target is -weight on the left and +weight on the right.

        An unassigned row has a weight and a weighted target of 0.
        """
        backend, present = partitioner.backend, primary.present.items
        self.weights.quantize_by_node(backend, partitioner.row_indices, segments)
        partitioner.assign_branches(present.ranges, present.branch)
        partitioner.assign_branches(primary.missing, np.full(len(primary), _UNASSIGNED))
        weighted_targets = backend.to_device(np.array([-1, 1, 0])).take(partitioner.row_branch)
        weights = self.weights.quantized
        if weights is not None:
            weighted_targets *= weights
        if primary.missing.sizes.any():
            is_assigned = (partitioner.row_branch != _UNASSIGNED).view(np.uint8)
            weights = is_assigned if weights is None else is_assigned * weights
        return RowStats(n_classes=0, weighted_targets=weighted_targets, weights=weights)

    def _find_surrogates(
        self, partitioner: Partitioner, params: SplitParams, row_stats: RowStats
    ) -> SplitCandidates:
        """Return each node's best surrogates, best first. Their gain is the weight that agrees."""
        partitioner.prepare_search(params)
        surrogates = search_by_feature_type(
            params,
            partitioner.is_categorical,
            partial(_find_categorical_surrogates, partitioner, row_stats=row_stats),
            partial(find_threshold_splits, partitioner, row_stats=row_stats),
        )
        majority_weight = _compute_majority_weight(params.node_sums)
        surrogates = surrogates[surrogates.gain > majority_weight[surrogates.node]]
        surrogates = surrogates[surrogates.rank_top_k(surrogates.gain, self.max_surrogates)]

        # A threshold's branches are swapped if its low values mostly go right in the primary split.
        present = surrogates.present
        is_ordered = ~partitioner.is_categorical[surrogates.feature][present.segment_ids]
        side_sums = partitioner.sum_ranges(present.items.ranges[is_ordered], row_stats)
        low, high = side_sums[:, 1].reshape(-1, 2).T
        present.items.branch[is_ordered] ^= (low > high).repeat(2)
        return surrogates


def _count_agreement(primary: SplitCandidates) -> np.ndarray:
    """Return the agreement sums of rows of weight 1, which follow from the sizes of the ranges."""
    sizes, branch = primary.present.items.ranges.sizes, primary.present.items.branch
    terms = np.column_stack([sizes, np.where(branch, sizes, -sizes)])
    return sum_by_segment(terms, primary.present.sizes)


def _attach_surrogates(
    splits: Splits, surrogates: SplitCandidates, node_sums: np.ndarray
) -> Splits:
    """Append `surrogates` to the conditions of `splits`, which `surrogates.node` indexes."""
    assigned_weight = node_sums[surrogates.node, 0]
    majority_weight = _compute_majority_weight(node_sums)[surrogates.node]
    adjusted_agreement = (surrogates.gain - majority_weight) / (assigned_weight - majority_weight)
    surrogates = replace(
        surrogates,
        node=splits.node[surrogates.node],
        gain=adjusted_agreement * splits.gain[surrogates.node],
        statistics=np.stack([surrogates.gain / assigned_weight, adjusted_agreement], axis=1),
    )
    conditions = SplitCandidates.concatenate([splits.conditions.items, surrogates])
    sizes = np.bincount(conditions.node)[splits.node]
    conditions = conditions[np.argsort(conditions.node, kind="stable")]
    return replace(splits, conditions=Ragged(sizes=sizes, items=conditions))


def _find_categorical_surrogates(
    partitioner: Partitioner, params: SplitParams, row_stats: RowStats
) -> SplitCandidates:
    """Send each category to the side of most of its weight, or on a tie to the heavier side."""
    results = [SplitCandidates.create_empty()]
    for tables in partitioner.build_tables(params, row_stats):
        categories = tables.categories.filter_items(tables.categories.items.sums[:, 0] > 0)
        tables, margin = replace(tables, categories=categories), categories.items.sums[:, 1]
        weight, table_margin = sum_by_segment(categories.items.sums, categories.sizes).T
        agreement = (weight + sum_by_segment(np.abs(margin), categories.sizes)) // 2
        goes_right = np.where(margin == 0, table_margin[categories.segment_ids] >= 0, margin > 0)
        # As in rpart, two rows must agree with the primary split and two must disagree.
        valid = np.flatnonzero(np.minimum(agreement, weight - agreement) >= _MIN_SURROGATE_ROWS)
        results.append(tables.create_candidates(agreement.astype(np.float64), goes_right, valid))
    return SplitCandidates.concatenate(results)


def _compute_majority_weight(node_sums: np.ndarray) -> np.ndarray:
    """Return the weight of the heavier side of each node's primary split."""
    return (node_sums[:, 0] + np.abs(node_sums[:, 1])) // 2
