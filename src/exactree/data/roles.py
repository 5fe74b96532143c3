"""Resolves the `features`, `ignore`, `categorical` and `ordinal` parameters against a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from exactree.data.categorical_features import resolve_categorical_features
from exactree.data.io.base import Source
from exactree.data.validation import (
    MAX_COLUMNS,
    check_limit,
    format_list,
    format_repr,
    make_unknown_columns_error,
)
from exactree.errors import DataError


@dataclass(frozen=True)
class ColumnRoles:
    """The estimator parameters that assign roles. Each gives column names or indices."""

    features: Any = None  # use only these, in this order
    ignore: Any = None
    categorical: Any = None
    ordinal: Any = None  # also {column: [categories from lowest to highest]}
    categorical_features: Any = None  # adds to `categorical`, in scikit-learn's forms


@dataclass(frozen=True)
class FeatureSelection:
    """`ColumnRoles`, resolved to the column names of one source."""

    features: list[str]
    excluded: dict[str, str]  # name -> reason; the reasons are saved in model files
    categorical: set[str]
    ordinal: dict[str, Sequence[Any] | None]
    explicit: set[str]  # named by the user, so never excluded by a heuristic


def select_features(
    source: Source, roles: ColumnRoles, reserved: Mapping[str, str]
) -> FeatureSelection:
    """Resolve `roles`. `reserved` maps non-feature columns to their use, such as "the target"."""
    requested = _resolve_columns(source, roles.features, "features")
    ignored = set(_resolve_columns(source, roles.ignore, "ignore"))
    categorical = set(_resolve_columns(source, roles.categorical, "categorical"))
    skipped = {*reserved, *source.index_columns}.difference(requested)
    input_names = [name for name in source.names if name not in skipped]
    categorical.update(
        resolve_categorical_features(roles.categorical_features, source, input_names)
    )
    ordinal = _resolve_ordinal_orders(source, roles.ordinal)
    if conflicts := sorted(categorical & set(ordinal)):
        raise DataError(
            f"{format_list(conflicts)} cannot be both categorical and ordinal. Choose one."
        )
    for name in requested:
        if name in reserved:
            raise DataError(
                f"Column {format_repr(name)} is {reserved[name]}. Remove it from `features`."
            )
    explicit = {*requested, *categorical, *ordinal}
    for name in source.dictionary_columns.keys() - categorical - ordinal.keys():
        if source.dictionary_columns[name]:
            ordinal[name] = None
        else:
            categorical.add(name)
    candidates = source.names if roles.features is None else requested
    reasons = dict.fromkeys(set(source.names) - set(candidates), "not among the features")
    reasons |= dict.fromkeys(set(source.index_columns) - explicit, "the data frame's index")
    reasons |= dict.fromkeys(ignored, "ignored")
    features = [name for name in candidates if name not in reasons and name not in reserved]
    check_limit(len(features), MAX_COLUMNS, "The table", "columns", "Select fewer with `features`.")
    source.check_columns(features)
    excluded = {
        name: reasons[name] for name in source.names if name in reasons and name not in reserved
    }
    return FeatureSelection(
        features=features,
        excluded=excluded,
        categorical=categorical,
        ordinal=ordinal,
        explicit=explicit,
    )


def _resolve_ordinal_orders(source: Source, ordinal: Any) -> dict[str, Sequence[Any] | None]:
    if not isinstance(ordinal, Mapping):
        return {
            name: source.declared_categories.get(name)
            for name in _resolve_columns(source, ordinal, "ordinal")
        }
    orders = {}
    for column, categories in ordinal.items():
        (name,) = _resolve_columns(source, [column], "ordinal")
        is_string_or_set = isinstance(categories, str | set | frozenset)
        if is_string_or_set or not isinstance(categories, Iterable | None):
            raise DataError(
                f"`ordinal` must give the categories of {format_repr(name)} as a list, from lowest "
                "to highest."
            )
        orders[name] = (
            source.declared_categories.get(name) if categories is None else list(categories)
        )
    return orders


def _resolve_columns(source: Source, columns: Any, role: str) -> list[str]:
    if columns is None:
        return []
    is_single = isinstance(columns, str) or not isinstance(columns, Iterable)
    names = [
        _resolve_column(source, column, role) for column in ([columns] if is_single else columns)
    ]
    known = set(source.names)
    if unknown := [name for name in names if name not in known]:
        raise make_unknown_columns_error(unknown, source.names)
    if isinstance(columns, set | frozenset):
        names.sort(key=source.names.index)
    return list(dict.fromkeys(names))


def _resolve_column(source: Source, column: Any, role: str) -> str:
    if isinstance(column, str):
        return str(column)
    n_columns = len(source.names)
    is_index = isinstance(column, Integral) and not isinstance(column, bool)
    if not is_index or not -n_columns <= column < n_columns:
        raise DataError(
            f"`{role}` contains {format_repr(column)}, but must contain column names, or indices "
            f"from 0 to {n_columns - 1}."
        )
    return source.names[column]
