"""The base class of the partitioners that can hand a frontier to the backend."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from exactree.backends.base import Ranges, SplitParams
from exactree.backends.frontier import ResidentFrontier, SplitConfig
from exactree.backends.histograms import BinLayout
from exactree.growth.node_stats import NodeStats
from exactree.growth.partitioners.base import Partitioner


class SearchOptions(NamedTuple):
    """What not every `ResidentFrontier` supports."""

    samples_features: bool
    draws_thresholds: bool
    records_competitors: bool
    has_min_weight: bool  # of a leaf


class ResidentPartitioner(Partitioner):
    layout: BinLayout | None = None  # has at least the categorical features' bins

    @abstractmethod
    def can_create_frontier(self, options: SearchOptions) -> bool:
        """Return whether `create_frontier` supports this tree."""

    @abstractmethod
    def create_frontier(
        self, nodes: np.ndarray, params: SplitParams, config: SplitConfig
    ) -> ResidentFrontier:
        """`nodes` is a node table of the frontier that `params` describes."""

    @abstractmethod
    def finish_frontier(self, frontier: ResidentFrontier, nodes: np.ndarray) -> Partitioner:
        """Take back the last level of the table `nodes`, and return its partitioner."""

    def requantize_children(self, children: Ranges, stats: NodeStats) -> np.ndarray:
        return self.target.requantize_children(self.backend, self.row_indices, children, stats)
