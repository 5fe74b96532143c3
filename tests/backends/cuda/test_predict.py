"""The prediction kernels give the NumPy backend's results."""

import numpy as np
import pytest
from kernel_cases import REFERENCE, assert_identical

from exactree.backends.base import LeafValues, TraversalStarts
from exactree.backends.cuda import transfer
from exactree.tree.flat_forest import NODE_DTYPE, FlatForest
from exactree.utils.arrays import compute_offsets

pytestmark = pytest.mark.sanitizer

N_FEATURES, FAN_OUT = 5, 3
VALUES = np.float32([-np.inf, -2, -3e-45, -0.0, 1.4e-45, 3e-45, 1, 2.5, 3, np.inf])


def make_flat_forest(rng, min_default_branch=-1, n_internal=40):
    """Return a full tree with thresholds, ordered and categorical conditions, and surrogates."""
    n_nodes = n_internal * FAN_OUT + 1
    nodes = np.zeros(n_nodes, NODE_DTYPE)
    nodes["first_child"][:n_internal] = 1 + FAN_OUT * np.arange(n_internal)
    nodes["feature"] = rng.integers(N_FEATURES, size=n_nodes)
    nodes["threshold"] = np.where(rng.random(n_nodes) < 0.5, rng.choice(VALUES, n_nodes), np.nan)
    n_conditions = rng.integers(4, size=n_nodes)
    is_categorical = rng.random(n_conditions.sum()) < 0.5
    rule_values = [np.unique(rng.choice(VALUES, 4)) for _ in is_categorical]
    for values, has_categories in zip(rule_values, is_categorical, strict=True):
        values[0] = values[0] if has_categories else -np.inf
    rule_offsets = compute_offsets(np.array(list(map(len, rule_values))))
    return FlatForest(
        nodes=nodes,
        default_branch=rng.integers(min_default_branch, FAN_OUT, size=n_nodes, dtype=np.int32),
        condition_offsets=compute_offsets(n_conditions),
        condition_feature=rng.integers(N_FEATURES, size=len(is_categorical), dtype=np.int32),
        condition_is_categorical=is_categorical,
        rule_offsets=rule_offsets,
        rule_value=np.concatenate(rule_values).astype(np.float64),
        rule_branch=rng.integers(FAN_OUT, size=rule_offsets[-1], dtype=np.int32),
        condition_unlisted_branch=rng.integers(
            -1, FAN_OUT, size=len(is_categorical), dtype=np.int32
        ),
    )


def make_random_matrix(rng, shape):
    return rng.choice(np.append(VALUES, [np.nan, -np.nan]), shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "make_view",
    [lambda m: m[:, :N_FEATURES], lambda m: m[::-2, ::3], lambda m: m.T, lambda m: m[:0]],
    ids=["rows", "strided", "columns", "no rows"],
)
def test_predicted_leaves_match_numpy(gpu, monkeypatch, dtype, on_device, make_view):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 4000)
    rng = np.random.default_rng(0)
    forest = make_flat_forest(rng)
    X = make_random_matrix(rng, (300, 300)).astype(dtype)
    actual = gpu.predict_leaves(forest, make_view(gpu.to_device(X) if on_device else X))
    assert_identical(actual.get(), REFERENCE.predict_leaves(forest, make_view(X)))


@pytest.mark.parametrize("on_device", [False, True])
def test_traversals_can_start_at_any_node(gpu, on_device):
    rng = np.random.default_rng(1)
    forest, X = make_flat_forest(rng), make_random_matrix(rng, (50, N_FEATURES))
    starts = TraversalStarts(
        row=rng.integers(50, size=600), node=rng.integers(60, size=600, dtype=np.int32)
    )
    actual = gpu.predict_leaves(forest, gpu.to_device(X) if on_device else X, starts)
    assert_identical(actual.get(), REFERENCE.predict_leaves(forest, X, starts))


@pytest.mark.parametrize("values_per_leaf", [1, 3])
def test_leaf_values_are_added_in_tree_order(gpu, monkeypatch, values_per_leaf):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 4000)
    rng = np.random.default_rng(2)
    forest = make_flat_forest(rng, min_default_branch=0)
    X = make_random_matrix(rng, (300, N_FEATURES))
    first_output = rng.integers(4 - values_per_leaf, size=13, dtype=np.int32)
    value = rng.normal(size=(len(forest.nodes), values_per_leaf))
    leaf_values = LeafValues(
        root=np.arange(13, dtype=np.int32), first_output=first_output, value=value
    )
    expected = rng.normal(size=(300, 3))
    actual = gpu.to_device(expected)
    gpu.accumulate_predictions(forest, leaf_values, X, actual)
    REFERENCE.accumulate_predictions(forest, leaf_values, X, expected)
    assert_identical(actual.get(), expected)
