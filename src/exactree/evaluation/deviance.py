"""The deviance of each loss that a model can be fitted to. Add a new loss to `DEVIANCES`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from exactree.errors import ModelFileError
from exactree.model import AggregationRule, Model
from exactree.utils.scalars import is_real

_EPSILON = float(np.finfo(np.float64).eps)


class Deviance(NamedTuple):
    # Each row's loss, from its target and the model's output, after any inverse link. For a
    # classifier, the target is 1 and the output is the probability of the row's own class.
    compute_losses: Callable[[Any, Any], np.ndarray]
    quantile: float | None = None  # of the target, that the loss aims at; None is the mean


class LossContext(NamedTuple):
    parameters: Mapping[str, Any]  # of the estimator
    # A regressor's only: returns a quantile of the absolute residuals of the evaluated rows.
    compute_residual_quantile: Callable[[float], float] | None = None

    def get_number(self, name: str) -> float:
        value: Any = self.parameters.get(name)
        if not is_real(value):
            raise ModelFileError(f"The model's parameter {name} must be a number, not {value!r}.")
        return float(value)


def compute_log_losses(_: Any, probability: np.ndarray) -> np.ndarray:
    return -np.log(np.clip(probability, _EPSILON, 1 - _EPSILON))


def _compute_poisson_deviances(actual: np.ndarray, output: np.ndarray) -> np.ndarray:
    from scipy.special import kl_div

    return 2 * kl_div(actual, output)


def _create_pinball_deviance(context: LossContext) -> Deviance:
    alpha = context.get_number("alpha")
    return Deviance(
        compute_losses=lambda actual, output: (actual - output) * (alpha - (actual < output)),
        quantile=alpha,
    )


def _create_huber_deviance(context: LossContext) -> Deviance:
    """As in each boosting iteration, `delta` is the `alpha` quantile of the absolute residuals."""
    assert context.compute_residual_quantile is not None
    delta = context.compute_residual_quantile(context.get_number("alpha"))
    return Deviance(compute_losses=partial(_compute_huber_losses, delta), quantile=0.5)


def _compute_huber_losses(delta: float, actual: np.ndarray, output: np.ndarray) -> np.ndarray:
    clipped = (residuals := actual - output).clip(-delta, delta)
    return clipped * (residuals - clipped / 2)


def _create_tweedie_deviance(power: float) -> Deviance:
    """`power` is in (1, 2]. The deviance of a target outside the distribution's range is NaN."""

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_losses(actual: np.ndarray, output: np.ndarray) -> np.ndarray:
        ratio, exponent = actual / output, 2 - power
        if power == 2:
            return 2 * (ratio - 1 - np.log(ratio))
        terms = (ratio - ratio**exponent / exponent) / (power - 1) + 1 / exponent
        return np.where(actual == output, 0.0, 2 * terms * output**exponent)

    return Deviance(compute_losses=compute_losses)


def _compute_exponential_losses(_: Any, probability: np.ndarray) -> np.ndarray:
    probability = np.clip(probability, _EPSILON, 1)
    return np.sqrt((1 - probability) / probability)


# By the name of a gradient boosting loss, or of a regression criterion.
DEVIANCES: dict[str, Callable[[LossContext], Deviance]] = {
    "log_loss": lambda _: Deviance(compute_losses=compute_log_losses),
    "squared_error": lambda _: Deviance(compute_losses=lambda y, output: (y - output) ** 2),
    "absolute_error": lambda _: Deviance(
        compute_losses=lambda y, output: abs(y - output), quantile=0.5
    ),
    "poisson": lambda _: Deviance(compute_losses=_compute_poisson_deviances),
    "friedman_mse": lambda context: DEVIANCES["squared_error"](context),
    "quantile": _create_pinball_deviance,
    "huber": _create_huber_deviance,
    "gamma": lambda _: _create_tweedie_deviance(2),
    "tweedie": lambda context: _create_tweedie_deviance(context.get_number("power")),
    "exponential": lambda _: Deviance(compute_losses=_compute_exponential_losses),
}


def get_loss_name(model: Model) -> str:
    """Return the key of `DEVIANCES` for `model`. AdaBoost's `loss` only reweights the rows."""
    if model.aggregation.rule is AggregationRule.SUM:
        name = model.parameters.get("loss")
    elif model.is_classifier:
        name = "log_loss"
    else:
        name = model.get_tree_parameter("criterion") or "squared_error"
    if str(name) not in DEVIANCES:
        raise ModelFileError(
            f"The model was fitted to an unknown loss, {name!r}. Upgrade exactree."
        )
    return str(name)
