"""The partitioner of the Numba backend that searches each node's own histograms."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from exactree.backends.base import Ranges, SplitParams
from exactree.backends.cpu import HostBackend
from exactree.backends.frontier import ResidentFrontier, SplitConfig
from exactree.backends.histograms import BinLayout
from exactree.growth.partitioners.base import ChildBatch, Partitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.partitioners.resident import ResidentPartitioner, SearchOptions
from exactree.growth.partitioners.tree_copies import concatenate_entries, get_roots, repeat_target
from exactree.growth.records import MAX_COMPETITORS, Splits
from exactree.growth.targets import TrainingTarget
from exactree.growth.weights import Weights


class LocalPartitioner(ResidentPartitioner):
    """Has only row indices, numbered as in `tree_copies`. The backend does all splits."""

    def __init__(
        self,
        presort: Presort,
        target: TrainingTarget,
        row_masks: Sequence[np.ndarray | None],
        weights: Weights,
        *,
        layout: BinLayout | None,
        table: np.ndarray,
        max_nodes: int,
    ) -> None:
        """`row_masks` has each tree's rows, and `weights` concatenates the trees' weights.

        `table` and `max_nodes` are as in `LocalFrontier`.
        """
        entries = presort.create_row_indices(None)
        roots = [entries if mask is None else entries[0][mask][None] for mask in row_masks]
        row_indices = concatenate_entries(presort, roots)
        super().__init__(
            presort,
            repeat_target(presort, target, len(roots), weights),
            row_indices=row_indices,
            sorted_entries=row_indices[:0],
            owns_entries=True,
        )
        self.layout, self._table, self._roots = layout, table, get_roots(roots)
        self._max_nodes = max_nodes

    def get_root_segments(self) -> Ranges:
        return self._roots

    def can_create_frontier(self, options: SearchOptions) -> bool:
        return True

    def create_frontier(
        self, nodes: np.ndarray, params: SplitParams, config: SplitConfig
    ) -> ResidentFrontier:
        from exactree.backends.numba.local_frontier import LocalFrontier

        layout, is_random = self.layout, self._table.dtype.kind == "f"
        return LocalFrontier(
            *(cast(HostBackend, self.backend), config, params, nodes, self.row_indices),
            table=self._table,
            max_nodes=self._max_nodes,
            n_category_bins=layout and np.diff(layout.first_bin) * self.is_categorical,
            n_competitors=MAX_COMPETITORS if params.per_feature and not is_random else 0,
        )

    def finish_frontier(self, frontier: ResidentFrontier, nodes: np.ndarray) -> Partitioner:
        return self

    def partition_columns(self, segments: Ranges) -> None:
        """There are no sorted columns."""

    def partition_rows(self, segments: Ranges, splits: Splits) -> list[ChildBatch]:
        raise NotImplementedError("The growth loop cannot select this partitioner's splits.")
