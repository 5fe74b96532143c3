"""`HistogramBackend.partition_by_slot` in array operations, for NumPy and CuPy."""

import numpy as np

from exactree.backends.base import get_row_index
from exactree.utils.arrays import Array, get_namespace, move_like


def partition_by_slot(
    sorted_entries: Array, row_slot: Array, slot_start: np.ndarray, n_rows: int
) -> Array:
    xp = get_namespace(sorted_entries)
    out = xp.empty((len(sorted_entries), n_rows), np.uint64)
    # A stable sort by slot keeps the keys in order, and has the same shape in every column.
    slots = xp.sort(row_slot)
    start = move_like(slot_start, row_slot)[slots]
    (kept,) = xp.nonzero(start >= 0)
    positions = (start + xp.arange(len(slots)) - slots.searchsorted(slots))[kept]
    for column, out_column in zip(sorted_entries, out, strict=True):
        order = xp.argsort(row_slot[get_row_index(column).view(np.int64)], kind="stable")
        out_column[positions] = column[order[kept]]
    return out
