"""The rows to explain or evaluate, with their unconverted input values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from exactree.data import Batch
from exactree.data.arrow_types import get_storage_type
from exactree.data.categorical import DictionaryEncoding
from exactree.data.conversion import ColumnValues, get_arrow_type, to_arrow, to_storage_values
from exactree.data.formatting import format_storage_values
from exactree.data.offsets import OffsetInput
from exactree.model import Model, Predictor
from exactree.utils.arrays import to_host
from exactree.utils.strings import quote_category


class LabeledData(NamedTuple):
    """An input table with its target and weights. It can be read more than once."""

    X: Any
    y: Any
    sample_weight: Any

    @classmethod
    def from_input(
        cls, model: Model, X: Any, y: Any = None, sample_weight: Any = None
    ) -> "LabeledData":
        """Read a stream into memory. `y` defaults to the name of the model's target column."""
        if isinstance(X, pa.RecordBatchReader):
            X = X.read_all()
        elif isinstance(X, OffsetInput):
            X = replace(X, X=cls.from_input(model, X.X).X)
        return cls(X=X, y=model.schema.target.name if y is None else y, sample_weight=sample_weight)


def read_input_batches(
    predictor: Predictor, X: Any, keep: Sequence[str] = (), max_rows: int | None = None
) -> Iterator[Batch]:
    """Yield the first `max_rows` rows of `X` in batches, with `input_values` and a host matrix."""
    for batch in predictor.read_batches(X, keep, with_input_values=True, max_rows=max_rows):
        yield replace(batch, matrix=to_host(batch.matrix))


def take_rows(batch: Batch, row_indices: np.ndarray) -> Batch:
    input_values: dict[int, ColumnValues] = {
        feature: to_arrow(values).take(row_indices)
        for feature, values in batch.input_values.items()
    }
    return Batch(matrix=batch.matrix[row_indices], input_values=input_values)


def format_input_values(batch: Batch, feature: int) -> list[str | None]:
    """Return each row's value of `feature` as text, or None where it is missing."""
    values = batch.input_values[feature]
    encoding = DictionaryEncoding.from_values(values)
    names = format_storage_values(
        to_storage_values(encoding.dictionary), get_storage_type(get_arrow_type(values))
    )
    return np.array([*map(quote_category, names), None], object)[to_host(encoding.indices)].tolist()
