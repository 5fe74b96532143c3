"""The error and the score alone, for `score` and out-of-bag estimates. They need no sorting."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from exactree.data import Target
from exactree.evaluation.confusion import ConfusionAccumulator
from exactree.evaluation.regression import compute_squared_errors
from exactree.evaluation.regression_rows import RegressionRows

type _Batches = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]]


class Score(NamedTuple):
    error: float  # the error rate, or the mean squared error
    score: float  # the accuracy, or R²


def compute_score(target: Target, batches: _Batches) -> Score:
    """Each of `batches` is (actual, predicted, weights). Classes are codes."""
    if target.outputs:
        return _compute_joint_score(target, batches)
    classes = target.categories
    accumulator = RegressionRows() if classes is None else ConfusionAccumulator(len(classes))
    for batch in batches:
        accumulator.add_rows(*batch)
    return _to_score(accumulator)


def _compute_joint_score(target: Target, batches: _Batches) -> Score:
    """A row is correct if all its classes are. Regression scores are averaged over the outputs."""
    if target.has_classes:
        confusion = ConfusionAccumulator(2)
        for actual, predicted, weights in batches:
            is_wrong = (actual != predicted).any(axis=1).astype(np.intp)
            confusion.add_rows(np.zeros(len(actual), np.uint16), is_wrong, weights)
        return _to_score(confusion)
    accumulators = [RegressionRows() for _ in target.outputs]
    for actual, predicted, weights in batches:
        for index, accumulator in enumerate(accumulators):
            accumulator.add_rows(actual[:, index], predicted[:, index], weights)
    return Score(*np.mean([*map(_to_score, accumulators)], axis=0).tolist())


def _to_score(accumulator: RegressionRows | ConfusionAccumulator) -> Score:
    if isinstance(accumulator, ConfusionAccumulator):
        error, _, accuracy = accumulator.compute_error()
        return Score(error=error, score=accuracy)
    squares, scale = compute_squared_errors(accumulator), accumulator.scale
    return Score(error=squares.error * scale * scale, score=squares.r2)
