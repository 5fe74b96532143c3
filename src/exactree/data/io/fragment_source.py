"""A table that consists of one or more fragments, with their partition keys as columns."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import get_storage_type, get_type_family, is_ordered_dictionary
from exactree.data.conversion import decode_dictionary
from exactree.data.io.base import ExpectedTypes, Frame, Source, check_names, iter_row_slices
from exactree.data.io.conditions import Condition, list_columns
from exactree.data.io.fragment import Fragment
from exactree.data.io.partitions import PartitionFilter, PartitionKeys
from exactree.data.validation import check_row_count, emit_data_warning, format_repr
from exactree.errors import DataError
from exactree.utils.threads import map_in_threads

NO_KEYS = PartitionKeys()


@dataclass
class RowBatch:
    """Consecutive tables with one schema, so that small files are converted together."""

    first_row: int  # the index of the first row within its fragment
    tables: list[pa.Table] = field(default_factory=list)
    row_counts: Counter[int] = field(default_factory=Counter)  # by fragment index
    n_rows: int = 0

    def get_columns(
        self, defaults: dict[str, pa.ChunkedArray | None]
    ) -> dict[str, pa.ChunkedArray]:
        """Return each column of `defaults`. One that the tables lack has its fragment's default."""
        table = pa.concat_tables(self.tables)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name in defaults.keys() - columns.keys():
            if (values := defaults[name]) is None:
                columns[name] = pa.chunked_array([pa.nulls(self.n_rows)])
            else:
                fragment_indices = np.repeat([*self.row_counts], [*self.row_counts.values()])
                columns[name] = values.take(fragment_indices)
        return {name: columns[name] for name in defaults}


class FragmentSource(Source):
    def __init__(
        self,
        fragments: list[Fragment],
        keys: PartitionKeys,
        is_remote: bool,
        names: list[str] | None,
    ) -> None:
        """`names` defaults to the columns of all `fragments`, followed by the `keys`."""
        self._fragments, self._keys, self._is_remote = fragments, keys, is_remote
        self._name_sets = [set(fragment.names) for fragment in fragments]
        all_names = dict.fromkeys(chain(*(fragment.names for fragment in fragments), keys.values))
        later_names = [name for name in all_names if name not in self._name_sets[0]]
        self.names = names or [*fragments[0].names, *later_names]
        self.index_columns = {name for fragment in fragments for name in fragment.index_columns}
        self.is_columnar = fragments[0].is_columnar
        self.declared_categories = dict(fragments[0].declared_categories)
        self.dictionary_columns = dict(
            chain(*(each.dictionary_columns.items() for each in fragments))
        )

    @classmethod
    def open[Item](
        cls,
        items: Sequence[Item],
        open_item: Callable[[Item], Fragment],
        condition: Condition,
        keys: PartitionKeys = NO_KEYS,
        is_remote: bool = False,
        names: list[str] | None = None,
    ) -> Self:
        """Open the rows that satisfy `condition`, without opening the partitions it excludes."""
        partition_filter = PartitionFilter(condition, keys)
        # A file's own column takes precedence over a key in its path.
        stored_names = set(open_item(items[0]).names if keys.texts else ())
        indices = [
            index for index in range(len(items)) if partition_filter.may_match(index, stored_names)
        ] or [0]

        def open_rows(index: int) -> Fragment:
            fragment = open_item(items[index])
            fragment.set_condition(partition_filter.get_residual(index, fragment.names))
            return fragment

        fragments = list(_map_files(open_rows, indices, is_remote))
        source = cls(fragments, keys.take(indices), is_remote, names)
        source.check_columns(list_columns(condition))
        return source

    def split_by_file(self) -> list[Self]:
        """Return one source per file, each with the columns and key types of the entire table."""
        return [
            type(self)([fragment], self._keys.take([index]), self._is_remote, self.names)
            for index, fragment in enumerate(self._fragments)
        ]

    @cached_property
    def n_rows(self) -> int | None:  # type: ignore[override]
        if not self.is_columnar:  # only a table in memory knows its length, and it is one fragment
            return self._fragments[0].n_rows
        return sum(_map_files(Fragment.count_rows, self._fragments, self._is_remote))

    def check_columns(self, names: Collection[str]) -> None:
        super().check_columns(names)
        for fragment, columns in zip(self._fragments, self._name_sets, strict=True):
            if len(columns) < len(fragment.names):
                check_names(columns.intersection(names), fragment.names)

    def get_column_type(self, name: str) -> pa.DataType | None:
        """Return a type that can store the column's values from every fragment."""
        descriptions = {
            fragment.schema.field(name).type: fragment.description
            for fragment in self._find_fragments(name, has_column=True)
        }
        keys = self._keys.values.get(name)
        return _unify_types(name, descriptions) if descriptions or keys is None else keys.type

    def read(self, names: Sequence[str]) -> Frame:
        defaults = self._get_defaults(dict.fromkeys(names))
        batches = list(self._iter_batches([*defaults], None))
        parts = [batch.get_columns(defaults) for batch in batches]
        descriptions = [self._fragments[min(batch.row_counts)].description for batch in batches]
        total = RowBatch(first_row=0, n_rows=sum(batch.n_rows for batch in batches))
        while batches:  # removed, so that `_convert_columns` can free each column
            total.row_counts.update(batches.pop(0).row_counts)
        check_row_count(total.n_rows)
        columns = {
            name: _concatenate(name, [part.pop(name) for part in parts], descriptions)
            for name in defaults
        }
        return Frame(n_rows=total.n_rows, columns=self._convert_columns(columns, total, {}))

    def iter_frames(
        self, expected_types: ExpectedTypes, keep: Sequence[str], batch_size: int
    ) -> Iterator[Frame]:
        defaults, kept_defaults = map(self._get_defaults, (expected_types, dict.fromkeys(keep)))
        kept_types: dict[str, pa.DataType] = {}
        for batch in self._iter_batches([*(defaults | kept_defaults)], batch_size):
            kept = batch.get_columns(kept_defaults)
            kept_types = kept_types or {
                name: self._get_kept_type(name, kept[name]) for name in keep
            }
            kept = {name: _cast_column(name, kept[name], kept_types[name]) for name in keep}
            columns = self._convert_columns(batch.get_columns(defaults), batch, expected_types)
            yield Frame(n_rows=batch.n_rows, columns=columns, kept_columns=pa.table(kept))

    def _convert_columns(
        self, columns: dict[str, pa.ChunkedArray], batch: RowBatch, expected_types: ExpectedTypes
    ) -> dict[str, pa.ChunkedArray]:
        """An untyped format parses its text here."""
        return columns

    def _get_defaults(self, expected_types: ExpectedTypes) -> dict[str, pa.ChunkedArray | None]:
        """Return each column's partition keys in the expected type, or None if it is not a key."""
        return {
            name: self._keys.get_values(name, arrow_type) if name in self._keys.values else None
            for name, arrow_type in expected_types.items()
        }

    def _get_kept_type(self, name: str, first_values: pa.ChunkedArray) -> pa.DataType:
        """Only the values of an INT96 column show whether it has nanoseconds."""
        has_nanoseconds = first_values.type == pa.timestamp("ns")
        return first_values.type if has_nanoseconds else FragmentSource.get_column_type(self, name)

    def _iter_batches(self, names: list[str], batch_size: int | None) -> Iterator[RowBatch]:
        """Yield at least one batch. Without a `batch_size`, files are read in parallel."""
        self._warn_absent_columns(names)

        def read_fragment(index: int) -> Iterable[pa.Table]:
            stored_names = [name for name in names if name in self._name_sets[index]]
            tables = self._fragments[index].iter_selected_rows(stored_names, batch_size)
            if batch_size is None:
                return list(tables)
            return (
                table[rows] for table in tables for rows in iter_row_slices(len(table), batch_size)
            )

        indices, batch = range(len(self._fragments)), RowBatch(first_row=0)
        results = (
            map(read_fragment, indices)
            if batch_size
            else _map_files(read_fragment, indices, self._is_remote)
        )
        for index, tables in enumerate(results):
            first_row = 0
            for table in tables:
                is_full = batch_size and batch.n_rows + len(table) > batch_size
                if is_full or (batch.tables and table.schema != batch.tables[0].schema):
                    yield batch
                    batch = RowBatch(first_row)
                batch.tables.append(table)
                batch.row_counts[index] += len(table)
                batch.n_rows, first_row = batch.n_rows + len(table), first_row + len(table)
        yield batch

    def _find_fragments(self, name: str, has_column: bool) -> list[Fragment]:
        pairs = zip(self._fragments, self._name_sets, strict=True)
        return [fragment for fragment, columns in pairs if (name in columns) == has_column]

    def _warn_absent_columns(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._keys.values and (
                absent := self._find_fragments(name, has_column=False)
            ):
                emit_data_warning(
                    f"{len(absent):,} of {len(self._fragments):,} files, such as "
                    f"{absent[0].description}, have no column {format_repr(name)}. Its values are "
                    "missing in their rows."
                )


def _map_files[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], is_remote: bool
) -> Iterator[Result]:
    """Apply `function` to each file in threads, of which more are used to hide network latency."""
    return map_in_threads(function, items, max(pa.cpu_count(), pa.io_thread_count() * is_remote))


def _concatenate(
    name: str, parts: list[pa.ChunkedArray], descriptions: list[str]
) -> pa.ChunkedArray:
    """Concatenate the `parts` of a column, from the files that `descriptions` name."""
    arrow_type = _unify_types(
        name, dict(zip((part.type for part in parts), descriptions, strict=True))
    )
    chunks = [chunk for part in parts for chunk in _cast_column(name, part, arrow_type).chunks]
    return pa.chunked_array(chunks, arrow_type)


def _unify_types(name: str, descriptions: dict[pa.DataType, str]) -> pa.DataType:
    """Return the common type of a column. `descriptions` maps each type to a file that has it."""
    types = [arrow_type for arrow_type in descriptions if arrow_type != pa.null()]
    if len(types) <= 1:
        return types[0] if types else pa.null()
    if (common := _find_common_type(types)) is not None:
        return common
    first = types[0]
    other = next((other for other in types if _find_common_type([first, other]) is None), types[-1])
    raise DataError(
        f"Column {format_repr(name)} has type {first} in {descriptions[first]}, but {other} in "
        f"{descriptions[other]}. Convert it to one type, or exclude it with `ignore`."
    )


def _find_common_type(types: list[pa.DataType]) -> pa.DataType | None:
    if len({get_type_family(arrow_type) for arrow_type in types}) > 1:
        return None
    if not all(map(is_ordered_dictionary, types)):
        types = [get_storage_type(arrow_type) for arrow_type in types]
    if all(pa.types.is_timestamp(arrow_type) and arrow_type.tz for arrow_type in types):
        types = [pa.timestamp(arrow_type.unit, types[0].tz) for arrow_type in types]
    try:
        schemas = [pa.schema({"column": arrow_type}) for arrow_type in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _cast_column(name: str, values: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.ChunkedArray:
    if values.type == arrow_type:
        return values
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), arrow_type)])
    try:
        is_dictionary = pa.types.is_dictionary(arrow_type)
        return (values if is_dictionary else decode_dictionary(values)).cast(arrow_type)
    except pa.ArrowException as error:
        raise DataError(
            f"The files differ in the type of column {format_repr(name)}, and {arrow_type} cannot "
            "represent all its values. Convert it to one type, or exclude it with `ignore`."
        ) from error
