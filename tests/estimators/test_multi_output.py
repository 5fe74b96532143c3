"""Trees and forests with several outputs."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from large_cases import fit_with_minimum_memory
from oracle import assert_every_node_is_best
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from tables import WEIGHTINGS, assert_same_model, make_column, make_dataset, make_decision_tree

import exactree as xt

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CLASSIFICATION_CRITERIA = ["gini", "entropy"]
CRITERIA = [*CLASSIFICATION_CRITERIA, "squared_error", "poisson", "absolute_error"]


def make_outputs(criterion, seed, n_rows, weighting="none", n_categories=0):
    """Return a dataset of three outputs, which differ in scale or in their number of classes."""
    dataset = make_dataset(seed, n_rows, 0, weighting, n_categories)
    noisy = dataset.y[:, None] + np.random.default_rng(0).normal(size=(n_rows, 3)) * [0, 2, 4]
    if criterion in CLASSIFICATION_CRITERIA:
        y = np.argsort(np.argsort(noisy, axis=0), axis=0) * [2, 4, 3] // n_rows
    else:
        y = np.maximum(noisy + 2, 0).round(1) * [1, 4, 0.125]
    return dataset._replace(y=y)


def make_arrays(criterion):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 3)).astype(np.float32)
    y = np.exp((X + X[:, :1] + rng.normal(size=X.shape)) / 2)
    return X, np.digitize(y, [0.7, 1.5]) if criterion in CLASSIFICATION_CRITERIA else y


def make_forest(criterion, module=xt, **parameters):
    is_classifier = criterion in CLASSIFICATION_CRITERIA
    forest_class = module.RandomForestClassifier if is_classifier else module.RandomForestRegressor
    return forest_class(criterion=criterion, **parameters)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_node_has_the_best_split(criterion, weighting):
    n_categories = 4 * (criterion != "absolute_error")
    dataset = make_outputs(criterion, [len(criterion), len(weighting)], 28, weighting, n_categories)
    limits = {"min_samples_leaf": 2, "min_weight_fraction_leaf": 0.0703125}
    limits = limits if weighting == "fractional" else {}
    model = make_decision_tree(criterion, backend="numpy", **limits).fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion, *limits.values())


@pytest.mark.parametrize("criterion", CRITERIA)
def test_backends_and_row_orders_agree(fast_backend, criterion):
    weighting = "fractional" if len(criterion) % 2 else "none"
    X, y, weights = make_outputs(criterion, 2, 300, weighting, n_categories=14)
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = X.take(order), y[order], None if weights is None else weights[order]
    assert_same_model(
        make_decision_tree(criterion, backend=fast_backend, max_depth=6).fit(*shuffled),
        make_decision_tree(criterion, backend="numpy", max_depth=6).fit(X, y, weights),
    )


@pytest.mark.filterwarnings("ignore:.*rows are in every tree's sample")
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_backends_agree_on_forests(fast_backend, criterion):
    dataset = make_outputs(criterion, 3, 150, n_categories=4)
    model = make_forest(criterion, n_estimators=12, max_depth=4, max_features=2, oob_score=True)
    if criterion == "gini":
        model.set_params(class_weight="balanced")
    models = [clone(model).set_params(backend=b).fit(*dataset) for b in (fast_backend, "numpy")]
    assert_same_model(*models)
    np.testing.assert_array_equal(*(model.predict(dataset.X) for model in models))


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_a_fit_out_of_core_gives_the_same_model(criterion, capsys):
    dataset = make_outputs(criterion, 4, 200, "integer", n_categories=5)
    model = make_decision_tree(criterion, backend="numpy", max_depth=4, verbose=1)
    assert_same_model(fit_with_minimum_memory(model, *dataset), model.fit(*dataset))
    assert "in scratch files" in capsys.readouterr().err


@pytest.mark.parametrize("criterion", CRITERIA)
def test_results_equal_those_of_scikit_learn(criterion):
    X, y = make_arrays(criterion)
    weights = np.random.default_rng(5).lognormal(size=len(y))
    parameters = {"max_leaf_nodes": 9, "min_samples_leaf": 8, "min_impurity_decrease": 0.003}
    if criterion == "gini":
        parameters["class_weight"] = [{0: 2, 1: 1, 2: 1}, {0: 1, 1: 3, 2: 1}, {0: 1, 1: 1, 2: 1}]
    actual = make_decision_tree(criterion, backend="numpy", **parameters).fit(X, y, weights)
    expected = getattr(tree, type(actual).__name__)(criterion=criterion, **parameters)
    expected.fit(X, y, weights)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X))
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_)
    np.testing.assert_allclose(np.sort(actual.tree_.impurity), np.sort(expected.tree_.impurity))
    np.testing.assert_allclose(actual.tree_.value[0], expected.tree_.value[0])
    assert actual.n_outputs_ == actual.tree_.n_outputs == 3
    assert actual.score(X, y, weights) == pytest.approx(
        (accuracy_score(np.ones(len(y)), (actual.predict(X) == y).all(1), sample_weight=weights))
        if criterion in CLASSIFICATION_CRITERIA
        else r2_score(y, actual.predict(X), sample_weight=weights)
    )


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_a_forest_has_the_shapes_of_scikit_learn(criterion):
    X, y = make_arrays(criterion)
    y = np.minimum(y, 1) if criterion == "gini" else y
    parameters = {"n_estimators": 25, "max_depth": 3, "oob_score": True}
    actual = make_forest(criterion, backend="numpy", **parameters).fit(X, y)
    expected = make_forest(criterion, ensemble, random_state=0, **parameters).fit(X, y)
    is_classifier = criterion == "gini"
    names = ["classes_", "n_classes_", "oob_decision_function_"] if is_classifier else []
    for name in names or ["oob_prediction_"]:
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name))
    for method in ["predict", "predict_proba", "predict_log_proba"][: 1 + 2 * is_classifier]:
        assert np.shape(getattr(actual, method)(X)) == np.shape(getattr(expected, method)(X))
    assert actual.oob_score_ == pytest.approx(expected.oob_score_, abs=0.06)
    assert actual.estimators_[0].predict(X).shape == y.shape


@pytest.mark.parametrize("criterion", CRITERIA)
def test_random_splits_are_scored_on_every_output(criterion):
    X, y, weights = make_outputs(criterion, 8, 60, "fractional", n_categories=4)
    model = make_decision_tree(criterion, backend="numpy", splitter="random").fit(X, y, weights)
    view, inner = model.tree_, model.tree_.children_left > 0
    risk = view.impurity * view.weighted_n_node_samples
    decrease = (risk - risk[view.children_left] - risk[view.children_right])[inner]
    np.testing.assert_allclose(model.model_.trees[0].splits.gain, decrease / risk[0], atol=1e-12)


def test_each_output_keeps_its_own_precision():
    y = np.array([[1e15, 1e-9], [1e15, 3e-9], [-1e15, 5e-9], [-1e15, 5e-9]])
    for criterion in ("squared_error", "absolute_error"):
        model = make_decision_tree(criterion, backend="numpy").fit(make_column(range(4)), y)
        assert model.predict(make_column(range(4))).tolist() == y.tolist()
        assert model.tree_.value[1, :, 0] == pytest.approx([1e15, 2e-9], rel=1e-12, abs=0)


TABLE = {"x": [0, 1, 2, 3], "size": ["S", "S", "L", "M"], "is_late": [True, False, False, False]}


@pytest.mark.parametrize("to_table", [None, dict, pd.DataFrame, pa.table])
def test_outputs_may_be_column_names_or_a_table(to_table):
    outputs = {name: TABLE[name] for name in ("size", "is_late")}
    X, y = (TABLE, [*outputs]) if to_table is None else ({"x": TABLE["x"]}, to_table(outputs))
    model = xt.DecisionTreeClassifier().fit(X, y)
    assert model.feature_names_in_.tolist() == ["x"]
    assert [classes.tolist() for classes in model.classes_] == [["L", "M", "S"], [False, True]]
    assert model.predict({"x": [0, 3]}).tolist() == [["S", True], ["M", False]]
    assert [proba.shape for proba in model.predict_proba(TABLE)] == [(4, 3), (4, 2)]
    assert model.score(TABLE) == model.score(TABLE, ["is_late", "size"]) == 1


@pytest.mark.filterwarnings("ignore:Column .b. is read as text")
def test_every_target_in_a_csv_file_is_read_as_classes(tmp_path):
    (path := tmp_path / "codes.csv").write_text("x,a,b\n0,u,250.0\n1,v,250.00\n2,v,250.5\n")
    model = xt.DecisionTreeClassifier().fit(path, ["a", "b"])
    assert model.n_classes_.tolist() == [2, 3]
    assert model.score(path) == 1


def test_a_list_with_a_label_for_each_row_is_not_a_list_of_columns():
    model = xt.DecisionTreeClassifier().fit({"a": [0, 1], "b": [1, 1]}, ["a", "b"])
    assert model.classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("y", [{}, pd.DataFrame([[0, 1], [1, 0]], columns=["a", "a"])])
def test_a_table_of_outputs_needs_distinct_columns(y):
    with pytest.raises(xt.DataError, match="distinct names"):
        xt.DecisionTreeRegressor().fit([[0], [1]], y)


def test_a_pandas_index_may_name_the_outputs():
    table = pd.DataFrame(TABLE)
    assert xt.DecisionTreeClassifier().fit(table, table.columns[1:]).n_outputs_ == 2


def test_a_row_that_lacks_any_output_can_be_dropped():
    table = {"x": [0, 1, 2, 3], "a": [None, 1, 2, 3], "b": [0, 1, None, 3]}
    model = xt.DecisionTreeRegressor()
    with pytest.raises(xt.DataError, match="'a' is missing"):
        model.fit(table, ["a", "b"])
    model.fit(model.read(table, ["a", "b"], drop_missing_target=True))
    assert model.tree_.value[0, :, 0].tolist() == [2, 2]


def test_many_categories_are_ranked_by_an_output_that_they_affect():
    rng = np.random.default_rng(6)
    codes = rng.integers(0, 50, 1000)
    y = np.column_stack([rng.normal(size=1000), codes % 2 * 10])
    model = xt.DecisionTreeRegressor(max_depth=1, categorical=[0]).fit(codes[:, None], y)
    assert model.model_.schema.is_ranked.all()
    assert model.predict(codes[:, None])[:, 1].tolist() == y[:, 1].tolist()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xt.CARTClassifier(), "y has 2 outputs"),
        (xt.GradientBoostingClassifier(), "y has 2 outputs"),
        (xt.AdaBoostClassifier(), "y has 2 outputs"),
        (xt.BaggingClassifier(xt.C45Classifier()), "y has 2 outputs"),
        (xt.DecisionTreeClassifier(criterion="twoing"), "criterion='twoing' requires one output"),
        (xt.DecisionTreeClassifier(split_search="fast"), "split_search='fast' requires one"),
        (xt.RandomForestClassifier(monotonic_cst=[1]), "monotonic_cst requires one output"),
        (xt.DecisionTreeClassifier(class_weight={"S": 2}), "one dict per output"),
    ],
)
def test_unsupported_combinations_are_rejected(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(TABLE, ["size", "is_late"])


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_models_are_saved_and_each_output_can_be_selected(criterion, tmp_path):
    X, y, _ = make_outputs(criterion, 7, 120, n_categories=4)
    model = make_forest(criterion, n_estimators=3, max_depth=3, backend="numpy")
    if criterion == "gini":
        model.set_params(class_weight=[{0: 2}, {}, {1: 3}])
    model.fit(X, y).save(tmp_path / "model.tree")
    for loaded in (xt.load(tmp_path / "model.tree"), pickle.loads(pickle.dumps(model))):
        assert_same_model(loaded, model)
        assert loaded.model_.schema.target == model.model_.schema.target
    model.select_output("y1").save(tmp_path / "output.tree")
    selected = xt.load(tmp_path / "output.tree").set_params(backend="numpy")
    np.testing.assert_array_equal(selected.predict(X), model.predict(X)[:, 1])
    assert selected.evaluate(X, y[:, 1]).score == pytest.approx(selected.score(X, y[:, 1]))
    selected.report(tmp_path / "report.html", X, y[:, 1])
    assert "standard_deviation" not in selected.rules().column_names
    with pytest.raises(xt.ParameterError, match="no output 'z'"):
        model.select_output("z")
    with pytest.raises(xt.DataError, match="y has 1 output, but the model predicts 3"):
        model.score(X, y[:, 0])


def test_text_rules_and_json_show_every_output():
    model = xt.DecisionTreeClassifier(max_depth=1).fit(TABLE, ["size", "is_late"])
    assert model.export_text().startswith("size, is_late: S, false (4 rows)")
    assert model.export_text().splitlines()[1:] == [
        "├─ x < 0.5: S, true (1 row)",
        "└─ x >= 0.5: L, false (3 rows)",
    ]
    rules = model.rules().to_pydict()
    assert (rules["prediction_size"], rules["prediction_is_late"]) == (["S", "L"], [True, False])
    record = json.loads(model.to_json())
    assert (record["target"], record["classes"][0]) == (["size", "is_late"], ["L", "M", "S"])
    assert record["trees"][0]["nodes"][1]["prediction"] == ["S", "true"]
    assert "S, true" in model.to_dot()
    assert "S, true" in model.to_svg()


@pytest.mark.parametrize("method", ["evaluate", "segments", "explain"])
def test_a_view_of_one_target_asks_to_select_an_output(method):
    model = xt.DecisionTreeClassifier().fit(TABLE, ["size", "is_late"])
    with pytest.raises(xt.ParameterError, match=rf"{method} requires one.*select_output\('size'\)"):
        getattr(model, method)(TABLE)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_shap_values_are_those_of_each_output(criterion):
    X, y = make_arrays(criterion)
    model = make_forest(criterion, n_estimators=3, max_depth=3, backend="numpy").fit(X, y)
    actual = model.shap_values(X[:5])
    expected = [model.select_output(index).shap_values(X[:5]).values for index in range(3)]
    np.testing.assert_allclose(actual.values, np.dstack(expected), atol=1e-15)
    assert actual.classes[:2] == (["y0_0", "y0_1"] if criterion == "gini" else ["y0", "y1"])
