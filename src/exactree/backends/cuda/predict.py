"""Launches the prediction kernels. A host matrix is uploaded in chunks where possible."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from exactree.backends.base import LeafValues, TraversalStarts
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.cuda.transfer import iter_device_chunks, to_device, to_matrix_struct
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import Array, is_device_array


class DevicePredictor:
    """Caches the last model on the device, for staged predictions and fractional instances."""

    def __init__(self, xp: ModuleType) -> None:
        self._xp = xp
        self._cache: dict[type, tuple[Any, Any]] = {}  # (host object, device copy) by host type

    def predict_leaves(self, forest: FlatForest, X: Array, starts: TraversalStarts | None) -> Array:
        module, n_features = KernelModule(self._xp, "predict"), X.shape[1]
        forest_struct = self._upload_cached(forest, self._upload_forest)
        end_nodes = self._xp.empty(len(X if starts is None else starts.row), np.int32)

        def launch(device_X: Array, count: int, *arrays: Array | None) -> None:
            matrix = to_matrix_struct(device_X, n_features)
            module.launch("predict_leaves", count, forest_struct, matrix, count, *arrays)

        if starts is None:
            for first_row, chunk in iter_device_chunks(self._xp, X):
                launch(chunk, len(chunk), None, None, end_nodes[first_row:])
        else:
            device_X = X if is_device_array(X) else self._to_device(X)
            rows, start_nodes = self._to_device(starts.row), self._to_device(starts.node)
            launch(device_X, len(end_nodes), rows, start_nodes, end_nodes)
        return end_nodes

    def accumulate_predictions(
        self, forest: FlatForest, leaf_values: LeafValues, X: Array, raw_predictions: Array
    ) -> None:
        module = KernelModule(self._xp, "predict")
        forest_struct = self._upload_cached(forest, self._upload_forest)
        leaves_struct = Struct(
            root=self._to_device(leaf_values.root),
            first_output=self._to_device(leaf_values.first_output),
            value=self._upload_cached(leaf_values.value, self._to_device),
            n_trees=len(leaf_values.root),
            values_per_leaf=leaf_values.value.shape[1],
        )
        for first_row, chunk in iter_device_chunks(self._xp, X):
            module.launch(
                "accumulate_predictions",
                len(chunk),
                forest_struct,
                to_matrix_struct(chunk, X.shape[1]),
                leaves_struct,
                raw_predictions.shape[1],
                raw_predictions[first_row:],
            )

    def _upload_cached(self, host_object: Any, upload: Callable[[Any], Any]) -> Any:
        key = type(host_object)
        if key not in self._cache or self._cache[key][0] is not host_object:
            self._cache[key] = host_object, upload(host_object)
        return self._cache[key][1]

    def _to_device(self, array: np.ndarray) -> Array:
        return to_device(self._xp, array)

    def _upload_forest(self, forest: FlatForest) -> Struct:
        arrays = forest._asdict()
        nodes = arrays.pop("nodes")
        node_fields = {name: nodes[name] for name in nodes.dtype.names}
        return Struct(
            {name: self._to_device(array) for name, array in arrays.items()},
            nodes=KernelModule(self._xp, "predict").upload("FlatNode", **node_fields),
        )
