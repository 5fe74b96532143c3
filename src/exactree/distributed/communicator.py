"""Sends messages between the workers of one fit, over Dask's worker-to-worker connections."""

import asyncio
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed.core import Status
from distributed.protocol import to_serialize

from exactree.utils.communicator import Communicator, Message

_POLL_INTERVAL_SECONDS = 0.1  # between checks for cancellation


class LostPeerError(ConnectionError):
    """A message could not be delivered."""


class MessageQueues:
    """One worker's incoming messages in one attempt, as a FIFO queue for each sender."""

    def __init__(self, n_senders: int) -> None:
        self.by_sender: list[SimpleQueue[bytes]] = [SimpleQueue() for _ in range(n_senders)]
        self.running_lock = threading.Lock()  # held while the attempt runs on this worker
        self.is_closed = False


class MessageRouter:
    """A worker extension that routes each incoming message to the queues of its attempt."""

    def __init__(self) -> None:
        self.queues_by_attempt: dict[str, MessageQueues] = {}

    @staticmethod
    def from_worker(worker: Any) -> "MessageRouter":
        """Return the router of `worker`, installing it on first use."""
        router = worker.extensions.setdefault("exactree", MessageRouter())
        worker.handlers["exactree_deliver"] = router.deliver_message
        return router

    def deliver_message(self, attempt_id: str, sender: int, message: bytes) -> None:
        if queues := self.queues_by_attempt.get(attempt_id):
            queues.by_sender[sender].put(message)


def open_queues(attempt_id: str, n_senders: int, dask_worker: Any) -> None:
    MessageRouter.from_worker(dask_worker).queues_by_attempt[attempt_id] = MessageQueues(n_senders)


async def close_queues(attempt_id: str, should_wait: bool, dask_worker: Any) -> None:
    """Cancel the attempt at its next exchange. If `should_wait`, wait until it frees its memory."""
    if queues := MessageRouter.from_worker(dask_worker).queues_by_attempt.pop(attempt_id, None):
        queues.is_closed = True
        while should_wait and queues.running_lock.locked():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)


class DaskCommunicator(Communicator):
    """Must be created inside a task. An exchange raises `CancelledError` once that is canceled."""

    def __init__(
        self, worker: Any, attempt_id: str, addresses: list[str], queues: MessageQueues
    ) -> None:
        self._worker, self._attempt_id, self._addresses = worker, attempt_id, addresses
        self._queues, self._task = queues, worker.state.tasks[worker.get_current_task()]
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.bytes_sent = 0

    def all_to_all(self, messages: Sequence[Message]) -> list[Message]:
        other_ranks = [rank for rank in range(self.size) if rank != self.rank]
        payloads = {
            rank: pickle.dumps(messages[rank], pickle.HIGHEST_PROTOCOL) for rank in other_ranks
        }
        self.bytes_sent += sum(map(len, payloads.values()))
        loop = self._worker.loop.asyncio_loop
        self._wait_for(asyncio.run_coroutine_threadsafe(self._send_payloads(payloads), loop).result)
        received = list(messages)
        for rank in other_ranks:
            received[rank] = pickle.loads(self._wait_for(self._queues.by_sender[rank].get))
        return received

    async def _send_payloads(self, payloads: dict[int, bytes]) -> None:
        async def send_payload(rank: int, payload: bytes) -> None:
            address = self._addresses[rank]
            try:
                await self._worker.rpc(address).exactree_deliver(
                    attempt_id=self._attempt_id, sender=self.rank, message=to_serialize(payload)
                )
            except OSError as error:
                raise LostPeerError(f"{self._worker.address} cannot reach {address}") from error

        await asyncio.gather(*map(send_payload, payloads, payloads.values()))

    def _wait_for(self, get_result: Callable[..., Any]) -> Any:
        while self._is_active():
            with suppress(Empty, TimeoutError):
                return get_result(timeout=_POLL_INTERVAL_SECONDS)
        raise CancelledError

    def _is_active(self) -> bool:
        """Dask cancels the task if its client dies, and closes a worker that has no scheduler."""
        is_open = self._worker.status in (Status.running, Status.paused, Status.closing_gracefully)
        return is_open and not self._queues.is_closed and self._task.state != "cancelled"
