"""Detects a CSV file's delimiter and header from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from exactree.data.io.text_parsers import is_number
from exactree.errors import DataError

_DELIMITERS = "\t;|,"  # the comma is last, so it loses ties: it also occurs inside cells
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**18
_MIN_SAMPLE_LINES = 8


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    header: tuple[str, ...]
    preamble: str  # the file's text up to its first data row


def read_lines(file: TextIO, min_characters: int) -> str:
    """Return complete lines. They are shorter than `min_characters` only at the end of `file`."""
    return file.read(min_characters) + file.readline()


def read_sample(file: TextIO) -> str:
    return "".join(islice(file, _MIN_SAMPLE_LINES)) + read_lines(file, _SAMPLE_CHARACTERS)


def split_sample(sample: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of the first rows, by the position at which each row ends.

    In the csv module's reader, a stray quote in a title would enclose the header and the rows.
    """
    pattern = rf'(?: *"((?:[^"]++|"")*+)" *|([^{delimiter}\r\n]*+))([{delimiter}]|\r\n?|\n|\Z)'
    rows: dict[int, list[str]] = {}
    cells = []
    for match in re.finditer(pattern, sample):
        cells.append((match[2] if match[1] is None else match[1].replace('""', '"')).strip())
        if match[3] != delimiter:
            rows.setdefault(match.end(), cells)  # the empty match at the end is not a row
            cells = []
            if len(rows) == _SAMPLE_ROWS:
                break
    return rows


def detect_dialect(sample: str, description: str) -> CsvDialect:
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in sample or delimiter == ","]
    dialects = [dialect for item in delimiters if (dialect := _try_delimiter(sample, item))]
    if not dialects:
        raise DataError(f"{description} is empty. It needs a header and some rows.")
    multi_column = [dialect for dialect in dialects if len(dialect.header) > 1]
    dialect = min(multi_column, key=lambda item: len(item.preamble), default=dialects[-1])
    if _is_numeric_row(dialect.header):
        raise DataError(
            f"{description} starts with numbers, not a header. Add a row of column names."
        )
    return dialect


def _is_numeric_row(row: tuple[str, ...]) -> bool:
    """Return whether all cells are numbers, other than pandas' default labels 0, 1, 2 and so on."""
    cells = [cell for cell in row if cell]
    is_default_labels = len(cells) > 1 and cells == [str(index) for index in range(len(cells))]
    return not is_default_labels and all(map(is_number, cells))


def _try_delimiter(sample: str, delimiter: str) -> CsvDialect | None:
    """Return the dialect that `delimiter` implies for `sample`, or None if it is blank."""
    rows_by_end = split_sample(sample, delimiter)
    row_ends, rows = [*rows_by_end], [*rows_by_end.values()]
    nonempty_counts = [*map(_count_nonempty_cells, rows)]
    # The column count is the row width that accounts for the most cells.
    cells_by_width: Counter[int] = Counter()
    for row, count in zip(rows, nonempty_counts, strict=True):
        cells_by_width[len(row)] += len(row) * bool(count)
    width, n_cells = cells_by_width.most_common(1)[0]
    if not n_cells:
        return None
    max_nonempty = max(
        nonempty_counts[index] for index, row in enumerate(rows) if len(row) == width
    )
    dense_rows = [index for index, count in enumerate(nonempty_counts) if 2 * count > max_nonempty]
    header_row = next(index for index in dense_rows if len(rows[index]) == width)
    if _has_numbers(rows[header_row]):  # a data row, below a header of another width
        header_row = max(
            (index for index in dense_rows if index < header_row and not _has_numbers(rows[index])),
            default=header_row,
        )
    return CsvDialect(
        delimiter=delimiter,
        header=tuple(rows[header_row]),
        preamble=sample[: row_ends[header_row]],
    )


def _count_nonempty_cells(row: list[str]) -> int:
    """An empty first cell counts if a later one is non-empty: it is pandas' index header."""
    n_after_first = sum(map(bool, row[1:]))
    return n_after_first + bool(n_after_first or row[0])


def _has_numbers(row: list[str]) -> bool:
    return any(map(is_number, row))
