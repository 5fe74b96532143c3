"""One process's shards of the sorted columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from exactree.backends.sharded.stores import ShardStore
from exactree.utils.arrays import Array

type Operation = Callable[[Array], Array]
"""A partition or compaction: maps a shard's entries to its new entries."""


@dataclass(eq=False)
class Shard[Handle]:
    features: range
    handle: Handle
    pending_operation: Operation | None = None
    owns_handle: bool = True  # otherwise another shard's, which the operation must not overwrite
    overwrites_most: bool = False  # whether the pending operation modifies most entries in place


@dataclass(frozen=True, eq=False)
class ShardedEntries[Handle]:
    store: ShardStore[Handle]
    shape: tuple[int, int]  # (n_features, n_entries), including other processes' features
    local_shards: list[Shard[Handle]]

    def defer_operation(
        self, operation: Operation, n_entries: int, in_place: bool = False, n_moved: int = 0
    ) -> "ShardedEntries[Handle]":
        """Return the result of `operation`, which runs on each shard when that is next fetched.

        A level's partition and its split evaluation therefore share one fetch of each shard.
        `n_moved` is the number of entries per column that an `in_place` operation modifies.
        """
        self.apply_pending(self.local_shards)
        if not in_place:
            self.store.start_generation()
        shards = [
            Shard(
                features=shard.features,
                handle=shard.handle,
                pending_operation=operation,
                owns_handle=in_place,
                overwrites_most=in_place and 2 * n_moved > n_entries,
            )
            for shard in self.local_shards
        ]
        shape = self.shape[0], n_entries
        return ShardedEntries(store=self.store, shape=shape, local_shards=shards)

    def visit_shards(
        self, shards: Sequence[Shard[Handle]], visitor: Callable[[Shard[Handle], Array], None]
    ) -> None:
        """Call `visitor` with each shard and its current entries, while prefetching the next."""
        for index, shard in enumerate(shards):
            is_overwritten = shard.overwrites_most and shard.pending_operation is not None
            fetch = self.store.fetch_to_overwrite if is_overwritten else self.store.fetch
            entries = fetch(shard.handle)
            if index + 1 < len(shards):
                self.store.prefetch(shards[index + 1].handle)
            if shard.pending_operation is not None:
                entries = shard.pending_operation(entries)
                shard.handle = self.store.save(entries, shard.handle if shard.owns_handle else None)
                shard.pending_operation, shard.owns_handle = None, True
            visitor(shard, entries)
            del entries  # free them before the next fetch

    def apply_pending(self, shards: Sequence[Shard[Handle]]) -> None:
        stale_shards = [shard for shard in shards if shard.pending_operation is not None]
        self.visit_shards(stale_shards, lambda *_: None)

    def group_by_shard(self, positions: np.ndarray) -> Iterator[tuple[Handle, np.ndarray, int]]:
        """For each local shard that contains any of `positions`, apply its pending operation.

        Yield its handle, the indices of those `positions`, and the position of its first entry.
        """
        feature = positions // self.shape[1]
        order = np.argsort(feature, kind="stable")
        boundaries = [(shard.features.start, shard.features.stop) for shard in self.local_shards]
        index_ranges = np.searchsorted(feature[order], np.reshape(boundaries, (-1, 2)))
        for shard, (start, stop) in zip(self.local_shards, index_ranges, strict=True):
            if start < stop:
                self.apply_pending([shard])
                yield shard.handle, order[start:stop], shard.features.start * self.shape[1]
