"""Every split is optimal, and every backend finds the same one."""

import numpy as np
import pytest
from oracle import assert_every_node_is_best
from tables import TASKS, WEIGHTINGS, assert_same_model, make_dataset, make_decision_tree

BACKEND_SEEDS = {"numpy": 0, "numba": 1, "cuda": 2}  # each backend gets different tables


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_every_node_has_the_best_split(backend, criterion, n_classes, weighting):
    seed = [
        BACKEND_SEEDS[backend],
        TASKS.index((criterion, n_classes)),
        WEIGHTINGS.index(weighting),
    ]
    dataset = make_dataset(seed, 36, n_classes, weighting, n_categories=4)
    model = make_decision_tree(criterion, backend=backend).fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_leaf_size_limits_give_the_best_valid_split(backend, criterion, n_classes, weighting):
    seed = [1, n_classes, BACKEND_SEEDS[backend]]
    dataset = make_dataset(seed, 48, n_classes, weighting, 5 * (n_classes > 2))
    limits = {"min_samples_leaf": 3, "min_weight_fraction_leaf": 0.0703125}
    model = make_decision_tree(criterion, backend=backend, **limits).fit(*dataset)
    assert_every_node_is_best(model, dataset, criterion, *limits.values())


@pytest.mark.parametrize("n_rows", [2, 15, 16, 17, 31, 33, 255, 256, 257, 1023, 1025, 2049, 4097])
def test_backends_agree_around_block_boundaries(fast_backend, n_rows):
    for index, (criterion, n_classes) in enumerate(TASKS):
        weighting = WEIGHTINGS[(index + n_rows) % 3]
        dataset = make_dataset([n_rows, index], n_rows, n_classes, weighting, 6 * (index % 2))
        parameters = {"min_samples_leaf": 1 + n_rows % 4, "max_depth": 10}
        assert_same_model(
            make_decision_tree(criterion, backend=fast_backend, **parameters).fit(*dataset),
            make_decision_tree(criterion, backend="numpy", **parameters).fit(*dataset),
        )


@pytest.mark.parametrize(("criterion", "n_classes"), [*TASKS, ("entropy", 300)])
def test_thread_count_and_row_order_do_not_change_the_model(criterion, n_classes):
    X, y, weights = make_dataset(
        n_classes, 60_000, n_classes, "fractional" if n_classes else "none"
    )
    X = X.append_column("smooth_copy", X["smooth"]).append_column("narrow_copy", X["narrow"])
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = X.take(order), y[order], None if weights is None else weights[order]
    reference = make_decision_tree(criterion, backend="numba", n_jobs=1, max_depth=7).fit(
        X, y, weights
    )
    for name in ["numba", "numpy"][: 1 + (n_classes < 100)]:
        model = make_decision_tree(criterion, backend=name, n_jobs=5, max_depth=7).fit(*shuffled)
        assert_same_model(model, reference)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing"])
def test_gain_bounds_skip_only_splits_that_cannot_win(monkeypatch, backend, criterion, weighting):
    dataset = make_dataset(9, 5000, 2, weighting)
    bounded = make_decision_tree(criterion, backend=backend, max_depth=9).fit(*dataset)
    monkeypatch.setattr("exactree.backends.numpy.split.MIN_CANDIDATES_TO_PRUNE", np.inf)
    assert_same_model(
        bounded, make_decision_tree(criterion, backend="numpy", max_depth=9).fit(*dataset)
    )


@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_integer_weights_act_as_repeated_rows(backend, criterion, n_classes):
    X, y, weights = make_dataset(3, 200, n_classes, "integer", n_categories=5)
    rows = np.arange(len(y)).repeat(weights.astype(int))
    assert_same_model(
        make_decision_tree(criterion, backend=backend).fit(X, y, weights),
        make_decision_tree(criterion, backend=backend).fit(X.take(rows), y[rows]),
        ignore=["nodes.n_rows"],
    )


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_backends_agree_on_weights_beyond_the_entropy_table_and_32_bits(fast_backend, criterion):
    X, y, _ = make_dataset(4, 300, 2 * (criterion != "squared_error"))
    for max_weight in (10**6, 10**12):
        weights = np.random.default_rng(0).integers(1, max_weight, len(y))
        assert_same_model(
            make_decision_tree(criterion, backend=fast_backend).fit(X, y, weights),
            make_decision_tree(criterion, backend="numpy").fit(X, y, weights),
        )


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_ties_go_to_the_lowest_threshold(backend, criterion):
    X = np.arange(200.0).reshape(-1, 1)
    model = make_decision_tree(criterion, backend=backend, max_depth=1).fit(
        X, abs(X[:, 0] - 99.5) < 60
    )
    assert model.tree_.threshold[0] == 39.5


def test_entropies_that_are_equal_in_exact_arithmetic_tie(backend):
    # (1, 0) | (3, 3) and (3, 1) | (1, 2) both leave exactly 6 bits.
    X = np.array([[0, 1, 1, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1]]).T
    for columns in (X, X[:, ::-1]):
        model = make_decision_tree("entropy", backend=backend).fit(columns, [0, 0, 0, 0, 1, 1, 1])
        assert model.tree_.feature[0] == 0
