"""The schema's JSON record in the model file, and the formatting of its categories."""

import copy
import json
import pickle
from datetime import date, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from exactree.model.serialization.schema import (
    decode_schema,
    encode_schema,
    migrate_version_1_schema,
)

WIDE_INTEGER = 10**40
COLUMNS = [
    pa.array([True, False, True]),
    pa.array([2**64 - 1, 0, 7], pa.uint64()),
    pa.array([-1, 5, 3], pa.int8()),
    pa.array(np.array([1, -2, 3], np.float16)),
    pa.array([2.0, 1e300, -1.0]),
    pa.array(["b", "</script>\n'", "é"]),
    pa.array(["b", "a", "b"], pa.large_string()),
    pa.array(["b", "a", "b"], pa.string_view()),
    pa.array(["a", "b", "a"]).dictionary_encode(),
    pa.DictionaryArray.from_arrays(pa.array([2, 0, 2], "int8"), ["lo", "mid", "hi"], ordered=True),
    pa.array([Decimal(WIDE_INTEGER), Decimal(-3), Decimal(0)], pa.decimal256(50, 2)),
    pa.array([date(2024, 1, 31), date(1, 1, 1), date(2024, 1, 31)]),
    pa.array([86_400_000, 0, 0], pa.date64()),
    pa.array([time(1), time(0), time(2)], pa.time32("s")),
    pa.array([3, 1, 2], pa.duration("ns")),
    pa.array([2**60 + 1, 2**60, 0], pa.timestamp("ns", "Europe/Oslo")),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_categories_and_classes_round_trip_with_their_type(read_table, build_matrix, column):
    data = read_table(pa.table({"x": column, "y": column}), "y", categorical="x")
    schema = decode_schema(json.loads(json.dumps(encode_schema(data.schema), allow_nan=False)))
    assert schema == data.schema == pickle.loads(pickle.dumps(schema))
    assert schema.target.to_arrow(data.target).equals(column)
    assert (schema.target.classes == np.unique(schema.target.decode_labels(data.target))).all()
    np.testing.assert_array_equal(build_matrix(column, data)[:, 0], data.target)
    assert schema.features[0].get_category_names() == schema.target.get_class_names()


def test_infinite_categories_encode_as_strict_json(read_table):
    schema = read_table(pa.array([np.inf, -0.0, 0.0, np.nan, -np.inf]), categorical="x").schema
    assert schema.features[0].get_category_names() == ["-inf", "0", "inf"]
    assert decode_schema(json.loads(json.dumps(encode_schema(schema), allow_nan=False))) == schema


def test_a_version_1_record_round_trips():
    decimal_type = {"name": "decimal128", "precision": 9, "scale": 2}
    record = {
        "features": [{"name": "x1", "kind": "ordinal", "type": decimal_type, "levels": [1999, 5]}],
        "target": {"name": "y", "type": {"name": "bool"}, "classes": [False, True], "order": []},
        "named": False,
        "left_out": [["x0", "ignored"]],
    }
    record = migrate_version_1_schema(record)
    schema = decode_schema(record)
    assert schema.features[0].get_category_names() == ["19.99", "0.05"]
    assert encode_schema(schema) == record


def iter_key_paths(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from iter_key_paths(node[key], (*path, key))


def test_a_corrupted_record_is_rejected_or_usable(read_table):
    table = pa.table({"a": COLUMNS[10], "b": COLUMNS[3], "c": COLUMNS[15], "y": COLUMNS[9]})
    record = encode_schema(read_table(table, "y", categorical=["a", "b", "c"]).schema)
    n_rejected = 0
    for *parents, key in list(iter_key_paths(record))[1:]:
        for invalid_value in (None, "?", "1e99", -1, 10**100, 1.5, [], {}, [[1]]):
            corrupted = node = copy.deepcopy(record)
            for parent in parents:
                node = node[parent]
            node[key] = invalid_value
            try:
                schema = decode_schema(corrupted)
            except (ValueError, TypeError, KeyError):
                n_rejected += 1
            else:
                assert all(
                    len(feature.get_category_names()) == len(feature.categories)
                    for feature in schema.features
                )
    assert n_rejected > 400
