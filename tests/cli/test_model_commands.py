"""`show`, `predict`, `evaluate` and `info`."""

import datetime
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import exactree
from exactree.cli.cross_validation import SEED
from exactree.growth.sampling import make_stratified_folds

MARKUP_NAME = "[bold]:smile:\x1b[31m\nx"


@pytest.mark.usefixtures("model_files")
class TestWithModels:
    def test_show_prints_rules_to_max_depth(self, cli):
        model = exactree.load("fate.tree")
        assert cli("show fate.tree").out.endswith(model.export_text())
        assert cli("show fate.tree --max-depth 1").out.endswith(model.export_text(max_depth=1))
        record = cli.run_json("show fate.tree")
        assert record["n_leaves"] == model.get_n_leaves()
        assert [*record["importances"].values()] == model.feature_importances_.tolist()

    @pytest.mark.parametrize(
        ("name", "read"), [("s.parquet", pq.read_table), ("s.csv", csv.read_csv)]
    )
    def test_predict_writes_kept_columns_then_class_and_probabilities(
        self, cli, orders, name, read
    ):
        cli(f"predict fate.tree orders.parquet --keep shop,age -o {name}")
        model, scored = exactree.load("fate.tree"), read(name)
        kept, returned = model.predict_proba(orders).T
        assert [*scored.to_pydict().items()] == [
            ("shop", orders["shop"].to_pylist()),
            ("age", orders["age"].to_pylist()),
            ("prediction", model.predict(orders).tolist()),
            ("probability_kept", kept.tolist()),
            ("probability_returned", returned.tolist()),
        ]

    @pytest.mark.parametrize("arguments", ["price.tree", "fate.tree --no-probabilities"])
    def test_predict_keeps_row_order_across_batches(self, cli, orders, arguments, monkeypatch):
        monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 64)
        assert cli.run_json(f"predict {arguments} orders.parquet -o s.parquet")["n_rows"] == 300
        expected = exactree.load(arguments.split()[0]).predict(orders).tolist()
        assert pq.read_table("s.parquet").to_pydict() == {"prediction": expected}
        assert pq.read_metadata("s.parquet").num_row_groups > 1

    def test_empty_input_gives_empty_output_with_columns(self, cli, orders):
        pq.write_table(orders[:0], "none.parquet")
        cli("predict fate.tree none.parquet -o s.parquet")
        assert pq.read_table("s.parquet").shape == (0, 3)

    def test_kept_column_that_clashes_with_result_is_renamed(self, cli, orders):
        table = orders.append_column("prediction", orders["shop"])
        pq.write_table(table.append_column("input_prediction", orders["age"]), "again.parquet")
        keep = "--keep prediction,input_prediction"
        assert "'prediction'" in cli(f"predict price.tree again.parquet {keep} -o s.parquet").err
        scored = pq.read_table("s.parquet")
        assert scored.column_names == ["input_input_prediction", "input_prediction", "prediction"]
        assert scored.column(0) == orders["shop"]

    def test_unseen_categories_give_one_warning_line(self, cli, orders):
        pq.write_table(orders.set_column(1, "size", [["XL"] * 300]), "new.parquet")
        (line,) = cli("predict fate.tree new.parquet -o s.csv").err.splitlines()
        assert line.startswith("Warning: ")
        assert "300 in 'size'" in line

    def test_evaluate_prints_error_rate_standard_error_and_confusion_matrix(self, cli, orders):
        actual, predicted = orders["fate"].to_numpy(), exactree.load("fate.tree").predict(orders)
        rate = np.mean(actual != predicted)
        out = cli("evaluate fate.tree orders.parquet").out
        assert f"{rate:.2%} ± {np.sqrt(rate * (1 - rate) / 300):.2%}" in out
        classes = ["kept", "returned"]
        assert [line.split() for line in out.splitlines()[-2:]] == [
            [a, *(str(np.sum((actual == a) & (predicted == p))) for p in classes)] for a in classes
        ]

    def test_evaluate_weights_squared_errors_of_renamed_target(self, cli, orders):
        pq.write_table(orders.rename_columns({"price": "paid"}), "test.parquet")
        errors = (orders["price"].to_numpy() - exactree.load("price.tree").predict(orders)) ** 2
        expected = np.average(errors, weights=orders["shop"].to_numpy())
        assert (
            f"{expected:.6g}" in cli("evaluate price.tree test.parquet -t paid --weight shop").out
        )

    @pytest.mark.parametrize(
        ("target", "options", "names"),
        [
            (
                "fate",
                {"pos_label": "kept"},
                "roc_auc average_precision log_loss brier_score balanced_accuracy",
            ),
            ("price", {}, "rmse mae deviance"),
        ],
    )
    def test_evaluate_reports_each_metric_beside_a_constant(
        self, cli, orders, target, options, names
    ):
        expected = exactree.load(f"{target}.tree").evaluate(orders, **options)
        line = f"evaluate {target}.tree orders.parquet" + " --pos-label kept" * bool(options)
        record, lines = cli.run_json(line), cli(line).out.splitlines()
        printed = [text.split()[-2:] for text in lines[4 : lines.index("", 2) if options else -1]]
        printed = [
            [float(word.strip("%")) / (100 if "%" in word else 1) for word in pair]
            for pair in printed[: -1 if options else None]
        ]
        for name in names.split():
            pair = [getattr(expected, name), expected.baseline[name]]
            assert [record[name], record["baseline"][name]] == pair
            assert pytest.approx(pair, rel=1e-3) in printed, name
        assert record["by_class"] == (expected.by_class and expected.by_class.to_pylist())

    def test_predict_leaf_equals_apply(self, cli, orders):
        cli("fit orders.parquet -t fate --method forest --n-estimators 2 -o forest.tree")
        for name, columns in (("fate", ["leaf"]), ("forest", ["leaf_0", "leaf_1"])):
            cli(f"predict {name}.tree orders.parquet --leaf -o s.parquet")
            scored, expected = (
                pq.read_table("s.parquet"),
                exactree.load(f"{name}.tree").apply(orders),
            )
            assert scored.column_names[3:] == columns
            np.testing.assert_array_equal(np.squeeze(scored.select(columns).columns).T, expected)
        assert 'AS "leaf"' in cli("export fate.tree -f sql --table orders --leaf").out

    @pytest.mark.parametrize("target", ["fate", "price"])
    def test_segments_are_printed_and_written(self, cli, orders, target):
        expected = exactree.load(f"{target}.tree").segments(
            orders, None, "shop", confidence_level=0.8
        )
        line = f"segments {target}.tree orders.parquet --weight shop --confidence-level 0.8"
        record, lines = cli.run_json(line), cli(line).out.splitlines()
        assert (record["psi"], record["segments"]) == (expected.psi, expected.table.to_pylist())
        assert lines[0].startswith("Weighted ")
        assert f"(PSI): {expected.psi:.3f}, a small shift" in lines[1]
        assert "80% interval" in lines[3]
        for text, row in zip(lines[4:], record["segments"], strict=True):
            assert text.split()[:2] == [str(row["leaf"]), str(row["n_rows"])]
            assert row["rule"] in text
        cli(f"{line} -o s.parquet")
        assert pq.read_table("s.parquet").to_pylist() == record["segments"]
        cli(f"{line} -o s.csv")
        written = csv.read_csv("s.csv")["or_missing"].to_pylist()
        assert written == [", ".join(row["or_missing"]) for row in record["segments"]]

    def test_segments_of_an_ensemble_are_an_error(self, cli):
        cli("fit orders.parquet -t fate --method forest --n-estimators 2 -o forest.tree")
        assert "single tree" in cli.run_unchecked("segments forest.tree orders.parquet").err

    def test_unseen_class_is_a_row_of_confusion_matrix(self, cli, orders):
        pq.write_table(orders.set_column(4, "fate", [["lost"] * 300]), "test.parquet")
        out = cli("evaluate fate.tree test.parquet").out
        assert re.search(r"Error rate +100.00%.*ROC AUC of returned +undefined", out, re.DOTALL)
        assert cli.run_json("evaluate fate.tree test.parquet")["roc_auc"] is None
        assert out.splitlines()[-1].startswith("(unseen)")

    @pytest.mark.parametrize("target", ["fate", "price"])
    def test_cross_validation_uses_only_saved_features(self, cli, orders, target):
        model = exactree.load(f"{target}.tree")
        X, y = orders.drop_columns(target).to_pandas(), orders[target].to_numpy()
        folds = make_stratified_folds(SEED, model.read(orders, target).target, 4)
        splits = [(np.delete(np.arange(300), test), test) for test in folds]
        predicted = cross_val_predict(model, X, y, cv=splits)
        pq.write_table(orders.append_column("answer", orders[target]), "leaky.parquet")
        record = cli.run_json(f"evaluate {target}.tree leaky.parquet --cv 4")
        if target == "fate":
            assert record["error_rate"] == pytest.approx(np.mean(predicted != y))
            scores = cross_val_predict(model, X, y, cv=splits, method="predict_proba")[:, 1]
            assert record["roc_auc"] == pytest.approx(roc_auc_score(y, scores))
        else:
            assert record["mse"] == pytest.approx(np.mean((predicted - y) ** 2))


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([True, False]),
        pa.array([3, 7], pa.uint8()),
        pa.array([datetime.date.min, datetime.date.max]),
    ],
)
def test_predictions_have_target_type(cli, labels):
    pq.write_table(pa.table({"x": [1, 2], "y": labels}), "t.parquet")
    cli("fit t.parquet -t y -o m.tree")
    cli("predict m.tree t.parquet -o s.parquet")
    assert pq.read_table("s.parquet")["prediction"].chunk(0).equals(labels)


def test_many_classes_print_top_misclassifications_instead_of_matrix(cli):
    cli("fit orders.parquet -t age --criterion gini --drop-missing-target --max-depth 2 -o m.tree")
    out = cli("evaluate m.tree orders.parquet --cv 2 --drop-missing-target").out
    assert "most frequent misclassifications" in out
    assert len(out.splitlines()) < 60


def test_show_selects_one_tree_of_ensemble(cli):
    cli("fit orders.parquet -t fate --method forest --n-estimators 3 --max-depth 2 -o m.tree")
    assert len({tuple(cli.run_json(f"show m.tree --tree {n}")["text"]) for n in range(3)}) == 3


def test_show_prints_cart_pruning_table_and_marks_selected_subtree(cli):
    cli("fit orders.parquet -t price --method cart --cp 0.001 --cv 3 --select min -o m.tree")
    model = exactree.load("m.tree")
    assert cli.run_json("show m.tree")["pruning_table"] == model.pruning_table_.to_pylist()
    (marked,) = (line for line in cli("show m.tree").out.splitlines() if "this tree" in line)
    assert marked.split()[1] == str(model.get_n_leaves())


def test_names_and_labels_are_escaped_in_terminal(cli):
    pq.write_table(
        pa.table({MARKUP_NAME: [MARKUP_NAME, "b"], "y": [MARKUP_NAME, "b"]}), "t.parquet"
    )
    for line in ("fit t.parquet -t y -o m.tree", "show m.tree", "evaluate m.tree t.parquet"):
        out = cli(line).out
        assert r"[bold]:smile:\x1b[31m\nx" in out
        assert "\x1b" not in out
    assert "\x1b" not in cli.run_unchecked("show", MARKUP_NAME).err


def test_info_prints_why_backend_is_unavailable(cli, monkeypatch):
    def raise_backend_error():
        raise exactree.BackendError("The GPU is unavailable.")

    monkeypatch.setattr("exactree.backends.cuda.CudaBackend", raise_backend_error)
    assert "The GPU is unavailable." in cli("info").out
    record = cli.run_json("info")
    assert [status["available"] for status in record["backends"].values()] == [False, True, True]
    assert record["auto"] == "numba"


def test_info_prints_gpu_name(cli, cuda):
    from exactree.backends.cuda import describe_device

    assert cli.run_json("info")["backends"]["cuda"] == {
        "available": True,
        "detail": describe_device(),
    }


def test_every_command_has_examples_and_documented_flags(cli):
    docs = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    for command in ("fit", "show", "predict", "evaluate", "segments", "info"):
        usage, options = cli(f"{command} --help").out.split("Options:")
        assert f"Examples:\n    exactree {command}" in usage
        flags = {word for word in options.split() if word.startswith("--")}
        assert [flag for flag in flags if flag not in docs] == []
