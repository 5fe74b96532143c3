"""`select_rows` selects the rows that SQL selects, and reads no more than it must."""

import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from lakehouse_tables import create_iceberg_table
from tables import assert_same_model

import exactree as xt
from exactree.errors import DataError, ParameterError

LITERALS = {
    "n": ["3", "-1", "2.5", "10", str(2**60 + 1), str(2**70)],
    "x": ["0", "0.25", "-0.5", "1"],
    "price": ["19.99", "20", "19.995"],
    '"the city"': ["'Oslo'", "'O''Fallon'", "'P'"],
    "day": ["'2024-01-03'", "DATE '2024-01-01'", "TIMESTAMP '2024-01-02 12:00:00'"],
    "month": ["2", "10", "2.5"],
    "ok": ["TRUE", "false"],
}


@pytest.fixture(scope="module")
def table():
    rng = random.Random(0)
    values = {
        "n": [-1, 2, 3, 10, 2**60, 2**60 + 1],
        "x": [-0.5, -0.0, 0.25, 1.5, float("nan")],
        "price": [Decimal("19.99"), Decimal("20.00"), Decimal("20.01")],
        "the city": ["Oslo", "O'Fallon", "Rome"],
        "day": [date(2024, 1, day) for day in range(1, 5)],
        "ok": [True, False],
        "month": [2, 10],
    }
    columns = {name: rng.choices([*items, None], k=60) for name, items in values.items()}
    return pa.table({"id": range(60), **columns})


def generate_condition(rng, depth):
    if depth and rng.random() < 0.7:
        left, right = (generate_condition(rng, depth - 1) for _ in range(2))
        return rng.choice(["{} AND {}", "{} or {}", "NOT ({} OR {})", "NOT {} AND ({})"]).format(
            left, right
        )
    column = rng.choice([*LITERALS])
    tests = [f"{operator} {{}}" for operator in ("=", "<>", "<", "<=", ">", ">=")]
    tests += ["IS NULL", "IS NOT NULL", "IN ({}, {})", "NOT IN ({})", "BETWEEN {} AND {}"]
    return f"{column} {rng.choice(tests).format(*rng.choices(LITERALS[column], k=2))}"


def write_input(kind, table, directory):
    if kind in ("parquet", "dataset"):
        pq.write_to_dataset(table, directory, ["month"], row_group_size=3)
    elif kind == "csv":
        pyarrow.csv.write_csv(table, directory / "a.csv")
    elif kind == "delta":
        write_deltalake(directory, table, partition_by=["month", "ok"])
    elif kind == "iceberg":
        return create_iceberg_table(directory, table, partition_column="month")
    else:
        return pl.from_arrow(table) if kind == "polars" else table
    return ds.dataset(directory, partitioning="hive") if kind == "dataset" else directory


@pytest.mark.parametrize(
    "kind", ["table", "polars", "parquet", "dataset", "csv", "delta", "iceberg"]
)
def test_random_conditions_select_the_rows_that_duckdb_selects(table, read_columns, tmp_path, kind):
    X, rng = write_input(kind, table, tmp_path), random.Random(kind)
    with duckdb.connect() as database:
        database.register("source", table)
        database.execute("CREATE TABLE t AS SELECT * REPLACE (nullif(x, 'NaN') AS x) FROM source")
        for _ in range(30):
            where = generate_condition(rng, 2)
            expected = [
                row for (row,) in database.sql(f"SELECT id FROM t WHERE {where}").fetchall()
            ]
            assert sorted(read_columns(xt.select_rows(X, where), ["id"])["id"]) == expected, where


@pytest.mark.parametrize(
    ("values", "where"),
    [
        (pa.array([0.2, 0.1], pa.float32()), "v = 1e-1"),
        (pa.array(np.array([0.2, 0.1], np.float16)), "v == 0.1"),
        (pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), f"v > {2**64 - 2}"),
        (pa.array([1, 100], pa.int8()), "v > 1 AND v < 300"),
        (pa.array([False, True]), "v"),
        (pa.array(["a", "b"]).dictionary_encode(), "NOT v = 'a'"),
        (pa.array([time(9), time(15)]), "v > '12:00'"),
        (pa.array([0, 1], pa.timestamp("ns")), "v > 1970-01-01"),
        (
            pa.array(
                [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (9, 11)],
                pa.timestamp("ms", "Asia/Tokyo"),
            ),
            "v > '2024-01-01 10:00' AND v < '2024-01-01T13:00+01:00'",
        ),
    ],
)
def test_a_literal_is_compared_in_its_columns_type(read_columns, tmp_path, values, where):
    pq.write_table(pa.table({"id": [0, 1], "v": values}), tmp_path / "a.parquet", row_group_size=1)
    assert read_columns(xt.select_rows(tmp_path, where), ["id"]) == {"id": [1]}


def test_excluded_partitions_and_row_groups_are_not_read(write_file, read_columns, tmp_path):
    path = write_file("", "month=01/a.parquet")
    pq.write_table(pa.table({"x": range(200)}), path, row_group_size=100, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[100:110] = bytes(10)  # in the first row group
    path.write_bytes(content)
    write_file("corrupt", "month=02/a.parquet")
    assert read_columns(xt.select_rows(tmp_path, "month < 2 AND x >= 198"))["x"] == [198, 199]
    model = xt.DecisionTreeRegressor().fit({"x": [0, 199]}, [0, 1])
    for where, expected in (("x > 198", [1]), ("x > 199", [])):
        assert model.predict(xt.select_rows(path, where)).tolist() == expected
    for where in ("month < 2", "x >= 198"):
        with pytest.raises(DataError, match="Cannot read"):
            read_columns(xt.select_rows(tmp_path, where))


def test_a_files_column_takes_precedence_over_a_key(write_file, read_columns, tmp_path):
    write_file("x,y\n1,a\n15,b\n", "x=0/a.csv")
    assert read_columns(xt.select_rows(tmp_path, "x > 10"))["y"] == ["b"]


def test_csv_types_are_inferred_from_the_selected_rows(write_file, read_columns):
    path = write_file("day;x\n31.01.2024;1,5\n01.02.2024;broken\n")
    assert read_columns(xt.select_rows(path, "day < '2024-02-01'"))["x"] == [1.5]


@pytest.mark.parametrize("max_memory", [None, 60_000])
def test_a_selection_gives_the_model_of_a_copy(backend, tmp_path, max_memory):
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.random(600) for index in range(20)}
    table = pa.table({**columns, "y": rng.choice(["a", "b"], 600)})
    pq.write_table(table, tmp_path / "all.parquet", row_group_size=100)
    pq.write_table(table.filter(columns["x0"] < 0.5), tmp_path / "copy.parquet")
    model = xt.DecisionTreeClassifier(max_depth=2, backend=backend, max_memory=max_memory)
    selection = xt.select_rows(xt.select_rows(tmp_path / "all.parquet", "x0 < 0.5"), "x1 < 2")
    expected = xt.DecisionTreeClassifier(max_depth=2).fit(tmp_path / "copy.parquet", "y")
    assert_same_model(model.fit(selection, "y"), expected)


@pytest.mark.parametrize(
    ("where", "error_type", "message"),
    [
        ("", ParameterError, "expected a column name at the end"),
        ("n > 1 n < 3", ParameterError, "expected AND, OR or the end at 'n < 3'"),
        ("(n > 1", ParameterError, r"expected '\)'"),
        ("n LIKE 'a%'", ParameterError, "expected a comparison operator"),
        ("n = NULL", ParameterError, "expected a number"),
        ("(" * 500, ParameterError, "levels of nesting"),
        ("month = 99 AND prize > 1", DataError, "Did you mean 'price'"),
        ("n > 'many'", DataError, "cannot compare column 'n', of type int64, with 'many'"),
        ('"the city" = 5', DataError, "single quotes"),
        ("day > 2024", DataError, "cannot compare column 'day'"),
    ],
)
def test_an_invalid_condition_is_rejected(
    table, read_columns, tmp_path, where, error_type, message
):
    with pytest.raises(error_type, match=message):
        read_columns(xt.select_rows(write_input("parquet", table, tmp_path), where))
