"""Measure one competitor on one case. This runs in a subprocess that `runner` starts."""

import os
import statistics
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import joblib
import numpy as np
from numba.core.event import install_recorder
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.learners import Learner, LearnerUnavailableError, import_learner_class
from benchmarks.spec import Dataset, Job, Result
from benchmarks.steps import STEPS, TimedCall
from benchmarks.timer import Timer
from exactree import BackendError

_WARM_UP_CELLS = 50_000  # rows * features
_WARM_UP_BOOSTING_ROWS = 4000  # enough to use the histogram kernels
_MIN_TOTAL_SECONDS = 0.5  # a faster step is repeated for this long, and its median is reported
_MIN_SINGLE_RUN_SECONDS = 2.0  # a faster step runs at least three times
_MAX_REPEATS = 200
_MAX_SCORED_ROWS = 100_000

LearnerFactory = Callable[[Job], Learner]


def run_trial(
    sender: Connection, learner_name: str, job: Job, dataset_path: Path, work_directory: Path
) -> None:
    """Send "started" and "stopped" around the first timed run, and then send the `Result`."""
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers log to stdout from native code
    try:
        learner_class = import_learner_class(learner_name)
        dataset = joblib.load(dataset_path)
        create_learner = partial(
            learner_class,
            is_classification=dataset.train.is_classification,
            work_directory=work_directory,
        )
        _warm_up(create_learner, job.with_settings(**learner_class.warm_up_settings), dataset)
        sender.send(_measure_job(create_learner, job, dataset, Timer(on_event=sender.send)))
    except (ModuleNotFoundError, BackendError, LearnerUnavailableError) as error:
        sender.send(Result(status="skipped", note=str(error).split(". ")[0]))
    except Exception as error:  # one competitor's error must not abort the suite
        note = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        sender.send(Result(status="failed", note=note))


def _warm_up(create_learner: LearnerFactory, job: Job, dataset: Dataset) -> None:
    """Run `job` on a subset of `dataset`, so that imports and JIT compilation are not timed."""
    if "n_estimators" in job.settings:
        job = job.with_settings(n_estimators=2)
    min_rows = _WARM_UP_BOOSTING_ROWS if job.method in ("boosting", "adaboost") else 100
    n_rows = max(_WARM_UP_CELLS // dataset.train.X.shape[1], min_rows)
    stride = len(dataset.train.y) // n_rows | 1  # a prefix of sorted rows has only one class
    subset = Dataset(train=dataset.train[::stride], test=dataset.test[:n_rows])
    learner = create_learner(job)
    _time_call(learner, STEPS[job.step](learner, subset), Timer())


def _measure_job(
    create_learner: LearnerFactory, job: Job, dataset: Dataset, first_timer: Timer
) -> Result:
    learner = create_learner(job)
    call = STEPS[job.step](learner, dataset)
    with install_recorder("numba:compile") as compilations:
        timers = [_time_call(learner, call, first_timer)]
    if compilations.buffer:  # the warm-up's smaller table used other kernels
        timers = [_time_call(learner, call, first_timer)]
    timers += [
        _time_call(learner, call, Timer()) for _ in range(_count_repeats(first_timer.seconds))
    ]
    median = sorted(timers, key=lambda timer: timer.seconds)[(len(timers) - 1) // 2]
    result = Result(status="done", seconds=median.seconds, version=learner.get_version())
    if learner.is_in_process:
        result = replace(result, read_seconds=median.read_seconds)
    if not job.step.startswith("fit"):
        return result
    if learner.is_in_process:
        n_cells = np.prod(dataset.train.X.shape)
        result = replace(result, peak_bytes_per_cell=first_timer.peak_bytes / n_cells)
    result = replace(result, n_leaves=learner.count_leaves())
    if (first_score := _compute_score(learner, dataset)) is None or job.n_seeds == 1:
        return replace(result, score=first_score)
    scores = [first_score] + [
        _fit_and_score(create_learner(job.with_settings(random_state=seed)), dataset)
        for seed in range(1, job.n_seeds)
    ]
    return replace(result, score=statistics.mean(scores), score_spread=statistics.stdev(scores))


def _count_repeats(first_run_seconds: float) -> int:
    min_repeats = 2 if first_run_seconds < _MIN_SINGLE_RUN_SECONDS else 0
    return min(max(int(_MIN_TOTAL_SECONDS / first_run_seconds), min_repeats), _MAX_REPEATS)


def _time_call(learner: Learner, call: TimedCall, timer: Timer) -> Timer:
    learner.timer = timer
    timer.start()
    call()
    timer.stop()
    return timer


def _fit_and_score(learner: Learner, dataset: Dataset) -> float:
    learner.fit(learner.convert_input(dataset.train))
    return _compute_score(learner, dataset) or 0.0


def _compute_score(learner: Learner, dataset: Dataset) -> float | None:
    test = dataset.test[:_MAX_SCORED_ROWS]
    predictions = learner.predict(learner.convert_input(test))
    if predictions is None:
        return None
    if test.is_classification:  # with several outputs, their mean accuracy
        return float(accuracy_score(test.y.ravel(), predictions.ravel()))
    return float(r2_score(test.y, predictions))
