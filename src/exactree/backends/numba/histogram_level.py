"""The arguments that the histogram kernels share."""

from typing import NamedTuple

import numpy as np

from exactree.backends.numba.jit import jit_inline
from exactree.backends.numba.phases import get_share
from exactree.utils.arrays import Array

BIN_DTYPE = np.dtype(
    [(name, np.int64) for name in ("weight", "target_sum", "row_count", "positive_sum")], align=True
)
"""The last axis of the histograms. As a record it has a constant stride, so loops vectorize."""


class Level(NamedTuple):
    nodes: Array  # a node table
    feature_mask: Array  # bool (n_nodes or 1, n_features)
    histograms: Array  # BIN_DTYPE (n_slots, n_bins)
    first_bin: Array
    n_parts: int  # into which a phase divides its rows, nodes or features, to balance the threads


class Tile(NamedTuple):
    """A job: up to two consecutive nodes, which may be siblings, and some features."""

    nodes: tuple[int, int]  # start and stop
    features: tuple[int, int]


@jit_inline
def count_tiles(level: Level) -> int:
    return (len(level.nodes) + 1) // 2 * min(level.n_parts, level.feature_mask.shape[1])


@jit_inline
def get_tile(level: Level, job: int) -> Tile:
    """The features vary fastest, so that consecutive jobs read the same tree's rows."""
    n_features = level.feature_mask.shape[1]
    n_parts = min(level.n_parts, n_features)
    first_node = job // n_parts * 2
    nodes = first_node, min(first_node + 2, len(level.nodes))
    return Tile(nodes, get_share(n_features, job % n_parts, n_parts))


@jit_inline
def get_mask_row(level: Level, node_index: int) -> int:
    return min(node_index, len(level.feature_mask) - 1)


@jit_inline
def is_enabled(level: Level, node_index: int, feature: int) -> bool:
    return level.feature_mask[get_mask_row(level, node_index), feature]


@jit_inline
def is_searched(level: Level, node_index: int, feature: int) -> bool:
    return level.nodes[node_index].is_searched > 0 and is_enabled(level, node_index, feature)


@jit_inline
def get_bins(level: Level, feature: int) -> slice:
    return slice(level.first_bin[feature], level.first_bin[feature + 1])
