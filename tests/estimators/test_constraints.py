"""`monotonic_cst` and `interaction_cst`."""

import numpy as np
import pyarrow as pa
import pytest
from monotonic_oracle import assert_every_node_is_best_feasible
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from strategies import force_histograms, force_sorted_segments
from tables import WEIGHTINGS, assert_same_model, make_column, make_dataset, make_decision_tree

import exactree
from exactree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    ParameterError,
)

DIRECTIONS = {"smooth": 1, "narrow": -1, "wide": 1}
TASKS = [("gini", 2), ("entropy", 2), ("squared_error", 0)]


def create_estimator(name, **parameters):
    if name.startswith(("Bagging", "AdaBoost")):
        tree = getattr(exactree, name.replace("Bagging", "CART").replace("AdaBoost", "CART"))
        return getattr(exactree, name)(tree(select="none", **parameters), n_estimators=4)
    estimator = getattr(exactree, name)(**parameters)
    return estimator.set_params(n_estimators=4) if hasattr(estimator, "n_estimators") else estimator


def make_dataset_for(name, n_rows=400, weighting="fractional"):
    return make_dataset(3, n_rows, 2 * name.endswith("Classifier"), weighting, n_categories=14)


def count_violations(predict, X, directions):
    """Sweep each constrained column over its values, in rows that may have other missing values."""
    count = 0
    for name, direction in directions.items():
        grid = np.unique(X[name].drop_null().to_numpy())
        rows = X.take(np.arange(60).repeat(len(grid)))
        rows = rows.set_column(X.column_names.index(name), name, pa.array(np.tile(grid, 60)))
        count += np.count_nonzero(direction * np.diff(predict(rows).reshape(60, -1)) < 0)
    return count


def get_score_function(model):
    if hasattr(model, "predict_proba"):
        return lambda X: model.predict_proba(X)[:, 1]
    return model.predict


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_every_split_is_the_best_that_satisfies_the_constraints(criterion, n_classes, weighting):
    directions, n_constrained = [1, 0, -1, 1, 0], 0
    for seed in range(2):
        dataset = make_dataset(seed, 40, n_classes, weighting, n_categories=5)
        model = make_decision_tree(criterion, monotonic_cst=directions, backend="numpy")
        model.fit(*dataset)
        n_constrained += assert_every_node_is_best_feasible(model, dataset, criterion, directions)
    assert n_constrained


def test_a_constrained_tree_is_that_of_sklearn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4)).astype(np.float32)
    y = np.sin(2 * X).sum(axis=1) + rng.normal(size=2000)
    parameters = {"monotonic_cst": [1, -1, 0, 1], "min_samples_leaf": 10}  # so that nothing ties
    expected = sklearn_tree.DecisionTreeRegressor(**parameters).fit(X, y).predict(X)
    actual = DecisionTreeRegressor(backend="numpy", **parameters).fit(X, y).predict(X)
    assert actual == pytest.approx(expected)


ESTIMATOR_CASES = [
    ("DecisionTreeRegressor", {}),
    ("DecisionTreeRegressor", {"ccp_alpha": 0.01, "split_search": "fast"}),
    ("DecisionTreeClassifier", {"criterion": "gain_ratio", "class_weight": {0: 3}}),
    ("DecisionTreeClassifier", {"criterion": "twoing", "max_leaf_nodes": 9}),
    ("CARTRegressor", {"cp": 0, "select": "none"}),
    ("CARTClassifier", {"cp": 0, "select": "none", "costs": [[0, 1], [3, 0]]}),
    ("RandomForestClassifier", {}),
    ("ExtraTreesClassifier", {}),
    ("ExtraTreeRegressor", {"criterion": "absolute_error"}),
    ("RandomForestRegressor", {"max_features": 2}),
    ("GradientBoostingClassifier", {"max_depth": 5, "subsample": 0.7}),
    ("GradientBoostingRegressor", {"max_depth": 5, "l2_regularization": 3.0}),
    ("GradientBoostingRegressor", {"max_depth": 5, "loss": "quantile"}),
    ("GradientBoostingRegressor", {"max_depth": 5, "loss": "huber"}),
    ("BaggingClassifier", {"cp": 0}),
    ("AdaBoostRegressor", {"cp": 0}),
]


@pytest.mark.parametrize(("name", "parameters"), ESTIMATOR_CASES)
def test_predictions_are_monotonic(name, parameters, tmp_path):
    dataset = make_dataset_for(name)
    free, constrained = (
        create_estimator(name, monotonic_cst=directions, **parameters)
        .set_params(backend="numpy")
        .fit(*dataset)
        for directions in (None, DIRECTIONS)
    )
    assert count_violations(get_score_function(free), dataset.X, DIRECTIONS) > 0
    constrained.save(tmp_path / "model.tree")
    predict = get_score_function(exactree.load(tmp_path / "model.tree"))
    assert count_violations(predict, dataset.X, DIRECTIONS) == 0
    assert count_violations(predict, dataset.X, {"smooth": -1}) > 0  # so it is not constant


@pytest.mark.parametrize("name", ["CARTRegressor", "CARTClassifier"])
def test_every_subtree_of_cart_is_monotonic_and_has_its_training_error(name, tmp_path):
    X, y, _ = make_dataset_for(name)
    model = create_estimator(name, cp=0.001, select="none", monotonic_cst=DIRECTIONS)
    model.set_params(backend="numpy").fit(X, y).save(tmp_path / "model.tree")
    model = exactree.load(tmp_path / "model.tree")
    for row, train_error in enumerate(model.pruning_table_["train_error"].to_pylist()):
        subtree = model.prune(row)
        assert count_violations(get_score_function(subtree), X, DIRECTIONS) == 0
        assert np.mean((subtree.predict(X) - y) ** 2) == pytest.approx(train_error)


@pytest.mark.filterwarnings("ignore::exactree.ExportWarning")
def test_the_sklearn_export_is_monotonic():
    dataset = make_dataset_for("GradientBoostingRegressor")
    X, directions = dataset.X.drop_columns(["wide", "level"]), {"smooth": 1, "narrow": -1}
    model = GradientBoostingRegressor(n_estimators=5, monotonic_cst=directions, backend="numpy")
    exported = model.fit(X, dataset.y).to_sklearn()
    assert not count_violations(
        lambda rows: exported.predict(model.to_sklearn_input(rows)), X, directions
    )


BACKEND_CASES = [
    ("DecisionTreeClassifier", "none"),
    ("CARTRegressor", "integer"),
    ("RandomForestClassifier", "fractional"),
    ("GradientBoostingClassifier", "none"),
]


@pytest.mark.parametrize(("name", "weighting"), BACKEND_CASES)
def test_constrained_models_are_the_same_on_every_backend(name, weighting, fast_backend):
    dataset = make_dataset_for(name, 700, weighting)
    parameters = {"monotonic_cst": DIRECTIONS, "max_depth": 6}
    if name.startswith("CART"):
        parameters |= {"select": "none", "cp": 0}
    expected, actual = (
        create_estimator(name, backend=backend, **parameters).fit(*dataset)
        for backend in ("numpy", fast_backend)
    )
    assert_same_model(actual, expected)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "GradientBoostingClassifier"])
def test_skipping_infeasible_blocks_and_bins_changes_no_split(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 4)).astype(np.float32)
    y = np.sin(2 * X).sum(axis=1) + rng.normal(size=len(X)) > 0
    X[::7, 1] = np.nan
    expected, actual = (
        create_estimator(name, monotonic_cst=[1, -1, -1, 0], max_depth=6, backend=backend).fit(X, y)
        for backend in ("numpy", "numba")
    )
    assert_same_model(actual, expected)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e200])
def test_a_value_may_equal_its_bound(offset, scale):
    # The root's children have the means 3 and 9. Each has a child whose mean is their midpoint.
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    y = (np.array([0, 6, 6, 12]) + offset) * scale
    model = DecisionTreeRegressor(monotonic_cst=[1, 1], backend="numpy").fit(X, y)
    assert model.get_n_leaves() == 4
    assert model.predict(X) == pytest.approx(y, rel=1e-15)
    assert model.predict(X)[1] <= model.predict(X)[2]


@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_split_from_present_ones_in_either_direction(direction, backend):
    X = make_column([7, 7, np.nan, np.nan])
    model = DecisionTreeRegressor(monotonic_cst=[direction], backend=backend).fit(X, [0, 0, 1, 1])
    assert model.predict(X).tolist() == [0, 0, 1, 1]


def test_directions_refer_to_the_columns_of_the_input():
    table = {"a": [0, 1, 2, 3], "y": [0, 1, 2, 3], "b": [0, 1, 2, 3], "c": [0, 1, 2, 3]}
    for directions in ([1, -1, 0], {"a": 1, "b": -1}, {1: -1.0}, np.array([0.0, -1, 1])):
        model = DecisionTreeRegressor(features=["c", "b"], monotonic_cst=directions, max_features=1)
        assert model.fit(table, "y").feature_importances_.tolist() == [0, 0, 1]


@pytest.mark.parametrize(("direction", "expected"), [(1, [0, 1]), (-1, [0.5, 0.5])])
def test_booleans_and_ordinal_columns_can_be_constrained(direction, expected):
    for values, ordinal in [([False, True], None), (["low", "high"], {"x": ["low", "high"]})]:
        model = DecisionTreeRegressor(monotonic_cst={"x": direction}, ordinal=ordinal)
        assert model.fit({"x": values}, [0, 1]).predict({"x": values}).tolist() == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1]}, "has 1 values, but X has 2 columns"),
        ({"monotonic_cst": [2, 0]}, "is 2 for 'age'"),
        ({"monotonic_cst": {"age": np.nan}}, "is nan for 'age'"),
        ({"monotonic_cst": [[1], [0]]}, "must be the number 1"),
        ({"monotonic_cst": {"ages": 1}}, "no column 'ages'. Did you mean 'age'"),
        ({"monotonic_cst": {"city": 1}}, "'city', but its categories have no order"),
        ({"monotonic_cst": "age"}, "must be a list or a dict or None"),
        ({"interaction_cst": ["age", "city"]}, "must contain groups of columns"),
        ({"interaction_cst": [[0, 2]]}, "contains 2, but must contain column names, or indices"),
        ({"interaction_cst": [["town"]]}, "interaction_cst is invalid.*no column 'town'"),
    ],
)
def test_invalid_constraints_are_rejected(parameters, message):
    table = {"age": [1, 2, 3, 4], "city": [*"abab"]}
    with pytest.raises(ParameterError, match=message):
        GradientBoostingClassifier(backend="numpy", **parameters).fit(table, [0, 0, 1, 1])


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, GradientBoostingClassifier])
def test_monotonic_constraints_reject_three_classes(estimator_class):
    with pytest.raises(ParameterError, match="two classes, but y has 3"):
        estimator_class(monotonic_cst=[1]).fit([[0], [1], [2]], [0, 1, 2])


def collect_path_features(model):
    """Return the set of features on each path from a root to a leaf."""
    paths = set()
    for tree in (estimator.tree_ for estimator in model.estimators_):
        pending = [(0, frozenset())]
        while pending:
            node, features = pending.pop()
            if tree.children_left[node] < 0:
                paths.add(features)
                continue
            children = tree.children_left[node], tree.children_right[node]
            pending += [(child, features | {int(tree.feature[node])}) for child in children]
    return paths


@pytest.mark.parametrize("sampling", [{}, {"max_features": 1}, {"colsample_bytree": 0.4}])
def test_each_path_stays_in_one_interaction_group(sampling):
    groups = [{0, 1}, {1, 2}, {3, 4}]
    model = GradientBoostingRegressor(
        n_estimators=25,
        max_depth=4,
        learning_rate=0.5,
        interaction_cst=[["smooth", "tied"], {1, 2}],
        backend="numpy",
        **sampling,
    )
    paths = collect_path_features(model.fit(*make_dataset_for("Regressor")))
    assert {path for path in paths if len(path) > 1} == {*map(frozenset, groups)}


@pytest.mark.parametrize(("name", "max_size"), [("no_interactions", 1), ("pairwise", 2)])
def test_named_interaction_constraints_limit_the_features_on_a_path(name, max_size):
    model = GradientBoostingClassifier(n_estimators=3, max_depth=5, interaction_cst=name)
    model.set_params(backend="numpy").fit(*make_dataset(0, 300, 3, n_categories=4)[:2])
    assert max(map(len, collect_path_features(model))) == max_size


def test_a_tree_in_one_interaction_group_is_the_tree_of_those_columns():
    X, y, _ = make_dataset(1, 300, 0)
    model = GradientBoostingRegressor(n_estimators=1, max_depth=5, backend="numpy")
    actual = model.set_params(interaction_cst=[["smooth", "narrow"]]).fit(X, y).predict(X)
    model.set_params(interaction_cst=None, features=["smooth", "narrow"])
    np.testing.assert_array_equal(actual, model.fit(X, y).predict(X))


@pytest.mark.parametrize("interaction_cst", [None, "pairwise"])
def test_histograms_give_the_constrained_model_of_sorted_segments(interaction_cst, backend):
    dataset = make_dataset_for("Classifier", 700)
    model = GradientBoostingClassifier(
        n_estimators=3, max_depth=5, interaction_cst=interaction_cst, monotonic_cst=DIRECTIONS
    )
    with force_sorted_segments():
        expected = clone(model).set_params(backend="numpy").fit(*dataset)
    with force_histograms(n_bins=12, max_leaves=8):
        assert_same_model(model.set_params(backend=backend).fit(*dataset), expected)
