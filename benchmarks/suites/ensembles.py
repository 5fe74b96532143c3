"""Forests and boosting. `n_estimators` is small enough for the slowest peer to finish."""

from dataclasses import replace

from benchmarks.competitors import (
    CUDA,
    HISTOGRAM_PEERS,
    NUMBA,
    SCIKIT_LEARN,
    SCIKIT_LEARN_HIST,
    XGBOOST_EXACT,
    YDF,
)
from benchmarks.spec import BenchmarkCase, Job
from benchmarks.workloads import DATASET_LOADERS, ClaimsWorkload, RealWorkload, SyntheticWorkload

_SMALL_WORKLOAD = SyntheticWorkload(n_rows=200_000)
_LARGE_WORKLOAD = SyntheticWorkload(n_rows=1_000_000)
_WIDE_WORKLOAD = SyntheticWorkload(n_rows=20_000, n_features=2000, n_test_rows=5000)


def _create_forest_job(n_estimators: int, max_depth: int | None = None) -> Job:
    settings = {"n_estimators": n_estimators, "max_depth": max_depth, "max_features": "sqrt"}
    return Job(method="forest", settings=settings)


def _create_adaboost_job(n_estimators: int, max_depth: int) -> Job:
    settings = {"n_estimators": n_estimators, "estimator__max_depth": max_depth}
    return Job(method="adaboost", settings=settings)


def _create_boosting_job(n_estimators: int) -> Job:
    settings = {"n_estimators": n_estimators, "max_depth": 6, "learning_rate": 0.1}
    return Job(method="boosting", settings=settings)


FORESTS = [
    BenchmarkCase(
        name=f"{shape}, {n_estimators} trees, depth {max_depth or 'unlimited'}",
        workload=workload,
        job=_create_forest_job(n_estimators, max_depth),
        competitors=(NUMBA, CUDA, SCIKIT_LEARN),
    )
    for shape, workload, n_estimators, max_depths in (
        ("5k x 28", SyntheticWorkload(n_rows=5000), 100, (None,)),
        ("5k x 28, 7 classes", SyntheticWorkload(n_rows=5000, n_classes=7), 100, (None,)),
        ("200k x 28", _SMALL_WORKLOAD, 20, (16, None)),
        ("1M x 28", _LARGE_WORKLOAD, 6, (16, None)),
        ("20k x 2,000", _WIDE_WORKLOAD, 20, (None,)),
    )
    for max_depth in max_depths
]

ADABOOST = [
    BenchmarkCase(
        name=f"{shape}, {n_estimators} trees, depth {max_depth}",
        workload=workload,
        job=_create_adaboost_job(n_estimators, max_depth),
        competitors=(NUMBA, CUDA, SCIKIT_LEARN),
        timeout=90,
    )
    for shape, workload, n_estimators in (
        ("200k x 28", _SMALL_WORKLOAD, 15),
        ("1M x 28", _LARGE_WORKLOAD, 5),
    )
    for max_depth in (1, 3)
]

BOOSTING = [
    BenchmarkCase(
        name=name,
        workload=workload,
        job=_create_boosting_job(n_estimators=100),
        competitors=(NUMBA, CUDA, *HISTOGRAM_PEERS, *exact_peers),
        timeout=120,
    )
    for name, workload, *exact_peers in (
        ("1M x 28", _LARGE_WORKLOAD),
        ("200k x 28, regression", replace(_SMALL_WORKLOAD, n_classes=0)),
        ("30k x 28, 7 classes", SyntheticWorkload(n_rows=30_000, n_classes=7)),
        ("10k x 28", SyntheticWorkload(n_rows=10_000), XGBOOST_EXACT),
        ("10k x 500", replace(_WIDE_WORKLOAD, n_rows=10_000, n_features=500)),
        ("flights", RealWorkload(name="flights")),
        (
            "flights, without categories",
            RealWorkload(name="flights", dropped_columns=("carrier", "tailnum", "origin", "dest")),
        ),
    )
]

BOOSTING_LOSSES = [
    BenchmarkCase(
        name=f"{shape}, {loss}",
        workload=(
            SyntheticWorkload(n_rows) if loss == "exponential" else ClaimsWorkload(n_rows, loss)
        ),
        job=_create_boosting_job(n_estimators=50).with_settings(loss=loss),
        competitors=(NUMBA, CUDA, *peers),
    )
    for shape, n_rows in (("5k x 28", 5000), ("200k x 28", 200_000))
    for loss, peers in (
        ("poisson", (SCIKIT_LEARN_HIST, *HISTOGRAM_PEERS)),
        ("gamma", (SCIKIT_LEARN_HIST, *HISTOGRAM_PEERS)),
        ("tweedie", HISTOGRAM_PEERS),
        ("exponential", (SCIKIT_LEARN,)),
    )
]

PREDICTION = [
    BenchmarkCase(
        name=f"{model_name}, {batch_name}",
        workload=SyntheticWorkload(n_rows=20_000, n_test_rows=1_000_000),
        job=replace(job, step=step),
        competitors=(NUMBA, SCIKIT_LEARN, YDF, *other_peers),
    )
    for model_name, job, other_peers in (
        ("Forest, 50 trees, depth 16", _create_forest_job(n_estimators=50, max_depth=16), ()),
        ("Boosting, 50 trees, depth 6", _create_boosting_job(n_estimators=50), HISTOGRAM_PEERS),
    )
    for batch_name, step in (("1M rows", "predict"), ("one row", "predict one"))
]

_ACCURACY_JOBS = {
    "Forest": _create_forest_job(n_estimators=50),
    "Boosting": _create_boosting_job(n_estimators=40).with_settings(max_depth=3, subsample=0.8),
}

ACCURACY = [
    BenchmarkCase(
        name=f"{model_name}, {dataset}",
        workload=RealWorkload(name=dataset, row_fraction=0.1 if dataset == "flights" else 1),
        job=replace(job, n_seeds=5),
        competitors=(NUMBA, SCIKIT_LEARN),
    )
    for dataset in DATASET_LOADERS
    for model_name, job in _ACCURACY_JOBS.items()
]
