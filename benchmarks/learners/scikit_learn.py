"""scikit-learn. Its single trees and AdaBoost are single-threaded."""

import pickle
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from benchmarks.learners import N_THREADS
from benchmarks.learners.data_frames import DataFrameLearner
from benchmarks.spec import Samples
from exactree.cli.methods import METHODS, Task

_MISSING_SENTINEL = -1e30  # less than every feature value


class ScikitLearnLearner(DataFrameLearner):
    package = "scikit-learn"

    def fit(self, samples: Samples) -> None:
        self.model = self._create_estimator(self.method)
        if self.method in ("adaboost", "bagging"):
            self.model.set_params(estimator=self._create_estimator("tree"))
        self._set_n_jobs(samples)
        self.model.set_params(**self.settings)
        X = self._build_matrix(samples, fit_encoder=True)
        self.model.fit(X, samples.y, sample_weight=samples.sample_weight)

    def predict(self, samples: Samples) -> np.ndarray:
        self._set_n_jobs(samples)
        return self.model.predict(self._build_matrix(samples))

    def count_leaves(self) -> int | None:
        return int(self.model.get_n_leaves()) if self.method == "tree" else None

    def save_model(self) -> None:
        with (self.work_directory / "model.pickle").open("wb") as file:
            pickle.dump(self.model, file, pickle.HIGHEST_PROTOCOL)

    def load_model(self) -> None:
        with (self.work_directory / "model.pickle").open("rb") as file:
            self.model = pickle.load(file)

    def export_text(self) -> str:
        return tree.export_text(self.model, max_depth=self.model.get_depth())

    def export_dot(self) -> str:
        return tree.export_graphviz(self.model)

    def export_onnx(self) -> bytes:
        from skl2onnx import to_onnx

        example_input = np.zeros((1, self.model.n_features_in_), np.float32)
        return to_onnx(self.model, example_input).SerializeToString()

    def _build_matrix(self, samples: Samples, fit_encoder: bool = False) -> np.ndarray:
        X = self.encode_features(samples.X, fit_encoder)
        if X is not samples.X and self.method in ("adaboost", "boosting"):  # these reject NaN
            return np.nan_to_num(X, nan=_MISSING_SENTINEL)
        return X

    def _set_n_jobs(self, samples: Samples) -> None:
        if self.method in (
            "forest",
            "extra-trees",
            "bagging",
        ):  # thread startup would dominate for one row
            self.model.n_jobs = min(N_THREADS, len(samples.y))

    def _create_estimator(self, method: str) -> Any:
        task = Task.CLASSIFICATION if self.is_classification else Task.REGRESSION
        return getattr(tree if method == "tree" else ensemble, METHODS[method][task])()


class HistogramBoostingLearner(ScikitLearnLearner):
    """scikit-learn's only booster with count losses and with constraints."""

    def fit(self, samples: Samples) -> None:
        settings = dict(self.settings)
        task = "Classifier" if self.is_classification else "Regressor"
        self.model = getattr(ensemble, f"HistGradientBoosting{task}")(
            max_iter=settings.pop("n_estimators"),
            max_leaf_nodes=None,  # so that only max_depth limits growth
            min_samples_leaf=1,
            early_stopping=False,
            **settings,
        )
        self.model.fit(self._build_matrix(samples, fit_encoder=True), samples.y)
