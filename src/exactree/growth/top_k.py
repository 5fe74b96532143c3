"""Selection of each node's `k` highest scores.

Results are ordered by node, best first. Among equal scores the first wins, and a score of -inf is
never selected.
"""

import numpy as np

# Up to this many scores, NumPy's overhead per call makes one sort faster than padding and k passes.
_MAX_SORTED_SCORES = 400


def select_top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the selected (row, column) indices of `scores`, which has a row for each node."""
    n_rows, n_columns = scores.shape
    remaining = scores.copy()
    flat, row_starts = remaining.reshape(-1), np.arange(0, scores.size, n_columns)
    columns = np.empty((n_rows, min(k, n_columns)), np.intp)
    selected_scores = np.empty(columns.shape)
    for rank in range(columns.shape[1]):
        columns[:, rank] = best = remaining.argmax(axis=1)
        best += row_starts
        selected_scores[:, rank] = flat[best]
        flat[best] = -np.inf
    is_selected = selected_scores > -np.inf
    return is_selected.nonzero()[0], columns[is_selected]


def select_top_k_by_node(node: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """Return the selected indices of `scores`. `node` has each one's node, and never decreases."""
    if len(node) <= _MAX_SORTED_SCORES:
        order, rank = np.lexsort((-scores, node)), np.arange(len(node)) - node.searchsorted(node)
        return order[(rank < k) & (scores[order] > -np.inf)]
    counts = np.bincount(node - node[0])
    counts = counts[counts > 0]
    is_filled = np.arange(counts.max()) < counts[:, None]
    padded = np.full(is_filled.shape, -np.inf)
    padded[is_filled] = scores
    rows, columns = select_top_k(padded, k)
    return (counts.cumsum() - counts)[rows] + columns
