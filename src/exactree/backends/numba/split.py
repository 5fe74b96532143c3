"""Split evaluation: finds the best split of each node among a range of features."""

from typing import NamedTuple, Self

import numpy as np

from exactree.backends.base import MISSING_KEY, RowStats, SplitParams, get_key
from exactree.backends.criteria import Criterion, NodeContext
from exactree.backends.entropy_table import get_xlog2x_table
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.numba.intrinsics import prefetch
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.reduce import accumulate_sums
from exactree.backends.numba.split_common import (
    Candidate,
    FeaturePass,
    ParentStats,
    compute_parent_stats,
)
from exactree.backends.numba.split_multiclass import ClassState, find_best_multiclass_split
from exactree.backends.numba.split_pairs import PREFETCH_DISTANCE, Blocks, find_best_pair_split
from exactree.utils.arrays import Array

PER_FEATURE = -1

_NO_FEATURE_MASK = np.empty((0, 0), bool)
_ZERO_SUMS, _MISSING_SUMS, _PRESENT_SUMS, _CLASSES = range(4)  # the rows of `SplitScratch.sums`


class KernelParams(NamedTuple):
    """`SplitParams`, in types that Numba accepts."""

    start: Array
    stop: Array
    node_sums: Array
    features: Array
    feature_mask: Array  # empty to enable all
    min_rows: int
    min_weight: Array  # (n_nodes, 1) if it is the same for every feature
    l2_regularization: Array
    ignore_missing: bool
    xlog2x_table: Array
    top_k: int  # the number of features per node that need exact results, or 0 for all
    gain_to_beat: Array  # by node, shared: a gain that some thread has reached in `top_k` features
    constraints: MonotonicConstraints | None  # None is a type, so its tests are compiled away

    @classmethod
    def from_params(cls, params: SplitParams) -> Self:
        mask, min_weight = params.feature_mask, params.min_weight
        uses_table = params.criterion.uses_xlog2x_table
        max_weight = params.node_sums.sum(axis=1).max(initial=0) if uses_table else 0
        return cls(
            start=np.ascontiguousarray(params.segments.start),
            stop=np.ascontiguousarray(params.segments.stop),
            node_sums=np.ascontiguousarray(params.node_sums),
            features=np.ascontiguousarray(params.features),
            feature_mask=_NO_FEATURE_MASK if mask is None else np.ascontiguousarray(mask),
            min_rows=int(params.min_rows),
            min_weight=np.ascontiguousarray(
                min_weight[:, None] if min_weight.ndim == 1 else min_weight
            ),
            l2_regularization=np.ascontiguousarray(params.l2_regularization),
            ignore_missing=bool(params.ignore_missing),
            xlog2x_table=get_xlog2x_table(max_weight),
            top_k=int(min(params.top_k or 0, len(params.features))) if params.per_feature else 1,
            gain_to_beat=np.full(len(params.node_sums), -np.inf),
            constraints=params.constraints,
        )


class SplitJob(NamedTuple):
    """The nodes, and the indices in `KernelParams.features`, that one job evaluates."""

    node_start: int
    node_stop: int
    feature_start: int
    feature_stop: int
    result_index: int  # the column of `SplitResults` that its features share, or PER_FEATURE

    @classmethod
    def from_slices(cls, nodes: slice, features: slice, result_index: int) -> Self:
        return cls(
            node_start=nodes.start,
            node_stop=nodes.stop,
            feature_start=features.start,
            feature_stop=features.stop,
            result_index=result_index,
        )


class SplitResults(NamedTuple):
    """`BestSplits`, shaped (n_nodes, n_results)."""

    gain: Array
    feature: Array
    position: Array
    n_present: Array
    missing_left: Array


class SplitScratch(NamedTuple):
    sums: Array
    class_state: ClassState
    blocks: Blocks
    enabled_features: Array
    top_gains: Array

    @classmethod
    def allocate(cls, n_sums: int, entries_shape: tuple[int, ...]) -> Self:
        n_features, n_entries = entries_shape
        return cls(
            sums=np.zeros((4, n_sums), np.int64),
            class_state=ClassState.allocate(n_sums),
            blocks=Blocks.allocate(n_entries),
            enabled_features=np.empty(n_features, np.int64),
            top_gains=np.empty(n_features),
        )


class SegmentSplit(NamedTuple):
    gain: float
    position: int
    n_present: int
    missing_left: int


class NodeInfo(NamedTuple):
    node: int
    classes: Array  # as in `FeaturePass`
    parent: ParentStats


@jit_kernel
def evaluate_splits(
    sorted_entries: Array, criterion: Criterion, params: KernelParams, stats: RowStats,
    job: SplitJob, scratch: SplitScratch, results: SplitResults,
) -> None:  # fmt: skip
    top_gains = scratch.top_gains[: params.top_k]
    for node in range(job.node_start, job.node_stop):
        node_sums, start, stop = params.node_sums[node], params.start[node], params.stop[node]
        classes, weight = list_classes(node_sums, scratch.sums[_CLASSES])
        context = NodeContext(
            scale=criterion.compute_scale(weight),
            l2_regularization=params.l2_regularization[node],
            xlog2x_table=params.xlog2x_table,
        )
        parent = compute_parent_stats(criterion, context, node_sums, classes)
        info = NodeInfo(node=node, classes=classes, parent=parent)
        n_enabled = list_enabled_features(params, job, node, scratch.enabled_features)
        enabled = scratch.enabled_features[:n_enabled]
        top_gains[:] = -np.inf
        for k, feature_index in enumerate(enabled):
            next_column = sorted_entries[params.features[enabled[min(k + 1, len(enabled) - 1)]]]
            for position in range(start, min(stop + 7, start + PREFETCH_DISTANCE), 8):
                prefetch(next_column, position)
            feature = params.features[feature_index]
            index = feature_index if job.result_index == PER_FEATURE else job.result_index
            entries = sorted_entries[feature, start:stop]
            split = _evaluate_segment(entries, params, stats, info, feature_index, scratch)
            if split.gain > results.gain[node, index]:
                results.feature[node, index], results.gain[node, index] = feature, split.gain
                results.position[node, index] = split.position
                results.n_present[node, index] = split.n_present
                results.missing_left[node, index] = split.missing_left
                _update_gain_to_beat(params.gain_to_beat[node:], top_gains, split.gain)


@jit_inline
def _evaluate_segment(
    entries: Array, params: KernelParams, stats: RowStats, info: NodeInfo, feature_index: int,
    scratch: SplitScratch,
) -> SegmentSplit:  # fmt: skip
    """Return the best split of one feature's segment, if it reaches the node's `gain_to_beat`."""
    labels, targets, weights = stats.labels, stats.weighted_targets, stats.weights
    n_present, parent_sums, parent = (
        _count_present(entries),
        params.node_sums[info.node],
        info.parent,
    )
    if n_present < len(entries):
        missing_sums, present_sums = scratch.sums[_MISSING_SUMS], scratch.sums[_PRESENT_SUMS]
        for k in info.classes:
            missing_sums[k] = 0
        accumulate_sums(entries[n_present:], labels, targets, weights, missing_sums)
        if params.ignore_missing:
            for k in info.classes:
                present_sums[k] = parent_sums[k] - missing_sums[k]
            entries, parent_sums = entries[:n_present], present_sums
            parent = compute_parent_stats(
                parent.criterion, parent.context, parent_sums, info.classes
            )
    best = SegmentSplit(gain=-np.inf, position=0, n_present=n_present, missing_left=0)
    if n_present == 0 or get_key(entries[0]) == get_key(entries[-1]):
        return best
    min_weight = params.min_weight[info.node, min(feature_index, params.min_weight.shape[1] - 1)]
    for missing_left in range(1 + (n_present < len(entries))):
        n_missing_left = (len(entries) - n_present) * missing_left
        min_position = max(params.min_rows - n_missing_left, 1 - missing_left)
        max_position = min(len(entries) - n_missing_left - params.min_rows, n_present - 1)
        if min_position <= max_position:
            feature_pass = FeaturePass(
                entries=entries,
                min_position=min_position,
                max_position=max_position,
                initial_left_sums=scratch.sums[_MISSING_SUMS if missing_left else _ZERO_SUMS],
                parent_sums=parent_sums,
                classes=info.classes,
                min_weight=min_weight,
                parent=parent,
                constraints=select_constraints(
                    params.constraints, info.node, params.features[feature_index]
                ),
            )
            gain_to_beat = max(params.gain_to_beat[info.node], best.gain)
            result = _run_pass(feature_pass, labels, targets, weights, gain_to_beat, scratch)
            gain, position = result.gain, result.position
            if gain > best.gain or (gain == best.gain and position < best.position):
                best = SegmentSplit(
                    gain=gain, position=position, n_present=n_present, missing_left=missing_left
                )
    return best


@jit_inline
def select_constraints(
    constraints: MonotonicConstraints | None, node: int, feature: int
) -> MonotonicConstraints | None:
    """Return the constraints on one node's splits on one feature."""
    if constraints is None:
        return None
    return MonotonicConstraints(
        direction=float(constraints.direction[feature]),
        min_value=constraints.min_value[node],
        max_value=constraints.max_value[node],
    )


@jit_inline
def _update_gain_to_beat(gain_to_beat: Array, top_gains: Array, gain: float) -> None:
    """Insert `gain` in this thread's descending `top_gains`, and publish the k-th best."""
    for rank in range(len(top_gains)):
        top_gains[rank], gain = max(top_gains[rank], gain), min(top_gains[rank], gain)
    if len(top_gains) and top_gains[-1] > gain_to_beat[0]:
        gain_to_beat[0] = top_gains[-1]  # a data race can lose an update, which only costs time


@jit_inline
def _run_pass(
    feature_pass: FeaturePass, labels: Array | None, targets: Array | None, weights: Array | None,
    gain_to_beat: float, scratch: SplitScratch,
) -> Candidate:  # fmt: skip
    if labels is not None:
        state = scratch.class_state
        return find_best_multiclass_split(feature_pass, labels, weights, gain_to_beat, state)
    return find_best_pair_split(feature_pass, targets, weights, gain_to_beat, scratch.blocks)


@jit_inline
def list_enabled_features(params: KernelParams, job: SplitJob, node: int, out: Array) -> np.uint64:
    """Write to `out` the job's feature indices that are enabled for `node`. Return their count."""
    count = np.uint64(0)
    for index in range(job.feature_start, job.feature_stop):
        out[count] = index
        count += np.uint64(
            len(params.feature_mask) == 0 or params.feature_mask[node, np.uint64(index)]
        )
    return count


@jit_inline
def list_classes(node_sums: Array, out: Array) -> tuple[Array, int]:
    """Return the classes that occur in a node, as a slice of `out`, and the total of `node_sums`.

    A small node then spends no time on absent classes.
    """
    count = weight = 0
    for k in range(len(node_sums)):
        out[count], weight = k, weight + node_sums[k]
        count += node_sums[k] != 0 or len(node_sums) == 2
    return out[:count], weight


@jit_inline
def _count_present(entries: Array) -> int:
    low, high = 0, len(entries)
    if get_key(entries[high - 1]) != MISSING_KEY:
        return high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if get_key(entries[middle]) == MISSING_KEY else (middle + 1, high)
    return low
