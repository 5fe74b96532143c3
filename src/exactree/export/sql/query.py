"""Assembles the query: a CTE that reads the columns, one per stage, and the final SELECT."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from exactree.errors import ExportError, ParameterError
from exactree.export.column_names import (
    get_leaf_names,
    get_offset_name,
    get_output_suffixes,
    get_prediction_names,
    rename_clashing_columns,
)
from exactree.export.expression import Op
from exactree.export.prediction import build_prediction_formula
from exactree.export.splits import collect_thresholds
from exactree.export.sql.case import format_lookup
from exactree.export.sql.columns import FeatureColumn, format_class_literals
from exactree.export.sql.conditions import BranchFormatter
from exactree.export.sql.dialects import DIALECTS, Dialect
from exactree.export.sql.expressions import OFFSET_ALIAS, Expression, StageScheduler, TermTranslator
from exactree.export.sql.recursive import FractionalQuery
from exactree.export.sql.strings import format_numbers, take_strings, to_strings
from exactree.model import Model, Predictor
from exactree.model.outputs import split_outputs


def to_sql(
    model: Model,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    probabilities: bool = False,
    leaf: bool = False,
    keep: str | Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> str:
    if dialect not in DIALECTS:
        raise ParameterError(f"dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}.")
    if probabilities and not model.is_classifier:
        raise ParameterError("probabilities requires a classifier, but the model is a regressor.")
    table_parts = _to_name_list("table", table)
    if not table_parts:
        raise ParameterError("table must be a name, or its parts, such as ('sales', 'orders').")
    builder = _QueryBuilder(model, DIALECTS[dialect], table_parts)
    return builder.build_query(columns or {}, _to_name_list("keep", keep), probabilities, leaf)


class _QueryBuilder:
    def __init__(self, model: Model, dialect: Dialect, table_parts: list[str]) -> None:
        self._model, self._dialect = model, dialect
        self._last_relation = ".".join(map(dialect.quote_identifier, table_parts)) + " AS source"
        # No CTE may shadow the table.
        self._cte_prefix = "stage_" if table_parts[-1].lower().startswith("step_") else "step_"
        self._ctes: list[str] = []
        predictor = Predictor(model)
        self._columns = _create_columns(predictor, dialect)
        self._branch_formatter = BranchFormatter(predictor, self._columns, dialect)

    def build_query(
        self,
        renames: Mapping[str, str],
        kept_names: list[str],
        with_probabilities: bool,
        with_leaf: bool,
    ) -> str:
        model, quote = self._model, self._dialect.quote_identifier
        kept = {f"kept_{index}": name for index, name in enumerate(kept_names)}
        scheduler = StageScheduler(self._add_source_ctes(renames, kept, with_leaf))
        translator = TermTranslator(self._branch_formatter, self._dialect, scheduler)
        results = [*map(Expression.from_column, kept)]
        result_names, suffixes = [], get_output_suffixes(model.schema.target)
        for output, suffix in zip(split_outputs(model), suffixes, strict=True):
            results += self._translate_formula(output, translator, scheduler, with_probabilities)
            class_names = output.schema.target.get_class_names() if with_probabilities else []
            result_names += get_prediction_names(class_names, suffix)
        if with_leaf:
            results += self._translate_leaves(translator)
            result_names += get_leaf_names(len(model.trees), model.is_single_tree)
        output_columns = (name for result in results for name in result.dependencies)
        for select_list in scheduler.build_select_lists(output_columns):
            self._add_cte(select_list)
        names = _choose_aliases(kept_names, result_names, self._dialect)
        self._check_column_count(len(results))
        keyword = "WITH RECURSIVE " if model.metadata.has_fractional_instances else "WITH "
        parts = [keyword, ",\n".join(self._ctes), "\n  SELECT"]
        for index, (result, name) in enumerate(zip(results, names, strict=True)):
            parts += [",\n    " if index else "\n    ", result.text, f" AS {quote(name)}"]
        return "".join([*parts, f"\n  FROM {self._last_relation}\n"])  # copies the trees' text once

    def _add_source_ctes(
        self, renames: Mapping[str, str], kept: dict[str, str], with_leaf: bool
    ) -> list[str]:
        """Read the table, and return the available columns. `kept` maps aliases to its names.

        Only the first CTE refers to the table's names, so they cannot clash with generated ones.
        """
        renames, offset_definition = dict(renames), {}
        if (offset := self._model.schema.offset) is not None:
            name = get_offset_name(offset.column)
            source = self._qualify_column(renames.pop(name, name))
            offset_definition[OFFSET_ALIAS] = self._dialect.cast_to_double(source)
        names = _resolve_source_names(self._model, [*self._columns], renames, self._dialect)
        definitions = {
            column.alias: column.format_definition(self._qualify_column(names[index]))
            for index, column in self._columns.items()
        }
        definitions |= offset_definition
        definitions |= {alias: self._qualify_column(name) for alias, name in kept.items()}
        select_list = [f"{text} AS {alias}" for alias, text in definitions.items()]
        self._add_cte(select_list or ["1 AS present"])
        if not self._model.metadata.has_fractional_instances:
            return [*definitions]
        query = FractionalQuery(
            self._model, self._columns, self._branch_formatter, self._dialect, self._cte_prefix
        )
        forwarded = [*(definitions if with_leaf else kept)]
        self._check_column_count(
            max(len(definitions) + 3, len(forwarded) + len(query.sum_names) + 1)
        )
        self._ctes += query.iter_ctes(self._last_relation, forwarded)
        self._last_relation = query.result_name
        return [*forwarded, *query.sum_names]

    def _translate_formula(
        self,
        model: Model,
        translator: TermTranslator,
        scheduler: StageScheduler,
        with_probabilities: bool,
    ) -> list[Expression]:
        prediction, outputs = build_prediction_formula(model)
        outputs = outputs if with_probabilities else []
        labels = format_class_literals(model.schema.target, self._dialect)
        if labels and prediction.op is Op.LEAF_VALUE:
            format_labels = partial(take_strings, to_strings(labels))
            label = translator.translate_trees([prediction.attribute], format_labels)
            return [*label, *translator.translate_terms(outputs)]
        result, *probabilities = translator.translate_terms([prediction, *outputs])
        if labels:
            code = scheduler.add_column(result)
            text = format_lookup(code.text, labels)
            if self._model.schema.offset is not None:
                text = f"CASE WHEN {code.text} IS NOT NULL THEN {text} END"
            result = Expression(text=text, dependencies=code.dependencies)
        return [result, *probabilities]

    def _translate_leaves(self, translator: TermTranslator) -> list[Expression]:
        trees = [(index, np.arange(len(tree))) for index, tree in enumerate(self._model.trees)]
        return translator.translate_trees(trees, lambda nodes: format_numbers(nodes.astype(int)))

    def _qualify_column(self, name: str) -> str:
        """SQLite reads an unqualified quoted name as a string literal if the column is absent."""
        return f"source.{self._dialect.quote_identifier(name)}"

    def _add_cte(self, select_list: list[str]) -> None:
        self._check_column_count(len(select_list))
        name, items = f"{self._cte_prefix}{len(self._ctes)}", ",\n    ".join(select_list)
        source = f"{self._last_relation} {self._dialect.optimization_fence}".rstrip()
        self._ctes.append(f"{name} AS (\n  SELECT\n    {items}\n  FROM {source}\n)")
        self._last_relation = name

    def _check_column_count(self, n_columns: int) -> None:
        if n_columns > self._dialect.max_columns:
            raise ExportError(
                f"The query needs {n_columns:,} columns in one SELECT, but {self._dialect.name} "
                f"allows {self._dialect.max_columns:,}. Use DuckDB, or fewer trees or classes."
            )


def _choose_aliases(kept_names: list[str], result_names: list[str], dialect: Dialect) -> list[str]:
    """Return the output's column names. One that the engine would confuse gets `_2`, `_3`, ..."""
    names = [*result_names, *rename_clashing_columns(kept_names, result_names)]
    reserved, seen = {*map(dialect.normalize_identifier, names)}, set()
    for index, name in enumerate(names):
        if dialect.normalize_identifier(name) in seen:
            candidates = (dialect.append_suffix(name, f"_{number}") for number in count(2))
            names[index] = next(
                c for c in candidates if dialect.normalize_identifier(c) not in reserved
            )
        seen.add(key := dialect.normalize_identifier(names[index]))
        reserved.add(key)
    return [*names[len(result_names) :], *names[: len(result_names)]]


def _to_name_list(parameter: str, value: str | Sequence[str]) -> list[str]:
    names = [*value] if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ParameterError(f"{parameter} must be a name or a list of names, not {value!r}.")
    return names


def _create_columns(predictor: Predictor, dialect: Dialect) -> dict[int, FeatureColumn]:
    """Return a column for each used feature, by feature index."""
    columns, features = {}, predictor.model.schema.features
    used = predictor.used_features.tolist()
    # Only an integer feature's comparison depends on its thresholds, which are slow to collect.
    has_integers = any(pa.types.is_integer(features[index].type) for index in used)
    thresholds = collect_thresholds(predictor) if has_integers else {}
    for index in used:
        alias = f"x{index}_{re.sub('[^a-z0-9]+', '_', features[index].name.lower())[:30]}"
        columns[index] = FeatureColumn(features[index], alias, thresholds.get(index, ()), dialect)
    return columns


def _resolve_source_names(
    model: Model, used_features: list[int], renames: Mapping[str, str], dialect: Dialect
) -> list[str]:
    """Return each feature's column name in the table."""
    names = [feature.name for feature in model.schema.features]
    if unknown := sorted(renames.keys() - set(names)):
        raise ParameterError(f"The key {unknown[0]!r} of columns is not a feature of the model.")
    names = [renames.get(name, name) for name in names]
    keys = [*map(dialect.normalize_identifier, names)]
    counts = Counter(keys)
    if ambiguous := [keys[index] for index in used_features if counts[keys[index]] > 1]:
        first, second, *_ = (name for i, name in enumerate(names) if keys[i] == ambiguous[0])
        raise ExportError(
            f"{dialect.name} treats {first!r} and {second!r} as the same column. Rename one in "
            f"the table, and pass columns={{{second!r}: 'its new name'}} or --column."
        )
    return names
