"""Sums of one feature's rows by category, by fold and by class."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from exactree.growth.sampling import draw_integers
from exactree.utils.arrays import compute_local_indices

N_FOLDS = 10

_LINEAR_RANGE = 4  # in median deviations; a target at this distance maps to 1/2


class WeightSums(NamedTuple):
    weight: np.ndarray
    squared_weight: np.ndarray

    def shrink_means(self, sums: np.ndarray, smoothing: float) -> np.ndarray:
        """Return `sums / weight`, after adding `smoothing` rows of value 0. No rows give NaN."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return sums / (self.weight + smoothing * (self.squared_weight / self.weight))


class CategoryRows(NamedTuple):
    """The rows that have a value of one feature, and a positive weight."""

    codes: np.ndarray  # intp
    n_categories: int
    target: np.ndarray  # class codes, or from `compress_target`
    weights: np.ndarray | None  # at most 1; None if they are equal

    def apply_weights(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights

    def sum_weights(self, index: np.ndarray, size: int) -> WeightSums:
        """Sum by `index`, which gives each row an integer below `size`."""
        weight = np.bincount(index, self.weights, size).astype(np.float64)
        if self.weights is None:
            return WeightSums(weight=weight, squared_weight=weight)
        squared_weight = np.bincount(index, self.weights * self.weights, size)
        return WeightSums(weight=weight, squared_weight=squared_weight)


class Folds(NamedTuple):
    """A division of rows into folds. Results by fold and category are flat, fold after fold."""

    fold: np.ndarray  # by row
    cell: np.ndarray  # by row: its index in such a result

    @classmethod
    def draw(cls, rows: CategoryRows, seed: int) -> Self:
        """Folds are random, but a category of up to `N_FOLDS` rows has each in a different one."""
        fold = draw_integers(np, seed, len(rows.codes), N_FOLDS)
        counts = np.bincount(rows.codes, minlength=rows.n_categories)
        is_small = counts <= N_FOLDS
        if counts[is_small].any():
            small_rows = np.flatnonzero(is_small[rows.codes])
            order = np.argsort(rows.codes[small_rows], kind="stable")
            fold[small_rows[order]] = compute_local_indices(counts[is_small])
        return cls(fold=fold, cell=fold * rows.n_categories + rows.codes)

    def sum_other_weights(self, rows: CategoryRows) -> WeightSums:
        """Return each category's weights outside each fold."""
        by_fold = rows.sum_weights(self.cell, N_FOLDS * rows.n_categories)
        return WeightSums(*map(sum_other_folds, by_fold))


def sum_other_folds(sums: np.ndarray) -> np.ndarray:
    """Subtracting a fold from the total would leave a trace of its targets in the rounding."""
    by_fold = sums.reshape(N_FOLDS, -1)
    others = np.zeros_like(by_fold)
    others[1:] += by_fold[:-1].cumsum(axis=0)
    others[:-1] += by_fold[:0:-1].cumsum(axis=0)[::-1]
    return others.ravel()


@dataclass(frozen=True, kw_only=True)
class ClassTable:
    """The nonzero entries of the table of categories by classes, in row-major order."""

    category: np.ndarray
    label: np.ndarray
    sums: WeightSums
    row_entry: np.ndarray  # by row: the index of its entry

    @classmethod
    def from_rows(cls, rows: CategoryRows, n_classes: int) -> Self:
        keys = rows.codes * n_classes + rows.target
        if rows.n_categories * n_classes <= len(keys):  # counting is faster than sorting
            is_present = np.bincount(keys) > 0
            entries, row_entry = np.flatnonzero(is_present), (is_present.cumsum() - 1)[keys]
        else:
            entries, row_entry = np.unique(keys, return_inverse=True)
        category, label = np.divmod(entries, n_classes)
        sums = rows.sum_weights(row_entry, len(entries))
        return cls(category=category, label=label, sums=sums, row_entry=row_entry)


def compress_target(target: np.ndarray) -> np.ndarray:
    """Map a regression target into [-1, 1], so that no offset, scale or outlier hides an effect.

    The map is increasing, and nearly linear within a few median deviations of the median.
    """
    deviations = target / 4 - _find_median(target) / 4  # so that no sum below overflows
    magnitudes = np.abs(deviations)
    if not len(nonzero := magnitudes[magnitudes > 0]):
        return deviations
    deviations /= _LINEAR_RANGE
    magnitudes /= _LINEAR_RANGE
    return deviations / (magnitudes + _find_median(nonzero))


def _find_median(values: np.ndarray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
