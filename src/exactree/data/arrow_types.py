"""Classifies Arrow types: which can be split on, which are comparable, and how they are stored."""

from enum import Enum
from fractions import Fraction

import pyarrow as pa

SECONDS_PER_UNIT = {
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
SECONDS_PER_DAY = 86_400
MAX_DECIMAL_DIGITS = 76


class TypeFamily(Enum):
    """A set of mutually comparable types. The enum value is its name in error messages."""

    NUMBER = "numbers"
    TEXT = "text"
    INSTANT = "dates or timestamps"
    TIME = "times of day"
    DURATION = "durations"
    NULL = "nulls"


INTEGER_AND_FLOAT_TYPES = [
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
    *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.float16(), pa.float32(), pa.float64()),
]
_TYPES_BY_FAMILY = {
    TypeFamily.NUMBER: [*INTEGER_AND_FLOAT_TYPES, pa.bool_(), pa.decimal128(1), pa.decimal256(1)],
    TypeFamily.TEXT: [pa.string()],
    TypeFamily.INSTANT: [pa.date32(), pa.date64(), pa.timestamp("s")],
    TypeFamily.TIME: [pa.time32("s"), pa.time64("us")],
    TypeFamily.DURATION: [pa.duration("s")],
    TypeFamily.NULL: [pa.null()],
}
# Types that differ only in unit, time zone, precision or scale have the same `id`.
_FAMILY_BY_TYPE_ID = {
    arrow_type.id: family for family, types in _TYPES_BY_FAMILY.items() for arrow_type in types
}
_INTEGER_AND_FLOAT_TYPE_IDS = {arrow_type.id for arrow_type in INTEGER_AND_FLOAT_TYPES}


def is_integer_or_float(arrow_type: pa.DataType) -> bool:
    """Return whether values of `arrow_type` are stored as unscaled NumPy-compatible numbers."""
    return arrow_type.id in _INTEGER_AND_FLOAT_TYPE_IDS


def get_storage_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the value type of `arrow_type`, without its encoding or offset width."""
    if arrow_type.id in _FAMILY_BY_TYPE_ID:
        return arrow_type
    if pa.types.is_dictionary(arrow_type) or pa.types.is_run_end_encoded(arrow_type):
        return get_storage_type(arrow_type.value_type)
    if pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type):
        return pa.string()
    if pa.types.is_decimal(arrow_type):
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    return arrow_type


def get_type_family(arrow_type: pa.DataType) -> TypeFamily | None:
    """Return the family of `arrow_type`, or None for nested, binary and extension types."""
    arrow_type = get_storage_type(arrow_type)
    if pa.types.is_decimal(arrow_type) and abs(arrow_type.scale) > MAX_DECIMAL_DIGITS:
        return None
    return _FAMILY_BY_TYPE_ID.get(arrow_type.id)


def get_tick_size(arrow_type: pa.DataType) -> Fraction:
    """Return the value of one tick of `arrow_type`, in seconds if it is temporal."""
    if pa.types.is_decimal(arrow_type):
        return Fraction(10) ** -arrow_type.scale
    if pa.types.is_date(arrow_type):
        return Fraction(SECONDS_PER_DAY) if arrow_type == pa.date32() else SECONDS_PER_UNIT["ms"]
    return SECONDS_PER_UNIT[getattr(arrow_type, "unit", "s")]


def is_ordered_dictionary(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(arrow_type) and arrow_type.ordered)
