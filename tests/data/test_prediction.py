"""Matching prediction input to a model's schema, reading its targets, and writing results."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exactree.data import open_batches, read_labeled_batches, write_table
from exactree.data.io import base
from exactree.errors import DataError, DataWarning

ALL_FEATURES, NO_FEATURES = np.arange(3), np.arange(0)


@pytest.fixture
def data(read_table, shop_table):
    return read_table(shop_table, "label")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(base, "_MAX_BATCH_ROWS", 4)


def test_columns_are_matched_by_name_whatever_their_type(build_matrix, shop_table, data):
    other = {
        "extra": [[1]] * 6,
        "count": shop_table["count"].cast(pa.float32()).dictionary_encode(),
        "price": shop_table["price"],
        "city": shop_table["city"].cast(pa.large_string()).dictionary_encode(),
    }
    np.testing.assert_array_equal(build_matrix(pa.table(other), data), data.build_matrix({}))


def test_a_boolean_feature_accepts_nulls_and_numbers(read_table, build_matrix):
    data = read_table(pa.array([False, False]))
    assert data.schema.features[0].get_category_names() == ["false", "true"]
    for column in ([True, None, False], [1.0, np.nan, 0.0]):
        np.testing.assert_array_equal(build_matrix(pa.array(column), data)[:, 0], [1, np.nan, 0])


def test_an_all_missing_column_is_compatible_with_any_type(read_table, build_matrix):
    assert np.isnan(build_matrix(pa.array([np.nan]), read_table(pa.array(["a"])))).all()
    assert np.isnan(build_matrix(pa.array(["a"]), read_table(pa.nulls(2)))).all()


def test_unseen_categories_are_missing_and_warn_once(build_matrix, shop_table, data, small_batches):
    table = shop_table.set_column(0, "city", [["Bern", "Oslo", None, "Bern", "Rome", "Kyiv"]])
    with pytest.warns(DataWarning, match="3 in 'city'") as caught:
        codes = build_matrix(table, data)[:, 0]
    assert len(caught) == 1
    np.testing.assert_array_equal(codes, [np.nan, 0, np.nan, np.nan, 1, np.nan])


def test_an_absent_or_mistyped_column_raises_only_if_used(shop_table, data):
    errors = {
        "no column 'count'": shop_table.drop_columns("count"),
        "'count' contains text, but .* trained on numbers": shop_table.set_column(
            2, "count", shop_table["label"]
        ),
    }
    for message, table in errors.items():
        with pytest.raises(DataError, match=message):
            list(open_batches(table, data.schema, ALL_FEATURES, {}))
        (batch,) = open_batches(table, data.schema, NO_FEATURES, {})
        assert len(batch.matrix) == len(table)


def test_without_names_columns_are_matched_by_position(read_table, build_matrix):
    array = np.array([[1.0, 2.0, 3.0]])
    table = pa.table({"a": [1.0], "b": [2.0], "c": [3.0]})
    assert build_matrix(array, read_table(table)).tolist() == [[1, 2, 3]]
    for X in (array, table):
        assert build_matrix(X, read_table(array, ignore=1)).tolist() == [[1, 3]]
    with pytest.raises(DataError, match=r"X has 2 features, but \w+ is expecting 3 features"):
        build_matrix(array[:, :2], read_table(array))


def test_files_stream_in_order_with_kept_columns_untouched(
    shop_table, data, tmp_path, small_batches
):
    table = shop_table.append_column("tags", [[[row] for row in range(6)]])
    pq.write_table(table, path := tmp_path / "a.parquet")
    batches = list(open_batches(path, data.schema, ALL_FEATURES, {}, ["tags", "city"]))
    assert [len(batch.matrix) for batch in batches] == [4, 2]
    assert write_table(tmp_path / "b.parquet", (batch.kept_columns for batch in batches)) == 6
    assert pq.read_table(tmp_path / "b.parquet").equals(table.select(["tags", "city"]))


def test_an_empty_input_yields_one_empty_batch(shop_table, data, tmp_path):
    pq.write_table(shop_table[:0], tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text("city,price,count,label\n")
    empty = [
        shop_table[:0],
        shop_table[:0].to_reader(),
        shop_table[:0].to_pandas(),
        *tmp_path.iterdir(),
    ]
    for X in empty:
        (batch,) = open_batches(X, data.schema, ALL_FEATURES, {}, ["label"])
        assert (batch.matrix.shape, batch.kept_columns.shape) == ((0, 3), (0, 1))


def test_labeled_batches_use_the_models_class_codes(shop_table, data, small_batches):
    labels = ["yes", "no", "maybe", "no", "yes", "yes"]
    table = shop_table.set_column(3, "label", [labels])
    for y, weights in (("label", "count"), (labels, shop_table["count"])):
        batches = list(
            read_labeled_batches(table.to_reader(), y, weights, data.schema, ALL_FEATURES, {})
        )
        assert np.concatenate([batch.target for batch in batches]).tolist() == [1, 0, 2, 0, 1, 1]
        assert (
            np.concatenate([batch.weights for batch in batches]).tolist()
            == shop_table["count"].to_pylist()
        )


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (["no"] * 5, None, "X has 6 rows, but y has 5"),
        (["no"] * 7, None, "X has 6 rows, but y has 7"),
        ("city", None, "'city' is missing"),
        ("count", None, "'count' contains numbers"),
        ("label", [0] * 6, "weights are zero"),
    ],
)
def test_labeled_batches_reject_invalid_targets_and_weights(
    shop_table, data, small_batches, y, weights, message
):
    with pytest.raises(DataError, match=message):
        list(
            read_labeled_batches(shop_table.to_reader(), y, weights, data.schema, ALL_FEATURES, {})
        )


def test_csv_output_escapes_spreadsheet_formulas(tmp_path):
    texts = ["=1+1", "@a", "-2+3", "-5", 'say "hi",\nthen']
    table = pa.table({"=name": pa.array(texts).dictionary_encode(), "n": [-1.5] * 5})
    write_table(path := tmp_path / "a.csv", [table])
    with path.open(newline="") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'@a", "'-2+3", "-5", texts[-1])
    assert set(numbers[1:]) == {"-1.5"}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failed_write_leaves_no_file(shop_table, tmp_path, name):
    def generate_batches():
        yield shop_table
        raise DataError("stop")

    with pytest.raises(DataError, match="stop"):
        write_table(tmp_path / name, generate_batches())
    assert not list(tmp_path.iterdir())
