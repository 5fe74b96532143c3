"""The records that define a benchmark and hold its result.

workload    a callable that generates a dataset at a given scale
job         a method, its parameters under scikit-learn's names, and the step that is timed
competitor  a library and its configuration; a peer is a competitor other than exactree
case        one workload, one job, and the competitors that run it; a suite is a list of cases
baseline    a case's first competitor, whose time is the denominator of the ratios
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

TARGET_COLUMN, WEIGHT_COLUMN = "target", "weight"


@dataclass(frozen=True, kw_only=True)
class Samples:
    X: np.ndarray | pa.Table
    y: np.ndarray  # class indices from 0, or floats for regression
    sample_weight: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> "Samples":
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return Samples(X=self.X[rows], y=self.y[rows], sample_weight=sample_weight)

    @property
    def is_classification(self) -> bool:
        return self.y.dtype.kind != "f"

    def to_table(self) -> pa.Table:
        """Return the features, then the target, then the weights if there are any."""
        if isinstance(self.X, pa.Table):
            table = self.X
        else:
            table = pa.table({f"x{index}": column for index, column in enumerate(self.X.T)})
        table = table.append_column(TARGET_COLUMN, [self.y])
        if self.sample_weight is None:
            return table
        return table.append_column(WEIGHT_COLUMN, [self.sample_weight])


@dataclass(frozen=True, kw_only=True)
class Dataset:
    train: Samples
    test: Samples


Workload = Callable[[float], Dataset]


@dataclass(frozen=True)
class Job:
    method: str  # a value of `exactree fit --method`
    settings: Mapping[str, Any] = field(default_factory=dict)  # estimator parameters
    step: str = "fit"  # a key of `steps.STEPS`
    n_seeds: int = 1  # the held-out score is the mean over this many fits

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, settings={**self.settings, **settings})


@dataclass(frozen=True)
class Competitor:
    name: str
    learner: str  # "module.Class" in `learners`; importing it fails if its library is absent
    settings: Mapping[str, Any] = field(default_factory=dict)  # override `Job.settings`
    step: str | None = None  # overrides `Job.step`

    def create_variant(self, name: str, step: str | None = None, **settings: Any) -> Self:
        return replace(self, name=name, settings={**self.settings, **settings}, step=step)

    def resolve_job(self, job: Job) -> Job:
        """Return `job` with this competitor's overrides applied."""
        return replace(job.with_settings(**self.settings), step=self.step or job.step)


@dataclass(frozen=True)
class BenchmarkCase:
    name: str
    workload: Workload
    job: Job
    competitors: Sequence[Competitor]  # the first is the baseline
    timeout: float = 60  # seconds for each competitor's timed step
    baseline_case: str | None = None  # name of an earlier case whose baseline is used instead


@dataclass(frozen=True, kw_only=True)
class Result:
    status: str  # "done", "timed out", "skipped" or "failed"
    seconds: float | None = None  # a lower bound if the step timed out
    read_seconds: float | None = None  # the part of `seconds` spent reading the input
    peak_bytes_per_cell: float | None = None  # peak RSS growth / (n_rows * n_features)
    score: float | None = None  # held-out accuracy, or R²
    score_spread: float | None = None  # standard deviation of the score over seeds
    n_leaves: int | None = None
    version: str = ""
    note: str = ""  # the reason for "skipped" or "failed"


# One result in a JSON report: the fields of `Result`, "cell" (the case's name), "contender" (the
# competitor's name), "ratio" and "job".
Record = dict[str, Any]
