"""Reads the offsets that gradient boosting adds to each row's raw prediction.

In a prediction matrix, the offsets are the columns after the features.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exactree.data.conversion import ColumnValues, to_column_values
from exactree.data.device import import_device_array
from exactree.data.prediction_reader import Batch
from exactree.data.schema import Feature, FeatureKind, Schema
from exactree.data.targets import convert_to_float64
from exactree.errors import DataError
from exactree.utils.arrays import Array, get_namespace, move_like, to_host
from exactree.utils.scalars import is_real

type BatchReader = Callable[[Any, Schema, np.ndarray], Iterator[Batch]]
"""Reads the columns of the used features from (X, schema, used_features)."""


@dataclass(frozen=True)
class OffsetInput:
    """A prediction input with its `offset` argument: an array, a number or a column name."""

    X: Any
    offset: Any


def convert_offsets(offset: ColumnValues | Any, n_rows: int | None = None) -> np.ndarray:
    """Return finite float64 offsets of shape (n_rows, n_columns), on the host."""
    offset = import_device_array(offset)
    is_2d = len(getattr(offset, "shape", ())) == 2
    columns = np.asarray(to_host(offset)).T if is_2d else [offset]
    values = [to_column_values(column, "offset") for column in columns]
    floats = [to_host(convert_to_float64(item, "offset", "Convert it.")) for item in values]
    offsets = np.stack(floats, axis=1)
    if n_rows is not None:
        _check_length(len(offsets), n_rows)
    _check_finite(offsets)
    return offsets


def read_with_offsets(
    read: BatchReader, X: Any, schema: Schema, used_features: np.ndarray
) -> Iterator[Batch]:
    """Return the batches of `X`, with the offsets in their matrices if `schema` has an offset."""
    X, offset = (X.X, X.offset) if isinstance(X, OffsetInput) else (X, None)
    if schema.offset is None:
        if offset is not None:
            raise DataError("The model was fitted without an offset. Do not pass offset.")
        return read(X, schema, used_features)
    offset = schema.offset.column if offset is None else offset
    if offset is None or (isinstance(offset, str) and not schema.has_column_names):
        raise DataError(
            "The model was fitted with an array of offsets. Pass offset: one value per row, or 0 "
            "to predict without it."
        )
    if isinstance(offset, str):
        return _read_offset_column(read, X, schema, used_features, offset)
    batches = read(X, schema, used_features)
    if is_real(offset):
        _check_finite(constant := np.full((1, 1), float(offset)))
        return (_append_columns(batch, constant.repeat(len(batch.matrix), 0)) for batch in batches)
    offsets = convert_offsets(offset)
    check_offset_width(offsets, schema)
    return _append_offsets(batches, offsets)


def check_offset_width(offsets: np.ndarray, schema: Schema) -> None:
    n_classes = len(schema.target.categories or ())
    if offsets.shape[1] != (expected := n_classes if n_classes > 2 else 1):
        shape = f"(n_rows, {expected}): one column per class" if expected > 1 else "(n_rows,)"
        raise DataError(f"offset has {offsets.shape[1]} column(s), but must have shape {shape}.")


def _read_offset_column(
    read: BatchReader, X: Any, schema: Schema, used_features: np.ndarray, name: str
) -> Iterator[Batch]:
    """Read the column as one more numeric feature."""
    index = len(schema.features)
    extended = replace(
        schema,
        features=(*schema.features, Feature(name=name, kind=FeatureKind.NUMERIC)),
        input_names=(*schema.input_names, name) if schema.input_names else (),
    )
    for batch in read(X, extended, np.append(used_features, index)):
        _check_finite(batch.matrix[:, index:])
        yield batch


def _append_offsets(batches: Iterable[Batch], offsets: np.ndarray) -> Iterator[Batch]:
    stop = 0
    for batch in batches:
        rows = slice(stop, stop := stop + len(batch.matrix))
        if stop <= len(offsets):  # otherwise count the remaining rows for the error message
            yield _append_columns(batch, offsets[rows])
    _check_length(len(offsets), stop)


def _append_columns(batch: Batch, columns: np.ndarray) -> Batch:
    matrix = batch.matrix
    parts = [matrix, move_like(columns, matrix)]
    return replace(batch, matrix=get_namespace(matrix).concatenate(parts, axis=1))


def _check_length(n_offsets: int, n_rows: int) -> None:
    if n_offsets != n_rows:
        raise DataError(
            f"X has {n_rows:,} rows, but offset has {n_offsets:,}. Pass one value per row."
        )


def _check_finite(offsets: Array) -> None:
    if n_rows := int(np.count_nonzero(~np.isfinite(offsets).all(axis=1))):
        raise DataError(
            f"offset is missing or infinite in {n_rows:,} rows. Remove them: the logarithm of an "
            "exposure of 0 is not a valid offset."
        )
