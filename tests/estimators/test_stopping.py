"""Stopping criteria, feature sampling and pruning, compared with reference implementations."""

import heapq

import numpy as np
import pytest
import sklearn.tree
from tables import assert_same_model, make_column, make_dataset, make_decision_tree

from exactree import DecisionTreeClassifier, DecisionTreeRegressor, ParameterError


def make_smooth_regression(n_rows=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows), rng.uniform(1, 3, n_rows)


def compute_risks(tree):
    return tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]


@pytest.mark.parametrize(
    "stopping_criterion",
    [
        {"max_depth": 4},
        {"min_samples_split": 25},
        {"min_samples_split": 0.1},
        {"min_samples_leaf": 9},
        {"min_samples_leaf": 0.03},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.01},
        {"max_leaf_nodes": 23},
        {"ccp_alpha": 0.015},
    ],
    ids=str,
)
def test_stopping_criteria_match_scikit_learn(backend, stopping_criterion):
    X, y, weights = make_smooth_regression()
    actual = DecisionTreeRegressor(backend=backend, **stopping_criterion).fit(X, y, weights)
    expected = sklearn.tree.DecisionTreeRegressor(**stopping_criterion).fit(X, y, weights)
    assert actual.get_n_leaves() == expected.get_n_leaves() > 5
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-9)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 1: 0.5}, {2: 0}])
def test_class_weights_and_importances_match_scikit_learn(backend, class_weight):
    X, y, _ = make_smooth_regression()
    y, parameters = np.digitize(y, [-1, 0]), {"class_weight": class_weight, "max_depth": 2}
    actual = DecisionTreeClassifier(backend=backend, **parameters).fit(X, y)
    expected = sklearn.tree.DecisionTreeClassifier(**parameters).fit(X, y)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-12)
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_)
    np.testing.assert_allclose(
        actual.tree_.weighted_n_node_samples[0], expected.tree_.weighted_n_node_samples[0]
    )


@pytest.mark.parametrize("seed", range(6))
def test_max_leaf_nodes_gives_the_best_first_tree(seed):
    criterion, n_classes = [("gini", 2), ("squared_error", 0), ("entropy", 4)][seed % 3]
    X, y, _ = make_dataset(seed, 150, n_classes)
    unpruned = make_decision_tree(criterion).fit(X, y)
    tree, paths = unpruned.model_.trees[0], unpruned.decision_path(X).toarray().astype(bool)
    gain = dict(zip(np.flatnonzero(~tree.is_leaf), tree.splits.gain, strict=True))
    leaf, heap, n_leaves = np.zeros(len(y), int), [(-gain[0], 0)], 1
    while heap:
        node, n_leaves = heapq.heappop(heap)[1], n_leaves + 1
        for child in (tree.first_child[node], tree.first_child[node] + 1):
            leaf[paths[:, child]] = child
            if child in gain:
                heapq.heappush(heap, (-gain[child], child))
        if n_leaves < 8 or n_leaves % 7 == 0:
            limited = make_decision_tree(criterion, max_leaf_nodes=n_leaves).fit(X, y)
            assert limited.get_n_leaves() == n_leaves
            assert len(set(zip(leaf, limited.apply(X), strict=True))) == n_leaves


def test_a_decrease_equal_to_min_impurity_decrease_is_split():
    model = DecisionTreeClassifier(min_impurity_decrease=4 / 9).fit(
        make_column(range(3)), [0, 1, 1]
    )
    assert model.get_n_leaves() == 2


def test_sampled_features_depend_only_on_the_seed(fast_backend):
    dataset = make_dataset(0, 300, 3, n_categories=4)

    def fit_tree(**parameters):
        return DecisionTreeClassifier(max_features=2, **parameters).fit(*dataset)

    assert_same_model(fit_tree(backend=fast_backend), fit_tree(backend="numpy"))
    assert (
        len({fit_tree(random_state=seed, max_depth=1).tree_.feature[0] for seed in range(20)}) > 2
    )


def test_a_node_samples_more_features_if_those_sampled_are_constant(backend):
    X, y = np.zeros((40, 30)), np.arange(40) // 5 % 2
    X[:, 17] = np.arange(40)
    assert DecisionTreeClassifier(backend=backend, max_features=1).fit(X, y).score(X, y) == 1


def test_max_features_above_the_feature_count_is_rejected():
    with pytest.raises(ParameterError, match=r"max_features is 3, .* number of features, 1"):
        DecisionTreeClassifier(max_features=3).fit(make_column([0, 1]), [0, 1])


def test_pruning_path_matches_a_worked_example(backend):
    X, y = make_column(range(4)), [0, 2, 10, 12]
    path = DecisionTreeRegressor(backend=backend).cost_complexity_pruning_path(X, y)
    assert path.ccp_alphas.tolist() == [0, 0.5, 25]
    assert (path.n_leaves.tolist(), path.impurities.tolist()) == ([4, 2, 1], [0, 1, 26])


@pytest.mark.parametrize(("criterion", "n_classes"), [("gini", 3), ("squared_error", 0)])
def test_each_alpha_gives_the_smallest_subtree_of_minimum_cost(criterion, n_classes):
    X, y, _ = make_dataset(5, 120, n_classes)
    unpruned = make_decision_tree(criterion).fit(X, y).tree_
    path = make_decision_tree(criterion).cost_complexity_pruning_path(X, y)
    assert len(path.ccp_alphas) > 10
    for alpha, impurity, n_leaves in list(zip(*path.values(), strict=True))[1:]:
        cost, leaves = compute_risks(unpruned) + alpha, np.ones(unpruned.node_count, int)
        for node in np.flatnonzero(unpruned.children_left >= 0)[::-1]:
            children = [unpruned.children_left[node], unpruned.children_right[node]]
            if cost[children].sum() < cost[node] * (1 - 1e-10):
                cost[node], leaves[node] = cost[children].sum(), leaves[children].sum()
        pruned = make_decision_tree(criterion, ccp_alpha=alpha).fit(X, y).tree_
        assert pruned.n_leaves == n_leaves == leaves[0]
        assert compute_risks(pruned)[pruned.children_left < 0].sum() == pytest.approx(impurity)
