"""The statistics by which categories are ranked. Each is NaN for a category without rows."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from exactree.growth.ranking.effects import Effect, EffectEstimator
from exactree.growth.ranking.sums import (
    N_FOLDS,
    CategoryRows,
    ClassTable,
    Folds,
    WeightSums,
    sum_other_folds,
)
from exactree.utils.arrays import compute_offsets, find_segment_argmax

MIN_PRINCIPAL_FRACTION = 0.9
"""One score for each class is enough if it captures this fraction of the categories' effect."""


class CategoryStatistic(Protocol):
    def compute_keys(self, rows: CategoryRows) -> np.ndarray:
        """Return each category's statistic."""

    def compute_out_of_fold_keys(self, rows: CategoryRows, folds: Folds) -> np.ndarray:
        """Return each category's statistic without each fold, at the indices `folds.cell`."""


def select_statistic(
    rows: CategoryRows, n_classes: int, estimator: EffectEstimator
) -> "_MeanScore | _DominantClass | None":
    """Return None if the categories have no significant effect on the target."""
    if n_classes <= 2:
        statistic = _create_mean_statistic(rows, None, estimator)
        return statistic if statistic.effect.is_significant else None
    table = ClassTable.from_rows(rows, n_classes)
    class_weights = np.bincount(table.label, table.sums.weight, n_classes)
    fractions = class_weights / class_weights.sum()
    if not (effect := estimator.estimate_class_effect(table, fractions)).is_significant:
        return None
    scores = estimator.compute_principal_scores(table, fractions)
    statistic = _create_mean_statistic(rows, scores, estimator)
    if statistic.effect.between_variance >= MIN_PRINCIPAL_FRACTION * effect.between_variance:
        return statistic
    class_ranks = np.argsort(np.argsort(scores, kind="stable"))
    return _DominantClass(effect=effect, fractions=fractions, class_ranks=class_ranks)


class ConstantStatistic:
    """Gives every category the same key."""

    def compute_keys(self, rows: CategoryRows) -> np.ndarray:
        return np.where(rows.sum_weights(rows.codes, rows.n_categories).weight > 0, 0, np.nan)

    def compute_out_of_fold_keys(self, rows: CategoryRows, folds: Folds) -> np.ndarray:
        return np.where(folds.sum_other_weights(rows).weight > 0, 0, np.nan)


@dataclass(frozen=True, kw_only=True)
class _MeanScore:
    """The mean of the rows' centered scores, shrunk toward 0."""

    effect: Effect
    class_scores: np.ndarray | None  # None if the target is its own score
    center: float

    def compute_keys(self, rows: CategoryRows) -> np.ndarray:
        sums = np.bincount(rows.codes, self._compute_weighted_scores(rows), rows.n_categories)
        weights = rows.sum_weights(rows.codes, rows.n_categories)
        return weights.shrink_means(sums, self.effect.smoothing)

    def compute_out_of_fold_keys(self, rows: CategoryRows, folds: Folds) -> np.ndarray:
        n_cells = N_FOLDS * rows.n_categories
        sums = np.bincount(folds.cell, self._compute_weighted_scores(rows), n_cells)
        weights = folds.sum_other_weights(rows)
        return weights.shrink_means(sum_other_folds(sums), self.effect.smoothing)

    def _compute_weighted_scores(self, rows: CategoryRows) -> np.ndarray:
        return rows.apply_weights(_get_scores(rows, self.class_scores) - self.center)


def _get_scores(rows: CategoryRows, class_scores: np.ndarray | None) -> np.ndarray:
    return rows.target if class_scores is None else class_scores[rows.target]


def _create_mean_statistic(
    rows: CategoryRows, class_scores: np.ndarray | None, estimator: EffectEstimator
) -> _MeanScore:
    scores = _get_scores(rows, class_scores)
    # If the target is constant, the rounding of its mean must not pass for an effect.
    center = float(np.clip(np.average(scores, weights=rows.weights), scores.min(), scores.max()))
    effect = estimator.estimate_score_effect(scores - center)
    return _MeanScore(effect=effect, class_scores=class_scores, center=center)


@dataclass(frozen=True, kw_only=True)
class _DominantClass:
    """Groups categories by the class that most exceeds its overall fraction, then by that excess.

    The excess is in [0, 1], so the key `2 * class_rank + excess` keeps the groups apart.
    """

    effect: Effect
    fractions: np.ndarray
    class_ranks: np.ndarray

    def compute_keys(self, rows: CategoryRows) -> np.ndarray:
        table = ClassTable.from_rows(rows, len(self.fractions))
        weights = rows.sum_weights(rows.codes, rows.n_categories)
        return self._compute_table_keys(table, table.sums.weight, weights)

    def compute_out_of_fold_keys(self, rows: CategoryRows, folds: Folds) -> np.ndarray:
        table = ClassTable.from_rows(rows, len(self.fractions))
        n_entries = len(table.label)
        cells = folds.fold * n_entries + table.row_entry
        entry_weights = sum_other_folds(np.bincount(cells, rows.weights, N_FOLDS * n_entries))
        by_fold = [
            sums.reshape(N_FOLDS, -1) for sums in (entry_weights, *folds.sum_other_weights(rows))
        ]
        return np.concatenate(
            [
                self._compute_table_keys(table, entry_weight, WeightSums(*weights))
                for entry_weight, *weights in zip(*by_fold, strict=True)
            ]
        )

    def _compute_table_keys(
        self, table: ClassTable, entry_weight: np.ndarray, weights: WeightSums
    ) -> np.ndarray:
        excess = entry_weight - self.fractions[table.label] * weights.weight[table.category]
        sizes = np.bincount(table.category, minlength=len(weights.weight))
        (present,) = sizes.nonzero()
        best = find_segment_argmax(excess, compute_offsets(sizes[present]))
        best_excess, class_rank = np.zeros((2, len(sizes)))
        best_excess[present] = excess[best]
        class_rank[present] = self.class_ranks[table.label[best]]
        return 2 * class_rank + weights.shrink_means(best_excess, self.effect.smoothing)
