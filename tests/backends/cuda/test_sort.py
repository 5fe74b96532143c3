"""The presort on the GPU: transfers, layouts and sizes."""

import numpy as np
import pytest
from kernel_cases import REFERENCE, assert_same_sort_order, draw_edge_values

from exactree.backends.base import Ranges, RowStats, SplitParams
from exactree.backends.criteria import GINI
from exactree.backends.cuda import CudaBackend, transfer
from exactree.data.columns import Column

pytestmark = pytest.mark.sanitizer


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("n_rows", [1, 257])
def test_presort_is_independent_of_strides_and_chunk_size(
    gpu, monkeypatch, dtype, on_device, n_rows
):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 1000)
    X = draw_edge_values(dtype, n_rows * 70, np.random.default_rng(1)).reshape(n_rows, 70)

    def make_columns(matrix):
        views = [*matrix.T[:40], *matrix.T[42::3], *matrix[::-1].T[:3], matrix[:, 7].copy()]
        return list(map(Column, views))

    actual = gpu.presort(make_columns(gpu.to_device(X) if on_device else X), None)
    assert_same_sort_order(actual.get(), REFERENCE.presort(make_columns(X), None))


def test_a_row_major_matrix_is_read_in_one_pass(device_state):
    matrix = np.random.default_rng(0).random((100, 28), np.float32)
    CudaBackend().presort(list(map(Column, matrix.T)), None)
    assert device_state.launch_counts == {"write_keys": 1}


@pytest.mark.parametrize("n_rows", [700, pytest.param(70_000_000, marks=pytest.mark.gpu)])
def test_entry_indices_beyond_32_bits_do_not_overflow(gpu, n_rows):
    xp, n_columns = gpu.xp, 32
    properties = xp.cuda.runtime.getDeviceProperties(xp.cuda.runtime.getDevice())
    if properties["totalGlobalMem"] < 20 * n_rows * n_columns:
        pytest.skip("needs 45 GB of device memory")
    labels = (xp.arange(n_rows) % 2).astype(np.uint16)
    columns = [Column(xp.zeros(n_rows, np.uint8))] * (n_columns - 1) + [Column(labels)]
    entries, half = gpu.presort(columns, labels), n_rows // 2
    root, min_weight = Ranges(start=np.array([0]), stop=np.array([n_rows])), np.ones(1, np.int64)
    node_sums = np.array([[half, half]])
    params = SplitParams(
        criterion=GINI,
        segments=root,
        node_sums=node_sums,
        features=np.arange(n_columns),
        min_rows=1,
        min_weight=min_weight,
        l2_regularization=np.zeros(1),
    )
    splits = gpu.evaluate_splits(entries, params, RowStats(n_classes=2))
    assert (splits.feature[0], splits.position[0]) == (n_columns - 1, half)
    entries, _ = gpu.partition(entries, root, (1 - labels).astype(np.uint8))
    last_left = Ranges(start=np.array([0]), stop=np.array([half])).shift((n_columns - 1) * n_rows)
    assert gpu.sum_segments(entries, last_left, RowStats(n_classes=2)).tolist() == [[0, half]]
