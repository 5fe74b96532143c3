"""Offers one categorical feature's best subset in one node, which has two sums."""

from typing import Any, NamedTuple, Self

import numpy as np

from exactree.backends.frontier import MAX_CATEGORY_BINS
from exactree.backends.numba import histogram_search
from exactree.backends.numba.histogram_level import BIN_DTYPE
from exactree.backends.numba.histogram_subsets import score_subsets, write_branches
from exactree.backends.numba.intrinsics import prefetch
from exactree.backends.numba.jit import jit_function
from exactree.backends.numba.local_candidates import offer_split
from exactree.backends.numba.local_state import (
    PREFETCH_DISTANCE,
    WEIGHT_MASK,
    NodeRows,
    RowScratch,
    Search,
    get_offset,
    get_table_row,
)
from exactree.backends.numba.simd import N_LANES, load, store
from exactree.utils.arrays import Array


class SubsetScratch(NamedTuple):
    n_bins: Array  # by feature; 0 for an ordered one
    sums: Array  # BIN_DTYPE by bin, of which the first is for the missing values
    means: Array
    best: Array

    @classmethod
    def allocate(cls, n_bins: np.ndarray) -> Self:
        return cls(
            n_bins=n_bins,
            sums=np.zeros(MAX_CATEGORY_BINS, BIN_DTYPE),
            means=np.empty(MAX_CATEGORY_BINS),
            best=np.zeros(1, histogram_search.CANDIDATE_DTYPE),
        )


@jit_function
def search_subsets(
    rules: histogram_search.SplitRules, search: Search, batch: Any, lane: int, rows: NodeRows,
    scratch: RowScratch, subsets: SubsetScratch,
) -> None:  # fmt: skip
    node, state, best = search.node, search.state, subsets.best[0]
    has_classes, n_rows = rules.criterion.has_classes, len(rows.entries)
    feature = batch.features[lane]
    sums = subsets.sums[: subsets.n_bins[feature]]
    for total in sums:
        total.weight = total.target_sum = total.row_count = 0
    for position in range(n_rows):
        later = get_table_row(rows, min(position + PREFETCH_DISTANCE, n_rows - 1))
        prefetch(rows.table, np.uint64(later * rows.n_features + feature))
        key = load(rows.table, get_table_row(rows, position) * rows.n_features, feature)
        bin_index = np.uint8(key + 1)  # MISSING_KEY wraps around to 0
        store(scratch.bins, batch.bin_offset + position * N_LANES, lane, bin_index)
        total = sums[bin_index]
        weight = scratch.sizes[position] & WEIGHT_MASK
        total.weight += weight
        total.row_count += 1
        if has_classes:
            total.target_sum += weight * scratch.planes[position]
        else:
            total.target_sum += scratch.centered_targets[position] + node.pivot * weight
    for index in range(1, len(sums)):
        sums[index].weight += sums[index - 1].weight
        sums[index].target_sum += sums[index - 1].target_sum
        sums[index].row_count += sums[index - 1].row_count

    best.gain, node.gain, node.min_deviation = -np.inf, -np.inf, state.min_deviation
    score_subsets(rules, node, best, sums, subsets.means)
    if best.gain == -np.inf:
        return
    # Only the totals of the planes count, and not how the rows divide among them.
    planes = (
        best.row_count << 32 | best.weight - has_classes * best.target_sum,
        best.target_sum - node.pivot * best.weight,
        0,
    )
    for plane in range(search.n_planes):
        store(state.slots, get_offset(search, 0, plane), lane, planes[plane])
    rank = offer_split(search, batch, 0, lane, sums[0].row_count, 0)
    if rank >= 0:
        candidate = search.candidates[rank]
        candidate.table_offset = 0
        write_branches(sums, best.choice, subsets.means, candidate.branches)
