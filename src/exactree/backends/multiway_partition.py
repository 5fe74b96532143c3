"""`Backend.partition_multiway` as array code for both NumPy and CuPy."""

from types import ModuleType

import numpy as np

from exactree.backends.base import Ranges, RowMapping, get_row_index
from exactree.utils.arrays import Array, expand_ranges, expand_segment_ids


class MultiwayPartition:
    """Holds the index arrays that all sorted columns share in one multiway partition."""

    def __init__(self, xp: ModuleType, segments: Ranges, mapping: RowMapping) -> None:
        self._xp, self._mapping = xp, mapping
        self._positions = expand_ranges(xp, segments.start, segments.sizes)
        self._row_child = expand_segment_ids(xp, mapping.child_sizes)

    def apply(self, entries: Array, out: Array) -> None:
        """Write one column's new rows to `out`, sorted by child, then by position in `entries`."""
        xp = self._xp
        entries = entries[self._positions]
        position = xp.empty(self._mapping.n_source_rows, np.int64)  # by source row
        position[get_row_index(entries).view(np.int64)] = xp.arange(len(entries))
        position = position[self._mapping.source_row]  # by new row
        new_rows = xp.argsort(self._row_child * len(entries) + position)
        sources = entries[position[new_rows]]
        out[:] = sources ^ ((get_row_index(sources) ^ new_rows.view(np.uint64)) << np.uint64(1))
