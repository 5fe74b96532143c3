"""The criteria applied to arrays of sums. The last axis holds the sums of one node or side."""

from collections.abc import Callable

import numpy as np

from exactree.backends.base import SplitParams
from exactree.backends.criteria import ENTROPY, Criterion, NodeContext, SideSums
from exactree.backends.gain_bounds import Point
from exactree.backends.monotonic import MonotonicConstraints, satisfies_constraints
from exactree.backends.output_criteria import sum_column_gains
from exactree.utils.arrays import Numeric


def compute_weight(sums: np.ndarray, criterion: Criterion) -> np.ndarray:
    return _sum_classes(sums) if criterion.has_classes else sums[..., 0]


def compute_max_class_weight(sums: np.ndarray) -> np.ndarray:
    """Return `sums.max(axis=1)`, avoiding NumPy's slow reduction over an axis of length 2."""
    return np.maximum(sums[:, 0], sums[:, 1]) if sums.shape[1] == 2 else sums.max(axis=1)


def create_node_context(
    params: SplitParams, gather: Callable[[np.ndarray], np.ndarray]
) -> NodeContext:
    """Return the context of the nodes that `gather` selects from an array indexed by node."""
    criterion = params.criterion
    if not criterion.has_classes:
        return NodeContext(scale=1.0, l2_regularization=gather(params.l2_regularization))
    scale = criterion.compute_scale(_sum_classes(params.node_sums))
    return NodeContext(scale=gather(scale), l2_regularization=0.0)


def compute_gains(
    left_sums: np.ndarray, parent_sums: np.ndarray, params: SplitParams, node: np.ndarray
) -> np.ndarray:
    """Score splits as `Backend.evaluate_splits` does. The leading axes broadcast with `node`."""
    criterion, context = params.criterion, create_node_context(params, lambda array: array[node])
    right_sums = parent_sums - left_sums
    if (outputs := params.outputs) is not None and not criterion.has_classes:
        sides = left_sums.T[1:], right_sums.T[1:]
        columns = zip(*sides, outputs.scale[node].T, outputs.offset[node].T, strict=True)
        return sum_column_gains(criterion, left_sums.T[0], right_sums.T[0], columns)
    left, right, parent = (
        _compute_side_sums(sums, criterion, context)
        for sums in (left_sums, right_sums, parent_sums)
    )
    if not criterion.is_separable:
        left_weight = np.asarray(left.weight)[..., None]
        right_weight = np.asarray(right.weight)[..., None]
        terms = criterion.compute_joint_term(left_sums, left_weight, right_sums, right_weight)
        left = SideSums(term_sum=_sum_classes(terms), weight=left.weight)
    parent_score = criterion.compute_node_score(parent, context)
    return np.asarray(criterion.compute_gain(left, right, parent_score, context))


def check_constraints(
    left: Point,
    right: Point,
    params: SplitParams,
    gather: Callable[[np.ndarray], np.ndarray],
    direction: Numeric,
) -> np.ndarray:
    """Return a mask of the splits that satisfy `params.constraints`.

    `gather` selects each split's node from an array indexed by node.
    """
    assert params.constraints is not None
    _, min_value, max_value = params.constraints
    constraints = MonotonicConstraints(
        direction=direction, min_value=gather(min_value), max_value=gather(max_value)
    )
    with np.errstate(invalid="ignore", over="ignore"):  # an infinite bound, and an empty side
        return satisfies_constraints(constraints, left, right, gather(params.l2_regularization))


def to_point(sums: np.ndarray, criterion: Criterion) -> Point:
    """Requires two sums."""
    return Point(weight=compute_weight(sums, criterion), target_sum=sums[..., 1])


def compute_node_scores(sums: np.ndarray, criterion: Criterion, scale: np.ndarray) -> np.ndarray:
    """Return each node's contribution to the gain of a split with any number of branches."""
    context = NodeContext(scale=scale, l2_regularization=0.0)
    side = _compute_side_sums(sums, criterion, context)
    return np.asarray(criterion.compute_node_score(side, context))


def compute_weighted_entropy(sums: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return scale * weight * entropy, as integers."""
    return -compute_node_scores(sums, ENTROPY, scale)


def _compute_side_sums(sums: np.ndarray, criterion: Criterion, context: NodeContext) -> SideSums:
    if not criterion.has_classes:
        return SideSums(term_sum=criterion.compute_term(sums[..., 1], context), weight=sums[..., 0])
    class_context = NodeContext(scale=np.asarray(context.scale)[..., None], l2_regularization=0.0)
    terms = criterion.compute_term(sums, class_context)
    return SideSums(term_sum=_sum_classes(terms), weight=_sum_classes(sums))


def _sum_classes(values: Numeric) -> np.ndarray:
    values = np.asarray(values)
    if values.shape[-1] == 2:
        return values[..., 0] + values[..., 1]
    return np.einsum("...k->...", values)  # several times as fast as `sum` over a short axis
