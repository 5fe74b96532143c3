"""The task that runs a fit on one worker."""

import gc
import time
import warnings
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from typing import Any

import psutil
from distributed import get_worker, secede
from sklearn.base import clone

from exactree.backends.memory.budget import MemoryBudget, apply_limit
from exactree.distributed.communicator import DaskCommunicator, LostPeerError, MessageRouter
from exactree.errors import DataWarning

# By default, Dask pauses a worker at 0.8 of its memory limit, and kills it at 0.95.
_MEMORY_LIMIT_FRACTION = 0.75


@dataclass(frozen=True)
class FitRequest:
    """The arguments of a fit. Every worker receives the same request."""

    estimator: Any
    data: Any
    target: str | list[str]
    sample_weight: str | None
    read_options: dict[str, Any] = field(default_factory=dict)
    fit_options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FitResult:
    fitted_attributes: dict[str, Any]  # the attributes that the fit set; empty except on rank 0
    n_rows: int
    n_dropped: int
    read_seconds: float
    bytes_sent: int
    warnings: list[str]


def fit_on_worker(request: FitRequest, attempt_id: str, addresses: list[str]) -> FitResult | str:
    """Return this worker's result, or the reason that the attempt was aborted."""
    worker = get_worker()
    queues_by_attempt = MessageRouter.from_worker(worker).queues_by_attempt
    if (queues := queues_by_attempt.get(attempt_id)) is None:
        return "it was canceled"
    # Leave the thread pool, or two fits could deadlock on each other's worker threads.
    secede()
    with queues.running_lock:
        try:
            return _read_and_fit(
                request, worker, DaskCommunicator(worker, attempt_id, addresses, queues)
            )
        except (LostPeerError, CancelledError) as error:
            reason = str(error) or "it was canceled"
        finally:
            queues_by_attempt.pop(attempt_id, None)
        gc.collect()  # free the columns that the traceback references, before the next attempt
    return reason


def _read_and_fit(request: FitRequest, worker: Any, communicator: DaskCommunicator) -> FitResult:
    estimator, start_time = _apply_worker_limits(request.estimator, worker), time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        table = estimator.read(
            request.data,
            request.target,
            request.sample_weight,
            communicator=communicator,
            **request.read_options,
        )
    read_seconds = time.perf_counter() - start_time
    with closing(table):
        estimator.fit(table, **request.fit_options)
    parameters = {parameter.name for parameter in fields(estimator)}
    fitted_attributes = {
        name: value for name, value in vars(estimator).items() if name not in parameters
    }
    return FitResult(
        fitted_attributes=fitted_attributes if communicator.rank == 0 else {},
        n_rows=table.n_rows,
        n_dropped=table.n_dropped,
        read_seconds=read_seconds,
        bytes_sent=communicator.bytes_sent,
        warnings=[str(warning.message) for warning in caught if warning.category is DataWarning],
    )


def _apply_worker_limits(estimator: Any, worker: Any) -> Any:
    """Return a clone of `estimator` that is limited to the worker's threads and memory."""
    budget = MemoryBudget.from_max_memory(estimator.max_memory)
    if limit := worker.memory_manager.memory_limit:
        available_bytes = int(limit * _MEMORY_LIMIT_FRACTION) - psutil.Process().memory_info().rss
        budget = replace(budget, host=apply_limit(budget.host, max(available_bytes, 1)))
    n_jobs = estimator.n_jobs or worker.state.nthreads
    # A verbose forest also computes scores, which would need every rank to take part.
    return clone(estimator).set_params(n_jobs=n_jobs, max_memory=vars(budget), verbose=0)
