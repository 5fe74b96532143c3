"""Chooses the backend that predicts each batch of one input."""

import sys
from contextlib import AbstractContextManager, nullcontext

from exactree import backends
from exactree.backends.base import Backend
from exactree.backends.memory.resources import count_threads
from exactree.errors import BackendError
from exactree.model.model import Model
from exactree.utils.arrays import Array, is_device_array

# These are estimates. None has been measured on a GPU.
_CPU_SECONDS_PER_NODE_VISIT = 2e-9  # on one thread
_UPLOAD_SECONDS_PER_BYTE = 1e-10
_GPU_SECONDS_PER_BATCH = 5e-4
_GPU_START_SECONDS = 1.0  # importing CuPy, and creating the CUDA context
_BYTES_PER_NODE = 80
_NUMPY_ROWS_PER_TREE = 5000  # NumPy's fixed cost for each tree, in rows


class BatchPlacement:
    """Device batches stay on the GPU. Host batches go there under "cuda", if there is one.

    Under "auto" they go there once the time that the GPU would have saved on the input so far
    exceeds the time to start it. The length of a streamed input is not known in advance.
    """

    def __init__(self, model: Model, backend_name: str, n_jobs: int | None) -> None:
        self._model, self._backend_name = model, backend_name
        self._thread_count = count_threads(n_jobs)
        self._may_use_gpu = backend_name in ("auto", "cuda") and backends.may_have_gpu()
        self._gpu: Backend | None = None  # kept between batches, as it holds the uploaded trees
        self._seconds_saved = 0.0

    def open_backend(self, matrix: Array) -> AbstractContextManager[Backend]:
        if is_device_array(matrix) or (self._may_use_gpu and self._prefers_gpu(matrix)):
            try:
                self._gpu = self._gpu or backends.create_backend("cuda", 1)
                return nullcontext(self._gpu)
            except BackendError:
                if is_device_array(matrix):
                    raise
                self._may_use_gpu = False
        name = "cpu" if self._backend_name in ("auto", "cuda") else self._backend_name
        step_count = (len(matrix) + _NUMPY_ROWS_PER_TREE) * len(self._model.trees)
        return backends.open_backend(name, self._thread_count, step_count)

    def _prefers_gpu(self, matrix: Array) -> bool:
        if self._backend_name == "cuda":
            return True
        trees = self._model.trees
        # A tree's depth is at least the logarithm of its size, which is much cheaper to find.
        visit_count = len(matrix) * len(trees) * len(trees[0]).bit_length()
        cpu_seconds = visit_count * _CPU_SECONDS_PER_NODE_VISIT / self._thread_count
        saved = cpu_seconds - matrix.nbytes * _UPLOAD_SECONDS_PER_BYTE - _GPU_SECONDS_PER_BATCH
        if saved <= 0 or self._gpu is not None:
            return saved > 0
        self._seconds_saved += saved
        start_seconds = sum(map(len, trees)) * _BYTES_PER_NODE * _UPLOAD_SECONDS_PER_BYTE
        if "exactree.backends.cuda" not in sys.modules:
            start_seconds += _GPU_START_SECONDS
        return self._seconds_saved > start_seconds
