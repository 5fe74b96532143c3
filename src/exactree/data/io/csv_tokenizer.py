"""Splits the rows of a CSV file into cells with `pyarrow.csv`, one block of rows at a time.

Arrow accepts any use of quotes, so that a stray one would join the following rows into one cell.
Blocks are therefore checked before Arrow parses them.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from exactree.data.io.csv_dialect import CsvDialect, read_lines
from exactree.data.io.text_parsers import is_number
from exactree.errors import DataError

_BLOCK_CHARACTERS = 2**22
_MAX_ROW_CHARACTERS = 2**26
_KNOWN_TEXT_ROWS = 1000
_QUOTE_PROBLEM = "has a quote that is not closed. Double any quote inside a quoted cell"


@dataclass
class Block:
    """Complete rows of a file."""

    content: str
    description: str  # of the file
    first_line: int
    is_first: bool
    is_last: bool
    has_complex_quotes: bool  # a quoted cell may span lines

    def make_error(self, position: int, problem: str) -> DataError:
        line_number = self.first_line + _count_lines(self.content[: max(position, 0)])
        return DataError(f"Cannot read {self.description}: line {line_number:,} {problem}.")


class CsvTokenizer:
    """Tokenizes the files of one dialect."""

    def __init__(self, dialect: CsvDialect) -> None:
        self._dialect = dialect
        self._names = [name or f"column{index}" for index, name in enumerate(dialect.header)]
        self.schema = pa.schema([(name, pa.string()) for name in self._names])
        self._convert_options = csv.ConvertOptions(
            column_types=self.schema,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,  # the text was decoded
        )
        text = rf"[^{dialect.delimiter}\r\n]"
        quoted = '"(?:[^"]++|"")*+"'
        cell = rf'(?: *{quoted} *|(?! *"){text}*+)'
        leading_cells = rf"(?:{cell}[{dialect.delimiter}])*+"
        self._simple_quotes = re.compile(
            rf'(?:[^"]*+(?<!{text})(?:"[^"\r\n]*+")++(?!{text}))*+[^"]*+'
        )
        self._rows = re.compile(rf"(?:{leading_cells}{cell}(?:\r\n?|\n|\Z))*+")
        self._open_row = re.compile(rf'{leading_cells} *"(?:[^"]++|"")*+')
        self._padded_cell = re.compile(rf"(?<!{text}) *({quoted}) *")

    def iter_blocks(self, file: TextIO, description: str) -> Iterator[Block]:
        """Yield at least one block of the rows in `file`, which is at its start."""
        first_line = line = _count_lines(file.read(len(self._dialect.preamble))) + 1
        content, is_last = read_lines(file, _BLOCK_CHARACTERS), False
        while not is_last:
            lookahead = read_lines(file, _BLOCK_CHARACTERS)
            if is_last := len(lookahead) < _BLOCK_CHARACTERS:  # the last rows share a block
                content += lookahead
            is_complex = '"' in content and not self._simple_quotes.fullmatch(content)
            block = Block(content, description, line, line == first_line, is_last, is_complex)
            content = (self._remove_open_row(block) if is_complex else "") + lookahead
            line += 0 if is_last else _count_lines(block.content)
            yield block

    def parse_block(self, block: Block) -> pa.Table:
        """Return the block's cells as strings. An empty cell is null."""
        if not block.content:
            return pa.Table.from_batches([], self.schema)
        content, invalid_rows = block.content.encode(), []

        def handle_invalid_row(row: csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self._dialect.delimiter}'):
                return "skip"
            invalid_rows.append(row)
            return "error"

        try:
            table = csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(
                    column_names=self._names, use_threads=False, block_size=len(content) + 1
                ),
                csv.ParseOptions(
                    delimiter=self._dialect.delimiter,
                    newlines_in_values=block.has_complex_quotes,
                    ignore_empty_lines=len(self._names) > 1,  # otherwise they are missing values
                    invalid_row_handler=handle_invalid_row,
                ),
                self._convert_options,
            )
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
            raise _make_width_error(block, invalid_rows[0]) from None
        if block.has_complex_quotes:
            self._check_multiline_cells(block, table)
        return table

    def _remove_open_row(self, block: Block) -> str:
        """Remove and return a last row whose quoted cell continues, and trim around quotes."""
        end = self._rows.match(block.content).end()  # type: ignore[union-attr]
        rows, rest = block.content[:end], block.content[end:]
        may_continue = not block.is_last and len(rest) < _MAX_ROW_CHARACTERS
        if rest and not (may_continue and self._open_row.fullmatch(rest)):
            raise block.make_error(end, _QUOTE_PROBLEM)
        block.content = self._padded_cell.sub(r"\1", rows) if ' "' in rows or '" ' in rows else rows
        return rest

    def _check_multiline_cells(self, block: Block, table: pa.Table) -> None:
        """Reject two stray quotes in one column, which are valid CSV but enclose other rows."""

        @cache
        def get_known_texts(index: int) -> set[str]:
            return set(table[index][:_KNOWN_TEXT_ROWS].drop_null().to_pylist())

        delimiter, width = self._dialect.delimiter, table.num_columns
        for index, column in enumerate(table.columns):
            cells = column.filter(pc.greater_equal(pc.binary_length(column), width))
            cells = cells.filter(pc.greater_equal(pc.count_substring(cells, delimiter), width - 1))
            for cell in cells.to_pylist():
                padded = delimiter * index + cell + delimiter * (width - 1 - index)
                rows = [line.split(delimiter) for line in padded.splitlines() if line.strip()]
                has_rows = len(rows) > 1 and all(len(row) == width for row in rows)
                if has_rows and _has_typical_cells(rows, index, get_known_texts):
                    position = block.content.find(cell.replace('"', '""'))
                    raise block.make_error(position, _QUOTE_PROBLEM)


def _has_typical_cells(
    rows: list[list[str]], skipped_index: int, get_known_texts: Callable[[int], set[str]]
) -> bool:
    """Return whether at least half of the cells occur in their column, or are numbers in one."""
    is_typical = []
    for index, texts in enumerate(zip(*rows, strict=True)):
        if index != skipped_index:
            known = get_known_texts(index)
            is_numeric = bool(known) and is_number(min(known))
            is_typical += [
                text in known or (is_numeric and is_number(text)) for text in texts if text
            ]
    return 2 * sum(is_typical) >= len(is_typical) > 0


def _count_lines(text: str) -> int:
    """Return the number of line ends: LF, CRLF or CR."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _make_width_error(block: Block, row: csv.InvalidRow) -> DataError:
    match = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", block.content)
    comparison = "more" if row.actual_columns > row.expected_columns else "fewer"
    return block.make_error(
        match.start() if match else 0,
        f"has {comparison} cells than the header's {row.expected_columns}. Correct or remove it, "
        "and quote any cell that contains the delimiter",
    )
