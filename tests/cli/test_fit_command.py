from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import exactree
from exactree.cli.methods import METHODS, Task

FIT = "fit orders.parquet -o m.tree"


def test_flags_produce_same_model_file_as_python_api(cli):
    cli(
        f"{FIT} -t fate --weight shop --criterion entropy --max-depth 4 --min-samples-leaf 0.02 "
        "--min-samples-split 9 --ignore price --ordinal size=S,M,L --backend numpy "
        "--class-weight {'kept':2} --set min-impurity-decrease=1e-3"
    )
    model = exactree.DecisionTreeClassifier(
        criterion="entropy",
        max_depth=4,
        min_samples_leaf=0.02,
        min_samples_split=9,
        ignore=["price"],
        ordinal={"size": ["S", "M", "L"]},
        class_weight={"kept": 2},
        min_impurity_decrease=1e-3,
    )
    model.fit("orders.parquet", "fate", "shop").save("python.tree")
    assert Path("m.tree").read_bytes() == Path("python.tree").read_bytes()


def test_increasing_and_decreasing_set_monotonic_cst(cli):
    cli(f"{FIT} -t price --increasing age,shop --decreasing size --ordinal size=S,M,L")
    assert exactree.load("m.tree").monotonic_cst == {"age": 1, "shop": 1, "size": -1}
    result = cli.run_unchecked(f"{FIT} -t price --increasing age --decreasing age")
    assert result.status
    assert "'age' cannot be in both" in result.err


@pytest.mark.parametrize(
    ("method", "task"), [(method, task) for method, tasks in METHODS.items() for task in tasks]
)
def test_every_method_keeps_its_defaults_and_works_in_every_command(cli, method, task):
    expected = getattr(exactree, METHODS[method][task])(
        features=["size", "shop"], categorical=["shop"]
    )
    size_parameters = {"n_estimators": 3} if "n_estimators" in expected.get_params() else {}
    target = "fate" if task is Task.CLASSIFICATION else "price"
    flags = "--features size,shop --categorical shop" + " --n-estimators 3" * bool(size_parameters)
    cli(f"{FIT} -t {target} --method {method} {flags}")
    expected.set_params(**size_parameters).fit("orders.parquet", target).save("python.tree")
    assert Path("m.tree").read_bytes() == Path("python.tree").read_bytes()

    assert type(expected).__name__ in cli("show m.tree").out
    cli("predict m.tree orders.parquet -o scored.parquet")
    predicted = pq.read_table("scored.parquet")["prediction"].to_pylist()
    assert predicted == expected.predict("orders.parquet").tolist()
    error_key = "error_rate" if target == "fate" else "mse"
    test_error = cli.run_json("evaluate m.tree orders.parquet")[error_key]
    assert test_error == expected.evaluate("orders.parquet", target).error
    assert cli.run_json("evaluate m.tree orders.parquet --cv 2")[error_key] == pytest.approx(
        test_error, rel=0.5
    )


def test_base_estimator_is_set_by_method_name(cli):
    cli(
        f"{FIT} -t fate --method bagging --n-estimators 2 "
        "--set estimator=cart --set estimator__cp=0.1"
    )
    base = exactree.load("m.tree").estimator
    assert (type(base), base.cp) == (exactree.CARTClassifier, 0.1)


@pytest.mark.parametrize(
    ("values", "flags", "task"),
    [
        (["a", "b"] * 50, "", "classification"),
        ([True, False] * 50, "", "classification"),
        ([0.0, 1.0] * 50, "", "classification"),
        ([0, 1], "", "classification"),
        ([*range(26)] * 4, "", "classification"),
        ([*range(50)] * 4, "", "regression"),
        ([*range(10)], "", "regression"),
        ([0.5, 1.0] * 50, "", "regression"),
        ([0, 1] * 50, "--criterion squared_error", "regression"),
        ([*range(100)], "--criterion gini", "classification"),
        ([0, 1] * 50, "--method boosting --n-estimators 1 --loss huber", "regression"),
        ([*range(10)], "--method boosting --n-estimators 1 --set loss=log_loss", "classification"),
        ([0, 1] * 50, "--task regression", "regression"),
    ],
)
def test_task_is_inferred_from_flags_then_target(cli, values, flags, task):
    pq.write_table(pa.table({"x": np.arange(len(values)), "y": values}), "t.parquet")
    assert f"Task: {task}" in cli(f"fit t.parquet -t y --max-depth 1 -o m.tree {flags}").out
    assert exactree.load("m.tree").model_.is_classifier == (task == "classification")


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("--method cart", exactree.CARTClassifier(cv=None)),
        ("--method cart --cv 3", exactree.CARTClassifier(cv=3)),
        ("--method boosting", exactree.GradientBoostingClassifier(n_iter_no_change=10)),
    ],
)
def test_validation_rows_prune_or_stop_the_fit(cli, orders, flags, estimator):
    pq.write_table(orders[:200], "a.parquet")
    pq.write_table(orders[200:], "b.parquet")
    out = cli(f"fit a.parquet -t fate --weight shop --validation b.parquet {flags} -o m.tree").out
    estimator.fit("a.parquet", "fate", "shop", validation=("b.parquet", "fate", "shop")).save(
        "e.tree"
    )
    assert Path("m.tree").read_bytes() == Path("e.tree").read_bytes()
    assert len(estimator.model_.trees) < 100
    assert "Validation " in out


def test_every_column_role_is_printed(cli):
    out = cli(
        f"{FIT} -t fate --weight price --ignore age --categorical shop --ordinal size=S,M,L"
    ).out
    roles = {tuple(line.split()[:2]) for line in out.splitlines()}
    assert roles >= {
        ("fate", "target"),
        ("price", "weight"),
        ("age", "left"),
        ("shop", "nominal"),
        ("size", "ordinal"),
    }


def test_drop_missing_target_drops_and_counts_rows(cli, orders):
    n_missing = orders["age"].null_count
    assert f"dropped {n_missing} " in cli(f"{FIT} -t age --drop-missing-target").out
    record = cli.run_json(f"{FIT} -t age --drop-missing-target")
    assert (record["n_rows"], record["n_dropped"]) == (len(orders) - n_missing, n_missing)


def test_files_directories_and_globs_give_same_model(cli, orders):
    Path("parts").mkdir()
    pq.write_table(orders[:100], "parts/a.parquet")
    pq.write_table(orders[100:], "parts/b.parquet")
    models = set()
    for data in ("orders.parquet", "parts", "parts/*.parquet", "parts/a.parquet parts/b.parquet"):
        cli(f"fit {data} -t fate -o m.tree")
        models.add(Path("m.tree").read_bytes())
    assert len(models) == 1


def test_quotes_escape_comma_in_column_name(cli, orders):
    pq.write_table(orders.rename_columns({"age": "age, years"}), "orders.parquet")
    columns = cli.run_json(f"{FIT} -t fate --ignore shop --ignore", '"age, years",price')["columns"]
    assert [column["name"] for column in columns if column["role"] == "left out"] == [
        "age, years",
        "shop",
        "price",
    ]


def test_an_offset_column_is_read_by_every_command(cli, orders):
    options = "--method boosting --loss poisson --offset shop --n-estimators 3 --backend numpy"
    result = cli.run_json(f"fit orders.parquet -t price {options} --validation orders.parquet -o m")
    assert {"name": "shop", "role": "offset", "detail": ""} in result["columns"]
    cli("predict m orders.parquet -o scored.parquet")
    model = exactree.load("m")
    expected = model.predict(orders, offset=orders["shop"])
    assert pq.read_table("scored.parquet")["prediction"].to_pylist() == expected.tolist()
    assert cli.run_json("evaluate m orders.parquet")["deviance"] == model.evaluate(orders).deviance
    assert cli.run_json("evaluate m orders.parquet --cv 2")["deviance"] > 0
    assert "the offset" in cli("explain m orders.parquet --rows 1").out
    assert "boosting" in cli.run_unchecked("fit orders.parquet -t price --offset shop -o t").err


def test_several_targets_are_fitted_predicted_and_selected(cli):
    fit = cli.run_json("fit orders.parquet -t fate -t size --max-depth 2 -o both.tree")
    assert (fit["target"], fit["classes"][1]) == (["fate", "size"], ["L", "M", "S"])
    for _ in range(2):  # the second run replaces the first's output
        columns = cli.run_json("predict both.tree orders.parquet -o scored.csv")["columns"]
    assert columns[2:5] == ["probability_fate_returned", "prediction_size", "probability_size_L"]
    assert "fate, size: " in cli("show both.tree").out
    assert "--target" in cli.run_unchecked("evaluate both.tree orders.parquet").err
    for command in ("evaluate", "segments", "explain"):
        assert "returned" in cli(f"{command} both.tree orders.parquet -t fate").out
    cli("report both.tree -t size -o report.html")
    assert "--task" in cli.run_unchecked("fit orders.parquet -t fate -t price -o mixed.tree").err
