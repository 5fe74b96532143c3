"""A regressor's targets and predictions, stored so that a metric can make several passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from exactree.data.io.base import iter_row_slices
from exactree.data.spill import ScratchFile, SpilledArray
from exactree.utils.scalars import round_down_to_power_of_two

_BLOCK_ROWS = 1 << 15  # whose temporaries fit in the CPU cache
_RADIX_BITS = 16
_MAX_SORTED_ROWS = 1 << 17
_SIGN_BIT = np.uint64(1 << 63)

type RowFunction[Result] = Callable[[np.ndarray, np.ndarray], Result]  # of (actual, predicted)


class RegressionRows:
    """Holds the rows of positive weight. Those beyond `max_resident_rows` go to a scratch file."""

    def __init__(self, max_resident_rows: float = math.inf) -> None:
        self._max_resident_rows = max_resident_rows
        self._parts: list[Sequence[np.ndarray | SpilledArray]] = []
        self.n_rows, self._max_magnitude, self._max_weight = 0, 0.0, 0.0

    def add_rows(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> None:
        columns = [actual, predicted]
        if weights is not None:
            columns = [values.compress(weights > 0) for values in (actual, predicted, weights)]
            self._max_weight = max(self._max_weight, float(weights.max()))
        if not len(columns[0]):
            return
        extremes = [max(-values.min(), values.max()) for values in columns[:2]]
        self._max_magnitude = max(self._max_magnitude, *extremes)
        is_resident = self.n_rows < self._max_resident_rows
        self._parts.append(columns if is_resident else [*map(self._file.append, columns)])
        self.n_rows += len(columns[0])

    @property
    def scale(self) -> float:
        """A power of two. Squares of values divided by it neither overflow nor underflow."""
        is_moderate = 1e-30 < self._max_magnitude < 1e30
        return 1.0 if is_moderate else round_down_to_power_of_two(self._max_magnitude)

    def subtract_scaled(self, left: np.ndarray, right: np.ndarray | float) -> np.ndarray:
        """Return `left - right` in units of `scale`."""
        scale = self.scale
        return left - right if scale == 1 else left / scale - right / scale

    def iter_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Yield (actual, predicted, weights). The weights are at most 1."""
        for part in self._parts:
            actual, predicted, *weights = (
                column.open() if isinstance(column, SpilledArray) else column for column in part
            )
            for rows in iter_row_slices(len(actual), _BLOCK_ROWS):
                yield (
                    actual[rows],
                    predicted[rows],
                    weights[0][rows] / self._max_weight if weights else None,
                )

    @cached_property
    def total_weight(self) -> float:
        """In the units of `iter_blocks`. No rows may be added after this is read."""
        return math.fsum(len(y) if w is None else w.sum() for y, _, w in self.iter_blocks())

    def compute_means(self, function: RowFunction[Sequence[np.ndarray]]) -> list[float]:
        """Return the weighted mean of each array that `function` returns."""
        sums = [
            [
                (terms if weights is None else terms * weights).sum()
                for terms in function(actual, predicted)
            ]
            for actual, predicted, weights in self.iter_blocks()
        ]
        return (np.sum(sums, axis=0) / self.total_weight).tolist()

    def compute_quantile(self, function: RowFunction[np.ndarray], quantile: float) -> float:
        """Return the lowest value of `function` with `quantile` of the weight at or below it.

        Each pass of this radix selection fixes more leading bits, until few candidates remain.
        """
        rank, n_candidates, prefix, n_free_bits = quantile * self.total_weight, self.n_rows, 0, 64
        while n_candidates > _MAX_SORTED_ROWS and n_free_bits:
            shift, n_digits = n_free_bits - _RADIX_BITS, 1 << _RADIX_BITS
            counts, sums = np.zeros(n_digits, np.int64), np.zeros(n_digits)
            for keys, weights in self._iter_candidates(function, prefix, n_free_bits):
                digits = ((keys >> np.uint64(shift)) & np.uint64(n_digits - 1)).view(np.int64)
                np.add.at(counts, digits, 1)
                if weights is not None:
                    np.add.at(sums, digits, weights)
            occupied = np.flatnonzero(counts)
            index, rank = _find_rank((sums if self._max_weight else counts)[occupied], rank)
            prefix, n_free_bits = prefix << _RADIX_BITS | int(occupied[index]), shift
            n_candidates = counts[occupied[index]]
        if n_free_bits:
            candidates = [*self._iter_candidates(function, prefix, n_free_bits)]
            keys = np.concatenate([keys for keys, _ in candidates])
            weights = np.concatenate([np.ones(len(k)) if w is None else w for k, w in candidates])
            order = keys.argsort()
            prefix = int(keys[order[_find_rank(weights[order], rank)[0]]])
        key = np.uint64(prefix)
        return float((key ^ _SIGN_BIT if key >= _SIGN_BIT else ~key).view(np.float64))

    def _iter_candidates(
        self, function: RowFunction[np.ndarray], prefix: int, n_free_bits: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Yield the values' order-preserving keys that start with `prefix`, and their weights."""
        for actual, predicted, weights in self.iter_blocks():
            bits = np.ascontiguousarray(function(actual, predicted)).view(np.int64)
            keys = (bits ^ (bits >> 63 | np.int64(-(1 << 63)))).view(np.uint64)
            if n_free_bits < 64:
                rows = np.flatnonzero(keys >> np.uint64(n_free_bits) == prefix)
                keys, weights = keys[rows], None if weights is None else weights[rows]
            yield keys, weights

    @cached_property
    def _file(self) -> ScratchFile:
        return ScratchFile()


def _find_rank(weights: np.ndarray, rank: float) -> tuple[int, float]:
    """Return the first index whose cumulative weight reaches `rank`, and the rank within it."""
    cumulative = weights.cumsum()
    index = min(int(cumulative.searchsorted(rank)), len(weights) - 1)
    return index, rank - (cumulative[index - 1] if index else 0)
