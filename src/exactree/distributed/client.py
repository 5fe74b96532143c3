"""Submits a fit to the cluster's workers, and retries on the remaining ones if a worker is lost."""

import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import dask
import pyarrow.dataset as ds
from distributed import Client, Future, KilledWorker, default_client, wait
from sklearn.base import clone

from exactree.data.io.dispatch import RowSelection, open_files
from exactree.distributed.communicator import close_queues, open_queues
from exactree.distributed.worker import FitRequest, FitResult, fit_on_worker
from exactree.errors import ClusterError, DataError, DataWarning, ParameterError
from exactree.estimators.base import Estimator
from exactree.estimators.persistence import get_public_name, update_model_parameters
from exactree.estimators.validation import check_parameters, resolve_seed
from exactree.training.progress import ProgressReporter
from exactree.utils.scalars import is_integer

# Multiway partitioning moves entire entries, which would send far more than one bit per row.
_MULTIWAY_PREFIXES = ("ID3", "C45", "CHAID")

_MAX_ATTEMPTS = 4
_POLL_INTERVAL_SECONDS = 0.25


def fit[Fitted: Estimator](
    estimator: Fitted,
    data: Any,
    target: str | list[str],
    sample_weight: str | None = None,
    *,
    client: Client | None = None,
    drop_missing_target: bool = False,
    validation: Any = None,
    offset: str | None = None,
) -> Fitted:
    """Fit an estimator on the workers of a Dask cluster.

    Each worker reads and sorts one shard of the features. The model is identical to the one that
    ``estimator.fit`` gives on one machine. If a worker is lost, the fit restarts on the available
    workers.

    Parameters
    ----------
    estimator : estimator
        The exactree estimator to fit in place. Its ``max_memory`` and ``n_jobs`` apply to each
        worker. ID3, C4.5, CHAID and any ``split_search`` but ``"exhaustive"`` are not supported.
    data : table-like
        The training files: paths or URIs, a Delta Lake or Iceberg table, an Arrow dataset of
        files, or ``select_rows`` of one of those. Every worker must be able to read the files at
        the same paths.
    target : str or list of str
        The name of the target column, or of each one for a multi-output fit.
    sample_weight : str, default=None
        The name of the column of sample weights. If None, every row has weight 1.
    client : distributed.Client, default=None
        The client of the cluster. If None, Dask's default client.
    drop_missing_target : bool, default=False
        Whether to drop the rows whose target is missing, instead of raising an error.
    validation : tuple of (X, y), default=None
        Validation data for CART or gradient boosting, as in the estimator's own ``fit``. It is
        sent to every worker.
    offset : str, default=None
        The name of the column of gradient boosting's offsets.

    Returns
    -------
    estimator
        ``estimator``, fitted. Its additional attribute ``bytes_sent_`` is a list of the number of
        bytes that each worker sent to the others.

    Raises
    ------
    ParameterError
        If the estimator or its parameters are not supported on a cluster.
    DataError
        If ``data`` is not a set of files, or its contents are invalid.
    ClusterError
        If the cluster has no workers, the scheduler is lost, or four attempts each lose a worker.
    """
    read_options = {"drop_missing_target": drop_missing_target, "offset": offset}
    fit_options = {} if validation is None else {"validation": validation}
    request = FitRequest(
        estimator=estimator,
        data=data,
        target=target,
        sample_weight=sample_weight,
        read_options=read_options,
        fit_options=fit_options,
    )
    execute_fit_request(request, client or default_client())
    return estimator


def execute_fit_request(request: FitRequest, client: Client) -> FitResult:
    """Fit `request.estimator` in place, and return the result of rank 0."""
    estimator = request.estimator
    _check_estimator(estimator)
    # All workers must use the same seed, so resolve `random_state` on the client.
    seeded = clone(estimator).set_params(random_state=resolve_seed(estimator.random_state))
    request = replace(request, estimator=seeded, data=_resolve_data(request))
    with closing(ProgressReporter(estimator.verbose)) as progress:
        results = _fit_with_retries(client, request, progress)
    for message in dict.fromkeys(text for result in results for text in result.warnings):
        warnings.warn(message, DataWarning, stacklevel=3)
    for stale in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, stale)
    vars(estimator).update(results[0].fitted_attributes)
    estimator.bytes_sent_ = [result.bytes_sent for result in results]
    update_model_parameters(estimator)
    estimator._emit_fit_warnings()
    return results[0]


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, Estimator):
        raise ParameterError(f"`estimator` must be an exactree estimator, not {estimator!r}.")
    check_parameters(estimator)
    if getattr(estimator, "warm_start", False):
        raise ParameterError("warm_start=True is not supported on a cluster. Set it to False.")
    estimator._create_params()  # rejects a base estimator that is not a tree
    tree = estimator._get_base_estimator() if hasattr(estimator, "estimator") else estimator
    if get_public_name(tree).startswith(_MULTIWAY_PREFIXES):
        raise ParameterError(
            f"{get_public_name(tree)} cannot be fitted on a cluster. Fit it on one machine, with "
            "max_memory if necessary, or use a binary tree."
        )
    if getattr(tree, "split_search", "exhaustive") != "exhaustive":
        raise ParameterError(
            f"split_search={tree.split_search!r} is not supported on a cluster, because ranking "
            "the features would send all their values. Use split_search='exhaustive'."
        )
    cv = getattr(tree, "cv", None)
    if getattr(cv, "shuffle", True) and not is_integer(getattr(cv, "random_state", 0)):
        raise ParameterError(
            "Every worker must make the same folds. Set cv.random_state to an integer."
        )


def _resolve_data(request: FitRequest) -> Any:
    """Open the files on the client, so that all workers read the same files and snapshot."""
    targets = request.target if isinstance(request.target, list) else [request.target]
    are_names = all(isinstance(name, str) for name in targets)
    if not are_names or not isinstance(request.sample_weight, str | None):
        raise DataError("On a cluster, `target` and `sample_weight` must be column names.")
    table = request.data.table if isinstance(request.data, RowSelection) else request.data
    if isinstance(table, ds.FileSystemDataset):
        return request.data
    if (files := open_files(request.data)) is not None:
        return files
    raise DataError(
        f"`data` is a {type(table).__name__}, but each worker must read its columns from "
        "files. Write the table to Parquet at a path that all workers can read, and pass that "
        "path."
    )


class _AttemptAbortedError(Exception):
    """An attempt was aborted, usually because a worker was lost. It can be retried."""


def connect_to_scheduler(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and that "
            "`dask scheduler` is running there."
        ) from error


def _fit_with_retries(
    client: Client, request: FitRequest, progress: ProgressReporter
) -> list[FitResult]:
    """Return each worker's result. A retry may use fewer workers, and gives the same model."""
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _run_attempt(client, request, progress)
        except _AttemptAbortedError as error:
            reason = str(error)
            progress.report(f"restarting, because {reason}")
    raise ClusterError(
        f"The fit was aborted {_MAX_ATTEMPTS} times, most recently because {reason}. See the "
        "workers' logs; if they ran out of memory, set max_memory (--max-memory)."
    )


def _run_attempt(
    client: Client, request: FitRequest, progress: ProgressReporter
) -> list[FitResult]:
    attempt_id, addresses = f"exactree-{uuid.uuid4().hex}", _wait_for_workers(client)
    futures, will_retry = [], False
    try:
        _open_queues_on_workers(client, attempt_id, addresses)
        with _translate_scheduler_errors(client):
            for rank, address in enumerate(addresses):
                placement = {"key": f"{attempt_id}-{rank}", "workers": [address]}
                futures.append(
                    client.submit(fit_on_worker, request, attempt_id, addresses, **placement)
                )
        return _wait_for_results(client, futures, addresses, progress)
    except _AttemptAbortedError:
        will_retry = True
        raise
    finally:
        _clean_up_attempt(client, attempt_id, futures, will_retry)


def _open_queues_on_workers(client: Client, attempt_id: str, addresses: list[str]) -> None:
    with _translate_scheduler_errors(client):
        replies = client.run(
            open_queues, attempt_id, len(addresses), workers=addresses, on_error="return"
        )
    for address, error in replies.items():
        if isinstance(error, OSError):
            raise _AttemptAbortedError(f"the worker at {address} was lost")
        if error is not None:
            raise ClusterError(
                f"The worker at {address} cannot run exactree ({error}). Install the same version "
                "on every worker."
            ) from error


def _wait_for_results(
    client: Client, futures: list[Future], addresses: list[str], progress: ProgressReporter
) -> list[FitResult]:
    progress.report(f"fitting on {len(addresses):,} workers")
    results: dict[Future, FitResult] = {}
    while pending := [future for future in futures if future not in results]:
        with client.as_current(), suppress(TimeoutError, CancelledError):
            wait(pending, _POLL_INTERVAL_SECONDS, "FIRST_COMPLETED")
        for future in filter(Future.done, pending):
            with suppress(TimeoutError):  # its worker was lost after it finished
                results[future] = _get_result(client, future)
        # Each task is pinned to one worker, so Dask would wait indefinitely for a lost one.
        if len(results) < len(futures) and (lost := set(addresses) - set(_list_workers(client))):
            raise _AttemptAbortedError(f"the worker at {min(lost)} was lost")
    return [results[future] for future in futures]


def _get_result(client: Client, future: Future) -> FitResult:
    if future.status == "lost":
        raise _AttemptAbortedError("a worker was lost with its result")
    try:
        result = future.result(_get_connect_timeout())
    except KilledWorker as error:
        raise _AttemptAbortedError(f"the worker at {error.last_worker.address} was lost") from error
    except CancelledError as error:
        raise _make_scheduler_error(client) from error
    if isinstance(result, str):
        time.sleep(_POLL_INTERVAL_SECONDS)  # a peer may detect a lost worker first
        raise _AttemptAbortedError(result)
    return result


def _clean_up_attempt(
    client: Client, attempt_id: str, futures: list[Future], should_wait: bool
) -> None:
    """Close the attempt's queues. Without a scheduler that is unnecessary: workers shut down."""
    if client.status == "running":
        with suppress(OSError, CancelledError):
            client.run(close_queues, attempt_id, should_wait, on_error="ignore")
    for future in futures:
        future.release()


def _wait_for_workers(client: Client) -> list[str]:
    """Return the worker addresses, polling until one exists or the connect timeout expires.

    There may be none while a nanny restarts its worker.
    """
    timeout = _get_connect_timeout()
    deadline = time.monotonic() + timeout
    while not (addresses := _list_workers(client)):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"No Dask worker connected within {timeout:g} s "
                "(distributed.comm.timeouts.connect). Start one with `dask worker`."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
    return addresses


def _list_workers(client: Client) -> list[str]:
    with _translate_scheduler_errors(client):
        return sorted(client.nthreads(callback_timeout=_get_connect_timeout()))


def _get_connect_timeout() -> float:
    return dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))


@contextmanager
def _translate_scheduler_errors(client: Client) -> Iterator[None]:
    if client.status != "running":
        raise _make_scheduler_error(client)
    try:
        yield
    except (OSError, CancelledError) as error:
        raise _make_scheduler_error(client) from error


def _make_scheduler_error(client: Any) -> ClusterError:
    cause = "canceled the fit, or is not responding" if client.status == "running" else "was lost"
    return ClusterError(f"The Dask scheduler {cause}. Check that it is running, and fit again.")
