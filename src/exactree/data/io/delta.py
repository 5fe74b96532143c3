"""Delta Lake tables. `deltalake` resolves the snapshot, and Arrow decodes its Parquet files.

The library's Arrow dataset rejects deletion vectors and column mapping. Its own scanner has no
fixed row order, which a read of a few columns at a time, or on several workers, requires.
"""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import PyFileSystem

from exactree.data.arrow_types import get_storage_type, get_type_family
from exactree.data.io.arrow import TableFragment
from exactree.data.io.arrow_files import ParquetFile
from exactree.data.io.conditions import ALWAYS, Comparison, Condition, substitute_comparisons
from exactree.data.io.fragment import Fragment
from exactree.data.io.fragment_source import FragmentSource
from exactree.data.io.partitions import PartitionKeys
from exactree.data.validation import format_list, translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location, ObjectStore, parse_location

# The reader features that `DeltaFile` implements, or that affect only the log or nested columns.
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "variantType-preview", "variantShredding"),
}


def open_table(table: Location | DeltaTable, condition: Condition) -> FragmentSource:
    root = table if isinstance(table, Location) else _get_root(table)
    with translate_read_errors(root, Exception):  # the library also raises plain exceptions
        table = DeltaTable(root.name) if isinstance(table, Location) else table
        if features := sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
            raise DataError(
                f"{root} uses the Delta Lake features {format_list(features)}, which exactree "
                "cannot read. Pass DeltaTable(path).scan() instead."
            )
        schema = pa.schema(table.schema().to_arrow())
        mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        actions = pa.table(table.get_add_actions(flatten=False))
        paths = [*map(unquote, actions["path"].to_pylist())]
        row_masks = _read_row_masks(table, actions, paths)
        partition_names = table.metadata().partition_columns
    if not paths:
        return FragmentSource.open([schema.empty_table()], TableFragment, condition)
    # A column that was added after a file was written is null in it.
    defaults = {
        field.name: pc.struct_field(actions["partition"], [field.name]).cast(field.type)
        if field.name in partition_names
        else pa.chunked_array([pa.nulls(len(paths), field.type)])
        for field in schema
    }
    stored_schema = pa.schema(field for field in schema if field.name not in partition_names)
    stores: dict[str, ObjectStore] = {}

    def open_file(index: int) -> Fragment:
        path = paths[index]  # absolute in a shallow clone of another table
        location = parse_location(path, stores) if ":/" in path else root.join(path)
        return DeltaFile(location, stored_schema, mapping_mode, row_masks[index])

    keys, is_remote = PartitionKeys(defaults), root.store is not None
    return FragmentSource.open(
        range(len(paths)), open_file, condition, keys, is_remote, schema.names
    )


def _get_root(table: DeltaTable) -> Location:
    """Return the table's directory, with the credentials that the object was given."""
    uri = table.table_uri.rstrip("/")
    if uri.startswith("file:"):
        return parse_location(uri)
    with translate_read_errors(uri, Exception):
        filesystem = PyFileSystem(DeltaStorageHandler(uri, table._storage_options))
    return Location(uri, ObjectStore(uri=uri, filesystem=filesystem, root=""))


def _read_row_masks(
    table: DeltaTable, actions: pa.Table, paths: list[str]
) -> list[pa.BooleanArray | None]:
    """Return each file's mask of the rows that remain, or None if it has no deletion vector."""
    if "deletion_vector" not in actions.column_names:
        return [None] * len(paths)
    vectors, root = pa.table(table.deletion_vectors()), unquote(table.table_uri).rstrip("/")
    uris = map(unquote, vectors["filepath"].to_pylist())
    by_uri = dict(zip(uris, vectors["selection_vector"], strict=True))
    has_vector = actions["deletion_vector"].is_valid().to_pylist()
    # Copy each slice, or a file would be pickled with the masks of all files.
    return [
        pa.concat_arrays([by_uri[path if ":/" in path else f"{root}/{path}"].values])
        if is_masked
        else None
        for path, is_masked in zip(paths, has_vector, strict=True)
    ]


class DeltaFile(Fragment):
    """A Parquet file with the table's column names and types, and without deleted rows."""

    is_columnar = True

    def __init__(
        self, location: Location, schema: pa.Schema, mapping_mode: str, row_mask: pa.Array | None
    ) -> None:
        self._file = ParquetFile(location)
        self._physical_names = _map_columns(schema, self._file.schema, mapping_mode)
        n_rows = self._file.n_rows or 0
        if row_mask is not None:  # a mask may end at the last deleted row
            row_mask = pa.concat_arrays([row_mask, pa.repeat(True, n_rows - len(row_mask))])
            n_rows = row_mask.true_count
        super().__init__(pa.schema(map(schema.field, self._physical_names)), str(location), n_rows)
        self._row_mask = row_mask

    def skip_unmatched(self, condition: Condition) -> None:
        def rename_column(comparison: Comparison) -> Condition:
            field = self._file.schema.field(self._physical_names[comparison.column])
            # A literal is rounded to its column's type, which differs if that was widened.
            is_same = field.type == self.schema.field(comparison.column).type
            return replace(comparison, column=field.name) if is_same else ALWAYS

        if self._row_mask is None:  # otherwise it indexes the rows of all row groups
            self._file.skip_unmatched(substitute_comparisons(condition, rename_column))

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterator[pa.Table]:
        stored, start = [self._physical_names[name] for name in names], 0
        for table in self._file.iter_tables(stored or self._file.names[:1], batch_size):
            if self._row_mask is not None:
                table = table.filter(self._row_mask[start : (start := start + table.num_rows)])
            columns = [*map(self._cast_column, names, map(table.column, stored))]
            yield pa.table(columns, names) if names else table.select([])

    def _cast_column(self, name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
        arrow_type = self.schema.field(name).type
        is_same = get_type_family(arrow_type) and get_storage_type(values.type) == arrow_type
        return values if is_same else values.cast(arrow_type)


def _map_columns(schema: pa.Schema, file_schema: pa.Schema, mapping_mode: str) -> dict[str, str]:
    """Return the file's name for each of the table's columns that it has."""

    def get_key(field: pa.Field, metadata_key: bytes | None) -> bytes:
        key = (field.metadata or {}).get(metadata_key, b"") if metadata_key else field.name.encode()
        return key.lower()  # Delta Lake's column names are case-insensitive

    table_key, file_key = {
        "name": (b"delta.columnMapping.physicalName", None),
        "id": (b"delta.columnMapping.id", b"PARQUET:field_id"),
    }.get(mapping_mode.lower(), (None, None))
    names = {get_key(field, file_key): field.name for field in file_schema}
    keys = {field.name: get_key(field, table_key) for field in schema}
    return {name: names[key] for name, key in keys.items() if key in names}
