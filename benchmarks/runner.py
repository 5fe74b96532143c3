"""Run cases. Each dataset is generated once; each competitor gets a new process and a timeout."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil

from benchmarks.spec import BenchmarkCase, Competitor, Job, Result
from benchmarks.trial import run_trial

_UNTIMED_TIMEOUT_SECONDS = 600  # for the setup before a timed step, or the scoring after it


def run_cases(
    cases: Sequence[BenchmarkCase], scale: float
) -> Iterator[tuple[BenchmarkCase, Competitor, Result]]:
    """Yield each result as it completes. `scale` multiplies the workloads' row counts."""
    for workload, workload_cases in groupby(cases, lambda case: case.workload):
        with TemporaryDirectory() as directory:
            dataset_path = Path(directory, "dataset")
            joblib.dump(workload(scale), dataset_path)
            # Two cases resolve to the same job for a peer that overrides the criterion.
            result_cache: dict[str, Result] = {}
            for case in workload_cases:
                for competitor in case.competitors:
                    job = competitor.resolve_job(case.job)
                    key = repr((competitor.learner, job))
                    if key not in result_cache:
                        result_cache[key] = _run_in_subprocess(
                            competitor.learner, job, dataset_path, case.timeout
                        )
                    yield case, competitor, result_cache[key]


def _run_in_subprocess(learner_name: str, job: Job, dataset_path: Path, timeout: float) -> Result:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.trial"])  # saves 2 s of imports per competitor
    receiver, sender = context.Pipe(duplex=False)
    with receiver, TemporaryDirectory(dir=dataset_path.parent) as work_directory:
        arguments = (sender, learner_name, job, dataset_path, Path(work_directory))
        process = context.Process(target=run_trial, args=arguments)
        with sender:
            process.start()
        try:
            return _wait_for_result(receiver, timeout)
        except EOFError:
            process.join()
            return Result(
                status="failed", note=f"The process exited with status {process.exitcode}"
            )
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.join()


def _wait_for_result(receiver: Connection, timeout: float) -> Result:
    """`timeout` applies only between the trial's "started" and "stopped" messages."""
    message = None
    while receiver.poll(timeout if message == "started" else _UNTIMED_TIMEOUT_SECONDS):
        if isinstance(message := receiver.recv(), Result):
            return message
    if message == "started":
        return Result(status="timed out", seconds=timeout)
    return Result(status="failed", note=f"Setup or scoring exceeded {_UNTIMED_TIMEOUT_SECONDS} s")
