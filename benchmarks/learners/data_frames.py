"""The preprocessing that peers need for string and timestamp columns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.learners import Learner
from benchmarks.spec import Samples


def convert_timestamps(table: pa.Table) -> pa.Table:
    """Convert timestamps to int64 seconds, since a Parquet round trip may change their unit."""
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            seconds = table.column(index).cast(pa.timestamp("s", field.type.tz))
            table = table.set_column(index, field.name, seconds.cast(pa.int64()))
    return table


class DataFrameLearner(Learner):
    """Receives a NumPy array unchanged, and an Arrow table as a pandas DataFrame."""

    _transformer: ColumnTransformer

    def convert_input(self, samples: Samples) -> Samples:
        if isinstance(samples.X, np.ndarray):
            return samples
        data_frame = convert_timestamps(samples.X).to_pandas(strings_to_categorical=True)
        return replace(samples, X=data_frame)

    def encode_features(self, X: Any, fit_encoder: bool = False) -> np.ndarray:
        """Ordinal-encode the categorical features of `X`. One-hot encoding is much slower."""
        if isinstance(X, np.ndarray):
            return X
        if not (X.dtypes == "category").any():
            return X.to_numpy()
        if not fit_encoder:
            return self._transformer.transform(X)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        selector = make_column_selector(dtype_include="category")
        self._transformer = make_column_transformer((encoder, selector), remainder="passthrough")
        return self._transformer.fit_transform(X)
