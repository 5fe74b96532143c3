"""Combines the downloads of device arrays that the host does not read until later."""

import numpy as np

from exactree.utils.arrays import Array, get_namespace, is_device_array, to_host

MAX_PENDING_BYTES = 1 << 24


class DeferredDownloads:
    """All arrays must have one dtype, and one shape after the first axis."""

    def __init__(self) -> None:
        self._sources: list[Array] = []
        self._destinations: list[np.ndarray] = []
        self._pending_bytes = 0

    def defer_copy(self, array: Array) -> np.ndarray:
        """Return a host array that equals `array` after the next `flush`."""
        if not is_device_array(array):
            return array
        destination = np.empty(array.shape, array.dtype)
        self._sources.append(array)
        self._destinations.append(destination)
        self._pending_bytes += array.nbytes
        if self._pending_bytes > MAX_PENDING_BYTES:
            self.flush()
        return destination

    def flush(self) -> None:
        """Download the pending arrays in one copy, and release their device memory."""
        if not self._sources:
            return
        values = to_host(get_namespace(self._sources[0]).concatenate(self._sources))
        for destination in self._destinations:
            destination[...], values = values[: len(destination)], values[len(destination) :]
        self._sources, self._destinations, self._pending_bytes = [], [], 0
