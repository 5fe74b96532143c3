"""Resolves `monotonic_cst` and `interaction_cst`, which refer to columns, to the features."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exactree.data import FeatureKind, Schema, TrainingData
from exactree.data.validation import format_list, format_repr, make_unknown_columns_error
from exactree.errors import ParameterError
from exactree.growth.constraints import InteractionGroups
from exactree.training.context import FitContext
from exactree.training.params import BinaryTreeParams
from exactree.utils.scalars import is_integer, is_real

MAX_INTERACTION_SIZES = {"no_interactions": 1, "pairwise": 2}


def prepare_monotonic_data(data: TrainingData, monotonic_cst: Any) -> TrainingData:
    """Reject the constraints that `data` does not support, and order each constrained boolean."""
    schema = data.schema
    if (directions := _resolve_directions(monotonic_cst, schema)) is None:
        return data
    if (n_classes := len(schema.target.categories or ())) > 2:
        raise ParameterError(
            f"monotonic_cst requires regression or two classes, but y has {n_classes:,} classes."
        )
    features = list(schema.features)
    for index in np.flatnonzero(directions * schema.is_categorical):
        if not _is_boolean(features[index].categories):
            name = format_repr(features[index].name)
            raise ParameterError(
                f"monotonic_cst constrains {name}, but its categories have no order. Give their "
                f"order with ordinal={{{name}: [...]}} (--ordinal on the command line)."
            )
        features[index] = replace(features[index], kind=FeatureKind.ORDINAL)
    return replace(data, schema=replace(schema, features=tuple(features)))


def _is_boolean(categories: tuple[Any, ...]) -> bool:
    return [*map(type, categories)] == [bool, bool]


def get_monotonic_directions(context: FitContext, params: BinaryTreeParams) -> np.ndarray | None:
    """Return each feature's direction (int8), or None if no feature is constrained."""
    if params.monotonic_cst is None:
        return None
    return context.presort.get_or_compute(
        "directions", lambda: _resolve_directions(params.monotonic_cst, context.data.schema)
    )


def _resolve_directions(monotonic_cst: Any, schema: Schema) -> np.ndarray | None:
    if monotonic_cst is None:
        return None
    by_column = np.zeros(len(schema.array_column_names), np.int8)
    if isinstance(monotonic_cst, Mapping):
        columns, values = (
            _find_columns(monotonic_cst, schema, "monotonic_cst"),
            monotonic_cst.values(),
        )
    elif len(values := monotonic_cst) == len(by_column):
        columns = [*range(len(by_column))]
    else:
        raise ParameterError(
            f"monotonic_cst has {len(values):,} values, but X has {len(by_column):,} columns, less "
            "the target and the weight. Give one value for each, or a dict by column name."
        )
    for column, value in zip(columns, values, strict=True):
        if not is_real(value) or value not in (-1, 0, 1):
            raise ParameterError(
                f"monotonic_cst is {value} for {format_repr(schema.array_column_names[column])}, "
                "but must be the number 1 (increasing), -1 (decreasing) or 0 (unconstrained)."
            )
        by_column[column] = value
    directions = by_column[schema.column_indices]
    return directions if directions.any() else None


def get_interaction_groups(context: FitContext, interaction_cst: Any) -> InteractionGroups | None:
    if interaction_cst is None:
        return None
    return context.presort.get_or_compute(
        "interaction groups", lambda: _resolve_groups(interaction_cst, context.data.schema)
    )


def _resolve_groups(interaction_cst: Any, schema: Schema) -> InteractionGroups:
    """The columns that no group lists form one more group."""
    if isinstance(interaction_cst, str):
        membership = np.zeros((0, len(schema.features)), bool)
        return InteractionGroups(membership, max_size=MAX_INTERACTION_SIZES[interaction_cst])
    membership = np.zeros((len(interaction_cst) + 1, len(schema.array_column_names)), bool)
    for index, group in enumerate(interaction_cst):
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise ParameterError(
                f"interaction_cst contains {format_repr(group)}, but must contain groups of "
                "columns, as in [['age', 'income'], ['debt']]."
            )
        membership[index, _find_columns(group, schema, "interaction_cst")] = True
    membership[-1] = ~membership.any(axis=0)
    return InteractionGroups(membership[:, schema.column_indices])


def _find_columns(columns: Iterable[Any], schema: Schema, parameter: str) -> list[int]:
    """Convert column names and indices to indices in `schema.array_column_names`."""
    names = schema.array_column_names
    index_by_name = {name: index for index, name in enumerate(names)}
    indices: list[Any] = [
        index_by_name.get(key, key) if isinstance(key, str) else key for key in columns
    ]
    if unknown := [key for key in indices if isinstance(key, str)]:
        raise ParameterError(
            f"{parameter} is invalid. {make_unknown_columns_error(unknown, names)}"
        )
    if invalid := [key for key in indices if not is_integer(key) or not 0 <= key < len(names)]:
        raise ParameterError(
            f"{parameter} contains {format_list(invalid)}, but must contain column names, or "
            f"indices from 0 to {len(names) - 1}."
        )
    return indices
