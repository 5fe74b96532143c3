"""`splitter="random"`, and the extremely randomized trees."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import kstest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from tables import TASKS, assert_same_model, make_column, make_dataset, make_decision_tree

import exactree
from exactree import ExtraTreeClassifier, ExtraTreeRegressor, ExtraTreesRegressor, ParameterError


def fit_stumps(X, y, **parameters):
    return ExtraTreesRegressor(400, max_depth=1, backend="numpy", **parameters).fit(X, y)


def test_a_threshold_is_uniform_between_the_extremes():
    x = np.array([2, 2.5, 3, 11, 12])
    forest = fit_stumps(make_column(x), x)
    thresholds = np.array([tree.tree_.threshold[0] for tree in forest.estimators_])
    assert kstest(thresholds, "uniform", (2, 10)).pvalue > 0.01
    n_left = [tree.tree_.n_node_samples[1] for tree in forest.estimators_]
    assert n_left == x.searchsorted(thresholds).tolist()


def test_an_integer_threshold_is_between_two_integers():
    forest = fit_stumps(make_column([0, 4], np.int32), [0, 1])
    assert {tree.tree_.threshold[0] for tree in forest.estimators_} == {0.5, 1.5, 2.5, 3.5}


def test_missing_values_and_categories_go_to_either_side():
    y = [0, 1, 5]
    predictions = fit_stumps(make_column([0, 1, np.nan]), y).predict(make_column([np.nan]))
    assert predictions == pytest.approx((2.5 + 3) / 2, abs=0.04)
    forest = fit_stumps({"city": ["a", "b", "c"]}, y)
    partitions = {tuple(tree.predict({"city": ["a", "b", "c"]})) for tree in forest.estimators_}
    assert partitions == {(0, 3, 3), (2.5, 1, 2.5), (0.5, 0.5, 5)}


def test_the_best_of_the_random_candidates_is_selected():
    X = np.random.default_rng(0).integers(0, 2, (50, 6))
    forest = fit_stumps(X, X[:, 4] + 0.3 * X[:, 1])
    assert {tree.tree_.feature[0] for tree in forest.estimators_} == {4}


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, -1.6e308, -1e-320, 0, 1 + 2**-52, 1 + 2**-51, 1.7e308, np.inf, None],
        pa.array([2e38, 3e38, -3e38, 1e-45], pa.float32()),
        [2**60, 2**60 + 1, 2**60 + 2, -(2**63), 2**63 - 1, None],
        pa.array([1_700_000_000 * 10**9 + step for step in (0, 1, 2, 999)], pa.timestamp("ns")),
        [Decimal("0.01"), Decimal("0.02"), Decimal(10**30), Decimal(f"{10**30}.01")],
        [7.0, None],
    ],
)
def test_a_full_tree_separates_all_values(values, tmp_path):
    X, y = pa.table({"x": values}), np.arange(len(values))
    forest = ExtraTreesRegressor(10, backend="numpy").fit(X, y)
    forest.save(tmp_path / "model.tree")
    assert exactree.load(tmp_path / "model.tree").predict(X).tolist() == y.tolist()


@pytest.mark.parametrize(("criterion", "n_classes"), [*TASKS, ("gain_ratio", 3)])
def test_prediction_repeats_the_training_partition(criterion, n_classes):
    X, y, _ = make_dataset(2, 300, n_classes, n_categories=6)
    model = make_decision_tree(criterion, splitter="random", min_samples_leaf=3, backend="numpy")
    n_rows = model.fit(X, y).decision_path(X).toarray().sum(axis=0)
    assert n_rows.tolist() == model.tree_.n_node_samples.tolist()
    assert n_rows.min() == 3
    order = np.random.default_rng(0).permutation(len(y))
    assert_same_model(clone(model).fit(X.take(order), y[order]), model)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "absolute_error"])
def test_a_random_split_is_scored_by_the_criterion(criterion):
    X, y, weights = make_dataset(3, 80, 0, "integer", n_categories=4)
    model = ExtraTreeRegressor(criterion=criterion, backend="numpy").fit(X, abs(y) + 1, weights)
    tree = model.model_.trees[0]
    risk = tree.nodes.impurity * tree.nodes.weight
    decrease = (risk - tree.sum_children(risk))[~tree.is_leaf]
    assert tree.splits.gain == pytest.approx(decrease / risk[0], abs=1e-9)
    assert set(tree.splits.feature) == set(range(5))


def test_extra_trees_are_as_accurate_as_those_of_sklearn():
    X, y = make_friedman1(1500, noise=1, random_state=0)
    actual, expected = (
        model.fit(X[:500], y[:500]).score(X[500:], y[500:])
        for model in (
            ExtraTreesRegressor(40, backend="numpy"),
            ensemble.ExtraTreesRegressor(40, random_state=0),
        )
    )
    assert actual == pytest.approx(expected, abs=0.015)


def test_sorted_segments_give_the_same_random_trees_on_every_backend(fast_backend):
    dataset = make_dataset(4, 200, 2, "integer", n_categories=6)
    expected, actual = (
        exactree.ExtraTreesClassifier(3, max_depth=6, backend=backend).fit(*dataset)
        for backend in ("numpy", fast_backend)
    )
    assert_same_model(actual, expected)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    ("model", "n_classes", "weighting"),
    [
        (ExtraTreeClassifier(monotonic_cst={"smooth": -1}), 2, "integer"),
        (ExtraTreeClassifier(criterion="twoing", min_weight_fraction_leaf=0.01), 4, "fractional"),
        (ExtraTreeClassifier(max_features=None, min_samples_leaf=2), 5, "none"),
        (ExtraTreesRegressor(2), 0, "none"),
        (ExtraTreesRegressor(2, max_features=1), 0, "none"),
    ],
)
def test_unsorted_rows_give_the_model_of_sorted_segments(model, n_classes, weighting, monkeypatch):
    X, y, weights = make_dataset(5, 600, n_classes, weighting)
    extremes = np.random.default_rng(0).choice([-np.inf, -0.0, 0.0, np.inf, np.nan], len(y))
    X = X.drop_columns("wide").append_column("extreme", pa.array(extremes))
    expected = clone(model).set_params(backend="numpy").fit(X, y, weights)
    monkeypatch.setattr("exactree.training.tree.MIN_UNSORTED_CELLS", 0)
    monkeypatch.setattr("exactree.training.local_plan.is_faster", lambda *_: False)
    monkeypatch.setattr("exactree.growth.splitters.random._find_random_thresholds", None)
    assert_same_model(clone(model).set_params(backend="numba").fit(X, y, weights), expected)


def test_a_ranked_search_requires_the_best_splitter():
    with pytest.raises(ParameterError, match="split_search='fast' requires splitter='best'"):
        ExtraTreeRegressor(split_search="fast").fit([[0], [1]], [0, 1])
