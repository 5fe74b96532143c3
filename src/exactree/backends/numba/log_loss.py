"""Kernels that compute the log loss and its derivatives for a range of rows."""

import numpy as np

from exactree.backends.base import LogLossTerms
from exactree.backends.elementary import compute_binary_probabilities, exp
from exactree.backends.log_loss import compute_hessian, compute_loss
from exactree.backends.numba.intrinsics import widen_loops
from exactree.backends.numba.jit import jit_function, jit_kernel
from exactree.utils.arrays import Array

_BLOCK_ROWS = 1024  # which stay in cache between the passes


@jit_kernel
def compute_binary(
    raw_predictions: Array, labels: Array, start: int, stop: int, out: LogLossTerms
) -> None:
    for first_row in range(start, stop, _BLOCK_ROWS):
        # Unsigned, so that the loops are vectorized.
        rows = range(np.uint64(first_row), np.uint64(min(first_row + _BLOCK_ROWS, stop)))
        for row in rows:
            first, second = compute_binary_probabilities(raw_predictions[row, 0])
            out.losses[row] = second if labels[row] else first
            out.negative_gradients[0, row] = (labels[row] == 1) - second
            out.hessians[0, row] = compute_hessian(second)
        for row in rows:
            out.losses[row] = compute_loss(out.losses[row])
    widen_loops()


@jit_kernel
def compute_multiclass(
    raw_predictions: Array, labels: Array, start: int, stop: int, out: LogLossTerms
) -> None:
    n_classes, exponentials, totals = raw_predictions.shape[1], out.hessians, out.losses
    for first_row in range(start, stop, _BLOCK_ROWS):
        rows = range(np.uint64(first_row), np.uint64(min(first_row + _BLOCK_ROWS, stop)))
        _subtract_maxima(raw_predictions, rows, exponentials)
        totals[rows.start : rows.stop] = 0.0
        for k in range(n_classes):
            for row in rows:
                exponentials[k, row] = exp(exponentials[k, row])
                totals[row] += exponentials[k, row]
        for k in range(n_classes):
            for row in rows:
                exponentials[k, row] /= totals[row]
        for row in rows:
            out.losses[row] = exponentials[min(labels[row], n_classes - 1), row]
        for row in rows:
            out.losses[row] = compute_loss(out.losses[row])
        for k in range(n_classes):
            for row in rows:
                probability = exponentials[k, row]
                out.negative_gradients[k, row] = (labels[row] == k) - probability
                out.hessians[k, row] = compute_hessian(probability)
    widen_loops()


@jit_function
def _subtract_maxima(raw_predictions: Array, rows: range, out: Array) -> None:
    """Write the raw predictions of `rows`, less each row's maximum, to the transposed `out`."""
    for row in rows:
        maximum = -np.inf
        for k in range(len(out)):
            maximum = max(maximum, raw_predictions[row, k])
        for k in range(len(out)):
            out[k, row] = raw_predictions[row, k] - maximum
