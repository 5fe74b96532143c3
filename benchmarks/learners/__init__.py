"""Adapters that give each library one interface, and its fastest configuration for a job."""

from abc import ABC, abstractmethod
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

import joblib
import numpy as np
import pyarrow.parquet as pq

from benchmarks.spec import TARGET_COLUMN, Job, Samples
from benchmarks.timer import Timer

N_THREADS = joblib.cpu_count()


class LearnerUnavailableError(Exception):
    """A program or build that the learner requires is not installed."""


class Learner(ABC):
    """An adapter for one library.

    The steps that follow a fit call optional methods, such as `save_model`. See `steps.STEPS`.
    """

    package: ClassVar[str]  # the distribution whose version is reported
    is_in_process: ClassVar[bool] = True  # if False, memory and read time are not measured
    warm_up_settings: ClassVar[dict[str, Any]] = {}  # override `Job.settings` in the warm-up
    model: Any

    def __init__(self, job: Job, is_classification: bool, work_directory: Path) -> None:
        self.method, self.settings = job.method, {"random_state": 0, **job.settings}
        self.is_classification, self.work_directory = is_classification, work_directory
        self.timer = Timer()
        if not is_classification:
            self.settings.pop("criterion", None)

    def convert_input(self, samples: Samples) -> Any:
        """Return `samples` in the format that the library's users would have. This is not timed."""
        return samples

    def read_parquet(self, path: Path) -> Any:
        """Return the samples in `path`, in the format of `convert_input`."""
        table = pq.read_table(path)
        X, y = table.drop_columns(TARGET_COLUMN), table[TARGET_COLUMN].to_numpy()
        return self.convert_input(Samples(X=X, y=y))

    def write_parquet(self, samples: Samples) -> Path:
        path = self.work_directory / "samples.parquet"
        pq.write_table(samples.to_table(), path)
        return path

    @abstractmethod
    def fit(self, samples: Any) -> None:
        """Fit a new model to converted `samples`, including any encoding, sorting and binning."""

    @abstractmethod
    def predict(self, samples: Any) -> np.ndarray | None:
        """Return class indices or regression values, or None if the library cannot predict."""

    def count_leaves(self) -> int | None:
        """Return a single tree's leaf count, which shows whether the competitors' trees agree."""
        return None

    def get_version(self) -> str:
        return f"{self.package} {version(self.package)}"


def import_learner_class(name: str) -> type[Learner]:
    """Import `name`, which is "module.Class" within this package."""
    return resolve_name(f"benchmarks.learners.{name.replace('.', ':')}")
