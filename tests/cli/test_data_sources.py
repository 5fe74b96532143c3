"""Every command that reads data takes --where, and every path may be a URI."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from exactree.data import write_table
from exactree.data.io.dispatch import open_source


@pytest.mark.parametrize(
    "line",
    [
        "fit {} -t fate -o output.tree",
        "predict fate.tree {} --keep age -o output.csv",
        "evaluate fate.tree {}",
        "evaluate fate.tree {} --cv 2",
        "explain fate.tree {} --rows 5",
        "segments fate.tree {}",
        "report fate.tree {} -o output.html",
    ],
)
def test_where_gives_the_result_of_a_copy(cli, orders, model_files, tmp_path, line):
    def run_command(*data_arguments):
        record = cli.run_json(line.format(data_arguments[0]), *data_arguments[1:])
        return record | {"seconds": None}, [path.read_bytes() for path in tmp_path.glob("output.*")]

    pq.write_table(orders.filter((pc.field("age") < 60) & (pc.field("shop") != 2)), "copy.parquet")
    actual = run_command("orders.parquet", "--where", "age < 60", "--where", "shop <> 2")
    assert actual == run_command("copy.parquet")


def test_inputs_and_outputs_may_be_in_an_object_store(s3, cli, orders):
    write_table(f"{s3}/orders/a.parquet", [orders])
    for _ in range(2):  # the second run replaces the outputs
        cli(f"fit {s3}/orders -t fate --max-depth 2 -o {s3}/m.tree")
        cli(f"predict {s3}/m.tree {s3}/orders -o {s3}/scored.parquet")
    assert open_source(f"{s3}/scored.parquet").n_rows == 300
    cli(f"report {s3}/m.tree {s3}/orders -o {s3}/report.html")
    assert cli.run_json(f"export {s3}/m.tree -o {s3}/m.json")["output"] == f"{s3}/m.json"
    for output, message in (("a", "one of the inputs"), ("b", "part of the input")):
        line = f"predict {s3}/m.tree {s3}/orders -o {s3}/orders/{output}.parquet"
        assert message in cli.run_unchecked(line).err


def test_explain_counts_unseen_categories_only_in_its_rows(cli, orders, model_files):
    pq.write_table(orders.set_column(1, "size", [["XL"] * 300]), "new.parquet")
    assert "Rows: 3 in 'size'" in cli("explain fate.tree new.parquet --rows 3").err
