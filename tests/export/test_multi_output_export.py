"""The exports of multi-output models predict every output as the model does."""

import duckdb
import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier

import exactree as xt

ESTIMATORS = [
    xt.DecisionTreeClassifier(max_depth=4),
    xt.DecisionTreeRegressor(max_depth=4, criterion="absolute_error"),
    xt.RandomForestClassifier(4, max_depth=3),
    xt.RandomForestRegressor(4, max_depth=3, criterion="poisson"),
]


@pytest.fixture(params=ESTIMATORS, ids=lambda model: type(model).__name__, scope="module")
def fitted(request):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)).astype(np.float32)
    y = np.exp(X[:, :2] + X[:, 2:])
    if is_classifier(request.param):
        y = np.minimum(np.digitize(y, [0.7, 1.5]), [1, 2])
    X[rng.random(X.shape) < 0.1] = np.nan
    return clone(request.param).set_params(backend="numpy").fit(X, y), X


def test_sql_has_columns_for_each_output(fitted):
    model, X = fitted
    connection = duckdb.connect()
    connection.register("rows", pa.table({f"x{index}": x for index, x in enumerate(X.T)}))
    result = connection.sql(model.to_sql("rows", probabilities=is_classifier(model))).fetchnumpy()
    predictions = np.column_stack([result["prediction_y0"], result["prediction_y1"]])
    np.testing.assert_array_equal(predictions, model.predict(X))
    if is_classifier(model):
        np.testing.assert_array_equal(result["probability_y1_2"], model.predict_proba(X)[1][:, 2])


def test_onnx_has_outputs_for_each_output(fitted):
    model, X = fitted
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    inputs = {session.get_inputs()[0].name: X.astype(np.float64)}
    predictions = session.run(["prediction_y0", "prediction_y1"], inputs)
    np.testing.assert_array_equal(np.column_stack(predictions), model.predict(X))
    if is_classifier(model):
        (probabilities,) = session.run(["probabilities_y1"], inputs)
        np.testing.assert_array_equal(probabilities, model.predict_proba(X)[1])


def test_the_sklearn_export_is_multi_output(fitted):
    model, X = fitted
    exported = model.to_sklearn(X)
    np.testing.assert_allclose(exported.predict(X), model.predict(X))
    if is_classifier(model):
        np.testing.assert_allclose(exported.predict_proba(X)[1], model.predict_proba(X)[1])
