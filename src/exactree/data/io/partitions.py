"""Columns that have one value per file, such as Hive's directories named key=value."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from exactree.data.arrow_types import TypeFamily, get_type_family
from exactree.data.io.conditions import (
    ALWAYS,
    NEVER,
    Comparison,
    Condition,
    list_comparisons,
    substitute_comparisons,
)
from exactree.data.io.row_filter import compare_values
from exactree.data.io.type_inference import TextColumn, find_operand_type


@dataclass(frozen=True)
class PartitionKeys:
    """By column and file, the value that applies if the file does not store that column."""

    values: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    texts: dict[str, pa.ChunkedArray] = field(default_factory=dict)  # if parsed from paths

    @classmethod
    def from_texts(cls, keys_by_file: Sequence[Mapping[str, str | None]]) -> Self:
        texts = {
            name: pa.chunked_array([[keys.get(name) for keys in keys_by_file]], pa.string())
            for name in dict.fromkeys(name for keys in keys_by_file for name in keys)
        }
        return cls({name: _parse_keys(name, cells, None) for name, cells in texts.items()}, texts)

    def take(self, file_indices: list[int]) -> Self:
        values, texts = (
            {name: column.take(file_indices) for name, column in columns.items()}
            for columns in (self.values, self.texts)
        )
        return type(self)(values, texts)

    def get_values(self, name: str, expected_type: pa.DataType | None) -> pa.ChunkedArray:
        if expected_type is None or name not in self.texts:
            return self.values[name]
        return _parse_keys(name, self.texts[name], expected_type)


def _parse_keys(name: str, cells: pa.ChunkedArray, expected_type: pa.DataType) -> pa.ChunkedArray:
    """Infer the type if `expected_type` is None. Text keeps its whitespace."""
    column = TextColumn(name, cells)
    values = (
        column.to_expected_type(expected_type) if expected_type else column.to_categories(False)
    )
    return cells if get_type_family(values.type) is TypeFamily.TEXT else values


class PartitionFilter:
    """Evaluates the comparisons of partition keys, once for all files."""

    def __init__(self, condition: Condition, keys: PartitionKeys) -> None:
        self._condition, self._comparisons = condition, list_comparisons(condition)
        self._results: dict[Comparison, list[bool]] = {}
        self._has_value: dict[str, list[bool]] = {}
        for comparison in self._comparisons:
            if (values := keys.values.get(name := comparison.column)) is not None:
                self._has_value[name] = values.is_valid().to_pylist()
                if values.type == pa.string():
                    values = keys.get_values(name, find_operand_type(comparison))
                self._results[comparison] = compare_values(comparison, values).to_pylist()

    def may_match(self, file_index: int, stored_names: Container[str]) -> bool:
        """Decide without opening the file, which may store any column for which it has no key."""
        known = {name for name, has_value in self._has_value.items() if has_value[file_index]}
        unknown = {
            item.column
            for item in self._comparisons
            if item.column not in known or item.column in stored_names
        }
        return self.get_residual(file_index, unknown) != NEVER

    def get_residual(self, file_index: int, stored_names: Container[str]) -> Condition:
        """Return the condition on a file's own columns. NEVER means that no row matches."""

        def substitute(comparison: Comparison) -> Condition:
            if comparison.column in stored_names:
                return comparison
            results = self._results.get(comparison)
            is_match = results[file_index] if results else comparison.operator == "is null"
            return ALWAYS if is_match else NEVER

        return substitute_comparisons(self._condition, substitute)
