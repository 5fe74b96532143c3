"""A lookup table of `score_math.xlog2x` for integer weights."""

from functools import cache

import numpy as np

from exactree.backends import score_math
from exactree.utils.arrays import Numeric

_MIN_BITS, _MAX_BITS = 12, 20  # log2 of the table's length
_MAX_LARGE_RATIO = 2  # if more than one weight in this many exceeds the table, it saves no time


def xlog2x(weights: Numeric, table: np.ndarray | None = None) -> np.ndarray:
    """Return w log2(w) for `weights`. Compiled code passes `table`, as it cannot build one."""
    weights = np.asarray(weights)
    max_weight = weights.max(initial=0)
    table = get_xlog2x_table(max_weight) if table is None else table
    if max_weight < len(table):
        return table.take(weights)
    is_large = weights >= len(table)
    if np.count_nonzero(is_large) * _MAX_LARGE_RATIO > weights.size:
        return score_math.xlog2x(weights)
    values = table.take(weights, mode="clip")  # only the top nodes of a deep tree exceed the table
    values[is_large] = score_math.xlog2x(weights[is_large])
    return values


def get_xlog2x_table(max_weight: int) -> np.ndarray:
    """Return a table that covers the weights from 0 to `max_weight`, or the longest table."""
    return _build_table(min(max(int(max_weight).bit_length(), _MIN_BITS), _MAX_BITS))


@cache
def _build_table(n_bits: int) -> np.ndarray:
    blocks = np.arange(1 << n_bits).reshape(-1, 1 << _MIN_BITS)  # each fits in cache
    return np.concatenate([score_math.xlog2x(block) for block in blocks])
