"""exactree's command line."""

from pathlib import Path
from tempfile import mkdtemp
from typing import ClassVar

import numpy as np
import pyarrow.parquet as pq

import exactree
from benchmarks.learners.exactree_api import MODEL_FILE, VERSION, count_tree_leaves
from benchmarks.learners.subprocesses import SubprocessLearner
from benchmarks.spec import TARGET_COLUMN, WEIGHT_COLUMN
from exactree.cli.methods import Task


class CliLearner(SubprocessLearner):
    # backend="auto" would choose NumPy for the warm-up's small input, and compile nothing.
    warm_up_settings: ClassVar = {"backend": "numba"}

    @property
    def model_path(self) -> Path:
        return self.work_directory / MODEL_FILE

    def fit(self, samples: Path, **environment: str) -> None:
        task = Task.CLASSIFICATION if self.is_classification else Task.REGRESSION
        flags = [f"--target={TARGET_COLUMN}", f"--method={self.method}", f"--task={task}"]
        flags += [f"--set={name}={value}" for name, value in self.settings.items()]
        if WEIGHT_COLUMN in pq.read_schema(samples).names:
            flags.append(f"--weight={WEIGHT_COLUMN}")
        self.run_module("exactree", "fit", samples, *flags, "-o", self.model_path, **environment)

    def predict(self, samples: Path) -> np.ndarray:
        flags = ["--no-probabilities", f"--backend={self.settings.get('backend', 'auto')}"]
        return self.run_prediction("exactree", "predict", self.model_path, samples, *flags, "-o")

    def export_text(self) -> None:
        self.run_module("exactree", "show", self.model_path)

    def export_dot(self) -> None:
        self.run_module("exactree", "export", self.model_path, "--format=dot")

    def get_version(self) -> str:
        return VERSION

    def count_leaves(self) -> int | None:
        return count_tree_leaves(exactree.load(self.model_path))


class ColdCacheCliLearner(CliLearner):
    """Starts each fit with an empty Numba cache, as after installation."""

    warm_up_settings: ClassVar = {}

    def fit(self, samples: Path, **environment: str) -> None:
        super().fit(samples, NUMBA_CACHE_DIR=mkdtemp(dir=self.work_directory), **environment)
