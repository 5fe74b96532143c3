"""Mola and Siciliano's TWO-STAGE and FAST, which rank a node's features before searching any.

A feature's global index is the gain from splitting on all its distinct values at once. No binary
split of the feature can gain more. As a fraction of the node's impurity it is Goodman and
Kruskal's tau for Gini, and eta squared for squared error.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from exactree.backends.base import MISSING_KEY, SplitParams, get_key
from exactree.backends.criteria import GINI, TWOING, Criterion
from exactree.backends.gain import compute_node_scores, compute_weight
from exactree.growth.contingency import ContingencyTables
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import SplitCandidates
from exactree.growth.splitters.best import search_exhaustively
from exactree.growth.splitters.categorical import SCORE_TOLERANCE

_TIE_TOLERANCE = 2.0**-40  # relative to `largest_term`


class _GlobalIndices(NamedTuple):
    gain: np.ndarray  # by (node, feature); -inf if the feature is constant in the node
    n_thresholds: np.ndarray  # by (node, feature): the number of distinct values, less one
    largest_term: np.ndarray  # by node: the magnitude that determines its scores' rounding error


@dataclass
class RankedSearch:
    """TWO-STAGE, which searches the `n_searched` best features, or FAST if that is None.

    FAST searches features in rank order while one may still win or tie, so its tree is exact.
    """

    n_searched: int | None = None
    n_candidates: int = 0  # candidate thresholds so far, over all (node, feature) pairs
    n_skipped: int = 0  # those in the features that were not searched

    def __call__(self, partitioner: Partitioner, params: SplitParams) -> SplitCandidates:
        partitioner.prepare_search(params)
        gain, n_thresholds, largest_term = _compute_global_indices(partitioner, params)
        if self.n_searched is None:
            upper_bound = gain + SCORE_TOLERANCE * largest_term[:, None]
            candidates, is_searched = _search_in_rank_order(partitioner, params, upper_bound)
        else:
            k = min(self.n_searched, gain.shape[1])
            cutoff = np.partition(gain, -k, axis=1)[:, -k] - _TIE_TOLERANCE * largest_term
            is_searched = (gain >= cutoff[:, None]) & (n_thresholds > 0)
            candidates = search_exhaustively(partitioner, replace(params, feature_mask=is_searched))
        self.n_candidates += int(n_thresholds.sum())
        self.n_skipped += int(n_thresholds[~is_searched].sum())
        return candidates


def _search_in_rank_order(
    partitioner: Partitioner, params: SplitParams, upper_bound: np.ndarray
) -> tuple[SplitCandidates, np.ndarray]:
    """Search one feature, then the next two, then four, so that a level needs few rounds.

    Return the candidates, and a mask of the pairs that were searched.
    """
    rank = np.argsort(np.argsort(-upper_bound, axis=1, kind="stable"), axis=1)
    best_gain = np.full(len(upper_bound), np.finfo(float).min)
    is_searched = np.zeros(upper_bound.shape, bool)
    results, rank_limit = [SplitCandidates.create_empty()], 1
    while (may_improve := ~is_searched & (upper_bound >= best_gain[:, None])).any():
        may_improve &= rank < rank_limit
        results.append(search_exhaustively(partitioner, replace(params, feature_mask=may_improve)))
        np.maximum.at(best_gain, results[-1].node, results[-1].gain)
        is_searched, rank_limit = is_searched | may_improve, 2 * rank_limit + 1
    return SplitCandidates.concatenate(results), is_searched


def _compute_global_indices(partitioner: Partitioner, params: SplitParams) -> _GlobalIndices:
    """Features whose values are all distinct in a node have the same index, computed only once."""
    is_distinct = _find_all_distinct_pairs(partitioner, params)
    node, feature_index = is_distinct.nonzero()
    representative = is_distinct.argmax(axis=1)[node]
    mask = ~is_distinct if params.feature_mask is None else params.feature_mask & ~is_distinct
    mask[node, representative] = True
    indices = _compute_indices_from_histograms(partitioner, replace(params, feature_mask=mask))
    for by_pair in (indices.gain, indices.n_thresholds):
        by_pair[node, feature_index] = by_pair[node, representative]
    return indices


def _find_all_distinct_pairs(partitioner: Partitioner, params: SplitParams) -> np.ndarray:
    """Return a mask of the (node, feature) pairs that have no repeated and no missing value."""
    node, feature_index = params.enabled_pairs
    ranges = partitioner.get_feature_ranges(params.segments[node], params.features[feature_index])
    # The last two keys rule out most low-cardinality features, without a pass over their entries.
    last, previous = (get_key(partitioner.gather_entries(ranges.stop - i)) for i in (1, 2))
    possible = np.flatnonzero((last != previous) & (last != MISSING_KEY))
    ranges, min_weight = ranges[possible], np.ones(len(possible), np.int64)
    n_thresholds = partitioner.backend.count_thresholds(
        partitioner.sorted_entries, ranges, None, min_weight
    )
    is_distinct = np.zeros((len(params.segments), len(params.features)), bool)
    is_distinct[node[possible], feature_index[possible]] = n_thresholds == ranges.sizes - 1
    return is_distinct


def _compute_indices_from_histograms(
    partitioner: Partitioner, params: SplitParams
) -> _GlobalIndices:
    shape, criterion = (len(params.segments), len(params.features)), params.criterion
    gain, n_thresholds = np.full(shape, -np.inf), np.zeros(shape, np.int64)
    weight = compute_weight(params.node_sums, criterion)
    index_criterion = GINI if criterion == TWOING else criterion
    scale, largest_term = index_criterion.compute_scale(weight), np.zeros(shape[0])
    if criterion.has_classes:
        largest_term = weight * criterion.compute_scale(weight)
    for batch in partitioner.build_tables(params):
        for tables in batch.filter_tables(batch.categories.sizes > 0).split_into_cache_blocks():
            children, parent = _compute_table_scores(tables, index_criterion, scale[tables.node])
            mask = tables.categories.sizes > 1
            node, children, parent = tables.node[mask], children[mask], parent[mask]
            if not criterion.has_classes:
                np.maximum.at(largest_term, node, children)
            pair = node, np.searchsorted(params.features, tables.feature[mask])
            gain[pair], n_thresholds[pair] = children - parent, tables.categories.sizes[mask] - 1
    if criterion == TWOING:  # the Cauchy-Schwarz inequality bounds it by the Gini gain
        gain *= (np.count_nonzero(params.node_sums, axis=1) / 2 / scale)[:, None]
    return _GlobalIndices(gain=gain, n_thresholds=n_thresholds, largest_term=largest_term)


def _compute_table_scores(
    tables: ContingencyTables, criterion: Criterion, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each table's sum of its categories' node scores, and the node score of their union."""
    categories, starts = tables.categories, tables.categories.segment_starts
    sums = np.asfortranarray(categories.items.sums)  # so that NumPy's inner loops are long
    scores = compute_node_scores(sums, criterion, scale.repeat(categories.sizes))
    parent_scores = compute_node_scores(np.add.reduceat(sums, starts), criterion, scale)
    return np.add.reduceat(scores, starts), parent_scores
