"""Storage for shards between kernel calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakSet, ref

import numpy as np

from exactree.backends.base import Ranges
from exactree.data.spill import ScratchFile, SpilledArray
from exactree.utils.arrays import Array, get_namespace, to_host


class ShardStore[Handle](ABC):
    """Holds the entries of shards. `Handle` is the type that identifies a shard in this store."""

    @abstractmethod
    def save(self, entries: Array, handle: Handle | None = None) -> Handle:
        """Store `entries` under a new handle, or under the `handle` that they were fetched from."""

    @abstractmethod
    def fetch(self, handle: Handle) -> Array:
        """Return a shard's entries in memory that the kernels can read and write."""

    def save_all(self, shards: Iterable[Array]) -> list[Handle]:
        """Store each of `shards`, which are computed one at a time, under a new handle."""
        return list(map(self.save, shards))

    def fetch_to_overwrite(self, handle: Handle) -> Array:
        """Fetch a shard, most of whose entries will be modified in place."""
        return self.fetch(handle)

    def start_generation(self) -> None:  # noqa: B027
        """Declare that the handles created from now on will be released together."""

    def prefetch(self, handle: Handle) -> None:  # noqa: B027
        """Start loading the shard that will be fetched next."""

    def fetch_ranges(self, handle: Handle, ranges: Ranges) -> tuple[Array, Ranges]:
        """Return an array with at least the entries of `ranges`, and their ranges in that array."""
        return self.fetch(handle), ranges

    def gather_entries(self, handle: Handle, positions: np.ndarray) -> np.ndarray:
        """Return, on the host, the entries at `positions` of the flattened shard."""
        entries = self.fetch(handle)
        return to_host(entries.reshape(-1)[get_namespace(entries).asarray(positions)])

    def close(self) -> None:  # noqa: B027
        """Release the storage of all handles."""


class ResidentStore(ShardStore[Array]):
    """Keeps shards in the backend's own memory, so a handle is the array itself."""

    def save(self, entries: Array, handle: Array | None = None) -> Array:
        return entries

    def fetch(self, handle: Array) -> Array:
        return handle


class ScratchStore(ShardStore[SpilledArray]):
    """Keeps shards in scratch files and maps one at a time. Kernels write through the mapping."""

    def __init__(self) -> None:
        self._files: WeakSet[ScratchFile] = WeakSet()  # a file lives as long as any of its handles
        self._current_file: ScratchFile | None = None
        self._get_last_mapping: Callable[[], np.ndarray | None] = lambda: None

    def start_generation(self) -> None:
        self._current_file = None

    def save(self, entries: np.ndarray, handle: SpilledArray | None = None) -> SpilledArray:
        if handle is None:
            self._current_file = self._current_file or ScratchFile()
            self._files.add(self._current_file)
            return self._current_file.append(entries)
        if entries is not self._get_last_mapping():  # otherwise they were modified in place
            handle.open()[:] = entries
        return handle

    def save_all(self, shards: Iterable[np.ndarray]) -> list[SpilledArray]:
        """Write each shard while the next one is computed, so that at most two are in memory."""
        writes: list[Future[SpilledArray]] = []
        with ThreadPoolExecutor(1, "exactree") as pool:
            for entries in shards:
                if writes:
                    writes[-1].result()
                writes.append(pool.submit(self.save, entries))
                del entries
        return [write.result() for write in writes]

    def fetch(self, handle: SpilledArray) -> np.ndarray:
        self._get_last_mapping = ref(entries := handle.open())
        return entries

    def fetch_to_overwrite(self, handle: SpilledArray) -> np.ndarray:
        self._get_last_mapping = ref(entries := handle.open(will_overwrite=True))
        return entries

    def close(self) -> None:
        for file in self._files:
            file.close()
