"""Inputs that are already in memory: arrays, sparse matrices and data frames."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.conversion import ARROW_TYPE_BY_DTYPE, ColumnValues, to_arrow, to_column_values
from exactree.data.io.base import EMPTY_TABLE, ExpectedTypes, Frame, Source, iter_row_slices
from exactree.data.schema import generate_column_names
from exactree.data.validation import MAX_COLUMNS, check_limit, format_repr
from exactree.errors import DataError
from exactree.utils.arrays import Array, is_device_array


class MemorySource(Source):
    """Columns that can be accessed one at a time, by index."""

    n_rows: int

    def __init__(self, n_rows: int, names: list[str], has_column_names: bool = True) -> None:
        self.n_rows, self.has_column_names = n_rows, has_column_names
        self.set_names(names)

    def set_names(self, names: list[str]) -> None:
        self.names = names
        self._index_by_name = {name: index for index, name in enumerate(names)}

    @abstractmethod
    def get_column(self, index: int) -> Any: ...

    def get_column_type(self, name: str) -> pa.DataType | None:
        dtype = getattr(self.get_column(self._index_by_name[name]), "dtype", None)
        return ARROW_TYPE_BY_DTYPE.get(dtype) if isinstance(dtype, np.dtype) else None

    def read(self, names: Sequence[str]) -> Frame:
        return Frame(n_rows=self.n_rows, columns={name: self._get_values(name) for name in names})

    def iter_frames(
        self, expected_types: ExpectedTypes, keep: Sequence[str], batch_size: int
    ) -> Iterator[Frame]:
        columns = self.read([*expected_types, *keep]).columns
        kept_columns = (
            pa.table({name: to_arrow(columns[name]) for name in keep}) if keep else EMPTY_TABLE
        )
        for rows in iter_row_slices(self.n_rows, batch_size):
            batch = {name: columns[name][rows] for name in expected_types}
            yield Frame(
                n_rows=rows.stop - rows.start,
                columns=batch,
                kept_columns=kept_columns[rows] if keep else kept_columns,
            )

    def _get_values(self, name: str) -> ColumnValues:
        return to_column_values(self.get_column(self._index_by_name[name]), name)


class ArraySource(MemorySource):
    """A 2-D NumPy or CuPy array, whose columns are views of it."""

    def __init__(self, array: Array) -> None:
        n_rows, n_columns = validate_2d_shape(array)
        super().__init__(n_rows, generate_column_names(n_columns), has_column_names=False)
        self.array = array

    def get_column(self, index: int) -> Array:
        return self.array[:, index]

    def get_column_type(self, name: str) -> pa.DataType | None:
        return ARROW_TYPE_BY_DTYPE.get(self.array.dtype)


class SparseSource(MemorySource):
    """A SciPy sparse matrix. Entries that it does not store are zeros, not missing values."""

    def __init__(self, matrix: Any) -> None:
        n_rows, n_columns = validate_2d_shape(matrix)
        super().__init__(n_rows, generate_column_names(n_columns), has_column_names=False)
        self.matrix = matrix.tocsr()

    def get_column(self, index: int) -> np.ndarray:
        return self.matrix[:, [index]].toarray()[:, 0]

    def get_column_type(self, name: str) -> pa.DataType | None:
        return ARROW_TYPE_BY_DTYPE.get(self.matrix.dtype)

    def read(self, names: Sequence[str]) -> Frame:
        return Frame(n_rows=self.n_rows, columns=self._densify_columns(self.matrix, names))

    def iter_frames(
        self, expected_types: ExpectedTypes, keep: Sequence[str], batch_size: int
    ) -> Iterator[Frame]:
        for rows in iter_row_slices(self.n_rows, batch_size):
            columns = self._densify_columns(self.matrix[rows], [*expected_types, *keep])
            kept_columns = pa.table({name: to_arrow(columns[name]) for name in keep})
            yield Frame(n_rows=rows.stop - rows.start, columns=columns, kept_columns=kept_columns)

    def _densify_columns(self, matrix: Any, names: Sequence[str]) -> dict[str, ColumnValues]:
        try:
            dense = matrix[:, [self._index_by_name[name] for name in names]].toarray(order="F")
        except MemoryError as error:
            size_gib = matrix.shape[0] * len(names) * matrix.dtype.itemsize / 2**30
            raise DataError(
                f"Training needs a dense copy of the sparse matrix, which takes {size_gib:,.1f} "
                "GiB. Select fewer columns with `features`."
            ) from error
        return {name: to_column_values(dense[:, index], name) for index, name in enumerate(names)}


class PandasSource(MemorySource):
    """A pandas or cuDF data frame. Its index is not a column, and numeric labels are not names."""

    def __init__(self, frame: Any) -> None:
        labels = frame.columns.tolist()
        has_column_names = any(isinstance(label, str | tuple) for label in labels)
        names = list(map(str, labels)) if has_column_names else generate_column_names(len(labels))
        super().__init__(len(frame), names, has_column_names)
        self._columns = [series for _, series in frame.items()]

    def get_column(self, index: int) -> Any:
        return self._columns[index]


class MappingSource(MemorySource):
    """Columns by name, from a dict or a structured array."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._columns = [to_column_values(column, str(name)) for name, column in columns.items()]
        n_rows = len(self._columns[0]) if columns else 0
        super().__init__(n_rows, list(map(str, columns)))
        for name, column in zip(self.names, self._columns, strict=True):
            if len(column) != n_rows:
                raise DataError(
                    f"Column {format_repr(name)} has {len(column):,} rows, but "
                    f"{format_repr(self.names[0])} has {n_rows:,}. All columns must have the same "
                    "length."
                )

    def get_column(self, index: int) -> ColumnValues:
        return self._columns[index]


def is_numeric_array(X: Any) -> bool:
    """Return whether `X` is a NumPy or CuPy array of integers or floats in native byte order."""
    is_array = type(X) in (np.ndarray, np.memmap) or is_device_array(X)
    return is_array and X.dtype in ARROW_TYPE_BY_DTYPE and X.dtype.kind != "b"


def validate_2d_shape(array: Any) -> tuple[int, int]:
    if array.ndim != 2:
        raise DataError(
            f"Expected a table or a 2D array, got a {array.ndim}D array. Reshape your data: "
            "X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single row."
        )
    check_limit(array.shape[1], MAX_COLUMNS, "The array", "columns", "Pass fewer of them.")
    return array.shape
