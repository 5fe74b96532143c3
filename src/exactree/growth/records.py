"""The records that pass between the stages of the growth loop."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from exactree.backends.base import Ranges
from exactree.growth.node_stats import NodeStats
from exactree.growth.top_k import select_top_k_by_node
from exactree.tree import NO_BRANCH
from exactree.utils.records import Ragged, Records

MAX_COMPETITORS = 3
"""The number of competitor splits (the best splits on other features) recorded for a node."""

HEAVIEST_BRANCH = -1
"""A placeholder for the branch of the heaviest child, until the children's weights are known."""


@dataclass(eq=False)
class NodeBatch(Records):
    """Nodes of one depth. Those that may still be split are the frontier."""

    id: np.ndarray  # int64, the node's index in the `TreeBuilder`
    parent: np.ndarray  # int64, the parent's id; -1 for a root
    tree: np.ndarray  # int64, the index of the node's root
    seed: np.ndarray  # uint64, see `random_numbers.derive_child_seeds`
    segments: Ranges
    stats: NodeStats


@dataclass(eq=False)
class BranchRanges(Records):
    """Ranges of one feature's non-missing entries, in sorted order, and the branch of each."""

    ranges: Ranges
    branch: np.ndarray  # int64


@dataclass(eq=False)
class SplitCandidates(Records):
    """Possible splits, each of one node on one feature."""

    node: np.ndarray  # int64, an index into the frontier
    feature: np.ndarray  # int64
    gain: np.ndarray  # float64, in the node's quantized units
    present: Ragged[BranchRanges]  # the entries that have a value
    missing: Ranges  # the entries whose value is missing
    n_children: np.ndarray  # int64
    missing_branch: np.ndarray  # int64, or HEAVIEST_BRANCH
    # The remaining fields are as in `tree.SplitConditions`.
    is_heuristic: np.ndarray
    statistics: np.ndarray
    unlisted_branch: np.ndarray

    @classmethod
    def from_ranges(
        cls,
        *,
        node: np.ndarray,
        feature: np.ndarray,
        gain: np.ndarray,
        present: Ragged[BranchRanges],
        missing: Ranges,
    ) -> Self:
        """Return candidates with two children, no statistics, and no branch for missing values."""
        count = len(node)
        return cls(
            node=node,
            feature=feature,
            gain=gain,
            present=present,
            missing=missing,
            n_children=np.full(count, 2),
            missing_branch=np.full(count, HEAVIEST_BRANCH),
            is_heuristic=np.zeros(count, bool),
            statistics=np.empty((count, 0)),
            unlisted_branch=np.full(count, NO_BRANCH, np.int32),
        )

    @classmethod
    @cache
    def create_empty(cls, n_statistics: int = 0) -> Self:
        empty = np.empty(0, np.int64)
        ranges = Ranges(start=empty, stop=empty)
        present = Ragged(sizes=empty, items=BranchRanges(ranges=ranges, branch=empty))
        candidates = cls.from_ranges(
            node=empty, feature=empty, gain=np.empty(0), present=present, missing=ranges
        )
        return replace(candidates, statistics=np.empty((0, n_statistics)))

    def rank_top_k(self, scores: np.ndarray, k: int) -> np.ndarray:
        """Return the indices of each node's `k` best candidates: by node, highest score first.

        Ties go to the lowest feature index.
        """
        order = (self.node << 32 | self.feature).argsort(kind="stable")
        return order[select_top_k_by_node(self.node[order], scores[order], k)]


@dataclass(eq=False)
class Splits(Records):
    """The splits selected for some of the frontier's nodes, in the frontier's order."""

    node: np.ndarray
    gain: np.ndarray
    n_children: np.ndarray
    default_branch: np.ndarray
    conditions: Ragged[SplitCandidates]  # the primary split, then its surrogates
    competitors: Ragged[SplitCandidates]

    @classmethod
    def from_best_candidates(
        cls, candidates: SplitCandidates, scores: np.ndarray, record_competitors: bool
    ) -> Self:
        """Split each node that has a candidate by the one with the highest score."""
        best, n_competitors = candidates, np.zeros(len(candidates), np.int64)
        competitors = SplitCandidates.create_empty(candidates.statistics.shape[1])
        # Nothing needs ranking if the nodes are already distinct and in order.
        if np.count_nonzero(candidates.node[1:] <= candidates.node[:-1]):
            ranked = candidates.rank_top_k(scores, 1 + MAX_COMPETITORS * record_competitors)
            node, is_best = candidates.node[ranked], np.ones(len(ranked), bool)
            is_best[1:] = node[1:] != node[:-1]
            best = candidates[ranked[is_best]]
            if record_competitors:
                competitors = candidates[ranked[~is_best]]
            n_competitors = np.bincount(node)[best.node] - 1
        return cls(
            node=best.node,
            gain=best.gain,
            n_children=best.n_children,
            default_branch=best.missing_branch,
            conditions=Ragged(sizes=np.ones(len(best), np.int64), items=best),
            competitors=Ragged(sizes=n_competitors, items=competitors),
        )
