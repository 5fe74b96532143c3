"""The interface of one file or Arrow object, from which a table reads some or all of its rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

import pyarrow as pa

from exactree.data.io.conditions import ALWAYS, NEVER, Comparison, Condition, list_columns
from exactree.data.io.row_filter import filter_rows
from exactree.data.validation import check_row_count, translate_read_errors

_INDEX_PATTERN = re.compile(r"__index_level_\d")


class Fragment(ABC):
    """Record batches that share a schema. The attributes have the meaning of those of `Source`."""

    is_columnar = False
    declared_categories: Mapping[str, Sequence[str]] = MappingProxyType({})
    dictionary_columns: Mapping[str, bool] = MappingProxyType({})
    _condition: Condition = ALWAYS

    def __init__(self, schema: pa.Schema, description: str, n_rows: int | None = None) -> None:
        self.schema, self.description, self.n_rows = schema, description, n_rows
        self.names: list[str] = schema.names
        self.index_columns = _find_index_columns(schema)

    @abstractmethod
    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        """Yield the `names` columns in tables of about `batch_size` rows; of any size if None."""

    def skip_unmatched(self, condition: Condition) -> None:  # noqa: B027
        """Allow `iter_tables` to omit rows that do not satisfy `condition`."""

    def parse_operand(self, comparison: Comparison, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return a column of `iter_tables` in the type in which `comparison` tests it."""
        return values

    def set_condition(self, condition: Condition) -> None:
        if condition != ALWAYS:
            self._condition, self.n_rows = condition, None
            with translate_read_errors(self.description):
                self.skip_unmatched(condition)

    def count_rows(self) -> int:
        if self.n_rows is None:
            self.n_rows = sum(map(len, self.iter_selected_rows([], None)))
        return self.n_rows

    def iter_selected_rows(self, names: list[str], batch_size: int | None) -> Iterator[pa.Table]:
        """Yield the rows that satisfy the condition: in nonempty tables, or in one empty table."""
        condition, n_rows = self._condition, 0
        # At least one column must be read to count the rows.
        names = names or list_columns(condition) or self.names[:1]
        read_names = list(dict.fromkeys([*names, *list_columns(condition)]))
        with translate_read_errors(self.description):
            for table in () if condition == NEVER else self.iter_tables(read_names, batch_size):
                if condition != ALWAYS:
                    table = filter_rows(table, names, condition, self.parse_operand)
                n_rows += len(table)
                if batch_size is None:
                    check_row_count(n_rows)
                if len(table):
                    yield table
        if not n_rows:
            yield pa.Table.from_batches([], self.schema).select(names)


def wrap_in_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    return (pa.Table.from_batches([batch]) for batch in batches)


def _find_index_columns(schema: pa.Schema) -> set[str]:
    """Return the columns in which pandas saved a data frame's index."""
    try:
        index_names = (schema.pandas_metadata or {}).get("index_columns", ())
    except ValueError:  # invalid JSON in the metadata does not affect the columns
        index_names = ()
    return {name for name in schema.names if name in index_names or _INDEX_PATTERN.match(name)}
