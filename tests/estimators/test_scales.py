"""No method's result depends on the scale of the targets or weights, or on rows of weight 0."""

import numpy as np
import pytest
from sklearn.base import clone
from tables import assert_same_model, make_dataset

import exactree as xt
from exactree.errors import DataError

X, y, weights = make_dataset(0, 200, 0, "fractional")
labels = y > 0


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize(
    "model", [xt.CARTRegressor(), xt.GradientBoostingRegressor(n_iter_no_change=2, loss="huber")]
)
def test_selection_by_squared_error_rejects_targets_that_overflow_or_underflow(model, scale):
    with pytest.raises(DataError, match="Rescale the target"):
        clone(model).fit(X, y * scale)


@pytest.mark.parametrize(
    ("target_scale", "weight_scale"), [(1, 1e-3), (1e-70, 1e-200), (1e70, 1e200)]
)
@pytest.mark.parametrize("significance", [None, 0.05])
def test_cart_gives_the_same_tree_at_any_scale(significance, target_scale, weight_scale):
    model = xt.CARTRegressor(significance=significance, select="none")
    expected = model.fit(X, y, weights).apply(X)
    assert expected.any()
    np.testing.assert_array_equal(
        model.fit(X, y * target_scale, weights * weight_scale).apply(X), expected
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_test_sample_errors_do_not_depend_on_the_training_weight_scale(scale):
    model = xt.CARTClassifier(cv=None)
    expected, actual = (
        model.fit(X, labels, weights * each, validation=(X, labels)).pruning_table_
        for each in (1, scale)
    )
    name = "test_standard_error"
    assert actual[name].to_pylist() == pytest.approx(expected[name].to_pylist())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_r_squared_is_the_same_at_any_scale(scale):
    model = xt.RandomForestRegressor(5, max_depth=2, oob_score=True)
    expected = model.fit(X, y).score(X, y), model.oob_score_
    actual = model.fit(X, y * scale).score(X, y * scale), model.oob_score_
    assert actual == pytest.approx(expected)


def test_class_weights_that_overflow_are_rejected():
    with pytest.raises(DataError, match="total weight"):
        xt.DecisionTreeClassifier(class_weight={True: 1e200}).fit(X, labels, weights * 1e200)


def test_a_class_of_weight_zero_does_not_count_toward_row_fractions():
    classes = np.digitize(y, [-1, 1])
    model = xt.DecisionTreeClassifier(min_samples_leaf=0.1)
    by_class = clone(model).set_params(class_weight={1: 0}).fit(X, classes)
    assert_same_model(by_class, model.fit(X, classes, classes != 1), ignore=["class fractions"])


def test_rows_of_weight_zero_do_not_change_a_weighted_bootstrap():
    is_kept, model = np.arange(len(y)) < 60, xt.AdaBoostRegressor(n_estimators=3)
    expected = model.fit(X.filter(is_kept), y[is_kept], weights[is_kept]).predict(X)
    np.testing.assert_array_equal(model.fit(X, y, weights * is_kept).predict(X), expected)


@pytest.mark.filterwarnings("error")
def test_c45_prunes_under_huge_weights():
    model = xt.C45Classifier().fit(X, labels, weights * 1e200)
    assert model.get_n_leaves() > xt.C45Classifier().fit(X, labels, weights).get_n_leaves()


@pytest.mark.filterwarnings("error")
def test_out_of_bag_means_do_not_overflow_near_the_largest_float():
    model, target, scale = xt.RandomForestRegressor(20, oob_score=True), np.tanh(y), 2.0**1023
    expected = clone(model).fit(X, target)
    model.fit(X, target * scale)
    np.testing.assert_array_equal(model.oob_prediction_, expected.oob_prediction_ * scale)
    assert model.oob_score_ == expected.oob_score_


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_boosted_importances_are_the_same_at_any_scale(scale):
    model = xt.GradientBoostingRegressor(n_estimators=8)
    expected = model.fit(X, y).feature_importances_
    assert model.fit(X, y * scale).feature_importances_ == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_boosting_rejects_targets_whose_residuals_overflow():
    with pytest.raises(DataError, match="rescale y"):
        xt.GradientBoostingRegressor().fit(X, np.where(y > -1, 1.7e308, -1.7e308))
