"""C4.5's pruning: by pessimistic error estimates, or by the errors on held-out rows."""

from dataclasses import dataclass

import numpy as np

from exactree.growth.splitters.quinlan import WEKA_TOLERANCE
from exactree.pruning.subtree_raising import (
    NO_NODE,
    BranchAssignment,
    RecursiveCall,
    RowRouter,
    WeightedRows,
    rebuild_tree,
    run_trampoline,
)
from exactree.tree import Tree
from exactree.utils.arrays import compute_offsets, find_first_true

_ERROR_TOLERANCE = 0.1 + WEKA_TOLERANCE  # the smaller tree wins unless it has this many more errors


def collapse_subtrees(tree: Tree) -> Tree:
    """Remove the subtrees that make no fewer training errors than a leaf would."""
    errors = tree.nodes.weight * (1 - tree.nodes.value.max(axis=1))
    return tree.prune(tree.sum_subtrees(errors * tree.is_leaf) < errors - 1e-3)


def find_error_reducing_splits(tree: Tree, holdout_weights: np.ndarray) -> np.ndarray:
    """Return a mask of the splits that reduce errors. `holdout_weights` is by (node, class)."""
    correct = holdout_weights[np.arange(len(tree)), tree.nodes.value.argmax(axis=1)]
    errors, keep_split = holdout_weights.sum(axis=1) - correct, np.zeros(len(tree), bool)
    for level, children in zip(tree.depth_slices[-2::-1], tree.depth_slices[:0:-1], strict=True):
        n_nodes = level.stop - level.start
        subtree_errors = np.bincount(tree.parent[children] - level.start, errors[children], n_nodes)
        keep_split[level] = ~tree.is_leaf[level] & (subtree_errors < errors[level] - WEKA_TOLERANCE)
        errors[level] = np.where(keep_split[level], subtree_errors, errors[level])
    return keep_split


def estimate_pessimistic_errors(
    weight: np.ndarray, errors: np.ndarray, confidence: float
) -> np.ndarray:
    """Return the upper confidence limit of each leaf's errors, as J48 approximates it."""
    from scipy.special import ndtri  # slow to import, and only C4.5 needs it

    z, clipped_errors = ndtri(1 - confidence), np.maximum(errors, 1)
    rate = np.minimum((clipped_errors + 0.5) / weight, 1)
    margin = z * np.sqrt(rate * (1 - rate) / weight + (z / weight) ** 2 / 4)
    upper_rate = (rate + z * z / (2 * weight) + margin) / (1 + z * z / weight)
    extra = np.where(
        rate < 1, weight * upper_rate - clipped_errors, np.maximum(weight - clipped_errors, 0)
    )
    # Below one error, J48 interpolates from the exact binomial limit for no errors.
    extra_at_zero = weight * (1 - confidence ** (1 / weight))
    interpolated = extra_at_zero + np.minimum(errors, 1) * (extra - extra_at_zero)
    return errors + np.where(errors < 1, interpolated, extra)


@dataclass
class ErrorBasedPruner:
    """Replaces a subtree by a leaf, or its heaviest branch, if the estimated error is no worse."""

    router: RowRouter
    confidence: float
    subtree_raising: bool

    def prune(self, all_rows: WeightedRows) -> Tree:
        tree = self.router.tree
        # The split that each node currently uses. The extra element maps NO_NODE (-1) to itself.
        self._split = np.append(np.where(tree.is_leaf, NO_NODE, np.arange(len(tree))), NO_NODE)
        root_sums = tree.nodes.value[:1] * (tree.nodes.weight[0] / self.router.rows.weight_scale)
        run_trampoline(self._prune_nodes(np.zeros(1, np.int64), root_sums, all_rows))
        return rebuild_tree(self.router, self._split, all_rows)

    def _prune_nodes(
        self, nodes: np.ndarray, class_sums: np.ndarray, rows: WeightedRows
    ) -> RecursiveCall:
        """Prune the subtrees of inner `nodes` bottom-up, and return their estimated errors."""
        branches = BranchAssignment(self.router, self._split[nodes], rows)
        child_errors = self._estimate_leaf_errors(branches.class_sums)
        for batch, child_rows in branches.iterate_batches(self._split[branches.child] != NO_NODE):
            children, child_sums = branches.child[batch], branches.class_sums[batch]
            child_errors[batch] = yield self._prune_nodes(children, child_sums, child_rows)

        subtree_errors = np.bincount(branches.parent, child_errors)
        leaf_errors = self._estimate_leaf_errors(class_sums)
        raised_split = self._split[branches.child[self._find_heaviest_branches(branches)]]
        del branches  # frees its per-row arrays before the next recursion
        raised_errors = leaf_errors.copy()
        if (can_raise := (raised_split != NO_NODE) & self.subtree_raising).any():
            raised_errors[can_raise] = yield self._estimate_subtree_errors(
                raised_split[can_raise], rows.select_nodes(can_raise)
            )
        is_leaf = leaf_errors <= np.minimum(subtree_errors, raised_errors) + _ERROR_TOLERANCE
        self._split[nodes[is_leaf]] = NO_NODE
        errors = np.where(is_leaf, leaf_errors, subtree_errors)
        is_raised = can_raise & ~is_leaf & (raised_errors <= subtree_errors + _ERROR_TOLERANCE)
        if is_raised.any():
            self._split[nodes[is_raised]] = raised_split[is_raised]
            errors[is_raised] = yield self._prune_nodes(
                nodes[is_raised], class_sums[is_raised], rows.select_nodes(is_raised)
            )
        return errors

    def _estimate_subtree_errors(self, splits: np.ndarray, rows: WeightedRows) -> RecursiveCall:
        """Return the estimated errors that the subtrees of `splits` would have on `rows`."""
        branches = BranchAssignment(self.router, splits, rows)
        errors = self._estimate_leaf_errors(branches.class_sums)
        child_splits = self._split[branches.child]
        for batch, child_rows in branches.iterate_batches(child_splits != NO_NODE):
            errors[batch] = yield self._estimate_subtree_errors(child_splits[batch], child_rows)
        return np.bincount(branches.parent, errors)

    def _estimate_leaf_errors(self, class_sums: np.ndarray) -> np.ndarray:
        scale = self.router.rows.weight_scale
        weight = class_sums.sum(axis=1) * scale
        errors = weight - class_sums.max(axis=1) * scale
        return estimate_pessimistic_errors(weight, errors, self.confidence)

    def _find_heaviest_branches(self, branches: BranchAssignment) -> np.ndarray:
        """Return an index into `branches` for each node. Near ties go to the last branch."""
        weight = branches.class_sums.sum(axis=1) * self.router.rows.weight_scale
        offsets = compute_offsets(branches.n_children)
        max_weight = np.maximum.reduceat(weight, offsets[:-1])[branches.parent]
        is_heaviest, n_branches = weight >= max_weight - WEKA_TOLERANCE, len(weight)
        return n_branches - 1 - find_first_true(is_heaviest[::-1], n_branches - offsets[::-1])[::-1]
