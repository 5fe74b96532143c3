"""Fits AdaBoost: SAMME for classification, and Drucker's AdaBoost.R2 for regression."""

from collections.abc import Callable, Iterator

import numpy as np

from exactree.backends.elementary import exp, log
from exactree.errors import DataError
from exactree.growth.sampling import derive_seed, draw_weighted_bootstrap_counts
from exactree.growth.weights import compute_weighted_mean
from exactree.model import Aggregation, AggregationRule, Model, Predictor
from exactree.training.context import FitContext
from exactree.training.params import AdaBoostParams
from exactree.training.single_tree import fit_single_tree
from exactree.utils.arrays import Array, move_like

ESTIMATOR_ERRORS = "errors"  # a key of `Model.fit_attributes`

_TREE_STREAM, _ROW_STREAM = range(2)  # arguments of `derive_seed`
_MIN_WEIGHT = 1e-200  # keeps row weights (relative to the largest) and tree weights above 0


def fit_adaboost(context: FitContext, params: AdaBoostParams) -> Model:
    models, tree_weights, errors = zip(*_fit_estimators(context, params), strict=True)
    rule = AggregationRule.VOTE if params.is_classifier else AggregationRule.MEDIAN
    return context.create_model(
        [model.trees[0] for model in models],
        metadata=models[0].metadata,
        aggregation=Aggregation(rule=rule, tree_weights=np.array(tree_weights)),
        costs=models[0].costs,
        fit_attributes={ESTIMATOR_ERRORS: np.array(errors)},
    )


def derive_tree_seed(seed: int, index: int) -> int:
    return derive_seed(seed, _TREE_STREAM, index)


def _fit_estimators(
    context: FitContext, params: AdaBoostParams
) -> Iterator[tuple[Model, float, float]]:
    def fit_tree(weights: Array, index: int) -> tuple[Model, Array]:
        subfit = context.create_subfit(weights=weights, seed=derive_tree_seed(context.seed, index))
        model = fit_single_tree(subfit, params.tree)
        return model, _predict_training_rows(context, model)

    presort, weights = context.presort, context.backend.to_device(context.get_host_weights())
    iterations = iter_boosting(
        params, context.seed, presort.target, weights, presort.n_classes, fit_tree
    )
    for n_done, (model, estimator_weight, error) in enumerate(iterations, 1):
        status = f"{n_done} of {params.n_estimators} trees, weighted error {error:.4g}"
        context.progress.report(status, n_done / params.n_estimators)
        yield model, estimator_weight, error


def iter_boosting[Fitted](
    params: AdaBoostParams,
    seed: int,
    target: Array,
    weights: Array,
    n_classes: int,
    fit_estimator: Callable[[Array, int], tuple[Fitted, Array]],
) -> Iterator[tuple[Fitted, float, float]]:
    """Yield (estimator, estimator_weight, weighted_error) for each accepted boosting iteration.

    `fit_estimator(weights, index)` returns an estimator and its prediction for each row.
    """
    n_classes = max(n_classes, 2)
    chance_error = 1 - 1 / n_classes
    row_mask, mean_weight = weights > 0, compute_weighted_mean(weights, None)
    n_rows = int(row_mask.sum())
    for index in range(params.n_estimators):
        sample = weights
        if params.resample:
            row_seed = derive_seed(seed, _ROW_STREAM, index)
            sample = draw_weighted_bootstrap_counts(row_seed, weights, n_rows)
        elif index:  # C4.5 and CHAID interpret weights as row counts, so preserve the total weight
            sample = weights * (mean_weight / compute_weighted_mean(weights, None))
        estimator, predictions = fit_estimator(sample, index)
        losses = _compute_losses(params, target, predictions, row_mask)
        del sample, predictions  # the next tree needs their memory
        error = compute_weighted_mean(losses, weights)
        is_at_chance = error >= chance_error
        if is_at_chance and index:
            return
        if is_at_chance and params.is_classifier:
            raise DataError(
                f"The first estimator's weighted error is {error:.3g}, but must be below "
                f"1 - 1/n_classes = {chance_error:.3g}. Increase estimator.max_depth."
            )
        if is_at_chance or error == 0:
            yield estimator, 1.0, error
            return
        odds = (1 - error) / error * (n_classes - 1)
        estimator_weight = max(params.learning_rate * float(log(odds)), _MIN_WEIGHT)
        yield estimator, estimator_weight, error
        weights = weights * _compute_weight_factors(params, losses, estimator_weight)
        weights = np.maximum(weights / float(weights.max()), _MIN_WEIGHT) * row_mask


def _compute_losses(
    params: AdaBoostParams, target: Array, predictions: Array, row_mask: Array
) -> Array:
    """Return each row's loss, in [0, 1]."""
    if params.is_classifier:
        return (predictions != target).view(np.uint8)
    errors = abs(predictions / 2 - target / 2) * row_mask  # halved, so that it cannot overflow
    errors = errors / (float(errors.max()) or 1.0)
    if params.loss == "exponential":
        return 1 - exp(-errors)
    return errors * errors if params.loss == "square" else errors


def _compute_weight_factors(
    params: AdaBoostParams, losses: Array, estimator_weight: float
) -> Array:
    """Return exp((losses - 1) * estimator_weight), the multiplier of each row's weight."""
    if params.is_classifier:  # losses are 0 or 1, so a two-entry lookup table suffices
        factors = exp((np.arange(2.0) - 1) * estimator_weight)
        return move_like(factors, losses).take(losses)
    return exp((losses - 1) * estimator_weight)


def _predict_training_rows(context: FitContext, model: Model) -> Array:
    """Return the class code or value that `model` predicts for each row, on the device."""
    predictor, backend = Predictor(model), context.backend
    matrix = context.get_training_matrix(predictor)
    if model.metadata.has_fractional_instances:
        return backend.to_device(predictor.predict_targets(backend, matrix))
    node_predictions = backend.to_device(model.to_predictions(model.trees[0].nodes.value))
    return node_predictions.take(backend.predict_leaves(predictor.flat_forest, matrix))
