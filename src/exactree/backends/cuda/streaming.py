"""Streams feature shards from the host through the GPU.

    upload stream    | shard 1 | shard 2                  | shard 3                  |
    kernel stream              | partition 1 | evaluate 1 | partition 2 | evaluate 2 |
    download stream                          | shard 1                  | shard 2

A copy overlaps the other streams only if its host buffer is pinned.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from exactree.backends.base import Ranges
from exactree.backends.cuda.transfer import to_device
from exactree.backends.sharded.stores import ScratchStore, ShardStore
from exactree.data.spill import SpilledArray
from exactree.utils.arrays import Array, compute_offsets, concatenate_ranges, to_host

# From this mean range size, a slice per range is faster than an index per entry.
_MIN_SLICED_RANGE_SIZE = 1 << 10

type HostHandle = np.ndarray | SpilledArray
"""A shard in pinned memory, or in a scratch file."""


class _Transfer(NamedTuple):
    """An asynchronous copy. It references both buffers, so that no pool reuses them meanwhile."""

    handle: HostHandle
    host_array: np.ndarray
    device_array: Array
    completion_event: Any


class StreamingStore(ShardStore[HostHandle]):
    """Keeps shards in pinned memory or, if `scratch` is not None, in its files."""

    def __init__(self, xp: ModuleType, scratch: ScratchStore | None) -> None:
        self._xp, self._scratch = xp, scratch
        # CuPy's default pinned pool would retain the memory after the fit.
        self._pinned_pool = xp.cuda.PinnedMemoryPool()
        self._upload_stream = xp.cuda.Stream(non_blocking=True)
        self._download_stream = xp.cuda.Stream(non_blocking=True)
        self._pending_upload: _Transfer | None = None
        self._pending_download: _Transfer | None = None

    def start_generation(self) -> None:
        if self._scratch is not None:
            self._scratch.start_generation()

    def save(self, entries: Array, handle: HostHandle | None = None) -> HostHandle:
        if self._scratch is not None:
            assert not isinstance(handle, np.ndarray)
            return self._scratch.save(to_host(entries), handle)
        assert not isinstance(handle, SpilledArray)
        if handle is None:
            buffer = self._pinned_pool.malloc(entries.nbytes)
            handle = np.ndarray(entries.shape, entries.dtype, buffer)
        self._finish_download()
        stream = self._download_stream
        self._order_after_kernels(stream)
        entries.get(stream=stream, out=handle, blocking=False)  # type: ignore[attr-defined]
        self._pending_download = _Transfer(
            handle=handle, host_array=handle, device_array=entries, completion_event=stream.record()
        )
        return handle

    def prefetch(self, handle: HostHandle) -> None:
        self._finish_upload()
        host_array, stream = self._get_host_array(handle), self._upload_stream
        entries = self._xp.empty(host_array.shape, host_array.dtype)
        self._order_after_kernels(stream)  # queued kernels may still use the pool's reused block
        entries.set(host_array, stream=stream)
        self._pending_upload = _Transfer(
            handle=handle,
            host_array=host_array,
            device_array=entries,
            completion_event=stream.record(),
        )

    def fetch(self, handle: HostHandle) -> Array:
        if self._pending_upload is None or self._pending_upload.handle is not handle:
            self.prefetch(handle)
        entries = self._finish_upload()
        assert entries is not None
        return entries

    def fetch_ranges(self, handle: HostHandle, ranges: Ranges) -> tuple[Array, Ranges]:
        """Upload only the entries of `ranges`, unless they are more than half of the shard."""
        entries, offsets = self._get_host_array(handle).reshape(-1), compute_offsets(ranges.sizes)
        if 2 * offsets[-1] > len(entries):
            return self.fetch(handle), ranges
        if offsets[-1] < _MIN_SLICED_RANGE_SIZE * len(ranges):
            selected = entries[concatenate_ranges(ranges.start, ranges.sizes)]
        else:
            selected = np.concatenate([entries[s] for s in map(slice, ranges.start, ranges.stop)])
        return to_device(self._xp, selected)[None], Ranges(start=offsets[:-1], stop=offsets[1:])

    def gather_entries(self, handle: HostHandle, positions: np.ndarray) -> np.ndarray:
        return self._get_host_array(handle).reshape(-1)[positions]

    def close(self) -> None:
        self._finish_upload()
        self._finish_download()
        if self._scratch is not None:
            self._scratch.close()
        self._pinned_pool.free_all_blocks()

    def _get_host_array(self, handle: HostHandle) -> np.ndarray:
        """Return the shard's entries on the host, after any download to them has finished."""
        if self._pending_download is not None and self._pending_download.handle is handle:
            self._finish_download()
        if isinstance(handle, np.ndarray):
            return handle
        assert self._scratch is not None
        return self._scratch.fetch(handle)

    def _order_after_kernels(self, stream: Any) -> None:
        """Make `stream` wait for the work that is queued on the current stream."""
        stream.wait_event(self._xp.cuda.get_current_stream().record())

    def _finish_upload(self) -> Array | None:
        transfer, self._pending_upload = self._pending_upload, None
        return _wait_for_transfer(transfer)

    def _finish_download(self) -> None:
        transfer, self._pending_download = self._pending_download, None
        _wait_for_transfer(transfer)


def _wait_for_transfer(transfer: _Transfer | None) -> Array | None:
    """Block until `transfer` completes, and return its device array."""
    if transfer is None:
        return None
    transfer.completion_event.synchronize()
    return transfer.device_array
