"""The parameters and attributes that exist for compatibility with scikit-learn."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import clone
from sklearn.metrics import f1_score
from tables import assert_same_model, make_dataset

import exactree as xt


@pytest.mark.parametrize("n_categories", [5, 60])
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (xt.RandomForestClassifier(max_depth=4, oob_score=True), 2),
        (xt.RandomForestRegressor(max_depth=2, max_samples=0.1, categorical_search="exact"), 0),
        (xt.BaggingClassifier(xt.C45Classifier(max_depth=2), bootstrap_features=True), 3),
        (xt.GradientBoostingClassifier(subsample=0.5), 3),
        (xt.GradientBoostingRegressor(loss="huber", max_depth=2, categorical_search="exact"), 0),
    ],
)
def test_a_warm_start_equals_a_single_fit(estimator, n_classes, n_categories):
    dataset = make_dataset(0, 600, n_classes, "integer", n_categories)
    expected = clone(estimator).set_params(n_estimators=5, backend="numpy").fit(*dataset)
    actual = clone(expected).set_params(n_estimators=2, warm_start=True).fit(*dataset)
    actual.set_params(n_estimators=5).fit(*dataset)
    assert_same_model(actual, expected)
    assert actual.model_.schema == expected.model_.schema


def test_a_warm_start_keeps_its_trees_on_new_rows():
    X, y, _ = make_dataset(0, 400, 0, n_categories=4)
    forest = xt.RandomForestRegressor(2, max_depth=3, warm_start=True).fit(X[:200], y[:200])
    expected = forest[1].predict(X)
    forest.set_params(n_estimators=3, max_depth=1).fit(X[200:], y[200:])
    assert [tree.max_depth for tree in forest] == [3, 3, 1]
    np.testing.assert_array_equal(forest[1].predict(X), expected)


def test_a_warm_start_rejects_what_would_change_the_kept_trees(tmp_path):
    table = {"x": list("aabbcc"), "y": [0, 0, 1, 1, 0, 0]}
    forest = xt.RandomForestClassifier(4, warm_start=True).fit(table, "y")
    with pytest.warns(xt.FitWarning, match="adds no trees"):
        forest.fit(table, "y")
    with pytest.raises(xt.ParameterError, match="at least the 4"):
        forest.set_params(n_estimators=3).fit(table, "y")
    forest.set_params(n_estimators=6)
    with pytest.raises(xt.DataError, match="Column 'x' differs"):
        forest.fit(table | {"x": list("aabbdd")}, "y")
    with pytest.raises(xt.DataError, match="classes of the previous fit"):
        forest.fit(table | {"y": [0, 0, 2, 2, 0, 0]}, "y")
    forest.save(tmp_path / "forest.tree")
    loaded = xt.load(tmp_path / "forest.tree").set_params(n_estimators=6)
    with pytest.raises(xt.ParameterError, match="estimators_samples_"):
        loaded.set_params(oob_score=True).fit(table, "y")
    assert_same_model(loaded.set_params(oob_score=False).fit(table, "y"), forest.fit(table, "y"))


@pytest.mark.parametrize("weighting", ["none", "integer"])
def test_a_tree_refitted_to_its_sample_is_the_same(weighting):
    X, y, weights = make_dataset(1, 200, 2, weighting)
    forest = xt.RandomForestClassifier(3, max_depth=3).fit(X, y, weights)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        refitted = clone(tree).fit(X.take(rows), y[rows])
        np.testing.assert_array_equal(refitted.tree_.value, tree.tree_.value)
    assert hasattr(pickle.loads(pickle.dumps(forest)), "estimators_samples_") == (weights is None)


def test_the_bootstrap_draws_rows_in_proportion_to_their_weights():
    X, weights = np.arange(4.0)[:, None], np.array([0, 1000, 3000, 6000])
    forest = xt.RandomForestRegressor(1, max_samples=1.5).fit(X, X[:, 0], weights)
    counts = np.bincount(forest.estimators_samples_[0])
    assert counts.sum() == forest[0].tree_.weighted_n_node_samples[0] == 15_000
    np.testing.assert_allclose(counts, weights * 1.5, rtol=0.06)
    scaled = clone(forest).set_params(max_samples=15_000).fit(X, X[:, 0], weights / 7)
    np.testing.assert_array_equal(scaled.estimators_samples_, forest.estimators_samples_)
    with pytest.raises(xt.ParameterError, match="too many rows"):
        forest.fit(X, X[:, 0], weights * 1e300)
    with pytest.warns(xt.FitWarning, match="fraction of the total weight"):
        forest.fit(X, X[:, 0], weights / 10_000)


def test_each_tree_splits_only_on_its_features():
    X, y, _ = make_dataset(2, 200, 0)
    model = xt.BaggingRegressor(n_estimators=4, bootstrap_features=True, ignore=["smooth"])
    drawn = model.fit(X, y).estimators_features_
    assert {len(features) for features in drawn} == {3}
    assert any(len(set(features)) < 3 for features in drawn)
    for tree, features in zip(model, drawn, strict=True):
        assert set(tree.tree_.feature) - {-2} == set(features)


def test_a_callable_oob_score_receives_the_labels():
    X, y, _ = make_dataset(3, 200, 2)
    labels, metric = np.array(["no", "yes"])[y], partial(f1_score, pos_label="yes")
    forest = xt.RandomForestClassifier(30, max_depth=2, oob_score=metric).fit(X, labels)
    predicted = forest.classes_[forest.oob_decision_function_.argmax(axis=1)]
    assert forest.oob_score_ == metric(labels, predicted)
    with pytest.warns(xt.FitWarning, match="in every tree's sample"):
        forest.set_params(n_estimators=2).fit(X, labels)


def test_a_forest_is_a_sequence_of_its_trees():
    X, y, _ = make_dataset(4, 100, 2, n_categories=3)
    forest = xt.RandomForestClassifier(3, max_depth=3)
    assert forest
    assert (len(forest.fit(X, y)), forest.max_features_) == (3, 2)
    indicator, offsets = forest.decision_path(X)
    for index, tree in enumerate(forest):
        np.testing.assert_array_equal(tree.tree_.apply(X), forest.apply(X)[:, index])
        np.testing.assert_array_equal(tree.apply(X, check_input=False), tree.tree_.apply(X))
        columns = indicator[:, offsets[index] : offsets[index + 1]]
        importances = tree.tree_.compute_feature_importances()
        np.testing.assert_allclose(importances, tree.feature_importances_)
        assert (columns != tree.tree_.decision_path(X)).nnz == 0
        assert columns[:, tree.tree_.split_kind == -1].sum() == len(y)


@pytest.mark.parametrize("estimator_class", [xt.AdaBoostClassifier, xt.GradientBoostingRegressor])
def test_staged_score_is_the_score_of_each_shorter_model(estimator_class):
    dataset = make_dataset(5, 100, 3, "fractional")
    expected = [estimator_class(n_estimators=n).fit(*dataset).score(*dataset) for n in (1, 2, 3)]
    assert [*estimator_class(n_estimators=3).fit(*dataset).staged_score(*dataset)] == expected


@pytest.mark.parametrize("ensemble_class", [xt.BaggingClassifier, xt.AdaBoostClassifier])
def test_a_scikit_learn_tree_is_converted(ensemble_class, tmp_path):
    dataset, parameters = make_dataset(6, 100, 2), {"max_depth": 2, "criterion": "entropy"}
    expected = ensemble_class(xt.DecisionTreeClassifier(**parameters), n_estimators=2)
    actual = ensemble_class(sklearn.tree.DecisionTreeClassifier(**parameters), n_estimators=2)
    assert_same_model(actual.fit(*dataset), expected.fit(*dataset))
    actual.save(tmp_path / "model.tree")
    assert xt.load(tmp_path / "model.tree").estimator.max_depth == 2
    with pytest.raises(xt.ParameterError, match="classifier"):
        ensemble_class(sklearn.tree.DecisionTreeRegressor()).fit(*dataset)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_bagging_any_estimator_equals_bagging_the_tree_that_it_wraps(n_classes, bootstrap):
    _, y, weights = make_dataset(7, 200, n_classes, "integer")
    X = np.random.default_rng(0).normal(size=(200, 4)) + y[:, None]
    tree_class = xt.DecisionTreeClassifier if n_classes else xt.DecisionTreeRegressor

    class Subclass(tree_class):
        def fit(self, X, y, sample_weight=None):
            self.was_called_ = True
            return super().fit(X, y, sample_weight)

    ensemble_class = xt.BaggingClassifier if n_classes else xt.BaggingRegressor
    parameters = {"max_samples": 0.5, "max_features": 2, "oob_score": True, "bootstrap": bootstrap}
    expected = ensemble_class(tree_class(max_depth=2), n_estimators=4, **parameters)
    actual = ensemble_class(Subclass(max_depth=2), n_estimators=2, warm_start=True, **parameters)
    expected.fit(X, y, weights)
    actual.fit(X, y, weights).set_params(n_estimators=4).fit(X, y, weights)
    assert [member.was_called_ for member in actual] == [True] * 4
    np.testing.assert_allclose(actual.predict(X), expected.predict(X))
    np.testing.assert_array_equal(actual.estimators_samples_, expected.estimators_samples_)
    assert actual.oob_score_ == pytest.approx(expected.oob_score_)
    assert actual.score(X, y, weights) == pytest.approx(expected.score(X, y, weights))
    with pytest.raises(AttributeError, match="requires a single tree"):
        actual.to_json()
    actual.set_params(estimator=expected.estimator, warm_start=False).fit(X, y, weights)
    assert_same_model(actual, expected)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_adaboost_of_any_estimator_equals_that_of_the_tree_that_it_wraps(n_classes):
    _, y, weights = make_dataset(7, 200, n_classes, "integer")
    X = np.random.default_rng(0).normal(size=(200, 4)) + y[:, None]
    tree_class = xt.DecisionTreeClassifier if n_classes else xt.DecisionTreeRegressor

    class Subclass(tree_class):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight)

    ensemble_class = xt.AdaBoostClassifier if n_classes else xt.AdaBoostRegressor
    actual, expected = (
        ensemble_class(cls(max_depth=2), n_estimators=3).fit(X, y, weights)
        for cls in (Subclass, tree_class)
    )
    assert isinstance(actual[0], Subclass)
    np.testing.assert_allclose(actual.estimator_weights_, expected.estimator_weights_)
    np.testing.assert_allclose([*actual.staged_score(X, y)], [*expected.staged_score(X, y)])
    for name in ("predict", "predict_proba", "decision_function")[: 3 if n_classes else 1]:
        np.testing.assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X))


@pytest.mark.parametrize("value", [[1], ["code"], np.array([False, True, False]), "from_dtype"])
def test_categorical_features_follows_the_input_columns_without_the_target(value):
    frame = pd.DataFrame({"y": [0, 1, 0], "x": [1, 1, 1], "code": [1, 2, 3], "z": [0.5] * 3})
    assert xt.DecisionTreeClassifier().fit(frame, "y").is_categorical_ is None
    if isinstance(value, str):
        frame["code"] = pd.Categorical(frame["code"])
    model = xt.DecisionTreeClassifier(categorical_features=value).fit(frame, "y")
    assert (model.is_categorical_.tolist(), model.get_depth()) == ([False, True, False], 1)


@pytest.mark.parametrize("value", [[0.5], [True], [2], [-1], ["absent"], "x0"])
def test_invalid_categorical_features_are_rejected(value):
    with pytest.raises(xt.ExactreeError, match=r"categorical_features|absent"):
        xt.DecisionTreeClassifier(categorical_features=value).fit([[0, 1], [1, 0]], [0, 1])


def test_the_display_functions_show_what_scikit_learn_shows_for_its_own_tree():
    frame, y = pd.DataFrame({"debt": [-0.7, -0.1, 0.1, 0.9]}), [0, 0, 1, 1]
    ours, theirs = (module.DecisionTreeClassifier().fit(frame, y) for module in (xt, sklearn.tree))
    for name in ("export_text", "export_graphviz"):
        expected = getattr(sklearn.tree, name)(theirs, feature_names=["debt"])
        assert getattr(xt, name)(ours) == expected
