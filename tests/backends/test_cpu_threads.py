"""The thread pool of the CPU backends."""

import threading
import weakref
from contextlib import closing
from functools import partial

import numpy as np

from exactree.backends.cpu import HostBackend

MANY_CELLS = 1 << 30


def test_a_late_thread_neither_blocks_the_caller_nor_retains_arrays():
    release = threading.Event()
    with closing(HostBackend(2)) as backend:
        backend.run_jobs(abs, [(1,), (2,)], MANY_CELLS)
        backend._pool.submit(release.wait)
        try:
            array = np.arange(4)
            results = backend.run_jobs(partial(np.add, array), [(1,), (2,)], MANY_CELLS)
            assert [result[0] for result in results] == [1, 2]
            references = [weakref.ref(value) for value in (array, *results)]
            del array, results
            assert [reference() for reference in references] == [None] * 3
        finally:
            release.set()
