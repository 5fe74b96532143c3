"""Struct-of-arrays containers, so that a million records cost a few array operations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from exactree.utils.arrays import (
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
)

_MIN_TAKEN_RECORDS = 256  # for fewer, `_take_field` costs more in calls than it saves


class Records:
    """Base class of the dataclasses whose fields each have one element per record.

    Subclasses that are instantiated at every tree level are not frozen, because freezing triples
    the cost of construction.
    """

    def __len__(self) -> int:
        return len(next(iter(self.__dict__.values())))

    def __getitem__(self, index: Any) -> Self:
        if type(index) is np.ndarray and index.ndim == 1:
            if index.dtype.kind == "b":
                index = index.nonzero()[0]
            if len(index) >= _MIN_TAKEN_RECORDS:
                return type(self)(*[_take_field(field, index) for field in self.__dict__.values()])
        # `__dict__` is in field order, and keyword arguments are slower on this hot path.
        return type(self)(*[field[index] for field in self.__dict__.values()])

    def take_replacing(self, index: np.ndarray, **fields: Any) -> Self:
        """Return `replace(self[index], **fields)`, without gathering the replaced fields."""
        items = self.__dict__.items()
        return type(self)(*[fields[name] if name in fields else old[index] for name, old in items])

    def __setitem__(self, index: Any, other: Self) -> None:
        for name, field in vars(self).items():
            field[index] = getattr(other, name)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        fields = zip(*[part.__dict__.values() for part in parts], strict=True)
        return cls(*map(_concatenate_field, fields))


@dataclass(eq=False)
class SharedValue[Value]:
    """A `Records` field with a single value for all records."""

    value: Value

    def __getitem__(self, _: Any) -> Self:
        return self

    def __setitem__(self, _: Any, other: Self) -> None:
        """Do nothing, because `other` has the same value."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return parts[0]


@dataclass(eq=False)
class Ragged[Item: Records]:
    """A `Records` field with a variable-length segment of `items` for each record."""

    sizes: np.ndarray
    items: Item  # the segments, concatenated

    _offsets = None

    @property
    def offsets(self) -> np.ndarray:
        """Each segment's start in `items`, followed by the number of items."""
        if self._offsets is None:
            self._offsets = compute_offsets(self.sizes)
        return self._offsets

    @property
    def segment_starts(self) -> np.ndarray:
        return self.offsets[:-1]

    @property
    def segment_ids(self) -> np.ndarray:
        """The index of each item's segment."""
        return compute_segment_ids(self.sizes)

    @property
    def local_indices(self) -> np.ndarray:
        """Each item's index within its segment."""
        return compute_local_indices(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Any) -> "Ragged[Item]":
        sizes = self.sizes[index]
        if not len(self.items):
            return Ragged(sizes=sizes, items=self.items)
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            return Ragged(sizes=sizes, items=self.items[self.offsets[start] : self.offsets[stop]])
        item_indices = concatenate_ranges(self.segment_starts[index], sizes)
        return Ragged(sizes=sizes, items=self.items[item_indices])

    def __iter__(self) -> Iterator[Item]:
        return (self.items[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def filter_items(self, item_mask: np.ndarray) -> "Ragged[Item]":
        """Return the same segments, with only the items where `item_mask` is True."""
        offsets = compute_offsets(item_mask)[self.offsets]
        return Ragged(sizes=offsets[1:] - offsets[:-1], items=self.items[item_mask])

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged[Item]"]) -> "Ragged[Item]":
        return cls(
            sizes=_concatenate_field([part.sizes for part in parts]),
            items=_concatenate_field([part.items for part in parts]),
        )


def _take_field(field: Any, index: np.ndarray) -> Any:
    """`take` copies short rows several times faster than indexing, but first a strided source."""
    if type(field) is np.ndarray and field.ndim > 1 and field.flags.c_contiguous:
        return field.take(index, axis=0)
    return field[index]


def _concatenate_field(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return parts[0].concatenate(parts)
