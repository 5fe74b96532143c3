"""Learners that are timed from the start of a new Python process until its output is written."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.learners import Learner, import_learner_class
from benchmarks.spec import Job, Samples


class SubprocessLearner(Learner):
    """Receives its samples as the path of a Parquet file."""

    is_in_process = False

    def convert_input(self, samples: Samples) -> Path:
        return self.write_parquet(samples)

    def read_parquet(self, path: Path) -> Path:
        return path

    def run_module(self, *args: str | Path, **environment: str) -> None:
        """Run `python -m *args`, with `environment` added to the environment variables."""
        environment = os.environ | environment
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = [sys.executable, "-m", *args]
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
        if process.returncode:
            raise RuntimeError(process.stderr.strip().rpartition("\n")[2])

    def run_prediction(self, *args: str | Path) -> np.ndarray:
        """Run `python -m *args OUTPUT`, stop the timer, and return the predictions in OUTPUT."""
        self.run_module(*args, output_path := self.work_directory / "predictions.parquet")
        self.timer.stop()
        return pq.read_table(output_path)["prediction"].to_numpy()


class ScriptLearner(SubprocessLearner):
    """Runs each step of the learner `settings["peer"]` in a new process, like exactree's CLI."""

    def __init__(self, job: Job, is_classification: bool, work_directory: Path) -> None:
        super().__init__(job, is_classification, work_directory)
        peer_class = import_learner_class(self.settings.pop("peer"))
        peer_job = replace(job, settings=self.settings)
        self._peer = peer_class(peer_job, is_classification, work_directory)
        self._pickle_path = work_directory / "peer.pickle"

    def fit(self, samples: Path) -> None:
        self._pickle_path.write_bytes(pickle.dumps(self._peer))
        self.run_module(__name__, self._pickle_path, "fit", samples)

    def predict(self, samples: Path) -> np.ndarray:
        return self.run_prediction(__name__, self._pickle_path, "predict", samples)

    def export_text(self) -> None:
        self.run_module(__name__, self._pickle_path, "export_text")

    def export_dot(self) -> None:
        self.run_module(__name__, self._pickle_path, "export_dot")

    def get_version(self) -> str:
        return self._peer.get_version()


def _call_peer_method(pickle_path: Path, method_name: str, *paths: Path) -> None:
    peer: Any = pickle.loads(pickle_path.read_bytes())
    if method_name == "fit":
        peer.fit(peer.read_parquet(*paths))
        pickle_path.write_bytes(pickle.dumps(peer))
    elif method_name == "predict":
        input_path, output_path = paths
        predictions = peer.predict(peer.read_parquet(input_path))
        pq.write_table(pa.table({"prediction": predictions}), output_path)
    else:
        print(getattr(peer, method_name)())


if __name__ == "__main__":
    _call_peer_method(Path(sys.argv[1]), sys.argv[2], *map(Path, sys.argv[3:]))
