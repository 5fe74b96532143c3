"""The depth-first search on Numba gives the model that sorted segments do."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hard_cases import HARD_CASES, make_hard_case
from oracle import assert_every_node_is_best
from sklearn.base import clone
from strategies import force_local_histograms, force_sorted_segments, make_single_tree_ensemble
from tables import assert_same_model, make_dataset, make_decision_tree

import exactree as xt
from exactree.backends.numba import NumbaBackend
from exactree.backends.numba.local_frontier import LocalFrontier

TASKS = [("gini", 2), ("entropy", 2), ("squared_error", 0)]
MULTICLASS_TASKS = [("gini", 5), ("entropy", 3), ("twoing", 4)]


def make_forest(criterion, **parameters):
    forest = xt.RandomForestRegressor if criterion == "squared_error" else xt.RandomForestClassifier
    return forest(n_estimators=3, criterion=criterion, backend="numba", **parameters)


def assert_strategies_agree(estimator, dataset):
    with force_sorted_segments():
        expected = clone(estimator).set_params(backend="numpy").fit(*dataset)
    with force_local_histograms():
        assert_same_model(clone(estimator).fit(*dataset), expected)


@pytest.mark.parametrize(
    "limits", [{}, {"min_samples_leaf": 3, "min_weight_fraction_leaf": 0.0703125}]
)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS + MULTICLASS_TASKS[:2])
def test_every_node_has_the_best_split(criterion, n_classes, limits):
    n_categories = 0 if limits or n_classes > 2 else 4
    dataset = make_dataset(len(limits), 90, n_classes, "integer", n_categories)
    with force_local_histograms():
        model = make_single_tree_ensemble(criterion, "numba", **limits).fit(*dataset)
    assert_every_node_is_best(model.estimators_[0], dataset, criterion, *limits.values())


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_features": 1},
        {"max_features": None, "max_depth": 5},
        {"max_features": 2, "min_samples_leaf": 7, "min_samples_split": 30},
        {"min_impurity_decrease": 1e-4, "max_samples": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS + MULTICLASS_TASKS)
def test_forests_are_unchanged(criterion, n_classes, parameters):
    dataset = make_dataset(len(parameters), 1500, n_classes, n_categories=7 * (n_classes <= 2))
    assert_strategies_agree(make_forest(criterion, **parameters), dataset)


@pytest.mark.parametrize("max_pairs", [4, 40, 4096])
@pytest.mark.parametrize(("criterion", "n_classes"), [*TASKS, ("gini", 5)])
def test_competitor_splits_are_unchanged(criterion, n_classes, max_pairs):
    dataset = make_dataset(max_pairs, 700, n_classes, "integer", 7 * (n_classes <= 2))
    with patch("exactree.growth.policy.MAX_COMPETITOR_PAIRS", max_pairs):
        assert_strategies_agree(make_decision_tree(criterion, backend="numba"), dataset)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(("criterion", "n_classes"), [("gini", 2), ("gini", 64), TASKS[-1]])
def test_keys_beyond_the_sample_of_a_large_node_are_searched(criterion, n_classes, n_jobs):
    """Rare values at both ends of each feature decide the target of their rows."""
    rng = np.random.default_rng(n_classes)
    X = np.column_stack([rng.integers(0, 3**power, 7000) for power in range(1, 11)]).astype(float)
    y = X[:, 3] // 30 + rng.integers(0, 2, len(X)) * (rng.random(len(X)) < 0.01)
    for column in X.T:
        rows = rng.choice(len(X), 12)
        column[rows], y[rows[3:9]] = [*range(-6, 0), *range(10**6, 10**6 + 5), np.nan], 1
    y = y + rng.integers(0, 61, len(X)) if n_classes > 2 else y % 2
    tree = make_decision_tree(criterion, backend="numba", max_depth=9, n_jobs=n_jobs)
    with patch.object(NumbaBackend, "min_cells_per_thread", 500):
        assert_strategies_agree(tree, (X, y, rng.integers(1, 3, len(X))))


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("name", HARD_CASES)
def test_numerically_hard_tables_are_unchanged(name, criterion):
    X, y, weights = make_hard_case(name)
    y = y if criterion == "squared_error" else y > np.quantile(y, 0.4)
    weights = None if weights is None else weights / weights.max() + 0.1
    assert_strategies_agree(make_forest(criterion, min_impurity_decrease=1e-310), (X, y, weights))


@pytest.mark.parametrize("max_features", [1, 9, 40])
def test_samples_of_several_batches_of_features_are_unchanged(max_features):
    """Most features are constant, so nodes sample again. The root has several blocks of rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 40)) * (np.arange(40) % 7 == 0)
    X[:, 35] = X[:, 0]  # a tie between two batches
    y = X.sum(axis=1) + rng.normal(size=len(X)) > 0
    assert_strategies_agree(make_forest("gini", max_features=max_features, max_depth=9), (X, y))


@pytest.mark.parametrize("max_features", [1, None])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_extra_trees_are_unchanged(n_classes, max_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12)).round(1)
    y = X[:, 0] + np.sin(3 * X[:, 1]) + rng.normal(size=len(X))
    X[::5, 1], X[:, 2], X[:, 3] = np.nan, np.where(y > 1, np.nan, 7), 0
    X[::7, 4] = rng.choice([-np.inf, np.inf], len(X[::7]))
    estimator_type = xt.ExtraTreesClassifier if n_classes else xt.ExtraTreesRegressor
    estimator = estimator_type(2, max_features=max_features, min_samples_leaf=2, backend="numba")
    assert_strategies_agree(estimator, (X, y // 1 % n_classes if n_classes else y))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("kind", ["continuous", "tied", "all magnitudes"])
def test_keys_order_and_tie_as_float32_values_do(kind, order):
    """Only continuous values within a moderate range of magnitudes need no sort."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 35)).astype(np.float32, order=order)
    X[:, 1], X[:, 2], X[::3, 3] = 1000 + X[:, 1], np.exp(5 * X[:, 2]), np.nan
    X[1:11, 0] = [-0.0, 0.0, 1e-45, -1e-45, np.inf, -np.inf, 3.4e38, -np.nan, 1, 1 + 2**-23]
    if kind != "continuous":
        X[:, 34] = X[:, 34].round() if kind == "tied" else 2.0 ** rng.uniform(-120, 120, len(X))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 1000.5) ^ (rng.random(len(X)) < 0.1)
    original = LocalFrontier.__init__
    with (
        patch.object(
            NumbaBackend, "presort", autospec=True, side_effect=NumbaBackend.presort
        ) as sort,
        patch.object(LocalFrontier, "__init__", autospec=True, side_effect=original) as create,
    ):
        assert_strategies_agree(make_decision_tree("gini", backend="numba", max_depth=4), (X, y))
    assert sort.called == (kind != "continuous")
    for values, keys in zip(X.T, create.call_args.kwargs["table"].T, strict=True):
        ranks = [np.unique(column, return_inverse=True)[1] for column in (values, keys)]
        np.testing.assert_array_equal(*ranks)
        np.testing.assert_array_equal(keys >= 2**31, np.isnan(values))


def test_a_tree_that_takes_several_calls_is_unchanged():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (20_000, 150), np.uint8)
    y = X[:, 0] + X[:, 1] + rng.integers(0, 20, len(X)) > 60
    forest = make_forest("gini", max_features=None).set_params(n_estimators=1)
    original = LocalFrontier.split_levels
    with patch.object(LocalFrontier, "split_levels", autospec=True, side_effect=original) as split:
        assert_strategies_agree(forest, (X, y))
    assert split.call_count > 1


@pytest.mark.parametrize(
    ("parameters", "n_classes", "is_expected"),
    [
        ({}, 2, True),
        ({"class_weight": "balanced"}, 2, True),
        ({}, 3, True),
        ({}, 65, False),
        ({"max_depth": 3}, 2, False),
        ({"monotonic_cst": [1] * 16}, 2, False),
        ({"max_leaf_nodes": 20}, 2, False),
        ({"class_weight": "balanced_subsample"}, 2, False),
    ],
)
def test_forests_use_it_by_default_where_it_applies(parameters, n_classes, is_expected):
    X, y = np.random.default_rng(0).random((301, 16)), np.arange(301) % n_classes
    original = LocalFrontier.split_levels
    with patch.object(LocalFrontier, "split_levels", autospec=True, side_effect=original) as split:
        make_forest("gini", **parameters).fit(X, y)
    assert split.called == is_expected


@pytest.mark.parametrize(("max_memory", "is_expected"), [(90_000_000, False), (140_000_000, True)])
def test_the_node_table_stays_within_max_memory(max_memory, is_expected):
    rng = np.random.default_rng(0)
    X, y = rng.random((50_000, 5), np.float32), rng.random(50_000)
    y += X[:, 0] * 1000  # so that the tree is shallow
    forest = make_forest("squared_error", max_features=1, bootstrap=False, n_jobs=1)
    forest.set_params(n_estimators=1, max_memory=max_memory).fit(X, y)  # compiles the kernels
    original = LocalFrontier.split_levels
    with patch.object(LocalFrontier, "split_levels", autospec=True, side_effect=original) as split:
        tracemalloc.start()
        try:
            forest.fit(X, y)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes <= max_memory
    assert split.called == is_expected
