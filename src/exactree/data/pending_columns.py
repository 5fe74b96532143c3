"""Columns that background threads decode while the GPU uploads and sorts the earlier ones."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from exactree.data.columns import Column, replace_items
from exactree.data.conversion import to_numeric_column
from exactree.data.io.base import Source

_TASKS_PER_THREAD = 4  # each task parses the files' metadata again, so wide tables share tasks


@dataclass(frozen=True, eq=False)
class PendingColumn:
    task: Future[dict[str, Column]]
    name: str
    itemsize: int

    def wait(self) -> Column:
        return self.task.result()[self.name]


def start_reading(source: Source, names: Sequence[str]) -> dict[str, PendingColumn]:
    """Decode integer and float columns in the background, in the order of `names`."""

    def read_columns(task_names: Sequence[str]) -> dict[str, Column]:
        return {
            name: to_numeric_column(values)
            for name, values in source.read(task_names).columns.items()
        }

    pending = {}
    pool = ThreadPoolExecutor(pa.cpu_count(), "exactree")
    task_size = len(names) // (_TASKS_PER_THREAD * pa.cpu_count()) + 1
    for start in range(0, len(names), task_size):
        task_names = names[start : start + task_size]
        task = pool.submit(read_columns, task_names)
        for name in task_names:
            itemsize = source.get_column_type(name).byte_width  # type: ignore[union-attr]
            pending[name] = PendingColumn(task=task, name=name, itemsize=itemsize)
    pool.shutdown(wait=False)
    return pending


class PendingColumns(Sequence[Column]):
    """A table's columns. Indexing waits for the column, and raises any error in reading it."""

    def __init__(self, columns: Sequence[Column | PendingColumn]) -> None:
        self._columns = columns

    def get_itemsize(self, index: int) -> int:
        column = self._columns[index]
        return column.itemsize if isinstance(column, PendingColumn) else column.values.itemsize

    def replace_columns(self, replacements: Iterable[tuple[int, Column]]) -> "PendingColumns":
        return PendingColumns(replace_items(self._columns, replacements))

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return PendingColumns(self._columns[index])
        column = self._columns[index]
        return column.wait() if isinstance(column, PendingColumn) else column

    def close(self) -> None:
        """Cancel the reads that have not started."""
        for column in self._columns:
            if isinstance(column, PendingColumn):
                column.task.cancel()
