"""CART, C4.5, CHAID and ID3, against rpart, Weka's J48 and the CHAID package."""

from benchmarks.competitors import CHAID, CUDA, J48, NUMBA, RPART
from benchmarks.spec import BenchmarkCase, Job
from benchmarks.workloads import SyntheticWorkload


def _create_mixed_workload(
    n_classes: int = 2, missing_fraction: float = 0.05, max_categories: int = 12
) -> SyntheticWorkload:
    """Return 6 numeric and 4 categorical features, of which the last has `max_categories`."""
    return SyntheticWorkload(
        n_rows=300_000,
        n_features=6,
        n_classes=n_classes,
        missing_fraction=missing_fraction,
        category_counts=(3, 5, 8, max_categories),
    )


_SPLIT_SEARCH_VARIANTS = [
    NUMBA.create_variant(name, split_search=name) for name in ("exhaustive", "fast", "two_stage")
]
_SPLIT_SEARCH_WORKLOADS = {
    "continuous": SyntheticWorkload(n_rows=300_000),
    "low cardinality": SyntheticWorkload(n_rows=300_000, feature_kind="low cardinality"),
    "categorical, 5 classes": SyntheticWorkload(
        n_rows=300_000,
        n_features=1,
        n_classes=5,
        feature_kind="low cardinality",
        category_counts=(10,) * 12,
    ),
}

CART = [
    *(
        BenchmarkCase(
            name=f"300k x 10, ten folds, {task}",
            workload=_create_mixed_workload(n_classes=n_classes),
            job=Job(method="cart"),
            competitors=(NUMBA, CUDA, RPART),
            timeout=120,
        )
        for task, n_classes in (("two classes", 2), ("regression", 0))
    ),
    BenchmarkCase(
        name="a tree of a million nodes",
        workload=SyntheticWorkload(n_rows=500_001, n_features=8, n_classes=0),
        job=Job(method="tree"),
        competitors=(NUMBA.create_variant("growth"), NUMBA.create_variant("pruning", step="prune")),
    ),
    *(
        BenchmarkCase(
            name=f"split_search, {name}",
            workload=workload,
            job=Job(method="tree", settings={"max_depth": 10}),
            competitors=_SPLIT_SEARCH_VARIANTS,
        )
        for name, workload in _SPLIT_SEARCH_WORKLOADS.items()
    ),
]

_C45_JOB = Job(method="c45")
_CHAID_JOB = Job(
    method="chaid", settings={"max_depth": 3, "min_samples_split": 100, "min_samples_leaf": 50}
)

MULTIWAY = [
    BenchmarkCase(
        name="C4.5, 300k x 10",
        workload=_create_mixed_workload(),
        job=_C45_JOB,
        competitors=(NUMBA, CUDA, J48),
        timeout=120,
    ),
    BenchmarkCase(
        name="CHAID, 300k x 10",
        workload=_create_mixed_workload(),
        job=_CHAID_JOB,
        competitors=(NUMBA, CUDA, CHAID),
    ),
    *(
        BenchmarkCase(name=f"{method}, {name}", workload=workload, job=job, competitors=(NUMBA,))
        for name, workload in (
            ("30% missing", _create_mixed_workload(missing_fraction=0.3)),
            ("5,000 categories", _create_mixed_workload(max_categories=5000)),
        )
        for method, job in (("C4.5", _C45_JOB), ("CHAID", _CHAID_JOB))
    ),
    BenchmarkCase(
        name="ID3, 300k x 10",
        workload=SyntheticWorkload(
            n_rows=300_000, n_features=0, category_counts=(3, 4, 5, 6, 8) * 2
        ),
        job=Job(method="id3"),
        competitors=(NUMBA,),
    ),
]
