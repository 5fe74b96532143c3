"""Validates and encodes the target and the sample weights."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import (
    TypeFamily,
    get_storage_type,
    get_tick_size,
    get_type_family,
    is_integer_or_float,
    is_ordered_dictionary,
)
from exactree.data.categorical import DictionaryEncoding, resolve_declared_order
from exactree.data.conversion import (
    ColumnValues,
    get_arrow_type,
    to_column_values,
    to_native_array,
    to_numeric_column,
    to_storage_values,
)
from exactree.data.device import import_device_array
from exactree.data.io.base import Source
from exactree.data.io.dispatch import open_source
from exactree.data.schema import Target
from exactree.data.validation import (
    MAX_CLASSES,
    DataTypeError,
    check_limit,
    format_list,
    format_repr,
)
from exactree.errors import DataError
from exactree.utils.arrays import Array, get_namespace, is_instance, move_like, to_float64, to_host

type NameOrValues = str | ColumnValues
"""The name of a column of X, or its values."""

_REGRESSOR_HINT = "Use a regressor, or group the values into classes."
_CLASS_LIMIT_SAMPLE_ROWS = 4 * MAX_CLASSES


def parse_outputs(y: Any, source: Source, is_classification: bool) -> dict[str, NameOrValues]:
    """Return each output's column name or values, by the output's name."""
    if _lists_columns(y, source, is_classification):
        return {str(name): str(name) for name in y}
    name = _get_target_name(y)
    if y is not None and not isinstance(y, str | Mapping):
        y = _to_shaped(y)
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if isinstance(y, Mapping) or (len(shape) == 2 and shape[1] > 1 and not hasattr(y, "tocsr")):
        return _read_outputs(open_source(y))
    return {name: parse_target(y)}


def _read_outputs(table: Source) -> dict[str, NameOrValues]:
    names = [name for name in table.names if name not in table.index_columns]
    if not names or len(set(names)) < len(names):
        raise DataError(f"y must have columns with distinct names, but has [{format_list(names)}].")
    columns = table.read(names).columns
    if table.has_column_names:
        return {name: columns[name] for name in names}
    return {f"y{index}": columns[name] for index, name in enumerate(names)}


def _lists_columns(y: Any, source: Source, is_classification: bool) -> bool:
    """Whether `y` is a list of column names. A list that can be one label per row is not."""
    is_list = isinstance(y, list | tuple) or is_instance(y, "pandas", "Index")
    if not is_list or (is_classification and len(y) == source.n_rows):
        return False
    if not len(y) or not all(isinstance(name, str) for name in y) or len(set(y)) < len(y):
        return False
    n_known = len(set(y).intersection(source.names))
    return n_known == len(y) or (n_known > 0 and source.n_rows not in (None, len(y)))


def _get_target_name(y: Any) -> str:
    names = (y, getattr(y, "name", None), getattr(y, "_name", None))  # Arrow uses `_name`
    return next((str(name) for name in names if isinstance(name, str) and name), "y")


def _to_shaped(y: Any) -> Any:
    if hasattr(y, "toarray"):
        raise DataTypeError("y is a sparse matrix, but must be dense. Pass y.toarray().")
    y = import_device_array(y)
    has_shape = hasattr(y, "shape") or isinstance(y, pa.Array | pa.ChunkedArray)
    return y if has_shape else to_native_array(y)


def stack_outputs(columns: Sequence[Array]) -> Array:
    """Return one output's encoded values as they are, and several as (n_rows, n_outputs)."""
    if len(columns) == 1:
        return columns[0]
    return np.stack([move_like(column, columns[0]) for column in columns], axis=1)


def parse_target(y: Any) -> NameOrValues:
    """Return the name of the target column, or its values."""
    if y is None:
        raise DataError(
            "This estimator requires y to be passed, but the target y is None. "
            "Pass the name of a column, or an array."
        )
    if isinstance(y, str):
        return y
    y = _to_shaped(y)
    if getattr(y, "shape", ())[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
        y = y.column(0) if isinstance(y, pa.Table) else getattr(y, "iloc", y)[:, 0]
    return _to_1d_values(y, "y")


def parse_weights(sample_weight: Any) -> NameOrValues | None:
    if sample_weight is None or isinstance(sample_weight, str):
        return sample_weight
    return _to_1d_values(sample_weight, "sample_weight")


def _to_1d_values(data: Any, name: str) -> ColumnValues:
    if len(shape := getattr(data, "shape", ())) > 1:
        raise DataError(
            f"{name} should be a 1d array with one value per row, but its shape is {shape}."
        )
    return to_column_values(data, name)


def check_lengths(n_rows: int, labels: NameOrValues, weights: NameOrValues | None) -> None:
    if n_rows == 0:
        raise DataError("The table has no rows (0 samples). At least one is required.")
    for name, argument in (("y", labels), ("sample_weight", weights)):
        if argument is not None and not isinstance(argument, str) and len(argument) != n_rows:
            raise DataError(
                f"X has {n_rows:,} rows, but {name} has {len(argument):,}. Pass one value per row."
            )


def check_no_missing_target(name: str, n_missing: int, n_rows: int, hint: str) -> None:
    if n_missing:
        raise DataError(
            f"The target {format_repr(name)} is missing (null or NaN) in {n_missing:,} of "
            f"{n_rows:,} rows. {hint}"
        )


def encode_classification_target(name: str, values: ColumnValues) -> tuple[Target, Array]:
    """Return the target's schema and each row's uint16 class code. No value may be missing."""
    arrow_type = get_arrow_type(values)
    _check_discrete(name, values)
    if is_integer_or_float(arrow_type) and (
        n_codes := _count_consecutive_codes(labels := to_numeric_column(values).values)
    ):
        categories = np.arange(n_codes, dtype=labels.dtype).tolist()
        target = Target(name=name, type=arrow_type, categories=tuple(categories))
        return target, labels.astype(np.uint16)
    # Check a prefix first, so that a target of IDs fails before all its rows are hashed.
    has_prefix = len(values) > _CLASS_LIMIT_SAMPLE_ROWS
    for subset in [values[:_CLASS_LIMIT_SAMPLE_ROWS], values] if has_prefix else [values]:
        encoding = DictionaryEncoding.from_values(subset)
        used_entries = encoding.find_used_entries()
        noun = "classes" if subset is values else "classes or more"
        check_limit(
            len(used_entries), MAX_CLASSES, f"The target {format_repr(name)}", noun, _REGRESSOR_HINT
        )
    classes, codes = encoding.sort_entries(used_entries)
    if pa.types.is_run_end_encoded(arrow_type):
        arrow_type = arrow_type.value_type
    elif pa.types.is_dictionary(arrow_type):
        index_limit = 2 ** (arrow_type.index_type.bit_width - 1)
        if len(classes) >= index_limit:
            arrow_type = pa.dictionary(pa.int32(), arrow_type.value_type, arrow_type.ordered)
    order = resolve_declared_order(values, name) if is_ordered_dictionary(arrow_type) else ()
    target = Target(
        name=name,
        type=arrow_type,
        categories=tuple(to_storage_values(classes)),
        declared_order=order,
    )
    return target, codes.values.astype(np.uint16)


def _count_consecutive_codes(labels: Array) -> int:
    """Return k if the integral `labels` are 0 to k - 1, and so need no hashing; otherwise 0.

    It also returns 0 unless all k classes occur in the first rows.
    """
    n_seen = len(set(to_host(labels[:4096]).tolist()))
    return n_seen if n_seen and labels.min() == 0 and labels.max() == n_seen - 1 else 0


def _check_discrete(name: str, values: ColumnValues) -> None:
    arrow_type = get_storage_type(get_arrow_type(values))
    if get_type_family(arrow_type) is None:
        raise DataError(
            f"Unknown label type: the target {format_repr(name)} has type {str(arrow_type)[:80]}. "
            "Pass one number, string or date per row."
        )
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        floats = encode_regression_target(name, values)
        if n_rows := int(np.count_nonzero(floats != np.floor(floats))):
            raise DataError(
                f"Unknown label type: the target {format_repr(name)} is continuous, with "
                f"non-integer values in {n_rows:,} rows. {_REGRESSOR_HINT}"
            )


def encode_regression_target(name: str, values: ColumnValues) -> Array:
    floats = convert_to_float64(
        values, f"The target {format_repr(name)}", "Use a classifier, or convert it."
    )
    if n_rows := int(np.count_nonzero(np.isinf(floats))):
        raise DataError(
            f"The target {format_repr(name)} is infinite in {n_rows:,} rows. Remove them."
        )
    return floats


def convert_weights(values: ColumnValues, sample_weight: Any) -> Array:
    """Return validated float64 weights. `sample_weight` is the argument, for error messages."""
    is_column = isinstance(sample_weight, str)
    subject = f"The weight {format_repr(sample_weight)}" if is_column else "sample_weight"
    weights = convert_to_float64(values, subject, "Pass numeric weights.")
    invalid_rows = {
        "missing": np.isnan(weights),
        "infinite": np.isinf(weights),
        "negative": weights < 0,
    }
    for problem, rows in invalid_rows.items():
        if n_rows := int(np.count_nonzero(rows)):
            raise DataError(
                f"{subject} is {problem} in {n_rows:,} rows. Weights must be finite and "
                "non-negative."
            )
    return weights


def sum_weights(weights: Array) -> float:
    with np.errstate(over="ignore"):
        return float(weights.sum())


def check_total_weight(total: float, n_rows: int) -> None:
    if total == 0:
        raise DataError(f"All {n_rows:,} weights are zero. At least one must be positive.")
    if np.isinf(total):
        raise DataError(f"The sum of the {n_rows:,} weights overflows. Divide them by a constant.")


def convert_to_float64(values: ColumnValues, subject: str, hint: str) -> Array:
    arrow_type = get_storage_type(get_arrow_type(values))
    if (family := get_type_family(arrow_type)) not in (TypeFamily.NUMBER, TypeFamily.NULL):
        raise DataError(
            f"{subject} contains {family.value if family else arrow_type}, not numbers. {hint}"
        )
    column, tick_size = to_numeric_column(values), get_tick_size(arrow_type)
    floats = get_namespace(column.values).ascontiguousarray(to_float64(column.values))
    if tick_size != 1:
        floats = floats * float(tick_size.numerator) / float(tick_size.denominator)
    return floats if column.missing is None else np.where(column.missing, np.nan, floats)
