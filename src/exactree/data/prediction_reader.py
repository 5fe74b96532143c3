"""Reads prediction input in batches, and matches its columns to a model's features."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import targets
from exactree.data.arrow_types import TypeFamily, get_storage_type, get_type_family
from exactree.data.categorical import UNSEEN_CODE, CategoryEncoder
from exactree.data.comparison import (
    ExactThresholds,
    cast_to_float_matrix,
    convert_to_feature_units,
    stack_columns,
)
from exactree.data.conversion import (
    ColumnValues,
    compute_missing_mask,
    get_arrow_type,
    is_device_column,
    to_arrow,
    to_numeric_column,
)
from exactree.data.device import import_device_array
from exactree.data.io.base import (
    EMPTY_TABLE,
    ExpectedTypes,
    Frame,
    Source,
    TextRoles,
    compute_batch_size,
)
from exactree.data.io.dispatch import open_source
from exactree.data.io.memory import ArraySource, MemorySource, is_numeric_array, validate_2d_shape
from exactree.data.schema import Feature, FeatureKind, Schema, Target
from exactree.data.targets import NameOrValues
from exactree.data.validation import emit_data_warning, format_list, format_repr
from exactree.errors import DataError
from exactree.utils.arrays import Array
from exactree.utils.strings import pluralize


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows of a prediction input, with their targets and weights if they have any."""

    matrix: Array  # float32 or float64 (n_rows, n_features), any strides; NaN is missing
    kept_columns: pa.Table = field(default_factory=lambda: EMPTY_TABLE)
    target: np.ndarray | None = None  # float64, or uint16 codes; an unseen class is n_classes
    weights: np.ndarray | None = None
    # The values before conversion, by feature index.
    input_values: dict[int, ColumnValues] = field(default_factory=dict)


class FeatureMatcher:
    """Builds the prediction matrix of each frame of one source, and counts unseen categories."""

    def __init__(
        self,
        source: Source,
        schema: Schema,
        used_features: np.ndarray,
        exact_thresholds: ExactThresholds,
        reserved: Sequence[str] = (),
    ) -> None:
        self._features, self.exact_thresholds = schema.features, exact_thresholds
        self._used_features = set(np.asarray(used_features).tolist())
        read_features = {
            index: feature
            for index, feature in enumerate(self._features)
            if index in self._used_features and _has_known_type(feature)
        }
        names = [feature.name for feature in read_features.values()]
        names = _match_column_names(source, schema, names, reserved)
        self.column_names = dict(zip(read_features, names, strict=True))
        self._encoders = {
            index: CategoryEncoder(feature.categories, feature.type)
            for index, feature in read_features.items()
            if feature.kind is not FeatureKind.NUMERIC
        }
        self._unseen_counts: Counter[str] = Counter()
        self.expected_types = {
            name: self._features[index].type for index, name in self.column_names.items()
        }

    def build_matrix(self, frame: Frame) -> Array:
        all_missing = np.full(frame.n_rows, np.nan, np.float32)
        columns = dict.fromkeys(self._used_features, all_missing)
        for index, name in self.column_names.items():
            values = frame.columns[name]
            if not _check_column_type(name, values, self._features[index].type):
                continue
            if index in self._encoders:
                columns[index] = self._encode_categories(index, values)
            else:
                input_type = get_storage_type(get_arrow_type(values))
                feature_type = self._features[index].type
                columns[index] = convert_to_feature_units(
                    to_numeric_column(values),
                    input_type,
                    feature_type,
                    self.exact_thresholds.get(index),
                )
        return stack_columns(columns, frame.n_rows, len(self._features))

    def _encode_categories(self, index: int, values: ColumnValues) -> Array:
        codes = self._encoders[index].encode_rows(values)
        feature = self._features[index]
        if not feature.n_omitted_categories:  # otherwise training may have had the category
            self._unseen_counts[feature.name] += int(np.count_nonzero(codes == UNSEEN_CODE))
        return np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))

    def warn_unseen_categories(self) -> None:
        counts = [
            f"{count:,} in {format_repr(name)}"
            for name, count in self._unseen_counts.items()
            if count
        ]
        if counts:
            emit_data_warning(
                f"Categories unseen in training are treated as missing. Rows: {', '.join(counts)}."
            )


def open_batches(
    X: Any,
    schema: Schema,
    used_features: np.ndarray,
    exact_thresholds: ExactThresholds,
    keep: Sequence[str] = (),
    *,
    with_input_values: bool = False,
    max_rows: int | None = None,
) -> Iterator[Batch]:
    """Return the rows of `X` in order, as matrices in the storage units of the model's features.

    Only the `used_features` columns are required. For a feature in `exact_thresholds`, the matrix
    contains the number of its thresholds that are <= the value. The columns named in `keep` are
    copied to `Batch.kept_columns`. `with_input_values` fills in `Batch.input_values`. Reading stops
    after `max_rows` rows, if that is given.
    """
    X = import_device_array(X)
    needs_frames = bool(keep) or with_input_values or max_rows is not None
    if not needs_frames and (matrix := _try_direct_matrix(X, schema, exact_thresholds)) is not None:
        return iter([Batch(matrix=matrix)])
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    source = open_source(X)
    matcher = FeatureMatcher(source, schema, used_features, exact_thresholds)
    source.check_columns(keep)
    frames = _iter_matrices(source, schema, matcher, {}, keep, needs_frames, max_rows)
    input_names = matcher.column_names if with_input_values else {}
    return (
        Batch(
            matrix=matrix,
            kept_columns=frame.kept_columns,
            input_values={index: frame.columns[name] for index, name in input_names.items()},
        )
        for frame, matrix in frames
    )


def read_labeled_batches(
    X: Any,
    y: Any,
    sample_weight: Any,
    schema: Schema,
    used_features: np.ndarray,
    exact_thresholds: ExactThresholds,
) -> Iterator[Batch]:
    """Yield batches as `open_batches` does, with their targets and weights."""
    source, weights = open_source(X), targets.parse_weights(sample_weight)
    outputs = [
        *zip(_match_outputs(y, source, schema.target), schema.target.all_outputs, strict=True)
    ]
    types = [(weights, pa.float64())]
    types += [(labels, get_storage_type(target.type)) for labels, target in outputs]
    extra_types = {name: arrow_type for name, arrow_type in types if isinstance(name, str)}
    source.check_columns(extra_types)
    if named := {name: item.categories or () for name, item in outputs if isinstance(name, str)}:
        source.declare_roles(TextRoles(targets=named))
    matcher = FeatureMatcher(source, schema, used_features, exact_thresholds, [*extra_types])
    stop, total_weight = 0, 0.0
    frames = _iter_matrices(source, schema, matcher, extra_types, (), bool(extra_types))
    for frame, matrix in frames:
        rows = slice(stop, stop := stop + frame.n_rows)
        if any(_is_shorter(argument, stop) for argument, _ in types):
            continue  # count the remaining rows for the error message
        encoded_target = targets.stack_outputs(
            [_encode_batch_target(labels, frame, rows, target) for labels, target in outputs]
        )
        batch_weights = None
        if weights is not None:
            batch_weights = targets.convert_weights(
                _get_batch_values(weights, frame, rows), sample_weight
            )
            total_weight += targets.sum_weights(batch_weights)
        if frame.n_rows:
            yield Batch(matrix=matrix, target=encoded_target, weights=batch_weights)
    for labels, _ in outputs:
        targets.check_lengths(stop, labels, weights)
    if weights is not None:
        targets.check_total_weight(total_weight, stop)


def _match_outputs(y: Any, source: Source, target: Target) -> list[NameOrValues]:
    """Return `y` by output: by name if it has the outputs' names, and otherwise by position."""
    names = [output.name for output in target.all_outputs]
    if y is None and target.outputs:
        return [*names]
    outputs = targets.parse_outputs(y, source, target.has_classes)
    if len(outputs) != len(names):
        raise DataError(
            f"y has {pluralize(len(outputs), 'output')}, but the model predicts {len(names):,}: "
            f"{format_list(names)}."
        )
    return [outputs[name] for name in (names if outputs.keys() == set(names) else outputs)]


def _try_direct_matrix(X: Any, schema: Schema, exact_thresholds: ExactThresholds) -> Array | None:
    """Return `X` as the prediction matrix if it needs at most a cast, and otherwise None."""
    if exact_thresholds or not is_numeric_array(X) or not schema.can_use_array_directly:
        return None
    _check_column_count(validate_2d_shape(X)[1], schema)
    return cast_to_float_matrix(X)


def _iter_matrices(
    source: Source,
    schema: Schema,
    matcher: FeatureMatcher,
    extra_types: ExpectedTypes,
    keep: Sequence[str],
    needs_frames: bool,
    max_rows: int | None = None,
) -> Iterator[tuple[Frame, Array]]:
    """Yield each frame and its matrix. Unless `needs_frames`, a frame may have no columns."""
    array = source.array if isinstance(source, ArraySource) else None
    matrix = None if needs_frames else _try_direct_matrix(array, schema, matcher.exact_thresholds)
    if matrix is not None:
        yield Frame(n_rows=len(matrix), columns={}), matrix
        return
    batch_size = compute_batch_size(len(schema.features) + len(keep))
    for frame in source.iter_frames({**extra_types, **matcher.expected_types}, keep, batch_size):
        if max_rows is not None and (max_rows := max_rows - frame.n_rows) <= 0:
            frame = _truncate_frame(frame, frame.n_rows + max_rows)
        yield frame, matcher.build_matrix(frame)
        if max_rows is not None and max_rows <= 0:
            break
    matcher.warn_unseen_categories()


def _truncate_frame(frame: Frame, n_rows: int) -> Frame:
    columns = {name: values[:n_rows] for name, values in frame.columns.items()}
    return Frame(n_rows=n_rows, columns=columns, kept_columns=frame.kept_columns[:n_rows])


def _is_shorter(argument: NameOrValues | None, n_rows: int) -> bool:
    return argument is not None and not isinstance(argument, str) and len(argument) < n_rows


def _get_batch_values(argument: NameOrValues, frame: Frame, rows: slice) -> ColumnValues:
    """Return a batch's targets or weights on the host, where the metrics are computed."""
    values = frame.columns[argument] if isinstance(argument, str) else argument[rows]
    return to_arrow(values) if is_device_column(values) else values


def _encode_batch_target(
    argument: NameOrValues, frame: Frame, rows: slice, target: Target
) -> np.ndarray:
    name = argument if isinstance(argument, str) else "y"
    labels = _get_batch_values(argument, frame, rows)
    n_missing = int(np.count_nonzero(compute_missing_mask(labels)))
    targets.check_no_missing_target(name, n_missing, rows.stop, "Remove those rows.")
    if target.categories is None:
        return targets.encode_regression_target(name, labels)
    arrow_type = get_storage_type(target.type)
    _check_column_type(name, labels, arrow_type)
    codes = CategoryEncoder(target.categories, arrow_type).encode_rows(labels)
    return np.where(codes < 0, len(target.categories), codes).astype(np.uint16)


def _check_column_type(name: str, values: ColumnValues, expected_type: pa.DataType) -> bool:
    """Return True if `values` has the type family of `expected_type`.

    Otherwise return False if every value is missing, and raise DataError if not.
    """
    family = get_type_family(get_arrow_type(values))
    if family is get_type_family(expected_type):
        return True
    if compute_missing_mask(values).all():
        return False
    actual = family.value if family else get_arrow_type(values)
    expected = (get_type_family(expected_type) or TypeFamily.NULL).value
    raise DataError(
        f"Column {format_repr(name)} contains {actual}, but the model was trained on {expected}. "
        "Convert the column."
    )


def _check_column_count(n_columns: int, schema: Schema) -> None:
    expected = len(schema.array_column_names)
    if n_columns != expected:
        raise DataError(
            f"X has {n_columns} features, but exactree is expecting {expected} features as input. "
            f"Pass {format_list(schema.array_column_names)}, in that order."
        )


def _has_known_type(feature: Feature) -> bool:
    """Return False if the feature was entirely missing in training, or its categories are gone."""
    return bool(feature.categories) or (
        feature.kind is FeatureKind.NUMERIC and feature.type != pa.null()
    )


def _name_array_columns(n_columns: int, schema: Schema) -> list[str]:
    """An array has the training input's columns or, if those had names, only the features."""
    if not schema.input_names or n_columns != len(schema.features):
        _check_column_count(n_columns, schema)
        return schema.array_column_names
    names = [feature.name for feature in schema.features]
    if n_columns == len(schema.input_names):
        raise DataError(
            f"X has no column names, so its columns could be in the order of `features` "
            f"({format_list(names)}) or of the training table ({format_list(schema.input_names)}). "
            "Pass a table with column names."
        )
    return names


def _match_column_names(
    source: Source, schema: Schema, names: list[str], reserved: Sequence[str]
) -> list[str]:
    """Return the column of each feature in `names`: by position if model or input has no names."""
    if isinstance(source, MemorySource) and not source.has_column_names:
        source.set_names(_name_array_columns(len(source.names), schema))
    elif not schema.has_column_names and not set(names) <= set(source.names):
        input_names = [
            name
            for name in source.names
            if name not in reserved and name not in source.index_columns
        ]
        _check_column_count(len(input_names), schema)
        by_position = dict(zip(schema.array_column_names, input_names, strict=True))
        names = [by_position[name] for name in names]
    source.check_columns(names)
    return names
