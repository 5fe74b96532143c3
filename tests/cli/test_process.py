"""Behavior that is observable only in a subprocess: imports, signals and pipes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def build_command(line, *python_options):
    return [sys.executable, *python_options, "-m", "exactree", *line.split()]


def start_patched(patch, line):
    code = f"{patch}\nfrom exactree.cli import main\nmain({line.split()})"
    return subprocess.Popen([sys.executable, "-c", code], **PIPES)


@pytest.mark.parametrize(
    ("line", "slow_modules"),
    [
        ("--help", {"numpy", "pyarrow"}),
        ("fit --help", {"numpy", "pyarrow", "pydantic", "rich.console"}),
        (
            "fit orders.parquet -t fate -o m.tree",
            {"numba", "cupy", "duckdb", "matplotlib", "sklearn", "scipy", "joblib", "pandas"},
        ),
        ("show fate.tree", {"sklearn", "scipy", "numba", "pandas"}),
        ("report fate.tree orders.parquet -o r.html", {"sklearn", "numba", "pandas"}),
        ("export fate.tree -f sql --table orders", {"sklearn", "scipy", "numba", "pandas"}),
        ("predict fate.tree orders.parquet -o s.csv", {"sklearn", "numba", "pandas"}),
        (
            "predict fate.tree orders.parquet --keep age -o s.parquet",
            {"sklearn", "numba", "pandas"},
        ),
        ("segments fate.tree orders.parquet", {"sklearn", "numba", "pandas"}),
        ("evaluate fate.tree orders.parquet", {"sklearn", "numba", "pandas"}),
    ],
)
def test_commands_avoid_slow_imports(model_files, line, slow_modules):
    log = subprocess.run(build_command(line, "-X", "importtime"), check=True, **PIPES).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "typer" in imported
    assert not imported & slow_modules


def test_fit_without_scikit_learn_writes_the_same_files(cli):
    ensemble = "--n-estimators 2 -t fate --method"
    lines = [
        *(f"-t fate --method {method}" for method in ("tree", "cart", "c45", "chaid")),
        *(f"{ensemble} {method}" for method in ("forest", "adaboost", "boosting")),
        f"{ensemble} bagging --set estimator=cart --set estimator__cp=0.1",
        "-t price --method aid",
        "-t fate --method id3 --features size",
    ]
    lines = [f"fit orders.parquet --backend numpy {line}" for line in lines]
    code = f"""
import contextlib, sys
from exactree.cli import main
for index, line in enumerate({lines}):
    sys.argv[1:] = [*line.split(), "-o", f"{{index}}.tree"]
    with contextlib.suppress(SystemExit):
        main()
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    for index, line in enumerate(lines):
        cli(f"{line} -o expected.tree")
        assert Path(f"{index}.tree").read_bytes() == Path("expected.tree").read_bytes(), line


def test_closed_pipe_prints_no_error(model_files):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(build_command("show fate.tree"), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""


def test_tree_is_printed_to_ascii_terminal(model_files):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "age" in subprocess.check_output(
        build_command("show fate.tree"), env=environment, text=True
    )


def test_sigint_interrupts_blocking_native_call(model_files):
    patch = """
import signal, time, exactree.data.io.discovery
def block_signals(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("reading", flush=True)
    time.sleep(600)
exactree.data.io.discovery.find_files = block_signals
"""
    with start_patched(patch, "fit orders.parquet -t fate -o m.tree") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert process.stderr.read() == ""


def build_signal_patch(signal_number, inherited_handler):
    return f"""
import os, signal
signal.signal({int(signal_number)}, signal.{inherited_handler})
os.fsync = lambda _: signal.raise_signal({int(signal_number)})
"""


def test_sighup_is_ignored_under_nohup(model_files):
    patch = build_signal_patch(signal.SIGHUP, "SIG_IGN")
    with start_patched(patch, "predict fate.tree orders.parquet -o s.parquet") as process:
        assert process.communicate() == ("Wrote 300 rows to s.parquet\n", "")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_during_write_leaves_no_partial_file(model_files, signal_number):
    before = set(Path().iterdir())
    patch = build_signal_patch(signal_number, "SIG_DFL")
    with start_patched(patch, "predict fate.tree orders.parquet -o s.parquet") as process:
        assert process.communicate() == ("", "")
    assert process.returncode == 128 + signal_number
    assert set(Path().iterdir()) == before


def test_shell_completes_method_name(cli, monkeypatch):
    monkeypatch.setenv("_EXACTREE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "exactree fit --method ch")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert cli("").out.split() == ["chaid"]
