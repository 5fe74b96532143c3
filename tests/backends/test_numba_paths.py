"""Code paths that run only on large inputs in Numba, or only on the CPU backends."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from kernel_cases import (
    MIXED_SIZES,
    REFERENCE,
    assert_identical,
    assert_same_best_splits,
    make_case,
    make_case_for_criterion,
)

from exactree.backends import create_backend
from exactree.backends.base import PAYLOAD_MASK, RowStats
from exactree.backends.criteria import AGREEMENT, ENTROPY, GINI, SQUARED_ERROR


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def tested_backend(request):
    with closing(create_backend("numba", request.param)) as backend:
        backend.min_cells_per_thread = 500
        yield backend


@pytest.mark.parametrize("criterion", [GINI, SQUARED_ERROR], ids=["classification", "regression"])
@pytest.mark.parametrize("n_candidates", [63, 64, 65, 16_384, 16_385, 65_537, 262_145])
def test_blocks_of_every_size_keep_the_best_split(tested_backend, criterion, n_candidates):
    case = make_case_for_criterion(criterion, [n_candidates + 1])
    params = case.make_params(criterion, features=np.array([0, 1, 2]), per_feature=True)
    assert_same_best_splits(tested_backend, case, params)


@pytest.mark.parametrize("weights", ["uint8", "int64"])
def test_interleaved_targets_and_weights_give_the_same_splits(tested_backend, weights):
    case = make_case([66_000, 300], n_classes=0, weights=weights, missing=0.1)
    case = replace(case, sorted_entries=np.tile(case.sorted_entries, (2, 1)))
    assert_same_best_splits(tested_backend, case, case.make_params(SQUARED_ERROR))


@pytest.mark.parametrize("assigned_fraction", [0, 0.01, 0.5])
def test_agreement_accepts_rows_of_zero_weight(tested_backend, assigned_fraction):
    case = make_case_for_criterion(AGREEMENT, MIXED_SIZES, missing=0.3)
    is_assigned = np.uint8(np.random.default_rng(0).random(case.n_rows) < assigned_fraction)
    case = replace(
        case,
        stats=RowStats(
            n_classes=0,
            weighted_targets=case.stats.weighted_targets * is_assigned,
            weights=is_assigned,
        ),
    )
    assert_same_best_splits(
        tested_backend, case, case.make_params(AGREEMENT, ignore_missing=True, per_feature=True)
    )


@pytest.mark.parametrize(
    "sizes", [MIXED_SIZES, [31, 32, 33, -4, 32_768, 32_769]], ids=["short", "long"]
)
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_only_the_enabled_segments_are_sorted(name, sizes):
    case = make_case(sizes, missing=0.2)
    presorted = np.sort(case.sorted_entries)
    row_indices = case.sorted_entries[-1:] & PAYLOAD_MASK
    for start, stop in zip(case.segments.start, case.segments.stop, strict=True):
        row_indices[0, start:stop].sort()
    feature_mask = np.random.default_rng(0).random((len(case.segments), 4)) < 0.7
    params = case.make_params(GINI, features=np.array([0, 1, 3, 4]), feature_mask=feature_mask)
    actual, is_enabled = np.zeros_like(presorted), np.zeros(presorted.shape, bool)
    for node, feature_index in zip(*params.enabled_pairs, strict=True):
        segment = slice(case.segments.start[node], case.segments.stop[node])
        is_enabled[params.features[feature_index], segment] = True

    with closing(create_backend(name, 3)) as backend:
        backend.min_cells_per_thread = 500
        backend.sort_sampled_features(
            row_indices, backend.compute_row_keys(presorted), params, actual
        )
    assert_identical(
        actual.astype(np.uint32), np.where(is_enabled, case.sorted_entries, 0).astype(np.uint32)
    )
    expected = REFERENCE.evaluate_splits(
        case.sorted_entries, replace(params, per_feature=True), case.stats
    )
    splits = REFERENCE.evaluate_splits(actual, replace(params, per_feature=True), case.stats)
    assert_identical(splits.gain, expected.gain)
    assert_identical(splits.n_present, expected.n_present)


@pytest.mark.parametrize("criterion", [GINI, ENTROPY])
@pytest.mark.parametrize("weights", [None, "uint8", "int64"])
@pytest.mark.parametrize("class_ratios", [(1, 1, 1), (200, 30, 1, 8), (1,) * 9])
def test_skipping_blocks_of_many_classes_keeps_the_best_split(
    tested_backend, criterion, weights, class_ratios
):
    case = make_case([30_000, 2500, 14_000], len(class_ratios), weights, missing=0.1)
    rng, labels = np.random.default_rng(0), case.stats.labels
    random_labels = rng.choice(
        len(class_ratios), len(labels), p=np.divide(class_ratios, sum(class_ratios))
    )
    labels[:] = np.where(rng.random(len(labels)) < 0.03, labels, random_labels)  # a weak signal
    for per_feature, ignore_missing in [(False, False), (True, False), (True, True)]:
        params = case.make_params(criterion, per_feature=per_feature, ignore_missing=ignore_missing)
        assert_same_best_splits(tested_backend, case, params)
