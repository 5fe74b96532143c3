"""`segments` describes each leaf as a direct computation on its rows does."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from scipy import stats
from sklearn.base import clone, is_classifier

import exactree as xt


def make_loans(seed, n_rows=3000):
    rng = np.random.default_rng(seed)
    debt, region = rng.normal(size=n_rows), rng.choice([*"NESW"], n_rows)
    is_bad = rng.random(n_rows) < 0.02 + 0.2 * (debt > 1) + 0.05 * (region == "N")
    return pa.table({"debt": debt, "region": region, "status": np.where(is_bad, "bad", "good")})


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 170)


@pytest.mark.parametrize("name", ["tree", "regression_tree", "c45", "chaid", "cart", "id3"])
def test_given_rows_match_apply_and_scipy(name):
    X, y, _ = make_dataset_for(name)
    model = clone(ESTIMATORS[name]).set_params(backend="numpy").fit(X[:300], y[:300])
    X, y = X[150:], np.asarray(y[150:])
    segments = model.segments(X, y, confidence_level=0.9)
    leaves = model.apply(X)
    values = (y.astype(str) == segments.pos_label) * 1 if is_classifier(model) else y - y.min() + 1
    if not is_classifier(model):  # so that lift is defined
        segments = model.segments(X, values, confidence_level=0.9)
    mean_name, seen = "rate" if is_classifier(model) else "mean", np.zeros(len(y), bool)
    assert sorted(segments.table["leaf"].to_pylist()) == model.rules()["leaf"].to_pylist()
    for row in segments.table.to_pylist():
        sample, seen = values[leaves == row["leaf"]], seen | (leaves == row["leaf"])
        assert row["n_rows"] == len(sample)
        assert row["cumulative_support"] == pytest.approx(seen.mean())
        assert row["cumulative_gain"] == pytest.approx(values[seen].sum() / values.sum())
        if not len(sample):
            assert (row[mean_name], row["lift"], row["ci_low"]) == (None, None, None)
            continue
        assert (row[mean_name], row["lift"]) == pytest.approx(
            (sample.mean(), sample.mean() / values.mean())
        )
        interval = (None, None)
        if is_classifier(model):
            interval = stats.binomtest(sample.sum(), len(sample)).proportion_ci(0.9, "wilson")
        elif len(sample) > 1:
            interval = stats.ttest_1samp(sample, 0).confidence_interval(0.9)
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(tuple(interval))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        xt.CHAIDClassifier(),
        xt.DecisionTreeClassifier(max_depth=3, class_weight="balanced"),
        xt.CARTClassifier(priors="equal", class_weight={"bad": 3}, costs=[[0, 2], [1, 0]], cv=2),
        xt.C45Classifier(laplace=True, collapse=False, prune=False, max_depth=2),
    ],
)
def test_training_figures_are_those_of_the_training_rows(estimator, is_weighted, tmp_path):
    loans = make_loans(0)
    weights = np.arange(len(loans)) % 3 * 0.5 if is_weighted else None
    clone(estimator).fit(loans, "status", weights).save(tmp_path / "m.tree")
    segments = xt.load(tmp_path / "m.tree").segments(loans, sample_weight=weights)
    table = segments.table.to_pydict()
    assert len(table["leaf"]) > 1
    for name in ("n_rows", "support", "rate", "lift", "cumulative_support", "cumulative_gain"):
        assert table[f"train_{name}"] == pytest.approx(table[name]), name
    assert table["train_rate"] == pytest.approx(
        sorted(table["train_rate"], reverse=True), abs=0.002
    )
    assert (segments.psi, segments.train_overall) == pytest.approx((0, segments.overall))
    assert (segments.pos_label, segments.is_weighted) == ("bad", is_weighted)


def test_training_rates_exclude_the_test_sample_of_cart():
    model = xt.CARTClassifier(class_weight="balanced", validation_fraction=0.37, select="none")
    table = model.fit(make_loans(0), "status").segments(make_loans(1)).table
    counts = np.multiply(table["train_rate"], table["train_n_rows"])
    np.testing.assert_allclose(counts, counts.round(), atol=1e-6)


def test_older_model_with_class_weights_warns():
    model = xt.DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(
        make_loans(0), "status"
    )
    model._set_model(replace(model.model_, fit_attributes={}))
    with pytest.warns(xt.DataWarning, match="include class_weight"):
        model.segments(make_loans(1))


def test_psi_measures_the_shift_between_leaves():
    model = xt.DecisionTreeRegressor().fit({"x": [0] * 50 + [1] * 50}, [0] * 50 + [1] * 50)
    shifted = model.segments({"x": [0] * 20 + [1] * 80}, np.zeros(100))
    assert shifted.psi == pytest.approx(0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5))
    emptied = model.segments({"x": [0] * 100}, np.zeros(100))
    assert emptied.table["psi"].to_pylist() == pytest.approx([0.495 * np.log(100), 0.5 * np.log(2)])


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_intervals_use_the_effective_sample_size_at_any_scale(scale):
    model = xt.DecisionTreeRegressor().fit([[0]], [0])
    y, weights = np.array([1.0, 2, 4, 9]), np.array([1.0, 1, 2, 0])
    (row,) = model.segments({"x0": [0] * 4}, y * scale, weights * scale).table.to_pylist()
    size, variance = 16 / 6, np.cov(y, aweights=weights)
    expected = stats.t.interval(0.95, size - 1, 2.75, np.sqrt(variance / size))
    assert (row["n_rows"], row["ci_low"] / scale, row["ci_high"] / scale) == pytest.approx(
        (3, *expected)
    )


def test_lift_is_null_for_means_of_both_signs():
    table = xt.DecisionTreeRegressor().fit([[0], [1]], [-1, 3]).segments([[0], [1]], [-1, 3]).table
    assert table["mean"].to_pylist() == [3, -1]
    assert table["lift"].null_count == table["cumulative_gain"].null_count == 2


def test_rule_names_every_category():
    X, y = {"code": [f"c{code:02}" for code in range(30)]}, np.arange(30) < 12
    rule = xt.DecisionTreeClassifier().fit(X, y).segments(X, y).table["rule"][0].as_py()
    assert rule == f"code in {{{', '.join(X['code'][:12])}}}"


@pytest.mark.parametrize("level", [0, 95, "high"])
def test_invalid_confidence_level_is_an_error(level):
    with pytest.raises(xt.ParameterError, match="confidence_level"):
        xt.DecisionTreeRegressor().fit([[0]], [0]).segments([[0]], [0], confidence_level=level)
