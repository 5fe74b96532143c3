"""The schema of a model: its features and its target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import formatting
from exactree.data.arrow_types import get_storage_type, get_tick_size, is_integer_or_float
from exactree.data.conversion import StorageValue, from_storage_values, to_arrow, to_numpy_dtype
from exactree.utils.arrays import Array, compute_offsets, to_host


class FeatureKind(Enum):
    NUMERIC = "numeric"
    ORDINAL = "ordinal"
    CATEGORICAL = "nominal"  # the values are the spellings in model files and JSON


@dataclass(frozen=True)
class Feature:
    name: str
    kind: FeatureKind
    type: pa.DataType = field(default_factory=pa.float64)  # never a dictionary
    categories: tuple[StorageValue, ...] = ()  # in code order
    # The input is categorical, and the fit ordered its categories so that each split is a threshold
    # on the codes. `kind` is then ORDINAL, but the splits are displayed as subsets.
    is_ranked: bool = False
    n_omitted_categories: int = 0  # training categories that the model does not store

    @property
    def input_kind(self) -> FeatureKind:
        return FeatureKind.CATEGORICAL if self.is_ranked else self.kind

    @property
    def n_training_categories(self) -> int:
        return len(self.categories) + self.n_omitted_categories

    @property
    def is_redacted(self) -> bool:
        """Whether the feature had categories in training, and the model stores none of them."""
        return self.n_omitted_categories > 0 and not self.categories

    @property
    def scale(self) -> float:
        """The factor that converts a storage value to the input's number."""
        is_scaled = self.kind is FeatureKind.NUMERIC and pa.types.is_decimal(self.type)
        return float(get_tick_size(self.type)) if is_scaled else 1.0

    def get_category_names(self) -> list[str]:
        return formatting.format_storage_values(self.categories, self.type)

    def to_category_array(self) -> pa.Array:
        """Return the categories as an array of the feature's type."""
        return from_storage_values(self.categories, self.type)


@dataclass(frozen=True)
class Target:
    """One output, or several in `outputs`. Several are encoded as the columns of a 2-D array."""

    name: str
    type: pa.DataType = field(default_factory=pa.float64)
    categories: tuple[StorageValue, ...] | None = None  # the sorted classes; None for regression
    declared_order: tuple[StorageValue, ...] = ()  # the categories of an ordered dictionary type
    outputs: tuple[
        "Target", ...
    ] = ()  # at least two, or none; the other fields then only name them

    @classmethod
    def from_outputs(cls, outputs: Sequence["Target"]) -> "Target":
        if len(outputs) == 1:
            return outputs[0]
        return cls(name=", ".join(output.name for output in outputs), outputs=tuple(outputs))

    @property
    def all_outputs(self) -> tuple["Target", ...]:
        return self.outputs or (self,)

    @property
    def has_classes(self) -> bool:
        return self.all_outputs[0].categories is not None

    @cached_property
    def value_counts(self) -> np.ndarray:
        """Each output's number of columns in a node's value: its classes, or 1."""
        return np.array([len(output.categories or ()) or 1 for output in self.all_outputs])

    @property
    def value_slices(self) -> list[slice]:
        return [*starmap(slice, pairwise(compute_offsets(self.value_counts).tolist()))]

    def split_values(self, values: np.ndarray) -> list[np.ndarray]:
        """Return each output's columns of `values`."""
        return [values[:, columns] for columns in self.value_slices]

    def stack_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as (n, n_outputs, max_classes), with 0 for a class that is absent."""
        if not self.outputs:
            return values[:, None]
        stacked = np.zeros((len(values), len(self.outputs), self.value_counts.max()))
        stacked[:, np.arange(stacked.shape[2]) < self.value_counts[:, None]] = values
        return stacked

    @cached_property
    def classes(self) -> np.ndarray | None:
        if self.categories is None:
            return None
        arrow_type = get_storage_type(self.type)
        if pa.types.is_boolean(arrow_type) or pa.types.is_string(arrow_type):
            return np.array(self.categories, bool if pa.types.is_boolean(arrow_type) else object)
        if is_integer_or_float(arrow_type):
            return np.array(self.categories, to_numpy_dtype(arrow_type))
        return from_storage_values(self.categories, arrow_type).to_numpy(zero_copy_only=False)

    def get_class_names(self) -> list[str]:
        return formatting.format_storage_values(self.categories or (), get_storage_type(self.type))

    def get_value_names(self) -> list[str]:
        """Return a name for each column of a node's value. One regression output has none."""
        if self.outputs and self.has_classes:
            return [f"{o.name}_{name}" for o in self.outputs for name in o.get_class_names()]
        return [output.name for output in self.outputs] or self.get_class_names()

    def describe(self) -> dict[str, Any]:
        """Return the JSON fields `target` and `classes`. With several outputs, each is a list."""
        names = [output.name for output in self.all_outputs]
        classes = [output.get_class_names() for output in self.all_outputs]
        index = slice(None) if self.outputs else 0
        return {"target": names[index], "classes": classes[index] if self.has_classes else None}

    def decode_labels(self, codes: Array) -> np.ndarray:
        """Return the class label of each code. Regression predictions are returned unchanged."""
        if self.outputs and self.has_classes:
            labels = [*map(Target.decode_labels, self.outputs, to_host(codes).T)]
            has_one_kind = len({column.dtype.kind for column in labels}) == 1
            return np.stack(labels, axis=1, dtype=None if has_one_kind else object)
        return to_host(codes) if self.classes is None else self.classes[to_host(codes)]

    def to_arrow(self, predictions: Array) -> pa.Array:
        """Convert class codes to the target's Arrow type, or regression predictions to float64."""
        if self.categories is None:
            return to_arrow(np.asarray(to_host(predictions), np.float64)).chunk(0)
        codes, storage_type = to_arrow(predictions).chunk(0), get_storage_type(self.type)
        if not pa.types.is_dictionary(self.type):
            return from_storage_values(self.categories, storage_type).take(codes).cast(self.type)
        entries = self.declared_order or self.categories
        entry_index = {category: index for index, category in enumerate(entries)}
        indices = from_storage_values(
            [entry_index[category] for category in self.categories], self.type.index_type
        )
        dictionary = from_storage_values(entries, storage_type).cast(self.type.value_type)
        return pa.DictionaryArray.from_arrays(
            indices.take(codes), dictionary, ordered=self.type.ordered
        )


@dataclass(frozen=True)
class Offset:
    """A term of each row's raw prediction that is given with the row, and is not fitted."""

    column: str | None  # None if the fit was given an array


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    target: Target
    has_column_names: bool = True  # if False, the feature `x7` is input column 7
    excluded: dict[str, str] = field(default_factory=dict, hash=False)  # name -> reason
    # A named input's columns, less the target and the weight. Empty if they are the features.
    input_names: tuple[str, ...] = ()
    offset: Offset | None = None

    @property
    def is_categorical(self) -> np.ndarray:
        """A mask of the features whose categories are unordered."""
        return np.array([feature.kind is FeatureKind.CATEGORICAL for feature in self.features])

    @cached_property
    def is_ranked(self) -> np.ndarray:
        return np.array([feature.is_ranked for feature in self.features])

    @cached_property
    def category_counts(self) -> np.ndarray:
        """The number of categories that each feature stores."""
        return np.array([len(feature.categories) for feature in self.features])

    @cached_property
    def array_column_names(self) -> list[str]:
        """The training input's columns, which an array that is passed for prediction has too."""
        if self.has_column_names:
            return list(self.input_names or (feature.name for feature in self.features))
        return generate_column_names(len(self.features) + len(self.excluded))

    @cached_property
    def column_indices(self) -> np.ndarray:
        """Each feature's index in `array_column_names`."""
        index_by_name = {name: index for index, name in enumerate(self.array_column_names)}
        return np.array([index_by_name[feature.name] for feature in self.features], np.intp)

    @cached_property
    def can_use_array_directly(self) -> bool:
        """Whether a numeric array can serve as the prediction matrix without conversion."""
        return [feature.name for feature in self.features] == self.array_column_names and all(
            feature.kind is FeatureKind.NUMERIC and is_integer_or_float(feature.type)
            for feature in self.features
        )


def generate_column_names(n_columns: int) -> list[str]:
    return [f"x{index}" for index in range(n_columns)]
