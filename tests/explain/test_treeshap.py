"""Contributions are the Shapley values of the game that the trees define."""

import json
from itertools import combinations
from math import comb

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS
from numpy.testing import assert_allclose, assert_array_equal

import exactree as xt

ADDITIVE_NAMES = [name for name in ESTIMATORS if name != "adaboost_r2"]


def predict_on_scale(model, X, scale):
    if scale == "probability":
        return model.predict_proba(X)
    return model.predict(X) if scale == "value" else model.decision_function(X)


@pytest.mark.parametrize("name", ADDITIVE_NAMES)
def test_contributions_sum_to_prediction(get_fitted, name):
    model, X, _ = get_fitted(name)
    result = model.shap_values(X)
    assert_allclose(
        result.base + result.values.sum(axis=1),
        predict_on_scale(model, X, result.scale),
        atol=1e-11,
    )
    assert result.to_arrow().shape == (len(X), result.values[0].size + result.base.size)


def compute_coalition_value(nodes, node, coalition, find_child):
    """The prediction if splits on features outside `coalition` are averaged by training weight."""
    if "children" not in nodes[node]:
        return np.array(nodes[node]["value"])
    children = nodes[node]["children"]
    weights = np.array([nodes[child]["weight"] for child in children])
    if nodes[node]["tests"][0]["column"] in coalition and find_child(node) is not None:
        weights = np.array([child == find_child(node) for child in children])
    return (
        sum(
            weight * compute_coalition_value(nodes, child, coalition, find_child)
            for child, weight in zip(children, weights, strict=True)
            if weight
        )
        / weights.sum()
    )


def compute_shapley_values(nodes, names, find_child):
    coalitions = [
        frozenset(subset) for size in range(len(names) + 1) for subset in combinations(names, size)
    ]
    values = {
        coalition: compute_coalition_value(nodes, 0, coalition, find_child)
        for coalition in coalitions
    }
    return [
        sum(
            (values[coalition | {name}] - values[coalition]) / comb(len(names) - 1, len(coalition))
            for coalition in coalitions
            if name not in coalition
        )
        / len(names)
        for name in names
    ]


def make_child_finder(record, row):
    """Return a function from a node to the child that `row` takes, or None for every child."""

    def find_child(index):
        node = record["trees"][0]["nodes"][index]
        for split in node["tests"]:
            value = row[split["column"]]
            if value is not None and "thresholds" in split:
                thresholds = [
                    int(text.split(".")[0]) + 1
                    if split["column"] == "wide" and "." in text
                    else json.loads(text)
                    for text in split["thresholds"]
                ]
                return node["children"][
                    split["branches"][sum(value >= threshold for threshold in thresholds)]
                ]
            if value is not None and str(value) in split["levels"]:
                return node["children"][split["branches"][split["levels"].index(str(value))]]
            if value is not None and split["otherwise"] is not None:
                return node["children"][split["otherwise"]]
        return None if record["spreads_missing"] else node["children"][node["default_branch"]]

    return find_child


@pytest.mark.parametrize("name", ["tree", "cart", "aid", "id3", "c45", "c45_binary", "chaid"])
def test_contributions_match_brute_force_shapley_values(get_fitted, name):
    model, X, _ = get_fitted(name)
    record, result = json.loads(model.to_json()), model.shap_values(X[:8])
    for row, actual in zip(X[:8].to_pylist(), result.values, strict=True):
        expected = compute_shapley_values(
            record["trees"][0]["nodes"], result.features, make_child_finder(record, row)
        )
        assert_allclose(actual, np.reshape(expected, actual.shape), atol=1e-12)


def test_contributions_match_shap_package():
    import shap

    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (500, 12)).astype(np.float32)
    model = xt.RandomForestRegressor(n_estimators=3).fit(
        X, X[:, 0] * X[:, 1] + rng.normal(size=500) * 300
    )
    trees = [
        {
            "children_left": view.children_left,
            "children_right": view.children_right,
            "children_default": view.children_left,
            "features": view.feature,
            "thresholds": view.threshold - 0.25,  # shap sends `x <= t` left
            "values": view.value.reshape(-1, 1) / 3,
            "node_sample_weight": tree.nodes.weight,
        }
        for tree, estimator in zip(model.model_.trees, model.estimators_, strict=True)
        for view in [estimator.tree_]
    ]
    reference, actual = shap.TreeExplainer({"trees": trees}), model.shap_values(X[:50])
    assert_allclose(actual.values, reference.shap_values(X[:50]), atol=1e-8)
    assert_allclose(actual.base, reference.expected_value)


def test_path_with_100_features_keeps_precision():
    X, y = np.vstack([np.eye(100), np.zeros((100, 100))]), np.repeat([1.0, 0.0], 100)
    model = xt.DecisionTreeRegressor().fit(X, y)
    rows = np.vstack([X[:101], np.ones(100)])
    result = model.shap_values(rows)
    assert model.get_depth() == 100
    assert_allclose(result.base + result.values.sum(axis=1), model.predict(rows), atol=1e-13)
    assert (result.values[100] < 0).all()


def test_deep_chain_and_single_leaf_are_supported(deep_chain, single_leaf):
    result = deep_chain.model.shap_values(deep_chain.X)
    assert_allclose(result.values[:, 0, 1], deep_chain.y - 0.5, atol=1e-12)
    assert not single_leaf.model.shap_values(single_leaf.X).values.any()
    assert single_leaf.model.shap_values(single_leaf.X).base == 1


def test_contributions_are_independent_of_batch_and_thread_count(get_fitted):
    model, X, _ = get_fitted("forest")
    repeated = pa.concat_tables([X] * 5)
    batch_values = model.set_params(n_jobs=3).shap_values(repeated).values
    assert_array_equal(batch_values, model.set_params(n_jobs=1).shap_values(repeated).values)
    assert_array_equal(batch_values[7:8], model.shap_values(X[7:8]).values)
    assert model.shap_values(X[:0]).values.shape == (0, 5, 3)


def test_non_additive_predictions_are_rejected(get_fitted):
    with pytest.raises(xt.ParameterError, match="weighted median"):
        get_fitted("adaboost_r2").model.shap_values(get_fitted("adaboost_r2").X)
    _, X, y = get_fitted("c45")
    model = xt.AdaBoostClassifier(estimator=xt.C45Classifier(max_depth=3), n_estimators=2).fit(X, y)
    with pytest.raises(xt.DataError, match="fractional instances"):
        model.shap_values(X)
    result = model.shap_values(X.drop_null())
    assert_allclose(
        result.base + result.values.sum(axis=1), model.decision_function(X.drop_null()), atol=1e-12
    )
