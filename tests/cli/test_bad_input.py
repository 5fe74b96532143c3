"""Each error prints one line that names its expected, exits with status 1, and changes no file."""

import errno
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from exactree import DecisionTreeClassifier

FIT = "fit orders.parquet -t fate"


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run_failing(cli, orders, model_files):
    for name in ("orders.parquet", "fate.tree"):
        Path(f"truncated_{name}").write_bytes(Path(name).read_bytes()[:-20])
    pq.write_table(orders[:0], "empty.parquet")
    pq.write_table(orders.drop_columns("age"), "narrow.parquet")
    Path("link.parquet").symlink_to("orders.parquet")
    Path("old.csv").write_text("prediction\nkept\n")
    Path("invalid_last_row.csv").write_text(
        "age,size,shop,price\n" + "1,S,1,1\n" * 99 + "old,S,1,1\n"
    )

    def run_command(line):
        before = read_all_files()
        status, _, err = cli.run_unchecked(line)
        assert status == 1
        assert read_all_files() == before
        (message,) = err.splitlines()
        assert message.startswith("Error: ")
        return message

    return run_command


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fit nowhere.parquet -t fate -o m.tree", "nowhere.parquet: there is no such file"),
        ("fit truncated_orders.parquet -t fate -o m.tree", "truncated_orders.parquet"),
        ("fit empty.parquet -t fate -o m.tree", "no rows"),
        ("fit orders.parquet -t fat -o m.tree", "Did you mean 'fate'?"),
        ("fit orders.parquet -t age -o m.tree", "--drop-missing-target"),
        ("fit orders.parquet -t price --task classification -o m.tree", "is continuous"),
        (f"{FIT} --ignore agee -o m.tree", "Did you mean 'age'?"),
        (f"{FIT} --max-depth 0 -o m.tree", "max_depth must be"),
        (f"{FIT} --min-samples-leaf few -o m.tree", "not 'few'"),
        (f"{FIT} --backend gpu -o m.tree", "backend must be"),
        (f"{FIT} --method oak -o m.tree", "--method must be one of tree, cart"),
        (f"{FIT} --method aid --task classification -o m.tree", "does not support classification"),
        (f"{FIT} --n-estimators 5 -o m.tree", "has no parameter 'n_estimators'"),
        (f"{FIT} --set max_dept=5 -o m.tree", "Did you mean max_depth?"),
        (f"{FIT} --set max_depth -o m.tree", "name=value"),
        (f"{FIT} -o nowhere/m.tree", "directory does not exist"),
        (f"{FIT} -o .", "not a regular file"),
        (f"{FIT} -o fate.tree/m.tree", "Cannot write fate.tree/m.tree"),
        (f"{FIT} -o link.parquet", "one of the inputs"),
        ("fit ord*.parquet -t fate -o orders.parquet", "one of the inputs"),
        (f"{FIT} -o narrow.parquet", "is a data file"),
        (f"{FIT} -o invalid_last_row.csv", "is a data file"),
        (f"{FIT} --where agee>1 -o m.tree", "Did you mean 'age'?"),
        (f"{FIT} --where size=L -o m.tree", "text in single quotes at 'L'"),
        (f"{FIT} --where age>200 -o m.tree", "no rows"),
        ("report fate.tree -o narrow.parquet", "is a data file"),
        ("export fate.tree -f json -o price.tree", "is a model file"),
        ("predict fate.tree orders.parquet -o narrow.parquet", "not an earlier output"),
        ("explain fate.tree orders.parquet -o old.csv", "not an earlier output"),
        ("predict fate.tree . -o scored.csv", "would become part of the input ."),
        ("predict fate.tree ord*.parquet -o orders2.parquet", "would become part of the input"),
        ("show nowhere.tree", "no model file"),
        ("show truncated_fate.tree", "damaged"),
        ("show orders.parquet", "not an exactree model"),
        ("show fate.tree --tree 1", "has 1 tree"),
        ("predict fate.tree narrow.parquet -o old.csv", "no column 'age'"),
        ("predict fate.tree invalid_last_row.csv -o old.csv", "'age'"),
        ("predict fate.tree orders.parquet --keep id -o old.csv", "no column 'id'"),
        ("predict fate.tree orders.parquet -o s.xlsx", ".parquet or .csv"),
        ("predict fate.tree orders.parquet -o fate.tree", "one of the inputs"),
        ("predict fate.tree orders.parquet --backend gpu -o s.csv", "backend must be"),
        ("evaluate fate.tree empty.parquet", "no rows"),
        ("evaluate fate.tree orders.parquet --pos-label lost", "'kept', 'returned'"),
        ("segments fate.tree empty.parquet", "no rows"),
        ("segments fate.tree orders.parquet -o orders.parquet", "one of the inputs"),
        (
            "fit orders.parquet -t fate --validation orders.parquet -o m.tree",
            "requires --method cart",
        ),
        (
            "fit orders.parquet -t fate --method cart --validation empty.parquet -o m.tree",
            "no rows",
        ),
        (
            "fit orders.parquet -t fate --method cart --validation empty.parquet -o empty.parquet",
            "one of the inputs",
        ),
        ("evaluate fate.tree orders.parquet -t label", "no column 'label'"),
        ("evaluate fate.tree orders.parquet --cv 301", "300 rows"),
        ("evaluate fate.tree orders.parquet --drop-missing-target", "requires --cv"),
    ],
)
def test_bad_input_is_reported_and_changes_no_file(run_failing, line, expected, monkeypatch):
    monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 16)
    assert expected in run_failing(line)


def test_output_is_checked_before_data_is_read(run_failing):
    assert "directory does not exist" in run_failing(
        "fit truncated_orders.parquet -t fate -o nowhere/m.tree"
    )


def make_failing_function(error):
    def raise_error(*_):
        raise error

    return raise_error


@pytest.mark.parametrize(
    ("line", "output"), [(FIT, "price.tree"), ("predict fate.tree orders.parquet", "old.csv")]
)
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_failed_write_keeps_previous_output(run_failing, monkeypatch, line, output, code):
    monkeypatch.setattr(os, "fsync", make_failing_function(OSError(code, os.strerror(code))))
    assert f"Cannot write {output}: {os.strerror(code)}." in run_failing(f"{line} -o {output}")


def test_memory_error_is_reported(run_failing, monkeypatch):
    monkeypatch.setattr(DecisionTreeClassifier, "fit", make_failing_function(MemoryError()))
    assert "Out of memory" in run_failing(f"{FIT} -o m.tree")
