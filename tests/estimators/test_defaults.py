"""Defaults are as documented, and are right on rare classes, weights and excluded columns."""

import ast
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import RFE, SelectFromModel

import exactree as xt
from exactree.growth.sampling import draw_holdout_rows

DOCS = Path(__file__).parents[2] / "docs"
ESTIMATOR_NAMES = [name for name in xt.__all__ if name.endswith(("Classifier", "Regressor"))]
# For each page's section, the pattern of the estimators that its parameter tables describe.
DOCUMENTED_SECTIONS = {
    ("trees.md", "Parameters"): "DecisionTree",
    ("cart.md", "CART, TWO-STAGE, FAST and AID"): "CART",
    ("cart.md", "AID"): "AID",
    ("multiway.md", "CHAID"): "CHAID",
    ("ensembles.md", "Bagging and random forests"): "Bagging|RandomForest",
    ("ensembles.md", "AdaBoost"): "AdaBoost",
    ("ensembles.md", "Gradient boosting"): "GradientBoosting",
}
# A default such as "1; regressor 0" has an exception for the estimators that its words name.
QUALIFIERS = {
    "regressor": "Regressor",
    "forests": "Forest",
    "forest classifier": "ForestClassifier",
}


def iter_documented_defaults(page, heading):
    """Yield (parameter, text of its default) from the parameter tables of one section."""
    sections = re.split(r"^#+ ", (DOCS / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    (section,) = [text for text in sections if text.startswith(heading + "\n")]
    for table in re.findall(r"^\| Parameter \|.*?\n(?:\|.*\n)+", section, re.MULTILINE):
        header, _, *rows = [line.split(" | ") for line in table.splitlines()]
        for row in rows:
            names = re.findall(r"`(\w+)`", row[0])
            defaults = row[header.index("Default")].replace("`", "").split(", ")
            yield from zip(names, defaults * (len(names) // len(defaults)), strict=True)


def parse_default(text, estimator_name):
    """Return the value that `text` gives the estimator. A description of an estimator is None."""
    default, _, exception = text.partition("; ")
    if default.startswith("a "):
        return None
    for words, pattern in QUALIFIERS.items():
        if exception.startswith(words + " ") and pattern in estimator_name:
            default = exception.removeprefix(words + " ")
    return ast.literal_eval(default)


@pytest.mark.parametrize(("page", "heading"), DOCUMENTED_SECTIONS)
def test_defaults_match_the_manual(page, heading):
    names = [name for name in ESTIMATOR_NAMES if re.match(DOCUMENTED_SECTIONS[page, heading], name)]
    documented = list(iter_documented_defaults(page, heading))
    assert documented
    for parameter, text in documented:
        defaults = {name: getattr(xt, name)().get_params() for name in names}
        actual = {name: each[parameter] for name, each in defaults.items() if parameter in each}
        assert actual, parameter
        assert actual == {name: parse_default(text, name) for name in actual}, parameter


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_shared_parameters_have_the_defaults_of_scikit_learn(name):
    peer = getattr(sklearn.ensemble, name, None) or getattr(sklearn.tree, name, BaseEstimator)
    expected, actual = peer().get_params(), getattr(xt, name)().get_params()
    differing = {key for key in expected.keys() & actual.keys() if expected[key] != actual[key]}
    assert differing <= {"random_state", "verbose", "max_samples", "criterion"}


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_the_nearest_declaration_sets_a_default(name):
    """A dataclass takes a field from its first base, even if a later base overrides the field."""
    estimator_class = getattr(xt, name)
    defaults = estimator_class().get_params()
    assert defaults == {parameter: getattr(estimator_class, parameter) for parameter in defaults}


def test_the_defaults_of_cart_and_c45_are_those_that_the_manual_quotes():
    expected = {"min_samples_split": 20, "min_samples_leaf": 7, "max_depth": 30}
    assert xt.CARTClassifier().get_params().items() >= expected.items()
    expected = {"confidence": 0.25, "min_samples_leaf": 2, "n_folds": 3, "prune": True}
    assert xt.C45Classifier().get_params().items() >= expected.items()


def make_rare_class_table(counts):
    y = np.arange(len(counts)).repeat(counts)
    return y[:, None], y


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5, 0.99])
@pytest.mark.parametrize("counts", [(5, 1, 94), (1, 1, 2), (2, 2, 2, 50), (1, 1, 1), (1,)])
def test_a_holdout_leaves_a_row_of_every_class(counts, fraction):
    y = make_rare_class_table(counts)[1].astype(np.uint16)
    for seed in range(5):
        rows = draw_holdout_rows(seed, y, fraction)
        assert set(np.delete(y, rows)) == set(y)
        assert (len(rows) > 0) == (max(counts) > 1)


@pytest.mark.parametrize("counts", [(5, 1, 94), (1, 1, 1)])
def test_early_stopping_learns_a_class_of_one_row(backend, counts):
    X, y = make_rare_class_table(counts)
    booster = xt.GradientBoostingClassifier(n_estimators=30, n_iter_no_change=5, backend=backend)
    np.testing.assert_array_equal(booster.fit(X, y).predict(X), y)


SMALL_CART = {"min_samples_split": 2, "min_samples_leaf": 1, "cp": 0}


@pytest.mark.parametrize(
    "estimator",
    [
        xt.CARTClassifier(priors="equal", **SMALL_CART),
        xt.CARTClassifier(validation_fraction=0.5, select="none", **SMALL_CART),
        xt.CARTClassifier(validation_fraction=0.5, cv=None, **SMALL_CART),
        xt.C45Classifier(reduced_error_pruning=True, min_samples_leaf=1, mdl_correction=False),
        xt.RandomForestClassifier(10, class_weight="balanced_subsample", oob_score=True),
        xt.BaggingClassifier(xt.CARTClassifier(priors="equal", **SMALL_CART), n_estimators=5),
        xt.AdaBoostClassifier(n_estimators=10, resample=True),
        xt.GradientBoostingClassifier(n_estimators=20, subsample=0.5),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_class_of_one_row_stays_in_training_and_harms_no_other(estimator):
    X, y = make_rare_class_table((15, 1, 84))
    for seed in range(3):
        model = clone(estimator).set_params(random_state=seed, backend="numpy").fit(X, y)
        assert model.predict([[0], [2]]).tolist() == [0, 2]
        assert model.predict_proba(X)[:, 1].max() > 0


@pytest.mark.parametrize(
    "estimator",
    [
        xt.CARTClassifier(validation_fraction=0.5, cv=None, **SMALL_CART),
        xt.C45Classifier(reduced_error_pruning=True, min_samples_leaf=1, mdl_correction=False),
    ],
)
def test_a_tree_is_not_pruned_if_no_row_can_be_held_out(estimator):
    X, y = make_rare_class_table((1, 1, 1))
    np.testing.assert_array_equal(clone(estimator).fit(X, y).predict(X), y)


def test_boosting_rejects_a_second_class_without_weight():
    with pytest.raises(xt.DataError, match="only one class"):
        xt.GradientBoostingClassifier().fit([[0], [1], [2]], [0, 0, 1], [1, 1, 0])


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 4)), columns=["a", "b", "signal", "c"])
    X.insert(0, "customer", [f"customer {row}" for row in range(300)])
    return X, (X["signal"] > 0).to_numpy()


@pytest.mark.filterwarnings("ignore::exactree.DataWarning")
@pytest.mark.parametrize(
    "roles", [{}, {"ignore": ["customer", "a"]}, {"features": ["signal", "b"]}], ids=str
)
def test_fitted_attributes_follow_the_input_columns(customers, roles, tmp_path):
    X, y = customers
    table = X.assign(label=y, weight=1.0)[["weight", *X.columns[:2], "label", *X.columns[2:]]]
    xt.DecisionTreeClassifier(**roles).fit(table, "label", "weight").save(tmp_path / "model.tree")
    for model in (xt.DecisionTreeClassifier(**roles).fit(X, y), xt.load(tmp_path / "model.tree")):
        assert model.n_features_in_ == model.tree_.n_features == 5
        assert model.feature_names_in_.tolist() == X.columns.tolist()
        assert model.feature_importances_.tolist() == [0, 0, 0, 1, 0]
        assert model.tree_.feature[0] == 3
        np.testing.assert_array_equal(model.predict(X.to_numpy()), y)
        np.testing.assert_array_equal(model.predict(X[model.shap_values(X).features].values), y)
        assert (
            float(model.split_profile(X, y, feature=3).best_threshold) == model.tree_.threshold[0]
        )
        np.testing.assert_array_equal(model.to_sklearn(X).predict(model.to_sklearn_input(X)), y)


@pytest.mark.filterwarnings("ignore::exactree.DataWarning")
def test_feature_selectors_select_the_informative_column(customers):
    tree = xt.DecisionTreeClassifier()
    for selector in (RFE(tree, n_features_to_select=1), SelectFromModel(tree)):
        assert selector.fit(*customers).get_feature_names_out().tolist() == ["signal"]


def test_an_array_is_rejected_if_its_column_order_is_ambiguous():
    model = xt.DecisionTreeClassifier(features=["b", "a"]).fit({"a": [0, 1], "b": [0, 0]}, [0, 1])
    with pytest.raises(xt.DataError, match="Pass a table with column names"):
        model.predict([[0, 1]])


MIXED_X, MIXED_Y = {"x": [0] * 8 + [1] * 8}, [0] * 7 + [1] + [0] * 5 + [1] * 3


@pytest.mark.parametrize(
    ("estimator", "weights", "expected"),
    [
        (xt.DecisionTreeClassifier(), None, "75.0% of 16 rows"),
        (xt.DecisionTreeClassifier(), [0.1] * 16, "75.0% of 16 rows"),
        (xt.CARTClassifier(costs=[[0, 0.7], [1.1, 0]]), None, "75.0% of 16 rows"),
        (xt.DecisionTreeClassifier(class_weight="balanced"), None, "50.0% by weight, 16 rows"),
        (xt.CARTClassifier(priors="equal"), None, "50.0% by weight, 16 rows"),
        (xt.CARTClassifier(), np.where(MIXED_Y, 2, 2 / 3), "50.0% by weight, 16 rows"),
        (xt.RandomForestClassifier(1), None, "% by weight, "),
        (xt.C45Classifier(laplace=True), None, "72.2% smoothed, 16 rows"),
    ],
)
@pytest.mark.filterwarnings("ignore::exactree.FitWarning")
def test_a_percentage_of_rows_is_of_rows(estimator, weights, expected):
    model = clone(estimator).fit(MIXED_X, MIXED_Y, weights)
    for text in (model.export_text(), model.to_dot(), model.to_svg()):
        assert expected in text
    assert ("% of" in model.explain(MIXED_X, tree=0)[0]) == ("% of" in expected)


def test_cart_says_why_it_kept_only_the_root():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 1))
    y = rng.random(2000) < 0.2 * (X[:, 0] > 0.5)
    with pytest.warns(xt.FitWarning, match=r"only the root.*cp=0.01.*class_weight.*priors"):
        xt.CARTClassifier().fit(X, y)
    with pytest.warns(xt.FitWarning, match=r"held-out squared error.*select='min'"):
        xt.CARTRegressor().fit(X[:100], rng.random(100))
    with pytest.warns(xt.FitWarning, match="requires 20 rows, and there are 4"):
        xt.CARTRegressor().fit(X[:4], X[:4, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert xt.CARTClassifier(priors="equal").fit(X, y).get_n_leaves() > 1
        xt.CARTClassifier().fit(X, np.zeros(2000))
        xt.BaggingClassifier(xt.CARTClassifier(select="none"), n_estimators=2).fit(X, y)
