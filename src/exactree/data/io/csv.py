"""CSV files: each is read as text, and the columns of all files are then parsed together."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data.io import csv_rows
from exactree.data.io.base import ExpectedTypes, TextRoles
from exactree.data.io.conditions import Comparison
from exactree.data.io.csv_dialect import CsvDialect, detect_dialect, read_sample, split_sample
from exactree.data.io.csv_tokenizer import Block, CsvTokenizer
from exactree.data.io.decimal_separators import RowOrigins, detect_decimal_separator
from exactree.data.io.formats import open_text
from exactree.data.io.fragment import Fragment
from exactree.data.io.fragment_source import FragmentSource, RowBatch
from exactree.data.io.type_inference import TextColumn, find_operand_type
from exactree.utils.locations import Location
from exactree.utils.threads import map_in_threads

_create_tokenizer = lru_cache(maxsize=16)(CsvTokenizer)


def create_csv_opener() -> Callable[[Location], Fragment]:
    last_dialect: CsvDialect | None = None

    def open_file(location: Location) -> Fragment:
        """Reuse the last file's dialect if possible: detection takes longer than a small read."""
        nonlocal last_dialect
        dialect = last_dialect
        with open_text(location) as file:
            start = file.read(len(dialect.preamble)) if dialect else ""
            if not (dialect and start == dialect.preamble and start.endswith("\n")):
                last_dialect = dialect = detect_dialect(start + read_sample(file), str(location))
        return CsvFile(location, dialect)

    return open_file


class CsvFile(Fragment):
    """One file, with every column as text."""

    roles = TextRoles()

    def __init__(self, location: Location, dialect: CsvDialect) -> None:
        super().__init__(_create_tokenizer(dialect).schema, str(location))
        self._location, self.dialect = location, dialect
        # An empty header marks a data frame's index, or a trailing delimiter.
        self.index_columns = set(self.names).difference(dialect.header)

    @cached_property
    def decimal_separator(self) -> str | None:
        delimiter, header = self.dialect.delimiter, self.dialect.header
        with open_text(self._location) as file:
            sample = read_sample(file)[len(self.dialect.preamble) :]
        if delimiter == "," and '"' not in sample:  # no cell contains a comma
            return None
        rows = [row for row in split_sample(sample, delimiter).values() if tuple(row) != header]
        return detect_decimal_separator(zip_longest(*rows, fillvalue=""))

    def parse_operand(self, comparison: Comparison, values: pa.ChunkedArray) -> pa.ChunkedArray:
        name = comparison.column
        column = TextColumn(name, values, RowOrigins([self], np.array([len(values)])))
        if comparison.literal is not None:
            return column.to_expected_type(find_operand_type(comparison))
        if name in self.roles.targets and name not in self.roles.categorical:
            return column.to_classes()
        return column.to_categories(warns=False)

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterator[pa.Table]:
        def read_block(block: Block) -> pa.Table:
            table = _create_tokenizer(self.dialect).parse_block(block)
            table = self._clean_rows(table, block) if len(self.names) > 1 else table
            return table.select([table.schema.get_all_field_indices(name)[0] for name in names])

        return map_in_threads(read_block, self._iter_blocks(), pa.cpu_count())

    def _iter_blocks(self) -> Iterator[Block]:
        with open_text(self._location) as file:
            yield from _create_tokenizer(self.dialect).iter_blocks(file, self.description)

    def _clean_rows(self, table: pa.Table, block: Block) -> pa.Table:
        # Searching the text is much faster than comparing the cells.
        if all(name in block.content for name in self.dialect.header if '"' not in name):
            table = csv_rows.remove_headers(table, self.dialect.header, self.description)
        if block.is_first:
            table = csv_rows.remove_units_row(table, self.description)
        if block.is_last:
            all_rows = map(_create_tokenizer(self.dialect).parse_block, self._iter_blocks())
            table = csv_rows.remove_summary_rows(table, all_rows, self.description)
        # Without a target, an empty row is one whose values are all missing.
        if not self.roles.targets and block.is_last:
            csv_rows.warn_trailing_empty_rows(table, self.description)
        empty_first_cell = rf'[\r\n][ \t"]*[{self.dialect.delimiter}]'
        if self.roles.targets and re.search(empty_first_cell, "\n" + block.content):
            table = csv_rows.remove_empty_rows(table)
        return table


class CsvSource(FragmentSource):
    """Parses the columns to inferred types in training, and to the model's types in prediction."""

    _fragments: list[Any]

    def declare_roles(self, roles: TextRoles) -> None:
        for file in self._fragments:
            file.roles = roles

    def get_column_type(self, name: str) -> pa.DataType | None:
        return None

    def _get_defaults(self, expected_types: ExpectedTypes) -> dict[str, pa.ChunkedArray | None]:
        """A column that any file has is text in all of them."""
        text_types = dict.fromkeys(self._text_names.intersection(expected_types), pa.string())
        return super()._get_defaults({**expected_types, **text_types})

    def _convert_columns(
        self, columns: dict[str, pa.ChunkedArray], batch: RowBatch, expected_types: ExpectedTypes
    ) -> dict[str, pa.ChunkedArray]:
        files, roles = (
            [self._fragments[index] for index in batch.row_counts],
            self._fragments[0].roles,
        )
        origins = RowOrigins(files, np.array([*batch.row_counts.values()]), batch.first_row)

        def parse_column(name: str) -> pa.ChunkedArray:
            cells, expected_type = columns.pop(name), expected_types.get(name)  # frees the text
            if name not in self._text_names or cells.type == pa.null():
                return cells
            column = TextColumn(name, cells, origins)
            if name in roles.targets and expected_type == pa.string():
                return column.to_known_classes(roles.targets[name])
            if name in expected_types:
                return column.to_expected_type(expected_type)
            if name in roles.categorical:
                return column.to_categories()
            is_classes = roles.is_classification and name in roles.targets
            return column.to_classes() if is_classes else column.to_inferred_type()

        names = [*columns]
        return dict(zip(names, map_in_threads(parse_column, names, pa.cpu_count()), strict=True))

    @cached_property
    def _text_names(self) -> set[str]:
        return set().union(*self._name_sets)
