"""Roles, categories, targets and weights."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.exceptions import DataConversionWarning

from exactree.data import ColumnRoles, FeatureKind, read_training_data, validation
from exactree.errors import DataError, DataWarning

X = np.arange(8.0).reshape(4, 2)
Y = [0, 1, 0, 1]


def get_feature_names(data):
    return [feature.name for feature in data.schema.features]


def make_dictionary_array(indices, values, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), values, ordered=ordered)


def test_codes_do_not_depend_on_the_dictionary_encoding(read_table, assert_same_data):
    chunks = [
        make_dictionary_array([0, 2, 1, None, 3], ["é", "unused", "b", None])[1:].take([0, 2, 3]),
        make_dictionary_array([], ["z"]),
        make_dictionary_array([1, 0, 2], ["B", "é", "é"]),
    ]
    data = read_table(pa.chunked_array(chunks))
    assert_same_data(data, read_table(pa.array(["b", None, None, "é", "B", "é"])))
    assert data.schema.features[0].categories == ("B", "b", "é")
    assert data.get_codes(np.zeros(3, int), np.array([0, 3, 4])).tolist() == [1, 2, 0]


@pytest.mark.parametrize("arrow_type", [pa.int16(), pa.float32(), pa.bool_(), pa.decimal128(22, 1)])
def test_slices_and_empty_chunks_equal_the_contiguous_column(
    read_table, assert_same_data, arrow_type
):
    array = pa.array([1, 0, None] * 7).cast(arrow_type)
    chunked = pa.chunked_array([array[9:14], array[:0], array[14:]])
    expected = read_table(pa.array(array[9:].to_pylist(), arrow_type))
    assert_same_data(read_table(chunked), expected)
    assert_same_data(read_table(array[9:]), expected)


def test_ordered_dictionaries_merge_only_into_a_unique_order(read_table):
    def make_column(*orders):
        return pa.chunked_array(
            [make_dictionary_array([0], order, ordered=True) for order in orders]
        )

    (feature,) = read_table(make_column(["mid", "high"], ["low", "mid"])).schema.features
    assert (feature.kind, feature.categories) == (FeatureKind.ORDINAL, ("low", "mid", "high"))
    for other in (["high", "low"], ["low", "mid"]):
        with pytest.raises(DataError, match="'x' do not determine a unique order"):
            read_table(make_column(["low", "high"], other))


def test_roles_select_columns_and_set_their_kinds(read_table, shop_table):
    order = ["Rome", "Bern", "Oslo", "Zürich"]
    data = read_table(shop_table, "label", ignore="price", categorical=[2], ordinal={"city": order})
    city, count = data.schema.features
    assert (city.kind, city.categories) == (FeatureKind.ORDINAL, tuple(order))
    assert (count.kind, count.categories) == (FeatureKind.CATEGORICAL, (3, 7, 8, 45, 1500, 12000))
    assert data.schema.excluded == {"price": "ignored"}
    assert get_feature_names(read_table(shop_table, "label", features=["count", "city"])) == [
        "count",
        "city",
    ]
    with pytest.warns(DataWarning, match="'city' declares no order"):
        read_table(shop_table, "label", ordinal=["city"])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"ignore": ["Prise"]}, "no column 'Prise'. Did you mean 'price'"),
        ({"features": ["label", "city"]}, "'label' is the target"),
        ({"features": [9]}, "indices from 0 to 3"),
        ({"features": []}, r"0 feature\(s\)"),
        ({"categorical": "city", "ordinal": "city"}, "both categorical and ordinal"),
        ({"ordinal": {"city": ["Oslo", "Zürich"]}}, "'Rome' in 2 rows"),
        ({"ordinal": {"city": ["Oslo", "Oslo"]}}, "has a duplicate or missing value"),
        ({"ordinal": {"count": ["few"]}}, "not of its type"),
    ],
)
def test_an_invalid_role_is_rejected(read_table, shop_table, roles, message):
    with pytest.raises(DataError, match=message):
        read_table(shop_table, "label", **roles)


@pytest.mark.parametrize("values", [[[1], [2]], [b"a", b"b"], [{"a": 1}, {"a": 2}]])
def test_a_nested_or_binary_column_must_be_excluded(read_table, values):
    table = pa.table({"odd": values, "x": [1, 2]})
    with pytest.raises(DataError, match=r"ignore=\['odd'\]"):
        read_table(table)
    assert get_feature_names(read_table(table, ignore="odd")) == ["x"]


def test_a_duplicate_name_raises_only_if_it_is_used(read_table):
    table = pa.table([[1], [2], [3]], names=["a", "a", "b"])
    with pytest.raises(DataError, match="2 columns are named 'a'"):
        read_table(table)
    assert get_feature_names(read_table(table, ignore="a")) == ["b"]


def test_an_id_column_is_excluded_unless_listed(read_table):
    table = pa.table({"id": [f"n{i}" for i in range(101)], "x": np.arange(101.0)})
    with pytest.warns(DataWarning, match="'id', which looks like an ID"):
        assert get_feature_names(read_table(table)) == ["x"]
    assert (
        get_feature_names(read_table(table, categorical="id"))
        == get_feature_names(read_table(table[:100]))
        == ["id", "x"]
    )
    assert get_feature_names(read_table(pa.concat_tables([table, table[:12]]))) == ["id", "x"]


def test_the_target_is_never_a_feature(read_table, shop_table):
    assert "label" not in get_feature_names(read_table(shop_table, "label"))
    for table in (shop_table, shop_table.to_pandas()):
        with pytest.warns(DataWarning, match="'label', which is the target"):
            assert "label" not in get_feature_names(read_table(table, table["label"]))


def test_zero_weight_rows_add_no_categories(shop_table):
    data = read_training_data(shop_table, "label", [1, 0, 1, 1, 1, 1], is_classification=True)
    assert data.schema.features[0].categories == ("Oslo", "Rome")


def test_dropping_missing_targets_gives_the_table_without_them(shop_table, assert_same_data):
    options = {"is_classification": False, "roles": ColumnRoles(ignore="label")}
    with pytest.raises(DataError, match=r"'price' is missing .* in 1 of 6 rows"):
        read_training_data(shop_table, "price", "count", **options)
    data = read_training_data(shop_table, "price", "count", drop_missing_target=True, **options)
    assert_same_data(data, read_training_data(shop_table.drop_null(), "price", "count", **options))
    assert (data.n_rows, data.n_dropped) == (5, 1)
    assert data.take(np.array([4, 0])).weights.tolist() == [8, 12000]


@pytest.mark.parametrize(
    "y", [[3, -1, 3, 10], ["b", "B", "é", "b"], [True, False, True, True], [2.0, -0.0, 0.0, 1.0]]
)
@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pa.array])
def test_classes_are_sorted_as_numpy_sorts_them(y, convert):
    data = read_training_data(X, convert(y), is_classification=True)
    assert data.schema.target.classes.tolist() == np.unique(y).tolist()
    assert data.schema.target.decode_labels(data.target).tolist() == y
    assert data.target.dtype == np.uint16


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, list])
def test_a_column_vector_is_accepted_with_a_warning(convert):
    with pytest.warns(DataConversionWarning, match="A column-vector y"):
        assert (
            read_training_data(
                X, convert([[label] for label in Y]), is_classification=True
            ).target.tolist()
            == Y
        )


@pytest.mark.parametrize(
    ("y", "is_classification", "message"),
    [
        (None, True, "requires y to be passed"),
        (
            [0.5, 1, 2.5, 3],
            True,
            "Unknown label type: .* continuous, with non-integer values in 2 rows",
        ),
        ([0, np.inf, 1, 1], True, "infinite in 1 rows"),
        ([0, None, 1, np.nan], False, "in 2 of 4 rows"),
        (["a", "b", "a", "b"], False, "contains text"),
        ([0, 1], True, "X has 4 rows, but y has 2"),
        (np.zeros((4, 2, 2)), True, "y should be a 1d array"),
        (3, True, "should be a 1d array"),
        ("label", True, "X has no column names"),
    ],
)
def test_an_invalid_target_is_rejected(y, is_classification, message):
    with pytest.raises(DataError, match=message):
        read_training_data(X, y, is_classification=is_classification)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, -2, 1], "negative in 2 rows"),
        ([1, np.inf, 1, 1], "infinite in 1 rows"),
        ([1, None, np.nan, 1], "missing in 2 rows"),
        ([0, 0, 0, 0], "All 4 weights are zero"),
        ([1e308] * 4, "overflows"),
        ([1, 1], "sample_weight has 2"),
        (np.ones((4, 2)), "1d array"),
    ],
)
def test_invalid_weights_are_rejected_with_their_count(weights, message):
    with pytest.raises(DataError, match=message):
        read_training_data(X, Y, weights, is_classification=True)


def test_size_limits_are_checked_before_allocation(read_table):
    with pytest.raises(DataError, match="2,147,483,648 rows"):
        read_table(np.broadcast_to(0.0, (2**31, 1)), [0])
    with pytest.raises(DataError, match="1,048,577 columns"):
        read_table(np.broadcast_to(0.0, (1, validation.MAX_COLUMNS + 1)))
    labels = np.arange(validation.MAX_CLASSES + 1)
    with pytest.raises(DataError, match="65,536 classes"):
        read_table(labels[:, None], labels)
    assert read_table(labels[1:, None], labels[1:]).target.max() == validation.MAX_CLASSES - 1
