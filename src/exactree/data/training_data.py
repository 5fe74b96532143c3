"""`TrainingData`, the table that the backends read, and its sharded and row-block views."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from exactree.data.columns import ArrayColumns, Column, replace_items
from exactree.data.comparison import (
    ExactThresholds,
    cast_to_float_matrix,
    stack_columns,
    to_comparable_floats,
)
from exactree.data.midpoints import (
    HALF_INTEGER_LIMIT,
    compute_float_midpoints,
    compute_integer_midpoints,
    compute_thresholds_above_values,
    replace_expansions,
)
from exactree.data.pending_columns import PendingColumns
from exactree.data.schema import Schema
from exactree.data.spill import SpilledColumns
from exactree.utils.arrays import Array, is_device_array, to_host
from exactree.utils.communicator import SINGLE_PROCESS, Communicator


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A validated training table: its schema, feature columns, target and weights."""

    schema: Schema
    columns: Sequence[Column]
    target: Array  # uint16 class codes, or float64; (n_rows, n_outputs) if there are several
    weights: Array | None = None  # float64
    offsets: np.ndarray | None = None  # float64 (n_rows, n_outputs), if `schema` has an offset
    n_dropped: int = 0  # rows that were dropped for a missing target
    # Decimals that overflow int64 are stored as ranks. For each such feature, each rank's ticks.
    values_by_rank: dict[int, np.ndarray] = field(default_factory=dict)
    # For each ranked feature, the ascending codes before which a threshold may lie.
    bin_starts: dict[int, np.ndarray] = field(default_factory=dict)
    communicator: Communicator = SINGLE_PROCESS
    feature_shard: range | None = None  # this process's features; None if it has all

    @property
    def n_rows(self) -> int:
        return len(self.target)

    @property
    def local_features(self) -> range:
        return range(len(self.columns)) if self.feature_shard is None else self.feature_shard

    @property
    def itemsizes(self) -> np.ndarray:
        """The bytes per value of each local feature. It does not wait for pending columns."""
        if isinstance(self.columns, PendingColumns):
            return np.array([*map(self.columns.get_itemsize, self.local_features)], np.int64)
        return np.array(
            [self.columns[index].values.itemsize for index in self.local_features], np.int64
        )

    @property
    def is_on_device(self) -> bool:
        if isinstance(self.columns, PendingColumns | SpilledColumns):
            return False
        return is_device_array(self.columns[0].values)

    @property
    def has_unequal_weights(self) -> bool:
        """Whether the rows of positive weight differ in weight."""
        weights = self.weights
        return weights is not None and bool(((weights > 0) & (weights < weights.max())).any())

    def borrow(self) -> Self:
        """Return a view for one fit, which closes its input. Closing it leaves this table open."""
        if isinstance(self.columns, SpilledColumns):
            return replace(self, columns=self.columns.borrow())
        return self

    def close(self) -> None:
        """Release any scratch file or pending read now, as a traceback may reference the table."""
        if isinstance(self.columns, SpilledColumns | PendingColumns):
            self.columns.close()

    def take(self, rows: np.ndarray) -> Self:
        """Return the table restricted to `rows`, with the same schema."""
        weights = None if self.weights is None else self.weights[rows]
        columns = (
            ArrayColumns(self.columns.array[rows])
            if isinstance(self.columns, ArrayColumns)
            else [_take_rows(column, rows) for column in self.columns]
        )
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(
            self, columns=columns, target=self.target[rows], weights=weights, offsets=offsets
        )

    def replace_columns(self, replacements: Iterable[tuple[int, Column]]) -> Self:
        """Return a view with other values for some features. Closing it leaves this table open."""
        if isinstance(self.columns, SpilledColumns | PendingColumns):
            return replace(self, columns=self.columns.replace_columns(replacements))
        return replace(self, columns=replace_items(self.columns, replacements))

    def get_codes(self, feature: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Return the category code of `feature[i]` at `row[i]`, for each i."""
        return self.gather_floats(feature, row[None])[0].astype(np.int64)

    def compute_thresholds(
        self,
        feature: np.ndarray,
        low_row: np.ndarray,
        high_row: np.ndarray,
        choose_points: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return each threshold t, low < t <= high, between a feature's values at two rows.

        Each row of the (n, k) result is an expansion: it sums exactly to t in storage units, and
        starts with the nearest float64. k is 1 unless an integer midpoint needs more components.
        t is the midpoint, unless `choose_points(low, high)` gives one that the type can hold.
        """
        rows = np.array([low_row, high_row], np.intp)
        pairs = self.gather_floats(feature, rows)
        result = compute_float_midpoints(*pairs)[:, None]
        if choose_points is not None:
            points = choose_points(*pairs) + 0.0
            points = np.where(self.is_integer[feature], np.ceil(points) - 0.5, points)
            np.copyto(result[:, 0], points, where=(pairs[0] < points) & (points <= pairs[1]))
        for index, starts in self.bin_starts.items():
            is_ranked = feature == index
            result[is_ranked] = starts[starts.searchsorted(result[is_ranked])] - 0.5
        is_large = np.abs(pairs) >= HALF_INTEGER_LIMIT
        if not is_large.any():
            return result
        inexact = np.flatnonzero(is_large.any(axis=0) & self.is_integer[feature])
        for index, group in _group_by_feature(feature[inexact]):
            selected = inexact[group]
            low, high = self._gather_integers(index, rows[:, selected])
            result = replace_expansions(result, selected, compute_integer_midpoints(low, high))
        return result

    def compute_thresholds_at_values(
        self, feature: np.ndarray, low_row: np.ndarray, high_row: np.ndarray
    ) -> np.ndarray:
        """Return thresholds just above the feature's largest value that is <= the midpoint.

        `x < t` is then equivalent to `x <= value`. t is the next float64 after the value or, for a
        large integer, value + 1/2.
        """
        result = np.zeros((len(feature), 1))
        for index, group in _group_by_feature(feature):
            column = self.get_host_column(index)
            low, high = column.values[low_row[group]], column.values[high_row[group]]
            is_present = np.ones(self.n_rows, bool)
            if self.weights is not None:
                is_present = to_host(self.weights > 0)
            if column.missing is not None:
                is_present &= ~column.missing
            components = compute_thresholds_above_values(
                np.sort(column.values[is_present]), low, high
            )
            result = replace_expansions(result, group, components)
        return result

    def build_matrix(
        self, exact_thresholds: ExactThresholds, rows: np.ndarray | None = None
    ) -> Array:
        """Return the matrix that `open_batches` would return for `rows`, or for all rows."""
        data = self if rows is None else self.take(rows)
        if isinstance(data.columns, ArrayColumns) and not exact_thresholds:
            matrix = cast_to_float_matrix(data.columns.array)
            if matrix is not None:
                return matrix
        columns = {
            index: to_comparable_floats(
                data.get_host_column(index)
                if index in data.values_by_rank
                else data.columns[index],
                exact_thresholds.get(index),
            )
            for index in range(len(data.columns))
        }
        return stack_columns(columns, data.n_rows, len(columns))

    def get_host_column(self, feature: int, rows: slice = slice(None)) -> Column:
        """Return a feature's values on the host, in storage units."""
        missing = self.columns[feature].missing
        values = self._gather_storage_values(feature, rows)
        return Column(values=values, missing=None if missing is None else to_host(missing[rows]))

    @cached_property
    def is_integer(self) -> np.ndarray:
        return np.array([column.values.dtype.kind != "f" for column in self.columns])

    def gather_floats(self, feature: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Gather values as float64. The cast is on the host, as a device flushes subnormals."""
        if isinstance(self.columns, ArrayColumns):
            return to_host(self.columns.array[rows, feature]).astype(np.float64)
        floats = np.empty(rows.shape)
        for index, group in _group_by_feature(feature):
            floats[:, group] = self._gather_storage_values(index, rows.take(group, axis=1))
        return floats

    def _gather_integers(self, feature: int, rows: np.ndarray) -> np.ndarray:
        """Gather integers exactly, as float64 may round them."""
        return self._gather_storage_values(feature, rows)

    def _gather_storage_values(self, feature: int, rows: np.ndarray | slice) -> np.ndarray:
        values = to_host(self.columns[feature].values[rows])
        return self.values_by_rank[feature][values] if feature in self.values_by_rank else values


def _take_rows(column: Column, rows: np.ndarray) -> Column:
    return Column(
        values=column.values[rows], missing=None if column.missing is None else column.missing[rows]
    )


def _group_by_feature(feature: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct element of `feature`, with the indices at which it occurs."""
    counts = np.bincount(feature)
    (present,) = counts.nonzero()
    narrow = feature.astype(np.min_scalar_type(len(counts)))  # enables radix sort
    order, stop = narrow.argsort(kind="stable"), 0
    for index, count in zip(present.tolist(), counts[present].tolist(), strict=True):
        yield index, order[stop : (stop := stop + count)]


@dataclass(frozen=True, eq=False)
class ShardedTrainingData(TrainingData):
    """A table whose features are divided among processes. Non-local columns are empty.

    Looking up values is a collective operation: each feature's owner sends them to all.
    """

    def gather_floats(self, feature: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not len(feature):
            return np.empty(rows.shape)
        local = np.flatnonzero(
            (feature >= self.local_features.start) & (feature < self.local_features.stop)
        )
        floats = np.empty(rows.shape)
        local_values = super().gather_floats(feature[local], rows[:, local])
        for indices, values in self.communicator.all_gather((local, local_values)):
            floats[:, indices] = values
        return floats

    def _gather_integers(self, feature: int, rows: np.ndarray) -> np.ndarray:
        is_local = feature in self.local_features
        local_values = [self._gather_storage_values(feature, rows)] if is_local else []
        return self.communicator.all_gather_concat(local_values)[0]


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """The prediction matrix of `data`, computed one block at a time."""

    data: TrainingData
    exact_thresholds: ExactThresholds

    def __len__(self) -> int:
        return self.data.n_rows

    def read_block(self, rows: slice, features: np.ndarray) -> np.ndarray:
        """Return `data.build_matrix(exact_thresholds)[rows, features]`, on the host."""
        columns = {
            index: to_comparable_floats(
                self.data.get_host_column(feature, rows), self.exact_thresholds.get(feature)
            )
            for index, feature in enumerate(features.tolist())
        }
        return stack_columns(columns, len(range(len(self))[rows]), len(features))
