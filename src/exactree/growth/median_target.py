"""The target of the absolute error: each node's distinct targets in order, and their median.

An outlier does not dominate the gains of the absolute error, so it must not cost the other rows
their precision either. In a node that has one, the output becomes two columns: the targets clipped
to a range, and the excess over it. Both increase with the target, so their errors add up to its.
"""

from typing import NamedTuple

import numpy as np

from exactree.backends.base import Backend, Outputs
from exactree.backends.monotonic import MonotonicConstraints
from exactree.backends.output_criteria import ABSOLUTE_ERROR, compute_median
from exactree.growth.node_stats import RegressionStats
from exactree.growth.output_targets import (
    Level,
    OutputRegressionTarget,
    OutputSummary,
    compute_scale,
)
from exactree.growth.weights import Weights
from exactree.utils.arrays import Array, compute_prefix_sums, repeat_like, to_host

_OUTLIER_RATIO = 2.0**10  # of an outlier's distance from the quartiles to the distance between them
_RANK_BITS = 32


class _NodeRanks(NamedTuple):
    """The distinct targets of each node in ascending order, concatenated. A rank indexes them."""

    values: Array
    offsets: np.ndarray  # each node's first rank, then the number of ranks
    ranks: Array  # by element of `Level.rows`


class _Column(NamedTuple):
    weighted_targets: Array
    stats: RegressionStats
    ranks: _NodeRanks
    values: Array  # by rank
    factor: float = 1.0  # by which `values` were divided


class MedianTarget(OutputRegressionTarget):
    criterion = ABSOLUTE_ERROR

    def __init__(self, backend: Backend, targets: Array, weights: Weights) -> None:
        super().__init__(backend, targets, weights)
        self._distinct = [
            backend.xp.unique(output.targets + 0.0, return_inverse=True)
            for output in self._output_targets
        ]
        self._node_ranks: dict[int, _NodeRanks] = {}  # by output, for the current level

    def _allocate_columns(self, backend: Backend, n_outputs: int, n_rows: int) -> Array:
        return backend.xp.zeros((n_outputs, n_rows), np.int64)

    def _convert_constraints(
        self, constraints: MonotonicConstraints, node: np.ndarray
    ) -> MonotonicConstraints:
        return constraints  # medians are compared unquantized

    def _summarize(self, level: Level, index: int) -> OutputSummary:
        stats = level.compute_stats(self._output_targets[index])
        self._node_ranks[index] = ranks = self._rank_targets(level, index)
        median, unit = self._compute_medians(level, ranks, stats), stats.quantizer.unit
        unit = np.where(stats.is_pure, 1.0, unit)
        # Dividing first avoids an overflow, and is exact.
        errors = abs(ranks.values[ranks.ranks] / level.repeat(unit) - level.repeat(median / unit))
        impurity = level.compute_means(errors, len(self.targets))
        return OutputSummary(stats=stats, value=median, impurity=impurity)

    def _rank_targets(self, level: Level, index: int) -> _NodeRanks:
        xp, (values, ranks) = level.backend.xp, self._distinct[index]
        first_keys = np.arange(len(level.segments) + 1) << _RANK_BITS
        keys = level.repeat(first_keys[:-1]) | ranks[level.rows]
        keys, node_ranks = xp.unique(keys, return_inverse=True)
        offsets = to_host(xp.searchsorted(keys, level.backend.to_device(first_keys)))
        values = values[keys & ((1 << _RANK_BITS) - 1)]
        return _NodeRanks(values=values, offsets=offsets, ranks=node_ranks)

    def _compute_medians(
        self, level: Level, ranks: _NodeRanks, stats: RegressionStats
    ) -> np.ndarray:
        """Return the weighted medians. One that is not unique is the midpoint of its interval."""
        xp, weights, sizes = level.backend.xp, self.weights.quantized, np.diff(ranks.offsets)
        weights = xp.ones(len(level.rows)) if weights is None else weights[level.rows] * 1.0
        prefix_sums = compute_prefix_sums(xp.bincount(ranks.ranks, weights).astype(np.int64))
        offsets = level.backend.to_device(ranks.offsets)
        origin = 2 * to_host(prefix_sums[offsets[:-1]]) + stats.quantized_weight
        excess = 2 * prefix_sums[1:] - repeat_like(origin, sizes, offsets)  # exact, if it wraps
        low, high = (
            to_host(ranks.values[offsets[:-1] + xp.diff(compute_prefix_sums(is_below)[offsets])])
            for is_below in (excess < 0, excess <= 0)
        )
        return compute_median(low, high)

    def _create_outputs(
        self, level: Level, summaries: list[OutputSummary], exponent: np.ndarray
    ) -> Outputs:
        xp, columns = level.backend.xp, []
        for index, summary in enumerate(summaries):
            ranks = self._node_ranks.pop(index)
            column = _Column(self._columns[index], summary.stats, ranks, ranks.values)
            columns += self._separate_outliers(level, column)
        row_ranks = xp.empty((len(columns), len(self.targets)), np.int32)
        rank_values = xp.empty((len(columns), len(level.rows)))
        for index, (_, stats, ranks, values, _) in enumerate(columns):
            row_ranks[index][level.rows] = ranks.ranks.astype(np.int32)
            center, unit, resolution = (
                repeat_like(field, np.diff(ranks.offsets), values)
                for field in vars(stats.quantizer).values()
            )
            rank_values[index, : len(values)] = (values - center) / unit * resolution
        offsets = np.column_stack([column.ranks.offsets for column in columns])
        has_outliers = len(columns) > len(summaries)
        return Outputs(
            n_outputs=len(summaries),
            columns=xp.stack([c.weighted_targets for c in columns])
            if has_outliers
            else self._columns,
            scale=np.column_stack([compute_scale(c.stats, exponent) * c.factor for c in columns]),
            first_rank=offsets[:-1],
            n_ranks=np.diff(offsets, axis=0),
            ranks=row_ranks,
            rank_values=rank_values,
            rank_targets=columns[0].ranks.values,
            has_integer_weights=self.weights.unquantized is None,
        )

    def _separate_outliers(self, level: Level, column: _Column) -> list[_Column]:
        """In a node without outliers, the first column equals `column` and the second is 0."""
        ranks, sizes = column.ranks, np.diff(column.ranks.offsets)
        quartiles = np.array([ranks.offsets[:-1] + sizes // 4, ranks.offsets[1:] - 1 - sizes // 4])
        low, high = to_host(ranks.values[level.backend.to_device(quartiles)])
        with np.errstate(over="ignore"):
            margin = (high - low) * _OUTLIER_RATIO
            low, high = low - margin, high + margin
        if ((low <= column.stats.min_target) & (column.stats.max_target <= high)).all():
            return [column]
        clipped = np.maximum(ranks.values, repeat_like(low, sizes, ranks.values))
        clipped = np.minimum(clipped, repeat_like(high, sizes, ranks.values))
        columns = []
        for values, factor in ((clipped, 1.0), (ranks.values / 2 - clipped / 2, 2.0)):
            target = level.create_target(values[ranks.ranks], len(self.targets))
            stats, weighted_targets = level.compute_stats(target), target.row_stats.weighted_targets
            assert weighted_targets is not None
            columns.append(_Column(weighted_targets, stats, ranks, values, factor))
        return columns
