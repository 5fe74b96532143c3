"""The loss of a prediction, the prediction that minimizes it, and the resulting risk of a node."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from exactree.backends.output_criteria import compute_poisson_loss
from exactree.errors import DataError


def check_prunable(root_impurity: float) -> None:
    """Raise DataError if an impure root's risk, or its square, would overflow or underflow."""
    if not 1e-150 < root_impurity < 1e150:
        raise DataError(
            f"The root's impurity is {root_impurity:.3g}, but cost-complexity pruning requires a "
            "value between 1e-150 and 1e150. Rescale the target."
        )


class NodeSummaries(Protocol):
    """What `tree.Nodes` and `growth.node_stats.NodeStats` have in common."""

    @property
    def weight(self) -> np.ndarray: ...
    @property
    def impurity(self) -> np.ndarray: ...
    @property
    def value(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Loss:
    """A regression criterion's loss, or misclassification cost, which is 1 without `costs`."""

    is_classifier: bool
    costs: np.ndarray | None = None  # [actual, predicted]
    criterion: str | None = None

    @property
    def description(self) -> str:
        if self.is_classifier:
            return "misclassification cost"
        names = {"absolute_error": "absolute error", "poisson": "half Poisson deviance"}
        return names.get(str(self.criterion), "squared error")

    @property
    def is_quadratic(self) -> bool:
        """Whether a regression node's impurity is its variance."""
        return self.criterion not in ("absolute_error", "poisson")

    def compute_risks(self, nodes: NodeSummaries, root_weight: float) -> np.ndarray:
        """Return the total loss of each node as a leaf, divided by `root_weight`."""
        mantissa, exponent = np.frexp(root_weight)  # weight * loss alone may overflow
        return np.ldexp(nodes.weight, -exponent) * self._compute_mean_losses(nodes) / mantissa

    def _compute_mean_losses(self, nodes: NodeSummaries) -> np.ndarray:
        if not self.is_classifier:
            return nodes.impurity
        if self.costs is not None:
            return _compute_expected_costs(nodes.value, self.costs).min(axis=1)
        is_misclassified = np.arange(nodes.value.shape[1]) != nodes.value.argmax(axis=1)[:, None]
        return (nodes.value * is_misclassified).sum(axis=1)

    def compute_excess_losses(self, value: np.ndarray, clipped: np.ndarray) -> np.ndarray:
        """Return the mean loss that each node adds by predicting from `clipped` instead of `value`.

        For the absolute error it is an upper bound.
        """
        if not self.is_classifier:
            return self.compute_losses(value[:, 0], clipped[:, 0])
        costs = 1 - np.eye(value.shape[1]) if self.costs is None else self.costs
        expected_costs = _compute_expected_costs(value, costs)
        return expected_costs[np.arange(len(value)), self.predict(clipped)] - expected_costs.min(
            axis=1
        )

    def predict(self, value: np.ndarray) -> np.ndarray:
        """Return the class code of lowest expected cost for each row of `value`, or its mean."""
        if not self.is_classifier:
            return value[:, 0]
        if self.costs is None:
            return value.argmax(axis=1)
        return _compute_expected_costs(value, self.costs).argmin(axis=1)

    def compute_losses(self, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if self.criterion == "absolute_error":
            return abs(actual - predicted)
        if self.criterion == "poisson":
            return _compute_poisson_losses(actual, predicted)
        if not self.is_classifier:
            return (actual - predicted) ** 2
        if self.costs is None:
            return (actual != predicted) * 1.0
        # A class that training did not see has the maximum cost of the predicted class.
        return np.vstack([self.costs, self.costs.max(axis=0)])[actual, predicted]


def _compute_poisson_losses(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if (actual < 0).any():
        raise DataError("A held-out target is negative, which criterion='poisson' does not allow.")
    # The loss is infinite if a fold's targets are all 0, and so is every subtree's prediction.
    mean = np.maximum(predicted, actual * 2.0**-60)
    return mean * compute_poisson_loss((actual - mean) / np.where(mean > 0, mean, 1))


def _compute_expected_costs(probabilities: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Sums class by class, because a matrix product's rounding depends on the batch size."""
    return reduce(np.add, map(np.multiply.outer, probabilities.T, costs))


@dataclass(frozen=True, eq=False)
class _ReweightedNodes:
    weight: np.ndarray
    impurity: np.ndarray
    value: np.ndarray


def remove_class_factors(nodes: NodeSummaries, class_factors: np.ndarray) -> NodeSummaries:
    """Divide out of `weight` and `value` the factors that growth applied to the class weights."""
    value = nodes.value / class_factors
    total = value.sum(axis=1)
    return _ReweightedNodes(
        weight=nodes.weight * total, impurity=nodes.impurity, value=value / total[:, None]
    )
