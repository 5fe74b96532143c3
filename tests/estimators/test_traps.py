"""Edge cases that tree learners commonly get wrong."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from tables import assert_same_model, make_column, make_dataset, make_decision_tree

import exactree
from exactree import DecisionTreeClassifier, DecisionTreeRegressor

NAN = float("nan")
ADJACENT_VALUES = [
    (1e-12, 3e-12, "f8"),
    (1 + 2**-52, 1 + 2**-51, "f8"),
    (1.2e308, 1.6e308, "f8"),
    (-1.6e308, 1.6e308, "f8"),
    (0, 5e-324, "f8"),
    (2e38, 3e38, "f4"),
    (1e-45, 3e-45, "f4"),
    (1, 1 + 2**-10, "f2"),
    (-np.inf, 0, "f8"),
    (1, np.inf, "f4"),
    (-np.inf, np.inf, "f8"),
    (20240303, 20240304, "i8"),
    (2**60, 2**60 + 1, "i8"),
    (-(2**63), 2**63 - 1, "i8"),
    (2**64 - 2, 2**64 - 1, "u8"),
    (2**31 - 2, 2**31 - 1, "i4"),
    (0, 2**32 - 1, "u4"),
    (-128, 127, "i1"),
    (65534, 65535, "u2"),
    (7, NAN, "f8"),
    (7, -NAN, "f4"),
    (np.inf, NAN, "f8"),
    (-np.inf, NAN, "f4"),
]


@pytest.mark.parametrize(("low", "high", "dtype"), ADJACENT_VALUES)
def test_adjacent_values_are_separated(backend, tmp_path, low, high, dtype):
    X, y = make_column([low, low, high, high], dtype), [0, 0, 1, 1]
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    model.save(tmp_path / "model")
    assert model.get_n_leaves() == 2
    assert model.predict(X).tolist() == exactree.load(tmp_path / "model").predict(X).tolist() == y
    if np.isfinite(X).all():
        assert np.isfinite(model.tree_.threshold[0])


def test_timestamps_a_nanosecond_apart_are_separated(backend):
    X = pa.table({"t": pa.array([2**60, 2**60, 2**60 + 1, 2**60 + 1], pa.timestamp("ns"))})
    model = DecisionTreeClassifier(backend=backend).fit(X, [0, 0, 1, 1])
    assert model.predict(X).tolist() == [0, 0, 1, 1]


def test_adjacent_doubles_keep_their_order_in_a_wide_range(backend):
    close = 1 + np.random.default_rng(0).permutation(600) * 2.0**-52
    X = make_column([*close, -1e300, 1e300, NAN])
    y = np.append((close - 1) * 2**52 // 100 % 2, [0, 1, 1])
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (6, 1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_negative_and_positive_zero_are_one_value(backend, dtype):
    model = DecisionTreeClassifier(backend=backend).fit(
        make_column([-0.0, 0.0] * 2, dtype), [0, 1] * 2
    )
    assert model.tree_.node_count == 1


@pytest.mark.parametrize(("low", "high"), [(1e9, 1e9 + 1), (0, 1e-9), (-1e308, 1e308), (0, 5e-324)])
def test_target_offset_and_scale_do_not_change_the_split(backend, low, high):
    X, y = make_column(range(6)), [low] * 3 + [high] * 3
    model = DecisionTreeRegressor(backend=backend).fit(X, y)
    assert (model.tree_.threshold[0], model.get_n_leaves()) == (2.5, 2)
    assert model.predict(X).tolist() == y
    assert model.feature_importances_.tolist() == [1]


def test_a_constant_target_gives_a_single_node(backend):
    tree = DecisionTreeRegressor(backend=backend).fit(make_column(range(20)), [1234.567] * 20).tree_
    assert (tree.node_count, tree.impurity[0], tree.value.item()) == (1, 0, 1234.567)


@pytest.mark.parametrize("outlier_index", [0, 200])
def test_an_outlier_does_not_reduce_the_precision_of_other_targets(backend, outlier_index):
    X, y = make_column(range(201)), np.insert(np.arange(200) // 20 * 1e-3, outlier_index, 1e15)
    model = DecisionTreeRegressor(backend=backend).fit(X, y)
    assert model.get_n_leaves() == 11
    assert model.predict(X).tolist() == y.tolist()


def test_a_huge_weight_does_not_reduce_the_precision_of_other_weights(backend):
    X, y, weights = make_column(range(41)), np.arange(41) // 10, np.append(np.full(40, 0.3), 1e250)
    model = DecisionTreeClassifier(backend=backend).fit(X, y, weights)
    assert (model.get_n_leaves(), model.score(X, y)) == (5, 1)


@pytest.mark.parametrize("weight", [1e-200, 0.1, 1e200])
@pytest.mark.parametrize(("criterion", "n_classes"), [("entropy", 3), ("squared_error", 0)])
def test_equal_weights_give_the_unweighted_tree(backend, weight, criterion, n_classes):
    X, y, _ = make_dataset(0, 80, n_classes)
    assert_same_model(
        make_decision_tree(criterion, backend=backend).fit(X, y, np.full(80, weight)),
        make_decision_tree(criterion, backend=backend).fit(X, y),
        ignore=["nodes.weight"],
    )


def test_a_row_of_weight_zero_does_not_affect_the_threshold(backend):
    model = DecisionTreeClassifier(backend=backend).fit(
        make_column([0, 1, 10]), [0, 1, 1], [1, 0, 1]
    )
    assert model.tree_.threshold[0] == 5


@pytest.mark.parametrize(
    ("y", "weights", "expected_count"),
    [
        ([0, 1, 2], [0, 0, 0], "3"),
        ([0, 1, 2], [1, -1, -1], "2"),
        ([0, 1, 2], [1, np.inf, 1], "1"),
        ([0, 1, 2], [1, NAN, NAN], "2"),
        ([0, NAN, NAN], None, "2"),
        ([np.inf, 1, -np.inf], None, "2"),
    ],
)
def test_errors_report_the_count_of_invalid_weights_or_targets(y, weights, expected_count):
    with pytest.raises(exactree.DataError, match=rf"\b{expected_count}\b"):
        DecisionTreeRegressor().fit(make_column(range(3)), y, weights)


@pytest.mark.parametrize("seed", range(3))
def test_ties_between_identical_features_go_to_the_first(backend, seed):
    X, y, _ = make_dataset(seed, 100, 2)
    duplicates = pa.table({"a": X["smooth"], "b": X["smooth"]})
    model = DecisionTreeClassifier(backend=backend, random_state=seed).fit(duplicates, y)
    assert set(model.tree_.feature) == {0, -2}


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_xor_is_split_at_zero_gain(backend, criterion):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 3), [0, 1, 1, 0] * 3
    model = make_decision_tree(criterion, backend=backend).fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (4, 1)


def test_missing_rows_count_toward_the_leaf_size(backend):
    model = DecisionTreeClassifier(backend=backend, min_samples_leaf=3)
    tree = model.fit(make_column([1, 2, 3, 4, NAN, NAN]), [0, 1, 1, 1, 0, 0]).tree_
    assert (tree.threshold[0], tree.missing_go_to_left[0]) == (1.5, True)
    assert (tree.n_node_samples.tolist(), tree.impurity[1:].tolist()) == ([6, 3, 3], [0, 0])


@pytest.mark.parametrize(("weights", "expected"), [(None, 1), ([5, 5, 1, 1, 1], 0)])
def test_a_missing_value_unseen_in_training_takes_the_heavier_branch(backend, weights, expected):
    model = DecisionTreeClassifier(backend=backend)
    model.fit(make_column([1, 2, 3, 4, 5]), [0, 0, 1, 1, 1], weights)
    assert model.predict(make_column([NAN])).tolist() == [expected]


def test_degenerate_tables_fit(backend):
    one_row = DecisionTreeRegressor(backend=backend).fit([[1.0]], [3.0])
    assert one_row.predict([[9.0]]).tolist() == [3]
    one_class = DecisionTreeClassifier(backend=backend).fit(make_column([1, 2]), ["a", "a"])
    assert one_class.predict_proba([[1]]).tolist() == [[1]]
    X = pa.table({"a": pa.nulls(4), "b": pa.nulls(4, pa.int64()), "c": [1, 2, 3, 4]})
    all_null = DecisionTreeClassifier(backend=backend).fit(X, [0, 0, 1, 1])
    assert all_null.feature_importances_.tolist() == [0, 0, 1]


def test_a_very_deep_tree_needs_no_recursion(backend, tmp_path):
    n_rows = {"numba": 5000, "numpy": 1200, "cuda": 150}[backend]
    X, y = make_column(range(n_rows)), np.arange(n_rows) % 2
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    model.save(tmp_path / "model")
    assert model.get_depth() == n_rows - 1
    assert pickle.loads(pickle.dumps(model)).score(X, y) == 1
    assert exactree.load(tmp_path / "model").score(X, y) == 1
    assert model.export_text().count("\n") == 2 * n_rows - 1
    assert model.set_params(ccp_alpha=0.01).fit(X, y).get_n_leaves() == 1


def test_a_hundred_categories_are_separated_in_one_split(backend):
    X = pa.table({"category": [f"c{code}" for code in range(100)] * 2})
    y = np.arange(200) % 2
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (2, 1)


def test_information_gain_matches_a_worked_example(backend):
    X = pa.table({"shape": ["square"] * 9 + ["circle"] * 12})
    y = ["blue"] * 7 + ["yellow"] * 2 + ["blue"] * 4 + ["yellow"] * 8
    tree = DecisionTreeClassifier(criterion="entropy", backend=backend).fit(X, y).tree_
    gain = tree.impurity[0] - tree.impurity[1:] @ tree.n_node_samples[1:] / 21
    assert (round(gain, 6), round(gain * np.log10(2), 6)) == (0.146107, 0.043983)


def test_midpoint_matches_a_worked_example(backend):
    model = DecisionTreeClassifier(backend=backend).fit(make_column([8.5, 8.7]), [0, 1])
    assert model.tree_.threshold[0] == 8.6


def fit_on_threads(backend):
    X, y, _ = make_dataset(0, 3000 if backend == "cuda" else 80_000, 2)
    return DecisionTreeClassifier(backend=backend, n_jobs=2, max_depth=5).fit(X, y)


def test_two_fits_can_run_concurrently(backend):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(fit_on_threads, [backend] * 2)
    expected = fit_on_threads(backend)
    assert_same_model(first, expected)
    assert_same_model(second, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_fits_on_the_cpu_and_raises_for_cuda(backend):
    parent = fit_on_threads(backend)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        child = pool.apply_async(fit_on_threads, [backend])
        if backend == "cuda":
            with pytest.raises(exactree.BackendError, match="spawn"):
                child.get(60)
        else:
            assert_same_model(child.get(60), parent)


@pytest.mark.gpu
def test_more_than_2_to_the_31_cells():
    import cupy

    X = cupy.zeros((70_000_000, 32), np.uint8)
    X[::3, 31] = 1
    model = DecisionTreeClassifier(backend="cuda").fit(X, X[:, 31])
    assert model.tree_.feature.tolist() == [31, -2, -2]
