"""Tree traversal for training rows whose feature matrix is never fully in one process's memory."""

import numpy as np

from exactree.backends.base import Backend, TraversalStarts
from exactree.data.training_data import LazyMatrix
from exactree.tree import NO_BRANCH
from exactree.tree.flat_forest import NODE_DTYPE, FlatForest
from exactree.utils.arrays import Array, to_host

_MAX_BLOCK_CELLS = 1 << 24


def predict_training_leaves(
    backend: Backend[Array, Array],
    forest: FlatForest,
    X: LazyMatrix,
    starts: TraversalStarts | None,
    block_cells: int,
) -> np.ndarray:
    """Return what `Backend.predict_leaves` does, reading about `block_cells` of `X` at a time."""
    starts = starts or TraversalStarts(row=np.arange(len(X)), node=np.zeros(len(X), np.int32))
    block_cells = min(block_cells, _MAX_BLOCK_CELLS)
    if X.data.communicator.size > 1:
        return _DistributedTraversal(backend, forest, X, block_cells).predict_leaves(starts)
    used_features = np.unique(forest.condition_feature)
    return _predict_in_blocks(backend, forest, X, starts, used_features, block_cells)


def _predict_in_blocks(
    backend: Backend[Array, Array],
    forest: FlatForest,
    X: LazyMatrix,
    starts: TraversalStarts,
    used_features: np.ndarray,
    block_cells: int,
) -> np.ndarray:
    """Return the end nodes. The traversals may reach only conditions on `used_features`."""
    end_nodes = starts.node.copy()
    if not len(used_features):
        return end_nodes
    forest = _renumber_features(forest, used_features)
    block_rows = max(block_cells // len(used_features), 1)
    is_sorted = bool((starts.row[1:] >= starts.row[:-1]).all())
    order = None if is_sorted else np.argsort(starts.row)
    first_rows = np.arange(0, len(X) + block_rows, block_rows)
    offsets = np.searchsorted(starts.row, first_rows, sorter=order)
    for block in np.flatnonzero(np.diff(offsets)):
        block_slice, first_row = slice(offsets[block], offsets[block + 1]), first_rows[block]
        selected = block_slice if order is None else order[block_slice]
        X_block = X.read_block(slice(first_row, first_row + block_rows), used_features)
        local = TraversalStarts(row=starts.row[selected] - first_row, node=end_nodes[selected])
        end_nodes[selected] = to_host(backend.predict_leaves(forest, X_block, local))
    return end_nodes


def _renumber_features(forest: FlatForest, used_features: np.ndarray) -> FlatForest:
    """Return `forest` with each feature replaced by its index in `used_features`."""

    def find_indices(feature: np.ndarray) -> np.ndarray:
        indices = np.searchsorted(used_features, feature)
        return indices.clip(max=len(used_features) - 1).astype(np.int32)

    nodes = forest.nodes.copy()
    nodes["feature"] = find_indices(nodes["feature"])
    return forest._replace(nodes=nodes, condition_feature=find_indices(forest.condition_feature))


class _DistributedTraversal:
    """Traverses a binary tree one condition at a time, each on the rank that holds its feature."""

    def __init__(
        self, backend: Backend[Array, Array], forest: FlatForest, X: LazyMatrix, block_cells: int
    ) -> None:
        self._backend, self._forest, self._X, self._block_cells = backend, forest, X, block_cells
        self._communicator, self._stumps = X.data.communicator, _build_stumps(forest)
        feature_stops = self._communicator.all_gather(X.data.local_features.stop)
        condition_rank = np.searchsorted(feature_stops, forest.condition_feature, "right")
        self._condition_rank = condition_rank.astype(np.int32)

    def predict_leaves(self, starts: TraversalStarts) -> np.ndarray:
        forest, end_nodes = self._forest, starts.node.copy()
        first_child = np.ascontiguousarray(forest.nodes["first_child"])
        active = np.flatnonzero(first_child[end_nodes])
        condition = forest.condition_offsets[end_nodes[active]]
        while len(active):
            node, branch = end_nodes[active], self._find_branches(starts.row[active], condition)
            unassigned = np.flatnonzero(branch < 0)
            has_next = condition[unassigned] + 1 < forest.condition_offsets[node[unassigned] + 1]
            retried, defaulted = unassigned[has_next], unassigned[~has_next]
            branch[defaulted] = forest.default_branch[node[defaulted]]
            end_nodes[active] = node = np.where(branch < 0, node, first_child[node] + branch)
            is_active = (branch >= 0) & (first_child[node] > 0)
            next_condition = forest.condition_offsets[node]
            is_active[retried], next_condition[retried] = True, condition[retried] + 1
            active, condition = active[is_active], next_condition[is_active]
        return end_nodes

    def _find_branches(self, rows: np.ndarray, condition: np.ndarray) -> np.ndarray:
        """Return the branch that each row's `condition` assigns it, or `NO_BRANCH`."""
        owner_rank = self._condition_rank[condition]
        local = np.flatnonzero(owner_rank == self._communicator.rank)
        starts = TraversalStarts(row=rows[local], node=condition[local].astype(np.int32))
        used_conditions = np.flatnonzero(np.bincount(starts.node))
        used_features = np.unique(self._forest.condition_feature[used_conditions])
        end_nodes = _predict_in_blocks(
            self._backend, self._stumps, self._X, starts, used_features, self._block_cells
        )
        n_conditions, branch = len(self._condition_rank), np.empty(len(rows), np.int8)
        is_unassigned = end_nodes < n_conditions
        message = (
            np.packbits(end_nodes > n_conditions),
            np.packbits(is_unassigned) if is_unassigned.any() else None,
        )
        messages = self._communicator.all_gather(message)
        for rank, (right_bits, unassigned_bits) in enumerate(messages):
            indices = np.flatnonzero(owner_rank == rank)
            branch[indices] = np.unpackbits(right_bits, count=len(indices))
            if unassigned_bits is not None:
                unassigned_mask = np.unpackbits(unassigned_bits, count=len(indices)).view(bool)
                branch[indices[unassigned_mask]] = NO_BRANCH
        return branch


def _build_stumps(forest: FlatForest) -> FlatForest:
    """Return a forest whose node i has only condition i. All share the last two nodes as leaves."""
    n_conditions = len(forest.condition_feature)
    internal = np.flatnonzero(forest.nodes["first_child"])
    nodes = np.zeros(n_conditions + 2, NODE_DTYPE)
    nodes["threshold"] = np.nan
    nodes["threshold"][forest.condition_offsets[internal]] = forest.nodes["threshold"][internal]
    nodes["feature"][:n_conditions] = forest.condition_feature
    nodes["first_child"][:n_conditions] = n_conditions
    return forest._replace(
        nodes=nodes,
        default_branch=np.full(len(nodes), NO_BRANCH, np.int32),
        condition_offsets=np.arange(len(nodes) + 1).clip(max=n_conditions),
    )
