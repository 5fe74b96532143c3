"""The raw predictions and the losses of a gradient boosting fit, as its trees are added."""

import numpy as np

from exactree.backends.row_passes import add_by_code, run_row_pass
from exactree.errors import DataError
from exactree.growth.partitioners.histogram import Leaves
from exactree.growth.weights import compute_weighted_mean
from exactree.training.constraints import get_monotonic_directions
from exactree.training.context import FitContext, ValidationSet
from exactree.training.losses import (
    BoostingLoss,
    BoostingRows,
    Gradients,
)
from exactree.training.params import GradientBoostingParams
from exactree.tree import Tree
from exactree.tree.monotonic import enforce_monotonicity
from exactree.utils.arrays import Array

# Keys of `Model.fit_attributes`, each with one value per iteration.
TRAINING_LOSS, VALIDATION_LOSS = "training loss", "validation loss"
OOB_LOSS, OOB_IMPROVEMENT = "out-of-bag loss", "out-of-bag improvement"


class BoostingState:
    """The raw predictions of the training and validation rows, updated as trees are added."""

    def __init__(
        self,
        context: FitContext,
        loss: BoostingLoss,
        *,
        holdout_weights: Array | None,
        class_factors: np.ndarray | None,
        base_score: np.ndarray | None,
    ) -> None:
        """`holdout_weights` is positive for training rows that act as the validation set.

        `class_factors` weights the validation set. A `base_score` of None is fitted.
        """
        self._context, self._loss, self._holdout_weights = context, loss, holdout_weights
        to_device, offsets = context.backend.to_device, context.data.offsets
        self._training = self._create_rows(context.presort.target, context.weights, offsets)
        if base_score is None and offsets is None:
            base_score = loss.compute_base_score(self._training.target, context.weights)
        elif base_score is None:
            base_score = loss.compute_offset_base_score(self._training)
        self.base_score = base_score
        self._training.raw_predictions[:] += to_device(base_score)
        if context.validation is not None:
            self._validation = self._create_validation_rows(context.validation, class_factors)
            self._validation_matrix = context.move_to_backend(context.validation.rows.matrix)
        # An upper bound on the magnitude of the raw predictions.
        self._max_prediction = float(abs(self._training.raw_predictions).max())
        self.gradients = self._compute_gradients()

    def restore_trees(self, trees: list[Tree], tree_weights: np.ndarray) -> None:
        """Add the trees of a previous fit, as that fit did."""
        for index, (tree, weight) in enumerate(zip(trees, tree_weights, strict=True)):
            leaves = predict_training_leaves(self._context, tree)
            self._add_steps(tree, leaves, index % len(self.base_score), weight)
        self.gradients = self._compute_gradients()

    def add_tree(
        self,
        tree: Tree,
        leaves: Leaves,
        weights: Array | None,
        output: int,
        params: GradientBoostingParams,
    ) -> Tree:
        """Add `tree` to the raw predictions. Return it with the leaf values of any line search.

        `leaves` has each training row's leaf, and `weights` its weight in the tree's sample.
        """
        sample = self._training._replace(weights=weights)
        if (values := self._loss.compute_leaf_values(sample, leaves, tree)) is not None:
            tree = _replace_leaf_values(tree, values)
        tree = enforce_monotonicity(tree, get_monotonic_directions(self._context, params.tree))
        self._add_steps(tree, leaves, output, params.learning_rate)
        return tree

    def finish_iteration(self, sample: FitContext) -> dict[str, float]:
        """Compute the gradients for the next iteration, and return this iteration's mean losses."""
        weights, oob_rows = self._training.weights, self._find_oob_rows(sample)
        previous_losses = None if oob_rows is None else self.gradients.losses[oob_rows]
        self.gradients = self._compute_gradients()
        losses = self.gradients.losses
        means = {TRAINING_LOSS: compute_weighted_mean(losses, weights, self._context.backend)}
        if (validation_loss := self.compute_validation_loss()) is not None:
            means[VALIDATION_LOSS] = validation_loss
        if previous_losses is not None:
            oob_weights = None if weights is None else weights[oob_rows]
            means[OOB_LOSS] = compute_weighted_mean(losses[oob_rows], oob_weights)
            previous_mean = compute_weighted_mean(previous_losses, oob_weights)
            means[OOB_IMPROVEMENT] = previous_mean - means[OOB_LOSS]
        return means

    def _find_oob_rows(self, sample: FitContext) -> Array | None:
        """Return the training rows that `sample` omits, or None if it is not a subsample."""
        weights = self._training.weights
        if sample.weights is None or sample.weights is weights:
            return None
        is_unseen = sample.weights == 0
        return np.flatnonzero(is_unseen if weights is None else is_unseen & (weights > 0))

    def compute_validation_loss(self) -> float | None:
        if self._context.validation is not None:
            rows = self._validation
            return compute_weighted_mean(self._loss.compute_losses(rows), rows.weights)
        if self._holdout_weights is not None:
            return compute_weighted_mean(self.gradients.losses, self._holdout_weights)
        return None

    def _add_steps(self, tree: Tree, leaves: Leaves, output: int, learning_rate: float) -> None:
        steps = tree.nodes.value[:, 0] * learning_rate
        self._max_prediction += float(abs(steps).max())
        self._add_leaf_values(self._training, steps, leaves, output)
        if self._context.validation is not None:
            leaves = self._predict_validation_leaves(self._context.validation, tree)
            self._add_leaf_values(self._validation, steps, leaves, output)

    def _add_leaf_values(
        self, rows: BoostingRows, values: np.ndarray, leaves: Leaves, output: int
    ) -> None:
        backend, by_row = self._context.backend, (rows.raw_predictions[:, output], leaves.row_codes)
        by_code = backend.to_device(values.take(leaves.leaf_of_code, mode="clip"))
        run_row_pass(backend, add_by_code, by_row, by_code)

    def _compute_gradients(self) -> Gradients:
        if not self._max_prediction < 1e300:
            self._max_prediction = float(abs(self._training.raw_predictions).max())
        if not self._max_prediction < 1e300:
            raise DataError(
                "The raw predictions overflowed (1e300). Lower learning_rate, or rescale y."
            )
        return self._loss.compute_gradients(self._training)

    def _create_rows(
        self, target: Array, weights: Array | None, offsets: np.ndarray | None
    ) -> BoostingRows:
        """Return rows whose raw predictions are their offsets."""
        backend, n_classes = self._context.backend, self._context.presort.n_classes
        raw_predictions = backend.xp.zeros((len(target), n_classes if n_classes > 2 else 1))
        if offsets is not None:
            raw_predictions += backend.to_device(offsets)
        rows = BoostingRows(target=target, raw_predictions=raw_predictions, weights=weights)
        return self._loss.prepare_rows(rows)

    def _create_validation_rows(
        self, validation: ValidationSet, class_factors: np.ndarray | None
    ) -> BoostingRows:
        context, (matrix, target, weights) = self._context, validation.rows
        if class_factors is not None:  # the last code is that of a class unseen in training
            weights = weights * np.append(class_factors, 1.0)[target]
        if not weights.any():
            raise DataError("class_weight gives every row of validation a weight of 0.")
        offsets = None
        if context.data.offsets is not None:
            offsets = matrix[:, context.n_features :].astype(np.float64)
        to_device = context.backend.to_device
        rows = self._create_rows(to_device(target), to_device(weights), offsets)
        rows.raw_predictions[:] += to_device(self.base_score)
        return rows

    def _predict_validation_leaves(self, validation: ValidationSet, tree: Tree) -> Leaves:
        context, matrix = self._context, self._validation_matrix
        predictor = context.create_predictor(tree)
        if predictor.exact_thresholds:  # the matrix then depends on the tree
            matrix = context.move_to_backend(validation.get_matrix(predictor))
        nodes = context.backend.predict_leaves(predictor.flat_forest, matrix)
        return Leaves(row_codes=nodes, leaf_of_code=np.arange(len(tree)))


def _replace_leaf_values(tree: Tree, values: np.ndarray) -> Tree:
    """Set the leaves to `values`, and each internal node to the weighted mean of its leaves."""
    fractions = tree.nodes.weight / tree.nodes.weight[0]
    sums = tree.sum_subtrees(np.where(tree.is_leaf, values * fractions, 0))
    means = sums / np.maximum(fractions, 1e-300)
    return tree.replace_node_fields(value=np.where(tree.is_leaf, values, means)[:, None])


def predict_training_leaves(context: FitContext, tree: Tree) -> Leaves:
    predictor = context.create_predictor(tree)
    matrix = context.get_training_matrix(predictor)
    nodes = context.backend.predict_leaves(predictor.flat_forest, matrix)
    return Leaves(row_codes=nodes, leaf_of_code=np.arange(len(tree)))
