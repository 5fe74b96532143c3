"""Shapley values of trees, in one traversal that costs O(n_nodes x n_points) per row.

Along the path to a leaf, let z be the fraction of the training weight that passes one feature's
splits, and o the fraction of the row that does: 0 or 1, or between for C4.5's fractional instances.
These are TreeSHAP's "zero" and "one" fractions. Shapley's weights are Beta integrals, so a leaf of
value v gives feature i

    v (o_i - z_i) * integral over t in [0, 1] of the product, over j != i, of f_j(t),

where f = z + t (o - z). The product is a polynomial whose degree is below the number of features
on the path, and Gauss-Legendre quadrature with half as many points integrates it exactly. Every
factor and weight is positive, so depth causes no cancellation.

The traversal passes the product of all f down, and the sum of v * product back up. A branch adds to
its feature that sum times the change in (o - z) / f. Where a feature repeats on a path the changes
telescope, so each leaf keeps only the last.
"""

from typing import NamedTuple

import numpy as np

from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.predict import evaluate_conditions
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array

_TINY = 1e-300  # f is 0 only where z and o are both 0, and then so is the product


class ShapTables(NamedTuple):
    """What the kernel needs besides the `FlatForest`, with the same node indices."""

    root: np.ndarray  # (n_trees,)
    first_output: np.ndarray  # (n_trees,) the first output that the tree adds to
    n_children: np.ndarray  # (n_nodes,)
    fraction: np.ndarray  # (n_nodes,) of the total weight of the node and its siblings
    value: np.ndarray  # (n_nodes, n_outputs) what a leaf adds to the outputs
    points: np.ndarray  # (n_points,) the quadrature's abscissas, in (0, 1)
    weights: np.ndarray  # (n_points,) the quadrature's weights


class PathStack(NamedTuple):
    """The path to the current node, by depth. A block of rows traverses together, one per lane."""

    node: np.ndarray  # (n_levels,)
    next_branch: np.ndarray  # (n_levels,)
    previous_depth: np.ndarray  # (n_levels,) of the last branch on this branch's feature, or 0
    last_depth: np.ndarray  # (n_features,) of the path's last branch on each feature, or 0
    z: np.ndarray  # (n_levels,)
    o: np.ndarray  # (n_levels, n_lanes)
    branch: np.ndarray  # (n_levels, n_lanes) the row's branch at this node; negative for all
    inverse: np.ndarray  # (n_levels, n_points, n_lanes) 1 / f
    product: np.ndarray  # (n_levels, n_points, n_lanes)
    total: np.ndarray  # (n_levels, n_outputs, n_points, n_lanes)
    contribution: np.ndarray  # (n_lanes,)

    @classmethod
    def allocate(
        cls, tables: ShapTables, n_levels: int, n_features: int, n_lanes: int
    ) -> "PathStack":
        """Depth 0 represents a feature that is not yet on the path, whose z, o and f are 1."""
        n_points, n_outputs = len(tables.points), tables.value.shape[1]
        return cls(
            node=np.zeros(n_levels, np.int64),
            next_branch=np.zeros(n_levels, np.int64),
            previous_depth=np.zeros(n_levels, np.int64),
            last_depth=np.zeros(n_features, np.int64),
            z=np.ones(n_levels),
            o=np.ones((n_levels, n_lanes)),
            branch=np.zeros((n_levels, n_lanes), np.int64),
            inverse=np.ones((n_levels, n_points, n_lanes)),
            product=np.ones((n_levels, n_points, n_lanes)),
            total=np.empty((n_levels, n_outputs, n_points, n_lanes)),
            contribution=np.empty(n_lanes),
        )


@jit_kernel
def accumulate_shap_values(
    forest: FlatForest, tables: ShapTables, stack: PathStack, X: Array, values: Array
) -> None:
    """Add every tree's contributions to `values`, of shape (n_rows, n_features, n_outputs)."""
    n_lanes = len(stack.contribution)
    for start in range(0, len(X), n_lanes):
        rows, sums = X[start : start + n_lanes], values[start : start + n_lanes]
        for tree in range(len(tables.root)):
            stack.node[0], depth, is_descending = tables.root[tree], 0, True
            while depth >= 0:
                if is_descending:
                    _visit_node(forest, tables, stack, depth, rows)
                is_descending = stack.next_branch[depth] < tables.n_children[stack.node[depth]]
                if is_descending:
                    _push_child(forest, tables, stack, depth, len(rows))
                elif depth:
                    _pop_node(forest, tables, stack, depth, tables.first_output[tree], sums)
                depth += 1 if is_descending else -1


@jit_inline
def _visit_node(
    forest: FlatForest, tables: ShapTables, stack: PathStack, depth: int, rows: Array
) -> None:
    """Initialize the node's `total`, and find each row's branch."""
    node = stack.node[depth]
    stack.next_branch[depth], is_leaf = 0, tables.n_children[node] == 0
    for output in range(tables.value.shape[1]):
        value = tables.value[node, output] * is_leaf
        for point in range(len(tables.points)):
            total, product = stack.total[depth, output, point], stack.product[depth, point]
            for lane in range(len(rows)):
                total[lane] = value * product[lane]
    split, branch = forest.nodes[node], stack.branch[depth]
    for lane in range(0 if is_leaf else len(rows)):
        x = rows[lane, split.feature]
        branch[lane] = x >= split.threshold
        if np.isnan(x) | np.isnan(split.threshold):
            branch[lane] = evaluate_conditions(forest, rows[lane], node)


@jit_inline
def _push_child(
    forest: FlatForest, tables: ShapTables, stack: PathStack, parent_depth: int, n_rows: int
) -> None:
    """Push the next child, and replace its feature's factor in `product`."""
    split, branch = forest.nodes[stack.node[parent_depth]], stack.next_branch[parent_depth]
    child, depth = split.first_child + branch, parent_depth + 1
    previous, fraction = stack.last_depth[split.feature], tables.fraction[child]
    stack.next_branch[parent_depth], stack.node[depth] = branch + 1, child
    stack.previous_depth[depth], stack.last_depth[split.feature] = previous, depth
    z = stack.z[depth] = stack.z[previous] * fraction
    o, old_o, row_branch = stack.o[depth], stack.o[previous], stack.branch[parent_depth]
    for lane in range(n_rows):
        o[lane] = old_o[lane] * ((row_branch[lane] == branch) + (row_branch[lane] < 0) * fraction)
    for point in range(len(tables.points)):
        t = tables.points[point]
        inverse, old_inverse = stack.inverse[depth, point], stack.inverse[previous, point]
        product, old_product = stack.product[depth, point], stack.product[parent_depth, point]
        for lane in range(n_rows):
            f = z * (1 - t) + o[lane] * t
            inverse[lane] = 1 / (f + _TINY)
            product[lane] = old_product[lane] * (f * old_inverse[lane])


@jit_inline
def _pop_node(
    forest: FlatForest,
    tables: ShapTables,
    stack: PathStack,
    depth: int,
    first_output: int,
    sums: Array,
) -> None:
    """Add the branch's contribution to `sums`, and the node's `total` to its parent's."""
    feature, previous = forest.nodes[stack.node[depth - 1]].feature, stack.previous_depth[depth]
    stack.last_depth[feature], contribution = previous, stack.contribution
    o, z, old_o, old_z = stack.o[depth], stack.z[depth], stack.o[previous], stack.z[previous]
    for output in range(tables.value.shape[1]):
        for lane in range(len(sums)):
            contribution[lane] = 0
        for point in range(len(tables.points)):
            weight = tables.weights[point]
            inverse, old_inverse = stack.inverse[depth, point], stack.inverse[previous, point]
            total = stack.total[depth, output, point]
            parent_total = stack.total[depth - 1, output, point]
            for lane in range(len(sums)):
                change = (o[lane] - z) * inverse[lane] - (old_o[lane] - old_z) * old_inverse[lane]
                contribution[lane] += weight * change * total[lane]
                parent_total[lane] += total[lane]
        for lane in range(len(sums)):
            sums[lane, feature, first_output + output] += contribution[lane]
