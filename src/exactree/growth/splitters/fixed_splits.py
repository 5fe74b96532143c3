"""Scores splits whose two sides are already decided."""

from dataclasses import dataclass, replace

import numpy as np

from exactree.backends.base import KEY_SHIFT, PAYLOAD_MASK, BestSplits, Ranges, SplitParams
from exactree.backends.gain import check_constraints, compute_gains, compute_weight, to_point
from exactree.backends.output_criteria import ABSOLUTE_ERROR
from exactree.growth.partitioners.base import Partitioner
from exactree.utils.arrays import compute_offsets, concatenate_ranges, sum_by_segment
from exactree.utils.records import Ragged, Records


@dataclass(eq=False)
class FixedSplits(Records):
    node: np.ndarray
    feature: np.ndarray
    side: Ragged[Ranges]  # the entries of one side; neither side is empty
    is_right_side: np.ndarray
    direction: np.ndarray  # as in `MonotonicConstraints`


def compute_valid_gains(
    partitioner: Partitioner, params: SplitParams, splits: FixedSplits, side_sums: np.ndarray
) -> np.ndarray:
    """Return each split's gain, or -inf if it violates a limit or constraint of `params`."""
    if params.criterion == ABSOLUTE_ERROR:  # its gain is not a function of sums
        gain, group = np.empty(len(splits)), 3 * splits.feature + splits.direction
        for key in np.unique(group):
            gain[group == key] = _evaluate_as_column(partitioner, params, splits[group == key])
        return gain
    criterion, node = params.criterion, splits.node
    parent = params.node_sums[node]
    left = np.where(splits.is_right_side[:, None], parent - side_sums, side_sums)
    right, n_rows = parent - left, sum_by_segment(splits.side.items.sizes, splits.side.sizes)
    is_valid = np.minimum(n_rows, params.segments.sizes[node] - n_rows) >= params.min_rows
    min_side_weight = np.minimum(compute_weight(left, criterion), compute_weight(right, criterion))
    is_valid &= min_side_weight >= params.min_weight[node]
    if params.constraints is not None:
        sides = to_point(left, criterion), to_point(right, criterion)
        is_valid &= check_constraints(*sides, params, lambda array: array[node], splits.direction)
    return np.where(is_valid, compute_gains(left, parent, params, node), -np.inf)


def _evaluate_as_column(
    partitioner: Partitioner, params: SplitParams, splits: FixedSplits
) -> np.ndarray:
    """Search a column whose keys are the sides. `splits` have one feature and one direction."""
    node, side = splits.node, splits.side.items
    ranges = partitioner.get_feature_ranges(params.segments[node], splits.feature)
    positions, offsets = (
        concatenate_ranges(ranges.start, ranges.sizes),
        compute_offsets(ranges.sizes),
    )
    goes_right = ~splits.is_right_side.repeat(ranges.sizes)
    goes_right[concatenate_ranges(positions.searchsorted(side.start), side.sizes)] ^= True
    column = partitioner.gather_entries(positions) & PAYLOAD_MASK
    column |= goes_right.astype(np.uint64) << KEY_SHIFT
    order = (np.arange(0, 2 * len(node), 2).repeat(ranges.sizes) + goes_right).argsort(
        kind="stable"
    )
    segments = Ranges(start=offsets[:-1], stop=offsets[1:])
    return evaluate_column(
        partitioner, params, node, column[order], segments, splits.direction[0]
    ).gain


def evaluate_column(
    partitioner: Partitioner,
    params: SplitParams,
    node: np.ndarray,
    column: np.ndarray,
    segments: Ranges,
    direction: int = 0,
) -> BestSplits:
    """Return the best splits of a sorted `column` on the host, which has a segment per `node`."""
    assert params.outputs is not None
    constraints = params.constraints
    column_params = replace(
        params,
        segments=segments,
        node_sums=params.node_sums[node],
        features=np.zeros(1, np.int64),
        min_weight=params.min_weight[node],
        l2_regularization=params.l2_regularization[node],
        feature_mask=None,
        per_feature=False,
        outputs=params.outputs.select_nodes(node),
        constraints=constraints and constraints.select(np.array([direction], np.int8), node),
    )
    backend = getattr(partitioner.backend, "inner", partitioner.backend)  # it is not sharded
    row_stats = partitioner.target.row_stats
    return backend.evaluate_splits(backend.to_device(column[None]), column_params, row_stats)
