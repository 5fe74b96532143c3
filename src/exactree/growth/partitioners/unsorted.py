"""The partitioner of random splits on the Numba backend, which needs no sorted columns."""

from typing import Any, Self, cast

import numpy as np

from exactree.backends.base import BestSplits, Ranges, SplitParams
from exactree.data.midpoints import HALF_INTEGER_LIMIT
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.targets import TrainingTarget
from exactree.utils.arrays import Array, to_host


def get_value_matrix(presort: Presort) -> np.ndarray | None:
    """Return the table as row-major floats, with NaN for missing, or None if that may round it."""

    def build_matrix() -> np.ndarray | None:
        matrix = to_host(presort.data.build_matrix({}))
        integers = np.flatnonzero(presort.data.is_integer)
        if any((np.abs(matrix[:, index]) >= HALF_INTEGER_LIMIT).any() for index in integers):
            return None
        return np.ascontiguousarray(matrix)

    return presort.get_or_compute("value matrix", build_matrix)


class UnsortedPartitioner(BinaryPartitioner):
    """Requires `RandomSplitter`, ordered features and `get_value_matrix`.

    `sorted_entries` is one column, which all features share. In it `evaluate_random_splits` lists
    each node's rows as its best split divides them, which is all that later steps read.
    """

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
        if owns_presort:
            presort.free_entries()
        row_indices = presort.create_row_indices(row_mask)
        return cls(
            presort,
            target,
            row_indices=row_indices,
            sorted_entries=np.empty_like(row_indices),
            owns_entries=True,
        )

    def partition_columns(self, segments: Ranges) -> None:
        """Does nothing, because `evaluate_random_splits` writes each range that will be read."""

    def get_feature_ranges(self, segments: Ranges, feature: np.ndarray) -> Ranges:
        return segments

    def evaluate_random_splits(self, params: SplitParams, streams: np.ndarray) -> BestSplits:
        """Return the best of each node's random splits, given its SplitMix64 stream."""
        return cast(Any, self.backend).evaluate_random_splits(
            get_value_matrix(self.presort),
            self.row_indices,
            streams,
            params,
            self.target.row_stats,
            out=self.sorted_entries,
        )
