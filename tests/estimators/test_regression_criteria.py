"""The criteria "poisson" and "absolute_error"."""

from fractions import Fraction

import numpy as np
import pytest
from large_cases import fit_with_minimum_memory
from monotonic_oracle import assert_every_node_is_best_feasible
from oracle import assert_every_node_is_best, compute_median
from sklearn import tree as sklearn_tree
from sklearn.metrics import mean_poisson_deviance
from tables import WEIGHTINGS, assert_same_model, make_column, make_dataset, make_decision_tree

import exactree
from exactree import CARTRegressor, DataError, ParameterError, RandomForestRegressor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

each_criterion = pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])


def make_counts(seed, n_rows, weighting="none", n_categories=0):
    """Return a dataset whose targets are non-negative, and about a third of them 0."""
    dataset = make_dataset(seed, n_rows, 0, weighting, n_categories)
    return dataset._replace(y=np.maximum(dataset.y - np.quantile(dataset.y, 0.3), 0).round(1))


@each_criterion
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_every_node_has_the_best_split(criterion, weighting):
    dataset = make_counts([1, len(criterion), len(weighting)], 36, weighting, n_categories=5)
    model = make_decision_tree(criterion, backend="numpy").fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion)
    assert not model.tree_.heuristic.any()


@each_criterion
def test_leaf_size_limits_give_the_best_valid_split(criterion):
    dataset = make_counts(2, 48, "fractional")
    limits = {"min_samples_leaf": 3, "min_weight_fraction_leaf": 0.0703125}
    model = make_decision_tree(criterion, backend="numpy", **limits).fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion, *limits.values())


@each_criterion
@pytest.mark.parametrize("seed", range(6))
def test_the_best_subset_of_categories_is_found(criterion, seed):
    rng = np.random.default_rng(seed)
    dataset = make_counts(seed, 40, WEIGHTINGS[seed % 3], n_categories=7)
    y = rng.choice([0.0, 0, 0, 1, 2, 9, 10, 30], 40)  # multimodal, so medians give no order
    dataset = dataset._replace(X=dataset.X.select(["level"]), y=y)
    model = make_decision_tree(criterion, backend="numpy").fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion)


@each_criterion
@pytest.mark.parametrize("weighting", ["none", "fractional"])
def test_backends_and_row_orders_agree(fast_backend, criterion, weighting):
    X, y, weights = make_counts(3, 400, weighting, n_categories=6)
    y[7] = 1e13
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = X.take(order), y[order], None if weights is None else weights[order]
    parameters = {"min_samples_leaf": 2, "max_depth": 7}
    assert_same_model(
        make_decision_tree(criterion, backend=fast_backend, **parameters).fit(*shuffled),
        make_decision_tree(criterion, backend="numpy", **parameters).fit(X, y, weights),
    )


@each_criterion
@pytest.mark.filterwarnings("ignore:.*rows are in every tree's sample")
def test_backends_agree_on_forests_and_cart(fast_backend, criterion):
    dataset = make_counts(4, 150, n_categories=4)
    for model in (
        RandomForestRegressor(3, criterion=criterion, max_features=2, oob_score=True, max_depth=5),
        CARTRegressor(criterion=criterion, cv=2, max_depth=3),
    ):
        expected = type(model)(**model.get_params() | {"backend": "numpy"}).fit(*dataset)
        assert_same_model(model.set_params(backend=fast_backend).fit(*dataset), expected)


@each_criterion
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_every_split_is_the_best_that_is_monotonic(criterion, weighting):
    dataset = make_counts([13, len(weighting)], 40, weighting, 4 * (criterion == "poisson"))
    dataset = dataset._replace(y=np.ceil(dataset.y * 4))  # so that midpoints are exact
    directions = [1, -1, 1, 0, 0][: dataset.X.num_columns]
    model = make_decision_tree(criterion, backend="numpy", monotonic_cst=directions).fit(*dataset)
    assert assert_every_node_is_best_feasible(model, dataset, criterion, directions)


@each_criterion
@pytest.mark.parametrize("estimator_class", [exactree.DecisionTreeRegressor, CARTRegressor])
def test_backends_agree_under_monotonic_constraints(fast_backend, criterion, estimator_class):
    dataset = make_counts(14, 200, "integer", n_categories=4)
    parameters = {"criterion": criterion, "monotonic_cst": [1, -1, 0, 1, 0], "max_depth": 5}
    if estimator_class is CARTRegressor:
        parameters["select"] = "none"
    assert_same_model(
        estimator_class(backend=fast_backend, **parameters).fit(*dataset),
        estimator_class(backend="numpy", **parameters).fit(*dataset),
    )


@pytest.mark.no_sanitizer
def test_a_median_that_moves_too_far_falls_back_to_array_code(monkeypatch):
    dataset = make_counts(5, 300, "fractional")
    expected = make_decision_tree("absolute_error", backend="numpy").fit(*dataset)
    monkeypatch.setattr("exactree.backends.numba.output_passes.MAX_STEPS_PER_ROW", 1)
    assert_same_model(make_decision_tree("absolute_error", backend="numba").fit(*dataset), expected)


@each_criterion
def test_integer_weights_act_as_repeated_rows(criterion):
    X, y, weights = make_counts(6, 80, "integer", n_categories=4)
    rows = np.arange(len(y)).repeat(weights.astype(int))
    assert_same_model(
        make_decision_tree(criterion, backend="numpy").fit(X, y, weights),
        make_decision_tree(criterion, backend="numpy").fit(X.take(rows), y[rows]),
        ignore=["n_rows", "nodes.n_rows"],
    )


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_nodes_predict_their_weighted_median(weighting):
    X, y, weights = make_dataset(7, 60, 0, weighting)
    model = make_decision_tree("absolute_error", backend="numpy", max_depth=3).fit(X, y, weights)
    weights = np.ones(len(y)) if weights is None else weights
    for node, mask in enumerate(model.decision_path(X).toarray().T * weights > 0):
        rows = [*zip(y[mask], map(Fraction, weights[mask]), strict=True)]
        assert model.tree_.value[node, 0, 0] == float(compute_median(rows))


@each_criterion
def test_results_equal_those_of_scikit_learn(criterion):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(300, 3)).astype(np.float32)
    y, weights = rng.gamma(2, np.exp(X[:, 0])), rng.lognormal(size=300)
    parameters = {"criterion": criterion, "max_depth": 3, "min_samples_leaf": 10}
    actual = exactree.DecisionTreeRegressor(backend="numpy", **parameters).fit(X, y, weights)
    expected = sklearn_tree.DecisionTreeRegressor(**parameters).fit(X, y, weights)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X))
    np.testing.assert_allclose(np.sort(actual.tree_.impurity), np.sort(expected.tree_.impurity))
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_)


@each_criterion
@pytest.mark.parametrize(
    ("offset", "step"), [(1e9, 1), (1e-300, 1e-300), (1e307, 1e307), (1, 1e-14)]
)
def test_offsets_and_scales_do_not_hide_a_step(criterion, offset, step):
    y = offset + step * np.array([0, 0, 0, 1, 1, 1])
    model = make_decision_tree(criterion, backend="numpy").fit(make_column(range(6)), y)
    assert model.tree_.threshold.tolist() == [2.5, -2, -2]
    assert model.predict(make_column(range(6))).tolist() == y.tolist()


@pytest.mark.parametrize("outlier", [1e15, -1e300])
def test_an_outlier_does_not_move_the_split_of_the_absolute_error(outlier):
    y = np.repeat([0, 1e-3], [120, 80]) + np.tile([0, 1e-5, 2e-5, 3e-5], 50)
    y[50] = outlier
    model = make_decision_tree("absolute_error", backend="numpy", max_depth=1)
    assert model.fit(make_column(range(200)), y).tree_.threshold[0] == 119.5


def test_poisson_leaves_are_positive_beside_an_outlier():
    y = np.array([0, 0, 1e-9, 0, 1e15])
    model = make_decision_tree("poisson", backend="numpy").fit(make_column(range(5)), y)
    assert model.predict(make_column(range(5))).tolist() == [2.5e-10] * 4 + [1e15]


@pytest.mark.parametrize(
    ("y", "message"), [([1, -1, -2], "negative in 2 rows"), ([0, 0, 0], "0 in every row")]
)
@pytest.mark.parametrize(
    "model",
    [
        exactree.DecisionTreeRegressor(criterion="poisson"),
        exactree.BaggingRegressor(CARTRegressor(criterion="poisson")),
    ],
)
def test_poisson_rejects_invalid_targets(model, y, message):
    with pytest.raises(DataError, match=message):
        model.fit(make_column(range(3)), y)


@each_criterion
def test_ranked_searches_are_rejected(criterion):
    with pytest.raises(ParameterError, match=f"split_search='fast'.*{criterion}"):
        make_decision_tree(criterion, split_search="fast").fit(make_column(range(3)), [1, 2, 3])


@each_criterion
def test_cart_prunes_by_the_loss_of_its_criterion(criterion):
    (X, y, _), (X_test, y_test, _) = make_counts(9, 300), make_counts(10, 200)
    model = CARTRegressor(criterion=criterion, cv=None, backend="numpy")
    table = model.fit(X, y, validation=(X_test, y_test)).pruning_table_.to_pydict()
    row = table["chosen"].index(True)
    for name, actual, predicted in [
        ("train_error", y, model.predict(X)),
        ("test_error", y_test, model.predict(X_test)),
    ]:
        is_poisson = criterion == "poisson"
        expected = (
            mean_poisson_deviance(actual, predicted) / 2
            if is_poisson
            else np.abs(actual - predicted).mean()
        )
        assert table[name][row] == pytest.approx(expected)


@each_criterion
def test_a_fit_out_of_core_gives_the_same_model(criterion, capsys):
    dataset = make_counts(11, 300, "integer", n_categories=5)
    model = make_decision_tree(criterion, backend="numpy", max_depth=4, verbose=1)
    assert_same_model(fit_with_minimum_memory(model, *dataset), model.fit(*dataset))
    assert "in scratch files" in capsys.readouterr().err


@each_criterion
def test_a_model_is_saved_evaluated_and_explained(criterion, tmp_path):
    X, y, _ = make_counts(12, 100, n_categories=3)
    model = make_decision_tree(criterion, backend="numpy", max_depth=3).fit(X, y)
    model.save(tmp_path / "model.tree")
    loaded = exactree.load(tmp_path / "model.tree")
    assert_same_model(loaded, model)
    assert loaded.evaluate(X, y).loss == criterion
    rules = loaded.rules().to_pydict()
    assert rules["impurity"] == model.tree_.impurity[rules["leaf"]].tolist()
    loaded.report(tmp_path / "report.html", X, y)
    assert loaded.model_.loss.description in (tmp_path / "report.html").read_text()
