"""A row's sentence states its prediction, its input values and its decision path."""

import datetime
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import exactree as xt
from exactree.cli import main


def test_sentence_starts_with_prediction(fitted):
    stated = [
        float(re.match(r"y = ([-+.e\d]+)", text)[1]) for text in fitted.model.explain(fitted.X)
    ]
    assert stated == pytest.approx(fitted.model.predict(fitted.X), rel=1e-5)


def test_path_ends_at_leaf_of_requested_tree(get_fitted):
    model, X, _ = get_fitted("forest")
    leaves = [int(re.search(r"at leaf (\d+)", text)[1]) for text in model.explain(X, tree=2)]
    assert leaves == model.estimators_[2].apply(X).tolist()


def test_input_values_are_formatted_exactly():
    days = [datetime.date(2024, 3, day) for day in (3, 3, 4, 4)]
    X = pa.table({"id": [2**60, 2**60 + 1] * 2, "day": days})
    model = xt.DecisionTreeClassifier().fit(X, ["no", "no", "no", "yes"])
    assert model.explain(X[3:]) == [
        "y = yes (100.0% of 1 row) at leaf 4, because id = 1152921504606846977 "
        "(>= 1152921504606846976.5) and day = 2024-03-04 (>= 2024-03-04)."
    ]


def test_model_without_column_names_explains_arrays_and_tables_equally():
    X = np.array([[0.1], [0.2], [0.3]], np.float32)
    model = xt.DecisionTreeClassifier().fit(X, [0, 0, 1])
    assert model.explain(X) == model.explain(pa.table({"any": X[:, 0]}))
    assert "x0 = 0.1 (<" in model.explain(X)[0]


def test_sentence_states_branch_of_missing_value():
    x = np.arange(40)
    X = pa.table({"a": x, "b": x + 100, "c": np.where(x < 10, "low", "high")})
    rows = pa.table({"a": [None, None], "b": [105, None], "c": ["low", "new"]})
    cart = xt.CARTClassifier(select="none").fit(X, x < 10)
    by_surrogate, by_default = cart.explain(rows)
    assert "a is missing (so it follows the surrogate b) and b = 105 (< 109.5)." in by_surrogate
    assert "a is missing (so it follows the default branch)." in by_default
    assert xt.C45Classifier(features=["a"]).fit(X, x < 10).explain(rows)[0] == (
        "y = false (probability 75.0%), because a is missing (so it follows every branch). "
        "It ends 75.0% at leaf 2 (false) and 25.0% at leaf 1 (true)."
    )


def test_deep_path_has_one_clause_per_feature(deep_chain, single_leaf):
    assert max(map(len, deep_chain.model.explain(deep_chain.X[::100]))) < 100
    assert single_leaf.model.explain(single_leaf.X[:1]) == [
        "y = 1 (4 rows) at leaf 0, as for every row."
    ]


@pytest.fixture
def run_cli(get_fitted, tmp_path, monkeypatch, capsys):
    model, X, y = get_fitted("forest")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("exactree.data.io.base._MAX_BATCH_ROWS", 64)
    model.save("m.tree")
    pq.write_table(X.append_column("y", [y]), "t.parquet")

    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        return captured.err if status else captured.out

    return run_command


def test_explain_command_matches_python_api(get_fitted, run_cli):
    model, X, _ = get_fitted("forest")
    sentences, shap = model.explain(X), model.shap_values(X)
    assert run_cli("explain m.tree t.parquet").splitlines() == [
        f"Row {row}: {sentence}" for row, sentence in enumerate(sentences[:10])
    ]
    assert "(total)" in run_cli("explain m.tree t.parquet --shap --rows 1")
    rows = json.loads(run_cli("explain m.tree t.parquet --rows 100 --shap --json"))["rows"]
    assert [[*row["shap"].values()] for row in rows] == shap.values[:100].tolist()
    run_cli("explain m.tree t.parquet --shap --keep y -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written["explanation"].to_pylist() == sentences
    assert written.drop_columns(["y", "explanation"]).equals(shap.to_arrow())


def test_report_command_matches_python_api(get_fitted, run_cli, tmp_path):
    for data, arguments in (("", ()), ("t.parquet", ("t.parquet",))):
        run_cli(f"report m.tree {data} -o a.html")
        get_fitted("forest").model.report("b.html", *arguments)
        assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain m.tree t.parquet --tree 3", "from 0 to 2"),
        ("explain m.tree t.parquet --keep y", "with -o"),
        ("explain m.tree t.parquet -o t.parquet", "one of the inputs"),
        ("report m.tree -o m.tree", "one of the inputs"),
        ("report m.tree --target y -o a.html", "Pass DATA"),
        ("report m.tree t.parquet --target z -o a.html", "no column 'z'"),
    ],
)
def test_invalid_arguments_print_one_error(run_cli, line, message):
    assert message in run_cli(line, status=1)
