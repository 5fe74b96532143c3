"""Converts a schema to and from its JSON record in the model file."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import (
    MAX_DECIMAL_DIGITS,
    TypeFamily,
    get_storage_type,
    get_type_family,
    is_ordered_dictionary,
)
from exactree.data.conversion import StorageValue, from_storage_values
from exactree.data.schema import Feature, FeatureKind, Offset, Schema, Target
from exactree.data.validation import MAX_CATEGORIES, MAX_CLASSES, MAX_COLUMNS
from exactree.model.serialization.validation import require_valid

_INTEGER_TYPE_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SIMPLE_TYPES = {
    name: getattr(pa, name)()
    for name in (
        *("null", "bool_", "string", "large_string", "string_view", "date32", "date64"),
        *("float16", "float32", "float64", *_INTEGER_TYPE_NAMES),
    )
}
_SIMPLE_TYPE_NAMES = {simple_type: name.rstrip("_") for name, simple_type in _SIMPLE_TYPES.items()}
_TYPE_NAMES_WITH_UNIT = ("time32", "time64", "duration")


def encode_schema(schema: Schema) -> dict[str, Any]:
    return {
        "features": [_encode_feature(feature) for feature in schema.features],
        "target": _encode_target(schema.target),
        "named": schema.has_column_names,
        "left_out": [list(item) for item in schema.excluded.items()],
        "columns": list(schema.input_names),
    } | ({} if schema.offset is None else {"offset": schema.offset.column})


def decode_schema(record: dict[str, Any]) -> Schema:
    """Raise ValueError, TypeError or KeyError if `encode_schema` cannot have produced `record`."""
    try:
        features = tuple(map(_decode_feature, _require_type(record["features"], list)))
        target = _decode_target(record["target"])
    except (OverflowError, FloatingPointError, pa.ArrowException) as error:
        raise ValueError(f"a type or a category is out of range: {error}") from error
    reasons = _require_type(record["left_out"], list)
    excluded = {_require_type(name, str): _require_type(reason, str) for name, reason in reasons}
    schema = Schema(
        features=features,
        target=target,
        has_column_names=_require_type(record["named"], bool),
        excluded=excluded,
        input_names=tuple(
            _require_type(name, str) for name in _require_type(record["columns"], list)
        ),
        offset=_decode_offset(record["offset"]) if "offset" in record else None,
    )
    names = {feature.name for feature in features}
    require_valid(
        0 < len(names) == len(features) <= MAX_COLUMNS,
        "features: none, too many or duplicate names",
    )
    require_valid(
        names <= set(schema.array_column_names), "feature name: not a column of the input array"
    )
    require_valid(schema.has_column_names or not schema.input_names, "columns of an array")
    return schema


def _decode_offset(column: Any) -> Offset:
    return Offset(None if column is None else _require_type(column, str))


def migrate_version_1_schema(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stores every category, and not the order of the input's columns."""
    added = {"ranked": False, "omitted_levels": 0}
    return record | {"features": [item | added for item in record["features"]], "columns": []}


def _encode_feature(feature: Feature) -> dict[str, Any]:
    return {
        "name": feature.name,
        "kind": feature.kind.value,
        "type": _encode_type(feature.type),
        "levels": _encode_categories(feature.categories),
        "ranked": feature.is_ranked,
        "omitted_levels": feature.n_omitted_categories,
    }


def _decode_feature(record: dict[str, Any]) -> Feature:
    kind, arrow_type = FeatureKind(record["kind"]), _decode_type(record["type"])
    require_valid(arrow_type == get_storage_type(arrow_type), "feature type: not a storage type")
    categories = _decode_categories(record["levels"], arrow_type, MAX_CATEGORIES)
    if kind is FeatureKind.NUMERIC:
        require_valid(
            not categories and get_type_family(arrow_type) is not TypeFamily.TEXT,
            "numeric feature: has categories or a text type",
        )
    is_ranked = _require_type(record["ranked"], bool)
    n_omitted = _require_type(record["omitted_levels"], int)
    require_valid(not is_ranked or kind is FeatureKind.ORDINAL, "ranked feature: not ordinal")
    require_valid(
        0 <= n_omitted <= MAX_CATEGORIES * (kind is not FeatureKind.NUMERIC), "omitted categories"
    )
    return Feature(
        name=_require_type(record["name"], str),
        kind=kind,
        type=arrow_type,
        categories=categories,
        is_ranked=is_ranked,
        n_omitted_categories=n_omitted,
    )


def _encode_target(target: Target) -> dict[str, Any]:
    if target.outputs:
        return {"outputs": [*map(_encode_target, target.outputs)]}
    return {
        "name": target.name,
        "type": _encode_type(target.type),
        "classes": None if target.categories is None else _encode_categories(target.categories),
        "order": _encode_categories(target.declared_order),
    }


def _decode_target(record: dict[str, Any]) -> Target:
    if "outputs" not in record:
        return _decode_output(record)
    outputs = [*map(_decode_output, _require_type(record["outputs"], list))]
    require_valid(len({output.name for output in outputs}) == len(outputs) > 1, "output names")
    require_valid(len({output.has_classes for output in outputs}) == 1, "outputs: mixed tasks")
    return Target.from_outputs(outputs)


def _decode_output(record: dict[str, Any]) -> Target:
    name, arrow_type = _require_type(record["name"], str), _decode_type(record["type"])
    if record["classes"] is None:
        return Target(name=name, type=arrow_type)
    categories = _decode_categories(record["classes"], get_storage_type(arrow_type), MAX_CLASSES)
    order = _decode_categories(record["order"], get_storage_type(arrow_type), MAX_CATEGORIES)
    require_valid(
        bool(categories) and bool(order) == is_ordered_dictionary(arrow_type),
        "target: no classes, or no order for an ordered type",
    )
    target = Target(name=name, type=arrow_type, categories=categories, declared_order=order)
    target.to_arrow(np.zeros(1, np.uint16))  # raises unless the classes fit the type
    return target


def _encode_categories(categories: Sequence[StorageValue]) -> list[StorageValue]:
    # JSON has no infinity, so floats are written as text.
    return [repr(category) if isinstance(category, float) else category for category in categories]


def _decode_categories(
    items: object, arrow_type: pa.DataType, limit: int
) -> tuple[StorageValue, ...]:
    is_float = pa.types.is_floating(arrow_type)
    expected = (
        str if is_float or arrow_type == pa.string() else bool if arrow_type == pa.bool_() else int
    )
    categories = [_require_type(item, expected) for item in _require_type(items, list)]
    if is_float:
        categories = [float(category) for category in categories]
        require_valid(not any(map(math.isnan, categories)), "category: NaN")
    require_valid(
        len(set(categories)) == len(categories) <= limit, "categories: duplicates or too many"
    )
    if categories and arrow_type != pa.string():
        with np.errstate(over="raise"):
            from_storage_values(categories, arrow_type)  # raises unless they fit
    return tuple(categories)


def _encode_type(arrow_type: pa.DataType) -> dict[str, Any]:
    """Encode with exactree's own type names, so that no Arrow release can change the format."""
    if pa.types.is_dictionary(arrow_type):
        index, value = _encode_type(arrow_type.index_type), _encode_type(arrow_type.value_type)
        return {"name": "dictionary", "index": index, "value": value, "ordered": arrow_type.ordered}
    if pa.types.is_decimal(arrow_type):
        name = f"decimal{arrow_type.bit_width}"
        return {"name": name, "precision": arrow_type.precision, "scale": arrow_type.scale}
    if pa.types.is_timestamp(arrow_type):
        return {"name": "timestamp", "unit": arrow_type.unit, "zone": arrow_type.tz}
    if pa.types.is_time(arrow_type):
        return {"name": f"time{arrow_type.bit_width}", "unit": arrow_type.unit}
    if pa.types.is_duration(arrow_type):
        return {"name": "duration", "unit": arrow_type.unit}
    return {"name": _SIMPLE_TYPE_NAMES[arrow_type]}


def _decode_type(record: dict[str, Any]) -> pa.DataType:
    if record["name"] != "dictionary":
        return _decode_value_type(record)
    index, value = _decode_value_type(record["index"]), _decode_value_type(record["value"])
    return pa.dictionary(index, value, record["ordered"])


def _decode_value_type(record: dict[str, Any]) -> pa.DataType:
    name = record["name"]
    if name in ("decimal32", "decimal64", "decimal128", "decimal256"):
        if abs(record["scale"]) > MAX_DECIMAL_DIGITS:
            raise ValueError("a decimal's scale is out of range")
        return getattr(pa, name)(record["precision"], record["scale"])
    if name == "timestamp":
        return pa.timestamp(record["unit"], record["zone"])
    if name in _TYPE_NAMES_WITH_UNIT:
        return getattr(pa, name)(record["unit"])
    return _SIMPLE_TYPES["bool_" if name == "bool" else name]


def _require_type(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, not {type(value).__name__}")
    return value
