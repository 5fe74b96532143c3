"""A working directory with a small table, and an in-process runner for the command line."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exactree.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


class CliRunner:
    def __init__(self, capsys):
        self._capsys = capsys

    def run_unchecked(self, line, *extra_args):
        """`line` is split at spaces, and `extra_args` is passed unchanged."""
        with pytest.raises(SystemExit) as exit_info:
            main([*line.split(), *extra_args])
        captured = self._capsys.readouterr()
        return CommandResult(status=exit_info.value.code, out=captured.out, err=captured.err)

    def __call__(self, line, *extra_args):
        result = self.run_unchecked(line, *extra_args)
        assert result.status == 0, result.err
        return result

    def run_json(self, line, *extra_args):
        return json.loads(self(line, *extra_args, "--json").out)


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """The table in `orders.parquet`, in the working directory."""
    rng, n_rows = np.random.default_rng(0), 300
    size, age = rng.choice(["S", "M", "L"], n_rows), rng.integers(18, 80, n_rows)
    price = (size == "L") * 20 + age / 4 + rng.normal(size=n_rows)
    returned = ((age > 50) & (size != "S")) ^ (rng.random(n_rows) < 0.1)
    table = pa.table(
        {
            "age": pa.array(age, mask=rng.random(n_rows) < 0.05),
            "size": size,
            "shop": rng.integers(1, 5, n_rows),
            "price": price,
            "fate": np.where(returned, "returned", "kept"),
        }
    )
    monkeypatch.chdir(tmp_path)
    pq.write_table(table, "orders.parquet")
    return table


@pytest.fixture
def cli(capsys, orders):
    return CliRunner(capsys)


@pytest.fixture
def model_files(cli):
    """Create `fate.tree` and `price.tree`."""
    for target in ("fate", "price"):
        cli(f"fit orders.parquet -t {target} --max-depth 3 -o {target}.tree")
