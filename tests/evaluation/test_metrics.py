"""`evaluate` gives scikit-learn's metrics, for the model and for a constant, in bounded memory."""

import ast
import math
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from scipy.special import huber
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier

import exactree as xt
from exactree.estimators.validation import get_declared_parameters
from exactree.evaluation import evaluate_batches
from exactree.evaluation.deviance import DEVIANCES
from exactree.evaluation.regression_rows import RegressionRows

CLASSIFIERS = ["tree", "cart", "c45", "c45_binary", "forest", "samme", "boosting_binary"]


@cache
def fit_half(name):
    """Return a model of the first half of the rows, then the X, y and weights of the other half."""
    X, y, _ = make_dataset_for(name)
    weights = np.random.default_rng(0).exponential(size=200) * (np.arange(200) % 7 > 0)
    model = clone(ESTIMATORS[name]).set_params(backend="numpy").fit(X[:200], y[:200])
    return model, X[200:], np.asarray(y[200:]), weights


@pytest.fixture
def small_buffers(monkeypatch):
    """Make a few hundred rows span many batches, blocks and spilled runs."""
    limits = {
        "data.io.base._MAX_BATCH_ROWS": 37,
        "evaluation.classification._MAX_BLOCK_CELLS": 40,
        "evaluation.ranking._MAX_BUFFERED_ENTRIES": 20,
        "evaluation.regression._MAX_RESIDENT_ROWS": 50,
        "evaluation.regression_rows._BLOCK_ROWS": 16,
        "evaluation.regression_rows._MAX_SORTED_ROWS": 3,
    }
    for name, limit in limits.items():
        monkeypatch.setattr(f"exactree.{name}", limit)


def compute_sklearn_metrics(model, X, y, weights):
    predicted, probabilities, options = (
        model.predict(X),
        model.predict_proba(X),
        {"sample_weight": weights},
    )
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return {
        "score": metrics.accuracy_score(y, predicted, **options),
        "error": metrics.zero_one_loss(y, predicted, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **options),
        "roc_auc": metrics.roc_auc_score(y, scores, multi_class="ovr", **options),
        "average_precision": metrics.average_precision_score(y, scores, **options),
        "log_loss": metrics.log_loss(y, probabilities, **options),
        "deviance": metrics.log_loss(y, probabilities, **options),
        "brier_score": metrics.brier_score_loss(y, probabilities, **options),
    }


def get_metrics(evaluation):
    return {name: getattr(evaluation, name) for name in evaluation.baseline}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_metrics_equal_scikit_learn(name, is_streamed, request):
    model, X, y, row_weights = fit_half(name)
    if is_streamed:
        request.getfixturevalue("small_buffers")
    for weights in (None, row_weights):
        evaluation, constant = model.evaluate(X, y, weights), DummyClassifier().fit(X, y, weights)
        assert get_metrics(evaluation) == pytest.approx(
            compute_sklearn_metrics(model, X, y, weights)
        )
        assert evaluation.baseline == pytest.approx(
            compute_sklearn_metrics(constant, X, y, weights)
        )
        # The two sum the weights in batches of different sizes.
        assert model.score(X, y, weights) == pytest.approx(evaluation.score, rel=1e-14)
        for prefix, estimator in (("", model), ("baseline_", constant)):
            precision, recall, _, support = metrics.precision_recall_fscore_support(
                y, estimator.predict(X), average=None, sample_weight=weights, zero_division=0
            )
            columns = evaluation.by_class.select(
                [f"{prefix}precision", f"{prefix}recall", "weight"]
            )
            np.testing.assert_allclose(columns.columns, [precision, recall, support])
        fractions = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
        deviations = (model.predict(X) != y) - evaluation.error
        assert evaluation.standard_error == pytest.approx(np.linalg.norm(fractions * deviations))


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "quantile", "huber"])
def test_regressor_metrics_equal_scikit_learn(loss, is_streamed, request):
    _, X, y, row_weights = fit_half("huber")
    model = xt.GradientBoostingRegressor(loss=loss, alpha=0.8, n_estimators=3, backend="numpy").fit(
        X, y
    )
    predicted = model.predict(X)
    if is_streamed:
        request.getfixturevalue("small_buffers")

    def compute_quantile(values, quantile):
        return np.quantile(values, quantile, weights=weights, method="inverted_cdf")

    def compute_metrics(for_mean, for_median, for_quantile):
        mean, median, upper = (
            np.broadcast_to(each, y.shape) for each in (for_mean, for_median, for_quantile)
        )
        options, delta = {"sample_weight": weights}, compute_quantile(abs(y - predicted), 0.8)
        deviances = {
            "squared_error": metrics.mean_squared_error(y, mean, **options),
            "absolute_error": metrics.mean_absolute_error(y, median, **options),
            "quantile": metrics.mean_pinball_loss(y, upper, alpha=0.8, **options),
            "huber": np.average(huber(delta, y - median), weights=weights),
        }
        return {
            "error": deviances["squared_error"],
            "score": metrics.r2_score(y, mean, **options),
            "rmse": metrics.root_mean_squared_error(y, mean, **options),
            "mae": deviances["absolute_error"],
            "deviance": deviances[loss],
        }

    for weights in (None, row_weights):
        evaluation = model.evaluate(X, y, weights)
        constants = np.average(y, weights=weights), *compute_quantile(y, [0.5, 0.8])
        assert get_metrics(evaluation) == pytest.approx(compute_metrics(*[predicted] * 3))
        assert evaluation.baseline == pytest.approx(compute_metrics(*constants))
        assert (evaluation.loss, evaluation.roc_auc) == (loss, None)
        if loss != "absolute_error" and weights is None:  # which boosting halves
            assert evaluation.deviance == pytest.approx(model.train_score_[-1])


def test_every_loss_and_regression_criterion_has_a_deviance():
    estimators = [*ESTIMATORS.values(), xt.DecisionTreeRegressor()]
    names = set()
    for estimator in estimators:
        is_boosting = type(estimator).__name__.startswith("GradientBoosting")
        parameter = get_declared_parameters(estimator).get("loss" if is_boosting else "criterion")
        if parameter and (is_boosting or not is_classifier(estimator)):
            names |= ast.literal_eval(parameter.constraints[0].type_name)
    assert names == DEVIANCES.keys()


def test_adaboost_deviance_is_that_of_its_trees():
    model, X, y, _ = fit_half("adaboost_r2")
    evaluation = model.evaluate(X, y)
    assert (evaluation.loss, evaluation.deviance) == (
        "squared_error",
        pytest.approx(evaluation.error),
    )


@pytest.mark.parametrize("parameters", [{"loss": "future"}, {"alpha": "high"}])
def test_invalid_loss_in_a_model_file_is_an_error(parameters):
    model, X, y, _ = fit_half("huber")
    invalid = clone(model)._set_model(
        replace(model.model_, parameters=model.model_.parameters | parameters)
    )
    with pytest.raises(xt.ModelFileError, match=r"future|high"):
        invalid.evaluate(X, y)


@pytest.mark.parametrize("name", ["tree", "boosting_binary", "huber"])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_of_weights_changes_no_metric(name, scale, small_buffers):
    model, X, y, weights = fit_half(name)
    expected, actual = model.evaluate(X, y, weights), model.evaluate(X, y, weights * scale)
    assert get_metrics(actual) == pytest.approx(get_metrics(expected))
    assert actual.baseline == pytest.approx(expected.baseline)
    assert actual.standard_error == pytest.approx(expected.standard_error)


def test_rmse_is_finite_where_the_squared_error_overflows():
    model = xt.DecisionTreeRegressor().fit([[0], [1]], [0, 1e300])
    evaluation = model.evaluate([[0], [1]], [1e300, 0])
    assert (evaluation.error, evaluation.rmse, evaluation.mae) == (math.inf, 1e300, 1e300)


@pytest.mark.parametrize("quantile", [0.0, 0.3, 0.5, 1.0])
def test_radix_selection_finds_the_exact_quantile(quantile, small_buffers):
    values = np.array([-1e300, -2.0, -5e-324, 0, 1, 1 + 2**-52, 1 + 2**-51, 3e10]).repeat(5)
    rows = RegressionRows()
    rows.add_rows(values, values, None)
    actual = rows.compute_quantile(lambda actual, _: actual, quantile)
    assert actual == np.quantile(values, quantile, method="inverted_cdf")


def test_calibration_bins_equal_scikit_learn(small_buffers):
    x, y = np.arange(1000) // 10, np.arange(1000) % 10 < np.arange(1000) // 100
    model = xt.DecisionTreeClassifier().fit(x[:, None], y)
    predictor, probabilities = model._get_predictor(), model.predict_proba(x[:, None])[:, 1]
    (ranking,) = evaluate_batches(
        predictor, predictor.read_labeled_batches(x[:, None], y)
    ).rankings.values()
    expected = calibration_curve(y, probabilities, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(
        [ranking.positive_fraction[::-1], ranking.mean_probability[::-1]], expected
    )


def test_metrics_tell_a_useful_tree_from_one_leaf_of_equal_accuracy():
    X, y = np.arange(100)[:, None] // 20, np.where(np.arange(100) < 5, "bad", "good")
    useful = xt.DecisionTreeClassifier().fit(X, y).evaluate(X, y)
    one_leaf = xt.DecisionTreeClassifier(min_samples_leaf=100).fit(X, y).evaluate(X, y)
    assert useful.score == one_leaf.score == 0.95
    assert (useful.pos_label, useful.average_precision) == ("bad", 0.25)
    assert get_metrics(one_leaf) == pytest.approx(useful.baseline)


@pytest.mark.parametrize(
    ("labels", "pos_label", "expected"),
    [
        ([0, 1], None, "1"),
        ([False, True], None, "true"),
        (["bad", "good"], None, "bad"),
        ([7, 8], None, "7"),
        (["bad", "good"], "good", "good"),
        ([0, 1], 0, "0"),
        ([False, True], "false", "false"),
    ],
)
@pytest.mark.parametrize(
    "estimator",
    [
        xt.DecisionTreeClassifier(class_weight="balanced"),
        xt.BaggingClassifier(xt.CARTClassifier(priors=[0.9, 0.1], select="none"), n_estimators=1),
        xt.GradientBoostingClassifier(n_estimators=1),
    ],
)
def test_positive_class_is_one_or_else_the_rarest(estimator, labels, pos_label, expected):
    X, y = np.arange(8)[:, None], np.repeat(labels, [2, 6])
    assert clone(estimator).fit(X, y).evaluate(X, y, pos_label=pos_label).pos_label == expected


def test_invalid_pos_label_is_an_error():
    with pytest.raises(xt.ParameterError, match="one of 'a', 'b', not 'c'"):
        xt.DecisionTreeClassifier().fit([[0], [1]], ["a", "b"]).evaluate(
            [[0]], ["a"], pos_label="c"
        )
    with pytest.raises(xt.ParameterError, match="requires a classifier"):
        xt.DecisionTreeRegressor().fit([[0], [1]], [0, 1]).evaluate([[0]], [0], pos_label=1)


def test_absent_and_unseen_classes():
    model = xt.DecisionTreeClassifier().fit([[0], [1], [2]], ["a", "b", "c"])
    evaluation = model.evaluate([[0], [1], [1]], ["a", "b", "new"])
    assert evaluation.by_class["roc_auc"].to_pylist() == [1, 0.75, None]
    assert (evaluation.roc_auc, evaluation.balanced_accuracy) == (0.875, 2 / 3)
    assert evaluation.brier_score == pytest.approx(2 / 3)
    assert math.isnan(model.evaluate([[0]], ["a"]).roc_auc)
    assert model.evaluate([[0]], ["new"]).baseline["score"] == 0


@pytest.mark.parametrize(
    "estimator_class", [xt.GradientBoostingClassifier, xt.GradientBoostingRegressor]
)
def test_memory_does_not_grow_with_a_stream(estimator_class, monkeypatch):
    monkeypatch.setattr("exactree.evaluation.ranking._MAX_BUFFERED_ENTRIES", 10_000)
    monkeypatch.setattr("exactree.evaluation.regression._MAX_RESIDENT_ROWS", 10_000)
    monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 5000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 6))
    table = pa.table({f"x{i}": X[:, i] for i in range(6)} | {"y": (X.sum(axis=1) > 0) * 1})
    model = estimator_class(n_estimators=8, max_depth=6, backend="numpy").fit(table, "y")

    def measure_peak(n_batches):
        stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches() * n_batches)
        tracemalloc.start()
        try:
            assert model.evaluate(stream).score == pytest.approx(model.score(table))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak(90) < 1.5 * measure_peak(30)
