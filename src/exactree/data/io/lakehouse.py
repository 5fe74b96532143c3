"""Recognizes the directories of Delta Lake, Iceberg and Hudi tables.

They keep the files of deleted rows, so they must never be read as plain Parquet.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa

from exactree.data.io.base import Source
from exactree.data.io.conditions import Condition
from exactree.errors import DataError, format_install_hint
from exactree.utils.locations import Location
from exactree.utils.threads import map_in_threads

DELTA, ICEBERG, HUDI = "Delta Lake", "Iceberg", "Hudi"
ICEBERG_METADATA_PATTERN = re.compile(r"[^/]*\.metadata\.json(\.gz)?")

_FORMAT_BY_DIRECTORY = {"_delta_log": DELTA, ".hoodie": HUDI}
_MARKER_PATTERN = re.compile(
    rf"(.*?/)??(_delta_log|\.hoodie|metadata/{ICEBERG_METADATA_PATTERN.pattern})(/.*)?"
)
_EXTRAS_AND_LIBRARIES = {DELTA: ("delta", "deltalake"), ICEBERG: ("iceberg", "pyiceberg")}


class LakehousePath(NamedTuple):
    location: Location  # the table's directory, or an Iceberg metadata file
    format: str


def detect_lakehouse_table(location: Location) -> LakehousePath | None:
    if ICEBERG_METADATA_PATTERN.fullmatch(location.basename):
        return LakehousePath(location=location, format=ICEBERG)
    table_format = _detect_table_format(location) if location.is_directory() else None
    return None if table_format is None else LakehousePath(location=location, format=table_format)


def open_lakehouse_table(table: Any, table_format: str, condition: Condition) -> Source:
    """Open the current snapshot. `table` is a `Location`, or the library's table object."""
    if table_format == HUDI:
        raise DataError(
            f"{table} is a Hudi table, which exactree cannot read. Export its current snapshot to "
            "Parquet."
        )
    extra, library = _EXTRAS_AND_LIBRARIES[table_format]
    try:
        import_module(library)
    except ImportError as error:
        raise DataError(
            f"Reading the {table_format} table {table} requires {library}. "
            f"{format_install_hint(extra)}."
        ) from error
    return import_module(f"exactree.data.io.{extra}").open_table(table, condition)


def check_outside_tables(directories: Iterable[Location]) -> None:
    """Raise DataError if any of `directories` is the directory of a table, or is below one."""
    ancestors: dict[Location, None] = {}
    for directory in directories:
        while directory not in ancestors:
            ancestors[directory], directory = None, directory.parent

    def check_directory(directory: Location) -> None:
        with suppress(OSError):  # access may be limited to a prefix of the bucket
            if table_format := _detect_table_format(directory):
                raise _make_table_files_error(directory, table_format)

    is_remote = any(directory.store for directory in ancestors)
    list(map_in_threads(check_directory, ancestors, pa.io_thread_count() if is_remote else 1))


def reject_listed_tables(base: Location, listing: list[str], selected: list[str]) -> None:
    """Raise DataError if a `selected` file is in a table whose metadata is in `listing`."""
    markers = filter(None, map(_MARKER_PATTERN.fullmatch, listing))
    formats = {marker[1]: _FORMAT_BY_DIRECTORY.get(marker[2], ICEBERG) for marker in markers}
    for prefix, table_format in formats.items():
        if prefix and any(name.startswith(prefix) for name in selected):
            raise _make_table_files_error(base.join(prefix.rstrip("/")), table_format)


def _detect_table_format(directory: Location) -> str | None:
    markers = [*map(directory.join, [*_FORMAT_BY_DIRECTORY, "metadata"])]
    is_remote = directory.store is not None
    *is_present, has_metadata = map_in_threads(
        Location.is_directory, markers, len(markers) if is_remote else 1
    )
    if any(is_present):
        return next(compress(_FORMAT_BY_DIRECTORY.values(), is_present))
    names = markers[-1].list_files() if has_metadata else ()
    return ICEBERG if any(map(ICEBERG_METADATA_PATTERN.fullmatch, names)) else None


def _make_table_files_error(table: Location, table_format: str) -> DataError:
    return DataError(
        f"The input includes files of the {table_format} table {table}, which may contain deleted "
        "rows. Pass that table's directory alone, and select rows with --where or "
        "exactree.select_rows."
    )
