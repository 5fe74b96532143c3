"""Reads a training table: converts any input to a schema, columns, a target and weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactree.data import targets
from exactree.data.columns import ArrayColumns, Column
from exactree.data.conversion import (
    ColumnValues,
    compute_missing_mask,
    decode_dictionary,
    filter_rows,
    get_arrow_type,
    to_arrow,
)
from exactree.data.feature_reader import FeatureReader, ReadSizePlanner
from exactree.data.features import ConvertedFeature, check_splittable_type
from exactree.data.io.base import Frame, Source, TextRoles
from exactree.data.io.dispatch import open_source
from exactree.data.io.memory import ArraySource, is_numeric_array
from exactree.data.offsets import convert_offsets
from exactree.data.pending_columns import PendingColumns
from exactree.data.roles import ColumnRoles, FeatureSelection, select_features
from exactree.data.schema import Offset, Schema, Target
from exactree.data.spill import SpilledColumns
from exactree.data.targets import NameOrValues
from exactree.data.training_data import ShardedTrainingData, TrainingData
from exactree.data.validation import check_row_count, emit_data_warning, format_list, format_repr
from exactree.errors import DataError
from exactree.utils.arrays import Array, move_like, to_host
from exactree.utils.communicator import SINGLE_PROCESS, Communicator

_DROP_MISSING_HINT = (
    "Drop those rows with model.fit(model.read(X, y, drop_missing_target=True)), "
    "or --drop-missing-target."
)
_DEFAULT_ROLES = ColumnRoles()


def read_training_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    is_classification: bool,
    roles: ColumnRoles = _DEFAULT_ROLES,
    offset: Any = None,
    drop_missing_target: bool = False,
    plan_read_size: ReadSizePlanner | None = None,
    communicator: Communicator = SINGLE_PROCESS,
    can_defer: Callable[[int], bool] | None = None,
) -> TrainingData:
    """Read and validate a training table. `y`, `sample_weight` and `offset` are arrays or names.

    If `plan_read_size` returns a number, features are read that many at a time and spilled to disk.
    This process reads only its rank's shard of the features in `communicator`. If `can_defer`
    accepts the table's cell count, the numeric columns of Parquet files are still being decoded
    when this returns.
    """
    source = open_source(X)
    outputs = targets.parse_outputs(y, source, is_classification)
    weights = targets.parse_weights(sample_weight)
    target_columns = [name for name, labels in outputs.items() if isinstance(labels, str)]
    selection, reserved = _select_columns(source, roles, target_columns, weights, offset)
    source.declare_roles(
        TextRoles(
            categorical={*selection.categorical, *selection.ordinal},
            targets=dict.fromkeys(target_columns, ()),
            is_classification=is_classification,
        )
    )
    possible_copies = [name for name in outputs if name in selection.features]
    reader = FeatureReader(source, selection, communicator, plan_read_size)
    initial_columns = list(dict.fromkeys([*reserved, *possible_copies]))
    if can_defer and not drop_missing_target:
        reader.defer_numeric_columns(can_defer, initial_columns)
    frame = reader.read_initial_frame(initial_columns)
    for name in outputs:
        targets.check_lengths(frame.n_rows, outputs[name], weights)
    labels = {name: _get_values(frame, argument) for name, argument in outputs.items()}
    weights = None if weights is None else _get_values(frame, weights)
    for name in possible_copies:
        _exclude_target_copy(selection, frame, name, labels[name])
    offsets = None if offset is None else convert_offsets(_get_values(frame, offset), frame.n_rows)
    if (row_mask := _find_labeled_rows(labels, drop_missing_target)) is not None:
        labels = {name: filter_rows(values, row_mask) for name, values in labels.items()}
        offsets = None if offsets is None else offsets[to_host(row_mask)]
        weights = None if weights is None else filter_rows(weights, row_mask)
    target, encoded_target = _encode_target(labels, is_classification)
    weights = _validate_weights(weights, sample_weight)
    del labels, outputs
    results = reader.convert_features(frame, row_mask, weights)
    converted = _filter_converted(results, selection, len(encoded_target))
    schema = Schema(
        features=tuple(item.feature for item in converted),
        target=target,
        has_column_names=source.has_column_names,
        excluded=selection.excluded,
        input_names=_list_input_names(source, selection, reserved),
        offset=None if offset is None else Offset(offset if isinstance(offset, str) else None),
    )
    # The items are all `Column`s unless the reader spilled or deferred them.
    column_list: list[Any] = [item.column for item in converted]
    columns: Sequence[Column] = column_list
    if reader.is_spilling:
        columns = SpilledColumns(column_list, owns_file=True)
    elif reader.pending:
        columns = PendingColumns(column_list)
    elif (
        row_mask is None
        and communicator.size == 1
        and (array := _get_direct_array(source, schema)) is not None
    ):
        columns = ArrayColumns(array)
    return (TrainingData if communicator.size == 1 else ShardedTrainingData)(
        schema=schema,
        columns=columns,
        target=encoded_target,
        weights=weights,
        offsets=offsets,
        n_dropped=frame.n_rows - len(encoded_target),
        values_by_rank={
            index: item.values_by_rank
            for index, item in enumerate(converted)
            if item.values_by_rank is not None
        },
        communicator=communicator,
        feature_shard=reader.get_feature_shard(),
    )


def _select_columns(
    source: Source,
    roles: ColumnRoles,
    target_columns: list[str],
    weights: NameOrValues | None,
    offset: Any,
) -> tuple[FeatureSelection, list[str]]:
    """Return the feature selection, and the names of any target, weight and offset columns."""
    uses = (
        (offset, "the offset"),
        (weights, "the weight"),
        *((name, "the target") for name in target_columns),
    )
    reserved = {name: use for name, use in uses if isinstance(name, str)}
    if reserved and not source.has_column_names:
        raise DataError(
            f"X has no column names, so {format_list([*reserved])} cannot name a column. Pass y "
            "and sample_weight as arrays."
        )
    source.check_columns(reserved)
    selection = select_features(source, roles, reserved)
    check_row_count(source.n_rows or 0)
    _check_has_features(selection, source.n_rows or 0)
    for name in selection.features:
        check_splittable_type(name, source.get_column_type(name))
    return selection, [*reserved]


def _list_input_names(
    source: Source, selection: FeatureSelection, reserved: list[str]
) -> tuple[str, ...]:
    """Return `Schema.input_names`. A data frame's index is a column only if it is a feature."""
    skipped = {*reserved, *source.index_columns}.difference(selection.features)
    names = [name for name in source.names if name not in skipped]
    return tuple(names) if source.has_column_names and names != selection.features else ()


def _check_has_features(selection: FeatureSelection, n_rows: int) -> None:
    if not selection.features:
        excluded = format_list([*selection.excluded])
        hint = f"Excluded: {excluded}." if excluded else "Add a column."
        raise DataError(
            f"Found 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required. {hint}"
        )


def _get_values(frame: Frame, argument: NameOrValues) -> ColumnValues:
    return frame.columns[argument] if isinstance(argument, str) else argument


def _exclude_target_copy(
    selection: FeatureSelection, frame: Frame, name: str, labels: ColumnValues
) -> None:
    """Handle `fit(table, table["label"])`, which would predict the target from itself."""
    if name in selection.explicit:
        return
    column = frame.columns[name]
    if get_arrow_type(column) == get_arrow_type(labels):
        pair = [
            decode_dictionary(to_arrow(filter_rows(values, ~compute_missing_mask(values))))
            for values in (column, labels)
        ]
        if pair[0].equals(pair[1]):
            _exclude_features(selection, {name: "is the target"})


def _exclude_features(selection: FeatureSelection, reasons: dict[str, str]) -> None:
    for name, reason in reasons.items():
        selection.features.remove(name)
        selection.excluded[name] = reason
        emit_data_warning(
            f"Excluded column {format_repr(name)}, which {reason}. List it in `features` to use it."
        )


def _find_labeled_rows(labels: dict[str, ColumnValues], drop_missing_target: bool) -> Array | None:
    """Return a mask of the rows that have every target, or None if all rows do."""
    row_mask = None
    for name, values in labels.items():
        missing = compute_missing_mask(values)
        if row_mask is not None:
            missing = move_like(missing, row_mask) | ~row_mask
        n_missing, n_rows = int(np.count_nonzero(missing)), len(missing)
        if n_missing == n_rows or not drop_missing_target:
            hint = "Choose another column." if n_missing == n_rows else _DROP_MISSING_HINT
            targets.check_no_missing_target(name, n_missing, n_rows, hint)
        row_mask = ~missing if n_missing else None
    return row_mask


def _encode_target(
    labels: dict[str, ColumnValues], is_classification: bool
) -> tuple[Target, Array]:
    outputs, columns = zip(
        *(
            targets.encode_classification_target(name, values)
            if is_classification
            else (Target(name=name), targets.encode_regression_target(name, values))
            for name, values in labels.items()
        ),
        strict=True,
    )
    return Target.from_outputs(outputs), targets.stack_outputs(columns)


def _validate_weights(values: ColumnValues | None, sample_weight: Any) -> Array | None:
    if values is None:
        return None
    weights = targets.convert_weights(values, sample_weight)
    targets.check_total_weight(targets.sum_weights(weights), len(weights))
    return weights


def _filter_converted(
    results: list[ConvertedFeature | str], selection: FeatureSelection, n_rows: int
) -> list[ConvertedFeature]:
    """Return the converted features, and exclude from `selection` those that returned a reason."""
    pairs = zip(selection.features, results, strict=True)
    _exclude_features(
        selection, {name: result for name, result in pairs if isinstance(result, str)}
    )
    _check_has_features(selection, n_rows)
    converted = [result for result in results if not isinstance(result, str)]
    for item in converted:
        if item.warning:
            emit_data_warning(item.warning)
    return converted


def _get_direct_array(source: Source, schema: Schema) -> Array | None:
    """Return the source's array if its columns are the features without conversion, or None."""
    if isinstance(source, ArraySource) and is_numeric_array(source.array):
        return source.array if schema.can_use_array_directly else None
    return None
