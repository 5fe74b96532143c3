"""The best splits do not depend on how the GPU divides and prunes their evaluation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from emulator import emulate_gpu
from kernel_cases import (
    MIXED_SIZES,
    assert_identical,
    assert_same_best_splits,
    copy_stats_to_device,
    make_case,
    make_case_for_criterion,
    parametrize_criteria,
)

from exactree.backends.base import Ranges, get_key
from exactree.backends.criteria import GINI, SQUARED_ERROR
from exactree.backends.cuda import CudaBackend, compiler, launch, split
from exactree.backends.numpy import NumpyBackend


@pytest.mark.parametrize("criterion", [GINI, SQUARED_ERROR])
def test_gain_bounds_are_optional(gpu, criterion, monkeypatch):
    default_call = "BaseCriterion::compute_gain_bounds("

    def read_source_without_bounds(name):
        source = read_source(name).replace("Criterion::compute_gain_bounds(", default_call)
        was_replaced.append(default_call in source)
        return source

    read_source, was_replaced = compiler.read_source, []
    monkeypatch.setattr(compiler, "read_source", read_source_without_bounds)
    monkeypatch.setattr(launch, "compile_unit", cache(compiler.compile_unit.__wrapped__))
    case = make_case_for_criterion(criterion, MIXED_SIZES, missing=0.2)
    assert_same_best_splits(gpu, case, case.make_params(criterion, per_feature=True))
    assert any(was_replaced)


@pytest.mark.sanitizer
@parametrize_criteria
@pytest.mark.parametrize("ignore_missing", [False, True])
def test_pass_groups_do_not_change_the_splits(
    gpu, monkeypatch, criterion, n_classes, ignore_missing
):
    monkeypatch.setattr(split, "SCRATCH_BYTES_PER_ENTRY", 0)
    monkeypatch.setattr(split, "MIN_SCRATCH_BYTES", 0)
    case = make_case_for_criterion(criterion, MIXED_SIZES, n_classes, missing=0.2, seed=2)
    assert_same_best_splits(gpu, case, case.make_params(criterion, ignore_missing=ignore_missing))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("seed", range(1, 6))
def test_thread_order_does_not_change_the_splits(n_classes, seed):
    case = make_case(MIXED_SIZES, n_classes, missing=0.1)
    with emulate_gpu(seed):
        assert_same_best_splits(CudaBackend(), case, case.make_params(GINI))


@pytest.mark.sanitizer
@pytest.mark.parametrize("per_feature", [False, True])
@pytest.mark.parametrize(("n_classes", "missing"), [(2, 0.0), (2, 0.2), (4, 0.2)])
def test_the_search_sums_the_left_side_of_each_best_split(gpu, n_classes, missing, per_feature):
    case = make_case(MIXED_SIZES, n_classes, missing=missing)
    reference, entries, params = NumpyBackend(1), case.sorted_entries, case.make_params(GINI)
    best = reference.evaluate_splits(entries, params, case.stats)
    has_missing = np.full(len(params.features), missing > 0)
    params = replace(params, per_feature=per_feature, has_missing=has_missing)
    stats = copy_stats_to_device(gpu, case.stats)
    splits, sides = gpu.evaluate_and_sum_splits(gpu.to_device(entries), params, stats, None)
    assert_identical(splits.gain, reference.evaluate_splits(entries, params, case.stats).gain)

    ranges = case.segments.shift(best.feature * entries.shape[1])
    n_missing = (ranges.sizes - best.n_present) * best.missing_left
    present = Ranges(start=ranges.start, stop=ranges.start + best.position)
    missing_left = Ranges(start=ranges.stop - n_missing, stop=ranges.stop)
    sums = [reference.sum_segments(entries, part, case.stats) for part in (present, missing_left)]
    assert n_missing.any() == (missing > 0)
    assert_identical(sides.start, ranges.start)
    assert_identical(sides.n_present, best.position)
    assert_identical(sides.n_missing, n_missing)
    assert_identical(sides.sums, sum(sums))


@pytest.mark.sanitizer
def test_lower_bounds_equal_those_of_searchsorted(gpu):
    case = make_case(MIXED_SIZES, missing=0.2)
    keys, segments = get_key(case.sorted_entries[0]).view(np.int64), case.segments
    for bounds in (0 * segments.start, keys[segments.stop - 1], keys[segments.start] + 1):
        queries = zip(segments.start, segments.stop, bounds, strict=True)
        expected = [start + keys[start:stop].searchsorted(key) for start, stop, key in queries]
        actual = gpu.find_lower_bound(gpu.to_device(case.sorted_entries), segments, bounds)
        assert actual.tolist() == expected
