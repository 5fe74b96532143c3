"""Runs the GPU benchmark cases through the harness, and prints each result when it is available."""

import sys
from dataclasses import replace

from benchmarks.competitors import CUDA, SCIKIT_LEARN, XGBOOST_HIST
from benchmarks.report import create_records, format_time
from benchmarks.runner import run_cases
from benchmarks.spec import BenchmarkCase, Competitor, Job, Workload
from benchmarks.workloads import SyntheticWorkload

_DEVICE_INPUT = Competitor(
    name="exactree, device rows",
    learner="exactree_gpu.ExactreeGpuLearner",
    settings={"backend": "cuda"},
)
_HOST_INPUT = CUDA.create_variant("exactree, host rows")
_READ_ONLY = CUDA.create_variant("reading only", "read")
_READ_AND_FIT = CUDA.create_variant("reading and fitting", "fit from Parquet")
_XGBOOST = Competitor(
    name="XGBoost GPU hist", learner="xgboost_gpu.XGBoostGpuLearner", settings=XGBOOST_HIST.settings
)

_ROWS_11M = SyntheticWorkload(11_000_000)
_ROWS_1M = SyntheticWorkload(1_000_000)
_PREDICTION_ROWS = SyntheticWorkload(1_000_000, n_test_rows=4_000_000)

_TREE = Job(method="tree", settings={"criterion": "entropy", "max_depth": 16})
_FOREST = Job(method="forest", settings={**_TREE.settings, "n_estimators": 100})
_BOOSTING = Job(
    method="boosting", settings={"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
)


def _make_case(
    name: str, workload: Workload, job: Job, *competitors: Competitor, timeout: float = 30
) -> BenchmarkCase:
    return BenchmarkCase(
        name=name, workload=workload, job=job, competitors=competitors, timeout=timeout
    )


def _make_exactree_case(name: str, workload: SyntheticWorkload, job: Job = _TREE) -> BenchmarkCase:
    competitor = _HOST_INPUT if workload.category_counts else _DEVICE_INPUT
    return _make_case(name, workload, job, competitor)


def _make_boosting_cases(size: str, workload: Workload) -> list[BenchmarkCase]:
    return [
        _make_case(
            f"{size} x 28, 100 boosting rounds of depth {max_depth} (target: 1x)",
            workload,
            _BOOSTING.with_settings(max_depth=max_depth),
            _DEVICE_INPUT,
            _XGBOOST,
        )
        for max_depth in (6, 8)
    ]


def _make_prediction_case(name: str, job: Job) -> BenchmarkCase:
    name, job = f"Predict 4M rows, {name}", replace(job, step="predict")
    return _make_case(name, _PREDICTION_ROWS, job, _DEVICE_INPUT, _HOST_INPUT)


SUITES = {
    "targets": [
        *_make_boosting_cases("1M", _ROWS_1M),
        _make_case(
            "11M x 28, depth 16 (target: 0.1 s)", _ROWS_11M, _TREE, _DEVICE_INPUT, _HOST_INPUT
        ),
        _make_case(
            "11M x 28, depth 8 (target: 2x)",
            _ROWS_11M,
            _TREE.with_settings(max_depth=8),
            _DEVICE_INPUT,
            _XGBOOST,
        ),
        *_make_boosting_cases("11M", _ROWS_11M),
        _make_exactree_case(
            "11M x 28, fully grown (target: 0.5 s)", _ROWS_11M, _TREE.with_settings(max_depth=None)
        ),
        _make_case(
            "11M x 28, from Parquet to a tree (target: 1.3x)",
            _ROWS_11M,
            _TREE,
            _READ_ONLY,
            _READ_AND_FIT,
        ),
    ],
    "shapes": [
        _make_exactree_case("4M x 28, regression", SyntheticWorkload(4_000_000, n_classes=0)),
        _make_exactree_case("4M x 28, 26 classes", SyntheticWorkload(4_000_000, n_classes=26)),
        _make_exactree_case(
            "1M x 28, and 4 categorical",
            SyntheticWorkload(1_000_000, category_counts=(4, 12, 100, 1000)),
        ),
        _make_exactree_case("100k x 2,000", SyntheticWorkload(100_000, 2_000, n_test_rows=1_000)),
        _make_exactree_case(
            "11M x 28, 20 trees", _ROWS_11M, _FOREST.with_settings(n_estimators=20)
        ),
        _make_prediction_case("one tree", _TREE),
        _make_prediction_case("20 trees", _FOREST.with_settings(n_estimators=20)),
    ],
    "scikit-learn": [
        _make_case(f"1M x 28, {name}", _ROWS_1M, job, _DEVICE_INPUT, SCIKIT_LEARN, timeout=timeout)
        for name, job, timeout in (
            ("100 trees of depth 16 (target: 100x)", _FOREST, 80),
            ("one tree of depth 16 (target: 2,000x)", _TREE, 90),
        )
    ],
}


def create_streaming_suite(scale: float) -> list[BenchmarkCase]:
    """The sorted columns and the scratch buffer each take 224 bytes per row, above this budget."""
    n_rows = max(round(4_000_000 * scale), 200)
    limited = _HOST_INPUT.create_variant("200 bytes per row", max_memory={"device": 200 * n_rows})
    workload = SyntheticWorkload(n_rows, n_test_rows=1_000)
    name = f"{n_rows:,} x 28, streamed through limited device memory"
    return [_make_case(name, lambda _: workload(1), _TREE, _HOST_INPUT, limited)]


def main(suite_name: str, scale: float) -> int:
    """Return 1 if any run failed or one of exactree's did not finish. A peer may time out."""
    cases = create_streaming_suite(scale) if suite_name == "streaming" else SUITES[suite_name]
    results, has_passed = [], True
    for case, competitor, result in run_cases(cases, scale):
        if competitor is case.competitors[0]:
            print(case.name)
        results.append((case, competitor, result))
        record = create_records(results)[-1]
        ratio = "> " * (result.status == "timed out") + "{:,.2f}x"
        formats = {"ratio": ratio, "n_leaves": "{:,} leaves", "score": "score {:.4f}"}
        notes = [formats[key].format(record[key]) for key in formats if record[key] is not None]
        details = "; ".join(filter(None, [*notes, result.version, result.note]))
        print(f"  {competitor.name:24} {format_time(record):>10}  {details}")
        is_peer = not competitor.learner.startswith("exactree")
        has_passed &= result.status == "done" or (is_peer and result.status != "failed")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], float(sys.argv[2])))
