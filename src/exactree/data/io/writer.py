"""Writes predictions to Parquet or CSV, one batch at a time."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import TypeFamily, get_type_family
from exactree.data.conversion import decode_dictionary, from_storage_values
from exactree.data.validation import format_repr
from exactree.errors import DataError
from exactree.utils.files import atomic_write

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[+-]([\d.,]*)([eE][+-]?\d+)?\s*$"


def write_table(path: str | os.PathLike[str], batches: Iterable[pa.Table]) -> int:
    """Atomically write one or more `batches` of the same schema. Return the number of rows."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".parquet", ".pq", ".csv"):
        raise DataError(
            f"Cannot infer the output format of {path}. It must end in .parquet or .csv."
        )
    tables = iter(batches)
    if suffix == ".csv":
        from pyarrow.csv import CSVWriter as Writer

        tables = (_prepare_for_csv(table) for table in tables)
    else:
        from pyarrow.parquet import ParquetWriter as Writer
    n_rows = 0
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        first = next(tables, None)
        if first is None:
            raise DataError(f"There is nothing to write to {path}.")
        with Writer(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
                n_rows += table.num_rows
    return n_rows


def _prepare_for_csv(table: pa.Table) -> pa.Table:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if get_type_family(column.type) is None:
            raise DataError(
                f"CSV cannot store column {format_repr(name)} of type {column.type}. Write Parquet."
            )
        column = decode_dictionary(column)
        columns.append(
            _escape_formulas(column) if get_type_family(column.type) is TypeFamily.TEXT else column
        )
    names = _escape_formulas(from_storage_values(table.column_names, pa.string()))
    return pa.table(columns, names=names.to_pylist())


def _escape_formulas(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    escaped = pc.replace_substring_regex(texts, _FORMULA_START, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, _SIGNED_NUMBER), texts, escaped)
