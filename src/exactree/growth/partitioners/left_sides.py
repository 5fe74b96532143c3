"""Derives a binary split's left child on the host, so that a GPU is not waited for again."""

import numpy as np

from exactree.backends.base import LeftSides, Ranges
from exactree.growth.records import SplitCandidates, Splits
from exactree.utils.arrays import sum_by_segment


def get_primary_splits(splits: Splits) -> SplitCandidates:
    conditions = splits.conditions
    if len(conditions.items) == len(splits):
        return conditions.items
    return conditions.items[conditions.segment_starts]


def count_left_rows(splits: Splits, primary: SplitCandidates) -> np.ndarray | None:
    """Return each left child's row count, or None if a surrogate assigns some row."""
    n_missing, present = primary.missing.sizes, primary.present
    if np.count_nonzero(n_missing[splits.conditions.sizes > 1]):
        return None
    n_present = sum_by_segment(
        present.items.ranges.sizes * (present.items.branch == 0), present.sizes
    )
    return n_present + n_missing * (splits.default_branch <= 0)


class SearchedSides:
    """The left sides that the searches of one frontier returned."""

    def __init__(self, segments: Ranges, sides: LeftSides) -> None:
        self.segments, self._sides = segments, sides

    def update(self, sides: LeftSides) -> None:
        """Add a later search of the same frontier, which replaces the nodes that it splits."""
        (nodes,) = (sides.n_present + sides.n_missing).nonzero()
        self._sides[nodes] = sides[nodes]

    def find_sums(
        self, splits: Splits, primary: SplitCandidates, n_left: np.ndarray
    ) -> np.ndarray | None:
        """Return the left children's sums, or None unless each child is a searched side.

        A splitter may have preferred another split, such as one on a categorical feature.
        """
        sides = self._sides if len(splits) == len(self._sides) else self._sides[splits.node]
        first = primary.present.items[primary.present.segment_starts]
        n_present = first.ranges.sizes * (first.branch == 0)
        n_missing = primary.missing.sizes * (splits.default_branch <= 0)
        is_same = (first.ranges.start == sides.start) & (n_present + n_missing == n_left)
        is_same &= (n_present == sides.n_present) & (n_missing == sides.n_missing)
        return sides.sums if is_same.all() else None
