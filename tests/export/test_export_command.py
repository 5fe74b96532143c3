"""`exactree export` writes what the Python methods return."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import exactree as xt
from exactree.cli import main
from exactree.explain.dot import to_dot
from exactree.explain.json import to_json


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pa.table({"city": ["a\r\nb", "\x1b[2J"] * 5})
    model = xt.BaggingClassifier(n_estimators=2, backend="numpy").fit(X, ["no", "yes"] * 5)
    model.save("model.tree")
    return model


@pytest.fixture
def run_export(model, capsys):
    def run_command(line):
        with pytest.raises(SystemExit) as exit_info:
            main(["export", "model.tree", *line.split()])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def test_format_is_inferred_from_suffix(model, run_export):
    options = {"probabilities": True, "keep": ["a", "b"], "columns": {"city": "town"}}
    flags = "--table t --schema s --dialect sqlite --probabilities --keep a,b --column city=town"
    expected = {
        f"-o m.sql {flags}": model.to_sql(("s", "t"), "sqlite", **options).encode(),
        "-o m.onnx": model.to_onnx().SerializeToString(),
        "-o m.tl --format treelite": model.to_treelite().serialize_bytes(),
        "-o m.dot --tree 1 --max-depth 0": to_dot(model.model_, 1, 0).encode(),
        "-o m.json": to_json(model.model_).encode(),
    }
    for line, content in expected.items():
        assert json.loads(run_export(f"{line} --json")[1])["n_bytes"] == len(content)
        assert Path(line.split()[1]).read_bytes() == content


def test_query_is_piped_unchanged(model, run_export):
    assert run_export("--format sql --table t") == (0, model.to_sql("t"), "")
    assert json.loads(run_export("--format sql --table t --json")[1])["text"] == model.to_sql("t")


def test_control_characters_are_not_printed_to_terminal(run_export, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    status, out, err = run_export("--format sql --table t")
    assert (status, out, "Pass an output file with -o" in err) == (1, "", True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o m.txt", "Pass --format"),
        ("-o m.sql", "requires --table"),
        ("--format onnx", "Pass an output file with -o"),
        ("--format treelite", "Pass an output file with -o"),
        ("-o m.onnx --table t", "--table is only for --format sql"),
        ("-o m.sql --table t --dialect oracle", "dialect must be one of"),
        ("-o m.sql --table t --column city", "FEATURE=NAME"),
        ("-o m.dot --tree 2", "tree"),
        ("--format json -o model.tree", "one of the inputs"),
        ("-o absent/m.json", "directory does not exist"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(run_export, line, message):
    status, out, err = run_export(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["model.tree"]
