"""Fits repeatedly on the GPU, and checks that each model is bit-identical to the CPU's."""

import sys
import traceback
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from estimator_cases import ESTIMATORS, make_dataset_for
from sklearn.base import clone
from tables import WEIGHTINGS, assert_same_model, make_dataset, make_decision_tree

from benchmarks.workloads import SyntheticWorkload
from exactree import (
    AdaBoostClassifier,
    DecisionTreeClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from exactree.backends.cuda.device import load_cupy
from exactree.training.histogram_plan import MIN_ROWS

N_RUNS = 20
_STREAMING_BYTES_PER_ROW = 200  # the 28 sorted columns take 224

# (criterion, n_classes, weighting), one for each code path in the kernels.
_KERNEL_PATHS = [
    ("entropy", 2, "none"),
    ("gini", 2, "integer"),
    ("entropy", 26, "none"),
    ("gini", 3, "fractional"),
    ("twoing", 4, "none"),
    ("squared_error", 0, "none"),
]


class FitCase(NamedTuple):
    name: str
    estimator: Any
    fit_arguments: Any  # X, y and optionally sample_weight
    reference_backend: str = "numpy"


def iter_method_cases() -> Iterator[FitCase]:
    for index, (name, estimator) in enumerate(ESTIMATORS.items()):
        dataset = make_dataset_for(name, WEIGHTINGS[index % len(WEIGHTINGS)])
        yield FitCase(name=name, estimator=estimator, fit_arguments=dataset)


def iter_decision_tree_cases(n_rows: int, max_depth: int) -> Iterator[FitCase]:
    for criterion, n_classes, weighting in _KERNEL_PATHS:
        name = f"{criterion}, {n_classes} classes, weights {weighting}, {n_rows:,} rows"
        dataset = make_dataset(0, n_rows, n_classes, weighting)
        estimator = make_decision_tree(criterion, max_depth=max_depth)
        yield FitCase(name=name, estimator=estimator, fit_arguments=dataset)


def iter_histogram_cases(n_rows: int, max_depth: int) -> Iterator[FitCase]:
    """One case for each code path in the histogram kernels."""
    boosting: dict[str, Any] = {"n_estimators": 2, "max_depth": max_depth}
    for estimator, n_classes, weighting in (
        (GradientBoostingClassifier(**boosting), 2, "none"),
        (GradientBoostingClassifier(**boosting), 3, "integer"),  # several roots in one frontier
        (GradientBoostingClassifier(**boosting, max_features=1), 3, "fractional"),
        (GradientBoostingRegressor(**boosting), 0, "none"),
        (GradientBoostingRegressor(**boosting, max_leaf_nodes=9), 0, "integer"),
        (
            AdaBoostClassifier(DecisionTreeClassifier(max_depth=max_depth), n_estimators=2),
            2,
            "none",
        ),
    ):
        dataset = make_dataset(0, max(n_rows, MIN_ROWS), n_classes, weighting, n_categories=9)
        name = f"{type(estimator).__name__}, {n_classes} classes, weights {weighting}"
        name += f", {len(dataset.y):,} rows"
        yield FitCase(name=name, estimator=estimator, fit_arguments=dataset)


def iter_frontier_cases(n_rows: int, max_depth: int) -> Iterator[FitCase]:
    """One case for each path of a frontier on sorted segments. A forest uses it from its roots."""
    forest: dict[str, Any] = {"n_estimators": 2, "max_depth": max_depth, "max_features": 2}
    for estimator, n_classes, weighting in (
        (RandomForestClassifier(**forest, bootstrap=False), 2, "none"),
        (RandomForestClassifier(**forest, bootstrap=False, criterion="entropy"), 2, "fractional"),
        (RandomForestRegressor(**forest), 0, "none"),
        (RandomForestRegressor(**forest, bootstrap=False), 0, "fractional"),
    ):
        X, y, weights = make_dataset(0, n_rows, n_classes, weighting)
        dataset = (X, y, None if weights is None else weights**4)  # so that nodes are requantized
        name = f"{type(estimator).__name__}, weights {weighting}, {n_rows:,} rows"
        yield FitCase(name=name, estimator=estimator, fit_arguments=dataset)


def iter_streaming_cases(n_rows: int) -> Iterator[FitCase]:
    """A missing synchronization shows only if `n_rows` makes the copies long enough."""
    samples = SyntheticWorkload(n_rows)(1).train
    parameters = {"max_depth": 4, "max_memory": {"device": _STREAMING_BYTES_PER_ROW * n_rows}}
    for estimator in (DecisionTreeClassifier(), RandomForestClassifier(2)):
        name = f"{type(estimator).__name__}, streamed, {n_rows:,} rows"
        estimator.set_params(**parameters)
        yield FitCase(name=name, estimator=estimator, fit_arguments=(samples.X, samples.y))


def make_large_index_case(n_rows: int) -> FitCase:
    """Only the last feature is informative. At 70M rows, its entry indices exceed 2^31."""
    X = np.zeros((n_rows, 32), np.uint8)
    X[::3, 31] = 1
    return FitCase(
        name=f"{n_rows:,} x 32",
        estimator=DecisionTreeClassifier(),
        fit_arguments=(X, X[:, 31]),
        reference_backend="numba",
    )


def iter_sanitizer_cases() -> Iterator[FitCase]:
    """Together, these cases launch every kernel."""
    yield from iter_decision_tree_cases(1500, 3)
    yield from iter_frontier_cases(600, 6)
    yield from iter_histogram_cases(MIN_ROWS, 2)
    for name in ("tree", "c45", "boosting_binary"):
        yield FitCase(name=name, estimator=ESTIMATORS[name], fit_arguments=make_dataset_for(name))


def check_repeated_fits(case: FitCase, n_runs: int) -> bool:
    def fit_model(backend: str) -> Any:
        return clone(case.estimator).set_params(backend=backend).fit(*case.fit_arguments)

    n_identical = 0
    try:
        expected = fit_model(case.reference_backend)
        while n_identical < n_runs:
            assert_same_model(fit_model("cuda"), expected)
            n_identical += 1
    except Exception:  # continue, because the other cases help to locate the bug
        traceback.print_exc(limit=-6)
    print(f"{case.name}: identical in {n_identical} of {n_runs} runs")
    return n_identical == n_runs


def check_device_prediction() -> bool:
    """Pass rows in device memory, which are always predicted on the GPU."""
    X = np.random.default_rng(0).standard_normal((700, 4), np.float32)
    model = clone(ESTIMATORS["regression_forest"]).set_params(backend="numpy").fit(X, X[:, 0])
    is_identical = np.array_equal(model.predict(load_cupy().asarray(X)), model.predict(X))
    print(f"prediction on the device: {'identical' if is_identical else 'DIFFERENT'}")
    return is_identical


def main(mode: str, scale: float) -> int:
    n_runs = N_RUNS if scale >= 0.01 else 2
    if mode == "unpooled":  # the pool hides overruns and uninitialized reads from a sanitizer
        load_cupy().cuda.set_allocator(None)
        cases, n_runs = iter_sanitizer_cases(), 1
    elif mode == "smoke":
        cases, n_runs = iter_sanitizer_cases(), 1
    elif mode == "many-blocks":  # data races need more blocks than the GPU runs concurrently
        n_rows = max(round(400_000 * scale), 300)
        cases = chain(
            iter_histogram_cases(n_rows, 6),
            iter_frontier_cases(max(n_rows // 4, 300), 14),
            iter_decision_tree_cases(n_rows, 10),
            iter_streaming_cases(n_rows),
        )
    elif mode == "huge":
        cases = iter([make_large_index_case(round(70_000_000 * scale))])
    else:
        cases = iter_method_cases()
    checks = [check_repeated_fits(case, n_runs) for case in cases]
    return int(not all([*checks, check_device_prediction()]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], float(sys.argv[2])))
