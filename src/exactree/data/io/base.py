"""The interface of an open input, and the batch size for reading it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import pyarrow as pa

from exactree.data.conversion import ColumnValues
from exactree.data.validation import format_repr, make_unknown_columns_error
from exactree.errors import DataError

type ExpectedTypes = Mapping[str, pa.DataType | None]
"""The columns to read, with the model's type for each. Untyped formats parse to that type."""

EMPTY_TABLE = pa.Table.from_arrays([], names=[])
_MAX_BATCH_CELLS = 2**22
_MAX_BATCH_ROWS = 2**17


@dataclass(frozen=True, eq=False)
class Frame:
    """A subset of the columns, for a range of rows."""

    n_rows: int
    columns: dict[str, ColumnValues]
    kept_columns: pa.Table = field(default_factory=lambda: EMPTY_TABLE)


@dataclass(frozen=True)
class TextRoles:
    """The uses of columns that determine how an untyped format parses them."""

    categorical: Collection[str] = ()
    # Each target column's classes, which are known only for a fitted model.
    targets: Mapping[str, Collection[Any]] = field(default_factory=dict)
    is_classification: bool = False


class Source(ABC):
    names: list[str]
    # if False, the names are x0, x1, ...
    has_column_names: bool = True
    n_rows: int | None = None  # if known without reading
    is_columnar: bool = False  # on disk, in a format that can read single columns
    index_columns: Collection[str] = ()  # the columns that store a data frame's index
    # The categories that a file's header lists, by column.
    declared_categories: Mapping[str, Sequence[str]] = MappingProxyType({})
    # The dictionary columns that a file stores without their dictionary: name -> is it ordered.
    dictionary_columns: Mapping[str, bool] = MappingProxyType({})

    @abstractmethod
    def get_column_type(self, name: str) -> pa.DataType | None:
        """Return a column's type, or None if it is unknown until the column is read."""

    def declare_roles(self, roles: TextRoles) -> None:  # noqa: B027
        """Set the roles that apply to later reads."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> Frame:
        """Read entire columns."""

    @abstractmethod
    def iter_frames(
        self, expected_types: ExpectedTypes, keep: Sequence[str], batch_size: int
    ) -> Iterator[Frame]:
        """Yield at least one frame, each of at most `batch_size` rows, in row order.

        A frame has the columns of `expected_types`, and those of `keep` as `kept_columns`.
        """

    def check_columns(self, names: Collection[str]) -> None:
        """Check that each name belongs to exactly one column."""
        check_names(names, self.names)


def check_names(names: Collection[str], available: list[str]) -> None:
    name_counts = Counter(available if names else ())
    if unknown := [name for name in names if not name_counts[name]]:
        raise make_unknown_columns_error(unknown, available)
    for name in names:
        if name_counts[name] > 1:
            raise DataError(
                f"{name_counts[name]} columns are named {format_repr(name)}. Rename them."
            )


def compute_batch_size(n_columns: int) -> int:
    return min(max(_MAX_BATCH_CELLS // max(n_columns, 1), 16), _MAX_BATCH_ROWS)


def iter_row_slices(n_rows: int, batch_size: int) -> Iterator[slice]:
    """Yield slices of at most `batch_size` rows. If `n_rows` is 0, yield one empty slice."""
    return (
        slice(start, min(start + batch_size, n_rows))
        for start in range(0, max(n_rows, 1), batch_size)
    )
