"""Conversion and comparison of thresholds, which are stored as floating-point expansions."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from exactree.data.midpoints import pad_expansions
from exactree.tree.tree import Tree, sum_components

ExactThresholds = dict[int, list[Fraction]]
"""The sorted thresholds of each feature that is compared by rank."""


def compute_comparable_values(trees: Sequence[Tree]) -> tuple[np.ndarray, ExactThresholds]:
    """Return one float for each rule of `trees`, and the thresholds of the ranked features.

    A feature with any threshold that float64 cannot represent is compared by rank: each value,
    and each threshold, is replaced by the number of the feature's thresholds at or below it.
    """
    by_tree = [tree.nodes.conditions.items for tree in trees]
    n_components = max(each.rules.items.value.shape[1] for each in by_tree)
    expansions = np.concatenate(
        [pad_expansions(each.rules.items.value, n_components) for each in by_tree]
    )
    values, exact_thresholds = expansions[:, 0].copy(), {}
    if n_components > 1:
        rule_feature = np.concatenate([each.feature[each.rules.segment_ids] for each in by_tree])
        for feature in np.unique(rule_feature[expansions[:, 1:].any(axis=1)]):
            rules = np.flatnonzero((rule_feature == feature) & (values > -np.inf))
            # Each component is the float nearest the remainder, so the order is lexicographic.
            distinct, rank = np.unique(expansions[rules], axis=0, return_inverse=True)
            values[rules] = rank.ravel() + 1
            exact_thresholds[int(feature)] = [*map(Fraction, to_exact_values(distinct))]
    return values, exact_thresholds


def to_exact_values(expansions: np.ndarray) -> list[Fraction | float]:
    """Return each threshold as a float if that is exact, and otherwise as a `Fraction`."""
    values = expansions[:, 0].tolist()
    for index in np.flatnonzero(expansions[:, 1:].any(axis=1)).tolist():
        values[index] = sum_components(expansions[index])
    return values


def is_below(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left < right` exactly, by comparing the expansions' components lexicographically."""
    result = np.zeros(len(left), bool)
    for a, b in zip(left.T[::-1], right.T[::-1], strict=True):
        result = (a < b) | (a == b) & result
    return result
