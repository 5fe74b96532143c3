"""An exported scikit-learn estimator predicts as the model does, or the export raises."""

import pickle
import warnings

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS
from export_cases import (
    ADJACENT_VALUES,
    MIXED_TYPE_ESTIMATORS,
    call_without_warnings,
    make_adjacent_case,
    make_float32_case,
    make_float32_table,
    make_large_case,
    make_mixed_type_case,
    make_standard_case,
)
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.inspection import partial_dependence
from sklearn.tree import DecisionTreeClassifier, export_graphviz, export_text

import exactree as xt
from exactree.errors import ExportError, ExportWarning

# Surrogates and fractional instances cannot be exported, and scikit-learn's boosters reject NaN.
NAN_REJECTING_NAMES = {
    *("c45", "c45_binary", "bagged_c45", "cart_regressor", "bagged_cart"),
    *("samme", "adaboost_r2", "boosting", "boosting_binary", "huber"),
}


def assert_same_predictions(model, exported, rows):
    inputs = call_without_warnings(model.to_sklearn_input, rows)
    np.testing.assert_array_equal(
        exported.predict(inputs), call_without_warnings(model.predict, rows)
    )
    if is_classifier(model):
        expected = call_without_warnings(model.predict_proba, rows)
        np.testing.assert_allclose(exported.predict_proba(inputs), expected, rtol=1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"cart"}))
def test_export_predicts_equally_and_rejects_unsupported_missing_values(name):
    model, X = make_float32_case(name)
    exported = pickle.loads(pickle.dumps(model.to_sklearn(X)))
    assert_same_predictions(model, exported, X.drop_null())
    assert exported.feature_importances_.sum() == pytest.approx(1)
    if name in NAN_REJECTING_NAMES:
        with pytest.raises(ValueError, match="NaN"):
            exported.predict(model.to_sklearn_input(X))
    else:
        assert_same_predictions(model, exported, X)


def test_mean_that_would_overflow_is_rejected():
    with pytest.raises(ExportError, match="overflow"):
        make_large_case("huge mean")[0].to_sklearn()


@pytest.mark.parametrize("name", sorted(MIXED_TYPE_ESTIMATORS.keys() - {"bagged_costs"}))
def test_ordinals_and_categories_of_any_type_are_encoded(name):
    model, rows = make_mixed_type_case(name)
    rows = rows[:300].drop_null()
    assert_same_predictions(model, model.to_sklearn(rows), rows)


@pytest.mark.filterwarnings("ignore::exactree.errors.ExportWarning")
@pytest.mark.parametrize("name", ADJACENT_VALUES)
def test_adjacent_values_are_distinguished_or_rejected(name):
    model, rows = make_adjacent_case(name)
    unrepresentable = [
        "last_bit",
        "huge",
        "denormal",
        "day_numbers",
        "int64",
        "uint64",
        "long_decimals",
    ]
    if name in [*unrepresentable, "nanoseconds", "microseconds", "seconds", "times"]:
        for inputs in (None, rows):
            with pytest.raises(ExportError, match="float32"):
                model.to_sklearn(inputs)
    else:
        matrix = np.asarray(model.to_sklearn_input(rows), np.float32)
        assert model.to_sklearn().predict(matrix, check_input=False).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", [xt.DecisionTreeClassifier, xt.C45Classifier])
def test_rows_at_threshold_take_same_branch(method, dtype):
    X, y = np.arange(60, dtype=dtype)[:, None] / dtype(10), np.arange(60) // 10 % 2
    model = method(backend="numpy").fit(X, y)
    thresholds = model.tree_.threshold[model.tree_.feature == 0, None]
    rows = np.vstack([X, thresholds.astype(dtype)]) if method is xt.DecisionTreeClassifier else X
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exported = model.to_sklearn()
    assert [warning.category for warning in caught] == [ExportWarning] * (dtype is np.float64)
    np.testing.assert_array_equal(exported.predict(rows), model.predict(rows))


def test_scikit_learn_tools_accept_export():
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = xt.DecisionTreeClassifier(backend="numpy").fit(X, y)
    exported = model.to_sklearn(X)
    assert type(exported) is DecisionTreeClassifier
    assert export_text(exported, feature_names=X.columns).startswith(
        "|--- petal length (cm) <= 2.45"
    )
    assert (exported.get_depth(), exported.score(X, y)) == (model.get_depth(), 1)
    np.testing.assert_allclose(exported.feature_importances_, model.feature_importances_)


def test_export_equals_tree_fitted_by_scikit_learn():
    X, y = np.arange(10, dtype=np.float32)[:, None], np.repeat([0, 1, 2], [5, 3, 2])
    exported = xt.DecisionTreeClassifier(backend="numpy").fit(X, y).to_sklearn()
    expected = clone(exported).fit(X, y)
    assert exported.is_categorical_ is expected.is_categorical_ is None
    for name in ("children_left", "children_right", "feature", "split_kind", "_n_categories"):
        np.testing.assert_array_equal(getattr(exported.tree_, name), getattr(expected.tree_, name))
    assert export_graphviz(exported) == export_graphviz(expected)
    assert (exported.decision_path(X) != expected.decision_path(X)).nnz == 0


@pytest.mark.parametrize(
    "estimator_class",
    [xt.DecisionTreeRegressor, xt.RandomForestRegressor, xt.GradientBoostingRegressor],
)
def test_partial_dependence_by_recursion_matches_predictions(estimator_class):
    X = np.arange(20, dtype=np.float32)[:, None]
    model = estimator_class(backend="numpy").fit(X, np.sin(X[:, 0]))
    dependence = partial_dependence(model.to_sklearn(), X, [0], method="recursion")["average"][0]
    # For gradient boosting, the recursion omits the initial prediction.
    np.testing.assert_allclose(np.diff(dependence), np.diff(model.predict(X)), atol=1e-12)


def test_raw_categories_are_not_accepted_as_codes():
    X = pa.table({"shop": [10, 20, 30]})
    model = xt.DecisionTreeClassifier(ordinal=["shop"], backend="numpy").fit(X, [0, 1, 0])
    with pytest.raises(ValueError, match="feature names"):
        model.to_sklearn().predict(X.to_pandas())


def test_tied_probabilities_predict_first_class():
    X = np.zeros((4, 1), np.float32)
    model = xt.GradientBoostingClassifier(n_estimators=2, backend="numpy").fit(X, [0, 1, 0, 1])
    assert model.to_sklearn().predict(X).tolist() == model.predict(X).tolist() == [0] * 4


def test_deep_chain_is_exported():
    model, rows = make_large_case("chain")
    assert_same_predictions(model, model.to_sklearn(), rows)


@pytest.mark.parametrize(
    ("make_case", "name"), [(make_standard_case, "cart"), (make_mixed_type_case, "bagged_costs")]
)
def test_predictions_with_costs_are_rejected(make_case, name):
    with pytest.raises(ExportError, match="least cost"):
        make_case(name).model.to_sklearn()


@pytest.mark.parametrize(
    "estimator",
    [
        xt.DecisionTreeClassifier(ordinal={"level": list("daceb")}),
        xt.DecisionTreeRegressor(categorical=["tied"]),
        xt.CHAIDClassifier(min_samples_split=10, min_samples_leaf=4, alpha_merge=0.5),
        xt.RandomForestClassifier(3),
        xt.RandomForestRegressor(3, categorical=["tied"], max_depth=1),
    ],
)
def test_categorical_splits_predict_from_raw_columns(estimator):
    X, y = make_float32_table()
    ranked = pa.array([f"k{rank // 8 * 7 % 50}" for rank in y.argsort().argsort()])
    X = X.append_column("ranked", ranked).append_column("unused", pa.array(["a"] * len(X)))
    model = estimator.set_params(backend="numpy").fit(X, np.digitize(y, [1, 2]))
    exported = pickle.loads(pickle.dumps(model.to_sklearn(X, categorical_splits=True)))
    rows = X.set_column(2, "level", pa.array(["unseen", None, *"abcdefgh"] * 40))
    for inputs in (X, rows, rows.to_pandas(), rows.drop_null().to_pandas()):
        expected = call_without_warnings(model.predict, inputs)
        np.testing.assert_array_equal(exported.predict(inputs), expected)


def test_categorical_splits_of_array_equal_those_fitted_by_scikit_learn():
    X, y = np.array([[10.0], [20], [30], [40]] * 3), [0, 1, 0, 1] * 3
    model = xt.DecisionTreeClassifier(categorical=[0], backend="numpy").fit(X, y)
    exported = model.to_sklearn(categorical_splits=True)
    assert exported.predict(X).tolist() == y
    expected = clone(exported).fit(X, y)
    for name in ("feature", "split_kind", "_n_categories"):
        np.testing.assert_array_equal(getattr(exported.tree_, name), getattr(expected.tree_, name))


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: make_standard_case("c45").model, "fractional instances"),
        (lambda: make_standard_case("huber").model, "only in trees and forests"),
        (lambda: make_adjacent_case("dates", True).model, "has the type date32"),
        (lambda: make_adjacent_case("int64", True).model, r"2\^52"),
        (
            lambda: xt.DecisionTreeRegressor(
                categorical=[0], categorical_search="exact", backend="numpy"
            ).fit(np.arange(257)[:, None], np.arange(257)),
            "more than 256 categories",
        ),
    ],
)
def test_unsupported_categorical_splits_are_rejected(make_model, message):
    with pytest.raises(ExportError, match=message):
        make_model().to_sklearn(categorical_splits=True)
