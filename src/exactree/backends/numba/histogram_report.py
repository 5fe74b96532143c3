"""The last step of a histogram search: select each node's best feature, and locate its split."""

import numpy as np

from exactree.backends.base import get_row_index
from exactree.backends.node_table import NodeRecord
from exactree.backends.numba.histogram_level import Level, get_bins
from exactree.backends.numba.histogram_search import Search
from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.numba.phases import get_share
from exactree.utils.arrays import Integer


@jit_function
def report_splits(level: Level, search: Search, job: int) -> None:
    for node_index in range(*get_share(len(level.nodes), job, level.n_parts)):
        node, candidates, feature = level.nodes[node_index], search.best[:, node_index], 0
        for other in range(len(candidates)):
            if candidates[other].gain > candidates[feature].gain:
                feature = other
        node.gain = candidates[feature].gain
        if node.gain == -np.inf:
            continue
        node.feature, node.choice = feature, candidates[feature].choice
        node.n_missing = level.histograms[node.slot, get_bins(level, feature)][0].row_count
        if search.is_categorical[feature]:
            continue
        for position in range(node.choice // 2 - 1, node.choice // 2 + 1):
            node.low_row = node.high_row
            node.high_row = _find_row(level, search, node, feature, max(position, 0))


@jit_inline
def _find_row(
    level: Level, search: Search, node: NodeRecord, feature: int, position: int
) -> Integer:
    """Return a row that has the value of a node's present entry at `position`."""
    layout, slot, tree_slots = search.layout, node.slot, search.row_slot[node.row_offset :]
    sums, bin_index = level.histograms[slot, get_bins(level, feature)], 1
    while sums[bin_index].row_count <= sums[0].row_count + position:
        bin_index += 1
    n_to_skip = sums[0].row_count + position - sums[bin_index - 1].row_count
    bin_index += level.first_bin[feature]
    if not layout.is_constant[bin_index]:
        for entry in search.sorted_entries[feature][layout.start[bin_index] :]:
            n_to_skip -= tree_slots[get_row_index(entry)] == slot
            if n_to_skip < 0:
                return np.int64(get_row_index(entry))
    return layout.first_row[bin_index]
