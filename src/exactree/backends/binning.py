"""Chooses the bins of each feature from its sorted column. No choice of bins changes a model."""

import numpy as np

from exactree.backends.base import (
    KEY_SHIFT,
    MISSING_KEY,
    Ranges,
    get_key,
    get_row_index,
)
from exactree.backends.histograms import BinLayout, HistogramBackend
from exactree.utils.arrays import Array, compute_offsets, to_host

# Up to this many values per bin, a bin for each value costs less than the scans that it avoids.
MAX_VALUES_PER_BIN = 4


def create_bin_layout(
    backend: HistogramBackend, sorted_entries: Array, is_categorical: np.ndarray, n_bins: int
) -> BinLayout:
    """Give a feature about `n_bins` bins, or one per value if it is categorical or has few."""
    n_features, n_rows = sorted_entries.shape
    column_start = np.arange(n_features) * n_rows
    columns = Ranges(start=column_start, stop=column_start + n_rows)
    no_limit = np.ones(n_features, np.int64)
    n_thresholds = backend.count_thresholds(sorted_entries, columns, None, no_limit)
    has_bin_per_value = is_categorical | (n_thresholds < MAX_VALUES_PER_BIN * n_bins)

    def find_edges(feature: int) -> np.ndarray:
        """Return the start of each bin of present values, then that of the missing values."""
        column = sorted_entries[feature]
        n_present = int(_find_keys(backend, column, np.array([MISSING_KEY], np.uint64))[0])
        if not has_bin_per_value[feature]:
            return _find_quantile_edges(backend, column[:n_present], n_bins)
        present = Ranges(start=np.array([0]), stop=np.array([n_present]))
        return np.append(backend.run_length_encode(column[None], present)[0].start, n_present)

    edges = [*map(find_edges, range(n_features))]
    start = np.concatenate([np.roll(feature_edges, 1) for feature_edges in edges])
    stop = np.concatenate([[n_rows, *feature_edges[1:]] for feature_edges in edges])
    bin_counts = np.array([*map(len, edges)])
    positions = np.array([start, stop - 1]).clip(0, n_rows - 1) + column_start.repeat(bin_counts)
    first, last = to_host(sorted_entries.reshape(-1)[backend.to_device(positions)])
    return BinLayout(
        first_bin=compute_offsets(bin_counts),
        start=start,
        stop=stop,
        is_constant=get_key(first) == get_key(last),
        first_row=get_row_index(first).astype(np.int32),
    )


def _find_quantile_edges(backend: HistogramBackend, entries: Array, n_bins: int) -> np.ndarray:
    """Space the edges by sin^2, which is finer at both ends.

    A bound's slack grows as bin size / sqrt(p (1 - p)) at quantile p, so this makes it uniform.
    """
    quantiles = np.sin(np.arange(n_bins) * (np.pi / 2 / n_bins)) ** 2
    positions = np.unique((quantiles * len(entries)).astype(np.int64))
    keys = get_key(to_host(entries[backend.to_device(positions)]))
    # A run that spans two quantiles gets a constant bin, which never needs a scan.
    after_long_runs = keys[1:][keys[1:] == keys[:-1]] + np.uint64(1)
    starts = _find_keys(backend, entries, np.union1d(keys, after_long_runs))
    return np.unique([*starts, len(entries)])


def _find_keys(backend: HistogramBackend, entries: Array, keys: np.ndarray) -> np.ndarray:
    """Return the position of the first entry whose key is at least each of `keys`."""
    return to_host(entries.searchsorted(backend.to_device(keys << KEY_SHIFT)))
