"""The scikit-learn estimator contract, parameter validation, progress and interruption."""

import os
import pickle
import pty
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import assert_same_model, make_column, make_dataset

import exactree as xt
from exactree import DecisionTreeClassifier, DecisionTreeRegressor


@parametrize_with_checks([DecisionTreeClassifier(), DecisionTreeRegressor()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_works_inside_scikit_learn_tools():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X["size"] = pd.cut(X["worst area"], 4, labels=[*"SMLX"]).astype(str)
    tree = DecisionTreeClassifier(max_depth=3)
    assert cross_val_score(tree, X, y).mean() > 0.9
    search = GridSearchCV(tree, {"max_depth": [1, 3]}).fit(X, y)
    assert search.best_params_ == {"max_depth": 3}
    assert CalibratedClassifierCV(tree).fit(X, y).score(X, y) > 0.9
    permutation = permutation_importance(search.best_estimator_, X, y, n_repeats=1, random_state=0)
    unused = search.best_estimator_.feature_importances_ == 0
    assert permutation.importances_mean.max() > 0 == abs(permutation.importances_mean[unused]).max()
    X_numeric = X.drop(columns="size")
    assert make_pipeline(StandardScaler(), tree).fit(X_numeric, y).score(X_numeric, y) > 0.9


def test_pickle_keeps_the_fit_and_clone_does_not():
    dataset = make_dataset(0, 100, 3, n_categories=4)
    model = DecisionTreeClassifier(max_depth=4, class_weight={0: 2}).fit(*dataset)
    assert_same_model(pickle.loads(pickle.dumps(model)), model)
    assert not hasattr(clone(model), "tree_")
    assert_same_model(clone(model).fit(*dataset), model)


def test_device_arrays_fit_and_predict_on_the_device(cuda):
    import cupy

    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 4)) < 0.1, np.nan, rng.normal(size=(500, 4))).astype(np.float32)
    y = np.nan_to_num(X).sum(axis=1) > 0
    model = DecisionTreeClassifier().fit(cupy.asarray(X), cupy.asarray(y))
    host_model = DecisionTreeClassifier(backend="numpy").fit(X, y)
    assert model.backend_ == "cuda"
    assert_same_model(model, host_model)
    np.testing.assert_array_equal(model.apply(cupy.asarray(X)), host_model.apply(X))


def run_without_gpu(code, *arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_without_a_gpu_a_cuda_model_predicts_but_cannot_be_refitted(cuda, tmp_path):
    model = DecisionTreeClassifier(backend="cuda").fit(make_column([1, 2]), ["a", "b"])
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = """if True:
        import exactree, pickle, sys
        model = pickle.load(open(sys.argv[1], "rb"))
        print(*model.predict([[2], [1]]))
        try:
            model.fit([[1]], [1])
        except exactree.BackendError:
            print("BackendError")
    """
    assert run_without_gpu(code, tmp_path / "model") == "b a\nBackendError\n"


@pytest.mark.parametrize(
    "invalid_parameter",
    [
        {"criterion": "mse"},
        {"max_depth": 0},
        {"max_depth": 2.5},
        {"max_depth": True},
        {"min_samples_split": 1},
        {"min_samples_leaf": 1.5},
        {"min_weight_fraction_leaf": 0.6},
        {"ccp_alpha": float("nan")},
        {"max_features": "auto"},
        {"backend": "gpu"},
        {"n_jobs": 0},
        {"class_weight": {"absent": 1}},
        {"class_weight": {0: -1}},
    ],
    ids=str,
)
def test_the_error_names_an_invalid_parameter(invalid_parameter):
    with pytest.raises(xt.ParameterError, match=next(iter(invalid_parameter))):
        DecisionTreeClassifier(**invalid_parameter).fit(make_column([0, 1]), [0, 1])


def test_a_table_too_large_for_memory_and_disk_is_rejected_before_sorting(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    X = np.broadcast_to(np.float32(0), (20_000_000, 20_000))
    with pytest.raises(xt.ScratchError, match=r"needs 2\d{3}\.\d\d GiB"):
        DecisionTreeClassifier(backend="numpy").fit(X, np.zeros(len(X), bool))


@pytest.mark.parametrize(("verbose", "expected"), [(None, False), (0, False), (1, True)])
def test_progress_is_written_to_a_pipe_only_on_request(capsys, verbose, expected):
    # Numba completes so small a tree in one call, and reports no level of it.
    DecisionTreeClassifier(verbose=verbose, backend="numpy").fit(*make_dataset(0, 50, 2))
    captured = capsys.readouterr()
    assert (captured.out, "depth 1, 3 nodes" in captured.err) == ("", expected)


def test_a_long_fit_shows_progress_on_a_terminal_and_stops_on_sigint():
    long_fit_code = """if True:
        import exactree, numpy as np
        x = np.arange(400_000)
        exactree.DecisionTreeClassifier(backend="numpy").fit(np.stack([x, x], axis=1), x % 2)
    """
    master_fd, child_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", long_fit_code],
        stderr=child_fd,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        os.close(child_fd)
        try:
            output = b""
            while b" nodes" not in output:
                output += os.read(master_fd, 4096)
            process.send_signal(signal.SIGINT)
            while b"KeyboardInterrupt" not in output:
                output += os.read(master_fd, 4096)
            assert process.wait(30) == -signal.SIGINT
        finally:
            process.kill()
            os.close(master_fd)


@pytest.mark.parametrize("roles", [{"ignore": [0]}, {"features": [2, 1]}])
def test_feature_indices_refer_to_the_columns_of_the_input_array(roles):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = xt.DecisionTreeClassifier(**roles).fit(X, X[:, 2] > 0)
    assert model.feature_importances_.tolist() == [0, 0, 1]
    assert (model.tree_.feature[0], model.tree_.n_features) == (2, 3)


def test_scoring_finds_the_target_by_its_name():
    model = xt.DecisionTreeClassifier().fit({"x": [0, 1], "late": [False, True]}, "late")
    assert model.score({"x": [0, 1, 1, 1], "late": [False, True, True, False]}) == 0.75


@pytest.mark.parametrize(
    ("row", "expected_hint"),
    [({"x": 1}, "from_pylist"), ([{"x": 1}], "from_pylist"), (pd.Series({"x": 1}), "iloc")],
)
def test_the_error_for_a_single_row_explains_how_to_build_a_table(row, expected_hint):
    model = xt.DecisionTreeClassifier().fit({"x": [0, 1]}, [0, 1])
    with pytest.raises(xt.DataError, match=expected_hint):
        model.predict(row)
