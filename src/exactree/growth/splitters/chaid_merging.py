"""Kass's merging of categories that do not differ significantly, for many tables at once.

Merging takes cubic time in the category count, so `cluster_categories` first reduces large tables.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from exactree.backends.base import SplitParams
from exactree.growth.contingency import ContingencyTables
from exactree.growth.significance import TestResult
from exactree.growth.splitters.categorical import (
    MAX_EXHAUSTIVE_CATEGORIES,
    decode_subsets,
    order_by_majority_class,
    order_by_mean,
)
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    split_into_batches,
)
from exactree.utils.records import Records

MAX_MERGED_CATEGORIES = 100

_SUMS_PER_BATCH = 1 << 20


@dataclass(frozen=True)
class MergeConfig:
    run_test: Callable[[np.ndarray], TestResult]
    log_alpha_merge: float
    log_alpha_resplit: float | None  # None never splits a merged group again
    exhaustive: bool
    min_rows: int

    def compute_pairwise_log_p(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Test each group of `first` against that of `second`. A higher log p is more similar."""
        # With the pairs as the innermost axis in memory, the test's inner loops are long.
        return self.run_test(np.array([first.T, second.T], order="C").transpose(2, 0, 1)).log_p


@dataclass(frozen=True, eq=False)
class PredictorTypes(Records):
    """Which categories of each table may merge."""

    is_nominal: np.ndarray  # any two may merge; otherwise only neighbors
    has_floating_category: np.ndarray  # the last may join any group, though the others are ordered


def merge_categories(
    config: MergeConfig, category_sums: np.ndarray, sizes: np.ndarray, types: PredictorTypes
) -> tuple[np.ndarray, TestResult]:
    """Return each category's branch, and the test result of each merged table.

    `category_sums` concatenates tables of `sizes` categories. Each row has a category's input to
    the test, followed by its row count.
    """
    branch, offsets = np.empty(len(category_sums), np.int64), compute_offsets(sizes)
    results = TestResult._make(np.empty(len(sizes)) for _ in TestResult._fields)
    for size in np.unique(sizes).tolist():
        of_size = np.flatnonzero(sizes == size)
        costs = sizes[of_size] * size * category_sums.shape[1]
        for batch in split_into_batches(costs, _SUMS_PER_BATCH):
            tables = of_size[batch]
            categories = concatenate_ranges(offsets[tables], sizes[tables]).reshape(-1, size)
            merger = _CategoryMerger(config, category_sums[categories], types[tables])
            group, batch_results = merger.merge_all()
            group_rank = (group == np.arange(size)).cumsum(axis=1) - 1
            branch[categories] = np.take_along_axis(group_rank, group, axis=1)
            for out, values in zip(results, batch_results, strict=True):
                out[tables] = values
    return branch, results


class _CategoryMerger:
    """Merges tables that have equally many categories. A group's id is its first category.

    A `tables` parameter holds the indices of the tables that a step applies to.
    """

    def __init__(
        self, config: MergeConfig, category_sums: np.ndarray, types: PredictorTypes
    ) -> None:
        self.config, self.category_sums = config, category_sums
        self.is_nominal, self.has_floating = types.is_nominal, types.has_floating_category
        n_tables, self.size = category_sums.shape[:2]
        self.group = np.tile(np.arange(self.size), (n_tables, 1))  # by (table, category)
        self.group_sums = category_sums.copy()
        # By (table, first, second): -inf unless first < second and the two groups may merge.
        self.pairwise_log_p = np.empty((n_tables, self.size, self.size))
        self._test_all_pairs(np.arange(n_tables))

    def merge_all(self) -> tuple[np.ndarray, TestResult]:
        """Return each category's group, and the test result of each merged table."""
        if self.config.exhaustive:
            self._merge_exhaustively()
        else:
            self._merge_similar_groups()
        self._merge_floating_category()
        self._merge_small_groups()
        return self.group, self._test_tables(self.group_sums)

    def _merge_similar_groups(self) -> None:
        tables, n_resplits = np.arange(len(self.group)), np.zeros(len(self.group), int)
        while len(tables := tables[self._count_non_floating_groups(tables) > 2]):
            first, second, log_p = _find_most_similar_pair(self.pairwise_log_p[tables])
            is_similar = log_p > self.config.log_alpha_merge
            tables, first, second = tables[is_similar], first[is_similar], second[is_similar]
            self._merge_pairs(tables, first, second)
            if self.config.log_alpha_resplit is not None:
                # Splitting and merging can cycle, so each table's resplits are limited.
                can_resplit = n_resplits[tables] < self.size
                n_resplits[self._resplit_groups(tables[can_resplit], first[can_resplit])] += 1

    def _merge_exhaustively(self) -> None:
        """Merge down to two groups, then restore the most significant intermediate grouping."""
        tables = np.arange(len(self.group))
        best_log_p, best_group = self._test_tables(self.group_sums).log_p, self.group.copy()
        while len(tables := tables[self._count_non_floating_groups(tables) > 2]):
            first, second, _ = _find_most_similar_pair(self.pairwise_log_p[tables])
            self._merge_pairs(tables, first, second)
            log_p = self._test_tables(self.group_sums[tables]).log_p
            is_better = log_p <= best_log_p[tables]
            best_log_p[tables[is_better]] = log_p[is_better]
            best_group[tables[is_better]] = self.group[tables[is_better]]
        self._set_groups(np.arange(len(self.group)), best_group)

    def _merge_floating_category(self) -> None:
        """Merge it into the most similar group, if that makes the table more significant."""
        tables = np.flatnonzero(self.has_floating)
        tables = tables[self._count_non_floating_groups(tables) > 1]
        nearest = self._test_against_floating(tables).argmax(axis=1)
        merged_sums = self.group_sums[tables]
        merged_sums[np.arange(len(tables)), nearest] += merged_sums[:, -1]
        merged_sums[:, -1] = 0
        current_log_p = self._test_tables(self.group_sums[tables]).log_p
        is_better = self._test_tables(merged_sums).log_p < current_log_p
        floating = np.full(is_better.sum(), self.size - 1)
        self._merge_pairs(tables[is_better], nearest[is_better], floating)

    def _merge_small_groups(self) -> None:
        """While a group is below `min_rows`, merge the most similar pair that has such a group."""
        tables = np.arange(len(self.group))
        while len(tables := tables[self._find_small_groups(tables).any(axis=1)]):
            log_p, is_small = self.pairwise_log_p[tables], self._find_small_groups(tables)
            is_floating = self.has_floating[tables] & self._find_active_groups(tables)[:, -1]
            log_p[is_floating, :, -1] = self._test_against_floating(tables[is_floating])
            log_p[~is_small[:, None] & ~is_small[:, :, None]] = -np.inf
            first, second, best_log_p = _find_most_similar_pair(log_p)
            has_pair = best_log_p > -np.inf
            tables = tables[has_pair]
            self._merge_pairs(tables, first[has_pair], second[has_pair])

    def _resplit_groups(self, tables: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Split each `group` of three or more categories if its best binary split is significant.

        Return the tables that changed.
        """
        is_in_group, is_nominal = self.group[tables] == group[:, None], self.is_nominal[tables]
        sizes, changed = is_in_group.sum(axis=1), [tables[:0]]
        for size, nominal in set(zip(sizes[sizes > 2], is_nominal[sizes > 2], strict=True)):
            mask = (sizes == size) & (is_nominal == nominal)
            batch, categories = tables[mask], is_in_group[mask].nonzero()[1].reshape(-1, size)
            goes_right, log_p = self._find_best_binary_split(batch, categories, nominal)
            mask = log_p <= self.config.log_alpha_resplit
            batch, categories, goes_right = batch[mask], categories[mask], goes_right[mask]
            right_id = np.where(goes_right, categories, self.size).min(axis=1, keepdims=True)
            left_id = np.where(goes_right, self.size, categories).min(axis=1, keepdims=True)
            groups = self.group[batch]
            np.put_along_axis(groups, categories, np.where(goes_right, right_id, left_id), axis=1)
            self._set_groups(batch, groups)
            changed.append(batch)
        return np.concatenate(changed)

    def _find_best_binary_split(
        self, tables: np.ndarray, categories: np.ndarray, is_nominal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `categories` goes right, and the split's log p."""
        size, sums = categories.shape[1], self.category_sums[tables[:, None], categories]
        if is_nominal and size <= MAX_EXHAUSTIVE_CATEGORIES:
            subsets = decode_subsets(np.arange(1, 1 << (size - 1)), size)
            subsets = np.broadcast_to(subsets, (len(tables), *subsets.shape))
        else:  # the suffixes of one order: the ordinal one, or by mean target or class fraction
            keys = sums[..., 1] / sums[..., -1] if is_nominal else categories
            rank = np.argsort(np.argsort(keys, axis=1, kind="stable"), axis=1)
            subsets = rank[:, None] > np.arange(size - 1)[:, None]
        sides = [np.einsum("tsc,tck->tsk", side, sums) for side in (1.0 * subsets, 1.0 - subsets)]
        log_p = self._test_tables(np.stack(sides, axis=2)).log_p
        return subsets[np.arange(len(tables)), log_p.argmin(axis=1)] > 0, log_p.min(axis=1)

    def _test_tables(self, group_sums: np.ndarray) -> TestResult:
        return self.config.run_test(group_sums[..., :-1])

    def _find_active_groups(self, tables: np.ndarray) -> np.ndarray:
        """Return a mask of the group ids that are in use."""
        return self.group[tables] == np.arange(self.size)

    def _count_non_floating_groups(self, tables: np.ndarray) -> np.ndarray:
        return self._find_active_groups(tables).sum(axis=1) - self.has_floating[tables]

    def _find_small_groups(self, tables: np.ndarray) -> np.ndarray:
        is_small = self.group_sums[tables, :, -1] < self.config.min_rows
        return self._find_active_groups(tables) & is_small

    def _merge_pairs(self, tables: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        """Merge group `second` into group `first`, in each table."""
        groups = self.group[tables]
        self.group[tables] = np.where(groups == second[:, None], first[:, None], groups)
        self.group_sums[tables, first] += self.group_sums[tables, second]
        self.group_sums[tables, second] = 0
        self.pairwise_log_p[tables, second] = self.pairwise_log_p[tables, :, second] = -np.inf
        index, other = self._find_mergeable_pairs(tables, first[:, None])[:, 0].nonzero()
        self._test_pairs(tables[index], first[index], other)

    def _set_groups(self, tables: np.ndarray, groups: np.ndarray) -> None:
        self.group[tables], self.group_sums[tables] = groups, 0
        np.add.at(self.group_sums, (tables[:, None], groups), self.category_sums[tables])
        self._test_all_pairs(tables)

    def _find_mergeable_pairs(self, tables: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return a mask by (table, one of `groups`, other group), without the floating category."""
        is_eligible, index = self._find_active_groups(tables), np.arange(len(tables))[:, None]
        is_eligible[:, -1] &= ~self.has_floating[tables]
        rank = is_eligible.cumsum(axis=1)
        distance = np.abs(rank[:, None] - rank[index, groups, None])
        can_merge = np.where(self.is_nominal[tables, None, None], distance > 0, distance == 1)
        return can_merge & is_eligible[:, None] & is_eligible[index, groups, None]

    def _test_all_pairs(self, tables: np.ndarray) -> None:
        self.pairwise_log_p[tables] = -np.inf
        can_merge = self._find_mergeable_pairs(tables, np.arange(self.size)[None])
        index, group, other = np.tril(can_merge).nonzero()
        self._test_pairs(tables[index], group, other)

    def _test_pairs(self, table: np.ndarray, group: np.ndarray, other: np.ndarray) -> None:
        log_p = self.config.compute_pairwise_log_p(
            self.group_sums[table, group, :-1], self.group_sums[table, other, :-1]
        )
        self.pairwise_log_p[table, np.minimum(group, other), np.maximum(group, other)] = log_p

    def _test_against_floating(self, tables: np.ndarray) -> np.ndarray:
        """Return the log p of each other group against the floating (last) category."""
        index, group = self._find_active_groups(tables)[:, :-1].nonzero()
        table, log_p = tables[index], np.full((len(tables), self.size), -np.inf)
        log_p[index, group] = self.config.compute_pairwise_log_p(
            self.group_sums[table, group, :-1], self.group_sums[table, -1, :-1]
        )
        return log_p


def _find_most_similar_pair(log_p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first and second group of each table's most similar pair, and its log p."""
    n_tables, size, _ = log_p.shape
    first, second = np.divmod(log_p.reshape(n_tables, size * size).argmax(axis=1), size)
    return first, second, log_p[np.arange(n_tables), first, second]


def cluster_categories(
    tables: ContingencyTables,
    types: PredictorTypes,
    test_sums: np.ndarray,
    config: MergeConfig,
    params: SplitParams,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge similar neighbors until no table has more than `MAX_MERGED_CATEGORIES` clusters.

    Return each category's cluster, and each table's number of clusters.
    """
    sizes, cluster = tables.categories.sizes, np.arange(len(test_sums))
    if sizes.max() <= MAX_MERGED_CATEGORIES:
        return cluster, sizes
    is_multiclass = params.node_sums.shape[1] > 2
    order = order_by_majority_class(tables) if is_multiclass else order_by_mean(tables, params)
    is_reordered = types.is_nominal & (sizes > MAX_MERGED_CATEGORIES)
    order = np.where(is_reordered.repeat(sizes), order, cluster)
    cluster[order], sums = cluster.copy(), test_sums[order]
    while sizes.max() > MAX_MERGED_CATEGORIES:
        last = compute_offsets(sizes)[1:] - 1
        can_merge_next = (sizes > MAX_MERGED_CATEGORIES).repeat(sizes)
        can_merge_next[last] = can_merge_next[last[types.has_floating_category] - 1] = False
        first, log_p = can_merge_next.nonzero()[0], np.full(len(sums), -np.inf)
        log_p[first] = config.compute_pairwise_log_p(sums[first], sums[first + 1])
        first = _select_disjoint_pairs(log_p, sizes)
        sums[first] += sums[first + 1]
        is_kept = np.ones(len(sums), bool)
        is_kept[first + 1] = False
        cluster, sums = (is_kept.cumsum() - 1)[cluster], sums[is_kept]
        sizes = np.bincount(compute_segment_ids(sizes)[is_kept])
    return cluster, sizes


def _select_disjoint_pairs(log_p: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Select disjoint pairs (i, i + 1) from each table's most similar third. Return each i."""
    table, starts = compute_segment_ids(sizes), compute_offsets(sizes)[:-1]
    rank = np.empty(len(table), np.int64)
    # Among ties the even pairs rank first, so that a run of equal clusters halves in one round.
    rank[np.lexsort((np.arange(len(table)) % 2, -log_p, table))] = np.arange(len(table))
    rank -= starts[table]
    rank[rank >= np.minimum(sizes - MAX_MERGED_CATEGORIES, sizes // 3)[table]] = len(table)
    return np.flatnonzero((rank < np.roll(rank, 1)) & (rank < np.roll(rank, -1)))
