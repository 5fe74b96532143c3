"""Converts one input column to a feature and its training values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import (
    TypeFamily,
    get_storage_type,
    get_type_family,
    is_integer_or_float,
    is_ordered_dictionary,
)
from exactree.data.categorical import (
    MISSING_CODE,
    UNSEEN_CODE,
    CategoryEncoder,
    DictionaryEncoding,
    resolve_declared_order,
)
from exactree.data.columns import Column
from exactree.data.conversion import (
    ColumnValues,
    StorageValue,
    get_arrow_type,
    to_numeric_column,
    to_storage_values,
)
from exactree.data.formatting import format_storage_values
from exactree.data.identifiers import MIN_ID_FRACTION, MIN_ID_VALUES
from exactree.data.pending_columns import PendingColumn
from exactree.data.roles import FeatureSelection
from exactree.data.schema import Feature, FeatureKind
from exactree.data.spill import SpilledColumn
from exactree.data.validation import (
    MAX_CATEGORIES,
    DataTypeError,
    check_limit,
    format_list,
    format_repr,
)
from exactree.errors import DataError
from exactree.utils.arrays import Array, move_like, to_host


class ConvertedFeature(NamedTuple):
    feature: Feature
    column: Column | SpilledColumn | PendingColumn
    values_by_rank: np.ndarray | None = None  # if the column stores ranks, the ticks of each rank
    warning: str = ""  # the message of a DataWarning to emit, if any


def check_splittable_type(name: str, arrow_type: pa.DataType | None) -> None:
    if (
        arrow_type is not None
        and not is_integer_or_float(arrow_type)
        and get_type_family(arrow_type) is None
    ):
        raise DataTypeError(
            f"Column {format_repr(name)} has type {str(arrow_type)[:80]}, which a tree cannot "
            f"split on. Exclude it with ignore=[{format_repr(name)}] (--ignore on the command "
            "line)."
        )


def convert_feature(
    name: str, values: ColumnValues, selection: FeatureSelection, has_weight: Array | None
) -> ConvertedFeature | str:
    """Return the converted feature, or the reason to exclude it.

    If the mask `has_weight` is given, only its rows determine the feature's categories.
    """
    input_type = get_arrow_type(values)
    has_explicit_kind = name in selection.categorical or name in selection.ordinal
    if is_integer_or_float(input_type) and not has_explicit_kind:
        return ConvertedFeature(
            feature=Feature(name=name, kind=FeatureKind.NUMERIC, type=input_type),
            column=to_numeric_column(values),
        )
    check_splittable_type(name, input_type)
    arrow_type = get_storage_type(input_type)
    if (order := selection.ordinal.get(name)) is not None:
        return _convert_ordinal(name, values, _cast_categories(name, order, arrow_type), has_weight)
    if is_ordered_dictionary(input_type) and name not in selection.categorical:
        return _convert_ordinal(name, values, resolve_declared_order(values, name), has_weight)
    kind = FeatureKind.ORDINAL if name in selection.ordinal else FeatureKind.CATEGORICAL
    if arrow_type == pa.bool_():
        return ConvertedFeature(
            feature=Feature(name=name, kind=kind, type=arrow_type, categories=(False, True)),
            column=to_numeric_column(values),
        )
    if has_explicit_kind or arrow_type == pa.string() or pa.types.is_dictionary(input_type):
        may_be_id = arrow_type == pa.string() and name not in selection.explicit
        return _convert_sorted_categories(
            Feature(name=name, kind=kind, type=arrow_type), values, has_weight, may_be_id
        )
    return _convert_numeric(Feature(name=name, kind=FeatureKind.NUMERIC, type=arrow_type), values)


def _convert_numeric(feature: Feature, values: ColumnValues) -> ConvertedFeature:
    column = to_numeric_column(values)
    if column.values.dtype != object:
        return ConvertedFeature(feature=feature, column=column)
    encoding = DictionaryEncoding.from_values(values)
    sorted_values, ranks = encoding.sort_entries(encoding.find_used_entries())
    return ConvertedFeature(
        feature=feature,
        column=ranks,
        values_by_rank=to_numeric_column(pa.chunked_array([sorted_values])).values,
    )


def _convert_sorted_categories(
    base_feature: Feature, values: ColumnValues, has_weight: Array | None, may_be_id: bool
) -> ConvertedFeature | str:
    encoding = DictionaryEncoding.from_values(values)
    used_entries = encoding.find_used_entries(has_weight)
    if may_be_id and len(used_entries) > MIN_ID_VALUES:
        is_present = encoding.indices != MISSING_CODE
        if has_weight is not None:
            is_present &= move_like(has_weight, is_present)
        n_present = int(is_present.sum())
        if len(used_entries) > MIN_ID_FRACTION * n_present:
            # The reason is saved in model files.
            return f"looks like an ID: {len(used_entries):,} different values in {n_present:,} rows"
    _check_category_count(base_feature.name, len(used_entries))
    sorted_values, column = encoding.sort_entries(used_entries)
    feature = replace(base_feature, categories=tuple(to_storage_values(sorted_values)))
    return ConvertedFeature(feature=feature, column=column, warning=_format_order_warning(feature))


def _format_order_warning(feature: Feature) -> str:
    if feature.kind is not FeatureKind.ORDINAL or feature.type != pa.string():
        return ""
    return (
        f"Column {format_repr(feature.name)} declares no order, so its categories are sorted: "
        f"{format_list(feature.categories)}. For another order, pass "
        f"ordinal={{name: [categories]}}."
    )


def _convert_ordinal(
    name: str, values: ColumnValues, categories: tuple[StorageValue, ...], has_weight: Array | None
) -> ConvertedFeature:
    _check_category_count(name, len(categories))
    arrow_type = get_storage_type(get_arrow_type(values))
    encoding = DictionaryEncoding.from_values(values)
    codes = CategoryEncoder(categories, arrow_type).encode_dictionary(encoding.dictionary)
    unlisted = [
        entry for entry in encoding.find_used_entries(has_weight) if codes[entry] == UNSEEN_CODE
    ]
    if unlisted:
        names = sorted(
            format_storage_values(to_storage_values(encoding.dictionary.take(unlisted)), arrow_type)
        )
        n_rows = np.count_nonzero(np.isin(to_host(encoding.indices), unlisted))
        raise DataError(
            f"Column {format_repr(name)} contains {format_list(names)} in {n_rows:,} rows, but its "
            "order omits them. List every category in `ordinal`."
        )
    feature = Feature(name=name, kind=FeatureKind.ORDINAL, type=arrow_type, categories=categories)
    return ConvertedFeature(feature=feature, column=encoding.to_code_column(codes))


def _cast_categories(
    name: str, order: Sequence[Any], arrow_type: pa.DataType
) -> tuple[StorageValue, ...]:
    """Cast the categories in `order`, which are text on the command line, to `arrow_type`."""
    if get_type_family(arrow_type) is TypeFamily.NULL:
        return ()
    try:
        array = pa.array(order)
        needs_text_cast = pa.types.is_integer(array.type) and pa.types.is_decimal(arrow_type)
        categories = to_storage_values(
            (array.cast(pa.string()) if needs_text_cast else array).cast(arrow_type)
        )
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(
            f"The categories of {format_repr(name)} in `ordinal` are not of its type, "
            f"{arrow_type}: {format_list(order)}."
        ) from error
    if None in categories or len(set(categories)) < len(categories):
        raise DataError(
            f"The order of {format_repr(name)} in `ordinal` has a duplicate or missing value. List "
            "each category once."
        )
    return tuple(categories)


def _check_category_count(name: str, n_categories: int) -> None:
    check_limit(
        n_categories,
        MAX_CATEGORIES,
        f"Column {format_repr(name)}",
        "categories",
        "Exclude it with `ignore`, or merge categories.",
    )
