import numpy as np
import pyarrow as pa
import pytest

from exactree.data import ColumnRoles, open_batches, read_training_data
from exactree.data.io.dispatch import open_source


@pytest.fixture
def read_table():
    """Read a table, or a single column as the feature x. The default target is constant."""

    def read_table(X, y=None, **roles):
        X = pa.table({"x": X}) if isinstance(X, pa.Array | pa.ChunkedArray) else X
        if y is None:
            y = np.zeros(len(X) if isinstance(X, list) else X.shape[0])
        return read_training_data(X, y, is_classification=True, roles=ColumnRoles(**roles))

    return read_table


@pytest.fixture
def build_matrix():
    """Return the entire prediction matrix of a table, or of a single column as the feature x."""

    def build_matrix(X, data, thresholds=None):
        X = pa.table({"x": X}) if isinstance(X, pa.Array | pa.ChunkedArray) else X
        used_features = np.arange(len(data.columns))
        return np.vstack(
            [
                batch.matrix
                for batch in open_batches(X, data.schema, used_features, thresholds or {})
            ]
        )

    return build_matrix


@pytest.fixture
def assert_same_data():
    def assert_same_data(data, expected):
        assert data.schema.features == expected.schema.features
        assert data.schema.target.categories == expected.schema.target.categories
        np.testing.assert_array_equal(data.build_matrix({}), expected.build_matrix({}))
        np.testing.assert_array_equal(data.target, expected.target)

    return assert_same_data


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def read_columns():
    """Return an input's columns as lists, as a fit reads them."""

    def read_columns(X, names=None):
        source = open_source(X)
        columns = source.read(names or source.names).columns
        return {name: values.to_pylist() for name, values in columns.items()}

    return read_columns


@pytest.fixture
def shop_table():
    return pa.table(
        {
            "city": ["Oslo", "Zürich", None, "Oslo", "Rome", "Rome"],
            "price": [1234.5, -2.25, None, 19.99, 0.5, 3.0],
            "count": [12000, 3, 45, 1500, 7, 8],
            "label": ["yes", "no", "no", "yes", "yes", "no"],
        }
    )
