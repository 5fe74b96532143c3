"""Prediction is correct at any target scale, and thread-safe."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import SAVED_MODEL_PATHS, make_fixed_table

import exactree as xt

X = np.arange(40.0)[:, None]
ENSEMBLES = [xt.RandomForestRegressor(7), xt.BaggingRegressor(), xt.AdaBoostRegressor()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("offset", [0, 1.5], ids=["both signs", "one sign"])
@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_predictions_scale_with_the_target_up_to_the_largest_floats(model, offset, backend):
    y, scale = offset + np.cos(X[:, 0] / 9) * (1.9 - offset), 2.0**1023
    expected = model.set_params(backend=backend).fit(X, y).predict(X) * scale
    np.testing.assert_array_equal(model.fit(X, y * scale).predict(X), expected)


@pytest.mark.parametrize("value", [np.finfo(float).max, 5e-324])
def test_the_mean_of_trees_that_agree_on_an_extreme_is_that_extreme(value):
    forest = xt.RandomForestRegressor(8, backend="numpy").fit(X, np.full(len(X), value))
    assert forest.predict(X[:1]) == pytest.approx(value, rel=1e-15, abs=0)


def test_concurrent_first_predictions_are_correct():
    rows = make_fixed_table()[0]
    for saved in SAVED_MODEL_PATHS:
        model = xt.load(saved).set_params(backend="numpy")
        with ThreadPoolExecutor(4) as pool:
            actual = [*pool.map(model.predict, [rows] * 4)]
        np.testing.assert_array_equal(actual, [model.predict(rows)] * 4)
