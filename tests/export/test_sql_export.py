"""A query returns what `predict` does, on the real engines."""

import math
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from export_cases import (
    ADJACENT_VALUES,
    CASE_IDS,
    CASES,
    SPECIAL_STRINGS,
    call_without_warnings,
    make_adjacent_case,
    make_standard_case,
)
from sklearn.base import is_classifier
from tables import make_booster, make_claims

import exactree as xt
from exactree.errors import ExportError
from exactree.export.sql.dialects import DIALECTS


def run_model_query(engine, model, rows, table="rows", **options):
    """Return the columns of the result, in the order of the rows."""
    engine.load_table(table, rows.append_column("row_index", pa.array(range(len(rows)))))
    _, result = engine.run_query(model.to_sql(table, engine.dialect, keep="row_index", **options))
    return [list(column) for column in zip(*sorted(result), strict=True)][1:]


def assert_same_predictions(engine, model, rows, **options):
    has_probabilities = is_classifier(model)
    predictions, *probabilities = run_model_query(
        engine, model, rows, probabilities=has_probabilities, **options
    )
    assert predictions == call_without_warnings(model.predict, rows).tolist()
    if has_probabilities:
        np.testing.assert_array_equal(
            np.transpose(probabilities), call_without_warnings(model.predict_proba, rows)
        )


def fit_tree(X, y):
    return xt.DecisionTreeClassifier(backend="numpy").fit(X, y)


@pytest.mark.parametrize(("make_case", "name"), CASES, ids=CASE_IDS)
def test_predictions_are_bit_identical(engine, make_case, name):
    assert_same_predictions(engine, *make_case(name))


@pytest.mark.parametrize("name", ["cart", "c45", "chaid", "bagged_c45", "boosting"])
def test_leaf_columns_equal_apply(engine, name):
    model, rows = make_standard_case(name)
    expected = call_without_warnings(model.apply, rows)
    predictions, *leaves = run_model_query(engine, model, rows, leaf=True)
    assert predictions == call_without_warnings(model.predict, rows).tolist()
    assert leaves == expected.reshape(len(expected), -1).T.tolist()
    assert {type(leaf) for leaf in leaves[0]} == {int}
    names, _ = engine.run_query(model.to_sql("rows", engine.dialect, leaf=True))
    assert names[1:] == (
        ["leaf"] if expected.ndim == 1 else [f"leaf_{i}" for i in range(len(leaves))]
    )


def test_trees_in_several_batches_give_the_same_query(monkeypatch):
    model = make_standard_case("forest").model
    expected = model.to_sql("rows", probabilities=True, leaf=True)
    monkeypatch.setattr("exactree.export.sql.case._NODES_PER_BATCH", 50)
    assert model.to_sql("rows", probabilities=True, leaf=True) == expected


@pytest.mark.parametrize("as_category", [False, True])
@pytest.mark.parametrize("name", ADJACENT_VALUES)
def test_adjacent_values_are_distinguished_or_rejected(engine, name, as_category):
    model, rows = make_adjacent_case(name, as_category)
    if engine.dialect == "sqlite" and name in ("uint64", "long_decimals"):
        with pytest.raises(ExportError, match="Use DuckDB or PostgreSQL"):
            model.to_sql("rows", "sqlite")
        return
    if engine.dialect == "postgresql" and name == "nanoseconds":  # it stores microseconds
        rows = pa.table({"x": pa.array([2**60 // 1000, 2**60 // 1000 + 1], pa.timestamp("us"))})
    assert_same_predictions(engine, model, rows)


def test_float_literals_round_trip_exactly(engine):
    bits = np.random.default_rng(0).integers(0, 2**64, 500, np.uint64).view(np.float64)
    numbers = [*bits[np.isfinite(bits)].tolist(), 0.1, 0.0, 5e-324, -2.5, 1e22, -math.inf]
    numbers += [3.0, 2.0**-13, 2.0**-14, 1e10 - 0.5, 1e10, 2.0**53, 1234.5625, -(2.0**-1022)]
    literals = DIALECTS[engine.dialect].format_doubles(np.array(numbers)).to_pylist()
    assert engine.run_query(f"SELECT {', '.join(literals)}")[1] == [tuple(numbers)]


@pytest.mark.parametrize("method", [xt.DecisionTreeClassifier, xt.BaggingClassifier])
@pytest.mark.parametrize("table", ["step_0", "STAGE_0", "source", 'a"; DROP TABLE b; --'])
def test_special_names_are_quoted_without_clashes(engine, table, method):
    names = [*SPECIAL_STRINGS, "prediction", "v0", "kept_0", "row_id", "node", "x0_it_s", "source"]
    labels = [SPECIAL_STRINGS[row % len(SPECIAL_STRINGS)] for row in range(len(names))]
    X = pa.table({name: [name if name == row else "'" for row in names] for name in names})
    model = method(backend="numpy").fit(X, labels)
    assert_same_predictions(engine, model, X, table=table)


def test_result_names_match_predict_command(engine):
    X = pa.table({"prediction": [1, 2]})
    engine.load_table("rows", X)
    schema = "public" if engine.dialect == "postgresql" else "main"
    options = {"probabilities": True, "keep": ["prediction"]}
    names, rows = engine.run_query(
        fit_tree(X, ["a", "A"]).to_sql((schema, "rows"), engine.dialect, **options)
    )
    last_name = "probability_a" if engine.dialect == "postgresql" else "probability_a_2"
    assert names == ["input_prediction", "prediction", "probability_A", last_name]
    assert rows == [(1, "a", 0, 1), (2, "A", 1, 0)]


def test_renamed_kept_columns_are_unique(engine):
    X = pa.table({"prediction": [1, 2]})
    engine.load_table("rows", X)
    query = fit_tree(X, ["a", "b"]).to_sql("rows", engine.dialect, keep=["prediction"] * 2)
    names, rows = engine.run_query(query)
    assert names == ["input_prediction", "input_input_prediction", "prediction"]
    assert rows == [(1, 1, "a"), (2, 2, "b")]


def test_output_names_are_distinct_in_the_engine(engine):
    classes = ["A", "a", "a_2", "é" * 40 + "1", "é" * 40 + "2"]
    X = pa.table({"leaf": range(5), "id": range(5)})
    engine.load_table("rows", X)
    options = {"probabilities": True, "leaf": True, "keep": ["id", "id", "leaf"]}
    query = fit_tree(X, classes).to_sql("rows", engine.dialect, **options)
    names, _ = engine.run_query(query)
    assert names[:4] == ["id", "id_2", "input_leaf", "prediction"]
    assert (names[6], names[-1]) == ("probability_a_2", "leaf")
    for code, name in enumerate(names[4:-1]):
        outer_query = f'SELECT "{name}" FROM ({query}) AS scored ORDER BY id'
        assert engine.run_query(outer_query)[1] == [(row == code,) for row in range(5)]


@pytest.mark.parametrize("is_in_training", [False, True])
@pytest.mark.parametrize(
    "sql_type", ["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_NS", "DATE"]
)
def test_duckdb_infinite_times_are_ordinary_values(sql_type, is_in_training):
    times = (
        "['-infinity', '2020-01-01', '2021-01-01', '2021-01-01', '2022-01-01', 'infinity', NULL]"
    )
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE rows AS SELECT unnest({times})::{sql_type} AS x")
        X = connection.sql("FROM rows").to_arrow_table()
        rows = slice(0, 6) if is_in_training else slice(1, 5)
        model = fit_tree(X[rows], [0, 1, 2, 2, 3, 4][rows])
        actual = connection.sql(model.to_sql("rows")).fetchnumpy()["prediction"]
    assert actual.tolist() == model.predict(X).tolist()
    assert actual[[0, 5]].tolist() == ([0, 4] if is_in_training else [1, 3])


def test_ambiguous_identifiers_are_rejected_until_renamed(engine):
    first, second = ("n" * 63 + "1", "n" * 63 + "2") if engine.dialect == "postgresql" else "aA"
    X = pa.table({first: [0, 0, 0], second: [0, 1, 2]})
    model = fit_tree(X, [0, 1, 0])
    with pytest.raises(ExportError, match="as the same column"):
        model.to_sql("rows", engine.dialect)
    renamed = X.rename_columns([first, "other"])
    assert run_model_query(engine, model, renamed, columns={second: "other"}) == [[0, 1, 0]]


def test_absent_column_is_error_and_not_string_literal(engine):
    with pytest.raises(Exception, match=r"(?i)column"):
        run_model_query(engine, make_adjacent_case("tiny").model, pa.table({"other": [1.0]}))


def test_nul_character_is_preserved_or_rejected(engine):
    X = pa.table({"x": ["a\0b", "a\0c", "a"]})
    model = fit_tree(X, X["x"].to_pylist())
    if engine.dialect == "postgresql":
        with pytest.raises(ExportError, match="NUL"):
            model.to_sql("rows", "postgresql")
    else:
        assert run_model_query(engine, model, X) == [X["x"].to_pylist()]


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [-1.0, 1e300],
        [Decimal(-2), Decimal(3)],
        [date(1969, 1, 1), date(2024, 2, 29)],
        [datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1, 0, 0, 0, 2)],
    ],
)
def test_classes_keep_their_type(engine, classes):
    X = pa.table({"x": [0, 1]})
    as_text = engine.dialect == "sqlite" and isinstance(classes[0], date)
    expected = [*map(str, classes)] if as_text else classes
    assert run_model_query(engine, fit_tree(X, pa.array(classes)), X) == [expected]


@pytest.mark.parametrize("method", [xt.CARTRegressor, xt.C45Classifier, xt.AdaBoostClassifier])
def test_single_leaf_predicts_every_row(engine, method):
    X = pa.table({"x": [1.0, 2.0, None]})
    assert_same_predictions(engine, method(backend="numpy").fit(X, [4, 4, 4]), X)


def test_underflowing_fraction_raises_no_error(engine):
    X = pa.table({"x": [0, 1, 2, 3] * 2})
    model = xt.C45Classifier(min_samples_leaf=1, backend="numpy").fit(X, [0, 1, 0, 1] * 2)
    fitted = fit_tree(X, [0, 1, 0, 1] * 2).model_.trees[0]
    tiny_weights = fitted.replace_node_fields(weight=np.where(fitted.is_leaf, 1, 1e-200))
    model._set_model(replace(model.model_, trees=(tiny_weights,)))
    assert_same_predictions(engine, model, pa.table({"x": [None, 0, 3]}))


def test_query_over_column_limit_is_rejected():
    X = pa.table({"x": np.arange(4200) // 2})
    model = xt.DecisionTreeClassifier(max_depth=1, backend="numpy").fit(X, X["x"].to_numpy())
    with pytest.raises(ExportError, match="2,101 columns in one SELECT"):
        model.to_sql("rows", "sqlite", probabilities=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "t", "dialect": "oracle"}, "dialect must be one of"),
        ({"table": None}, "table must be a name"),
        ({"table": ()}, "table must be a name"),
        ({"table": ""}, "not a valid DuckDB identifier"),
        ({"table": "t", "columns": {"y": "z"}}, "not a feature"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(xt.ExactreeError, match=message):
        make_adjacent_case("tiny").model.to_sql(**arguments)


@pytest.mark.parametrize("loss", ["poisson", "exponential"])
def test_a_link_and_an_offset(engine, loss):
    X, y = make_claims(loss)
    model = make_booster(loss, n_estimators=3, backend="numpy").fit(X, y, offset="log_exposure")
    assert_same_predictions(engine, model, X)
    rows = X.drop_columns("log_exposure")[:2].append_column("shift", [[0.5, None]])
    (predictions,) = run_model_query(engine, model, rows, columns={"log_exposure": "shift"})
    assert predictions == [model.predict(rows, offset=0.5)[0], None]
