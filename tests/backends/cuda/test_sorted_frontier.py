"""Trees on sorted segments whose frontier stays on the device, and the subtrees of their blocks."""

from collections import Counter

import numpy as np
import pytest
from sklearn.base import clone
from tables import WEIGHTINGS, assert_same_model, make_dataset, make_decision_tree

from exactree import (
    BaggingClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from exactree.backends.cuda import sorted_frontier
from exactree.backends.cuda.finished_nodes import FinishedNodes
from exactree.backends.cuda.launch import KernelModule
from exactree.utils.arrays import is_device_array


@pytest.fixture
def launches(cuda, monkeypatch):
    """Count the launches by kernel, on a GPU too. Only the top levels record competitors."""
    counts, launch = Counter(), KernelModule.launch

    def count_launch(module, kernel_name, *arguments, **options):
        counts[kernel_name] += 1
        launch(module, kernel_name, *arguments, **options)

    monkeypatch.setattr(KernelModule, "launch", count_launch)
    monkeypatch.setattr("exactree.growth.policy.MAX_COMPETITOR_PAIRS", 16)
    return counts


@pytest.fixture(params=[0, 256], ids=["levels", "subtrees"])
def check_fit(request, launches, monkeypatch):
    """Compare a fit with NumPy's, without and with the blocks that finish small nodes."""
    monkeypatch.setattr(sorted_frontier, "MAX_SUBTREE_ROWS", request.param)

    def check(estimator, *dataset):
        model = fit_and_compare(estimator, *dataset)
        assert launches["prepare_search"] > 0
        assert (launches["grow_subtrees"] > 0) == (request.param > 0)
        return model

    return check


def fit_and_compare(estimator, *dataset):
    model = clone(estimator).set_params(backend="cuda").fit(*dataset)
    assert_same_model(model, clone(estimator).set_params(backend="numpy").fit(*dataset))
    return model


@pytest.mark.parametrize(
    ("criterion", "n_classes", "weighting"),
    [
        *(("squared_error", 0, weighting) for weighting in WEIGHTINGS),
        *(("entropy", 2, weighting) for weighting in ("none", "fractional")),
        ("gini", 2, "none"),
        ("twoing", 2, "integer"),
    ],
)
def test_a_fully_grown_tree_equals_numpys(check_fit, criterion, n_classes, weighting):
    check_fit(make_decision_tree(criterion), *make_dataset(1, 600, n_classes, weighting))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 7},
        {"min_samples_leaf": 4, "min_samples_split": 15},
        {"min_weight_fraction_leaf": 0.004},
        {"min_impurity_decrease": 0.0006},
        {"max_features": 1},
    ],
    ids=lambda limits: next(iter(limits)),
)
@pytest.mark.parametrize(("criterion", "n_classes"), [("gini", 2), ("squared_error", 0)])
def test_limits_apply_on_the_device(check_fit, criterion, n_classes, limits):
    check_fit(make_decision_tree(criterion, **limits), *make_dataset(2, 900, n_classes, "integer"))


@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (RandomForestClassifier(3, max_features=1), 2),
        (RandomForestClassifier(2, bootstrap=False, class_weight={0: 0.3, 1: 1}), 2),
        (RandomForestRegressor(3, max_features=2, min_samples_leaf=2), 0),
        (BaggingClassifier(DecisionTreeClassifier(), n_estimators=2, max_features=3), 2),
        (GradientBoostingClassifier(n_estimators=2, max_depth=8, min_samples_leaf=2), 2),
        (GradientBoostingRegressor(n_estimators=2, max_depth=8, l2_regularization=2), 0),
    ],
    ids=["forest", "class weights", "regression", "feature subsets", "hessians", "l2"],
)
def test_an_ensemble_equals_numpys(check_fit, estimator, n_classes):
    check_fit(estimator, *make_dataset(3, 500, n_classes))


@pytest.mark.sanitizer
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("scale", "limit"), [(1, 1e-5), (1e-316, 0), (1e295, 0)])
def test_targets_of_many_magnitudes_are_requantized(check_fit, scale, limit, is_weighted):
    X, y, weights = make_dataset(4, 400, 0, "fractional")
    y = np.sign(y) * np.exp(y) * scale
    estimator = DecisionTreeRegressor(min_impurity_decrease=limit)
    check_fit(estimator, X, y, weights**6 if is_weighted else None)


@pytest.mark.parametrize("min_impurity_decrease", [0, 1e-9])
def test_weights_of_many_magnitudes_are_requantized(check_fit, min_impurity_decrease):
    X, y, weights = make_dataset(5, 600, 2, "fractional")
    check_fit(DecisionTreeClassifier(min_impurity_decrease=min_impurity_decrease), X, y, weights**6)


@pytest.mark.parametrize(
    ("estimator", "n_classes", "weighting"),
    [
        (DecisionTreeClassifier(), 3, "none"),
        (DecisionTreeClassifier(criterion="entropy", min_impurity_decrease=0.003), 40, "integer"),
        (DecisionTreeClassifier(criterion="twoing"), 5, "fractional"),
        (RandomForestClassifier(3, max_features=1), 4, "none"),
    ],
)
def test_three_or_more_classes_stay_in_the_frontier(launches, estimator, n_classes, weighting):
    X, y, weights = make_dataset(8, 400, n_classes, weighting)
    fit_and_compare(estimator, X, y, weights**6 if weighting == "fractional" else weights)
    assert launches["sum_classes"] > 0
    assert launches["assign_branches"] + launches["grow_subtrees"] == 0


def test_no_level_below_a_large_one_records_competitors(launches):
    tree = fit_and_compare(DecisionTreeRegressor(), *make_dataset(9, 200, 0)).model_.trees[0]
    n_splits = np.bincount(tree.depth[~tree.is_leaf])
    assert n_splits[-1] <= n_splits[:4].max() <= 4 < n_splits[4]
    assert set(tree.depth[tree.nodes.competitors.sizes > 0]) == {0, 1, 2, 3}


def test_competitors_of_equal_gain_are_in_feature_order(launches):
    X = np.random.default_rng(0).integers(0, 5, (300, 2))[:, [0, 1, 0, 1, 0]]
    model = fit_and_compare(DecisionTreeRegressor(), X, 3 * X[:, 0] + X[:, 1])
    competitors = model.model_.trees[0].nodes.competitors
    assert competitors.items.feature[:3].tolist() == [2, 4, 1]
    assert competitors.sizes.tolist() == [3] * 3 + [0] * (len(competitors) - 3)
    assert launches["assign_branches"] == 0


@pytest.mark.sanitizer
def test_a_block_searches_more_features_than_warps_and_more_nodes_than_slots(launches, monkeypatch):
    monkeypatch.setattr("exactree.growth.policy.MAX_COMPETITOR_PAIRS", 0)
    X = np.random.default_rng(0).permuted(np.tile(np.arange(256.0), (11, 1)), axis=1).T
    model = fit_and_compare(DecisionTreeRegressor(), X, X[:, 9])
    assert (model.get_depth(), model.get_n_leaves()) == (8, 256)
    assert (launches["grow_subtrees"], launches["prepare_search"]) == (1, 0)


@pytest.mark.parametrize(("criterion", "n_classes"), [("squared_error", 0), ("gini", 3)])
def test_with_little_spare_memory_nodes_move_to_the_host(
    launches, monkeypatch, criterion, n_classes
):
    planner = "exactree.backends.memory.planner.MemoryPlanner"
    monkeypatch.setattr(f"{planner}.compute_spare_bytes", lambda *_: 5000)
    is_on_device, take_tables = [], FinishedNodes.take_tables

    def check_location(nodes, *arguments):
        is_on_device.extend(map(is_device_array, nodes._parts))
        return take_tables(nodes, *arguments)

    monkeypatch.setattr(FinishedNodes, "take_tables", check_location)
    fit_and_compare(make_decision_tree(criterion), *make_dataset(6, 1000, n_classes))
    assert set(is_on_device) == {False}


@pytest.mark.parametrize(
    ("estimator", "dataset"),
    [
        (DecisionTreeClassifier(), make_dataset(7, 200, 2, n_categories=3)),
        (DecisionTreeClassifier(splitter="random"), make_dataset(7, 200, 2)),
        (
            DecisionTreeRegressor(min_weight_fraction_leaf=0.02),
            make_dataset(7, 200, 0, "fractional"),
        ),
        (GradientBoostingClassifier(n_estimators=1), make_dataset(7, 200, 2, "fractional")),
    ],
    ids=["categories", "random", "min_weight", "hessians"],
)
def test_the_host_selects_the_splits_of_other_trees(launches, estimator, dataset):
    fit_and_compare(estimator, *dataset)
    assert launches["assign_branches"] > 0
    assert launches["prepare_search"] + launches["grow_subtrees"] == 0
