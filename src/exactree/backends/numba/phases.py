"""Lets several threads run one kernel together, without returning to Python between its phases.

Every thread calls the kernel with the same phases, and runs this loop for each:

    job = take_job(phase, n_jobs)
    while job >= 0:
        ...
        job = finish_and_take_job(phase, n_jobs)

A phase waits for its jobs and not for threads, so a thread that starts late delays no other.
"""

from typing import Any

import numpy as np

from exactree.backends.numba.intrinsics import fetch_and_add, yield_processor
from exactree.backends.numba.jit import jit_inline

PHASE_DTYPE = np.dtype([("n_taken", np.int64), ("n_finished", np.int64)])  # both start at 0


@jit_inline
def take_job(phase: Any, n_jobs: int) -> int:
    """Return the index of a job that no thread has taken, or -1 once all are finished."""
    job = fetch_and_add(phase, "n_taken", 1)
    if job < n_jobs:
        return job
    while fetch_and_add(phase, "n_finished", 0) < n_jobs:
        yield_processor()
    return -1


@jit_inline
def finish_and_take_job(phase: Any, n_jobs: int) -> int:
    fetch_and_add(phase, "n_finished", 1)
    return take_job(phase, n_jobs)


@jit_inline
def get_share(n_items: int, part: int, n_parts: int) -> tuple[int, int]:
    """Return the start and stop of one of `n_parts` nearly equal ranges."""
    return n_items * part // n_parts, n_items * (part + 1) // n_parts
