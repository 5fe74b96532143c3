"""The backend interface between the growth loop and the kernels, and the engine's glossary.

Each feature is sorted once. A stable partition after each tree level keeps every node's rows
contiguous and sorted. This is the state of five rows and two features after the root's split:

                        node 1                  node 2
                        segment [0, 3)          segment [3, 5)
    position            0      1      2      |  3      4
    row_indices         0      2      4      |  1      3
    sorted_entries[0]   4:1.5  0:2.0  2:2.0  |  1:3.5  3:NaN      shown as row:value
    sorted_entries[1]   2:-1   4:3    0:7    |  3:4    1:9

entry            One row's value of one feature, packed in a uint64:

                     | key (32 bits) | row index (31 bits) | class bit (1 bit) |
                                     |<-------------- payload ---------------->|

key              Orders and ties as the feature's values do. A missing value has `MISSING_KEY`,
                 which sorts last. The other values are called present.
class bit        The row's class if there are exactly two classes, otherwise 0.
sorted column    One feature's entries, sorted by key within each node: `sorted_entries[feature]`.
row indices      One more column, in which every key is 0, so it only lists each node's rows.
segment          The positions that one node occupies. They are the same in every column.
range            Any interval of entries, indexed as if the columns were concatenated. Above, the
                 range [8, 10) is node 2's segment of feature 1.
run              A maximal range of equal keys in a segment, such as rows 0 and 2 in feature 0.
candidate split  The boundary between two runs. Its position counts the present values to its left.
                 Node 1 has one in feature 0, at position 1, and two in feature 1.
row branch       By row, the index of the child that the row goes to.
weighted target  A row's weight times its target or negative gradient, in fixed point.
sums             The integer sums over a range, or node sums over a segment: one weight per class
                 for classification, and otherwise (weight, target sum). `n_sums` is their number.
cell             One row of one feature, as a unit of work or memory.

Arrays with an element per row or per entry (`Array`) stay in the backend's memory. Arrays with an
element per node or per range (`np.ndarray`) are on the host.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from exactree.backends.criteria import Criterion
from exactree.backends.monotonic import MonotonicConstraints
from exactree.data.columns import Column
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array
from exactree.utils.records import Records

MISSING_KEY = 0xFFFFFFFF

KEY_SHIFT, PAYLOAD_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)

_ONE = np.uint64(1)


def get_key[Entries: (Array, np.uint64)](entry: Entries) -> Entries:
    return entry >> KEY_SHIFT


def get_row_index[Entries: (Array, np.uint64)](entry: Entries) -> Entries:
    return (entry & PAYLOAD_MASK) >> _ONE


def get_class_bit[Entries: (Array, np.uint64)](entry: Entries) -> Entries:
    return entry & _ONE


def offset_rows(entry: Any, row_offset: Any) -> Any:
    """Return the entries with `row_offset` added to their row indices."""
    return entry + np.uint64(2 * row_offset)


def create_row_entries(xp: ModuleType, n_rows: int, class_bits: Array | None) -> Array:
    """Return one entry per row, with the row's payload and a key of 0."""
    entries = xp.arange(0, 2 * n_rows, 2, dtype=np.uint64)
    if class_bits is not None:
        entries |= class_bits
    return entries


@dataclass(eq=False)
class Ranges(Records):
    """Half-open ranges of entries. Segments are ranges of the first column, in ascending order."""

    start: np.ndarray  # int64
    stop: np.ndarray  # int64

    @property
    def sizes(self) -> np.ndarray:
        return self.stop - self.start

    def shift(self, offset: np.ndarray | int) -> "Ranges":
        """Return new ranges, moved by `offset` entries."""
        return Ranges(start=self.start + offset, stop=self.stop + offset)

    def bisect(self, predicate: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return each range's first position at which `predicate` holds, or else its stop.

        `predicate` takes the indices of some ranges and a position in each. It must be monotonic.
        """
        low, high = self.start.copy(), self.stop.copy()
        active = np.flatnonzero(low < high)
        while len(active):
            middle = (low[active] + high[active]) // 2
            holds = predicate(active, middle)
            high[active[holds]] = middle[holds]
            low[active[~holds]] = middle[~holds] + 1
            active = active[low[active] < high[active]]
        return low


class RowStats(NamedTuple):
    """Each row's contribution to the sums. All arrays are indexed by row.

    Within a node, the weights sum to less than 2^53, and the absolute weighted targets to less
    than 2^62. A weight is at least 1, except with `AGREEMENT`, where it may be 0.
    """

    n_classes: int  # 0 if the rows have `weighted_targets`, otherwise at least 2
    labels: Array | None = None  # uint16; None for two classes, which use the class bit
    weighted_targets: Array | None = None  # int64
    weights: Array | None = None  # int64 or uint8; None if every weight is 1


@dataclass(eq=False)
class Quantizer(Records):
    """Each node's conversion of floats to fixed point: `(value - center) / unit * resolution`."""

    center: np.ndarray  # float64
    unit: np.ndarray  # float64, a power of two
    resolution: np.ndarray  # float64, a power of two


class QuantizedTargets(NamedTuple):
    """The output array of `Backend.quantize_targets`, and the weights that it applies."""

    weighted_targets: Array  # int64, by row
    weights: Array | None  # as in `RowStats`
    has_integer_weights: bool  # a weight of k must act exactly as k repeated rows
    hessians: Array | None = None  # int64 by row, weights included; None if they are `weights`


class Outputs(NamedTuple):
    """What replaces the labels or targets of `RowStats`, for several outputs or `output_criteria`.

    A regression gain is the sum of each column's gain times its `scale`, and the node sums are the
    weight and each output's target sum. A column is an output, or a part of one.
    """

    n_outputs: int
    # (n_columns, n_rows): int64 weighted targets, or the uint16 index of each label's class sum.
    columns: Array
    # An array is empty if the criterion does not read it. The next four are (n_nodes, n_columns).
    scale: np.ndarray = np.empty(0)  # float64, a power of two; 0 if the column is constant
    offset: np.ndarray = np.empty(0)  # float64: what quantization subtracted from each target
    first_rank: np.ndarray = np.empty(0)  # int64: a node's distinct targets have consecutive ranks
    n_ranks: np.ndarray = np.empty(0)  # int64
    ranks: Array = np.empty(0)  # int32 (n_columns, n_rows)
    rank_values: Array = np.empty(0)  # float64 (n_columns, ...), by rank: the quantized target
    rank_targets: Array = np.empty(0)  # float64 by rank: the first output's target, unquantized
    has_integer_weights: bool = True

    def select_nodes(self, node: np.ndarray) -> "Outputs":
        by_node = {name: getattr(self, name) for name in self._fields[2:6]}
        return self._replace(**{name: array[node] for name, array in by_node.items() if len(array)})


@dataclass(eq=False)
class SplitParams:
    """Which candidate splits `Backend.evaluate_splits` considers, and how it scores them.

    A split is valid if each side has at least `min_rows` rows and `min_weight` weight. If a
    segment has missing values, each candidate is evaluated with them on the right and on the left,
    and one more (position 0, missing left) separates the missing values from the present ones.
    With `ignore_missing`, they are excluded from both sides and from the parent's sums.
    """

    criterion: Criterion
    segments: Ranges  # none is empty
    node_sums: np.ndarray  # int64 (n_nodes, n_sums), as `sum_segments` returns for `segments`
    features: np.ndarray  # int64, ascending: the sorted columns to search
    min_rows: int  # at least 1
    min_weight: np.ndarray  # int64 (n_nodes,) or (n_nodes, len(features)), at least 1
    l2_regularization: np.ndarray  # float64 (n_nodes,), added to each weight by SQUARED_ERROR
    feature_mask: np.ndarray | None = None  # bool (n_nodes, len(features)); None enables all
    outputs: Outputs | None = None
    ignore_missing: bool = False
    per_feature: bool = False  # return the best split of every feature, not only of every node
    top_k: int | None = None  # with `per_feature`, features outside the top k may report less gain
    constraints: MonotonicConstraints | None = None  # which a valid split satisfies; needs two sums
    # bool (len(features),), False only if no value is missing. None makes the GPU wait to count.
    has_missing: np.ndarray | None = None
    quantizer: Quantizer | None = None  # of the nodes' weighted targets, for `LeftSides.sums`

    @property
    def enabled_pairs(self) -> tuple[np.ndarray, ...]:
        """The (node, index in `features`) pairs that `feature_mask` enables, in node order."""
        shape = len(self.segments), len(self.features)
        return np.nonzero(np.ones(shape, bool) if self.feature_mask is None else self.feature_mask)

    @property
    def min_weight_matrix(self) -> np.ndarray:
        """`min_weight`, broadcast to (n_nodes, len(features))."""
        min_weight = self.min_weight if self.min_weight.ndim == 2 else self.min_weight[:, None]
        return np.broadcast_to(min_weight, (len(self.segments), len(self.features)))


@dataclass(eq=False)
class BestSplits(Records):
    """The best splits, shaped (n_nodes,), or (n_nodes, len(features)) with `per_feature`.

    The highest gain wins. Ties go to the first feature, then the lowest position, then missing
    values on the right. Where no split is valid, `gain` is -inf and the other fields are 0.
    """

    gain: np.ndarray  # float64, multiplied by `Criterion.compute_scale`
    feature: np.ndarray  # int64, the index of the sorted column
    position: np.ndarray  # int64, the number of present values that go left
    n_present: np.ndarray  # int64, the number of present values in the segment
    missing_left: np.ndarray  # bool

    @classmethod
    def create_empty(cls, *shape: int) -> Self:
        """Return records of `shape` that hold no valid split."""
        return cls(
            gain=np.full(shape, -np.inf),
            feature=np.zeros(shape, np.int64),
            position=np.zeros(shape, np.int64),
            n_present=np.zeros(shape, np.int64),
            missing_left=np.zeros(shape, bool),
        )


@dataclass(eq=False)
class LeftSides(Records):
    """The entries that each node's best split sends left: none, if the node has no valid split."""

    start: np.ndarray  # int64, where the node's range starts in the split's sorted column
    n_present: np.ndarray  # int64, the number of leading entries of that range
    n_missing: np.ndarray  # int64, the number of trailing entries
    sums: np.ndarray  # int64, as `sum_segments` returns, or else `quantize_targets`


class RowMapping(NamedTuple):
    """The new rows that `Backend.partition_multiway` creates, numbered child by child.

    Each has the key and class bit of its source row. A source row may go to any number of children.
    """

    source_row: Array  # int64 by new row, in range(n_source_rows)
    n_source_rows: int
    child_sizes: np.ndarray  # int64, the number of new rows in each child


class TraversalStarts(NamedTuple):
    """The row and the start node of each tree traversal."""

    row: np.ndarray  # int64
    node: np.ndarray  # int32


class LeafValues(NamedTuple):
    """What each tree of an ensemble adds to the raw predictions. Every row must reach a leaf."""

    root: np.ndarray  # int32 (n_trees,)
    first_output: np.ndarray  # int32 (n_trees,): the first column of raw predictions it adds to
    value: np.ndarray  # float64 (n_nodes, n_outputs_per_tree)


class LogLossTerms(NamedTuple):
    """Each row's log loss, and its derivatives with respect to the raw predictions."""

    losses: Array  # float64 (n_rows,)
    negative_gradients: Array  # float64 (n_outputs, n_rows)
    hessians: Array  # the same


class Backend[SortedEntries, Matrix](Protocol):
    """The per-row kernels. All backends match `backends.numpy`, the reference, bit for bit.

    An array of entries is C-contiguous uint64, shaped (n_columns, n_entries). `ranges` may have
    length 0 and may contain empty ranges, unless a method says otherwise.

    `SortedEntries` is the type that `presort` returns, and `Matrix` the type of a training matrix.
    Both are `Array`, except in `backends.sharded`, where they are `ShardedEntries` and
    `LazyMatrix`. Code that runs on any backend reads them only through these methods and
    `backends.sharded.gather_entries`.
    """

    name: str
    is_gpu: bool  # whether the backend's arrays are in GPU memory
    xp: ModuleType  # NumPy or CuPy, whichever creates the backend's arrays

    def close(self) -> None:
        """Release threads and memory."""

    def to_device(self, array: Array) -> Array:
        """Return `array` as a contiguous array in the backend's memory, copying only if needed."""

    def presort(self, columns: Sequence[Column], class_bits: Array | None) -> SortedEntries:
        """Return a sorted column for each of `columns`. `class_bits` is uint16, 0 or 1 by row."""

    def compact(self, entries: Array | SortedEntries, row_mask: Array) -> Array | SortedEntries:
        """Return a copy of `entries` with only the rows where `row_mask` (bool) is True, in order.

        Every row of `row_mask` must occur once in each column.
        """

    def compute_min_max(self, row_indices: Array, segments: Ranges, values: Array) -> np.ndarray:
        """Return the (2, n_nodes) minima and maxima of `values` (finite float64, by row)."""

    def quantize_weights(
        self, row_indices: Array, segments: Ranges, values: Array, quantizer: Quantizer, out: Array
    ) -> None:
        """Set `out[row]` (int64) to `values[row]`, quantized for its node, rounded, at least 1."""

    def quantize_targets(
        self,
        entries: Array | SortedEntries,
        segments: Ranges,
        values: Array,
        quantizer: Quantizer,
        out: QuantizedTargets,
    ) -> np.ndarray:
        """Set `out.weighted_targets[row]` to `score_math.apply_weight(z * resolution, ...)`.

        z is `(values[row] - center) / unit`. Return int64 (n_nodes, 4): each node's sum of the
        hessians, of the weighted targets, of the weights, and of the weighted targets with z * z
        in place of z.
        """

    def sum_segments(
        self, entries: Array | SortedEntries, ranges: Ranges, stats: RowStats
    ) -> np.ndarray:
        """Return the sums of each range, as int64 (n_ranges, n_sums)."""

    def run_length_encode(
        self, sorted_entries: SortedEntries, ranges: Ranges
    ) -> tuple[Ranges, np.ndarray]:
        """Return the runs of equal keys in `ranges`, in order, and each range's number of runs."""

    def evaluate_splits(
        self, sorted_entries: SortedEntries, params: SplitParams, stats: RowStats
    ) -> BestSplits:
        """Return the best valid split of each node, or of each node and feature."""

    def count_thresholds(
        self,
        sorted_entries: SortedEntries,
        ranges: Ranges,
        weights: Array | None,
        min_weight: np.ndarray,
    ) -> np.ndarray:
        """Count each range's candidate splits with its `min_weight` (at least 1) on both sides."""

    def assign_branches(
        self, sorted_entries: SortedEntries, ranges: Ranges, branch: np.ndarray, row_branch: Array
    ) -> None:
        """Set `row_branch[row]` (uint8) to its range's `branch`. No row may be in two ranges."""

    def partition(
        self, entries: Array, segments: Ranges, row_branch: Array, preserve_input: bool = False
    ) -> tuple[Array, np.ndarray]:
        """Stably move branch 0's rows ahead of branch 1's, in each segment of each column.

        Return the partitioned entries and each segment's number of rows in branch 0. `entries`
        is invalid afterward unless `preserve_input`. Entries outside `segments` are undefined in
        the result, and their rows may have any value in `row_branch`.
        """

    def partition_columns(
        self,
        sorted_entries: SortedEntries,
        segments: Ranges,
        row_branch: Array,
        preserve_input: bool = False,
    ) -> SortedEntries:
        """Partition the sorted columns as `partition` does, without returning the row counts.

        A backend may therefore defer the work, but the caller may overwrite `row_branch` at once.
        """

    def partition_multiway(
        self, sorted_entries: SortedEntries, segments: Ranges, mapping: RowMapping
    ) -> SortedEntries:
        """Return sorted columns of the new rows in `mapping`, stably ordered child by child.

        Every source row must be in one of `segments`.
        """

    def compute_log_loss(self, raw_predictions: Array, labels: Array, out: LogLossTerms) -> None:
        """Apply `elementary.softmax` to `raw_predictions` (C-contiguous), and write `out`.

        `labels` is uint16. The loss of a label that is not a class is that of the last class.
        """

    def predict_leaves(
        self, forest: FlatForest, X: Array | Matrix, starts: TraversalStarts | None = None
    ) -> Array:
        """Return the node (int32) at which each traversal ends.

        By default, each row of `X` starts at node 0. `X` is float32 or float64, with any strides.
        """

    def accumulate_predictions(
        self, forest: FlatForest, leaf_values: LeafValues, X: Array, raw_predictions: Array
    ) -> None:
        """Add each tree's leaf value for each row of `X` to `raw_predictions`, in place.

        Trees are added in index order. `raw_predictions` is float64 and C-contiguous.
        """
