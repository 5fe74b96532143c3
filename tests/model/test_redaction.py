"""A model stores only the categories that its predictions and displayed splits need."""

import json
import pickle
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from pyarrow import csv
from saved_models import SAVED_DIRECTORY, make_fixed_table
from sklearn.base import clone
from tables import make_dataset

import exactree as xt
from exactree.estimators import base


def make_mailing_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    # Both halves have every address, so a split on the address cannot replace one on x.
    emails = [f"user{row}@example.org" for row in np.argsort(np.argsort(x)) % 988]
    return pa.table({"email": emails, "x": x}), x > 0


def list_exports(model, directory):
    model.save(directory / "model.tree")
    loaded = xt.load(directory / "model.tree")
    loaded.report(directory / "report.html")
    return [
        (directory / "model.tree").read_bytes(),
        (directory / "report.html").read_bytes(),
        pickle.dumps(model),
        loaded.to_json().encode(),
        loaded.to_sql("rows", "duckdb").encode(),
        loaded.to_onnx().SerializeToString(),
    ]


@pytest.mark.parametrize(
    "estimator",
    [
        xt.DecisionTreeClassifier(),
        xt.DecisionTreeClassifier(categorical_search="exact"),
        xt.DecisionTreeClassifier(ordinal=["email"]),
        xt.CARTClassifier(cv=2),
        xt.C45Classifier(),
        xt.CHAIDClassifier(max_depth=1),
        xt.GradientBoostingClassifier(n_estimators=2),
        xt.RandomForestClassifier(2),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::exactree.DataWarning")
def test_no_export_has_the_values_of_an_unused_column(estimator, tmp_path):
    model = clone(estimator).set_params(backend="numpy").fit(*make_mailing_table())
    assert [b"example.org" in content for content in list_exports(model, tmp_path)] == [False] * 6


def test_a_competitor_on_an_unused_column_keeps_its_gain(tmp_path):
    model = xt.DecisionTreeClassifier(categorical_search="exact").fit(*make_mailing_table())
    (competitor,) = json.loads(model.to_json())["trees"][0]["nodes"][0]["rivals"]
    assert (competitor["column"], competitor["levels"]) == ("email", [])
    assert 0 < competitor["gain"] < 1
    assert b"email (categories not stored)" in list_exports(model, tmp_path)[1]


def test_a_used_column_keeps_only_the_categories_that_a_split_lists():
    codes = np.arange(400) // 4
    X = pa.table({"x": codes < 40, "name": [f"name {code}" for code in codes]})
    y = np.where(codes < 40, codes % 2, 5)
    forest = xt.RandomForestRegressor(
        1, bootstrap=False, categorical_search="exact", backend="numpy"
    ).fit(X, y)
    levels = json.loads(forest.to_json())["features"][1]["levels"]
    assert set(levels) == {f"name {code}" for code in range(40)}
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # the other names were seen in training
        np.testing.assert_array_equal(forest.predict(X), y)


def test_ranks_reveal_no_order_that_the_splits_do_not():
    X, y, _ = make_dataset(1, 2000, 0, n_categories=60)
    stump = xt.DecisionTreeRegressor(max_depth=1, features=["level"]).fit(X, y)
    levels = np.array(json.loads(stump.to_json())["features"][0]["levels"])
    assert (levels[1:] < levels[:-1]).sum() == 1


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.filterwarnings("ignore::exactree.DataWarning", "ignore::exactree.FitWarning")
def test_redaction_changes_no_prediction(name, monkeypatch):
    n_classes = (
        len(set(make_dataset_for(name).y)) if hasattr(ESTIMATORS[name], "predict_proba") else 0
    )
    X, y, _ = make_dataset(3, 800, n_classes, n_categories=70)
    estimator = clone(ESTIMATORS[name]).set_params(backend="numpy")
    searches = ["auto", "exact"] if "categorical_search" in estimator.get_params() else [None]
    for search in searches:
        estimator.set_params(**({"categorical_search": search} if search else {}))
        with monkeypatch.context() as patch:
            patch.setattr(base, "redact_model", lambda model: model)
            expected = estimator.fit(X[:400], y[:400]).apply(X)
        np.testing.assert_array_equal(estimator.fit(X[:400], y[:400]).apply(X), expected)


@pytest.mark.parametrize("is_constant", [False, True])
def test_predict_needs_only_the_columns_that_the_model_reads(is_constant, tmp_path):
    table = pa.table({"x": [0, 1, 2, 3], "unused": [0.0] * 4, "text": ["a"] * 4})
    y = [0, 0, 0, 0] if is_constant else [0, 0, 1, 1]
    model = xt.DecisionTreeClassifier().fit(table, y)
    rows = pa.table({"other": [5] * 4} | ({} if is_constant else {"x": table["x"]}))
    pq.write_table(rows, tmp_path / "rows.parquet")
    csv.write_csv(rows, tmp_path / "rows.csv")
    for source in (rows, rows.to_pandas(), tmp_path / "rows.parquet", tmp_path / "rows.csv"):
        assert model.predict(source).tolist() == y
    assert model.score(rows, y) == 1
    assert len(model.explain(rows)) == len(model.shap_values(rows).values) == 4


@pytest.mark.parametrize("name", ["samme", "forest", "bagged_cart"])
def test_a_version_1_file_opens_whole_and_can_be_saved_again(name, tmp_path):
    model = xt.load(SAVED_DIRECTORY / "version-1" / f"{name}.tree")
    features = {each["name"]: each["levels"] for each in json.loads(model.to_json())["features"]}
    assert features["level"] == [f"level {code}" for code in range(5)]
    assert model.feature_names_in_.tolist() == make_fixed_table()[0].column_names
    model.save(tmp_path / "model.tree")
    again = xt.load(tmp_path / "model.tree")
    assert again.to_json() == model.to_json()
    assert again.categorical_search == model.categorical_search == "exact"
