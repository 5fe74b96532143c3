"""Selects the evaluator of a model's task."""

from collections.abc import Iterable
from typing import Any

from exactree.data import Batch
from exactree.evaluation.classification import ClassificationEvaluator
from exactree.evaluation.positive_class import resolve_positive_class
from exactree.evaluation.regression import RegressionEvaluator
from exactree.model import Model, Predictor
from exactree.model.outputs import require_single_output

type Evaluator = ClassificationEvaluator | RegressionEvaluator


def create_evaluator(model: Model, pos_label: Any = None) -> Evaluator:
    """Return an evaluator for the predictions of `model`, or of others with its target and loss."""
    require_single_output(model, "evaluate")
    if (positive_class := resolve_positive_class(model, pos_label)) is None:
        return RegressionEvaluator(model)
    return ClassificationEvaluator(model, positive_class)


def evaluate_batches(
    predictor: Predictor,
    batches: Iterable[Batch],
    pos_label: Any = None,
    backend: str = "auto",
    n_jobs: int | None = None,
) -> Evaluator:
    """Return an evaluator that has accumulated all of the labeled `batches`."""
    evaluator = create_evaluator(predictor.model, pos_label)
    evaluator.add_batches(predictor, batches, backend, n_jobs)
    return evaluator
