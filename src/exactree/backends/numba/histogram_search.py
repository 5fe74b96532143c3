"""The state of a search in histograms, which scoring edges and scanning bins both update."""

from typing import Any, NamedTuple

import numpy as np

from exactree.backends.criteria import Criterion, NodeContext
from exactree.backends.gain_bounds import Point
from exactree.backends.histograms import BinLayout
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.numba.pair_gain import compute_gain, compute_min_deviation, is_feasible
from exactree.backends.numba.split_common import ParentStats, compute_parent_stats
from exactree.utils.arrays import Array

CANDIDATE_DTYPE = np.dtype(
    [
        ("direction", np.float64),  # of the feature, as in `MonotonicConstraints`
        ("gain", np.float64),
        ("choice", np.int64),
        *[(name, np.int64) for name in ("weight", "target_sum", "row_count")],  # of the left side
    ],
    align=True,
)

_BOTH_SUMS = (0, 1)


class SplitRules(NamedTuple):
    """What validates and scores a split, apart from its node."""

    criterion: Criterion
    min_rows: int
    xlog2x_table: Array


class Search(NamedTuple):
    """It omits the criterion, with which Numba would infer its type in Python at every call."""

    min_rows: int
    xlog2x_table: Array
    layout: BinLayout
    is_categorical: Array  # by feature: search its subsets
    direction: Array  # by feature
    needs_scans: Array  # bool by feature: some bin has several values
    sorted_entries: Array
    row_slot: Array
    best: Array  # CANDIDATE_DTYPE (n_features, at least n_nodes)
    # float32 (at least n_nodes, n_bins): bounds the deviations inside each bin; -1 if it has none
    max_deviation: Array


@jit_inline
def create_rules(criterion: Criterion, search: Search) -> SplitRules:
    return SplitRules(criterion, search.min_rows, search.xlog2x_table)


@jit_function
def offer_split(
    rules: SplitRules, node: NodeRecord, best: Any, left: Point, n_left: int, choice: int
) -> None:
    """Record a split in `best` if it is valid and better, and raise the node's lower bounds."""
    if (
        min(n_left, node.stop - node.start - n_left) < rules.min_rows
        or min(left.weight, node.weight - left.weight) < node.min_weight
    ):
        return
    parent = get_parent(rules, node)
    constraints = MonotonicConstraints(best.direction, node.min_value, node.max_value)
    if node.is_constrained and not is_feasible(constraints, parent, left, choice > 1):
        return
    gain = compute_gain(parent, left)
    if gain > best.gain or (gain == best.gain and choice < best.choice):
        best.gain, best.choice, best.row_count = gain, choice, n_left
        best.weight, best.target_sum = left
    if gain > node.gain:  # a race can only lose a bound, and so some time
        node.gain, node.min_deviation = gain, compute_min_deviation(parent, gain)


@jit_inline
def get_parent(rules: SplitRules, node: NodeRecord) -> ParentStats:
    criterion = rules.criterion
    sums = node.weight - criterion.has_classes * node.target_sum, node.target_sum
    scale = criterion.compute_scale(node.weight)
    context = NodeContext(scale, node.l2_regularization, rules.xlog2x_table)
    return compute_parent_stats(criterion, context, sums, _BOTH_SUMS)


@jit_inline
def get_left_sums(sums: Array, last_bin: int, missing_left: int) -> tuple[Point, int]:
    """Return the left side's sums and row count, for the edge after `last_bin`."""
    left, missing, missing_right = sums[np.uint64(last_bin)], sums[0], 1 - missing_left
    point = Point(
        weight=left.weight - missing_right * missing.weight,
        target_sum=left.target_sum - missing_right * missing.target_sum,
    )
    return point, left.row_count - missing_right * missing.row_count
