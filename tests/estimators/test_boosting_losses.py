"""Gradient boosting's count and exponential losses, offsets, `init`, and per-iteration results."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, mean_tweedie_deviance
from tables import assert_same_model, make_booster, make_claims, make_dataset

import exactree as xt

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
OFFSET = "log_exposure"


@pytest.mark.parametrize("l2_regularization", [0, 30])
@pytest.mark.parametrize("loss", POWERS)
def test_a_stump_has_the_best_split_and_the_optimal_leaves(loss, l2_regularization):
    X, y = make_claims(loss)
    x, offset, power = np.random.default_rng(1).random(len(y)), X[OFFSET].to_numpy(), POWERS[loss]
    y = y * np.where(x > 0.3, 2, 1)
    parameters = {"max_depth": 1, "learning_rate": 1, "l2_regularization": l2_regularization}
    model = make_booster(loss, n_estimators=1, **parameters).fit(x[:, None], y, offset=offset)

    def compute_terms(mean):
        return y * mean ** (1 - power), mean ** (2 - power)

    mean = np.exp(offset) * np.divide(*np.sum(compute_terms(np.exp(offset)), axis=1))
    observed, expected = compute_terms(mean)

    def compute_gain(threshold):
        return sum(
            (observed - expected)[side].sum() ** 2 / (expected[side].sum() + l2_regularization)
            for side in (x < threshold, x >= threshold)
        )

    is_right = x >= max(np.sort(x)[1:], key=compute_gain)
    sums = [np.bincount(is_right, terms) + l2_regularization for terms in (observed, expected)]
    actual = model.predict(x[:, None], offset=offset)
    np.testing.assert_allclose(actual, mean * np.divide(*sums)[is_right * 1], rtol=1e-4)


@pytest.mark.parametrize("loss", POWERS)
def test_the_reported_losses_are_the_deviance(loss):
    (X, y), weights = make_claims(loss), np.arange(300) % 3
    model = make_booster(loss, n_estimators=5)
    model.fit(X, y, weights, offset=OFFSET, validation=(X, y, weights))
    expected = mean_tweedie_deviance(y, model.predict(X), sample_weight=weights, power=POWERS[loss])
    actual = [model.train_score_[-1], model.validation_score_[-1]]
    assert [*actual, model.evaluate(X, y, weights).deviance] == pytest.approx([expected] * 3)
    assert (np.diff(model.train_score_) < 0).all()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("loss", POWERS)
def test_the_scale_of_the_target_only_scales_the_predictions(loss, scale):
    X, y = make_claims(loss)
    model = make_booster(loss, n_estimators=3, min_samples_leaf=10)
    expected = model.fit(X, y, offset=OFFSET).predict(X)
    np.testing.assert_allclose(
        model.fit(X, y * scale, offset=OFFSET).predict(X) / scale, expected, rtol=1e-4
    )


@pytest.mark.parametrize("loss", [*POWERS, "exponential"])
def test_every_backend_and_repeated_rows_give_the_same_model(fast_backend, loss):
    (X, y), weights = make_claims(loss, 2500), np.arange(2500) % 3
    expected, actual, repeated = (
        make_booster(loss, n_estimators=3, backend=name)
        for name in ("numpy", fast_backend, "numpy")
    )
    assert_same_model(*(each.fit(X, y, weights, offset=OFFSET) for each in (actual, expected)))
    rows = np.arange(2500).repeat(weights)
    repeated.fit(X.take(rows), y[rows], offset=OFFSET)
    np.testing.assert_array_equal(repeated.predict(X), expected.predict(X))


def test_exponential_loss_matches_scikit_learn():
    x = np.arange(100.0)[:, None] % 2  # one possible split, so only the leaf values are compared
    y = np.random.default_rng(0).random(100) < 0.2 + x[:, 0] / 2
    model = xt.GradientBoostingClassifier(loss="exponential", n_estimators=9, l2_regularization=0)
    peer = sklearn.ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=9)
    np.testing.assert_allclose(*(each.fit(x, y).predict_proba(x) for each in (model, peer)), 1e-5)
    np.testing.assert_allclose(model.train_score_, peer.train_score_, 1e-5)
    assert model.evaluate(x, y).deviance == pytest.approx(model.train_score_[-1])


@pytest.mark.parametrize(
    ("loss", "y", "offset", "message"),
    [
        ("poisson", [1, -1, 2], None, "y >= 0"),
        ("gamma", [1, 0, 2], None, "y > 0"),
        ("tweedie", [0, 0, 0], None, "all 0"),
        ("exponential", [0, 1, 2], None, "two classes"),
        ("poisson", [1, 0, 2], [365, 30, 1], "logarithm of the exposure"),
        ("poisson", [1, 0, 2], [0, -np.inf, 1], "infinite in 1 rows"),
        ("poisson", [1, 0, 2], [0, 1], "offset has 2"),
        ("poisson", [1, 0, 2], ["a", "b", "c"], "not numbers"),
        ("log_loss", [1, 0, 2], [0, 1, 0], "one column per class"),
    ],
)
def test_invalid_targets_and_offsets_are_rejected(loss, y, offset, message):
    with pytest.raises(xt.ExactreeError, match=message):
        make_booster(loss).fit([[0], [1], [2]], y, offset=offset)


@pytest.mark.parametrize("loss", ["poisson", "quantile", "log_loss"])
def test_an_offset_column_equals_an_array_and_is_saved(loss, tmp_path):
    X, y = make_claims(loss)
    features, offset = X.drop_columns(OFFSET), X[OFFSET].to_numpy()
    by_name = make_booster(loss, n_estimators=3).fit(X, y, offset=OFFSET)
    by_array = make_booster(loss, n_estimators=3).fit(features, y, offset=offset)
    assert_same_model(by_name, by_array)
    expected = by_array.predict(features, offset=offset)
    by_name.save(tmp_path / "model.tree")
    loaded = xt.load(tmp_path / "model.tree")
    np.testing.assert_array_equal([*loaded.staged_predict(X)][-1], expected)
    assert loaded.score(X, y) == by_array.score(features, y, offset=offset)
    assert loaded.apply(features).shape[:2] == (300, 3)
    assert loaded.estimators_[0].predict(features).shape == (300,)
    by_array.report(tmp_path / "report.html", features, y, offset=offset)
    assert "s offset, plus one step" in (tmp_path / "report.html").read_text()
    for call, message in [
        (lambda: loaded.predict(features), OFFSET),
        (lambda: by_array.predict(features), "Pass offset"),
        (lambda: by_array.predict(features, offset=offset[1:]), "offset has 299"),
        (loaded.to_sklearn, "no per-row offset"),
    ]:
        with pytest.raises(xt.ExactreeError, match=message):
            call()


def test_shap_values_and_the_offset_sum_to_the_logarithm_of_the_prediction():
    X, y = make_claims("poisson")
    model = make_booster("poisson", n_estimators=3).fit(X, y, offset=OFFSET)
    shap = model.shap_values(X.drop_columns(OFFSET))
    total = shap.base + shap.values.sum(axis=1) + X[OFFSET].to_numpy()
    np.testing.assert_allclose(np.exp(total), model.predict(X))
    assert shap.scale == "log-value"


def test_an_init_estimator_is_an_offset(tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 3))
    y = X @ [1, 2, 3] + (X[:, 0] > 0)
    model = xt.GradientBoostingRegressor(n_estimators=3, init=LinearRegression()).fit(X, y)
    offset = model.init_.predict(X)
    expected = xt.GradientBoostingRegressor(n_estimators=3, init="zero").fit(X, y, offset=offset)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X, offset=offset))
    with pytest.raises(xt.ParameterError, match="cannot hold the init estimator"):
        model.save(tmp_path / "model.tree")
    classes = np.digitize(y, [-2, 1])
    actual, expected = (
        xt.GradientBoostingClassifier(n_estimators=2, init=init, min_samples_leaf=10).fit(
            X, classes
        )
        for init in (DummyClassifier(), None)
    )
    np.testing.assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), 1e-5)


def test_class_weight_multiplies_the_training_and_validation_weights():
    X, y, _ = make_dataset(0, 200, 3)
    weights, model = np.array([1, 5, 2])[y], xt.GradientBoostingClassifier(n_estimators=2)
    expected = model.fit(X, y, weights, validation=(X, y, weights))
    actual = xt.GradientBoostingClassifier(n_estimators=2, class_weight={1: 5, 2: 2})
    assert_same_model(actual.fit(X, y, validation=(X, y)), expected, ignore=["class fractions"])


def test_out_of_bag_scores_are_the_loss_of_the_rows_that_a_tree_does_not_use():
    X = np.arange(60)[:, None]
    # Each sampled row gets its own leaf, so the tree predicts exactly those rows.
    model = xt.GradientBoostingRegressor(n_estimators=1, subsample=0.5, max_depth=None)
    y = X[:, 0] ** 2.0
    steps = model.fit(X, y).estimators_[0, 0].predict(X)
    is_unseen = ~np.isclose(steps, y - y.mean())
    before, after = (np.mean((y - p)[is_unseen] ** 2) for p in (y.mean(), model.predict(X)))
    assert is_unseen.sum() == 30
    assert [model.oob_score_, *model.oob_improvement_] == pytest.approx([after, before - after])
    assert not hasattr(model.set_params(subsample=1.0).fit(X, y), "oob_scores_")


def test_a_monitor_sees_each_iteration_and_can_stop_the_fit():
    (X, y, _), seen = make_dataset(0, 100, 3), []

    def monitor(iteration, estimator, losses):
        seen.append(log_loss(y, estimator.predict_proba(X)))
        assert losses == {"training loss": estimator.train_score_[iteration]}
        return iteration == 2

    model = xt.GradientBoostingClassifier().fit(X, y, monitor=monitor)
    np.testing.assert_allclose(seen, model.train_score_)
    trees = model.estimators_
    assert (trees.shape, len(trees), trees[2, 1]) == ((3, 3), 9, trees[7])
    np.testing.assert_array_equal(model.apply(X)[:, 2, 1], trees[2, 1].apply(X))
    assert [*trees[:, 0]] == trees[::3]
