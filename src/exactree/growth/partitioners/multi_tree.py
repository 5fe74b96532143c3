"""Grows several small trees in one frontier, so that they share the fixed cost of each level."""

from collections.abc import Sequence
from typing import cast

from exactree.backends.base import Ranges
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.tree_copies import concatenate_entries, get_roots, repeat_target
from exactree.growth.weights import Weights
from exactree.utils.arrays import Array


class MultiTreePartitioner(BinaryPartitioner):
    """Has one root for each tree, whose rows are numbered as in `tree_copies`."""

    def __init__(self, partitioners: Sequence[Partitioner], weights: Weights) -> None:
        """`partitioners` must be unsplit and share a presort. `weights` concatenates theirs."""
        presort, target = partitioners[0].presort, partitioners[0].target
        row_indices = [tree.row_indices for tree in partitioners]
        sorted_entries = [cast(Array, tree.sorted_entries) for tree in partitioners]
        self._roots = get_roots(row_indices)
        super().__init__(
            presort,
            repeat_target(presort, target, len(partitioners), weights),
            row_indices=concatenate_entries(presort, row_indices),
            sorted_entries=concatenate_entries(presort, sorted_entries),
            owns_entries=True,
            n_trees=len(partitioners),
        )

    def get_root_segments(self) -> Ranges:
        return self._roots

    def _map_to_table(self, rows: Array) -> Array:
        return rows % self.data.n_rows
