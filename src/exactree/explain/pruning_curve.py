"""The error of each subtree on a tree's cost-complexity pruning path."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exactree.data.conversion import to_numeric_column
from exactree.explain.rows import LabeledData
from exactree.model import Model, Predictor
from exactree.pruning.cost_complexity import HoldoutRows, estimate_error

# By the prefix of their columns in the pruning table.
_SERIES_NAMES = {"train": "training", "cv": "cross-validation", "test": "test sample"}
_MAX_ROOT_IMPURITY = 1e150  # the standard error sums squares of squared errors


class ErrorSeries(NamedTuple):
    name: str
    error: np.ndarray
    standard_error: np.ndarray | None  # None for the training error


class PruningCurve(NamedTuple):
    n_leaves: np.ndarray  # ascending
    series: list[ErrorSeries]  # the training error first
    current_n_leaves: int  # of the model's own tree
    metric_name: str

    @property
    def one_se_threshold(self) -> float | None:
        """The minimum error of the first held-out series, plus its standard error."""
        for _, error, standard_error in self.series:
            if standard_error is not None:
                return float((error + standard_error)[error.argmin()])
        return None


def get_no_curve_reason(model: Model) -> str | None:
    """Return why `model` has no pruning curve, or None if it has one."""
    if not model.is_single_tree:
        return "An ensemble has no pruning curve, because pruning applies to single trees."
    if model.has_shared_impurity:
        return "A multi-output tree has no pruning curve. Use cost_complexity_pruning_path."
    if not model.trees[0].nodes.impurity[0] < _MAX_ROOT_IMPURITY:
        return "The sums of the target's squared errors would overflow. Rescale the target."
    return None


def compute_pruning_curve(model: Model, data: LabeledData | None = None) -> PruningCurve:
    """Use CART's pruning table, or else compute the weakest-link path. `data` adds a series."""
    path, saved = model.compute_pruning_path(), model.get_pruning_table()
    if saved is None:
        table: dict[str, Any] = path.compute_table(0.0)
    else:
        table = {name: to_numeric_column(saved[name]).values for name in saved.column_names}
    series = [
        ErrorSeries(
            name=name,
            error=table[f"{prefix}_error"],
            standard_error=table.get(f"{prefix}_standard_error"),
        )
        for prefix, name in _SERIES_NAMES.items()
        if f"{prefix}_error" in table
    ]
    if data is not None:
        rows = _predict_holdout_leaves(Predictor(replace(model, trees=(path.tree,))), data)
        sums = path.compute_loss_sums(rows, table["cp"] * path.risks[0])
        error, standard_error = estimate_error(sums)
        series.append(ErrorSeries(name="given rows", error=error, standard_error=standard_error))
    class_metric_name = "Error rate" if model.costs is None else "Mean cost"
    return PruningCurve(
        n_leaves=table["n_leaves"],
        series=series,
        current_n_leaves=int(model.trees[0].is_leaf.sum()),
        metric_name=class_metric_name if model.is_classifier else f"Mean {model.loss.description}",
    )


def _predict_holdout_leaves(predictor: Predictor, data: LabeledData) -> HoldoutRows:
    batches = predictor.read_labeled_batches(data.X, data.y, data.sample_weight)
    parts = [
        (leaves, batch.target, np.ones(len(leaves)) if batch.weights is None else batch.weights)
        for batch, leaves in predictor.map_batches(batches, predictor.predict_leaves)
    ]
    leaves, actual, weights = map(np.concatenate, zip(*parts, strict=True))
    return HoldoutRows(leaves=leaves, actual=actual, weights=weights / weights.max())
