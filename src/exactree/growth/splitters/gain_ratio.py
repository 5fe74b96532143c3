"""Quinlan's rule: the highest gain ratio among the features with at least the average gain."""

from dataclasses import dataclass, replace

import numpy as np

from exactree.backends.base import SplitParams
from exactree.backends.criteria import ENTROPY
from exactree.backends.entropy_table import xlog2x
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.records import NodeBatch, SplitCandidates, Splits
from exactree.growth.splitters.best import BestGainSplitter
from exactree.utils.arrays import compute_offsets

STATISTIC_NAMES = ("gain", "gain_ratio")

BELOW_AVERAGE_PENALTY = 2
"""Subtracted from a gain ratio, which is at most 1, to rank a below-average gain last."""


@dataclass(frozen=True)
class GainRatioSplitter:
    """For binary trees. Each feature's candidate is its split of highest information gain."""

    base_splitter: BestGainSplitter

    @property
    def statistic_names(self) -> tuple[str, ...]:
        return STATISTIC_NAMES

    def select_splits(
        self, partitioner: Partitioner, frontier: NodeBatch, params: SplitParams
    ) -> Splits:
        per_feature = replace(params, per_feature=True)
        candidates = self.base_splitter.find_candidates(partitioner, frontier, per_feature)
        weight, present = frontier.stats.quantized_weight[candidates.node], candidates.present
        right = partitioner.sum_weights(present.items.ranges) * present.items.branch
        right = np.diff(compute_offsets(right)[present.offsets])
        right += partitioner.sum_weights(candidates.missing) * (candidates.missing_branch == 1)
        gain = np.maximum(to_bits(candidates.gain, weight), 0)
        sum_xlog2x = xlog2x(right) + xlog2x(weight - right)
        candidates = attach_gain_ratios(candidates, gain, sum_xlog2x, weight)
        average_gain = compute_node_averages(candidates.node, gain, len(frontier))
        ratio, is_eligible = candidates.statistics[:, 1], gain >= average_gain * (1 - 2.0**-40)
        scores = np.where(is_eligible, ratio, ratio - BELOW_AVERAGE_PENALTY)
        return Splits.from_best_candidates(candidates, scores, params.per_feature)


def to_bits(gain: np.ndarray, node_weight: np.ndarray) -> np.ndarray:
    """Convert a quantized entropy gain to bits per unit of weight."""
    return gain / ENTROPY.compute_scale(node_weight) / node_weight


def compute_gain_ratio(
    gain_bits: np.ndarray, sum_xlog2x: np.ndarray, node_weight: np.ndarray
) -> np.ndarray:
    """`sum_xlog2x` is the sum of w log2(w) over the weights w of the branches."""
    split_information = (xlog2x(node_weight) - sum_xlog2x) / node_weight
    return gain_bits / np.where(split_information > 0, split_information, np.inf)


def attach_gain_ratios(
    candidates: SplitCandidates,
    gain_bits: np.ndarray,
    sum_xlog2x: np.ndarray,
    node_weight: np.ndarray,
) -> SplitCandidates:
    """Return `candidates` with the statistics of `STATISTIC_NAMES`."""
    ratio = compute_gain_ratio(gain_bits, sum_xlog2x, node_weight)
    return replace(candidates, statistics=np.stack([gain_bits, ratio], axis=1))


def compute_node_averages(
    node: np.ndarray, values: np.ndarray, n_nodes: int, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each value, its node's average of the values in `mask`; inf if it has none."""
    mask = np.ones(len(node), bool) if mask is None else mask
    count = np.bincount(node, mask, n_nodes)
    total = np.where(count > 0, np.bincount(node, values * mask, n_nodes), np.inf)
    return (total / np.maximum(count, 1))[node]
