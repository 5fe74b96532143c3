"""The shap package and scikit-learn's diagrams read the exports and the SHAP values correctly."""

from datetime import date
from decimal import Decimal

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pytest
import shap
import treelite
from estimator_cases import ESTIMATORS
from export_cases import make_float32_case, make_float32_table
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.tree import export_text, plot_tree

import exactree as xt
from exactree.errors import ExportError

# The shap package supports neither scikit-learn's AdaBoost nor its multiclass gradient boosting.
SHAP_UNSUPPORTED_NAMES = {"samme", "adaboost_r2", "boosting"}
EXPORTED_NAMES = ESTIMATORS.keys() - {"cart"}


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("name", sorted(EXPORTED_NAMES - SHAP_UNSUPPORTED_NAMES))
def test_tree_explainer_sums_to_prediction(name):
    model, rows = make_float32_case(name)
    rows = rows[:100].drop_null()
    explanation = shap.TreeExplainer(model.to_sklearn(rows))(
        model.to_sklearn_input(rows).to_pandas()
    )
    contributions = model.shap_values(rows)
    assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1),
        contributions.base + contributions.values.sum(axis=1),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("estimator", "n_classes", "export_method"),
    [
        (xt.DecisionTreeClassifier(max_depth=4), 3, "to_sklearn"),
        (xt.RandomForestRegressor(3, max_depth=4), 9, "to_sklearn"),
        (xt.GradientBoostingRegressor(n_estimators=3), 9, "to_sklearn"),
        (xt.GradientBoostingClassifier(n_estimators=3), 2, "to_sklearn"),
        (xt.GradientBoostingClassifier(n_estimators=3), 3, "to_treelite"),
    ],
)
def test_tree_explainer_equals_shap_values_on_numeric_features(estimator, n_classes, export_method):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    y = np.floor(X[:, 0] + X[:, 1] * X[:, 2]).astype(int) % n_classes
    X[::7, 0] = np.nan
    model = estimator.set_params(backend="numpy").fit(X, y)
    actual = shap.TreeExplainer(getattr(model, export_method)())(X)
    expected = model.shap_values(X).to_explanation(X)
    assert_allclose(actual.values, expected.values, atol=1e-12)
    assert_allclose(actual.base_values, expected.base_values, atol=1e-12)
    assert_allclose(actual.data, expected.data)


@pytest.mark.parametrize("name", sorted(EXPORTED_NAMES))
def test_diagrams_name_impurity_and_list_every_leaf(name):
    exported = make_float32_case(name).model.to_sklearn()
    tree = np.ravel(exported.estimators_)[0] if hasattr(exported, "estimators_") else exported
    names = exported.feature_names_in_
    text = export_text(tree, feature_names=names, max_depth=99)
    assert text.count("class:") + text.count("value:") == tree.get_n_leaves()
    root_text = plot_tree(tree, feature_names=names, max_depth=1, filled=True)[0].get_text()
    assert root_text.startswith(names[tree.tree_.feature[0]])
    if is_classifier(tree):
        fractions = tree.tree_.value[0, 0]
        impurities = {"gini": 1 - fractions @ fractions, "entropy": -fractions @ np.log2(fractions)}
        assert f"{tree.criterion} = {round(impurities[tree.criterion], 3)}" in root_text


@pytest.mark.parametrize(
    "parameters", [{"loss": "exponential"}, {"class_weight": "balanced"}, {"init": "zero"}]
)
def test_boosting_options_are_exported(parameters):
    X, y = make_float32_table()
    model = xt.GradientBoostingClassifier(n_estimators=3, backend="numpy", **parameters)
    expected = model.fit(X, y > 2).predict_proba(rows := X.drop_null())
    assert_allclose(model.to_sklearn().predict_proba(model.to_sklearn_input(rows)), expected)
    actual = treelite.gtil.predict(model.to_treelite(), model.to_treelite_input(rows), nthread=1)
    assert_allclose(actual.ravel(), expected[:, 1])


@pytest.mark.parametrize("export_method", ["to_sklearn", "to_treelite"])
def test_row_offsets_are_rejected(export_method):
    X, y = make_float32_table()
    model = xt.GradientBoostingRegressor(n_estimators=1, init=DummyRegressor(), backend="numpy")
    with pytest.raises(ExportError, match="offset or init"):
        getattr(model.fit(X, y), export_method)()


@pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
def test_regression_diagram_names_criterion(criterion):
    X, y = make_float32_table()
    model = xt.DecisionTreeRegressor(criterion=criterion, max_depth=1, backend="numpy")
    assert f"{criterion} = " in plot_tree(model.fit(X, abs(y)).to_sklearn())[0].get_text()


def test_several_outputs_are_explained():
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    model = xt.RandomForestRegressor(2, max_depth=3, backend="numpy").fit(X, X[:, :2] ** 2)
    explanation = model.shap_values(X).to_explanation(X)
    assert explanation.output_names == ["y0", "y1"]
    assert_allclose(
        shap.TreeExplainer(model.to_sklearn())(X).values, explanation.values, atol=1e-12
    )


@pytest.fixture(scope="module")
def typed_case():
    X = pa.table(
        {
            "city": ["Oslo", "Rome", None, "Oslo"] * 5,
            "price": [Decimal("1.50"), Decimal("2.25")] * 10,
            "day": [date(2024, 1, 1 + index) for index in range(20)],
            "unused": ["a"] * 20,
        }
    )
    y = ["a", "b", "c", "c"] * 4 + ["a"] * 4
    return xt.DecisionTreeClassifier(backend="numpy").fit(X, y), X


def test_explanation_is_plotted_with_input_values(typed_case):
    model, X = typed_case
    explanation = model.shap_values(X).to_explanation(X)
    assert explanation.output_names == ["a", "b", "c"]
    assert explanation.data[:2, 1].tolist() == [1.5, 2.25]
    assert explanation.display_data[2].tolist() == ["missing", "1.5", "2024-01-03", ""]
    axes = shap.plots.beeswarm(explanation[:, :, "b"], show=False)
    assert {label.get_text() for label in axes.get_yticklabels()} == set(X.column_names)
    plt.figure()
    shap.plots.waterfall(explanation[1, :, 1], show=False)
    assert "Rome = city" in [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()]


def test_explanation_needs_no_rows_but_rejects_other_rows(typed_case):
    model, X = typed_case
    contributions = model.shap_values(X)
    axes = shap.plots.beeswarm(contributions.to_explanation()[:, :, 0], show=False)
    assert len(axes.get_yticklabels()) == 4
    with pytest.raises(xt.DataError, match="X has 3 rows, but 20"):
        contributions.to_explanation(X[:3])
