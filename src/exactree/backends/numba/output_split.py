"""Split evaluation with `SplitParams.outputs`: a pass for each node, feature and missing side."""

from typing import Any, NamedTuple

import numpy as np

from exactree.backends import output_split
from exactree.backends.base import MISSING_KEY, BestSplits, RowStats, SplitParams, get_key
from exactree.backends.criteria import GINI
from exactree.backends.entropy_table import get_xlog2x_table
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.numba import output_passes
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.output_passes import (
    ClassData,
    MedianData,
    Sequence,
    SumData,
    search_classes,
    search_medians,
    search_sums,
)
from exactree.backends.numba.split import SplitResults, select_constraints
from exactree.backends.numba.split_common import Candidate
from exactree.backends.numba.tiling import Tile
from exactree.backends.output_criteria import ABSOLUTE_ERROR, POISSON
from exactree.utils.arrays import Array


class _TileParams(NamedTuple):
    """`SplitParams` for one tile. `min_weight` and `feature_mask` have all nodes and features."""

    nodes: tuple[int, int]
    feature_indices: tuple[int, int]
    start: Array
    stop: Array
    node_sums: Array
    features: Array
    min_rows: int
    min_weight: Array
    feature_mask: Array
    ignore_missing: bool
    buffer: Array  # scratch, uint64 (max_rows,)
    top_gains: Array  # scratch, float64: a node's highest gains, one for each result that is needed
    is_constrained: bool
    constraints: MonotonicConstraints


def evaluate_output_splits(
    backend: Any,
    sorted_entries: np.ndarray,
    params: SplitParams,
    stats: RowStats,
    tiles: list[Tile],
    n_cells: int,
) -> BestSplits:
    """Implement `Backend.evaluate_splits`, with a job for each of `tiles`."""
    shape = len(params.segments), len(params.features)
    splits, mask = BestSplits.create_empty(*shape), params.feature_mask
    shared_fields = {
        "start": np.ascontiguousarray(params.segments.start),
        "stop": np.ascontiguousarray(params.segments.stop),
        "node_sums": np.ascontiguousarray(params.node_sums),
        "features": np.ascontiguousarray(params.features),
        "min_rows": params.min_rows,
        "min_weight": params.min_weight_matrix.copy(),
        "feature_mask": np.ones(shape, bool) if mask is None else np.ascontiguousarray(mask),
        "ignore_missing": params.ignore_missing,
        "is_constrained": params.constraints is not None,
        "constraints": params.constraints or _create_placeholder(len(sorted_entries), shape[0]),
    }

    def evaluate_tile(nodes: slice, features: slice) -> None:
        max_rows = int(params.segments[nodes].sizes.max())
        tile = _TileParams(
            nodes=(int(nodes.start), int(nodes.stop)),
            feature_indices=(features.start, features.stop),
            buffer=np.empty(max_rows, np.uint64),
            top_gains=np.empty((params.top_k or shape[1]) if params.per_feature else 1),
            **shared_fields,  # type: ignore[arg-type]
        )
        data, results = _create_pass_data(params, max_rows), SplitResults(**vars(splits))
        _evaluate_tile(sorted_entries, tile, stats.weights, *data, results)

    backend.run_jobs(evaluate_tile, tiles, n_cells)
    if len((pairs := np.isnan(splits.gain).nonzero())[0]):
        splits[pairs] = output_split.evaluate_pairs(backend, sorted_entries, params, stats, *pairs)
    return output_split.select_results(splits, params)


def _create_placeholder(n_columns: int, n_nodes: int) -> MonotonicConstraints:
    """Return arrays in place of None, so that one compiled kernel serves both cases."""
    return MonotonicConstraints(np.zeros(n_columns, np.int8), *np.zeros((2, n_nodes)))


def _create_pass_data(
    params: SplitParams, max_rows: int
) -> tuple[SumData | None, ClassData | None, MedianData | None]:
    """Only one result is not None, and Numba compiles only the pass that reads it."""
    outputs, criterion = params.outputs, params.criterion
    assert outputs is not None
    if criterion.has_classes:
        weight = params.node_sums.sum(axis=1)
        class_data = ClassData(
            criterion=criterion,
            is_gini=criterion == GINI,
            labels=outputs.columns.T,
            scale=criterion.compute_scale(weight),
            xlog2x_table=get_xlog2x_table(weight.max() * criterion.uses_xlog2x_table),
            classes=np.empty(params.node_sums.shape[1], output_passes.CLASS_DTYPE),
        )
        return None, class_data, None
    if criterion != ABSOLUTE_ERROR:
        sum_data = SumData(
            is_poisson=criterion == POISSON,
            targets=outputs.columns.T,
            scale=outputs.scale,
            offset=outputs.offset,
            left_weights=np.empty(output_passes.BLOCK_SIZE, np.int64),
            bounds=np.empty(output_passes.BLOCK_SIZE),
            left_sums=np.empty((len(outputs.columns), output_passes.BLOCK_SIZE), np.int64),
            parent_sums=np.empty(len(outputs.columns), np.int64),
            factors=np.empty(len(outputs.columns)),
        )
        return sum_data, None, None
    median_data = MedianData(
        targets=outputs.columns,
        scale=outputs.scale,
        ranks=outputs.ranks,
        rank_values=outputs.rank_values,
        rank_targets=outputs.rank_targets,
        first_rank=outputs.first_rank,
        n_ranks=outputs.n_ranks,
        has_integer_weights=outputs.has_integer_weights,
        max_steps_per_row=output_passes.MAX_STEPS_PER_ROW,
        rows=np.empty(max_rows, output_passes.ROW_DTYPE),
        buckets=np.empty(max_rows + 2, output_passes.BUCKET_DTYPE),
        gains=np.empty(max_rows),
        medians=np.empty((max_rows, 2)),
    )
    return None, None, median_data


@jit_kernel
def _evaluate_tile(
    sorted_entries: Array,
    tile: _TileParams,
    weights: Array | None,
    sum_data: SumData | None,
    class_data: ClassData | None,
    median_data: MedianData | None,
    results: SplitResults,
) -> None:
    """Only a node's top features are sure to report their best splits."""
    for node in range(tile.nodes[0], tile.nodes[1]):
        for index in range(len(tile.top_gains)):
            tile.top_gains[index] = -np.inf
        for index in range(tile.feature_indices[0], tile.feature_indices[1]):
            if not tile.feature_mask[node, index]:
                continue
            _evaluate_feature(
                sorted_entries,
                tile,
                node,
                index,
                weights,
                sum_data,
                class_data,
                median_data,
                results,
            )
            _insert_gain(tile.top_gains, results.gain[node, index])
            if tile.stop[node] - tile.start[node] == 2 and tile.top_gains[-1] > -np.inf:
                break  # every later feature could only tie


@jit_inline
def _evaluate_feature(
    sorted_entries: Array,
    tile: _TileParams,
    node: int,
    index: int,
    weights: Array | None,
    sum_data: SumData | None,
    class_data: ClassData | None,
    median_data: MedianData | None,
    results: SplitResults,
) -> None:
    """Write the best split of `tile.features[index]`, with missing values on either side."""
    gain_to_beat = tile.top_gains[-1]
    entries = sorted_entries[tile.features[index], tile.start[node] : tile.stop[node]]
    n_present = len(entries)
    while n_present and get_key(entries[n_present - 1]) == MISSING_KEY:
        n_present -= 1
    n_used = n_present if tile.ignore_missing else len(entries)
    for missing_left in range((n_present > 0) * (1 + (n_used > n_present))):
        if missing_left:
            _rotate(entries, n_present, tile.buffer)
        sequence = Sequence(
            entries=(tile.buffer if missing_left else entries)[:n_used],
            ignored=entries[n_used:],
            node=node,
            node_sums=tile.node_sums[node],
            min_rows=tile.min_rows,
            min_weight=tile.min_weight[node, index],
            gain_to_beat=gain_to_beat,
            is_constrained=tile.is_constrained,
            constraints=select_constraints(tile.constraints, node, tile.features[index]),
        )
        best = Candidate(gain=-np.inf, position=0)
        if sum_data is not None:
            best = search_sums(sequence, weights, sum_data)
        if class_data is not None:
            best = search_classes(sequence, weights, class_data)
        if median_data is not None:
            best = search_medians(sequence, weights, median_data)
        position = best.position - (n_used - n_present) * missing_left
        previous_gain = results.gain[node, index]
        wins_tie = best.gain == previous_gain and position < results.position[node, index]
        if np.isnan(best.gain) or best.gain > previous_gain or (wins_tie and best.position):
            results.gain[node, index], results.position[node, index] = best.gain, position
            results.feature[node, index] = tile.features[index]
            results.n_present[node, index] = n_present
            results.missing_left[node, index] = missing_left
        if best.gain > gain_to_beat:
            gain_to_beat = best.gain


@jit_inline
def _insert_gain(gains: Array, gain: float) -> None:
    """Insert `gain` into the descending `gains`, and drop the lowest."""
    if gain > gains[-1]:
        index = len(gains) - 1
        while index and gains[index - 1] < gain:
            gains[index], index = gains[index - 1], index - 1
        gains[index] = gain


@jit_inline
def _rotate(entries: Array, n_present: int, buffer: Array) -> None:
    """Copy `entries` to `buffer`, with the missing values first."""
    n_missing = len(entries) - n_present
    for index in range(len(entries)):
        buffer[index] = entries[index - n_missing]  # a negative index counts from the end
