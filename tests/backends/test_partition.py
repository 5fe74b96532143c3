"""Every backend, sharded or not, keeps the contracts of `partition` and `partition_columns`."""

from contextlib import closing

import numpy as np
import pytest
from kernel_cases import assert_identical

from exactree.backends import create_backend
from exactree.backends.base import Ranges, create_row_entries, get_row_index
from exactree.backends.sharded import ShardedBackend, gather_entries
from exactree.backends.sharded.stores import ResidentStore, ScratchStore
from exactree.data.columns import ArrayColumns
from exactree.utils.arrays import to_host
from exactree.utils.communicator import SINGLE_PROCESS

N_ROWS, N_FEATURES = 100, 3
ROOT = Ranges(start=np.array([0]), stop=np.array([N_ROWS]))


@pytest.fixture(params=["unsharded", "resident shards", "scratch shards"])
def configured_backend(request, backend):
    with closing(create_backend(backend, 1)) as inner:
        if request.param == "unsharded":
            yield inner
            return
        store = ResidentStore() if request.param == "resident shards" else ScratchStore()
        if inner.is_gpu and isinstance(store, ScratchStore):
            from exactree.backends.cuda.streaming import StreamingStore

            store = StreamingStore(inner.xp, store)
        with closing(store):
            yield ShardedBackend(inner, store, [range(2), range(2, N_FEATURES)], SINGLE_PROCESS)


def read_row_order(backend, sorted_entries):
    entries = gather_entries(backend, sorted_entries, np.arange(N_FEATURES * N_ROWS))
    return get_row_index(entries).astype(np.int64).reshape(N_FEATURES, N_ROWS)


def test_is_gpu_matches_the_array_module(configured_backend, backend):
    assert configured_backend.is_gpu is (backend == "cuda")
    assert configured_backend.is_gpu is (configured_backend.xp is not np)


def test_partition_returns_the_left_count_of_each_segment(configured_backend):
    backend, rows = configured_backend, np.arange(N_ROWS)
    row_branch = np.random.default_rng(0).integers(2, size=N_ROWS, dtype=np.uint8)
    segments = Ranges(start=np.array([0, 40]), stop=np.array([40, N_ROWS]))
    row_indices = create_row_entries(backend.xp, N_ROWS, None)[None]

    row_indices, n_left = backend.partition(row_indices, segments, backend.to_device(row_branch))

    assert n_left.tolist() == [np.sum(row_branch[:40] == 0), np.sum(row_branch[40:] == 0)]
    expected_rows = np.lexsort((row_branch, rows >= 40))
    assert get_row_index(to_host(row_indices))[0].tolist() == expected_rows.tolist()


@pytest.mark.parametrize("preserve_input", [False, True])
def test_partition_columns_is_stable_and_does_not_retain_row_branch(
    configured_backend, preserve_input
):
    backend, rng = configured_backend, np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    host_branch = rng.integers(2, size=N_ROWS, dtype=np.uint8)
    presorted = backend.presort(ArrayColumns(X), None)
    row_branch = backend.to_device(host_branch.copy())

    partitioned = backend.partition_columns(presorted, ROOT, row_branch, preserve_input)
    row_branch[:] = 0

    expected = np.array([np.lexsort((values, host_branch)) for values in X.T])
    assert_identical(read_row_order(backend, partitioned), expected)
    if preserve_input:
        assert_identical(read_row_order(backend, presorted), np.argsort(X.T))
