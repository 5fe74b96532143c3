"""The metrics and curves in the report's JSON."""

from typing import Any

import numpy as np

from exactree.evaluation import Evaluation, evaluate_batches
from exactree.evaluation.classification import ClassificationEvaluator
from exactree.evaluation.regression import Density
from exactree.explain.evaluation import (
    build_confusion_matrix,
    find_top_misclassifications,
    format_class_metrics,
    format_metrics,
    format_weight,
    get_count_name,
)
from exactree.explain.report.numbers import JsonObject, round_numbers
from exactree.explain.rows import LabeledData
from exactree.model import Predictor
from exactree.utils.strings import escape_unprintable, format_percent, pluralize

_MAX_CURVE_CLASSES = 50


def build_evaluation_payload(predictor: Predictor, data: LabeledData, pos_label: Any) -> JsonObject:
    batches = predictor.read_labeled_batches(data.X, data.y, data.sample_weight)
    evaluator = evaluate_batches(predictor, batches, pos_label)
    evaluation = evaluator.compute_evaluation()
    weighted = ". Every figure is weighted." * evaluation.is_weighted
    payload = {
        "caption": f"On the given {pluralize(evaluation.n_rows, 'row')}{weighted}",
        "countName": get_count_name(evaluation),
        "metrics": format_metrics(evaluation)._asdict(),
    }
    if not isinstance(evaluator, ClassificationEvaluator):
        return payload | {"density": _build_density(evaluator.compute_density())}
    return payload | {
        "classMetrics": format_class_metrics(evaluation)._asdict(),
        "curves": _build_curves(evaluator, predictor.model.schema.target.get_class_names()),
        **_build_confusion(evaluation),
    }


def _build_confusion(evaluation: Evaluation) -> JsonObject:
    if (matrix := build_confusion_matrix(evaluation.confusion)) is None:
        pairs = find_top_misclassifications(evaluation.confusion)
        return {"misclassifications": [[*names, format_weight(weight)] for *names, weight in pairs]}
    texts = [[*map(format_weight, weights)] for weights in matrix.weights]
    return {"confusion": matrix._asdict() | {"texts": texts}}


def _build_curves(evaluator: ClassificationEvaluator, class_names: list[str]) -> list[JsonObject]:
    """Return the positive class's curves, then those of the most frequent other classes."""
    rankings = {
        code: each for code, each in evaluator.rankings.items() if not np.isnan(each.roc_auc)
    }
    frequent = sorted(rankings, key=lambda code: -rankings[code].prevalence)[:_MAX_CURVE_CLASSES]
    codes = dict.fromkeys([evaluator.positive_class, *sorted(frequent)])
    return [
        {
            "name": escape_unprintable(class_names[code]),
            "rocAuc": f"{ranking.roc_auc:.4f}",
            "averagePrecision": f"{ranking.average_precision:.4f}",
            "prevalence": ranking.prevalence,
            "prevalenceText": format_percent(ranking.prevalence),
            "recall": round_numbers(ranking.recall, 4),
            "falsePositiveRate": round_numbers(ranking.false_positive_rate, 4),
            "precision": round_numbers(ranking.precision, 4),
            "meanProbability": round_numbers(ranking.mean_probability, 4),
            "positiveFraction": round_numbers(ranking.positive_fraction, 4),
        }
        for code in codes
        if (ranking := rankings.get(code)) is not None
    ]


def _build_density(density: Density) -> JsonObject | None:
    if not np.isfinite(2 * (density.high - density.low)):  # the axes would overflow
        return None
    x_bins, y_bins = np.nonzero(density.fractions)
    fractions = round_numbers(density.fractions[x_bins, y_bins], 3)
    return {
        "low": density.low,
        "high": density.high,
        "nBins": len(density.fractions),
        "cells": [*zip(x_bins.tolist(), y_bins.tolist(), fractions, strict=True)],
        "meanPredicted": density.mean_predicted.tolist(),
        "meanActual": density.mean_actual.tolist(),
    }
