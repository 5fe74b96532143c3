"""Selection of each node's best candidates, compared with a full stable sort."""

import numpy as np
import pytest

from exactree.growth.top_k import select_top_k, select_top_k_by_node


def select_by_sorting(node, scores, k):
    selected = []
    for each_node in np.unique(node):
        indices = np.flatnonzero((node == each_node) & (scores > -np.inf))
        selected += sorted(indices, key=lambda index: -scores[index])[:k]
    return selected


def draw_tied_scores(rng, size):
    return rng.choice([-np.inf, -1.0, 0.0, 2.5, np.inf], size)


@pytest.mark.parametrize("k", [1, 4, 20])
def test_select_top_k_matches_a_stable_sort(k):
    scores = draw_tied_scores(np.random.default_rng(0), (50, 7))
    original = scores.copy()
    rows, columns = select_top_k(scores, k)
    expected = select_by_sorting(np.arange(50).repeat(7), scores.ravel(), k)
    np.testing.assert_array_equal(rows * 7 + columns, expected)
    np.testing.assert_array_equal(scores, original)


@pytest.mark.parametrize("n_candidates", [0, 1, 400, 401])
@pytest.mark.parametrize("k", [1, 4, 20])
def test_select_top_k_by_node_matches_a_stable_sort(k, n_candidates):
    rng = np.random.default_rng(0)
    node, scores = np.sort(rng.integers(5, 80, n_candidates)), draw_tied_scores(rng, n_candidates)
    actual = select_top_k_by_node(node, scores, k)
    np.testing.assert_array_equal(actual, select_by_sorting(node, scores, k))
