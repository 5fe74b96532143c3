"""Presents the thresholds on a ranked feature as the subsets of categories that they are."""

from dataclasses import replace

import numpy as np

from exactree.data import Schema
from exactree.explain.conditions import BranchConditions, CategoryCodes
from exactree.explain.path_conditions import merge_path_conditions
from exactree.model import Model
from exactree.tree import BranchRules, SplitConditions
from exactree.tree.traversal import concatenate_trees
from exactree.utils.arrays import concatenate_ranges
from exactree.utils.records import Ragged


def merge_ranked_paths(model: Model) -> BranchConditions | None:
    """Return every branch's merged path condition, or None if no feature is ranked."""
    if not model.schema.category_counts[model.schema.is_ranked].any():
        return None
    nodes = concatenate_trees(model.trees).items
    return merge_path_conditions(model, model.trees, nodes[nodes.n_children > 0])


def list_ranked_categories(
    conditions: BranchConditions, schema: Schema, max_listed: int | None
) -> tuple[BranchConditions, np.ndarray]:
    """Replace each interval of ranks by its first `max_listed` categories, or by all of them.

    Also return the size that each condition's list of categories has without that limit.
    """
    low, high = conditions.low[:, 0], conditions.high[:, 0]
    is_bounded = conditions.is_interval & ((low > -np.inf) | ~np.isnan(high))
    is_replaced = schema.is_ranked[conditions.feature] & is_bounded
    sizes = conditions.categories.sizes.copy()
    if not is_replaced.any():
        return conditions, sizes
    start = _to_first_codes(low[is_replaced])
    n_categories = schema.category_counts[conditions.feature[is_replaced]]
    sizes[is_replaced] = _to_first_codes(np.fmin(high[is_replaced], n_categories)) - start
    n_listed = np.where(is_replaced, np.minimum(sizes, max_listed or sizes.max()), sizes)
    is_new = is_replaced.repeat(n_listed)
    codes = np.empty(len(is_new), np.int64)
    codes[is_new] = concatenate_ranges(start, n_listed[is_replaced])
    codes[~is_new] = conditions.categories.items.code
    listed = replace(
        conditions,
        low=np.where(is_replaced[:, None], np.nan, conditions.low),
        high=np.where(is_replaced[:, None], np.nan, conditions.high),
        categories=Ragged(sizes=n_listed, items=CategoryCodes(code=codes)),
    )
    return listed, sizes


def to_subset_conditions(conditions: SplitConditions, schema: Schema) -> SplitConditions:
    """List the categories on the smaller side of each threshold. The others are unlisted."""
    rules = conditions.rules
    first_rule, last_rule = rules.segment_starts, rules.offsets[1:] - 1
    n_low = _to_first_codes(rules.items.value[last_rule, 0])
    n_high = schema.category_counts[conditions.feature] - n_low
    lists_low, branch = n_low <= n_high, rules.items.branch
    sizes = np.where(lists_low, n_low, n_high)
    listed = BranchRules(
        value=concatenate_ranges(np.where(lists_low, 0, n_low), sizes)[:, None],
        branch=branch[np.where(lists_low, first_rule, last_rule)].repeat(sizes),
    )
    return replace(
        conditions,
        rules=Ragged(sizes=sizes, items=listed),
        unlisted_branch=branch[np.where(lists_low, last_rule, first_rule)],
    )


def _to_first_codes(thresholds: np.ndarray) -> np.ndarray:
    """Return the lowest code at or above each threshold."""
    return np.ceil(thresholds.clip(0)).astype(np.int64)
