"""CHAID's splitter: bins numeric features, merges categories, and selects the lowest p-value."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from exactree.backends.base import MISSING_KEY, Ranges, SplitParams, get_key, get_row_index
from exactree.backends.gain import compute_node_scores
from exactree.data import FeatureKind
from exactree.growth.contingency import (
    ContingencyTables,
)
from exactree.growth.node_stats import RegressionStats
from exactree.growth.partitioners.base import BinningFunction, Partitioner
from exactree.growth.records import BranchRanges, NodeBatch, SplitCandidates, Splits
from exactree.growth.significance import compute_log_bonferroni_factor
from exactree.growth.splitters.best import search_by_feature_type
from exactree.growth.splitters.chaid_merging import (
    MergeConfig,
    PredictorTypes,
    cluster_categories,
    merge_categories,
)
from exactree.growth.targets import RegressionTarget
from exactree.utils.arrays import compute_offsets, to_host
from exactree.utils.records import Ragged

# Users and model files depend on these names and their order.
STATISTIC_NAMES = ("statistic", "dof", "residual_dof", "log_p", "log_adjusted_p")


class QuantileBins:
    """Bins of about equal weight at the root. A feature with few values has a bin for each."""

    def __init__(self, root: Partitioner, is_numeric: np.ndarray, n_bins: int) -> None:
        self.stop_keys = np.full((root.n_features, n_bins), MISSING_KEY)  # exclusive, by bin
        weights = root.target.weights.quantized
        weights = None if weights is None else to_host(weights)
        features = np.flatnonzero(is_numeric)
        ranges = root.get_feature_ranges(root.get_root_segments(), features)
        present_stops = root.find_lower_bound(ranges, MISSING_KEY)
        for feature, start, stop in zip(features, ranges.start, present_stops, strict=True):
            edges = _compute_bin_edges(root.gather_entries(np.arange(start, stop)), weights, n_bins)
            self.stop_keys[feature, : len(edges)] = edges

    def split_ranges(
        self, partitioner: Partitioner, ranges: Ranges, feature: np.ndarray
    ) -> tuple[Ranges, np.ndarray]:
        """Return each range's non-empty bins, with missing values last, and its number of bins."""
        n_bins = self.stop_keys.shape[1]
        repeated = ranges[np.arange(len(ranges)).repeat(n_bins)]
        stops = partitioner.find_lower_bound(repeated, self.stop_keys[feature].ravel())
        bounds = np.column_stack([ranges.start, stops.reshape(-1, n_bins), ranges.stop])
        bins = Ranges(start=bounds[:, :-1].ravel(), stop=bounds[:, 1:].ravel())
        by_range = Ragged(sizes=np.full(len(ranges), n_bins + 1), items=bins)
        by_range = by_range.filter_items(bins.sizes > 0)
        return by_range.items, by_range.sizes


def _compute_bin_edges(entries: np.ndarray, weights: np.ndarray | None, n_bins: int) -> np.ndarray:
    """Return the first key of each bin except the first."""
    keys = get_key(entries)
    run_starts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    if len(run_starts) < n_bins:
        return keys[run_starts]
    weight_before, total_weight = run_starts, len(keys)
    if weights is not None:
        cumulative = compute_offsets(weights[get_row_index(entries).view(np.int64)])
        weight_before, total_weight = cumulative[run_starts], cumulative[-1]
    quantiles = np.ceil(total_weight * np.arange(1.0, n_bins) / n_bins).astype(np.int64)
    runs = weight_before.searchsorted(quantiles).clip(max=len(run_starts) - 1)
    return keys[run_starts[np.unique(runs)]]


@dataclass
class ChaidSplitter:
    """Grows one tree: it keeps the bins that it computes at the root."""

    merge_config: MergeConfig
    log_alpha_split: float
    bonferroni: bool
    n_bins: int
    _bins: QuantileBins | None = field(default=None, init=False)

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return STATISTIC_NAMES

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        features = partitioner.data.schema.features
        is_numeric = np.array([feature.kind is FeatureKind.NUMERIC for feature in features])
        self._bins = self._bins or QuantileBins(partitioner, is_numeric, self.n_bins)

        def search(
            params: SplitParams, split_into_bins: BinningFunction | None = None
        ) -> SplitCandidates:
            results = [SplitCandidates.create_empty(len(STATISTIC_NAMES))]
            for batch in partitioner.build_tables(params, split_into_bins=split_into_bins):
                if (is_splittable := batch.categories.sizes > 1).any():
                    tables = batch.filter_tables(is_splittable)
                    results.append(self._find_candidates(partitioner, frontier, params, tables))
            return SplitCandidates.concatenate(results)

        search_bins = partial(search, split_into_bins=partial(self._bins.split_ranges, partitioner))
        candidates = search_by_feature_type(params, is_numeric, search_bins, search)
        log_adjusted_p, min_log_p = candidates.statistics[:, -1], np.zeros(len(frontier))
        np.minimum.at(min_log_p, candidates.node, log_adjusted_p)
        mask = min_log_p[candidates.node] <= self.log_alpha_split
        scores = -log_adjusted_p[mask]
        return Splits.from_best_candidates(candidates[mask], scores, params.per_feature)

    def _find_candidates(
        self,
        partitioner: Partitioner,
        frontier: NodeBatch,
        params: SplitParams,
        tables: ContingencyTables,
    ) -> SplitCandidates:
        categories, is_nominal = tables.categories, partitioner.is_categorical[tables.feature]
        types = PredictorTypes(
            is_nominal=is_nominal, has_floating_category=~is_nominal & (tables.missing.sizes > 0)
        )
        test_sums = _compute_test_sums(partitioner, frontier, tables)
        config = self.merge_config
        cluster, n_clusters = cluster_categories(tables, types, test_sums, config, params)
        cluster_sums = np.zeros((n_clusters.sum(), test_sums.shape[1] + 1))
        row_counts = categories.items.ranges.sizes
        np.add.at(cluster_sums, cluster, np.column_stack([test_sums, row_counts]))
        cluster_branch, test = merge_categories(config, cluster_sums, n_clusters, types)

        branch = cluster_branch[cluster]
        n_branches = np.maximum.reduceat(branch, categories.segment_starts) + 1
        gain = _compute_gains(tables, branch, n_branches, frontier, params)
        valid = np.flatnonzero(n_branches > 1)
        candidates = tables.create_candidates(gain, branch, valid)
        statistics = np.column_stack([test.statistic, test.dof, test.residual_dof, test.log_p])
        log_factor = self._compute_log_factor(
            categories.sizes[valid], n_branches[valid], types[valid]
        )
        log_adjusted_p = np.minimum(test.log_p[valid] + log_factor, 0)
        return replace(
            candidates,
            present=_coalesce_ranges(candidates.present, ~is_nominal[valid]),
            is_heuristic=(n_clusters < categories.sizes)[valid],
            statistics=np.column_stack([statistics[valid], log_adjusted_p]),
        )

    def _compute_log_factor(
        self, n_categories: np.ndarray, n_groups: np.ndarray, types: PredictorTypes
    ) -> np.ndarray:
        """Return the log of the Bonferroni factor."""
        if not self.bonferroni:
            return np.zeros(len(n_categories))
        if self.merge_config.exhaustive:  # Biggs, de Ville and Suen's count of groupings examined
            n_pairs = n_categories * (n_categories - 1.0) / 2
            return np.log(n_pairs * np.where(types.is_nominal, n_categories + 1, 1))
        return compute_log_bonferroni_factor(
            n_categories, n_groups, types.is_nominal, types.has_floating_category
        )


def _compute_test_sums(
    partitioner: Partitioner, frontier: NodeBatch, tables: ContingencyTables
) -> np.ndarray:
    """Return each category's input to the test: class weights, or (weight, sum, sum of squares).

    Weights count as rows.
    """
    categories, node = tables.categories.items, tables.node[tables.categories.segment_ids]
    backend, target, stats = partitioner.backend, partitioner.target, frontier.stats
    weight_scale = (stats.weight / stats.quantized_weight)[node, None]
    if not isinstance(target, RegressionTarget):
        return categories.sums * weight_scale
    assert isinstance(stats, RegressionStats)
    quantizer = stats.quantizer[node]
    sums = target.quantize_ranges(backend, partitioner.sorted_entries, categories.ranges, quantizer)
    weight, target_sum, _, sum_of_squares = sums.T
    moments = np.column_stack([target_sum, sum_of_squares]) / quantizer.resolution[:, None]
    return np.column_stack([weight, moments]) * weight_scale


def _compute_gains(
    tables: ContingencyTables,
    branch: np.ndarray,
    n_branches: np.ndarray,
    frontier: NodeBatch,
    params: SplitParams,
) -> np.ndarray:
    """The impurity decrease does not select the split, but feature importances need it."""
    categories, offsets = tables.categories, compute_offsets(n_branches)
    child_sums = np.zeros((offsets[-1], params.node_sums.shape[1]), np.int64)
    np.add.at(child_sums, offsets[categories.segment_ids] + branch, categories.items.sums)
    scale = params.criterion.compute_scale(frontier.stats.quantized_weight)[tables.node]
    children = compute_node_scores(child_sums, params.criterion, scale.repeat(n_branches))
    parent = compute_node_scores(params.node_sums[tables.node], params.criterion, scale)
    return np.add.reduceat(children, offsets[:-1]) - parent


def _coalesce_ranges(present: Ragged[BranchRanges], is_ordered: np.ndarray) -> Ragged[BranchRanges]:
    """In the candidates where `is_ordered`, merge adjacent ranges that have the same branch."""
    branch, ranges = present.items.branch, present.items.ranges
    is_start = (present.local_indices == 0) | (branch != np.roll(branch, 1))
    is_start |= ~is_ordered[present.segment_ids]
    starts = present.filter_items(is_start)
    merged = Ranges(start=starts.items.ranges.start, stop=ranges.stop[np.roll(is_start, -1)])
    return Ragged(sizes=starts.sizes, items=BranchRanges(ranges=merged, branch=starts.items.branch))
