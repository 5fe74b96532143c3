"""ID3, C4.5 and CHAID."""

import math
from itertools import combinations, product

import mpmath
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from tables import assert_same_model, make_column, make_dataset

import exactree
from exactree import C45Classifier, CHAIDClassifier, CHAIDRegressor, ID3Classifier
from exactree.backends.numpy import NumpyBackend
from exactree.growth import significance
from exactree.pruning.error_based import estimate_pessimistic_errors


def make_table_from_counts(**counts):
    """Return (X, y) with the given class counts for each category. `missing` becomes null."""
    cells = [(category, k, n) for category, row in counts.items() for k, n in enumerate(row)]
    categories, y, repeats = zip(*cells, strict=True)
    categories = [
        None if category == "missing" else category
        for category in np.repeat(categories, repeats).tolist()
    ]
    return pa.table({"category": categories}), np.repeat(y, repeats)


def get_leaf_groups(model, categories):
    """Return the categories of each leaf as one string, with "?" for missing."""
    leaves = model.apply(pa.table({"category": pa.array(categories, pa.string())}))
    return sorted(
        "".join(
            n or "?"
            for n, actual_leaf in zip(categories, leaves, strict=True)
            if actual_leaf == leaf
        )
        for leaf in set(leaves)
    )


def test_id3_has_a_branch_per_category_and_empty_branches_predict_as_their_parent(backend):
    X = pa.table({"side": [*"LLLRRRRRR"], "category": [*"aabaabbcc"]})
    model = ID3Classifier(backend=backend).fit(X, [0, 0, 1, 2, 2, 2, 2, 2, 2])
    assert model.tree_.n_children.tolist() == [2, 3, 0, 0, 0, 0]
    assert model.tree_.n_node_samples.tolist() == [9, 3, 6, 2, 1, 0]
    assert model.predict_proba(pa.table({"side": ["L"], "category": ["c"]})).tolist() == [
        [2 / 3, 1 / 3, 0]
    ]


def test_id3_gives_missing_values_a_branch_and_rejects_numeric_features():
    model = ID3Classifier().fit(
        *make_table_from_counts(a=[2, 0, 0], b=[0, 2, 0], missing=[0, 0, 1])
    )
    assert model.predict(pa.table({"category": ["b", None, "a"]})).tolist() == [1, 2, 0]
    with pytest.raises(exactree.DataError, match=r"'x0'.*C45Classifier.*categorical"):
        ID3Classifier().fit(make_column([1, 2]), [0, 1])


def test_absent_categories_of_a_high_cardinality_feature_share_one_empty_branch():
    codes = np.append(np.arange(1500) % 150, np.arange(3000) % 300)
    X = pa.table({"side": np.arange(4500) >= 1500, "category": codes.astype(str)})
    model = C45Classifier().fit(X, np.where(X["side"], 0, 1 + (codes % 3 == 0)))
    assert model.tree_.n_children[:3].tolist() == [2, 151, 0]
    X_test = pa.table({"side": [False, False], "category": ["3", "200"]})
    assert model.predict_proba(X_test) == pytest.approx(np.array([[0, 0, 1], [0, 2 / 3, 1 / 3]]))


def test_c45_gives_the_published_iris_tree(backend):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = C45Classifier(backend=backend).fit(X, y)
    assert (model.tree_.node_count, model.score(X, y)) == (9, 0.98)
    assert "petal width (cm) <= 1.7" in model.export_text()
    assert "petal length (cm) > 4.9" in model.export_text()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (1e-12, 3e-12, "f8"),
        (1, 1 + 2**-52, "f8"),
        (2**60, 2**60 + 1, "i8"),
        (-np.inf, np.inf, "f4"),
    ],
)
def test_c45_separates_adjacent_values(low, high, dtype):
    X = make_column([low, low, high, high], dtype)
    assert C45Classifier().fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]


def test_c45_rounds_a_threshold_down_to_a_training_value():
    X = pa.table({"side": [0] * 8 + [1] * 9, "x": [0] * 4 + [10] * 4 + [0, 4, 6, 10] * 2 + [6]})
    model = C45Classifier().fit(X, [0] * 4 + [1] * 4 + [2] * 9)
    assert model.predict(pa.table({"side": [0, 0], "x": [4, 4.01]})).tolist() == [0, 1]


def test_c45_sends_fractional_instances_down_every_branch(backend):
    model = C45Classifier(backend=backend).fit(
        *make_table_from_counts(a=[6, 0], b=[0, 2], missing=[0, 1])
    )
    assert model.tree_.weighted_n_node_samples.tolist() == [9, 6.75, 2.25]
    probabilities = model.predict_proba(pa.table({"category": ["a", None]}))
    assert probabilities == pytest.approx(np.array([[6 / 6.75, 0.75 / 6.75], [6 / 9, 3 / 9]]))


def test_c45_binary_splits_are_one_category_versus_the_rest():
    X, y = make_table_from_counts(a=[9, 1], b=[0, 10], c=[8, 2], d=[9, 0])
    assert get_leaf_groups(C45Classifier(binary_splits=True).fit(X, y), [*"abcd"]) == ["acd", "b"]


def test_laplace_smoothing_adds_one_to_each_count():
    model = C45Classifier(laplace=True).fit(*make_table_from_counts(a=[6, 0], b=[0, 3]))
    assert model.predict_proba(pa.table({"category": ["a"]}))[0] == pytest.approx([7 / 8, 1 / 8])


def test_pessimistic_errors_follow_the_binomial_limit():
    weight, errors = np.array([6, 9, 1, 16, 200.0]), np.array([0, 0, 0, 1, 40.0])
    exact = stats.beta.ppf(0.75, errors + 1, weight - errors) * weight
    np.testing.assert_allclose(estimate_pessimistic_errors(weight, errors, 0.25)[:3], exact[:3])
    np.testing.assert_allclose(
        estimate_pessimistic_errors(weight, errors, 0.25)[3:], exact[3:], rtol=0.04
    )


def test_each_pruning_method_shrinks_a_noisy_tree_and_keeps_its_accuracy():
    X, y, _ = make_dataset(0, 6000, 3, n_categories=5)
    train, test = (X[:2000], y[:2000]), (X[2000:], y[2000:])
    unpruned = C45Classifier(prune=False, mdl_correction=False).fit(*train)
    sizes = {unpruned.get_n_leaves()}
    for parameters in (
        {},
        {"subtree_raising": False},
        {"confidence": 0.02},
        {"reduced_error_pruning": True},
    ):
        pruned = C45Classifier(mdl_correction=False, **parameters).fit(*train)
        assert pruned.get_n_leaves() < unpruned.get_n_leaves()
        assert pruned.score(*test) > unpruned.score(*test) - 0.01
        sizes.add(pruned.get_n_leaves())
    assert len(sizes) == 5


def test_row_counts_of_a_raised_subtree_match_prediction():
    X, y, _ = make_dataset(1, 1500, 2, n_categories=8)
    X = X.drop_null()
    y = np.random.default_rng(0).random(len(X)) < 0.5 + 0.1 * X["tied"].to_numpy()
    model = C45Classifier(mdl_correction=False).fit(X, y)
    assert model.get_n_leaves() > 5
    node_counts = np.asarray(model.decision_path(X).sum(axis=0)).ravel()
    np.testing.assert_array_equal(node_counts, model.tree_.n_node_samples)


def test_processing_levels_in_batches_does_not_change_the_model(monkeypatch, backend):
    X, y, _ = make_dataset(7, 250, 3, n_categories=6)
    unbatched = C45Classifier(backend=backend).fit(X, y)
    expected = unbatched.predict_proba(X)
    monkeypatch.setattr("exactree.growth.partitioners.multiway.MIN_CELLS_PER_BATCH", 600)
    monkeypatch.setattr("exactree.pruning.subtree_raising.MIN_ROWS_PER_BATCH", 40)
    monkeypatch.setattr("exactree.model.fractional_instances._MAX_BATCH_INSTANCES", 30)
    batched = C45Classifier(backend=backend).fit(X, y)
    assert_same_model(batched, unbatched)
    np.testing.assert_array_equal(batched.predict_proba(X), expected)


def test_columns_are_not_partitioned_for_children_below_the_minimum_weight(monkeypatch):
    # 60 categories have one row each. In the category `big`, the feature x separates the classes.
    categories = [f"rare {n}" for n in range(60)] + ["big"] * 200 + ["other"] * 100 + [None] * 40
    y = np.concatenate([np.zeros(60), np.arange(200) >= 20, np.zeros(140)])
    X = pa.table(
        {"category": categories, "x": np.concatenate([np.ones(60), y[60:260], np.ones(140)])}
    )
    sizes, partition_multiway = [], NumpyBackend.partition_multiway

    def record_child_sizes(self, sorted_entries, segments, mapping):
        sizes.append(mapping.child_sizes.tolist())
        return partition_multiway(self, sorted_entries, segments, mapping)

    monkeypatch.setattr(NumpyBackend, "partition_multiway", record_child_sizes)
    model = C45Classifier(backend="numpy", prune=False).fit(X, y)
    assert model.tree_.n_children[0] == 62
    assert sizes[0] == [240, 140]


def test_gain_ratio_prefers_the_unbalanced_split_among_those_with_average_gain(backend):
    y = np.repeat([0, 1], 20)
    balanced, unbalanced = np.repeat([0, 1, 0, 1], [17, 3, 3, 17]), np.repeat([0, 1], [11, 29])
    X = np.stack([balanced, unbalanced, np.arange(40) % 2], axis=1)
    for criterion, feature in (("entropy", 0), ("gain_ratio", 1)):
        model = exactree.DecisionTreeClassifier(criterion=criterion, backend=backend)
        assert model.fit(X, y).tree_.feature[0] == feature
    gain = 1 - 29 / 40 * stats.entropy([9, 20], base=2)
    ratio = gain / stats.entropy([11, 29], base=2)
    assert [values[0] for values in model.tree_.figures.values()] == pytest.approx([gain, ratio])


def enumerate_partitions(items):
    if not items:
        yield []
        return
    for rest in enumerate_partitions(items[1:]):
        yield [[items[0]], *rest]
        for i, group in enumerate(rest):
            yield [*rest[:i], [items[0], *group], *rest[i + 1 :]]


@pytest.mark.parametrize(("c", "r"), [(c, r) for r, c in combinations(range(2, 8), 2)] + [(2, 2)])
def test_bonferroni_factors_count_the_groupings(c, r):
    def is_contiguous(groups, floating=None):
        groups = [[category for category in group if category != floating] for group in groups]
        return all(max(group) - min(group) < len(group) for group in groups if group)

    groupings = [groups for groups in enumerate_partitions(list(range(c))) if len(groups) == r]
    counts = [
        len(groupings),
        sum(map(is_contiguous, groupings)),
        sum(is_contiguous(each, c - 1) for each in groupings),
    ]
    is_nominal, has_floating = np.array([[True, False, False], [False, False, True]])
    assert np.exp(
        significance.compute_log_bonferroni_factor(
            np.full(3, c), np.full(3, r), is_nominal, has_floating
        )
    ) == pytest.approx(counts)


def test_a_large_bonferroni_factor_has_no_cancellation_error():
    c, r, is_nominal = 900, 7, np.array([True])
    exact = sum((-1) ** i * math.comb(r, i) * (r - i) ** c for i in range(r)) // math.factorial(r)
    actual = significance.compute_log_bonferroni_factor(
        np.array([c]), np.array([r]), is_nominal, ~is_nominal
    )
    assert actual[0] == pytest.approx(math.log(exact), rel=1e-12)


@pytest.mark.parametrize(("x", "dof"), [*product([0.3, 40, 1500, 3e4, 1e8], [1, 4, 99])])
def test_log_p_values_are_accurate_where_p_underflows(x, dof):
    with mpmath.workdps(40):
        chi = mpmath.log(mpmath.gammainc(dof / 2, x / 2, mpmath.inf, regularized=True))
        point = mpmath.mpf(2000) / (2000 + dof * x)
        f = mpmath.log(mpmath.betainc(1000, dof / 2, 0, point, regularized=True))
    x, dof, residual_dof = np.array([[x], [dof], [2000.0]])
    assert significance.compute_chi_square_log_p(x, dof)[0] == pytest.approx(
        float(chi), 1e-10, 1e-12
    )
    assert significance.compute_f_log_p(x, dof, residual_dof)[0] == pytest.approx(
        float(f), 1e-9, 1e-12
    )


CLASS_COUNTS = {"a": [90, 10], "b": [12, 88], "c": [88, 12], "d": [50, 50], "e": [10, 90]}


def test_chaid_merges_similar_categories_and_reports_the_adjusted_p_value(backend):
    model = CHAIDClassifier(max_depth=1, backend=backend).fit(
        *make_table_from_counts(**CLASS_COUNTS)
    )
    assert get_leaf_groups(model, [*CLASS_COUNTS]) == ["ac", "be", "d"]
    test = stats.chi2_contingency([[178, 22], [22, 178], [50, 50]], correction=False)
    actual = {name: values[0] for name, values in model.tree_.figures.items()}
    assert (actual["statistic"], actual["dof"]) == pytest.approx((test.statistic, test.dof))
    assert actual["log_adjusted_p"] == pytest.approx(np.log(test.pvalue * 25))
    assert "chi-square 243.4" in model.export_text()


@pytest.mark.parametrize(
    ("missing", "expected"), [([48, 52], ["ab", "c?", "d"]), ([0, 99], ["?", "ab", "c", "d"])]
)
def test_ordinal_categories_merge_with_neighbors_and_missing_is_a_floating_category(
    missing, expected
):
    X, y = make_table_from_counts(a=[90, 10], b=[88, 12], c=[50, 50], d=[89, 11], missing=missing)
    model = CHAIDClassifier(max_depth=1, ordinal={"category": [*"abcd"]}).fit(X, y)
    assert get_leaf_groups(model, [*"abcd", None]) == expected


def test_a_small_group_merges_with_the_most_similar_group():
    X, y = make_table_from_counts(a=[90, 10], b=[50, 50], c=[2, 28])
    assert get_leaf_groups(CHAIDClassifier(max_depth=1).fit(X, y), [*"abc"]) == ["a", "bc"]
    assert CHAIDClassifier(min_samples_leaf=30).fit(X, y).get_n_leaves() == 3


def test_bonferroni_prevents_a_split_on_many_noise_categories():
    rng = np.random.default_rng(0)
    X, y = pa.table({"category": rng.integers(0, 30, 3000).astype(str)}), rng.integers(0, 2, 3000)
    assert CHAIDClassifier().fit(X, y).get_n_leaves() == 1
    assert CHAIDClassifier(bonferroni=False).fit(X, y).get_n_leaves() > 1


def test_exhaustive_chaid_selects_the_most_significant_intermediate_grouping():
    X, y = make_table_from_counts(a=[90, 10], b=[10, 90], c=[21, 79])
    assert CHAIDClassifier(max_depth=1).fit(X, y).get_n_leaves() == 3
    model = CHAIDClassifier(max_depth=1, exhaustive=True).fit(X, y)
    assert get_leaf_groups(model, [*"abc"]) == ["a", "bc"]
    statistics = model.tree_.figures
    assert np.exp(statistics["log_adjusted_p"][0] - statistics["log_p"][0]) == pytest.approx(12)


def test_resplitting_undoes_an_incorrect_early_merge():
    X, y = make_table_from_counts(a=[70, 30], b=[60, 40], c=[3, 7], d=[120, 80], e=[30, 70])
    parameters = {"max_depth": 1, "min_samples_leaf": 1, "ordinal": {"category": [*"abcde"]}}
    assert get_leaf_groups(CHAIDClassifier(**parameters).fit(X, y), [*"abcde"]) == ["abcd", "e"]
    model = CHAIDClassifier(alpha_resplit=0.05, **parameters).fit(X, y)
    assert get_leaf_groups(model, [*"abcde"]) == ["a", "bcd", "e"]


def test_chaid_regression_uses_the_f_test(backend):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 4
    y = 1e9 + np.array([0, 3, 0, 1])[codes] + rng.normal(size=600)
    model = CHAIDRegressor(max_depth=1, backend=backend)
    model.fit(pa.table({"category": np.array([*"abcd"])[codes]}), y)
    assert get_leaf_groups(model, [*"abcd"]) == ["ac", "b", "d"]
    test = stats.f_oneway(*(y[group] - 1e9 for group in (codes % 2 == 0, codes == 1, codes == 3)))
    actual = [
        model.tree_.figures[name][0] for name in ("statistic", "dof", "residual_dof", "log_p")
    ]
    assert actual == pytest.approx([test.statistic, 2, 597, np.log(test.pvalue)])


def test_chaid_bins_by_quantile_and_ranks_features_whose_p_underflows(backend):
    x = np.arange(1000.0) ** 2
    y = np.searchsorted([300, 720], np.arange(1000), "right")
    X = np.stack([np.where(np.arange(1000) % 7, x, 0), x], axis=1)
    model = CHAIDClassifier(max_depth=1, backend=backend).fit(X, y, np.full(1000, 100))
    assert model.tree_.feature[0] == 1
    assert model.tree_.n_node_samples.tolist() == [1000, 300, 400, 100, 200]
    assert -np.inf < model.tree_.figures["log_adjusted_p"][0] < -1e4


@pytest.mark.parametrize("n_classes", [2, 3])
def test_chaid_clusters_thousands_of_categories_and_flags_the_heuristic(n_classes):
    codes = np.arange(40_000) % 2000
    X, y = pa.table({"category": codes.astype(str)}), codes % n_classes
    model = CHAIDClassifier().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y), model.tree_.heuristic[0]) == (
        n_classes,
        1,
        True,
    )
