"""Arrays that are spilled to disk, and memory-mapped only while they are in use."""

import math
import mmap
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from exactree.data.columns import Column, replace_items
from exactree.errors import ScratchError

_MADV_POPULATE_WRITE = 23  # the mmap module does not define it
_DISK_SPACE_HINT = "Free some space, or set TMPDIR to a directory on a larger disk."


class ScratchFile:
    """An unlinked temporary file, which the system removes however the process ends."""

    def __init__(self) -> None:
        with _translate_disk_errors():
            self._file = tempfile.TemporaryFile(buffering=0, prefix="exactree-")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._size = 0

    def append(self, array: np.ndarray) -> "SpilledArray":
        """Append with `write`, where a full disk raises OSError. Through a map it is a SIGBUS."""
        spilled = SpilledArray(file=self, offset=self._size, shape=array.shape, dtype=array.dtype)
        remaining = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with _translate_disk_errors():
            self._file.seek(self._size)
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        self._size += array.nbytes + -array.nbytes % mmap.ALLOCATIONGRANULARITY
        return spilled

    def map_range(self, offset: int, n_bytes: int) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), n_bytes, offset=offset)


@dataclass(frozen=True, eq=False)
class SpilledArray:
    file: ScratchFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def open(self, will_overwrite: bool = False) -> np.ndarray:
        """Return a writable memory map of the array, which is unmapped when it is freed."""
        pages = self.file.map_range(self.offset, math.prod(self.shape) * self.dtype.itemsize)
        if will_overwrite and sys.platform == "linux":
            with suppress(OSError):  # before Linux 5.14, each page faults when it is first written
                pages.madvise(_MADV_POPULATE_WRITE)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class SpilledColumn:
    values: SpilledArray
    missing: SpilledArray | None

    @classmethod
    def from_column(cls, column: Column, file: ScratchFile) -> "SpilledColumn":
        values = file.append(column.values)
        return cls(
            values=values, missing=None if column.missing is None else file.append(column.missing)
        )

    def open(self) -> Column:
        return Column(
            values=self.values.open(), missing=None if self.missing is None else self.missing.open()
        )


class SpilledColumns(Sequence[Column]):
    """A table's columns. A spilled column is mapped again on each access."""

    def __init__(self, columns: Sequence[Column | SpilledColumn], owns_file: bool = False) -> None:
        self._columns, self._owns_file = columns, owns_file

    def borrow(self) -> "SpilledColumns":
        """Return a view of the same columns whose `close` leaves their file open."""
        return SpilledColumns(self._columns)

    def replace_columns(self, replacements: Iterable[tuple[int, Column]]) -> "SpilledColumns":
        """Return a view with `replacements` spilled to a file, which is removed with the view."""
        file = ScratchFile()
        spilled = ((index, SpilledColumn.from_column(item, file)) for index, item in replacements)
        return SpilledColumns(replace_items(self._columns, spilled))

    def close(self) -> None:
        for column in self._columns if self._owns_file else ():
            if isinstance(column, SpilledColumn):
                column.values.file.close()

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(SpilledColumns(self._columns[index]))
        column = self._columns[index]
        return column if isinstance(column, Column) else column.open()


def check_disk_space(n_bytes: int) -> None:
    with _translate_disk_errors():
        free = shutil.disk_usage(tempfile.gettempdir()).free
    if n_bytes > free:
        raise ScratchError(
            f"This fit needs {n_bytes / 2**30:.2f} GiB of scratch files, and "
            f"{tempfile.gettempdir()} has {free / 2**30:.2f} GiB free. {_DISK_SPACE_HINT}"
        )


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"Cannot write scratch files in {tempfile.gettempdir()}: {error.strerror}. "
            f"{_DISK_SPACE_HINT}"
        ) from error
