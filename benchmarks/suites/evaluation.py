"""`evaluate`, against exactree's own predictions followed by the same metrics in scikit-learn."""

from benchmarks.competitors import NUMBA
from benchmarks.spec import BenchmarkCase, Job
from benchmarks.workloads import SyntheticWorkload

_COMPETITORS = (
    NUMBA,
    NUMBA.create_variant("predict, then scikit-learn", step="scikit-learn metrics"),
)
_TREE = Job(method="tree", settings={"max_depth": 12}, step="evaluate")
_BOOSTING = Job(method="boosting", settings={"n_estimators": 20, "max_depth": 6}, step="evaluate")

EVALUATION = [
    BenchmarkCase(
        name=name,
        workload=SyntheticWorkload(
            n_rows=20_000, n_features=8, n_classes=n_classes, n_test_rows=n_test_rows
        ),
        job=job,
        competitors=_COMPETITORS,
    )
    for name, job, n_classes, n_test_rows in (
        ("Tree, two classes, 1,000 rows", _TREE, 2, 1000),
        ("Tree, two classes, 10M rows", _TREE, 2, 10_000_000),
        ("Boosting, two classes, 10M rows", _BOOSTING, 2, 10_000_000),
        ("Boosting, 5 classes, 1M rows", _BOOSTING, 5, 1_000_000),
        ("Tree, regression, 10M rows", _TREE, 0, 10_000_000),
    )
]
