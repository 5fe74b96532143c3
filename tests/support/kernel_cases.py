"""Seeded kernel inputs, and assertions that compare a backend with the NumPy reference."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from exactree.backends.base import (
    MISSING_KEY,
    Ranges,
    RowStats,
    SplitParams,
    get_key,
    get_row_index,
)
from exactree.backends.criteria import AGREEMENT, ENTROPY, GINI, SQUARED_ERROR, TWOING
from exactree.backends.numpy import NumpyBackend
from exactree.data.columns import Column
from exactree.utils.arrays import compute_offsets, compute_segment_ids

REFERENCE = NumpyBackend(1)

# Segment sizes. A negative size adds rows that are in the sorted columns, but in no segment.
SEGMENT_LAYOUTS = {
    "one row": [1],
    "warp boundaries": [31, 1, 32, 33, -5, 63, 65, 2, 29],
    "tile boundaries": [511, 1, 512, -1, 513, 1023],
    "one large": [-3, 3001],
    "large and tiny": [2, 3, -2, 1500, *[2, 5, 1, -1, 10, 3] * 25, 700, 2],
}
WARP_BOUNDARY_SIZES = SEGMENT_LAYOUTS["warp boundaries"]
MIXED_SIZES = SEGMENT_LAYOUTS["large and tiny"]

CLASS_CRITERIA = [GINI, ENTROPY, TWOING]
_CRITERIA_AND_CLASS_COUNTS = [
    *((criterion, 2) for criterion in (*CLASS_CRITERIA, SQUARED_ERROR, AGREEMENT)),
    *((criterion, 5) for criterion in CLASS_CRITERIA),
]
_SANITIZED_CRITERIA = (ENTROPY, SQUARED_ERROR)  # these reach all three split kernels

parametrize_criteria = pytest.mark.parametrize(
    ("criterion", "n_classes"),
    [
        pytest.param(
            criterion,
            n_classes,
            id=f"{type(criterion).__name__}-{n_classes}",
            marks=() if criterion in _SANITIZED_CRITERIA else pytest.mark.no_sanitizer,
        )
        for criterion, n_classes in _CRITERIA_AND_CLASS_COUNTS
    ],
)


@dataclass(frozen=True)
class KernelCase:
    """The kernels' inputs at one case of a tree."""

    sorted_entries: np.ndarray
    segments: Ranges
    stats: RowStats

    @property
    def n_rows(self):
        return self.sorted_entries.shape[1]

    def make_params(self, criterion, **changes):
        n_nodes = len(self.segments)
        params = SplitParams(
            criterion=criterion,
            segments=self.segments,
            node_sums=REFERENCE.sum_segments(self.sorted_entries, self.segments, self.stats),
            features=np.arange(len(self.sorted_entries)),
            min_rows=1,
            min_weight=np.ones(n_nodes, np.int64),
            l2_regularization=np.zeros(n_nodes),
        )
        return replace(params, **changes)


def make_case(sizes, n_classes=2, weights=None, missing=0.0, seed=0, signed=False):
    """`weights` is None, "uint8" or "int64". `missing` is the fraction of missing values.

    With `n_classes=0` the rows have weighted targets, which are +/- the weight if `signed`.
    """
    rng = np.random.default_rng(seed)
    sizes = np.array(sizes)
    n_rows = int(np.abs(sizes).sum())
    signal = rng.normal(size=n_rows)
    stats, class_bits = _make_row_stats(rng, signal, n_classes, weights, signed)
    sorted_entries = REFERENCE.presort(_make_columns(rng, signal, missing), class_bits)
    node = rng.permutation(compute_segment_ids(np.abs(sizes)))
    order = np.argsort(node[get_row_index(sorted_entries)], axis=1, kind="stable")
    offsets = compute_offsets(np.abs(sizes))
    segments = Ranges(start=offsets[:-1], stop=offsets[1:])[sizes > 0]
    partitioned = np.take_along_axis(sorted_entries, order, axis=1)
    return KernelCase(sorted_entries=partitioned, segments=segments, stats=stats)


def make_case_for_criterion(criterion, sizes, n_classes=2, **options):
    if criterion in (SQUARED_ERROR, AGREEMENT):
        return make_case(sizes, 0, signed=criterion == AGREEMENT, **options)
    return make_case(sizes, n_classes, **options)


def _make_columns(rng, signal, missing):
    """Return noise, a feature with many ties, one feature twice, and a constant.

    All but the noise have missing values.
    """
    noise = rng.normal(size=(3, len(signal)))
    informative = signal + noise[0]
    values = np.stack([np.rint(signal + noise[1]), informative, informative, 0 * signal])
    values[(rng.random((3, len(signal))) < missing)[[0, 1, 1, 2]]] = np.nan
    return [Column(values=column.astype(np.float32)) for column in (noise[2], *values)]


def _make_row_stats(rng, signal, n_classes, weight_dtype, signed):
    n_rows = len(signal)
    weights = {
        None: None,
        "uint8": rng.integers(1, 6, n_rows).astype(np.uint8),
        "int64": np.int64(2 ** rng.uniform(0, 52 - n_rows.bit_length(), n_rows)),
    }[weight_dtype]
    if n_classes:
        labels = np.uint16(np.argsort(np.argsort(signal)) * n_classes // n_rows)
        if n_classes == 2:
            return RowStats(n_classes=2, weights=weights), labels
        return RowStats(n_classes=n_classes, labels=labels, weights=weights), None
    weight = np.ones(n_rows, np.int64) if weights is None else weights.astype(np.int64)
    target = np.sign(signal) if signed else (signal + 1) * (2.0**58 / weight.sum())
    return RowStats(n_classes=0, weighted_targets=np.int64(target * weight), weights=weights), None


def copy_stats_to_device(backend, stats):
    def to_device(array):
        return None if array is None else backend.to_device(array)

    return RowStats(
        n_classes=stats.n_classes,
        labels=to_device(stats.labels),
        weighted_targets=to_device(stats.weighted_targets),
        weights=to_device(stats.weights),
    )


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same_best_splits(backend, case, params):
    """Compare every field bit for bit, and return the backend's splits."""
    actual = backend.evaluate_splits(
        backend.to_device(case.sorted_entries), params, copy_stats_to_device(backend, case.stats)
    )
    expected = REFERENCE.evaluate_splits(case.sorted_entries, params, case.stats)
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), values, name, strict=True)
    assert actual.gain.tobytes() == expected.gain.tobytes()
    return actual


def draw_edge_values(dtype, n_rows, rng):
    """Draw from the limits of `dtype`, the values next to them, and random bit patterns."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(n_rows) < 0.5
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = np.array([0, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan], dtype)
        edges = np.concatenate([edges, -edges])
    else:
        info = np.iinfo(dtype)
        edges = np.array([info.min, info.min + 1, 0, 1, info.max - 1, info.max], dtype)
    patterns = np.frombuffer(rng.bytes(20 * dtype.itemsize), dtype)
    return rng.choice(np.concatenate([edges, patterns]), n_rows)


def assert_same_sort_order(actual, expected):
    expected = np.sort(expected)  # the interface does not specify the order of tied rows
    assert_identical(actual.astype(np.uint32), expected.astype(np.uint32))  # rows and class bits
    assert_identical(get_key(actual) == MISSING_KEY, get_key(expected) == MISSING_KEY)
    assert_identical(
        *(np.sign(np.diff(get_key(entries).astype(np.int64))) for entries in (actual, expected))
    )
