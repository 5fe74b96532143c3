"""Pruning by significance tests on held-out rows."""

import numpy as np

from exactree.growth.significance import run_chi_square_test, run_f_test
from exactree.growth.weights import Weights
from exactree.pruning.cost_complexity import HoldoutRows
from exactree.tree import Tree


def prune_insignificant_splits(
    tree: Tree, rows: HoldoutRows, is_classifier: bool, alpha: float
) -> Tree:
    """Keep a binary split only if its children differ in `rows` at significance level `alpha`."""
    if len(tree) == 1:
        return tree
    # The extra class is for labels that the training rows did not have.
    n_sums = tree.nodes.value.shape[1] + 1 if is_classifier else 3
    sums, counts = np.zeros((len(tree), n_sums)), _to_row_counts(rows.weights)
    for row, node in rows.iterate_path_nodes(tree):
        count, actual = counts[row], rows.actual[row]
        if is_classifier:
            np.add.at(sums, (node, actual), count)
        else:
            centered = actual - tree.nodes.value[tree.parent[node], 0]
            np.add.at(sums, node, count[:, None] * centered[:, None] ** np.arange(3))
    run_test = run_chi_square_test if is_classifier else run_f_test
    keep_split = ~tree.is_leaf
    keep_split[keep_split] = run_test(sums[1:].reshape(-1, 2, n_sums)).log_p <= np.log(alpha)
    return tree.prune(keep_split)


def _to_row_counts(weights: np.ndarray) -> np.ndarray:
    """Return how many rows each weight represents, so that their scale does not affect a test."""
    representation = Weights.from_array(weights)
    return weights / representation.scale / representation.compute_row_unit()
