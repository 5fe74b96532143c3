"""Selects the `Source` implementation for the argument `X`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.conversion import to_native_array
from exactree.data.io.arrow import DatasetFragment, ScannerFragment, StreamFragment, TableFragment
from exactree.data.io.base import Source
from exactree.data.io.conditions import ALWAYS, Condition, join_conditions, parse_condition
from exactree.data.io.discovery import DataFile, find_files
from exactree.data.io.fragment import Fragment
from exactree.data.io.fragment_source import FragmentSource
from exactree.data.io.lakehouse import DELTA, ICEBERG, LakehousePath, open_lakehouse_table
from exactree.data.io.memory import ArraySource, MappingSource, PandasSource, SparseSource
from exactree.data.io.partitions import PartitionKeys
from exactree.data.validation import DataTypeError
from exactree.errors import DataError, ParameterError
from exactree.utils.arrays import is_instance
from exactree.utils.locations import Location


@dataclass(frozen=True, eq=False)
class RowSelection:
    """The rows of an input that satisfy a condition."""

    table: Any
    condition: Condition


def select_rows(table: Any, where: str) -> RowSelection:
    """Select rows of a table, lazily. Partitions and row groups without a match are not read.

    Parameters
    ----------
    table : table-like
        Paths or URIs, a Delta Lake or Iceberg table, an Arrow table, dataset or stream, a Polars
        data frame, or the result of `select_rows`.
    where : str
        A condition in SQL syntax. It compares columns with literals by ``=``, ``!=``, ``<``,
        ``<=``, ``>``, ``>=``, ``IN``, ``BETWEEN`` and ``IS NULL``, and combines the results by
        ``AND``, ``OR`` and ``NOT``. A missing value satisfies only ``IS NULL``.

    Returns
    -------
    RowSelection
        An opaque object to pass wherever `table` is accepted.

    Raises
    ------
    ParameterError
        If `where` has a syntax error.

    Examples
    --------
    >>> import exactree
    >>> import pyarrow as pa
    >>> table = pa.table({"year": [2023, 2023, 2024], "x": [1, 2, 3], "y": ["a", "b", "a"]})
    >>> model = exactree.DecisionTreeClassifier(features=["x"])
    >>> model = model.fit(exactree.select_rows(table, "year < 2024"), "y")
    >>> model.predict(exactree.select_rows(table, "year = 2024")).tolist()
    ['b']
    """
    if not isinstance(where, str):
        raise ParameterError(f"where must be a string such as 'year < 2024', not {where!r}.")
    table, condition = _split_selection(table)
    return RowSelection(table, join_conditions(True, [condition, parse_condition(where)]))


def open_source(X: Any) -> Source:
    if isinstance(X, np.ndarray):
        return _open_array(X)
    if (source := open_files(X)) is not None:
        return source
    table, condition = _split_selection(X)
    source = _open_object(table)
    if isinstance(source, Fragment):
        return FragmentSource.open([source], lambda fragment: fragment, condition)
    if condition != ALWAYS:
        raise DataError(
            f"select_rows cannot filter a {type(table).__name__}. Select its rows with its own "
            "library, or pass an Arrow table."
        )
    return source


def open_files(X: Any) -> Any:
    """Return the source of paths, a lakehouse table or a selection of one; otherwise None."""
    table, condition = _split_selection(X)
    if isinstance(table, FragmentSource):
        return table
    if is_instance(table, "deltalake", "DeltaTable"):
        return open_lakehouse_table(table, DELTA, condition)
    if is_instance(table, "pyiceberg.table", "Table"):
        return open_lakehouse_table(table, ICEBERG, condition)
    items = table if isinstance(table, list | tuple) else [table]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    files = find_files([os.fsdecode(item) for item in items])
    if isinstance(files, LakehousePath):
        return open_lakehouse_table(files.location, files.format, condition)
    return _open_data_files(files, condition)


def _split_selection(X: Any) -> tuple[Any, Condition]:
    return (X.table, X.condition) if isinstance(X, RowSelection) else (X, ALWAYS)


def _open_data_files(files: list[DataFile], condition: Condition) -> Source:
    source_class = FragmentSource
    open_file: Callable[[Location], Fragment]
    # The file readers are slow to import.
    if (file_format := files[0].format) == "CSV":
        from exactree.data.io.csv import CsvSource, create_csv_opener

        source_class, open_file = CsvSource, create_csv_opener()
    else:
        from exactree.data.io.arff import ArffFile
        from exactree.data.io.arrow_files import IpcFile, ParquetFile

        open_file = {"Parquet": ParquetFile, "Arrow": IpcFile, "ARFF": ArffFile}[file_format]
    locations = [file.location for file in files]
    keys = PartitionKeys.from_texts([file.partition_keys for file in files])
    return source_class.open(locations, open_file, condition, keys, locations[0].store is not None)


def _open_object(X: Any) -> Source | Fragment:
    if isinstance(X, pa.Table | pa.RecordBatch):
        return TableFragment(X)
    if is_instance(X, "pandas", "DataFrame") or is_instance(X, "cudf", "DataFrame"):
        return PandasSource(X)
    if is_instance(X, "pyarrow.dataset", "Dataset"):
        return DatasetFragment(X)
    if is_instance(X, "pyarrow.dataset", "Scanner"):
        return ScannerFragment(X)
    if is_instance(X, "polars", "LazyFrame"):
        return StreamFragment(X.collect())
    if is_instance(X, "scipy.sparse", "sparray") or is_instance(X, "scipy.sparse", "spmatrix"):
        return SparseSource(X)
    if hasattr(X, "__arrow_c_stream__") and not _is_series(X):
        return StreamFragment(X)
    _reject_records_and_series(X)
    return MappingSource(X) if isinstance(X, Mapping) else _open_array(X)


def _reject_records_and_series(X: Any) -> None:
    is_record_list = isinstance(X, list | tuple) and len(X) and isinstance(X[0], Mapping)
    is_record = isinstance(X, Mapping) and any(map(np.isscalar, X.values()))
    if is_record_list or is_record:
        raise DataError(
            "Rows given as dicts are not a table. Pass pyarrow.Table.from_pylist([row, ...])."
        )
    if is_instance(X, "pandas", "Series") or is_instance(X, "cudf", "Series"):
        raise DataError(
            "Expected a table, got a Series. Reshape your data: frame.iloc[[i]] for a single row, "
            "or frame[[name]] for a single feature."
        )


def _open_array(X: Any) -> Source:
    array = to_native_array(X)
    if array.dtype.names:
        return MappingSource({name: array[name] for name in array.dtype.names})
    if array.ndim == 0 and array.dtype == object:
        raise DataTypeError(
            f"Cannot read a {type(X).__name__} as a table. "
            "Pass a path, an Arrow table, a data frame or a 2D array."
        )
    return ArraySource(array)


def _is_series(X: Any) -> bool:
    return isinstance(X, pa.ChunkedArray) or len(getattr(X, "shape", ())) == 1
