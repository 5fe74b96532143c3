"""Tree traversal that advances all rows by one level at a time. `FlatForest` defines the rules."""

import numpy as np

from exactree.tree.flat_forest import FlatForest


def predict_leaves(
    forest: FlatForest, X: np.ndarray, start_rows: np.ndarray, start_nodes: np.ndarray
) -> np.ndarray:
    end_nodes, active = start_nodes.copy(), np.arange(len(start_rows))
    first_child = forest.nodes["first_child"]
    while len(active := active[first_child[end_nodes[active]] > 0]):
        rows, nodes = start_rows[active], end_nodes[active]
        x = X[rows, forest.nodes["feature"][nodes]]
        threshold = forest.nodes["threshold"][nodes]
        branch = (x >= threshold).astype(np.int32)
        unassigned = np.flatnonzero(np.isnan(x) | np.isnan(threshold))
        if len(unassigned):
            branch[unassigned] = _evaluate_conditions(
                forest, X, rows[unassigned], nodes[unassigned]
            )
            active, nodes, branch = active[branch >= 0], nodes[branch >= 0], branch[branch >= 0]
        end_nodes[active] = first_child[nodes] + branch
    return end_nodes


def _evaluate_conditions(
    forest: FlatForest, X: np.ndarray, rows: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return each row's branch from its node's first applicable condition, or else the default."""
    branch = forest.default_branch[nodes]
    next_condition, stop = forest.condition_offsets[nodes], forest.condition_offsets[nodes + 1]
    pending = np.arange(len(rows))
    while len(pending := pending[next_condition[pending] < stop[pending]]):
        conditions = next_condition[pending]
        x = X[rows[pending], forest.condition_feature[conditions]]
        rule = _find_rules(forest, conditions, x)
        is_unlisted = forest.condition_is_categorical[conditions] & (forest.rule_value[rule] != x)
        condition_branch = np.where(
            is_unlisted, forest.condition_unlisted_branch[conditions], forest.rule_branch[rule]
        )
        is_assigned = ~np.isnan(x) & (condition_branch >= 0)
        branch[pending[is_assigned]] = condition_branch[is_assigned]
        pending = pending[~is_assigned]
        next_condition[pending] += 1
    return branch


def _find_rules(forest: FlatForest, conditions: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return each condition's last rule with a value of at most `x`, or else its first rule."""
    low, high = forest.rule_offsets[conditions], forest.rule_offsets[conditions + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_at_most_x = forest.rule_value[middle] <= x
        low, high = np.where(is_at_most_x, middle, low), np.where(is_at_most_x, high, middle)
    return low
