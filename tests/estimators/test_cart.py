"""CART's pruning, selection, surrogates, priors and costs; AID; the ranked searches."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from tables import TASKS, assert_same_model, make_column, make_dataset, make_decision_tree

import exactree
from exactree import AIDRegressor, CARTClassifier, CARTRegressor, DecisionTreeClassifier


def make_cart(n_classes, **parameters):
    return (CARTClassifier if n_classes else CARTRegressor)(**parameters)


def test_iris_gives_the_published_pruning_table(backend):
    model = CARTClassifier(backend=backend).fit(*load_iris(return_X_y=True))
    table = model.pruning_table_.to_pydict()
    assert table["cp"] == pytest.approx([0.5, 0.44, 0.01])
    assert table["train_error"] == pytest.approx([100 / 150, 50 / 150, 6 / 150])
    assert (table["n_leaves"], table["chosen"]) == ([1, 2, 3], [False, False, True])


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_risk_bound_skips_only_splits_that_pruning_would_remove(n_classes):
    dataset = make_dataset(1, 600, n_classes, n_categories=5)
    unrestricted = make_cart(n_classes, cp=0, select="none").fit(*dataset)
    for cp in (0.003, 0.01, 0.05):
        bounded = make_cart(n_classes, cp=cp, select="none").fit(*dataset)
        np.testing.assert_array_equal(
            bounded.apply(dataset.X), unrestricted.prune(cp=cp).apply(dataset.X)
        )


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3)], ids=["k_fold", "by_time"])
def test_cv_errors_are_those_of_refitting_each_fold(n_classes, cv):
    X, y, _ = make_dataset(2, 400, n_classes, n_categories=4)
    table = make_cart(n_classes, cv=cv).fit(X, y).pruning_table_.to_pydict()
    alphas = np.multiply(table["cp"], table["train_error"][0])
    geometric_means, losses = np.append(10 * alphas[0], np.sqrt(alphas[1:] * alphas[:-1])), []
    for train, test in cv.split(y):
        fold = make_cart(n_classes, cp=0, select="none").fit(X.take(train), y[train])
        root = fold.pruning_table_["train_error"][0].as_py()
        predicted = np.array(
            [fold.prune(cp=a / root).predict(X.take(test)) for a in geometric_means]
        )
        losses.append((predicted - y[test]) ** 2)
    losses = np.concatenate(losses, axis=1)
    assert len(alphas) > 3
    assert table["cv_error"] == pytest.approx(losses.mean(axis=1))
    assert table["cv_standard_error"] == pytest.approx(stats.sem(losses, axis=1, ddof=0))


def test_1se_selects_the_smallest_subtree_within_one_standard_error():
    dataset = make_dataset(0, 1500, 2)
    one_se, best = (CARTClassifier(cp=0.001, select=rule).fit(*dataset) for rule in ("1se", "min"))
    n_leaves, error, standard_error = map(
        np.array, best.pruning_table_.select(["n_leaves", "cv_error", "cv_standard_error"])
    )
    assert best.get_n_leaves() == n_leaves[error.argmin()]
    is_within_one_se = error <= error.min() + standard_error[error.argmin()]
    assert (
        one_se.get_n_leaves() == n_leaves[is_within_one_se][0] < best.get_n_leaves() < n_leaves[-1]
    )


def test_folds_on_threads_give_the_same_table(monkeypatch):
    dataset = make_dataset(0, 500, 0, "fractional", n_categories=5)
    expected = CARTRegressor(n_jobs=1).fit(*dataset)
    monkeypatch.setattr("exactree.training.cart.MIN_ROWS_FOR_THREADS", 0)
    assert_same_model(CARTRegressor(n_jobs=3).fit(*dataset), expected)


def test_noise_is_pruned_to_the_root():
    rng = np.random.default_rng(0)
    assert CARTRegressor().fit(rng.normal(size=(300, 5)), rng.normal(size=300)).get_n_leaves() == 1


def test_a_saved_model_can_be_pruned_to_any_row(tmp_path):
    X, y, _ = make_dataset(3, 500, 3)
    CARTClassifier(cp=0.002).fit(X, y).save(tmp_path / "model")
    model = exactree.load(tmp_path / "model")
    for index, row in enumerate(model.pruning_table_.to_pylist()):
        pruned = model.prune(index)
        assert pruned.get_n_leaves() == row["n_leaves"]
        assert pruned.evaluate(X, y).error == pytest.approx(row["train_error"])
        assert pruned.pruning_table_["chosen"][index].as_py()
    with pytest.raises(exactree.ParameterError, match="either a row"):
        model.prune(99)


def test_a_test_sample_scores_and_selects_subtrees(backend):
    (X, y, _), test = make_dataset(4, 400, 0), make_dataset(5, 300, 0, "fractional")
    model = CARTRegressor(cv=None, select="min", backend=backend).fit(X, y, validation=test)
    errors = [model.prune(row).evaluate(*test) for row in range(len(model.pruning_table_))]
    table = model.pruning_table_.to_pydict()
    assert table["test_error"] == pytest.approx([each.error for each in errors])
    assert table["test_standard_error"] == pytest.approx([each.standard_error for each in errors])
    assert table["chosen"].index(True) == np.argmin(table["test_error"])


def test_validation_fraction_rows_are_excluded_from_growth():
    X, y, _ = make_dataset(4, 400, 2)
    model = CARTClassifier(validation_fraction=0.25).fit(X, y)
    assert (model.tree_.n_node_samples[0], model.tree_.value[0, 0, 0]) == (300, 0.5)
    assert {"test_error", "cv_error"} <= set(model.pruning_table_.column_names)


def test_selection_without_an_error_estimate_is_rejected():
    with pytest.raises(exactree.ParameterError, match="needs cv or a test sample"):
        CARTClassifier(cv=None).fit(make_column([0, 1]), [0, 1])


@pytest.mark.parametrize("cv", [KFold(500), [([0, 1], [999])], GroupKFold(3)])
def test_an_invalid_cv_raises_parameter_error(cv):
    with pytest.raises(exactree.ParameterError, match="cv cannot divide 400 rows"):
        CARTClassifier(cv=cv).fit(*make_dataset(4, 400, 2))


def test_groups_prevent_leakage_between_folds():
    rng = np.random.default_rng(0)
    subject = np.arange(40).repeat(20)
    X = pa.table({"trait": rng.normal(size=40)[subject], "subject": subject})
    X = X.append_column("y", [rng.normal(size=40)[subject]])
    grouped = CARTRegressor(cv=GroupKFold(5)).fit(X, "y", groups="subject")
    assert grouped.shap_values(X).features == ["trait"]
    assert (
        grouped.get_n_leaves() == 1 < CARTRegressor(ignore=["subject"]).fit(X, "y").get_n_leaves()
    )


@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_split_is_kept_only_if_significant_in_the_test_sample(n_classes):
    X, y = make_column([0, 1] * 30), np.array([0, 1] * 30)
    X_test, y_test = make_column([0] * 20 + [1] * 20), np.repeat([0, 1, 0, 1], [14, 6, 7, 13])
    p = stats.f_oneway(y_test[:20], y_test[20:]).pvalue
    if n_classes:
        p = stats.chi2_contingency([[14, 6], [7, 13]], correction=False).pvalue
    for alpha, n_leaves in ((p * 1.01, 2), (p * 0.99, 1)):
        model = make_cart(n_classes, select="none", significance=alpha)
        assert model.fit(X, y, validation=(X_test, y_test)).get_n_leaves() == n_leaves


def test_surrogates_assign_rows_with_missing_values_and_add_importance(backend):
    x = np.arange(100.0)
    mirrored = np.where(np.isin(x, [3, 4, 5]), -200, -x)
    category = np.where((x < 30) | np.isin(x, range(90, 96)), "low", "high")
    X = pa.table({"x": np.where(x == 10, np.nan, x), "mirrored": mirrored, "category": category})
    model = CARTClassifier(select="none", backend=backend).fit(X, x >= 30)
    conditions = model.model_.trees[0].nodes.conditions.items
    assert conditions.feature.tolist() == [0, 1, 2]
    assert conditions.statistics[1:] == pytest.approx(
        np.array([[96 / 99, 26 / 29], [93 / 99, 23 / 29]])
    )
    assert model.tree_.n_node_samples.tolist() == [100, 30, 70]
    assert model.feature_importances_ == pytest.approx(np.array([29, 26, 23]) / 78)
    X_new = {
        "x": [None] * 4,
        "mirrored": [-1, -99, None, None],
        "category": ["high", "low", "low", None],
    }
    assert model.predict(pa.table(X_new)).tolist() == [False, True, False, True]


def test_priors_act_as_class_weights():
    X, y, _ = make_dataset(6, 500, 4)
    y = y == 0
    equal = CARTClassifier(priors="equal", select="none", max_surrogates=0)
    balanced = CARTClassifier(class_weight="balanced", select="none", max_surrogates=0)
    X = pa.table({name: X[name].fill_null(0) for name in X.column_names})
    np.testing.assert_allclose(
        equal.fit(X, y).predict_proba(X), balanced.fit(X, y).predict_proba(X)
    )
    by_class = CARTClassifier(priors={True: 0.9, False: 0.1}).fit(X, y)
    assert by_class.tree_.value[0, 0] == pytest.approx([0.1, 0.9])
    assert by_class.pruning_table_["cv_error"][0].as_py() == pytest.approx(0.1)


def test_costs_change_splits_labels_and_risk(backend, tmp_path):
    x = np.repeat([0, 1, 2], 40)
    y = np.concatenate([np.arange(40) < n_positive for n_positive in (0, 12, 36)]) * 1
    parameters = {"select": "none", "max_depth": 1, "backend": backend}
    assert CARTClassifier(**parameters).fit(make_column(x), y).tree_.threshold[0] == 1.5
    CARTClassifier(costs=[[0, 1], [8, 0]], **parameters).fit(make_column(x), y).save(
        tmp_path / "model"
    )
    cost_sensitive = exactree.load(tmp_path / "model")
    assert cost_sensitive.tree_.threshold[0] == 0.5
    assert cost_sensitive.predict_proba([[1]])[0] == pytest.approx([0.4, 0.6])
    assert cost_sensitive.pruning_table_["train_error"].to_pylist() == pytest.approx(
        [72 / 120, 32 / 120]
    )
    assert cost_sensitive.prune(0).predict([[0]]).tolist() == [1]  # the minority class, at 40%


@pytest.mark.parametrize(
    "invalid_parameters",
    [{"priors": [0.5, 0.6]}, {"priors": {0: 1}}, {"costs": [[0, 1]]}, {"costs": [[1, 1], [1, 0]]}],
)
def test_errors_name_invalid_priors_and_costs(invalid_parameters):
    with pytest.raises(exactree.ParameterError, match=next(iter(invalid_parameters))):
        CARTClassifier(**invalid_parameters).fit(make_column([0, 1]), [0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_twoing_finds_the_best_two_superclasses(backend, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.permutation(90), np.eye(6)[rng.integers(0, 6, 90)]
    scores = [
        t * (90 - t) * abs(y[x < t].mean(axis=0) - y[x >= t].mean(axis=0)).sum() ** 2
        for t in range(1, 90)
    ]
    model = DecisionTreeClassifier(criterion="twoing", max_depth=1, backend=backend)
    threshold = model.fit(make_column(x), y.argmax(axis=1)).tree_.threshold[0]
    assert scores[int(threshold)] == pytest.approx(max(scores))


@pytest.mark.parametrize("weighting", ["none", "fractional"])
@pytest.mark.parametrize(("criterion", "n_classes"), [*TASKS, ("twoing", 4)])
def test_fast_gives_the_exhaustive_tree(backend, criterion, n_classes, weighting):
    X, y, weights = make_dataset(n_classes, 300, n_classes, weighting, n_categories=5)
    X = X.append_column("tied_copy", X["tied"]).append_column("coarse", [np.arange(300) % 2])
    fast = make_decision_tree(criterion, split_search="fast", backend=backend).fit(X, y, weights)
    exhaustive = make_decision_tree(criterion, backend=backend).fit(X, y, weights)
    assert_same_model(fast, exhaustive, ignore=["nodes.rivals", "candidates"])
    assert 0 < fast.n_candidates_skipped_ < fast.n_candidates_


def test_ranked_searches_count_the_candidate_thresholds_of_every_feature(backend):
    x = np.arange(20.0)
    X = np.stack([x // 2, x, -x, np.where(x == 3, np.nan, x), np.where(x == 5, 6, x)], axis=1)
    model = make_decision_tree("gini", split_search="two_stage", max_depth=1, backend=backend)
    model.fit(X, x % 2)
    assert (model.n_candidates_, model.n_candidates_skipped_) == (9 + 3 * 19 + 18, 9 + 18)


def test_fast_gives_the_exhaustive_cart():
    dataset = make_dataset(0, 400, 3, n_categories=6)
    fast, exhaustive = (
        CARTClassifier(split_search=s).fit(*dataset) for s in ("fast", "exhaustive")
    )
    assert_same_model(fast, exhaustive, ignore=["nodes.rivals", "candidates"])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_two_stage_searches_the_features_with_the_highest_global_index(backend, criterion):
    y = np.arange(40) // 5 % 2
    high_index, high_gain = np.arange(40) // 5, np.where(np.arange(40) % 10 == 0, 1 - y, y)

    def fit_root_feature(columns, **parameters):
        model = make_decision_tree(
            criterion, split_search="two_stage", backend=backend, **parameters
        )
        return model.fit(np.stack(columns, axis=1), y).tree_.feature[0]

    assert fit_root_feature([high_index, high_gain]) == 0
    assert fit_root_feature([high_index, high_gain], two_stage_features=2) == 1
    assert fit_root_feature([high_index, high_gain], two_stage_features=1.0) == 1
    # Both features have a global index of 1, so both are searched.
    assert fit_root_feature([np.arange(40), y * 100 + np.arange(40)]) == 1


def test_aid_splits_the_group_with_the_largest_sum_of_squares_first(backend):
    # The left group has the larger gain, and the right has the larger sum of squares.
    y = np.concatenate([np.repeat([0, 2], 30), 50 + np.tile([-5, 5], 30) + np.repeat([0, 1], 30)])
    model = AIDRegressor(min_group_share=0, min_reduction=0, max_groups=3, backend=backend)
    assert model.fit(make_column(range(120)), y).tree_.n_children.tolist() == [2, 0, 2, 0, 0]


def test_aid_applies_its_stopping_criteria():
    X, y, _ = make_dataset(0, 2000, 0, n_categories=6)
    tree = AIDRegressor(min_group_share=0.1, min_reduction=0.01).fit(X, y).tree_
    fraction = tree.impurity * tree.n_node_samples / (tree.impurity[0] * 2000)
    inner = tree.children_left >= 0
    reduction = fraction - fraction[tree.children_left] - fraction[tree.children_right]
    assert inner.sum() > 3
    assert (fraction[inner] >= 0.1).all()
    assert (reduction[inner] >= 0.01).all()
    unrestricted = AIDRegressor(min_group_share=0, min_reduction=0).fit(X, y)
    assert (unrestricted.get_n_leaves(), unrestricted.tree_.n_node_samples.min()) == (50, 25)


def test_aid_groups_free_predictors_in_any_order_and_monotonic_ones_by_value():
    X, y = make_column(np.arange(300) % 3), np.arange(300) % 3 == 1
    assert AIDRegressor(categorical=[0]).fit(X, y).get_n_leaves() == 2
    assert AIDRegressor().fit(X, y).get_n_leaves() == 3


@pytest.mark.parametrize("ignore", ["wide", np.array(["wide", "narrow"])])
def test_the_groups_column_is_ignored_in_addition_to_ignore(ignore):
    X, y, _ = make_dataset(0, 60, 2)
    X = X.append_column("site", pa.array(np.arange(60) % 3))
    model = CARTClassifier(cv=GroupKFold(3), ignore=ignore).fit(X, y, groups="site")
    assert not {"wide", "site"} & set(model.shap_values(X).features)
