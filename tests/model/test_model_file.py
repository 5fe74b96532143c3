"""A model file loads in every later release, and an invalid one raises an error that says why."""

import hashlib
import json
import os

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS
from export_cases import ADJACENT_VALUES
from saved_models import SAVED_DIRECTORY, SAVED_MODEL_PATHS, compute_predictions, make_fixed_table
from sklearn.model_selection import KFold

import exactree as xt
from exactree.model.serialization.format import FORMAT_VERSION


@pytest.fixture
def stump():
    return xt.DecisionTreeClassifier(backend="numpy").fit([[0], [1]], [0, 1])


@pytest.fixture
def path(tmp_path, stump):
    stump.save(tmp_path / "model.tree")
    return tmp_path / "model.tree"


@pytest.mark.parametrize(
    "saved", SAVED_MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_model_from_an_earlier_release_gives_the_same_predictions(saved):
    assert compute_predictions(xt.load(saved)) == json.loads(saved.with_suffix(".json").read_text())


def test_the_current_format_has_a_saved_model_of_each_kind():
    assert {
        path.stem for path in SAVED_DIRECTORY.glob(f"version-{FORMAT_VERSION}/*.tree")
    } >= ESTIMATORS.keys()


def test_a_file_truncated_at_any_length_is_an_error(path):
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(xt.ModelFileError, match=r"truncated|not an exactree model"):
            xt.load(path)


def test_a_file_with_any_one_byte_changed_is_an_error(path):
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(content):
            file.seek(0)
            file.write(content[:offset] + bytes([byte ^ 1 << offset % 8]))
            with pytest.raises(xt.ModelFileError, match=r"damaged|not an exactree model"):
                xt.load(path)


def test_a_file_from_a_newer_release_asks_for_an_upgrade(path):
    body = b"EXACTREE" + (FORMAT_VERSION + 1).to_bytes(4, "little") + b"an unknown future layout"
    path.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(xt.ModelFileError, match=f"version {FORMAT_VERSION + 1}.*Upgrade"):
        xt.load(path)


@pytest.mark.parametrize("name", ["absent.tree", "."])
def test_a_path_that_is_not_a_file_is_an_error(tmp_path, name):
    with pytest.raises(xt.ModelFileError, match="no model file"):
        xt.load(tmp_path / name)


@pytest.mark.parametrize("error", [OSError("The disk is full"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(path, monkeypatch, error):
    def raise_error(_):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        xt.load(SAVED_MODEL_PATHS[0]).save(path)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (before, [path])


@pytest.mark.parametrize(
    "estimator",
    [xt.DecisionTreeClassifier(), xt.C45Classifier(min_samples_leaf=1)],
    ids=["midpoints", "at values"],
)
def test_thresholds_at_the_limits_of_every_type_pass_validation(path, estimator):
    type_limits = [
        np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        for dtype in ("i1", "i4", "i8", "u8")
    ]
    columns = [
        pa.array([limit + i * (1 if limit <= 0 else -1) for i in (0, 1)], pa.array(limits).type)
        for limits in type_limits
        for limit in limits.tolist()
    ]
    for max_value in (np.finfo(dtype).max for dtype in ("f2", "f4", "f8")):
        columns += [
            pa.array(np.array([max_value, np.inf], max_value.dtype) * sign) for sign in (1, -1)
        ]
    columns += [pa.array([10**38 - 2, 10**38 - 1], pa.decimal128(38, 0))]
    for column in [*columns, *ADJACENT_VALUES.values()]:
        X = pa.table({"x": column.take([0, 1] * 10)})
        estimator.fit(X, [0, 1] * 10).save(path)
        assert xt.load(path).export_text() == estimator.export_text()


@pytest.mark.parametrize(
    ("estimator", "scale", "weight"),
    [
        (xt.CARTRegressor(cv=KFold(2), random_state=np.random.default_rng(0)), 1e-70, 1e200),
        (xt.DecisionTreeRegressor(), 1e307, 1e-200),
        (xt.BaggingRegressor(estimator=xt.CARTRegressor(cv=2), n_estimators=1), 1, 0.1),
    ],
)
def test_fits_at_extreme_scales_and_their_base_estimators_pass_validation(
    path, estimator, scale, weight
):
    X, y = make_fixed_table()
    estimator.fit(X, np.multiply(y, scale), np.full(len(y), weight))
    for model in [estimator, *getattr(estimator, "estimators_", [])]:
        model.save(path)
        np.testing.assert_array_equal(xt.load(path).predict(X), model.predict(X))
