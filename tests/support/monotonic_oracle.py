"""The oracle for monotonic constraints: the best split among those that keep to a node's bounds."""

import math
from fractions import Fraction

import numpy as np
import pytest
from oracle import (
    compute_gain,
    compute_median,
    compute_weighted_impurity,
    enumerate_splits,
    predicts_zero,
)

TOLERANCE = Fraction(1, 10**11)  # a split that violates a constraint by less may be accepted


def compute_value(criterion, rows):
    """Return the mean or median target; with two classes, the second's fraction."""
    if criterion == "absolute_error":
        return compute_median(rows)
    return sum(Fraction(y) * w for y, w in rows) / sum(w for _, w in rows)


def compute_side_values(criterion, rows, goes_left):
    pairs = list(zip(rows, goes_left, strict=True))
    sides = ([row for row, is_left in pairs if is_left == side] for side in (True, False))
    return [compute_value(criterion, side) for side in sides]


def get_split_direction(direction, values, goes_left):
    """A split of the missing from the present values has no direction."""
    sides = {is_left for value, is_left in zip(values, goes_left, strict=True) if value is not None}
    return direction if len(sides) == 2 else 0


def compute_violation(criterion, rows, goes_left, direction, bounds):
    if not direction:
        return 0
    left, right = compute_side_values(criterion, rows, goes_left)
    return max(
        direction * (left - right), bounds[0] - min(left, right), max(left, right) - bounds[1]
    )


def compute_best_feasible_gain(criterion, columns, directions, rows, bounds, min_rows):
    gains = [
        compute_gain(criterion, rows, goes_left)
        for values, direction in zip(columns, directions, strict=True)
        for goes_left in enumerate_splits(values)
        if min_rows <= sum(goes_left) <= len(rows) - min_rows
        and not (criterion == "poisson" and predicts_zero(rows, goes_left))
        and compute_violation(
            criterion, rows, goes_left, get_split_direction(direction, values, goes_left), bounds
        )
        <= 0
    ]
    return max(gains, default=0)


def assert_every_node_is_best_feasible(model, dataset, criterion, directions, min_rows=1):
    """Return the number of nodes in which a constraint excluded the best split."""
    weights = np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights
    all_rows = [(y, Fraction(w)) for y, w in zip(dataset.y.tolist(), weights.tolist(), strict=True)]
    is_in_node = model.decision_path(dataset.X).toarray().astype(bool) & (weights > 0)[:, None]
    tree, unbounded = model.tree_, (-math.inf, math.inf)
    pending, n_constrained = [(0, unbounded)], 0
    while pending:
        node, bounds = pending.pop()
        row_indices = np.flatnonzero(is_in_node[:, node])
        rows = [all_rows[row] for row in row_indices]
        columns = [column.take(row_indices).to_pylist() for column in dataset.X.columns]
        best_gain, free_gain = (
            compute_best_feasible_gain(criterion, columns, each, rows, each_bounds, min_rows)
            for each, each_bounds in [(directions, bounds), ([0] * len(columns), unbounded)]
        )
        tolerance = (compute_weighted_impurity(criterion, rows) + sum(w for _, w in rows)) * 1e-12
        n_constrained += free_gain > best_gain + tolerance
        value = compute_value(criterion, rows)
        assert tree.value[node, 0, -1] == pytest.approx(
            float(min(max(value, bounds[0]), bounds[1]))
        )
        if (left := tree.children_left[node]) < 0:
            assert best_gain <= tolerance
            continue
        goes_left, feature = is_in_node[row_indices, left].tolist(), tree.feature[node]
        direction = get_split_direction(directions[feature], columns[feature], goes_left)
        assert compute_violation(criterion, rows, goes_left, direction, bounds) <= TOLERANCE
        assert compute_gain(criterion, rows, goes_left) >= best_gain - tolerance
        midpoint = sum(compute_side_values(criterion, rows, goes_left)) / 2
        halves = [(bounds[0], midpoint), (midpoint, bounds[1])]
        child_bounds = halves[::direction] if direction else [bounds, bounds]
        pending += zip((left, tree.children_right[node]), child_bounds, strict=True)
    return n_constrained
