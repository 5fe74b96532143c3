"""The interface of the histogram kernels, which find the best split without sorted segments.

bin        A range of one feature's unpartitioned sorted column. It never divides a run. A
           feature's first bin holds its missing values, and the others follow in key order.
edge       The candidate split before a bin.
histogram  One node's sums by bin, accumulated over the bins of each feature.
slot       The index of a node's histogram. `row_slot` maps each row to its node's slot.

A histogram gives the exact gain at every edge, and the best of those is a lower bound for the node.
It also bounds the sums inside each bin, and so their gains. Only the bins whose upper bound reaches
the lower bound are scanned entry by entry, so the result is that of `Backend.evaluate_splits`:

    gain                  .--.  upper bounds
    best edge - - - - - .-|  |-.- - - -
                 .--.---'  scanned '--.
    bins         | 1| 2 | 3| 4| 5 | 6 |
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from exactree.backends.base import Backend, BestSplits, Ranges, RowStats, SplitParams
from exactree.utils.arrays import Array
from exactree.utils.records import Records

WEIGHT, TARGET_SUM, ROW_COUNT, POSITIVE_SUM = range(N_HISTOGRAM_SUMS := 4)
"""The last axis of the int64 array (n_slots, n_bins, 4) of histograms.

With two classes, the target sum is the second class's weight. The positive sum is the sum of
`max(weighted target - pivot * weight, 0)`, where the pivot is an integer near the node's mean.
"""

NO_SLOT = 0  # the slot of the rows outside the tree, which has no histogram
MAX_BINS_PER_GROUP = 1 << 16


class BinLayout(NamedTuple):
    """The bins of all features, numbered consecutively. The arrays are on the host."""

    first_bin: np.ndarray  # int64 (n_features + 1,)
    start: np.ndarray  # int64 by bin: positions in the feature's sorted column
    stop: np.ndarray
    is_constant: np.ndarray  # bool by bin: all its keys are equal, so it contains no candidate
    first_row: np.ndarray  # int32 by bin: the row of its first entry, if it has one


class BinnedFeatures(NamedTuple):
    """A table's features, in the forms that the histogram kernels read."""

    layout: BinLayout
    sorted_entries: Array  # unpartitioned
    row_keys: Array  # from `compute_row_keys`
    # uint16 (n_groups, n_rows, at least group_size): each cell's bin, counted from the first bin
    # of its group. A group is `group_size` consecutive features, whose bins are read together.
    row_bins: Array
    group_size: int


@dataclass(eq=False)
class HistogramNodes(Records):
    slot: np.ndarray  # int64
    pivot: np.ndarray  # int64; 0 with classes
    # int64. Where several trees grow together, a node's row indices are the table's plus this.
    # They index `RowStats` and `row_slot`, while `BinnedFeatures` has only the table's rows.
    row_offset: np.ndarray


@dataclass(eq=False)
class HistogramRequest(Records):
    """The histograms to build from rows."""

    segments: Ranges
    nodes: HistogramNodes
    parent_slot: np.ndarray  # int64, or NO_SLOT: subtracting there leaves the sibling's histogram
    feature_mask: np.ndarray  # bool (n_nodes, n_features); other features' bins become undefined


class PartitionRules(NamedTuple):
    """One binary split for each segment. The arrays are on the host, and int64 by segment."""

    row_offset: np.ndarray  # as in `HistogramNodes`
    feature: np.ndarray
    high_row: np.ndarray  # of an ordered feature: keys at least this row's go right
    table_offset: np.ndarray  # of a categorical one: its first bin's index in the table; else -1
    missing_branch: np.ndarray
    n_left: np.ndarray  # the number of rows that go left
    moved_branch: np.ndarray  # the child whose rows get `new_slot`; the other keeps the parent's
    new_slot: np.ndarray
    branch_table: np.ndarray  # uint8, by bin of each categorical split's feature


class HistogramBackend(Backend[Array, Array], Protocol):
    """The histogram kernels. They require two sums per node: two classes, or weighted targets."""

    # The type of the `row_indices` that they take. An entry's payload alone fits in uint32.
    row_index_dtype: type

    def choose_group_size(self, n_features: int, n_bins: int) -> int:
        """Return `BinnedFeatures.group_size`, for features of about `n_bins` bins each."""

    def compute_row_keys(self, sorted_entries: Array) -> Array:
        """Return uint32 keys, (n_features, n_rows), that order and tie as the entries' keys do.

        `sorted_entries` must be an unpartitioned result of `presort`. `MISSING_KEY` is preserved.
        """

    def compute_row_bins(self, sorted_entries: Array, layout: BinLayout, group_size: int) -> Array:
        """Return `BinnedFeatures.row_bins`."""

    def build_histograms(
        self,
        features: BinnedFeatures,
        row_indices: Array,
        request: HistogramRequest,
        stats: RowStats,
        histograms: Array,
    ) -> None:
        """Write each requested histogram to its slot, and subtract it from its `parent_slot`."""

    def evaluate_histograms(
        self,
        features: BinnedFeatures,
        histograms: Array,
        nodes: HistogramNodes,
        row_slot: Array,
        params: SplitParams,
        stats: RowStats,
    ) -> tuple[BestSplits, np.ndarray]:
        """Return what `evaluate_splits` would, and the (n_nodes, 2) rows beside each split.

        The rows have the values of the node's entries at `position - 1` and `position`. `params`
        must have one `min_weight` per node, and neither `per_feature` nor `ignore_missing`.
        """

    def partition_by_rules(
        self,
        features: BinnedFeatures,
        row_indices: Array,
        segments: Ranges,
        rules: PartitionRules,
        row_slot: Array,
    ) -> Array:
        """Move each segment's left rows ahead of its right rows, in any order; update `row_slot`.

        Entries outside `segments` are undefined. The result is valid until two further calls.
        """

    def partition_by_slot(
        self, sorted_entries: Array, row_slot: Array, slot_start: np.ndarray, n_rows: int
    ) -> Array:
        """Return sorted columns of `n_rows` entries, in which each slot's start at `slot_start`.

        Slots whose `slot_start` is negative are omitted, and other positions are undefined.
        """
