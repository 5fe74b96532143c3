"""What a tree is fitted to: the quantized target by row, and its statistics by node.

The children of a binary split keep their parent's quantization, so that one child's sums and
histograms are the parent's minus the sibling's. A child is quantized again once its targets' range
or its largest weight has shrunk by a fixed factor since the last quantization. An outlier
therefore costs precision only in the nodes that contain it. The rule depends on a node's rows
alone, never on how its split is searched.
"""

from abc import ABC, abstractmethod

import numpy as np

from exactree.backends.base import (
    Backend,
    QuantizedTargets,
    Quantizer,
    Ranges,
    RowStats,
    SplitParams,
)
from exactree.backends.criteria import SQUARED_ERROR, Criterion
from exactree.backends.frontier import MAX_SHRINKAGE, RawTargets
from exactree.backends.gain import compute_max_class_weight, compute_weight
from exactree.backends.score_math import TARGET_BITS
from exactree.backends.sharded import ShardedEntries
from exactree.growth.node_stats import ClassificationStats, NodeStats, RegressionStats
from exactree.growth.weights import Weights, floor_log2
from exactree.utils.arrays import Array
from exactree.utils.records import SharedValue


class TrainingTarget[Stats: NodeStats](ABC):
    criterion: Criterion
    row_stats: RowStats
    weights: Weights
    raw_targets: RawTargets | None = None
    _search_weights: Weights  # those in `row_stats`

    @abstractmethod
    def take_rows(self, backend: Backend, rows: Array, weights: Weights) -> "TrainingTarget":
        """Return the target of copies of `rows`, where the copies have `weights`."""

    @abstractmethod
    def compute_node_stats(self, backend: Backend, row_indices: Array, segments: Ranges) -> Stats:
        """Quantize `row_stats` for the nodes of `segments`, and return their statistics."""

    def sum_ranges(
        self, backend: Backend, entries: Array | ShardedEntries, ranges: Ranges
    ) -> np.ndarray:
        """Return the sums of each range of `entries`, which must lie within a node."""
        return backend.sum_segments(entries, ranges, self.row_stats)

    def complete_split_params(self, params: SplitParams) -> SplitParams:
        """Return `params` with what else the criterion needs to score the frontier's splits."""
        return params

    def compute_child_stats(
        self, backend: Backend, row_indices: Array, children: Ranges, parents: Stats
    ) -> tuple[Stats, np.ndarray]:
        """Return the statistics of two `children` per parent, and the children quantized again."""
        smaller = find_smaller_siblings(children)
        smaller_sums = self._sum_rows(backend, row_indices, children[smaller], parents)
        stats = derive_child_stats(parents, smaller, smaller_sums)
        return stats, self.requantize_children(backend, row_indices, children, stats)

    def requantize_children(
        self, backend: Backend, row_indices: Array, children: Ranges, stats: Stats
    ) -> np.ndarray:
        """Update `stats` where their parents' quantization is too coarse. Return those indices."""
        (imprecise,) = self._check_precision(backend, row_indices, children, stats).nonzero()
        if len(imprecise):
            stats[imprecise] = self.compute_node_stats(backend, row_indices, children[imprecise])
        return imprecise

    @abstractmethod
    def _sum_rows(
        self, backend: Backend, row_indices: Array, segments: Ranges, parents: Stats
    ) -> np.ndarray:
        """Return the `additive_sums` of `segments`, under the quantization of `parents`."""

    def _check_precision(
        self, backend: Backend, row_indices: Array, segments: Ranges, stats: Stats
    ) -> np.ndarray:
        """Return a mask of the nodes to quantize again, and complete the others' `stats`."""
        return self._search_weights.find_imprecise(
            backend,
            row_indices,
            segments,
            sums=stats.quantized_weight,
            exponent=stats.weight_exponent,
            limit=stats.weight_limit,
        )


def derive_child_stats[Stats: NodeStats](
    parents: Stats, known: np.ndarray, known_sums: np.ndarray
) -> Stats:
    """Return the statistics of two children per parent, given the `additive_sums` of one."""
    sums = np.concatenate([known_sums, parents.additive_sums - known_sums])
    parent = np.arange(len(sums)) >> 1
    source = parent + len(known)
    source[known] -= len(known)
    stats = parents[parent]
    stats.set_additive_sums(sums.take(source, axis=0))
    return stats


def find_smaller_siblings(children: Ranges) -> np.ndarray:
    """Return the index of the child with fewer rows in each pair of adjacent `children`."""
    sizes = children.sizes
    return np.arange(0, len(sizes), 2) + (sizes[1::2] < sizes[::2])


class ClassificationTarget(TrainingTarget[ClassificationStats]):
    def __init__(
        self, criterion: Criterion, labels: Array | None, n_classes: int, weights: Weights
    ) -> None:
        self.criterion, self.n_classes, self.weights = criterion, n_classes, weights
        self._search_weights = weights
        self.row_stats = RowStats(
            n_classes=max(n_classes, 2),
            labels=labels if n_classes > 2 else None,  # binary labels are stored in the entries
            weights=weights.quantized,
        )

    def take_rows(self, backend: Backend, rows: Array, weights: Weights) -> "ClassificationTarget":
        labels = None if self.row_stats.labels is None else self.row_stats.labels[rows]
        return ClassificationTarget(self.criterion, labels, self.n_classes, weights)

    def compute_node_stats(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> ClassificationStats:
        weight_exponent = self.weights.quantize_by_node(backend, row_indices, segments)
        sums = backend.sum_segments(row_indices, segments, self.row_stats)
        quantized_weight = compute_weight(sums, self.criterion)
        return ClassificationStats(
            sums=sums,
            quantized_weight=quantized_weight,
            weight_exponent=weight_exponent,
            weight_limit=self.weights.compute_precision_limit(segments),
            weight_scale=SharedValue(self.weights.scale),
            l2_regularization=np.zeros(len(sums)),
            is_pure=compute_max_class_weight(sums) == quantized_weight,
            criterion=SharedValue(self.criterion),
            n_classes=SharedValue(self.n_classes),
        )

    def _sum_rows(
        self, backend: Backend, row_indices: Array, segments: Ranges, parents: ClassificationStats
    ) -> np.ndarray:
        return backend.sum_segments(row_indices, segments, self.row_stats)


def _allocate_pair(backend: Backend, n_rows: int) -> Array:
    """Return two int64 arrays. On the host they are interleaved, which halves the cache misses."""
    if backend.is_gpu:
        return backend.xp.empty((2, n_rows), np.int64)
    return np.empty((n_rows, 2), np.int64).T


class RegressionTarget(TrainingTarget[RegressionStats]):
    """Squared error, or a Newton step: negative gradients as `targets`, with their `hessians`.

    `hessians` are in (0, 1], and None means 1 for every row. `l2_regularization` is in the units
    of `Weights.compute_row_unit`. The actual hessians are `hessian_scale`, a power of two, times
    `hessians`.
    """

    criterion: Criterion = SQUARED_ERROR

    def __init__(
        self,
        backend: Backend,
        targets: Array,
        weights: Weights,
        hessians: Array | None = None,
        l2_regularization: float = 0.0,
        weighted_targets: Array | None = None,
        hessian_scale: float = 1.0,
    ) -> None:
        """Without `hessians`, `weighted_targets` may be the int64 array to quantize into."""
        self.targets, self.weights, self._hessians = targets, weights, None
        if hessians is not None:
            weighted_targets, quantized_hessians = _allocate_pair(backend, len(targets))
            scaled = weights.multiply(backend, hessians, quantized_hessians)
            self._hessians = scaled._replace(scale=scaled.scale * hessian_scale)
        elif weighted_targets is None:
            weighted_targets = backend.xp.empty(len(targets), np.int64)
        self._search_weights = self._hessians or weights
        self._l2_regularization = l2_regularization
        self._quantized = QuantizedTargets(
            weighted_targets=weighted_targets,
            weights=weights.quantized,
            has_integer_weights=weights.unquantized is None,
            hessians=None if self._hessians is None else self._hessians.quantized,
        )
        self._is_centered = hessians is None and not self._l2_regularization
        self.raw_targets = RawTargets(
            values=targets,
            weights=weights.quantized,
            has_integer_weights=weights.unquantized is None,
            is_centered=self._is_centered,
        )
        self.row_stats = RowStats(
            n_classes=0,
            weighted_targets=self._quantized.weighted_targets,
            weights=self._search_weights.quantized,
        )

    def take_rows(self, backend: Backend, rows: Array, weights: Weights) -> "RegressionTarget":
        assert self._hessians is None
        return RegressionTarget(backend, self.targets[rows], weights)

    def compute_node_stats(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> RegressionStats:
        weights, hessians = self.weights, self._hessians
        exponent = sample_weight_exponent = weights.quantize_by_node(backend, row_indices, segments)
        if hessians is not None:
            exponent = hessians.quantize_by_node(backend, row_indices, segments)
            exponent += floor_log2(hessians.scale / weights.scale)
        min_target, max_target = self._compute_min_max(backend, row_indices, segments)
        center, unit = self._compute_center_and_unit(min_target, max_target)
        total_weight = self._sum_sample_weights(backend, row_indices, segments)
        resolution = np.ldexp(1.0, TARGET_BITS - floor_log2(total_weight))
        quantizer = Quantizer(center=center, unit=unit, resolution=resolution)
        sums = self.quantize_ranges(backend, row_indices, segments, quantizer)
        with np.errstate(over="ignore"):
            l2_regularization = np.minimum(np.ldexp(self._l2_regularization, -exponent), 2.0**200)
        return RegressionStats(
            sums=sums[:, :2].copy(),
            quantized_weight=sums[:, 0],
            weight_exponent=exponent,
            weight_limit=weights.compute_precision_limit(segments),
            weight_scale=SharedValue(weights.scale),
            l2_regularization=l2_regularization,
            is_pure=min_target == max_target,
            sample_weight=total_weight,
            sample_weight_exponent=sample_weight_exponent,
            sum_of_squares=sums[:, 3],
            min_target=min_target,
            max_target=max_target,
            quantizer=quantizer,
        )

    def quantize_ranges(
        self,
        backend: Backend,
        entries: Array | ShardedEntries,
        ranges: Ranges,
        quantizer: Quantizer,
    ) -> np.ndarray:
        """Write the weighted targets of `ranges`, and return each range's `additive_sums`."""
        return backend.quantize_targets(entries, ranges, self.targets, quantizer, self._quantized)

    def _sum_rows(
        self, backend: Backend, row_indices: Array, segments: Ranges, parents: RegressionStats
    ) -> np.ndarray:
        return self.quantize_ranges(backend, row_indices, segments, parents.quantizer)

    def _check_precision(
        self, backend: Backend, row_indices: Array, segments: Ranges, stats: RegressionStats
    ) -> np.ndarray:
        is_imprecise = super()._check_precision(backend, row_indices, segments, stats)
        if self._hessians is not None:
            is_imprecise |= self.weights.find_imprecise(
                backend,
                row_indices,
                segments,
                sums=stats.sample_weight,
                exponent=stats.sample_weight_exponent,
                limit=stats.weight_limit,
            )
        # A larger variance proves a wide range, which spares most nodes a pass over their rows.
        (narrow,) = (stats.normalized_variance <= MAX_SHRINKAGE**-2).nonzero()
        if len(narrow):
            low, high = self._compute_min_max(backend, row_indices, segments[narrow])
            stats.min_target[narrow], stats.max_target[narrow] = low, high
            stats.is_pure[narrow] = low == high
            unit = self._compute_center_and_unit(low, high)[1]
            has_shrunk = unit <= stats.quantizer.unit[narrow] / MAX_SHRINKAGE
            is_imprecise[narrow] |= has_shrunk & (low < high)
        return is_imprecise

    def _sum_sample_weights(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> np.ndarray:
        if self.weights.quantized is None:
            return segments.sizes
        weight_stats = RowStats(n_classes=2, weights=self.weights.quantized)
        return backend.sum_segments(row_indices, segments, weight_stats).sum(axis=1)

    def _compute_min_max(self, backend: Backend, row_indices: Array, segments: Ranges) -> Array:
        """Return each node's minimum and maximum target, with -0.0 normalized to 0.0."""
        return backend.compute_min_max(row_indices, segments, self.targets) + 0.0

    def _compute_center_and_unit(
        self, min_target: np.ndarray, max_target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Centering changes the gain, unless all hessians are 1 and there is no regularization."""
        if self._is_centered:
            center = np.where(min_target == max_target, min_target, min_target / 2 + max_target / 2)
        else:
            center = np.zeros(len(min_target))
        max_deviation = np.maximum(max_target - center, center - min_target)
        return center, np.ldexp(1.0, floor_log2(max_deviation))
