"""Invariants of every estimator."""

import pickle

import numpy as np
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import assert_same_model

import exactree as xt

WEIGHTING_BY_METHOD = {
    "tree": "integer",
    "regression_tree": "none",
    "cart": "integer",
    "cart_regressor": "fractional",
    "aid": "none",
    "id3": "none",
    "c45": "none",
    "c45_binary": "integer",
    "chaid": "fractional",
    "chaid_regressor": "none",
    "bagged_c45": "integer",
    "bagged_cart": "fractional",
    "forest": "none",
    "regression_forest": "fractional",
    "samme": "fractional",
    "adaboost_r2": "fractional",
    "boosting": "fractional",
    "boosting_binary": "none",
    "huber": "fractional",
}

parametrize_estimators = pytest.mark.parametrize("name", ESTIMATORS)


@parametrize_estimators
def test_every_backend_gives_the_same_model(fast_backend, name):
    dataset = make_dataset_for(name, WEIGHTING_BY_METHOD[name])
    model, reference = (
        clone(ESTIMATORS[name]).set_params(backend=backend).fit(*dataset)
        for backend in (fast_backend, "numpy")
    )
    assert len(reference.model_.trees[-1]) > 2
    assert_same_model(model, reference)
    np.testing.assert_array_equal(model.predict(dataset.X), reference.predict(dataset.X))


@parametrize_estimators
def test_a_model_round_trips_through_its_file_and_a_pickle(tmp_path, name):
    X, y, _ = make_dataset_for(name)
    model = clone(ESTIMATORS[name]).fit(X, y)
    model.save(tmp_path / "first")
    for restored in (xt.load(tmp_path / "first"), pickle.loads(pickle.dumps(model))):
        assert repr(restored) == repr(model)
        np.testing.assert_array_equal(restored.predict(X), model.predict(X))
        restored.save(tmp_path / "second")
        assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize(
    "name", ["tree", "id3", "c45", "chaid", "chaid_regressor", "aid", "samme", "boosting", "huber"]
)
def test_without_sampling_the_model_is_independent_of_row_order(name):
    X, y, weights = make_dataset_for(name, "fractional")
    order = np.random.default_rng(0).permutation(len(y))
    assert_same_model(
        clone(ESTIMATORS[name]).fit(X, y, weights),
        clone(ESTIMATORS[name]).fit(X.take(order), y[order], weights[order]),
    )


@pytest.mark.parametrize(
    "name", sorted(ESTIMATORS.keys() - {"cart"})
)  # its costs require three classes
def test_one_row_and_a_constant_target_fit(name):
    X, y, _ = make_dataset_for(name)
    for n_rows in (1, 40):
        if isinstance(ESTIMATORS[name], xt.GradientBoostingClassifier):
            with pytest.raises(xt.DataError, match="only one class"):
                clone(ESTIMATORS[name]).fit(X[:n_rows], np.full(n_rows, y[0]))
        else:
            model = clone(ESTIMATORS[name]).fit(X[:n_rows], np.full(n_rows, y[0]))
            assert model.predict(X[:n_rows]) == pytest.approx(np.full(n_rows, y[0]))


ROW_COUNT_REASON = "folds, sampling and size limits count rows, so a weight is not a repeated row"


def get_expected_failures(estimator):
    if isinstance(estimator, xt.GradientBoostingClassifier | xt.GradientBoostingRegressor):
        return {}
    input_formats = ("dense", "sparse")
    return {
        f"check_sample_weight_equivalence_on_{name}_data": ROW_COUNT_REASON
        for name in input_formats
    }


@parametrize_with_checks(
    [
        xt.CARTClassifier(cv=3),
        xt.CARTRegressor(cv=3),
        xt.AIDRegressor(min_group_size=2),
        xt.C45Classifier(),
        xt.CHAIDClassifier(min_samples_split=4, min_samples_leaf=2),
        xt.CHAIDRegressor(min_samples_split=4, min_samples_leaf=2),
        xt.BaggingClassifier(n_estimators=3),
        xt.BaggingRegressor(n_estimators=3),
        xt.RandomForestClassifier(n_estimators=3),
        xt.RandomForestRegressor(n_estimators=3),
        xt.AdaBoostClassifier(n_estimators=5),
        xt.AdaBoostRegressor(n_estimators=3),
        xt.GradientBoostingClassifier(n_estimators=3, learning_rate=0.5),
        xt.GradientBoostingRegressor(n_estimators=3, learning_rate=0.5),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
