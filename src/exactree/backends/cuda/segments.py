"""Concatenates ranges and divides them into warp tiles. `kernels/segments.cuh` has a diagram."""

from collections import deque
from types import ModuleType

import numpy as np

from exactree.backends.base import Ranges
from exactree.backends.cuda.compiler import TILES_PER_WARP, WARP_THREADS
from exactree.backends.cuda.launch import KernelModule, Struct, ceil_div
from exactree.utils.arrays import Array, compute_offsets

_CACHE_SIZE = 3  # a level uses at most two other sets of ranges between uses of its nodes' segments


class TileLayout:
    """Segments on the device, and their warp tiles."""

    def __init__(self, xp: ModuleType, segments: Array, n_items: int) -> None:
        """`segments` has a `Segment` struct for each, and then the sentinel."""
        self.n_segments, self.n_items = len(segments) - 1, n_items
        self.n_tiles = ceil_div(n_items, WARP_THREADS)
        module = KernelModule(xp, "reduce")
        self.struct = Struct(
            segments=segments,
            tiles=module.allocate("WarpTile", self.n_tiles),
            n_segments=self.n_segments,
            n_tiles=self.n_tiles,
            n_items=n_items,
        )
        module.launch("init_warp_tiles", self.n_tiles, self.struct, self.struct["tiles"])

    @property
    def n_tile_threads(self) -> int:
        """The thread count of a launch with a warp per tile."""
        return self.n_tiles * WARP_THREADS

    @property
    def n_tile_group_threads(self) -> int:
        """The thread count of a launch with a warp per `TILES_PER_WARP` tiles."""
        return ceil_div(self.n_tiles, TILES_PER_WARP) * WARP_THREADS


class SegmentLayout(TileLayout):
    """The non-empty ranges of a call, which the host knows too."""

    def __init__(self, xp: ModuleType, ranges: Ranges) -> None:
        sizes = ranges.sizes
        self._ranges = Ranges(start=ranges.start.copy(), stop=ranges.stop.copy())
        self.non_empty = slice(None) if sizes.all() else np.flatnonzero(sizes)  # indexes `ranges`
        self.segment_starts = self._ranges.start[self.non_empty]
        self.item_offsets = compute_offsets(sizes[self.non_empty])
        segments = KernelModule(xp, "reduce").upload(
            "Segment", start=np.append(self.segment_starts, 0), first_item=self.item_offsets
        )
        super().__init__(xp, segments, int(self.item_offsets[-1]))

    def has_ranges(self, ranges: Ranges) -> bool:
        has_same_start = np.array_equal(self._ranges.start, ranges.start)
        return has_same_start and np.array_equal(self._ranges.stop, ranges.stop)

    def insert_empty_ranges(self, by_segment: np.ndarray) -> np.ndarray:
        """Convert results by segment to results by input range, with zeros for the empty ranges."""
        if self.n_segments == len(self._ranges):
            return by_segment
        by_range = np.zeros((len(self._ranges), *by_segment.shape[1:]), by_segment.dtype)
        by_range[self.non_empty] = by_segment
        return by_range


class LayoutCache:
    """Keeps the most recently created layouts on the device."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp
        self._layouts: deque[SegmentLayout] = deque(maxlen=_CACHE_SIZE)

    def get_layout(self, ranges: Ranges) -> SegmentLayout:
        for layout in self._layouts:
            if layout.has_ranges(ranges):
                return layout
        self._layouts.append(SegmentLayout(self.xp, ranges))
        return self._layouts[-1]
