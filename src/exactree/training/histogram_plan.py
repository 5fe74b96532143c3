"""Decides whether a tree's splits are searched in histograms. No decision changes a model."""

import math
from typing import cast

import numpy as np

from exactree.backends.base import RowStats
from exactree.backends.binning import create_bin_layout
from exactree.backends.histograms import MAX_BINS_PER_GROUP, BinnedFeatures, HistogramBackend
from exactree.backends.node_table import NODE_DTYPE
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.histogram import HistogramPlan
from exactree.growth.partitioners.presort import Presort
from exactree.training.context import FitContext
from exactree.training.params import BinaryTreeParams
from exactree.utils.arrays import Array

# More bins cost more in each node, and leave fewer entries to scan. The two balance near sqrt(n).
BINS_PER_SQRT_ROW = 1.3
MAX_GPU_BINS = 2000  # four features then fit in the shared memory of an H100
MAX_CPU_BINS = 6000  # four features then fit in an L2 cache

MIN_ROWS = 2000  # in a smaller table, a level's cost is mostly its fixed overhead
CELLS_PER_BIN = 4  # a level with fewer cells per bin of its histograms is faster on sorted segments
MAX_EXTRA_LEVELS = 2  # slower levels that are worth not having to switch to sorted segments
MAX_LEAVES = 1 << 14  # twice as many slots fit in `row_slot`
# Trees that grow together share each level's fixed cost, which is negligible beyond these rows.
MAX_CPU_BATCH_ROWS, MAX_GPU_BATCH_ROWS = 1 << 20, 1 << 26

_BYTES_PER_TREE_ROW = 72  # the quantized sums and weights, the slot, and three row indices
_BYTES_PER_CELL = 8  # the key and the bin, with the padding of a group
_BYTES_PER_NODE_BIN = 64  # the histogram, and the scratch memory of building and searching it
_BYTES_PER_LEAF = 8 * NODE_DTYPE.itemsize  # the node table, and its copies


def plan_histograms(
    context: FitContext,
    params: BinaryTreeParams,
    stats: RowStats,
    successor_type: type[BinaryPartitioner],
    n_trees: int = 1,
) -> HistogramPlan | None:
    """Return None if the tree should use sorted segments from its root on.

    `n_trees` is the number of trees on the same rows that could grow together.
    """
    presort, n_rows, n_features = context.presort, context.data.n_rows, context.n_features
    is_supported = (
        stats.n_classes <= 2
        and params.split_search == "exhaustive"
        and params.criterion != "gain_ratio"
        and params.splitter == "best"
        and not (presort.is_sharded or context.record_competitors)
    )
    # Binning costs about as much as three sorted levels, which only further trees repay.
    if not is_supported or context.owns_presort or n_rows < MIN_ROWS:
        return None
    if (histogram_bytes := context.spare_bytes - n_rows * n_features * _BYTES_PER_CELL) < 0:
        return None
    n_last_nodes = 2 ** min((params.max_depth or 32) - 1, 31)  # at most, in the last split level
    bins_per_feature = _choose_bin_count(n_rows, n_last_nodes, context.backend.is_gpu)
    # Switching partitions every column by slot. That is repaid only where sorted levels are slow:
    # on the host, with a target to gather for each entry.
    min_leaves = n_last_nodes if context.backend.is_gpu or stats.n_classes else 1

    # One slot is unused, and each thread has partial histograms.
    n_extra_histograms = 1 + getattr(context.backend, "n_threads", 0)

    def count_leaf_bytes(n_bins: int) -> int:
        return (n_bins * _BYTES_PER_NODE_BIN + _BYTES_PER_LEAF) * context.n_concurrent_trees

    def count_leaves(n_bins: int) -> int:
        count = n_rows * n_features // (CELLS_PER_BIN * n_bins)
        count = n_last_nodes if n_last_nodes <= count << MAX_EXTRA_LEVELS else count
        n_affordable = histogram_bytes // count_leaf_bytes(n_bins) - n_extra_histograms
        return min(count, MAX_LEAVES, n_affordable)

    if count_leaves(bins_per_feature * n_features) < min_leaves:  # decided before any binning
        return None
    if (features := get_binned_features(presort, bins_per_feature)) is None:
        return None
    if (max_leaves := count_leaves(len(features.layout.start))) < min_leaves:
        return None
    if max_leaves < n_last_nodes:
        return HistogramPlan(features, max_leaves, successor_type)
    leaf_bytes = count_leaf_bytes(len(features.layout.start))
    tree_bytes = (max_leaves + n_extra_histograms) * leaf_bytes + n_rows * _BYTES_PER_TREE_ROW
    max_rows = MAX_GPU_BATCH_ROWS if context.backend.is_gpu else MAX_CPU_BATCH_ROWS
    max_trees = min(max_rows // n_rows, MAX_LEAVES // max_leaves, histogram_bytes // tree_bytes)
    n_batches = math.ceil(n_trees / max(max_trees, 1))
    return HistogramPlan(features, max_leaves, None, max_trees=math.ceil(n_trees / n_batches))


def _choose_bin_count(n_rows: int, n_last_nodes: int, is_gpu: bool) -> int:
    """Trees deeper than 6 get down to half as many bins, as they have more nodes to pay for."""
    depth_factor = min(max(n_last_nodes / 32, 1), 16) ** -0.25
    n_bins = round(BINS_PER_SQRT_ROW * depth_factor * math.sqrt(n_rows))
    return min(n_bins, MAX_GPU_BINS if is_gpu else MAX_CPU_BINS)


def get_binned_features(presort: Presort, n_bins: int) -> BinnedFeatures | None:
    """Return None if some features have too many categories to be binned."""
    return presort.get_or_compute("binned features", lambda: _bin_features(presort, n_bins))


def _bin_features(presort: Presort, n_bins: int) -> BinnedFeatures | None:
    backend, entries = (
        cast(HistogramBackend, presort.backend),
        cast(Array, presort.borrow_entries()),
    )
    n_features = len(entries)
    layout = create_bin_layout(backend, entries, presort.is_categorical, n_bins)
    group_size = backend.choose_group_size(n_features, len(layout.start) // n_features)
    group_bins = np.diff(np.append(layout.first_bin[:-1:group_size], layout.first_bin[-1]))
    if group_bins.max() > MAX_BINS_PER_GROUP:
        return None
    return BinnedFeatures(
        layout=layout,
        sorted_entries=entries,
        row_keys=presort.get_row_keys(),
        row_bins=backend.compute_row_bins(entries, layout, group_size),
        group_size=group_size,
    )
