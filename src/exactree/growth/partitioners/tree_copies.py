"""Numbers the rows of several trees that share a partitioner, as if each had a copy of the table.

Row r of the table has index `t * data.n_rows + r` in tree t.
"""

from collections.abc import Sequence

import numpy as np

from exactree.backends.base import Ranges, offset_rows
from exactree.growth.partitioners.presort import Presort
from exactree.growth.targets import TrainingTarget
from exactree.growth.weights import Weights
from exactree.utils.arrays import Array, compute_offsets


def get_roots(entries_by_tree: Sequence[Array]) -> Ranges:
    """Return each tree's segment in the result of `concatenate_entries`."""
    offsets = compute_offsets(np.array([entries.shape[1] for entries in entries_by_tree]))
    return Ranges(start=offsets[:-1], stop=offsets[1:])


def concatenate_entries(presort: Presort, entries_by_tree: Sequence[Array]) -> Array:
    xp, roots = presort.backend.xp, get_roots(entries_by_tree)
    result = xp.empty((entries_by_tree[0].shape[0], int(roots.stop[-1])), np.uint64)
    for tree, entries in enumerate(entries_by_tree):
        out = result[:, int(roots.start[tree]) : int(roots.stop[tree])]
        xp.add(entries, offset_rows(np.uint64(0), tree * presort.data.n_rows), out=out)
    return result


def repeat_target(
    presort: Presort, target: TrainingTarget, n_trees: int, weights: Weights
) -> TrainingTarget:
    """`target` is the first tree's, and `weights` concatenates those of all."""
    if n_trees == 1:
        return target
    backend, n_rows = presort.backend, presort.data.n_rows
    return target.take_rows(backend, backend.xp.arange(n_trees * n_rows) % n_rows, weights)
