"""A single decision tree. Each case varies one factor of the base case: 100k x 28, depth 12."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.competitors import (
    CLI,
    COLD_CACHE_CLI,
    EXACT_PEERS,
    LIGHTGBM,
    NUMBA,
    SCIKIT_LEARN,
    XGBOOST_EXACT,
    YDF,
    wrap_in_script,
)
from benchmarks.spec import BenchmarkCase, Competitor, Job, Workload
from benchmarks.workloads import (
    DATASET_LOADERS,
    AlternatingWorkload,
    RealWorkload,
    SyntheticWorkload,
)

_BASE_WORKLOAD = SyntheticWorkload(n_rows=100_000)
_BASE_JOB = Job(method="tree", settings={"max_depth": 12})
# With more than two classes, YDF supports only entropy, and XGBoost would grow a tree per class.
_MULTICLASS_PEERS = {
    "gini": (SCIKIT_LEARN,),
    "entropy": (SCIKIT_LEARN, YDF.create_variant("YDF", criterion="entropy")),
}
# These search category subsets. The other peers use ordinal codes, which is a smaller search.
_CATEGORICAL_PEERS = (YDF, LIGHTGBM)


def _create_fit_case(
    name: str,
    workload: Workload,
    peers: Sequence[Competitor] = EXACT_PEERS,
    max_depth: int | None = 12,
    timeout: float = 15,
) -> BenchmarkCase:
    return BenchmarkCase(
        name=name,
        workload=workload,
        job=_BASE_JOB.with_settings(max_depth=max_depth),
        competitors=(NUMBA, *peers),
        timeout=timeout,
    )


def _create_categorical_workload(n_categories: int) -> SyntheticWorkload:
    return replace(_BASE_WORKLOAD, n_features=4, category_counts=(n_categories,) * 8)


SIZES = [
    _create_fit_case("150 x 5", SyntheticWorkload(n_rows=150, n_features=5)),
    _create_fit_case("1k x 28", SyntheticWorkload(n_rows=1000)),
    _create_fit_case("10k x 28", SyntheticWorkload(n_rows=10_000)),
    _create_fit_case("100k x 28", _BASE_WORKLOAD),
    _create_fit_case("100k x 28, depth 3", _BASE_WORKLOAD, max_depth=3),
    _create_fit_case("100k x 28, unlimited depth", _BASE_WORKLOAD, max_depth=None),
    _create_fit_case("100k x 5", SyntheticWorkload(n_rows=100_000, n_features=5)),
    _create_fit_case("10k x 500", SyntheticWorkload(n_rows=10_000, n_features=500)),
    *(
        _create_fit_case(name, workload, peers=(XGBOOST_EXACT,), timeout=timeout)
        for name, workload, timeout in (
            (
                "10k x 5,000",
                SyntheticWorkload(n_rows=10_000, n_features=5000, n_test_rows=2000),
                25,
            ),
            ("1M x 28", SyntheticWorkload(n_rows=1_000_000), 25),
            ("10M x 5", SyntheticWorkload(n_rows=10_000_000, n_features=5), 40),
        )
    ),
]

TARGETS = [
    *(
        BenchmarkCase(
            name=f"{n_classes:,} classes, {criterion}",
            workload=replace(_BASE_WORKLOAD, n_classes=n_classes),
            job=_BASE_JOB.with_settings(criterion=criterion),
            competitors=(NUMBA, *peers),
            timeout=30,
        )
        for n_classes in (26, 1000)
        for criterion, peers in _MULTICLASS_PEERS.items()
    ),
    _create_fit_case("regression", replace(_BASE_WORKLOAD, n_classes=0)),
    _create_fit_case("weights", replace(_BASE_WORKLOAD, is_weighted=True)),
    _create_fit_case(
        "degenerate tree, depth 5,000",
        AlternatingWorkload(n_rows=5000),
        peers=(SCIKIT_LEARN, XGBOOST_EXACT),
        max_depth=None,
    ),
    *(
        _create_fit_case(
            dataset,
            RealWorkload(name=dataset),
            peers=_MULTICLASS_PEERS["gini"] if dataset == "digits" else EXACT_PEERS,
        )
        for dataset in DATASET_LOADERS
    ),
]

COLUMNS = [
    *(
        _create_fit_case(kind, replace(_BASE_WORKLOAD, feature_kind=kind))
        for kind in ("float64", "int64", "binary", "low cardinality", "sorted", "half constant")
    ),
    _create_fit_case("25% missing", replace(_BASE_WORKLOAD, missing_fraction=0.25)),
    *(
        _create_fit_case(
            f"{n_categories:,} categories",
            _create_categorical_workload(n_categories),
            peers=_CATEGORICAL_PEERS,
        )
        for n_categories in (5, 100, 5000, 50_000)
    ),
]

_PREDICTION_WORKLOAD = replace(_BASE_WORKLOAD, n_test_rows=10_000_000)
# Its fully grown tree has 200k nodes.
_LARGE_TREE_WORKLOAD = replace(_BASE_WORKLOAD, n_features=8, n_classes=0)


def _create_large_tree_case(
    name: str, step: str, peers: Sequence[Competitor] = (SCIKIT_LEARN,)
) -> BenchmarkCase:
    return BenchmarkCase(
        name=name,
        workload=_LARGE_TREE_WORKLOAD,
        job=Job(method="tree", step=step),
        competitors=(NUMBA, *peers),
    )


STEPS = [
    BenchmarkCase(
        name="read 1M x 28",
        workload=SyntheticWorkload(n_rows=1_000_000),
        job=Job(method="tree", step="read"),
        competitors=(NUMBA, SCIKIT_LEARN),
    ),
    BenchmarkCase(
        name="predict one row",
        workload=_BASE_WORKLOAD,
        job=replace(_BASE_JOB, step="predict one"),
        competitors=(NUMBA, SCIKIT_LEARN, YDF),
    ),
    BenchmarkCase(
        name="predict 10M rows",
        workload=_PREDICTION_WORKLOAD,
        job=replace(_BASE_JOB, step="predict"),
        competitors=(NUMBA, SCIKIT_LEARN, YDF),
    ),
    _create_large_tree_case("prune 200k nodes", "prune", peers=()),
    *(_create_large_tree_case(f"{step} 200k nodes", step) for step in ("save", "load", "print")),
    *(_create_large_tree_case(f"{step}, 200k nodes", step) for step in ("DOT", "ONNX")),
    _create_large_tree_case("SQL, 200k nodes", "SQL", peers=()),
    BenchmarkCase(
        name="bagging, 10 trees",
        workload=_BASE_WORKLOAD,
        job=Job(method="bagging", settings={"n_estimators": 10, "estimator__max_depth": 12}),
        competitors=(NUMBA, SCIKIT_LEARN),
    ),
]


def _create_cli_case(
    name: str,
    workload: Workload,
    peer: Competitor,
    job: Job = _BASE_JOB,
    baseline: Competitor = CLI,
) -> BenchmarkCase:
    return BenchmarkCase(
        name=f"{name}, from a shell",
        workload=workload,
        job=job,
        competitors=(baseline, wrap_in_script(peer)),
    )


# Each case's peer is the fastest one in the corresponding in-process case.
COMMANDS = [
    _create_cli_case(
        "cold cache, 150 x 5",
        SyntheticWorkload(n_rows=150, n_features=5),
        SCIKIT_LEARN,
        baseline=COLD_CACHE_CLI,
    ),
    _create_cli_case("10k x 28", SyntheticWorkload(n_rows=10_000), XGBOOST_EXACT),
    _create_cli_case(
        "cold cache, 100k x 28", _BASE_WORKLOAD, XGBOOST_EXACT, baseline=COLD_CACHE_CLI
    ),
    _create_cli_case("100k x 28", _BASE_WORKLOAD, XGBOOST_EXACT),
    _create_cli_case("1M x 28", SyntheticWorkload(n_rows=1_000_000), XGBOOST_EXACT),
    _create_cli_case("26 classes", replace(_BASE_WORKLOAD, n_classes=26), SCIKIT_LEARN),
    _create_cli_case("regression", replace(_BASE_WORKLOAD, n_classes=0), XGBOOST_EXACT),
    _create_cli_case("flights", RealWorkload(name="flights"), XGBOOST_EXACT),
    _create_cli_case("25% missing", replace(_BASE_WORKLOAD, missing_fraction=0.25), XGBOOST_EXACT),
    _create_cli_case("100 categories", _create_categorical_workload(100), LIGHTGBM),
    _create_cli_case(
        "predict 10M rows",
        _PREDICTION_WORKLOAD,
        SCIKIT_LEARN,
        job=replace(_BASE_JOB, step="predict"),
    ),
    _create_cli_case(
        "print 200k nodes", _LARGE_TREE_WORKLOAD, SCIKIT_LEARN, job=Job(method="tree", step="print")
    ),
    _create_cli_case(
        "DOT, 200k nodes", _LARGE_TREE_WORKLOAD, SCIKIT_LEARN, job=Job(method="tree", step="DOT")
    ),
]
