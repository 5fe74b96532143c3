"""Parquet datasets, and fits under the smallest memory budget that they accept."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.base import clone

from exactree import OutOfMemoryError


def write_parquet(dataset, directory, n_files=2):
    """Write `dataset` with columns `label` and, if weighted, `weight`. Return `fit`'s arguments."""
    table = dataset.X.append_column("label", pa.array(dataset.y))
    if dataset.weights is not None:
        table = table.append_column("weight", pa.array(dataset.weights))
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(table)), n_files)):
        pq.write_table(
            table.take(rows), directory / f"part-{index}.parquet", row_group_size=1 << 16
        )
    return directory, "label", None if dataset.weights is None else "weight"


def fit_with_minimum_memory(estimator, *arguments, memory_kinds=("host", "device")):
    """Start from 1 byte, and raise the budget to the size that each `OutOfMemoryError` reports."""
    budget = dict.fromkeys(memory_kinds, 1)
    for _ in range(5):
        try:
            return clone(estimator).set_params(max_memory=dict(budget)).fit(*arguments)
        except OutOfMemoryError as error:
            required_bytes, memory_kind = re.search(
                r"\(([\d,]+) bytes\) of (\w+)", str(error)
            ).groups()
            budget["device" if memory_kind == "GPU" else "host"] = int(
                required_bytes.replace(",", "")
            )
    raise AssertionError(f"{budget} was reported as sufficient, but was rejected")


def make_classification_arrays(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    signal = X[:, 0] + X[:, -1] * X[:, n_columns // 2] + rng.normal(size=n_rows)
    return X, (signal > 0).astype(np.int8)


def to_arrow_table(X):
    return pa.table({f"x{index}": column for index, column in enumerate(X.T)})
