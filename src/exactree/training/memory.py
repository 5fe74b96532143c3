"""The peak-memory estimate of every method.

The byte counts are peaks measured on the host, rounded up.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

from exactree.backends.memory.budget import MemoryEstimate
from exactree.data import TrainingData
from exactree.errors import ExactreeError, OutOfMemoryError
from exactree.training.params import (
    AdaBoostParams,
    AidParams,
    BaggingParams,
    BinaryTreeParams,
    C45Params,
    CartParams,
    ChaidParams,
    DecisionTreeParams,
    EnsembleParams,
    GradientBoostingParams,
    ID3Params,
    MethodParams,
)


class _Overhead(NamedTuple):
    """What a method adds to the growth of one binary tree, or an ensemble to its base estimator."""

    row_bytes: int
    output_bytes: int = 0  # per row and output; see `count_outputs`
    min_copies: int = 1  # of the sorted columns
    predicts: bool = False  # predicts its training rows


_OVERHEADS: dict[type[MethodParams], _Overhead] = {
    DecisionTreeParams: _Overhead(row_bytes=0),
    AidParams: _Overhead(row_bytes=0),
    CartParams: _Overhead(row_bytes=110, min_copies=2, predicts=True),
    ID3Params: _Overhead(row_bytes=130, min_copies=3),
    ChaidParams: _Overhead(row_bytes=130, min_copies=3),
    C45Params: _Overhead(row_bytes=210, min_copies=3),
    BaggingParams: _Overhead(row_bytes=30, output_bytes=24, min_copies=2, predicts=True),
    AdaBoostParams: _Overhead(row_bytes=50, min_copies=2, predicts=True),
    GradientBoostingParams: _Overhead(row_bytes=40, output_bytes=56, min_copies=2, predicts=True),
}

# Bytes per row for the growth of one binary tree: always, and then under each condition.
_BASE_BYTES = 16
_REGRESSION_BYTES = 16
_WEIGHTED_BYTES = 32
_CATEGORICAL_BYTES = 40
_WEIGHTED_REGRESSION_BYTES = 16  # split evaluation copies each row's weighted target and weight
_OUTPUT_BYTES = 48  # for each output, if there are several
_CRITERION_BYTES = {"poisson": 80, "absolute_error": 200}  # most are one level's temporaries

_C45_PRUNING_CELL_BYTES = 16  # pruning routes the training rows, from a matrix of all features


class DatasetInfo(NamedTuple):
    """The properties of the training data that a memory estimate depends on."""

    n_classes: int  # 0 for regression
    has_weights: bool
    has_categorical: bool
    n_outputs: int = 1

    @classmethod
    def from_data(cls, data: TrainingData) -> Self:
        return cls(
            n_classes=len(data.schema.target.categories or ()),
            has_weights=data.weights is not None,
            has_categorical=bool(data.schema.is_categorical.any()),
            n_outputs=len(data.schema.target.all_outputs),
        )


def estimate_memory(params: MethodParams, dataset: DatasetInfo) -> MemoryEstimate:
    """Return the memory that the method holds at its peak, excluding the data and the trees."""
    if isinstance(params, EnsembleParams):
        estimate = estimate_memory(params.tree, dataset._replace(has_weights=True))
    else:
        estimate = _estimate_tree_memory(params, dataset)
    overhead = _OVERHEADS[type(params)]
    output_bytes = overhead.output_bytes * count_outputs(params, dataset.n_classes)
    return replace(
        estimate,
        bytes_per_row=estimate.bytes_per_row + overhead.row_bytes + output_bytes,
        n_sorted_copies=max(estimate.n_sorted_copies, overhead.min_copies),
        predicts_training_rows=estimate.predicts_training_rows or overhead.predicts,
    )


def count_outputs(params: MethodParams, n_classes: int) -> int:
    """Return the number of values that the method predicts for each row."""
    if isinstance(params, GradientBoostingParams) and n_classes == 2:
        return 1  # the log-odds
    return max(n_classes, 1)


def _estimate_tree_memory(params: MethodParams, dataset: DatasetInfo) -> MemoryEstimate:
    has_weights, has_ranked_search, criterion_bytes = dataset.has_weights, False, 0
    if isinstance(params, BinaryTreeParams):
        criterion_bytes = _CRITERION_BYTES.get(params.criterion, 0)
        has_weights = has_weights or params.class_weight is not None
        has_ranked_search = params.split_search != "exhaustive"
    has_c45_pruning = isinstance(params, C45Params) and bool(params.prune)
    return MemoryEstimate(
        bytes_per_row=_BASE_BYTES
        + criterion_bytes * dataset.n_outputs
        + _OUTPUT_BYTES * dataset.n_outputs * (dataset.n_outputs > 1)
        + _REGRESSION_BYTES * (not dataset.n_classes)
        + _WEIGHTED_BYTES * has_weights
        + _CATEGORICAL_BYTES * dataset.has_categorical
        + _WEIGHTED_REGRESSION_BYTES * (has_weights and not params.is_classifier),
        n_sorted_copies=1 + has_weights,
        host_bytes_per_cell=_C45_PRUNING_CELL_BYTES * has_c45_pruning,
        builds_value_histograms=has_ranked_search,
    )


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Re-raise another library's `MemoryError` as an `OutOfMemoryError` that names the fix."""
    try:
        yield
    except MemoryError as error:
        if isinstance(error, ExactreeError):
            raise
        raise OutOfMemoryError(
            f"The fit ran out of memory ({error}). Set max_memory (--max-memory) below the free "
            "memory, or use fewer rows or columns."
        ) from error
