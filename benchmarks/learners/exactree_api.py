"""exactree's Python API."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

import exactree
from benchmarks.learners import Learner
from benchmarks.spec import TARGET_COLUMN, Job, Samples
from exactree.cli.methods import Task, create_estimator
from exactree.data import TrainingData
from exactree.pruning.cost_complexity import compute_effective_alphas, compute_subtree_sequence
from exactree.training.tree import compute_impurity_risk

MODEL_FILE = "model.tree"
VERSION = f"exactree {exactree.__version__}"  # an uninstalled checkout has no package metadata


class ExactreeLearner(Learner):
    def __init__(self, job: Job, is_classification: bool, work_directory: Path) -> None:
        super().__init__(job, is_classification, work_directory)
        task = Task.CLASSIFICATION if is_classification else Task.REGRESSION
        self.model = create_estimator(self.method, task, self.settings | {"verbose": 0})
        self.model_path = work_directory / MODEL_FILE

    def read_parquet(self, path: Path) -> TrainingData:
        return self.model.read(path, TARGET_COLUMN)

    def fit(self, samples: Samples | TrainingData) -> None:
        if isinstance(samples, TrainingData):
            self.model.fit(samples)
        else:
            self.model.fit(samples.X, samples.y, sample_weight=samples.sample_weight)

    def predict(self, samples: Samples) -> np.ndarray:
        return self.model.predict(samples.X)

    def evaluate_model(self, samples: Samples) -> None:
        self.model.evaluate(samples.X, samples.y)

    def compute_sklearn_metrics(self, samples: Samples) -> None:
        """Compute the main metrics of `evaluate_model`, without those of the constant model."""
        if not self.is_classification:
            predicted = self.model.predict(samples.X)
            for metric in (
                metrics.mean_squared_error,
                metrics.mean_absolute_error,
                metrics.r2_score,
            ):
                metric(samples.y, predicted)
            return
        probabilities = self.model.predict_proba(samples.X)
        scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        metrics.roc_auc_score(samples.y, scores, multi_class="ovr")
        for metric in (metrics.average_precision_score, metrics.log_loss, metrics.brier_score_loss):
            metric(samples.y, scores)
        metrics.confusion_matrix(samples.y, probabilities.argmax(axis=1))

    def get_version(self) -> str:
        return VERSION

    def count_leaves(self) -> int | None:
        return count_tree_leaves(self.model)

    def prune_tree(self) -> None:
        """Compute the cost-complexity pruning path, and prune at its median alpha."""
        tree = self.model.model_.trees[0]
        risk = compute_impurity_risk(tree)
        alphas = compute_effective_alphas(tree, risk)
        tree.prune(alphas > np.median(compute_subtree_sequence(tree, risk, alphas).alpha))

    def save_model(self) -> None:
        self.model.save(self.model_path)

    def load_model(self) -> None:
        self.model = exactree.load(self.model_path)

    def export_text(self) -> str:
        return self.model.export_text()

    def export_dot(self) -> str:
        return self.model.to_dot()

    def export_sql(self) -> str:
        return self.model.to_sql("rows")

    def export_onnx(self) -> bytes:
        return self.model.to_onnx().SerializeToString()


def count_tree_leaves(estimator: Any) -> int | None:
    """Return the leaf count of `estimator`, or None if it is an ensemble."""
    return estimator.get_n_leaves() if estimator.model_.is_single_tree else None
