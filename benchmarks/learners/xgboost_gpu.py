"""XGBoost, with its input already in GPU memory."""

from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from benchmarks.learners import LearnerUnavailableError
from benchmarks.learners.exactree_gpu import copy_to_device
from benchmarks.learners.xgboost_cpu import XGBoostLearner
from benchmarks.spec import Job, Samples
from exactree.utils.arrays import to_host


class XGBoostGpuLearner(XGBoostLearner):
    def __init__(self, job: Job, is_classification: bool, work_directory: Path) -> None:
        if not xgboost.build_info()["USE_CUDA"]:  # XGBoost would warn and fall back to the CPU
            raise LearnerUnavailableError("The installed XGBoost was built without CUDA")
        super().__init__(job, is_classification, work_directory)
        self.settings["device"] = "cuda"

    def convert_input(self, samples: Samples) -> Samples:
        return copy_to_device(samples)

    def encode_features(self, X: Any, fit_encoder: bool = False) -> Any:
        return X

    def predict(self, samples: Samples) -> np.ndarray:
        return to_host(super().predict(samples))
