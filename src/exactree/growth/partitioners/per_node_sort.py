"""Sorts only the sampled features of each node, for trees that sample few of many features."""

from typing import Any, Self, cast

import numpy as np

from exactree.backends.base import Ranges, SplitParams
from exactree.backends.cpu import HostBackend
from exactree.backends.sharded import ShardedEntries
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.targets import TrainingTarget
from exactree.utils.arrays import Array

SORT_TO_PARTITION_COST_RATIO = 8
"""On the host, sorting one entry costs about as much as partitioning this many."""


class PerNodeSortPartitioner(BinaryPartitioner):
    """Uses `sorted_entries` as a scratch buffer. Requires a CPU backend without feature shards."""

    def __init__(self, presort: Presort, target: TrainingTarget, *, row_indices: Array) -> None:
        self._row_keys = presort.get_row_keys()
        buffer = presort.get_thread_buffer("sorted ranges", (self._row_keys.size,), np.uint64)
        n_features, n_rows = len(self._row_keys), row_indices.shape[1]
        super().__init__(
            presort,
            target,
            row_indices=row_indices,
            sorted_entries=buffer[: n_features * n_rows].reshape(n_features, -1),
            owns_entries=True,
        )

    @classmethod
    def from_presort(
        cls,
        presort: Presort,
        target: TrainingTarget,
        *,
        row_mask: Array | None,
        owns_presort: bool,
        **options: Any,
    ) -> Self:
        partitioner = cls(presort, target, row_indices=presort.create_row_indices(row_mask))
        if owns_presort:
            presort.free_entries()  # only the row keys are needed
        return partitioner

    def partition_columns(self, segments: Ranges) -> None:
        """Does nothing, because `prepare_search` writes each range that will be read."""

    def prepare_search(self, params: SplitParams) -> None:
        assert not isinstance(self.sorted_entries, ShardedEntries)
        backend = cast(HostBackend, self.backend)
        backend.sort_sampled_features(self.row_indices, self._row_keys, params, self.sorted_entries)
