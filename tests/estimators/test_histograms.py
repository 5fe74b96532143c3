"""Histograms only filter the candidate splits, so they give the model that sorted segments do."""

from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hard_cases import HARD_CASES, make_hard_case
from oracle import assert_every_node_is_best
from sklearn.base import clone
from strategies import force_histograms, force_sorted_segments, make_single_tree_ensemble
from tables import WEIGHTINGS, assert_same_model, make_dataset

import exactree as xt
from exactree.backends.frontier import MAX_CATEGORY_BINS
from exactree.growth.partitioners import presort
from exactree.growth.partitioners.histogram import HistogramPartitioner
from exactree.growth.subtrees import Subtrees

TASKS = [("gini", 2), ("entropy", 2), ("squared_error", 0)]

ENSEMBLES = {
    "log_loss": (2, xt.GradientBoostingClassifier(n_estimators=3, max_depth=4)),
    "multiclass": (3, xt.GradientBoostingClassifier(n_estimators=2, l2_regularization=0)),
    "many_classes": (5, xt.GradientBoostingClassifier(n_estimators=2, max_depth=4)),
    "sampled_classes": (
        4,
        xt.GradientBoostingClassifier(n_estimators=2, max_depth=4, subsample=0.6, max_features=2),
    ),
    "constrained_classes": (
        3,
        xt.GradientBoostingClassifier(n_estimators=2, max_depth=4, interaction_cst="pairwise"),
    ),
    "pruned_classes": (3, xt.GradientBoostingClassifier(n_estimators=2, ccp_alpha=0.002)),
    "sampled": (
        2,
        xt.GradientBoostingClassifier(
            n_estimators=3, subsample=0.6, colsample_bytree=0.8, max_features=1
        ),
    ),
    "leaf_limit": (0, xt.GradientBoostingRegressor(n_estimators=2, max_depth=5, max_leaf_nodes=7)),
    "pruned": (0, xt.GradientBoostingRegressor(n_estimators=2, max_depth=4, ccp_alpha=0.05)),
    "min_gain": (0, xt.GradientBoostingRegressor(n_estimators=2, min_impurity_decrease=0.01)),
    "min_class_gain": (
        2,
        xt.RandomForestClassifier(n_estimators=2, max_features=None, min_impurity_decrease=0.003),
    ),
    "quantile": (0, xt.GradientBoostingRegressor(n_estimators=3, loss="quantile", alpha=0.8)),
    "regularized": (
        0,
        xt.GradientBoostingRegressor(n_estimators=2, l2_regularization=30, min_samples_leaf=40),
    ),
    "forest": (2, xt.RandomForestClassifier(n_estimators=2, max_depth=6, criterion="twoing")),
    "regression_forest": (0, xt.RandomForestRegressor(n_estimators=2, max_depth=5, max_features=3)),
    "samme": (2, xt.AdaBoostClassifier(n_estimators=4)),
    "adaboost_r2": (0, xt.AdaBoostRegressor(n_estimators=2)),
}


def assert_strategies_agree(estimator, dataset, **plan):
    with force_sorted_segments():
        expected = clone(estimator).set_params(backend="numpy").fit(*dataset)
    with force_histograms(**plan):
        assert_same_model(clone(estimator).fit(*dataset), expected)
    return expected


@pytest.mark.parametrize(
    "limits",
    [{}, {"min_samples_leaf": 3, "min_weight_fraction_leaf": 0.0703125}],
    ids=["free", "limited"],
)
@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_every_node_has_the_best_split(backend, criterion, n_classes, weighting, limits):
    seed = [TASKS.index((criterion, n_classes)), WEIGHTINGS.index(weighting), len(limits)]
    dataset = make_dataset(seed, 44, n_classes, weighting, n_categories=0 if limits else 4)
    with force_histograms(n_bins=4):
        model = make_single_tree_ensemble(criterion, backend, **limits).fit(*dataset)
    assert_every_node_is_best(model.estimators_[0], dataset, criterion, *limits.values())


@pytest.mark.parametrize("max_leaves", [256, 3], ids=["to_the_leaves", "switching"])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_every_ensemble_is_unchanged(backend, name, max_leaves):
    n_classes, estimator = ENSEMBLES[name]
    index = [*ENSEMBLES].index(name) + max_leaves
    dataset = make_dataset(index, 900, n_classes, WEIGHTINGS[index % 3], n_categories=7)
    estimator = clone(estimator).set_params(backend=backend)
    assert_strategies_agree(estimator, dataset, n_bins=12, max_leaves=max_leaves)


@pytest.mark.parametrize("n_categories", [63, 64])
def test_categories_on_either_side_of_the_resident_limit_are_unchanged(backend, n_categories):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(900) % n_categories, rng.random(900)])
    X[::10, 0] = np.nan
    estimator = xt.GradientBoostingClassifier(n_estimators=2, max_depth=4, backend=backend)
    estimator.set_params(categorical=[0], categorical_search="exact")
    with patch.object(Subtrees, "record", autospec=True, side_effect=Subtrees.record) as record:
        assert_strategies_agree(estimator, (X, rng.random(900) < X[:, 1]), n_bins=8)
    assert record.called == (backend != "numpy" and n_categories < MAX_CATEGORY_BINS)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_monotonic_constraints_are_unchanged(backend, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3)).round(2)
    y = np.sin(2 * X).sum(axis=1) + rng.normal(size=900)
    X[::9, 0] = np.nan
    boosting = xt.GradientBoostingClassifier if n_classes else xt.GradientBoostingRegressor
    estimator = boosting(n_estimators=3, max_depth=5, monotonic_cst=[1, -1, 0], backend=backend)
    assert_strategies_agree(estimator, (X, y > 0 if n_classes else y), n_bins=8)


@pytest.mark.parametrize("n_bins", [1, 2, 90, 3000])
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_no_bin_count_changes_the_model(backend, criterion, n_classes, n_bins):
    """One bin spans several blocks of a scan, and 3,000 several windows of shared memory."""
    dataset = make_dataset(n_bins, 5000, n_classes, WEIGHTINGS[n_bins % 3])
    estimator = make_single_tree_ensemble(criterion, backend, max_depth=3)
    assert_strategies_agree(estimator, dataset, n_bins=n_bins)


def test_few_of_many_features_continue_with_a_sort_per_node(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 20)).round(1)
    estimator = xt.RandomForestClassifier(n_estimators=2, max_features=2, backend=backend)
    assert_strategies_agree(estimator, (X, X[:, :9].sum(axis=1) > 0), n_bins=8, max_leaves=5)


def test_nodes_that_sample_features_again_do_not_subtract_from_an_overwritten_parent():
    rng = np.random.default_rng(0)
    X = np.zeros((2000, 8))
    X[:, 0] = rng.random(len(X))
    y = 5 * (X[:, 0] > 0.7) + rng.normal(size=len(X))
    estimator = xt.GradientBoostingRegressor(
        n_estimators=60, learning_rate=0.01, max_depth=2, max_features=2, random_state=0
    )
    assert_strategies_agree(estimator, (X, y), n_bins=36)


def test_nodes_may_sample_again_when_their_constraints_allow_no_further_feature(backend):
    X = np.random.default_rng(0).integers(0, 2, (400, 8))
    groups = np.arange(8).reshape(4, 2).tolist()
    estimator = xt.GradientBoostingRegressor(
        n_estimators=1, max_depth=3, max_features=2, interaction_cst=groups, backend=backend
    )
    expected = assert_strategies_agree(estimator, (X, X @ 2.0 ** np.arange(8)), n_bins=4)
    assert expected.model_.trees[0].depth.max() == 2


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("name", HARD_CASES)
def test_numerically_hard_tables_are_unchanged(backend, name, criterion):
    X, y, weights = make_hard_case(name)
    y = y if criterion == "squared_error" else y > np.quantile(y, 0.4)
    estimator = make_single_tree_ensemble(criterion, backend, max_depth=5)
    expected = assert_strategies_agree(estimator, (X, y, weights), n_bins=6)
    assert len(expected.model_.trees[0]) > 1


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_threads_do_not_change_the_model(backend):
    X, y, _ = make_dataset(0, 120_000, 2, n_categories=40)
    estimator = xt.GradientBoostingClassifier(n_estimators=2, backend=backend, n_jobs=5)
    assert_strategies_agree(estimator, (X, y), n_bins=200)


def count_histogram_trees(estimator, X, y):
    original = HistogramPartitioner.from_presort
    with patch.object(HistogramPartitioner, "from_presort", side_effect=original) as constructor:
        estimator.fit(X, y)
    return constructor.call_count


def test_boosting_uses_histograms_by_default_and_does_not_traverse_its_trees(backend):
    X, y, _ = make_dataset(0, 3000, 2)
    estimator = xt.GradientBoostingClassifier(n_estimators=2, backend=backend)
    with patch("exactree.training.context.FitContext.get_training_matrix") as get_matrix:
        assert count_histogram_trees(estimator, X, y) == 2
    assert not get_matrix.called


def test_the_trees_of_a_round_grow_together_and_are_not_traversed(backend):
    X, y, _ = make_dataset(0, 3000, 5)
    estimator = xt.GradientBoostingClassifier(n_estimators=2, max_depth=3, backend=backend)
    with patch("exactree.training.context.FitContext.get_training_matrix") as get_matrix:
        assert count_histogram_trees(estimator, X, y) == 2
    assert len(estimator.model_.trees) == 10
    assert not get_matrix.called


def test_a_rounds_smaller_last_batch_reuses_the_histogram_buffer():
    X, y, _ = make_dataset(0, 900, 5)
    estimator = xt.GradientBoostingClassifier(n_estimators=2, max_depth=3, backend="numpy")
    with patch.object(
        presort, "allocate_aligned", side_effect=presort.allocate_aligned
    ) as allocate:
        assert_strategies_agree(estimator, (X, y), n_bins=8, max_leaves=8)
    assert [call.args[0][0] for call in allocate.call_args_list] == [1 + 3 * 8]


def test_memory_limits_the_trees_that_grow_together():
    X, y, _ = make_dataset(0, 5000, 7)
    estimator = xt.GradientBoostingClassifier(n_estimators=1, max_depth=4, backend="numpy")
    limited = clone(estimator).set_params(max_memory="7MB", n_jobs=1)
    assert count_histogram_trees(estimator, X, y) == 1
    assert 1 < count_histogram_trees(limited, X, y) < 7
    assert_same_model(limited, estimator)


def test_a_budget_without_room_for_histograms_uses_sorted_segments():
    X = np.random.default_rng(0).random((5000, 40), np.float32)
    estimator = xt.GradientBoostingRegressor(n_estimators=1, backend="numba", n_jobs=1)
    assert count_histogram_trees(estimator.set_params(max_memory="20MB"), X, X[:, 0]) == 1
    assert count_histogram_trees(estimator.set_params(max_memory="6MB"), X, X[:, 0]) == 0


def test_more_categories_than_bin_indices_use_sorted_segments():
    codes = np.arange(70_000)
    X, estimator = pa.table({"id": codes}), xt.GradientBoostingRegressor(n_estimators=1)
    estimator.set_params(categorical=["id"], categorical_search="exact", max_depth=1)
    assert count_histogram_trees(estimator, X, codes % 3) == 0
