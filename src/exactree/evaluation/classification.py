"""A classifier's metrics, and those of the constant model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from exactree.data import Batch
from exactree.data.conversion import build_arrow_table, from_storage_values, to_nullable_arrow
from exactree.data.io.base import iter_row_slices
from exactree.evaluation.confusion import ConfusionAccumulator, sum_by_key
from exactree.evaluation.deviance import DEVIANCES, LossContext, compute_log_losses, get_loss_name
from exactree.evaluation.ranking import Ranking, RankingAccumulator
from exactree.evaluation.record import Evaluation
from exactree.model import Model, Predictor

_MAX_BLOCK_CELLS = 1 << 21  # rows times classes, whose probabilities exist at once


class ClassificationEvaluator:
    def __init__(self, model: Model, positive_class: int) -> None:
        self._model, self.positive_class = model, positive_class
        self._n_classes = len(model.schema.target.categories or ())
        self._block_size = _MAX_BLOCK_CELLS // self._n_classes
        self._loss_name = get_loss_name(model)
        self._deviance = DEVIANCES[self._loss_name](LossContext(parameters=model.parameters))
        self._confusion = ConfusionAccumulator(self._n_classes)
        ranked = [positive_class] if self._n_classes == 2 else range(self._n_classes)
        self._ranking = RankingAccumulator(np.array(ranked))
        self._n_rows, self._is_weighted = 0, False
        self._block_weights: list[float] = []
        self._block_losses: list[np.ndarray] = []  # each block's means of `_compute_losses`

    def add_batches(
        self, predictor: Predictor, batches: Iterable[Batch], backend: str, n_jobs: int | None
    ) -> None:
        if predictor.is_lookup:
            for batch, leaves in predictor.map_batches(
                batches, predictor.predict_leaves, backend, n_jobs
            ):
                self._add_predictions(batch, predictor.node_predictions.take(leaves))
                self._add_leaves(batch, leaves, predictor.model.trees[0].nodes.value)
            return
        blocks = (block for batch in batches for block in self._split_batch(batch))
        for block, outputs in predictor.map_batches(
            blocks, predictor.predict_outputs, backend, n_jobs
        ):
            assert block.target is not None
            self._add_predictions(block, predictor.model.to_predictions(outputs))
            weights = np.ones(len(outputs)) if block.weights is None else block.weights
            self._add_probabilities(block.target, outputs, weights)

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """By class code. No batch may be added after this is read."""
        return self._ranking.compute_rankings(self._class_weights)

    def compute_evaluation(self) -> Evaluation:
        target, class_weights = self._model.schema.target, self._class_weights
        error, standard_error, accuracy = self._confusion.compute_error()
        block_weights = np.array(self._block_weights)
        log_loss, brier_score, deviance = block_weights / block_weights.sum() @ self._block_losses
        by_class = self._compute_class_metrics()
        return Evaluation(
            n_rows=self._n_rows,
            is_weighted=self._is_weighted,
            error=error,
            standard_error=standard_error,
            score=accuracy,
            loss=self._loss_name,
            deviance=float(deviance),
            log_loss=float(log_loss),
            brier_score=float(brier_score),
            roc_auc=_average_defined(by_class["roc_auc"]),
            average_precision=_average_defined(by_class["average_precision"]),
            balanced_accuracy=float(by_class["recall"].sum() / np.count_nonzero(class_weights)),
            baseline=self._compute_baseline(by_class),
            pos_label=target.get_class_names()[self.positive_class],
            by_class=build_arrow_table(
                {
                    "class": pa.chunked_array(
                        [from_storage_values(target.get_class_names(), pa.string())]
                    )
                }
                | {name: to_nullable_arrow(values) for name, values in by_class.items()}
            ),
            confusion=self._confusion.build_table(target),
        )

    def _split_batch(self, batch: Batch) -> Iterator[Batch]:
        assert batch.target is not None
        for rows in iter_row_slices(len(batch.target), self._block_size):
            weights = None if batch.weights is None else batch.weights[rows]
            yield replace(
                batch, matrix=batch.matrix[rows], target=batch.target[rows], weights=weights
            )

    def _add_predictions(self, batch: Batch, predicted: np.ndarray) -> None:
        assert batch.target is not None
        self._confusion.add_rows(batch.target, predicted, batch.weights)
        self._n_rows, self._is_weighted = self._n_rows + len(predicted), batch.weights is not None

    def _add_leaves(self, batch: Batch, leaves: np.ndarray, node_values: np.ndarray) -> None:
        """The rows of one leaf and class count as a single row of their total weight."""
        assert batch.target is not None
        n_codes = self._n_classes + 1
        keys = leaves.astype(np.int64) * n_codes + batch.target
        keys, weights = sum_by_key(keys, len(node_values) * n_codes, batch.weights)
        leaves, actual = np.divmod(keys, n_codes)
        for rows in iter_row_slices(len(keys), self._block_size):
            self._add_probabilities(actual[rows], node_values[leaves[rows]], weights[rows])

    def _add_probabilities(
        self, actual: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> None:
        if not weights.all():
            actual, probabilities, weights = (
                each[weights > 0] for each in (actual, probabilities, weights)
            )
        if not len(weights):
            return
        self._ranking.add_rows(actual, probabilities, weights)
        own = probabilities[np.arange(len(actual)), actual.clip(None, self._n_classes - 1)]
        own[actual == self._n_classes] = 0
        losses = self._compute_losses(own, np.einsum("ij,ij->i", probabilities, probabilities))
        self._block_weights.append(total_weight := weights.sum())
        self._block_losses.append(np.array(losses) @ (weights / total_weight))

    def _compute_losses(self, own: np.ndarray, sum_of_squares: np.ndarray) -> list[np.ndarray]:
        """Return the log loss, Brier score and deviance, from the probability of the own class."""
        brier = (sum_of_squares - own * own + (1 - own) ** 2) / (2 if self._n_classes == 2 else 1)
        return [compute_log_losses(1, own), brier, self._deviance.compute_losses(1, own)]

    @property
    def _class_weights(self) -> np.ndarray:
        """The last entry is the weight of the classes that were not seen in training."""
        return np.bincount(self._confusion.pairs[0], self._confusion.weights, self._n_classes + 1)

    def _compute_class_metrics(self) -> dict[str, np.ndarray]:
        (actual, predicted), pair_weights = self._confusion.pairs, self._confusion.weights
        class_weights, n_classes = self._class_weights, self._n_classes
        weights, fractions = class_weights[:-1], class_weights[:-1] / class_weights.sum()
        correct = np.bincount(predicted, pair_weights * (actual == predicted), n_classes)
        predicted_weights = np.bincount(predicted, pair_weights, n_classes)
        roc_auc, average_precision = np.full((2, n_classes), np.nan)
        for code, ranking in self.rankings.items():
            roc_auc[code], average_precision[code] = ranking.roc_auc, ranking.average_precision
        is_majority = (np.arange(n_classes) == weights.argmax()) & (weights > 0)
        return {
            "weight": weights,
            "precision": correct / np.where(predicted_weights, predicted_weights, 1),
            "recall": correct / np.where(weights, weights, 1),
            "roc_auc": roc_auc,
            "average_precision": average_precision,
            "baseline_precision": fractions * is_majority,
            "baseline_recall": is_majority * 1.0,
            "baseline_roc_auc": np.where(np.isnan(roc_auc), np.nan, 0.5),
            "baseline_average_precision": np.where(np.isnan(average_precision), np.nan, fractions),
        }

    def _compute_baseline(self, by_class: dict[str, np.ndarray]) -> dict[str, float]:
        fractions = self._class_weights / self._class_weights.sum()
        own = np.append(fractions[:-1] / (fractions[:-1].sum() or 1), 0)
        occurs = fractions > 0
        losses = np.array(self._compute_losses(own[occurs], own @ own)) @ fractions[occurs]
        accuracy = float(fractions[:-1].max())
        return {
            "error": 1 - accuracy,
            "score": accuracy,
            "balanced_accuracy": float(by_class["baseline_recall"].sum() / occurs.sum()),
            "roc_auc": _average_defined(by_class["baseline_roc_auc"]),
            "average_precision": _average_defined(by_class["baseline_average_precision"]),
            **dict(zip(("log_loss", "brier_score", "deviance"), losses.tolist(), strict=True)),
        }


def _average_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
