"""One feature's training values, in the form that the backends sort."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from exactree.utils.arrays import Array, to_host


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers with the same order and ties as a feature's values. Categories are their codes."""

    values: Array  # (n_rows,) integers or floats of any width, native byte order, any stride
    missing: Array | None = None  # (n_rows,) bool; optional for floats, where NaN is missing

    def to_host(self) -> "Column":
        return Column(
            values=to_host(self.values),
            missing=None if self.missing is None else to_host(self.missing),
        )


@dataclass(frozen=True, eq=False)
class ArrayColumns(Sequence[Column]):
    """The columns of one 2-D array. A backend may read several of them in one pass."""

    array: Array

    def __len__(self) -> int:
        return self.array.shape[1]

    def __getitem__(self, index: Any) -> Any:
        selected = self.array[:, index]
        return ArrayColumns(selected) if isinstance(index, slice) else Column(values=selected)


def replace_items[Item](
    items: Sequence[Item], replacements: Iterable[tuple[int, Item]]
) -> list[Item]:
    """Return a copy of `items` in which each (index, item) of `replacements` is set."""
    by_index = dict(replacements)
    return [by_index.get(index, item) for index, item in enumerate(items)]
