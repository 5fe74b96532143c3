"""C4.5's prediction: a row whose split value is missing goes down every branch, in fractions."""

from collections.abc import Iterator

import numpy as np

from exactree.backends.base import Backend, TraversalStarts
from exactree.data.training_data import LazyMatrix
from exactree.tree import NO_BRANCH, Tree
from exactree.tree.flat_forest import FlatForest
from exactree.tree.fractional_instances import compute_branch_fractions
from exactree.utils.arrays import Array, concatenate_ranges, split_into_batches, to_host

ACCUMULATOR_SCALE = 2.0**52  # the fixed-point value of one row, while its fractions are summed
PROBABILITY_SCALE = 2.0**42  # coarser, so that classes that tie in exact arithmetic still tie
_MAX_BATCH_INSTANCES = 1 << 20


class FractionalTraversal:
    """Predicts with one tree, dividing each row among the branches that have weight."""

    def __init__(self, tree: Tree, forest: FlatForest, root: int) -> None:
        """`tree` starts at node `root` of `forest`, a result of `disable_default_branches`."""
        self.tree, self.forest, self.root = tree, forest, root
        self.nonempty_children = np.flatnonzero(tree.nodes.weight[1:] > 0) + 1
        self.n_nonempty_children = np.bincount(
            tree.parent[self.nonempty_children], minlength=len(tree)
        )
        self.child_fractions = compute_node_fractions(tree)[self.nonempty_children]

    def iter_leaf_fractions(
        self, backend: Backend, matrix: Array | LazyMatrix
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield (row, leaf, fraction) arrays in batches, as they can far outnumber the rows."""
        child_starts = self.n_nonempty_children.cumsum() - self.n_nonempty_children
        n_rows = len(matrix)
        rows, nodes, fractions = np.arange(n_rows), np.zeros(n_rows, np.int64), np.ones(n_rows)
        stack: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        while True:
            starts = TraversalStarts(row=rows, node=(nodes + self.root).astype(np.int32))
            nodes = to_host(backend.predict_leaves(self.forest, matrix, starts)) - self.root
            is_leaf = self.n_nonempty_children[nodes] == 0
            yield rows[is_leaf], nodes[is_leaf], fractions[is_leaf]
            if not is_leaf.all():
                rows, nodes, fractions = rows[~is_leaf], nodes[~is_leaf], fractions[~is_leaf]
                batches = split_into_batches(self.n_nonempty_children[nodes], _MAX_BATCH_INSTANCES)
                stack += [(rows[batch], nodes[batch], fractions[batch]) for batch in batches]
            if not stack:
                return
            rows, nodes, fractions = stack.pop()
            n_children = self.n_nonempty_children[nodes]
            branch = concatenate_ranges(child_starts[nodes], n_children)
            rows, nodes = rows.repeat(n_children), self.nonempty_children[branch]
            fractions = fractions.repeat(n_children) * self.child_fractions[branch]

    def predict_proba(self, backend: Backend, matrix: Array | LazyMatrix) -> np.ndarray:
        """Sum in fixed point, so that a row's result does not depend on the rest of its batch."""
        value = self.tree.nodes.value
        sums = np.zeros((value.shape[1], len(matrix)))
        for rows, leaves, fractions in self.iter_leaf_fractions(backend, matrix):
            for class_sums, class_fractions in zip(sums, value.T, strict=True):
                terms = np.rint(class_fractions[leaves] * fractions * ACCUMULATOR_SCALE)
                np.add.at(class_sums, rows, terms)
        return round_probabilities(sums.T)


def round_probabilities(fixed_point_sums: np.ndarray) -> np.ndarray:
    """Convert sums at `ACCUMULATOR_SCALE` to multiples of 1 / `PROBABILITY_SCALE`."""
    rounded = np.rint(fixed_point_sums * (PROBABILITY_SCALE / ACCUMULATOR_SCALE))
    return rounded * (1 / PROBABILITY_SCALE)


def compute_node_fractions(tree: Tree) -> np.ndarray:
    """Return the fraction of a row with a missing value that each node receives from its parent."""
    return np.append(1.0, compute_branch_fractions(tree.nodes.weight[1:], tree.parent[1:]))


def disable_default_branches(forest: FlatForest) -> FlatForest:
    """Return a forest whose traversal stops at a node if no condition assigns the row."""
    return forest._replace(default_branch=np.full_like(forest.default_branch, NO_BRANCH))
