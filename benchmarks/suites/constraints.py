"""Monotonic and interaction constraints, each after the unconstrained fit, and random splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.competitors import CUDA, HISTOGRAM_PEERS, NUMBA, SCIKIT_LEARN, SCIKIT_LEARN_HIST
from benchmarks.spec import BenchmarkCase, Competitor, Job
from benchmarks.workloads import SyntheticWorkload

_WORKLOADS = {
    "2k x 28": SyntheticWorkload(n_rows=2000),
    "100k x 28": SyntheticWorkload(n_rows=100_000),
}

# The target increases with features 0 and 3, and is not monotonic in 1 and 2.
_MONOTONIC = {"monotonic_cst": [1, -1, 1, 1] + [0] * 24}
_INTERACTION = {"interaction_cst": [[*range(8)], [*range(4, 16)], [*range(16, 28)]]}

_BOOSTING = Job("boosting", {"n_estimators": 50, "max_depth": 6, "learning_rate": 0.1})


def _create_cases(
    name: str, job: Job, peers: Sequence[Competitor], **constraints: dict[str, Any]
) -> Iterator[BenchmarkCase]:
    variants: dict[str, dict[str, Any]] = {"unconstrained": {}, **constraints}
    for shape, workload in _WORKLOADS.items():
        for label, settings in variants.items():
            yield BenchmarkCase(
                name=f"{name}, {shape}, {label}",
                workload=workload,
                job=job.with_settings(**settings),
                competitors=(NUMBA, CUDA, *peers),
            )


CONSTRAINTS = [
    *_create_cases("Tree", Job("tree"), [SCIKIT_LEARN], monotonic=_MONOTONIC),
    *_create_cases(
        "Forest of 20", Job("forest", {"n_estimators": 20}), [SCIKIT_LEARN], monotonic=_MONOTONIC
    ),
    *_create_cases(
        "Boosting",
        _BOOSTING,
        [SCIKIT_LEARN_HIST, *HISTOGRAM_PEERS],
        monotonic=_MONOTONIC,
        interaction=_INTERACTION,
    ),
]

RANDOM_SPLITS = [
    BenchmarkCase(
        name=f"{name}, {shape}, {task}",
        workload=replace(workload, n_classes=n_classes),
        job=job,
        competitors=(NUMBA, CUDA, SCIKIT_LEARN),
    )
    for name, job in (
        ("Tree", Job("tree", {"splitter": "random"})),
        ("20 extra trees", Job("extra-trees", {"n_estimators": 20})),
    )
    for shape, workload in _WORKLOADS.items()
    for task, n_classes in (("2 classes", 2), ("regression", 0))
]
