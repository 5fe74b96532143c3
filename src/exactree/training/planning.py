"""Sets up a fit: chooses the backend and the memory layout, and creates the `FitContext`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from exactree.backends import open_backend
from exactree.backends.memory.budget import MemoryBudget
from exactree.backends.memory.planner import (
    MemoryPlanner,
    ShardPlan,
    configure_backend,
    create_planner,
    get_free_backend_memory,
)
from exactree.backends.memory.resources import count_threads
from exactree.data import TrainingData
from exactree.errors import ParameterError
from exactree.growth.partitioners.presort import Presort
from exactree.training.class_memory import ClassMemoryLimit
from exactree.training.context import FitContext, ValidationSet
from exactree.training.memory import (
    DatasetInfo,
    count_outputs,
    estimate_memory,
    translate_memory_errors,
)
from exactree.training.params import (
    BinaryTreeParams,
    CartParams,
    EnsembleParams,
    GradientBoostingParams,
    MethodParams,
)
from exactree.training.progress import ProgressReporter
from exactree.training.ranked_features import CategoryRanker, list_usable_features
from exactree.utils.scalars import is_integer

_ASSUMED_FOLDS = 10  # for a `cv` splitter, which may need the rows to count its folds
_NUMPY_PASSES = {"poisson": 4, "absolute_error": 16}  # relative to the squared error


@contextmanager
def open_fit_context(
    data: TrainingData,
    params: MethodParams,
    *,
    seed: int,
    validation: Any = None,
    groups: Any = None,
) -> Iterator[FitContext]:
    """Yield the context of a top-level fit, then close its backend and progress display."""
    if data.offsets is not None and not isinstance(params, GradientBoostingParams):
        raise ParameterError("offset (--offset) requires gradient boosting (--method boosting).")
    ranker = CategoryRanker(data, params)
    with translate_memory_errors():
        data = ranker.rank_features(seed)
    validation_set = None if validation is None else ValidationSet(validation, data.schema)
    backend_name = "cuda" if params.backend == "auto" and data.is_on_device else params.backend
    # Without a cell count, "auto" does not start with NumPy, which needs the most memory.
    n_cells = None if params.max_memory else count_fit_cells(params, data)
    budget = MemoryBudget.from_max_memory(params.max_memory)
    estimate = estimate_memory(params, DatasetInfo.from_data(data))
    class_limit = ClassMemoryLimit(data, budget)
    class_limit.check_method(params)
    with (
        closing(ProgressReporter(params.verbose)) as progress,
        open_backend(backend_name, count_threads(params.n_jobs), n_cells) as base_backend,
        translate_memory_errors(),
        configure_backend(
            base_backend, data, planner := create_planner(base_backend, data, budget, estimate)
        ) as (backend, shard_plan),
    ):
        spare_bytes = planner.compute_spare_bytes(lambda: get_free_backend_memory(base_backend))
        progress.report(_format_sort_status(data, shard_plan))
        weights = None if data.weights is None else backend.to_device(data.weights)
        yield FitContext(
            presort=Presort(backend, data),
            weights=weights,
            n_rows=data.n_rows,
            seed=seed,
            progress=progress,
            budget=budget,
            class_limit=class_limit,
            validation=validation_set,
            groups=groups,
            spare_bytes=spare_bytes,
            ranker=ranker,
            features=list_usable_features(data.schema),
        ).recount_rows()


def plan_read_size(
    params: MethodParams, has_weights: bool, n_rows: int, itemsizes: np.ndarray
) -> int | None:
    """Return how many columns to read at a time, or None to read all of them at once.

    Only the file's metadata is known here. `open_fit_context` plans again from the data.
    """
    dataset = DatasetInfo(
        n_classes=2 if params.is_classifier else 0, has_weights=has_weights, has_categorical=False
    )
    return MemoryPlanner(
        budget=MemoryBudget.from_max_memory(params.max_memory),
        estimate=estimate_memory(params, dataset),
        backend_name="numba" if params.backend == "auto" else params.backend,
        n_threads=count_threads(params.n_jobs),
        n_rows=n_rows,
        itemsizes=itemsizes,
    ).plan_columns_per_read()


def count_fit_cells(params: MethodParams, data: TrainingData) -> int:
    """Return rows * features * trees * class pairs, by which "auto" chooses a backend."""
    n_classes = len(data.schema.target.categories or ()) if params.is_classifier else 0
    if isinstance(params, EnsembleParams):
        n_trees = params.n_estimators
        if isinstance(params, GradientBoostingParams):
            n_trees = n_trees * count_outputs(params, n_classes)
        return count_fit_cells(params.tree, data) * n_trees
    n_trees = 1
    if isinstance(params, CartParams) and params.is_cross_validated:
        n_trees += int(params.cv) if is_integer(params.cv) else _ASSUMED_FOLDS
    n_class_pairs = max(n_classes // 2, 1)  # NumPy computes one sum per class
    criterion = params.criterion if isinstance(params, BinaryTreeParams) else ""
    n_passes = n_class_pairs * _NUMPY_PASSES.get(criterion, 1)
    if data.schema.target.outputs:
        n_passes *= int(data.schema.target.value_counts.sum())
    return data.n_rows * len(data.columns) * n_trees * n_passes


def _format_sort_status(data: TrainingData, shard_plan: ShardPlan | None) -> str:
    status = f"sorting {data.n_rows:,} rows by {len(data.columns):,} columns"
    if shard_plan is None:
        return status
    return f"{status}, {shard_plan.features_per_shard:,} at a time, {shard_plan.storage.value}"
