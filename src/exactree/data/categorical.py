"""Encodes categories as integer codes that do not depend on row order or on Arrow's encoding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import get_storage_type, get_tick_size
from exactree.data.columns import Column
from exactree.data.conversion import (
    ColumnValues,
    StorageValue,
    compute_missing_mask,
    decode_dictionary,
    get_arrow_type,
    is_device_column,
    to_arrow,
    to_numeric_column,
    to_storage_values,
)
from exactree.data.device import DeviceValues
from exactree.data.validation import format_repr
from exactree.errors import DataError
from exactree.utils.arrays import (
    Array,
    compute_offsets,
    get_namespace,
    move_like,
    to_float64,
    to_host,
)

MISSING_CODE, UNSEEN_CODE = -1, -2


@dataclass(frozen=True, eq=False)
class DictionaryEncoding:
    """A column as its distinct values, in arbitrary order, and each row's index among them."""

    dictionary: pa.Array
    indices: Array  # (n_rows,) MISSING_CODE where the value is missing

    @classmethod
    def from_values(cls, values: ColumnValues) -> Self:
        if is_device_column(values):
            dictionary, indices = _encode_on_device(values)
            merged, merged_indices = _encode_on_host(pa.chunked_array([dictionary]))
            unmerged = cls(dictionary=dictionary, indices=indices)
            return cls(
                dictionary=merged, indices=unmerged.gather_by_row(merged_indices, MISSING_CODE)
            )
        column = to_arrow(values)
        if not pa.types.is_dictionary(column.type) or column.num_chunks == 0:
            dictionary, indices = _encode_on_host(column)
            return cls(dictionary=dictionary, indices=indices)
        # Each chunk has its own dictionary, which may contain nulls, duplicates and unused entries.
        dictionaries = [chunk.dictionary for chunk in column.chunks]
        merged, merged_indices = _encode_on_host(pa.chunked_array(dictionaries))
        offsets = compute_offsets(np.array([len(dictionary) for dictionary in dictionaries]))
        chunk_indices = []
        for chunk, (start, stop) in zip(column.chunks, pairwise(offsets), strict=True):
            lookup = np.append(merged_indices[start:stop], np.int32(MISSING_CODE))
            chunk_indices.append(lookup[_concatenate_indices([chunk])])
        return cls(dictionary=merged, indices=np.concatenate(chunk_indices))

    def find_used_entries(self, row_mask: Array | None = None) -> np.ndarray:
        """Return the indices of the entries that occur in the rows of `row_mask`, or in any row."""
        is_used = get_namespace(self.indices).zeros(len(self.dictionary) + 1, bool)
        indices = self.indices if row_mask is None else self.indices[move_like(row_mask, is_used)]
        is_used[indices] = True
        return np.flatnonzero(to_host(is_used[:-1]))

    def sort_entries(self, entries: np.ndarray) -> tuple[pa.Array, Column]:
        """Return the values of the dictionary's `entries` in sorted order, and each row's rank."""
        values = self.dictionary.take(to_arrow(entries).chunk(0))
        order = pc.sort_indices(values)
        codes = np.full(len(self.dictionary), MISSING_CODE, np.int32)
        sorted_entries = entries[to_numeric_column(pa.chunked_array([order])).values]
        codes[sorted_entries] = np.arange(len(entries))
        return values.take(order), self.to_code_column(codes)

    def gather_by_row(self, entry_values: np.ndarray, fill_value: float) -> Array:
        """Return `entry_values[indices]`, with `fill_value` in the rows that are missing."""
        # MISSING_CODE is -1, so it selects the appended element.
        lookup = np.append(entry_values, entry_values.dtype.type(fill_value))
        return move_like(lookup, self.indices)[self.indices]

    def to_code_column(self, codes: np.ndarray) -> Column:
        """Return `codes[indices]` in the narrowest dtype. A negative code is a missing value."""
        narrow_codes = np.maximum(codes, 0).astype(np.min_scalar_type(codes.max(initial=0)))
        has_no_missing = codes.min(initial=0) >= 0 and (
            not len(self.indices) or self.indices.min() >= 0
        )
        missing = None if has_no_missing else self.gather_by_row(codes < 0, True)
        return Column(
            values=self.gather_by_row(narrow_codes, 0),
            missing=None if missing is None or not missing.any() else missing,
        )


def _encode_on_device(values: ColumnValues) -> tuple[pa.Array, Array]:
    """Return a host dictionary, which may have unused entries, and device indices into it."""
    if isinstance(values, DeviceValues) and values.dictionary is not None:
        return values.dictionary, values.array
    stored = values.array if isinstance(values, DeviceValues) else values
    xp, arrow_type = get_namespace(stored), get_arrow_type(values)
    missing = compute_missing_mask(values)
    if pa.types.is_floating(arrow_type):
        stored, arrow_type = xp.where(missing, 0.0, to_float64(stored)), pa.float64()
    distinct, indices = xp.unique(stored, return_inverse=True)
    return to_arrow(distinct).chunk(0).view(arrow_type), xp.where(missing, MISSING_CODE, indices)


def _encode_on_host(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values of `column`, and each row's index among them or MISSING_CODE."""
    column = decode_dictionary(column)
    if len(column) == column.null_count:
        return pa.nulls(0, column.type), np.full(len(column), MISSING_CODE, np.int32)
    is_float = pa.types.is_floating(column.type)
    if is_float:
        with np.errstate(invalid="ignore"):
            floats = to_numeric_column(column).values.astype(np.float64) + 0.0  # -0.0 becomes 0.0
        column = to_arrow(floats)
    encoded = pc.dictionary_encode(column).chunks
    dictionary, indices = encoded[-1].dictionary, _concatenate_indices(encoded)
    return dictionary, np.where(np.isnan(floats), MISSING_CODE, indices) if is_float else indices


def _concatenate_indices(chunks: Sequence[pa.DictionaryArray]) -> np.ndarray:
    indices = to_numeric_column(
        pa.chunked_array([chunk.indices for chunk in chunks]).cast(pa.int32())
    )
    if indices.missing is None:
        return indices.values
    return np.where(indices.missing, MISSING_CODE, indices.values)


class CategoryEncoder:
    """Maps values to category codes. Values may have any type in the categories' type family."""

    def __init__(self, categories: Sequence[StorageValue], arrow_type: pa.DataType) -> None:
        self._arrow_type = arrow_type
        self._code_by_key = {
            key: code for code, key in enumerate(_compute_lookup_keys(categories, arrow_type))
        }

    def encode_dictionary(self, values: pa.Array) -> np.ndarray:
        """Return the code of each of `values`, or UNSEEN_CODE."""
        arrow_type = get_storage_type(values.type)
        keys = _compute_lookup_keys(to_storage_values(values), arrow_type)
        # A float is read as its shortest decimal, so 0.1 is the same category in both types.
        if pa.types.is_decimal(arrow_type) and pa.types.is_floating(self._arrow_type):
            keys = [float(key) for key in keys]
        elif pa.types.is_floating(arrow_type) and pa.types.is_decimal(self._arrow_type):
            keys = [Fraction(repr(key)) if np.isfinite(key) else key for key in keys]
        return np.array([self._code_by_key.get(key, UNSEEN_CODE) for key in keys], np.int32)

    def encode_rows(self, values: ColumnValues) -> Array:
        """Return each row's code, MISSING_CODE or UNSEEN_CODE."""
        encoding = DictionaryEncoding.from_values(values)
        return encoding.gather_by_row(self.encode_dictionary(encoding.dictionary), MISSING_CODE)


def _compute_lookup_keys(categories: Sequence[Any], arrow_type: pa.DataType) -> Sequence[Any]:
    """Scale ticks to exact numbers, so that equal values in different units have equal keys."""
    tick_size = get_tick_size(arrow_type)
    return categories if tick_size == 1 else [ticks * tick_size for ticks in categories]


def resolve_declared_order(column: ColumnValues, name: str) -> tuple[StorageValue, ...]:
    """Return the unique category order that is consistent with every chunk's dictionary."""
    chunks = [column] if isinstance(column, DeviceValues) else to_arrow(column).chunks
    dictionaries = (to_storage_values(chunk.dictionary) for chunk in chunks)
    orders = {
        tuple(dict.fromkeys(value for value in values if value is not None))
        for values in dictionaries
    }
    merged = orders.pop() if len(orders) == 1 else _merge_orders(orders)
    if merged is None:
        raise DataError(
            f"The dictionaries of the ordered column {format_repr(name)} do not determine a unique "
            "order of its categories. Pass "
            f"ordinal={{{format_repr(name)}: [lowest, ..., highest]}}."
        )
    return merged


def _merge_orders(orders: Iterable[tuple[StorageValue, ...]]) -> tuple[StorageValue, ...] | None:
    """Return the topological order of the categories, or None if there is not exactly one."""
    sorter: TopologicalSorter[StorageValue] = TopologicalSorter()
    adjacent_pairs: set[tuple[StorageValue, StorageValue]] = set()
    for order in orders:
        adjacent_pairs.update(pairwise(order))
        for index, category in enumerate(order):
            sorter.add(category, *order[max(index - 1, 0) : index])
    try:
        merged = tuple(sorter.static_order())
    except CycleError:
        return None
    # A topological order is unique if each adjacent pair in it is an edge.
    return merged if adjacent_pairs.issuperset(pairwise(merged)) else None
