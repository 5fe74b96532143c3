"""Converts a statistic to the ranks of categories, and of training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from exactree.growth.ranking.effects import Effect, EffectEstimator
from exactree.growth.ranking.statistics import (
    CategoryStatistic,
    ConstantStatistic,
    select_statistic,
)
from exactree.growth.ranking.sums import N_FOLDS, CategoryRows, Folds, WeightSums

NO_RANK = -1

# A bin's width is in standard deviations of the difference between an out-of-fold and a full key.
# Wide bins keep a large category's rows together. Small categories gain nothing from that, and
# narrow bins leave a forest more thresholds to vary, so the width grows with the mean row count.
_MAX_BIN_WIDTH = 2.0
_ROWS_PER_UNIT_WIDTH = 64


@dataclass(frozen=True, kw_only=True)
class CategoryRanking:
    """Categories with similar keys form a bin, which no threshold divides."""

    statistic: CategoryStatistic
    order: np.ndarray  # the codes of the categories that have rows, by rank
    bin_starts: np.ndarray  # each bin's first rank, which stands for the bin in training
    bin_edges: np.ndarray  # the keys that separate adjacent bins

    @classmethod
    def from_rows(cls, rows: CategoryRows, n_classes: int) -> Self | None:
        """Return None if the categories have no significant effect on the target."""
        if not len(rows.codes):
            return None
        estimator = EffectEstimator(rows)
        if (statistic := select_statistic(rows, n_classes, estimator)) is None:
            return None
        keys = statistic.compute_keys(rows)
        order = np.argsort(keys, kind="stable")[: np.count_nonzero(~np.isnan(keys))]
        keys = keys[order]
        sums = WeightSums(*(by_category[order] for by_category in estimator.sums))
        width = _compute_bin_width(statistic.effect, sums, len(rows.codes))
        bins = np.floor(keys / width) if width else keys
        starts = np.flatnonzero(bins[1:] != bins[:-1]) + 1
        return cls(
            statistic=statistic,
            order=order,
            bin_starts=np.append(0, starts),
            bin_edges=keys[starts - 1] / 2 + keys[starts] / 2,
        )

    @classmethod
    def from_single_bin(cls, rows: CategoryRows) -> Self:
        """Return a ranking under which a split can only separate the missing values."""
        return cls(
            statistic=ConstantStatistic(),
            order=np.flatnonzero(np.bincount(rows.codes)),
            bin_starts=np.zeros(1, np.intp),
            bin_edges=np.empty(0),
        )

    def compute_out_of_fold_ranks(self, rows: CategoryRows, seed: int) -> np.ndarray:
        """Return each row's rank, or `NO_RANK` if no other fold has its category."""
        folds = Folds.draw(rows, seed)
        return self._to_ranks(self.statistic.compute_out_of_fold_keys(rows, folds)).take(folds.cell)

    def compute_category_ranks(self, rows: CategoryRows) -> np.ndarray:
        """Return the rank that `rows` alone give each category, or `NO_RANK` if they lack it."""
        return self._to_ranks(self.statistic.compute_keys(rows))

    def _to_ranks(self, keys: np.ndarray) -> np.ndarray:
        ranks = self.bin_starts[self.bin_edges.searchsorted(keys, side="right")]
        return np.where(np.isnan(keys), NO_RANK, ranks).astype(np.int32)


def _compute_bin_width(effect: Effect, sums: WeightSums, n_rows: int) -> float:
    row_counts = sums.weight * sums.weight / sums.squared_weight  # effective, given the weights
    divisors = row_counts + effect.smoothing
    key_variances = effect.between_variance * effect.smoothing * row_counts / (divisors * divisors)
    deviation = np.sqrt(np.average(key_variances, weights=sums.weight) / (N_FOLDS - 1))
    return float(deviation) * min(n_rows / len(row_counts) / _ROWS_PER_UNIT_WIDTH, _MAX_BIN_WIDTH)
