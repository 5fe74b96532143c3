"""A Delta Lake or Iceberg table gives the rows of its current snapshot, in its library's order."""

import pickle
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from lakehouse_tables import add_deletion_vector, add_position_deletes, create_iceberg_table
from pyiceberg.types import LongType

import exactree as xt
from exactree.data.io.dispatch import open_source
from exactree.errors import DataError


def make_rows(start, stop):
    numbers = range(start, stop)
    return pa.table({"x": numbers, "shop": [["a b/%", "007", None][row % 3] for row in numbers]})


@pytest.fixture(params=["delta", "iceberg"])
def overwritten_table(request, tmp_path):
    """The directory and the object of a table whose rows 0 to 9 were replaced with 10 to 29."""
    if request.param == "delta":
        for mode, start in (("append", 0), ("overwrite", 10), ("append", 20)):
            write_deltalake(
                tmp_path / "orders", make_rows(start, start + 10), mode=mode, partition_by="shop"
            )
        return tmp_path / "orders", DeltaTable(tmp_path / "orders")
    table = create_iceberg_table(tmp_path, make_rows(0, 10), partition_column="shop")
    table.overwrite(make_rows(10, 20))
    table.append(make_rows(20, 30))
    return Path(table.location().removeprefix("file://")), table


def test_the_current_snapshot_is_read(overwritten_table, read_columns):
    directory, table = overwritten_table
    expected = (
        table.to_pyarrow_table() if isinstance(table, DeltaTable) else table.scan().to_arrow()
    )
    assert sorted(expected["x"].to_pylist()) == [*range(10, 30)]
    for X in (directory, table, pickle.loads(pickle.dumps(open_source(table)))):
        assert read_columns(X) == expected.to_pydict()
    model = xt.DecisionTreeRegressor(features=["x"]).fit(directory, expected["x"])
    assert model.predict(table).tolist() == expected["x"].to_pylist()
    assert not len(model.predict(xt.select_rows(table, "shop = 'none'")))


def test_a_tables_files_are_never_read_as_plain_parquet(overwritten_table, read_columns):
    directory, _ = overwritten_table
    files = [*directory.rglob("*.parquet")]
    for X in (
        files,
        files[0].parent,
        directory.parent,
        directory / "**/*.parquet",
        directory.parent / "*/**/*.parquet",
        directory.parent / "ord*",
    ):
        with pytest.raises(DataError, match=f"includes files of the .* table {directory},"):
            read_columns(X)
    with pytest.raises(DataError, match="the only input"):
        read_columns([directory, directory])


def test_a_missing_library_gives_the_install_command(overwritten_table, read_columns, monkeypatch):
    for library in ("deltalake", "pyiceberg"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(DataError, match=r"pip install '\.\[(delta|iceberg)\]'"):
        read_columns(overwritten_table[0])


def test_a_missing_data_file_is_an_error(overwritten_table, read_columns):
    directory, _ = overwritten_table
    shutil.rmtree(next(directory.rglob("shop=007")))
    with pytest.raises(DataError, match=r"Cannot read .*shop=007"):
        read_columns(directory)
    assert len(read_columns(xt.select_rows(directory, "shop > 'a'"))["x"]) == 6


def test_hudi_is_rejected(read_columns, tmp_path):
    (tmp_path / ".hoodie").mkdir()
    pq.write_table(make_rows(0, 3), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="Hudi table"):
        read_columns(tmp_path)


@pytest.mark.parametrize("mapping_mode", ["none", "name", "id"])
def test_deletion_vectors_and_column_mapping_are_applied(read_columns, tmp_path, mapping_mode):
    directory = tmp_path / "a b%"
    write_deltalake(
        directory,
        make_rows(0, 30),
        partition_by="shop",
        configuration={
            "delta.enableDeletionVectors": "true",
            "delta.columnMapping.mode": mapping_mode,
        },
        writer_properties=WriterProperties(max_row_group_size=4),
    )
    for index in range(3):  # each call replaces the last commit, so each file is tested
        add_deletion_vector(directory, index, [0, 5])
        expected = pa.table(DeltaTable(directory).scan()).cast(make_rows(0, 3).schema).sort_by("x")
        assert open_source(directory).n_rows == len(expected) == 28
        assert pa.table(read_columns(directory)).sort_by("x") == expected
        selected = read_columns(xt.select_rows(directory, "x > 13"))["x"]
        assert sorted(selected) == expected.filter(pc.field("x") > 13)["x"].to_pylist()


def test_a_delta_object_keeps_its_version_and_new_columns_are_missing(read_columns, tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1]}))
    write_deltalake(tmp_path, pa.table({"x": [2], "z": ["a"]}), mode="append", schema_mode="merge")
    assert read_columns(DeltaTable(tmp_path, version=0)) == {"x": [1]}
    assert read_columns(xt.select_rows(tmp_path, "z IS NULL")) == {"x": [1], "z": [None]}
    DeltaTable(tmp_path).delete()
    assert read_columns(tmp_path) == {"x": [], "z": []}


def test_a_delta_file_of_only_dropped_columns_keeps_its_rows(read_columns, tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1, 2], "shop": ["a", "a"]}), partition_by="shop")
    path = next(tmp_path.rglob("*.parquet"))
    pq.write_table(pq.ParquetFile(path).read().rename_columns(["dropped"]), path)
    assert read_columns(tmp_path) == {"x": [None, None], "shop": ["a", "a"]}


def test_iceberg_position_deletes_and_renamed_columns_are_applied(read_columns, tmp_path):
    table = create_iceberg_table(tmp_path, make_rows(0, 5))
    add_position_deletes(table, [1, 3], tmp_path)
    table.update_schema().rename_column("x", "n").commit()
    table.update_schema().add_column("x", LongType()).commit()
    for X in (table.location(), table.metadata_location):
        assert read_columns(X, ["n", "x"]) == {"n": [0, 2, 4], "x": [None] * 3}
        assert open_source(X).n_rows == 3
        assert read_columns(xt.select_rows(X, "n > 0"))["n"] == [2, 4]


def test_an_ambiguous_iceberg_version_is_rejected(read_columns, tmp_path):
    table = create_iceberg_table(tmp_path, make_rows(0, 5))
    current = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(current, current.with_name(f"{current.name[:6]}uncommitted.metadata.json"))
    with pytest.raises(DataError, match="Only its catalog"):
        read_columns(table.location())
