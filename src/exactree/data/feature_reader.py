"""Reads and converts this process's features: all at once, or in batches that spill to disk."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import is_integer_or_float
from exactree.data.columns import Column
from exactree.data.conversion import ColumnValues, filter_rows, is_arrow
from exactree.data.features import ConvertedFeature, convert_feature
from exactree.data.identifiers import (
    PREFIX_ROWS,
    describe_row_counter,
    is_saved_index,
    may_count_rows,
)
from exactree.data.io.base import Frame, Source
from exactree.data.pending_columns import PendingColumn, start_reading
from exactree.data.roles import FeatureSelection
from exactree.data.schema import Feature, FeatureKind
from exactree.data.spill import ScratchFile, SpilledColumn
from exactree.utils.arrays import Array
from exactree.utils.communicator import Communicator

ReadSizePlanner = Callable[[int, np.ndarray], int | None]
"""Maps (n_rows, each feature's itemsize) to the number of features to read at a time.

It returns None to read all features at once and keep them in memory.
"""

_MIN_ROWS_FOR_THREADS = 50_000
_CATEGORY_CODE_BYTES = 4


class FeatureReader:
    """Reads the features of `selection` that belong to this rank of `communicator`."""

    def __init__(
        self,
        source: Source,
        selection: FeatureSelection,
        communicator: Communicator,
        plan_read_size: ReadSizePlanner | None,
    ) -> None:
        self._source, self._selection, self._communicator = source, selection, communicator
        shard = communicator.get_local_slice(len(selection.features))
        self._local_names = selection.features[shard]
        self._preceding_names = set(selection.features[: shard.start])
        # The only feature is never excluded, and neither is a column of an array.
        has_candidates = source.has_column_names and len(selection.features) > 1
        self._id_candidates = (
            set(self._local_names) - selection.explicit if has_candidates else set()
        )
        self._features_per_read = None
        if plan_read_size and source.is_columnar and source.n_rows and self._local_names:
            itemsizes = np.array(
                [_estimate_itemsize(source.get_column_type(name)) for name in self._local_names]
            )
            self._features_per_read = plan_read_size(source.n_rows, itemsizes)
        self.is_spilling = self._features_per_read is not None
        self.pending: dict[str, PendingColumn] = {}

    def defer_numeric_columns(self, can_defer: Callable[[int], bool], excluded: list[str]) -> None:
        """Start decoding, in the background, the features whose schema is known without values."""
        source, selection = self._source, self._selection
        if (
            not source.is_columnar
            or not source.n_rows
            or self.is_spilling
            or self._communicator.size > 1
        ):
            return
        if can_defer(source.n_rows * len(self._local_names)):
            skipped = {*excluded, *selection.categorical, *selection.ordinal}
            names = [
                name
                for name in self._local_names
                if name not in skipped and is_integer_or_float(source.get_column_type(name))
            ]
            possible_ids = self._find_possible_ids(names)
            self.pending = start_reading(
                source, [name for name in names if name not in possible_ids]
            )

    def _find_possible_ids(self, names: list[str]) -> set[str]:
        """Return the columns that may be excluded as IDs, judging by their names and first rows."""
        types = {
            name: self._source.get_column_type(name)
            for name in names
            if name in self._id_candidates
        }
        integer_types = {name: item for name, item in types.items() if pa.types.is_integer(item)}
        prefix = (
            next(self._source.iter_frames(integer_types, (), PREFIX_ROWS)).columns
            if integer_types
            else {}
        )
        n_rows = self._source.n_rows or 0
        return {name for name in types if is_saved_index(name)} | {
            name for name, values in prefix.items() if may_count_rows(values, n_rows)
        }

    def read_initial_frame(self, extra_names: list[str]) -> Frame:
        """Read the `extra_names` columns, and the local features unless they are to be spilled."""
        if self.is_spilling or not self._local_names:
            # At least one column must be read to count the rows.
            return self._source.read(extra_names or self._selection.features[:1])
        names = [
            name
            for name in dict.fromkeys([*self._local_names, *extra_names])
            if name not in self.pending
        ]
        if not names:
            return Frame(n_rows=self._source.n_rows or 0, columns={})
        return self._source.read(names)

    def convert_features(
        self, initial_frame: Frame, row_mask: Array | None, weights: Array | None
    ) -> list[ConvertedFeature | str]:
        """Return each selected feature at the rows of `row_mask`, or the reason to exclude it."""
        has_weight = None if weights is None or weights.all() else weights > 0
        names = self._get_local_names()
        if self._features_per_read is None:
            results = self._convert_columns(initial_frame.columns, names, row_mask, has_weight)
        else:
            initial_frame.columns.clear()
            results = self._convert_and_spill(names, self._features_per_read, row_mask, has_weight)
        if self._communicator.size == 1:
            return results
        by_rank = self._communicator.all_gather([_strip_values(item) for item in results])
        by_rank[self._communicator.rank] = results
        return [item for rank_results in by_rank for item in rank_results]

    def get_feature_shard(self) -> range | None:
        """Return the indices of this process's features after exclusions; None if it has all."""
        if self._communicator.size == 1:
            return None
        start = len(self._preceding_names.intersection(self._selection.features))
        return range(start, start + len(self._get_local_names()))

    def _get_local_names(self) -> list[str]:
        remaining = set(self._selection.features)
        return [name for name in self._local_names if name in remaining]

    def _convert_and_spill(
        self,
        names: list[str],
        features_per_read: int,
        row_mask: np.ndarray | None,
        has_weight: np.ndarray | None,
    ) -> list[ConvertedFeature | str]:
        file, results = ScratchFile(), []
        with ExitStack() as cleanup:
            cleanup.callback(file.close)
            for start in range(0, len(names), features_per_read):
                batch = names[start : start + features_per_read]
                columns = self._source.read(batch).columns
                results += [
                    _spill_feature(item, file)
                    for item in self._convert_columns(columns, batch, row_mask, has_weight)
                ]
                pa.default_memory_pool().release_unused()
            cleanup.pop_all()
        return results

    def _convert_columns(
        self,
        columns: dict[str, ColumnValues],
        names: list[str],
        row_mask: np.ndarray | None,
        has_weight: np.ndarray | None,
    ) -> list[ConvertedFeature | str]:
        def convert_column(name: str) -> ConvertedFeature | str:
            if name in self.pending:
                feature = Feature(
                    name=name, kind=FeatureKind.NUMERIC, type=self._source.get_column_type(name)
                )
                return ConvertedFeature(feature=feature, column=self.pending[name])
            values = columns.pop(name)  # so that its chunks are freed after conversion
            if name in self._id_candidates and (reason := describe_row_counter(name, values)):
                return reason
            values = values if row_mask is None else filter_rows(values, row_mask)
            return convert_feature(name, values, self._selection, has_weight)

        if any(
            len(values) >= _MIN_ROWS_FOR_THREADS and is_arrow(values) for values in columns.values()
        ):
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                return list(pool.map(convert_column, names))
        return list(map(convert_column, names))


def _estimate_itemsize(arrow_type: pa.DataType | None) -> int:
    if arrow_type is None:
        return _CATEGORY_CODE_BYTES
    is_fixed_width = pa.types.is_primitive(arrow_type) or pa.types.is_decimal(arrow_type)
    return max(arrow_type.bit_width // 8, 1) if is_fixed_width else _CATEGORY_CODE_BYTES


def _spill_feature(item: ConvertedFeature | str, file: ScratchFile) -> ConvertedFeature | str:
    if isinstance(item, str):
        return item
    assert isinstance(item.column, Column)  # a read that spills is never deferred
    return item._replace(column=SpilledColumn.from_column(item.column, file))


def _strip_values(item: ConvertedFeature | str) -> ConvertedFeature | str:
    """Return the feature without its values, which other processes do not need."""
    if isinstance(item, str):
        return item
    assert not isinstance(item.column, PendingColumn)  # a sharded read is never deferred
    empty = Column(values=np.empty(0, item.column.values.dtype))
    return item._replace(column=empty, values_by_rank=None)
