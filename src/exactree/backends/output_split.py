"""Split evaluation with `SplitParams.outputs`, as array code that NumPy and CuPy both run.

A sequence is one node's entries of one feature, with the missing values first, last or dropped.
Its candidate splits are its prefixes, so the criteria need not know about missing values.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from exactree.backends.base import (
    KEY_SHIFT,
    MISSING_KEY,
    Backend,
    BestSplits,
    Outputs,
    Ranges,
    RowStats,
    SplitParams,
    create_row_entries,
    get_key,
    get_row_index,
)
from exactree.backends.gain_bounds import Point
from exactree.backends.monotonic import MonotonicConstraints, satisfies_constraints
from exactree.backends.output_criteria import (
    ABSOLUTE_ERROR,
    apply_weights,
    compute_median,
    sum_column_gains,
)
from exactree.utils.arrays import (
    Array,
    compute_offsets,
    compute_prefix_sums,
    move_like,
    repeat_like,
    split_into_batches,
    to_host,
)

_HOST_BATCH_SIZE, _DEVICE_BATCH_SIZE = 1 << 15, 1 << 21  # entries


def evaluate_output_splits(
    backend: Backend, sorted_entries: Array, params: SplitParams, stats: RowStats
) -> BestSplits:
    """Implement `Backend.evaluate_splits`."""
    splits = BestSplits.create_empty(len(params.segments), len(params.features))
    node, feature_index = params.enabled_pairs
    sizes = params.segments.sizes[node]
    batch_size = _DEVICE_BATCH_SIZE if backend.is_gpu else _HOST_BATCH_SIZE
    for batch in split_into_batches(sizes, batch_size) if len(node) else ():
        pairs = node[batch], feature_index[batch]
        splits[pairs] = evaluate_pairs(backend, sorted_entries, params, stats, *pairs)
    return select_results(splits, params)


def select_results(splits: BestSplits, params: SplitParams) -> BestSplits:
    """Reduce each pair's split to each node's, unless `params.per_feature`."""
    return splits if params.per_feature else splits[np.arange(len(splits)), splits.gain.argmax(1)]


def evaluate_pairs(
    backend: Backend,
    sorted_entries: Array,
    params: SplitParams,
    stats: RowStats,
    node: np.ndarray,
    feature_index: np.ndarray,
) -> BestSplits:
    """Return the best split of each pair of a `node` and an index in `params.features`."""
    feature, sizes = params.features[feature_index], params.segments.sizes[node]
    offsets = compute_offsets(sizes)
    start = params.segments.start[node] + feature * sorted_entries.shape[1]
    entries = _gather_rotated(backend, sorted_entries.reshape(-1), start, sizes)
    pair_params = replace(
        params,
        segments=Ranges(start=offsets[:-1], stop=offsets[1:]),
        node_sums=params.node_sums[node],
        features=np.zeros(1, np.int64),
        min_weight=params.min_weight_matrix[node, feature_index],
        l2_regularization=params.l2_regularization[node],
        feature_mask=None,
        per_feature=False,
    )
    if (constraints := params.constraints) is not None:
        pair_params.constraints = constraints.select(constraints.direction[feature], node)
    if params.criterion.has_classes:
        splits = _search_classes(backend, entries, pair_params, stats)
    else:
        splits = _search_targets(backend, entries, pair_params, stats, node)
    splits.feature = feature * (splits.gain > -np.inf)
    return splits


def _gather_rotated(
    backend: Backend,
    entries: Array,
    start: np.ndarray,
    sizes: np.ndarray,
    shift: np.ndarray | None = None,
) -> Array:
    """Concatenate ranges of `entries`, with the last `shift` entries of each moved to its front."""
    offsets = compute_offsets(sizes)
    indices = backend.xp.arange(int(offsets[-1])) - repeat_like(offsets[:-1], sizes, entries)
    if shift is not None:
        indices -= repeat_like(shift, sizes, entries)
        indices += repeat_like(sizes, sizes, entries) * (indices < 0)
    return entries[indices + repeat_like(start, sizes, entries)]


def _search_classes(
    backend: Backend, entries: Array, params: SplitParams, stats: RowStats
) -> BestSplits:
    """Search a single-output problem that has one copy of each row per output."""
    assert params.outputs is not None
    xp, rows, n_outputs = backend.xp, get_row_index(entries), params.outputs.n_outputs
    copies = create_row_entries(xp, len(entries) * n_outputs, None).reshape(-1, n_outputs)
    copies |= (get_key(entries) << KEY_SHIFT)[:, None]
    copy_stats = RowStats(
        n_classes=params.node_sums.shape[1],
        labels=params.outputs.columns.T[rows].reshape(-1),
        weights=None if stats.weights is None else stats.weights[rows].repeat(n_outputs),
    )
    segments = params.segments
    copy_params = replace(
        params,
        segments=Ranges(start=segments.start * n_outputs, stop=segments.stop * n_outputs),
        min_rows=params.min_rows * n_outputs,
        outputs=None,
    )
    splits = backend.evaluate_splits(copies.reshape(1, -1), copy_params, copy_stats)
    return replace(
        splits, position=splits.position // n_outputs, n_present=splits.n_present // n_outputs
    )


def _search_targets(
    backend: Backend, entries: Array, params: SplitParams, stats: RowStats, node: np.ndarray
) -> BestSplits:
    """`params` has a segment and a direction per pair. `node` indexes `params.outputs` by pair."""
    assert params.outputs is not None
    start, sizes = params.segments.start, params.segments.sizes
    missing_counts = compute_prefix_sums(get_key(entries) == MISSING_KEY)
    n_missing = np.diff(to_host(missing_counts[backend.to_device(compute_offsets(sizes))]))
    best = BestSplits.create_empty(len(node))
    if params.ignore_missing:
        sizes, n_missing = sizes - n_missing, np.zeros_like(n_missing)
    for missing_left in (False, True):
        if not len(pairs := np.flatnonzero(n_missing if missing_left else sizes)):
            continue
        shift = n_missing[pairs] if missing_left else None
        sequences = _Sequences(
            _gather_rotated(backend, entries, start[pairs], sizes[pairs], shift),
            sizes[pairs],
            stats.weights,
            params.outputs.select_nodes(node[pairs]),
        )
        found, gain, position = sequences.find_best(backend, params, pairs)
        pairs = pairs[found]
        position = position - n_missing[pairs] * missing_left
        wins_tie = (gain == best.gain[pairs]) & (position < best.position[pairs])
        is_better = (gain > best.gain[pairs]) | wins_tie
        pairs = pairs[is_better]
        best.gain[pairs], best.position[pairs] = gain[is_better], position[is_better]
        best.n_present[pairs], best.missing_left[pairs] = (sizes - n_missing)[pairs], missing_left
    return best


class _Sequences:
    """Concatenated sequences. `outputs` has a node for each."""

    def __init__(
        self, entries: Array, sizes: np.ndarray, weights: Array | None, outputs: Outputs
    ) -> None:
        self._keys, self._rows = get_key(entries), get_row_index(entries).view(np.int64)
        self._sizes, self._row_weights, self._outputs = sizes, weights, outputs

    @cached_property
    def _weights(self) -> Array:
        if self._row_weights is None:
            return np.ones_like(self._rows)
        return self._row_weights[self._rows].astype(np.int64)

    def find_best(
        self, backend: Backend, params: SplitParams, pairs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sequences that have a valid split, the best gains and the left row counts."""
        xp, offsets = backend.xp, backend.to_device(compute_offsets(self._sizes))
        sequence = repeat_like(np.arange(len(self._sizes)), self._sizes, offsets)
        # A candidate is the index of the first entry on its right side.
        is_boundary = (self._keys[1:] != self._keys[:-1]) & (self._keys[1:] != MISSING_KEY)
        middle = xp.flatnonzero(is_boundary) + 1
        sequence = sequence[middle]
        bounds = xp.stack([offsets[sequence], middle, offsets[sequence + 1]])
        left_weight, right_weight = _sum_sides(self._weights, bounds)
        min_weight = params.min_weight[pairs]
        is_valid = xp.minimum(middle - bounds[0], bounds[2] - middle) >= params.min_rows
        is_valid &= xp.minimum(left_weight, right_weight) >= backend.to_device(min_weight)[sequence]
        valid = xp.flatnonzero(is_valid)
        sequence, bounds = sequence[valid], bounds[:, valid]
        weights = left_weight[valid], right_weight[valid]
        if params.criterion == ABSOLUTE_ERROR:
            gain = self._compute_median_gains(sequence, bounds, offsets)
        else:
            gain = sum_column_gains(params.criterion, *weights, self._sum_columns(sequence, bounds))
        is_valid = gain > -np.inf
        if params.constraints is not None:
            constraints = MonotonicConstraints(
                *(backend.to_device(field[pairs])[sequence] for field in params.constraints)
            )
            has_threshold = self._keys[bounds[1] - 1] != MISSING_KEY
            constraints = constraints._replace(direction=constraints.direction * has_threshold)
            sides = self._describe_sides(sequence, bounds, weights)
            with np.errstate(over="ignore"):
                is_valid &= satisfies_constraints(constraints, *sides, 0.0)
        valid = xp.flatnonzero(is_valid)
        counts = np.diff(to_host(xp.searchsorted(bounds[1][valid], offsets)))
        if not len(found := np.flatnonzero(counts)):
            return found, np.empty(0), found
        best = valid[_find_argmax(backend, gain[valid], counts[found])]
        return found, to_host(gain[best]), to_host(bounds[1][best] - bounds[0][best])

    def _sum_columns(
        self, sequence: Array, bounds: Array
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        outputs = self._outputs
        for index, column in enumerate(outputs.columns):
            left, right = _sum_sides(column[self._rows], bounds)
            scale, offset = (move_like(a[:, index], left) for a in (outputs.scale, outputs.offset))
            yield left, right, scale[sequence], offset[sequence]

    def _describe_sides(
        self, sequence: Array, bounds: Array, weights: tuple[Array, Array]
    ) -> tuple[Point, Point]:
        """Return points whose slopes are the values of the two sides."""
        outputs = self._outputs
        if not len(outputs.ranks):
            left, right = _sum_sides(outputs.columns[0][self._rows], bounds)
            return Point(weights[0], left), Point(weights[1], right)
        first_rank = repeat_like(outputs.first_rank[:, 0], self._sizes, sequence)
        ranks, start, stop = outputs.ranks[0][self._rows] - first_rank, bounds[:2], bounds[1:]
        arguments = ranks, self._weights, self._weights, start, stop
        low, high = (
            outputs.rank_targets[first_rank[start] + _find_medians(*arguments, is_upper)[0]]
            for is_upper in (False, True)
        )
        left, right = compute_median(low, high)
        return Point(1.0, left), Point(1.0, right)

    def _compute_median_gains(self, sequence: Array, bounds: Array, offsets: Array) -> Array:
        outputs, n_candidates = self._outputs, len(sequence)
        # The intervals are the left sides, then the right sides, then the whole sequences.
        start = np.concatenate([bounds[0], bounds[1], offsets[:-1]])
        stop = np.concatenate([bounds[1], bounds[2], offsets[1:]])
        gain = np.zeros_like(sequence, dtype=np.float64)
        for index in np.flatnonzero(outputs.scale.any(axis=0)).tolist():
            ranks = outputs.ranks[index][self._rows]
            first_rank = outputs.first_rank[:, index]
            targets = outputs.columns[index][self._rows]
            median, below_sum, weight_surplus = _find_medians(
                ranks - repeat_like(first_rank, self._sizes, ranks),
                self._weights,
                targets,
                start,
                stop,
            )
            first_rank = move_like(first_rank, ranks)
            median += np.concatenate([first_rank[sequence], first_rank[sequence], first_rank])
            scores = 2 * below_sum + apply_weights(
                outputs.rank_values[index][median], weight_surplus, outputs.has_integer_weights
            )
            children = scores[:n_candidates] + scores[n_candidates : 2 * n_candidates]
            scale = move_like(outputs.scale[:, index], ranks)[sequence]
            gain += (children - scores[2 * n_candidates :][sequence]) * scale
        return gain


def _sum_sides(values: Array, bounds: Array) -> tuple[Array, Array]:
    """Sum `values` from `bounds[0]` to `bounds[1]`, and from there to `bounds[2]`."""
    sums = compute_prefix_sums(values)[bounds]
    return sums[1] - sums[0], sums[2] - sums[1]


def _find_medians(
    ranks: Array, weights: Array, targets: Array, start: Array, stop: Array, is_upper: bool = False
) -> tuple[Array, Array, Array]:
    """Return each interval's median rank, the target sum below it, and weight - 2 * weight below.

    With `is_upper`, a median that is not unique is the highest one, otherwise the lowest.

    This is a wavelet matrix. Each pass decides one bit of every median, and stably partitions the
    rows by that bit, so the rows that can still be an interval's median stay contiguous.
    """
    weight_sums = compute_prefix_sums(weights)
    surplus = weight_sums[stop] - weight_sums[start]
    median, below_sum = np.zeros_like(start), np.zeros_like(start)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_low = (ranks >> bit) & 1 == 0
        order = np.concatenate([np.flatnonzero(is_low), np.flatnonzero(~is_low)])
        ranks, weights, targets = ranks[order], weights[order], targets[order]
        low_counts = compute_prefix_sums(is_low)
        low_start, low_stop, n_low = low_counts[start], low_counts[stop], low_counts[-1]
        weight_sums, target_sums = compute_prefix_sums(weights), compute_prefix_sums(targets)
        low_weight = 2 * (weight_sums[low_stop] - weight_sums[low_start])
        is_high = low_weight < surplus + is_upper
        surplus -= low_weight * is_high
        below_sum += (target_sums[low_stop] - target_sums[low_start]) * is_high
        median = 2 * median + is_high
        start = np.where(is_high, start - low_start + n_low, low_start)
        stop = np.where(is_high, stop - low_stop + n_low, low_stop)
    return median, below_sum, surplus


def _find_argmax(backend: Backend, values: Array, sizes: np.ndarray) -> Array:
    """Return the index of each segment's first maximum. CuPy has no `maximum.reduceat`."""
    xp, offsets = backend.xp, compute_offsets(sizes)
    indices = create_row_entries(xp, len(values), None)[None]
    maxima = backend.compute_min_max(indices, Ranges(start=offsets[:-1], stop=offsets[1:]), values)
    matches = xp.flatnonzero(values == repeat_like(maxima[1], sizes, values))
    return matches[xp.searchsorted(matches, backend.to_device(offsets[:-1]))]
