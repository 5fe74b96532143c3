"""An all-reduce of the processes' changes to `row_branch`, sent as bit planes."""

from typing import NamedTuple

import numpy as np

from exactree.backends.base import Backend
from exactree.utils.arrays import Array, to_host
from exactree.utils.communicator import Communicator

type BitPlanes = list[np.ndarray]
"""Bit 0 of every row, packed in bytes; then bit 1, and so on up to the highest bit that is set."""

_MIN_ROWS_FOR_REDUCE_SCATTER = 1 << 15  # for fewer, a second collective costs more than it saves


class _SparsePlane(NamedTuple):
    """Some bytes of a bit plane. All other bytes are 0."""

    indices: np.ndarray | slice
    values: np.ndarray


def all_reduce_branches(
    backend: Backend, communicator: Communicator, previous_branch: Array, row_branch: Array
) -> None:
    """Apply every process's changes to `row_branch`, which was `previous_branch` on all of them.

    No two processes may change the same row. Only the planes with a flipped bit are sent, which is
    one bit per row if the branches are 0 and 1.
    """
    xp, flipped, n_bytes = backend.xp, previous_branch ^ row_branch, -(-len(row_branch) // 8)
    bit_masks = [np.uint8(1 << bit) for bit in range(int(flipped.max()).bit_length())]
    local_planes = [to_host(xp.packbits(flipped & mask)) for mask in bit_masks]
    if communicator.size == 2 or len(row_branch) < _MIN_ROWS_FOR_REDUCE_SCATTER:
        planes_by_rank = communicator.all_gather([*map(_compress_plane, local_planes)])
        union = _merge_planes(planes_by_rank, n_bytes)
    else:
        union = _merge_by_reduce_scatter(communicator, local_planes, n_bytes)
    for bit, plane in enumerate(union):
        remote_plane = plane[:n_bytes] ^ local_planes[bit] if bit < len(local_planes) else plane
        if remote_plane.any():
            is_flipped = xp.unpackbits(backend.to_device(remote_plane))[: len(row_branch)]
            row_branch ^= is_flipped * np.uint8(1 << bit) if bit else is_flipped


def _merge_by_reduce_scatter(
    communicator: Communicator, local_planes: BitPlanes, n_bytes: int
) -> BitPlanes:
    """Each rank merges and sends one chunk, so its traffic does not grow with the rank count."""
    chunk_size = -(-n_bytes // communicator.size)
    chunks = [
        slice(rank * chunk_size, (rank + 1) * chunk_size) for rank in range(communicator.size)
    ]
    messages = [[_compress_plane(plane[chunk]) for plane in local_planes] for chunk in chunks]
    merged_chunk = _merge_planes(communicator.all_to_all(messages), chunk_size)
    planes_by_rank = communicator.all_gather([*map(_compress_plane, merged_chunk)])
    union = np.zeros((max(map(len, planes_by_rank)), chunk_size * communicator.size), np.uint8)
    for chunk, planes in zip(chunks, planes_by_rank, strict=True):
        _set_bits(union[:, chunk], planes)
    return list(union)


def _merge_planes(planes_by_rank: list[list[_SparsePlane]], n_bytes: int) -> BitPlanes:
    union = np.zeros((max(map(len, planes_by_rank)), n_bytes), np.uint8)
    for planes in planes_by_rank:
        _set_bits(union, planes)
    return list(union)


def _set_bits(union: np.ndarray, planes: list[_SparsePlane]) -> None:
    for merged, plane in zip(union, planes, strict=False):
        merged[plane.indices] |= plane.values


def _compress_plane(plane: np.ndarray) -> _SparsePlane:
    if 5 * np.count_nonzero(plane) >= len(plane):  # a byte and its uint32 index take 5 bytes
        return _SparsePlane(indices=slice(len(plane)), values=plane)
    indices = np.flatnonzero(plane).astype(np.uint32)
    return _SparsePlane(indices=indices, values=plane[indices])
