"""Under `categorical_search="auto"`, many categories help if informative, and never harm."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from large_cases import fit_with_minimum_memory, write_parquet
from sklearn.base import clone, is_classifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from tables import WEIGHTINGS, assert_same_model, make_dataset

import exactree as xt
from exactree.cli.cross_validation import cross_validate
from exactree.growth.ranking.ranks import CategoryRanking
from exactree.growth.ranking.sums import CategoryRows, Folds
from exactree.training.ranked_features import MAX_EXACT_CATEGORIES

pytestmark = pytest.mark.filterwarnings("ignore::exactree.DataWarning")

METHODS = {
    "tree": xt.DecisionTreeClassifier(),
    "regression_tree": xt.DecisionTreeRegressor(max_depth=6),
    "cart": xt.CARTClassifier(cv=3),
    "forest": xt.RandomForestRegressor(5, max_depth=5),
    "bagging": xt.BaggingClassifier(xt.CARTClassifier(select="none"), n_estimators=3),
    "adaboost": xt.AdaBoostClassifier(n_estimators=5),
    "boosting": xt.GradientBoostingClassifier(n_estimators=10),
}


def configure(estimator, **parameters):
    return clone(estimator).set_params(**{"backend": "numpy"} | parameters)


def to_names(codes):
    return pa.array([f"c{code}" for code in codes])


def make_effect_table(n_rows, n_categories, effect_size, seed=0):
    """Return (X, y), where y is x, plus the effect of `code`, plus noise."""
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=n_rows), rng.integers(n_categories, size=n_rows)
    y = x + effect_size * rng.normal(size=n_categories)[codes] + rng.normal(size=n_rows)
    return pa.table({"x": x, "code": to_names(codes)}), y


def compute_held_out_score(estimator, X, y):
    half = len(y) // 2
    if not is_classifier(estimator):
        return estimator.fit(X[:half], y[:half]).score(X[half:], y[half:])
    probabilities = estimator.fit(X[:half], y[:half] > 0).predict_proba(X[half:])
    return roc_auc_score(y[half:] > 0, probabilities[:, 1])


@pytest.mark.parametrize("n_categories", [50, 2_000, 50_000])
@pytest.mark.parametrize("name", METHODS)
def test_a_column_of_noise_costs_nothing(name, n_categories):
    X, y = make_effect_table(3000, n_categories, effect_size=0)
    without = compute_held_out_score(configure(METHODS[name], features=["x"]), X, y)
    estimator = configure(METHODS[name], categorical=["code"])
    assert compute_held_out_score(estimator, X, y) >= without - 0.01
    assert estimator.feature_importances_[1] == 0


@pytest.mark.parametrize("max_features", ["sqrt", 1, None])
def test_a_column_of_noise_does_not_change_a_forest(backend, max_features):
    X, y, _ = make_dataset(0, 400, 2)
    noisy = X.append_column("noise", to_names(np.random.default_rng(0).integers(50, size=400)))
    forest = xt.RandomForestClassifier(3, max_depth=3, max_features=max_features, backend=backend)
    assert_same_model(clone(forest).fit(noisy, y), forest.fit(X, y))


@pytest.mark.parametrize("name", METHODS)
def test_an_informative_column_helps(name):
    X, y = make_effect_table(4000, 300, effect_size=1.5)
    without = compute_held_out_score(configure(METHODS[name], features=["x"]), X, y)
    assert compute_held_out_score(configure(METHODS[name]), X, y) > without + 0.05


def test_missing_values_stay_informative_where_the_categories_are_noise(tmp_path):
    X, y = make_effect_table(2000, 100, effect_size=0)
    is_missing = np.arange(2000) % 3 == 0
    X = X.set_column(1, "code", pc.if_else(is_missing, None, X["code"]))
    tree = xt.DecisionTreeRegressor(features=["code"], backend="numpy")
    assert tree.fit(X, y).get_n_leaves() == 1
    tree.fit(X, y + is_missing).save(tmp_path / "model.tree")
    tree = xt.load(tmp_path / "model.tree")
    assert tree.get_n_leaves() == 2
    np.testing.assert_array_equal(tree.predict(X) > 0.5, is_missing)
    assert "code is present" in tree.export_text()
    assert "code is missing" in tree.to_json()


def test_leaf_values_do_not_overfit():
    X, y = make_effect_table(8000, 1300, effect_size=0.7)

    def compute_optimism(search):
        tree = xt.DecisionTreeRegressor(
            max_depth=1, features=["code"], categorical_search=search, backend="numpy"
        )
        leaves = tree.fit(X[:4000], y[:4000]).apply(X[4000:])
        is_seen = pc.is_in(X["code"][4000:], X["code"][:4000].unique()).to_numpy()
        means = [y[4000:][is_seen & (leaves == leaf)].mean() for leaf in (1, 2)]
        return np.diff(tree.tree_.value[1:, 0, 0])[0] - np.diff(means)[0]

    assert abs(compute_optimism("auto")) < 0.15
    assert abs(compute_optimism("exact")) > 0.6


@pytest.mark.parametrize("n_classes", [2, 3, 10, 100])
def test_every_class_is_found(n_classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=8000)
    y = np.where(rng.random(8000) < 0.7, codes % n_classes, rng.integers(n_classes, size=8000))
    tree = xt.DecisionTreeClassifier(min_samples_leaf=5, backend="numpy")
    tree.fit({"code": to_names(codes)}, y)
    predicted = tree.predict({"code": to_names(range(200))})
    assert (predicted == np.arange(200) % n_classes).mean() > 0.98


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_a_rank_does_not_depend_on_the_targets_of_its_fold(n_classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=1500)
    target = np.where(rng.random(1500) < 0.6, codes, rng.integers(100, size=1500))
    target = target % n_classes if n_classes else target / 100
    rows = CategoryRows(codes=codes, n_categories=100, target=target, weights=rng.random(1500))
    ranking, in_fold = CategoryRanking.from_rows(rows, n_classes), Folds.draw(rows, 0).fold == 3
    changed = rows._replace(target=np.where(in_fold, np.roll(target, 1), target))
    before, after = (ranking.compute_out_of_fold_ranks(each, 0) for each in (rows, changed))
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert (before != after).any()


@pytest.mark.parametrize("n_classes", [2, 6])
def test_noise_is_rarely_significant(n_classes):
    rng = np.random.default_rng(0)

    def is_significant():
        rows = CategoryRows(
            codes=rng.zipf(1.3, 1000) % 200,
            n_categories=200,
            target=(rng.geometric(0.7, 1000) - 1) % n_classes,
            weights=rng.random(1000),
        )
        return CategoryRanking.from_rows(rows, n_classes) is not None

    assert sum(is_significant() for _ in range(300)) <= 5


@pytest.mark.parametrize("name", METHODS)
def test_few_categories_are_searched_exactly(name):
    X, y = make_effect_table(600, MAX_EXACT_CATEGORIES, effect_size=1)
    y = y > 0 if is_classifier(METHODS[name]) else y
    exact = configure(METHODS[name], categorical_search="exact")
    assert_same_model(configure(METHODS[name]).fit(X, y), exact.fit(X, y))


@pytest.mark.parametrize(
    "estimator",
    [
        *(clone(method).set_params(categorical_search="exact") for method in METHODS.values()),
        xt.BaggingClassifier(xt.DecisionTreeClassifier(categorical_search="exact"), n_estimators=2),
        xt.AdaBoostClassifier(xt.C45Classifier(), n_estimators=2),
        xt.ID3Classifier(features=["code"]),
        xt.CHAIDClassifier(),
        xt.AIDRegressor(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_exact_search_and_published_methods_use_each_rows_own_category(estimator):
    X, y = make_effect_table(600, MAX_EXACT_CATEGORIES + 1, effect_size=2)
    y = y > 0 if is_classifier(estimator) else y
    assert not configure(estimator).fit(X, y).model_.schema.is_ranked.any()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(
    ("name", "n_classes"), [("forest", 0), ("cart", 4), ("boosting", 2), ("tree", 7)]
)
def test_every_backend_fits_the_same_model(fast_backend, name, n_classes, weighting):
    dataset = make_dataset(1, 900, n_classes, weighting, n_categories=40)
    estimator = configure(METHODS[name], max_depth=3)
    expected = clone(estimator).fit(*dataset)
    assert expected.feature_importances_[-1] > 0
    actual = estimator.set_params(backend=fast_backend).fit(*dataset)
    assert_same_model(actual, expected)
    assert actual.model_.schema == expected.model_.schema


def test_device_input_fits_the_same_model(cuda):
    import cupy

    rng = np.random.default_rng(0)
    X = rng.integers(50, size=(600, 2)).astype(np.float32)
    y, weights = X[:, 0] % 7 + rng.normal(size=600), rng.random(600)
    tree = xt.DecisionTreeRegressor(max_depth=3, categorical=[0])
    on_device = clone(tree).fit(*map(cupy.asarray, (X, y, weights)))
    assert_same_model(on_device, configure(tree).fit(X, y, weights))
    assert on_device.feature_importances_[0] > 0.9


@pytest.mark.parametrize(("name", "n_classes"), [("cart", 3), ("boosting", 2)])
def test_an_out_of_core_fit_gives_the_same_model(name, n_classes, tmp_path):
    arguments = write_parquet(make_dataset(1, 2000, n_classes, "fractional", 60), tmp_path)
    estimator = configure(METHODS[name], max_depth=3)
    actual = fit_with_minimum_memory(estimator, *arguments)
    assert_same_model(actual, estimator.fit(*arguments))
    assert actual.model_.schema == estimator.model_.schema


def test_weights_of_zero_drop_rows_and_scales_have_no_effect():
    X, y = make_effect_table(1000, 80, effect_size=1)
    tree = xt.DecisionTreeRegressor(max_depth=4, backend="numpy")
    is_kept = np.arange(1000) % 3 > 0
    expected = clone(tree).fit(X.filter(is_kept), y[is_kept]).apply(X)
    for scale in (1, 1e-200, 1e200):
        np.testing.assert_array_equal(tree.fit(X, y, is_kept * scale).apply(X), expected)
    np.testing.assert_array_equal(tree.fit(X, 1e6 + y / 8, is_kept).apply(X), expected)


def test_weights_decide_the_ranks():
    codes, is_heavy = np.arange(2000) // 40, np.arange(2000) % 4 == 0
    y = (codes % 2 == 0) == is_heavy  # the light majority of a category has the other class
    stump = xt.DecisionTreeClassifier(max_depth=1, backend="numpy")
    stump.fit({"code": to_names(codes)}, y, np.where(is_heavy, 3, 1e-3))
    assert stump.score({"code": to_names(codes[is_heavy])}, y[is_heavy]) == 1


def test_an_outlier_does_not_hide_the_categories():
    codes = np.arange(1000) % 50
    y = np.append(codes[:-1] % 2, 1e15)
    tree = xt.DecisionTreeRegressor(backend="numpy").fit({"code": to_names(codes)}, y)
    assert (tree.predict({"code": to_names(range(0, 50, 2))}) == 0).all()


@pytest.mark.parametrize("y", [np.full(400, 0.1), np.zeros(400)])
def test_a_constant_target_stores_no_category(y):
    X = {"code": to_names(np.arange(400) % 50)}
    weights = np.random.default_rng(0).random(400)
    tree = xt.DecisionTreeRegressor(backend="numpy").fit(X, y, weights)
    assert tree.get_n_leaves() == 1


def test_grouped_folds_do_not_see_their_own_categories():
    X, y = make_effect_table(2000, 100, effect_size=3)
    model = xt.CARTRegressor(cv=GroupKFold(4), features=["code"], select="min", backend="numpy")
    errors = model.fit(X, y, groups=X["code"].to_numpy()).pruning_table_["cv_error"].to_numpy()
    assert errors.min() > 0.9 * errors[0]
    errors = model.set_params(cv=4).fit(X, y).pruning_table_["cv_error"].to_numpy()
    assert errors.min() < 0.4 * errors[0]


def test_validation_rows_are_ranked_as_in_prediction():
    X, y = make_effect_table(2000, 300, effect_size=2)
    booster = xt.GradientBoostingRegressor(n_estimators=5, backend="numpy")
    booster.fit(X[:1000], y[:1000], validation=(X[1000:], y[1000:]))
    error = booster.evaluate(X[1000:], y[1000:]).error
    assert booster.validation_score_[-1] == pytest.approx(error)


def test_cross_validation_of_a_table_matches_its_categories_to_the_models():
    X, y = make_effect_table(2000, 100, effect_size=3)
    tree = xt.DecisionTreeRegressor(max_depth=4, backend="numpy")
    assert cross_validate(tree, tree.read(X, y), 3, None).score > 0.7


@pytest.fixture(scope="module")
def ranked_case():
    X, y = make_effect_table(1500, 60, effect_size=2)
    X = X.set_column(1, "code", pc.if_else(np.arange(1500) % 20 == 0, None, X["code"]))
    return xt.DecisionTreeRegressor(max_depth=4, backend="numpy").fit(X, y), X


def test_splits_are_displayed_as_subsets(ranked_case):
    tree, X = ranked_case
    assert tree.tree_.feature[0] == 1
    assert np.isnan(tree.tree_.threshold[0])
    for text in (tree.export_text(), tree.to_dot(), tree.to_svg()):
        assert "code in {c" in text
        assert "code <" not in text
    assert "(in {c" in tree.explain(X[1:2])[0]
    shap = tree.shap_values(X)
    np.testing.assert_allclose(shap.base + shap.values.sum(axis=1), tree.predict(X), atol=1e-9)


def test_a_branch_lists_only_the_categories_that_reach_it():
    codes = np.arange(400) % 40
    y = np.digitize(codes, [2, 4]) * (1 + (codes > 3))
    tree = xt.DecisionTreeRegressor(backend="numpy").fit({"code": to_names(codes)}, y)
    for text in (tree.export_text(), tree.to_json()):
        assert "code in {c0, c1}" in text
        assert "code in {c2, c3}" in text


def test_rules_list_the_categories_that_reach_each_leaf(ranked_case):
    tree, X = ranked_case
    X = X.drop_null()
    leaves, codes = tree.apply(X), X["code"].to_numpy()
    for rule in tree.rules().to_pylist():
        is_matched = np.ones(len(X), bool)
        for condition in rule["conditions"]:
            if condition["column"] == "code":
                is_matched &= np.isin(codes, condition["levels"] or [])
            else:
                is_matched &= X["x"].to_numpy() >= float(condition["low"] or "-inf")
                is_matched &= X["x"].to_numpy() < float(condition["high"] or "inf")
        np.testing.assert_array_equal(is_matched, leaves == rule["leaf"])


def test_json_lists_the_categories_of_each_branch(ranked_case):
    tree, X = ranked_case
    X, record = X.drop_null(), json.loads(tree.to_json())
    assert record["features"][1]["kind"] == "nominal"
    (split,) = record["trees"][0]["nodes"][0]["tests"]
    branches = dict(zip(split["levels"], split["branches"], strict=True))
    expected = [branches.get(code, split["otherwise"]) for code in X["code"].to_pylist()]
    assert tree.decision_path(X)[:, 2].toarray().ravel().tolist() == expected


def test_an_unseen_category_is_missing_also_after_loading(ranked_case, tmp_path):
    tree, X = ranked_case
    tree.save(tmp_path / "model.tree")
    loaded = xt.load(tmp_path / "model.tree")
    assert loaded.export_text() == tree.export_text()
    np.testing.assert_array_equal(loaded.predict(X), tree.predict(X))
    with pytest.warns(xt.DataWarning, match="1 in 'code'"):
        unseen, missing = loaded.predict({"x": [0.0, 0.0], "code": ["new", None]})
    assert unseen == missing
