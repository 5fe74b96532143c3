"""Converts text columns to the type inferred from their cells, or to the type a model expects."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import TypeFamily, get_type_family
from exactree.data.categorical import MISSING_CODE, DictionaryEncoding
from exactree.data.io import text_parsers
from exactree.data.io.conditions import Comparison
from exactree.data.io.decimal_separators import (
    RowOrigins,
    find_comma_rows,
    parse_plain_numbers,
)
from exactree.data.io.text_parsers import match_pattern
from exactree.data.validation import emit_data_warning, format_list, format_repr
from exactree.errors import DataError

# Among text classes, only the markers that programs write. "none" and "-" are common classes.
_MISSING_CLASS_PATTERN = r"na|n/a|#n/a|<na>|nan|null|\(null\)|\\n|\?"
_ZERO_PADDED_PATTERN = r"0\d+"
_PATTERNS = {
    TypeFamily.NUMBER: text_parsers.AMOUNT_PATTERN,
    TypeFamily.INSTANT: text_parsers.INSTANT_PATTERN,
    TypeFamily.TIME: text_parsers.TIME_PATTERN,
}
_HINTS = {
    TypeFamily.NUMBER: "Write plain numbers in one style, and leave missing values empty",
    TypeFamily.INSTANT: "Write dates as 2024-01-31 14:30, with a zone on all or on none",
    TypeFamily.TIME: "Write times as 14:30:00, and leave missing values empty",
    TypeFamily.DURATION: "CSV has no format for durations, so use Parquet",
}
# These distinguish numbers or dates with a few invalid cells from a text column.
_MAX_INVALID_VALUES = 3
_MIN_MATCHING_VALUES = 10
_MIN_MATCHING_FRACTION = 0.9


class TextColumn:
    """Parses a column of cells, each distinct text once. Surrounding whitespace is trimmed."""

    def __init__(
        self, name: str, cells: pa.ChunkedArray, origins: RowOrigins | None = None
    ) -> None:
        """Without `origins`, the cells are not from files, and use decimal points."""
        self._name, self._cells, self._origins = name, cells, origins

    def to_text(self, missing_texts: Collection[str] = ()) -> pa.ChunkedArray:
        """Return the cells as strings. By default only an empty one is missing: NA is Namibia."""
        is_missing = pc.is_in(self._texts, pa.array(["", *missing_texts]))
        return pa.chunked_array([self._mask_texts(is_missing.to_numpy(zero_copy_only=False))])

    def to_inferred_type(self) -> pa.ChunkedArray:
        if (numbers := parse_plain_numbers(self._cells, self._origins)) is not None:
            return numbers
        values = self._parse_any_family()
        if values is None and not self._is_zero_padded:
            self._check_is_text()
        return self.to_text() if values is None else values

    def to_categories(self, warns: bool = True) -> pa.ChunkedArray:
        """Return the inferred type if it keeps the cells distinct, and otherwise text."""
        with suppress(DataError):
            values = self._parse_any_family() if len(self._present_texts) else None
            if values is not None and not self._merges_codes(values, warns):
                return values
        return self.to_text()

    def to_classes(self) -> pa.ChunkedArray:
        """Return a classifier's target, in which markers such as NA are usually missing."""
        values = self.to_inferred_type()
        if get_type_family(values.type) is not TypeFamily.TEXT:
            return pa.chunked_array([self._present]) if self._merges_codes(values, True) else values
        markers = self._find_missing_classes()
        is_code = re.compile("[A-Z]{2}|").fullmatch
        others = [text for text in self._texts.to_pylist() if text and text not in markers]
        if "NA" in markers and others and all(map(is_code, others)):
            markers.remove("NA")
            emit_data_warning(
                f"'NA' in the target {format_repr(self._name)} is read as a class, because the "
                "other classes are two-letter codes. Leave the cell empty where it is missing."
            )
        if markers:
            emit_data_warning(
                f"{format_list(markers)} in the target {format_repr(self._name)} is read as a "
                "missing value. To read it as a class, list the target in `categorical`."
            )
        return self.to_text(markers)

    def to_known_classes(self, classes: Collection[Any]) -> pa.ChunkedArray:
        """Return a text target, in which a marker is missing unless it is one of `classes`."""
        return self.to_text([text for text in self._find_missing_classes() if text not in classes])

    def to_expected_type(self, expected_type: pa.DataType) -> pa.ChunkedArray:
        """Return values that are comparable with values of `expected_type`."""
        family = get_type_family(expected_type) or TypeFamily.TEXT
        if family is TypeFamily.TEXT:
            return self.to_text()
        exact = pa.types.is_decimal(expected_type)
        is_plain = family is TypeFamily.NUMBER and not exact
        values = parse_plain_numbers(self._cells, self._origins) if is_plain else None
        if values is None and (values := self._parse_family(family, exact)) is None:
            raise self._make_invalid_values_error(family, f"should contain {family.value}", "")
        is_narrower = pa.types.is_floating(expected_type) and pa.types.is_floating(values.type)
        return values.cast(expected_type) if is_narrower else values

    @cached_property
    def _encoding(self) -> DictionaryEncoding:
        return DictionaryEncoding.from_values(self._cells)

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.utf8_trim_whitespace(self._encoding.dictionary.cast(pa.string()))

    @cached_property
    def _present(self) -> pa.DictionaryArray:
        """The cells, with null for each marker of a missing value."""
        return self._mask_texts(match_pattern(self._texts, text_parsers.MISSING_VALUE_PATTERN))

    @cached_property
    def _present_texts(self) -> pa.Array:
        return self._present.dictionary

    @cached_property
    def _text_indices(self) -> np.ndarray:
        """Each row's index in `_present_texts`, or MISSING_CODE."""
        return self._present.indices.fill_null(MISSING_CODE).to_numpy()

    @cached_property
    def _is_zero_padded(self) -> bool:
        texts = self._present_texts
        return text_parsers.is_all_matching(texts, r"[^.,]*") and bool(
            match_pattern(texts, _ZERO_PADDED_PATTERN).any()
        )

    def _find_missing_classes(self) -> list[str]:
        markers = self._texts.filter(match_pattern(self._texts, _MISSING_CLASS_PATTERN))
        return markers.unique().to_pylist()

    def _merges_codes(self, values: pa.ChunkedArray, warns: bool) -> bool:
        """Return whether distinct cells, such as 250.0 and 250.00, were parsed to one number."""
        if get_type_family(values.type) is not TypeFamily.NUMBER or values.type == pa.bool_():
            return False
        texts = self._present_texts.unique()
        if (is_merged := len(values.unique().drop_null()) < len(texts)) and warns:
            emit_data_warning(
                f"Column {format_repr(self._name)} is read as text, because it has cells that are "
                "equal as numbers but are written differently, as 1.0 and 1.00 are."
            )
        return is_merged

    def _parse_any_family(self) -> pa.ChunkedArray | None:
        results = (self._parse_family(family) for family in _PATTERNS if not self._is_zero_padded)
        return next((values for values in results if values is not None), None)

    def _parse_family(self, family: TypeFamily, exact: bool = False) -> pa.ChunkedArray | None:
        texts = self._present_texts
        if not len(texts):
            return self._expand_to_rows(pa.nulls(0))
        try:
            if family is TypeFamily.NUMBER:
                if (values := text_parsers.parse_booleans(texts)) is None:
                    return self._parse_numbers(exact)
            elif parse := text_parsers.TEMPORAL_PARSERS.get(family):
                values = parse(texts)
            else:
                return None
        except text_parsers.AmbiguousTextError as error:
            raise DataError(f"Column {format_repr(self._name)} contains {error}.") from None
        return None if values is None else self._expand_to_rows(values)

    def _parse_numbers(self, exact: bool) -> pa.ChunkedArray | None:
        texts = self._present_texts
        if not text_parsers.is_all_matching(texts[:64], text_parsers.NUMBER_PATTERN):
            return None
        if (uses_comma := find_comma_rows(texts, self._text_indices, self._origins)) is None:
            return None
        if isinstance(uses_comma, bool):
            normalized = text_parsers.normalize_numbers(texts, "," if uses_comma else ".")
            return self._expand_to_rows(text_parsers.parse_normalized_numbers(normalized, exact))
        cells = [self._expand_to_rows(text_parsers.normalize_numbers(texts, mark)) for mark in ",."]
        return TextColumn(self._name, pc.if_else(uses_comma, *cells))._parse_numbers(exact)

    def _check_is_text(self) -> None:
        """Raise DataError if the column is numbers or dates, apart from a few invalid cells."""
        counts = np.bincount(self._text_indices + 1, minlength=len(self._present_texts) + 1)[1:]
        for family, pattern in _PATTERNS.items():
            is_match = match_pattern(self._present_texts, pattern)
            fraction = counts[is_match].sum() / counts.sum()
            has_many_matches = fraction > 0.5 or is_match.sum() >= _MIN_MATCHING_VALUES
            if fraction >= _MIN_MATCHING_FRACTION or (
                has_many_matches and (~is_match).sum() <= _MAX_INVALID_VALUES
            ):
                extra_hint = ", or name the column in `categorical` or `ignore`"
                raise self._make_invalid_values_error(
                    family, f"looks like {family.value}", extra_hint
                )
            if fraction > 0.5:
                emit_data_warning(
                    f"Column {format_repr(self._name)} is read as text, though {fraction:.0%} of "
                    f"its cells are {family.value}. List it in `categorical` if that is intended."
                )

    def _make_invalid_values_error(
        self, family: TypeFamily, expectation: str, extra_hint: str
    ) -> DataError:
        row_mask = np.append(self._find_invalid_texts(family), False)[self._text_indices]
        row = int(row_mask.argmax())
        text = self._present[row].as_py()
        position = "" if self._origins is None else f" in {self._origins.describe_row(row)}"
        return DataError(
            f"Column {format_repr(self._name)} {expectation}, but {row_mask.sum():,} of "
            f"its cells cannot be parsed: the first is {format_repr(text)}{position}. "
            f"{_HINTS[family]}{extra_hint}."
        )

    def _find_invalid_texts(self, family: TypeFamily) -> np.ndarray:
        """Return a mask of the `_present_texts` that are not in the most common format."""
        patterns = (
            text_parsers.NUMBER_PATTERN_BY_SEPARATOR.values()
            if family is TypeFamily.NUMBER
            else [_PATTERNS.get(family, "")]
        )
        is_invalid = min(
            (~match_pattern(self._present_texts, pattern) for pattern in patterns), key=np.sum
        )
        if not is_invalid.any() and family is not TypeFamily.NUMBER:
            is_invalid = text_parsers.find_first_unparsable(
                self._present_texts, family is TypeFamily.TIME
            )
        return is_invalid

    def _mask_texts(self, is_missing: np.ndarray) -> pa.DictionaryArray:
        """Return the cells, with null for each of `_texts` where `is_missing`."""
        new_indices = np.where(is_missing, MISSING_CODE, np.cumsum(~is_missing, dtype=np.int32) - 1)
        indices = self._encoding.gather_by_row(new_indices, MISSING_CODE)
        texts = self._texts.filter(~is_missing)
        return pa.DictionaryArray.from_arrays(indices, texts, mask=indices == MISSING_CODE)

    def _expand_to_rows(self, values: pa.Array) -> pa.ChunkedArray:
        return pa.chunked_array([values.take(self._present.indices)])


def find_operand_type(comparison: Comparison) -> pa.DataType:
    """Return the literal's type. Text is parsed to it, so that all batches compare alike."""
    literal = comparison.literal
    if not isinstance(literal, str):
        return pa.string() if literal is None else pa.float64()
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d.*)?", literal):
        return pa.timestamp("us")
    if re.fullmatch(text_parsers.TIME_PATTERN, literal, re.IGNORECASE):
        return pa.time64("us")
    is_order = comparison.operator not in ("=", "!=")
    return pa.float64() if is_order and text_parsers.is_number(literal) else pa.string()
