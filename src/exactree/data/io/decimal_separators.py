"""Decides between a decimal point and a decimal comma, separately for each file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.io.text_parsers import (
    NUMBER_PATTERN_BY_SEPARATOR,
    AmbiguousTextError,
    is_missing_marker,
    match_pattern,
)
from exactree.data.validation import format_repr
from exactree.utils.arrays import compute_local_indices, compute_offsets

# The flags of a cell, which are combined over a file's cells with OR.
_EXCLUDES_POINT, _EXCLUDES_COMMA, _HAS_POINT, _HAS_COMMA = 1, 2, 4, 8
_EXCLUDES_BOTH = _EXCLUDES_POINT | _EXCLUDES_COMMA

_PROBE_ROWS = 16
_COMMON_MISSING_MARKERS = ("NA", "N/A", "NULL", "null", "?", "\\N")
_DECIMAL_POINT_PATTERN = r".*\.(\d{0,2}|\d{4,})(e.*)?|[+-]?(0?|\d{4,})\..*"  # unlike 1.234


@dataclass(frozen=True)
class RowOrigins:
    """The file of each of a column's rows, as runs of rows."""

    files: Sequence[Any]  # of CsvFile
    row_counts: np.ndarray
    first_row: int = 0  # the index of the first row within its file

    @cached_property
    def offsets(self) -> np.ndarray:
        return compute_offsets(self.row_counts)

    def describe_row(self, row: int) -> str:
        index = int(np.searchsorted(self.offsets, row, "right")) - 1
        file_row = row - self.offsets[index] + (0 if index else self.first_row)
        return f"data row {file_row + 1:,} of {self.files[index].description}"


def parse_plain_numbers(
    cells: pa.ChunkedArray, origins: RowOrigins | None
) -> pa.ChunkedArray | None:
    """Return Arrow's cast of `cells` if the full parser would agree with it, and otherwise None."""
    if origins is None:
        return None
    with suppress(pa.ArrowInvalid):
        probe = _remove_markers(cells[:_PROBE_ROWS])  # a failing cast of all cells is slow
        probe.cast(pa.float64())
        if (cells := _remove_markers(cells)).null_count == len(cells):
            return None
        with suppress(pa.ArrowInvalid):
            probe.cast(pa.int64())
            integers = cells.cast(pa.int64())
            # Arrow also accepts the code 007, and hexadecimal numbers.
            lengths = pc.binary_length(cells.filter(pc.starts_with(cells, "0")))
            return integers if pc.max(lengths).as_py() in (None, 1) else None
        if _has_decimal_point_in_every_file(cells, origins):
            floats = cells.cast(pa.float64())
            return floats if pc.max(pc.abs(floats)).as_py() < 2**53 else None
    return None


def _remove_markers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    is_marker = pc.is_in(cells, pa.array(_COMMON_MISSING_MARKERS))
    return pc.if_else(is_marker, None, cells) if pc.any(is_marker).as_py() else cells


def _has_decimal_point_in_every_file(cells: pa.ChunkedArray, origins: RowOrigins) -> bool:
    """Search only the first rows of each file."""
    counts = np.minimum(origins.row_counts, _PROBE_ROWS)
    rows = origins.offsets[:-1].repeat(counts) + compute_local_indices(counts)
    probes = cells[: rows[-1] + 1].take(rows).combine_chunks().fill_null("")
    has_point = match_pattern(probes, _DECIMAL_POINT_PATTERN)
    return bool(np.logical_or.reduceat(has_point, compute_offsets(counts[counts > 0])[:-1]).all())


def find_comma_rows(
    texts: pa.Array, text_indices: np.ndarray, origins: RowOrigins | None
) -> np.ndarray | bool | None:
    """Return whether the rows use a decimal comma: one bool, or a mask if their files differ.

    `text_indices` is each row's index in `texts`, or -1. Return None unless, in each file, all
    cells are numbers with one separator.
    """
    flags = _compute_flags(texts)
    if origins is None:
        return None if (flags & _EXCLUDES_POINT).any() else False
    row_flags = np.append(flags, np.uint8(0))[text_indices]
    nonempty = np.flatnonzero(origins.row_counts)
    file_flags = np.bitwise_or.reduceat(row_flags, origins.offsets[nonempty])
    if (file_flags & _EXCLUDES_BOTH == _EXCLUDES_BOTH).any():
        return None
    uses_comma = file_flags & _EXCLUDES_POINT != 0
    for index in np.flatnonzero((file_flags & _EXCLUDES_BOTH == 0) & (file_flags != 0)):
        file = origins.files[nonempty[index]]
        uses_comma[index] = file.decimal_separator == ","
        # Between commas, 1.234 is a decimal fraction, but "1,234" is ambiguous.
        ambiguous_flags = _HAS_COMMA | _HAS_POINT * (file.dialect.delimiter != ",")
        if file_flags[index] & ambiguous_flags and file.decimal_separator is None:
            start = origins.offsets[nonempty[index]]
            row = int(start + np.flatnonzero(row_flags[start:] & ambiguous_flags)[0])
            raise AmbiguousTextError(
                f"{format_repr(texts[text_indices[row]].as_py())}, whose separator may be a "
                f"decimal or a thousands separator, in {origins.describe_row(row)}. Save the file "
                "with commas between cells, decimal points and no thousands separators"
            )
    if uses_comma.all() or not uses_comma.any():
        return bool(uses_comma[0])
    return uses_comma.repeat(origins.row_counts[nonempty])


def detect_decimal_separator(sample: Iterable[Iterable[str]]) -> str | None:
    """Return the separator that the numeric columns of a file's `sample` agree on, if any."""
    columns = [[cell for cell in column if not is_missing_marker(cell)] for column in sample]
    flags = _compute_flags(pa.array([cell for column in columns for cell in column], pa.string()))
    column_flags = np.split(flags, np.cumsum([len(column) for column in columns]))
    evidence = {int(np.bitwise_or.reduce(part)) & _EXCLUDES_BOTH for part in column_flags}
    if (_EXCLUDES_POINT in evidence) == (_EXCLUDES_COMMA in evidence):
        return None
    return "," if _EXCLUDES_POINT in evidence else "."


def _compute_flags(texts: pa.Array) -> np.ndarray:
    has_point, has_comma = (
        pc.match_substring(texts, mark).to_numpy(zero_copy_only=False) for mark in ".,"
    )
    flags = (
        ~match_pattern(texts, NUMBER_PATTERN_BY_SEPARATOR["."]) * _EXCLUDES_POINT
        | ~match_pattern(texts, NUMBER_PATTERN_BY_SEPARATOR[","]) * _EXCLUDES_COMMA
        | has_point * _HAS_POINT
        | has_comma * _HAS_COMMA
    )
    return flags.astype(np.uint8)
