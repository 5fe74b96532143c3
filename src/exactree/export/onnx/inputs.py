"""The graph's inputs, and their conversion to floats that compare as the raw values do."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import pyarrow as pa

from exactree.data import Feature, FeatureKind, Schema
from exactree.errors import ExportError
from exactree.export.column_names import get_output_suffixes
from exactree.export.onnx.builder import GraphBuilder, make_value_info
from exactree.export.splits import (
    ExactValue,
    can_compare_as_float,
    collect_thresholds,
    group_threshold_rules,
)
from exactree.model import Predictor
from exactree.tree.flat_forest import FlatForest

OUTPUT_NAMES = ("prediction", "probabilities")
ROW_DIMENSION = "rows"


class InputEncoder:
    """Encodes a category as its code, and a 64-bit integer as its rank among the thresholds."""

    def __init__(self, predictor: Predictor) -> None:
        self._schema, self._thresholds = predictor.model.schema, collect_thresholds(predictor)
        self._forest = predictor.flat_forest
        self._dtypes = [
            _select_dtype(feature, self._thresholds.get(index, []))
            for index, feature in enumerate(self._schema.features)
        ]
        self._is_matrix = not self._schema.has_column_names and set(self._dtypes) == {np.float64}
        self._names = _assign_input_names(self._schema)
        self.used_features = [*self._thresholds] or [0]

    def make_value_infos(self) -> list[onnx.ValueInfoProto]:
        if self._is_matrix:
            n_columns = len(self._schema.array_column_names)
            return [make_value_info("X", np.float64, ROW_DIMENSION, n_columns)]
        inputs = []
        for (name, mask_name), dtype in zip(self._names, self._dtypes, strict=True):
            inputs.append(make_value_info(name, dtype, ROW_DIMENSION))
            if np.issubdtype(dtype, np.integer):
                inputs.append(make_value_info(mask_name, bool, ROW_DIMENSION))
        return inputs

    def encode_thresholds(self) -> FlatForest:
        """Return the model's trees, with thresholds to compare with `encode_feature`'s results."""
        values = self._forest.rule_value.copy()
        for index, rules in group_threshold_rules(self._forest).items():
            if (
                self._dtypes[index] is not np.float64
                and not self._schema.features[index].categories
            ):
                values[rules] = np.unique(values[rules], return_inverse=True)[1] + 1
        return self._forest._replace(rule_value=values)

    def encode_feature(self, graph: GraphBuilder, index: int) -> str:
        """Add the nodes that convert feature `index` to float64, with NaN for missing values."""
        feature, dtype = self._schema.features[index], self._dtypes[index]
        values, is_missing = self._names[index]
        is_numeric = feature.kind is FeatureKind.NUMERIC
        if self._is_matrix:
            column_index = self._schema.array_column_names.index(feature.name)
            values = graph("Gather", "X", column_index, axis=1)
        if dtype is object:
            return _encode_strings(graph, values, feature.categories)
        if dtype is np.float64:
            categories = np.array(feature.categories, np.float64)
            return values if is_numeric else _encode_categories(graph, values, categories)
        thresholds = [math.ceil(threshold) for threshold in self._thresholds.get(index, [])]
        operands = _to_int64(feature, dtype, feature.categories or thresholds)
        if dtype is np.uint64:
            values = graph("BitwiseXor", graph.add_cast(values, np.int64), -(2**63))
        if is_numeric:
            encoded = graph.add_cast(_search_sorted(graph, values, operands), np.float64)
        else:
            encoded = _encode_categories(graph, values, operands)
        return graph("Where", is_missing, math.nan, encoded)


def _select_dtype(feature: Feature, thresholds: Sequence[ExactValue]) -> type:
    if pa.types.is_string(feature.type):
        return object
    if can_compare_as_float(feature, thresholds) or pa.types.is_null(feature.type):
        return np.float64
    return np.uint64 if feature.type == pa.uint64() else np.int64


def _assign_input_names(schema: Schema) -> list[tuple[str, str]]:
    """Return the input names of each feature's values and of its missing-value mask."""
    feature_names, suffixes = [f.name for f in schema.features], get_output_suffixes(schema.target)
    reserved = {"", *(name + suffix for name in OUTPUT_NAMES for suffix in suffixes)}
    used = reserved | {*feature_names}

    def make_unique(name: str) -> str:
        while name in used:
            name += "_"
        used.add(name)
        return name

    names = [make_unique(name) if name in reserved else name for name in feature_names]
    return [(name, make_unique(f"{name}_is_missing")) for name in names]


def _to_int64(feature: Feature, dtype: type, integers: Sequence[Any]) -> np.ndarray:
    """Subtract 2^63 from uint64 values, because runtimes compare few unsigned types."""
    integers = [integer - 2**63 * (dtype is np.uint64) for integer in integers]
    if not all(-(2**63) <= integer < 2**63 for integer in integers):
        raise ExportError(
            f"The splits on {feature.name!r} need more than 64 bits, which no ONNX type has. "
            "Fit to a narrower type, or export SQL."
        )
    return np.array(integers, np.int64)


def _search_sorted(graph: GraphBuilder, values: str, sorted_table: np.ndarray) -> str:
    """Count the entries of `sorted_table` at or below each value, by binary search."""
    count, table = graph("Expand", 0, graph("Shape", values)), graph.add_constant(sorted_table)
    for bit in reversed(range(len(sorted_table).bit_length())):
        candidate = graph("Min", graph("Add", count, 1 << bit), len(sorted_table))
        entry = graph("Gather", table, graph("Sub", candidate, 1))
        count = graph("Where", graph("Less", values, entry), count, candidate)
    return count


def _encode_categories(graph: GraphBuilder, values: str, categories: np.ndarray) -> str:
    order = np.argsort(categories)
    count = _search_sorted(graph, values, categories[order])
    category = graph("Gather", np.insert(categories[order], 0, 0), count)
    code = graph("Gather", np.append(math.nan, order), count)
    return graph("Where", graph("Equal", values, category), code, math.nan)


def _encode_strings(graph: GraphBuilder, values: str, categories: Sequence[Any]) -> str:
    keys = [*categories] or [""]
    encoding = {"keys_strings": keys, "values_int64s": range(len(keys)), "default_int64": -1}
    codes = graph("LabelEncoder", values, domain="ai.onnx.ml", **encoding)
    return graph("Gather", np.append(np.arange(len(categories)), math.nan), codes)
