"""The loss functions of gradient boosting, and the weighted quantiles of their line searches.

Per-row arrays stay on the backend's device. Sums are of integers, so row order has no effect.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from exactree.backends.base import Backend, LogLossTerms
from exactree.backends.elementary import log
from exactree.growth.partitioners.histogram import Leaves
from exactree.growth.weights import (
    compute_class_fractions,
    compute_weighted_mean,
    floor_log2,
    to_fixed_point,
)
from exactree.tree import Tree
from exactree.utils.arrays import Array, get_namespace, to_host


class BoostingRows(NamedTuple):
    target: Array
    raw_predictions: Array  # float64 (n_rows, n_outputs)
    weights: Array | None  # None is all 1
    min_losses: Array | None = None  # by row, if the loss's `prepare_rows` sets them

    def compute_residuals(self) -> Array:
        return self.target - self.raw_predictions[:, 0]


class Gradients(NamedTuple):
    """Each row's loss, and its derivatives with respect to the raw predictions."""

    losses: Array  # (n_rows,)
    negative_gradients: Array  # (n_outputs, n_rows)
    hessians: Array | None = None  # (n_outputs, n_rows); None is all 1
    hessian_scale: float = 1.0  # a power of two that multiplies `hessians`, which are at most 1


class BoostingLoss(ABC):
    @abstractmethod
    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        """Return the constant raw prediction, one per output, that boosting starts from."""

    def compute_offset_base_score(self, rows: BoostingRows) -> np.ndarray:
        """Return the base score to add to the raw predictions of `rows`, which are the offsets."""
        return self.compute_base_score(rows.compute_residuals(), rows.weights)

    def prepare_rows(self, rows: BoostingRows) -> BoostingRows:
        """Validate the targets, and compute what depends on them alone."""
        return rows

    @abstractmethod
    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        """Return the derivatives for the next iteration's trees. It may overwrite the previous."""

    def compute_losses(self, rows: BoostingRows) -> Array:
        """Return the losses of validation rows, without updating the state of this loss."""
        return self.compute_gradients(rows).losses

    def compute_leaf_values(
        self, rows: BoostingRows, leaves: Leaves, tree: Tree
    ) -> np.ndarray | None:
        """Return each leaf's value from a line search, or None to keep the Newton step."""
        return None


class SquaredErrorLoss(BoostingLoss):
    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        return np.array([compute_weighted_mean(target, weights)])

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        residuals = rows.compute_residuals()
        with np.errstate(over="ignore"):
            return Gradients(losses=residuals * residuals, negative_gradients=residuals[None])


@dataclass
class QuantileLoss(BoostingLoss):
    quantile: float

    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        return _SortedGroups(target, weights).compute_quantiles(self.quantile)

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        residuals = rows.compute_residuals()
        negative_gradients = self.quantile - (residuals < 0).astype(np.float64)
        return Gradients(
            losses=residuals * negative_gradients, negative_gradients=negative_gradients[None]
        )

    def compute_leaf_values(self, rows: BoostingRows, leaves: Leaves, tree: Tree) -> np.ndarray:
        residuals = _SortedGroups(
            rows.compute_residuals(), rows.weights, leaves.to_nodes(), len(tree)
        )
        return residuals.compute_quantiles(self.quantile)


@dataclass
class HuberLoss(BoostingLoss):
    """Quadratic up to `delta`, and linear beyond it."""

    quantile: float
    delta: float = np.inf  # that quantile of the absolute training residuals, at each iteration

    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        return _SortedGroups(target, weights).compute_quantiles(0.5)

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        residuals = rows.compute_residuals()
        quantiles = _SortedGroups(abs(residuals), rows.weights).compute_quantiles(self.quantile)
        self.delta = float(quantiles[0])
        return self._compute_clipped_gradients(residuals)

    def compute_losses(self, rows: BoostingRows) -> Array:
        return self._compute_clipped_gradients(rows.compute_residuals()).losses

    def compute_leaf_values(self, rows: BoostingRows, leaves: Leaves, tree: Tree) -> np.ndarray:
        """Return Friedman's approximation: one step from the median of each leaf's residuals."""
        residuals = _SortedGroups(
            rows.compute_residuals(), rows.weights, leaves.to_nodes(), len(tree)
        )
        medians = residuals.compute_quantiles(0.5)
        deviations = (
            residuals.values - get_namespace(rows.target).asarray(medians)[residuals.groups]
        )
        clipped = deviations.clip(-self.delta, self.delta)
        return medians + residuals.compute_means(clipped, self.delta)

    def _compute_clipped_gradients(self, residuals: Array) -> Gradients:
        clipped = residuals.clip(-self.delta, self.delta)
        with np.errstate(over="ignore"):
            losses = clipped * (residuals - clipped / 2)
        return Gradients(losses=losses, negative_gradients=clipped[None])


@dataclass
class LogLoss(BoostingLoss):
    """Has one output per class, except that two classes have one: the second class's log-odds."""

    backend: Backend
    n_classes: int
    _terms: LogLossTerms | None = None

    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        return compute_log_priors(target, weights, self.n_classes)

    def compute_offset_base_score(self, rows: BoostingRows) -> np.ndarray:
        return np.zeros(rows.raw_predictions.shape[1])

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        self._terms = self._terms or self._allocate_terms(rows)  # reuse saves the page faults
        self.backend.compute_log_loss(rows.raw_predictions, rows.target, self._terms)
        return Gradients(**self._terms._asdict())

    def compute_losses(self, rows: BoostingRows) -> Array:
        terms = self._allocate_terms(rows)
        self.backend.compute_log_loss(rows.raw_predictions, rows.target, terms)
        return terms.losses

    def _allocate_terms(self, rows: BoostingRows) -> LogLossTerms:
        (n_rows, n_outputs), xp = rows.raw_predictions.shape, self.backend.xp
        negative_gradients, hessians = xp.empty((2, n_outputs, n_rows))
        return LogLossTerms(
            losses=xp.empty(n_rows), negative_gradients=negative_gradients, hessians=hessians
        )


def compute_log_priors(labels: Array, weights: Array | None, n_classes: int) -> np.ndarray:
    """Return the raw predictions whose probabilities are the class fractions."""
    logs = log(np.maximum(compute_class_fractions(labels, weights, n_classes), 2.0**-52))
    return logs[1:] - logs[:1] if n_classes == 2 else logs - logs.mean()


class _SortedGroups:
    """Values sorted by (group, value), with the prefix sums of their fixed-point weights."""

    def __init__(
        self, values: Array, weights: Array | None, groups: Array | None = None, n_groups: int = 1
    ) -> None:
        xp = self._xp = get_namespace(values)
        order = xp.argsort(values)
        self.groups = xp.zeros(len(values), np.int64)
        if groups is not None:
            keys = xp.sort(groups[order].astype(np.int64) << 32 | xp.arange(len(values)))
            order, self.groups = order[keys & 0xFFFFFFFF], keys >> 32
        self.values = values[order] + 0.0  # turns -0.0 into 0.0
        self._weights = xp.ones(len(values), np.int64)
        if weights is not None:
            self._weights = to_fixed_point(weights)[0][order]
        self._offsets = xp.searchsorted(self.groups, xp.arange(n_groups + 1))
        self._weight_prefix = _compute_prefix_sums(self._weights)

    def compute_quantiles(self, quantile: float) -> np.ndarray:
        """Return each group's lowest value with `quantile` of its weight at or below it."""
        group_prefix = to_host(self._weight_prefix[self._offsets])
        ranks = group_prefix[:-1] + np.ceil(np.diff(group_prefix) * quantile).astype(np.int64)
        indices = self._xp.searchsorted(self._weight_prefix, self._xp.asarray(ranks)) - 1
        return to_host(self.values[indices.clip(0, len(self.values) - 1)])

    def compute_means(self, values: Array, max_abs_value: float) -> np.ndarray:
        """Return each group's weighted mean of `values`, which are ordered as `self.values`."""
        total_weight = int(self._weight_prefix[-1])
        scale = np.ldexp(1.0, floor_log2(max_abs_value) + 1 + floor_log2(total_weight) - 60)
        weighted_values = self._xp.rint(values / float(scale) * self._weights).astype(np.int64)
        value_sums = np.diff(to_host(_compute_prefix_sums(weighted_values)[self._offsets]))
        weight_sums = np.diff(to_host(self._weight_prefix[self._offsets]))
        return value_sums / np.maximum(weight_sums, 1) * scale


def _compute_prefix_sums(integers: Array) -> Array:
    """Return the len(integers) + 1 prefix sums, starting with 0."""
    xp = get_namespace(integers)
    return xp.concatenate([xp.zeros(1, np.int64), integers.cumsum()])
