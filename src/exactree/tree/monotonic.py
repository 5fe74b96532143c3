"""Makes a binary tree's values monotonic in some features, by clipping them to bounds."""

import numpy as np

from exactree.tree.tree import Tree

_CLASS_SIGNS = np.array([-1.0, 1.0])  # the first class's fraction falls as the second's rises


def enforce_monotonicity(tree: Tree, directions: np.ndarray | None) -> Tree:
    """Return `tree` with each node's value clipped to the bounds from the splits above it.

    Below a threshold on a feature of direction 1, the midpoint of the two children's values is an
    upper bound on the left and a lower bound on the right; for -1, the reverse. A node's value
    depends on no deeper node, so this commutes with pruning.
    """
    if directions is None:
        return tree
    conditions = tree.nodes.conditions
    primary = conditions.segment_starts[~tree.is_leaf]
    has_threshold = conditions.items.rules.sizes[primary] > 1
    direction = directions[conditions.items.feature[primary]] * has_threshold
    side = np.append(0, direction[:, None] * [-1, 1])[:, None]  # -1 for the child of lower value

    signs = _CLASS_SIGNS[-tree.nodes.value.shape[1] :]
    values = tree.nodes.value * signs
    lower, upper = np.full(values.shape, -np.inf), np.full(values.shape, np.inf)
    for level in tree.depth_slices[1:]:
        low, high = lower[tree.parent[level]], upper[tree.parent[level]]
        halves = values[level].clip(low, high) / 2
        midpoint = (halves[::2] + halves[1::2]).repeat(2, axis=0).clip(low, high)
        lower[level] = np.where(side[level] > 0, midpoint, low)
        upper[level] = np.where(side[level] < 0, midpoint, high)
    return tree.replace_node_fields(value=values.clip(lower, upper) * signs + 0.0)
