"""The best partition of a categorical feature's categories into two subsets.

The candidates are all subsets, or the prefixes of some orderings of the categories. Every
candidate's gain is estimated, and those close to the best estimate are scored exactly.

A `histogram` has a column for each category or subset. The column holds its sums, followed by its
row count if `min_rows` needs that. NumPy is several times faster along the longer axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from exactree.backends.base import SplitParams
from exactree.backends.criteria import GINI, SQUARED_ERROR
from exactree.backends.gain import compute_gains, compute_weight
from exactree.growth.contingency import ContingencyTables
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import SplitCandidates
from exactree.growth.top_k import select_top_k_by_node
from exactree.utils.arrays import compute_offsets, find_segment_argmax, sum_by_segment
from exactree.utils.records import Ragged

MAX_EXHAUSTIVE_CATEGORIES = 12

SCORE_TOLERANCE = 2.0**-28
"""Relative to the largest term of a score. It far exceeds the score's rounding error."""

_N_POWER_ITERATIONS = 24
_MAX_ORDERING_CLASSES = 8
_MIN_DIVISOR = 1e-300

_BestSubsets = tuple[np.ndarray, np.ndarray]
"""Each table's best gain, and whether each of its categories goes right."""

_SubsetSearch = Callable[[ContingencyTables, SplitParams], _BestSubsets]


def find_subset_splits(partitioner: Partitioner, params: SplitParams) -> SplitCandidates:
    """Missing values count as one more category, unless `params.ignore_missing`."""
    results = [
        _run_search(search, tables, params)
        for batch in partitioner.build_tables(params)
        for search, tables in _group_by_search(batch, params)
    ]
    return SplitCandidates.concatenate(results or [SplitCandidates.create_empty()])


def decode_subsets(subset_ids: np.ndarray, n_categories: int) -> np.ndarray:
    """Return whether each subset sends each category right. The first category always goes left."""
    return (2 * subset_ids[:, None] >> np.arange(n_categories)) & 1 > 0


def _group_by_search(
    tables: ContingencyTables, params: SplitParams
) -> Iterator[tuple[_SubsetSearch, ContingencyTables]]:
    """For two classes or regression, the best subset is a prefix of the order by mean."""
    sizes = tables.categories.sizes
    if params.node_sums.shape[1] == 2 and params.outputs is None:
        if sizes.any():
            yield _search_by_mean, tables.filter_tables(sizes > 0)
        return
    n_categories = sizes if params.ignore_missing else sizes - (tables.missing.sizes > 0)
    is_small = n_categories <= MAX_EXHAUSTIVE_CATEGORIES
    # A leaf-size limit can exclude the best prefix, and then the best subset may not be a prefix.
    is_unconstrained = (params.min_rows == 1) & (params.min_weight[tables.node] == 1)
    is_sortable = _has_exact_order(tables, params) & (is_unconstrained | ~is_small)
    if (mask := is_sortable & (sizes > 1)).any():
        yield _search_by_mean, tables.filter_tables(mask)
    for size in np.unique(sizes[~is_sortable & is_small & (sizes > 1)]):
        yield _search_all_subsets, tables.filter_tables(~is_sortable & is_small & (sizes == size))
    if (mask := ~is_sortable & ~is_small).any():
        yield _search_heuristic_orders, tables.filter_tables(mask)


def _has_exact_order(tables: ContingencyTables, params: SplitParams) -> np.ndarray:
    """Return a mask of the tables whose best subset, without size limits, is a prefix by mean."""
    if params.criterion.has_classes:
        return np.count_nonzero(params.node_sums[tables.node], axis=1) <= 2
    # Poisson loss excludes the prefixes whose targets are all 0.
    sums = tables.categories.items.sums
    is_positive = sum_by_segment(sums[:, 1] == 0, tables.categories.sizes) == 0
    return is_positive & (sums.shape[1] == 2)


def _run_search(
    search: _SubsetSearch, tables: ContingencyTables, params: SplitParams
) -> SplitCandidates:
    sizes = tables.categories.sizes
    n_subsets = 1 << (sizes - 1) if search is _search_all_subsets else sizes
    results = [search(block, params) for block in tables.split_into_cache_blocks(n_subsets)]
    gain, goes_right = map(np.concatenate, zip(*results, strict=True))
    top_k = params.top_k if params.per_feature else 1
    if top_k is not None and top_k < len(params.features):
        selected = select_top_k_by_node(tables.node, gain, top_k)
    else:
        selected = np.flatnonzero(gain > -np.inf)
    candidates = tables.create_candidates(gain, goes_right, selected)
    candidates.is_heuristic[:] = search is _search_heuristic_orders
    return candidates


def _search_by_mean(tables: ContingencyTables, params: SplitParams) -> _BestSubsets:
    histogram = _to_histogram(tables, params)
    return _search_prefixes(tables, histogram, order_by_mean(tables, params), params)


def _search_heuristic_orders(tables: ContingencyTables, params: SplitParams) -> _BestSubsets:
    histogram = _to_histogram(tables, params)
    best_gain, best_goes_right = np.full(len(tables), -np.inf), np.zeros(histogram.shape[1], bool)
    for order in _generate_heuristic_orders(tables, params):
        gain, goes_right = _search_prefixes(tables, histogram, order, params)
        is_better = (gain > best_gain).repeat(tables.categories.sizes)
        np.copyto(best_goes_right, goes_right, where=is_better)
        best_gain = np.maximum(best_gain, gain)
    return best_gain, best_goes_right


def _search_prefixes(
    tables: ContingencyTables, histogram: np.ndarray, order: np.ndarray, params: SplitParams
) -> _BestSubsets:
    sizes, starts = tables.categories.sizes, tables.categories.segment_starts
    left = histogram.take(order, axis=1)
    parent = np.add.reduceat(left, starts, axis=1)
    left[:, starts[1:]] -= parent[:, :-1]  # so that one prefix sum restarts at each table
    left.cumsum(axis=1, out=left)
    subsets = _SubsetCandidates(node=tables.node, sizes=sizes, parent=parent, left=left)
    gain, last_left = subsets.find_best(params)
    goes_right = np.empty(len(order), bool)
    goes_right[order] = np.arange(len(order)) > last_left.repeat(sizes)
    return gain, goes_right


def _search_all_subsets(tables: ContingencyTables, params: SplitParams) -> _BestSubsets:
    """Requires that all `tables` have the same number of categories."""
    n_categories, histogram = int(tables.categories.sizes[0]), _to_histogram(tables, params)
    parent = np.add.reduceat(histogram, tables.categories.segment_starts, axis=1)
    # Bit b of a subset's id sends category b + 1 right, so each category doubles the subsets.
    left = np.empty((*parent.shape, 1 << (n_categories - 1)), np.int64)
    left[..., 0] = parent
    for bit in range(n_categories - 1):
        count, category = 1 << bit, histogram[:, bit + 1 :: n_categories, None]
        np.subtract(left[..., :count], category, out=left[..., count : 2 * count])
    sizes = np.full(len(tables), left.shape[2])
    subsets = _SubsetCandidates(
        node=tables.node, sizes=sizes, parent=parent, left=left.reshape(len(left), -1)
    )
    gain, best = subsets.find_best(params)
    return gain, decode_subsets(best % sizes, n_categories).ravel()


def order_by_mean(tables: ContingencyTables, params: SplitParams) -> np.ndarray:
    """Order each table's categories by mean target, or by the fraction of the node's last class."""
    categories, sums = tables.categories, tables.categories.items.sums
    target_sum = sums[:, 1]
    if sums.shape[1] > 2:
        last_class = sums.shape[1] - 1 - (params.node_sums[:, ::-1] > 0).argmax(axis=1)
        target_sum = sums[np.arange(len(sums)), last_class[tables.node[categories.segment_ids]]]
    return argsort_segments(categories, target_sum / compute_weight(sums, params.criterion))


def order_by_majority_class(tables: ContingencyTables) -> np.ndarray:
    """Order by majority class, then by its fraction, which makes similar categories adjacent."""
    sums = tables.categories.items.sums
    keys = sums.argmax(axis=1) + sums.max(axis=1) / sums.sum(axis=1)
    return argsort_segments(tables.categories, keys)


def _generate_heuristic_orders(
    tables: ContingencyTables, params: SplitParams
) -> Iterator[np.ndarray]:
    """Yield the orders to try when there are too many categories to try every subset.

    The first is along the principal component of the categories' class fractions (Coppersmith,
    Hong and Hosking, 1999). The next two swap the categories on either side of each split of that
    order. The rest are by the fraction of each of the largest classes. For regression, the
    outputs' means take the role of the class fractions.
    """
    categories = tables.categories
    sums = np.ascontiguousarray(categories.items.sums.T)
    table, weight = categories.segment_ids, compute_weight(sums.T, params.criterion)
    parent = np.add.reduceat(sums, categories.segment_starts, axis=1)
    parent_means = parent / compute_weight(parent.T, params.criterion)
    deviation = sums / weight - parent_means.repeat(categories.sizes, axis=1)
    if params.outputs is not None and not params.criterion.has_classes:
        parent = params.outputs.scale[tables.node].T  # ranks the outputs, as weights do classes
        deviation = deviation[1:] * np.sqrt(parent).repeat(categories.sizes, axis=1)

    scores = _compute_principal_scores(deviation, weight * 1.0, categories)
    principal_order = argsort_segments(categories, scores)
    yield principal_order
    for parity in (0, 1):
        swapped = ((categories.local_indices + parity) ^ 1) - parity
        swapped = swapped.clip(0, categories.sizes[table] - 1)
        yield principal_order[categories.segment_starts[table] + swapped]
    for class_index in np.argsort(-parent, axis=0, kind="stable")[:_MAX_ORDERING_CLASSES]:
        yield argsort_segments(categories, deviation[class_index[table], np.arange(len(table))])


def argsort_segments(segments: Ragged, keys: np.ndarray) -> np.ndarray:
    """Return the order that stably sorts each segment by `keys`. No segment may be empty."""
    # NumPy vectorizes only the unstable value sort. So each float packs the segment number in its
    # integer part, then the leading bits of the key, then the item's index.
    packed = np.arange(1.0, len(segments) + 1).repeat(segments.sizes)
    packed += keys * (0.25 / max(keys.max(), -keys.min(), _MIN_DIVISOR))
    order, index_mask = packed.view(np.int64), (1 << len(keys).bit_length()) - 1
    order &= ~index_mask
    order |= np.arange(len(keys))
    packed.sort()
    order &= index_mask

    sorted_keys = keys.take(order)
    is_inverted = sorted_keys[1:] < sorted_keys[:-1]
    is_inverted[segments.segment_starts[1:] - 1] = False
    if is_inverted.any():
        # Some keys differ only in the truncated bits. Timsort is fast on nearly sorted input.
        return order[np.argsort(segments.segment_ids + 1j * sorted_keys, kind="stable")]
    return order


def _compute_principal_scores(
    deviation: np.ndarray, weight: np.ndarray, categories: Ragged
) -> np.ndarray:
    """Run power iteration on all tables, each from its category of largest weighted deviation."""
    initial = find_segment_argmax((weight * deviation * deviation).sum(axis=0), categories.offsets)

    def project_onto(direction: np.ndarray) -> np.ndarray:
        terms = direction.repeat(categories.sizes, axis=1)
        return np.multiply(terms, deviation, out=terms).sum(axis=0)

    scores, starts = project_onto(deviation[:, initial]), categories.segment_starts
    for _ in range(_N_POWER_ITERATIONS):
        direction = np.add.reduceat(deviation * (weight * scores), starts, axis=1)
        scores = project_onto(direction / np.maximum(np.abs(direction).max(axis=0), _MIN_DIVISOR))
    return scores


def _to_histogram(tables: ContingencyTables, params: SplitParams) -> np.ndarray:
    """Return the categories' histogram, without the classes that are absent from all its nodes."""
    categories = tables.categories.items
    histogram = categories.sums.T
    if len(histogram) > 2 and params.criterion.has_classes:
        histogram = histogram[params.node_sums[tables.node].any(axis=0)]
    if params.min_rows > 1:
        histogram = np.vstack([histogram, categories.ranges.sizes])
    return np.ascontiguousarray(histogram)


@dataclass(frozen=True, eq=False)
class _SubsetCandidates:
    """Binary partitions of tables, listed table by table. Each table has at least one."""

    node: np.ndarray  # by table
    sizes: np.ndarray  # by table: its number of candidates
    parent: np.ndarray  # a histogram with a column for each table
    left: np.ndarray  # a histogram with a column for each candidate's left subset

    def find_best(self, params: SplitParams) -> tuple[np.ndarray, np.ndarray]:
        """Return each table's highest valid gain, or -inf, and the first candidate that has it."""
        offsets, n_sums = compute_offsets(self.sizes), len(self.left) - (params.min_rows > 1)
        with np.errstate(divide="ignore", invalid="ignore"):  # where one side is empty
            is_valid, may_be_best = self._check_bounds(params, n_sums, offsets[:-1])
            may_be_best[offsets[:-1]] = True  # so that every table keeps a candidate
            scored = may_be_best.nonzero()[0]
            offsets = scored.searchsorted(offsets)
            sizes = offsets[1:] - offsets[:-1]
            left = self.left[:n_sums].take(scored, axis=1)
            parent = self.parent[:n_sums].repeat(sizes, axis=1)
            gain = compute_gains(left.T, parent.T, params, self.node.repeat(sizes))
        gain[~is_valid[scored]] = -np.inf
        best = find_segment_argmax(gain, offsets)
        return gain[best], scored[best]

    def _check_bounds(
        self, params: SplitParams, n_sums: int, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the valid candidates, and of those that may be their table's best."""
        left, is_regression = self.left, not params.criterion.has_classes
        right = self.parent.repeat(self.sizes, axis=1)
        right -= left
        left_weight, right_weight = (
            side[0] if is_regression else side[:n_sums].sum(axis=0) for side in (left, right)
        )
        min_weight = params.min_weight[self.node].repeat(self.sizes)
        is_valid = np.minimum(left_weight, right_weight) >= min_weight
        if params.min_rows > 1:
            is_valid &= np.minimum(left[-1], right[-1]) >= params.min_rows
        if params.criterion not in (GINI, SQUARED_ERROR):
            return is_valid, is_valid.copy()

        # Both gains increase with the sum over the sides of sum^2 / weight. With two classes, one
        # class's weight is enough, so it takes the role of the target sum.
        rows, l2 = slice(int(n_sums == 2), n_sums), params.l2_regularization
        regularization = l2[self.node].repeat(self.sizes) if l2.any() else 0.0
        estimate = _sum_squares(left[rows]) / (left_weight + regularization)
        estimate += _sum_squares(right[rows]) / (right_weight + regularization)
        estimate[~is_valid] = -1
        best = np.maximum.reduceat(estimate, starts)
        largest_term = best if is_regression else params.node_sums[self.node].sum(axis=1)
        cutoff = (best - SCORE_TOLERANCE * largest_term).clip(0)
        return is_valid, estimate >= cutoff.repeat(self.sizes)


def _sum_squares(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return np.einsum("kn,kn->n", rows, rows)
