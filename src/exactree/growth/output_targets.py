"""The targets whose splits are scored on `Outputs`: Poisson loss, and several outputs.

Each output is quantized for its own range in every node, so that one output's scale does not cost
another its precision. Impurities are means over the outputs.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from exactree.backends.base import Backend, Outputs, Ranges, RowStats, SplitParams, get_row_index
from exactree.backends.criteria import Criterion
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.output_criteria import POISSON, SUMMED_SQUARED_ERROR, compute_poisson_loss
from exactree.backends.sharded import ShardedEntries
from exactree.growth.constraints import quantize_bounds
from exactree.growth.node_stats import NodeStats, OutputStats, RegressionStats
from exactree.growth.targets import RegressionTarget, TrainingTarget
from exactree.growth.weights import Weights, floor_log2
from exactree.utils.arrays import Array, compute_offsets, iter_row_blocks, repeat_like
from exactree.utils.records import SharedValue

_MIN_SCALE_EXPONENT = -500  # so that a column's gains never underflow


class OutputTarget(TrainingTarget[OutputStats]):
    """The base class. It requires a `BinaryPartitioner`, which processes a whole level at once."""

    def __init__(self, criterion: Criterion, weights: Weights) -> None:
        self.criterion, self.weights = criterion, weights
        self.row_stats = RowStats(n_classes=0, weights=weights.quantized)

    def compute_child_stats(
        self, backend: Backend, row_indices: Array, children: Ranges, parents: OutputStats
    ) -> tuple[OutputStats, np.ndarray]:
        return self.compute_node_stats(backend, row_indices, children), np.arange(len(children))

    def _sum_rows(
        self, backend: Backend, row_indices: Array, segments: Ranges, parents: NodeStats
    ) -> np.ndarray:
        return self.sum_ranges(backend, row_indices, segments)


class MultiClassificationTarget(OutputTarget):
    """The sums are the class weights of all outputs, as if each row occurred once per output.

    For Gini and entropy, the gain of those sums is proportional to the outputs' total gain.
    """

    def __init__(
        self,
        backend: Backend,
        criterion: Criterion,
        labels: Array,
        class_counts: Sequence[int],
        weights: Weights,
    ) -> None:
        """`labels` is uint16 (n_rows, n_outputs)."""
        super().__init__(criterion, weights)
        self._labels, self._class_counts = labels, class_counts
        self._output_labels = backend.xp.ascontiguousarray(labels.T)
        self._first_class = compute_offsets(np.array(class_counts))[:-1]
        first_class = backend.to_device(self._first_class.astype(np.uint16))
        self._sum_indices = backend.xp.ascontiguousarray(labels + first_class).T

    def take_rows(self, backend: Backend, rows: Array, weights: Weights) -> OutputTarget:
        return type(self)(backend, self.criterion, self._labels[rows], self._class_counts, weights)

    def sum_ranges(
        self, backend: Backend, entries: Array | ShardedEntries, ranges: Ranges
    ) -> np.ndarray:
        sums = []
        for labels, n_classes in zip(self._output_labels, self._class_counts, strict=True):
            # For two classes, a kernel would read the class bit instead of `labels`.
            stats = self.row_stats._replace(n_classes=max(n_classes, 3), labels=labels)
            sums.append(backend.sum_segments(entries, ranges, stats)[:, :n_classes])
        return np.hstack(sums)

    def complete_split_params(self, params: SplitParams) -> SplitParams:
        n_outputs = len(self._class_counts)
        outputs = Outputs(n_outputs=n_outputs, columns=self._sum_indices)
        return replace(params, outputs=outputs, min_weight=params.min_weight * n_outputs)

    def compute_node_stats(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> OutputStats:
        weight_exponent = self.weights.quantize_by_node(backend, row_indices, segments)
        sums, n_outputs = self.sum_ranges(backend, row_indices, segments), len(self._class_counts)
        by_output = np.split(sums, self._first_class[1:], axis=1)
        weight = by_output[0].sum(axis=1)
        impurity = reduce(np.add, (self.criterion.compute_impurity(s, weight) for s in by_output))
        # Gini's gain is the mean over the outputs, and entropy's their sum.
        gain_scale = self.criterion.compute_scale(weight * n_outputs)
        n_summed = n_outputs if self.criterion.uses_xlog2x_table else 1
        return OutputStats(
            sums=sums,
            quantized_weight=weight,
            weight_exponent=weight_exponent,
            weight_limit=np.zeros(len(sums)),
            weight_scale=SharedValue(self.weights.scale),
            l2_regularization=np.zeros(len(sums)),
            is_pure=np.count_nonzero(sums, axis=1) == n_outputs,
            values=sums / weight[:, None],
            mean_impurity=impurity / n_outputs,
            quantized_impurity=impurity / n_outputs * n_summed * weight * gain_scale,
            quantized_gain_exponent=weight_exponent - floor_log2(gain_scale),
        )


class OutputSummary(NamedTuple):
    """One regression output, by node."""

    stats: RegressionStats
    value: np.ndarray
    impurity: np.ndarray  # of target / stats.quantizer.unit


class OutputRegressionTarget(OutputTarget):
    """`targets` is float64 (n_rows,) or (n_rows, n_outputs)."""

    _degree = 1  # multiplying the targets by c multiplies the loss by c ** degree
    _output_type = RegressionTarget

    def __init__(self, backend: Backend, targets: Array, weights: Weights) -> None:
        super().__init__(self.criterion, weights)
        self.targets = targets
        by_output = backend.xp.ascontiguousarray(targets.reshape(len(targets), -1).T)
        self._columns = self._allocate_columns(backend, *by_output.shape)
        self._output_targets = [
            self._output_type(backend, values, weights, weighted_targets=column)
            for values, column in zip(by_output, self._columns, strict=True)
        ]

    def take_rows(self, backend: Backend, rows: Array, weights: Weights) -> OutputTarget:
        return type(self)(backend, self.targets[rows], weights)

    def sum_ranges(
        self, backend: Backend, entries: Array | ShardedEntries, ranges: Ranges
    ) -> np.ndarray:
        return self._sum_columns(backend, entries, ranges, self._outputs.columns)

    def complete_split_params(self, params: SplitParams) -> SplitParams:
        node = self._level_starts.searchsorted(params.segments.start)
        if (constraints := params.constraints) is not None:
            constraints = self._convert_constraints(constraints, node)
        return replace(params, outputs=self._outputs.select_nodes(node), constraints=constraints)

    def _convert_constraints(
        self, constraints: MonotonicConstraints, node: np.ndarray
    ) -> MonotonicConstraints:
        """Return the bounds of the current level's `node` in the units that the kernels compare."""
        low, high = quantize_bounds(np.array(constraints[1:]), self._first_stats[node])
        return constraints._replace(min_value=low, max_value=high)

    def compute_node_stats(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> OutputStats:
        level = Level(backend, row_indices, segments, self.weights)
        summaries = [self._summarize(level, index) for index in range(len(self._output_targets))]
        stats, degree = summaries[0].stats, self._degree
        exponents = np.column_stack([compute_unit_exponent(item.stats) for item in summaries])
        exponent = exponents.max(axis=1)  # of the unit that all the node's gains are in
        self._level_starts, self._first_stats = segments.start, stats
        self._outputs = self._create_outputs(level, summaries, exponent)
        impurity = relative_impurity = np.zeros(len(segments))
        for item, item_exponent in zip(summaries, exponents.T, strict=True):
            with np.errstate(over="ignore"):
                impurity = impurity + np.ldexp(
                    item.impurity / len(summaries), degree * item_exponent
                )
            shift = degree * (item_exponent - exponent)
            relative_impurity = relative_impurity + np.ldexp(item.impurity, shift)
        resolution_exponent = degree * floor_log2(stats.quantizer.resolution)
        return OutputStats(
            sums=np.column_stack(
                [stats.sums[:, 0], *(item.stats.sums[:, 1] for item in summaries)]
            ),
            quantized_weight=stats.quantized_weight,
            weight_exponent=stats.weight_exponent,
            weight_limit=stats.weight_limit,
            weight_scale=stats.weight_scale,
            l2_regularization=stats.l2_regularization,
            is_pure=np.logical_and.reduce([item.stats.is_pure for item in summaries]),
            values=np.column_stack([item.value for item in summaries]),
            mean_impurity=impurity,
            quantized_impurity=np.ldexp(relative_impurity * stats.sums[:, 0], resolution_exponent),
            quantized_gain_exponent=stats.weight_exponent + degree * exponent - resolution_exponent,
        )

    @abstractmethod
    def _summarize(self, level: "Level", index: int) -> OutputSummary:
        """Quantize the output `index` for the nodes of `level`, and describe them."""

    def _create_outputs(
        self, level: "Level", summaries: list[OutputSummary], exponent: np.ndarray
    ) -> Outputs:
        stats = [item.stats for item in summaries]
        quantizers = [item.quantizer for item in stats]
        return Outputs(
            n_outputs=len(stats),
            columns=self._columns,
            scale=np.column_stack([compute_scale(item, exponent, self._degree) for item in stats]),
            offset=np.column_stack(
                [
                    item.quantizer.center * ~item.is_pure / quantizer.unit * quantizer.resolution
                    for item, quantizer in zip(stats, quantizers, strict=True)
                ]
            ),
        )

    def _allocate_columns(self, backend: Backend, n_outputs: int, n_rows: int) -> Array:
        """On the host, a row's outputs are adjacent, so that reading them is one cache miss."""
        if backend.is_gpu:
            return backend.xp.zeros((n_outputs, n_rows), np.int64)
        return np.zeros((n_rows, n_outputs), np.int64).T

    def _sum_columns(
        self,
        backend: Backend,
        entries: Array | ShardedEntries,
        ranges: Ranges,
        columns: Iterable[Array],
    ) -> np.ndarray:
        sums = [
            backend.sum_segments(entries, ranges, self.row_stats._replace(weighted_targets=column))
            for column in columns
        ]
        return np.column_stack([sums[0][:, 0], *(part[:, 1] for part in sums)])


def compute_unit_exponent(stats: RegressionStats) -> np.ndarray:
    """Return log2 of each node's unit. For a constant output, it is below that of any float."""
    return np.where(stats.is_pure, -1100, floor_log2(stats.quantizer.unit))


def compute_scale(stats: RegressionStats, exponent: np.ndarray, degree: int = 1) -> np.ndarray:
    """Return the factor that converts a column's gains to those of the unit `2 ** exponent`."""
    shift = degree * (compute_unit_exponent(stats) - exponent)
    return np.ldexp(1.0 * ~stats.is_pure, np.maximum(shift, _MIN_SCALE_EXPONENT))


class Level:
    """The rows of a level's nodes, listed node by node, for array code on the backend's device."""

    def __init__(
        self, backend: Backend, row_indices: Array, segments: Ranges, weights: Weights
    ) -> None:
        self.backend, self.row_indices = backend, row_indices
        self.segments, self.weights = segments, weights

    @cached_property
    def rows(self) -> Array:
        offsets = compute_offsets(self.segments.sizes)
        positions = self.backend.xp.arange(int(offsets[-1]))
        positions += self.repeat(self.segments.start - offsets[:-1])
        return get_row_index(self.row_indices[0][positions]).view(np.int64)

    def repeat(self, by_node: np.ndarray) -> Array:
        return repeat_like(by_node, self.segments.sizes, self.row_indices)

    def compute_stats(self, target: RegressionTarget) -> RegressionStats:
        return target.compute_node_stats(self.backend, self.row_indices, self.segments)

    def create_target(self, values: Array, n_rows: int) -> RegressionTarget:
        """Return a target of `n_rows` rows, of which only `rows` are defined, by `values`."""
        by_row = self.backend.xp.empty(n_rows)
        by_row[self.rows] = values
        return RegressionTarget(self.backend, by_row, self.weights)

    def compute_means(self, values: Array, n_rows: int) -> np.ndarray:
        """Return each node's weighted mean of `values`, independent of the row order."""
        return self.compute_stats(self.create_target(values, n_rows)).value[:, 0]


class MultiRegressionTarget(OutputRegressionTarget):
    criterion = SUMMED_SQUARED_ERROR
    _degree = 2

    def _summarize(self, level: Level, index: int) -> OutputSummary:
        stats = level.compute_stats(self._output_targets[index])
        return OutputSummary(stats=stats, value=stats.value, impurity=stats.normalized_variance)


class _NonNegativeTarget(RegressionTarget):
    """Subtracts each node's minimum, so that a target of 0 is quantized to exactly 0."""

    def _compute_center_and_unit(
        self, min_target: np.ndarray, max_target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return min_target, np.ldexp(1.0, floor_log2(max_target - min_target))


class PoissonTarget(OutputRegressionTarget):
    criterion = POISSON
    _output_type = _NonNegativeTarget

    def _summarize(self, level: Level, index: int) -> OutputSummary:
        target, column, rows = self._output_targets[index], self._columns[index], level.rows
        stats, values = level.compute_stats(target), target.targets[rows]
        mean = stats.value[:, 0]
        # A side's sum must be 0 only if its targets are, however large the node's others are.
        quantum = (values > 0).astype(np.int64)
        if self.weights.quantized is not None and self.weights.unquantized is None:
            quantum *= self.weights.quantized[rows]
        column[rows] = np.maximum(column[rows], quantum)
        stats.sums = self._sum_columns(level.backend, level.row_indices, level.segments, [column])

        means = level.repeat(np.where(mean > 0, mean, 1.0))
        for block in iter_row_blocks(values):
            values[block] = compute_poisson_loss((values[block] - means[block]) / means[block])
        loss = level.compute_means(values, len(column)) * ~stats.is_pure
        impurity = loss * (mean * ~stats.is_pure / stats.quantizer.unit)
        return OutputSummary(stats=stats, value=mean, impurity=impurity)
