"""Rejects the targets and parameters that a criterion or a multi-output fit does not support."""

import numpy as np

from exactree.data import TrainingData
from exactree.data.validation import MAX_CLASSES, format_repr
from exactree.errors import DataError, ParameterError
from exactree.training.params import (
    BaggingParams,
    BinaryTreeParams,
    DecisionTreeParams,
    EnsembleParams,
    MethodParams,
)

_MAX_CLASS_OUTPUTS = 1024  # so that the weights of all outputs, each under 2^53, sum to an int64


def check_target(data: TrainingData, params: MethodParams) -> None:
    tree = params.tree if isinstance(params, EnsembleParams) else params
    if data.schema.target.outputs:
        _check_outputs(data, params, tree)
    if not isinstance(tree, BinaryTreeParams):
        return
    if tree.criterion in ("absolute_error", "poisson") and tree.split_search != "exhaustive":
        raise ParameterError(
            f"split_search={tree.split_search!r} does not support criterion={tree.criterion!r}. "
            "Use split_search='exhaustive'."
        )
    if tree.criterion == "poisson":
        _check_counts(data)


def _check_outputs(data: TrainingData, params: MethodParams, tree: MethodParams) -> None:
    target = data.schema.target
    subject = f"y has {len(target.outputs):,} outputs"
    is_averaged = params is tree or isinstance(params, BaggingParams)
    if not is_averaged or not isinstance(tree, DecisionTreeParams):
        raise DataError(
            f"{subject}, but y should be a 1d array for this estimator. Use a decision tree or a "
            "forest, or fit one model per output."
        )
    unsupported = {
        f"criterion={tree.criterion!r}": tree.criterion in ("twoing", "gain_ratio"),
        f"split_search={tree.split_search!r}": tree.split_search != "exhaustive",
        "monotonic_cst": tree.monotonic_cst is not None,
    }
    for parameter, is_set in unsupported.items():
        if is_set:
            raise ParameterError(f"{parameter} requires one output, but {subject}.")
    max_outputs = min(_MAX_CLASS_OUTPUTS, (2**31 - 1) // data.n_rows)
    n_classes = int(target.value_counts.sum())
    if target.has_classes and (len(target.outputs) > max_outputs or n_classes > MAX_CLASSES):
        raise DataError(
            f"{subject} and {n_classes:,} classes, but the limits are {max_outputs:,} and "
            f"{MAX_CLASSES:,}. Fit several models."
        )


def _check_counts(data: TrainingData) -> None:
    values = data.target if data.weights is None else data.target[data.weights > 0]
    name = format_repr(data.schema.target.name)
    if n_rows := int(np.count_nonzero((values < 0).reshape(len(values), -1).any(axis=1))):
        raise DataError(
            f"The target {name} is negative in {n_rows:,} rows, which criterion='poisson' does not "
            "allow. Remove them, or use another criterion."
        )
    if not values.any():
        raise DataError(
            f"The target {name} is 0 in every row, but criterion='poisson' requires a positive sum."
        )
