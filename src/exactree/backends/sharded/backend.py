"""A backend that runs another backend's kernels one shard at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from exactree.backends.base import (
    Backend,
    BestSplits,
    QuantizedTargets,
    Quantizer,
    Ranges,
    RowMapping,
    RowStats,
    SplitParams,
    TraversalStarts,
)
from exactree.backends.sharded.allreduce import all_reduce_branches
from exactree.backends.sharded.predict import predict_training_leaves
from exactree.backends.sharded.shards import Shard, ShardedEntries
from exactree.backends.sharded.stores import ShardStore
from exactree.data.columns import Column
from exactree.data.training_data import LazyMatrix
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array, to_host
from exactree.utils.communicator import Communicator

type RangeKernel[Result] = Callable[[Array, Ranges, np.ndarray], Result]
"""Takes a shard's entries, ranges of those entries, and the ranges' indices in the request."""


class ShardedBackend:
    """A `Backend` whose `presort` returns `ShardedEntries`.

    Calls on plain arrays, such as the row indices, are delegated to `inner`.
    """

    def __init__(
        self,
        inner: Backend[Array, Array],
        store: ShardStore,
        shard_features: list[range],
        communicator: Communicator,
    ) -> None:
        self.inner, self.store, self.communicator = inner, store, communicator
        self._shard_features = shard_features  # of each shard that this process holds

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def presort(self, columns: Sequence[Column], class_bits: Array | None) -> ShardedEntries:
        def sort_shard(features: range) -> Array:
            return self.inner.presort(columns[features.start : features.stop], class_bits)

        handles = self.store.save_all(map(sort_shard, self._shard_features))
        shards = [
            Shard(features=features, handle=handle)
            for features, handle in zip(self._shard_features, handles, strict=True)
        ]
        row_counts = [len(columns[features.start].values) for features in self._shard_features]
        n_rows = max(self.communicator.all_gather_concat(row_counts))
        return ShardedEntries(store=self.store, shape=(len(columns), n_rows), local_shards=shards)

    def compact(self, entries: Array | ShardedEntries, row_mask: Array) -> Array | ShardedEntries:
        inner = self.inner
        if not isinstance(entries, ShardedEntries):
            return inner.compact(entries, row_mask)
        return entries.defer_operation(
            lambda shard_entries: inner.compact(shard_entries, row_mask), int(row_mask.sum())
        )

    def partition_columns(
        self,
        sorted_entries: ShardedEntries,
        segments: Ranges,
        row_branch: Array,
        preserve_input: bool = False,
    ) -> ShardedEntries:
        inner, row_branch = self.inner, row_branch.copy()
        return sorted_entries.defer_operation(
            lambda entries: inner.partition_columns(entries, segments, row_branch, preserve_input),
            sorted_entries.shape[1],
            in_place=not preserve_input,
            n_moved=int(segments.sizes.sum()),
        )

    def partition_multiway(
        self, sorted_entries: ShardedEntries, segments: Ranges, mapping: RowMapping
    ) -> ShardedEntries:
        inner, n_new_rows = self.inner, len(mapping.source_row)
        return sorted_entries.defer_operation(
            lambda entries: inner.partition_multiway(entries, segments, mapping), n_new_rows
        )

    def evaluate_splits(
        self, sorted_entries: ShardedEntries, params: SplitParams, stats: RowStats
    ) -> BestSplits:
        shards = sorted_entries.local_shards
        feature_slices = {shard: _find_feature_slice(params, shard.features) for shard in shards}
        results: list[tuple[slice, BestSplits]] = []

        def evaluate_shard(shard: Shard, entries: Array) -> None:
            shard_params = _restrict_params(params, feature_slices[shard], shard.features.start)
            splits = self.inner.evaluate_splits(entries, shard_params, stats)
            splits.feature[splits.gain > -np.inf] += shard.features.start
            results.append((feature_slices[shard], splits))
            if not params.per_feature:
                results[:] = [(slice(None), _merge_splits(params, results))]

        enabled = [shard for shard in shards if _has_enabled_feature(params, feature_slices[shard])]
        sorted_entries.visit_shards(enabled, evaluate_shard)
        return _merge_splits(params, self.communicator.all_gather_concat(results))

    def sum_segments(
        self, entries: Array | ShardedEntries, ranges: Ranges, stats: RowStats
    ) -> np.ndarray:
        if not isinstance(entries, ShardedEntries):
            return self.inner.sum_segments(entries, ranges, stats)

        def sum_shard(shard_entries: Array, local_ranges: Ranges, _: np.ndarray) -> np.ndarray:
            return self.inner.sum_segments(shard_entries, local_ranges, stats)

        return self._compute_by_range(entries, ranges, sum_shard, max(stats.n_classes, 2))

    def quantize_targets(
        self,
        entries: Array | ShardedEntries,
        segments: Ranges,
        values: Array,
        quantizer: Quantizer,
        out: QuantizedTargets,
    ) -> np.ndarray:
        inner = self.inner
        if not isinstance(entries, ShardedEntries):
            return inner.quantize_targets(entries, segments, values, quantizer, out)

        def quantize_shard(shard_entries: Array, ranges: Ranges, indices: np.ndarray) -> np.ndarray:
            return inner.quantize_targets(shard_entries, ranges, values, quantizer[indices], out)

        return self._compute_by_range(entries, segments, quantize_shard, 4)

    def count_thresholds(
        self,
        sorted_entries: ShardedEntries,
        ranges: Ranges,
        weights: Array | None,
        min_weight: np.ndarray,
    ) -> np.ndarray:
        def count_in_shard(entries: Array, local_ranges: Ranges, indices: np.ndarray) -> np.ndarray:
            return self.inner.count_thresholds(entries, local_ranges, weights, min_weight[indices])

        return self._compute_by_range(sorted_entries, ranges, count_in_shard)

    def run_length_encode(
        self, sorted_entries: ShardedEntries, ranges: Ranges
    ) -> tuple[Ranges, np.ndarray]:
        def encode_shard(
            entries: Array, local_ranges: Ranges, indices: np.ndarray
        ) -> tuple[Ranges, np.ndarray]:
            runs, counts = self.inner.run_length_encode(entries, local_ranges)
            return runs.shift((ranges.start[indices] - local_ranges.start).repeat(counts)), counts

        empty = np.empty(0, np.int64)
        shard_runs, range_ids = [Ranges(start=empty, stop=empty)], [empty]
        run_counts = np.zeros(len(ranges), np.int64)
        for indices, (runs, counts) in self._run_on_all_ranks(sorted_entries, ranges, encode_shard):
            run_counts[indices] = counts
            shard_runs.append(runs)
            range_ids.append(indices.repeat(counts))
        order = np.argsort(np.concatenate(range_ids), kind="stable")
        return Ranges.concatenate(shard_runs)[order], run_counts

    def assign_branches(
        self, sorted_entries: ShardedEntries, ranges: Ranges, branch: np.ndarray, row_branch: Array
    ) -> None:
        def assign_in_shard(entries: Array, local_ranges: Ranges, indices: np.ndarray) -> None:
            self.inner.assign_branches(entries, local_ranges, branch[indices], row_branch)

        needs_all_reduce = self.communicator.size > 1 and ranges.sizes.any()
        previous_branch = row_branch.copy() if needs_all_reduce else None
        _run_on_local_shards(sorted_entries, ranges, assign_in_shard)
        if previous_branch is not None:
            all_reduce_branches(self.inner, self.communicator, previous_branch, row_branch)

    def predict_leaves(
        self, forest: FlatForest, X: Array | LazyMatrix, starts: TraversalStarts | None = None
    ) -> Array:
        if not isinstance(X, LazyMatrix):
            return self.inner.predict_leaves(forest, X, starts)
        # No shard is loaded during prediction, so a block of X can use a shard's memory.
        block_cells = len(X) * max(map(len, self._shard_features), default=1)
        end_nodes = predict_training_leaves(self.inner, forest, X, starts, block_cells)
        return self.inner.to_device(end_nodes)

    def _compute_by_range(
        self, entries: ShardedEntries, ranges: Ranges, kernel: RangeKernel[np.ndarray], *shape: int
    ) -> np.ndarray:
        """Return `kernel`'s results as int64 (n_ranges, *shape), with 0 for an empty range."""
        results = np.zeros((len(ranges), *shape), np.int64)
        for indices, shard_results in self._run_on_all_ranks(entries, ranges, kernel):
            results[indices] = shard_results
        return results

    def _run_on_all_ranks[Result](
        self, entries: ShardedEntries, ranges: Ranges, kernel: RangeKernel[Result]
    ) -> list[tuple[np.ndarray, Result]]:
        if not ranges.sizes.any():
            return []
        return self.communicator.all_gather_concat(_run_on_local_shards(entries, ranges, kernel))


def gather_entries(
    backend: Any, sorted_entries: Array | ShardedEntries, positions: np.ndarray
) -> np.ndarray:
    """Return, on the host, the entries at `positions` of any backend's concatenated columns."""
    if not isinstance(sorted_entries, ShardedEntries):
        return to_host(sorted_entries.reshape(-1)[backend.to_device(positions)])
    local_results = [
        (indices, sorted_entries.store.gather_entries(handle, positions[indices] - offset))
        for handle, indices, offset in sorted_entries.group_by_shard(positions)
    ]
    entries = np.empty(len(positions), np.uint64)
    if len(positions):
        for indices, shard_entries in backend.communicator.all_gather_concat(local_results):
            entries[indices] = shard_entries
    return entries


def _run_on_local_shards[Result](
    entries: ShardedEntries, ranges: Ranges, kernel: RangeKernel[Result]
) -> list[tuple[np.ndarray, Result]]:
    """Return, for each local shard, the indices of its nonempty `ranges` and `kernel`'s result."""
    nonempty, results = np.flatnonzero(ranges.sizes), []
    for handle, selected, offset in entries.group_by_shard(ranges.start[nonempty]):
        indices = nonempty[selected]
        local_ranges = ranges[indices].shift(-offset)
        # The fetched entries have no name, so they are freed before the next shard is fetched.
        result = kernel(*entries.store.fetch_ranges(handle, local_ranges), indices)
        results.append((indices, result))
    return results


def _find_feature_slice(params: SplitParams, features: range) -> slice:
    """Return the slice of `params.features` that lies within `features`."""
    return slice(*np.searchsorted(params.features, [features.start, features.stop]).tolist())


def _has_enabled_feature(params: SplitParams, feature_slice: slice) -> bool:
    is_enabled = params.feature_mask is None or bool(params.feature_mask[:, feature_slice].any())
    return is_enabled and feature_slice.start < feature_slice.stop


def _restrict_params(params: SplitParams, feature_slice: slice, first_feature: int) -> SplitParams:
    """Return `params` for the shard that holds `feature_slice` and starts at `first_feature`."""
    feature_mask, min_weight = params.feature_mask, params.min_weight
    if (constraints := params.constraints) is not None:
        constraints = constraints._replace(direction=constraints.direction[first_feature:])
    return replace(
        params,
        constraints=constraints,
        has_missing=None if params.has_missing is None else params.has_missing[feature_slice],
        features=params.features[feature_slice] - first_feature,
        feature_mask=None if feature_mask is None else feature_mask[:, feature_slice],
        min_weight=min_weight[:, feature_slice] if min_weight.ndim == 2 else min_weight,
    )


def _merge_splits(params: SplitParams, results: list[tuple[slice, BestSplits]]) -> BestSplits:
    """Combine the shards' splits. `results` is in feature order, so ties go to the first."""
    n_nodes = len(params.segments)
    shape = (n_nodes, len(params.features)) if params.per_feature else (n_nodes,)
    merged = BestSplits.create_empty(*shape)
    for feature_slice, splits in results:
        if params.per_feature:
            merged[:, feature_slice] = splits
        else:
            improved = np.flatnonzero(splits.gain > merged.gain)
            merged[improved] = splits[improved]
    return merged
