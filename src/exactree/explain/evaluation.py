"""An `Evaluation` as text, for both `exactree evaluate` and the report. It imports no NumPy."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from exactree.utils.strings import escape_unprintable, format_number, format_percent

if TYPE_CHECKING:
    import pyarrow as pa

    from exactree.evaluation import Evaluation

_MAX_MATRIX_CLASSES = 12
_MAX_MISCLASSIFICATIONS = 12
_MAX_LISTED_CLASSES = 30
_UNSEEN_LABEL = "(unseen)"

type _Metrics = dict[str, tuple[str, Callable[[float], str]]]  # by attribute of `Evaluation`

_format_rate, _format_score = partial(format_percent, n_decimals=2), "{:.4f}".format
_CLASSIFICATION_METRICS: _Metrics = {
    "error": ("Error rate", _format_rate),
    "score": ("Accuracy", _format_rate),
    "balanced_accuracy": ("Balanced accuracy", _format_rate),
    "roc_auc": ("ROC AUC {}", _format_score),
    "average_precision": ("Average precision {}", _format_score),
    "log_loss": ("Log loss", partial(format_number, n_digits=4)),
    "brier_score": ("Brier score", partial(format_number, n_digits=4)),
}
_REGRESSION_METRICS: _Metrics = {
    "error": ("Mean squared error", format_number),
    "rmse": ("RMSE", format_number),
    "mae": ("MAE", format_number),
    "score": ("R²", _format_score),
}


class TextTable(NamedTuple):
    """The first cell of each row is its label."""

    header: list[str]
    rows: list[list[str]]
    note: str = ""


class ConfusionMatrix(NamedTuple):
    actual: list[str]  # the row labels
    predicted: list[str]  # the column labels
    weights: list[list[float]]


class Misclassification(NamedTuple):
    actual: str
    predicted: str
    weight: float


def format_metrics(evaluation: "Evaluation") -> TextTable:
    """Return each metric beside the constant model's. The error has its standard error."""
    names = _REGRESSION_METRICS if evaluation.by_class is None else _CLASSIFICATION_METRICS
    if evaluation.loss != "log_loss":
        names = names | {"deviance": (f"Deviance ({evaluation.loss})", format_number)}
    n_classes = len(evaluation.by_class or ())
    ranked = f"of {escape_unprintable(evaluation.pos_label)}" if n_classes == 2 else "(macro)"
    rows = []
    for key, (name, formatter) in names.items():
        value, baseline = getattr(evaluation, key), evaluation.baseline[key]
        rows.append(
            [name.format(ranked), *(_format_defined(formatter, x) for x in (value, baseline))]
        )
    margin = evaluation.standard_error
    rows[0][1] += (
        f" ± {format_number(margin, 3) if evaluation.by_class is None else _format_rate(margin)}"
    )
    constant = "best single value" if evaluation.by_class is None else "class fractions"
    note = f"± is one standard error. The constant model predicts the {constant} of these rows."
    return TextTable(header=["metric", "model", "constant"], rows=rows, note=note)


def format_class_metrics(evaluation: "Evaluation") -> TextTable:
    """Return the precision and recall of the heaviest classes, with the constant model's."""
    assert evaluation.by_class is not None
    classes = evaluation.by_class.to_pylist()
    note = ""
    if len(classes) > _MAX_LISTED_CLASSES:
        note = f"These are the {_MAX_LISTED_CLASSES} most frequent of {len(classes):,} classes."
        classes = sorted(classes, key=lambda row: -row["weight"])[:_MAX_LISTED_CLASSES]
    keys = ("precision", "recall")

    def format_row(row: dict[str, Any]) -> list[str]:
        pairs = (
            f"{format_percent(row[key])} ({format_percent(row[f'baseline_{key}'])})" for key in keys
        )
        return [_format_class(row["class"]), format_weight(row["weight"]), *pairs]

    header = ["class", get_count_name(evaluation), *(f"{key} (constant)" for key in keys)]
    rows = [*map(format_row, classes)]
    return TextTable(header=header, rows=rows, note=note)


def get_count_name(evaluation: "Evaluation") -> str:
    return "weight" if evaluation.is_weighted else "rows"


def format_weight(weight: float) -> str:
    return format_number(weight, 4)


def _format_defined(formatter: Callable[[float], str], value: float) -> str:
    return "undefined" if math.isnan(value) else formatter(value)


def build_confusion_matrix(confusion: "pa.Table") -> ConfusionMatrix | None:
    """Return `Evaluation.confusion` as a dense matrix, or None if it is too wide to display."""
    weights = _get_pair_weights(confusion)
    row_classes = list(dict.fromkeys(actual for actual, _ in weights))
    all_classes = dict.fromkeys([*row_classes, *(predicted for _, predicted in weights)])
    column_classes = [name for name in all_classes if name is not None]
    if len(column_classes) > _MAX_MATRIX_CLASSES:
        return None
    return ConfusionMatrix(
        actual=[*map(_format_class, row_classes)],
        predicted=[*map(_format_class, column_classes)],
        weights=[
            [weights.get((actual, predicted), 0.0) for predicted in column_classes]
            for actual in row_classes
        ],
    )


def find_top_misclassifications(confusion: "pa.Table") -> list[Misclassification]:
    """Return the heaviest off-diagonal pairs of `Evaluation.confusion`, by descending weight."""
    pairs = [
        Misclassification(
            actual=_format_class(actual), predicted=_format_class(predicted), weight=weight
        )
        for (actual, predicted), weight in _get_pair_weights(confusion).items()
        if actual != predicted
    ]
    return sorted(pairs, key=lambda pair: -pair.weight)[:_MAX_MISCLASSIFICATIONS]


def _get_pair_weights(confusion: "pa.Table") -> dict[tuple[str | None, str], float]:
    """Return the weight by (actual, predicted). `actual` is None if it was unseen in training."""
    return {(row["actual"], row["predicted"]): row["weight"] for row in confusion.to_pylist()}


def _format_class(name: str | None) -> str:
    return _UNSEEN_LABEL if name is None else escape_unprintable(name)
