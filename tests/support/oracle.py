"""A brute-force reference that scores every candidate split of a node in exact arithmetic.

`rows` is a list of (target, weight) pairs, whose weights are `Fraction`s.
"""

from collections import Counter
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import accumulate, combinations

import numpy as np
import pytest

LN2 = Fraction(Decimal(2).ln())


@cache
def xlog2x(weight):
    if not weight:
        return 0
    with localcontext(prec=50):
        x = Decimal(weight.numerator) / weight.denominator
        return Fraction(x * x.ln() / Decimal(2).ln())


def compute_median(rows):
    """Return the midpoint of the interval of weighted medians."""
    rows, half = sorted(rows), sum(w for _, w in rows) / 2
    cumulative = [*zip(rows, accumulate(w for _, w in rows), strict=True)]
    low = next(y for (y, _), weight in cumulative if weight >= half)
    high = next(y for (y, _), weight in cumulative if weight > half)
    return (Fraction(low) + Fraction(high)) / 2


def predicts_zero(rows, goes_left):
    """Return whether a side's targets are all 0, in an output where the node's are not."""
    is_positive = np.array([y for y, _ in rows]).reshape(len(rows), -1) > 0
    left, right = (is_positive[np.equal(goes_left, side)].any(axis=0) for side in (True, False))
    return (left != right).any()


def compute_weighted_impurity(criterion, rows):
    weight = sum(w for _, w in rows)
    if isinstance(rows[0][0], tuple):  # several outputs
        outputs = zip(*[[(value, w) for value in y] for y, w in rows], strict=True)
        return sum(compute_weighted_impurity(criterion, part) for part in outputs) / len(rows[0][0])
    if criterion == "absolute_error":
        median = compute_median(rows)
        return sum(abs(Fraction(y) - median) * w for y, w in rows)
    if criterion == "poisson":
        mean = sum(Fraction(y) * w for y, w in rows) / weight
        return (sum(xlog2x(Fraction(y)) * w for y, w in rows) - xlog2x(mean) * weight) * LN2
    if criterion == "squared_error":
        target_sum = sum(Fraction(y) * w for y, w in rows)
        return sum(Fraction(y) ** 2 * w for y, w in rows) - target_sum**2 / weight
    class_weights = Counter()
    for y, w in rows:
        class_weights[y] += w
    if criterion == "gini":
        return weight - sum(w * w for w in class_weights.values()) / weight
    return xlog2x(weight) - sum(map(xlog2x, class_weights.values()))


def compute_gain(criterion, rows, goes_left):
    left = [row for row, is_left in zip(rows, goes_left, strict=True) if is_left]
    right = [row for row, is_left in zip(rows, goes_left, strict=True) if not is_left]
    children = sum(compute_weighted_impurity(criterion, side) for side in (left, right))
    return compute_weighted_impurity(criterion, rows) - children


def enumerate_splits(values):
    """Yield a mask of the rows that go left, for every split of one feature. None is missing."""
    distinct = sorted({value for value in values if value is not None})
    if distinct and isinstance(distinct[0], str):
        categories = distinct + [None] * (None in values)
        for size in range(1, len(categories)):
            for subset in combinations(categories[1:], size):
                yield [value not in subset for value in values]
        return
    for threshold in distinct:
        for missing_left in (False, True)[: 1 + (None in values)]:
            yield [missing_left if value is None else value < threshold for value in values]


def compute_best_gain(criterion, columns, rows, min_rows=1, min_weight=0):
    """Return the highest gain of any valid split, or None if there is none."""
    total_weight, gains = sum(w for _, w in rows), []
    for values in columns:
        for goes_left in enumerate_splits(values):
            if criterion == "poisson" and predicts_zero(rows, goes_left):
                continue
            n_left = sum(goes_left)
            left_weight = sum(w for (_, w), is_left in zip(rows, goes_left, strict=True) if is_left)
            has_enough_rows = min(n_left, len(rows) - n_left) >= min_rows
            if has_enough_rows and min(left_weight, total_weight - left_weight) >= min_weight:
                gains.append(compute_gain(criterion, rows, goes_left))
    return max(gains, default=None)


def assert_every_node_is_best(model, dataset, criterion, min_rows=1, min_weight_fraction=0):
    weights = np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights
    targets = dataset.y.tolist() if dataset.y.ndim == 1 else map(tuple, dataset.y.tolist())
    rows = [(y, Fraction(w)) for y, w in zip(targets, weights.tolist(), strict=True)]
    columns = [values.to_pylist() for values in dataset.X.columns]
    min_weight = Fraction(min_weight_fraction) * sum(w for _, w in rows)
    is_in_node = model.decision_path(dataset.X).toarray().astype(bool) & (weights > 0)[:, None]
    tree = model.tree_
    for node in range(tree.node_count):
        row_indices = np.flatnonzero(is_in_node[:, node])
        node_rows = [rows[row] for row in row_indices]
        weight, weighted_impurity = (
            sum(w for _, w in node_rows),
            compute_weighted_impurity(criterion, node_rows),
        )
        assert tree.n_node_samples[node] == len(row_indices)
        assert tree.weighted_n_node_samples[node] == pytest.approx(float(weight), rel=1e-12)
        assert tree.impurity[node] == pytest.approx(float(weighted_impurity / weight), abs=1e-11)
        values = [[column[row] for row in row_indices] for column in columns]
        best_gain = compute_best_gain(criterion, values, node_rows, min_rows, min_weight)
        if tree.children_left[node] < 0:
            assert best_gain is None or len({y for y, _ in node_rows}) == 1
            continue
        goes_left = is_in_node[row_indices, tree.children_left[node]]
        assert min(goes_left.sum(), (~goes_left).sum()) >= min_rows
        assert (
            abs(compute_gain(criterion, node_rows, goes_left) - best_gain)
            <= (weighted_impurity + weight) * 1e-12
        )
