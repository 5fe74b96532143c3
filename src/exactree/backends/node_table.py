"""The node table: one record per node, which the compiled histogram kernels read and update.

The host can fill a table for one kernel call. A `ResidentFrontier` instead keeps it in the
backend's memory, where the kernels append each level's children to it.
`kernels/histogram_common.cuh` has the record in CUDA.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from exactree.backends.base import BestSplits, Ranges, SplitParams
from exactree.backends.gain import compute_weight
from exactree.backends.histograms import HistogramNodes, HistogramRequest, PartitionRules

NODE_DTYPE = np.dtype(
    [
        ("start", np.int64),  # the segment
        ("stop", np.int64),
        ("row_offset", np.int64),  # as in `HistogramNodes`
        # The histogram, as in `HistogramRequest`.
        ("is_built", np.int64),
        ("slot", np.int64),
        ("parent_slot", np.int64),
        ("pivot", np.int64),
        # The search, as in `SplitParams`.
        ("is_searched", np.int64),
        ("weight", np.int64),
        ("target_sum", np.int64),
        ("min_weight", np.int64),
        ("l2_regularization", np.float64),
        ("is_constrained", np.int64),  # by `MonotonicConstraints`
        ("min_value", np.float64),
        ("max_value", np.float64),
        # The best split. During the search, `gain` is a lower bound, and so is `min_deviation`.
        ("gain", np.float64),
        ("min_deviation", np.float64),
        ("feature", np.int64),
        ("choice", np.int64),  # 2 * position + missing_left, so that the lowest wins a tie
        ("n_missing", np.int64),
        ("low_row", np.int64),
        ("high_row", np.int64),
        # The partition, as in `PartitionRules`.
        ("is_split", np.int64),
        ("table_offset", np.int64),
        ("missing_branch", np.int64),
        ("moved_branch", np.int64),
        ("new_slot", np.int64),
        ("n_left", np.int64),
        ("n_placed_left", np.int64),  # the rows that are in each child's segment so far
        ("n_placed_right", np.int64),
        # The rest is only for a `ResidentFrontier`. A child inherits the first seven.
        ("origin", np.int64),  # the ancestor among the nodes that the host provided
        ("center", np.float64),  # its `Quantizer`
        ("unit", np.float64),
        ("resolution", np.float64),
        ("weight_limit", np.float64),
        ("weight_exponent", np.int64),
        ("min_gain", np.float64),
        ("sample_weight", np.int64),  # as in `growth.node_stats.RegressionStats`
        ("sum_of_squares", np.int64),
        ("min_target", np.float64),
        ("max_target", np.float64),
        ("is_pure", np.int64),
        ("seed", np.uint64),  # only where features are sampled
        ("first_child", np.int64),  # an index into the next level
    ],
    align=True,
)

NodeRecord = Any
"""An element of a node table, in compiled code."""


class NodeColumns:
    """A node table with an array for each field, indexed like a structured array.

    A selection of nodes copies a field only when that is read.
    """

    def __init__(self, get_column: Callable[[str], np.ndarray]) -> None:
        self._get_column = get_column

    def __len__(self) -> int:
        return len(self["feature"])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._get_column(key)
        return NodeColumns(cache(lambda name: self[name][key]))


def create_nodes(segments: Ranges) -> np.ndarray:
    nodes = np.zeros(len(segments), NODE_DTYPE)
    nodes["start"], nodes["stop"] = segments.start, segments.stop
    return nodes


def create_build_nodes(request: HistogramRequest) -> np.ndarray:
    nodes = create_nodes(request.segments)
    set_build_fields(nodes, request, True)
    return nodes


def set_build_fields(
    nodes: np.ndarray, request: HistogramRequest, is_built: np.ndarray | bool
) -> None:
    _set_histogram_fields(nodes, request.nodes)
    nodes["is_built"], nodes["parent_slot"] = is_built, request.parent_slot


def _set_histogram_fields(nodes: np.ndarray, histograms: HistogramNodes) -> None:
    for name, values in vars(histograms).items():
        nodes[name] = values


def create_search_nodes(histograms: HistogramNodes, params: SplitParams) -> np.ndarray:
    nodes = create_nodes(params.segments)
    _set_histogram_fields(nodes, histograms)
    nodes["is_searched"], nodes["gain"] = True, -np.inf
    nodes["weight"] = compute_weight(params.node_sums, params.criterion)
    nodes["target_sum"], nodes["min_weight"] = params.node_sums[:, 1], params.min_weight
    nodes["l2_regularization"] = params.l2_regularization
    if params.constraints is not None:
        nodes["is_constrained"] = True
        _, nodes["min_value"], nodes["max_value"] = params.constraints
    return nodes


def create_partition_nodes(segments: Ranges, rules: PartitionRules) -> np.ndarray:
    nodes = create_nodes(segments)
    nodes["is_split"] = True
    for name, values in rules._asdict().items():
        if name != "branch_table":
            nodes[name] = values
    return nodes


def create_feature_mask(params: SplitParams, n_features: int) -> np.ndarray:
    """Return the features to search: a row for each node, or one row for all nodes."""
    enabled = True if params.feature_mask is None else params.feature_mask
    mask = np.zeros((len(np.atleast_2d(enabled)), n_features), bool)
    mask[:, params.features] = enabled
    return mask


def get_best_splits(nodes: np.ndarray) -> tuple[BestSplits, np.ndarray]:
    """Return the result of `HistogramBackend.evaluate_histograms`, from searched nodes."""
    n_present = nodes["stop"] - nodes["start"] - nodes["n_missing"]
    best = BestSplits(
        gain=nodes["gain"],
        feature=nodes["feature"],
        position=nodes["choice"] >> 1,
        n_present=n_present * (nodes["gain"] > -np.inf),
        missing_left=nodes["choice"] & 1 > 0,
    )
    return best, np.column_stack([nodes["low_row"], nodes["high_row"]])
