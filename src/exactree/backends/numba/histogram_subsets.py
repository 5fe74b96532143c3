"""A categorical feature's best subset from its histogram: a prefix of the order by mean target.

It matches `growth.splitters.categorical`, in which the missing values are the last category.
"""

from typing import Any

import numpy as np

from exactree.backends.frontier import ABSENT_CATEGORY, MAX_CATEGORY_BINS
from exactree.backends.gain_bounds import Point
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_search import SplitRules, offer_split
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.utils.arrays import Array


@jit_function
def score_subsets(
    rules: SplitRules, node: NodeRecord, best: Any, sums: Array, means: Array
) -> None:
    """Offer the prefix that ends with each category. Its choice orders it, and names that bin."""
    _compute_means(sums, means)
    for last in range(len(sums)):
        if means[last] == np.inf:
            continue
        weight = target_sum = n_left = rank = 0
        for other in range(len(sums)):
            category, n_rows = _get_category(sums, other)
            is_left = not _follows(means, other, last)
            weight += is_left * category.weight
            target_sum += is_left * category.target_sum
            n_left, rank = n_left + is_left * n_rows, rank + is_left
        centered_sum = target_sum - node.target_sum / node.weight * weight
        if centered_sum**2 >= node.min_deviation * weight * (node.weight - weight):
            left = Point(weight=weight, target_sum=target_sum)
            offer_split(rules, node, best, left, n_left, rank * MAX_CATEGORY_BINS + last)


@jit_inline
def write_branches(sums: Array, choice: int, means: Array, out: Array) -> None:
    """Write the branch of each bin under the subset that `choice` names."""
    _compute_means(sums, means)
    out[:] = ABSENT_CATEGORY
    for bin_index in range(len(sums)):
        if means[bin_index] < np.inf:
            out[bin_index] = _follows(means, bin_index, choice % MAX_CATEGORY_BINS)


@jit_inline
def _compute_means(sums: Array, means: Array) -> None:
    for bin_index in range(len(sums)):
        category, n_rows = _get_category(sums, bin_index)
        means[bin_index] = category.target_sum / category.weight if n_rows else np.inf


@jit_inline
def _get_category(sums: Array, bin_index: int) -> tuple[Point, int]:
    stop, start = sums[np.uint64(bin_index)], sums[np.uint64(max(bin_index - 1, 0))]
    has_previous = bin_index > 0
    category = Point(
        weight=stop.weight - has_previous * start.weight,
        target_sum=stop.target_sum - has_previous * start.target_sum,
    )
    return category, stop.row_count - has_previous * start.row_count


@jit_inline
def _follows(means: Array, first: int, second: int) -> bool:
    """Among equal means, the bins are in order, except that bin 0 wraps around to the end."""
    first_mean, second_mean = means[np.uint64(first)], means[np.uint64(second)]
    is_later = np.uint64(first - 1) > np.uint64(second - 1)
    return (first_mean > second_mean) | ((first_mean == second_mean) & is_later)
