"""Subset splits of categorical features."""

from fractions import Fraction

import numpy as np
import oracle
import pyarrow as pa
import pytest
from tables import assert_same_model, make_dataset

from exactree import DecisionTreeClassifier, DecisionTreeRegressor
from exactree.growth.splitters.categorical import argsort_segments
from exactree.utils.records import Ragged


def make_categorical_dataset(n_categories, n_classes, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.arange(n_rows) % n_categories
    cumulative_fractions = rng.dirichlet(np.ones(n_classes), n_categories).cumsum(axis=1)
    y = (rng.random(n_rows)[:, None] > cumulative_fractions[codes]).sum(axis=1)
    return pa.table({"category": [f"{code:03}" for code in codes]}), y


def compute_root_gain(model):
    tree = model.tree_
    return tree.impurity[0] * tree.n_node_samples[0] - tree.impurity[1:] @ tree.n_node_samples[1:]


def compute_best_gini_gain(X, y):
    counts = np.zeros((len(set(X["category"].to_pylist())), y.max() + 1))
    np.add.at(counts, (X["category"].cast(pa.int64()).to_numpy(), y), 1)
    left = (np.arange(1, 1 << (len(counts) - 1))[:, None] >> np.arange(len(counts)) & 1) @ counts

    def score(sums):
        return (sums * sums).sum(axis=-1) / sums.sum(axis=-1)

    return (score(left) + score(counts.sum(axis=0) - left) - score(counts.sum(axis=0))).max()


@pytest.mark.parametrize("seed", range(3))
def test_twelve_categories_are_searched_exhaustively(backend, seed):
    X, y = make_categorical_dataset(12, 6, 360, seed)
    model = DecisionTreeClassifier(backend=backend, max_depth=1).fit(X, y)
    assert compute_root_gain(model) == pytest.approx(compute_best_gini_gain(X, y), rel=1e-12)
    assert not model.tree_.heuristic.any()


@pytest.mark.parametrize("seed", range(5))
def test_more_categories_use_a_near_optimal_heuristic_and_are_flagged(seed):
    X, y = make_categorical_dataset(16, 5, 800, seed)
    model = DecisionTreeClassifier(max_depth=1).fit(X, y)
    assert compute_root_gain(model) > 0.97 * compute_best_gini_gain(X, y)
    assert model.tree_.heuristic.tolist() == [True, False, False]
    assert "heuristic" in model.export_text()


def test_two_classes_need_no_heuristic_for_many_categories():
    X, y = make_categorical_dataset(16, 2, 800)
    model = DecisionTreeClassifier(max_depth=1).fit(X, y)
    assert compute_root_gain(model) == pytest.approx(compute_best_gini_gain(X, y), rel=1e-12)
    assert not model.tree_.heuristic.any()


def test_a_leaf_size_limit_gives_the_best_valid_prefix(backend):
    categories, y = ["a"] * 2 + ["b"] * 5 + ["c"] * 5, [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    model = DecisionTreeClassifier(backend=backend, max_depth=1, min_samples_leaf=3)
    model.fit(pa.table({"category": categories}), y)
    rows = [(label, Fraction(1)) for label in y]
    expected = oracle.compute_gain("gini", rows, [category != "c" for category in categories])
    assert compute_root_gain(model) == pytest.approx(float(expected))


def test_a_category_absent_from_the_node_takes_the_missing_value_branch(backend):
    X = pa.table({"x": [0] * 5 + [1] * 9, "category": [*"aaab", None, *"aaabbbccc"]})
    model = DecisionTreeClassifier(backend=backend).fit(X, [0, 0, 0, 1, 1] + [2] * 9)
    X_test = pa.table({"x": [0, 0, 0], "category": ["c", None, "a"]})
    assert model.predict(X_test).tolist() == [1, 1, 0]


@pytest.mark.parametrize("key_scale", [0, 2.0**-52, 1, 1e300])
def test_argsort_segments_is_stable_and_uses_every_bit_of_the_keys(key_scale):
    rng = np.random.default_rng(0)
    segments = Ragged(sizes=rng.integers(1, 60, 40), items=None)
    keys = key_scale * rng.integers(-9, 9, segments.offsets[-1]) - 1.0
    np.testing.assert_array_equal(
        argsort_segments(segments, keys), np.lexsort((keys, segments.segment_ids))
    )


@pytest.mark.parametrize("weighting", ["none", "fractional"])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_bound_checks_and_batching_do_not_change_the_tree(monkeypatch, n_classes, weighting):
    dataset = make_dataset(1, 500, n_classes, weighting, n_categories=30)
    estimator_class = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    expected = estimator_class(min_samples_leaf=2).fit(*dataset)
    # With this tolerance, every candidate is scored exactly.
    monkeypatch.setattr("exactree.growth.splitters.categorical.SCORE_TOLERANCE", 4.0)
    monkeypatch.setattr("exactree.growth.partitioners.base._SUMS_PER_BATCH", 100)
    monkeypatch.setattr("exactree.growth.contingency._SUMS_PER_CACHE_BLOCK", 20)
    assert_same_model(estimator_class(min_samples_leaf=2).fit(*dataset), expected)
