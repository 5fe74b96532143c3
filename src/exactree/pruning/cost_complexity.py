"""Exact cost-complexity pruning: the subtree that minimizes risk + alpha * leaves, for every alpha.

`select_subtree` selects among the nested subtrees by held-out error. `RiskBound` stops growth at
nodes that pruning is certain to collapse.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from exactree.growth.records import NodeBatch
from exactree.pruning.risk import Loss, check_prunable, remove_class_factors
from exactree.tree import Tree
from exactree.tree.monotonic import enforce_monotonicity
from exactree.utils.records import Records

_RISK_TOLERANCE = 2.0**-42  # bounds the relative rounding error of a risk

# Multiplies an upper limit, so that a value that equals the limit in exact arithmetic is within it.
_TOLERANCE_FACTOR = 1 + 2.0**-40


@dataclass(frozen=True, eq=False)
class _SplitGroups(Records):
    """Connected groups of splits that are pruned at the same alpha."""

    ancestor: np.ndarray  # the node of the current level that the group is at or below
    risk_decrease: np.ndarray
    n_added_leaves: np.ndarray
    effective_alpha: np.ndarray  # risk_decrease / n_added_leaves


@dataclass(frozen=True, eq=False)
class SubtreeSequence(Records):
    """The nested subtrees, largest first. Each is optimal from its alpha up to the next one's."""

    alpha: np.ndarray
    n_leaves: np.ndarray
    risk: np.ndarray


def compute_effective_alphas(tree: Tree, risk: np.ndarray) -> np.ndarray:
    """Return the smallest alpha at which each node's split is pruned; 0 at the leaves.

    `risk` is the risk of each node as a leaf. No node's alpha exceeds its parent's.
    """
    risk_decrease, alphas, empty = _compute_risk_decrease(tree, risk), np.zeros(len(tree)), risk[:0]
    groups = _SplitGroups(
        ancestor=np.empty(0, np.int64),
        risk_decrease=empty,
        n_added_leaves=empty,
        effective_alpha=empty,
    )
    for level in reversed(tree.depth_slices[:-1]):
        inner = np.flatnonzero(~tree.is_leaf[level]) + level.start
        splits = _SplitGroups(
            ancestor=inner,
            risk_decrease=risk_decrease[inner],
            n_added_leaves=tree.nodes.n_children[inner] - 1.0,
            effective_alpha=alphas[inner],  # computed by `_merge_groups`
        )
        inner_index = np.zeros(level.stop - level.start, np.int64)
        inner_index[inner - level.start] = np.arange(len(inner))
        groups.ancestor[:] = tree.parent[groups.ancestor]
        splits, is_merged = _merge_groups(
            splits, groups, inner_index[groups.ancestor - level.start]
        )
        alphas[inner] = splits.effective_alpha
        groups = _SplitGroups.concatenate([groups[~is_merged], splits])
    for level in tree.depth_slices[1:]:
        np.minimum(alphas[level], alphas[tree.parent[level]], out=alphas[level])
    return _merge_near_ties(alphas)


def compute_subtree_sequence(tree: Tree, risk: np.ndarray, alphas: np.ndarray) -> SubtreeSequence:
    """The first subtree already lacks the splits that do not decrease the risk."""
    distinct_alphas, step = np.unique(alphas, return_inverse=True)
    n_removed_leaves = np.bincount(step, np.maximum(tree.nodes.n_children - 1, 0))
    n_leaves = 1 + n_removed_leaves.sum() - n_removed_leaves.cumsum()
    risk_increase = np.bincount(step, _compute_risk_decrease(tree, risk)).cumsum()
    return SubtreeSequence(
        alpha=distinct_alphas,
        n_leaves=n_leaves.astype(np.int64),
        risk=risk[tree.is_leaf].sum() + risk_increase,
    )


def _compute_risk_decrease(tree: Tree, risk: np.ndarray) -> np.ndarray:
    """A decrease within rounding error becomes 0, or a useless split would survive at alpha 0."""
    decrease = risk - tree.sum_children(risk)
    return np.where(tree.is_leaf | (decrease <= risk * _RISK_TOLERANCE), 0, decrease)


def _merge_groups(
    splits: _SplitGroups, descendants: _SplitGroups, split_index: np.ndarray
) -> tuple[_SplitGroups, np.ndarray]:
    """Merge each split with its descendant groups of higher alpha, which are pruned with it.

    Merging raises the split's alpha, possibly above that of some merged groups. Excluding those
    raises it further, so the iteration converges, in practice within a few rounds.

    `split_index` is each descendant's split. Return the new groups, and the mask of those merged.
    """
    initial_alpha = splits.risk_decrease / splits.n_added_leaves
    merged = np.flatnonzero(descendants.effective_alpha > initial_alpha[split_index])
    while True:
        index = split_index[merged]
        risk_decrease = np.bincount(index, descendants.risk_decrease[merged], len(splits))
        n_added_leaves = np.bincount(index, descendants.n_added_leaves[merged], len(splits))
        risk_decrease = splits.risk_decrease + risk_decrease
        n_added_leaves = splits.n_added_leaves + n_added_leaves
        alpha = risk_decrease / n_added_leaves
        is_higher = descendants.effective_alpha[merged] >= alpha[index] * (1 - _RISK_TOLERANCE)
        if is_higher.all():
            break
        merged = merged[is_higher]
    is_merged = np.zeros(len(descendants), bool)
    is_merged[merged] = True
    groups = _SplitGroups(
        ancestor=splits.ancestor,
        risk_decrease=risk_decrease,
        n_added_leaves=n_added_leaves,
        effective_alpha=alpha,
    )
    return groups, is_merged


def _merge_near_ties(alphas: np.ndarray) -> np.ndarray:
    """Replace alphas that differ only by rounding error with the lowest of them."""
    values, inverse = np.unique(alphas, return_inverse=True)
    is_distinct = np.concatenate([[True], np.diff(values) > values[1:] * _RISK_TOLERANCE])
    return values[is_distinct][is_distinct.cumsum() - 1][inverse]


@dataclass(frozen=True, eq=False)
class HoldoutRows:
    """Rows that a tree was not grown on: the leaf that each reaches, its target and its weight."""

    leaves: np.ndarray
    actual: np.ndarray
    weights: np.ndarray

    def iterate_path_nodes(self, tree: Tree) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (rows, nodes): each row with its leaf, then with each ancestor up to the root."""
        rows, nodes = np.arange(len(self.leaves)), self.leaves
        while len(rows):
            yield rows, nodes
            rows, nodes = rows[nodes > 0], tree.parent[nodes[nodes > 0]]


class PruningPath:
    """A tree and each split's effective alpha. Risks are per unit of the root's weight."""

    def __init__(self, tree: Tree, loss: Loss, directions: np.ndarray | None = None) -> None:
        """With monotonic `directions`, the subtrees and their risks have the clipped values."""
        self.unclipped_tree, self.loss, self.directions = tree, loss, directions
        self.tree = enforce_monotonicity(tree, directions)
        self.risks = loss.compute_risks(tree.nodes, tree.nodes.weight[0])
        if directions is not None:
            excess = loss.compute_excess_losses(tree.nodes.value, self.tree.nodes.value)
            self.risks += tree.nodes.weight / tree.nodes.weight[0] * excess
        self.alphas = compute_effective_alphas(tree, self.risks)

    def prune(self, alpha: float) -> Tree:
        return self.tree.prune(self.alphas > alpha * _TOLERANCE_FACTOR)

    def truncate(self, alpha: float) -> "PruningPath":
        """Return the path of the subtree at `alpha`."""
        tree = self.unclipped_tree.prune(self.alphas > alpha * _TOLERANCE_FACTOR)
        return PruningPath(tree, self.loss, self.directions)

    def compute_table(self, cp: float) -> dict[str, np.ndarray]:
        """List the subtrees from the root alone to the one at `cp`, which is alpha / root risk."""
        subtrees = compute_subtree_sequence(self.tree, self.risks, self.alphas)
        root_risk = self.risks[0] or 1.0
        largest = np.searchsorted(subtrees.alpha, cp * root_risk * _TOLERANCE_FACTOR, "right") - 1
        subtrees = subtrees[largest:][::-1]
        return {
            "cp": np.maximum(subtrees.alpha / root_risk, cp),
            "n_leaves": subtrees.n_leaves,
            "train_error": subtrees.risk,
        }

    def compute_loss_sums(self, rows: HoldoutRows, alphas: np.ndarray) -> np.ndarray:
        """Return the input of `estimate_error` for the subtree at each of decreasing `alphas`."""
        tree, predictions = self.tree, self.loss.predict(self.tree.nodes.value)
        by_node = np.zeros((5, len(tree)))
        for row, node in rows.iterate_path_nodes(tree):
            weight = rows.weights[row]
            loss = self.loss.compute_losses(rows.actual[row], predictions[node])
            terms = weight, weight * loss, weight**2, weight**2 * loss, (weight * loss) ** 2
            by_node += [np.bincount(node, term, len(tree)) for term in terms]
        # A node is a leaf in alphas[start:stop]: from its parent's split until its own.
        stop = np.searchsorted(-alphas * _TOLERANCE_FACTOR, -self.alphas, "right")
        start, n_bins = np.append(0, stop[tree.parent[1:]]), len(alphas) + 1
        differences = [
            np.bincount(start, sums, n_bins) - np.bincount(stop, sums, n_bins)
            for sums in by_node * (start < stop)
        ]
        return np.cumsum(differences, axis=1)[:, :-1]


def estimate_error(loss_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean loss and its standard error. `loss_sums` may be summed over folds."""
    weight, weighted_loss, weight2, weight2_loss, weight2_loss2 = loss_sums
    mean = weighted_loss / weight
    variance = weight2_loss2 - 2 * mean * weight2_loss + mean * mean * weight2
    return mean, np.sqrt(np.maximum(variance, 0)) / weight


def select_subtree(error: np.ndarray, standard_error: np.ndarray, select: str) -> int:
    """Return the first index with the minimum `error`, or for "1se" within one standard error."""
    best = int((error <= error.min() * _TOLERANCE_FACTOR).argmax())
    max_error = error[best] + standard_error[best] * (select == "1se")
    return int((error <= max_error * _TOLERANCE_FACTOR).argmax())


class RiskBound:
    """A `can_split` predicate that rejects the nodes below which no split can survive pruning.

    For a split to survive, the path to it must remove more than alpha of risk per split. The
    predicate must be called once for each level of one tree, in order.
    """

    def __init__(
        self, loss: Loss, class_factors: np.ndarray | None, cp: float, alpha: float | None
    ) -> None:
        """`alpha` defaults to `cp` times the root's risk.

        `class_factors` are those by which growth multiplied the class weights.
        """
        self.loss, self.class_factors, self.cp, self.alpha = loss, class_factors, cp, alpha
        self._previous_level: tuple[np.ndarray, np.ndarray] | None = None  # node ids and bounds

    def __call__(self, nodes: NodeBatch) -> np.ndarray:
        factors = self.class_factors
        stats = nodes.stats if factors is None else remove_class_factors(nodes.stats, factors)
        if self._previous_level is None:
            if nodes.stats.weighted_impurity[0] > 0:  # in quantized units, so it cannot underflow
                check_prunable(stats.impurity[0])
            self._root_weight = stats.weight[0]
            bound = self.loss.compute_risks(stats, self._root_weight)
            self._risk_per_split = self.cp * bound[0] if self.alpha is None else self.alpha
        else:
            ids, bounds = self._previous_level
            inherited = bounds[np.searchsorted(ids, nodes.parent)] - self._risk_per_split
            bound = np.minimum(self.loss.compute_risks(stats, self._root_weight), inherited)
        self._previous_level = nodes.id, bound
        return bound > self._risk_per_split
