"""The sorted columns of the whole training table, computed once for each fit."""

import threading
from collections.abc import Callable
from copy import copy
from typing import Any, Self, cast

import numpy as np

from exactree.backends.base import MISSING_KEY, Backend, create_row_entries, get_key
from exactree.backends.cpu import HostBackend
from exactree.backends.histograms import HistogramBackend
from exactree.backends.sharded import ShardedEntries, gather_entries
from exactree.data import TrainingData
from exactree.data.columns import ArrayColumns
from exactree.utils.arrays import Array, allocate_aligned, to_host

_ENTRIES, _HAS_MISSING = "sorted columns", "has missing"  # keys of the cache
_CACHED_CELLS = 1 << 16  # that are transposed at a time


class Presort:
    """A table's sorted columns, shared by all the folds, trees and boosting rounds of a fit."""

    def __init__(self, backend: Backend, data: TrainingData) -> None:
        self.backend, self.data = backend, data
        self._fit_backend = backend  # has all the threads, which wait while one fills the cache
        self.target = backend.to_device(data.target)
        classes = data.schema.target.classes
        self.n_classes = 0 if classes is None else len(classes)
        self.is_categorical = data.schema.is_categorical
        self._class_bits = self.target if self.n_classes == 2 else None
        self._cache: dict[str, Any] = {}
        self._cache_lock = threading.RLock()
        # Some trees on the host need no sorted columns, so there they are computed on first use.
        is_lazy = isinstance(backend, HostBackend)
        self.is_sharded = not is_lazy and isinstance(self.borrow_entries(), ShardedEntries)

    @property
    def feature_has_missing(self) -> np.ndarray:
        if _HAS_MISSING not in self._cache:
            self.borrow_entries()
        return self._cache[_HAS_MISSING]

    @property
    def has_missing(self) -> bool:
        return bool(self.feature_has_missing.any())

    def borrow_entries(self) -> Array | ShardedEntries:
        """Return the sorted columns, which the caller must not modify."""
        if (entries := self.get_or_compute(_ENTRIES, self._sort_columns)) is None:
            raise RuntimeError("The sorted columns were already transferred by take_entries().")
        return entries

    def take_entries(self) -> Array | ShardedEntries:
        """Transfer ownership of the sorted columns to the caller, which may overwrite them.

        This saves a copy of the table when no further tree will be grown from the presort.
        """
        entries = self.borrow_entries()
        self.free_entries()
        return entries

    def free_entries(self) -> None:
        self._cache[_ENTRIES] = None

    def _sort_columns(self) -> Array | ShardedEntries:
        entries = self._fit_backend.presort(self.data.columns, self._class_bits)
        last_positions = np.arange(1, len(self.is_categorical) + 1) * self.data.n_rows - 1
        last_keys = get_key(gather_entries(self._fit_backend, entries, last_positions))
        self._cache[_HAS_MISSING] = last_keys == MISSING_KEY
        return entries

    def create_row_indices(self, row_mask: Array | None) -> Array:
        """Return the `row_indices` of a root that has the rows of `row_mask`, or all rows."""
        entries = create_row_entries(self.backend.xp, self.data.n_rows, self._class_bits)[None]
        return entries if row_mask is None else self.backend.compact(entries, row_mask)

    def get_or_compute[Value](self, name: str, compute: Callable[[], Value]) -> Value:
        """Return the value that the fit has cached under `name`, computing it on first use."""
        with self._cache_lock:
            if name not in self._cache:
                self._cache[name] = compute()
            return self._cache[name]

    def get_thread_buffer(self, name: str, shape: tuple[int, ...], dtype: type) -> Array:
        """Return an array that this thread's trees reuse, which saves them its page faults."""
        return self.get_or_compute(
            f"{name} {shape} of thread {threading.get_ident()}",
            lambda: allocate_aligned(shape, dtype, self.backend.xp),
        )

    def get_row_keys(self) -> Array:
        """Return `HistogramBackend.compute_row_keys` of the sorted columns."""
        return self.get_or_compute("row keys", self._compute_row_keys)

    def get_row_major_keys(self) -> np.ndarray:
        """Return keys below 2^31 or missing, with a row's keys adjacent. Requires Numba."""
        return self.get_or_compute("row-major keys", self._compute_row_major_keys)

    @property
    def can_skip_sort(self) -> bool:
        """Whether `get_row_major_keys` is unlikely to need the sorted columns."""
        from exactree.backends.numba.equalize import has_continuous_floats

        return self.get_or_compute(
            "is continuous", lambda: has_continuous_floats(self.data.columns)
        )

    def _compute_row_major_keys(self) -> np.ndarray:
        from exactree.backends.numba.equalize import compute_equalized_keys

        backend = cast(HostBackend, self._fit_backend)
        if self.can_skip_sort:
            values = to_host(cast(ArrayColumns, self.data.columns).array)
            if (out := compute_equalized_keys(backend, values)) is not None:
                return out
        keys = self._compute_row_keys()
        out = np.empty(keys.shape[::-1], keys.dtype)
        n_rows = max(_CACHED_CELLS // len(keys), 64)
        blocks = (slice(start, start + n_rows) for start in range(0, len(out), n_rows))
        jobs = [(out[rows], keys[:, rows].T) for rows in blocks]
        backend.run_jobs(np.copyto, jobs, out.size)
        return out

    def _compute_row_keys(self) -> Array:
        entries = self.borrow_entries()
        assert not isinstance(entries, ShardedEntries)
        return cast(HistogramBackend, self._fit_backend).compute_row_keys(entries)

    def copy_for_prediction(self, data: TrainingData) -> Self:
        """Return a copy whose rows have the values of `data`. It cannot grow a tree."""
        presort = copy(self)
        presort.data, presort._cache = data, {_ENTRIES: None}
        return presort

    def copy_with_backend(self, backend: Backend) -> Self:
        """Return a shallow copy for another thread's `backend`, of the same type as this one's."""
        presort = copy(self)
        presort.backend = backend
        return presort
