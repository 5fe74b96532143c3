"""The reduction, quantization and partition kernels give the NumPy backend's results."""

import numpy as np
import pytest
from kernel_cases import (
    REFERENCE,
    SEGMENT_LAYOUTS,
    WARP_BOUNDARY_SIZES,
    assert_identical,
    copy_stats_to_device,
    make_case,
)

from exactree.backends.base import QuantizedTargets, Quantizer, Ranges, RowMapping, get_row_index
from exactree.backends.cuda import partition
from exactree.utils.arrays import concatenate_ranges

pytestmark = pytest.mark.sanitizer

parametrize_layouts = pytest.mark.parametrize(
    "sizes", SEGMENT_LAYOUTS.values(), ids=list(SEGMENT_LAYOUTS)
)


def make_scattered_ranges(case, seed=0):
    """Return parts of the segments, in random columns and random order. Some are empty."""
    rng = np.random.default_rng(seed)
    ranges = case.segments[rng.permutation(len(case.segments))]
    ranges = ranges.shift(rng.integers(len(case.sorted_entries), size=len(ranges)) * case.n_rows)
    middle = ranges.start + rng.integers(ranges.sizes + 1)
    return Ranges.concatenate(
        [
            Ranges(start=ranges.start, stop=middle),
            Ranges(start=middle, stop=middle),
            Ranges(start=middle, stop=ranges.stop),
        ]
    )


def make_values_and_quantizer(case):
    rng, n_nodes = np.random.default_rng(0), len(case.segments)
    values = np.rint(rng.normal(size=case.n_rows) * 64) / 64  # so that rounding has some ties
    unit, resolution = 2.0 ** rng.integers([[2], [3]], [[5], [30]], (2, n_nodes))
    center = rng.integers(-4, 4, n_nodes) / 8
    return values, Quantizer(center=center, unit=unit, resolution=resolution)


@parametrize_layouts
@pytest.mark.parametrize("n_classes", [0, 2, 3, 70])
@pytest.mark.parametrize("weights", [None, "uint8", "int64"])
def test_segment_sums_are_exact(gpu, sizes, n_classes, weights):
    case = make_case(sizes, n_classes, weights, missing=0.2)
    ranges = make_scattered_ranges(case)
    actual = gpu.sum_segments(
        gpu.to_device(case.sorted_entries), ranges, copy_stats_to_device(gpu, case.stats)
    )
    assert_identical(actual, REFERENCE.sum_segments(case.sorted_entries, ranges, case.stats))


@parametrize_layouts
@pytest.mark.parametrize("scale", [1.0, 5e-324, 1e307])
def test_min_max_is_exact_at_any_scale(gpu, sizes, scale):
    case = make_case(sizes)
    values = make_values_and_quantizer(case)[0] * scale
    actual = gpu.compute_min_max(
        gpu.to_device(case.sorted_entries[0]), case.segments, gpu.to_device(values)
    )
    assert_identical(
        actual, REFERENCE.compute_min_max(case.sorted_entries[0], case.segments, values)
    )


@parametrize_layouts
def test_weights_are_quantized_within_segments_only(gpu, sizes):
    case = make_case(sizes)
    values, quantizer = make_values_and_quantizer(case)
    expected = np.full(case.n_rows, -7)
    actual = gpu.to_device(expected)
    gpu.quantize_weights(
        gpu.to_device(case.sorted_entries[0]),
        case.segments,
        gpu.to_device(values),
        quantizer,
        actual,
    )
    REFERENCE.quantize_weights(case.sorted_entries[0], case.segments, values, quantizer, expected)
    assert_identical(actual.get(), expected)


@parametrize_layouts
@pytest.mark.parametrize("has_integer_weights", [False, True])
@pytest.mark.parametrize("dtype", [None, np.uint8, np.int64])
def test_quantized_targets_round_as_in_numpy(gpu, sizes, has_integer_weights, dtype):
    case = make_case(sizes, weights="uint8")
    values, quantizer = make_values_and_quantizer(case)
    weights = dtype and case.stats.weights.astype(dtype)
    hessians = np.arange(case.n_rows) if has_integer_weights else None
    expected = QuantizedTargets(
        weighted_targets=np.full(case.n_rows, -7),
        weights=weights,
        has_integer_weights=has_integer_weights,
        hessians=hessians,
    )
    actual = QuantizedTargets(
        weighted_targets=gpu.to_device(expected.weighted_targets),
        weights=dtype and gpu.to_device(weights),
        has_integer_weights=has_integer_weights,
        hessians=None if hessians is None else gpu.to_device(hessians),
    )
    row_indices, segments = case.sorted_entries[0], case.segments
    sums = gpu.quantize_targets(
        gpu.to_device(row_indices), segments, gpu.to_device(values), quantizer, actual
    )
    assert_identical(
        sums,
        REFERENCE.quantize_targets(row_indices, segments, values, quantizer, expected),
    )
    assert_identical(actual.weighted_targets.get(), expected.weighted_targets)


@parametrize_layouts
def test_runs_end_at_key_changes_and_range_ends(gpu, sizes):
    case = make_case(sizes, missing=0.2)
    ranges = make_scattered_ranges(case)
    runs, counts = gpu.run_length_encode(gpu.to_device(case.sorted_entries), ranges)
    expected, expected_counts = REFERENCE.run_length_encode(case.sorted_entries, ranges)
    assert_identical(runs.start, expected.start)
    assert_identical(runs.stop, expected.stop)
    assert_identical(counts, expected_counts)


@parametrize_layouts
@pytest.mark.parametrize("weight_dtype", [None, "uint8", "int64"])
def test_only_thresholds_with_min_weight_are_counted(gpu, sizes, weight_dtype):
    case = make_case(sizes, weights=weight_dtype, missing=0.2)
    ranges, weights = make_scattered_ranges(case), case.stats.weights
    range_weight = REFERENCE.sum_segments(case.sorted_entries, ranges, case.stats).sum(axis=1)
    min_weight = np.random.default_rng(0).integers(1, range_weight // 2 + 2)
    actual = gpu.count_thresholds(
        gpu.to_device(case.sorted_entries),
        ranges,
        weight_dtype and gpu.to_device(weights),
        min_weight,
    )
    assert_identical(
        actual, REFERENCE.count_thresholds(case.sorted_entries, ranges, weights, min_weight)
    )


@parametrize_layouts
def test_branches_are_assigned_only_to_rows_in_the_ranges(gpu, sizes):
    case = make_case(sizes)
    ranges = make_scattered_ranges(case)
    branch = np.arange(len(ranges)) % 200
    expected = np.full(case.n_rows, 255, np.uint8)
    actual = gpu.to_device(expected)
    gpu.assign_branches(gpu.to_device(case.sorted_entries), ranges, branch, actual)
    REFERENCE.assign_branches(case.sorted_entries, ranges, branch, expected)
    assert_identical(actual.get(), expected)


def assert_two_partitions_match_numpy(gpu, case, fraction):
    """The second partition overwrites the input of the first, as its scratch buffer."""
    rng, segments = np.random.default_rng(0), case.segments
    actual, expected = gpu.to_device(case.sorted_entries), case.sorted_entries.copy()
    positions = concatenate_ranges(segments.start, segments.sizes)
    for _ in range(2):
        # Rows outside the segments keep these arbitrary values.
        row_branch = rng.integers(256, size=case.n_rows, dtype=np.uint8)
        row_branch[get_row_index(expected[0, positions])] = rng.random(len(positions)) < fraction
        actual, n_left = gpu.partition(actual, segments, gpu.to_device(row_branch))
        expected, expected_n_left = REFERENCE.partition(expected, segments, row_branch)
        assert_identical(n_left, expected_n_left)
        assert_identical(actual.get()[:, positions], expected[:, positions])


@parametrize_layouts
@pytest.mark.parametrize("fraction", [0, 0.03, 0.5, 1])
def test_partition_is_stable(gpu, sizes, fraction):
    assert_two_partitions_match_numpy(gpu, make_case(sizes), fraction)


def test_preserved_input_is_never_overwritten(gpu):
    case = make_case([300])
    original = gpu.to_device(case.sorted_entries)
    row_branch = gpu.to_device(np.arange(300, dtype=np.uint8) % 2)
    entries, _ = gpu.partition(original, case.segments, row_branch, preserve_input=True)
    for _ in range(2):
        entries, _ = gpu.partition(entries, case.segments, row_branch)
    assert_identical(original.get(), case.sorted_entries)


def test_multiway_partition_is_stable(gpu):
    case = make_case([300, -20, 50])
    rows = np.int64(get_row_index(case.sorted_entries[0]))
    children = [rows[:200], rows[100:300], rows[320:]]
    mapping = RowMapping(
        source_row=np.concatenate(children),
        n_source_rows=case.n_rows,
        child_sizes=np.array([200, 200, 50]),
    )
    device_mapping = mapping._replace(source_row=gpu.to_device(mapping.source_row))
    actual = gpu.partition_multiway(
        gpu.to_device(case.sorted_entries), case.segments, device_mapping
    )
    assert_identical(
        actual.get(), REFERENCE.partition_multiway(case.sorted_entries, case.segments, mapping)
    )


def test_columns_beyond_the_grid_limit_use_several_launches(gpu, monkeypatch):
    monkeypatch.setattr(partition, "_MAX_COLUMNS_PER_LAUNCH", 2)
    assert_two_partitions_match_numpy(gpu, make_case(WARP_BOUNDARY_SIZES), 0.5)


@pytest.mark.portable_fibers
@pytest.mark.parametrize("n_rows", [1, 31, 32, 33, 256, 1025])
@pytest.mark.parametrize("fraction", [0, 0.6, 1])
def test_compact_is_stable(gpu, n_rows, fraction):
    entries = make_case([n_rows]).sorted_entries
    row_mask = np.random.default_rng(0).random(n_rows) < fraction
    assert_identical(
        gpu.compact(gpu.to_device(entries), gpu.to_device(row_mask)).get(),
        REFERENCE.compact(entries, row_mask),
    )


@pytest.mark.parametrize("n_ranges", [0, 3])
def test_empty_ranges_give_zeros_and_write_nothing(gpu, n_ranges):
    case = make_case([40])
    entries, row_branch = gpu.to_device(case.sorted_entries), gpu.to_device(np.ones(40, np.uint8))
    ranges = Ranges(start=np.arange(n_ranges), stop=np.arange(n_ranges))
    zeros = np.zeros(n_ranges, np.int64)
    gpu.assign_branches(entries, ranges, zeros, row_branch)
    assert row_branch.get().all()
    assert_identical(
        gpu.sum_segments(entries, ranges, case.stats), np.zeros((n_ranges, 2), np.int64)
    )
    assert_identical(gpu.run_length_encode(entries, ranges)[1], zeros)
    assert_identical(gpu.partition(entries, ranges, row_branch)[1], zeros)
