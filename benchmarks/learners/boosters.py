"""The configuration that XGBoost and LightGBM share, for boosting and for a single tree."""

from pathlib import Path

import numpy as np

from benchmarks.learners.data_frames import DataFrameLearner
from benchmarks.spec import Job


class BoosterLearner(DataFrameLearner):
    """Supports regression and two classes, and for boosting any number of classes.

    A single tree is one round of squared error without shrinkage or regularization. On labels 0
    and 1, that gives the same tree as Gini impurity.
    """

    def __init__(self, job: Job, is_classification: bool, work_directory: Path) -> None:
        super().__init__(job, is_classification, work_directory)
        self.is_boosting = self.method == "boosting"
        self.n_rounds = self.settings["n_estimators"] if self.is_boosting else 1
        self.learning_rate = self.settings["learning_rate"] if self.is_boosting else 1.0
        self.is_logistic = self.is_boosting and is_classification
        self.l2_regularization = 1.0 if self.is_logistic else 0.0  # exactree's defaults
        self.max_depth = self.settings.get("max_depth")

    def choose_objective(
        self,
        y: np.ndarray,
        *,
        regression: str,
        binary: str,
        multiclass: str,
        log_links: dict[str, str],
    ) -> dict[str, object]:
        """Return the parameters that select the objective, given the library's names."""
        if (loss := self.settings.get("loss")) is not None:
            return {"objective": log_links[loss]}  # the Tweedie power is 1.5 in every library
        if self.is_logistic and (n_classes := int(y.max()) + 1) > 2:
            return {"objective": multiclass, "num_class": n_classes}
        return {"objective": binary if self.is_logistic else regression}

    def get_constraints(self) -> dict[str, object]:
        """Return the job's constraints, under the names that both libraries use."""
        constraints: dict[str, object] = {}
        if "monotonic_cst" in self.settings:
            constraints["monotone_constraints"] = tuple(self.settings["monotonic_cst"])
        if "interaction_cst" in self.settings:
            constraints["interaction_constraints"] = self.settings["interaction_cst"]
        return constraints

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert probabilities to classes. Regression outputs are returned unchanged."""
        if outputs.ndim == 2:
            return outputs.argmax(axis=1)
        return outputs > 0.5 if self.is_classification else outputs
