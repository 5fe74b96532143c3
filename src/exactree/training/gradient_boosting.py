"""Fits gradient-boosted trees: Newton steps on exact splits, with early stopping."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from exactree.data.offsets import check_offset_width
from exactree.errors import DataError, ParameterError
from exactree.growth.sampling import derive_seed
from exactree.model import Aggregation, AggregationRule, Model
from exactree.training.boosting_state import (
    OOB_IMPROVEMENT,
    OOB_LOSS,
    TRAINING_LOSS,
    VALIDATION_LOSS,
    BoostingState,
)
from exactree.training.boosting_trees import RoundGrower
from exactree.training.class_weights import apply_class_weight, compute_class_factors
from exactree.training.context import FitContext
from exactree.training.exponential_losses import ExponentialLoss, TweedieLoss
from exactree.training.losses import (
    BoostingLoss,
    HuberLoss,
    LogLoss,
    QuantileLoss,
    SquaredErrorLoss,
)
from exactree.training.memory import count_outputs
from exactree.training.params import GradientBoostingParams
from exactree.training.warm_start import adopt_trees, check_estimator_count
from exactree.tree import Tree
from exactree.utils.arrays import Array, to_host
from exactree.utils.scalars import resolve_count

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")

_TREE_STREAM, _ROW_STREAM, _FEATURE_STREAM, _VALIDATION_STREAM = range(4)  # for `derive_seed`

type Monitor = Callable[[int, Model, dict[str, float]], Any]
"""Called with an iteration, the model so far and its mean losses. A true result stops the fit."""


class _Booster:
    """The trees fitted so far, and the mean losses after each iteration."""

    def __init__(self, context: FitContext, params: GradientBoostingParams) -> None:
        self._context, self._params = context, params
        self.n_outputs = count_outputs(params, context.presort.n_classes)
        self.trees: list[Tree] = []
        self.tree_weights: list[float] = []
        self._history: dict[str, list[float]] = {}

    @property
    def n_iterations(self) -> int:
        return len(self.trees) // self.n_outputs

    def restore_model(self, previous: Model) -> None:
        if previous.parameters.get("loss") != self._params.loss:
            raise ParameterError(
                f"warm_start=True requires the previous loss, {previous.parameters.get('loss')!r}."
            )
        if (previous.schema.offset is None) != (self._context.data.offsets is None):
            raise ParameterError("warm_start=True requires an offset in both fits, or in neither.")
        self.trees = adopt_trees(previous, self._context.data.schema)
        check_estimator_count(self._params.n_estimators, self.n_iterations)
        self.tree_weights = previous.aggregation.tree_weights.tolist()
        self._history = {
            name: previous.fit_attributes[name][: self.n_iterations].tolist()
            for name in (TRAINING_LOSS, VALIDATION_LOSS, OOB_LOSS, OOB_IMPROVEMENT)
            if name in previous.fit_attributes
        }

    def add_iteration(self, trees: list[Tree], losses: dict[str, float]) -> None:
        """A loss that the previous fit did not record is 0 for its iterations."""
        for name in losses.keys() - self._history.keys():
            self._history[name] = [0.0] * self.n_iterations
        self._history = {name: self._history[name] for name in losses}
        for name, loss in losses.items():
            self._history[name].append(loss)
        self.trees += trees
        self.tree_weights += [float(self._params.learning_rate)] * len(trees)

    def create_model(self, base_score: np.ndarray, n_iterations: int) -> Model:
        n_trees = n_iterations * self.n_outputs
        aggregation = Aggregation(
            rule=AggregationRule.SUM,
            tree_weights=np.array(self.tree_weights[:n_trees]),
            base_score=base_score,
            has_log_link=self._params.loss in LOG_LINK_LOSSES,
        )
        fit_attributes = {name: np.array(means) for name, means in self._history.items()}
        return self._context.create_model(
            self.trees[:n_trees], aggregation=aggregation, fit_attributes=fit_attributes
        )


def fit_gradient_boosting(
    context: FitContext,
    params: GradientBoostingParams,
    previous: Model | None = None,
    monitor: Monitor | None = None,
) -> Model:
    """`previous` is the model that a warm start continues."""
    booster = _Booster(context, params)
    if previous is not None:
        booster.restore_model(previous)
    context, state = _create_state(context, params, previous)
    n_kept, best_loss = booster.n_iterations, None
    if n_kept:
        state.restore_trees(booster.trees, np.array(booster.tree_weights))
        best_loss = state.compute_validation_loss()
    grower = RoundGrower(_draw_sample(context, params, n_kept), params, booster.n_outputs)
    for iteration in range(n_kept, params.n_estimators):
        trees, losses = _fit_iteration(context, params, state, grower, iteration)
        booster.add_iteration(trees, losses)
        loss = losses.get(VALIDATION_LOSS) if params.n_iter_no_change else None
        if loss is None or best_loss is None or loss < best_loss * (1 - params.tol):
            n_kept, best_loss = iteration + 1, loss
        if monitor and monitor(
            iteration, booster.create_model(state.base_score, iteration + 1), losses
        ):
            break
        if iteration + 1 - n_kept == params.n_iter_no_change:
            break
    return booster.create_model(state.base_score, n_kept)


def _create_state(
    context: FitContext, params: GradientBoostingParams, previous: Model | None
) -> tuple[FitContext, BoostingState]:
    """Return `context` with the class weights and without the held-out rows, and the state."""
    if context.data.offsets is not None:
        check_offset_width(context.data.offsets, context.data.schema)
    class_factors = None
    if params.class_weight is not None:
        class_factors = compute_class_factors(context, params.class_weight)
    context = apply_class_weight(context, params.class_weight)
    context, holdout_weights = _hold_out_validation_rows(context, params)
    base_score = None if previous is None else previous.aggregation.base_score
    if base_score is None and params.init is not None:
        base_score = np.zeros(count_outputs(params, context.presort.n_classes))
    return context, BoostingState(
        context,
        _create_loss(context, params),
        holdout_weights=holdout_weights,
        class_factors=class_factors,
        base_score=base_score,
    )


def _fit_iteration(
    context: FitContext,
    params: GradientBoostingParams,
    state: BoostingState,
    grower: RoundGrower,
    iteration: int,
) -> tuple[list[Tree], dict[str, float]]:
    """Fit one tree per output, all to the same sample. Return them, and the mean losses."""
    sample, trees = _draw_sample(context, params, iteration), []
    seed = derive_seed(context.seed, _TREE_STREAM, iteration)
    for output, (tree, leaves) in enumerate(grower.grow_trees(sample, state.gradients, seed)):
        trees.append(state.add_tree(tree, leaves, sample.weights, output, params))
    losses = state.finish_iteration(sample)
    names = [name for name in (TRAINING_LOSS, VALIDATION_LOSS) if name in losses]
    status = ", ".join(f"{name} {losses[name]:.4g}" for name in names)
    n_done, n_total = iteration + 1, params.n_estimators
    context.progress.report(f"{n_done} of {n_total} rounds, {status}", n_done / n_total)
    return trees, losses


def _draw_sample(context: FitContext, params: GradientBoostingParams, iteration: int) -> FitContext:
    n_features = resolve_count(float(params.colsample_bytree), context.n_features, math.floor)
    n_rows = resolve_count(float(params.subsample), context.n_rows, math.floor)
    if (n_features, n_rows) == (context.n_features, context.n_rows):
        return context.create_subfit()
    feature_seed = derive_seed(context.seed, _FEATURE_STREAM, iteration)
    row_seed = derive_seed(context.seed, _ROW_STREAM, iteration)
    subfit = context.create_subfit().sample_features(feature_seed, n_features)
    return subfit.sample_rows(row_seed, n_rows)


def _hold_out_validation_rows(
    context: FitContext, params: GradientBoostingParams
) -> tuple[FitContext, Array | None]:
    """Return `context` without the rows that early stopping scores, and those rows' weights."""
    if context.validation is not None or params.n_iter_no_change is None:
        return context, None
    seed = derive_seed(context.seed, _VALIDATION_STREAM)
    rows = context.draw_holdout_rows(seed, params.validation_fraction)
    if not len(rows):
        return context, None
    holdout_weights = np.zeros(context.data.n_rows)
    holdout_weights[rows] = context.get_host_weights()[rows]
    return context.exclude_rows(rows), context.backend.to_device(holdout_weights)


def _create_loss(context: FitContext, params: GradientBoostingParams) -> BoostingLoss:
    if params.is_classifier:
        if context.count_classes() < 2:
            raise DataError(
                "y has only one class of positive weight, but gradient boosting requires two."
            )
        if params.loss == "log_loss":
            return LogLoss(backend=context.backend, n_classes=context.presort.n_classes)
        if (n_classes := context.presort.n_classes) > 2:
            raise ParameterError(
                f"loss='exponential' requires two classes, but y has {n_classes}. Use 'log_loss'."
            )
        return ExponentialLoss(context.backend)
    if params.loss in LOG_LINK_LOSSES:
        power = {"poisson": 1, "gamma": 2}.get(params.loss, params.power)
        assert power is not None
        return TweedieLoss(backend=context.backend, name=params.loss, power=float(power))
    if params.n_iter_no_change and params.loss in ("squared_error", "huber"):
        _check_target_range(to_host(context.data.target)[context.get_host_weights() > 0])
    if params.loss == "squared_error":
        return SquaredErrorLoss()
    assert params.alpha is not None
    if params.loss == "huber":
        return HuberLoss(quantile=params.alpha)
    return QuantileLoss(quantile=params.alpha if params.loss == "quantile" else 0.5)


def _check_target_range(target: np.ndarray) -> None:
    """Early stopping sees no improvement if the squared errors all overflow or all underflow."""
    target_range = float(target.max()) - float(target.min())
    if target_range and not 1e-140 < target_range < 1e140:
        raise DataError(
            f"The range of y is {target_range:.3g}, but early stopping on squared errors requires "
            "a range between 1e-140 and 1e140. Rescale the target."
        )
