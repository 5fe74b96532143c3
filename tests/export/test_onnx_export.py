"""ONNX Runtime returns what `predict` does."""

import sys

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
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
from exactree.data.conversion import to_numeric_column
from exactree.errors import ExportError


def create_session(model):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def build_inputs(session, rows):
    """Map every input to its raw column, as docs/exporting.md specifies."""
    arrays = {}
    for graph_input in session.get_inputs():
        column = rows[graph_input.name.removesuffix("_is_missing")]
        if graph_input.type == "tensor(bool)":
            arrays[graph_input.name] = pc.is_null(column).to_numpy()
        elif graph_input.type == "tensor(string)":
            arrays[graph_input.name] = column.fill_null("unseen category").to_numpy()
        elif graph_input.type == "tensor(double)":
            arrays[graph_input.name] = column.cast(pa.float64(), safe=False).to_numpy()
        else:
            arrays[graph_input.name] = to_numeric_column(column).values.astype(
                graph_input.type[7:-1]
            )
    return arrays


def assert_same_predictions(model, rows):
    session = create_session(model)
    predictions, *probabilities = session.run(None, build_inputs(session, rows))
    np.testing.assert_array_equal(
        predictions, call_without_warnings(model.predict, rows), strict=True
    )
    if is_classifier(model):
        np.testing.assert_array_equal(
            probabilities[0], call_without_warnings(model.predict_proba, rows)
        )


@pytest.mark.parametrize(("make_case", "name"), CASES, ids=CASE_IDS)
def test_predictions_are_bit_identical(make_case, name):
    assert_same_predictions(*make_case(name))


@pytest.mark.parametrize("as_category", [False, True])
@pytest.mark.parametrize("name", ADJACENT_VALUES)
def test_adjacent_values_are_distinguished_or_rejected(name, as_category):
    model, rows = make_adjacent_case(name, as_category)
    if name == "long_decimals":
        with pytest.raises(ExportError, match="more than 64 bits"):
            model.to_onnx()
    else:
        assert_same_predictions(model, rows)


@pytest.mark.parametrize("name", ["tree", "c45", "boosting", "adaboost_r2"])
@pytest.mark.parametrize("n_rows", [0, 1])
def test_empty_and_single_row_batches_are_supported(name, n_rows):
    model, rows = make_standard_case(name)
    session = create_session(model)
    predictions = session.run(None, build_inputs(session, rows[:n_rows]))[0]
    assert predictions.tolist() == model.predict(rows[:1])[:n_rows].tolist()


def test_model_fitted_to_array_has_one_matrix_input():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = xt.DecisionTreeRegressor(ignore=[0], backend="numpy").fit(X, X[:, 2])
    np.testing.assert_array_equal(create_session(model).run(None, {"X": X})[0], model.predict(X))


def test_special_names_are_preserved_without_clashes():
    names = [*SPECIAL_STRINGS, "t0", "t1", "X", "prediction", ""]
    X = pa.table({name: [name if name == row else "a\0b" for row in names] for name in names})
    session = create_session(xt.DecisionTreeClassifier(backend="numpy").fit(X, names))
    inputs = [graph_input.name for graph_input in session.get_inputs()]
    assert inputs == [*names[:-2], "prediction_", "_"]
    arrays = {name: column.to_numpy() for name, column in zip(inputs, X.columns, strict=True)}
    assert session.run(["prediction"], arrays)[0].tolist() == names


@pytest.mark.parametrize("method", [xt.CARTRegressor, xt.C45Classifier, xt.AdaBoostClassifier])
def test_single_leaf_predicts_every_row(method):
    X = pa.table({"x": [1.0, 2.0, None]})
    assert_same_predictions(method(backend="numpy").fit(X, [4, 4, 4]), X)


def test_missing_extra_error_has_install_hint(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("exactree.export.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ExportError, match=r"pip install '\.\[onnx\]'"):
        make_adjacent_case("tiny").model.to_onnx()


@pytest.mark.parametrize(("loss", "offset"), [("gamma", None), ("exponential", "log_exposure")])
def test_a_link_and_an_offset(loss, offset):
    X, y = make_claims(loss)
    model = make_booster(loss, n_estimators=3, backend="numpy").fit(X, y, offset=offset)
    assert_same_predictions(model, X)
