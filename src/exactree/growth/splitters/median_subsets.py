"""The best partition of a categorical feature's categories under the absolute error.

No order by mean or median contains the best subset. But given the two sides' medians a <= b, each
category belongs where its own error is lower. So the best subset is a prefix of the order by
error(a) - error(b), for the pair that minimizes the sum of min(error(a), error(b)). Each
category's error is convex, so the best b never decreases with a, and bisecting on a finds that
pair in O(categories * n log n).

The backend scores the prefixes of an order, as it does the thresholds of a sorted column.
"""

from collections.abc import Iterator

import numpy as np

from exactree.backends.base import (
    KEY_SHIFT,
    PAYLOAD_MASK,
    Outputs,
    Ranges,
    SplitParams,
    get_row_index,
)
from exactree.backends.output_criteria import apply_weights
from exactree.growth.contingency import ContingencyTables
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import SplitCandidates
from exactree.growth.splitters.categorical import argsort_segments
from exactree.growth.splitters.fixed_splits import evaluate_column
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    find_segment_argmax,
    split_into_batches,
    to_host,
)

MAX_ERROR_CELLS = 1 << 26
"""A table of more categories * distinct targets is searched in the order by mean instead."""

_CELLS_PER_BATCH = 1 << 18


def find_median_subset_splits(partitioner: Partitioner, params: SplitParams) -> SplitCandidates:
    """With several outputs, the search is a heuristic: it tries the order by each one's mean."""
    results = [SplitCandidates.create_empty()]
    for batch in partitioner.build_tables(params):
        batch = batch.filter_tables(batch.categories.sizes > 1)
        for feature in np.unique(batch.feature):
            tables = batch.filter_tables(batch.feature == feature)
            results.append(_search_feature(partitioner, tables, params))
    return SplitCandidates.concatenate(results)


def _search_feature(
    partitioner: Partitioner, tables: ContingencyTables, params: SplitParams
) -> SplitCandidates:
    assert params.outputs is not None
    categories, outputs = tables.categories, params.outputs
    sums, ranges = categories.items.sums, categories.items.ranges
    entries = partitioner.gather_entries(concatenate_ranges(ranges.start, ranges.sizes))
    keys = sums[:, 1:].T / sums[:, 0]
    n_cells = categories.sizes * outputs.n_ranks[tables.node, 0]
    is_exact = (n_cells <= MAX_ERROR_CELLS) & (outputs.n_outputs == 1)
    if outputs.n_outputs == 1:
        keys, in_exact = keys[:1], is_exact.repeat(categories.sizes)
        rows = get_row_index(entries[in_exact.repeat(ranges.sizes)]).view(np.int64)
        weights = partitioner.target.row_stats.weights
        weights = np.ones(len(rows), np.int64) if weights is None else to_host(weights)[rows]
        exact_keys = _generate_exact_keys(tables.filter_tables(is_exact), rows, weights, outputs)
        keys[0, in_exact] = np.concatenate([np.empty(0), *exact_keys])

    best_gain, best_goes_right = np.full(len(tables), -np.inf), np.zeros(len(sums), bool)
    for column_keys in keys:
        order = argsort_segments(categories, column_keys)
        gain, goes_right = _search_prefixes(partitioner, tables, entries, order, params)
        np.copyto(best_goes_right, goes_right, where=(gain > best_gain).repeat(categories.sizes))
        best_gain = np.maximum(best_gain, gain)
    selected = np.flatnonzero(best_gain > -np.inf)
    candidates = tables.create_candidates(best_gain, best_goes_right, selected)
    candidates.is_heuristic[:] = (~is_exact & (categories.sizes > 2))[selected]
    return candidates


def _search_prefixes(
    partitioner: Partitioner,
    tables: ContingencyTables,
    entries: np.ndarray,
    order: np.ndarray,
    params: SplitParams,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each table's best gain, and whether each category goes right."""
    categories, sizes = tables.categories, tables.categories.items.ranges.sizes
    column = entries[concatenate_ranges(compute_offsets(sizes)[order], sizes[order])] & PAYLOAD_MASK
    column |= categories.local_indices.astype(np.uint64).repeat(sizes[order]) << KEY_SHIFT
    starts = compute_offsets(sizes[order])
    bounds = starts[categories.offsets]
    segments = Ranges(start=bounds[:-1], stop=bounds[1:])
    splits = evaluate_column(partitioner, params, tables.node, column, segments)
    goes_right = np.empty(len(order), bool)
    goes_right[order] = starts[:-1] >= (bounds[:-1] + splits.position).repeat(categories.sizes)
    return splits.gain, goes_right


def _generate_exact_keys(
    tables: ContingencyTables, rows: np.ndarray, weights: np.ndarray, outputs: Outputs
) -> Iterator[np.ndarray]:
    """Yield error(a) - error(b) by category, for one batch of `tables` at a time."""
    if not len(tables):
        return
    outputs = outputs._replace(
        columns=to_host(outputs.columns),
        ranks=to_host(outputs.ranks),
        rank_values=to_host(outputs.rank_values),
    )
    categories = tables.categories
    row_offsets = compute_offsets(categories.items.ranges.sizes)[categories.offsets]
    n_cells = outputs.n_ranks[tables.node, 0] * categories.sizes.max()
    for batch in split_into_batches(n_cells, _CELLS_PER_BATCH):
        block, part = tables[batch], slice(row_offsets[batch.start], row_offsets[batch.stop])
        block_outputs = outputs.select_nodes(block.node)
        errors = _compute_errors(block, rows[part], weights[part], block_outputs)
        low, high = _find_best_medians(errors, compute_offsets(block_outputs.n_ranks[:, 0]))
        category, table = block.categories.local_indices, block.categories.segment_ids
        yield errors[category, low[table]] - errors[category, high[table]]


def _compute_errors(
    tables: ContingencyTables, rows: np.ndarray, weights: np.ndarray, outputs: Outputs
) -> np.ndarray:
    """Return each category's error at each of its node's distinct targets, less its minimum.

    The result has a row for each category index, and the tables' targets are concatenated.
    """
    categories, row_counts = tables.categories, tables.categories.items.ranges.sizes
    first_rank, n_ranks = outputs.first_rank[:, 0], outputs.n_ranks[:, 0]
    starts = compute_offsets(n_ranks)[:-1]
    shift = (starts - first_rank)[categories.segment_ids].repeat(row_counts)
    cells = outputs.ranks[0, rows] + shift
    errors = np.zeros((categories.sizes.max(), n_ranks.sum()))
    row_category = categories.local_indices.repeat(row_counts)
    values = outputs.rank_values[:, concatenate_ranges(first_rank, n_ranks)]

    def subtract_sides(indices: np.ndarray, addends: np.ndarray) -> np.ndarray:
        """Return, at each target, the sum of `addends` up to it minus the sum above it."""
        sums = np.zeros(errors.shape[1], np.int64)
        np.add.at(sums, cells[indices], addends.astype(np.int64))
        totals = np.add.reduceat(sums, starts)
        sums[starts[1:]] -= totals[:-1]  # so that the prefix sum restarts at each table
        return 2 * sums.cumsum() - totals.repeat(n_ranks)

    for category, category_errors in enumerate(errors):
        indices = np.flatnonzero(row_category == category)
        slope = subtract_sides(indices, weights[indices])
        for column, column_values, scale in zip(
            outputs.columns, values, outputs.scale.T, strict=True
        ):
            error = apply_weights(column_values, slope, outputs.has_integer_weights)
            error -= subtract_sides(indices, column[rows[indices]])
            error -= np.minimum.reduceat(error, starts).repeat(n_ranks)
            category_errors += error * scale.repeat(n_ranks)
    return errors


def _find_best_medians(errors: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each table's pair of columns a <= b with the lowest sum of pairwise minima."""
    cost, partner = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
    # Intervals of a, and the inclusive bounds of their best b.
    start, stop, low, high = offsets[:-1], offsets[1:], offsets[:-1], offsets[1:] - 1
    while len(start):
        a = (start + stop) // 2
        sizes = high + 1 - np.maximum(low, a)
        b, a_by_pair = concatenate_ranges(np.maximum(low, a), sizes), a[compute_segment_ids(sizes)]
        costs = np.zeros(len(b))
        for category_errors in errors:
            costs += np.minimum(category_errors[a_by_pair], category_errors[b])
        best = find_segment_argmax(-costs, compute_offsets(sizes))
        cost[a], partner[a] = costs[best], b[best]
        halves = np.hstack([[start, a, low, b[best]], [a + 1, stop, b[best], high]])
        start, stop, low, high = halves[:, halves[0] < halves[1]]
    a = find_segment_argmax(-cost, offsets)
    return a, partner[a]
