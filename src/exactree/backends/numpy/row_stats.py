"""Gathers the rows, labels and weights of entries, and computes their prefix sums."""

import numpy as np

from exactree.backends.base import Ranges, RowStats, get_class_bit, get_row_index
from exactree.backends.histograms import TARGET_SUM, WEIGHT
from exactree.utils.arrays import compute_offsets, concatenate_ranges


def gather_ranges(entries: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Return the entries in `ranges`, concatenated."""
    if len(ranges) == 1:
        return entries.reshape(-1)[ranges.start[0] : ranges.stop[0]]
    return entries.take(concatenate_ranges(ranges.start, ranges.sizes))


def get_rows(entries: np.ndarray) -> np.ndarray:
    return get_row_index(entries).view(np.int64)  # NumPy would copy unsigned indices


def gather_labels(entries: np.ndarray, stats: RowStats) -> np.ndarray:
    if stats.labels is None:
        return get_class_bit(entries).view(np.int64)
    return stats.labels[get_rows(entries)]


def gather_weights(entries: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return np.ones(len(entries), np.int64)
    return weights[get_rows(entries)]


def gather_histogram_sums(entries: np.ndarray, stats: RowStats) -> np.ndarray:
    """Return the (3, n_entries) weights, targets and counts that entries add to a histogram."""
    sums = np.ones((3, len(entries)), np.int64)
    sums[WEIGHT] = gather_weights(entries, stats.weights)
    if stats.weighted_targets is None:
        sums[TARGET_SUM] = sums[WEIGHT] * gather_labels(entries, stats)
    else:
        sums[TARGET_SUM] = stats.weighted_targets[get_rows(entries)]
    return sums


class PrefixSums:
    """Prefix sums over a batch of entries. Each array starts with 0 and ends with the total."""

    def __init__(self, entries: np.ndarray, stats: RowStats) -> None:
        self._entries, self._stats = entries, stats
        self.row_count = self.weight = np.arange(len(entries) + 1)
        self._weights = None if stats.weights is None else gather_weights(entries, stats.weights)
        if self._weights is not None:
            self.weight = compute_offsets(self._weights)
        self._labels = gather_labels(entries, stats) if stats.n_classes else self.row_count[:0]
        self._cached: tuple[int, np.ndarray] | None = None  # the last label, and its prefix sums

    def compute_target_sums(self) -> np.ndarray:
        assert self._stats.weighted_targets is not None
        return compute_offsets(self._stats.weighted_targets.take(get_rows(self._entries)))

    def compute_class_weights(self, label: int) -> np.ndarray:
        """Return the prefix sums of one class's weight. With two classes, `label` must be 1."""
        if self._cached is None or self._cached[0] != label:
            in_class = self._labels if self._stats.labels is None else self._labels == label
            weights = in_class if self._weights is None else in_class * self._weights
            self._cached = label, compute_offsets(weights)
        return self._cached[1]
