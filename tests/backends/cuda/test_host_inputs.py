"""Host tables and Parquet files on the GPU: overlapped reading, and where batches are predicted."""

import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import assert_same_model, make_dataset

from exactree import DataError, DecisionTreeClassifier, RandomForestClassifier
from exactree.backends.cuda.launch import KernelModule
from exactree.data.feature_reader import PREFIX_ROWS
from exactree.data.io.arrow_files import ParquetFile
from exactree.model import placement

DATASET = make_dataset(3, 500, 2, n_categories=4)


@pytest.fixture
def parquet_path(tmp_path):
    path = tmp_path / "train.parquet"
    table = DATASET.X.append_column("y", pa.array(DATASET.y))
    pq.write_table(table, path, row_group_size=200, write_page_checksum=True)
    return path


@pytest.mark.parametrize("target", ["y", DATASET.y], ids=["column", "array"])
def test_parquet_gives_the_model_of_its_table(cuda, parquet_path, target):
    model = DecisionTreeClassifier(max_depth=4, backend="cuda", features=DATASET.X.column_names)
    expected = DecisionTreeClassifier(max_depth=4, backend="numpy").fit(DATASET.X, DATASET.y)
    assert_same_model(model.fit(parquet_path, target), expected)
    assert model.model_.schema.features == expected.model_.schema.features


def test_the_gpu_starts_before_the_last_column_is_decoded(cuda, parquet_path, monkeypatch):
    gpu_started = threading.Event()
    read_tables, launch = ParquetFile.iter_tables, KernelModule.launch

    def read_after_gpu_starts(file, names, size):
        is_prefix = size == PREFIX_ROWS  # read first, to find the columns that number the rows
        assert is_prefix or "wide" not in names or gpu_started.wait(60)
        return read_tables(file, names, size)

    def record_launch(*arguments):
        gpu_started.set()
        launch(*arguments)

    monkeypatch.setattr(ParquetFile, "iter_tables", read_after_gpu_starts)
    monkeypatch.setattr(KernelModule, "launch", record_launch)
    model = DecisionTreeClassifier(max_depth=1, backend="cuda").fit(parquet_path, "y")
    assert model.get_depth() == 1


def test_a_corrupt_column_fails_the_fit_with_the_file_name(cuda, parquet_path):
    content = bytearray(parquet_path.read_bytes())
    content[pq.read_metadata(parquet_path).row_group(0).column(0).data_page_offset - 10] ^= 0xFF
    parquet_path.write_bytes(content)
    with pytest.raises(DataError, match=r"train\.parquet"):
        DecisionTreeClassifier(backend="cuda").fit(parquet_path, "y")


@pytest.fixture
def forest():
    return RandomForestClassifier(3, max_depth=4, backend="numpy").fit(DATASET.X, DATASET.y)


def test_backend_cuda_predicts_host_rows_on_the_gpu(
    device_state, forest, parquet_path, monkeypatch
):
    expected = forest.predict_proba(DATASET.X)
    monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 100)
    forest.set_params(backend="cuda")
    np.testing.assert_array_equal(forest.predict_proba(parquet_path), expected)
    assert device_state.launch_counts["accumulate_predictions"] == 5


def test_backend_cuda_predicts_on_the_cpu_where_there_is_no_gpu(device_state, forest, monkeypatch):
    expected = forest.predict_proba(DATASET.X)
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", lambda: 0)
    np.testing.assert_array_equal(
        forest.set_params(backend="cuda").predict_proba(DATASET.X), expected
    )
    assert not device_state.launch_counts


def test_auto_predicts_on_the_gpu_only_where_that_is_faster(device_state, forest, monkeypatch):
    expected = forest.set_params(backend="auto").predict_proba(DATASET.X)
    assert not device_state.launch_counts
    monkeypatch.setattr(placement, "_CPU_SECONDS_PER_NODE_VISIT", 1.0)
    np.testing.assert_array_equal(forest.predict_proba(DATASET.X), expected)
    assert device_state.launch_counts["accumulate_predictions"] == 1
