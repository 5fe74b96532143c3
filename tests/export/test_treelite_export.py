"""Treelite's interpreter predicts as the model does, or the export raises."""

import sys

import numpy as np
import pyarrow as pa
import pytest
import treelite
from estimator_cases import ESTIMATORS
from export_cases import (
    ADJACENT_VALUES,
    LARGE_CASE_BUILDERS,
    MIXED_TYPE_ESTIMATORS,
    append_edge_rows,
    call_without_warnings,
    make_adjacent_case,
    make_float32_case,
    make_float32_table,
    make_large_case,
    make_mixed_type_case,
    make_standard_case,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import exactree as xt
from exactree.errors import ExportError
from exactree.model import AggregationRule

REJECTION_MESSAGES = {
    **dict.fromkeys(["c45", "c45_binary", "bagged_c45", "boosted_c45"], "C4.5 divides"),
    **dict.fromkeys(["cart", "cart_regressor", "bagged_cart", "bagged_costs"], "max_surrogates=0"),
    **dict.fromkeys(["adaboost_r2", "median", "median of 102"], "weighted median"),
    "huge mean": "overflow",
}


def predict_with_treelite(model, rows):
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    matrix = call_without_warnings(model.to_treelite_input, rows)
    return treelite.gtil.predict(exported, matrix, nthread=1).reshape(len(matrix), -1)


def assert_same_predictions(model, rows):
    actual = predict_with_treelite(model, rows)
    if not is_classifier(model):
        assert_array_equal(actual[:, 0], call_without_warnings(model.predict, rows))
        return
    expected = call_without_warnings(model.predict_proba, rows)
    if model.model_.aggregation.rule is AggregationRule.MEAN:
        assert_array_equal(actual, expected)
    elif actual.shape[1] == 1:
        assert_allclose(actual[:, 0], expected[:, -1], rtol=1e-13)
    else:
        assert_allclose(actual, expected, rtol=3e-7)  # Treelite's softmax rounds to float32


def make_edge_case(name):
    model, X = make_float32_case(name)
    rows = append_edge_rows(model, X.drop(["flag"]))
    return model, rows.append_column("flag", pa.chunked_array(X["flag"].chunks * 2))


@pytest.mark.parametrize(
    ("make_case", "name"),
    [
        *((make_edge_case, name) for name in ESTIMATORS),
        *((make_mixed_type_case, name) for name in MIXED_TYPE_ESTIMATORS),
        *((make_large_case, name) for name in LARGE_CASE_BUILDERS),
    ],
)
def test_export_predicts_equally_or_is_rejected(make_case, name):
    model, rows = make_case(name)
    if name in REJECTION_MESSAGES:
        with pytest.raises(ExportError, match=REJECTION_MESSAGES[name]):
            model.to_treelite()
    else:
        assert_same_predictions(model, rows)


@pytest.mark.parametrize("as_category", [False, True])
@pytest.mark.parametrize("name", ADJACENT_VALUES)
def test_adjacent_values_are_distinguished_or_rejected(name, as_category):
    model, rows = make_adjacent_case(name, as_category)
    if not as_category and name in ("int64", "uint64", "nanoseconds", "long_decimals"):
        with pytest.raises(ExportError, match="float64"):
            model.to_treelite()
    else:
        assert predict_with_treelite(model, rows)[:, 1].tolist() == [0, 0, 1, 1]


def test_raw_predictions_of_booster_are_bit_identical():
    model, rows = make_edge_case("boosting")
    matrix = call_without_warnings(model.to_treelite_input, rows)
    actual = treelite.gtil.predict(model.to_treelite(), matrix, pred_margin=True, nthread=1)
    assert_array_equal(actual[:, 0], call_without_warnings(model.decision_function, rows))


@pytest.mark.filterwarnings("ignore::exactree.errors.FitWarning")
def test_cart_without_surrogates_is_exported_unless_costs_change_predictions():
    fitted, rows = make_mixed_type_case("cart")
    model = clone(fitted).set_params(max_surrogates=0)
    X = rows[:300]
    y = fitted.predict(X)
    assert_same_predictions(model.fit(X, y), rows)
    model.set_params(min_samples_split=999, costs=[[0, 99, 99], [1, 0, 1], [1, 1, 0]]).fit(X, y)
    with pytest.raises(ExportError, match="least cost"):
        model.to_treelite()


@pytest.mark.parametrize("estimator", [xt.DecisionTreeClassifier, xt.AdaBoostClassifier])
def test_single_class_has_probability_one(estimator):
    X = np.arange(4.0)[:, None]
    assert_same_predictions(estimator(backend="numpy").fit(X, ["a"] * 4), X)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_log_link_is_applied(loss):
    X, y = make_float32_table()
    model = xt.GradientBoostingRegressor(loss=loss, n_estimators=3, backend="numpy")
    model.fit(X, np.exp(y))
    assert_allclose(predict_with_treelite(model, X)[:, 0], model.predict(X), rtol=1e-14)


@pytest.mark.parametrize("estimator", [xt.DecisionTreeRegressor(), xt.RandomForestClassifier(3)])
def test_outputs_are_targets(estimator):
    X, y = make_float32_table()
    targets = np.column_stack([np.digitize(y, [1.5]), np.digitize(y, [1, 2])])
    model = estimator.set_params(backend="numpy").fit(X, targets)
    actual = treelite.gtil.predict(model.to_treelite(), model.to_treelite_input(X), nthread=1)
    if is_classifier(model):
        for index, expected in enumerate(model.predict_proba(X)):
            assert_array_equal(actual[:, index, : expected.shape[1]], expected)
    else:
        assert_array_equal(actual[:, :, 0], model.predict(X))


def test_array_with_ignored_column_needs_no_encoding():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = xt.DecisionTreeRegressor(ignore=[0], backend="numpy").fit(X, X[:, 2])
    assert_array_equal(treelite.gtil.predict(model.to_treelite(), X).ravel(), model.predict(X))


def test_attributes_describe_input_and_output():
    X = pa.table({"age": [1, 1, 1], "city": ["Oslo", 'a "é"', "Oslo"]})
    model = xt.DecisionTreeClassifier(backend="numpy").fit(X, ["no", "yes", "no"])
    assert model.to_treelite().attributes == {
        "columns": ["age", "city"],
        "categories": {"city": ["Oslo", 'a "é"']},
        "target": "y",
        "classes": ["no", "yes"],
    }


def test_missing_package_gives_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("exactree.export.treelite")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "treelite", None)
    with pytest.raises(ExportError, match=r"pip install '\.\[treelite\]'"):
        make_standard_case("tree").model.to_treelite()
