"""C4.5's subtree raising: re-routes the training rows, and rebuilds the tree from the result.

A split is identified by the index of its node in the unpruned tree. A branch is identified by its
split and a key: 0 or 1 in a binary split, or the category code in a multiway split.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from exactree.backends import score_math
from exactree.tree import Nodes, Tree, find_heaviest_branch
from exactree.tree.fractional_instances import compute_branch_fractions, scale_quantized_weights
from exactree.tree.tree import replace_category_rules
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    split_into_batches,
)
from exactree.utils.records import Ragged, Records

MIN_ROWS_PER_BATCH = 1 << 17
NO_NODE = -1
ONE_VS_REST = -1

type RecursiveCall = Generator[Any, Any, Any]
"""A generator that yields its recursive calls and is sent their results; see `run_trampoline`."""


@dataclass(frozen=True, eq=False)
class WeightedRows(Records):
    """Rows, or fractional instances of them, each in one node of a batch."""

    row: np.ndarray
    weight: np.ndarray  # quantized: integers in float64, so that sums are exact in any order
    node: np.ndarray  # an index into the batch

    def select_nodes(self, mask: np.ndarray) -> "WeightedRows":
        """Keep the rows of the nodes where `mask` is true, and renumber those nodes from 0."""
        if mask.all():
            return self
        return self.remap_nodes(np.where(mask, mask.cumsum() - 1, NO_NODE))

    def remap_nodes(self, new_index: np.ndarray) -> "WeightedRows":
        """Move each node's rows to `new_index[node]`, or drop them where that is `NO_NODE`."""
        node = new_index.take(self.node)
        kept = (node != NO_NODE).nonzero()[0]
        return WeightedRows(
            row=self.row.take(kept), weight=self.weight.take(kept), node=node.take(kept)
        )


@dataclass(frozen=True, eq=False)
class TrainingRows:
    columns: np.ndarray  # (n_features, n_rows), C-contiguous
    labels: np.ndarray
    n_keys: np.ndarray  # by feature: its category count, 0 if it is ordered, or `ONE_VS_REST`
    weight_scale: float  # the weight that a quantized weight of 1 represents


class RowRouter:
    """Applies any split of the unpruned tree to any training rows."""

    def __init__(self, tree: Tree, rows: TrainingRows, rule_values: np.ndarray) -> None:
        """`rule_values` has the value of each rule of `tree`, comparable with `rows.columns`."""
        self.tree, self.rows, self.n_classes = tree, rows, tree.nodes.value.shape[1]
        is_inner, splits = ~tree.is_leaf, tree.splits
        self.feature, self.value = np.zeros(len(tree), np.int64), np.zeros(len(tree))
        self.feature[is_inner] = splits.feature
        self.n_keys = rows.n_keys[self.feature]
        # A threshold is in the rule of branch 1, and a one-vs-rest category in that of branch 0.
        rules, is_ordered = splits.rules, self.n_keys[is_inner] == 0
        self.value[is_inner] = rule_values[rules.items.branch == is_ordered[rules.segment_ids]]

        parent, is_multiway = tree.parent[1:], self.n_keys[is_inner] > 0
        key = np.arange(1, len(tree)) - tree.first_child[parent]
        key[self.n_keys[parent] > 0] = rule_values[is_multiway[rules.segment_ids]]
        # The sorted (split, key) of each non-root node, followed by a sentinel.
        self._branch_ids = np.append(parent << 32 | key, np.iinfo(np.int64).max)

    def find_children(self, split: np.ndarray, key: np.ndarray) -> np.ndarray:
        """Return each branch's child in the unpruned tree, or `NO_NODE` if it has none."""
        branch_id = split << 32 | key
        index = np.searchsorted(self._branch_ids, branch_id)
        return np.where(self._branch_ids[index] == branch_id, index + 1, NO_NODE)

    def compute_keys(self, splits: np.ndarray, rows: WeightedRows) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's key in its node's split, and the indices of those without a value."""
        columns, n_keys = self.rows.columns, self.n_keys[splits]
        x = columns.take((self.feature[splits] * columns.shape[1]).take(rows.node) + rows.row)
        value, missing = self.value[splits].take(rows.node), np.isnan(x).nonzero()[0]
        x[missing] = 0
        key = (x >= value).astype(np.int64)
        if (is_one_vs_rest := n_keys == ONE_VS_REST).any():
            key = np.where(is_one_vs_rest.take(rows.node), x != value, key)
        if (is_multiway := n_keys > 0).any():
            indices = is_multiway.take(rows.node).nonzero()[0]
            key[indices] = x.take(indices)
        return key, missing


class BranchAssignment:
    """The result of applying `splits`, one for each node of a batch, to those nodes' `rows`.

    `n_children` is by node. The other attributes are by branch, and include only the branches that
    some row with a non-missing value takes.
    """

    def __init__(self, router: RowRouter, splits: np.ndarray, rows: WeightedRows) -> None:
        branch_id, missing = router.compute_keys(splits, rows)
        offsets = compute_offsets(np.maximum(router.n_keys[splits], 2))
        branch_id += offsets.take(rows.node)
        branch_id[missing] = offsets[-1]
        used_ids, row_branch = _compact_ids(branch_id, offsets[-1])
        self.parent = np.searchsorted(offsets, used_ids, "right") - 1
        self.key = used_ids - offsets[self.parent]
        self.child = router.find_children(splits[self.parent], self.key)
        self.n_children = np.bincount(self.parent)

        # Each node's rows with a missing value are summed in an extra bin, after all the branches.
        n_branches, n_classes = len(used_ids), router.n_classes
        self._missing_rows, n_bins = rows[missing], n_branches + len(splits)
        row_branch[missing] = n_branches + self._missing_rows.node
        self._rows_by_bin = WeightedRows(row=rows.row, weight=rows.weight, node=row_branch)
        bins = row_branch * n_classes + router.rows.labels.take(rows.row)
        sums = np.bincount(bins, rows.weight, n_bins * n_classes).reshape(-1, n_classes)
        present_sums, missing_sums = np.split(sums, [n_branches])
        counts = np.bincount(row_branch, minlength=n_bins)
        n_present, self._n_missing = np.split(counts, [n_branches])
        self._fraction = compute_branch_fractions(present_sums.sum(axis=1), self.parent)
        self.class_sums = present_sums + self._fraction[:, None] * missing_sums[self.parent]
        self.n_rows = n_present + self._n_missing[self.parent]

    def iterate_batches(self, mask: np.ndarray) -> Iterator[tuple[np.ndarray, WeightedRows]]:
        """Yield batches of the branches where `mask` is true: their indices, and their rows."""
        branches = np.flatnonzero(mask)
        if not len(branches):
            return
        # NumPy's stable sort is a radix sort on the narrowest integer types.
        node = self._missing_rows.node.astype(np.min_scalar_type(len(self._n_missing)))
        missing_rows = self._missing_rows[np.argsort(node, kind="stable")]
        # Each batch reads all the rows, so it must not be much smaller.
        batch_size = max(MIN_ROWS_PER_BATCH, len(self._rows_by_bin))
        for batch in split_into_batches(self.n_rows[branches], batch_size):
            yield branches[batch], self._gather_rows(branches[batch], missing_rows)

    def _gather_rows(self, branches: np.ndarray, missing_rows: WeightedRows) -> WeightedRows:
        """`missing_rows` must be sorted by node."""
        new_index = np.full(len(self.parent) + len(self._n_missing), NO_NODE)
        new_index[branches] = np.arange(len(branches))
        parent = self.parent[branches]
        sizes = self._n_missing[parent]
        copies = concatenate_ranges(compute_offsets(self._n_missing)[parent], sizes)
        fractional_rows = WeightedRows(
            row=missing_rows.row.take(copies),
            weight=scale_quantized_weights(
                missing_rows.weight.take(copies), self._fraction[branches], sizes
            ),
            node=compute_segment_ids(sizes),
        )
        return WeightedRows.concatenate([self._rows_by_bin.remap_nodes(new_index), fractional_rows])


def run_trampoline(call: RecursiveCall) -> Any:
    """Run `call` on an explicit stack, so that a deep tree cannot exceed the recursion limit."""
    stack, result = [call], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result


def _compact_ids(ids: np.ndarray, n_ids: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `ids` below `n_ids`, and the index of each id among them."""
    if n_ids > len(ids):  # as in small nodes that split on a feature with many categories
        distinct, inverse = np.unique(ids, return_inverse=True)
        return distinct[distinct < n_ids], inverse
    is_used = np.zeros(n_ids + 1, bool)
    is_used[ids] = True
    return is_used[:-1].nonzero()[0], (is_used.cumsum() - 1).take(ids)


@dataclass(frozen=True, eq=False)
class _RebuiltNodes(Records):
    """Nodes of the pruned tree. Siblings are adjacent."""

    split: np.ndarray  # the split that it uses, or `NO_NODE` at a leaf
    key: np.ndarray  # in its parent's split
    n_rows: np.ndarray
    class_sums: np.ndarray
    first_child: np.ndarray
    n_children: np.ndarray

    @classmethod
    def create_without_children(
        cls, *, split: np.ndarray, key: np.ndarray, n_rows: np.ndarray, class_sums: np.ndarray
    ) -> Self:
        return cls(
            split=split,
            key=key,
            n_rows=n_rows,
            class_sums=class_sums,
            first_child=np.zeros(len(split), np.int32),
            n_children=np.zeros(len(split), np.int32),
        )


def rebuild_tree(router: RowRouter, node_split: np.ndarray, all_rows: WeightedRows) -> Tree:
    """`node_split` has the split that each unpruned node now uses, followed by `NO_NODE`."""
    if node_split[0] == NO_NODE:
        return router.tree.prune(np.zeros(len(router.tree), bool))
    new = _route_all_rows(router, node_split, all_rows)
    is_inner, weight = new.split != NO_NODE, new.class_sums.sum(axis=1)
    n_children = new.n_children[is_inner].astype(np.int64)
    children = concatenate_ranges(new.first_child[is_inner], n_children)
    fractions = new.class_sums / weight[:, None]
    entropy = -(fractions * score_math.log2(fractions + (fractions == 0))).sum(axis=1)
    default_branch = np.zeros(len(new), np.int32)
    default_branch[is_inner] = find_heaviest_branch(weight[children], n_children)

    old = router.tree.nodes[new.split]  # NO_NODE (-1) selects the last node, which is a leaf
    # A raised multiway split may now receive categories that it had no rule for.
    splits, is_multiway = old.conditions.items, router.n_keys[new.split[is_inner]] > 0
    rules = replace_category_rules(splits.rules, is_multiway, new.key[children], n_children)
    nodes = Nodes(
        n_rows=new.n_rows,
        weight=weight * router.rows.weight_scale,
        impurity=np.maximum(entropy, 0),
        value=fractions,
        n_children=new.n_children,
        default_branch=default_branch,
        conditions=Ragged(sizes=old.conditions.sizes, items=replace(splits, rules=rules)),
        competitors=old.competitors,
    )
    return Tree.from_unordered_nodes(nodes, new.first_child)


def _route_all_rows(
    router: RowRouter, node_split: np.ndarray, all_rows: WeightedRows
) -> _RebuiltNodes:
    """Return the nodes that some row reaches, starting with the root."""
    labels, zero = router.rows.labels[all_rows.row], np.zeros(1, np.int64)
    root = _RebuiltNodes.create_without_children(
        split=node_split[:1],
        key=zero,
        n_rows=router.tree.nodes.n_rows[:1],
        class_sums=np.bincount(labels, all_rows.weight, router.n_classes)[None],
    )
    node_batches, n_nodes = [root], 1

    def expand_nodes(nodes: _RebuiltNodes, inner: np.ndarray, rows: WeightedRows) -> RecursiveCall:
        nonlocal n_nodes
        branches = BranchAssignment(router, nodes.split[inner], rows)
        nodes.first_child[inner] = n_nodes + compute_offsets(branches.n_children)[:-1]
        nodes.n_children[inner] = branches.n_children
        children = _RebuiltNodes.create_without_children(
            split=node_split[branches.child],
            key=branches.key,
            n_rows=branches.n_rows,
            class_sums=branches.class_sums,
        )
        node_batches.append(children)
        n_nodes += len(children)
        for batch, child_rows in branches.iterate_batches(children.split != NO_NODE):
            yield expand_nodes(children, batch, child_rows)

    run_trampoline(expand_nodes(root, zero, all_rows))
    return _RebuiltNodes.concatenate(node_batches)
