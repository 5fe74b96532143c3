"""A backend whose sorted columns are divided into shards, for out-of-core and distributed fits.

shard   The sorted columns of a range of consecutive features.
store   Where a process keeps its shards between kernel calls: in the backend's memory, in scratch
        files, or in pinned host memory for a GPU.
handle  Identifies one shard in a store.

Partitions and compactions of a shard are deferred until the shard is next fetched.

The row indices, targets, weights and row branches are not sharded, and stay in the backend's
memory. In a distributed fit every process has all of them, and receives the kernels' results for
the other processes' shards through the `Communicator`.
"""

from exactree.backends.sharded.backend import ShardedBackend, gather_entries
from exactree.backends.sharded.shards import ShardedEntries

__all__ = ["ShardedBackend", "ShardedEntries", "gather_entries"]
