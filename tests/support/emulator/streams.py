"""Fake streams that defer each copy as long as possible, to expose a missing synchronization."""

from collections import deque
from collections.abc import Callable


class Stream:
    """Kernels run synchronously, so only copies and event waits are ever queued."""

    def __init__(self, non_blocking: bool = False) -> None:
        self._queue: deque[Callable[[], object]] = deque()
        self._n_completed = 0

    def enqueue(self, operation: Callable[[], object]) -> None:
        self._queue.append(operation)

    def record(self) -> "StreamEvent":
        return StreamEvent(self, self._n_completed + len(self._queue))

    def wait_event(self, event: "StreamEvent") -> None:
        self.enqueue(event.synchronize)

    def run_until(self, n_completed: int) -> None:
        while self._n_completed < n_completed:
            self._n_completed += 1
            self._queue.popleft()()


class StreamEvent:
    """An event that completes after the first `n_operations` operations of `stream`."""

    def __init__(self, stream: Stream, n_operations: int) -> None:
        self.synchronize = lambda: stream.run_until(n_operations)


class PinnedMemoryPool:
    def malloc(self, size: int) -> bytearray:
        return bytearray(b"\x7b") * size

    def free_all_blocks(self) -> None:
        """Do nothing, because this pool retains no blocks."""
