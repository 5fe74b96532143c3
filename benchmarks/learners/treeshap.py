"""Learners whose `predict` returns SHAP values. Each explains its own library's fit of the job."""

from typing import Any

import numpy as np

from benchmarks.learners.exactree_api import ExactreeLearner
from benchmarks.learners.scikit_learn import ScikitLearnLearner
from benchmarks.spec import Samples


class ExactreeShapLearner(ExactreeLearner):
    def predict(self, samples: Samples) -> np.ndarray:
        return self.model.shap_values(samples.X).values


class ShapPackageLearner(ScikitLearnLearner):
    """The shap package, which is single-threaded on scikit-learn's trees.

    Constructing the explainer is not timed, and the additivity check is disabled.
    """

    package = "shap"

    def fit(self, samples: Samples) -> None:
        import shap

        super().fit(samples)
        self._explainer: Any = shap.TreeExplainer(self.model)

    def predict(self, samples: Samples) -> np.ndarray:
        return self._explainer.shap_values(samples.X, check_additivity=False)
