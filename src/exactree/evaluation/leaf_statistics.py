"""Each leaf's target rate or mean, in training and on given rows, with confidence intervals."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from exactree.data import Batch
from exactree.data.validation import emit_data_warning
from exactree.model import Model
from exactree.model.model import CLASS_FRACTIONS
from exactree.utils.scalars import round_down_to_power_of_two

# A leaf without rows on one side counts as this many, or its logarithm would be infinite.
_EMPTY_LEAF_ROWS = 0.5


class LeafStatistics(NamedTuple):
    """By node. The mean of a classifier is the positive class's fraction of the weight."""

    n_rows: np.ndarray
    weight: np.ndarray
    mean: np.ndarray  # arbitrary where `weight` is 0

    @property
    def support(self) -> np.ndarray:
        return self.weight / self.weight.sum()

    @property
    def overall_mean(self) -> float:
        return float(self.support @ self.mean)

    def take(self, nodes: np.ndarray) -> "LeafStatistics":
        return LeafStatistics(*(values[nodes] for values in self))


class LeafAccumulator:
    """Sums the target by node, over the batches of one table."""

    def __init__(self, n_nodes: int, positive_class: int | None) -> None:
        self._positive_class, self._n_rows = positive_class, np.zeros(n_nodes, np.int64)
        self._weight, self._mean = np.zeros((2, n_nodes))
        self.is_weighted = False
        # Roots of sums of squares, which `hypot` accumulates without overflow.
        self._weight_norm, self._deviation = np.zeros((2, n_nodes))

    def add_batches(self, results: Iterable[tuple[Batch, np.ndarray]]) -> None:
        """Each of `results` is a labeled batch, and the leaves of its rows."""
        for batch, leaves in results:
            assert batch.target is not None
            values, weights = batch.target, batch.weights
            self.is_weighted = weights is not None
            if self._positive_class is not None:
                values = (values == self._positive_class) * 1.0
            if weights is None:
                self._add_rows(leaves.astype(np.intp), values, np.ones(len(leaves)))
            elif weights.any():
                self._add_rows(*(each[weights > 0] for each in (leaves, values, weights)))

    def get_statistics(self) -> LeafStatistics:
        return LeafStatistics(n_rows=self._n_rows, weight=self._weight, mean=self._mean)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def compute_intervals(self, confidence_level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Wilson's interval for a rate, or Student's for a mean; NaN where undefined."""
        size = (self._weight / self._weight_norm) ** 2  # Kish's effective sample size
        mean, probability = self._mean, (1 + confidence_level) / 2
        if self._positive_class is None:
            dof = np.where(self._n_rows > 1, size - 1, np.nan)
            margin = stdtrit(dof, probability) * (self._deviation / np.sqrt(dof))
            return mean - margin, mean + margin
        ratio = ndtri(probability) ** 2 / size
        center, margin = mean + ratio / 2, np.sqrt(ratio * (mean * (1 - mean) + ratio / 4))
        low, high = (center - margin) / (1 + ratio), (center + margin) / (1 + ratio)
        return low.clip(0, mean), high.clip(mean, 1)

    def _add_rows(self, leaves: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        """Merge the batch's means and standard deviations with those so far (Chan et al.)."""
        n_nodes = len(self._weight)
        weight_scale, scale = (
            round_down_to_power_of_two(abs(each).max()) for each in (weights, values)
        )
        weights, values = weights / weight_scale, values / scale
        weight = np.bincount(leaves, weights, n_nodes)
        divisor = np.where(weight > 0, weight, 1)
        mean = np.bincount(leaves, weights * values, n_nodes) / divisor
        variance = np.bincount(leaves, weights * (values - mean[leaves]) ** 2, n_nodes) / divisor
        weight_norm = np.sqrt(np.bincount(leaves, weights * weights, n_nodes)) * weight_scale

        total = self._weight + weight * weight_scale
        old, new = (
            each / np.where(total > 0, total, 1) for each in (self._weight, weight * weight_scale)
        )
        half_difference = mean * scale / 2 - self._mean / 2
        self._deviation = np.hypot(
            np.hypot(self._deviation * np.sqrt(old), np.sqrt(variance * new) * scale),
            half_difference * (2 * np.sqrt(old * new)),
        )
        self._mean = self._mean + half_difference * new + half_difference * new
        self._weight, self._weight_norm = total, np.hypot(self._weight_norm, weight_norm)
        self._n_rows += np.bincount(leaves, minlength=n_nodes)


def compute_training_statistics(model: Model, positive_class: int | None) -> LeafStatistics:
    """Return a single tree's training figures, without class weights, priors or smoothing."""
    nodes = model.trees[0].nodes
    weight, value = nodes.weight, nodes.value
    if model.parameters.get("laplace") is True:
        counts = (value * (weight[:, None] + value.shape[1]) - 1).clip(0)
        value = np.divide(counts, weight[:, None], out=value.copy(), where=weight[:, None] > 0)
    if CLASS_FRACTIONS in model.fit_attributes:
        value = value * (model.fit_attributes[CLASS_FRACTIONS] / np.where(value[0], value[0], 1))
        total = value.sum(axis=1)
        weight, value = weight * total, value / np.where(total, total, 1)[:, None]
    elif model.has_class_weights:
        emit_data_warning(
            "The training figures include class_weight and priors, because this model does not "
            "record the original class fractions. Fit it again, as a single tree."
        )
    return LeafStatistics(n_rows=nodes.n_rows, weight=weight, mean=value[:, positive_class or 0])


def compute_psi_terms(training: LeafStatistics, given: LeafStatistics) -> np.ndarray:
    """Return each leaf's term of the population stability index. The inputs hold only leaves."""
    expected, actual = (
        np.where(each.weight > 0, each.support, _EMPTY_LEAF_ROWS / each.n_rows.sum())
        for each in (training, given)
    )
    is_used = (training.weight > 0) | (given.weight > 0)
    return (actual - expected) * np.log(actual / expected) * is_used
