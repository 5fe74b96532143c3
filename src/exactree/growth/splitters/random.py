"""Geurts, Ernst and Wehenkel's extremely randomized splits: one random candidate per feature.

An ordered feature's cut point is uniform between its extremes in the node. The values above it go
right, but the minimum always goes left and the maximum right. Missing values go to a random side,
or if the other values are all equal, to their own. Categories each go to a random side.

Growth records only the two values around a cut point. Given those, the point is uniform between
them, so `draw_thresholds` draws it again, in the feature's own type.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from exactree.backends.base import MISSING_KEY, BestSplits, Ranges, SplitParams, get_key
from exactree.backends.random_numbers import (
    SPLIT_STREAM,
    THRESHOLD_STREAM,
    compute_splitmix64,
    draw_between,
    to_boolean,
)
from exactree.data import TrainingData
from exactree.growth.contingency import ContingencyTables
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.unsorted import UnsortedPartitioner
from exactree.growth.records import NodeBatch, SplitCandidates, Splits
from exactree.growth.splitters.best import (
    BestGainSplitter,
    FeatureSearch,
    create_threshold_candidates,
    search_by_feature_type,
)
from exactree.growth.splitters.fixed_splits import FixedSplits, compute_valid_gains
from exactree.growth.top_k import select_top_k_by_node
from exactree.utils.arrays import find_segment_argmax
from exactree.utils.records import Ragged


@dataclass(frozen=True)
class RandomSplitter(BestGainSplitter):
    """Selects the best of the sampled features' random candidates. It records no competitors."""

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        return super().select_splits(partitioner, frontier, replace(params, per_feature=False))

    def create_search(self, partitioner: Partitioner, frontier: NodeBatch) -> FeatureSearch:
        return partial(
            _search_randomly, partitioner, compute_splitmix64(SPLIT_STREAM, frontier.seed)
        )


def draw_thresholds(
    data: TrainingData,
    feature: np.ndarray,
    low_row: np.ndarray,
    high_row: np.ndarray,
    node_seed: np.ndarray,
) -> np.ndarray:
    """The `ThresholdFunction` of `RandomSplitter`."""
    bits = compute_splitmix64(THRESHOLD_STREAM, node_seed)
    with np.errstate(over="ignore", under="ignore"):
        return data.compute_thresholds(feature, low_row, high_row, partial(draw_between, bits=bits))


def _search_randomly(
    partitioner: Partitioner, streams: np.ndarray, params: SplitParams
) -> SplitCandidates:
    """A candidate's random bits are output number `feature` of its node's stream."""
    if isinstance(partitioner, UnsortedPartitioner):
        best = partitioner.evaluate_random_splits(params, streams)
        (node,) = (best.gain > -np.inf).nonzero()
        return create_threshold_candidates(partitioner, params, node, best[node])
    partitioner.prepare_search(params)
    return search_by_feature_type(
        params,
        partitioner.is_categorical,
        partial(_find_random_subsets, partitioner, streams),
        partial(_find_random_thresholds, partitioner, streams),
    )


def _find_random_thresholds(
    partitioner: Partitioner, streams: np.ndarray, params: SplitParams
) -> SplitCandidates:
    node, feature_index = params.enabled_pairs
    feature = params.features[feature_index]
    ranges = partitioner.get_feature_ranges(params.segments[node], feature)
    first_key, last_key = (_gather_keys(partitioner, at) for at in (ranges.start, ranges.stop - 1))
    if not len(varying := np.flatnonzero(first_key != last_key)):
        return SplitCandidates.create_empty()
    node, feature, ranges = node[varying], feature[varying], ranges[varying]
    present_stop, has_missing = ranges.stop.copy(), last_key[varying] == MISSING_KEY
    present_stop[has_missing] = partitioner.find_lower_bound(ranges[has_missing], MISSING_KEY)

    bits = compute_splitmix64(streams[node], feature.astype(np.uint64))
    middle = _draw_positions(partitioner, Ranges(ranges.start, present_stop), feature, bits)
    has_threshold = middle > ranges.start
    missing_left = has_missing & (to_boolean(bits) | ~has_threshold)
    # The side without the missing values is one range.
    side = Ranges(
        start=np.where(missing_left, middle, ranges.start),
        stop=np.where(missing_left, present_stop, middle),
    )
    direction = 0 if params.constraints is None else params.constraints.direction[feature]
    fixed = FixedSplits(
        node=node,
        feature=feature,
        side=Ragged(sizes=np.ones(len(node), np.int64), items=side),
        is_right_side=missing_left,
        direction=direction * has_threshold,
    )
    splits = BestSplits(
        gain=compute_valid_gains(partitioner, params, fixed, partitioner.sum_ranges(side)),
        feature=feature,
        position=middle - ranges.start,
        n_present=present_stop - ranges.start,
        missing_left=missing_left,
    )
    selected = _select_candidates(params, node, splits.gain)
    return create_threshold_candidates(partitioner, params, node[selected], splits[selected])


def _draw_positions(
    partitioner: Partitioner, present: Ranges, feature: np.ndarray, bits: np.ndarray
) -> np.ndarray:
    """Return the first position that goes right, which is the start if all values are equal."""

    def gather_values(index: np.ndarray | slice, positions: np.ndarray) -> np.ndarray:
        rows = partitioner.gather_table_rows(positions)
        return partitioner.data.gather_floats(feature[index], rows[None])[0]

    low, high = (gather_values(slice(None), at) for at in (present.start, present.stop - 1))
    with np.errstate(over="ignore", under="ignore"):
        cut_point = draw_between(low, high, bits)
    cut_point = np.where((low <= cut_point) & (cut_point < high), cut_point, low)
    position, is_distinct = present.start.copy(), low < high
    inner = Ranges(start=present.start + 1, stop=np.where(is_distinct, present.stop - 1, 0))
    above = inner.bisect(lambda index, at: gather_values(index, at) > cut_point[index])
    position[is_distinct] = above[is_distinct]
    # Large integers can be distinct, but equal as floats.
    equal = present[~is_distinct]
    max_key = _gather_keys(partitioner, equal.stop - 1)
    position[~is_distinct] = partitioner.find_lower_bound(equal, max_key)
    return position


def _gather_keys(partitioner: Partitioner, positions: np.ndarray) -> np.ndarray:
    return get_key(partitioner.gather_entries(positions)).view(np.int64)


def _find_random_subsets(
    partitioner: Partitioner, streams: np.ndarray, params: SplitParams
) -> SplitCandidates:
    results = [SplitCandidates.create_empty()]
    for batch in partitioner.build_tables(params):
        if not len(tables := batch.filter_tables(batch.categories.sizes > 1)):
            continue
        goes_right, categories = _draw_subsets(tables, streams), tables.categories
        right = categories.filter_items(goes_right)
        fixed = FixedSplits(
            node=tables.node,
            feature=tables.feature,
            side=Ragged(sizes=right.sizes, items=right.items.ranges),
            is_right_side=np.ones(len(tables), bool),
            direction=np.zeros(len(tables), np.int8),
        )
        sums = np.add.reduceat(right.items.sums, right.segment_starts)
        gain = compute_valid_gains(partitioner, params, fixed, sums)
        selected = _select_candidates(params, tables.node, gain)
        results.append(tables.create_candidates(gain, goes_right, selected))
    return SplitCandidates.concatenate(results)


def _draw_subsets(tables: ContingencyTables, streams: np.ndarray) -> np.ndarray:
    """Return whether each category goes right. The two of extreme hash take opposite sides."""
    categories = tables.categories
    table_bits = compute_splitmix64(streams[tables.node], tables.feature.astype(np.uint64))
    counters = categories.local_indices.astype(np.uint64)
    bits = compute_splitmix64(table_bits.repeat(categories.sizes), counters)
    goes_right = to_boolean(bits)
    goes_right[find_segment_argmax(~bits, categories.offsets)] = False
    goes_right[find_segment_argmax(bits, categories.offsets)] = True
    return goes_right


def _select_candidates(params: SplitParams, node: np.ndarray, gain: np.ndarray) -> np.ndarray:
    if params.per_feature:
        return np.flatnonzero(gain > -np.inf)
    return select_top_k_by_node(node, gain, 1)
