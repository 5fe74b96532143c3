"""A regressor's metrics, and those of the constant model."""

import math
from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from exactree.data import Batch
from exactree.evaluation.deviance import DEVIANCES, LossContext, get_loss_name
from exactree.evaluation.record import Evaluation
from exactree.evaluation.regression_rows import RegressionRows
from exactree.model import Model, Predictor

_MAX_RESIDENT_ROWS = 1 << 21
_DENSITY_BINS = 40
_DENSITY_SAMPLE_ROWS = 100_000
_DENSITY_TAIL_FRACTION = 0.002


class SquaredErrors(NamedTuple):
    """Each field but `r2` is in units of `RegressionRows.scale`, or of its square."""

    error: float
    standard_error: float
    mean: float  # of the target
    variance: float
    r2: float


class Density(NamedTuple):
    """A histogram of (predicted, actual). Rows outside [low, high] count in the outermost bins."""

    low: float
    high: float
    fractions: np.ndarray  # of the total weight, indexed [predicted bin, actual bin]
    mean_predicted: np.ndarray  # in each occupied bin of the predictions
    mean_actual: np.ndarray


def compute_squared_errors(rows: RegressionRows) -> SquaredErrors:
    subtract = rows.subtract_scaled
    origin = next(rows.iter_blocks())[0][0]  # so that a constant's variance is exactly 0
    error, shift = rows.compute_means(
        lambda y, output: [subtract(y, output) ** 2, subtract(y, origin)]
    )
    variance = sum_of_squares = 0.0
    for actual, predicted, weights in rows.iter_blocks():
        centered, deviations = (
            subtract(actual, origin) - shift,
            subtract(actual, predicted) ** 2 - error,
        )
        weighted = centered
        if weights is not None:
            weighted, deviations = centered * weights, deviations * weights
        variance += float(np.einsum("i,i", centered, weighted)) / rows.total_weight
        sum_of_squares += np.einsum("i,i", deviations, deviations)
    return SquaredErrors(
        error=error,
        standard_error=math.sqrt(sum_of_squares) / rows.total_weight,
        mean=float(origin / rows.scale + shift),
        variance=variance,
        r2=1 - error / variance if variance else float(error == 0),
    )


class RegressionEvaluator:
    def __init__(self, model: Model) -> None:
        self._parameters, self._loss_name = model.parameters, get_loss_name(model)
        self._rows = RegressionRows(_MAX_RESIDENT_ROWS)
        self._n_rows, self._is_weighted = 0, False

    def add_batches(
        self, predictor: Predictor, batches: Iterable[Batch], backend: str, n_jobs: int | None
    ) -> None:
        for batch, predicted in predictor.map_batches(
            batches, predictor.predict_targets, backend, n_jobs
        ):
            assert batch.target is not None
            self._rows.add_rows(batch.target, predicted, batch.weights)
            self._n_rows, self._is_weighted = (
                self._n_rows + len(predicted),
                batch.weights is not None,
            )

    @np.errstate(over="ignore", invalid="ignore")  # the loss of a huge target can be infinite
    def compute_evaluation(self) -> Evaluation:
        rows, scale = self._rows, self._rows.scale
        squares = compute_squared_errors(rows)
        compute_quantile = cache(partial(rows.compute_quantile, lambda actual, _: actual))
        context = LossContext(
            parameters=self._parameters,
            compute_residual_quantile=partial(
                rows.compute_quantile, lambda y, output: abs(y - output)
            ),
        )
        compute_losses, quantile = DEVIANCES[self._loss_name](context)
        constant = squares.mean * scale if quantile is None else compute_quantile(quantile)
        median = compute_quantile(0.5)
        mae, baseline_mae, deviance, baseline_deviance = rows.compute_means(
            lambda actual, predicted: [
                abs(rows.subtract_scaled(actual, predicted)),
                abs(rows.subtract_scaled(actual, median)),
                compute_losses(actual, predicted),
                compute_losses(actual, constant),
            ]
        )
        return Evaluation(
            n_rows=self._n_rows,
            is_weighted=self._is_weighted,
            error=squares.error * scale * scale,
            standard_error=squares.standard_error * scale * scale,
            score=squares.r2,
            loss=self._loss_name,
            deviance=deviance,
            rmse=math.sqrt(squares.error) * scale,
            mae=mae * scale,
            baseline={
                "error": squares.variance * scale * scale,
                "score": float(squares.variance == 0),
                "rmse": math.sqrt(squares.variance) * scale,
                "mae": baseline_mae * scale,
                "deviance": baseline_deviance,
            },
        )

    def compute_density(self) -> Density:
        """The range omits the tails of a sample, so that an outlier does not squeeze the rest."""
        rows, scale, n_bins = self._rows, self._rows.scale, _DENSITY_BINS
        step = rows.n_rows // _DENSITY_SAMPLE_ROWS + 1
        sample = np.concatenate([np.append(y[::step], p[::step]) for y, p, _ in rows.iter_blocks()])
        tails = [_DENSITY_TAIL_FRACTION, 1 - _DENSITY_TAIL_FRACTION]
        low, high = np.quantile(sample / scale, tails, method="nearest")
        if low == high:
            low, high = low - 0.5, high + 0.5
        weight_sums, value_sums = np.zeros(n_bins**2), np.zeros((2, n_bins))
        for actual, predicted, weights in rows.iter_blocks():
            values = np.stack([predicted, actual]) / scale
            bins = ((values.clip(low, high) - low) / (high - low) * n_bins).astype(np.intp)
            x_bins, y_bins = bins.clip(None, n_bins - 1)
            weight_sums += np.bincount(x_bins * n_bins + y_bins, weights, n_bins**2)
            for sums, terms in zip(
                value_sums, values if weights is None else values * weights, strict=True
            ):
                sums += np.bincount(x_bins, terms, n_bins)
        bin_weights = weight_sums.reshape(n_bins, n_bins).sum(axis=1)
        means = value_sums[:, bin_weights > 0] / bin_weights[bin_weights > 0] * scale
        return Density(
            low=float(low) * scale,
            high=float(high) * scale,
            fractions=weight_sums.reshape(n_bins, n_bins) / rows.total_weight,
            mean_predicted=means[0],
            mean_actual=means[1],
        )
