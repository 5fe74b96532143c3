"""Every data file is read once, in order, and with the values that its writer stored."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import exactree as xt
from exactree.data import FeatureKind
from exactree.data.io.dispatch import open_source
from exactree.errors import DataError, DataWarning


def compress_zip(content, names=("a.csv", "__MACOSX/._a.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "CSV.GZ": gzip.compress,
    "csv.bz2": bz2.compress,
    "csv.xz": lzma.compress,
    "csv.zip": compress_zip,
    "tsv.zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "csv.lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


def test_compressed_files_of_a_directory_are_all_read(write_file, read_columns, tmp_path):
    for index, (suffix, compress) in enumerate({"csv": bytes, **COMPRESSORS}.items()):
        write_file(compress(b"x,y\n%d,a\n" % index), f"{index}.{suffix}")
    assert read_columns(tmp_path)["x"] == [*range(7)]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_truncated_compressed_file_is_rejected(write_file, read_columns, suffix):
    content = COMPRESSORS[suffix](b"x\n" + b"".join(b"%d\n" % row for row in range(200_000)))
    with pytest.raises(DataError, match=f"Cannot read .*a.{suffix}"):
        read_columns(write_file(content[: len(content) // 2], f"a.{suffix}"))


@pytest.mark.parametrize("name", ["b.csv.7z", "b.csv.1", "b.orc", "b.xlsx", "b.gz", "b.csv.zip"])
def test_an_unreadable_data_file_is_not_skipped(write_file, read_columns, tmp_path, name):
    write_file("x\n1\n")
    write_file(compress_zip(b"x\n1\n", ["1.csv", "2.csv"]), name)
    with pytest.raises(DataError, match=name):
        read_columns(tmp_path)


def test_an_unknown_file_is_skipped_with_a_warning(write_file, read_columns, tmp_path):
    for index, name in enumerate(["a.csv", "b.txt", "README.md", "a.csv.md5"]):
        write_file(f"x\n{index}\n", name)
    with pytest.warns(DataWarning, match=r"unknown format: 'b.txt'\."):
        assert read_columns(tmp_path)["x"] == [0]
    assert read_columns(tmp_path / "*.txt")["x"] == [1]
    (tmp_path / "b.txt").rename(tmp_path / "b.md")
    (tmp_path / "c.csv").symlink_to("absent.csv")
    with pytest.raises(DataError, match=r"Cannot read .*c\.csv"):
        read_columns(tmp_path)


def test_files_are_read_once_in_natural_order(read_columns, tmp_path):
    for index in range(12):
        pq.write_table(pa.table({"x": [index]}), tmp_path / f"part.{index}.parquet")
    (tmp_path / "recent.parquet").symlink_to("part.11.parquet")
    for X in (tmp_path, tmp_path / "part*", [tmp_path, tmp_path / "part.3.parquet", tmp_path]):
        assert read_columns(X)["x"] == [*range(12)]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["02134", "10001"], ["02134", "10001"]),
        (["007", "7"], ["007", "7"]),
        (["7", "10"], [7, 10]),
    ],
)
def test_partition_keys_keep_leading_zeros(write_file, read_columns, tmp_path, keys, expected):
    for key in keys:
        write_file("x\n1\n", f"zip={key}/a.csv")
    assert read_columns(tmp_path)["zip"] == expected
    model = xt.DecisionTreeClassifier().fit({"zip": [7, 10], "x": [1, 1]}, ["low", "high"])
    assert model.predict(tmp_path).tolist() == ["low" if int(key) == 7 else "high" for key in keys]


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text_is_read(read_table, assert_same_data, shop_table, tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": {"city": encoding}}
    pq.write_table(shop_table[:3], tmp_path / "a.parquet", **options)
    pq.write_table(shop_table[3:], tmp_path / "b.parquet")
    assert_same_data(read_table(tmp_path, "label"), read_table(shop_table, "label"))


@pytest.mark.parametrize(
    "values",
    [
        pa.array([datetime(2020, 1, 1), datetime(9999, 12, 31), None, datetime(1, 1, 1)]),
        pa.array([1, 2, None, -1], pa.timestamp("ns")),
    ],
    ids=["distant years", "nanoseconds"],
)
def test_int96_timestamps_are_exact(tmp_path, values):
    table, path = pa.table({"t": values, "y": [*"abcd"]}), tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    source = open_source(path)
    assert source.read(["t"]).columns["t"].chunk(0) == values
    kept = [frame.kept_columns for frame in source.iter_frames({}, ["t"], 2)]
    assert pa.concat_tables(kept)["t"].combine_chunks() == values
    assert xt.DecisionTreeClassifier().fit(table, "y").predict(path).tolist() == [*"abcd"]


def test_a_dataset_never_misreads_int96_timestamps(read_columns, tmp_path):
    times = [datetime(2020, 1, 1), datetime(9999, 12, 31)]
    for index, value in enumerate(times):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(pa.table({"t": [value], "x": [1]}), tmp_path / f"{index}.parquet", **options)
    dataset = ds.dataset(tmp_path)
    for X in (
        dataset,
        ds.dataset([dataset]),
        dataset.scanner(columns={"renamed": ds.field("t")}),
        xt.select_rows(dataset, "t > '2000-01-01'"),
    ):
        with pytest.raises(DataError, match=r"'t' of .*1\.parquet has years outside"):
            read_columns(X)
    assert read_columns(dataset, ["x"]) == {"x": [1, 1]}
    assert read_columns(ds.dataset(tmp_path / "0.parquet"))["t"] == times[:1]
    file_format = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    assert read_columns(ds.dataset(tmp_path, format=file_format))["t"] == times


def test_numeric_categories_in_parquet_equal_the_data_frames(read_table, tmp_path):
    categories = {"a": pd.Categorical([30, 10, 20]), "b": pd.Categorical([3, 1, 2], ordered=True)}
    (frame := pd.DataFrame(categories)).to_parquet(tmp_path / "a.parquet")
    features = read_table(tmp_path, [0, 0, 1]).schema.features
    assert features == read_table(frame).schema.features
    assert [feature.kind for feature in features] == [FeatureKind.CATEGORICAL, FeatureKind.ORDINAL]


def test_a_file_that_is_replaced_during_a_read_is_an_error(shop_table, tmp_path):
    pq.write_table(shop_table, tmp_path / "a.parquet")
    source = open_source(tmp_path)
    pq.write_table(shop_table[:2], tmp_path / "a.parquet")
    with pytest.raises(DataError, match="modified during the read"):
        source.read(["price"])


def test_row_counters_are_excluded_on_every_backend(backend, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "Unnamed: 0": rng.permutation(1000)[:200],
        "key": rng.permutation(200) + 5000,
        "amount": rng.permutation(1000)[:200],
        "repeated": np.append(np.arange(198), [0, 199]),
        "y": rng.integers(2, size=200),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    model = xt.DecisionTreeClassifier(max_depth=1, backend=backend)
    with pytest.warns(DataWarning, match="Excluded column '(key|Unnamed: 0)'"):
        model.fit(path, "y")
    assert [*model.model_.schema.excluded] == ["Unnamed: 0", "key"]
    assert not model.set_params(features=[*columns][:4]).fit(path, "y").model_.schema.excluded


@pytest.mark.parametrize("method", ["save", "report"])
def test_a_model_never_replaces_a_table(write_file, method):
    path, model = write_file("x,y\n1,a\n"), xt.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    with pytest.raises(DataError, match="is a data file"):
        getattr(model, method)(path)
    assert path.read_text() == "x,y\n1,a\n"
