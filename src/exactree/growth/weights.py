"""Sample weights as integers, whose sums do not depend on the order of the rows."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from exactree.backends.base import Backend, Quantizer, Ranges
from exactree.backends.row_passes import (
    compute_max_magnitude,
    quantize_factors,
    run_row_pass,
    sum_fixed_point,
)
from exactree.utils.arrays import Array, Numeric, get_namespace, to_host

_SUM_BITS = 51  # a node's quantized weights sum to under 2^53, so the sum is exact in float64
_FACTOR_RESOLUTION = 2.0**22  # integer weights sum to under 2^31, which leaves 22 of the 53 bits
_MAX_SHRINKAGE = 256  # of a node's largest weight, since the weights were last quantized


class Weights(NamedTuple):
    """Integer weights are used as they are. Other weights are quantized by node."""

    quantized: Array | None = None  # by row; None if all rows have the same weight
    unquantized: Array | None = None  # float64 by row; None if the weights are integers
    scale: float = 1.0  # the weight that a quantized weight of 1 represents

    @classmethod
    def from_array(cls, weights: Array | None) -> "Weights":
        """The caller must exclude the rows of weight 0 from the partitioner."""
        if weights is None:
            return cls()
        xp, max_weight = get_namespace(weights), float(weights.max())
        if bool(((weights == max_weight) | (weights == 0)).all()):
            return cls(scale=max_weight)
        is_integer = weights.dtype.kind != "f" or bool((weights == xp.rint(weights)).all())
        if is_integer and max_weight < 2**31 and float(weights.sum()) < 2**31:
            return cls(quantized=weights.astype(np.uint8 if max_weight < 256 else np.int64))
        return cls(
            quantized=xp.empty(len(weights), np.int64),
            unquantized=weights.astype(np.float64, copy=False),
        )

    @classmethod
    def quantize_globally(cls, weights: Array) -> "Weights":
        """Quantize `weights` once for all nodes. Their sums are also exact in float64."""
        quantized, scale = to_fixed_point(weights)
        return cls(quantized=quantized, scale=scale)

    @classmethod
    def concatenate(cls, parts: Sequence["Weights"]) -> "Weights | None":
        """Return None if `parts` differ in representation or in scale."""
        kinds = {(part.quantized is None, part.unquantized is None, part.scale) for part in parts}
        if len(kinds) > 1:
            return None
        unquantized = _concatenate_optional([part.unquantized for part in parts])
        if unquantized is None:
            quantized = _concatenate_optional([part.quantized for part in parts])
        else:  # nothing to copy, as `quantize_by_node` writes it later
            quantized = get_namespace(unquantized).empty(len(unquantized), np.int64)
        return cls(quantized=quantized, unquantized=unquantized, scale=parts[0].scale)

    def tile(self, n_copies: int) -> "Weights":
        """Return the weights of `n_copies` consecutive copies of the rows."""
        return self if n_copies == 1 else cast(Weights, Weights.concatenate([self] * n_copies))

    def multiply(self, backend: Backend, factors: Array, quantized: Array) -> "Weights":
        """Multiply by `factors` in (0, 1]. Integer weights stay equivalent to repeated rows.

        `quantized` is the int64 array that the result uses.
        """
        if self.unquantized is not None:
            return Weights(quantized=quantized, unquantized=self.unquantized * factors)
        by_row = quantized, factors, self.quantized
        run_row_pass(backend, quantize_factors, by_row, _FACTOR_RESOLUTION)
        return Weights(quantized=quantized, scale=self.scale / _FACTOR_RESOLUTION)

    def compute_row_unit(self) -> float:
        """Return the weight that counts as one row: 1 for integer weights, otherwise the mean."""
        if self.unquantized is None:
            return 1.0
        quantized, scale = to_fixed_point(self.unquantized)
        return int(quantized.sum()) * scale / int((self.unquantized > 0).sum())

    def take_rows(self, rows: Array) -> "Weights":
        return Weights(
            quantized=None if self.quantized is None else self.quantized[rows],
            unquantized=None if self.unquantized is None else self.unquantized[rows],
            scale=self.scale,
        )

    def quantize_by_node(
        self, backend: Backend, row_indices: Array, segments: Ranges
    ) -> np.ndarray:
        """Write `quantized` for the rows of `segments`, and return each node's weight exponent.

        In a node, a quantized weight of 1 then represents `scale * 2**exponent`.
        """
        if self.unquantized is None:
            return np.zeros(len(segments), np.int64)
        assert self.quantized is not None
        max_weight = backend.compute_min_max(row_indices, segments, self.unquantized)[1]
        unit_exponent = floor_log2(max_weight)
        resolution_exponent = _compute_resolution_exponent(segments)
        quantizer = Quantizer(
            center=np.zeros(len(segments)),
            unit=np.ldexp(1.0, unit_exponent),
            resolution=np.ldexp(1.0, resolution_exponent),
        )
        backend.quantize_weights(row_indices, segments, self.unquantized, quantizer, self.quantized)
        return unit_exponent - resolution_exponent

    def compute_precision_limit(self, segments: Ranges) -> np.ndarray:
        """Return, for nodes just quantized, the limit that `find_imprecise` applies below them."""
        if self.unquantized is None:
            return np.zeros(len(segments))
        return np.ldexp(1 / _MAX_SHRINKAGE, _compute_resolution_exponent(segments))

    def find_imprecise(
        self,
        backend: Backend,
        row_indices: Array,
        segments: Ranges,
        *,
        sums: np.ndarray,
        exponent: np.ndarray,
        limit: np.ndarray,
    ) -> np.ndarray:
        """Return a mask of the nodes whose largest quantized weight is below their `limit`."""
        if self.unquantized is None:
            return np.zeros(len(segments), bool)
        mask = sums < limit * segments.sizes  # a larger mean spares a node the pass over its rows
        if mask.any():
            max_weight = backend.compute_min_max(row_indices, segments[mask], self.unquantized)[1]
            mask[mask] = np.ldexp(max_weight, -exponent[mask]) < limit[mask]
        return mask


def _compute_resolution_exponent(segments: Ranges) -> np.ndarray:
    return _SUM_BITS - 1 - floor_log2(segments.sizes)


def _concatenate_optional(arrays: list[Array | None]) -> Array | None:
    return None if arrays[0] is None else get_namespace(arrays[0]).concatenate(arrays)


def to_fixed_point(weights: Array) -> tuple[Array, float]:
    """Return `weights` as int64 that sum to less than 2^53, and the weight that 1 represents."""
    xp, unit = get_namespace(weights), 2.0 ** int(floor_log2(float(weights.max())))
    resolution = 2.0 ** (_SUM_BITS - int((weights > 0).sum()).bit_length())
    quantized = xp.ceil(weights / np.float64(unit) * resolution)
    return quantized.astype(np.int64), unit / resolution


def floor_log2(values: Numeric) -> np.ndarray:
    """Return the integer e with 2^e <= value < 2^(e + 1), for each positive value."""
    return np.frexp(values)[1].astype(np.int64) - 1


def compute_class_fractions(labels: Array, weights: Array | None, n_classes: int) -> np.ndarray:
    """Return each class's fraction of the total weight, independent of the row order."""
    quantized = None if weights is None else to_fixed_point(weights)[0]
    sums = to_host(get_namespace(labels).bincount(labels, quantized, minlength=n_classes))
    return sums / sums.sum()


def compute_weighted_mean(
    values: Array, weights: Array | None, backend: Backend | None = None
) -> float:
    """Return the mean, independent of the row order. Integer `weights` act as repeated rows."""
    xp, (quantized, unquantized, _) = get_namespace(values), Weights.from_array(weights)
    if weights is not None:
        values = xp.where(weights > 0, values, 0)
    max_magnitude = float(np.max(run_row_pass(backend, compute_max_magnitude, (values,))))
    if not np.isfinite(max_magnitude):
        return max_magnitude
    if unquantized is not None:
        quantized = to_fixed_point(unquantized)[0]
    if weights is None:
        total_weight = len(values)
    else:
        total_weight = int((weights > 0 if quantized is None else quantized).sum())
    unit = 2.0 ** int(floor_log2(max_magnitude))
    resolution = 2.0 ** (60 - int(floor_log2(total_weight)))
    arguments = unit, resolution, unquantized is None
    total = sum(run_row_pass(backend, sum_fixed_point, (values, quantized), *arguments))
    return total / total_weight / resolution * unit
