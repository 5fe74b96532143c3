"""Recognizes the columns that identify rows, which would let a tree memorize them."""

import re

import pyarrow as pa

from exactree.data.conversion import ColumnValues, get_arrow_type, to_numeric_column
from exactree.utils.arrays import get_namespace, to_host

# An ID exceeds both. The fraction is of the rows for text, and of the values' range for integers.
MIN_ID_VALUES = 100
MIN_ID_FRACTION = 0.9

PREFIX_ROWS = 256


def is_saved_index(name: str) -> bool:
    """Return whether `name` is what pandas calls an index that it reads back from CSV."""
    return re.fullmatch(r"Unnamed: 0(\.\d+)*", name) is not None


def describe_row_counter(name: str, values: ColumnValues) -> str | None:
    """Return the reason to exclude a column that numbers the rows, in any order, or None."""
    if is_saved_index(name):
        return "is a data frame's saved index"
    n_rows = len(values)
    if n_rows <= MIN_ID_VALUES or not may_count_rows(values[:PREFIX_ROWS], n_rows):
        return None
    column = to_numeric_column(values)
    minimum = column.values.min()
    range_size = int(column.values.max()) - int(minimum) + 1
    if column.missing is not None or not n_rows <= range_size < n_rows / MIN_ID_FRACTION:
        return None
    xp = get_namespace(column.values)
    is_used = xp.zeros(range_size, bool)
    is_used[column.values.astype(xp.int64) - minimum.astype(xp.int64)] = True
    # The reason is saved in model files.
    return (
        f"looks like an ID: it numbers the {n_rows:,} rows"
        if int(is_used.sum()) == n_rows
        else None
    )


def may_count_rows(prefix: ColumnValues, n_rows: int) -> bool:
    """Return whether `prefix` can be the first values of a column that numbers `n_rows` rows."""
    if not pa.types.is_integer(get_arrow_type(prefix)):
        return False
    numbers = to_host(to_numeric_column(prefix).values).tolist()
    range_size = max(numbers, default=0) - min(numbers, default=0)
    return len(set(numbers)) == len(numbers) and range_size < n_rows / MIN_ID_FRACTION
