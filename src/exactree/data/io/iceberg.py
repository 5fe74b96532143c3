"""Iceberg tables, which `pyiceberg` plans and reads one data file at a time."""

import re
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFile, PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable, Table

from exactree.data.arrow_types import get_storage_type
from exactree.data.io.arrow import TableFragment
from exactree.data.io.conditions import Comparison, Condition
from exactree.data.io.fragment import Fragment
from exactree.data.io.fragment_source import FragmentSource
from exactree.data.io.lakehouse import ICEBERG_METADATA_PATTERN
from exactree.data.io.row_filter import build_pushdown_expression
from exactree.data.validation import translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location, ObjectStore, parse_location

_PREDICATES = {
    "=": expressions.EqualTo,
    "!=": expressions.NotEqualTo,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
}


def open_table(table: Location | Table, condition: Condition) -> FragmentSource:
    description = str(table) if isinstance(table, Location) else table.location()
    with translate_read_errors(description, Exception):  # the library has no base exception class
        table = _load_table(table) if isinstance(table, Location) else table
        fields = table.schema().as_arrow()
        schema = pa.schema((field.name, get_storage_type(field.type)) for field in fields)
        try:
            tasks = list(table.scan(_build_row_filter(condition, schema)).plan_files())
        except TypeError:  # pyiceberg cannot order a null partition value
            tasks = list(table.scan().plan_files())
    if not tasks:
        return FragmentSource.open([schema.empty_table()], TableFragment, condition)
    is_remote = "://" in description and not description.startswith("file:")
    return FragmentSource.open(
        tasks, partial(IcebergFile, table, schema), condition, is_remote=is_remote
    )


class _LocationFileIO(PyArrowFileIO):
    """Opens files as exactree does. The base class ignores the AWS region and endpoint settings."""

    def __init__(self) -> None:
        super().__init__()
        self._stores: dict[str, ObjectStore] = {}

    def new_input(self, location: str) -> PyArrowFile:
        # Iceberg's file: locations are not percent-encoded.
        parsed = parse_location(re.sub("^file:(//)?", "", location), self._stores)
        if parsed.store is None:
            return super().new_input(parsed.name)
        return PyArrowFile(location, parsed.path, parsed.store.filesystem)


def _load_table(location: Location) -> Table:
    is_metadata = ICEBERG_METADATA_PATTERN.fullmatch(location.basename)
    metadata_location = (location if is_metadata else _find_current_metadata(location)).name
    io = _LocationFileIO()
    return StaticTable(
        identifier=("exactree", metadata_location),
        metadata=FromInputFile.table_metadata(io.new_input(metadata_location)),
        metadata_location=metadata_location,
        io=io,
        catalog=NoopCatalog("exactree"),
    )


def _find_current_metadata(table: Location) -> Location:
    """Return the metadata file with the highest version: v7.metadata.json or 00007-UUID...."""
    directory = table.join("metadata")
    names_by_version: dict[int, list[str]] = {}
    for name in filter(ICEBERG_METADATA_PATTERN.fullmatch, directory.list_files()):
        if match := re.match(r"v(\d+)\.|(\d{5,7})-", name):
            names_by_version.setdefault(int(match[1] or match[2]), []).append(name)
    latest = names_by_version.get(max(names_by_version, default=0), [])
    # Two first versions remain if a table was dropped, and created again at the same location.
    if len(latest) != 1 or len(names_by_version.get(0, ())) > 1:
        raise DataError(
            f"Only its catalog can identify the current version of the Iceberg table {table}. Pass "
            "the table that pyiceberg loads from the catalog, or the current *.metadata.json file."
        )
    return directory.join(latest[0])


def _build_row_filter(condition: Condition, schema: pa.Schema) -> expressions.BooleanExpression:
    def build_constant(value: bool) -> expressions.BooleanExpression:
        return expressions.AlwaysTrue() if value else expressions.AlwaysFalse()

    def build_comparison(item: Comparison, literal: pa.Scalar) -> expressions.BooleanExpression:
        if "." in item.column:  # a period selects a nested field
            return expressions.AlwaysTrue()
        return _PREDICATES[item.operator](item.column, literal.as_py())

    return build_pushdown_expression(condition, schema, build_comparison, build_constant)


class IcebergFile(Fragment):
    """A data file with the table's current schema, and without its deleted rows."""

    is_columnar = True

    def __init__(self, table: Table, schema: pa.Schema, task: FileScanTask) -> None:
        n_rows = None if task.delete_files else task.file.record_count
        super().__init__(schema, task.file.file_path, n_rows)
        self._metadata, self._io, self._task = table.metadata, table.io, task
        self._row_filter: expressions.BooleanExpression = expressions.AlwaysTrue()

    def skip_unmatched(self, condition: Condition) -> None:
        self._row_filter = _build_row_filter(condition, self.schema)

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, names))
        with translate_read_errors(self.description, Exception):
            projection = self._metadata.schema().select(*names)
            scan = ArrowScan(self._metadata, self._io, projection, self._row_filter)
            for batch in scan.to_record_batches([self._task]):
                yield pa.Table.from_batches([batch]).select(names).cast(schema)
