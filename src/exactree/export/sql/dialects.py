"""Each SQL engine's identifiers, literals, lossless casts and limits."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import ClassVar

import numpy as np
import pyarrow as pa

from exactree.data.arrow_types import TypeFamily, get_tick_size, get_type_family
from exactree.errors import ExportError
from exactree.export.sql.strings import (
    Strings,
    find_character,
    format_numbers,
    format_strings,
    merge_strings,
    replace_strings,
    take_strings,
    to_strings,
)

_INT64_RANGE = range(-(2**63), 2**63)


def get_sql_tick_size(arrow_type: pa.DataType) -> Fraction:
    """Return the unit, in seconds, in which times are compared: a microsecond, or finer."""
    return min(get_tick_size(arrow_type), Fraction(1, 10**6))


def count_sql_ticks(arrow_type: pa.DataType) -> int:
    """Return how many units of `get_sql_tick_size` are in one tick of `arrow_type`."""
    return int(get_tick_size(arrow_type) / get_sql_tick_size(arrow_type))


class Dialect:
    name: ClassVar[str]
    max_columns: ClassVar[float]
    optimization_fence: ClassVar[str]  # stops the planner from inlining a CTE's expressions
    min_function, max_function = "LEAST", "GREATEST"
    has_temporal_types = True
    # A feature with more categories is encoded as integers, and a longer list is a bit mask.
    max_list_length = math.inf
    in_list_template = "{0} IN ({1})"
    max_identifier_bytes: ClassVar[int | None] = None  # the engine truncates a longer name

    def quote_identifier(self, name: str) -> str:
        if not name or "\0" in name:
            raise ExportError(f"{name!r} is not a valid {self.name} identifier. Rename it.")
        return '"' + name.replace('"', '""') + '"'

    def normalize_identifier(self, name: str) -> bytes:
        """Return a key that is equal for names that the engine treats as the same identifier."""
        return name.encode().lower()

    def append_suffix(self, name: str, suffix: str) -> str:
        """Return `name` + `suffix`, with `name` truncated so that the engine keeps the suffix."""
        limit = self.max_identifier_bytes and self.max_identifier_bytes - len(suffix)
        return name.encode()[:limit].decode(errors="ignore") + suffix

    def format_string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def format_double(self, number: float) -> str:
        return self.format_doubles(np.array([number], np.float64))[0].as_py()

    def format_doubles(self, numbers: np.ndarray) -> Strings:
        raise NotImplementedError

    def format_integer(self, number: int) -> str:
        return str(number)

    def format_decimal(self, unscaled: int, arrow_type: pa.DataType) -> str:
        return f"{Decimal(f'{unscaled}E{-arrow_type.scale}'):f}"

    def cast_to_string(self, column: str) -> str:
        return f'CAST({column} AS TEXT) COLLATE "C"'

    def cast_to_double(self, column: str) -> str:
        return f"NULLIF(CAST({column} AS DOUBLE PRECISION), {self.format_double(math.nan)})"

    def cast_to_decimal(self, column: str) -> str:
        return column

    def cast_to_ticks(self, column: str, arrow_type: pa.DataType) -> str:
        raise NotImplementedError


class DuckDB(Dialect):
    name, max_columns, optimization_fence = "DuckDB", math.inf, ""
    max_list_length = 32  # `list_contains` is a linear search
    # Each long IN list would be planned as a join, and a tree may have thousands.
    in_list_template = "list_contains([{1}], {0})"

    def format_string(self, text: str) -> str:
        return " || chr(0) || ".join(map(super().format_string, text.split("\0")))

    def format_doubles(self, numbers: np.ndarray) -> Strings:
        texts = format_numbers(numbers)
        has_exponent = np.bincount(find_character(texts, "e"), minlength=len(texts))
        # Without an exponent, a literal would be a DECIMAL.
        texts = format_strings("{0}{1}", texts, take_strings(["e0", ""], has_exponent))
        special = np.flatnonzero(~np.isfinite(numbers))
        casts = [f"CAST('{number}' AS DOUBLE)" for number in numbers[special].tolist()]
        return replace_strings(texts, special, to_strings(casts))

    def format_decimal(self, unscaled: int, arrow_type: pa.DataType) -> str:
        scale = arrow_type.scale
        if max(arrow_type.precision - min(scale, 0), scale) > 38:
            raise ExportError(
                f"DuckDB's decimals have up to 38 digits, so it would round {arrow_type}. "
                "Fit to a narrower type, or use PostgreSQL."
            )
        text = super().format_decimal(unscaled, arrow_type)
        return f"CAST('{text}' AS DECIMAL(38, {max(scale, 0)}))"

    def cast_to_ticks(self, column: str, arrow_type: pa.DataType) -> str:
        ticks = f"epoch_{'ns' if getattr(arrow_type, 'unit', '') == 'ns' else 'us'}({column})"
        if not (pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type)):
            return ticks
        # The epoch of an infinity is NULL. In Arrow and Parquet, DuckDB gives it the most ticks.
        infinity = np.iinfo(f"i{arrow_type.byte_width}").max * count_sql_ticks(arrow_type)
        return (
            f"CASE WHEN isfinite({column}) THEN {ticks} WHEN {column} = 'infinity' THEN {infinity} "
            f"WHEN {column} = '-infinity' THEN -{infinity} END"
        )


class PostgreSQL(Dialect):
    name, max_columns, optimization_fence = "PostgreSQL", 1664, "OFFSET 0"
    max_identifier_bytes = 63

    def normalize_identifier(self, name: str) -> bytes:
        return self.append_suffix(name, "").encode()

    def format_string(self, text: str) -> str:
        if "\0" in text:
            raise ExportError(
                f"PostgreSQL's text type cannot store the NUL in {text!r}. Remove it and fit again."
            )
        # Outside an E'' literal, a backslash's meaning depends on standard_conforming_strings.
        return "E" * ("\\" in text) + super().format_string(text.replace("\\", "\\\\"))

    def format_doubles(self, numbers: np.ndarray) -> Strings:
        return format_strings("'{0}'::float8", format_numbers(numbers))

    def cast_to_decimal(self, column: str) -> str:
        return f"NULLIF(CAST({column} AS NUMERIC), 'NaN')"

    def cast_to_ticks(self, column: str, arrow_type: pa.DataType) -> str:
        return f"EXTRACT(EPOCH FROM {column}) * {1 / get_sql_tick_size(arrow_type)}"


class SQLite(Dialect):
    name, max_columns, optimization_fence = "SQLite", 2000, "LIMIT -1 OFFSET 0"
    min_function, max_function = "MIN", "MAX"
    has_temporal_types = False

    def format_string(self, text: str) -> str:
        return " || char(0) || ".join(map(super().format_string, text.split("\0")))

    def format_doubles(self, numbers: np.ndarray) -> Strings:
        """SQLite parses some decimal literals one ULP off, but scales by powers of two exactly."""
        is_infinite = np.isinf(numbers)
        odd_factor, exponent = _factor_floats(np.where(is_infinite, 0, numbers))
        # Such a number has at most 14 decimal digits in all, so its shortest text is exact.
        is_short = ~is_infinite & (abs(numbers) < 10.0 ** (14 + exponent).clip(None, 10))
        is_short &= exponent > -14
        short, infinite = np.flatnonzero(is_short), np.flatnonzero(is_infinite)
        scaled = np.flatnonzero(~is_short & ~is_infinite)
        exponents, inverse = np.unique(exponent[scaled], return_inverse=True)
        scalings = take_strings([*map(_format_scaling, exponents.tolist())], inverse)
        points = take_strings(["", ".0"], exponent[short] >= 0)
        return merge_strings(
            len(numbers),
            (short, format_strings("{0}{1}", format_numbers(numbers[short]), points)),
            (infinite, take_strings(["-9e999", "9e999"], numbers[infinite] > 0)),
            (
                scaled,
                format_strings("({0} * 1.0{1})", format_numbers(odd_factor[scaled]), scalings),
            ),
        )

    def format_integer(self, number: int) -> str:
        if number not in _INT64_RANGE:
            raise ExportError(
                f"SQLite's integers have 64 bits, so it would round {number}. "
                "Use DuckDB or PostgreSQL."
            )
        return str(number)

    def format_decimal(self, unscaled: int, arrow_type: pa.DataType) -> str:
        value = unscaled * get_tick_size(arrow_type)
        if arrow_type.scale <= 0:
            return self.format_integer(int(value))
        if abs(unscaled) >= 10**15:
            raise ExportError(
                "SQLite stores decimals as floats, which cannot distinguish "
                f"{super().format_decimal(unscaled, arrow_type)} from adjacent values. "
                "Use DuckDB or PostgreSQL."
            )
        return self.format_double(float(value))

    def cast_to_string(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def cast_to_double(self, column: str) -> str:
        return f"CAST({column} AS REAL)"  # NaN is stored as NULL

    def cast_to_decimal(self, column: str) -> str:
        return f"CAST({column} AS NUMERIC)"

    def cast_to_ticks(self, column: str, arrow_type: pa.DataType) -> str:
        """`column` holds ISO 8601 text, or integer ticks of `arrow_type`."""
        family, tick_size = get_type_family(arrow_type), get_sql_tick_size(arrow_type)
        scaled = f"{column} * {count_sql_ticks(arrow_type)}"
        if family is TypeFamily.DURATION:
            return scaled
        text = f"('1970-01-01 ' || {column})" if family is TypeFamily.TIME else column
        parsed = _format_timestamp_parser(text, int(1 / tick_size))
        return f"CASE WHEN typeof({column}) = 'text' THEN {parsed} ELSE {scaled} END"


def _factor_floats(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the odd integer m and the exponent e of each m * 2**e. For zero, both are 0."""
    mantissas, exponents = np.frexp(numbers)
    integers = np.ldexp(mantissas, 53).astype(np.int64)
    n_trailing_zeros = np.bitwise_count((integers & -integers) - 1).astype(np.int64)
    return integers >> n_trailing_zeros, (exponents - 53 + n_trailing_zeros) * (integers != 0)


def _format_scaling(exponent: int) -> str:
    """Return the operations that multiply by 2**exponent, with factors that fit in 64 bits."""
    n_full, remainder = divmod(abs(exponent), 62)
    operator = "/" if exponent < 0 else "*"
    return "".join(f" {operator} {2**bits}" for bits in [*[62] * n_full, remainder])


def _format_timestamp_parser(text: str, ticks_per_second: int) -> str:
    """SQLite's strftime rounds to milliseconds, so fractional seconds are parsed separately."""
    zone = f"ltrim(substr({text}, 21), '0123456789')"
    digits = f"substr({text}, 21, length({text}) - 20 - length({zone}))"
    fraction = f"substr({digits} || '000000000', 1, {len(str(ticks_per_second)) - 1})"
    return (
        f"CASE WHEN substr({text}, 20, 1) = '.' "
        f"THEN strftime('%s', substr({text}, 1, 19) || {zone}) * {ticks_per_second} + {fraction} "
        f"ELSE strftime('%s', {text}) * {ticks_per_second} END"
    )


DIALECTS: dict[str, Dialect] = {"duckdb": DuckDB(), "postgresql": PostgreSQL(), "sqlite": SQLite()}
