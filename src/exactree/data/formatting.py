"""Formats storage values as text in the column's own units."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import pyarrow as pa

from exactree.data.arrow_types import SECONDS_PER_DAY, SECONDS_PER_UNIT, get_tick_size
from exactree.data.conversion import from_storage_values, to_numpy_dtype

_SECONDS_PER_DISPLAY_UNIT = {
    "d": Fraction(SECONDS_PER_DAY),
    "h": Fraction(3600),
    "min": Fraction(60),
    **SECONDS_PER_UNIT,
}


def format_storage_values(values: Sequence[Any], arrow_type: pa.DataType) -> list[str]:
    if pa.types.is_boolean(arrow_type):
        return [str(value).lower() for value in values]
    if pa.types.is_floating(arrow_type):
        return [str(to_numpy_dtype(arrow_type).type(value)).removesuffix(".0") for value in values]
    if pa.types.is_decimal(arrow_type):
        return [_format_decimal(ticks * get_tick_size(arrow_type)) for ticks in values]
    if pa.types.is_duration(arrow_type):
        return [_format_duration(ticks * get_tick_size(arrow_type)) for ticks in values]
    if pa.types.is_temporal(arrow_type):
        return _format_datetimes(values, arrow_type)
    return [str(value) for value in values]


def format_storage_threshold(threshold: Fraction | float, arrow_type: pa.DataType) -> str:
    """Format a value that partitions values of `arrow_type` exactly as `x >= threshold` does."""
    if isinstance(threshold, float) and not math.isfinite(threshold):
        return str(threshold)
    if not pa.types.is_temporal(arrow_type):
        return _format_decimal(Fraction(threshold) * get_tick_size(arrow_type))
    step = SECONDS_PER_DAY * 1000 if arrow_type == pa.date64() else 1
    return format_storage_values([math.ceil(Fraction(threshold) / step) * step], arrow_type)[0]


def _format_decimal(number: Fraction) -> str:
    """Format every digit of `number`, whose denominator must divide a power of ten."""
    n_decimals = number.denominator.bit_length()
    digits = str(abs(number.numerator) * 10**n_decimals // number.denominator).zfill(n_decimals + 1)
    sign = "-" if number < 0 else ""
    return f"{sign}{digits[:-n_decimals]}.{digits[-n_decimals:].rstrip('0')}".removesuffix(".")


def _format_duration(seconds: Fraction) -> str:
    unit = next(
        unit
        for unit, unit_seconds in _SECONDS_PER_DISPLAY_UNIT.items()
        if seconds % unit_seconds == 0
    )
    return f"{seconds // _SECONDS_PER_DISPLAY_UNIT[unit]} {unit}" if seconds else "0 s"


def _format_datetimes(values: Sequence[int], arrow_type: pa.DataType) -> list[str]:
    array = from_storage_values(values, arrow_type)
    try:
        texts = array.cast(pa.string())
    except pa.ArrowInvalid:  # the time zone is unknown here, so use the same instant in UTC
        texts = array.view(pa.timestamp(arrow_type.unit, "UTC")).cast(pa.string())
    return [re.sub(r"(\d\d:\d\d):([\d.]+)(.*)", _shorten_time, text) for text in texts.to_pylist()]


def _shorten_time(match: re.Match[str]) -> str:
    """Drop zero seconds and trailing zeros, and format the time zone as UTC or +hh:mm."""
    minutes, seconds, zone = match.groups()
    if "." in seconds:
        seconds = seconds.rstrip("0").removesuffix(".")
    time = minutes if seconds == "00" else f"{minutes}:{seconds}"
    if zone in ("Z", "+0000"):
        return f"{time} UTC"
    return f"{time} {zone[:3]}:{zone[3:]}" if zone else time
