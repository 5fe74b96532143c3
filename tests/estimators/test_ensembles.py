"""Bagging, forests, AdaBoost and gradient boosting."""

from functools import partial

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.base import clone
from sklearn.metrics import log_loss
from tables import WEIGHTINGS, assert_same_model, make_column, make_dataset

import exactree as xt
from exactree.backends import elementary
from exactree.growth import sampling


def make_continuous_data(n_classes, n_rows=400):
    """Return X and y without ties or missing values. `n_classes=0` gives a regression target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) / 2
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    return X, y


def test_exp_and_log_are_accurate():
    x = np.random.default_rng(0).uniform(-700, 700, 10_000)
    np.testing.assert_allclose(elementary.exp(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(elementary.log(np.exp(x)), x, rtol=1e-15, atol=3e-14)


def test_sampling_is_unbiased():
    counts = sampling.draw_bootstrap_counts(np, 1, 50_000, 50_000)
    assert (counts.sum(), (counts == 0).mean()) == (50_000, pytest.approx(1 / np.e, abs=0.01))
    weighted = sampling.draw_weighted_bootstrap_counts(1, np.array([1, 0, 3.0]), 40_000)
    assert weighted == pytest.approx([10_000, 0, 30_000], rel=0.03)
    assert sampling.draw_subsample_mask(np, 1, 100, 37).sum() == 37
    target = np.repeat(np.array([0, 1], np.uint16), [80, 20])
    folds = sampling.make_stratified_folds(1, target, 10)
    assert [target[fold].sum() for fold in folds] == [2] * 10


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "base_estimators",
    [None, {0: xt.CARTRegressor(cv=3, select="min"), 3: xt.C45Classifier()}],
    ids=["default", "cart_or_c45"],
)
def test_bagging_is_the_mean_of_its_trees(n_classes, base_estimators):
    X, y, weights = make_dataset(11, 400, n_classes, "fractional", n_categories=4)
    estimator_class = xt.BaggingClassifier if n_classes else xt.BaggingRegressor
    model = estimator_class(
        estimator=base_estimators and base_estimators[n_classes], n_estimators=4, max_features=3
    ).fit(X, y, weights)
    predict = "predict_proba" if n_classes else "predict"
    tree_predictions = [getattr(tree, predict)(X) for tree in model.estimators_]
    np.testing.assert_allclose(
        getattr(model, predict)(X), np.mean(tree_predictions, axis=0), atol=1e-12
    )
    used_features = [frozenset(tree.tree_.feature) - {-2} for tree in model.estimators_]
    assert max(map(len, used_features)) <= 3
    assert len(set(used_features)) > 1
    np.testing.assert_array_equal(model.apply(X)[:, 2], model.estimators_[2].apply(X))


@pytest.mark.parametrize("missing_fraction", [0, 0.0005, 0.2])
def test_predictions_with_missing_values_match_across_backends(missing_fraction):
    X, y = make_continuous_data(2, 5000)
    for model in (xt.DecisionTreeClassifier(), xt.RandomForestClassifier(n_estimators=3)):
        model.fit(X[:500], y[:500])
        X_test = np.where(np.random.default_rng(0).random(X.shape) < missing_fraction, np.nan, X)
        np.testing.assert_array_equal(
            *(model.set_params(backend=name).predict_proba(X_test) for name in ("numba", "numpy"))
        )


def test_a_forest_without_sampling_equals_a_decision_tree():
    X, y, _ = make_dataset(0, 200, 2)
    forest = xt.RandomForestClassifier(
        n_estimators=2, bootstrap=False, max_features=None, max_depth=4
    )
    tree = xt.DecisionTreeClassifier(max_depth=4).fit(X, y)
    np.testing.assert_array_equal(forest.fit(X, y).predict_proba(X), tree.predict_proba(X))
    np.testing.assert_allclose(forest.feature_importances_, tree.feature_importances_)


@pytest.mark.parametrize(("max_samples", "expected_weight"), [(None, 200), (0.25, 50), (30, 30)])
def test_bootstrap_counts_are_weights(max_samples, expected_weight):
    model = xt.RandomForestRegressor(n_estimators=2, max_samples=max_samples).fit(
        *make_continuous_data(0, 200)
    )
    root = model.estimators_[0].tree_
    assert root.n_node_samples[0] < root.weighted_n_node_samples[0] == expected_weight


def test_out_of_bag_predictions_use_only_trees_whose_sample_excludes_the_row():
    X, y = make_column(range(60)), np.random.default_rng(0).normal(size=60)
    model = xt.RandomForestRegressor(n_estimators=30, oob_score=True).fit(X, y)
    tree_predictions = np.array([tree.predict(X) for tree in model.estimators_])
    # A fully grown tree predicts its in-bag rows exactly.
    expected = np.mean(tree_predictions, axis=0, where=tree_predictions != y)
    np.testing.assert_allclose(model.oob_prediction_, expected)
    assert model.oob_score_ == pytest.approx(1 - np.mean((expected - y) ** 2) / y.var())


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_class_weights_balance_a_forest(class_weight):
    X, y = make_continuous_data(8, 2000)
    model = xt.RandomForestClassifier(n_estimators=1, max_depth=1, class_weight=class_weight)
    assert model.fit(X, y == 0).estimators_[0].tree_.value[0, 0, 0] == pytest.approx(0.5, abs=0.05)


def test_bootstrap_treats_a_zero_weight_as_a_dropped_row():
    X, y = make_continuous_data(2, 200)
    row_mask = np.arange(200) % 3 > 0
    model = xt.RandomForestClassifier(n_estimators=3)
    assert_same_model(
        model.fit(X, y, row_mask),
        xt.RandomForestClassifier(n_estimators=3).fit(X[row_mask], y[row_mask]),
    )


def test_per_node_sorting_and_worker_threads_give_the_same_forest(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((700, 300)) < 0.1, np.nan, rng.integers(0, 9, (700, 300)))
    y = X[:, :5].sum(axis=1) > 20
    parameters = {"n_estimators": 5, "categorical": [1, 2], "max_features": 6}
    monkeypatch.setattr("exactree.training.local_plan.is_faster", lambda *_: False)
    sorted_per_node = xt.RandomForestClassifier(n_jobs=3, **parameters).fit(X, y)
    monkeypatch.setattr("exactree.training.tree.SORT_TO_PARTITION_COST_RATIO", 1000)
    assert_same_model(sorted_per_node, xt.RandomForestClassifier(n_jobs=1, **parameters).fit(X, y))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_tree_batches_equal_separately_grown_trees(monkeypatch, backend, n_classes, weighting):
    dataset = make_dataset(0, 150, n_classes, weighting, n_categories=4)
    estimator_class = xt.RandomForestClassifier if n_classes else xt.RandomForestRegressor
    parameters = {
        "min_weight_fraction_leaf": 0.03,
        "min_impurity_decrease": 0.002,
        "max_features": 3,
    }
    batched = estimator_class(n_estimators=4, backend=backend, **parameters).fit(*dataset)
    monkeypatch.setattr("exactree.training.bagging._CELLS_PER_BATCH", 1)
    assert_same_model(
        batched, estimator_class(n_estimators=4, backend="numpy", **parameters).fit(*dataset)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_samme_matches_scikit_learn(backend, n_classes):
    X, y = make_continuous_data(n_classes)
    parameters = {"n_estimators": 12, "learning_rate": 0.7}
    model = xt.AdaBoostClassifier(backend=backend, **parameters).fit(X, y)
    reference = sklearn.ensemble.AdaBoostClassifier(**parameters).fit(X, y)
    np.testing.assert_allclose(model.estimator_weights_, reference.estimator_weights_, rtol=1e-8)
    np.testing.assert_allclose(model.estimator_errors_, reference.estimator_errors_, rtol=1e-8)
    for method in ("staged_predict", "staged_predict_proba", "staged_decision_function"):
        np.testing.assert_allclose(
            *([*getattr(fitted, method)(X)] for fitted in (model, reference)), atol=1e-8
        )


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_adaboost_r2_matches_druckers_algorithm(loss):
    X, y = make_continuous_data(0)
    model = xt.AdaBoostRegressor(n_estimators=5, loss=loss, resample=False).fit(X, y)
    weights, estimator_weights, tree_predictions = np.ones(len(y)), [], []
    for _ in range(5):
        tree_predictions.append(xt.DecisionTreeRegressor(max_depth=3).fit(X, y, weights).predict(X))
        losses = abs(tree_predictions[-1] - y) / abs(tree_predictions[-1] - y).max()
        losses = {"linear": losses, "square": losses**2, "exponential": 1 - np.exp(-losses)}[loss]
        error = np.average(losses, weights=weights)
        estimator_weights.append(np.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (1 - losses)
    np.testing.assert_allclose(model.estimator_weights_, estimator_weights)
    median = np.quantile(
        tree_predictions, 0.5, axis=0, weights=estimator_weights, method="inverted_cdf"
    )
    np.testing.assert_allclose(model.predict(X), median)
    np.testing.assert_allclose(next(model.staged_predict(X)), tree_predictions[0])


def test_adaboost_keeps_the_total_weight():
    X, y = make_continuous_data(2)
    model = xt.AdaBoostClassifier(n_estimators=3).fit(X, y, np.full(400, 5))
    totals = [tree.tree_.weighted_n_node_samples[0] for tree in model.estimators_]
    assert totals == pytest.approx([2000] * 3)


def test_adaboost_stops_at_a_perfect_tree_and_rejects_one_at_chance_level():
    assert len(xt.AdaBoostClassifier().fit(make_column([0, 1]), [0, 1]).estimators_) == 1
    with pytest.raises(xt.DataError, match=r"weighted error is 0\.5, but must be below"):
        xt.AdaBoostClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_boosted_regression_matches_scikit_learn(backend, loss):
    X, y = make_continuous_data(0, 401)
    parameters = {
        "loss": loss,
        "alpha": 0.73,
        "n_estimators": 6,
        "max_depth": 2,
        "min_samples_leaf": 30,
    }
    model = xt.GradientBoostingRegressor(backend=backend, **parameters).fit(X, y)
    reference = sklearn.ensemble.GradientBoostingRegressor(**parameters).fit(X, y)
    np.testing.assert_allclose(
        [*model.staged_predict(X)], [*reference.staged_predict(X)], atol=1e-9
    )
    np.testing.assert_allclose(
        model.feature_importances_, reference.feature_importances_, atol=1e-9
    )


@pytest.mark.parametrize("l2_regularization", [0, 7.5])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_iteration_takes_the_best_newton_step(backend, n_classes, l2_regularization):
    X, y = make_continuous_data(n_classes, 120)
    weights = np.arange(120) % 3 + 1
    model = xt.GradientBoostingClassifier(
        n_estimators=3,
        max_depth=1,
        learning_rate=0.5,
        l2_regularization=l2_regularization,
        backend=backend,
    ).fit(X, y, weights)
    stages = [*model.staged_predict_proba(X)]
    p, last_tree = stages[1][:, -1], model.estimators_[-1]
    g, h = ((y == n_classes - 1) - p) * weights, p * (1 - p) * weights

    def compute_gain(left):
        return sum(
            g[side].sum() ** 2 / (h[side].sum() + l2_regularization) for side in (left, ~left)
        )

    left = last_tree.apply(X) == 1
    assert compute_gain(left) == pytest.approx(
        max(compute_gain(x < t) for x in X.T for t in np.sort(x)[1:])
    )
    assert last_tree.predict(X)[left] == pytest.approx(
        g[left].sum() / (h[left].sum() + l2_regularization), rel=1e-5
    )
    assert model.train_score_ == pytest.approx(
        [log_loss(y, q, sample_weight=weights) for q in stages]
    )


def test_boosting_is_invariant_to_target_offset_and_weight_scale():
    X, y = make_continuous_data(0)
    weights = np.random.default_rng(1).uniform(1, 2, len(y))
    model = xt.GradientBoostingRegressor(n_estimators=5, l2_regularization=3, min_samples_leaf=9)
    expected = model.fit(X, y, weights).predict(X)
    np.testing.assert_allclose(
        model.fit(X, y + 1e9, weights * 1e-200).predict(X) - 1e9, expected, atol=1e-5
    )


def test_early_stopping_keeps_the_iterations_up_to_the_best(backend):
    X, y = make_continuous_data(2, 600)
    parameters = {"learning_rate": 0.6, "n_iter_no_change": 3, "tol": 0, "backend": backend}
    model = xt.GradientBoostingClassifier(**parameters).fit(
        X[:300], y[:300], validation=(X[300:], y[300:])
    )
    assert (
        model.validation_score_.argmin() + 1 == model.n_estimators_ == len(model.train_score_) - 3
    )
    assert log_loss(y[300:], model.predict_proba(X[300:])) == pytest.approx(
        model.validation_score_.min()
    )
    with_holdout = xt.GradientBoostingClassifier(**parameters).fit(X, y)
    assert with_holdout.n_estimators_ < 50
    assert with_holdout.estimators_[0].tree_.n_node_samples[0] == 540


def test_subsampling_draws_rows_and_columns_for_each_iteration():
    model = xt.GradientBoostingRegressor(n_estimators=8, subsample=0.5, colsample_bytree=0.2)
    trees = [tree.tree_ for tree in model.fit(*make_continuous_data(0)).estimators_]
    assert {tree.n_node_samples[0] for tree in trees} == {200}
    assert {len(set(tree.feature) - {-2}) for tree in trees} == {1}
    assert len({tree.feature[0] for tree in trees}) > 2


@pytest.mark.parametrize(
    ("estimator_class", "metric_name"),
    [
        (partial(xt.RandomForestClassifier, oob_score=True), "out-of-bag error"),
        (xt.AdaBoostClassifier, "weighted error"),
        (xt.GradientBoostingClassifier, "training loss"),
    ],
)
def test_progress_shows_the_tree_count_and_the_error(capsys, estimator_class, metric_name):
    estimator_class(n_estimators=3, verbose=1).fit(*make_continuous_data(2))
    assert f"{metric_name} 0." in next(
        line for line in capsys.readouterr().err.splitlines() if "2 of 3" in line
    )


def test_progress_does_not_predict_out_of_bag_rows_unless_requested(capsys):
    xt.RandomForestClassifier(n_estimators=3, verbose=1).fit(*make_continuous_data(2))
    progress = capsys.readouterr().err
    assert "2 of 3" in progress
    assert "out-of-bag" not in progress


@pytest.mark.parametrize("tree", [xt.DecisionTreeClassifier(), xt.C45Classifier()], ids=repr)
def test_out_of_bag_outputs_are_the_same_on_every_backend(fast_backend, tree):
    model = xt.BaggingClassifier(
        clone(tree).set_params(max_depth=2), n_estimators=3, oob_score=True
    )
    actual, expected = (
        clone(model).set_params(backend=backend).fit(*make_dataset(0, 200, 3))
        for backend in (fast_backend, "numpy")
    )
    np.testing.assert_array_equal(actual.oob_decision_function_, expected.oob_decision_function_)
    assert actual.oob_score_ == expected.oob_score_


def test_the_first_parameter_can_be_positional():
    tree = xt.CARTClassifier()
    assert xt.RandomForestClassifier(7).n_estimators == xt.RandomForestRegressor(7).n_estimators
    assert xt.BaggingClassifier(tree).estimator is xt.AdaBoostClassifier(tree).estimator is tree


def test_fitted_attributes_belong_to_the_last_fit():
    X, y = make_continuous_data(2, 60)
    model = xt.BaggingClassifier(xt.CARTClassifier(cv=2), n_estimators=2, oob_score=True)
    assert not hasattr(model, "estimator_")
    first_tree = model.fit(X, y).estimators_[0]
    assert first_tree is model.estimators_[0]
    assert (first_tree.backend_, first_tree.n_outputs_, first_tree.tree_.n_features) == (
        model.backend_,
        1,
        5,
    )
    assert not hasattr(first_tree, "pruning_table_")
    model.set_params(oob_score=False).fit(X, y)
    assert first_tree is not model.estimators_[0]
    assert not hasattr(model, "oob_decision_function_")
