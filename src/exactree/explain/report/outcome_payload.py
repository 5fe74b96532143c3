"""What each node of one tree contributes to a prediction, and the text that explains it."""

from typing import NamedTuple

import numpy as np

from exactree.explain.formatting import map_unique
from exactree.explain.palette import SERIES_COLORS, compute_node_bars
from exactree.explain.report.numbers import JsonObject, format_numbers
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import AggregationRule, Model
from exactree.utils.arrays import compute_local_indices
from exactree.utils.strings import escape_unprintable, format_number, format_percent, pluralize

_BAR_SCALE = 1000  # a regression bar's length is an integer multiple of its reciprocal
_STEP_DIGITS = 3
_OTHER_CLASSES = -1  # as in layout.js
_BOOTSTRAP_NOTE = (
    "A row can be drawn several times: row counts are of distinct rows, and weighted counts and "
    "percentages include the repeats."
)


class _TreeRole(NamedTuple):
    """A node's outcome reads as `verb`, its prediction, then `suffix`."""

    name: str
    note: str = ""
    verb: str = "predicts"
    suffix: str = ""
    rows_label: str = "Rows"
    weight_label: str = "Weighted count"


def build_outcome_fields(model: Model, tree_index: int, formatter: TreeFormatter) -> JsonObject:
    role, bars = _describe_role(model, tree_index), compute_node_bars(formatter)
    fields = {
        "name": role.name,
        "note": role.note,
        "verb": role.verb,
        "suffix": role.suffix,
        "rowsLabel": role.rows_label,
        "weightLabel": role.weight_label,
        "weight": format_numbers(formatter.tree.nodes.weight) if formatter.is_weighted else None,
        "missingNote": formatter.missing_note,
    }
    if formatter.class_names:
        legend = [*zip(bars.names, bars.colors, strict=True)]
        return fields | {"legend": legend} | _build_class_fields(formatter)
    values, n_digits, quantity = formatter.display_values, formatter.n_compact_digits, "value"
    if model.aggregation.rule is AggregationRule.SUM:
        values = values * model.aggregation.tree_weights[tree_index]
        n_digits, quantity = _STEP_DIGITS, "step"
    low, high = (format_number(bound, n_digits) for bound in (values.min(), values.max()))
    return fields | {
        "legend": [(f"{quantity}, from {low} to {high}", bars.colors[0])],
        "prediction": format_numbers(values, n_digits),
        "bars": np.rint(bars.fractions[:, 0] * _BAR_SCALE).astype(int).tolist(),
        "barScale": _BAR_SCALE,
    }


def _build_class_fields(formatter: TreeFormatter) -> JsonObject:
    """List each node's predicted class, then its largest other classes, then the remainder."""
    value = formatter.tree.nodes.value
    is_listed = value > 0
    is_listed[np.arange(len(value)), formatter.predictions] = True
    nodes, codes = np.nonzero(is_listed)
    fractions, n_classes = value[nodes, codes], is_listed.sum(axis=1)
    order = np.lexsort([-fractions, codes != formatter.predictions[nodes], nodes])
    ranks, max_named = compute_local_indices(n_classes), len(SERIES_COLORS)
    starts = np.flatnonzero(ranks <= max_named)
    is_named = (ranks < max_named) | (n_classes[nodes] == max_named + 1)
    return {
        "qualifier": formatter.fraction_qualifier,
        "nClasses": np.minimum(n_classes, max_named + 1).tolist(),
        "classCode": np.where(is_named, codes[order], _OTHER_CLASSES)[starts].tolist(),
        "classPercent": map_unique(
            format_percent, np.add.reduceat(fractions[order], starts)
        ).tolist(),
    }


def _describe_role(model: Model, index: int) -> _TreeRole:
    if model.is_single_tree:
        return _TreeRole(name=f"Tree {index}")
    if model.aggregation.rule is AggregationRule.SUM:
        return _describe_boosted_tree(model, index)
    if model.aggregation.rule is not AggregationRule.MEAN:
        return _describe_adaboost_tree(model, index)
    note = f"The model averages {pluralize(len(model.trees), 'tree')}."
    if not model.parameters.get("bootstrap"):
        return _TreeRole(name=f"Tree {index}", note=note)
    note += f" This one was fitted to a bootstrap sample. {_BOOTSTRAP_NOTE}"
    return _TreeRole(name=f"Tree {index}", note=note, rows_label="Distinct rows")


def _describe_boosted_tree(model: Model, index: int) -> _TreeRole:
    aggregation, class_names = model.aggregation, model.schema.target.get_class_names()
    n_outputs = aggregation.trees_per_stage
    base = format_number(aggregation.base_score[index % n_outputs], 4)
    name, suffix, total = f"Tree {index}", f"to a base of {base}", "prediction"
    if aggregation.has_log_link:
        total = "logarithm of the prediction"
        suffix += f", in the {total}"
    has_hessians = class_names or model.parameters.get("loss") in ("poisson", "tweedie")
    offset = "" if model.schema.offset is None else ", the row's offset"
    if class_names:
        class_name = escape_unprintable(class_names[index % n_outputs if n_outputs > 1 else -1])
        name, total = f"{name}: {class_name}", f"log-odds of {class_name}"
        suffix += f", in the {total}"
    return _TreeRole(
        name=name,
        note=(
            f"The {total} is a base of {base}{offset}, plus one step from each of "
            f"{pluralize(len(model.trees) // n_outputs, 'tree')}. A step corrects the earlier "
            f"trees, and includes the learning rate of {aggregation.tree_weights[index]:.3g}."
        ),
        verb="adds",
        suffix=suffix,
        weight_label="Sum of hessians" if has_hessians else "Weighted count",
    )


def _describe_adaboost_tree(model: Model, index: int) -> _TreeRole:
    weights, is_resampled = model.aggregation.tree_weights, model.parameters.get("resample")
    weight, fraction = f"{weights[index]:.3g}", format_percent(weights[index] / weights.sum())
    note = (
        f"The prediction is the weighted {'vote' if model.is_classifier else 'median'} of "
        f"{pluralize(len(weights), 'tree')}. This one has a weight of {weight}, or {fraction} of "
        "the total; a more accurate tree has more. The rows that earlier trees predicted badly "
    )
    return _TreeRole(
        name=f"Tree {index}: weight {weight}",
        note=note
        + (f"are drawn more often. {_BOOTSTRAP_NOTE}" if is_resampled else "have more weight."),
        verb="votes for",
        suffix=f"with a weight of {weight}",
        rows_label="Distinct rows" if is_resampled else "Rows",
    )
