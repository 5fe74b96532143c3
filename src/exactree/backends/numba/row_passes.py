"""The functions of `backends.row_passes`, each as one loop."""

import numpy as np

from exactree.backends.exponential_losses import (
    differentiate_exponential_loss,
    differentiate_tweedie_loss,
)
from exactree.backends.numba.intrinsics import widen_loops
from exactree.backends.numba.jit import jit_kernel
from exactree.backends.score_math import apply_weight
from exactree.utils.arrays import Array


@jit_kernel
def add_by_code(out: Array, codes: Array, values: Array) -> None:
    for row in range(len(out)):
        out[row] += values[np.uint64(codes[row])]


@jit_kernel
def quantize_factors(out: Array, factors: Array, weights: Array | None, resolution: float) -> None:
    for row in range(len(out)):
        quantized = np.int64(np.ceil(factors[row] * resolution))
        out[row] = quantized if weights is None else quantized * weights[row]


@jit_kernel
def compute_max_magnitude(values: Array) -> float:
    """Non-negative floats are ordered as their bits, whose maximum is vectorized. NaN is last."""
    max_bits = np.int64(0)
    for row in range(len(values)):
        max_bits = max(max_bits, np.float64(abs(values[row])).view(np.int64))
    return np.int64(max_bits).view(np.float64)


@jit_kernel
def sum_fixed_point(
    values: Array, weights: Array | None, unit: float, resolution: float, has_integer_weights: bool
) -> np.int64:
    total = np.int64(0)
    for row in range(len(values)):
        weight = 1 if weights is None else weights[row]
        total += np.int64(
            apply_weight(values[row] / unit * resolution, weight, has_integer_weights)
        )
    return total


@jit_kernel
def write_tweedie_terms(
    losses: Array, gradients: Array, hessians: Array, target: Array, raw: Array, min_losses: Array,
    power: float,
) -> None:  # fmt: skip
    for row in range(len(losses)):
        terms = differentiate_tweedie_loss(target[row], raw[row], min_losses[row], power)
        losses[row], gradients[row], hessians[row] = terms
    widen_loops()


@jit_kernel
def write_exponential_terms(
    losses: Array, gradients: Array, hessians: Array, labels: Array, raw: Array
) -> None:
    for row in range(len(losses)):
        terms = differentiate_exponential_loss(labels[row], raw[row])
        losses[row], gradients[row], hessians[row] = terms
    widen_loops()
