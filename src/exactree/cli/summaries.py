"""Summaries of a model and its columns, for the commands' text and JSON."""

from typing import TYPE_CHECKING, Any

from exactree.utils.strings import pluralize

if TYPE_CHECKING:
    from exactree.data import Schema
    from exactree.model import Model


def describe_model(model: "Model") -> dict[str, Any]:
    return {
        "estimator": model.estimator_name,
        "parameters": model.parameters,
        **model.schema.target.describe(),
        "n_trees": len(model.trees),
        "n_leaves": sum(int(tree.is_leaf.sum()) for tree in model.trees),
        "depth": max(len(tree.depth_slices) - 1 for tree in model.trees),
    }


def format_model_summary(model: "Model") -> str:
    summary = describe_model(model)
    trees = f"{summary['n_trees']:,} trees, " if summary["n_trees"] > 1 else ""
    leaves = pluralize(summary["n_leaves"], "leaf", "leaves")
    return f"{model.estimator_name}, {trees}{leaves}, depth {summary['depth']:,}"


def format_validation_summary(model: "Model") -> str:
    """Return the result of CART or gradient boosting on its validation rows."""
    from exactree.training.boosting_state import VALIDATION_LOSS

    if (table := model.get_pruning_table()) is not None:
        error = next(row["test_error"] for row in table.to_pylist() if row["chosen"])
        return f"Validation error {error:.5g}, for the subtree selected among {len(table):,}"
    losses = model.fit_attributes[VALIDATION_LOSS]
    n_kept = len(model.trees) // model.aggregation.trees_per_stage
    return f"Validation loss {losses[n_kept - 1]:.5g}, at iteration {n_kept:,} of {len(losses):,}"


def describe_columns(schema: "Schema", weight: str | None = None) -> list[dict[str, str]]:
    """Return each column's name and role, with its type or the reason that it was excluded."""
    rows = []
    for output in schema.target.all_outputs:
        classes = output.categories
        target_type = "numbers" if classes is None else pluralize(len(classes), "class", "classes")
        rows.append((output.name, "target", target_type))
    if weight is not None:
        rows.append((weight, "weight", ""))
    if schema.offset is not None and schema.offset.column is not None:
        rows.append((schema.offset.column, "offset", ""))
    for feature in schema.features:
        detail = str(feature.type)
        if n_categories := feature.n_training_categories:
            detail += f", {pluralize(n_categories, 'category', 'categories')}"
        rows.append((feature.name, feature.input_kind.value, detail))
    rows += [(name, "left out", reason) for name, reason in schema.excluded.items()]
    return [dict(zip(("name", "role", "detail"), row, strict=True)) for row in rows]
