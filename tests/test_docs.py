"""The examples in the README and in docs/ run.

Each page's code blocks run in order, in a new directory. Its `python` blocks share one namespace.
In its `sh` blocks, only the lines that start with `exactree` run, so nothing is installed, built
or tested. Other blocks, such as `text`, are ignored. The directory starts with these files:

flights/, held_out.parquet    a sample of the demo's flights, with the target `late`
history.parquet,              a sample of the tutorial's flights, with the target `status`
  holdout.parquet
train.parquet, test.parquet   id, age, amount, size, region, day, weight, and `label`: fraud or ok
new.parquet                   the same, without `label`
model.tree                    a tree fitted to train.parquet
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib import pyplot

import exactree
from exactree.cli import main
from examples import tree_diagram
from examples.cancellations import load_cancellations
from examples.flights import load_flights, split_train_test

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_examples(page):
    """Yield (language, code). Python is padded so that tracebacks have the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for block in CODE_BLOCK.finditer(text):
        if block[1] == "python":
            yield "python", "\n" * text.count("\n", 0, block.start(2)) + block[2]
        elif block[1] == "sh":
            lines = block[2].replace("\\\n", " ").splitlines()
            commands = (line for line in lines if line.startswith("exactree "))
            yield from (("sh", line) for line in commands if "--install-completion" not in line)


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if any(extract_examples(page))
]


def create_payments_table(n_rows):
    rng = np.random.default_rng(0)
    age, amount = rng.integers(18, 80, n_rows), rng.lognormal(4, 1, n_rows).round(2)
    size = rng.choice(["S", "M", "L"], n_rows)
    is_fraud = ((amount > 70) & (size != "S")) ^ (rng.random(n_rows) < 0.1)
    return pa.table(
        {
            "id": rng.permutation(n_rows),
            "age": pa.array(age, mask=rng.random(n_rows) < 0.05),
            "amount": amount,
            "size": size,
            "region": rng.choice(["north", "south", "east", "west"], n_rows),
            "day": np.datetime64("2024-01-01") + rng.integers(0, 366, n_rows),
            "weight": rng.integers(1, 4, n_rows),
            "label": np.where(is_fraud, "fraud", "ok"),
        }
    )


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    flights, payments = load_flights(), create_payments_table(600)
    train, test = split_train_test(flights.take(np.arange(0, len(flights), 100)))
    pq.write_to_dataset(train, directory / "flights", ["month"])
    tables = {
        "held_out": test,
        "train": payments[:400],
        "test": payments[400:],
        "new": payments[400:].drop_columns("label"),
    }
    for name, table in load_cancellations().items():
        tables[name] = table.take(np.arange(0, len(table), 50))
    for name, table in tables.items():
        pq.write_table(table, directory / f"{name}.parquet")
    exactree.DecisionTreeClassifier(max_depth=4).fit(payments[:400], "label").save(
        directory / "model.tree"
    )
    return directory


def run_command(line):
    """Return the exit status of the command `line`.

    Starting Python takes a second, so only a line with a shell operator runs in a subprocess.
    """
    arguments = shlex.split(line, comments=True)
    if {"|", ">", ">>", "&&"} & set(arguments):
        function = f'exactree() {{ {shlex.quote(sys.executable)} -m exactree "$@"; }}'
        return subprocess.run(["bash", "-o", "pipefail", "-c", f"{function}\n{line}"]).returncode
    with pytest.raises(SystemExit) as exit_info:
        main(arguments[1:])
    return exit_info.value.code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, example_directory, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples"))
    matplotlib.use("agg")
    request.addfinalizer(lambda: pyplot.close("all"))
    namespace = {"__name__": "__main__"}
    for language, code in extract_examples(page):
        if re.search(r"""backend[= ]["']?cuda""", code):
            request.getfixturevalue("cuda")
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            assert run_command(code) == 0, code


def test_readme_diagram_matches_script_output(tmp_path):
    tree_diagram.main(tmp_path / "tree.svg")
    assert (tmp_path / "tree.svg").read_bytes() == (ROOT / "docs/images/tree.svg").read_bytes()
