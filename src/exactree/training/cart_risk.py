"""CART's risk: priors, misclassification costs, and the held-out rows that estimate it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exactree.backends.base import TraversalStarts
from exactree.errors import ParameterError
from exactree.growth.weights import compute_class_fractions
from exactree.pruning.cost_complexity import HoldoutRows
from exactree.pruning.risk import Loss
from exactree.training.class_weights import to_class_array
from exactree.training.context import FitContext
from exactree.tree import Tree
from exactree.utils.arrays import to_host


@dataclass(frozen=True, kw_only=True)
class RiskConfig:
    """The loss and the weights under which CART grows trees and estimates their errors."""

    loss: Loss
    weights: np.ndarray  # of all training rows, including `test_rows`
    test_rows: np.ndarray | None  # indices of the training rows that form the test sample
    prior_factors: np.ndarray | None  # by class; applied in growth and in every error
    cost_factors: np.ndarray | None  # by class; applied in growth only

    def predict_holdout(self, context: FitContext, tree: Tree, rows: np.ndarray) -> HoldoutRows:
        """Return the leaves in `tree`, targets and weights of the training rows `rows`."""
        predictor = context.create_predictor(tree)
        matrix = context.get_training_matrix(predictor)
        starts = TraversalStarts(row=rows, node=np.zeros(len(rows), np.int32))
        return HoldoutRows(
            leaves=to_host(context.backend.predict_leaves(predictor.flat_forest, matrix, starts)),
            actual=to_host(context.data.target)[rows],
            weights=self.weights[rows],
        )

    def predict_test_sample(self, context: FitContext, tree: Tree) -> HoldoutRows | None:
        """Return the same for `test_rows` or the validation set, or None if there is neither."""
        if self.test_rows is not None:
            return self.predict_holdout(context, tree, self.test_rows)
        if (validation := context.validation) is None:
            return None
        predictor = context.create_predictor(tree)
        matrix = context.move_to_backend(validation.get_matrix(predictor))
        return HoldoutRows(
            leaves=predictor.predict_leaves(context.backend, matrix),
            actual=validation.rows.target,
            weights=validation.rows.weights,
        )

    def apply_priors(self, holdout: HoldoutRows, max_weight: float) -> HoldoutRows:
        """Apply `prior_factors`, and divide by `max_weight` so that squares cannot overflow."""
        weights = holdout.weights / max_weight
        if self.prior_factors is not None:
            # The appended factor is for a validation class that is absent from the training rows.
            weights = weights * np.append(self.prior_factors, 1)[holdout.actual]
        return replace(holdout, weights=weights)


def compute_prior_factors(context: FitContext, priors: Any) -> np.ndarray | None:
    """Return the per-class factors that make each class's fraction of the weight its prior."""
    if priors is None:
        return None
    n_classes = context.presort.n_classes
    if isinstance(priors, Mapping):
        priors = to_class_array("priors", priors, context.data.schema.target.classes, default=None)
    is_equal = isinstance(priors, str)
    requested = np.full(n_classes, 1 / n_classes) if is_equal else _to_float_array(priors)
    is_positive = requested.shape == (n_classes,) and (requested > 0).all()
    if not is_positive or abs(requested.sum() - 1) > 1e-6:
        raise ParameterError(
            f"priors must be {n_classes} positive numbers that sum to 1, in the order of the "
            f"sorted classes, not {priors!r}."
        )
    observed = compute_class_fractions(context.presort.target, context.weights, n_classes)
    return requested / np.where(observed > 0, observed, requested)


def to_cost_matrix(costs: Any, n_classes: int) -> np.ndarray | None:
    """Validate `costs`, and return it as a float64 array."""
    if costs is None:
        return None
    matrix = _to_float_array(costs)
    is_valid = (
        matrix.shape == (n_classes, n_classes)
        and np.isfinite(matrix).all()
        and not matrix.diagonal().any()
        and matrix.min() >= 0
        and matrix.any(axis=1).all()
    )
    if not is_valid:
        raise ParameterError(
            f"costs must be a {n_classes} by {n_classes} matrix indexed [actual][predicted], with "
            f"a zero diagonal, no negative entry and a positive entry in each row, not {costs!r}."
        )
    return matrix


def _to_float_array(values: Any) -> np.ndarray:
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError):
        return np.empty(0)  # fails the caller's shape check, whose error names the parameter
