"""Split evaluation matches the NumPy backend, bit for bit."""

from dataclasses import replace

import numpy as np
import pytest
from kernel_cases import (
    CLASS_CRITERIA,
    MIXED_SIZES,
    REFERENCE,
    SEGMENT_LAYOUTS,
    WARP_BOUNDARY_SIZES,
    KernelCase,
    assert_identical,
    assert_same_best_splits,
    copy_stats_to_device,
    make_case,
    make_case_for_criterion,
    parametrize_criteria,
)

from exactree.backends import entropy_table, score_math
from exactree.backends.base import MISSING_KEY, Ranges, RowStats, get_key, get_row_index
from exactree.backends.criteria import ENTROPY, GINI, SQUARED_ERROR
from exactree.data.columns import Column

parametrize_weights = pytest.mark.parametrize("weights", [None, "uint8", "int64"])
parametrize_layouts = pytest.mark.parametrize(
    "layout",
    [
        pytest.param(layout, marks=() if sizes is WARP_BOUNDARY_SIZES else pytest.mark.no_sanitizer)
        for layout, sizes in SEGMENT_LAYOUTS.items()
    ],
)


@pytest.mark.sanitizer
@parametrize_criteria
@parametrize_weights
@parametrize_layouts
def test_each_node_gets_its_best_split(tested_backend, criterion, n_classes, weights, layout):
    case = make_case_for_criterion(criterion, SEGMENT_LAYOUTS[layout], n_classes, weights=weights)
    assert_same_best_splits(tested_backend, case, case.make_params(criterion))


@parametrize_criteria
@parametrize_weights
@pytest.mark.parametrize("per_feature", [False, True])
@pytest.mark.parametrize("ignore_missing", [False, True])
def test_missing_values_follow_their_rule(
    tested_backend, criterion, n_classes, weights, per_feature, ignore_missing
):
    case = make_case_for_criterion(
        criterion, MIXED_SIZES, n_classes, weights=weights, missing=0.4, seed=1
    )
    params = case.make_params(criterion, per_feature=per_feature, ignore_missing=ignore_missing)
    splits = assert_same_best_splits(tested_backend, case, params)
    assert splits.missing_left.any() != ignore_missing


@pytest.mark.sanitizer
@parametrize_criteria
@pytest.mark.parametrize("seed", range(4))
def test_feature_mask_and_minimum_sizes_exclude_splits(tested_backend, criterion, n_classes, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([-9, 2, 7, 40, 100, 600], 16)
    weights = [None, "uint8"][seed % 2]
    case = make_case_for_criterion(
        criterion, sizes, n_classes, weights=weights, missing=0.2, seed=seed
    )
    n_nodes = len(case.segments)
    min_weight = rng.integers(1, case.segments.sizes[:, None] + 1, (n_nodes, 4))
    params = case.make_params(
        criterion,
        features=np.array([0, 1, 3, 4]),
        feature_mask=rng.random((n_nodes, 4)) < 0.6,
        min_rows=int(rng.integers(2, 25)),
        min_weight=min_weight if seed > 1 else min_weight[:, 0],
        per_feature=seed == 2,
        ignore_missing=seed == 3,
    )
    splits = assert_same_best_splits(tested_backend, case, params)
    assert 0 < np.isfinite(splits.gain).mean() < 1


@pytest.mark.parametrize("l2_regularization", [0.5, 1e3, 1e30, 1e45])
def test_l2_regularization_of_any_magnitude_is_applied(tested_backend, l2_regularization):
    case = make_case(MIXED_SIZES, n_classes=0)
    node_regularization = l2_regularization * np.linspace(1, 2, len(case.segments))
    assert_same_best_splits(
        tested_backend, case, case.make_params(SQUARED_ERROR, l2_regularization=node_regularization)
    )


@pytest.mark.parametrize("criterion", CLASS_CRITERIA[:2])
@pytest.mark.parametrize("n_classes", [3, 26, 300])
def test_histograms_carry_across_tiles_for_any_class_count(tested_backend, criterion, n_classes):
    case = make_case([40, 5200, 3, 900], n_classes, weights="uint8", missing=0.1)
    assert_same_best_splits(
        tested_backend, case, case.make_params(criterion, features=np.array([1, 2]))
    )


@parametrize_criteria
@pytest.mark.parametrize("weight", [None, 3, 2**40 + 1])
def test_bound_checks_keep_ties_and_near_ties(tested_backend, criterion, n_classes, weight):
    """Alternating classes give gains that float32 cannot distinguish from each other or 0."""
    n_rows = 3000
    labels = np.arange(n_rows, dtype=np.uint16) % n_classes
    weights = None if weight is None else np.full(n_rows, weight)
    if criterion not in CLASS_CRITERIA:
        offset = 10**5 * (criterion == SQUARED_ERROR)
        weighted_targets = (2 * labels.astype(np.int64) - 1 + offset) * min(weight or 1, 2**30)
        stats = RowStats(n_classes=0, weighted_targets=weighted_targets, weights=weights)
    else:
        stats = RowStats(
            n_classes=n_classes, labels=labels if n_classes > 2 else None, weights=weights
        )
    x = np.arange(n_rows)
    columns = [Column(values=x // (32 * n_classes)), Column(values=x), Column(values=-x)]
    sorted_entries = REFERENCE.presort(columns, labels if n_classes == 2 else None)
    root = Ranges(start=np.array([0]), stop=np.array([n_rows]))
    case = KernelCase(sorted_entries=sorted_entries, segments=root, stats=stats)
    for per_feature in (False, True):
        params = case.make_params(criterion, min_rows=1200, per_feature=per_feature)
        assert_same_best_splits(tested_backend, case, params)


@pytest.mark.parametrize("criterion", [GINI, ENTROPY])
@pytest.mark.parametrize("weights", [None, "uint8"])
def test_bound_checks_keep_the_best_of_many_small_gains(tested_backend, criterion, weights):
    """With random labels and two large sides, the bound on entropy uses chi-square."""
    rng, n_rows = np.random.default_rng(0), 20_000
    labels = np.uint16(rng.random(n_rows) < 0.4)
    sorted_entries = REFERENCE.presort(
        [Column(values=rng.random(n_rows)) for _ in range(6)], labels
    )
    stats = RowStats(n_classes=2, weights=weights and rng.integers(1, 4, n_rows, np.uint8))
    root = Ranges(start=np.array([0]), stop=np.array([n_rows]))
    case = KernelCase(sorted_entries=sorted_entries, segments=root, stats=stats)
    assert_same_best_splits(
        tested_backend, case, case.make_params(criterion, min_rows=8000, per_feature=True)
    )


@pytest.mark.parametrize("criterion", CLASS_CRITERIA)
def test_bound_checks_tolerate_a_scale_dominated_by_missing_rows(tested_backend, criterion):
    case = make_case([40] * 20 + [900], missing=0.05)
    missing_entries = case.sorted_entries[2][get_key(case.sorted_entries[2]) == MISSING_KEY]
    weights = np.ones(case.n_rows, np.int64)
    weights[get_row_index(missing_entries)] = 2**46
    case = replace(case, stats=RowStats(n_classes=2, weights=weights))
    assert_same_best_splits(
        tested_backend, case, case.make_params(criterion, ignore_missing=True, per_feature=True)
    )


def test_counts_beyond_the_entropy_table_are_exact(tested_backend):
    case = make_case([140_000])
    assert_same_best_splits(
        tested_backend, case, case.make_params(ENTROPY, features=np.array([0, 2]))
    )


@parametrize_criteria
def test_a_single_candidate_is_scored(tested_backend, criterion, n_classes):
    case = make_case_for_criterion(criterion, [2], n_classes)
    params = case.make_params(criterion, features=np.array([0]))
    assert assert_same_best_splits(tested_backend, case, params).position.tolist() == [1]


@pytest.mark.parametrize("per_feature", [False, True])
def test_no_enabled_feature_or_no_node_gives_no_splits(tested_backend, per_feature):
    case = make_case([5, 40])
    disabled_params = case.make_params(
        GINI, feature_mask=np.zeros((2, 5), bool), per_feature=per_feature
    )
    assert (assert_same_best_splits(tested_backend, case, disabled_params).gain == -np.inf).all()
    case = replace(case, segments=case.segments[:0])
    params = case.make_params(GINI, per_feature=per_feature)
    sorted_entries = tested_backend.to_device(case.sorted_entries)
    assert len(tested_backend.evaluate_splits(sorted_entries, params, case.stats)) == 0


@parametrize_criteria
@pytest.mark.parametrize("top_k", [1, 3, 9])
def test_the_top_k_features_report_exact_splits(tested_backend, criterion, n_classes, top_k):
    case = make_case_for_criterion(criterion, MIXED_SIZES, n_classes, missing=0.2)
    params = case.make_params(criterion, per_feature=True, top_k=top_k)
    actual = tested_backend.evaluate_splits(
        tested_backend.to_device(case.sorted_entries),
        params,
        copy_stats_to_device(tested_backend, case.stats),
    )
    expected = REFERENCE.evaluate_splits(case.sorted_entries, params, case.stats)
    is_top_k = expected.gain >= np.sort(expected.gain)[:, -top_k:][:, :1]
    for name, values in vars(expected).items():
        assert_identical(getattr(actual, name)[is_top_k], values[is_top_k])
    assert (actual.gain <= expected.gain).all()


@pytest.mark.parametrize("n_large", [0, 1, 9])
def test_xlog2x_is_the_same_inside_and_outside_its_table(n_large):
    weights = np.arange(10).reshape(5, 2)
    weights.flat[:n_large] += 2**40
    assert entropy_table.xlog2x(weights).tobytes() == score_math.xlog2x(weights).tobytes()
