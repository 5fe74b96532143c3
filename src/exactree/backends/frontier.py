"""A frontier that stays in the backend's memory, so that a level costs the host one call.

One call searches the frontier, applies each node's best split, and selects the children to search
next, for one level or several. The result is what the growth loop gives with `BestGainSplitter`.
Requantizing a node is left to the host.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from exactree.backends.base import RowStats
from exactree.backends.criteria import Criterion
from exactree.backends.histograms import BinLayout, BinnedFeatures
from exactree.utils.arrays import Array

MAX_CATEGORY_BINS = 64  # of one feature, with that of its missing values
MAX_CLASSES = 64  # of a `LocalFrontier`
ABSENT_CATEGORY = 2  # in the branch table: no row of the node has this category

# Of a node's range of targets, before it is quantized again; its variance loses the square of this.
MAX_SHRINKAGE = 16


class RawTargets(NamedTuple):
    """The inputs of `Backend.quantize_targets`, from which the children's other sums follow."""

    values: Array
    weights: Array | None
    has_integer_weights: bool
    is_centered: bool  # a `Quantizer`'s center is the middle of the node's range, rather than 0


class SplitConfig(NamedTuple):
    """What is the same for every level."""

    criterion: Criterion
    stats: RowStats
    raw_targets: RawTargets | None  # None with classes
    features: np.ndarray  # as in `SplitParams`
    max_features: int  # that a node samples
    is_categorical: np.ndarray
    min_leaf_rows: int
    min_split_rows: int
    max_competitor_nodes: int  # in a level, if `SplitParams.per_feature`
    spare_bytes: int  # of the backend's memory


class LevelStatus(NamedTuple):
    """What the host learns about the last level."""

    n_nodes: int
    n_searched_rows: int  # in the nodes that may be split
    n_imprecise: int  # nodes that may need requantizing, which must precede their search
    n_split_levels: int = 1


def supports_categories(layout: BinLayout, is_categorical: np.ndarray) -> bool:
    return np.diff(layout.first_bin).max(where=is_categorical, initial=0) <= MAX_CATEGORY_BINS


class ResidentFrontier(ABC):
    """Owns a node table in breadth-first order, whose last level is the frontier."""

    def __init__(
        self, config: SplitConfig, row_indices: Array, n_nodes: int, capacity: int
    ) -> None:
        """The table starts with `n_nodes` nodes."""
        self.config, self.row_indices, self.level = config, row_indices, slice(0, n_nodes)
        self._capacity = capacity
        has_categories = config.is_categorical[config.features].any()
        self._branch_table_shape = (capacity, MAX_CATEGORY_BINS * bool(has_categories))

    @property
    def is_full(self) -> bool:
        return False

    @abstractmethod
    def split_levels(self, max_levels: int) -> LevelStatus:
        """Split some nodes, down to `max_levels` below the frontier. It must not be full."""

    @abstractmethod
    def get_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes on the host, and for each categorical split the branch of each bin."""

    def get_class_sums(self) -> np.ndarray | None:
        """Return the sums of the nodes of `get_tables`, if there are more than two classes."""
        return None

    def get_competitors(self) -> np.ndarray | None:
        """Return a row of splits for each of the first nodes of `get_tables`, if it records any.

        They have the node table's fields for a split, and the `branches` of a categorical one.
        """
        return None


class HistogramState(NamedTuple):
    features: BinnedFeatures
    histograms: Array
    row_slot: Array
    n_slots: int  # in use


class HistogramFrontier(ResidentFrontier):
    """Splits levels with the histogram kernels. It does not sample features."""

    def __init__(
        self, config: SplitConfig, state: HistogramState, row_indices: Array, n_nodes: int
    ) -> None:
        # Every split takes a slot, and only the last level's splits exceed the histograms.
        super().__init__(config, row_indices, n_nodes, n_nodes + 4 * len(state.histograms))
        self._state, self._n_slots = state, state.n_slots
        self._host_feature_mask = np.zeros((1, len(config.is_categorical)), bool)
        self._host_feature_mask[0, config.features] = True

    @property
    def is_full(self) -> bool:
        return self._n_slots > len(self._state.histograms)

    def _add_level(self, n_nodes: int) -> None:
        """Make the children that the kernels wrote after `level` the frontier."""
        self.level = slice(self.level.stop, self.level.stop + n_nodes)
        self._n_slots += n_nodes // 2


@runtime_checkable
class FrontierBackend(Protocol):
    def create_frontier(
        self, config: SplitConfig, state: HistogramState, row_indices: Array, nodes: np.ndarray
    ) -> HistogramFrontier:
        """`nodes` is a node table on the host."""
