"""Every container of the same table gives the same columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from exactree.data import FeatureKind, open_batches
from exactree.errors import DataError, DataWarning

NUMBERS = np.array([[0.0, 1.5], [2.0, 0.0], [np.nan, -3.0]])
TABLE_CONVERTERS = {
    "pandas": lambda table: table.to_pandas(),
    "pandas objects": lambda table: table.to_pandas().astype(object),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas categories": lambda table: table.to_pandas(categories=["city", "label"]),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars lazy": lambda table: pl.from_arrow(table).lazy(),
    "polars categories": lambda table: pl.from_arrow(table).cast({"city": pl.Categorical}),
    "batch": lambda table: table.to_batches()[0],
    "stream": lambda table: table.to_reader(max_chunksize=4),
    "dataset": ds.dataset,
    "scanner": lambda table: ds.dataset(table).scanner(),
    "dict": lambda table: table.to_pydict(),
}
ARRAY_CONVERTERS = {
    "list": np.ndarray.tolist,
    "objects": lambda array: array.astype(object),
    "big-endian": lambda array: array.astype(">f8"),
    "masked": lambda array: np.ma.array(np.nan_to_num(array), mask=np.isnan(array)),
    "frame": pd.DataFrame,
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
}


@pytest.mark.parametrize("convert", TABLE_CONVERTERS.values(), ids=TABLE_CONVERTERS)
def test_tables_of_every_library_give_the_same_data(
    read_table, build_matrix, assert_same_data, shop_table, convert
):
    expected = read_table(shop_table, "label")
    assert_same_data(read_table(convert(shop_table), "label"), expected)
    np.testing.assert_array_equal(
        build_matrix(convert(shop_table), expected), expected.build_matrix({})
    )


@pytest.mark.parametrize("convert", ARRAY_CONVERTERS.values(), ids=ARRAY_CONVERTERS)
def test_arrays_of_every_kind_give_the_same_data(
    read_table, build_matrix, assert_same_data, convert
):
    expected = read_table(NUMBERS)
    assert_same_data(read_table(convert(NUMBERS)), expected)
    np.testing.assert_array_equal(build_matrix(convert(NUMBERS), expected), NUMBERS)


def test_numbers_are_not_copied(read_table):
    data = read_table(NUMBERS)
    assert np.shares_memory(data.columns[1].values, NUMBERS)
    assert (
        data.build_matrix({}) is next(open_batches(NUMBERS, data.schema, [0], {})).matrix is NUMBERS
    )
    ticks = np.arange(5)
    timestamps = pa.array(ticks).view(pa.timestamp("s"))
    assert np.shares_memory(read_table(timestamps[1:]).columns[0].values, ticks)


def test_lists_keep_the_type_of_each_column(read_table):
    data = read_table([["a", 2**60 + 1, 0.5, 2**70], ["b", 3, None, 2**70 + 1]])
    assert data.schema.features[0].categories == ("a", "b")
    assert data.columns[1].values.tolist() == [2**60 + 1, 3]
    assert data.columns[3].values.tolist() == [0, 1]
    assert read_table([[2**60 + 1, 0.5]]).columns[0].values.tolist() == [2**60 + 1]


def test_ordered_categories_of_data_frames_are_ordinal(read_table, tmp_path):
    order = ["low", "mid", "high"]
    frame = pd.DataFrame({"x": pd.Categorical(["high", "low"], order, ordered=True)})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    enum = pl.DataFrame({"x": pl.Series(["high", "low"], dtype=pl.Enum(order))})
    for X in (frame, enum, tmp_path / "a.parquet"):
        (feature,) = read_table(X, [0, 1]).schema.features
        assert (feature.kind, feature.categories) == (FeatureKind.ORDINAL, tuple(order))
    bins = pd.DataFrame({"x": pd.cut([1, 20], [0, 5, 10, 50])})
    assert read_table(bins).schema.features[0].categories == ("(0, 5]", "(5, 10]", "(10, 50]")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros(2), "Reshape your data"),
        (pd.Series([1, 2]), "Reshape your data"),
        (np.zeros((2, 1), complex), "Complex data not supported"),
        (np.zeros((2, 0)), r"0 feature\(s\) \(shape=\(2, 0\)\) while a minimum of 1 is required."),
        (np.zeros((0, 2)), "no rows"),
        ([[1, 2], [3]], "differ in length"),
        ([[{"a": 1}], [1.0]], "argument must be .* string.* number"),
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows"),
        (None, "Cannot read a NoneType"),
        ("ftp://server/a.parquet", "ftp:// is not supported"),
        ("no/such/file.parquet", "no such file"),
    ],
)
def test_an_invalid_table_is_rejected(read_table, X, message):
    with pytest.raises(DataError, match=message):
        read_table(X, [0, 1])


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


@pytest.mark.parametrize("write", [pq.write_table, write_ipc, write_stream])
def test_file_lists_globs_and_directories_give_the_same_data(
    read_table, build_matrix, assert_same_data, shop_table, tmp_path, write
):
    directory = tmp_path / "[data]"
    (directory / "_temporary").mkdir(parents=True)
    for name in ("_SUCCESS", ".part-0.crc", "README.md", "_temporary/part-9.parquet"):
        (directory / name).write_text("not data")
    paths = [directory / f"part-{index}" for index in range(3)]
    for path, part in zip(paths, (shop_table[:5], shop_table[:0], shop_table[5:]), strict=True):
        write(part, path)
    expected = read_table(shop_table, "label")
    for X in (directory, paths, f"{directory}/*"):
        assert_same_data(read_table(X, "label"), expected)
        np.testing.assert_array_equal(build_matrix(X, expected), expected.build_matrix({}))


@pytest.mark.parametrize(("name", "write"), [("a.parquet", pq.write_table), ("a.ipc", write_ipc)])
def test_the_error_for_a_truncated_file_includes_its_path(
    read_table, shop_table, tmp_path, name, write
):
    write(shop_table, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        read_table(tmp_path, "label")


def test_partition_keys_are_columns(read_table, build_matrix, tmp_path):
    table = pa.table({"month": [2, 10, None], "to": ["a/b", "é", "c"], "y": [0, 1, 2]})
    directory = tmp_path / "run=1"
    pq.write_to_dataset(table, directory, partition_cols=["month", "to"])
    expected = read_table(table, "y")
    paths = [next(directory.glob(f"month={prefix}*/*/*")) for prefix in "21_"]
    for X in (directory, f"{directory}/**/*.parquet", paths):
        assert read_table(X, "y").schema == expected.schema
        np.testing.assert_array_equal(build_matrix(X, expected), expected.build_matrix({}))


def test_files_with_compatible_schemas_are_concatenated_without_loss(
    read_table, assert_same_data, tmp_path
):
    first = {"n": pa.array([1], "int8"), "t": pa.array(["a"]).dictionary_encode(), "e": [None]}
    second = {"e": ["x"], "t": pa.array(["b"], "large_string"), "n": [2.5], "new.one": [7]}
    pq.write_table(pa.table(first), tmp_path / "1.parquet")
    pq.write_table(pa.table(second), tmp_path / "2.parquet")
    expected = pa.table({"n": [1, 2.5], "t": ["a", "b"], "e": [None, "x"], "new.one": [None, 7]})
    with pytest.warns(DataWarning, match="1 of 2 files.* have no column 'new.one'"):
        assert_same_data(read_table(tmp_path, [0, 0]), read_table(expected))
    for other, message in (
        ("text", "'n' has type int8 in .*1.parquet"),
        (2**60 + 1, "cannot represent all"),
    ):
        pq.write_table(pa.table({"n": [other]}), tmp_path / "3.parquet")
        with pytest.raises(DataError, match=message):
            read_table(tmp_path, [0, 0, 0], features="n")


@pytest.mark.parametrize("index", [pd.Index([9, 3, 5]), pd.Index([9, 3, 5], name="key")])
def test_a_saved_index_is_not_a_feature(read_table, tmp_path, index):
    pd.DataFrame({"x": [1, 2, 3]}, index).to_parquet(tmp_path / "a.parquet")
    assert [feature.name for feature in read_table(tmp_path, [0, 0, 1]).schema.features] == ["x"]
