"""A thread pool for sub-fits: the trees of a bagged ensemble, or CART's folds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

from exactree.backends import create_backend
from exactree.backends.cpu import HostBackend
from exactree.backends.memory.budget import MemoryBudget, apply_limit
from exactree.backends.memory.planner import get_free_backend_memory
from exactree.training.context import FitContext
from exactree.training.memory import DatasetInfo, estimate_memory
from exactree.training.params import MethodParams

_BYTES_PER_CELL = 32  # for a growing tree's own sorted columns
_NODE_BYTES_PER_ROW = 1024  # on the host, for two nodes and the temporaries of building them


@dataclass(frozen=True, kw_only=True)
class WorkerPool:
    """Each worker grows its own trees, so workers do not synchronize between levels."""

    n_workers: int
    threads_per_worker: int
    trees_per_worker: int  # how many trees a worker has the memory to grow at once

    @classmethod
    def from_params(
        cls, context: FitContext, params: MethodParams, *, n_trees: int, is_large: bool
    ) -> Self:
        """Size a pool for `n_trees` sub-fits by the threads and the budget of `context`.

        Unless `is_large`, workers would only contend for the GIL, and on a GPU for the device,
        so in both cases the pool has one worker.
        """
        n_threads = context.backend.n_threads if isinstance(context.backend, HostBackend) else 1
        n_concurrent = max(min(_count_trees_within_budget(context, params), n_trees), 1)
        n_workers = min(n_threads, n_concurrent) if is_large else 1
        return cls(
            n_workers=n_workers,
            threads_per_worker=n_threads // n_workers,
            trees_per_worker=n_concurrent // n_workers,
        )

    def map_tasks[Task, Result](
        self,
        function: Callable[[FitContext, Task], Result],
        context: FitContext,
        tasks: Iterable[Task],
    ) -> Iterator[Result]:
        """Yield `function(context, task)` for each task, in the order of `tasks`."""
        if self.n_workers == 1:
            yield from (function(context, task) for task in tasks)
            return

        other_bytes = (
            (self.n_workers - 1) * context.data.n_rows * context.n_features * _BYTES_PER_CELL
        )
        context = replace(
            context,
            spare_bytes=context.spare_bytes - other_bytes,
            n_concurrent_trees=self.n_workers,
        )
        budget = MemoryBudget(host=context.budget.get_available_host_bytes() // self.n_workers)

        def run_task(task: Task) -> Result:
            with closing(create_backend(context.backend.name, self.threads_per_worker)) as backend:
                presort = context.presort.copy_with_backend(backend)
                return function(replace(context, presort=presort, budget=budget), task)

        pending: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.n_workers, thread_name_prefix="exactree") as executor:
            try:
                for task in tasks:
                    pending.append(executor.submit(run_task, task))
                    if len(pending) > 2 * self.n_workers:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            except BaseException:
                context.progress.cancel_fit()
                executor.shutdown(cancel_futures=True)
                raise


def _count_trees_within_budget(context: FitContext, params: MethodParams) -> int:
    """Return how many trees can grow at once in the available memory."""
    if context.presort.is_sharded:
        return 1
    budget = context.budget
    estimate = estimate_memory(params, DatasetInfo.from_data(context.data))
    bytes_per_row = _BYTES_PER_CELL * context.n_features + estimate.bytes_per_row
    n_rows, host_bytes = context.data.n_rows, budget.get_available_host_bytes()
    if not context.backend.is_gpu:
        return host_bytes // (n_rows * bytes_per_row)
    device_limit = None if budget.device is None else context.spare_bytes
    device_bytes = apply_limit(device_limit, get_free_backend_memory(context.backend))
    return min(
        device_bytes // (n_rows * bytes_per_row),
        host_bytes // (n_rows * (bytes_per_row + _NODE_BYTES_PER_ROW)),
    )
