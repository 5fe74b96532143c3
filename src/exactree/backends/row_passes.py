"""The passes over all rows that every boosting round makes, as array code for a block of rows.

`backends/numba/row_passes.py` has each as one compiled loop, under the same name.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactree.backends.cpu import HostBackend, iter_block_arguments
from exactree.backends.exponential_losses import (
    differentiate_exponential_loss,
    differentiate_tweedie_loss,
)
from exactree.utils.arrays import Array, get_namespace, iter_row_blocks


def run_row_pass[Result](
    backend: object, function: Callable[..., Result], by_row: Sequence[Any], *shared: Any
) -> list[Result]:
    """Return `function(*blocks of by_row, *shared)` for each block, on the threads of `backend`.

    `by_row` has arrays with an element per row. Any but the first may be None.
    """
    if isinstance(backend, HostBackend):
        return backend.run_row_pass(function, by_row, *shared)
    jobs = iter_block_arguments(iter_row_blocks(by_row[0]), by_row, shared)
    return [function(*job) for job in jobs]


def add_by_code(out: Array, codes: Array, values: Array) -> None:
    out += values.take(codes)


def quantize_factors(out: Array, factors: Array, weights: Array | None, resolution: float) -> None:
    """Round each factor up to a multiple of 1 / `resolution`, and apply its integer weight."""
    out[:] = np.ceil(factors * resolution)
    if weights is not None:
        out *= weights


def compute_max_magnitude(values: Array) -> float:
    return float(abs(values).max())


def sum_fixed_point(
    values: Array, weights: Array | None, unit: float, resolution: float, has_integer_weights: bool
) -> int:
    """Sum `apply_weight(value / unit * resolution, weight, has_integer_weights)` over the rows."""
    xp, scaled = get_namespace(values), values / np.float64(unit) * resolution
    if weights is None:
        terms = xp.rint(scaled).astype(np.int64)
    elif has_integer_weights:
        terms = xp.rint(scaled).astype(np.int64) * weights
    else:
        terms = xp.rint(scaled * weights).astype(np.int64)
    return int(terms.sum())


def write_tweedie_terms(
    losses: Array, gradients: Array, hessians: Array, target: Array, raw: Array, min_losses: Array,
    power: float,
) -> None:  # fmt: skip
    losses[:], gradients[:], hessians[:] = differentiate_tweedie_loss(
        target, raw, min_losses, power
    )


def write_exponential_terms(
    losses: Array, gradients: Array, hessians: Array, labels: Array, raw: Array
) -> None:
    losses[:], gradients[:], hessians[:] = differentiate_exponential_loss(labels, raw)
