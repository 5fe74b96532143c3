"""Views of a model's split conditions and thresholds that the export formats share."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind
from exactree.data.midpoints import HALF_INTEGER_LIMIT
from exactree.model import Predictor
from exactree.tree import SplitConditions
from exactree.tree.flat_forest import FlatForest
from exactree.tree.thresholds import to_exact_values
from exactree.utils.arrays import compute_segment_ids
from exactree.utils.records import Ragged

type ExactValue = Fraction | float


class SplitCondition(NamedTuple):
    """One record of `SplitConditions`, as Python values."""

    feature: int
    values: list[ExactValue]  # each branch rule's category code or lower bound
    branches: list[int]
    unlisted_branch: int


def to_condition_lists(by_node: Ragged[SplitConditions]) -> list[list[SplitCondition]]:
    conditions, rules = by_node.items, by_node.items.rules
    values, branches = to_exact_values(rules.items.value), rules.items.branch.tolist()
    features, unlisted_branches = conditions.feature.tolist(), conditions.unlisted_branch.tolist()
    records = [
        SplitCondition(
            feature=features[index],
            values=values[start:stop],
            branches=branches[start:stop],
            unlisted_branch=unlisted_branches[index],
        )
        for index, (start, stop) in enumerate(pairwise(rules.offsets.tolist()))
    ]
    return [records[start:stop] for start, stop in pairwise(by_node.offsets.tolist())]


def group_threshold_rules(forest: FlatForest) -> dict[int, np.ndarray]:
    """Return, for each used feature, the indices of the branch rules that hold a threshold."""
    condition = compute_segment_ids(np.diff(forest.rule_offsets))
    is_ordered = ~forest.condition_is_categorical[condition]
    rules = np.flatnonzero(is_ordered & (forest.rule_value > -np.inf))
    feature, used = forest.condition_feature[condition[rules]], np.unique(forest.condition_feature)
    order = np.argsort(feature)
    groups = np.split(rules[order], np.searchsorted(feature[order], used))[1:]
    return dict(zip(used.tolist(), groups, strict=True))


def collect_thresholds(predictor: Predictor) -> dict[int, Sequence[ExactValue]]:
    """Return the ascending thresholds of each used feature; a categorical feature has none."""
    values = predictor.flat_forest.rule_value
    return {
        feature: predictor.exact_thresholds.get(feature) or np.unique(values[rules]).tolist()
        for feature, rules in group_threshold_rules(predictor.flat_forest).items()
    }


def can_compare_as_float(feature: Feature, thresholds: Sequence[ExactValue]) -> bool:
    """Return True if rounding a value of `feature` to float64 never changes its branch."""
    if pa.types.is_integer(feature.type):
        is_numeric = feature.kind is FeatureKind.NUMERIC
        operands = [*thresholds[:1], *thresholds[-1:]] if is_numeric else feature.categories
        return all(abs(float(operand)) < HALF_INTEGER_LIMIT for operand in operands)
    return bool(pa.types.is_floating(feature.type) or pa.types.is_boolean(feature.type))
