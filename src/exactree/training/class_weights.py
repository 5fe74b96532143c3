"""Applies `class_weight` and other per-class factors to the sample weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exactree.errors import DataError, ParameterError
from exactree.growth.weights import compute_class_fractions
from exactree.model.model import CLASS_FRACTIONS, Model
from exactree.training.context import FitContext
from exactree.utils.arrays import Array
from exactree.utils.scalars import is_real


def apply_class_weight(context: FitContext, class_weight: Any) -> FitContext:
    """Return `context` with each row's weight multiplied by the weight of its class."""
    if class_weight is None:
        return context
    indices = range(len(context.data.schema.target.all_outputs))
    all_factors = [compute_class_factors(context, class_weight, index) for index in indices]
    for index, factors in enumerate(all_factors):
        context = apply_class_factors(context, factors, index)
    return context.recount_rows() if context.recounts_rows else context


def _compute_fractions(context: FitContext, output_index: int) -> np.ndarray:
    n_classes = int(context.data.schema.target.value_counts[output_index])
    return compute_class_fractions(_get_labels(context, output_index), context.weights, n_classes)


def _get_labels(context: FitContext, output_index: int) -> Array:
    labels = context.presort.target
    return labels if labels.ndim == 1 else labels[:, output_index]


def compute_class_factors(
    context: FitContext, class_weight: Any, output_index: int = 0
) -> np.ndarray:
    fractions, outputs = (
        _compute_fractions(context, output_index),
        context.data.schema.target.all_outputs,
    )
    if not isinstance(class_weight, str):
        by_output = [class_weight] if isinstance(class_weight, Mapping) else class_weight
        if len(by_output) != len(outputs):
            raise ParameterError(
                f"class_weight must have one dict per output, in a list. y has {len(outputs):,} "
                f"outputs, and class_weight has {len(by_output):,}."
            )
        classes = outputs[output_index].classes
        factors = to_class_array("class_weight", by_output[output_index], classes, default=1.0)
    else:
        factors = 1 / np.where(fractions > 0, fractions * np.count_nonzero(fractions), 1)
    if not (factors * fractions).any():
        raise DataError(
            "class_weight gives every row a weight of 0. At least one class that occurs in y "
            "must have a positive weight."
        )
    return factors


def record_class_fractions(model: Model, context: FitContext) -> Model:
    """Return `model` with the class fractions of `context`, unless it already has some."""
    indices = range(len(model.schema.target.all_outputs))
    fractions = np.concatenate([_compute_fractions(context, index) for index in indices])
    return replace(model, fit_attributes={CLASS_FRACTIONS: fractions} | model.fit_attributes)


def apply_class_factors(
    context: FitContext, factors: np.ndarray, output_index: int = 0
) -> FitContext:
    """Return `context` with each row's weight multiplied by `factors[label]`."""
    with np.errstate(over="ignore"):
        context = context.scale_weights(
            context.backend.to_device(factors)[_get_labels(context, output_index)]
        )
        assert context.weights is not None
        total_weight = float(context.weights.sum())
    if not 0 < total_weight < np.inf:
        raise DataError(
            f"After class_weight, priors and costs are applied, the total weight is "
            f"{total_weight}, but must be positive and finite. Rescale them or sample_weight."
        )
    return context


def to_class_array(
    parameter_name: str, values: Mapping, classes: Any, *, default: float | None
) -> np.ndarray:
    """Return `values` in the order of `classes`. If `default` is None, every class needs a value.

    Extra keys are allowed if every class has a value, because a fold can lack a class.
    """
    labels = classes.tolist()
    unknown_keys = [key for key in values if key not in labels]
    if set(labels) - set(values) and (unknown_keys or default is None):
        problem = (
            f"has the key {unknown_keys[0]!r}, which is not a class"
            if unknown_keys
            else "must have a key for every class"
        )
        raise ParameterError(f"{parameter_name} {problem}. The classes are {labels[:20]}.")
    if not all(is_real(value) and 0 <= float(value) < np.inf for value in values.values()):
        raise ParameterError(
            f"The values of {parameter_name} must be finite and non-negative, not {values!r}."
        )
    return np.array([values.get(label, default) for label in labels], np.float64)
