"""Lazy prediction, with one Dask task for each partition."""

from copy import copy
from typing import Any

import dask
import numpy as np
from sklearn.base import is_classifier

from exactree.data.io.dispatch import open_files
from exactree.errors import DataError
from exactree.model.outputs import require_single_output


def predict(model: Any, data: Any) -> Any:
    """Predict lazily, with one Dask task for each partition or file of ``data``.

    Parameters
    ----------
    model : estimator
        A fitted exactree estimator. If its ``n_jobs`` is None, each task uses one thread.
    data : dask.dataframe.DataFrame, dask.array.Array or table-like
        The rows to predict. An array must be 2-D. Other inputs are paths or URIs, a Delta Lake or
        Iceberg table, or ``select_rows`` of one of those. Every worker must be able to read them.

    Returns
    -------
    dask.dataframe.Series or dask.array.Array
        One prediction per row. A data frame gives a series named ``"prediction"`` with the same
        index. Other inputs give an array, whose chunk sizes are unknown for files.

    Examples
    --------
    >>> import dask.array as da
    >>> import exactree
    >>> model = exactree.DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1])
    >>> X = da.arange(4.0, chunks=2)[:, None]
    >>> exactree.distributed.predict(model, X).compute()
    array([0, 1, 1, 1])
    """
    require_single_output(model.model_, "distributed.predict")
    empty_result = model.model_.schema.target.decode_labels(np.empty(0, np.intp))
    return _predict_partitions(
        model, "predict", data, empty_result if is_classifier(model) else np.empty(0)
    )


def predict_proba(model: Any, data: Any) -> Any:
    """Predict class probabilities lazily, with one Dask task for each partition or file.

    Parameters
    ----------
    model : estimator
        A fitted exactree classifier. If its ``n_jobs`` is None, each task uses one thread.
    data : dask.dataframe.DataFrame, dask.array.Array or table-like
        The rows to predict, as in ``predict``.

    Returns
    -------
    dask.dataframe.DataFrame or dask.array.Array
        Probabilities of shape (n_rows, n_classes), in the order of ``model.classes_``. A data
        frame gives a data frame with the same index, whose column labels are the classes. Other
        inputs give an array.
    """
    require_single_output(model.model_, "distributed.predict_proba")
    return _predict_partitions(model, "predict_proba", data, np.empty((0, len(model.classes_))))


def _predict_partitions(model: Any, method: str, data: Any, empty_result: np.ndarray) -> Any:
    # Dask runs a task on each core, and sends a delayed object to each worker once.
    delayed_model = dask.delayed(copy(model).set_params(n_jobs=model.n_jobs or 1), traverse=False)
    if hasattr(data, "map_partitions"):
        classes = model.classes_ if empty_result.ndim == 2 else None
        meta = _to_pandas(empty_result, data._meta.index, classes)
        return data.map_partitions(_predict_frame, delayed_model, method, classes, meta=meta)
    import dask.array as da  # the import takes seconds, and a fit does not need it

    partitions, row_counts = _split_into_partitions(data, isinstance(data, da.Array))
    predictions = [getattr(delayed_model, method)(partition) for partition in partitions]
    return da.concatenate(
        [
            da.from_delayed(partition, (n_rows, *empty_result.shape[1:]), meta=empty_result)
            for partition, n_rows in zip(predictions, row_counts, strict=True)
        ]
    )


def _split_into_partitions(data: Any, is_array: bool) -> tuple[list[Any], list[float]]:
    """Return the delayed partitions and their row counts, which are NaN for files."""
    if is_array and data.ndim == 2:
        return list(data.rechunk({1: -1}).to_delayed().ravel()), list(data.chunks[0])
    if (files := open_files(data)) is not None:
        parts = [dask.delayed(part, traverse=False) for part in files.split_by_file()]
        return parts, [np.nan] * len(parts)
    raise DataError(
        f"Cannot predict over the partitions of this {type(data).__name__}. Pass paths, a Dask "
        "data frame or a 2D Dask array, or call the model's own predict."
    )


def _predict_frame(frame: Any, model: Any, method: str, classes: np.ndarray | None) -> Any:
    return _to_pandas(getattr(model, method)(frame), frame.index, classes)


def _to_pandas(results: np.ndarray, index: Any, classes: np.ndarray | None) -> Any:
    import pandas as pd

    if classes is None:
        return pd.Series(results, index, results.dtype, "prediction")
    return pd.DataFrame(results, index, classes)
