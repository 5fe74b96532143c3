"""Estimates how much of the target's variance lies between the categories of a feature.

Two different rows of one category share its effect and nothing else, so the mean product of their
centered targets estimates the variance of the effects. No row is paired with itself, so this has no
bias toward many categories. A class is centered as a one-hot vector.
"""

from typing import NamedTuple

import numpy as np

from exactree.growth.ranking.sums import CategoryRows, ClassTable
from exactree.growth.sampling import draw_integers

MIN_Z_SCORE = 3.0
"""An effect is significant if it is this many standard deviations above that of pure noise."""

_N_POWER_ITERATIONS = 30


class Effect(NamedTuple):
    between_variance: float
    total_variance: float
    is_significant: bool

    @property
    def smoothing(self) -> float:
        """The empirical Bayes prior, in rows: the variance within categories over that between."""
        return max(self.total_variance / self.between_variance - 1, 0.0)


class EffectEstimator:
    def __init__(self, rows: CategoryRows) -> None:
        self._rows = rows
        self.sums = weight, squared = rows.sum_weights(rows.codes, rows.n_categories)
        fourth_powers = weight
        if rows.weights is not None:
            squares = rows.weights * rows.weights
            fourth_powers = self._sum_by_category(squares * squares)
        # A category counts in proportion to its weight, and not to its number of pairs.
        self._factors = factors = 1 / np.where(weight > 0, weight, np.inf)
        self._pair_weights = weight * weight - squared
        self._noise_variance = 2 * (factors * factors * (squared * squared - fourth_powers)).sum()

    def estimate_score_effect(self, centered_scores: np.ndarray) -> Effect:
        weighted = self._rows.apply_weights(centered_scores)
        variance = float((weighted * centered_scores).sum() / self.sums.weight.sum())
        totals = self._sum_by_category(weighted)
        products = totals * totals - self._sum_by_category(weighted * weighted)
        return self._create_effect(products, variance, variance * variance)

    def estimate_class_effect(self, table: ClassTable, fractions: np.ndarray) -> Effect:
        """The product for classes a and b is (a == b) - p[a] - p[b] + sum(p * p)."""
        (weight, squared), squares = table.sums, fractions * fractions
        square_sum, cube_sum = float(squares.sum()), float((squares * fractions).sum())
        pairs_with_any_class = weight * self.sums.weight[table.category] - squared
        terms = weight * weight - squared - 2 * fractions[table.label] * pairs_with_any_class
        products = np.bincount(table.category, terms, len(self._factors))
        products += square_sum * self._pair_weights
        product_variance = square_sum - 2 * cube_sum + square_sum * square_sum
        return self._create_effect(products, 1 - square_sum, product_variance)

    def compute_principal_scores(self, table: ClassTable, fractions: np.ndarray) -> np.ndarray:
        """Return the unit vector, by class, along which the class fractions vary most."""
        weight, squared = table.sums
        scores = draw_integers(np, 0, len(fractions), 1 << 30).astype(np.float64)
        for _ in range(_N_POWER_ITERATIONS):
            entry_scores = (scores - (fractions * scores).sum())[table.label]
            totals = np.bincount(table.category, weight * entry_scores)
            terms = weight * totals[table.category] - squared * entry_scores
            scores = np.bincount(table.label, terms * self._factors[table.category], len(scores))
            scores -= fractions * scores.sum()
            scores /= np.sqrt((scores * scores).sum()) or 1.0
        return scores

    def _sum_by_category(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows.codes, values, self._rows.n_categories)

    def _create_effect(
        self, products: np.ndarray, total_variance: float, product_variance: float
    ) -> Effect:
        """`product_variance` is that of one pair's product, if the categories have no effect."""
        total = float((self._factors * products).sum())
        pair_weight = float((self._factors * self._pair_weights).sum())
        noise_variance = float(self._noise_variance) * product_variance
        is_positive = min(total, pair_weight, noise_variance) > 0
        return Effect(
            between_variance=total / pair_weight if is_positive else 0.0,
            total_variance=total_variance,
            is_significant=is_positive and total * total > MIN_Z_SCORE**2 * noise_variance,
        )
