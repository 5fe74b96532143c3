"""A single decision tree of depth 12."""

from benchmarks.competitors import (
    CLI,
    CUDA,
    EXACT_PEERS,
    HISTOGRAM_PEERS,
    LIGHTGBM,
    NUMBA,
    NUMPY,
    SCIKIT_LEARN,
)
from benchmarks.spec import BenchmarkCase, Job
from benchmarks.workloads import (
    ClaimsWorkload,
    MultiOutputWorkload,
    RealWorkload,
    SyntheticWorkload,
)

_JOBS_BY_CRITERION = {
    criterion: Job(method="tree", settings={"criterion": criterion, "max_depth": 12})
    for criterion in ("gini", "entropy")
}

HEADLINE = [
    *(
        BenchmarkCase(
            name=f"1M x 28, {criterion}",
            workload=SyntheticWorkload(n_rows=1_000_000),
            job=job,
            competitors=(NUMBA, CUDA, NUMPY, *EXACT_PEERS, *HISTOGRAM_PEERS),
            timeout=100,
        )
        for criterion, job in _JOBS_BY_CRITERION.items()
    ),
    *(
        BenchmarkCase(
            name=f"10M x 28, {criterion}, against 1M",
            workload=SyntheticWorkload(n_rows=10_000_000),
            job=job,
            competitors=(NUMBA, CUDA),
            timeout=100,
            baseline_case=f"1M x 28, {criterion}",
        )
        for criterion, job in _JOBS_BY_CRITERION.items()
    ),
]

FLIGHTS = [
    BenchmarkCase(
        name="flights, from Parquet to a tree",
        workload=RealWorkload(name="flights"),
        job=Job(method="tree", settings={"max_depth": 12}, step="fit from Parquet"),
        competitors=(NUMBA, CUDA, CLI, *EXACT_PEERS, LIGHTGBM),
    )
]

CRITERIA = [
    BenchmarkCase(
        name=f"{n_rows:,} x 28, {name}, {method}",
        workload=workload,
        job=Job(method=method, settings={"criterion": criterion, "max_depth": 12, **settings}),
        competitors=(NUMBA, CUDA, SCIKIT_LEARN),
    )
    for n_rows in (1000, 100_000)
    for name, criterion, workload in (
        ("Poisson loss", "poisson", ClaimsWorkload(n_rows, "poisson")),
        ("absolute error", "absolute_error", SyntheticWorkload(n_rows, n_classes=0)),
        ("3 regression outputs", "squared_error", MultiOutputWorkload(n_rows, n_classes=0)),
        ("3 outputs of 3 classes", "gini", MultiOutputWorkload(n_rows, n_classes=3)),
    )
    for method, settings in (("tree", {}), ("forest", {"n_estimators": 4}))
]
