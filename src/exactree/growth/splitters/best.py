"""The best binary split among the sampled features: a threshold or a subset of categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from exactree.backends.base import BestSplits, Ranges, RowStats, SplitParams
from exactree.backends.output_criteria import ABSOLUTE_ERROR
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.binary import split_segments
from exactree.growth.records import (
    MAX_COMPETITORS,
    BranchRanges,
    NodeBatch,
    SplitCandidates,
    Splits,
)
from exactree.growth.sampling import draw_feature_keys, select_lowest_keys
from exactree.growth.splitters.categorical import find_subset_splits
from exactree.growth.splitters.median_subsets import find_median_subset_splits
from exactree.growth.top_k import select_top_k
from exactree.utils.records import Ragged

SearchStrategy = Callable[[Partitioner, SplitParams], SplitCandidates]
"""Returns at least each node's best candidate; with `params.per_feature`, each pair's best."""

FeatureSearch = Callable[[SplitParams], SplitCandidates]


def search_exhaustively(partitioner: Partitioner, params: SplitParams) -> SplitCandidates:
    partitioner.prepare_search(params)
    is_median = params.criterion == ABSOLUTE_ERROR
    return search_by_feature_type(
        params,
        partitioner.is_categorical,
        partial(find_median_subset_splits if is_median else find_subset_splits, partitioner),
        partial(find_threshold_splits, partitioner),
    )


def search_by_feature_type(
    params: SplitParams,
    is_of_type: np.ndarray,
    search_type: FeatureSearch,
    search_others: FeatureSearch,
) -> SplitCandidates:
    """Apply `search_type` to the features where `is_of_type`, and `search_others` to the rest."""
    mask = is_of_type[params.features]
    if not (count := np.count_nonzero(mask)):
        return search_others(params)
    if count == len(mask):
        return search_type(params)
    of_type = search_type(restrict_features(params, mask))
    return SplitCandidates.concatenate([of_type, search_others(restrict_features(params, ~mask))])


def restrict_features(params: SplitParams, mask: np.ndarray) -> SplitParams:
    """Return `params` for only `params.features[mask]`."""
    min_weight, feature_mask = params.min_weight, params.feature_mask
    return replace(
        params,
        features=params.features[mask],
        min_weight=min_weight[:, mask] if min_weight.ndim == 2 else min_weight,
        feature_mask=None if feature_mask is None else feature_mask[:, mask],
    )


def find_threshold_splits(
    partitioner: Partitioner, params: SplitParams, row_stats: RowStats | None = None
) -> SplitCandidates:
    """Search ordered features, scoring by `row_stats` or by default by the target's."""
    row_stats = row_stats or partitioner.target.row_stats
    best = partitioner.evaluate_splits(params, row_stats)
    if params.per_feature and params.top_k is not None and params.top_k < len(params.features):
        index: tuple[np.ndarray, ...] = select_top_k(best.gain, params.top_k)
    else:
        index = (best.gain > -np.inf).nonzero()
    return create_threshold_candidates(partitioner, params, index[0], best[index])


def create_threshold_candidates(
    partitioner: Partitioner, params: SplitParams, node: np.ndarray, best: BestSplits
) -> SplitCandidates:
    """Describe each of the valid splits `best`, of the frontier's `node`, by ranges of entries."""
    ranges = partitioner.get_feature_ranges(params.segments[node], best.feature)
    present = Ranges(start=ranges.start, stop=ranges.start + best.n_present)
    sides = BranchRanges(
        ranges=split_segments(present, best.position),
        branch=np.arange(2 * len(node)) & 1,
    )
    candidates = SplitCandidates.from_ranges(
        node=node,
        feature=best.feature,
        gain=best.gain,
        present=Ragged(sizes=np.full(len(node), 2), items=sides),
        missing=Ranges(start=present.stop, stop=ranges.stop),
    )
    if not params.ignore_missing and len(with_missing := candidates.missing.sizes.nonzero()[0]):
        candidates.missing_branch[with_missing] = ~best.missing_left[with_missing]
        # A split of the missing from the present values has an empty left range.
        candidates.present = candidates.present.filter_items(sides.ranges.sizes > 0)
    return candidates


@dataclass(frozen=True)
class BestGainSplitter:
    max_features: int  # the number of features that each node samples
    search_strategy: SearchStrategy = search_exhaustively

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return ()

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        candidates = self.find_top_candidates(partitioner, frontier, params)
        return Splits.from_best_candidates(candidates, candidates.gain, params.per_feature)

    def create_search(self, partitioner: Partitioner, frontier: NodeBatch) -> FeatureSearch:
        return partial(self.search_strategy, partitioner)

    def find_top_candidates(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> SplitCandidates:
        """Return at least each node's best candidate, and with `per_feature` its competitors."""
        if params.per_feature:
            params = replace(params, top_k=1 + MAX_COMPETITORS)
        return self.find_candidates(partitioner, frontier, params)

    def find_candidates(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> SplitCandidates:
        """A node without a valid split doubles its sample of features, until it has tried all.

        It samples among the features that `params.feature_mask` enables.
        """
        search, n_sampled = self.create_search(partitioner, frontier), self.max_features
        if n_sampled >= (n_features := len(params.features)):
            return search(params)
        keys = draw_feature_keys(frontier.seed, n_features)
        if (is_enabled := params.feature_mask) is not None:
            keys[~is_enabled] = np.iinfo(keys.dtype).max

        def search_sample(mask: np.ndarray) -> SplitCandidates:
            mask = mask if is_enabled is None else mask & is_enabled
            return search(replace(params, feature_mask=mask))

        results = [search_sample(select_lowest_keys(keys, n_sampled))]
        is_pending = np.ones(len(frontier), bool)
        is_pending[results[-1].node] = False
        while n_sampled < n_features and is_pending.any():
            was_searched = select_lowest_keys(keys[is_pending], n_sampled)
            n_sampled = min(2 * n_sampled, n_features)
            mask = np.zeros(keys.shape, bool)
            mask[is_pending] = select_lowest_keys(keys[is_pending], n_sampled) & ~was_searched
            results.append(search_sample(mask))
            is_pending[results[-1].node] = False
        return SplitCandidates.concatenate(results)
