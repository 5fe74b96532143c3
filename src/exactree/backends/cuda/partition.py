"""Launches the stable partition and the compaction, which share their first steps."""

from types import ModuleType

import numpy as np

from exactree.backends.base import Ranges
from exactree.backends.cuda.compiler import BATCH_SIZE, WARP_THREADS
from exactree.backends.cuda.launch import MAX_GRID_DIM_Y, KernelModule, Struct, ceil_div
from exactree.backends.cuda.segments import SegmentLayout, TileLayout
from exactree.utils.arrays import Array, to_host

_MAX_COLUMNS_PER_LAUNCH = MAX_GRID_DIM_Y * BATCH_SIZE


def partition(
    xp: ModuleType, entries: Array, layout: TileLayout, row_branch: Array, output: Array
) -> Array:
    """Write the partitioned entries to `output`. Return the input of `count_left_rows`."""
    flagged = _FlaggedEntries(xp, entries, layout, row_branch)
    flagged.scatter("partition", flagged.segment_prefixes, output)
    return flagged.segment_prefixes


def count_left_rows(layout: SegmentLayout, segment_prefixes: Array) -> np.ndarray:
    """Wait for a `partition`, and return each segment's number of rows in branch 0."""
    n_right = np.diff(to_host(segment_prefixes))
    return layout.insert_empty_ranges(np.diff(layout.item_offsets) - n_right)


def compact(xp: ModuleType, entries: Array, row_mask: Array) -> Array:
    all_rows = Ranges(start=np.zeros(1, np.int64), stop=np.full(1, entries.shape[1], np.int64))
    flagged = _FlaggedEntries(xp, entries, SegmentLayout(xp, all_rows), row_mask.view(np.uint8))
    n_selected = int(np.diff(to_host(flagged.segment_prefixes)).sum())
    output = xp.empty((len(entries), n_selected), np.uint64)
    flagged.scatter("compact", n_selected, output)
    return output


class _FlaggedEntries:
    """The entries' flags and their prefix sums."""

    def __init__(
        self, xp: ModuleType, entries: Array, layout: TileLayout, row_flags: Array
    ) -> None:
        self._layout, self._entries = layout, entries
        self._module = module = KernelModule(xp, "partition")
        n_rows = len(row_flags)
        bitmask = xp.empty(ceil_div(n_rows, WARP_THREADS), np.uint32)
        module.launch("pack_flags", n_rows, row_flags, n_rows, bitmask)
        self._column_slices = [
            slice(start, start + _MAX_COLUMNS_PER_LAUNCH)
            for start in range(0, len(entries), _MAX_COLUMNS_PER_LAUNCH)
        ]
        self._tile_flags = [self._gather_flags(columns, bitmask) for columns in self._column_slices]
        self.segment_prefixes = prefixes = xp.empty(layout.n_segments + 1, np.uint32)
        module.launch(
            "compute_segment_prefixes", len(prefixes), layout.struct, self._tile_flags[0], prefixes
        )

    def scatter(self, kernel_name: str, argument: object, output: Array) -> None:
        """Launch `partition` or `compact`. `argument` is the one in which the two differ."""
        for columns, flags in zip(self._column_slices, self._tile_flags, strict=True):
            self._launch(kernel_name, columns, flags, argument, output[columns])

    def _gather_flags(self, columns: slice, bitmask: Array) -> Struct:
        xp = self._module.xp
        masks = xp.empty(len(self._entries[columns]) * self._layout.n_tiles, np.uint32)
        counts = xp.zeros(len(masks) + 1, np.uint32)
        self._launch("gather_flags", columns, bitmask, masks, counts)
        return Struct(masks=masks, prefix_sums=xp.cumsum(counts, dtype=np.uint32))

    def _launch(self, kernel_name: str, columns: slice, *arguments: object) -> None:
        entries = self._entries[columns]
        sorted_columns = Struct(entries=entries, n_entries=entries.shape[1], n_columns=len(entries))
        size = (self._layout.n_tile_threads, ceil_div(len(entries), BATCH_SIZE))
        self._module.launch(kernel_name, size, self._layout.struct, sorted_columns, *arguments)
