"""A fit's memory limits, and the estimate of the memory that it requires."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from exactree.backends.memory.resources import get_free_memory
from exactree.errors import OutOfMemoryError

_BYTES_PER_UNIT = {"": 1, "b": 1}
_BYTES_PER_UNIT |= {f"{prefix}b": 1000 ** (power + 1) for power, prefix in enumerate("kmgt")}
_BYTES_PER_UNIT |= {f"{prefix}ib": 1024 ** (power + 1) for power, prefix in enumerate("kmgt")}


@dataclass(frozen=True)
class MemoryBudget:
    """The limits in bytes on the host and on the device. None allows all free memory."""

    host: int | None = None
    device: int | None = None

    @classmethod
    def from_max_memory(cls, max_memory: Any) -> Self:
        """Parse one size, or a dict of "host" and "device" sizes. Raise `ValueError` otherwise."""
        sizes = max_memory
        if not isinstance(max_memory, Mapping):
            sizes = {"host": max_memory, "device": max_memory}
        if not sizes.keys() <= {"host", "device"}:
            raise ValueError(max_memory)
        return cls(host=_parse_size(sizes.get("host")), device=_parse_size(sizes.get("device")))

    def get_available_host_bytes(self) -> int:
        return apply_limit(self.host, get_free_memory())


@dataclass(frozen=True)
class MemoryEstimate:
    """A method's peak memory use, excluding the table and the trees."""

    bytes_per_row: int  # targets, weights, row indices, branches, predictions and temporaries
    n_sorted_copies: int = 1  # of the sorted columns: the presort's, and the partitioners'
    predicts_training_rows: bool = False  # so it caches the feature matrix if that fits
    host_bytes_per_cell: int = 0  # independent of where the sorted columns are stored
    builds_value_histograms: bool = False  # with a record per distinct value, one batch at a time


def apply_limit(limit: int | None, free_bytes: int) -> int:
    return free_bytes if limit is None else min(limit, free_bytes)


def check_memory_available(required_bytes: int, available_bytes: int, memory_kind: str) -> None:
    if required_bytes > available_bytes:
        raise OutOfMemoryError(
            f"Even with one feature at a time, the fit requires {format_bytes(required_bytes)} "
            f"({required_bytes:,} bytes) of {memory_kind} memory, but "
            f"{format_bytes(available_bytes)} is available. Increase max_memory (--max-memory), "
            "free some memory, or use fewer rows."
        )


def format_bytes(n_bytes: int) -> str:
    power = min(max(max(n_bytes, 1).bit_length() - 1, 10) // 10, 4)
    return f"{max(n_bytes, 0) / 1024**power:.2f} {'KMGT'[power - 1]}iB"


def _parse_size(size: Any) -> int | None:
    """Return the bytes that a number, or a string such as "1.5 GiB", specifies."""
    if size is None:
        return None
    if isinstance(size, str) and (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*(\w*)\s*", size)):
        size = float(match[1]) * _BYTES_PER_UNIT.get(match[2].lower(), 0)
    if isinstance(size, bool) or not isinstance(size, Real) or not 1 <= float(size) < 2**63:
        raise ValueError(size)
    return int(float(size))
