"""C4.5's fractional instances: a row whose split value is missing goes down every branch.

Each branch receives a fraction of the row's weight, in proportion to the weight of the rows that
take the branch by their value. Growth, subtree raising and prediction share this arithmetic.
"""

import numpy as np

from exactree.utils.arrays import Array, expand_segment_ids, get_namespace


def compute_branch_fractions(branch_weight: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Return each branch's fraction of the total `branch_weight` of its `parent` node."""
    node_weight = np.bincount(parent, branch_weight)[parent]
    fractions = np.zeros(len(parent))
    return np.divide(branch_weight, node_weight, out=fractions, where=branch_weight > 0)


def scale_quantized_weights(
    quantized_weights: Array, fractions: np.ndarray, row_counts: np.ndarray
) -> Array:
    """Multiply the next `row_counts[i]` weights by `fractions[i]`, and round them.

    The results are integers stored as float64. Each is at least 1, so that no row is dropped.
    """
    if (xp := get_namespace(quantized_weights)) is np:
        scaled = fractions.repeat(row_counts)
    else:
        scaled = xp.asarray(fractions)[expand_segment_ids(xp, row_counts)]
    scaled *= quantized_weights
    return xp.maximum(xp.rint(scaled, out=scaled), 1, out=scaled)
