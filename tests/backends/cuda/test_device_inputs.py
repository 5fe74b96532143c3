"""Inputs in GPU memory give the same model as host inputs, without a download of their rows."""

import sys
from decimal import Decimal
from importlib.util import find_spec

import fake_cudf
import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from sklearn.base import clone
from tables import assert_same_model

from exactree import DataError, DataWarning, DecisionTreeClassifier, DecisionTreeRegressor

ROW_COUNT = 600
RNG = np.random.default_rng(0)
X = RNG.random((ROW_COUNT, 4), np.float32)
Y = (X[:, 0] + X[:, 1] > 1).astype(np.int64)
WEIGHTS = RNG.random(ROW_COUNT, np.float32)


class DlpackArray:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class CudaInterfaceArray:
    def __init__(self, array):
        self._owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.fixture
def cudf(gpu, monkeypatch):
    """The real cuDF where it is installed and there is a GPU, and otherwise the fake."""
    if find_spec("cudf") and gpu.xp.__version__ != "emulated":
        return __import__("cudf")
    monkeypatch.setitem(sys.modules, "cudf", fake_cudf)
    return fake_cudf


@pytest.fixture
def download_sizes(device_state, monkeypatch):
    """The element count of each array that the emulator copies to the host."""
    sizes, download = [], sys.modules["cupy"].ndarray.get

    def record_download(array, *arguments, **options):
        sizes.append(array.size)
        return download(array, *arguments, **options)

    monkeypatch.setattr(sys.modules["cupy"].ndarray, "get", record_download)
    return sizes


def make_mixed_table(row_count):
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 5, (10, row_count))

    def make_column(values, arrow_type=None):
        return pa.array(values, arrow_type, mask=rng.random(row_count) < 0.1)

    sizes = pa.array(["S", "M", "L", "XL", "XXL", "unused"])
    return pa.table(
        {
            "subnormal": make_column((codes[0] * 1e-42).astype(np.float32)),
            "wide": make_column(codes[1] + 2**60),
            "small": pa.array(codes[2].astype(np.int8)),
            "flag": make_column(codes[3] > 2),
            "text": make_column([f"city {code}" for code in codes[4]]),
            "size": pa.DictionaryArray.from_arrays(
                make_column(codes[5], pa.int8()), sizes, ordered=True
            ),
            "time": make_column(codes[6] + 1_700_000_000 * 10**9, pa.timestamp("ns")),
            "price": make_column(
                [Decimal(int(code)) / 4 for code in codes[7]], pa.decimal128(5, 2)
            ),
            "zone": make_column(codes[8] * 100),
            "amount": codes[:9].sum(axis=0) + 0.5,
            "label": [f"class {total % 3}" for total in codes[:9].sum(axis=0) // 2],
            "weight": codes[9],
        }
    )


def assert_same_as_host(make_device_array):
    on_device = [make_device_array(array) for array in (X, Y, WEIGHTS)]
    expected = DecisionTreeClassifier(max_depth=3, backend="numpy").fit(X, Y, WEIGHTS)
    model = DecisionTreeClassifier(max_depth=3).fit(*on_device)
    assert model.backend_ == "cuda"
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict_proba(on_device[0]), expected.predict_proba(X))
    assert model.score(*on_device) == expected.score(X, Y, WEIGHTS)


@pytest.mark.parametrize("protocol", [DlpackArray, CudaInterfaceArray])
def test_arrays_are_accepted_through_either_protocol(gpu, protocol):
    assert_same_as_host(lambda array: protocol(gpu.xp.asarray(array)))


@pytest.mark.gpu
def test_pytorch_tensors_are_accepted():
    torch = pytest.importorskip("torch")

    def make_tensor(array):
        return torch.tensor(array, device="cuda", requires_grad=array.dtype.kind == "f")

    assert_same_as_host(make_tensor)
    with pytest.raises(DataError, match=r"bfloat16|GPU"):
        DecisionTreeClassifier().fit(make_tensor(X).bfloat16(), Y)


@pytest.mark.gpu
def test_a_fit_waits_for_the_stream_that_writes_its_input():
    torch = pytest.importorskip("torch")
    expected = DecisionTreeClassifier(max_depth=3, backend="cuda").fit(X, Y)  # compiles the kernels
    values, delayed = torch.tensor(X, device="cuda"), torch.zeros(X.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # cycles
        delayed.copy_(values)
        model = DecisionTreeClassifier(max_depth=3).fit(delayed, Y)
    assert_same_model(model, expected)


@pytest.mark.gpu
def test_jax_arrays_are_accepted(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    assert_same_as_host(pytest.importorskip("jax.numpy").asarray)


@pytest.mark.gpu
def test_numba_arrays_are_accepted():
    pytest.importorskip("numba_cuda")
    assert_same_as_host(pytest.importorskip("numba.cuda").to_device)


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [-4, 7, 2**40], [0.0, 1.0, 5.0], [False, True, True]]
)
def test_device_targets_give_the_host_model(gpu, estimator_class, labels):
    on_host = X, np.array(labels)[(3 * X[:, 0]).astype(int)], np.arange(ROW_COUNT) % 3
    on_device = [gpu.xp.asarray(array) for array in on_host]
    model, expected = (estimator_class(max_depth=1).fit(*inputs) for inputs in (on_device, on_host))
    assert_same_model(model, expected)
    assert model.predict(X).dtype == expected.predict(X).dtype
    assert model.score(*on_device) == expected.score(*on_host)


def test_subnormal_targets_and_weights_are_not_flushed_to_zero(gpu):
    on_host = X, (X[:, 0] - 0.5) * np.float32(1e-40), WEIGHTS * np.float32(1e-40)
    model = DecisionTreeRegressor(max_depth=2).fit(*map(gpu.xp.asarray, on_host))
    assert model.get_n_leaves() == 4
    assert_same_model(model, DecisionTreeRegressor(max_depth=2).fit(*on_host))


@pytest.mark.parametrize(
    ("estimator_class", "argument", "value", "message"),
    [
        (DecisionTreeClassifier, "y", np.nan, r"missing \(null or NaN\) in 2 of 600"),
        (DecisionTreeClassifier, "y", 0.5, "non-integer values in 2 rows"),
        (DecisionTreeRegressor, "y", np.inf, "infinite in 2 rows"),
        (DecisionTreeRegressor, "sample_weight", -1e-42, "negative in 2 rows"),
        (DecisionTreeRegressor, "sample_weight", np.nan, "missing in 2 rows"),
    ],
)
def test_invalid_device_values_are_counted(gpu, estimator_class, argument, value, message):
    inputs = {"X": X, "y": Y.astype(np.float32), "sample_weight": WEIGHTS.copy()}
    inputs[argument][[3, 500]] = value
    with pytest.raises(DataError, match=message):
        estimator_class().fit(**{name: gpu.xp.asarray(array) for name, array in inputs.items()})


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_method_accepts_a_device_table_target_and_weights(gpu, cudf, name):
    table, y, weights = make_dataset_for(name, "integer")
    frame = cudf.DataFrame.from_arrow(table)
    model = clone(ESTIMATORS[name]).fit(frame, gpu.xp.asarray(y), gpu.xp.asarray(weights))
    expected = clone(ESTIMATORS[name]).set_params(backend="numpy").fit(table, y, weights)
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict(frame), expected.predict(table))


@pytest.mark.parametrize(
    ("estimator_class", "target", "ignored"),
    [(DecisionTreeClassifier, "label", "amount"), (DecisionTreeRegressor, "amount", "label")],
)
def test_a_cudf_frame_gives_the_model_of_its_arrow_table(cudf, estimator_class, target, ignored):
    table = make_mixed_table(ROW_COUNT)
    frame = cudf.DataFrame.from_arrow(table)
    estimator = estimator_class(min_samples_leaf=5, categorical=["zone"], ignore=[ignored])
    model, expected = (clone(estimator).fit(rows, target, "weight") for rows in (frame, table))
    assert np.count_nonzero(expected.feature_importances_ == 0) == 1  # only the ignored column
    assert (model.backend_, model.model_.schema) == ("cuda", expected.model_.schema)
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.apply(frame), expected.apply(table))
    assert model.score(frame, frame[target], "weight") == expected.score(table, target, "weight")
    assert model.explain(frame)[:20] == expected.explain(table)[:20]
    np.testing.assert_array_equal(
        model.shap_values(frame).values, expected.shap_values(table).values
    )


def test_unseen_categories_in_a_cudf_frame_are_counted(cudf):
    model = DecisionTreeClassifier().fit(pa.table({"city": ["a", "b"]}), [0, 1])
    with pytest.warns(DataWarning, match="2 in 'city'"):
        model.predict(cudf.DataFrame.from_arrow(pa.table({"city": ["c", "a", None, "d"]})))


@pytest.mark.parametrize(
    ("estimator_class", "target"),
    [(DecisionTreeClassifier, "label"), (DecisionTreeRegressor, "amount")],
)
def test_a_fit_downloads_no_column(download_sizes, monkeypatch, estimator_class, target):
    monkeypatch.setitem(sys.modules, "cudf", fake_cudf)
    frame = fake_cudf.DataFrame(make_mixed_table(6000))
    model = estimator_class(max_depth=2, categorical=["zone"]).fit(frame, target, "weight")
    assert max(download_sizes) < 1000
    download_sizes.clear()
    model.predict(frame)
    assert [size for size in download_sizes if size >= 1000] == [6000]  # the leaf indices


@pytest.mark.parametrize("labels", [[0, 1, 2], [-4, 7, 9], [0.0, 1.0, 5.0], [False, True, True]])
def test_labels_are_encoded_on_the_device(download_sizes, labels):
    cupy, y = sys.modules["cupy"], np.array(labels)[np.arange(20_000) % 3]
    DecisionTreeClassifier(max_depth=1).fit(cupy.asarray(y[:, None] * 1.0), cupy.asarray(y))
    assert max(download_sizes) < len(y) // 4
