"""Features and classes as SQL expressions and literals."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind, Target
from exactree.data.arrow_types import TypeFamily, get_storage_type, get_tick_size, get_type_family
from exactree.data.conversion import from_storage_values
from exactree.export.splits import ExactValue, can_compare_as_float
from exactree.export.sql.dialects import Dialect, count_sql_ticks


class FeatureColumn:
    """A feature as the split conditions read it: under `alias`, and NULL where it is missing."""

    def __init__(
        self, feature: Feature, alias: str, thresholds: Sequence[ExactValue], dialect: Dialect
    ) -> None:
        self.feature, self.alias, self._dialect = feature, alias, dialect
        self.is_float = can_compare_as_float(feature, thresholds)
        self._is_encoded = len(feature.categories) > dialect.max_list_length

    def format_definition(self, source: str) -> str:
        """Return the expression that computes this column from the table's column `source`."""
        value = self._format_cast(source)
        if self.feature.kind is FeatureKind.NUMERIC:
            return value
        categories = ", ".join(self._category_literals) or "NULL"
        if self._is_encoded:
            return f"list_position([{categories}], {value}) - 1"
        return f"CASE WHEN {value} IN ({categories}) THEN {value} END"

    def get_category_operands(self) -> list[str]:
        """Return the SQL value that this column has for each category."""
        if self._is_encoded:
            return [*map(str, range(len(self.feature.categories)))]
        return self._category_literals

    def format_bit_mask(self, codes: np.ndarray) -> str:
        """Return SQL for whether the encoded category is in `codes`."""
        mask = np.full(len(self.feature.categories), b"0")
        mask[codes] = b"1"
        return f"get_bit(CAST('{mask.tobytes().decode()}' AS BIT), {self.alias}) = 1"

    def format_literals(self, storage_values: Sequence[Any]) -> list[str]:
        """Format categories, or the smallest representable value at or above each threshold."""
        arrow_type, dialect = self.feature.type, self._dialect
        if pa.types.is_string(arrow_type):
            return [*map(dialect.format_string, storage_values)]
        if self.is_float:
            return dialect.format_doubles(np.array(storage_values, np.float64)).to_pylist()
        if pa.types.is_decimal(arrow_type):
            return [dialect.format_decimal(math.ceil(each), arrow_type) for each in storage_values]
        scale = count_sql_ticks(arrow_type) if pa.types.is_temporal(arrow_type) else 1
        ratios = (value.as_integer_ratio() for value in storage_values)
        return [dialect.format_integer(-(-top * scale // bottom)) for top, bottom in ratios]

    @cached_property
    def _category_literals(self) -> list[str]:
        return self.format_literals(self.feature.categories) if self.feature.categories else []

    def _format_cast(self, source: str) -> str:
        arrow_type, dialect = self.feature.type, self._dialect
        if pa.types.is_string(arrow_type):
            return dialect.cast_to_string(source)
        if pa.types.is_boolean(arrow_type):
            return f"CAST({source} AS INTEGER)"
        if self.is_float or pa.types.is_null(arrow_type):
            return dialect.cast_to_double(source)
        if pa.types.is_temporal(arrow_type):
            return dialect.cast_to_ticks(source, arrow_type)
        return dialect.cast_to_decimal(source)


def format_class_literals(target: Target, dialect: Dialect) -> list[str]:
    arrow_type = get_storage_type(target.type)
    return [_format_class(value, arrow_type, dialect) for value in target.categories or ()]


def _format_class(value: Any, arrow_type: pa.DataType, dialect: Dialect) -> str:
    if pa.types.is_string(arrow_type):
        return dialect.format_string(value)
    if pa.types.is_boolean(arrow_type):
        return str(value).upper()
    if pa.types.is_floating(arrow_type):
        return dialect.format_double(value)
    if pa.types.is_decimal(arrow_type):
        return dialect.format_decimal(value, arrow_type)
    is_tick_count = pa.types.is_duration(arrow_type) and not dialect.has_temporal_types
    if pa.types.is_integer(arrow_type) or is_tick_count:
        return dialect.format_integer(value)
    return _format_temporal_class(value, arrow_type, dialect)


def _format_temporal_class(ticks: int, arrow_type: pa.DataType, dialect: Dialect) -> str:
    """A value that the engine's temporal type would round remains a string."""
    microseconds = ticks * get_tick_size(arrow_type) * 10**6
    is_exact = microseconds.denominator == 1
    if get_type_family(arrow_type) is TypeFamily.DURATION:
        text = f"{microseconds} microseconds" if is_exact else f"{ticks} nanoseconds"
        sql_type = "INTERVAL"
    else:
        has_zone = getattr(arrow_type, "tz", None) is not None
        utc_type = pa.timestamp(arrow_type.unit, "UTC") if has_zone else arrow_type
        text = from_storage_values([ticks], utc_type).cast(pa.string())[0].as_py()
        if pa.types.is_timestamp(arrow_type):
            sql_type = "TIMESTAMPTZ" if has_zone else "TIMESTAMP"
        else:
            sql_type = "DATE" if pa.types.is_date(arrow_type) else "TIME"
    literal = dialect.format_string(text)
    return f"CAST({literal} AS {sql_type})" if dialect.has_temporal_types and is_exact else literal
