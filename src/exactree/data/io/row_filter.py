"""Evaluates a row filter: exactly on rows, and conservatively on partitions and statistics."""

import operator
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import TypeFamily, get_storage_type, get_type_family
from exactree.data.conversion import decode_dictionary
from exactree.data.io import text_parsers
from exactree.data.io.conditions import Comparison, Condition, fold_condition
from exactree.data.validation import format_repr
from exactree.errors import DataError

_COMPARISON_NAMES = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def filter_rows(
    table: pa.Table,
    names: list[str],
    condition: Condition,
    parse_operand: Callable[[Comparison, pa.ChunkedArray], pa.ChunkedArray],
) -> pa.Table:
    """Return the `names` columns of the rows that satisfy `condition`."""
    mask = fold_condition(
        condition,
        lambda item: compare_values(item, parse_operand(item, table[item.column])),
        lambda is_conjunction, masks: reduce(pc.and_ if is_conjunction else pc.or_, masks),
    )
    try:
        return table.select(names).filter(mask)
    except pa.ArrowNotImplementedError:  # for string views, as Polars exports
        return pa.table({name: decode_dictionary(table[name]).filter(mask) for name in names})


def compare_values(comparison: Comparison, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask, without nulls, of the `values` that satisfy `comparison`."""
    values = decode_dictionary(values)
    is_missing = pc.is_null(values, nan_is_null=True)
    if comparison.operator == "is null":
        return is_missing
    if comparison.literal is None or values.null_count == len(values):
        return pc.invert(is_missing)
    try:
        literal = convert_literal(comparison, values.type)
        if values.type == pa.float16():  # Arrow does not compare these
            values, literal = values.cast(pa.float32()), literal.cast(pa.float32())
        is_match = getattr(pc, _COMPARISON_NAMES[comparison.operator])(values, literal)
    except (pa.ArrowException, ValueError, ArithmeticError) as error:
        is_text = get_type_family(values.type) is TypeFamily.TEXT
        hint = "Enclose text in single quotes" if is_text else "Use a value of the column's type"
        raise DataError(
            f"`where` cannot compare column {format_repr(comparison.column)}, of type "
            f"{values.type}, with {format_repr(str(comparison.literal))}. {hint}."
        ) from error
    return pc.and_kleene(is_match, pc.invert(is_missing))


def convert_literal(comparison: Comparison, column_type: pa.DataType) -> pa.Scalar:
    """Return the literal in `column_type` if that is exact, and otherwise in a comparable type.

    A number is rounded to a float column's precision. A timestamp without a zone is in UTC.
    """
    literal, family = comparison.literal, get_type_family(column_type)
    if family is TypeFamily.NUMBER and literal is not None:
        number = Decimal(literal)
        if pa.types.is_floating(column_type):
            return pa.scalar(float(number)).cast(column_type)
        if pa.types.is_boolean(column_type) and number in (0, 1):
            return pa.scalar(bool(number))
        return _try_exact_cast(pa.scalar(Decimal(f"{number:f}")), column_type)
    if family is TypeFamily.TEXT and isinstance(literal, str):
        return pa.scalar(literal, column_type)
    parse = None if family is None else text_parsers.TEMPORAL_PARSERS.get(family)
    if parse is None or (parsed := parse(pa.array([str(literal)]))) is None:
        raise ValueError(literal)
    if family is TypeFamily.INSTANT:
        unit = getattr(parsed.type, "unit", "us")
        parsed = parsed.cast(pa.timestamp(unit, getattr(column_type, "tz", None)))
    return _try_exact_cast(parsed[0], column_type)


def _try_exact_cast(scalar: pa.Scalar, arrow_type: pa.DataType) -> pa.Scalar:
    with suppress(pa.ArrowException):
        if (result := scalar.cast(arrow_type)).cast(scalar.type) == scalar:
            return result
    if pa.types.is_integer(arrow_type):  # Arrow casts an integer only to a decimal of 19 digits
        with suppress(pa.ArrowException):
            return scalar.cast(arrow_type)
    return scalar


def _build_arrow_comparison(comparison: Comparison, literal: pa.Scalar) -> pc.Expression:
    return getattr(pc, _COMPARISON_NAMES[comparison.operator])(pc.field(comparison.column), literal)


def build_pushdown_expression(
    condition: Condition,
    schema: pa.Schema,
    build_comparison: Callable[[Comparison, pa.Scalar], Any] = _build_arrow_comparison,
    build_constant: Callable[[bool], Any] = pc.scalar,
) -> Any:
    """Return an expression that is true for at least the rows that satisfy `condition`.

    Statistics can decide a comparison only if its literal has exactly the type of its column.
    """

    def convert_comparison(comparison: Comparison) -> Any:
        if comparison.literal is not None and schema.get_field_index(comparison.column) >= 0:
            column_type = get_storage_type(schema.field(comparison.column).type)
            with suppress(pa.ArrowException, ValueError, ArithmeticError):
                literal = convert_literal(comparison, column_type)
                if literal.type == column_type != pa.float16():
                    return build_comparison(comparison, literal)
        return build_constant(True)

    def join_expressions(is_conjunction: bool, operands: list[Any]) -> Any:
        join = operator.and_ if is_conjunction else operator.or_
        return reduce(join, operands, build_constant(is_conjunction))

    return fold_condition(condition, convert_comparison, join_expressions)
