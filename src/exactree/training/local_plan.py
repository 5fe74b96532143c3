"""Decides whether a tree's nodes are searched in their own histograms. It changes no model."""

from typing import cast

from exactree.backends.binning import create_bin_layout
from exactree.backends.cpu import HostBackend
from exactree.backends.criteria import ENTROPY
from exactree.backends.frontier import MAX_CATEGORY_BINS, MAX_CLASSES, supports_categories
from exactree.backends.histograms import BinLayout, HistogramBackend
from exactree.backends.node_table import NODE_DTYPE
from exactree.growth.partitioners.local import LocalPartitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.partitioners.unsorted import get_value_matrix
from exactree.growth.policy import GrowthConfig
from exactree.growth.weights import Weights
from exactree.training.context import FitContext
from exactree.training.params import DecisionTreeParams
from exactree.training.tree import CRITERIA, create_target, resolve_max_features
from exactree.utils.arrays import Array

MAX_SMALL_CELLS = 1 << 19  # in such a table, sorted segments are slowed by each level's overhead
MIN_FEATURES_PER_SAMPLED = 3  # with fewer, partitioning every sorted column costs about as much
MIN_DEPTH = 9  # shallower trees are faster on histograms that they share, or on the presort
MIN_SAMPLED_DEPTH = 5  # the same, if nodes sample few features
MAX_THREADS = 4  # one node has one thread, so sorted segments are faster with more for one tree
MAX_SERIAL_CELLS = 1 << 22  # unless the trees are too small for those threads
# With fewer, most features are competitors and need scans. With more, a node outgrows the cache.
SINGLE_TREE_FEATURE_COUNTS = range(16, 129)
# Here sorted segments of two classes take as much work, and share the upper levels among threads.
TIED_ROW_COUNTS = range(200_000, 4_000_000)

_ROWS_PER_BATCH = 50_000  # the allocator reuses a node table this small, without page faults
_RECORDS_PER_NODE = 2.8  # its own, its breadth-first columns, and the arrays that record those
_CLASS_BYTES_PER_NODE = 32  # four copies of each sum
_SHARED_BYTES_PER_CELL = 16  # two copies of the keys, or of the values as float64
_THREAD_BYTES = 2 << 20  # the histograms
_THREAD_BYTES_PER_ROW = 144  # a `Workspace`, without a byte for each feature
_CRITERIA = ("gini", "entropy", "log_loss", "twoing", "squared_error", "friedman_mse")


def choose_batch_size(
    contexts: list[FitContext], params: DecisionTreeParams, config: GrowthConfig
) -> int:
    """Return how many of the trees should share a partitioner."""
    context = contexts[0]
    if any(other.features is not context.features for other in contexts):
        return 1
    if _is_supported(context, params, config) and is_faster(contexts, params):
        return max(_ROWS_PER_BATCH // context.data.n_rows, 1)
    return len(contexts)


def create_local_partitioner(
    contexts: list[FitContext],
    params: DecisionTreeParams,
    config: GrowthConfig,
    weights: list[Weights],
) -> LocalPartitioner | None:
    """Return one partitioner for all the trees of `contexts`, or None to use another kind.

    `contexts` is a batch of at most `choose_batch_size` trees.
    """
    context, presort = contexts[0], contexts[0].presort
    if not (_is_supported(context, params, config) and is_faster(contexts, params)):
        return None
    row_masks = [None if tree.weights is None else tree.weights > 0 for tree in contexts]
    all_weights = Weights.concatenate(weights)
    if all_weights is None or all_weights.unquantized is not None:
        return None
    sizes = [context.data.n_rows if mask is None else int(mask.sum()) for mask in row_masks]
    max_depth = min(params.max_depth or 32, 32)
    max_nodes = sum(min(2 * size, 2 << max_depth) for size in sizes)
    if _estimate_bytes(context, max(sizes), max_nodes) > context.spare_bytes:
        return None
    layout = _get_category_bins(presort) if presort.is_categorical.any() else None
    if layout is not None and not supports_categories(layout, presort.is_categorical):
        return None
    is_random = params.splitter == "random"
    table = get_value_matrix(presort) if is_random else presort.get_row_major_keys()
    if table is None:
        return None
    if context.owns_presort:
        presort.free_entries()
    target = create_target(context, CRITERIA[params.criterion], weights[0])
    return LocalPartitioner(
        presort, target, row_masks, all_weights, layout=layout, table=table, max_nodes=max_nodes
    )


def is_faster(contexts: list[FitContext], params: DecisionTreeParams) -> bool:
    context, depth = contexts[0], params.max_depth or MIN_DEPTH
    n_cells = context.data.n_rows * context.n_features * len(contexts)
    if cast(HostBackend, context.backend).n_threads > MAX_THREADS and n_cells > MAX_SERIAL_CELLS:
        return False
    if params.splitter == "random" or (n_cells <= MAX_SMALL_CELLS and context.owns_presort):
        return True
    has_many_classes = context.presort.n_classes > 2
    if resolve_max_features(context, params) * MIN_FEATURES_PER_SAMPLED <= context.n_features:
        return depth >= MIN_SAMPLED_DEPTH or has_many_classes
    if context.owns_presort and _is_faster_without_sort(context, params):
        return True
    # Ranks by row cost about three sorted levels, which one tree of two sums does not repay.
    return depth >= MIN_DEPTH and (has_many_classes or not context.owns_presort)


def _is_faster_without_sort(context: FitContext, params: DecisionTreeParams) -> bool:
    if CRITERIA[params.criterion] == ENTROPY:  # its looser bounds leave many more rows to sort
        return False
    presort, has_threads = context.presort, cast(HostBackend, context.backend).n_threads > 1
    if presort.n_classes == 2 and has_threads and context.data.n_rows in TIED_ROW_COUNTS:
        return False
    return context.n_features in SINGLE_TREE_FEATURE_COUNTS and presort.can_skip_sort


def _is_supported(context: FitContext, params: DecisionTreeParams, config: GrowthConfig) -> bool:
    presort, has_categories = context.presort, context.presort.is_categorical.any()
    return (
        context.backend.name == "numba"
        and config.allows_resident_frontier
        and not presort.is_sharded
        and presort.target.ndim == 1
        and presort.n_classes <= (2 if has_categories else MAX_CLASSES)
        and params.criterion in _CRITERIA
        and not (params.splitter == "random" and has_categories)
    )


def _get_category_bins(presort: Presort) -> BinLayout:
    backend, entries = cast(HistogramBackend, presort.backend), presort.borrow_entries()
    return presort.get_or_compute(
        "category bins",
        lambda: create_bin_layout(backend, cast(Array, entries), presort.is_categorical, 1),
    )


def _estimate_bytes(context: FitContext, max_rows: int, max_nodes: int) -> float:
    """Return the memory of all the batches that grow at once."""
    presort, n_table_rows, n_features = context.presort, context.data.n_rows, context.n_features
    record_bytes = NODE_DTYPE.itemsize + MAX_CATEGORY_BINS * presort.is_categorical.any()
    node_bytes = _RECORDS_PER_NODE * record_bytes + _CLASS_BYTES_PER_NODE * presort.n_classes
    thread_bytes = _THREAD_BYTES + max_rows * (_THREAD_BYTES_PER_ROW + n_features)
    n_threads = cast(HostBackend, context.backend).choose_thread_count(n_table_rows * n_features)
    batch_bytes = max_nodes * node_bytes + n_threads * thread_bytes
    shared_bytes = n_table_rows * n_features * _SHARED_BYTES_PER_CELL
    return batch_bytes * context.n_concurrent_trees + shared_bytes
