"""Collective operations among the processes that each hold a shard of a table's features."""

from collections.abc import Sequence
from typing import TypeVar

Message = TypeVar("Message")


class Communicator:
    """The communicator of a single process. A subclass connects several by overriding `all_to_all`.

    All processes run the same fit, so they call the same collective operations in the same order.
    """

    rank, size = 0, 1

    def all_to_all(self, messages: Sequence[Message]) -> list[Message]:
        """Send `messages[rank]` to each rank, and return the message received from each."""
        return list(messages)

    def all_gather(self, message: Message) -> list[Message]:
        """Return every rank's `message`, in rank order."""
        return self.all_to_all([message] * self.size)

    def all_gather_concat(self, items: list[Message]) -> list[Message]:
        """Return the concatenation of every rank's `items`, in rank order."""
        return [item for rank_items in self.all_gather(items) for item in rank_items]

    def get_local_slice(self, n_items: int) -> slice:
        """Return this rank's slice of `n_items` items that are divided evenly among the ranks."""
        return slice(n_items * self.rank // self.size, n_items * (self.rank + 1) // self.size)


SINGLE_PROCESS = Communicator()
