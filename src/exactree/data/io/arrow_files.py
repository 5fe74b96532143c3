"""Parquet and Arrow IPC files."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from exactree.data.arrow_types import get_storage_type
from exactree.data.conversion import to_numeric_column
from exactree.data.io.conditions import Condition
from exactree.data.io.fragment import Fragment, wrap_in_tables
from exactree.data.io.row_filter import build_pushdown_expression
from exactree.data.validation import format_repr, translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location

_STRING_TYPES = (pa.string(), pa.large_string())
_STREAM_BUFFER_BYTES = 2**18


class ParquetFile(Fragment):
    is_columnar, _is_filtered = True, False

    def __init__(self, location: Location) -> None:
        with translate_read_errors(location), location.open() as handle:
            # In Arrow's default unit, nanoseconds, years outside 1677 to 2262 wrap around.
            file = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us")
            super().__init__(file.schema_arrow, str(location), file.metadata.num_rows)
            self._location, self._n_bytes = location, handle.size()
            self.dictionary_columns = _find_dictionary_columns(file.metadata)
        self._row_groups, self._n_stored_rows = (
            [*range(file.num_row_groups)],
            file.metadata.num_rows,
        )
        # A local footer is cheap to read again, and those of a large dataset would fill the memory.
        self._metadata = None if location.store is None else file.metadata
        has_timestamps = any(map(pa.types.is_timestamp, self.schema.types))
        self._int96_names = _find_int96_columns(file.metadata) if has_timestamps else set()

    def skip_unmatched(self, condition: Condition) -> None:
        import pyarrow.dataset as ds  # it imports pandas, which is slower than most reads

        schema = pa.schema(field for field in self.schema if field.name not in self._int96_names)
        with self._location.open() as handle:
            fragment = ds.ParquetFileFormat().make_fragment(handle)
            row_groups = fragment.subset(build_pushdown_expression(condition, schema)).row_groups
        self._row_groups, self._is_filtered = [row_group.id for row_group in row_groups], True
        self._n_stored_rows = sum(row_group.num_rows for row_group in row_groups)

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterator[pa.Table]:
        int96_names = [name for name in names if name in self._int96_names]
        nanosecond_tables = self._read_tables(int96_names, batch_size, "ns")
        n_rows = 0
        for table in self._read_tables(names, batch_size, "us"):
            if int96_names:
                table = self._restore_nanoseconds(table, next(nanosecond_tables))
            n_rows += table.num_rows
            yield table
        if n_rows != self._n_stored_rows:
            raise OSError(
                f"it has {n_rows:,} rows, but its footer declared {self._n_stored_rows:,}"
            )

    def _read_tables(
        self, names: list[str], batch_size: int | None, int96_unit: str
    ) -> Iterator[pa.Table]:
        # A filter, or a store's buffering, would otherwise need memory for all row groups at once.
        is_separate = self._location.store is not None if batch_size else self._is_filtered
        groups = [[index] for index in self._row_groups] if is_separate else [self._row_groups]
        with self._open_reader(names, batch_size, int96_unit) as file:
            for indices in filter(None, groups):
                if batch_size is None:
                    yield file.read_row_groups(indices, names)
                else:
                    yield from wrap_in_tables(file.iter_batches(batch_size, indices, names))

    @contextmanager
    def _open_reader(
        self, names: list[str], batch_size: int | None, int96_unit: str
    ) -> Iterator[pq.ParquetFile]:
        with self._location.open() as handle:
            if handle.size() != self._n_bytes:
                raise OSError("it was modified during the read")
            metadata = self._metadata or pq.read_metadata(handle)
            # Parquet dictionary-encodes strings, and they are fastest to read without decoding.
            strings = {name for name in names if self.schema.field(name).type in _STRING_TYPES}
            is_whole = batch_size is None
            yield pq.ParquetFile(
                handle,
                metadata=metadata,
                read_dictionary=_exclude_delta_encoded(metadata, strings) if is_whole else None,
                pre_buffer=self._location.store is not None,
                buffer_size=0 if is_whole else _STREAM_BUFFER_BYTES,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )

    def _restore_nanoseconds(self, table: pa.Table, nanosecond_table: pa.Table) -> pa.Table:
        """Replace each column that microseconds would round with that of `nanosecond_table`."""
        for name in nanosecond_table.column_names:
            coarse, fine = (
                to_numeric_column(source[name].cast(pa.int64()).fill_null(0)).values
                for source in (table, nanosecond_table)
            )
            if (coarse * 1000 == fine).all():  # both sides wrap around in the same way
                continue
            if (fine // 1000 != coarse).any():
                raise DataError(
                    f"Column {format_repr(name)} of {self.description} has both nanoseconds and "
                    "years outside 1677 to 2262, which no timestamp type can store. Round it to "
                    "microseconds, or exclude it with `ignore`."
                )
            table = table.set_column(
                table.schema.get_field_index(name), name, nanosecond_table[name]
            )
        return table


def check_int96_range(file: Any, names: set[str]) -> None:
    """Raise DataError if a dataset's `file` reads INT96 values of `names` that wrap around."""
    int96_names = [
        name
        for name in names & _find_int96_columns(file.metadata)
        if file.physical_schema.field(name).type == pa.timestamp("ns")
    ]
    with file.open() as handle:
        reader = pq.ParquetFile(handle, metadata=file.metadata, coerce_int96_timestamp_unit="us")
        for name in int96_names:
            try:
                for batch in reader.iter_batches(columns=[name]):
                    batch[0].cast(pa.timestamp("ns"))
            except pa.ArrowInvalid:
                raise DataError(
                    f"Column {format_repr(name)} of {file.path} has years outside 1677 to 2262, "
                    "which this dataset misreads. Pass the path, or open the dataset with "
                    "format=ParquetFileFormat(coerce_int96_timestamp_unit='us')."
                ) from None


def _find_int96_columns(metadata: pq.FileMetaData) -> set[str]:
    return {leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96"}


def _exclude_delta_encoded(metadata: pq.FileMetaData, names: set[str]) -> list[str]:
    """Return those of `names` that Arrow can read as dictionaries."""
    leaves = enumerate(metadata.schema) if names else ()
    return [
        leaf.path
        for index, leaf in leaves
        if leaf.path in names
        and not any(
            encoding.startswith("DELTA")
            for row_group in range(metadata.num_row_groups)
            for encoding in metadata.row_group(row_group).column(index).encodings
        )
    ]


def _find_dictionary_columns(metadata: pq.FileMetaData) -> dict[str, bool]:
    """Arrow restores only the dictionaries of strings, but its saved schema lists all of them."""
    if (encoded := (metadata.metadata or {}).get(b"ARROW:schema")) is None:
        return {}
    return {
        field.name: field.type.ordered
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
        if pa.types.is_dictionary(field.type) and get_storage_type(field.type) != pa.string()
    }


class IpcFile(Fragment):
    """Either of Arrow's formats: the file (Feather) or the stream."""

    def __init__(self, location: Location) -> None:
        self._location = location
        with translate_read_errors(location), location.open() as handle:
            super().__init__(_open_ipc(handle, []).schema, str(location))

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        with self._location.open() as handle:
            batches = reader = _open_ipc(handle, [*map(self.schema.get_field_index, names)])
            if isinstance(reader, pa.RecordBatchFileReader):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for table in wrap_in_tables(batches):
                table.validate(full=True)  # the format has no checksum, and offsets are trusted
                yield table


def _open_ipc(handle: pa.NativeFile, field_indices: list[int]) -> Any:
    """Without `field_indices`, the reader has every field."""
    open_reader = pa.ipc.open_file if handle.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
    handle.seek(0)
    return open_reader(handle, options=pa.ipc.IpcReadOptions(included_fields=field_indices))
