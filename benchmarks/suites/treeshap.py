"""Exact TreeSHAP against the shap package. The row counts are small enough for shap to finish."""

from benchmarks.spec import BenchmarkCase, Competitor, Job
from benchmarks.workloads import SyntheticWorkload

_EXACTREE = Competitor(
    name="exactree", learner="treeshap.ExactreeShapLearner", settings={"backend": "numba"}
)
_COMPETITORS = (
    _EXACTREE,
    _EXACTREE.create_variant("exactree, one thread", n_jobs=1),
    Competitor(name="shap", learner="treeshap.ShapPackageLearner"),
)

TREESHAP = [
    BenchmarkCase(
        name=f"{name}, {n_test_rows:,} rows",
        workload=SyntheticWorkload(n_rows=20_000, n_test_rows=n_test_rows),
        job=Job(method=method, settings=settings, step="predict"),
        competitors=_COMPETITORS,
    )
    for name, method, settings, n_test_rows in (
        ("Tree, depth 6", "tree", {"max_depth": 6}, 100_000),
        ("Tree, fully grown", "tree", {}, 2000),
        ("Forest, 20 trees, depth 12", "forest", {"n_estimators": 20, "max_depth": 12}, 500),
        ("Boosting, 50 trees, depth 3", "boosting", {"n_estimators": 50, "max_depth": 3}, 50_000),
    )
]
